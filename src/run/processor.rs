//! From a response to its job's records and discoveries: decompression, decoding, checks, extraction and encoding.

use std::io::{self, BufReader, Seek};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::body_rules::BodyRules;
use super::comparison::ChangeTracker;
use super::download;
use super::encoder::{self, Encoder};
use super::extraction::{self, Extracted, Refusal};
use super::job_state::JobState;
use super::result::{FetchResult, PageResult, storage_failure, unreadable};
use crate::changes::Baseline;
use crate::discover::Planner;
use crate::download::{CompleteFile, Downloads};
use crate::fetch::FetchError;
use crate::fetch::body::{self, BodyStorage, Response, SMALL_BODY};
use crate::fetch::robots::Robots;
use crate::job::{Meta, MetaKeys, Purpose, Row};
use crate::page::{self, Document, compression, text};
use crate::policy::class::Class;
use crate::settings::{Profile, Settings};
use crate::store::format::{Layout, Record};
use crate::store::{SharedFiles, bodies};
use crate::watch::event::ValueWarnings;

/// A body of up to this size, once decompressed, can be processed on a thread that also serves sockets.
const QUICK_BODY: u64 = 256 << 10;
const MAX_ROBOTS_UNPACKED: u64 = 16 << 20;

/// How much work a caller can afford.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Nothing that takes long, or that blocks.
    Quick,
    /// Anything, with memory for a decompressed body of this size.
    UpTo(u64),
}

/// A successful response whose body has arrived.
pub struct Received {
    pub response: Response,
    pub rules: BodyRules,
    pub took: Duration,
    /// With `--download`, the file that holds the body.
    pub file: Option<Box<CompleteFile>>,
    pub baseline: Option<Box<Baseline>>,
}

/// What processing a response came to.
pub enum Processed {
    Result(FetchResult),
    /// The page only sends the browser on to this URL.
    Refresh(u16, String),
}

/// A body in memory, without its Content-Encoding.
struct Content {
    bytes: Bytes,
    /// What is inside it, if it is itself a gzip file such as `feed.xml.gz`. Queries read this, and records keep `bytes`.
    gunzipped: Option<Vec<u8>>,
}

pub struct Processor {
    settings: Arc<Settings>,
    pub layout: Layout,
    encoder: Encoder,
    storage: Arc<BodyStorage>,
    pub downloads: Option<Arc<Downloads>>,
    pub changes: Option<ChangeTracker>,
}

impl Processor {
    pub fn new(settings: Arc<Settings>, encoder: Encoder, storage: Arc<BodyStorage>, shared: SharedFiles) -> Self {
        let changes = shared.changes.map(|file| ChangeTracker::new(file, settings.clone(), encoder.clone()));
        Self {
            layout: settings.layout(MetaKeys::default()),
            settings,
            encoder,
            storage,
            downloads: shared.downloads,
            changes,
        }
    }

