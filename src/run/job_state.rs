//! A job from its first request on, how it is stored in the frontier, and the dead letter that it may end in.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::fetch::target::Target;
use crate::fetch::{FetchError, Payload};
use crate::job::{Job, JobKey, Purpose, StartId, parse_url, parse_url_beside, scheme};
use crate::policy::DomainId;
use crate::policy::class::Class;
use crate::policy::session::LoginHistory;
use crate::secrets::Secrets;
use crate::settings::{Profile, Settings};
use crate::source::QueuedJob;
use crate::store::dead_letter::{self, Attempt, DeadLetter};
use crate::text::shorten;

/// The first byte of a frontier entry. Most jobs are only a URL and a source, and skipping JSON for them is faster.
const PLAIN: u8 = 0;
const UNTRIED: u8 = 1;
const TRIED: u8 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct JobState {
    pub queued: QueuedJob,
    pub key: JobKey,
    /// The index of the domain that the job was listed under. A redirect does not change it.
    home: u32,
    /// Where its next request goes.
    pub target: Target,
    pub last_failure: Option<Box<FailureReason>>,
    /// Its next request follows a failure.
    pub is_retry: bool,
    /// How long the earlier redirects of this attempt took.
    pub elapsed: Duration,
    /// The start URL whose `--max-pages` it counts against.
    pub counts_for: Option<StartId>,
    /// The next level of a crawl no longer waits for it.
    pub has_left_level: bool,
    pub login_history: LoginHistory,
    /// A download has received new bytes since the job's first request.
    pub has_progressed: bool,
}

/// Encodes a job that has not been tried, for the frontier.
pub fn encode_untried(queued: &QueuedJob, out: &mut Vec<u8>) {
    let job = &queued.job;
    if job.meta.is_empty() && job.lineage.is_none() && queued.receipt.is_none() && queued.history.attempts == 0 {
        out.push(PLAIN);
        out.extend((job.url.len() as u32).to_le_bytes());
        out.extend(job.url.as_bytes());
        out.extend(job.source.as_bytes());
    } else {
        out.push(UNTRIED);
        serde_json::to_writer(out, queued).expect("plain data, written to memory");
    }
}

fn decode_plain(entry: &[u8]) -> Option<QueuedJob> {
    let (len, text) = entry.split_first_chunk()?;
    let (url, source) = str::from_utf8(text).ok()?.split_at_checked(u32::from_le_bytes(*len) as usize)?;
    Some(Job { url: url.into(), source: source.into(), ..Job::default() }.into())
}

/// Where a job's first request goes, given its parsed `url`. This also sets the purpose of a listed job.
pub fn first_target(job: &mut Job, url: Url, settings: &Settings) -> Target {
    if let Some(lineage) = &job.lineage {
        return Target::discovered(url, parse_url(&lineage.start).ok());
    }
    let discovery = &settings.profile_for(&url).discovery;
    job.purpose = if discovery.reads_sitemaps { Purpose::Sitemap } else { Purpose::Page };
    Target::new(discovery.first_url(job).unwrap_or(url))
}

impl JobState {
    fn new(queued: QueuedJob, key: JobKey, home: DomainId, target: Target) -> Self {
        let (last_failure, counts_for, elapsed) = Default::default();
        Self {
            queued,
            key,
            home: home.0,
            target,
            last_failure,
            is_retry: false,
            elapsed,
            counts_for,
            has_left_level: false,
            login_history: LoginHistory::default(),
            has_progressed: false,
        }
    }

    /// A request of the run's own, for robots.txt or a probe. `url` only names it.
    pub fn internal(purpose: Purpose, url: String, domain: DomainId, target: Target) -> Self {
        Self::new(Job { url, purpose, ..Job::default() }.into(), JobKey(0), domain, target)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(TRIED);
        serde_json::to_writer(out, self).expect("plain data, written to memory");
    }

    /// Reads a frontier entry of `domain`. Parsing is faster given a `neighbour`, another URL of that domain.
    pub fn decode(entry: &[u8], domain: DomainId, neighbour: Option<&Url>, settings: &Settings) -> Result<Self> {
        let mut queued: QueuedJob = match entry.split_first() {
            Some((&TRIED, json)) => return Ok(serde_json::from_slice(json)?),
            Some((&UNTRIED, json)) => serde_json::from_slice(json)?,
            _ => entry.get(1..).and_then(decode_plain).context("a waiting job is damaged")?,
        };
        let job = &mut queued.job;
        let url = neighbour.map_or_else(|| parse_url(&job.url), |neighbour| parse_url_beside(&job.url, neighbour));
        let url = url.map_err(|cause| anyhow!("a waiting job is damaged: {cause}"))?;
        let key = job.key_with_url(JobKey::of_url(url.as_str()));
        let target = first_target(job, url, settings);
        Ok(Self::new(queued, key, domain, target))
    }

    /// The home domain of a frontier entry, or `None` if its job has not been tried.
    pub fn home_of(entry: &[u8]) -> Result<Option<DomainId>> {
        let state = entry.strip_prefix(&[TRIED]).map(serde_json::from_slice::<Self>).transpose()?;
        Ok(state.map(|state| state.home()))
    }

    pub fn job(&self) -> &Job {
        &self.queued.job
    }

    /// Identifies the job's page from run to run. A detail page stays the same when its item moves to another listing.
    pub fn page_key(&self, profile: &Profile) -> JobKey {
        let job = self.job();
        let key = match job.purpose {
            Purpose::Detail => JobKey::of(&job.url, &job.meta).with(b"detail"),
            // Several links may redirect to one page, and which of them a crawl meets first varies from run to run.
            _ if profile.discovery.crawl.is_some() => JobKey::of(self.target.url.as_str(), &job.meta),
            _ => self.key,
        };
        match profile.discovery.payload(job) {
            Ok(Payload { method, body }) if method != Method::GET || body.is_some() => {
                key.with(method.as_str().as_bytes()).with(body.unwrap_or_default().1.as_bytes())
            }
            _ => key,
        }
    }

