//! One domain's circuit breaker. It counts first attempts only, so the retries of a few broken pages never open it.

use std::time::Duration;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use super::Time;

/// This many failures in a row open the circuit, however healthy the past.
pub const STREAK: u32 = 10;
const STREAK_IF_NEVER_REPLIED: u32 = 3;
/// After this many in a row, no more requests are in flight than would complete the streak.
const WARY_STREAK: u32 = 4;
/// The threshold for a domain whose share of failures is explained.
const RANDOM_THRESHOLD: f64 = 0.8;
const SLICES: usize = 10;

#[derive(Clone, Debug)]
pub struct BreakerRules {
    pub threshold: f64,
    /// False when the user chose the threshold or a fixed pause, which then hold whatever the failures are.
    pub excuses_random: bool,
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
pub enum Sign {
    Alive,
    Down,
    /// A 401, or a 403 with no other proxy left.
    Denied,
    /// A 429, or a 403 that another proxy may not get.
    Neither,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Circuit {
    #[default]
    Closed,
    Open(Pause),
    /// `--max-wait` ran out: URLs are dead-lettered unsent, but for a probe at this time.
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
    pub circuit: Circuit,
    /// When the circuit last opened or closed. Requests sent before then say nothing of the present.
    pub changed_at: Time,
    pub replied: bool,
    /// It has given an answer other than 401 and 403.
    pub proven: bool,
    /// Its failures are being paced, or have proved to be random.
    pub share_is_explained: bool,
    down_streak: u32,
    denied_streak: u32,
    /// First attempts and their failures in each tenth of the window, as a ring.
    slices: [(u32, u32); SLICES],
    newest_slice: u64,
}

impl Breaker {
    pub fn is_closed(&self) -> bool {
        self.circuit == Circuit::Closed
    }

    /// How many requests may be in flight while a streak of failures builds.
    pub fn room(&self) -> u32 {
        if self.down_streak >= WARY_STREAK { STREAK.saturating_sub(self.down_streak).max(1) } else { u32::MAX }
    }

    pub fn max_wait(&self, rules: &BreakerRules) -> Duration {
        if self.proven { rules.max_wait } else { rules.max_wait_unproven }
    }

    /// Counts an ordinary attempt, which may open the circuit.
    pub fn count(&mut self, rules: &BreakerRules, now: Time, sent_at: Time, sign: Sign, first_attempt: bool) {
        if !self.is_closed() || sent_at < self.changed_at {
            return;
        }
        if sign == Sign::Alive {
            self.denied_streak = 0;
        }
        match sign {
            Sign::Neither => return,
            _ if !first_attempt => return,
            Sign::Down => self.down_streak += 1,
            Sign::Denied => {
                self.down_streak = 0;
                self.denied_streak += 1;
            }
            Sign::Alive => self.down_streak = 0,
        }
        let (attempts, failures) = self.tally(rules, now, sign == Sign::Down);
        let excused = self.share_is_explained && rules.excuses_random;
        let threshold = if excused { RANDOM_THRESHOLD } else { rules.threshold };
        let too_many = attempts >= rules.min_requests && f64::from(failures) > threshold * f64::from(attempts);
        let streak = if self.replied { STREAK } else { STREAK_IF_NEVER_REPLIED };
        if too_many || self.down_streak >= streak || self.denied_streak >= STREAK {
            self.changed_at = now;
            self.pause(rules, now, rules.first_pause, rules.first_pause, now + self.max_wait(rules));
        }
    }

    pub fn probe_failed(&mut self, rules: &BreakerRules, now: Time, rng: &mut impl Rng) {
        let Circuit::Open(pause) = self.circuit else { return self.give_up(rules, now) };
        let length = pause.length.mul_f64(1.5).min(rules.longest_pause);
        let wait = length.mul_f64(rng.random_range(0.8..=1.0)).max(rules.first_pause);
        self.pause(rules, now, length, wait, pause.give_up_at);
    }

    /// Closes the circuit, with a clean window.
    pub fn close(&mut self, now: Time) {
        let Self { replied, proven, share_is_explained, .. } = *self;
        *self = Self { changed_at: now, replied, proven, share_is_explained, ..Self::default() };
    }

