//! Which of a domain's failures are a limiter's, and so set its pace.

use std::time::Duration;

use super::domain::{Domain, Errors, Recovery, Streak};
use super::permit::{Failure, Permit, Role, Standing};
use crate::policy::Time;
use crate::policy::class::{Allowance, Class};
use crate::policy::pace::Refusal;

/// A circuit that opens within this time of closing has relapsed.
const RELAPSE: Duration = Duration::from_secs(30);
/// A URL that keeps failing while its domain serves this many others is itself the trouble, not the pace.
const SERVED_MEANWHILE: u64 = 8;
/// With this many untried, a domain that has refused all so far is refusing us, not those URLs.
const MANY_URLS: u64 = 100;

impl Domain {
    pub(super) fn adjust_pace(&mut self, now: Time, permit: &Permit, failure: Option<Failure>) {
        let Some(failure) = failure.filter(|failure| failure.class.traits().budgeted) else {
            if permit.role == Role::Probe {
                self.pace.rested();
            }
            return self.pace.served(now, permit.sent_at, self.queue.len());
        };
        let standing = permit.entry.as_ref().and_then(|entry| entry.standing.as_deref());
        if standing.is_some_and(|standing| self.is_page_at_fault(standing)) {
            return;
        }
        if failure.class == Class::RateLimited || self.errors == Errors::Refusals {
            let first_pause = self.rules.backoff_for(Class::RateLimited).ceiling(0) / 20;
            // Waiting out a run of errors is the breaker's job.
            let longest_pause =
                if failure.class == Class::RateLimited { self.longest_pause(now, standing) } else { first_pause };
            let (sent_at, announced, before) = (permit.sent_at, failure.announced, self.pace.stalled_rounds());
            self.pace.refused(now, Refusal { sent_at, announced, first_pause, longest_pause });
            // It may be a block of URLs that are always refused, which the other end of the list is clear of.
            if before == Some(1) && self.pace.stalled_rounds() == Some(2) {
                self.queue.untried.turn_round();
            }
        } else if self.pace.rate().is_none() {
            self.pace.failed(now);
        }
    }

    fn is_page_at_fault(&self, page: &Standing) -> bool {
        let keeps_failing = self.queue.untried.len() == 0 || page.failures.iter().any(|&count| count >= 2);
        keeps_failing && page.failed_after.is_some_and(|then| self.served - then >= SERVED_MEANWHILE)
    }

    /// The most that the pause may grow to while only 429s come back.
    fn longest_pause(&self, now: Time, standing: Option<&Standing>) -> Duration {
        let backoff = self.rules.backoff_for(Class::RateLimited);
        let few = if self.served > 0 { 0 } else { MANY_URLS };
        if self.queue.untried.len() <= few {
            // Perhaps these few URLs are always refused: then their own backoff is pause enough.
            return backoff.ceiling(standing.map_or(0, |standing| standing.failures[Allowance::RateLimit as usize]));
        }
        // The last look comes when `--max-wait` runs out.
        let give_up_at = self.rules.breaker.as_ref().map(|rules| self.refusals.since + self.breaker.max_wait(rules));
        give_up_at.and_then(|at| at.checked_sub(now)).map_or(backoff.max, |left| left.min(backoff.max))
    }

    pub(super) fn count_refusals(&mut self, now: Time, failure: Option<Failure>) {
        let is_refusal = failure.is_some_and(|failure| failure.class == Class::RateLimited);
        self.refusals = match self.refusals {
            _ if !is_refusal => Streak { count: 0, since: now },
            Streak { count: 0, .. } => Streak { count: 1, since: now.max(self.held_until) },
            Streak { count, since } => Streak { count: count + 1, since },
        };
    }

    /// A circuit that opens soon after it closed, with pages served between, may be a limiter that answers with errors.
    pub(super) fn suspect_limiter(&mut self, now: Time, closed_for: Duration) {
        let (Some(Recovery { served, open_for }), true) = (self.recovery, closed_for < RELAPSE) else { return };
        // Or it is a block of broken pages, which the other end of the list is clear of.
        self.queue.untried.turn_round();
        match self.errors {
            Errors::Refusals if self.served == served => {
                self.errors = Errors::PacedInVain(self.served + SERVED_MEANWHILE / 2);
                self.pace.stop();
            }
            Errors::Refusals => {}
            Errors::PacedInVain(until) if self.served < until => {}
            _ if self.rules.adaptive && self.served > served => {
                self.errors = Errors::Refusals;
                self.pace.relapsed(now, open_for);
            }
            _ => {}
        }
    }
}
