//! From a response to its job's records and discoveries: decompression, decoding, checks, extraction and encoding.

use std::io::{self, BufReader, Seek};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HeaderName, SET_COOKIE};
use serde_json::Value;

use super::comparison::{self, PageComparison};
use super::download;
use super::extraction::{self, Extracted, Refusal};
use super::job_state::JobState;
use super::worker::{FetchResult, Processed, storage_failure};
use crate::changes::{Change, Comparison, PageUpdate};
use crate::discover::{Plan, Planner, sitemap};
use crate::download::{CompleteFile, Downloads};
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
use crate::store::{self, SharedFiles, bodies};
use crate::watch::event::ValueWarnings;

/// A body of up to this size, once decompressed, can be processed on a thread that also serves sockets.
const QUICK_BODY: u64 = 256 << 10;
/// A larger download is saved without being read for fields or links.
const MAX_PARSED_DOWNLOAD: u64 = 32 << 20;
/// Deflate can shrink a body by at most about this factor. A download with no limit of its own may grow no more.
const MAX_COMPRESSION_RATIO: u64 = 1100;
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
    /// With `--changes`: how the page differs from the last run, and what to remember of it.
    pub change: Option<Change>,
    pub update: Option<Box<PageUpdate>>,
}

/// A successful response whose body has arrived.
pub struct Received {
    pub response: Response,
    pub took: Duration,
    /// With `--download`, the file that holds the body.
    pub file: Option<Box<CompleteFile>>,
    pub comparison: Option<Box<Comparison>>,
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
    pub shared: SharedFiles,
}

impl Processor {
    pub fn new(
        settings: Arc<Settings>,
        format: Arc<dyn Format>,
        buffers: BufferPool,
        storage: Arc<BodyStorage>,
        shared: SharedFiles,
    ) -> Self {
        Self { layout: settings.layout(MetaKeys::default()), settings, format, buffers, storage, shared }
    }

    pub fn max_body_size(&self, state: &JobState) -> u64 {
        let usual = self.settings.profile_for(&state.target.url).request.max_body_size;
        if state.job().purpose == Purpose::Sitemap { usual.max(sitemap::MAX_BYTES) } else { usual }
    }

    /// The folder that the job's body is to be saved in, if it is a download.
    pub fn downloads_for(&self, state: &JobState) -> Option<&Arc<Downloads>> {
        self.shared
            .downloads
            .as_ref()
            .filter(|_| state.profile(&self.settings).downloads(state.job(), &state.target.url))
    }

    /// A download has no limit, unless one was given or its record holds the body too.
    pub fn max_download_size(&self, state: &JobState) -> Option<u64> {
        let given = self.settings.profile_for(&state.target.url).request.max_download_size;
        if self.layout.body { Some(self.max_body_size(state)) } else { given }
    }

    /// The most that a body may decompress to when it is not held in memory.
    fn max_streamed_size(&self, state: &JobState, received: &Received) -> u64 {
        let usual = self.max_body_size(state);
        let plausible = || usual.max(received.response.wire_len().saturating_mul(MAX_COMPRESSION_RATIO));
        if received.file.is_some() { self.max_download_size(state).unwrap_or_else(plausible) } else { usual }
    }

    /// Fails before the request if the job lacks a column that `--name` needs.
    pub fn check_file_name(&self, state: &JobState) -> Result<(), FetchResult> {
        download::check_columns(state, state.profile(&self.settings), &self.layout)
    }

