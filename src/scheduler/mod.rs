//! Decides what to send next, and when. It does no I/O and reads no clock: it is told the time and the outcomes.
//!
//! Call [`Scheduler::poll`] until it gives nothing, then sleep until [`Scheduler::next_wake`] or the next outcome.

mod agenda;
mod blame;
mod domain;
mod job;
mod local;
pub mod notice;
mod permit;
mod pool;
mod redirects;
mod retry;

#[cfg(test)]
pub(crate) mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::agenda::Agenda;
use self::blame::FailedRequest;
use self::domain::{Domain, Lane};
pub use self::job::JobId;
use self::job::{Job, Prerequisite};
use self::local::{DeferredFailure, LocalTrouble};
use self::permit::Role;
pub use self::permit::{Action, Delay, Halt, Outcome, Permit, Reason, Settled};
use self::redirects::RedirectBacklog;
use self::retry::{Decision, FailedJob};
use crate::policy::announced::Announced;
use crate::policy::breaker::{Circuit, Signal};
pub use crate::policy::failure::{Blame, Failure};
use crate::policy::limiter::Contention;
use crate::policy::outage::Network;
use crate::policy::proxies::{Choice, Proxies, Tried};
use crate::policy::rules::{Limits, Rules};
pub use crate::policy::snapshot::DomainSnapshot;
use crate::policy::{DomainId, Time};

/// How long a cancellation gets to free its slots before another domain is asked.
const CANCELLATION_TIME: Duration = Duration::from_millis(50);

pub struct Scheduler {
    limits: Limits,
    rng: SmallRng,
    domains: Agenda,
    proxies: Proxies,
    local: LocalTrouble,
    redirects: RedirectBacklog,
    contention: Contention,
    next_cancellation: Time,
    decided: VecDeque<Action>,
    unfinished: u64,
}

impl Scheduler {
    pub fn new(limits: Limits, seed: u64) -> Self {
        Self {
            rng: SmallRng::seed_from_u64(seed),
            domains: Agenda::new(&limits),
            proxies: Proxies::new(limits.proxies),
            local: LocalTrouble::new(limits.max_offline),
            contention: Contention::default(),
            redirects: RedirectBacklog::default(),
            next_cancellation: Time::ZERO,
            decided: VecDeque::new(),
            unfinished: 0,
            limits,
        }
    }

    pub fn add_domain(&mut self, rules: Arc<Rules>, proxies: Choice) -> DomainId {
        self.domains.add(Domain::new(rules, proxies))
    }

    pub fn push(&mut self, now: Time, id: DomainId, job: JobId) {
        self.unfinished += 1;
        self.domains[id].queue_mut().push_untried(job);
        if self.domains[id].queue().len_of(Lane::Untried) == 1 {
            self.review(now, id);
        }
    }

    /// Adds a job that goes before the domain's untried jobs. Its id need not be above theirs.
    pub fn push_first(&mut self, now: Time, id: DomainId, job: JobId) {
        self.unfinished += 1;
        self.domains[id].queue_mut().push(Lane::Immediate, now, now, Job::new(job));
        self.review(now, id);
    }

    /// Applies a `Crawl-delay`. One beyond `--max-retry-after` is treated as an announced wait of that length.
    pub fn set_crawl_delay(&mut self, now: Time, id: DomainId, delay: Duration) {
        if delay > self.domains[id].rules().max_retry_after {
            self.hold(now, id, delay);
        } else if self.domains[id].holds_mut().raise_crawl_delay(delay) {
            self.domains.notify(notice::Notice::CrawlDelay { domain: id });
        }
        self.review(now, id);
    }

    /// Nothing is sent to a paused domain, and the pause does not count toward `--max-wait`.
    pub fn set_paused(&mut self, now: Time, id: DomainId, paused: bool) {
        self.domains[id].set_paused(now, paused);
        self.review(now, id);
    }

    /// What another scheduler would have to respect if it took the domain over now.
    pub fn snapshot(&self, now: Time, id: DomainId) -> DomainSnapshot {
        self.domains[id].snapshot(now)
    }

    /// Carries on where another scheduler stopped.
    pub fn restore(&mut self, now: Time, id: DomainId, from: DomainSnapshot) {
        self.hold(now, id, from.hold);
        self.domains[id].restore(now, &from);
        if !from.crawl_delay.is_zero() {
            self.set_crawl_delay(now, id, from.crawl_delay);
        }
        self.review(now, id);
    }