    pub fn give_up(&mut self, rules: &BreakerRules, now: Time) {
        self.circuit = Circuit::GivenUp { probe_at: now + rules.longest_pause };
    }

    /// Keeps `span` from counting toward `--max-wait`.
    pub fn excuse(&mut self, span: Duration) {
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

    /// Adds an attempt to the window, and returns the window's attempts and failures.
    fn tally(&mut self, rules: &BreakerRules, now: Time, failed: bool) -> (u32, u32) {
        let slice = (now.as_secs_f64() / rules.window.as_secs_f64() * SLICES as f64) as u64;
        for expired in (self.newest_slice..slice).take(SLICES) {
            self.slices[(expired as usize + 1) % SLICES] = (0, 0);
        }
        self.newest_slice = slice;
        let (attempts, failures) = &mut self.slices[slice as usize % SLICES];
        *attempts += 1;
        *failures += u32::from(failed);
        self.slices.iter().fold((0, 0), |sum, slice| (sum.0 + slice.0, sum.1 + slice.1))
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
            excuses_random: true,
            window: SECOND * 300,
            min_requests: 20,
            first_pause: SECOND,
            longest_pause: SECOND * 600,
            max_wait: SECOND * 900,
            max_wait_unproven: SECOND * 60,
        }
    }

    /// Feeds first attempts (`.` alive, `x` down, `d` denied) and says whether the circuit is then open.
    fn opens(breaker: &mut Breaker, at: u32, signs: &str) -> bool {
        for sign in signs.chars() {
            let sign = [Sign::Alive, Sign::Down, Sign::Denied][".xd".find(sign).unwrap()];
            breaker.count(&rules(), SECOND * at, SECOND * at, sign, true);
        }
        !breaker.is_closed()
    }

    fn proven() -> Breaker {
        Breaker { replied: true, proven: true, ..Breaker::default() }
    }

    #[test]
    fn it_opens_above_the_threshold_given_enough_requests() {
        assert!(!opens(&mut proven(), 0, "x.x.x.x.x.x.x.x.x.x"));
        assert!(!opens(&mut proven(), 0, "x.x.x.x.x.x........."));
        assert!(opens(&mut proven(), 0, "x.x.x.x.x.x.x......."));
    }

    #[test]
    fn old_failures_leave_the_window() {
        let mut breaker = proven();
        opens(&mut breaker, 0, "x.x.x.x.x.x.x.x.");
        assert!(!opens(&mut breaker, 301, "x.x.x.x............."));
    }

    #[test]
    fn a_streak_opens_it_whatever_the_past() {
        for sign in ["x", "d"] {
            let mut breaker = proven();
            assert!(!opens(&mut breaker, 0, &(".".repeat(1000) + &sign.repeat(9))));
            assert!(opens(&mut breaker, 0, sign));
        }
        assert!(opens(&mut Breaker::default(), 0, "xxx"));
    }

    #[test]
    fn retries_never_open_it() {
        let mut breaker = proven();
        (0..100).for_each(|_| breaker.count(&rules(), SECOND, SECOND, Sign::Down, false));
        assert!(breaker.is_closed());
    }

    #[test]
    fn pauses_grow_by_half_and_the_last_probe_is_at_max_wait() {
        let (mut breaker, mut rng) = (Breaker::default(), SmallRng::seed_from_u64(1));
        opens(&mut breaker, 0, "xxx");
        let (mut now, mut nominal) = (Time::ZERO, 1.0);
        while let Circuit::Open(pause) = breaker.circuit {
            let wait = (pause.probe_at - now).as_secs_f64();
            assert!(wait <= nominal && (wait >= nominal * 0.8 || pause.probe_at == SECOND * 60), "{wait}");
            (now, nominal) = (pause.probe_at, nominal * 1.5);
            breaker.probe_failed(&rules(), now, &mut rng);
        }
        assert_eq!(breaker.circuit, Circuit::GivenUp { probe_at: SECOND * 660 });
    }
}