    pub fn compare<'a>(&'a self, state: &'a JobState, comparison: &'a Comparison) -> PageComparison<'a> {
        PageComparison { state, settings: &self.settings, comparison }
    }

    /// Whether anything needs more of the body than its length.
    pub fn uses_body(&self, state: &JobState) -> bool {
        let is_stored_or_hashed = self.settings.body_dir.is_some() || self.shared.changes.is_some();
        self.loads_body(state) || is_stored_or_hashed || state.job().purpose == Purpose::Sitemap
    }

    /// Whether the whole body must be in memory. Otherwise it can be streamed.
    fn loads_body(&self, state: &JobState) -> bool {
        let profile = state.profile(&self.settings);
        match state.job().purpose {
            Purpose::Page | Purpose::Detail => self.layout.body || profile.parses_pages() || profile.checks_text(),
            Purpose::Probe => profile.checks_text(),
            Purpose::Robots => true,
            Purpose::Sitemap => false,
        }
    }

    /// Like [`Self::loads_body`], but a download is not loaded for its text if it has none or is large.
    pub fn loads(&self, state: &JobState, Received { response, file, .. }: &Received) -> bool {
        let is_readable =
            || response.wire_len() <= MAX_PARSED_DOWNLOAD && !text::is_binary_type(response.content_type().as_deref());
        self.loads_body(state) && (file.is_none() || self.layout.body || is_readable())
    }

    /// Returns `None` if the response needs more than `effort`.
    pub fn process(&self, state: &JobState, received: &Received, effort: Effort) -> Option<Processed> {
        let (response, purpose, max_len) = (&received.response, state.job().purpose, self.max_body_size(state));
        let is_slow = state.profile(&self.settings).parses_pages() || self.settings.body_dir.is_some();
        let processed = match purpose {
            Purpose::Robots | Purpose::Sitemap if effort == Effort::Quick => return None,
            Purpose::Robots => self.robots(state, response).map(Processed::Result),
            Purpose::Sitemap => self.sitemap(state, response).map(Processed::Result),
            _ if effort == Effort::Quick && (is_slow || response.is_on_disk()) => return None,
            _ => {
                let limit = if let Effort::UpTo(limit) = effort { limit.max(SMALL_BODY as u64) } else { QUICK_BODY };
                // A body that is too large to load can still be measured or stored, but not quickly if it is compressed.
                let can_stream = !self.loads(state, received)
                    && (effort != Effort::Quick || !body::is_compressed(&response.headers));
                let load = || {
                    let (content, parses) =
                        (response.load(limit.min(max_len))?, state.profile(&self.settings).parses_pages());
                    let gunzipped =
                        if parses { compression::gunzip_document(&content, limit.min(max_len))? } else { None };
                    Ok(Content { bytes: content, gunzipped })
                };
                match load() {
                    Ok(content) => self.page(state, received, Some(&content)),
                    Err(compression::Error::TooLarge) if can_stream => self.page(state, received, None),
                    Err(compression::Error::TooLarge) if limit < max_len => return None,
                    Err(compression::Error::TooLarge) if received.file.is_some() && !self.layout.body => {
                        self.page(state, received, None)
                    }
                    Err(error) => Err(unreadable(error, response, max_len)),
                }
            }
        };
        Some(processed.unwrap_or_else(Processed::Result))
    }

    /// A failure that only means there is nothing more to find, such as a 404 after the last page, is a success.
    pub fn process_failure(
        &self,
        state: &JobState,
        error: &FetchError,
        comparison: Option<&Comparison>,
    ) -> Option<FetchResult> {
        let (job, discovery) = (state.job(), &state.profile(&self.settings).discovery);
        let status = error.failure.status.filter(|_| error.failure.class != Class::RateLimited)?;
        let stays_gone = matches!(status, 404 | 410) && comparison.is_some_and(Comparison::was_gone);
        if !(stays_gone || discovery.treats_as_empty(job, status)) {
            return None;
        }
        match self.gone(state, status) {
            Ok(Some(page)) => return Some(FetchResult::Page(status, Box::new(page))),
            Ok(None) => {}
            Err(error) => return Some(FetchResult::Fatal(error)),
        }
        let plan = Planner::new(discovery, job, &state.target.url).empty().ok()?;
        Some(FetchResult::Page(status, Box::new(PageResult { plan, ..PageResult::default() })))
    }

    /// The result of a page that has answered 404 or 410 for good, if `--changes` knows it from an earlier run.
    pub fn gone(&self, state: &JobState, status: u16) -> anyhow::Result<Option<PageResult>> {
        let Some(file) = &self.shared.changes else { return Ok(None) };
        let Some(comparison) = comparison::look_up(file, state, &self.settings)? else { return Ok(None) };
        let Some(update) = comparison.gone() else { return Ok(None) };
        if comparison.was_gone() {
            return Ok(Some(PageResult { change: Some(Change::Unchanged), ..PageResult::default() }));
        }
        let (change, no_fields) = (Some(Change::Gone), Meta::new());
        let attempts = state.queued.history.attempts.max(1);
        let record = Record { change, attempts, ..record_of(state, status, &no_fields) };
        let (rows, _) = self.encode(record, &self.compare(state, &comparison).gone_rows()).unwrap_or_default();
        Ok(Some(PageResult { rows, change, update: Some(Box::new(update)), ..PageResult::default() }))
    }

    pub fn not_modified(&self, state: &JobState, comparison: &Comparison) -> FetchResult {
        self.compare(state, comparison).not_modified().map_or_else(FetchResult::Fatal, |(plan, update)| {
            let (change, update) = (Some(Change::Unchanged), update.map(Box::new));
            FetchResult::Page(304, Box::new(PageResult { plan, change, update, ..PageResult::default() }))
        })
    }

    fn robots(&self, state: &JobState, response: &Response) -> Result<FetchResult, FetchResult> {
        let content =
            response.load(MAX_ROBOTS_UNPACKED).map_err(|error| unreadable(error, response, MAX_ROBOTS_UNPACKED))?;
        let agents = &self.settings.profile_for(&state.target.url).request.headers.current().agents;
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
    fn page(&self, state: &JobState, received: &Received, content: Option<&Content>) -> Result<Processed, FetchResult> {
        let response = &received.response;
        let (gunzipped, content) = (content.and_then(|it| it.gunzipped.as_deref()), content.map(|it| &*it.bytes));
        let (profile, status, url) = (state.profile(&self.settings), response.status, &state.target.url);
        let (content_type, bytes) = (response.content_type(), content.unwrap_or_default());
        let content_type = content_type.as_deref();
        let decoded = self.loads(state, received).then(|| text::decode(bytes, content_type, profile.page_encoding));
        let text = decoded.as_ref().and_then(|decoded| decoded.text.as_deref());
        let refuse = |reason| refusal(reason, response, bytes);
        if (200..300).contains(&status) && text.is_some_and(|text| profile.is_block_page(text)) {
            return Err(refuse(Refusal::new(Class::Forbidden, "the page matches --block-pattern".into())));
        }
        if state.job().purpose == Purpose::Probe {
            return Ok(Processed::Result(FetchResult::ProbeSucceeded(status)));
        }
        if text.is_some_and(|text| profile.login.matches(text)) {
            let error = FetchError::new(Class::Forbidden, Some(status), "the page matches --logged-out");
            return Err(FetchResult::LoggedOut(Box::new(FetchError {
                excerpt: body::excerpt(bytes, content_type),
                ..error
            })));
        }
        if let Some(location) = refresh_location(state, response, bytes, profile) {
            return Ok(Processed::Refresh(status, location));
        }

        let gunzipped = gunzipped.map(|file| text::decode(file, content_type, profile.page_encoding));
        let source = gunzipped.as_ref().or(decoded.as_ref());
        let document = Document::new(source.and_then(|source| source.text.as_deref()), content_type, url);
        let Extracted { mut plan, null_fields, has_no_items, findings } =
            extraction::extract(state, profile, &document, &response.headers, &self.settings).map_err(refuse)?;
        let is_lossy = source.is_some_and(|source| source.lossy);
        let undecodable_field = is_lossy.then(|| extraction::undecodable_field(&plan)).flatten();
        let mut rows = if state.queued.is_recorded { Vec::new() } else { std::mem::take(&mut plan.rows) };
        let max_len = self.max_streamed_size(state, received);
        let compared = received
            .comparison
            .as_ref()
            .map(|comparison| self.compare(state, comparison).keep_changed(&mut rows, findings, response, max_len));
        let (change, update) = compared.transpose().map_err(|error| unreadable(error, response, max_len))?.unzip();
        let (body_path, body_len) = self.store_body(state, received, content, rows.first())?;
        let text_is_exact = decoded.as_ref().is_some_and(|decoded| decoded.text.is_some() && !decoded.lossy);
        let headers = self.layout.headers.then(|| self.headers(state, response));
        let no_fields = Meta::new();
        let record = Record {
            elapsed_ms: (state.elapsed + received.took).as_millis() as u64,
            content_type,
            bytes: body_len,
            change,
            headers: headers.as_ref(),
            body_path: body_path.as_deref(),
            text: text.filter(|_| self.layout.body),
            binary: (self.layout.body && !text_is_exact).then_some(bytes),
            ..record_of(state, status, &no_fields)
        };
        let (rows, long_cells) = self.encode(record, &rows).map_err(refuse)?;
        let warnings = ValueWarnings { undecodable_field, long_cells };
        let update = update.flatten().map(Box::new);
        let page = PageResult { rows, plan, body_len, null_fields, has_no_items, warnings, change, update };
        Ok(Processed::Result(FetchResult::Page(status, Box::new(page))))
    }

    /// Saves the body as a file if `first_row` will name it. Returns its path, and its decompressed length.
    fn store_body(
        &self,
        state: &JobState,
        received: &Received,
        content: Option<&[u8]>,
        first_row: Option<&Row>,
    ) -> Result<(Option<String>, u64), FetchResult> {
        let (response, max_len) = (&received.response, self.max_streamed_size(state, received));
        if let (Some(file), Some(downloads)) = (&received.file, &self.shared.downloads) {
            let Some(row) = first_row else { return Ok((None, response.wire_len())) };
            let name = download::file_name(state, state.profile(&self.settings), response, row)?;
            let saved = download::save(downloads, file, response, (state.page_key(), &name), max_len);
            return saved.map(|(path, len)| (Some(path), len)).map_err(|error| unreadable(error, response, max_len));
        }
        let copy = |mut out: &mut dyn io::Write| match content {
            Some(content) => out.write_all(content).map(|()| content.len() as u64).map_err(compression::Error::Write),
            None => response.copy_to(&mut out, max_len),
        };
        let stored = match self.settings.body_dir.as_ref().filter(|_| first_row.is_some()) {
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

/// A record with no body.
fn record_of<'a>(state: &'a JobState, status: u16, fields: &'a Meta) -> Record<'a> {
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
