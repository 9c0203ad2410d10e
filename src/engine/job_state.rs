//! A job from its first request on, how it is stored in the frontier, and the dead letter that it may end in.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use url::Url;

use super::failure_reason::FailureReason;
use crate::cache::NewReply;
use crate::job::{Job, JobKey, StartId, Target, is_default, parse_url, parse_url_beside, scheme};
use crate::policy::DomainId;
use crate::policy::class::Class;
use crate::policy::session::LoginHistory;
use crate::recipe::{Step, Visit};
use crate::secrets::Secrets;
use crate::settings::{Profile, Settings};
use crate::source::QueuedJob;
use crate::store::dead_letter::{Attempt, DeadLetter};
use crate::transport::http::FetchError;

/// The first byte of a frontier entry. Most jobs are only a URL and a source, and skipping JSON for them is faster.
const PLAIN: u8 = 0;
const UNTRIED: u8 = 1;
const TRIED: u8 = 2;

/// Why a request is made.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    #[default]
    Job,
    /// It gets the robots.txt rules that jobs wait for.
    Robots,
    /// It repeats an earlier request to see whether the site works.
    Probe,
    /// It is part of `--login`.
    Login,
    /// A page makes it in the browser.
    Resource,
}

/// The home of a request that a task waits for. It stays when its domain is handed to another worker.
pub const NO_HOME: DomainId = DomainId(u32::MAX);

#[derive(Clone, Serialize, Deserialize)]
pub struct JobState {
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Purpose,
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
    /// Its redirects so far, which the cache gets if the job succeeds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<NewReply>,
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

impl JobState {
    pub fn new(queued: QueuedJob, key: JobKey, home: DomainId, target: Target) -> Self {
        Self {
            purpose: Purpose::Job,
            queued,
            key,
            home: home.0,
            target,
            last_failure: None,
            is_retry: false,
            elapsed: Duration::ZERO,
            counts_for: None,
            has_left_level: false,
            login_history: LoginHistory::default(),
            has_progressed: false,
            replies: Vec::new(),
        }
    }

    /// A request of the run's own, for robots.txt, a probe or a login. `url` only names it.
    pub fn internal(purpose: Purpose, url: String, domain: DomainId, target: Target) -> Self {
        Self { purpose, ..Self::new(Job { url, ..Job::default() }.into(), JobKey(0), domain, target) }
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
        let target = settings.profile_for(&url).recipe.start(job, url);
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

    pub fn visit<'a>(&'a self, settings: &'a Settings) -> Visit<'a> {
        Visit { step: self.step(settings), job: self.job(), key: self.key, target: &self.target }
    }

    pub fn step<'a>(&self, settings: &'a Settings) -> &'a Step {
        let profile = self.profile(settings);
        match self.purpose {
            Purpose::Job => settings.step(profile, &self.job().step).expect("a job with an unknown step is rejected"),
            // The options for statuses apply to neither.
            Purpose::Robots | Purpose::Login => &profile.recipe.robots,
            Purpose::Probe | Purpose::Resource => &profile.recipe.probe,
        }
    }

    /// Goes back to the job's first request, dropping its redirects and cookies.
    pub fn restart(&mut self, settings: &Settings) -> Result<()> {
        let url = parse_url(&self.job().url).map_err(|cause| anyhow!("a waiting job is damaged: {cause}"))?;
        self.target = settings.profile_for(&url).recipe.start(&mut self.queued.job, url);
        self.has_progressed = false;
        self.replies.clear();
        Ok(())
    }

    /// Whether its last attempt was a failure that claimed to be a success.
    pub fn was_doubted(&self) -> bool {
        self.last_failure.as_ref().is_some_and(|last| matches!(last.status, Some(200..300)))
    }

    pub fn home(&self) -> DomainId {
        DomainId(self.home)
    }

    /// Whether a login or a page in the browser waits for it, so that it belongs to no domain's list.
    pub fn is_for_task(&self) -> bool {
        self.home() == NO_HOME
    }

    /// The settings for reading the job's page: those of the last host on its way that has its own.
    fn profile<'a>(&self, settings: &'a Settings) -> &'a Profile {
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
        let history = &mut self.queued.history;
        let mut reason = FailureReason::from(error);
        if let (Some(proxy), None) = (&request.proxy, reason.status) {
            reason.message += &format!(" (through {proxy})");
        }
        history.attempts = history.attempts.saturating_add(request.is_counted.into());
        if request.is_counted || reason.class == Class::Proxy {
            let at = crate::clock::now() - Duration::from_millis(request.took.as_millis() as u64);
            history.push(Attempt { at, class: reason.class, status: reason.status, proxy: request.proxy });
        }
        reason.clean_excerpt(&self.target, secrets);
        self.is_retry |= request.is_counted;
        self.last_failure = Some(Box::new(reason));
        self.elapsed = Duration::ZERO;
    }

    pub fn to_letter(&self, mut reason: FailureReason, domain: &str, output: &str, secrets: &Secrets) -> DeadLetter {
        if !self.target.redirects().is_empty() {
            reason.message = format!("{}, at {}", reason.message, self.target.url);
        } else if scheme(&self.job().url).is_none() && reason.may_mean_no_https() {
            reason.message +=
                "; the URL has no scheme, so https was used. If the site has only http, pass --default-scheme http";
        }
        reason.message = self.target.redact(&reason.message, secrets);
        let mut letter = reason.into_letter(self.queued.clone(), domain, output);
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
