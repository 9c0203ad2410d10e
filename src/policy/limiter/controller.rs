//! Control: sets the rate and the concurrency.
//!
//! It goes round one cycle. A refusal cuts the speed to what the site was seen to accept. The speed then rests there,
//! for longer each time that the same limit is found. After the rest it climbs, until the next refusal or until no
//! limit is left. Time is counted in rounds, each just long enough to show whether one speed is accepted.

use std::collections::VecDeque;

use super::tuning::TUNING;
use crate::policy::snapshot::LearnedLimit;

/// What a stall found out about a limit.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    /// From the first refused request until the site accepted one again.
    pub began: f64,
    pub ended: f64,
    pub cause: Cause,
    /// The factor by which failures that have nothing to do with load made the count of accepted requests too low.
    pub undercount: f64,
    /// Another domain has just failed in the same way.
    pub is_contended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Some requests were refused, and they were accepted at this rate meanwhile.
    Rate(f64),
    /// Everything was refused for a while.
    Closed(Closure),
    /// Requests beyond this many at a time were refused.
    Concurrency(u32),
    /// Requests timed out with this many in flight.
    Overload(u32),
}

/// How a site showed that it was closed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closure {
    /// With a 429 or a 403, so it is a ban or a spent allowance.
    Deliberate,
    /// With `Retry-After` or the like, which sites also send for reasons other than our speed.
    Announced,
    /// With errors, which may be an outage.
    Errors,
}

/// The requests that were accepted since the last refusal, over time.
#[derive(Clone)]
struct Cycle {
    began: f64,
    accepted: f64,
    last_accepted_at: f64,
    /// The time and the count at the start of the latest rounds. The speed is constant between two of them.
    marks: VecDeque<(f64, f64)>,
}

impl Cycle {
    fn new(began: f64) -> Self {
        Self { began, accepted: 0.0, last_accepted_at: began, marks: [(began, 0.0)].into() }
    }

    fn mark(&mut self) {
        if self.marks.len() > TUNING.longest_rest as usize {
            self.marks.pop_front();
        }
        self.marks.push_back((self.last_accepted_at, self.accepted));
    }

    /// The rate of the last `count` accepted requests, if there were that many.
    fn recent_rate(&self, count: f64) -> Option<f64> {
        let (start, mut later) = (self.accepted - count, (self.last_accepted_at, self.accepted));
        for &(at, accepted) in self.marks.iter().rev() {
            if accepted <= start {
                let start_at = at + (later.0 - at) * (start - accepted) / (later.1 - accepted);
                return Some(count / (self.last_accepted_at - start_at)).filter(|rate| rate.is_finite());
            }
            later = (at, accepted);
        }
        None
    }

    /// The lowest rate at which a token bucket of size `burst` could have accepted these requests.
    fn refill_rate(&self, burst: f64) -> f64 {
        let rates =
            self.marks.iter().map(|(at, before)| (self.accepted - before - burst) / (self.last_accepted_at - at));
        rates.filter(|rate| rate.is_finite()).fold(0.0, f64::max)
    }
}

#[derive(Clone)]
pub struct Controller {
    max_concurrency: u32,
    speed: LearnedLimit,
    /// The speed that the last cut chose, if that cut measured a limit.
    limit: LearnedLimit,
    cycle: Cycle,
    /// The most requests that the site accepts at once after a pause.
    burst: f64,
    /// The seconds that a refusal costs, and how long the site was last closed.
    penalty: f64,
    last_closed_for: f64,
    /// A rate that the site has sustained, to fall back on when there is too little else to go by.
    sustained: f64,
    best_sustained: f64,
    /// The speed is a guess from the latest rate, which is too high if the site saves up unused allowance.
    is_guess: bool,
    guesses_left: u32,
    /// Fewer requests at a time were refused too, so there is a limit on the rate.
    needs_pacing: bool,
    is_shared: bool,
    /// Refusals at a speed that a limit would have allowed, since a speed last held for a whole rest.
    surprises: u32,
    has_climbed: bool,
    rest: u32,
    rounds_left: u32,
    step: f64,
    round_began: f64,
    round_replies: f64,
}

