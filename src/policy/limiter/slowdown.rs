//! The second step of diagnosis: run slower than the site was seen to accept, and count the failures that remain.
//!
//! Their share is the site's noise. If it is far below the share that raised the alarm, load caused the alarm.

use super::detector::FailureCount;
use super::tuning::TUNING;
use crate::policy::snapshot::LearnedLimit;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Load,
    Noise,
    /// Everything fails, so the speed is still far too high, or the site has closed.
    StillRefused,
}

pub struct Slowdown {
    pub speed: LearnedLimit,
    /// The replies at this speed.
    pub count: FailureCount,
    before: FailureCount,
    /// Nothing has shown that a run of failures may come from broken pages.
    may_be_refused: bool,
    failures_in_a_row: f64,
    /// All replies, including those that say nothing about the alarm.
    replies: usize,
    is_halved: bool,
}

impl Slowdown {
    /// `before` counts the failures that raised the alarm.
    pub fn new(speed: LearnedLimit, before: FailureCount, may_be_refused: bool) -> Self {
        Self {
            speed,
            count: FailureCount::default(),
            before,
            may_be_refused,
            failures_in_a_row: 0.0,
            replies: 0,
            is_halved: false,
        }
    }

    /// Takes whether a reply failed, or `None` if it says nothing. Returns the finding once there is one.
    pub fn on_reply(&mut self, failed: Option<bool>) -> Option<Finding> {
        self.replies += 1;
        if let Some(failed) = failed {
            self.count.add(failed);
            self.failures_in_a_row = if failed { self.failures_in_a_row + 1.0 } else { 0.0 };
        }
        // Without the slowdown, this many would have failed. Each real failure calls for a longer look.
        let expected = self.count.seen * self.before.share();
        let has_stopped = expected >= TUNING.round + 2.0 * self.count.failed;
        let was_dense = self.before.is_at_least(TUNING.dense);
        let enough = if was_dense { TUNING.refusals_in_a_row + 1.0 } else { TUNING.round };
        let is_measured = self.count.failed >= enough || self.failures_in_a_row >= TUNING.refusals_in_a_row;
        if !has_stopped && !is_measured && self.replies < TUNING.memory {
            return None;
        }
        // Pages that have proved to be broken may be most of the list, and a small sample of those can look better.
        let is_high = self.count.share() >= if self.may_be_refused { 1.0 - TUNING.sparse } else { TUNING.sparse };
        let has_fallen = has_stopped || was_dense || self.count.odds() * TUNING.fallen_odds <= self.before.odds();
        let is_all = self.failures_in_a_row >= TUNING.refusals_in_a_row;
        if self.may_be_refused && (is_all || is_high) {
            return Some(Finding::StillRefused);
        }
        // So many failures may be noise together with refusals. Half the speed tells them apart, where that is quick.
        let was_quick = self.speed.rate.is_some_and(|rate| self.count.seen / rate < TUNING.moment);
        if self.may_be_refused && was_quick && !self.is_halved && self.count.share() >= TUNING.sparse {
            *self = Self { is_halved: true, ..Self::new(self.speed.with_rate_times(0.5), self.before, true) };
            return None;
        }
        Some(if has_fallen && !is_high { Finding::Load } else { Finding::Noise })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The finding after an alarm with `failed` of `seen` failures, and how many replies it took.
    fn finding(failed: f64, seen: f64, may_be_refused: bool, fails: impl Fn(usize) -> bool) -> (Finding, usize) {
        let mut slowdown = Slowdown::new(LearnedLimit::default(), FailureCount { failed, seen }, may_be_refused);
        (1..).find_map(|number| Some((slowdown.on_reply(Some(fails(number)))?, number))).unwrap()
    }

    #[test]
    fn failures_that_stop_or_become_much_rarer_were_caused_by_load() {
        assert_eq!(finding(8.0, 10.0, true, |_| false), (Finding::Load, 10));
        assert_eq!(finding(20.0, 21.0, true, |number| number % 3 == 0), (Finding::Load, 18));
    }

    #[test]
    fn scattered_failures_that_go_on_are_noise() {
        assert_eq!(finding(6.0, 60.0, true, |number| number % 10 == 0).0, Finding::Noise);
    }

    #[test]
    fn a_run_of_failures_is_noise_only_where_pages_have_proved_to_be_broken() {
        assert_eq!(finding(8.0, 8.0, true, |_| true).0, Finding::StillRefused);
        assert_eq!(finding(8.0, 8.0, false, |_| true).0, Finding::Noise);
    }

    #[test]
    fn a_quick_slowdown_with_many_failures_is_repeated_once_at_half_the_speed() {
        for (rate, last_rate) in [(50.0, 25.0), (2.0, 2.0)] {
            let speed = LearnedLimit { rate: Some(rate), concurrency: None };
            let mut slowdown = Slowdown::new(speed, FailureCount { failed: 6.0, seen: 10.0 }, true);
            let finding = (0..).find_map(|number| slowdown.on_reply(Some(number % 2 == 1)));
            assert_eq!((finding, slowdown.speed.rate), (Some(Finding::Noise), Some(last_rate)));
        }
    }

    #[test]
    fn a_slowdown_without_evidence_ends() {
        let mut slowdown = Slowdown::new(LearnedLimit::default(), FailureCount::default(), true);
        assert_eq!((0..TUNING.memory).find_map(|_| slowdown.on_reply(None)), Some(Finding::Noise));
    }
}
