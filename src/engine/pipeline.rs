//! What happens to a reply between its transport and the writer: its body is loaded, `process` makes its plan, the body
//! is saved if that was asked for, and the rows are encoded.

use std::io::{self, Seek};
use std::sync::Arc;
use std::time::Duration;

use http::header::{HeaderName, SET_COOKIE};
use serde_json::Value;

use super::items::EncodedRow;
use super::job_state::{JobState, Purpose};
use crate::cache::NewReply;
use crate::changes::{Baseline, Change, ItemKey, LastValues};
use crate::clock;
use crate::download::{SavedBody, body_dir};
use crate::job::{Job, JobKey, Meta, MetaKeys, Row};
use crate::page::compression;
use crate::policy::doubt::Fingerprint;
use crate::process::{self, Captured, Content, Context, Loaded, Plan, Rejection, Verdict};
use crate::recipe::{Skipped, Step, Visit};
use crate::settings::Settings;
use crate::source::filter::JobFilter;
use crate::store::Rows;
use crate::store::buffer_pool::BufferPool;
use crate::store::format::{Encoder, Layout, Record};
use crate::transport::http::FetchError;
use crate::transport::http::body::{self, Response, SMALL_BODY};
use crate::transport::{self, AttemptError, BodyRules, BodyUse, Exchange, Location, Reply, Resources};

/// A body of up to this size, once decompressed, can be processed on a thread that also serves sockets.
pub const QUICK_BODY: u64 = 256 << 10;

/// How much work a caller can afford.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Nothing that takes long, or that blocks.
    Quick,
    /// Anything, with memory for a decompressed body of this size.
    UpTo(u64),
}

/// An exchange, and how it was requested.
pub struct Received {
    pub exchange: Exchange,
    pub rules: BodyRules,
    pub took: Duration,
    /// It came from the cache, or is a saved page.
    pub is_stored: bool,
    /// `Some` if the exchange has what the browser showed, in place of what the site sent.
    pub rendered: Option<Box<RenderedParts>>,
}

/// What the browser gives besides the page.
pub struct RenderedParts {
    /// That of the reply that the site sent. Doubts are about that reply, since a control is never rendered.
    pub fingerprint: Fingerprint,
    pub captured: Option<Vec<Captured>>,
    pub screenshot: Option<Vec<u8>>,
    /// How the page's feed ended, if the summary is to say so.
    pub skipped: Option<Skipped>,
    /// What the cache is to get: that reply, and those to the page's requests.
    pub replies: Vec<NewReply>,
}

/// A verdict, and for a page what is ready to be committed. The plan's rows have moved there.
pub struct Processed {
    pub verdict: Verdict,
    pub encoded: Encoded,
}

#[derive(Default)]
pub struct Encoded {
    pub rows: Rows,
    /// What the cache is to get.
    pub replies: Vec<NewReply>,
    /// Each of the rows, if the recorder may have to drop some.
    pub each_row: Vec<EncodedRow>,
    /// The body's length after decompression.
    pub body_len: u64,
    /// The file that the body was saved in, unless that replaced another.
    pub new_file: Option<String>,
    /// How many cells are too long for a spreadsheet.
    pub long_cells: u64,
}

pub struct Pipeline {
    pub settings: Arc<Settings>,
    pub resources: Resources,
    layout: Layout,
    encoder: Arc<dyn Encoder>,
    buffers: BufferPool,
    filter: JobFilter,
}

impl Pipeline {
    pub fn new(
        settings: Arc<Settings>,
        resources: Resources,
        encoder: Arc<dyn Encoder>,
        buffers: BufferPool,
        filter: JobFilter,
    ) -> Self {
        Self { layout: settings.layout(MetaKeys::default()), settings, resources, encoder, buffers, filter }
    }

    pub fn body_use(&self) -> BodyUse {
        let is_copied = self.settings.body_dir.is_some() || self.settings.changes.is_some();
        BodyUse { is_in_records: self.layout.body, is_copied: is_copied || self.resources.stored.cache.is_some() }
    }

    /// Reads a stored reply in place of a request. This blocks.
    pub fn read_stored(&self, visit: Visit<'_>, location: &Location) -> Result<Received, AttemptError> {
        let config = self.settings.profile_for(visit.url()).request_for(visit.step);
        let rules = BodyRules::new(visit, config, self.body_use());
        let exchange = self.resources.stored.read(location, config, rules)?;
        Ok(Received { exchange, rules, took: Duration::ZERO, is_stored: true, rendered: None })
    }

