//! From a response to its job's records and discoveries: decompression, decoding, checks, extraction and encoding.

use std::io::{self, BufReader, Seek};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HeaderName, SET_COOKIE};
use serde_json::Value;

use super::extraction::{self, Extracted, Refusal};
use super::job_state::JobState;
use super::worker::{FetchResult, Processed, storage_failure};
use crate::discover::{Plan, Planner, sitemap};
use crate::fetch::FetchError;
use crate::fetch::body::{self, BodyStorage, Response, SMALL_BODY};
use crate::fetch::robots::Robots;
use crate::job::{Meta, MetaKeys, Purpose, Row};
use crate::page::{self, Document, compression, text};
use crate::policy::class::Class;
use crate::settings::{Profile, Settings};
use crate::store::buffer_pool::BufferPool;
use crate::store::format::{Format, Layout, Record};
use crate::store::sink::Rows;
use crate::store::{self, bodies};
use crate::watch::event::ValueWarnings;

/// A body of up to this size, once decompressed, can be processed on a thread that also serves sockets.
const QUICK_BODY: u64 = 256 << 10;
const MAX_ROBOTS_UNPACKED: u64 = 16 << 20;
/// Items may repeat a long field or the body, so a page's records can be far larger than the page.
const MAX_RECORD_GROWTH: usize = 512 << 20;

/// How much work a caller can afford.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Nothing that takes long, or that blocks.
    Quick,
    /// Anything, with memory for a decompressed body of this size.
    UpTo(u64),
}

/// What a successful job adds to the run.
#[derive(Default)]
pub struct PageResult {
    pub rows: Rows,
    /// Its rows have been encoded and moved to `rows`.
    pub plan: Plan,
    pub body_len: u64,
    /// The fields that are empty in every item of the page.
    pub null_fields: Vec<String>,
    /// `--each` or `--each-json` matched nothing.
    pub has_no_items: bool,
    pub warnings: ValueWarnings,
}

/// A body in memory, without its Content-Encoding.
struct Content {
    bytes: Bytes,
    /// What is inside it, if it is itself a gzip file such as `feed.xml.gz`. Queries read this, and records keep `bytes`.
    gunzipped: Option<Vec<u8>>,
}

pub struct Processor {
    settings: Arc<Settings>,
    layout: Layout,
    format: Arc<dyn Format>,
    buffers: BufferPool,
    storage: Arc<BodyStorage>,
}

impl Processor {
    pub fn new(
        settings: Arc<Settings>,
        format: Arc<dyn Format>,
        buffers: BufferPool,
        storage: Arc<BodyStorage>,
    ) -> Self {
        Self { layout: settings.layout(MetaKeys::default()), settings, format, buffers, storage }
    }

    pub fn max_body_size(&self, state: &JobState) -> u64 {
        let usual = self.settings.profile_for(&state.target.url).request.max_body_size;
        if state.job().purpose == Purpose::Sitemap { usual.max(sitemap::MAX_BYTES) } else { usual }
    }

    /// Whether anything needs more of the body than its length.
    pub fn uses_body(&self, state: &JobState) -> bool {
        self.loads_body(state) || self.settings.body_dir.is_some() || state.job().purpose == Purpose::Sitemap
    }

    /// Whether the whole body must be in memory. Otherwise it can be streamed.
    pub fn loads_body(&self, state: &JobState) -> bool {
        let profile = state.profile(&self.settings);
        match state.job().purpose {
            Purpose::Page | Purpose::Detail => self.layout.body || profile.parses_pages() || profile.checks_text(),
            Purpose::Probe => profile.checks_text(),
            Purpose::Robots => true,
            Purpose::Sitemap => false,
        }
    }

    /// Returns `None` if the response needs more than `effort`.
    pub fn process(&self, state: &JobState, response: &Response, took: Duration, effort: Effort) -> Option<Processed> {
        let (purpose, max_len) = (state.job().purpose, self.max_body_size(state));
        let is_slow = state.profile(&self.settings).parses_pages() || self.settings.body_dir.is_some();
        let processed = match purpose {
            Purpose::Robots | Purpose::Sitemap if effort == Effort::Quick => return None,
            Purpose::Robots => self.robots(state, response).map(Processed::Result),
            Purpose::Sitemap => self.sitemap(state, response).map(Processed::Result),
            _ if effort == Effort::Quick && (is_slow || response.is_on_disk()) => return None,
            _ => {
                let limit = if let Effort::UpTo(limit) = effort { limit.max(SMALL_BODY as u64) } else { QUICK_BODY };
                // A body that is too large to load can still be measured or stored, but not quickly if it is compressed.
                let can_stream =
                    !self.loads_body(state) && (effort != Effort::Quick || !body::is_compressed(&response.headers));
                let load = || {
                    let (content, parses) =
                        (response.load(limit.min(max_len))?, state.profile(&self.settings).parses_pages());
                    let gunzipped =
                        if parses { compression::gunzip_document(&content, limit.min(max_len))? } else { None };
                    Ok(Content { bytes: content, gunzipped })
                };
                match load() {
                    Ok(content) => self.page(state, response, Some(&content), took),
                    Err(compression::Error::TooLarge) if can_stream => self.page(state, response, None, took),
                    Err(compression::Error::TooLarge) if limit < max_len => return None,
                    Err(error) => Err(unreadable(error, response, max_len)),
                }
            }
        };
        Some(processed.unwrap_or_else(Processed::Result))
    }