    /// Goes back to the job's first request, dropping its redirects and cookies.
    pub fn restart(&mut self, settings: &Settings) -> Result<()> {
        let url = parse_url(&self.job().url).map_err(|cause| anyhow!("a waiting job is damaged: {cause}"))?;
        self.target = first_target(&mut self.queued.job, url, settings);
        self.has_progressed = false;
        Ok(())
    }

    pub fn home(&self) -> DomainId {
        DomainId(self.home)
    }

    /// The settings for reading the job's page: those of the last host on its way that has its own.
    pub fn profile<'a>(&self, settings: &'a Settings) -> &'a Profile {
        let earlier = || {
            let redirects = self.target.redirects().iter().rev().filter(|_| !settings.tables.is_empty());
            redirects.filter_map(|redirect| redirect.url.parse().ok()).find_map(|url| settings.table_for(&url))
        };
        settings.table_for(&self.target.url).or_else(earlier).unwrap_or(&settings.usual)
    }

    /// Returns the target that was redirected.
    pub fn redirect(&mut self, to: Target, took: Duration) -> Target {
        self.elapsed += took;
        self.last_failure = None;
        std::mem::replace(&mut self.target, to)
    }

    /// Notes a failed request. One that is not counted as an attempt still shows in the history if a proxy caused it.
    pub fn fail(&mut self, error: FetchError, request: FailedRequest, secrets: &Secrets) {
        self.has_progressed |= error.failure.made_progress;
        let (history, mut reason) = (&mut self.queued.history, FailureReason::from(error));
        if let (Some(proxy), None) = (&request.proxy, reason.status) {
            reason.message += &format!(" (through {proxy})");
        }
        history.attempts = history.attempts.saturating_add(request.is_counted.into());
        if request.is_counted || reason.class == Class::Proxy {
            let at = crate::store::now() - Duration::from_millis(request.took.as_millis() as u64);
            history.push(Attempt { at, class: reason.class, status: reason.status, proxy: request.proxy });
        }
        reason.excerpt = reason.excerpt.map(|text| shorten(&self.redact(&text, secrets), dead_letter::MAX_TEXT).into());
        self.is_retry |= request.is_counted;
        self.last_failure = Some(Box::new(reason));
        self.elapsed = Duration::ZERO;
    }

    pub fn redact(&self, text: &str, secrets: &Secrets) -> String {
        self.target.login_secrets().redact(&secrets.redact(text))
    }

    pub fn into_letter(self, mut reason: FailureReason, domain: &str, output: &str, secrets: &Secrets) -> DeadLetter {
        if !self.target.redirects().is_empty() {
            reason.message = format!("{}, at {}", reason.message, self.target.url);
        } else if scheme(&self.job().url).is_none() && reason.may_mean_no_https() {
            reason.message +=
                "; the URL has no scheme, so https was used. If the site has only http, pass --default-scheme http";
        }
        reason.message = self.redact(&reason.message, secrets);
        let mut letter = reason.into_letter(self.queued, domain, output);
        letter.found_on = letter.found_on.map(|url| secrets.redact(&url));
        letter
    }
}

pub struct FailedRequest {
    pub took: Duration,
    /// The name of the proxy that it went through.
    pub proxy: Option<String>,
    /// Whether it counts as one of the job's attempts.
    pub is_counted: bool,
}

/// Why a job failed, in the terms of its dead letter.
#[derive(Clone, Serialize, Deserialize)]
pub struct FailureReason {
    pub class: Class,
    pub status: Option<u16>,
    pub message: String,
    excerpt: Option<String>,
    /// The `--require` field that was empty.
    field: Option<String>,
    /// The class of the last real failure, if `class` only says why the job was given up.
    cause: Option<Class>,
    pub not_before: Option<Timestamp>,
}

impl From<FetchError> for FailureReason {
    fn from(error: FetchError) -> Self {
        let reason = Self::new(error.failure.class, error.failure.status, error.error);
        Self { excerpt: error.excerpt, field: error.field, ..reason }
    }
}

impl FailureReason {
    pub fn new(class: Class, status: Option<u16>, message: impl Into<String>) -> Self {
        Self { class, status, message: message.into(), excerpt: None, field: None, cause: None, not_before: None }
    }

    /// Whether the site never answered over TLS. One with a bad certificate or old ciphers does speak it.
    fn may_mean_no_https(&self) -> bool {
        match self.cause.unwrap_or(self.class) {
            Class::Network | Class::Timeout => self.status.is_none(),
            Class::Tls => !self.message.contains("certificate") && !self.message.contains("cipher"),
            _ => false,
        }
    }

    /// This failure as the cause of giving the job up with `class`.
    pub fn leading_to(self, class: Class, explanation: &str) -> Self {
        let cause = Some(self.class).filter(|&cause| cause != class);
        Self { class, cause, message: format!("{explanation}: {}", self.message), ..self }
    }

    pub fn into_letter(self, QueuedJob { job, history, .. }: QueuedJob, domain: &str, output: &str) -> DeadLetter {
        DeadLetter {
            domain: domain.into(),
            status: self.status,
            attempts: history.attempts,
            first_attempt_at: history.first_attempt_at,
            history: history.history,
            body_excerpt: self.excerpt,
            not_before: self.not_before,
            cause: self.cause,
            field: self.field,
            ..DeadLetter::new(job, self.class, &self.message, output)
        }
    }
}
