//! Detection: notices when one kind of failure rises above its noise, the share that the site shows at any speed.
//!
//! The test is a cumulative sum (CUSUM). Each failure adds to a score, each other reply takes a little away, and the
//! score never falls below zero. A high score is an alarm.

use super::tuning::TUNING;

/// Failures among replies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FailureCount {
    pub failed: f64,
    pub seen: f64,
}

impl FailureCount {
    pub fn add(&mut self, failed: bool) {
        self.failed += f64::from(failed);
        self.seen += 1.0;
    }

    pub fn share(self) -> f64 {
        self.failed / self.seen.max(1.0)
    }

    /// Failures for each success. Half a reply of each sort keeps the odds of a small sample finite.
    pub fn odds(self) -> f64 {
        (self.failed + 0.5) / (self.seen - self.failed + 0.5)
    }

    /// Whether the failures reach this share, and are enough for an alarm.
    pub fn is_at_least(self, share: f64) -> bool {
        self.share() >= share && self.evidence(TUNING.noise_floor) >= TUNING.certainty
    }

    /// The log likelihood ratio that these failures come at raised odds, instead of at the share `noise`.
    pub fn evidence(self, noise: f64) -> f64 {
        self.failed * TUNING.odds.ln() - self.seen * (1.0 + (TUNING.odds - 1.0) * noise).ln()
    }
}

/// A run of failures that the noise does not explain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Alarm {
    /// When the first of them was sent.
    pub began: f64,
    /// The replies since then.
    pub count: FailureCount,
}

/// How likely a failure is to be a refusal, before the detector has seen it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suspicion {
    /// No limit is known to cause such failures.
    Low,
    /// A limit is known, but the speed should be under it.
    Medium,
    /// The speed may be over a known limit, or the site has asked for a wait. One failure is enough.
    High,
    /// One failure is enough, even on a noisy site.
    Certain,
}

#[derive(Default)]
pub struct Detector {
    background: FailureCount,
    /// The replies since the score was last zero. The score is their evidence.
    run: Alarm,
    replies_since_failure: f64,
}

impl Detector {
    pub fn noise(&self) -> f64 {
        // A single failure proves nothing.
        let share = if self.background.failed > 1.5 { self.background.share() } else { 0.0 };
        share.clamp(TUNING.noise_floor, 1.0 - TUNING.noise_floor)
    }

    pub fn is_noisy(&self) -> bool {
        self.noise() > TUNING.noise_floor
    }

    /// Whether any failure has been put down to noise.
    pub fn has_seen_noise(&self) -> bool {
        self.background.failed > 0.5
    }

    /// Whether no failure is under suspicion.
    pub fn is_quiet(&self) -> bool {
        self.run.count.failed == 0.0
    }

    /// Whether the score is far from an alarm.
    pub fn is_calm(&self) -> bool {
        self.score() < TUNING.certainty / TUNING.odds
    }

    /// Whether nearly all requests fail anyway, so that a limit would not show.
    pub fn is_blind(&self) -> bool {
        self.noise() > TUNING.dense
    }

    fn score(&self) -> f64 {
        self.run.count.evidence(self.noise())
    }

    pub fn set_background(&mut self, background: FailureCount) {
        *self = Self { background, ..Self::default() };
    }

    /// Adds replies to the background, in which old replies count less and less.
    pub fn learn(&mut self, sample: FailureCount) {
        let FailureCount { failed, seen } = self.background;
        let keep = (TUNING.memory as f64 / (seen + sample.seen)).min(1.0);
        self.background = FailureCount { failed: (failed + sample.failed) * keep, seen: (seen + sample.seen) * keep };
    }

    /// Weighs the reply to a request that was `sent` at that time.
    pub fn observe(&mut self, sent: f64, failed: bool, suspicion: Suspicion) -> Option<Alarm> {
        self.replies_since_failure = if failed { 0.0 } else { self.replies_since_failure + 1.0 };
        // So long a run without a failure would be very unlikely if the noise were still as high as it was.
        if -self.replies_since_failure * (1.0 - self.noise()).ln() > TUNING.certainty {
            self.background.failed *= TUNING.noise_decay;
            self.replies_since_failure = 0.0;
        }
        if self.is_quiet() {
            self.run.began = sent;
        }
        self.run.count.add(failed);
        let threshold = match suspicion {
            Suspicion::Certain => 0.0,
            Suspicion::High if !self.is_noisy() => 0.0,
            Suspicion::Medium if !self.is_noisy() => TUNING.certainty_at_limit,
            Suspicion::High => TUNING.certainty_in_noisy_climb,
            _ => TUNING.certainty,
        };
        let score = self.score();
        if score <= 0.0 {
            let run = std::mem::take(&mut self.run);
            // At a speed that may be too high, refusals would be learned as noise bit by bit.
            if suspicion != Suspicion::High {
                self.learn(run.count);
            }
        }
        (failed && score > threshold).then(|| std::mem::take(&mut self.run))
    }

    pub fn forget_run(&mut self) {
        self.run = Alarm::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows the detector replies (`x` for a failure), and returns the place of the one that raises an alarm.
    fn first_alarm(detector: &mut Detector, replies: &str, suspicion: Suspicion) -> Option<usize> {
        replies.chars().position(|reply| detector.observe(0.0, reply == 'x', suspicion).is_some())
    }

    #[test]
    fn the_more_a_refusal_is_expected_the_fewer_failures_raise_an_alarm() {
        let alarms = [Suspicion::Low, Suspicion::Medium, Suspicion::High]
            .map(|suspicion| first_alarm(&mut Detector::default(), "..xxxxxxxx", suspicion));
        assert_eq!(alarms, [Some(7), Some(4), Some(2)]);
    }

    #[test]
    fn rare_failures_raise_no_alarm_and_become_noise() {
        let mut detector = Detector::default();
        assert_eq!(first_alarm(&mut detector, &format!("x{}", ".".repeat(59)).repeat(20), Suspicion::Low), None);
        assert!((0.012..0.022).contains(&detector.noise()), "{}", detector.noise());
    }

    #[test]
    fn known_noise_raises_no_alarm_but_a_limit_on_top_of_it_does() {
        let mut detector = Detector::default();
        detector.set_background(FailureCount { failed: 30.0, seen: 100.0 });
        assert_eq!(first_alarm(&mut detector, &"x.xx......".repeat(50), Suspicion::High), None);
        assert_eq!(first_alarm(&mut detector, &"x".repeat(20), Suspicion::High), Some(6));
    }

    #[test]
    fn noise_that_has_stopped_is_forgotten() {
        let mut detector = Detector::default();
        detector.set_background(FailureCount { failed: 128.0, seen: 256.0 });
        first_alarm(&mut detector, &".".repeat(400), Suspicion::Low);
        assert!(detector.noise() < 0.02, "{}", detector.noise());
    }
}
