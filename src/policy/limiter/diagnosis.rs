//! What the probes, and the replies around them, say about the limit that raised an alarm.

use super::controller::{Cause, Controller};
use super::detector::FailureCount;
use super::history::History;
use super::probing::Probing;
use super::reply::{Context, FailureKind};
use super::slowdown::Slowdown;
use super::tuning::TUNING;
use crate::policy::class::Class;
use crate::policy::snapshot::LearnedLimit;

pub struct Diagnosis<'a> {
    /// The kind of failure that raised the alarm, and when the first of those was sent.
    pub kind: FailureKind,
    pub since: f64,
    pub probing: &'a Probing,
    /// The site accepted nothing for a while.
    pub was_closed: bool,
    /// An earlier alarm was surely a refusal or an outage.
    pub is_repeat: bool,
    pub history: &'a History,
    pub context: &'a Context,
}

impl Diagnosis<'_> {
    /// The failures from the alarm's first on, with the requests that were still in flight at the alarm.
    pub fn count(&self) -> FailureCount {
        self.history.count(self.kind, self.since)
    }

    /// Whether the site asked for a wait but accepted the requests that followed, which a limit would not.
    pub fn is_stray_wait(&self) -> bool {
        self.probing.was_announced() && self.count().share() <= TUNING.sparse
    }

    /// Whether it needs no slowdown to show that load was the cause.
    pub fn is_plainly_load(&self) -> bool {
        let says_so = self.kind.class == Class::RateLimited;
        // Behind a limit that other domains use too, a slowdown would fail through their load.
        self.probing.was_surely_closed()
            || says_so && (self.was_closed || self.count().is_at_least(1.0 - TUNING.sparse))
            || self.context.is_contended && self.count().is_at_least(TUNING.dense)
    }

    /// Whether other domains may be using the same limit. A ban is too costly to find that out.
    pub fn may_be_shared(&self) -> bool {
        self.context.is_contended && self.penalty() < TUNING.shared_limit_seconds
    }

    fn penalty(&self) -> f64 {
        self.probing.reopened_at() - self.probing.began()
    }

    fn accepted_rate(&self) -> f64 {
        self.history.accepted_rate(self.kind, self.since, self.probing.reopened_at())
    }

    pub fn cause(&self, controller: &Controller, is_shared: bool, is_noisy: bool) -> Cause {
        let Self { kind, since, history, context, .. } = *self;
        let is_deliberate = matches!(kind.class, Class::RateLimited | Class::Forbidden);
        let timed_out =
            kind.class == Class::Timeout || !is_deliberate && history.look_like_timeouts(kind, since, context.latency);
        let in_flight = history.in_flight_at_failure(kind, since);
        if timed_out && in_flight > 1 && !self.probing.was_announced() {
            return Cause::Overload(in_flight);
        }
        // One refusal is enough to confirm a limit on concurrency, but not to find one.
        let least =
            if controller.speed().concurrency.or(controller.learned().concurrency).is_some() { 1.0 } else { 2.0 };
        if !self.was_closed
            && !is_shared
            && let Some(count) = history.concurrency_limit(kind, since, least)
        {
            return Cause::Concurrency(count);
        }
        // One closure may be an outage, unless it comes after a run of pages and the site says that it refuses us.
        let is_ban = self.was_closed
            && self.is_plainly_load()
            && (is_deliberate || self.is_repeat)
            && controller.meter().has_sample();
        if controller.is_unlimited() && !is_ban {
            // Where nearly nothing was accepted, the search starts from well under one request at a time.
            let says_little = self.is_plainly_load() || !self.was_closed && self.count().is_at_least(TUNING.dense);
            let lowest = if says_little { 1.0 / (TUNING.odds * context.latency) } else { TUNING.lowest_rate };
            return Cause::Unmeasured { rate: self.accepted_rate().max(lowest) };
        }
        if is_shared { Cause::Shared } else { Cause::Rate { penalty: self.penalty(), may_guess: !is_noisy } }
    }

    /// The slowdown that tests a cut to the speed `chosen`.
    pub fn slowdown(&self, cause: Cause, chosen: LearnedLimit, noise: f64) -> Slowdown {
        let slow = match cause {
            Cause::Overload(_) => LearnedLimit::of_concurrency(1),
            _ => LearnedLimit {
                rate: Some(chosen.rate.unwrap_or(self.accepted_rate()) * TUNING.slowdown_step),
                ..chosen
            },
        };
        Slowdown::new(chosen, slow, self.count(), noise)
    }
}
