//! Carries out the scheduler's decisions, and turns each request's result into a record, a retry or the next redirect.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use url::Url;

use super::failure_reason::FailureReason;
use super::job_state::{FailedRequest, JobState, Purpose};
use super::logins::Logins;
use super::messages::{Report, WorkerEvent};
use super::pipeline::{Encoded, Processed};
use super::pool::{InFlight, Stage, WorkerPool};
use super::queue::JobQueue;
use super::recorder::{Ending, Recorder};
use super::robots::{Permission, RobotsCache};
use crate::job::Target;
use crate::policy::class::Class;
use crate::policy::failure::Blame;
use crate::policy::{DomainId, Time};
use crate::process::{self, Plan, Verdict};
use crate::recipe::{Skipped, Visit};
use crate::robots::Robots;
use crate::scheduler::{JobId, Outcome, Permit, Reason, Settled};
use crate::settings::Settings;
use crate::transport::AttemptError;
use crate::transport::http::FetchError;
use crate::watch::event::{Attempt, Event};

/// A larger body is not fetched again as a probe.
const MAX_PROBE_BYTES: u64 = 32 << 20;

pub struct Dispatcher<'a> {
    pub queue: JobQueue,
    pub pool: WorkerPool,
    pub recorder: Recorder<'a>,
    pub logins: Logins,
    pub settings: Arc<Settings>,
    pub robots: RobotsCache,
}

/// A request that has ended, and whose permit is yet to be settled.
pub struct Ended {
    pub permit: Permit,
    pub state: JobState,
    pub took: Duration,
    pub status: Option<u16>,
    pub class: Option<Class>,
}

