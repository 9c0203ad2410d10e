//! Control: sets the rate and the concurrency.
//!
//! A refusal cuts the speed to what the site was seen to accept. The speed rests there, for longer each time that the
//! limit is found again. Then it climbs, until the next refusal or until no limit is left. Time is counted in rounds,
//! each just long enough to show whether one speed is accepted.

use super::meter::Meter;
use super::tuning::TUNING;
use crate::policy::snapshot::LearnedLimit;

/// The first rise after a rest. It is twice the margin, so that it just crosses a limit that has not changed.
const FIRST_STEP: f64 = 2.0 * (1.0 - TUNING.margin);

/// What diagnosis found out about a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The first refusal says too little to measure a limit, so the search for it starts at this rate.
    Unmeasured { rate: f64 },
    /// Requests came too often, and then none was accepted for `penalty` seconds. Noise makes counts less exact.
    Rate { penalty: f64, is_noisy: bool },
    /// Requests came too often for a limit that other domains use too.
    Shared,
    /// Requests beyond this many at a time were refused.
    Concurrency(u32),
    /// Requests timed out with this many in flight.
    Overload(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// No limit is known.
    Unlimited,
    /// The speed stays as it is for this many more rounds.
    Resting(u32),
    /// The rate rises by this share after the present round.
    Climbing(f64),
}

#[derive(Clone)]
pub struct Controller {
    max_concurrency: u32,
    stage: Stage,
    speed: LearnedLimit,
    /// The concurrency before the last rise.
    previous_concurrency: Option<u32>,
    /// The speed that the last cut chose, and why.
    limit: LearnedLimit,
    cause: Option<Cause>,
    /// The highest rate that the site has been seen to sustain. Any higher limit is a guess.
    proven: f64,
    /// The most requests that the site has accepted at once after a pause.
    burst: f64,
    /// How long that took.
    burst_seconds: f64,
    /// The length of the last rest, in rounds. It is 1 during the first search for a limit.
    rest: u32,
    meter: Meter,
}

impl Controller {
    pub fn new(max_concurrency: u32, meter: Meter) -> Self {
        let stage = Stage::Unlimited;
        let rest = 1;
        Self {
            max_concurrency,
            stage,
            speed: LearnedLimit::default(),
            previous_concurrency: None,
            limit: LearnedLimit::default(),
            cause: None,
            proven: 0.0,
            burst: 0.0,
            burst_seconds: 0.0,
            rest,
            meter,
        }
    }

    /// Starts from a limit that an earlier run has learned.
    pub fn restore(&mut self, limit: LearnedLimit, penalty: f64) {
        self.proven = limit.rate.unwrap_or(0.0);
        self.cause = limit.concurrency.map(Cause::Concurrency).or(Some(Cause::Rate { penalty, is_noisy: false }));
        self.burst = penalty * self.proven;
        self.rest = TUNING.rest_growth;
        self.rest_at(limit);
    }

    pub fn speed(&self) -> LearnedLimit {
        self.speed
    }

    /// The limit to report and to store, which leaves out guesses.
    pub fn learned(&self) -> LearnedLimit {
        let rate = match self.cause {
            Some(Cause::Concurrency(_) | Cause::Overload(_)) => return self.limit,
            _ => self.limit.rate.map(|rate| rate.min(self.proven)).filter(|&rate| rate > 0.0),
        };
        LearnedLimit { rate, concurrency: None }
    }

    /// The seconds that a refusal costs.
    pub fn penalty(&self) -> f64 {
        if let Some(Cause::Rate { penalty, .. }) = self.cause { penalty } else { 0.0 }
    }

    pub fn is_overloaded(&self) -> bool {
        matches!(self.cause, Some(Cause::Overload(_)))
    }

    fn is_noisy(&self) -> bool {
        matches!(self.cause, Some(Cause::Rate { is_noisy: true, .. }))
    }

    pub fn is_unlimited(&self) -> bool {
        self.stage == Stage::Unlimited
    }

