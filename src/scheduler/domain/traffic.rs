//! A domain's requests in flight, and what its replies so far have shown.

use std::time::Duration;

use crate::policy::Time;
use crate::policy::doubt::FEWEST_PAGES;
use crate::policy::failure::{Blame, Failure};

/// A domain is overdue when it has been silent for this many times its usual latency, and no sooner than these times.
const OVERDUE_LATENCIES: u32 = 5;
const OVERDUE_AFTER: Duration = Duration::from_secs(1);
const OVERDUE_AT_FIRST_CONTACT: Duration = Duration::from_millis(2500);

/// A moving average of how long requests take. It is zero until the first sample.
#[derive(Clone, Copy, Default)]
pub struct Latency(f32);

impl Latency {
    pub fn add(&mut self, took: Duration) {
        let took = took.as_secs_f32().max(1e-6);
        self.0 = if self.0 == 0.0 { took } else { (self.0 * 7.0 + took) / 8.0 };
    }

    pub fn get(self) -> Option<Duration> {
        (self.0 > 0.0).then(|| Duration::from_secs_f32(self.0))
    }
}

#[derive(Default)]
pub struct Traffic {
    pub in_flight: u32,
    /// Requests whose outcome is not known yet. That includes those whose body has arrived and is being parsed.
    unsettled: u32,
    /// How many of those were sent before the domain's first reply.
    pub first_unsettled: u8,
    latency: Latency,
    /// When the last request ended, or when one was sent while none was in flight.
    pub last_activity: Time,
    /// When the domain last got work after a time without, in seconds, and the pages that it has given since.
    pub busy_since: f64,
    pub pages_while_busy: u32,
    pub is_overdue: bool,
    /// Its last failure suggests an outage, and nothing has succeeded since.
    is_failing: bool,
    /// Its last request got a usable reply, so a dropped connection is probably a stale one.
    pub last_was_answered: bool,
    pub has_replied: bool,
    /// It has replied with something other than 401 and 403.
    pub has_accepted_us: bool,
    pub has_given_page: bool,
    pub has_repeatable_page: bool,
}

impl Traffic {
    pub fn is_drained(&self) -> bool {
        self.unsettled == 0
    }

    /// The first pages after a domain has been idle keep their slots until they have been judged. Otherwise a refusal
    /// could be parsed before the pages that show it to be unusual.
    pub fn slots_taken(&self) -> u32 {
        if self.pages_while_busy < FEWEST_PAGES { self.unsettled } else { self.in_flight }
    }

    pub fn latency(&self) -> Option<Duration> {
        self.latency.get()
    }

    pub fn is_unhealthy(&self) -> bool {
        self.is_failing || self.is_overdue
    }

    /// Notes a request. Returns whether the domain was idle before it: for longer than `wait`, and past `held_until`.
    pub fn on_sent(&mut self, now: Time, held_until: Time, wait: Duration) -> bool {
        let was_idle = self.is_drained() && (!self.has_replied || now > self.last_activity.max(held_until) + wait);
        if was_idle {
            self.busy_since = now.as_secs_f64();
            self.pages_while_busy = 0;
        }
        if self.in_flight == 0 {
            self.last_activity = now;
        }
        self.in_flight += 1;
        self.unsettled += 1;
        self.first_unsettled = self.first_unsettled.saturating_add(u8::from(!self.has_replied));
        was_idle
    }

    /// The request no longer occupies the domain.
    pub fn on_ended(&mut self, now: Time) {
        self.in_flight -= 1;
        if self.in_flight == 0 {
            self.last_activity = now;
        }
    }

    pub fn on_settled(&mut self, was_among_first: bool) {
        self.first_unsettled = self.first_unsettled.saturating_sub(u8::from(was_among_first));
        self.unsettled -= 1;
    }

    /// Notes an outcome that is the site's own doing.
    pub fn on_outcome(&mut self, now: Time, took: Duration, failure: Option<Failure>) {
        self.is_overdue = false;
        self.is_failing = failure.is_some_and(|failure| failure.class.traits().outage);
        self.last_was_answered = !self.is_failing && failure.is_none_or(|failure| failure.blame == Blame::Site);
        let Some(status) = failure.map_or(Some(200), |failure| failure.status) else { return };
        self.has_replied = true;
        self.last_activity = now;
        self.has_accepted_us |= !matches!(status, 401 | 403);
        // A refusal is much quicker than a page, so it only stands in until the domain has given one.
        if failure.is_none() || !self.has_given_page {
            if failure.is_none() && !self.has_given_page {
                self.latency = Latency::default();
            }
            self.latency.add(took);
        }
    }

    pub fn on_page(&mut self, repeatable: bool) {
        self.pages_while_busy = self.pages_while_busy.saturating_add(1);
        self.has_given_page = true;
        self.has_repeatable_page |= repeatable;
    }

    /// When the requests in flight become overdue. The latency of all domains is used until this one has replied.
    pub fn overdue_at(&self, overall: Latency) -> Option<Time> {
        if self.in_flight == 0 || self.is_overdue {
            return None;
        }
        let patience = match self.latency.get() {
            Some(latency) => OVERDUE_AFTER.max(latency * OVERDUE_LATENCIES),
            None => OVERDUE_AT_FIRST_CONTACT.max(overall.get().unwrap_or_default() * OVERDUE_LATENCIES),
        };
        Some(self.last_activity + patience)
    }
}
