//! Detection: notices when one kind of failure rises above the share that the site shows at any speed.
//!
//! The test is a cumulative sum (CUSUM). Each failure adds to a score, each other reply takes a little away, and the
//! score never falls below zero. A high score is an alarm.

use super::tuning::TUNING;
use super::{Kind, Reply};
use crate::policy::class::Class;

/// A run of failures that the background share does not explain.
#[derive(Clone, Copy, Debug)]
pub struct Alarm {
    pub kind: Kind,
    /// The failure with which the run began.
    pub first: Reply,
    /// The share of replies that have failed since then.
    pub share: f64,
}

/// Failures among replies.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub failed: f64,
    pub seen: f64,
}

impl Count {
    pub fn add(&mut self, failed: bool) {
        self.failed += f64::from(failed);
        self.seen += 1.0;
    }
}

/// Watches one kind of failure.
pub struct Detector {
    kind: Kind,
    /// Retries are watched apart from first attempts, because they fail more often on broken pages.
    of_retries: bool,
    background: Count,
    score: f64,
    /// The replies since the score was last zero, and the first failure among them.
    undecided: Count,
    first: Option<Reply>,
    /// Replies that may yet become part of the background.
    unlearned: Count,
    /// Replies since the last failure.
    clean_run: f64,
    load_related: bool,
}

impl Detector {
    pub fn new(kind: Kind, of_retries: bool) -> Self {
        let (background, undecided, unlearned) = Default::default();
        Self {
            kind,
            of_retries,
            background,
            score: 0.0,
            undecided,
            unlearned,
            first: None,
            clean_run: 0.0,
            load_related: false,
        }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn is_of_retries(&self) -> bool {
        self.of_retries
    }

    /// The share of requests that fail in this way however slowly they are sent.
    pub fn noise(&self) -> f64 {
        // One failure proves nothing.
        let share = if self.background.failed > 1.5 { self.background.failed / self.background.seen } else { 0.0 };
        share.clamp(TUNING.noise_floor, TUNING.noise_cap)
    }

    pub fn is_noisy(&self) -> bool {
        self.noise() > TUNING.noise_floor
    }

    /// Whether the latest replies give no reason to suspect a limit.
    pub fn is_quiet(&self) -> bool {
        self.first.is_none()
    }

    /// Whether slowing down or waiting has been seen to stop these failures.
    pub fn is_load_related(&self) -> bool {
        self.load_related
    }

    pub fn set_load_related(&mut self, load_related: bool) {
        self.load_related = load_related;
    }

    /// Replaces the background with a share that load is known not to cause, as if measured over one round.
    pub fn set_noise(&mut self, share: f64) {
        let share = share.max(2.0 * TUNING.noise_floor);
        let seen = TUNING.round.max(2.0 / share);
        self.background = Count { failed: share * seen, seen };
        self.reset();
    }

    /// Takes the count of a trial. If nothing failed in it, what was taken for background was load too.
    pub fn learn_from_trial(&mut self, sample: Count) {
        if sample.failed == 0.0 {
            self.background = sample;
        } else if self.is_noisy() {
            self.learn(sample);
        }
    }

    fn learn(&mut self, sample: Count) {
        let keep = (TUNING.memory as f64 / (self.background.seen + sample.seen)).min(1.0);
        self.background.failed = (self.background.failed + sample.failed) * keep;
        self.background.seen = (self.background.seen + sample.seen) * keep;
    }

    /// Whether the reply is of the sort that this detector watches: a first attempt, or a retry.
    pub fn watches(&self, reply: &Reply) -> bool {
        reply.is_retry == self.of_retries
    }

    /// Weighs a reply. With `learn`, failures that raise no alarm become part of the background.
    pub fn observe(&mut self, reply: &Reply, learn: bool) {
        let (failed, noise) = (reply.failure == Some(self.kind), self.noise());
        let evidence = f64::from(failed) * TUNING.odds.ln() - (1.0 + (TUNING.odds - 1.0) * noise).ln();
        self.score = (self.score + evidence).max(0.0);
        self.undecided.add(failed);
        if failed {
            self.first.get_or_insert(*reply);
        }
        self.unlearned.add(failed);
        // A background that was first estimated too low keeps the score up, so a long run is learned meanwhile.
        if self.score == 0.0 || self.is_noisy() && self.unlearned.seen >= TUNING.odds * TUNING.round {
            let sample = std::mem::take(&mut self.unlearned);
            if learn {
                self.learn(sample);
            }
        }
        if self.score == 0.0 {
            self.reset();
        }
        // A clean run that the background share makes very unlikely shows that the share has fallen.
        self.clean_run = if failed { 0.0 } else { self.clean_run + 1.0 };
        if -self.clean_run * (1.0 - noise).ln() > 2.0 * TUNING.certainty {
            self.background.failed /= 2.0;
            self.clean_run = 0.0;
        }
    }

    /// Call this after a failure. `is_expected` says that a refusal would be no surprise now, so that one is enough.
    pub fn take_alarm(&mut self, is_expected: bool) -> Option<Alarm> {
        let means_refusal = (self.load_related || self.kind.class == Class::RateLimited) && !self.is_noisy();
        let threshold = match (means_refusal, is_expected) {
            (true, true) => 0.0,
            (true, false) => TUNING.certainty / 2.0,
            // The background is only an estimate, which would otherwise raise many false alarms.
            (false, _) if self.is_noisy() && self.noise() < 0.5 => TUNING.certainty * 2.0,
            (false, _) => TUNING.certainty,
        };
        let first = self.first.filter(|_| self.score > threshold)?;
        let share = self.undecided.failed / self.undecided.seen;
        self.reset();
        Some(Alarm { kind: self.kind, first, share })
    }

    pub fn reset(&mut self) {
        (self.score, self.undecided, self.first) = (0.0, Count::default(), None);
        self.unlearned = Count::default();
    }
}