    /// Returns `None` if the reply needs more than `effort`.
    pub fn run(
        &self,
        state: &JobState,
        received: &Received,
        effort: Effort,
    ) -> Result<Option<Processed>, AttemptError> {
        let is_for_cache =
            self.resources.stored.cache.is_some() && !received.is_stored && state.purpose != Purpose::Probe;
        let is_slow = is_for_cache || received.rendered.is_some();
        if is_slow && effort == Effort::Quick && matches!(received.exchange.reply, Reply::Page(_)) {
            return Ok(None);
        }
        let Some(mut processed) = self.process(state, received, effort)? else { return Ok(None) };
        let encoded = &mut processed.encoded;
        if let Some(rendered) = &received.rendered {
            encoded.replies.clone_from(&rendered.replies);
        } else if is_for_cache {
            let visit = state.visit(&self.settings);
            let secrets = &self.settings.secrets;
            encoded.replies.extend(self.resources.stored.record(
                visit,
                &received.exchange,
                encoded.body_len,
                secrets,
            )?);
        }
        Ok(Some(processed))
    }

    fn process(
        &self,
        state: &JobState,
        received: &Received,
        effort: Effort,
    ) -> Result<Option<Processed>, AttemptError> {
        let Received { exchange, rules, rendered, .. } = received;
        let context = Context { visit: state.visit(&self.settings), settings: &self.settings };
        let Reply::Page(response) = &exchange.reply else {
            let mut verdict = process::process(&context, exchange, &Content::default())?;
            let encoded = match &mut verdict {
                Verdict::Page(plan) => {
                    self.encode_without_page(state, plan, exchange.status().unwrap_or_default(), 1)?
                }
                _ => Encoded::default(),
            };
            return Ok(Some(Processed { verdict, encoded }));
        };
        let step = context.visit.step;
        let max_len = rules.max_streamed(response);
        let loaded = self.load(step, response, rules, effort);
        let loaded = loaded.map_err(|error| AttemptError::of_body(error, response.status, rules.max_loaded))?;
        let Some(loaded) = loaded else { return Ok(None) };
        let mut content = if rules.loads(response) {
            let encoding = step.checks.encoding.filter(|_| rendered.is_none());
            Content::decode(&loaded, max_len, response.content_type().as_deref(), encoding)
        } else {
            Content::undecoded(&loaded, max_len)
        };
        content.captured = rendered.as_ref().and_then(|rendered| rendered.captured.as_deref());
        content.fingerprint_as_sent = rendered.as_ref().map(|rendered| rendered.fingerprint);
        let mut verdict = process::process(&context, exchange, &content)?;
        let Verdict::Page(plan) = &mut verdict else {
            let encoded = Encoded { body_len: content.bytes.len() as u64, ..Encoded::default() };
            return Ok(Some(Processed { verdict, encoded }));
        };
        if state.queued.is_recorded {
            plan.rows.clear();
        } else if step.crawl.is_some() {
            self.filter.drop_known_links(&mut plan.jobs);
        }
        rendered.iter().flat_map(|rendered| rendered.skipped).for_each(|reason| plan.skipped.add(reason));
        let picture = rendered.as_ref().and_then(|rendered| rendered.screenshot.as_deref());
        let screenshot_path = save_screenshot(context.visit, picture.filter(|_| !plan.rows.is_empty()))?;
        let first_row = plan.rows.first().or(plan.row_for_file.as_ref()).filter(|_| !plan.has_wrong_type());
        let (saved_body, body_len) = self.save_body(context.visit, exchange, response, &loaded, first_row, max_len)?;
        let content_type = response.content_type();
        let headers = self.layout.headers.then(|| self.headers_of(state, response));
        let record = Record {
            elapsed_ms: (state.elapsed + received.took).as_millis() as u64,
            content_type: content_type.as_deref(),
            bytes: body_len,
            headers: headers.as_ref(),
            body_path: saved_body.as_ref().map(|saved| saved.path.as_str()),
            screenshot_path: screenshot_path.as_deref(),
            text: content.text().filter(|_| self.layout.body),
            binary: (self.layout.body && !content.is_exact_text()).then_some(content.bytes),
            ..record_of(state, step, response.status, 1, exchange.fetched_at)
        };
        let encoded =
            self.encode(context.visit, record, plan).map_err(|rejection| rejection.of(response, content.bytes))?;
        let new_file = saved_body.filter(|saved| saved.is_new).map(|saved| saved.path);
        Ok(Some(Processed { verdict, encoded: Encoded { body_len, new_file, ..encoded } }))
    }