    /// Drops the waiting jobs that `leaves` picks, wherever redirects have taken them. On `homes`, the sorted domains
    /// that are being handed over, every untried job is dropped, and `leaves` is called only to tell of it.
    pub fn evict(&mut self, now: Time, homes: &[DomainId], mut leaves: impl FnMut(JobId) -> bool) {
        self.local.evict(&mut leaves).into_iter().for_each(|job| self.finish(now, &job));
        for id in self.domains.ids() {
            let (tried, untried) = self.domains[id].queue_mut().evict(homes.binary_search(&id).is_ok(), &mut leaves);
            self.unfinished -= untried;
            tried.iter().for_each(|job| self.finish(now, job));
            if untried > 0 || !tried.is_empty() {
                self.review(now, id);
            }
        }
    }

    /// If the domain has nothing left to do, stops using its page as a probe, and says so. The caller can then drop it.
    pub fn release_repeatable_page(&mut self, id: DomainId) -> bool {
        let is_needed = self.local.outage().may_probe(id);
        let domain = &mut self.domains[id];
        let is_finished = !is_needed && domain.queue().len() == 0 && domain.traffic().is_drained();
        if is_finished {
            domain.traffic_mut().forget_repeatable_page();
        }
        is_finished
    }

    /// Jobs and prerequisites that are waiting or in flight.
    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished == 0 && self.decided.is_empty()
    }

    pub fn has_decided(&self) -> bool {
        !self.decided.is_empty()
    }

    pub fn open_circuits(&self) -> u32 {
        self.domains.open_circuits()
    }

    /// What holds the run back at this moment. It is `None` if replies are so quick that this machine probably does.
    pub fn bottleneck(&self, now: Time) -> Option<Delay> {
        self.local.halt_at().map(|_| Delay::Offline).or_else(|| self.domains.bottleneck(now, &self.proxies))
    }

    /// Whether so many others come before the domain's next request that its connections are not worth keeping.
    pub fn is_far_back(&self, id: DomainId) -> bool {
        self.domains.is_far_back(id)
    }

    /// When nothing is in flight: which domain is next, why it waits, and until when.
    pub fn delay(&self, now: Time) -> Option<(Option<DomainId>, Delay, Time)> {
        if let Some(halt_at) = self.local.halt_at() {
            return Some((None, Delay::Offline, halt_at));
        }
        let is_waiting = self.domains.pool().in_flight() == 0;
        let (id, delay, until) = is_waiting.then(|| self.domains.shortest_delay(now, &self.proxies))??;
        Some((Some(id), delay, until))
    }

    pub fn pop_notice(&mut self) -> Option<notice::Notice> {
        self.domains.pop_notice()
    }

    /// What outcomes have already decided. A run that is stopping takes these and sends nothing more.
    pub fn next_decided(&mut self) -> Option<Action> {
        self.decided.pop_front()
    }

    pub fn poll(&mut self, now: Time) -> Option<Action> {
        self.domains.fire_timers(now, &self.proxies);
        if let Some(action) = self.next_decided() {
            return Some(action);
        }
        if self.local.outage().network() != Network::Up {
            let action = self.test_network(now);
            if action.is_some() || self.local.outage().pauses_run() {
                return action;
            }
        }
        self.domains.grant_credit(now, &self.proxies);
        if !self.local.is_short(now)
            && let Some((id, role, lane)) = self.domains.next_to_send(now, &self.proxies)
        {
            return Some(self.issue(now, id, role, lane));
        }
        if let Some((id, lane, reason)) = self.domains.next_to_give_up(now, &self.proxies)
            && let Some(job) = self.domains[id].take_to_give_up(now, lane, reason)
        {
            self.give_up(now, id, &job, if lane == Lane::Undecided { Reason::Exhausted } else { reason });
            self.review(now, id);
        } else if now >= self.next_cancellation
            && let Some(id) = self.domains.next_to_cancel()
        {
            self.next_cancellation = now + CANCELLATION_TIME;
            return Some(Action::Cancel(id));
        } else {
            self.end_deferrals(now);
        }
        self.next_decided()
    }

    /// When to poll again if no outcome and no job arrives first.
    pub fn next_wake(&self, now: Time) -> Option<Time> {
        let others = [self.domains.next_wake(), Some(self.next_cancellation).filter(|&at| at > now)];
        others
            .into_iter()
            .flatten()
            .filter(|_| !self.local.outage().pauses_run())
            .chain(self.local.next_wake(now))
            .min()
    }

    /// Reports a reply's headers before its body is read, so that no request slips past an announced wait.
    pub fn on_headers(&mut self, now: Time, id: DomainId, announced: Announced) {
        let domain = &mut self.domains[id];
        domain.traffic_mut().on_headers();
        if domain.holds().quota_left() != announced.remaining {
            domain.holds_mut().set_quota_left(announced.remaining);
        }
        self.hold(now, id, announced.wait.filter(|_| !announced.only_this_url).unwrap_or_default());
        self.review(now, id);
    }

    /// Reports that the body has arrived. This frees the request's slots, so that parsing does not count as latency.
    pub fn on_body(&mut self, now: Time, permit: &mut Permit) {
        self.free_slots(now, permit);
        self.review(now, permit.domain);
    }

    /// Reports how a request ended.
    pub fn settle(&mut self, now: Time, mut permit: Permit, outcome: Outcome) -> Settled {
        let (id, sent_at) = (permit.domain, permit.sent_at);
        self.release(now, &mut permit, true);
        let settled = match outcome {
            Outcome::Page => self.on_success(now, &mut permit, None),
            Outcome::Redirect(target) => self.on_success(now, &mut permit, Some(target)),
            Outcome::Failed(failure) if !self.excuse(now, &mut permit, failure) => {
                self.on_failure(now, &mut permit, failure)
            }
            Outcome::Failed(_) => Settled::default(),
            Outcome::Cancelled => {
                self.next_cancellation = now;
                Settled::default()
            }
        };
        self.close(now, permit);
        match outcome {
            Outcome::Redirect(target) => self.domains.extend_turn(target, Duration::ZERO),
            _ => self.domains.extend_turn(id, now - sent_at),
        }
        settled
    }

    /// Returns a permit that was not used, because its job is not to be fetched at all.
    pub fn discard(&mut self, now: Time, mut permit: Permit) {
        self.release(now, &mut permit, false);
        permit.job.take().inspect(|job| self.finish(now, job));
        self.close(now, permit);
    }

    /// Returns a permit that was not used. The domain's jobs then wait until the job `prerequisite` has ended.
    pub fn run_prerequisite_first(&mut self, now: Time, mut permit: Permit, prerequisite: JobId) {
        self.release(now, &mut permit, false);
        let job = Job::new_prerequisite(prerequisite, Prerequisite { home: permit.domain, since: now });
        self.unfinished += 1;
        self.domains[permit.domain].holds_mut().add_prerequisite();
        self.domains[permit.domain].queue_mut().push(Lane::Prerequisite, now, now, job);
        self.close(now, permit);
    }

    fn review(&mut self, now: Time, id: DomainId) {
        self.domains.review(now, id, &self.proxies);
        while let Some(source) = self.redirects.release_one(now, &mut self.domains, id) {
            self.domains.review(now, source, &self.proxies);
        }
    }

    fn hold(&mut self, now: Time, id: DomainId, wait: Duration) {
        if !wait.is_zero() && self.domains[id].hold(now, wait) {
            self.domains.notify(notice::Notice::Hold { domain: id, until: now + wait });
        }
    }

    fn issue(&mut self, now: Time, id: DomainId, role: Role, lane: Option<Lane>) -> Action {
        let (job, spacing_before) = self.domains[id].start_request(now, role, lane, &mut self.rng);
        let (domain, tried) = (&self.domains[id], job.as_ref().map(Job::tried_proxies).unwrap_or_default());
        let needs_new_exit = self.limits.rotating_proxy && tried != Tried::default();
        let tests_connection = matches!(role, Role::CircuitProbe(_) | Role::NetworkProbe);
        let permit = Permit {
            domain: id,
            proxy: self.proxies.pick(now, id, domain.proxies(), tried),
            agent: job.as_ref().and_then(Job::next_agent).unwrap_or(domain.agent()),
            fresh_connection: tests_connection || needs_new_exit || job.as_ref().is_some_and(Job::is_resend),
            wants_headers: !domain.traffic().has_replied() || domain.holds().quota_left().is_some(),
            is_last_for_long: self.domains.pool().has_many_ready() && domain.queue().len() == 0,
            sent_at: now,
            role,
            job,
            spacing_before,
            body_at: None,
            in_flight: domain.traffic().in_flight(),
            repeatable: true,
        };
        self.domains.end_turn(id);
        self.review(now, id);
        Action::Send(permit)
    }

    fn free_slots(&mut self, now: Time, permit: &mut Permit) {
        if permit.body_at.is_none() {
            permit.body_at = Some(now);
            self.domains[permit.domain].traffic_mut().on_ended(now);
            permit.proxy.inspect(|&proxy| self.proxies.release(proxy));
        }
    }

    /// The first step in taking a permit back.
    fn release(&mut self, now: Time, permit: &mut Permit, was_sent: bool) {
        self.free_slots(now, permit);
        self.domains[permit.domain].end_request(permit, was_sent);
    }

    /// The last step in taking a permit back. If it still has its job, that goes back to the queue at no charge.
    fn close(&mut self, now: Time, permit: Permit) {
        let id = permit.domain;
        if let Some(job) = permit.job {
            self.domains[id].queue_mut().push(Lane::Immediate, now, now, job);
        }
        if permit.role == Role::NetworkProbe {
            let was_down = self.local.outage().network() == Network::Down;
            self.local.outage_mut().on_probe_ended(now);
            if !was_down && self.local.outage().network() == Network::Down {
                self.domains.notify(notice::Notice::Network { up: false });
            }
        }
        while let Some((job, is_rechecked)) = self.domains[id].take_decided() {
            let wait = self.domains[id].rules().backoff.wait(0, None, &mut self.rng);
            self.apply(
                now,
                id,
                job,
                if is_rechecked { Decision::Retry(Lane::FreeRetry, wait) } else { Decision::GiveUp },
            );
        }
        self.review(now, id);
    }

    /// Deals with a failure that was not the site's fault, and says whether it was one.
    fn excuse(&mut self, now: Time, permit: &mut Permit, failure: Failure) -> bool {
        if failure.blame == Blame::Local && self.local.on_shortage(now) {
            self.decided.push_back(Action::Stop(Halt::OutOfResources));
        }
        if failure.blame == Blame::Local || failure.made_progress {
            return true;
        }
        let (domain, proxies, limits) = (&self.domains[permit.domain], &mut self.proxies, &self.limits);
        let mut request = FailedRequest { now, permit, failure, domain, proxies, limits };
        let verdict = match request.proxy_failed() {
            Some(verdict) => verdict,
            None if request.take_free_resend() => return true,
            None if request.is_silence() && self.local.outage().has_ended_since(request.permit.sent_at) => return true,
            None => request.judge_silence(),
        };
        if let (Some(proxy), Some(length)) = (permit.proxy, verdict.pause) {
            self.domains.notify(notice::Notice::ProxyPaused { proxy, length });
        }
        self.decided.extend(verdict.halt.map(Action::Stop));
        if let Some(job) = permit.job.take_if(|_| verdict.gives_up) {
            self.give_up(now, permit.domain, &job, Reason::Exhausted);
        }
        verdict.is_excused
    }

    /// The request got its page, or a redirect to `target`.
    fn on_success(&mut self, now: Time, permit: &mut Permit, target: Option<DomainId>) -> Settled {
        let id = permit.domain;
        self.observe(now, permit, None, Signal::Alive);
        let Some(mut job) = permit.job.take() else { return Settled::default() };
        // A robots.txt often comes from a cache while the site is down, so it proves nothing.
        if job.prerequisite().is_none() {
            self.domains[id].traffic_mut().on_page(permit.repeatable);
            self.redirects.on_success(now, &mut self.domains, id, target);
            if permit.repeatable {
                self.local.outage_mut().on_page(id);
            }
        }
        permit.proxy.inspect(|&proxy| self.proxies.on_page(proxy, id));
        if let Some(target) = target {
            job.on_redirect();
            self.domains[target].queue_mut().push(Lane::Immediate, now, now, job);
            self.review(now, target);
        } else {
            self.domains.on_page(permit.role == Role::PaidRetry);
            self.finish(now, &job);
        }
        Settled { counted: true, retry_in: None }
    }

    /// The request failed through the site's fault.
    fn on_failure(&mut self, now: Time, permit: &mut Permit, failure: Failure) -> Settled {
        let (domain, proxies, limits) = (&self.domains[permit.domain], &mut self.proxies, &self.limits);
        let signal = FailedRequest { now, permit, failure, domain, proxies, limits }.signal();
        let is_refusal = self.observe(now, permit, Some(failure), signal);
        let Some(mut job) = permit.job.take() else { return Settled::default() };
        let (domains, proxies, outage) = (&self.domains, &self.proxies, self.local.outage());
        let has_rotating_exit = self.limits.rotating_proxy && permit.proxy.is_some();
        let failed =
            FailedJob { now, permit, failure, signal, is_refusal, domains, proxies, outage, has_rotating_exit };
        let decision = failed.decide(&mut job, &mut self.rng);
        Settled { counted: true, retry_in: self.apply(now, permit.domain, job, decision) }
    }

    /// Passes the site's outcome to everything that learns from it. Returns whether it was a refusal because of load.
    fn observe(&mut self, now: Time, permit: &Permit, failure: Option<Failure>, signal: Signal) -> bool {
        let (id, took) = (permit.domain, permit.body_at.unwrap_or(now) - permit.sent_at);
        self.domains[id].traffic_mut().on_outcome(now, took, failure);
        if let Some(status) = failure.map_or(Some(200), |failure| failure.status) {
            self.domains.add_latency(took);
            permit.proxy.filter(|_| status != 407).inspect(|&proxy| self.proxies.on_reply(now, proxy, id));
            self.on_network_works(now);
        } else if signal == Signal::Down {
            self.local.outage_mut().on_silence(now, id, self.domains[id].traffic().has_repeatable_page());
        }
        let is_contended =
            self.contention.observe(now, id, failure.filter(|_| signal != Signal::Alive).map(|it| it.class));
        permit.role != Role::NetworkProbe
            && self.domains[id].observe(now, permit, failure, signal, is_contended, &mut self.rng)
    }

    /// Carries out a decision about a failed job, and returns the wait before its retry if there is to be one.
    fn apply(&mut self, now: Time, id: DomainId, job: Job, decision: Decision) -> Option<Duration> {
        match decision {
            Decision::Retry(lane, wait) => {
                self.domains[id].queue_mut().push(lane, now, now + wait, job);
                return (lane != Lane::Undecided).then_some(wait);
            }
            Decision::Defer => self.local.defer(now, id, job),
            Decision::GiveUp => self.give_up(now, id, &job, Reason::Exhausted),
        }
        None
    }

    fn give_up(&mut self, now: Time, id: DomainId, job: &Job, reason: Reason) {
        // A job that failed for a reason of its own would fail after another request's wait too.
        let is_wait_its_cause = reason != Reason::Exhausted || job.was_told_to_wait();
        let not_before = Some(self.domains[id].holds().until()).filter(|&until| is_wait_its_cause && until > now);
        self.decided.push_back(Action::GiveUp { job: job.id(), domain: id, reason, not_before });
        self.finish(now, job);
    }

    fn finish(&mut self, now: Time, job: &Job) {
        self.unfinished -= 1;
        if let Some(Prerequisite { home, .. }) = job.prerequisite() {
            self.domains[home].holds_mut().end_prerequisite();
            self.review(now, home);
        }
    }

    /// While the network is in doubt, requests pages that have worked before.
    fn test_network(&mut self, now: Time) -> Option<Action> {
        if self.local.halt_at().is_some_and(|at| at <= now) {
            return Some(Action::Stop(Halt::Offline));
        }
        if self.domains.pool().is_full() {
            return None;
        }
        let may_send = |id| self.domains[id].limits(now, &self.proxies).is_none();
        let id =
            self.local.outage_mut().next_probe(now, may_send, |id| self.domains[id].circuit() == Circuit::Closed)?;
        Some(self.issue(now, id, Role::NetworkProbe, None))
    }

    fn on_network_works(&mut self, now: Time) {
        if let Some(since) = self.local.on_reply(now) {
            self.domains.notify(notice::Notice::Network { up: true });
            for id in self.domains.ids() {
                self.domains[id].on_local_outage_ended(now, since);
                self.review(now, id);
            }
        }
        self.end_deferrals(now);
    }

    fn end_deferrals(&mut self, now: Time) {
        for DeferredFailure { domain, mut job } in self.local.take_decided(now, self.domains.pool().in_flight() > 0) {
            let is_refunded = job.refund(self.local.outage());
            self.apply(
                now,
                domain,
                job,
                if is_refunded { Decision::Retry(Lane::Immediate, Duration::ZERO) } else { Decision::GiveUp },
            );
            self.review(now, domain);
        }
    }
}