impl Controller {
    /// The site has accepted `accepted` requests between `since` and `now`, at full speed.
    pub fn new(max_concurrency: u32, since: f64, accepted: u32, now: f64) -> Self {
        Self {
            max_concurrency,
            speed: LearnedLimit::default(),
            limit: LearnedLimit::default(),
            cycle: Cycle { accepted: accepted.into(), last_accepted_at: now, ..Cycle::new(since) },
            burst: f64::INFINITY,
            penalty: 0.0,
            last_closed_for: 0.0,
            sustained: 0.0,
            best_sustained: 0.0,
            is_guess: false,
            guesses_left: 2,
            needs_pacing: false,
            is_shared: false,
            surprises: 0,
            has_climbed: false,
            rest: 1,
            rounds_left: 1,
            step: 1.0,
            round_began: now,
            round_replies: 0.0,
        }
    }

    /// Starts from a limit that an earlier run has learned.
    pub fn restore(&mut self, limit: LearnedLimit, penalty: f64) {
        (self.speed, self.limit, self.penalty, self.last_closed_for) = (limit, limit, penalty, penalty);
        (self.rest, self.rounds_left, self.step) = (TUNING.rest_growth, TUNING.rest_growth, TUNING.first_step);
    }

    pub fn speed(&self) -> LearnedLimit {
        self.speed
    }

    pub fn limit(&self) -> LearnedLimit {
        self.limit
    }

    pub fn penalty(&self) -> f64 {
        self.penalty
    }

    pub fn last_closed_for(&self) -> f64 {
        self.last_closed_for
    }

    pub fn is_unlimited(&self) -> bool {
        self.speed == LearnedLimit::default()
    }

    /// Whether the speed has been raised since the last cut.
    pub fn has_climbed(&self) -> bool {
        self.has_climbed
    }

    /// Forgets the requests so far, because the time until `now` says nothing about the site's rate.
    pub fn restart_cycle(&mut self, now: f64) {
        (self.cycle, self.round_began, self.round_replies) = (Cycle::new(now), now, 0.0);
    }

    pub fn on_accepted(&mut self, sent: f64) {
        self.cycle.accepted += 1.0;
        self.cycle.last_accepted_at = self.cycle.last_accepted_at.max(sent);
    }

    /// One refusal, as a share of the requests since the one before.
    pub fn refusal_share(&self) -> f64 {
        1.0 / self.cycle.accepted.max(TUNING.round)
    }

    pub fn surprises(&self) -> u32 {
        self.surprises
    }

    /// Whether other domains seem to use the same limit, so that refusals come whatever this one's speed. That stops
    /// being believable once the speed is far below one that was sustained.
    pub fn is_shared(&self) -> bool {
        self.is_shared && self.speed.rate.is_some_and(|rate| rate > self.best_sustained * TUNING.first_step)
    }

    /// Climbs quickly, because the cuts so far were for failures that load did not cause.
    pub fn search_again(&mut self) {
        (self.rest, self.rounds_left, self.step, self.penalty, self.surprises) = (1, 1, 1.0, 0.0, 0);
        self.is_shared = false;
        self.limit = LearnedLimit::default();
    }

    /// Counts a reply toward the round. At the end of a round that follows the rest, raises the speed.
    /// Refusals take longer to notice among other failures of their kind, so with `is_noisy` no round is short.
    pub fn advance(&mut self, now: f64, latency: f64, is_noisy: bool) {
        self.round_replies += 1.0;
        let length = self.round_length().max(if is_noisy { TUNING.round } else { 0.0 });
        if self.round_replies < length || now - self.round_began < TUNING.headroom * latency {
            return;
        }
        (self.round_began, self.round_replies) = (now, 0.0);
        self.cycle.mark();
        self.rounds_left = self.rounds_left.saturating_sub(1);
        if self.rounds_left == 0 && !self.is_unlimited() {
            self.climb(latency);
        } else if self.rounds_left == 0 && self.has_climbed {
            // Full speed has outlasted any allowance that the site could have saved, so the limit is gone.
            *self = Self::new(self.max_concurrency, self.cycle.began, self.cycle.accepted as u32, now);
        }
    }

