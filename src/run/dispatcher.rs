//! Carries out the scheduler's decisions, and turns each request's result into a record, a retry or the next redirect.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use url::Url;

use super::job_state::{FailedRequest, FailureReason, JobState};
use super::logins::{LoginEvent, Logins};
use super::page_limit::PageLimit;
use super::pool::{InFlight, WorkerPool};
use super::queue::JobQueue;
use super::recorder::Recorder;
use super::result::{FetchResult, PageResult};
use super::robots::{RobotsCache, Verdict};
use super::worker::WorkerEvent;
use crate::discover::Skipped;
use crate::fetch::FetchError;
use crate::fetch::robots::Robots;
use crate::fetch::target::Target;
use crate::job::{Address, Job, Purpose};
use crate::policy::class::Class;
use crate::policy::failure::Blame;
use crate::policy::{DomainId, Time};
use crate::scheduler::{JobId, Outcome, Permit, Reason, Settled};
use crate::settings::Settings;
use crate::source::QueuedJob;
use crate::store;
use crate::watch::event::{Attempt, Event};

/// A larger body is not fetched again as a probe.
const MAX_PROBE_BYTES: u64 = 32 << 20;

pub struct Dispatcher<'a> {
    pub queue: JobQueue,
    pub pool: WorkerPool,
    pub recorder: Recorder<'a>,
    pub logins: Logins,
    settings: Arc<Settings>,
    robots: RobotsCache,
    page_limit: PageLimit,
    /// The source hands out the discovered jobs, so they do not enter this run's queue directly.
    is_shared: bool,
}

/// A request that has ended, and whose permit is yet to be settled.
struct Ended {
    permit: Permit,
    state: JobState,
    took: Duration,
    status: Option<u16>,
    class: Option<Class>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        settings: Arc<Settings>,
        (queue, pool, recorder): (JobQueue, WorkerPool, Recorder<'a>),
        page_limit: PageLimit,
        is_shared: bool,
    ) -> Self {
        let logins = Logins::new(settings.clone());
        Self { queue, pool, recorder, logins, settings, robots: RobotsCache::default(), page_limit, is_shared }
    }

    /// Uses a permit: sends its job's request, unless robots.txt or `--max-pages` stands in the way.
    pub fn send(&mut self, now: Time, mut permit: Permit) -> Result<()> {
        let domain = permit.domain;
        let Some(id) = permit.job() else {
            let target = self.queue.domains.probe_target(domain).context("there is no page to probe with")?.clone();
            return self.pool.start(now, permit, JobState::internal(Purpose::Probe, String::new(), domain, target));
        };
        let mut state = self.queue.take(id, domain)?;
        let checks_robots = self.settings.robots && state.job().purpose != Purpose::Robots;
        let verdict = if checks_robots { self.robots.check(now, &state.target.url) } else { Verdict::Allowed };
        if let Verdict::Unknown(origin) = verdict {
            permit.set_job(self.queue.put_back(&state)?);
            let robots =
                self.queue.put_back(&JobState::internal(Purpose::Robots, origin, domain, state.target.robots()))?;
            self.queue.scheduler.run_prerequisite_first(now, permit, robots);
            return Ok(());
        }
        let is_link = state.job().start_id().is_some() && self.settings.usual.discovery.crawl.is_some();
        let is_skipped = is_link && matches!(verdict, Verdict::Disallowed);
        let is_within_limit = is_skipped || self.page_limit.admit(&mut state);
        if is_within_limit && matches!(verdict, Verdict::Allowed) {
            return self.pool.start(now, permit, state);
        }
        self.queue.scheduler.discard(now, permit);
        self.leave_level(now, &mut state)?;
        match verdict {
            // It stays unfinished in the journal, so that a higher limit can continue from it.
            _ if !is_within_limit => self.recorder.count_beyond_limit(1),
            _ if is_skipped => self.recorder.skip(&mut state, Skipped::Robots),
            Verdict::Unavailable(reason) => self.fail(state, domain, reason),
            _ => self.fail(state, domain, FailureReason::new(Class::Robots, None, "robots.txt disallows it")),
        }
        Ok(())
    }

