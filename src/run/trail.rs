//! A job from its first attempt on, and the dead letter that it may end in.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;

use crate::fetch::FetchError;
use crate::fetch::target::Target;
use crate::input::{Item, Past};
use crate::job::{Job, JobKey, parse_url, parse_url_beside};
use crate::policy::DomainId;
use crate::policy::class::Class;
use crate::secrets::Secrets;
use crate::settings::{Profile, Settings};
use crate::store::letter::{self, Attempt, DeadLetter};
use crate::text::shorten;

pub struct Trail {
    pub job: Arc<Job>,
    pub key: JobKey,
    pub receipt: Option<String>,
    /// The domain that it was listed under.
    pub home: DomainId,
    /// Where its next request goes.
    pub target: Arc<Target>,
    /// The config table that it falls under: that of the last host on its way that has one.
    pub table: Option<Arc<Profile>>,
    /// For a request for robots.txt, the origin that it is for.
    pub robots_of: Option<String>,
    pub past: Past,
    pub last_fault: Option<FetchError>,
    /// Its next request follows a failure.
    pub is_retry: bool,
    /// The time that this attempt's earlier hops took.
    pub elapsed: Duration,
}

impl Trail {
    /// `neighbour` is another target of its domain.
    pub fn new(item: Item, home: DomainId, neighbour: Option<&Target>, settings: &Settings) -> Result<Box<Self>> {
        let Item { job, past, receipt } = item;
        let url = match neighbour {
            Some(neighbour) => parse_url_beside(&job.url, &neighbour.url),
            None => parse_url(&job.url),
        };
        let url = url.map_err(|why| anyhow!("a waiting job is damaged: {why}"))?;
        Ok(Box::new(Self {
            key: JobKey::of_url(url.as_str()).with_meta(&job.meta),
            job: Arc::new(job),
            receipt,
            home,
            table: settings.table_for(&url).cloned(),
            target: Arc::new(Target::new(url)),
            robots_of: None,
            past: past.map(|past| *past).unwrap_or_default(),
            last_fault: None,
            is_retry: false,
            elapsed: Duration::ZERO,
        }))
    }

    /// The request for the robots.txt that governs this job's target.
    pub fn robots(&self, origin: String) -> Box<Self> {
        Box::new(Self {
            job: self.job.clone(),
            receipt: None,
            target: Arc::new(self.target.robots()),
            table: self.table.clone(),
            robots_of: Some(origin),
            past: Past::default(),
            last_fault: None,
            is_retry: false,
            ..*self
        })
    }

    pub fn redirected(&mut self, to: Arc<Target>, took: Duration, settings: &Settings) {
        if let Some(table) = settings.table_for(&to.url) {
            self.table = Some(table.clone());
        }
        self.target = to;
        self.elapsed += took;
        self.last_fault = None;
    }

    /// An attempt that is not `counted` still shows in the history if a proxy failed it.
    pub fn failed(&mut self, mut fault: FetchError, took: Duration, proxy: Option<String>, counted: bool) {
        let (past, failure) = (&mut self.past, fault.failure);
        if let (Some(proxy), None) = (&proxy, failure.status) {
            fault.error += &format!(" (through {proxy})");
        }
        if counted {
            past.attempts = past.attempts.saturating_add(1);
            self.is_retry = true;
        }
        if counted || failure.class == Class::Proxy {
            let sent_at = crate::store::now() - Duration::from_millis(took.as_millis() as u64);
            past.first_attempt_at.get_or_insert(sent_at);
            past.history.push(Attempt { at: sent_at, class: failure.class, status: failure.status, proxy });
            past.history.drain(..past.history.len().saturating_sub(letter::HISTORY));
        }
        self.last_fault = Some(fault);
        self.elapsed = Duration::ZERO;
    }

    pub fn into_letter(self, domain: &str, output: &str, mut farewell: Farewell, secrets: &Secrets) -> DeadLetter {
        let login = self.target.login_secrets();
        let clean = |text: &str| login.redact(&secrets.redact(text));
        let fault = &mut farewell.fault;
        if self.target.is_redirected() {
            fault.error = format!("{}, at {}", fault.error, self.target.url);
        }
        fault.error = clean(&fault.error);
        fault.excerpt =
            fault.excerpt.as_deref().map(|excerpt| shorten(&clean(excerpt), letter::LONGEST_TEXT).into_owned());
        letter(Arc::unwrap_or_clone(self.job), self.past, domain, output, farewell)
    }
}

/// Why a job ends as a dead letter.
pub struct Farewell {
    pub fault: FetchError,
    pub cause: Option<Class>,
    pub not_before: Option<Timestamp>,
}

impl Farewell {
    pub fn of(fault: FetchError) -> Self {
        Self { fault, cause: None, not_before: None }
    }

    /// The job is given up as `class`, for `reason`, and `last` is the real failure behind that.
    pub fn because(class: Class, reason: &str, mut last: FetchError) -> Self {
        let cause = Some(last.failure.class).filter(|&cause| cause != class);
        last.failure.class = class;
        last.error = format!("{reason}: {}", last.error);
        Self { fault: last, cause, not_before: None }
    }
}

pub fn letter(job: Job, past: Past, domain: &str, output: &str, farewell: Farewell) -> DeadLetter {
    let Farewell { fault, cause, not_before } = farewell;
    DeadLetter {
        domain: domain.into(),
        status: fault.failure.status,
        attempts: past.attempts,
        first_attempt_at: past.first_attempt_at,
        history: past.history,
        body_excerpt: fault.excerpt,
        not_before,
        cause,
        field: fault.field,
        ..DeadLetter::new(job, fault.failure.class, &fault.error, output)
    }
}
