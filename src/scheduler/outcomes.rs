//! Takes each permit back, passes its outcome to everything that learns from it, and decides its job's fate.

use std::time::Duration;

use super::Scheduler;
use super::blame::FailedRequest;
use super::domain::Subqueue;
use super::job::{Job, JobId, Prerequisite};
use super::notice::Notice;
use super::permit::{Action, Halt, Outcome, Permit, Reason, Role, Settled};
use super::retry::{Decision, FailedJob};
use crate::policy::announced::Announced;
use crate::policy::breaker::Signal;
use crate::policy::failure::{Blame, Failure};
use crate::policy::outage::Network;
use crate::policy::{DomainId, Time};

impl Scheduler {
    /// Reports a reply's headers before its body is read, so that no request slips past an announced wait.
    pub fn on_headers(&mut self, now: Time, id: DomainId, announced: Announced) {
        let domain = &mut self.domains[id];
        domain.traffic.has_replied = true;
        if domain.holds().quota_left != announced.remaining {
            domain.holds_mut().quota_left = announced.remaining;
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
        let id = permit.domain;
        let sent_at = permit.sent_at;
        self.release(now, &mut permit, true);
        let settled = match outcome {
            Outcome::Page => self.on_success(now, &mut permit, None),
            Outcome::Redirect(target) => self.on_success(now, &mut permit, Some(target)),
            // The site has answered, so what then went wrong in the browser says nothing about it.
            Outcome::Failed(failure) if permit.is_released && !failure.retryable => {
                permit.job.take().inspect(|job| self.give_up(now, id, job, Reason::Exhausted));
                Settled { counted: true, retry_in: None }
            }
            Outcome::Failed(failure) if !self.excuse(now, &mut permit, failure) => {
                self.on_failure(now, &mut permit, failure, id)
            }
            Outcome::Failed(_) => Settled::default(),
            Outcome::Doubt { remedy, from } => self.on_doubt(now, &mut permit, remedy, from),
            Outcome::Cancelled => {
                self.next_cancellation = now;
                Settled::default()
            }
        };
        self.close(now, permit);
        match outcome {
            Outcome::Doubt { from, .. } => self.review(now, from),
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
        self.push_prerequisite(now, permit.domain, prerequisite);
        self.close(now, permit);
    }

    /// Adds a job that the domain's others wait for. It is sent even while the domain is paused.
    pub fn push_prerequisite(&mut self, now: Time, id: DomainId, prerequisite: JobId) {
        let job = Job::new_prerequisite(prerequisite, Prerequisite { home: id, since: now });
        self.unfinished += 1;
        self.domains[id].holds_mut().prerequisites += 1;
        self.domains[id].queue.push(Subqueue::Prerequisite, now, now, job);
        self.review(now, id);
    }

    fn free_slots(&mut self, now: Time, permit: &mut Permit) {
        if permit.body_at.is_none() {
            permit.body_at = Some(now);
            self.domains[permit.domain].traffic.on_ended(now);
            permit.proxy.inspect(|&proxy| self.proxies.release(proxy));
        }
    }

    /// The first step in taking a permit back.
    pub(super) fn release(&mut self, now: Time, permit: &mut Permit, was_sent: bool) {
        if !permit.is_released {
            self.free_slots(now, permit);
            self.domains[permit.domain].end_request(permit, was_sent);
        }
    }

    /// The last step in taking a permit back. If it still has its job, that goes back to the queue at no charge.
    fn close(&mut self, now: Time, permit: Permit) {
        let id = permit.domain;
        if let Some(job) = permit.job {
            self.domains[id].queue.push(Subqueue::Immediate, now, now, job);
        }
        if permit.role == Role::NetworkProbe {
            let was_down = self.local.outage.network() == Network::Down;
            self.local.outage.on_probe_ended(now);
            if !was_down && self.local.outage.network() == Network::Down {
                self.domains.notices.push_back(Notice::Network { up: false });
            }
        }
        while let Some((job, is_rechecked)) = self.domains[id].take_decided() {
            let wait = self.domains[id].rules.backoff.wait(0, None, &mut self.rng);
            let decision = if is_rechecked { Decision::Retry(Subqueue::FreeRetry, wait) } else { Decision::GiveUp };
            self.apply(now, id, job, decision);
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
        let domain = &self.domains[permit.domain];
        let proxies = &mut self.proxies;
        let limits = &self.limits;
        let mut request = FailedRequest { now, permit, failure, domain, proxies, limits };
        let verdict = match request.proxy_failed() {
            Some(verdict) => verdict,
            None if request.take_free_resend() => return true,
            None if request.is_silence() && self.local.outage.has_ended_since(request.permit.sent_at) => return true,
            None => request.judge_silence(),
        };
        if let (Some(proxy), Some(length)) = (permit.proxy, verdict.pause) {
            self.domains.notices.push_back(Notice::ProxyPaused { proxy, length });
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
        if !permit.is_released {
            self.observe(now, permit, None, Signal::Alive);
        }
        let Some(mut job) = permit.job.take() else { return Settled::default() };
        // A robots.txt often comes from a cache while the site is down, so it proves nothing.
        if job.prerequisite().is_none() && !permit.is_released {
            self.domains[id].traffic.on_page(permit.repeatable);
            self.redirects.on_success(now, &mut self.domains, id, target);
            if permit.repeatable {
                self.local.outage.on_page(id);
            }
        }
        permit.proxy.inspect(|&proxy| self.proxies.on_page(proxy, id));
        if let Some(target) = target {
            job.on_redirect();
            self.domains[target].queue.push(Subqueue::Immediate, now, now, job);
            self.review(now, target);
        } else {
            self.domains.budget.on_success(permit.role == Role::PaidRetry);
            self.finish(now, &job);
        }
        Settled { counted: true, retry_in: None }
    }

    /// The request failed through the site's fault. Any retry goes to the domain `from`.
    pub(super) fn on_failure(&mut self, now: Time, permit: &mut Permit, failure: Failure, from: DomainId) -> Settled {
        let domain = &self.domains[permit.domain];
        let proxies = &mut self.proxies;
        let limits = &self.limits;
        let signal = FailedRequest { now, permit, failure, domain, proxies, limits }.signal();
        let is_refusal = self.observe(now, permit, Some(failure), signal);
        let Some(mut job) = permit.job.take() else { return Settled::default() };
        let domains = &self.domains;
        let proxies = &self.proxies;
        let outage = &self.local.outage;
        let has_rotating_exit = self.limits.rotating_proxy && permit.proxy.is_some();
        let failed =
            FailedJob { now, permit, failure, signal, is_refusal, domains, proxies, outage, has_rotating_exit };
        let decision = failed.decide(&mut job, &mut self.rng);
        Settled { counted: true, retry_in: self.apply(now, from, job, decision) }
    }

    /// Passes the site's outcome to everything that learns from it. Returns whether it was a refusal because of load.
    pub(super) fn observe(&mut self, now: Time, permit: &Permit, failure: Option<Failure>, signal: Signal) -> bool {
        let id = permit.domain;
        let took = permit.body_at.unwrap_or(now) - permit.sent_at;
        self.domains[id].traffic.on_outcome(now, took, failure);
        if let Some(status) = failure.map_or(Some(200), |failure| failure.status) {
            self.domains.latency.add(took);
            permit.proxy.filter(|_| status != 407).inspect(|&proxy| self.proxies.on_reply(now, proxy, id));
            self.on_network_works(now);
        } else if signal == Signal::Down {
            self.local.outage.on_silence(now, id, self.domains[id].traffic.has_repeatable_page);
        }
        let is_contended =
            self.contention.observe(now, id, failure.filter(|_| signal != Signal::Alive).map(|it| it.class));
        permit.role != Role::NetworkProbe
            && self.domains[id].observe(now, permit, failure, signal, is_contended, &mut self.rng)
    }

    /// Carries out a decision about a failed job, and returns the wait before its retry if there is to be one.
    fn apply(&mut self, now: Time, id: DomainId, job: Job, decision: Decision) -> Option<Duration> {
        match decision {
            Decision::Retry(subqueue, wait) => {
                self.domains[id].queue.push(subqueue, now, now + wait, job);
                return (subqueue != Subqueue::Undecided).then_some(wait);
            }
            Decision::Defer => self.local.defer(now, id, job),
            Decision::GiveUp => self.give_up(now, id, &job, Reason::Exhausted),
        }
        None
    }

    pub(super) fn give_up(&mut self, now: Time, id: DomainId, job: &Job, reason: Reason) {
        // A job that failed for a reason of its own would fail after another request's wait too.
        let is_wait_its_cause = reason != Reason::Exhausted || job.was_told_to_wait();
        let not_before = Some(self.domains[id].holds().until).filter(|&until| is_wait_its_cause && until > now);
        self.decided.push_back(Action::GiveUp { job: job.id, domain: id, reason, not_before });
        self.finish(now, job);
    }

    fn on_network_works(&mut self, now: Time) {
        if let Some(since) = self.local.on_reply(now) {
            self.domains.notices.push_back(Notice::Network { up: true });
            for id in self.domains.ids() {
                self.domains[id].on_local_outage_ended(now, since);
                self.review(now, id);
            }
        }
        self.end_deferrals(now);
    }

    pub(super) fn end_deferrals(&mut self, now: Time) {
        for (domain, mut job) in self.local.take_decided(now, self.domains.pool.in_flight() > 0) {
            if job.refund(&self.local.outage) {
                self.domains[domain].queue.push(Subqueue::Immediate, now, now, job);
            } else {
                self.give_up(now, domain, &job, Reason::Exhausted);
            }
            self.review(now, domain);
        }
    }
}