    /// Ends a job that the scheduler has given up. `not_before` is the end of a wait that its domain announced.
    pub fn give_up(
        &mut self,
        now: Time,
        id: JobId,
        domain: DomainId,
        why: Reason,
        not_before: Option<Time>,
    ) -> Result<()> {
        let mut state = self.queue.take(id, domain)?;
        let (own, domains) = (state.last_failure.take(), &self.queue.domains);
        let mut reason = match why {
            Reason::Exhausted => own.map_or_else(|| domains.failure_behind(domain, None, Class::Network), |own| *own),
            Reason::CircuitOpen(class) => domains.failure_behind(domain, own, class),
            Reason::WaitTooLong => domains.failure_behind(domain, own, Class::RateLimited),
        };
        if state.job().purpose == Purpose::Robots {
            // A wait that is too long fails the origin's pages by itself, and with the right class.
            if why != Reason::WaitTooLong {
                self.robots.insert_failure(now, state.queued.job.url, reason);
            }
            return Ok(());
        }
        reason = match why {
            Reason::Exhausted => reason,
            Reason::CircuitOpen(_) => reason.leading_to(Class::CircuitOpen, "the domain stayed down"),
            Reason::WaitTooLong => {
                reason.leading_to(Class::RateLimited, "the domain asked for a wait beyond --max-retry-after")
            }
        };
        reason.not_before = not_before.map(|at| store::time_after(at.saturating_sub(now)));
        self.leave_level(now, &mut state)?;
        let gone_status = reason.status.filter(|status| why == Reason::Exhausted && matches!(status, 404 | 410));
        if !self.page_limit.admit(&mut state) {
            self.recorder.count_beyond_limit(1);
        } else if let Some(page) = self.gone(&state, gone_status)? {
            self.recorder.succeed(&mut state, page, self.queue.domains.name(domain), Ok)?;
        } else {
            self.fail(state, domain, reason);
        }
        Ok(())
    }

    /// With `--changes`, a known page that has failed with 404 or 410 gives a record and no dead letter.
    fn gone(&self, state: &JobState, status: Option<u16>) -> Result<Option<PageResult>> {
        let (Some(changes), Some(status)) = (&self.pool.processor().changes, status) else { return Ok(None) };
        Ok(changes.look_up(state)?.and_then(|baseline| changes.gone(state, &baseline, status)))
    }

    /// Carries out the decisions about jobs that look logged out. Returns the reason if the run must stop.
    pub fn act_on_logins(&mut self, now: Time) -> Result<Option<Error>> {
        while let Some(event) = self.logins.act(now, &mut self.queue, &self.pool)? {
            match event {
                LoginEvent::Note(note) => self.recorder.watch.emit(&Event::Note(&note)),
                LoginEvent::Stop(reason) => return Ok(Some(reason)),
                LoginEvent::DeadLetter(mut state) => {
                    let (domain, reason) =
                        (state.home(), state.last_failure.take().context("a held job has no failure")?);
                    self.leave_level(now, &mut state)?;
                    self.fail(*state, domain, *reason);
                }
            }
        }
        Ok(None)
    }

    pub fn on_worker_event(&mut self, now: Time, event: WorkerEvent) -> Result<()> {
        match event {
            WorkerEvent::Headers(domain, announced) => self.queue.scheduler.on_headers(now, domain, announced),
            WorkerEvent::Body(slot) => self.queue.scheduler.on_body(now, self.pool.on_body(now, slot)),
            WorkerEvent::LoggedIn(command, result) => self.logins.on_login(now, command, result),
            WorkerEvent::Done(slot, result) => return self.on_result(now, slot, result),
        }
        Ok(())
    }

