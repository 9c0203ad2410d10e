//! The end of a request: frees what it held, and passes its outcome to its domain, its job and the run.

use std::time::Duration;

use super::queue::Line;
use super::ticket::{Entry, Errand, Role};
use super::{Failure, JobId, Notice, Outcome, Scheduler, Settled, Ticket};
use crate::policy::retry_after::Announced;
use crate::policy::{DomainId, Time};

impl Scheduler {
    /// Reports a reply's headers before its body is read, so that nothing slips past an announced wait.
    pub fn heard(&mut self, now: Time, id: DomainId, announced: Announced) {
        let domain = &mut self.domains[id.index()];
        domain.breaker.replied = true;
        domain.quota_left = announced.remaining.unwrap_or(u32::MAX);
        if let Some(wait) = announced.wait {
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

    /// Ends a request, and frees its worker, its place in the domain, and its probe and proxy slots.
    pub fn settle(&mut self, now: Time, mut ticket: Ticket, outcome: Outcome) -> Settled {
        let id = ticket.domain;
        self.release(&ticket);
        let settled = match outcome {
            Outcome::Withdrawn => {
                self.next_withdrawal = now;
                self.put_back(now, &mut ticket);
                Settled::default()
            }
            Outcome::Failed(failure) if self.excuse(now, &mut ticket, failure) => {
                self.put_back(now, &mut ticket);
                Settled::default()
            }
            _ => self.count(now, &mut ticket, outcome),
        };
        if ticket.role == Role::Witness {
            self.witness_ended(now);
        }
        self.review(now, id);
        let (next, took) = match outcome {
            Outcome::Redirect(to) => (to, Duration::ZERO),
            _ => (id, now - ticket.sent_at),
        };
        self.turns.run_on(next, &mut self.domains[next.index()].seat, took);
        settled
    }

    /// Hands back a ticket that was not used, because its job is not to be fetched at all.
    pub fn discard(&mut self, now: Time, mut ticket: Ticket) {
        self.recall(&ticket);
        if let Some(entry) = ticket.entry.take() {
            self.finish(now, entry);
        }
        self.review(now, ticket.domain);
    }

    /// Hands back a ticket that was not used. The domain's jobs then wait until `errand` has ended.
    pub fn run_errand_first(&mut self, now: Time, mut ticket: Ticket, errand: JobId) {
        self.recall(&ticket);
        self.put_back(now, &mut ticket);
        let mut entry = Entry::new(errand);
        entry.standing().errand = Some(Errand { home: ticket.domain, since: now });
        self.unfinished += 1;
        self.domains[ticket.domain.index()].errands_out += 1;
        self.enqueue(ticket.domain, now, entry, Line::Errands);
        self.review(now, ticket.domain);
    }

    fn recall(&mut self, ticket: &Ticket) {
        self.release(ticket);
        self.domains[ticket.domain.index()].spacing = ticket.spacing_before;
    }

    fn release(&mut self, ticket: &Ticket) {
        let domain = &mut self.domains[ticket.domain.index()];
        domain.in_flight -= 1;
        if ticket.role == Role::Probe {
            domain.probing = false;
        }
        if domain.in_flight == 0 {
            domain.quiet_since = None;
        }
        if let Some(proxy) = ticket.proxy {
            self.proxies.release(proxy);
        }
    }

    /// An outcome that is the site's own doing.
    fn count(&mut self, now: Time, ticket: &mut Ticket, outcome: Outcome) -> Settled {
        let failure = if let Outcome::Failed(failure) = outcome { Some(failure) } else { None };
        let domain = &mut self.domains[ticket.domain.index()];
        domain.note_outcome(failure);
        match failure {
            None => self.answered(now, ticket, 200),
            Some(Failure { status: Some(status), .. }) => self.answered(now, ticket, status),
            Some(_) if domain.ailing => self.outage.unanswered(now, ticket.domain, domain.has_page_to_probe),
            Some(_) => {}
        }
        if ticket.role == Role::Witness {
            return Settled::default();
        }
        let sign = self.learn(now, ticket, failure);
        let Some(entry) = ticket.entry.take() else { return Settled::default() };
        let retry_in = match failure {
            Some(failure) => self.judge(now, ticket, entry, failure, sign),
            None => {
                self.served(now, ticket, entry, outcome);
                None
            }
        };
        Settled { counted: true, retry_in }
    }

    fn answered(&mut self, now: Time, ticket: &Ticket, status: u16) {
        let domain = &mut self.domains[ticket.domain.index()];
        domain.breaker.replied = true;
        domain.breaker.proven |= !matches!(status, 401 | 403);
        domain.quiet_since = (domain.in_flight > 0).then_some(now);
        let took = now - ticket.sent_at;
        for latency in [&mut domain.latency, &mut self.latency] {
            *latency = if latency.is_zero() { took } else { (*latency * 7 + took) / 8 };
        }
        if let Some(proxy) = ticket.proxy.filter(|_| status != 407) {
            self.proxies.carried(now, proxy, ticket.domain);
        }
        self.network_works(now);
    }

    /// The job got its page, or a redirect.
    fn served(&mut self, now: Time, ticket: &Ticket, mut entry: Entry, outcome: Outcome) {
        let domain = &mut self.domains[ticket.domain.index()];
        domain.agent = ticket.agent;
        // A robots.txt is often served from a cache while the site is down.
        if !entry.is_errand() {
            domain.served += 1;
            domain.has_page_to_probe = true;
            self.outage.served(ticket.domain);
        }
        if let Some(proxy) = ticket.proxy {
            self.proxies.welcomed(proxy, ticket.domain);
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
