//! One domain's circuit breaker. It counts first attempts only, so the retries of a few broken pages never open it.

use std::time::Duration;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use super::Time;

/// This many failures in a row open the circuit, however healthy the domain was before.
const STREAK: u32 = 10;
const STREAK_IF_NEVER_REPLIED: u32 = 3;
/// After this many failures in a row, no more requests are in flight than would complete the streak.
const CAUTIOUS_STREAK: u32 = 4;
/// The window is kept as this many slices of time.
const SLICES: usize = 10;

#[derive(Clone, Debug)]
pub struct BreakerRules {
    pub threshold: f64,
    /// The user chose the threshold or a fixed pause, so the rule holds whatever causes the failures.
    pub classic: bool,
    pub window: Duration,
    pub min_requests: u32,
    pub first_pause: Duration,
    pub longest_pause: Duration,
    pub max_wait: Duration,
    /// For a domain that has never replied, or only with 401 and 403.
    pub max_wait_unproven: Duration,
}

/// What an attempt says about its domain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Alive,
    Down,
    /// A 401, or a 403 with no other proxy left to try.
    Denied,
    /// A 429 or the like. The domain is up, but it gave no page.
    Throttled,
    /// A 403 that another proxy may not get.
    Unclear,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Circuit {
    #[default]
    Closed,
    Open(Pause),
    /// `--max-wait` ran out: URLs become dead letters without a request, except for one probe at this time.
    GivenUp {
        probe_at: Time,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub length: Duration,
    pub probe_at: Time,
    pub give_up_at: Time,
}

impl Pause {
    pub fn shifted(self, shift: impl Fn(Time) -> Time) -> Self {
        Self { probe_at: shift(self.probe_at), give_up_at: shift(self.give_up_at), ..self }
    }
}

#[derive(Default)]
pub struct Breaker {
    circuit: Circuit,
    /// When the circuit last opened or closed. Requests that were sent before then are not counted.
    changed_at: Time,
    down_streak: u32,
    denied_streak: u32,
    /// The attempts and the failures in each slice of the window, as a ring.
    slices: [(u32, u32); SLICES],
    newest_slice: u64,
}

impl Breaker {
    pub fn circuit(&self) -> Circuit {
        self.circuit
    }

    pub fn is_closed(&self) -> bool {
        self.circuit == Circuit::Closed
    }

    pub fn changed_at(&self) -> Time {
        self.changed_at
    }

    /// How many requests may be in flight while a streak of failures builds.
    pub fn max_in_flight(&self) -> u32 {
        if self.down_streak >= CAUTIOUS_STREAK { STREAK.saturating_sub(self.down_streak).max(1) } else { u32::MAX }
    }

    /// Counts an attempt that was made while the circuit was closed.
    pub fn count(&mut self, rules: &BreakerRules, now: Time, sent_at: Time, signal: Signal, first_attempt: bool) {
        if !self.is_closed() || sent_at < self.changed_at {
            return;
        }
        if signal == Signal::Alive {
            self.denied_streak = 0;
        }
        match signal {
            Signal::Throttled | Signal::Unclear => return,
            _ if !first_attempt => return,
            Signal::Down => self.down_streak = self.down_streak.saturating_add(1),
            Signal::Denied => {
                self.down_streak = 0;
                self.denied_streak = self.denied_streak.saturating_add(1);
            }
            Signal::Alive => self.down_streak = 0,
        }
        self.add_to_window(rules, now, signal == Signal::Down);
    }

    /// Whether enough attempts in a row have failed to open the circuit.
    pub fn has_streak(&self, has_replied: bool) -> bool {
        self.down_streak >= if has_replied { STREAK } else { STREAK_IF_NEVER_REPLIED } || self.denied_streak >= STREAK
    }

    /// Whether the share of failures in the window is above the threshold.
    pub fn is_over_threshold(&self, rules: &BreakerRules) -> bool {
        let (attempts, failures) = self.slices.iter().fold((0, 0), |sum, slice| (sum.0 + slice.0, sum.1 + slice.1));
        attempts >= rules.min_requests && f64::from(failures) > rules.threshold * f64::from(attempts)
    }

    pub fn open(&mut self, rules: &BreakerRules, now: Time, give_up_at: Time) {
        self.changed_at = now;
        self.pause(rules, now, rules.first_pause, rules.first_pause, give_up_at);
    }

    /// Opens the circuit as another scheduler left it.
    pub fn restore(&mut self, now: Time, pause: Pause) {
        self.circuit = Circuit::Open(pause);
        self.changed_at = now;
    }

    pub fn probe_failed(&mut self, rules: &BreakerRules, now: Time, rng: &mut impl Rng) {
        let Circuit::Open(pause) = self.circuit else { return self.give_up(rules, now) };
        let length = pause.length.mul_f64(1.5).min(rules.longest_pause);
        let wait = length.mul_f64(rng.random_range(0.8..=1.0)).max(rules.first_pause);
        self.pause(rules, now, length, wait, pause.give_up_at);
    }

    /// Closes the circuit, with an empty window.
    pub fn close(&mut self, now: Time) {
        *self = Self { changed_at: now, ..Self::default() };
    }

    pub fn give_up(&mut self, rules: &BreakerRules, now: Time) {
        if self.is_closed() {
            self.changed_at = now;
        }
        self.circuit = Circuit::GivenUp { probe_at: now + rules.longest_pause };
    }

    /// Keeps `span` from counting toward `--max-wait`.
    pub fn extend_max_wait(&mut self, span: Duration) {
        if let Circuit::Open(pause) = &mut self.circuit {
            pause.give_up_at += span;
        }
    }

    fn pause(&mut self, rules: &BreakerRules, now: Time, length: Duration, wait: Duration, give_up_at: Time) {
        if now >= give_up_at {
            return self.give_up(rules, now);
        }
        // The last probe is brought forward to the end of the wait, unless the pause is a fixed one.
        let fixed = rules.first_pause == rules.longest_pause;
        let probe_at = if fixed { now + wait } else { give_up_at.min(now + wait) };
        self.circuit = Circuit::Open(Pause { length, probe_at, give_up_at });
    }

    fn add_to_window(&mut self, rules: &BreakerRules, now: Time, failed: bool) {
        let slice = (now.as_secs_f64() / rules.window.as_secs_f64() * SLICES as f64) as u64;
        for expired in (self.newest_slice..slice).take(SLICES) {
            self.slices[(expired as usize + 1) % SLICES] = (0, 0);
        }
        self.newest_slice = slice;
        let (attempts, failures) = &mut self.slices[slice as usize % SLICES];
        *attempts += 1;
        *failures += u32::from(failed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{SeedableRng, rngs::SmallRng};

    const SECOND: Duration = Duration::from_secs(1);

    fn rules() -> BreakerRules {
        BreakerRules {
            threshold: 0.3,
            classic: true,
            window: SECOND * 300,
            min_requests: 20,
            first_pause: SECOND,
            longest_pause: SECOND * 600,
            max_wait: SECOND * 900,
            max_wait_unproven: SECOND * 60,
        }
    }

    /// Counts first attempts (`.` alive, `x` down, `d` denied), and says whether the classic rule then holds.
    fn opens(breaker: &mut Breaker, at: u32, signals: &str) -> bool {
        for signal in signals.chars() {
            let signal = [Signal::Alive, Signal::Down, Signal::Denied][".xd".find(signal).unwrap()];
            breaker.count(&rules(), SECOND * at, SECOND * at, signal, true);
        }
        breaker.has_streak(true) || breaker.is_over_threshold(&rules())
    }

    #[test]
    fn it_opens_above_the_threshold_given_enough_requests() {
        assert!(!opens(&mut Breaker::default(), 0, "x.x.x.x.x.x.x.x.x.x"));
        assert!(!opens(&mut Breaker::default(), 0, "x.x.x.x.x.x........."));
        assert!(opens(&mut Breaker::default(), 0, "x.x.x.x.x.x.x......."));
    }

    #[test]
    fn old_failures_leave_the_window() {
        let mut breaker = Breaker::default();
        opens(&mut breaker, 0, "x.x.x.x.x.x.x.x.");
        assert!(!opens(&mut breaker, 301, "x.x.x.x............."));
    }

    #[test]
    fn a_streak_opens_it_whatever_the_past() {
        for signal in ["x", "d"] {
            let mut breaker = Breaker::default();
            assert!(!opens(&mut breaker, 0, &(".".repeat(1000) + &signal.repeat(9))));
            assert!(opens(&mut breaker, 0, signal));
        }
        let mut breaker = Breaker::default();
        assert!(!opens(&mut breaker, 0, "xxx") && breaker.has_streak(false));
    }

    #[test]
    fn retries_never_open_it() {
        let mut breaker = Breaker::default();
        (0..100).for_each(|_| breaker.count(&rules(), SECOND, SECOND, Signal::Down, false));
        assert!(!opens(&mut breaker, 1, ""));
    }

    #[test]
    fn pauses_grow_by_half_and_the_last_probe_is_at_max_wait() {
        let mut breaker = Breaker::default();
        let mut rng = SmallRng::seed_from_u64(1);
        breaker.open(&rules(), Time::ZERO, SECOND * 60);
        let mut now = Time::ZERO;
        let mut nominal = 1.0;
        while let Circuit::Open(pause) = breaker.circuit {
            let wait = (pause.probe_at - now).as_secs_f64();
            assert!(wait <= nominal && (wait >= nominal * 0.8 || pause.probe_at == SECOND * 60), "{wait}");
            now = pause.probe_at;
            nominal *= 1.5;
            breaker.probe_failed(&rules(), now, &mut rng);
        }
        assert_eq!(breaker.circuit, Circuit::GivenUp { probe_at: SECOND * 660 });
    }
}
