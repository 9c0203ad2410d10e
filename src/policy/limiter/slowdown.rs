//! The second step of diagnosis: run slowly for a while, to tell refusals from failures that happen at any speed.
//!
//! This is a sequential test (SPRT) of whether the failures have become rare.

use super::detector::FailureCount;
use super::tuning::TUNING;
use crate::policy::snapshot::LearnedLimit;

pub struct Slowdown {
    speed: LearnedLimit,
    /// The speeds to go on at if the slowdown itself may be too fast, the next one last.
    slower: Vec<LearnedLimit>,
    /// The share of failures at the last higher speed, and the share to expect now if load was their cause.
    share_before: f64,
    hoped_share: f64,
    count: FailureCount,
    /// All replies, including those that say nothing about the alarm.
    replies: usize,
}

impl Slowdown {
    /// It begins a little below the `chosen` speed. `slow` is well below what the site was seen to accept,
    /// `before` counts the failures that raised the alarm, and `noise` is the share that was known before them.
    pub fn new(chosen: LearnedLimit, slow: LearnedLimit, before: FailureCount, noise: f64) -> Self {
        // Two more successes keep the odds finite, and allow for an alarm's run being worse than the average.
        let odds = before.failed / (before.seen - before.failed + 2.0) / TUNING.odds;
        Self {
            speed: chosen.with_rate_times(TUNING.back_off * TUNING.margin),
            slower: vec![slow.with_rate_times(TUNING.slowdown_step), slow],
            share_before: before.share(),
            hoped_share: (odds / (1.0 + odds)).min(noise.max(1.0 - TUNING.back_off)),
            count: FailureCount::default(),
            replies: 0,
        }
    }

    pub fn speed(&self) -> LearnedLimit {
        self.speed
    }

    /// The replies at the present speed, which measure the noise.
    pub fn count(&self) -> FailureCount {
        self.count
    }

    /// Takes whether a reply failed, or `None` if it says nothing. Returns whether load caused the alarm, once known.
    pub fn on_reply(&mut self, failed: Option<bool>) -> Option<bool> {
        failed.inspect(|&failed| self.count.add(failed));
        self.replies += 1;
        let evidence = self.count.evidence(self.hoped_share);
        // At the lowest speed, it takes longer to tell a site that is down from one whose pages are mostly broken.
        let may_be_down = self.slower.is_empty() && self.count.failed == self.count.seen;
        let is_unclear = evidence.abs() < TUNING.slowdown_certainty || may_be_down;
        if is_unclear && self.count.failed < TUNING.round && self.replies < TUNING.memory {
            return None;
        }
        // After so many failures, those that are left may be refusals too.
        if self.count.failed > 1.0
            && self.share_before > TUNING.sparse
            && let Some(slower) = self.slower.pop()
        {
            self.speed = slower;
            self.share_before = self.count.share();
            self.count = FailureCount::default();
            return None;
        }
        Some(evidence < 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a slowdown from 100 a second after an alarm, and returns its verdict and its last rate.
    fn verdict(failed: f64, seen: f64, mut fails: impl FnMut(usize, f64) -> bool) -> (bool, f64) {
        let at = |rate| LearnedLimit { rate: Some(rate), concurrency: None };
        let mut slowdown = Slowdown::new(at(100.0), at(50.0), FailureCount { failed, seen }, TUNING.noise_floor);
        let is_load = (0..).find_map(|n| slowdown.on_reply(Some(fails(n, slowdown.speed().rate.unwrap())))).unwrap();
        (is_load, slowdown.speed().rate.unwrap().round())
    }

    #[test]
    fn failures_that_stop_were_caused_by_load() {
        assert_eq!(verdict(8.0, 10.0, |_, _| false), (true, 87.0));
    }

    #[test]
    fn scattered_failures_that_go_on_are_noise() {
        assert_eq!(verdict(6.0, 60.0, |n, _| n % 10 == 0), (false, 87.0));
    }

    #[test]
    fn many_failures_are_only_noise_if_they_go_on_at_a_much_lower_rate() {
        assert_eq!(verdict(8.0, 10.0, |n, rate| rate > 30.0 && n % 2 == 0), (true, 25.0));
        assert_eq!(verdict(8.0, 10.0, |n, _| n % 2 == 0), (false, 25.0));
    }

    #[test]
    fn a_slowdown_without_evidence_ends_and_keeps_no_cut() {
        let mut slowdown =
            Slowdown::new(LearnedLimit::default(), LearnedLimit::default(), FailureCount::default(), 0.0);
        assert_eq!((0..TUNING.memory).find_map(|_| slowdown.on_reply(None)), Some(false));
    }
}
