//! Output formats. A new one is a file that implements [`Format`], and a variant of [`Kind`].

mod csv;
mod csv_cells;
mod escape;
mod jsonl;
mod record;

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::record::{JobField, Layout, Record};
use crate::job::{JobKey, Meta, Row};

/// The variant's name, in lower case, is also the file extension.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Kind {
    #[default]
    Jsonl,
    Csv,
}

impl Kind {
    pub fn format(self, layout: &Layout) -> Arc<dyn Format> {
        match self {
            Self::Jsonl => Arc::new(jsonl::Jsonl::new(layout)),
            Self::Csv => Arc::new(csv::Csv::new(layout)),
        }
    }
}

/// Writes records, and reads enough of them back to resume a run.
pub trait Format: Send + Sync {
    /// Called with a page's rows before they are encoded. A format with a header takes its columns from the first rows.
    fn prepare(&self, _rows: &[Row]) {}

    /// Appends one record to `out`.
    fn encode(&self, record: &Record<'_>, out: &mut Vec<u8>);

    /// How many cells of an encoded record are too long for a spreadsheet.
    fn count_long_cells(&self, _record: &[u8]) -> u64 {
        0
    }

    fn has_header(&self) -> bool {
        false
    }

    /// What comes before the first record. It ends in a line break, as a record does.
    fn header(&self) -> Vec<u8> {
        Vec::new()
    }

    /// The format that adds records to a file with this header, or an error that says why none can.
    fn with_existing_header(self: Arc<Self>, header: &[u8]) -> Result<Arc<dyn Format>>;

    fn line_break(&self) -> &'static [u8];

    /// Whether a file in this format could begin with these bytes.
    fn could_begin(&self, bytes: &[u8]) -> bool;

    /// The length of the first record in `bytes`, if all of it is there.
    fn record_len(&self, bytes: &[u8]) -> Option<usize>;

    fn read_record(&self, record: &[u8]) -> Reading;

    /// Says what the bytes after the last complete record are.
    fn read_tail(&self, bytes: &[u8]) -> Tail;

    /// The key that [`Format::read_record`] gives for a job's record, given the key of the job's URL.
    fn key_of_job(&self, url: JobKey, meta: &Meta) -> JobKey;
}

#[derive(Debug, PartialEq)]
pub enum Reading {
    /// A record, with its job's key unless the output relies on its journal for that.
    Record(Option<JobKey>),
    /// Not a record. It can stay where it is.
    Damaged,
    /// A misplaced quote makes it unclear where the records from here on begin and end.
    OpenQuote,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tail {
    /// The start of a record, or zeros from a power cut.
    Partial,
    /// A line that lacks only its line break.
    Unterminated,
    /// It may be either of the above.
    Uncertain,
    /// Complete records, hidden behind a quote that is never closed.
    OpenQuote,
}

/// `bytes` without the zeros that a power cut may have left at their end.
fn without_final_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

#[cfg(test)]
pub mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::job::Job;

    pub fn record<'a>(job: &'a Job, fields: &'a Meta, text: &'a str) -> Record<'a> {
        Record {
            job,
            final_url: "http://a.test/",
            status: 200,
            attempts: 1,
            elapsed_ms: 31,
            fetched_at: Timestamp::UNIX_EPOCH,
            content_type: Some("text/html"),
            bytes: text.len() as u64,
            redirects: &[],
            item: None,
            fields,
            headers: None,
            change: None,
            body_path: None,
            text: Some(text),
            binary: None,
        }
    }

    pub fn encode(format: &dyn Format, record: &Record<'_>) -> Vec<u8> {
        let mut bytes = Vec::new();
        format.encode(record, &mut bytes);
        bytes
    }

    pub fn meta(json: &str) -> Meta {
        serde_json::from_str(json).unwrap()
    }
}