    pub fn is_resting(&self) -> bool {
        matches!(self.stage, Stage::Resting(_))
    }

    /// Whether the site has been seen to sustain the present speed, so that a refusal now would be a surprise.
    pub fn is_safe(&self) -> bool {
        self.is_resting() && self.speed.rate.is_none_or(|rate| rate <= self.proven)
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn meter_mut(&mut self) -> &mut Meter {
        &mut self.meter
    }

    /// Ends the round if it is complete.
    pub fn advance(&mut self, now: f64, latency: f64) {
        let (began, accepted) = self.meter.round();
        // Domains that share a limit rise by the clock, so that a slow one is not left behind by the fast ones.
        let is_complete = match self.cause {
            Some(Cause::Shared) => now - began >= TUNING.moment,
            _ => accepted >= self.round_length(),
        };
        if self.is_unlimited() || !is_complete || now - began < TUNING.round_latencies * latency {
            return;
        }
        if let (Stage::Resting(_), Some(rate)) = (self.stage, self.speed.rate) {
            self.proven = self
                .proven
                .max(self.meter.sustained_rate(self.saved_allowance(), self.burst.max(TUNING.round)).min(rate));
        }
        self.meter.start_round();
        match self.stage {
            Stage::Resting(rounds @ 2..) => self.stage = Stage::Resting(rounds - 1),
            // Full speed has lasted for a whole round, so the limit is gone.
            _ if self.speed == LearnedLimit::default() => {
                *self = Self {
                    burst: self.burst,
                    burst_seconds: self.burst_seconds,
                    ..Self::new(self.max_concurrency, self.meter.clone())
                }
            }
            Stage::Climbing(step) => self.climb(step, latency),
            _ if self.rest == 1 => self.climb(1.0, latency),
            _ => self.climb(if self.is_noisy() { TUNING.careful_step } else { FIRST_STEP }, latency),
        }
    }

    /// The requests in a round. Where a refusal is costly, a round outlasts the burst allowance, to prove its rate.
    fn round_length(&self) -> f64 {
        let worthwhile = match self.speed {
            LearnedLimit { rate: Some(rate), .. } => TUNING.round_penalties * self.penalty() * rate,
            LearnedLimit { concurrency: Some(_), .. } => 0.0,
            // Before an outage the burst is the whole run so far, which need not be outlasted.
            _ => TUNING.memory as f64 * TUNING.longest_rest as f64,
        };
        let is_searching = self.rest == 1 || self.proven == 0.0;
        let least = match is_searching {
            true => TUNING.search_round,
            false if self.is_noisy() => 2.0 * TUNING.round,
            false => TUNING.round,
        };
        self.burst.min(worthwhile).max(least)
    }

    fn climb(&mut self, step: f64, latency: f64) {
        // One more request at a time is tested at an even pace, or a rate limit would refuse it for arriving too soon.
        let rate = self.throughput(latency) * (1.0 + step);
        self.previous_concurrency = self.speed.concurrency;
        let concurrency = self.speed.concurrency.map(|count| count + (count / TUNING.round as u32).max(1));
        let concurrency = concurrency.filter(|&count| count < self.max_concurrency);
        let is_limiting = concurrency.is_some() || rate * latency < TUNING.spare_rate * f64::from(self.max_concurrency);
        self.speed = LearnedLimit { rate: is_limiting.then_some(rate), concurrency };
        // Where a refusal is costly, slow to show or felt by other domains, small steps make it measure the limit well.
        let is_hard_to_test =
            self.penalty() * rate > TUNING.round || self.is_noisy() || self.cause == Some(Cause::Shared);
        let is_careful = self.rest > 1 && is_hard_to_test;
        self.stage =
            Stage::Climbing((step * TUNING.step_growth).min(if is_careful { TUNING.careful_step } else { 1.0 }));
    }

    /// Requests a second at the present speed.
    fn throughput(&self, latency: f64) -> f64 {
        self.speed.rate.unwrap_or(f64::from(self.speed.concurrency.unwrap_or(self.max_concurrency)) / latency)
    }

    /// Lowers the speed. `now` is when the site accepted a request again.
    pub fn cut(&mut self, cause: Cause, now: f64, latency: f64) {
        let refused = self.throughput(latency);
        let was_safe = self.is_safe();
        let was_resting = self.is_resting();
        let was_doubling = self.stage == Stage::Climbing(1.0);
        let was_concurrency = matches!(self.cause.replace(cause), Some(Cause::Concurrency(_)));
        let is_costly = self.penalty() * refused > TUNING.round;
        if self.is_unlimited() && self.meter.accepted() > self.burst {
            self.burst = self.meter.accepted();
            self.burst_seconds = self.meter.seconds();
        }
        let is_bucket = !self.may_be_window();
        let measured =
            (TUNING.margin * self.meter.allowed_rate(now, self.saved_allowance()).min(refused)).max(TUNING.lowest_rate);
        match self.stage {
            Stage::Climbing(_) => self.rest = (self.rest * TUNING.rest_growth).min(TUNING.longest_rest),
            // The limit has fallen. A short count can understate a sliding window, so a small fall is taken in steps.
            Stage::Resting(_) if was_safe => {
                let is_large = is_costly || measured * TUNING.odds < refused;
                self.proven = if is_large { 0.0 } else { self.proven.min(refused) * TUNING.back_off.powi(2) };
                self.rest = self.rest.min(TUNING.rest_growth);
            }
            _ => {}
        }
        let was_proven = self.proven;
        if self.meter.is_proof() || was_safe {
            // An earlier measurement may have been inflated by noise that was overestimated.
            let earlier = if self.is_noisy() { TUNING.back_off * self.proven } else { self.proven };
            self.proven = earlier.max(measured);
        }
        self.proven = self.proven.min(TUNING.margin * refused);
        let allowed = measured.max(self.proven);
        let concurrency = self.previous_concurrency;
        let limit = match cause {
            Cause::Unmeasured { rate } => {
                self.rest = 1;
                LearnedLimit { rate: Some(rate), concurrency: concurrency.filter(|_| !was_resting) }
            }
            Cause::Rate { .. } => {
                let guess = if was_safe { 0.0 } else { self.guess(refused, allowed, is_costly) };
                // Failures at a speed that used to work may be the pages' own, which must not bring the rate to nothing.
                // Doubling spends a site's saved allowance, so the speed that it reached may never have worked.
                let floor = if was_safe || self.is_noisy() && !was_doubling { refused / TUNING.odds } else { 0.0 };
                LearnedLimit { rate: Some(allowed.max(guess).max(floor)), concurrency }
            }
            // The others' load changes all the time, so the rate follows it in small steps with no long rests.
            Cause::Shared => {
                self.rest = 2;
                let rate = (TUNING.slowdown_share * measured).max(refused / TUNING.step_growth).max(TUNING.lowest_rate);
                LearnedLimit { rate: Some(rate), concurrency }
            }
            Cause::Concurrency(count) => {
                let below_refused = self.speed.concurrency.unwrap_or(self.max_concurrency) - 1;
                // A rate that has not been the cause twice in a row was a wrong guess.
                let rate =
                    self.limit.rate.filter(|_| !was_concurrency).map(|_| refused.min(TUNING.spare_rate * allowed));
                LearnedLimit { rate, concurrency: Some(count.min(below_refused).max(1)) }
            }
            Cause::Overload(count) => {
                let accepted = self.limit.concurrency.filter(|_| matches!(self.stage, Stage::Climbing(_)));
                LearnedLimit::of_concurrency(accepted.unwrap_or(1).clamp(count / 2, count - 1))
            }
        };
        // Only a limit that is found again deserves a longer rest.
        if limit.concurrency.is_none() && was_proven < TUNING.same_limit * self.proven {
            self.rest = self.rest.min(TUNING.rest_growth);
        }
        // Under noise the alarm itself may have been false.
        if self.is_noisy() {
            self.rest = self.rest.min(TUNING.rest_growth.pow(2));
        }
        // A count that is too short to prove anything goes on until the next refusal.
        if self.is_unlimited() && limit.rate.is_some() || !self.is_unlimited() && self.meter.has_sample() {
            self.meter = Meter::new(now, true);
        } else {
            self.meter.start_round();
        }
        self.meter.add(now, 1.0);
        self.rest_at(limit);
        // Doubling the rate measures a bucket or a noisy site only roughly, so the climb soon goes on.
        if was_doubling && (is_costly && is_bucket || self.is_noisy()) {
            self.stage = Stage::Resting(1);
        }
    }

    fn recent_rate(&self) -> f64 {
        self.meter.recent_rate(self.burst.max(TUNING.round))
    }

    /// Windows of less than a second are very rare, so a burst that was used up faster than that is a bucket's.
    fn may_be_window(&self) -> bool {
        self.burst >= TUNING.back_off * TUNING.moment * self.recent_rate()
    }

    /// The most requests that the site saves up. A bucket was also refilled while the first burst lasted, which
    /// is only allowed for where refusals are too costly to measure the limit again and again.
    fn saved_allowance(&self) -> f64 {
        let is_worth_the_risk = !self.may_be_window() && self.penalty() * self.proven > TUNING.round;
        let refilled = if is_worth_the_risk { self.proven * self.burst_seconds } else { 0.0 };
        (self.burst - refilled).max(self.burst / TUNING.odds)
    }

    /// A rate that is worth trying although it is not proven, or zero. A window does not save up the allowance that a
    /// slow climb leaves unused, so its limit is above the average. A costly guess that fails is halved on a log scale.
    fn guess(&self, refused: f64, allowed: f64, is_costly: bool) -> f64 {
        let recent = self.recent_rate();
        match self.stage {
            _ if is_costly && !self.may_be_window() => {
                TUNING.margin * self.meter.sustained_rate(self.saved_allowance(), TUNING.search_round).min(refused)
            }
            Stage::Climbing(_) if is_costly => TUNING.back_off * recent,
            Stage::Climbing(_) if self.is_noisy() => {
                let recent = self.meter.recent_rate(self.burst.max(2.0 * TUNING.round));
                (TUNING.slowdown_share * recent).min(allowed / TUNING.same_limit)
            }
            Stage::Climbing(_) => TUNING.margin * recent,
            Stage::Resting(_) if is_costly && self.rest > 1 => TUNING.back_off * (refused * allowed).sqrt(),
            _ => 0.0,
        }
    }

    fn rest_at(&mut self, limit: LearnedLimit) {
        self.speed = limit;
        self.limit = limit;
        self.previous_concurrency = limit.concurrency;
        // Another test is not worth its penalty until staying under the limit has cost as much.
        let lost_rounds = self.penalty() * limit.rate.unwrap_or(0.0) / self.round_length();
        let worthwhile = if self.rest > 1 { (lost_rounds / (1.0 - TUNING.back_off)) as u32 } else { 0 };
        self.stage = Stage::Resting(self.rest.max(worthwhile.min(TUNING.longest_rest)));
    }

    /// Keeps the last cut, because the failures stopped at the speed `passed`. If that was much lower, it cuts further.
    pub fn confirm(&mut self, passed: LearnedLimit) {
        let rate =
            self.speed.rate.map(|rate| passed.rate.map_or(rate, |passed| rate.min(passed / TUNING.slowdown_share)));
        self.proven = self.proven.min(rate.unwrap_or(f64::INFINITY));
        self.meter.start_round();
        self.rest_at(LearnedLimit { rate, ..self.speed });
    }

    /// Goes back to `before` and ends its rest, because load did not cause the failures. The site has `accepted` requests since.
    pub fn undo(&mut self, before: Self, accepted: f64, now: f64) {
        *self = before;
        self.meter.add(now, accepted);
        self.meter.start_round();
        if !self.is_unlimited() {
            self.stage = Stage::Climbing(TUNING.careful_step);
            self.rest = 1;
            self.cause = Some(Cause::Rate { penalty: 0.0, is_noisy: true });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATENCY: f64 = 0.01;
    const CHEAP: Cause = Cause::Rate { penalty: 0.0, is_noisy: true };

    /// A controller with a clock. It has had its first refusal, after a burst of 20 requests.
    struct Run(Controller, f64);

    impl Run {
        fn after(cause: Cause) -> Self {
            let mut run = Self(Controller::new(8, Meter::new(0.0, false)), 0.0);
            run.0.meter_mut().add(0.0, 20.0);
            run.cut(cause, 1.0);
            run
        }

        fn cut(&mut self, cause: Cause, probing: f64) {
            self.1 += probing;
            self.0.cut(cause, self.1, LATENCY);
        }

        /// Sends accepted requests until `is_done`, and returns how many.
        fn until(&mut self, is_done: impl Fn(&Controller) -> bool) -> usize {
            let send = |_: &usize| {
                self.1 += 1.0 / self.0.throughput(LATENCY);
                self.0.meter_mut().add(self.1, 1.0);
                self.0.advance(self.1, LATENCY);
                is_done(&self.0)
            };
            (1..10_000).find(send).expect("it happens in time")
        }
    }

    #[test]
    fn a_rest_is_three_times_longer_each_time_the_limit_is_found() {
        let mut run = Run::after(Cause::Concurrency(3));
        let rests = [(); 4].map(|()| {
            run.until(|it| it.speed().concurrency == Some(4));
            run.cut(Cause::Concurrency(3), 0.0);
            run.0.stage
        });
        assert_eq!(rests, [3, 9, 27, 32].map(Stage::Resting));
        assert_eq!(run.0.learned(), LearnedLimit::of_concurrency(3));
    }

    #[test]
    fn without_refusals_the_limit_is_soon_gone() {
        let mut run = Run::after(Cause::Unmeasured { rate: 10.0 });
        assert_eq!(run.0.learned(), LearnedLimit::default());
        assert!(run.until(Controller::is_unlimited) < 150);
    }

    #[test]
    fn the_rate_is_cut_to_just_under_the_average_between_two_refusals() {
        let mut run = Run::after(Cause::Unmeasured { rate: 10.0 });
        run.0.stage = Stage::Resting(100);
        run.0.burst = 100.0;
        run.until(|it| it.meter().accepted() == 101.0);
        run.cut(CHEAP, 10.0);
        assert!((run.0.speed().rate.unwrap() - 5.0 * TUNING.margin).abs() < 1e-9, "{:?}", run.0.speed());
        assert!(run.0.is_safe() && run.0.learned() == run.0.speed());
    }

    #[test]
    fn a_limit_with_a_penalty_is_tested_rarely() {
        let requests_until_test = |penalty| {
            let mut run = Run(Controller::new(8, Meter::new(0.0, false)), 0.0);
            run.0.restore(LearnedLimit { rate: Some(10.0), concurrency: None }, penalty);
            run.until(|it| it.speed().rate > Some(10.0))
        };
        assert_eq!([0.0, 30.0].map(requests_until_test), [24, 3000]);
    }

    #[test]
    fn overload_halves_the_concurrency_and_a_failed_test_only_takes_its_step_back() {
        let mut run = Run::after(Cause::Overload(8));
        assert_eq!(run.0.speed(), LearnedLimit::of_concurrency(4));
        run.until(|it| it.speed().concurrency == Some(5));
        run.cut(Cause::Overload(5), 0.0);
        assert_eq!(run.0.speed(), LearnedLimit::of_concurrency(4));
    }
}
