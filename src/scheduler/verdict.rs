//! What a site's failure means for the job: whether and when it is tried again.

use std::time::Duration;

use super::local::Reprieve;
use super::permit::{Entry, Errand, Role, Standing, Unanswered};
use super::queue::Line;
use super::{Action, Failure, Permit, Reason, Scheduler};
use crate::policy::breaker::Sign;
use crate::policy::class::{Allowance, Class};
use crate::policy::{DomainId, Time};

/// How long pages wait for an errand when there is no breaker, and so no `--max-wait`.
const ERRAND_PATIENCE: Duration = Duration::from_secs(60);

impl Scheduler {
    /// Queues the job's retry and returns its wait, or gives it up.
    pub(super) fn judge(
        &mut self,
        now: Time,
        permit: &Permit,
        mut entry: Entry,
        failure: Failure,
        sign: Sign,
    ) -> Option<Duration> {
        let (id, traits, is_errand) = (permit.domain, failure.class.traits(), entry.is_errand());
        let line = if traits.budgeted { Line::Budgeted } else { Line::Free };
        let standing = entry.standing();
        standing.refund(&self.outage);
        standing.resent = false;
        standing.failed_after.get_or_insert(self.domains[id.index()].served);
        if let Some(proxy) = permit.proxy {
            standing.note_proxy(proxy);
        }
        // Finding that a circuit must stay open costs a URL no retry.
        if permit.role == Role::Probe && matches!(sign, Sign::Down | Sign::Denied) && !is_errand {
            self.enqueue(id, now, entry, line);
            return None;
        }
        // Any other answer to an errand is its result.
        let retryable = if is_errand { traits.outage || traits.budgeted } else { failure.retryable };
        let (Some(allowance), true) = (traits.allowance, retryable) else {
            self.give_up(now, id, entry, Reason::Exhausted);
            return None;
        };
        let may_be_ours = failure.status.is_none() && self.outage.is_possible();
        if may_be_ours {
            standing.unanswered.push(Unanswered { charged_to: allowance, sent_at: permit.sent_at, failed_at: now });
        }
        let wait = self.spend_retry(now, permit, standing, failure, allowance);
        match wait {
            Some(wait) => self.enqueue(id, now + wait, entry, line),
            None if may_be_ours => self.reprieved.push(Reprieve { since: now, domain: id, entry }),
            None => self.give_up(now, id, entry, Reason::Exhausted),
        }
        wait
    }

    /// Charges the failure to `allowance`, and returns the wait before the retry if there is to be one.
    fn spend_retry(
        &mut self,
        now: Time,
        permit: &Permit,
        standing: &mut Standing,
        failure: Failure,
        allowance: Allowance,
    ) -> Option<Duration> {
        let domain = &self.domains[permit.domain.index()];
        let retry = standing.failures[allowance as usize];
        standing.failures[allowance as usize] = retry.saturating_add(1);
        let backoff = domain.rules.backoff_for(failure.class);
        let wait = match failure.announced {
            Some(announced) => backoff.after(announced, &mut self.rng),
            None => *standing.previous_wait.insert(backoff.wait(retry, standing.previous_wait, &mut self.rng)),
        };
        if let Some(Errand { since, .. }) = &mut standing.errand {
            // An errand is tried for as long as the pages behind it would wait, announced waits aside.
            *since += failure.announced.unwrap_or_default();
            let patience =
                domain.rules.breaker.as_ref().map_or(ERRAND_PATIENCE, |rules| domain.breaker.max_wait(rules));
            let left = (*since + patience).saturating_sub(now);
            return (!left.is_zero()).then_some(wait.min(left));
        }
        if failure.class == Class::Forbidden {
            standing.next_agent = Some((permit.agent + 1) % domain.rules.agents);
            let has_new_exit = self.limits.rotating_proxy && permit.proxy.is_some();
            let has_new_proxy = self.proxies.has_untried(&domain.proxies, &standing.tried_proxies);
            let has_new_agent = retry + 1 < domain.rules.agents;
            if !(has_new_exit || has_new_proxy || has_new_agent) {
                return None;
            }
        }
        (retry < domain.rules.retries[allowance as usize]).then_some(wait)
    }

    /// Returns the permit's job to its domain, at no charge.
    pub(super) fn put_back(&mut self, now: Time, permit: &mut Permit) {
        if let Some(entry) = permit.entry.take() {
            self.enqueue(permit.domain, now, entry, Line::Free);
        }
    }

    /// An errand stays in the errands' line, whichever is named.
    pub(super) fn enqueue(&mut self, id: DomainId, due: Time, entry: Entry, line: Line) {
        let queue = &mut self.domains[id.index()].queue;
        match line {
            _ if entry.is_errand() => queue.errands.push(due, entry),
            Line::Budgeted => queue.budgeted.push(due, entry),
            _ => queue.free.push(due, entry),
        }
    }

    pub(super) fn give_up(&mut self, now: Time, id: DomainId, entry: Entry, reason: Reason) {
        let not_before = Some(self.domains[id.index()].held_until).filter(|&until| until > now);
        self.decided.push_back(Action::GiveUp { job: entry.job, domain: id, reason, not_before });
        self.finish(now, entry);
    }

    pub(super) fn finish(&mut self, now: Time, entry: Entry) {
        self.unfinished -= 1;
        if let Some(Errand { home, .. }) = entry.standing.and_then(|standing| standing.errand) {
            self.domains[home.index()].errands_out -= 1;
            self.review(now, home);
        }
    }
}
