//! What the probes, and the replies around them, say about the limit that raised an alarm.

use super::controller::{Cause, Controller};
use super::detector::FailureCount;
use super::history::History;
use super::probing::Probing;
use super::reply::{Context, FailureKind};
use super::tuning::TUNING;
use crate::policy::class::Class;
use crate::policy::snapshot::LearnedLimit;

pub struct Diagnosis<'a> {
    /// The kind of failure that raised the alarm, and when the first of those was sent.
    pub kind: FailureKind,
    pub since: f64,
    pub probing: &'a Probing,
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

    /// The same, with the probes that failed.
    pub fn count_with_probes(&self) -> FailureCount {
        self.with_probes(self.count())
    }

    pub fn with_probes(&self, count: FailureCount) -> FailureCount {
        let FailureCount { failed, seen } = count;
        let probes = f64::from(self.probing.failed_probes());
        FailureCount { failed: failed + probes, seen: seen + probes }
    }

    /// Whether the failures are too many and too dense for any likely noise.
    pub fn is_overwhelming(&self) -> bool {
        let count = self.count_with_probes();
        let least = if self.kind.says_too_many() { TUNING.round } else { TUNING.overwhelming };
        count.share() >= TUNING.dense && count.failed >= least
    }

    /// Whether each failure cost a wait: one that the site announced, or the timeout of a request that it dropped.
    pub fn has_cost_a_wait(&self) -> bool {
        self.probing.was_announced() || self.kind.class == Class::Timeout && !self.looks_like_overload()
    }

    fn looks_like_overload(&self) -> bool {
        self.history.look_like_overload(self.kind, self.since, self.context.latency)
    }

    /// Whether the site imposed a wait but accepted the requests around it, which a limit would not.
    pub fn is_stray_wait(&self) -> bool {
        let lately = self.history.count(self.kind, 0.0);
        let is_rare = lately.failed < TUNING.search_round || lately.share() < TUNING.rare;
        match self.probing.was_announced() {
            true => self.count().share() <= TUNING.sparse && is_rare,
            false => self.has_cost_a_wait() && !self.is_plainly_load(),
        }
    }

    /// Whether it needs no slowdown to show that load was the cause.
    pub fn is_plainly_load(&self) -> bool {
        // A site that drops requests has fresh allowance by the time that the first of them times out.
        let least = if self.kind.class == Class::Timeout { TUNING.rare * 2.0 } else { 1.0 - TUNING.sparse };
        let is_common = self.count_with_probes().is_at_least(least);
        let says_so = self.kind.says_too_many() || self.has_cost_a_wait();
        // Behind a limit that other domains use too, a slowdown would fail through their load.
        let is_shared = self.context.is_contended && self.is_overwhelming();
        self.probing.was_announced() || !self.probing.has_found_broken_pages() && (says_so && is_common || is_shared)
    }

    /// Whether other domains may be using the same limit. A ban is too costly to find that out.
    pub fn may_be_shared(&self) -> bool {
        self.context.is_contended && (self.penalty() < TUNING.shared_limit_seconds || !self.probing.was_closed())
    }

    fn penalty(&self) -> f64 {
        self.probing.reopened_at() - self.probing.began()
    }

    fn accepted_rate(&self) -> f64 {
        self.history.accepted_rate(self.kind, self.since, self.probing.last_probe_at())
    }

    pub fn cause(&self, controller: &Controller, is_shared: bool, is_noisy: bool) -> Cause {
        let Self { kind, since, history, probing, .. } = *self;
        let is_deliberate = matches!(kind.class, Class::RateLimited | Class::Forbidden);
        let in_flight = history.in_flight_at_failure(kind, since);
        // Delays can hide the signs of an overload that has been found before.
        let is_overload = controller.is_overloaded() && !controller.is_resting() || self.looks_like_overload();
        if !is_deliberate && !probing.was_announced() && in_flight > 1 && is_overload {
            return Cause::Overload(in_flight);
        }
        // One refusal is enough to confirm a limit on concurrency, but not to find one.
        let known = controller.learned().concurrency.or(controller.speed().concurrency);
        let least = if known.is_some() { 1 } else { 2 };
        let lead = match controller.learned().concurrency {
            // A climb from such a limit is expected to be refused, so only clear evidence overturns it.
            Some(2..) if !controller.is_resting() => -0.5,
            // A steady rate gives a tie.
            _ if controller.learned().concurrency.is_some() || controller.is_unlimited() => 0.01,
            _ => 1.0,
        };
        if !probing.was_closed()
            && !is_shared
            && let Some(count) = history.concurrency_limit(kind, since, least, lead)
        {
            return Cause::Concurrency(count);
        }
        // One closure may be an outage, unless it comes after a run of pages and the site says that it refuses us.
        let is_ban = probing.was_surely_closed()
            && (is_deliberate || self.is_repeat)
            && (probing.was_announced() || probing.tested_rate().is_some())
            && controller.meter().has_sample();
        if let (LearnedLimit { rate: None, concurrency: Some(count) }, false) =
            (controller.learned(), is_shared || is_ban)
        {
            // What passed for a limit on concurrency is one on the rate, which has not been measured yet.
            return Cause::Unmeasured { rate: TUNING.restart_share * f64::from(count) / self.context.latency };
        }
        if controller.is_unlimited() && !is_ban {
            // What a shared limit accepted says little about this domain's share, so every domain starts low.
            let low = 1.0 / (TUNING.round * self.context.latency);
            let rate = match self.context.is_contended && self.kind.says_too_many() {
                _ if is_shared => low,
                true => self.first_rate(controller).max(low),
                false => self.first_rate(controller),
            };
            return Cause::Unmeasured { rate: rate.max(TUNING.lowest_rate) };
        }
        if is_shared { Cause::Shared } else { Cause::Rate { penalty: self.penalty(), is_noisy } }
    }

    /// The rate at which the first search for a limit starts.
    fn first_rate(&self, controller: &Controller) -> f64 {
        let tested = self.probing.tested_rate();
        // A site that opens wide again counts by windows or was down, and its average so far suits both.
        let may_be_wide_open = tested.is_some() || self.probing.is_noisy() || self.has_cost_a_wait();
        let was_long = self.penalty() > TUNING.round * self.context.latency;
        let likely = match tested {
            Some(tested) if self.probing.has_found_broken_pages() && !self.probing.was_surely_closed() => tested,
            // Before a site's first page, probes may have failed for reasons of their own. So the limit lies somewhere
            // between their successes and their pace.
            None if controller.meter().accepted() == 0.0 && !self.probing.was_announced() => {
                let pace = f64::from(self.probing.failed_probes()) / self.penalty().max(f64::EPSILON);
                (pace * self.accepted_rate()).sqrt()
            }
            // An announced wait says nothing about how much may be sent.
            None if self.probing.was_announced() => 1.0 / (TUNING.odds * self.context.latency),
            _ if may_be_wide_open && was_long && controller.meter().accepted() >= TUNING.test_length.into() => {
                controller.meter().average_rate(self.probing.reopened_at())
            }
            tested => tested.unwrap_or(0.0),
        };
        self.accepted_rate().max(likely)
    }

    /// The speed of the slowdown that tests a cut to the speed `chosen`.
    pub fn slowdown_speed(&self, cause: Cause, chosen: LearnedLimit) -> LearnedLimit {
        let rate = match cause {
            Cause::Overload(_) => return LearnedLimit::of_concurrency(1),
            // A measurement over a long time misses a limit that has just fallen.
            Cause::Rate { .. }
                if !self.probing.was_closed() && self.count_with_probes().failed >= TUNING.refusals_in_a_row =>
            {
                chosen.rate.map(|rate| self.accepted_rate().clamp(rate / 2.0, rate))
            }
            // An even pace keeps a limit on the rate from passing for noise.
            Cause::Concurrency(count) => chosen.rate.or(Some(f64::from(count) / self.context.latency)),
            _ => chosen.rate,
        };
        LearnedLimit { rate, ..chosen }.with_rate_times(TUNING.slowdown_share)
    }
}