    /// A failure that only means there is nothing more to find, such as a 404 after the last page, is a success.
    pub fn process_failure(&self, state: &JobState, error: &FetchError) -> Option<FetchResult> {
        let (job, discovery) = (state.job(), &state.profile(&self.settings).discovery);
        let status = error.failure.status.filter(|&status| discovery.treats_as_empty(job, status))?;
        if error.failure.class == Class::RateLimited {
            return None;
        }
        let plan = Planner::new(discovery, job, &state.target.url).empty().ok()?;
        Some(FetchResult::Page(status, Box::new(PageResult { plan, ..PageResult::default() })))
    }

    fn robots(&self, state: &JobState, response: &Response) -> Result<FetchResult, FetchResult> {
        let content =
            response.load(MAX_ROBOTS_UNPACKED).map_err(|error| unreadable(error, response, MAX_ROBOTS_UNPACKED))?;
        let agents = &self.settings.profile_for(&state.target.url).request.headers.agents;
        let agents = agents.iter().map(|agent| String::from_utf8_lossy(agent.as_bytes()));
        Ok(FetchResult::Robots(response.status, Robots::parse_for_all(&content, agents)))
    }

    fn sitemap(&self, state: &JobState, response: &Response) -> Result<FetchResult, FetchResult> {
        let (max_len, mut file) = (self.max_body_size(state), self.storage.temporary_file().map_err(storage_failure)?);
        let body_len = response.copy_to(&mut file, max_len).map_err(|error| unreadable(error, response, max_len))?;
        file.rewind().map_err(storage_failure)?;
        let planner = Planner::new(&state.profile(&self.settings).discovery, state.job(), &state.target.url);
        let plan = planner.sitemap(BufReader::new(file)).map_err(|error| {
            let content = response.load(SMALL_BODY as u64).unwrap_or_default();
            refusal(Refusal::new(Class::Content, format!("{error:#}")), response, &content)
        })?;
        Ok(FetchResult::Page(response.status, Box::new(PageResult { plan, body_len, ..PageResult::default() })))
    }

    /// `content` is the decompressed body, or `None` if it is large and nothing needs to read it.
    fn page(
        &self,
        state: &JobState,
        response: &Response,
        content: Option<&Content>,
        took: Duration,
    ) -> Result<Processed, FetchResult> {
        let (gunzipped, content) = (content.and_then(|it| it.gunzipped.as_deref()), content.map(|it| &*it.bytes));
        let (profile, status, url) = (state.profile(&self.settings), response.status, &state.target.url);
        let (content_type, bytes) = (response.content_type(), content.unwrap_or_default());
        let content_type = content_type.as_deref();
        let decoded = self.loads_body(state).then(|| text::decode(bytes, content_type, profile.page_encoding));
        let text = decoded.as_ref().and_then(|decoded| decoded.text.as_deref());
        let refuse = |reason| refusal(reason, response, bytes);
        if (200..300).contains(&status) && text.is_some_and(|text| profile.is_block_page(text)) {
            return Err(refuse(Refusal::new(Class::Forbidden, "the page matches --block-pattern".into())));
        }
        if state.job().purpose == Purpose::Probe {
            return Ok(Processed::Result(FetchResult::ProbeSucceeded(status)));
        }
        if let Some(location) = refresh_location(state, response, bytes, profile) {
            return Ok(Processed::Refresh(status, location));
        }

        let gunzipped = gunzipped.map(|file| text::decode(file, content_type, profile.page_encoding));
        let source = gunzipped.as_ref().or(decoded.as_ref());
        let document = Document::new(source.and_then(|source| source.text.as_deref()), content_type, url);
        let Extracted { mut plan, null_fields, has_no_items } =
            extraction::extract(state, profile, &document, &response.headers, self.settings.robots).map_err(refuse)?;
        let is_lossy = source.is_some_and(|source| source.lossy);
        let undecodable_field = is_lossy.then(|| extraction::undecodable_field(&plan)).flatten();
        let rows = if state.queued.is_recorded { Vec::new() } else { std::mem::take(&mut plan.rows) };
        let (body_path, body_len) = self.store_body(state, response, content, !rows.is_empty())?;
        let text_is_exact = decoded.as_ref().is_some_and(|decoded| decoded.text.is_some() && !decoded.lossy);
        let headers = self.layout.headers.then(|| self.headers(state, response));
        let record = Record {
            job: state.job(),
            final_url: url.as_str(),
            status,
            attempts: state.queued.history.attempts.saturating_add(1),
            elapsed_ms: (state.elapsed + took).as_millis() as u64,
            fetched_at: store::now(),
            content_type,
            bytes: body_len,
            redirects: state.target.redirects(),
            item: None,
            fields: &Meta::new(),
            headers: headers.as_ref(),
            body_path: body_path.as_deref(),
            text: text.filter(|_| self.layout.body),
            binary: (self.layout.body && !text_is_exact).then_some(bytes),
        };
        let (rows, long_cells) = self.encode(record, &rows).map_err(refuse)?;
        let warnings = ValueWarnings { undecodable_field, long_cells };
        let page = PageResult { rows, plan, body_len, null_fields, has_no_items, warnings };
        Ok(Processed::Result(FetchResult::Page(status, Box::new(page))))
    }

