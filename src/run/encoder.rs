//! Builds a job's records, and encodes them in the output's format.

use std::sync::Arc;

use http::header::{HeaderName, SET_COOKIE};
use serde_json::Value;

use super::extraction::Refusal;
use super::job_state::JobState;
use crate::fetch::body::Response;
use crate::job::{Meta, Row};
use crate::policy::class::Class;
use crate::secrets::Secrets;
use crate::store;
use crate::store::buffer_pool::BufferPool;
use crate::store::format::{Format, Record};
use crate::store::sink::Rows;

/// Items may repeat a long field or the body, so a page's records can be far larger than the page.
const MAX_RECORD_GROWTH: usize = 512 << 20;

#[derive(Clone)]
pub struct Encoder {
    pub format: Arc<dyn Format>,
    pub buffers: BufferPool,
}

impl Encoder {
    /// Encodes a copy of `record` for each row. Also returns how many cells are too long for a spreadsheet.
    pub fn encode(&self, record: Record<'_>, rows: &[Row]) -> Result<(Rows, u64), Refusal> {
        let mut long_cells = 0;
        let mut bytes = if rows.is_empty() { Vec::new() } else { self.buffers.take() };
        self.format.prepare(rows);
        for row in rows {
            if bytes.len() > MAX_RECORD_GROWTH {
                let message = "the page's records would take more than 512 MiB; select less for each item";
                return Err(Refusal::new(Class::TooLarge, message.into()));
            }
            let start = bytes.len();
            self.format.encode(&Record { item: row.item, fields: &row.fields, ..record }, &mut bytes);
            long_cells += self.format.count_long_cells(&bytes[start..]);
        }
        Ok((Rows { bytes, count: rows.len() as u64, memory: None }, long_cells))
    }
}

/// Repeated headers are joined by commas, except `set-cookie`, whose values have commas of their own.
pub fn headers_of(state: &JobState, response: &Response, secrets: &Secrets) -> Meta {
    let joined = |name: &HeaderName| {
        let values = response.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let text = values.collect::<Vec<_>>().join(if name == SET_COOKIE { "\n" } else { ", " });
        Value::from(state.redact(&text, secrets))
    };
    response.headers.keys().map(|name| (name.to_string(), joined(name))).collect()
}

/// A record with no body.
pub fn record_of<'a>(state: &'a JobState, status: u16, fields: &'a Meta) -> Record<'a> {
    Record {
        job: state.job(),
        final_url: state.target.url.as_str(),
        status,
        attempts: state.queued.history.attempts.saturating_add(1),
        elapsed_ms: 0,
        fetched_at: store::now(),
        content_type: None,
        bytes: 0,
        redirects: state.target.redirects(),
        item: None,
        change: None,
        fields,
        headers: None,
        body_path: None,
        text: None,
        binary: None,
    }
}