    fn on_result(&mut self, now: Time, slot: usize, result: FetchResult) -> Result<()> {
        let InFlight { permit, state, received_at, .. } = self.pool.finish(slot);
        let (state, took) = (Arc::unwrap_or_clone(state), received_at.unwrap_or(now) - permit.sent_at);
        let mut ended = Ended { permit, state, took, status: result.status(), class: result.class() };
        match result {
            FetchResult::Page(_, page) => self.on_page(now, ended, *page),
            FetchResult::Redirect(_, to) => self.on_redirect(now, ended, *to),
            FetchResult::Failed(error, _) if ended.state.has_progressed && is_stale_redirect(&ended.state, &error) => {
                ended.permit.forbid_repeat();
                let (mut state, _) = self.settle(now, ended, Outcome::Page);
                self.queue.restart(now, &mut state)
            }
            FetchResult::Failed(error, cookies) => {
                ended.state.target.add_cookies(cookies);
                self.on_failure(now, ended, *error)
            }
            FetchResult::LoggedOut(error) => {
                let (sent_at, took) = (ended.permit.sent_at, ended.took);
                // The site has answered, so this is no reason to slow down or to open the circuit.
                ended.permit.forbid_repeat();
                let (mut state, _) = self.settle(now, ended, Outcome::Page);
                let sent_at = sent_at.saturating_sub(state.elapsed);
                state.fail(*error, FailedRequest { took, proxy: None, is_counted: false }, &self.settings.secrets);
                self.logins.hold(now, &state, sent_at, &mut self.queue)
            }
            FetchResult::Robots(_, rules) => {
                let (state, _) = self.settle(now, ended, Outcome::Page);
                if let Some(delay) = rules.iter().filter_map(Robots::crawl_delay).max() {
                    self.queue.scheduler.set_crawl_delay(now, state.home(), delay);
                }
                self.robots.insert(now, state.queued.job.url, rules);
                Ok(())
            }
            FetchResult::ProbeSucceeded(_) => {
                self.settle(now, ended, Outcome::Page);
                Ok(())
            }
            FetchResult::Cancelled => {
                if ended.permit.job().is_some() {
                    ended.permit.set_job(self.queue.put_back(&ended.state)?);
                }
                self.settle(now, ended, Outcome::Cancelled);
                Ok(())
            }
            FetchResult::Fatal(error) => Err(error),
        }
    }

    fn on_page(&mut self, now: Time, mut ended: Ended, page: PageResult) -> Result<()> {
        let (domain, is_repeatable) = (ended.permit.domain, self.check_repeatable(&mut ended, page.body_len));
        self.logins.on_success(&ended.state, ended.permit.sent_at);
        let (mut state, _) = self.settle(now, ended, Outcome::Page);
        self.report_redirects(&state);
        let name = self.queue.domains.shared_name(domain);
        let (queue, page_limit, group_by) = (&mut self.queue, &mut self.page_limit, self.settings.group_by);
        let mut beyond_limit = 0;
        self.recorder.succeed(&mut state, page, &name, |job: Job| {
            let queued = QueuedJob::from(job);
            if !page_limit.accept_discovery(&queued.job) {
                beyond_limit += 1;
            } else if let (false, Ok(address)) = (self.is_shared, Address::of(&queued.job.url)) {
                queue.add(now, &queued, &group_by.name(address.host_and_port()))?;
            }
            Ok(queued.job)
        })?;
        self.recorder.count_beyond_limit(beyond_limit);
        self.leave_level(now, &mut state)?;
        if is_repeatable {
            self.queue.set_probe_target(domain, state.target);
        }
        Ok(())
    }

    /// A redirect is a request to the domain that it leads to, so the job goes back into the queue, under that domain.
    fn on_redirect(&mut self, now: Time, mut ended: Ended, to: Target) -> Result<()> {
        let (domain, took, is_repeatable) = (ended.permit.domain, ended.took, self.check_repeatable(&mut ended, 0));
        let discovery = &ended.state.profile(&self.settings).discovery;
        let allowed = discovery.check_redirect(ended.state.job(), &to.url);
        let outcome = match (ended.permit.job(), allowed) {
            (Some(_), Ok(())) => {
                self.queue.reserve_id(&mut ended.permit);
                Outcome::Redirect(
                    self.queue.domain_id(now, &self.settings.group_by.domain(&to.url), || Some(to.url.clone())),
                )
            }
            _ => Outcome::Page,
        };
        let (mut state, _) = self.settle(now, ended, outcome);
        let from = state.redirect(to, took);
        if is_repeatable {
            self.queue.set_probe_target(domain, from);
        }
        if let Outcome::Redirect(_) = outcome {
            self.queue.put_back(&state)?;
        } else if let Err(reason) = allowed {
            self.report_redirects(&state);
            self.recorder.skip(&mut state, reason);
            self.leave_level(now, &mut state)?;
        }
        Ok(())
    }

    /// The job goes back into the frontier even if this was its last attempt. [`Self::give_up`] then takes it out.
    fn on_failure(&mut self, now: Time, mut ended: Ended, mut error: FetchError) -> Result<()> {
        let (domain, took, has_job) = (ended.permit.domain, ended.took, ended.permit.job().is_some());
        let proxy = ended.permit.proxy.map(|proxy| self.settings.network.proxies.name(proxy));
        // Without `--depth`, the next level of a crawl does not wait for retries.
        if self.settings.usual.discovery.crawl.as_ref().is_some_and(|crawl| crawl.max_depth.is_none()) {
            self.leave_level(now, &mut ended.state)?;
        }
        if has_job {
            self.queue.reserve_id(&mut ended.permit);
        }
        let (mut state, settled) = self.settle(now, ended, Outcome::Failed(error.failure));
        if settled.counted {
            self.queue.domains.set_last_error(domain, &state.redact(&error.error, &self.settings.secrets));
        } else if error.failure.blame == Blame::Bare407 {
            error.failure.class = Class::Proxy;
        }
        if has_job {
            state.fail(error, FailedRequest { took, proxy, is_counted: settled.counted }, &self.settings.secrets);
            self.queue.put_back(&state)?;
        }
        Ok(())
    }