    /// The replies in a round. Where refusals are costly, a round must outlast the burst allowance to prove anything.
    fn round_length(&self) -> f64 {
        let Some(rate) = self.speed.rate else {
            return if self.is_unlimited() && self.burst.is_finite() {
                self.burst.max(TUNING.round)
            } else {
                TUNING.round
            };
        };
        let length = self.burst.min(TUNING.headroom * self.penalty * rate);
        // A search doubles the rate each round, and can afford to overshoot: the refusal then measures the limit.
        let is_searching = (self.step == 1.0 || self.is_shared) && self.speed.concurrency.is_none();
        if is_searching {
            (length / if self.guesses_left > 0 { 2.0 } else { 1.0 }).max(2.0)
        } else {
            length.max(TUNING.round)
        }
    }

    fn climb(&mut self, latency: f64) {
        let LearnedLimit { rate, concurrency } = self.speed;
        // One more request at a time is tested at an even pace, or a rate limit would refuse it for arriving too soon.
        let rate = rate.unwrap_or(f64::from(concurrency.unwrap_or(1)) / latency) * (1.0 + self.step);
        let concurrency = concurrency.map(|count| count + ((f64::from(count) / TUNING.round) as u32).max(1));
        self.speed = LearnedLimit { rate: Some(rate), concurrency: concurrency.filter(|&n| n < self.max_concurrency) };
        if self.speed.concurrency.is_none() && rate * latency >= TUNING.headroom * f64::from(self.max_concurrency) {
            (self.speed.rate, self.rounds_left) = (None, TUNING.rest_growth);
        }
        if self.rest > 1 {
            self.surprises = 0;
        }
        (self.has_climbed, self.is_guess, self.step) =
            (true, false, (self.step * if self.is_shared { 1.0 + 2.0 * TUNING.first_step } else { 2.0 }).min(1.0));
    }

    /// Lowers the speed. Returns whether the refusal came at a speed that a limit would have allowed.
    pub fn cut(&mut self, refusal: Refusal, latency: f64) -> bool {
        let (before, is_first) = (self.limit, self.is_unlimited() && !self.has_climbed);
        let was_guess = self.is_guess;
        let is_surprise = !is_first && !self.has_climbed && !was_guess;
        self.surprises += u32::from(is_surprise);
        self.is_shared = refusal.is_contended && (self.is_shared || is_surprise);
        // After a pause, or at the start, the site accepted its whole burst allowance and then no more than its rate.
        let is_closed = matches!(refusal.cause, Cause::Closed(_));
        if is_first && self.burst.is_infinite() || is_closed && self.cycle.accepted >= TUNING.round {
            self.burst = self.burst.min(self.cycle.accepted.max(1.0));
        }
        // Without a known penalty the climb was quick, and may have ended far above a window's limit.
        let was_careful =
            self.has_climbed && (self.penalty * TUNING.headroom > refusal.ended - refusal.began || !is_closed);
        let is_measured = !is_closed || self.note_closure(&refusal, is_first);
        self.speed = self.choose_speed(&refusal, is_first, is_measured, was_careful);
        if is_measured {
            self.limit = self.speed;
        }
        let throughput = |speed: LearnedLimit| {
            let concurrency = speed.concurrency.unwrap_or(self.max_concurrency);
            speed.rate.unwrap_or(f64::INFINITY).min(f64::from(concurrency) / latency)
        };
        let change = throughput(self.speed) / throughput(before);
        let is_confirmed = !is_first && (1.0 / TUNING.headroom..TUNING.headroom).contains(&change);
        if was_careful && (is_confirmed || self.penalty > 0.0) {
            self.rest = (self.rest * TUNING.rest_growth).min(TUNING.longest_rest);
        } else if !is_confirmed && !was_guess || self.has_climbed && !was_careful || was_guess && is_closed {
            self.rest = 1;
        }
        self.step = if self.rest > 1 || was_guess && is_closed { TUNING.first_step } else { 1.0 };
        // A limit that others use too changes all the time, so it is followed in small steps with no long rests.
        if self.is_shared {
            (self.rest, self.step, self.penalty) = (1, TUNING.first_step, 0.0);
        }
        // A test is not worth a penalty until the margin under the limit has cost as much.
        let lost_rounds = self.penalty * self.speed.rate.unwrap_or(0.0) / self.round_length();
        let worthwhile = if self.rest > 1 { lost_rounds / (1.0 - TUNING.back_off) } else { 0.0 };
        self.rounds_left = self.rest.max((worthwhile as u32).min(TUNING.longest_rest));
        self.has_climbed = false;
        self.restart_cycle(refusal.ended);
        is_surprise
    }