impl Dispatcher<'_> {
    /// Whether no job is waiting or under way, apart from those that wait for a login.
    pub fn is_idle(&self) -> bool {
        self.queue.scheduler.is_idle(self.resource_jobs()) && !self.queue.has_stored() && !self.pool.is_reading()
    }

    /// Uses a permit: sends its job's request, unless the flags or robots.txt stand in the way.
    pub fn send(&mut self, now: Time, permit: Permit) -> Result<()> {
        let domain = permit.domain;
        let Some(id) = permit.job() else {
            let target = self.queue.domains.probe_target(domain).context("there is no page to probe with")?.clone();
            return self.pool.start(now, permit, JobState::internal(Purpose::Probe, String::new(), domain, target));
        };
        let mut state = self.queue.take(id, domain)?;
        if state.purpose == Purpose::Resource {
            return self.send_resource(now, permit, state);
        }
        if self.logins.must_wait(&state) {
            self.queue.scheduler.discard(now, permit);
            self.queue.scheduler.set_paused(now, state.home(), true);
            return self.logins.hold(now, &state, now, &mut self.queue);
        }
        let checks_robots = self.settings.robots && state.purpose == Purpose::Job;
        let permission = || if checks_robots { self.robots.check(now, &state.target.url) } else { Permission::Allowed };
        let is_link = state.step(&self.settings).crawl.is_some() && state.job().counts_for().is_some();
        let ending = match state.visit(&self.settings).check_allowed().map(|()| permission()) {
            Err(reason) => self.skipped(&state, reason)?,
            Ok(Permission::Unknown(origin)) => return self.fetch_robots_first(now, permit, &state, origin, domain),
            Ok(Permission::Disallowed) if is_link => {
                let known =
                    self.pool.pipeline.conclude(&state, 0, |context, it| Ok(process::disallowed(context, it)))?;
                known.map_or(Ending::Skipped(Skipped::Robots), |(plan, encoded)| Ending::Page(plan, encoded))
            }
            Ok(_) if !self.is_within_page_limit(&mut state) => Ending::BeyondLimit,
            Ok(Permission::Allowed) => return self.pool.start(now, permit, state),
            Ok(Permission::Unavailable(reason)) => Ending::Failed(reason),
            Ok(Permission::Disallowed) => {
                Ending::Failed(FailureReason::new(Class::Robots, None, "robots.txt disallows it"))
            }
        };
        self.queue.scheduler.discard(now, permit);
        self.recorder.finish_job(now, &mut self.queue, &mut state, domain, ending)
    }

    /// Returns the permit unused, so that its job waits for the robots.txt of `origin`.
    pub fn fetch_robots_first(
        &mut self,
        now: Time,
        mut permit: Permit,
        state: &JobState,
        origin: String,
        home: DomainId,
    ) -> Result<()> {
        permit.set_job(self.queue.put_back(state)?);
        let robots = JobState::internal(Purpose::Robots, origin, home, state.target.robots());
        self.robots.on_request(&robots);
        let robots = self.queue.put_back(&robots)?;
        self.queue.scheduler.run_prerequisite_first(now, permit, robots);
        Ok(())
    }

    pub fn is_within_page_limit(&mut self, state: &mut JobState) -> bool {
        let step = state.step(&self.settings);
        self.recorder.page_limit.admit(state, step)
    }

    /// The end of a discovered job that must not be sent. Any rows that it carries are still written.
    pub fn skipped(&self, state: &JobState, reason: Skipped) -> Result<Ending> {
        let redirect = state.target.redirects().last().filter(|_| state.job().is_next_page());
        if let (Some(redirect), Skipped::OutOfScope) = (redirect, reason) {
            let message = format!("redirected out of the crawl's scope, {}", process::NOT_THE_END);
            return Ok(Ending::Failed(FailureReason::new(Class::Redirect, Some(redirect.status), message)));
        }
        if state.job().carried_rows().is_empty() {
            return Ok(Ending::Skipped(reason));
        }
        let status = state.target.redirects().last().map_or(0, |redirect| redirect.status);
        let page = self
            .pool
            .pipeline
            .conclude(state, status, |context, baseline| process::skipped(context, reason, baseline).map(Some));
        let (plan, encoded) = page?.context("the rows of a skipped page are too large")?;
        Ok(Ending::Page(plan, encoded))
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
        if state.purpose == Purpose::Login {
            self.pool.give_up_login_request(&state);
            return Ok(());
        }
        let own = state.last_failure.take();
        let domains = &self.queue.domains;
        let mut reason = match why {
            Reason::Exhausted => own.map_or_else(|| domains.failure_behind(domain, None, Class::Network), |own| *own),
            Reason::CircuitOpen(class) => domains.failure_behind(domain, own, class),
            Reason::WaitTooLong => domains.failure_behind(domain, own, Class::RateLimited),
        };
        if state.purpose == Purpose::Robots {
            // A wait that is too long fails the origin's pages by itself, and with the right class.
            self.robots.on_end(now, state, (why != Reason::WaitTooLong).then_some(Err(reason)));
            return Ok(());
        }
        reason = match why {
            Reason::Exhausted => reason,
            Reason::CircuitOpen(_) => reason.leading_to(Class::CircuitOpen, "the domain stayed down"),
            Reason::WaitTooLong => {
                reason.leading_to(Class::RateLimited, "the domain asked for a wait beyond --max-retry-after")
            }
        };
        if state.purpose == Purpose::Resource {
            self.end_resource(&state, Err(reason));
            return Ok(());
        }
        reason.not_before = not_before.map(|at| crate::clock::time_after(at.saturating_sub(now)));
        let gone = match reason.status.filter(|_| why == Reason::Exhausted) {
            Some(status @ 400..=499) => self
                .pool
                .pipeline
                .conclude(&state, status, |context, baseline| process::given_up(context, status, baseline))?,
            _ => None,
        };
        let ending = match gone {
            _ if !self.is_within_page_limit(&mut state) => Ending::BeyondLimit,
            Some((plan, encoded)) => Ending::Page(plan, encoded),
            None => Ending::Failed(reason),
        };
        self.recorder.finish_job(now, &mut self.queue, &mut state, domain, ending)
    }

    pub fn on_worker_event(&mut self, now: Time, event: WorkerEvent) -> Result<()> {
        match event {
            WorkerEvent::Headers(domain, announced) => self.queue.scheduler.on_headers(now, domain, announced),
            WorkerEvent::Body(slot) => {
                self.queue.scheduler.on_body(now, &mut self.pool.enter(now, slot, Stage::Parsing).permit)
            }
            WorkerEvent::Rendering(slot) => self.on_rendering(now, slot),
            WorkerEvent::Resource(target, resource, end) => self.add_resource(now, *target, resource, end)?,
            WorkerEvent::LoginRequest(target, permits) => {
                let (domain, id) = self.queue.store_internal(now, &self.pool.add_login_request(*target, permits))?;
                self.queue.scheduler.push_prerequisite(now, domain, id);
            }
            WorkerEvent::LoggedIn(login, result) => self.logins.on_login(now, login, result),
            WorkerEvent::Read(slot, report) => self.on_stored_reply(now, slot, report)?,
            WorkerEvent::Done(slot, report) => return self.on_report(now, slot, report),
        }
        Ok(())
    }

    fn on_report(&mut self, now: Time, slot: usize, report: Report) -> Result<()> {
        let InFlight { permit, state, received_at, .. } = self.pool.finish(slot);
        let took = received_at.unwrap_or(now) - permit.sent_at;
        let ended = Ended { permit, state: Arc::unwrap_or_clone(state), took, status: report.status, class: None };
        let Some(mut ended) = self.judge(now, ended, &report.result)? else { return Ok(()) };
        match report.result {
            Ok(Processed { verdict, encoded }) => match verdict {
                Verdict::Page(plan) => self.on_page(now, ended, plan, encoded)?,
                Verdict::Redirect(to) => {
                    ended.state.replies.extend(encoded.replies);
                    self.on_redirect(now, ended, *to)?;
                }
                Verdict::Robots(rules) => {
                    self.recorder.replies.extend(ended.state.replies.drain(..).chain(encoded.replies));
                    self.on_robots(now, ended, rules);
                }
                Verdict::SiteWorks(_) if ended.state.purpose == Purpose::Resource => {
                    ended.permit.forbid_repeat();
                    let (state, _) = self.settle(now, ended, Outcome::Page);
                    self.end_resource(&state, Ok(()));
                }
                Verdict::SiteWorks(_) => _ = self.settle(now, ended, Outcome::Page),
            },
            Err(AttemptError::Failed(error)) if is_stale_redirect(&ended.state, &error) => {
                let mut state = self.settle_as_answered(now, ended, &error);
                self.queue.restart(now, &mut state)?;
            }
            Err(AttemptError::Failed(error)) => {
                ended.class = Some(error.failure.class);
                ended.state.target.add_cookies(report.cookies);
                let outcome = Outcome::Failed(error.failure);
                self.fail_attempt(now, ended, *error, outcome)?;
            }
            Err(AttemptError::LoggedOut(error)) => self.on_logged_out(now, ended, *error)?,
            Err(AttemptError::Cancelled) => {
                if ended.permit.job().is_some() {
                    ended.permit.set_job(self.queue.put_back(&ended.state)?);
                }
                self.settle(now, Ended { class: Some(Class::Timeout), ..ended }, Outcome::Cancelled);
            }
            Err(AttemptError::Fatal(error)) => return Err(error),
        }
        Ok(())
    }

    fn on_page(&mut self, now: Time, mut ended: Ended, plan: Box<Plan>, encoded: Encoded) -> Result<()> {
        let domain = ended.permit.domain;
        let is_repeatable = self.check_repeatable(&mut ended, encoded.body_len);
        self.logins.on_success(&ended.state, ended.permit.sent_at);
        let (mut state, _) = self.settle(now, ended, Outcome::Page);
        self.report_redirects(&state);
        self.recorder.finish_job(now, &mut self.queue, &mut state, domain, Ending::Page(plan, encoded))?;
        if is_repeatable {
            self.queue.set_probe_target(domain, state.target);
        }
        Ok(())
    }

    /// A redirect is a request to the domain that it leads to, so the job goes back into the queue, under that domain.
    fn on_redirect(&mut self, now: Time, mut ended: Ended, to: Target) -> Result<()> {
        let domain = ended.permit.domain;
        let took = ended.took;
        let is_repeatable = self.check_repeatable(&mut ended, 0);
        let allowed = Visit { target: &to, ..ended.state.visit(&self.settings) }.check_allowed();
        let goes_on = ended.permit.job().is_some() && allowed.is_ok();
        let outcome = if goes_on {
            self.queue.reserve_id(&mut ended.permit);
            let name = self.settings.group_by.domain(&to.url);
            Outcome::Redirect(self.queue.domain_id(now, &name, || Some(to.url.clone())))
        } else {
            Outcome::Page
        };
        let (mut state, _) = self.settle(now, ended, outcome);
        let from = state.redirect(to, took);
        if is_repeatable {
            self.queue.set_probe_target(domain, from);
        }
        if goes_on {
            self.queue.put_back(&state)?;
        } else if let Err(reason) = allowed {
            self.report_redirects(&state);
            let ending = self.skipped(&state, reason)?;
            self.recorder.finish_job(now, &mut self.queue, &mut state, domain, ending)?;
        }
        Ok(())
    }

    fn on_robots(&mut self, now: Time, ended: Ended, rules: Vec<Robots>) {
        let domain = if ended.state.is_for_task() { ended.permit.domain } else { ended.state.home() };
        let (state, _) = self.settle(now, ended, Outcome::Page);
        if let Some(delay) = rules.iter().filter_map(Robots::crawl_delay).max() {
            self.queue.scheduler.set_crawl_delay(now, domain, delay);
        }
        self.robots.on_end(now, state, Some(Ok(rules)));
    }

    fn on_logged_out(&mut self, now: Time, ended: Ended, error: FetchError) -> Result<()> {
        let sent_at = ended.permit.sent_at.saturating_sub(ended.state.elapsed);
        let request = FailedRequest { took: ended.took, proxy: None, is_counted: false };
        let mut state = self.settle_as_answered(now, ended, &error);
        state.fail(error, request, &self.settings.secrets);
        self.logins.hold(now, &state, sent_at, &mut self.queue)
    }

    /// Settles a failure that the run itself will cure, so that it is no reason to slow down or to open the circuit.
    fn settle_as_answered(&mut self, now: Time, mut ended: Ended, error: &FetchError) -> JobState {
        ended.permit.forbid_repeat();
        self.settle(now, Ended { class: Some(error.failure.class), ..ended }, Outcome::Page).0
    }

    /// The job goes back into the frontier even if this was its last attempt. [`Self::give_up`] then takes it out.
    pub fn fail_attempt(&mut self, now: Time, mut ended: Ended, mut error: FetchError, outcome: Outcome) -> Result<()> {
        let domain = ended.permit.domain;
        let took = ended.took;
        let has_job = ended.permit.job().is_some();
        let proxy = ended.permit.proxy.map(|proxy| self.settings.network.proxies.name(proxy));
        // Without `--depth`, the next level of a crawl does not wait for retries.
        if self.settings.crawl().is_some_and(|crawl| crawl.max_depth.is_none()) {
            self.queue.leave_level(now, &mut ended.state)?;
        }
        if has_job {
            self.queue.reserve_id(&mut ended.permit);
        }
        let (mut state, settled) = self.settle(now, ended, outcome);
        if settled.counted {
            self.queue.domains.set_last_error(domain, &state.target.redact(&error.error, &self.settings.secrets));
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
        let settings = &self.settings;
        let domain = permit.domain;
        let proxy = permit.proxy;
        let is_probe = permit.is_probe();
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
            purpose: match state.purpose {
                Purpose::Robots => "robots",
                Purpose::Login => "login",
                Purpose::Resource => "resource",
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
            self.pool.clients.close(&state.target.url, proxy);
        }
        (state, settled)
    }

    /// Whether a request that succeeded may be sent again as a probe. If not, this tells the scheduler so.
    pub fn check_repeatable(&self, ended: &mut Ended, body_len: u64) -> bool {
        let visit = ended.state.visit(&self.settings);
        let is_page = visit.step.gives_rows() && ended.status < Some(400);
        let is_repeatable = visit.is_plain_get() && is_page && body_len <= MAX_PROBE_BYTES;
        if !is_repeatable {
            ended.permit.forbid_repeat();
        }
        is_repeatable
    }

    fn report_redirects(&mut self, state: &JobState) {
        let Some(first) = state.target.redirects().first() else { return };
        let to = state.target.redact(state.target.url.as_str(), &self.settings.secrets);
        if let (Ok(from), Ok(to)) = (Url::parse(&first.url), Url::parse(&to)) {
            self.recorder.watch.emit(&Event::Redirected { from: &from, to: &to });
        }
    }
}

/// Downloads are often redirected to a signed URL, which may expire before the transfer is continued.
fn is_stale_redirect(state: &JobState, error: &FetchError) -> bool {
    state.has_progressed
        && !state.target.redirects().is_empty()
        && matches!(error.failure.status, Some(400..=404 | 410))
}