    /// Returns the permit to the scheduler, and tells the watchers about the attempt.
    fn settle(&mut self, now: Time, ended: Ended, outcome: Outcome) -> (JobState, Settled) {
        let Ended { permit, mut state, took, status, mut class } = ended;
        let (settings, domain, proxy, is_probe) = (&self.settings, permit.domain, permit.proxy, permit.is_probe());
        let settled = self.queue.scheduler.settle(now, permit, outcome);
        if matches!(outcome, Outcome::Failed(failure) if failure.blame == Blame::Bare407 && !settled.counted) {
            class = Some(Class::Proxy);
        }
        let is_retry = std::mem::take(&mut state.is_retry);
        // A server may have put one of the user's secrets into a redirect or a link.
        let is_listed = state.target.redirects().is_empty() && state.job().lineage.is_none();
        let redacted = if is_listed { None } else { settings.secrets.redact(state.target.url.as_str()).parse().ok() };
        let proxy_name = proxy.map(|proxy| settings.network.proxies.name(proxy));
        let attempt = Attempt {
            domain: self.queue.domains.name(domain),
            url: redacted.as_ref().unwrap_or(&state.target.url),
            purpose: match state.job().purpose {
                Purpose::Robots => "robots",
                _ if is_probe => "probe",
                _ => "page",
            },
            status,
            class,
            proxy: proxy_name.as_deref(),
            took,
            is_retry,
        };
        self.recorder.watch.emit(&Event::Attempt(&attempt));
        if let (Some(wait), Some(class)) = (settled.retry_in, class) {
            self.recorder.watch.emit(&Event::Retry { attempt: &attempt, class, wait });
        }
        let is_connection_bad = match class {
            // A shared HTTP/2 connection may be dead without the client knowing it.
            Some(Class::Timeout) => true,
            // A rotating proxy gives each connection its own exit address, and this one was refused.
            Some(Class::Forbidden) => settings.limits.rotating_proxy && proxy.is_some(),
            _ => false,
        };
        if is_connection_bad || self.queue.scheduler.is_far_back(domain) {
            self.pool.close_connections(&state.target.url, proxy);
        }
        (state, settled)
    }

    /// Whether a request that succeeded may be sent again as a probe. If not, this tells the scheduler so.
    fn check_repeatable(&self, ended: &mut Ended, body_len: u64) -> bool {
        let (state, discovery) = (&ended.state, &self.settings.usual.discovery);
        let is_get = state.target.is_get() || discovery.request.is_plain_get(state.job());
        let is_page = matches!(state.job().purpose, Purpose::Page | Purpose::Detail) && ended.status < Some(400);
        let is_repeatable = is_get && is_page && body_len <= MAX_PROBE_BYTES;
        if !is_repeatable {
            ended.permit.forbid_repeat();
        }
        is_repeatable
    }

    fn report_redirects(&mut self, state: &JobState) {
        let Some(first) = state.target.redirects().first() else { return };
        let to = state.redact(state.target.url.as_str(), &self.settings.secrets);
        if let (Ok(from), Ok(to)) = (Url::parse(&first.url), Url::parse(&to)) {
            self.recorder.watch.emit(&Event::Redirected { from: &from, to: &to });
        }
    }

    fn fail(&mut self, state: JobState, domain: DomainId, reason: FailureReason) {
        self.recorder.fail(state, reason, self.queue.domains.name(domain), &self.settings);
    }

    fn leave_level(&mut self, now: Time, state: &mut JobState) -> Result<()> {
        if std::mem::replace(&mut state.has_left_level, true) {
            Ok(())
        } else {
            self.queue.leave_level(now, state.job())
        }
    }
}

/// Downloads are often redirected to a signed URL, which may expire before the transfer is continued.
fn is_stale_redirect(state: &JobState, error: &FetchError) -> bool {
    !state.target.redirects().is_empty() && matches!(error.failure.status, Some(400..=404 | 410))
}