    /// Ends a job without a request, if `plan_for` gives a plan for that. `status` is that of its last reply, or 0.
    pub fn conclude(
        &self,
        state: &JobState,
        status: u16,
        plan_for: impl FnOnce(&Context<'_>, Option<&Baseline>) -> anyhow::Result<Option<Plan>>,
    ) -> anyhow::Result<Option<(Box<Plan>, Encoded)>> {
        let context = Context { visit: state.visit(&self.settings), settings: &self.settings };
        let baseline = transport::baseline_of(self.resources.changes.as_ref(), context.visit)?;
        let Some(mut plan) = plan_for(&context, baseline.as_deref())?.map(Box::new) else { return Ok(None) };
        Ok(self.encode_without_page(state, &mut plan, status, 0).ok().map(|encoded| (plan, encoded)))
    }

    /// Decompresses the body. Returns `None` if that or what follows needs more than `effort`.
    fn load(
        &self,
        step: &Step,
        response: &Response,
        rules: &BodyRules,
        effort: Effort,
    ) -> Result<Option<Loaded>, compression::Error> {
        let is_slow =
            step.parses_pages() || step.leads_on() || rules.cut_at.is_some() || self.settings.body_dir.is_some();
        let limit = match effort {
            Effort::Quick if is_slow || response.is_on_disk() => return Ok(None),
            Effort::Quick => QUICK_BODY,
            Effort::UpTo(_) if step.reads_sitemaps() => {
                return self.load_into_file(response, rules.max_loaded).map(Some);
            }
            Effort::UpTo(limit) => limit.max(SMALL_BODY as u64),
        };
        let load = |limit| {
            let bytes = response.load(limit)?;
            let gunzipped = if step.parses_pages() { compression::gunzip_document(&bytes, limit)? } else { None };
            Ok(Loaded::Memory { bytes, gunzipped })
        };
        // A body that is too large to load can still be measured or stored, but not quickly if it is compressed.
        let can_stream = !rules.loads(response) && (effort != Effort::Quick || !body::is_compressed(&response.headers));
        match load(limit.min(rules.max_loaded)) {
            Err(compression::Error::TooLarge) if !can_stream && limit < rules.max_loaded => Ok(None),
            Err(compression::Error::TooLarge) if can_stream || rules.may_skip_loading => Ok(Some(Loaded::Nothing)),
            loaded => loaded.map(Some),
        }
    }

    fn load_into_file(&self, response: &Response, max_len: u64) -> Result<Loaded, compression::Error> {
        let mut file = self.resources.storage.temporary_file().map_err(compression::Error::Write)?;
        let len = response.copy_to(&mut file, max_len)?;
        file.rewind().map_err(compression::Error::Write)?;
        Ok(Loaded::File(file, len))
    }

    /// Saves the body as a file if `first_row` will name it. Returns its path, and its decompressed length.
    fn save_body(
        &self,
        visit: Visit<'_>,
        exchange: &Exchange,
        response: &Response,
        loaded: &Loaded,
        first_row: Option<&Row>,
        max_len: u64,
    ) -> Result<(Option<SavedBody>, u64), AttemptError> {
        if let (Some(file), Some(downloads)) = (&exchange.file, &self.resources.downloads) {
            // An error page that `--accept-status` lets through must not replace the file of an earlier run.
            let Some(row) = first_row.filter(|_| (200..300).contains(&response.status)) else {
                return Ok((None, response.wire_len()));
            };
            let (path, len) = transport::save_download(downloads, visit, response, file, row, max_len)?;
            return Ok((Some(path), len));
        }
        let copy = |mut out: &mut dyn io::Write| match loaded {
            Loaded::Memory { bytes, .. } => {
                out.write_all(bytes).map(|()| bytes.len() as u64).map_err(compression::Error::Write)
            }
            Loaded::File(_, len) if first_row.is_none() => Ok(*len),
            _ => response.copy_to(&mut out, max_len),
        };
        let saved = match self.settings.body_dir.as_ref().filter(|_| first_row.is_some()) {
            Some(folder) => body_dir::save(folder, visit.key, response.content_type().as_deref(), copy)
                .map(|(path, len)| (Some(path), len)),
            None => copy(&mut io::sink()).map(|len| (None, len)),
        };
        saved.map_err(|error| AttemptError::of_body(error, response.status, max_len))
    }

    fn encode_without_page(
        &self,
        state: &JobState,
        plan: &mut Plan,
        status: u16,
        new_attempts: u32,
    ) -> Result<Encoded, AttemptError> {
        let visit = state.visit(&self.settings);
        let encoded = self.encode(visit, record_of(state, visit.step, status, new_attempts, clock::now()), plan);
        encoded.map_err(|rejection| FetchError::new(rejection.class, Some(status), rejection.message).into())
    }

    /// Takes the plan's rows, and encodes a copy of `record` for each row.
    fn encode(&self, visit: Visit<'_>, record: Record<'_>, plan: &mut Plan) -> Result<Encoded, Rejection> {
        let rows = std::mem::take(&mut plan.rows);
        let record = Record { change: plan.change.map(Into::into), ..record };
        let mut bytes = if rows.is_empty() { Vec::new() } else { self.buffers.take() };
        let mut long_cells = 0;
        self.encoder.prepare(&rows);
        let keyed_rows = if visit.step.key.is_empty() { &[][..] } else { &rows };
        let mut hashes = visit.item_hashes(keyed_rows, &Meta::new()).into_iter();
        let may_drop_rows = !keyed_rows.is_empty() || !plan.sightings.is_empty();
        let mut each_row = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            let record = plan.labels.get(index).map_or(record, |label| Record {
                change: Some(label.change.into()),
                previous: label.previous.as_ref(),
                ..record
            });
            let start = bytes.len();
            Rejection::check_size_of_rows(start)?;
            self.encoder.encode(&Record { item: row.item, fields: &row.fields, ..record }, &mut bytes);
            long_cells += self.encoder.count_long_cells(&bytes[start..]);
            if may_drop_rows {
                each_row.push(EncodedRow { end: bytes.len(), item: row.item, hashes: hashes.next() });
            }
        }
        let rows = Rows { bytes, count: rows.len() as u64, memory: None };
        Ok(Encoded { rows, each_row, long_cells, ..Encoded::default() })
    }