    /// Writes the body to `--body-dir` if a record will name it. Returns its path there, and its decompressed length.
    fn store_body(
        &self,
        state: &JobState,
        response: &Response,
        content: Option<&[u8]>,
        has_rows: bool,
    ) -> Result<(Option<String>, u64), FetchResult> {
        let max_len = self.max_body_size(state);
        let copy = |mut out: &mut dyn io::Write| match content {
            Some(content) => out.write_all(content).map(|()| content.len() as u64).map_err(compression::Error::Write),
            None => response.copy_to(&mut out, max_len),
        };
        let stored = match self.settings.body_dir.as_ref().filter(|_| has_rows) {
            Some(folder) => bodies::save(folder, state.key, response.content_type().as_deref(), copy),
            None => copy(&mut io::sink()).map(|len| (String::new(), len)),
        };
        match stored {
            Ok((path, len)) => Ok(((!path.is_empty()).then_some(path), len)),
            Err(error) => Err(unreadable(error, response, max_len)),
        }
    }

    /// Encodes a copy of `record` for each row. Also returns how many cells are too long for a spreadsheet.
    fn encode(&self, record: Record<'_>, rows: &[Row]) -> Result<(Rows, u64), Refusal> {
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

    /// Repeated headers are joined by commas, except `set-cookie`, whose values have commas of their own.
    fn headers(&self, state: &JobState, response: &Response) -> Meta {
        let joined = |name: &HeaderName| {
            let values = response.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            let text = values.collect::<Vec<_>>().join(if name == SET_COOKIE { "\n" } else { ", " });
            Value::from(state.redact(&text, &self.settings.secrets))
        };
        response.headers.keys().map(|name| (name.to_string(), joined(name))).collect()
    }
}

/// The other URL that a `Refresh` header or `<meta>` tag sends a browser to at once.
fn refresh_location(state: &JobState, response: &Response, content: &[u8], profile: &Profile) -> Option<String> {
    if !profile.follows_refresh || !(200..300).contains(&response.status) {
        return None;
    }
    let may_be_html = response.content_type().is_none_or(|kind| kind.to_ascii_lowercase().contains("html"));
    let location = page::refresh_target(response.header("refresh"), if may_be_html { content } else { b"" })?;
    let mut url = state.target.url.join(&location).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    url.set_fragment(None);
    (url != state.target.url).then_some(location)
}

fn refusal(reason: Refusal, response: &Response, content: &[u8]) -> FetchResult {
    let error = FetchError::new(reason.class, Some(response.status), reason.message);
    let excerpt = body::excerpt(content, response.content_type().as_deref());
    FetchError { excerpt, field: reason.field, ..error }.into()
}

fn unreadable(error: compression::Error, response: &Response, max_len: u64) -> FetchResult {
    match error {
        compression::Error::TooLarge => FetchError::too_large(response.status, None, max_len).into(),
        compression::Error::Corrupt(message) => FetchError::new(Class::Network, Some(response.status), message).into(),
        compression::Error::Write(error) => storage_failure(error),
    }
}