    /// Returns `None` if the response needs more than `effort`.
    pub fn process(&self, state: &JobState, received: &Received, effort: Effort) -> Option<Processed> {
        let (Received { response, rules, .. }, purpose) = (received, state.job().purpose);
        let max_len = rules.max_loaded;
        let is_slow = state.profile(&self.settings).parses_pages() || self.settings.body_dir.is_some();
        let processed = match purpose {
            Purpose::Robots | Purpose::Sitemap if effort == Effort::Quick => return None,
            Purpose::Robots => self.robots(state, response).map(Processed::Result),
            Purpose::Sitemap => self.sitemap(state, response, max_len).map(Processed::Result),
            _ if effort == Effort::Quick && (is_slow || response.is_on_disk()) => return None,
            _ => {
                let limit = if let Effort::UpTo(limit) = effort { limit.max(SMALL_BODY as u64) } else { QUICK_BODY };
                // A body that is too large to load can still be measured or stored, but not quickly if it is compressed.
                let can_stream =
                    !rules.loads(response) && (effort != Effort::Quick || !body::is_compressed(&response.headers));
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
                    Err(compression::Error::TooLarge) if rules.may_skip_loading => self.page(state, received, None),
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
        baseline: Option<&Baseline>,
    ) -> Option<FetchResult> {
        let (job, discovery) = (state.job(), &state.profile(&self.settings).discovery);
        let status = error.failure.status.filter(|_| error.failure.class != Class::RateLimited)?;
        let stays_gone = matches!(status, 404 | 410) && baseline.is_some_and(Baseline::was_gone);
        if !(stays_gone || discovery.treats_as_empty(job, status)) {
            return None;
        }
        // The empty page after the last one is not missed when it starts to answer 404.
        let baseline = baseline.filter(|it| stays_gone || it.had_rows());
        let gone = self.changes.as_ref().zip(baseline).and_then(|(changes, it)| changes.gone(state, it, status));
        if let Some(page) = gone {
            return Some(FetchResult::Page(status, Box::new(page)));
        }
        let plan = Planner::new(discovery, job, &state.target.url).empty().ok()?;
        Some(FetchResult::Page(status, Box::new(PageResult { plan, ..PageResult::default() })))
    }

    fn robots(&self, state: &JobState, response: &Response) -> Result<FetchResult, FetchResult> {
        let content =
            response.load(MAX_ROBOTS_UNPACKED).map_err(|error| unreadable(error, response, MAX_ROBOTS_UNPACKED))?;
        let agents = &self.settings.profile_for(&state.target.url).request.headers.current().agents;
        let agents = agents.iter().map(|agent| String::from_utf8_lossy(agent.as_bytes()));
        Ok(FetchResult::Robots(response.status, Robots::parse_for_all(&content, agents)))
    }

    fn sitemap(&self, state: &JobState, response: &Response, max_len: u64) -> Result<FetchResult, FetchResult> {
        let mut file = self.storage.temporary_file().map_err(storage_failure)?;
        let body_len = response.copy_to(&mut file, max_len).map_err(|error| unreadable(error, response, max_len))?;
        file.rewind().map_err(storage_failure)?;
        let planner = Planner::new(&state.profile(&self.settings).discovery, state.job(), &state.target.url);
        let plan = planner.sitemap(BufReader::new(file)).map_err(|error| {
            let content = response.load(SMALL_BODY as u64).unwrap_or_default();
            let is_logged_out = state.profile(&self.settings).login.matches(&String::from_utf8_lossy(&content));
            let refuse = || refusal(Refusal::new(Class::Content, format!("{error:#}")), response, &content);
            if is_logged_out { logged_out(response, &content) } else { refuse() }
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
        let decoded = received.rules.loads(response).then(|| text::decode(bytes, content_type, profile.page_encoding));
        let text = decoded.as_ref().and_then(|decoded| decoded.text.as_deref());
        let refuse = |reason| refusal(reason, response, bytes);
        if (200..300).contains(&status) && text.is_some_and(|text| profile.is_block_page(text)) {
            return Err(refuse(Refusal::new(Class::Forbidden, "the page matches --block-pattern".into())));
        }
        if state.job().purpose == Purpose::Probe {
            return Ok(Processed::Result(FetchResult::ProbeSucceeded(status)));
        }
        if text.is_some_and(|text| profile.login.matches(text)) {
            return Err(logged_out(response, bytes));
        }
        if let Some(location) = refresh_location(state, response, bytes, profile) {
            return Ok(Processed::Refresh(status, location));
        }

        let gunzipped = gunzipped.map(|file| text::decode(file, content_type, profile.page_encoding));
        let source = gunzipped.as_ref().or(decoded.as_ref());
        let document = Document::new(source.and_then(|source| source.text.as_deref()), content_type, url)
            .with_headers(&response.headers);
        let Extracted { mut plan, null_fields, has_no_items, findings } =
            extraction::extract(state, profile, &document, &response.headers, &self.settings).map_err(refuse)?;
        let is_lossy = source.is_some_and(|source| source.lossy);
        let undecodable_field = is_lossy.then(|| extraction::undecodable_field(&plan)).flatten();
        let mut rows = if state.queued.is_recorded { Vec::new() } else { std::mem::take(&mut plan.rows) };
        let max_len = received.rules.max_streamed(response);
        let compared = self.changes.as_ref().zip(received.baseline.as_deref());
        let compared =
            compared.map(|(changes, it)| changes.page(state, it).keep_changed(&mut rows, findings, response, max_len));
        let (change, update) = compared.transpose().map_err(|error| unreadable(error, response, max_len))?.unzip();
        let (body_path, body_len) = self.store_body(state, received, content, rows.first())?;
        let text_is_exact = decoded.as_ref().is_some_and(|decoded| decoded.text.is_some() && !decoded.lossy);
        let headers = self.layout.headers.then(|| encoder::headers_of(state, response, &self.settings.secrets));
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
            ..encoder::record_of(state, status, &no_fields)
        };
        let (rows, long_cells) = self.encoder.encode(record, &rows).map_err(refuse)?;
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
        let (response, max_len) = (&received.response, received.rules.max_streamed(&received.response));
        if let (Some(file), Some(downloads)) = (&received.file, &self.downloads) {
            // An error page that `--accept-status` lets through must not replace the file of an earlier run.
            let Some(row) = first_row.filter(|_| (200..300).contains(&response.status)) else {
                return Ok((None, response.wire_len()));
            };
            let name = download::file_name(state, state.profile(&self.settings), response, row)?;
            let saved = download::save(
                downloads,
                file,
                response,
                (state.page_key(state.profile(&self.settings)), &name),
                max_len,
            );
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

fn logged_out(response: &Response, content: &[u8]) -> FetchResult {
    let error = FetchError::new(Class::Forbidden, Some(response.status), "the page matches --logged-out");
    let excerpt = body::excerpt(content, response.content_type().as_deref());
    FetchResult::LoggedOut(Box::new(FetchError { excerpt, ..error }))
}

fn refusal(reason: Refusal, response: &Response, content: &[u8]) -> FetchResult {
    let error = FetchError::new(reason.class, Some(response.status), reason.message);
    let excerpt = body::excerpt(content, response.content_type().as_deref());
    FetchError { excerpt, field: reason.field, ..error }.into()
}