    /// Adds the record of an item of `step` that is gone. No response stands behind it, so its status is 0.
    pub fn encode_gone(&self, step: &Step, item: ItemKey, values: LastValues, rows: &mut Rows) {
        let LastValues { url, meta, fields } = values;
        let job = Job { url, meta, step: step.name.clone(), ..Job::default() };
        let row = Row { fields, ..Row::default() };
        self.encoder.prepare(std::slice::from_ref(&row));
        let record = Record {
            step: &step.table,
            key: JobKey(u128::from(item.id) << 64 | u128::from(item.content)),
            final_url: &job.url,
            attempts: 1,
            fetched_at: clock::now(),
            change: Some(Change::Gone.into()),
            fields: &row.fields,
            ..Record::of(&job)
        };
        self.encoder.encode(&record, &mut rows.bytes);
        rows.count += 1;
    }

    /// Repeated headers are joined by commas, except `set-cookie`, whose values have commas of their own.
    fn headers_of(&self, state: &JobState, response: &Response) -> Meta {
        let renewed = response.renewed_cookies();
        let joined = |name: &HeaderName| {
            let values = response.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            let text = values.collect::<Vec<_>>().join(if name == SET_COOKIE { "\n" } else { ", " });
            Value::from(state.target.redact(&renewed.redact(&text), &self.settings.secrets))
        };
        response.headers.keys().map(|name| (name.to_string(), joined(name))).collect()
    }
}

/// Returns the file's path.
fn save_screenshot(visit: Visit<'_>, picture: Option<&[u8]>) -> Result<Option<String>, AttemptError> {
    let folder = visit.step.rendering.as_ref().and_then(|rendering| rendering.screenshots.as_deref());
    let Some((folder, picture)) = folder.zip(picture) else { return Ok(None) };
    let write = |out: &mut dyn io::Write| out.write_all(picture).map(|()| 0).map_err(compression::Error::Write);
    let saved = body_dir::save(folder, visit.key, Some("image/png"), write);
    saved.map(|(saved, _)| Some(saved.path)).map_err(|error| AttemptError::of_body(error, 200, 0))
}

/// A record with no body and no fields. `new_attempts` is how many are not yet in the job's history.
fn record_of<'a>(
    state: &'a JobState,
    step: &'a Step,
    status: u16,
    new_attempts: u32,
    fetched_at: jiff::Timestamp,
) -> Record<'a> {
    Record {
        step: &step.table,
        key: state.key,
        final_url: state.target.url.as_str(),
        status,
        attempts: state.queued.history.attempts.saturating_add(new_attempts).max(1),
        fetched_at,
        redirects: state.target.redirects(),
        ..Record::of(state.job())
    }
}