    /// Sets the penalty after the site was closed. Returns whether that shows a limit: once may have been an outage.
    fn note_closure(&mut self, refusal: &Refusal, is_first: bool) -> bool {
        let (length, has_sample) = (refusal.ended - refusal.began, self.cycle.accepted >= TUNING.round);
        let is_repeat = self.last_closed_for > 0.0 || !is_first;
        let is_ban = refusal.cause == Cause::Closed(Closure::Deliberate) && (has_sample || is_repeat);
        self.penalty = match refusal.cause {
            _ if is_ban => length,
            Cause::Closed(Closure::Announced) if has_sample => length.min(self.last_closed_for.max(TUNING.moment)),
            _ => length.min(self.last_closed_for),
        };
        // The shortest wait that can be announced is the mark of a token bucket, which saves up allowance.
        if refusal.cause == Cause::Closed(Closure::Announced) && length < TUNING.headroom * TUNING.moment {
            self.guesses_left = 0;
        }
        self.last_closed_for = length;
        is_ban || is_repeat
    }

    fn choose_speed(
        &mut self,
        refusal: &Refusal,
        is_first: bool,
        is_measured: bool,
        was_careful: bool,
    ) -> LearnedLimit {
        let LearnedLimit { rate: refused_rate, concurrency } = self.speed;
        let was_guess = std::mem::take(&mut self.is_guess);
        // A limiter has no allowance left at a refusal, so it can sustain the average from one refusal to the next.
        let average = self.cycle.accepted.max(0.5) / (refusal.ended - self.cycle.began).max(f64::EPSILON);
        let measured = TUNING.margin * refusal.undercount * average.max(self.cycle.refill_rate(self.burst));
        let has_sample = self.cycle.accepted >= TUNING.round;
        let proven = if has_sample && !was_guess { measured } else { measured.max(self.sustained) };
        self.sustained = if has_sample && !is_first { proven } else { self.sustained / TUNING.headroom };
        self.best_sustained = self.best_sustained.max(self.sustained);
        let rate = match refusal.cause {
            // The others' load makes one refusal a poor measure, so the cut is by a fixed share.
            _ if self.is_shared && refused_rate.is_some() => {
                proven.max(refused_rate.unwrap_or(0.0) / TUNING.headroom) * TUNING.back_off
            }
            Cause::Overload(in_flight) => {
                let accepted_before = self.limit.concurrency.filter(|_| self.has_climbed).unwrap_or(1);
                return LearnedLimit::of_concurrency(accepted_before.clamp(in_flight / 2, in_flight - 1));
            }
            Cause::Concurrency(count) if !self.needs_pacing || self.has_climbed && self.guesses_left > 0 => {
                (self.is_guess, self.penalty) = (refused_rate.is_some(), 0.0);
                let rate = refused_rate.filter(|_| self.needs_pacing).map(|rate| rate.min(TUNING.headroom * proven));
                return LearnedLimit { rate, concurrency: Some(count) };
            }
            Cause::Rate(rate) if is_first => TUNING.margin * refusal.undercount * rate,
            _ if !is_measured && !has_sample => return self.speed,
            _ if !is_measured => proven.max(TUNING.round / TUNING.moment),
            _ if was_careful && self.guesses_left > 0 => {
                // A window does not save the allowance that a slow climb left unused, so the latest rate is tried.
                let recent = self.cycle.recent_rate(self.burst.max(TUNING.round)).unwrap_or(0.0);
                let guess = TUNING.back_off * refusal.undercount * recent;
                self.is_guess = guess > proven;
                guess.max(proven)
            }
            _ => {
                let was_concurrency = concurrency.is_some() && !self.has_climbed;
                self.needs_pacing |= was_concurrency;
                if was_guess && !was_concurrency {
                    self.guesses_left =
                        if self.penalty > 0.0 && has_sample { 0 } else { self.guesses_left.saturating_sub(1) };
                }
                proven
            }
        };
        LearnedLimit {
            rate: Some(rate.min(TUNING.margin * refused_rate.unwrap_or(f64::INFINITY)).max(TUNING.lowest_rate)),
            concurrency: None,
        }
    }
}
