//! The end of a request: frees what it held, and passes its outcome to its domain, its job and the run.

use std::time::Duration;

use super::notice::Notice;
use super::permit::{Entry, Errand, Role};
use super::queue::Line;
use super::{Failure, JobId, Outcome, Permit, Scheduler, Settled};
use crate::policy::retry_after::Announced;
use crate::policy::{DomainId, Time};

impl Scheduler {
    /// Reports a reply's headers before its body is read, so that nothing slips past an announced wait.
    pub fn on_headers(&mut self, now: Time, id: DomainId, announced: Announced) {
        let domain = &mut self.domains[id.index()];
        domain.breaker.replied = true;
        domain.quota_left = announced.remaining.unwrap_or(u32::MAX);
        if let Some(wait) = announced.wait.filter(|_| !announced.only_this_url) {
            self.hold(now, id, wait);
        }
        self.review(now, id);
    }

    pub(super) fn hold(&mut self, now: Time, id: DomainId, wait: Duration) {
        let domain = &mut self.domains[id.index()];
        let added = (now + wait).saturating_sub(domain.held_until.max(now));
        if added.is_zero() {
            return;
        }
        domain.held_until = now + wait;
        domain.was_held = true;
        domain.barred = wait > domain.rules.max_retry_after;
        domain.breaker.excuse(added);
        domain.refusals.since += added;
        self.notices.push_back(Notice::Hold { domain: id, until: domain.held_until });
    }

    /// Reports that the body has arrived. This frees the request's slots, and parsing does not count as latency.
    pub fn on_body(&mut self, now: Time, permit: &mut Permit) {
        self.free_slots(permit);
        permit.body_at.get_or_insert(now);
        self.review(now, permit.domain);
    }

    /// Returns the job to its queue at no charge. The request says nothing about the domain.
    pub fn requeue(&mut self, now: Time, mut permit: Permit) {
        self.release(&permit);
        self.put_back(now, &mut permit);
        if permit.role == Role::Witness {
            self.witness_ended(now);
        }
        self.review(now, permit.domain);
    }

    /// Ends a request, and frees its worker, its place in the domain, and its probe and proxy slots.
    pub fn settle(&mut self, now: Time, mut permit: Permit, outcome: Outcome) -> Settled {
        let id = permit.domain;
        self.release(&permit);
        let settled = match outcome {
            Outcome::Cancelled => {
                self.next_withdrawal = now;
                self.put_back(now, &mut permit);
                Settled::default()
            }
            Outcome::Failed(failure) if failure.made_progress || self.excuse(now, &mut permit, failure) => {
                self.put_back(now, &mut permit);
                Settled::default()
            }
            _ => self.count(now, &mut permit, outcome),
        };
        if permit.role == Role::Witness {
            self.witness_ended(now);
        }
        self.review(now, id);
        let (next, took) = match outcome {
            Outcome::Redirect(to) => (to, Duration::ZERO),
            _ => (id, now - permit.sent_at),
        };
        self.turns.run_on(next, &mut self.domains[next.index()].seat, took);
        settled
    }

    /// Hands back a permit that was not used, because its job is not to be fetched at all.
    pub fn discard(&mut self, now: Time, mut permit: Permit) {
        self.recall(&permit);
        if let Some(entry) = permit.entry.take() {
            self.finish(now, entry);
        }
        self.review(now, permit.domain);
    }

    /// Hands back a permit that was not used. The domain's jobs then wait until `errand` has ended.
    pub fn run_prerequisite_first(&mut self, now: Time, mut permit: Permit, errand: JobId) {
        self.recall(&permit);
        self.put_back(now, &mut permit);
        let mut entry = Entry::new(errand);
        entry.standing().errand = Some(Errand { home: permit.domain, since: now });
        self.unfinished += 1;
        self.domains[permit.domain.index()].errands_out += 1;
        self.enqueue(permit.domain, now, entry, Line::Errands);
        self.review(now, permit.domain);
    }

    fn recall(&mut self, permit: &Permit) {
        self.release(permit);
        self.domains[permit.domain.index()].spacing = permit.spacing_before;
    }

    fn release(&mut self, permit: &Permit) {
        if permit.role == Role::Probe {
            self.domains[permit.domain.index()].probing = false;
        }
        self.free_slots(permit);
    }

    fn free_slots(&mut self, permit: &Permit) {
        if permit.body_at.is_some() {
            return;
        }
        let domain = &mut self.domains[permit.domain.index()];
        domain.in_flight -= 1;
        if domain.in_flight == 0 {
            domain.quiet_since = None;
        }
        if let Some(proxy) = permit.proxy {
            self.proxies.release(proxy);
        }
    }

    /// An outcome that is the site's own doing.
    fn count(&mut self, now: Time, permit: &mut Permit, outcome: Outcome) -> Settled {
        let failure = if let Outcome::Failed(failure) = outcome { Some(failure) } else { None };
        let domain = &mut self.domains[permit.domain.index()];
        domain.note_outcome(failure);
        match failure {
            None => self.answered(now, permit, 200),
            Some(Failure { status: Some(status), .. }) => self.answered(now, permit, status),
            Some(_) if domain.ailing => self.outage.unanswered(now, permit.domain, domain.has_page_to_probe),
            Some(_) => {}
        }
        if permit.role == Role::Witness {
            return Settled::default();
        }
        let sign = self.learn(now, permit, failure);
        let Some(entry) = permit.entry.take() else { return Settled::default() };
        let retry_in = match failure {
            Some(failure) => self.judge(now, permit, entry, failure, sign),
            None => {
                self.served(now, permit, entry, outcome);
                None
            }
        };
        Settled { counted: true, retry_in }
    }

    fn answered(&mut self, now: Time, permit: &Permit, status: u16) {
        let domain = &mut self.domains[permit.domain.index()];
        domain.breaker.replied = true;
        domain.breaker.proven |= !matches!(status, 401 | 403);
        domain.quiet_since = (domain.in_flight > 0).then_some(now);
        let took = permit.body_at.unwrap_or(now) - permit.sent_at;
        for latency in [&mut domain.latency, &mut self.latency] {
            *latency = if latency.is_zero() { took } else { (*latency * 7 + took) / 8 };
        }
        if let Some(proxy) = permit.proxy.filter(|_| status != 407) {
            self.proxies.carried(now, proxy, permit.domain);
        }
        self.network_works(now);
    }

    /// The job got its page, or a redirect.
    fn served(&mut self, now: Time, permit: &Permit, mut entry: Entry, outcome: Outcome) {
        let domain = &mut self.domains[permit.domain.index()];
        domain.agent = permit.agent;
        // A robots.txt is often served from a cache while the site is down.
        if !entry.is_errand() {
            domain.served += 1;
            if permit.repeatable {
                domain.has_page_to_probe = true;
                self.outage.served(permit.domain);
            }
        }
        if let Some(proxy) = permit.proxy {
            self.proxies.welcomed(proxy, permit.domain);
        }
        if let Outcome::Redirect(to) = outcome {
            if let Some(standing) = &mut entry.standing {
                standing.failed_after = None;
                standing.resent = false;
            }
            self.enqueue(to, now, entry, Line::Free);
            self.review(now, to);
        } else {
            self.budget.earn(now);
            self.finish(now, entry);
        }
    }
}
