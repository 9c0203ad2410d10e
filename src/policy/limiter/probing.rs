//! The first step of diagnosis: after an alarm, send one request at a time until something works.
//!
//! That tells a site that refuses everything from one that refuses some requests, and both from broken pages.

use super::reply::{Probe, Reply};
use super::tuning::TUNING;

/// The probes that follow a control that worked, with whether broken pages would let each succeed. No limit accepts
/// one request, refuses two and then accepts two, all at the same spacing.
const BROKEN_PAGES_TEST: [(Probe, bool); 4] =
    [(Probe::Waiting, false), (Probe::Waiting, false), (Probe::Control, true), (Probe::Control, true)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Pages that worked before still work, and the others do not.
    BrokenPages,
    /// The site accepted nothing for a while.
    Closed,
    /// The site accepted some requests throughout.
    Partial,
}

pub struct Probing {
    began: f64,
    /// Requests that are still in flight at this time are not waited for.
    drain_until: f64,
    next_probe_at: f64,
    /// How long the site was last closed, which is the best guess for this time.
    expected_length: f64,
    was_announced: bool,
    has_control_failed: bool,
    failed_probes: u32,
    /// The next step of [`BROKEN_PAGES_TEST`], once that has begun.
    test_step: Option<usize>,
    /// When the first probe that succeeded was sent.
    reopened_at: Option<f64>,
}

impl Probing {
    /// `last` is the failure that raised the alarm.
    pub fn new(last: &Reply, latency: f64, expected_length: f64) -> Self {
        Self {
            began: last.sent,
            drain_until: last.ended + TUNING.drain_factor * last.duration().max(TUNING.drain_factor * latency),
            next_probe_at: last.ended,
            expected_length,
            was_announced: last.announced_wait,
            failed_probes: 0,
            has_control_failed: false,
            test_step: None,
            reopened_at: None,
        }
    }

    pub fn began(&self) -> f64 {
        self.began
    }

    pub fn was_announced(&self) -> bool {
        self.was_announced
    }

    /// When the site accepted a request again. Until it has, this is when the probing began.
    pub fn reopened_at(&self) -> f64 {
        self.reopened_at.unwrap_or(self.began)
    }

    /// Whether even a page that worked before has been refused, or the site has said that it refuses everything.
    pub fn was_surely_closed(&self) -> bool {
        self.has_control_failed || self.looks_closed() || self.was_announced
    }

    /// Whether every probe has failed, a control among them.
    pub fn looks_closed(&self) -> bool {
        self.test_step.is_none() && self.failed_probes > TUNING.probes_per_control
    }

    /// What to send next, and when.
    pub fn next_probe(&self, is_drained: bool) -> (Probe, f64) {
        let probe = match self.test_step {
            Some(step) => BROKEN_PAGES_TEST[step].0,
            None if self.failed_probes > 0 && self.failed_probes.is_multiple_of(TUNING.probes_per_control) => {
                Probe::Control
            }
            None if self.looks_closed() => Probe::Random,
            None => Probe::Waiting,
        };
        (probe, if is_drained { self.next_probe_at } else { self.next_probe_at.max(self.drain_until) })
    }

    /// Takes any reply that ends during the probing, and returns the verdict once there is one.
    pub fn on_reply(&mut self, reply: &Reply, longest_pause: f64) -> Option<Verdict> {
        self.was_announced |= reply.announced_wait;
        let probe = reply.probe?;
        let succeeded = reply.failure.is_none();
        if succeeded {
            self.reopened_at.get_or_insert(reply.sent);
        }
        self.has_control_failed |= probe == Probe::Control && !succeeded;
        let was_closed = self.was_announced || self.failed_probes >= TUNING.probes_per_control;
        let refusal = Some(if was_closed { Verdict::Closed } else { Verdict::Partial });
        match self.test_step {
            Some(step) if succeeded != BROKEN_PAGES_TEST[step].1 => return refusal,
            Some(step) if step + 1 == BROKEN_PAGES_TEST.len() => return Some(Verdict::BrokenPages),
            Some(step) => self.test_step = Some(step + 1),
            None if succeeded && probe == Probe::Control && !self.looks_closed() => self.test_step = Some(0),
            None if succeeded => return refusal,
            None => {
                self.failed_probes += 1;
                self.next_probe_at = reply.sent + self.pause(reply.sent - self.began).min(longest_pause);
            }
        }
        None
    }

    /// Probes close in on the expected end, and after it they become rarer the longer the site stays closed.
    fn pause(&self, length: f64) -> f64 {
        match self.expected_length - length {
            left if left > 0.0 => (left * TUNING.pause_share).max(self.expected_length / TUNING.round).min(left),
            _ => (length * TUNING.pause_share).max(length.min(TUNING.moment)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::limiter::tests::reply;

    /// Probes a site that `accepts` a probe at a time or not. Returns the verdict, and the times of the probes.
    fn diagnose(expected_length: f64, accepts: impl Fn(Probe, f64) -> bool) -> (Verdict, Vec<f64>) {
        let mut probing = Probing::new(&reply(0.0, 0.1, false), 0.1, expected_length);
        let mut now = 0.1f64;
        let mut times = vec![];
        loop {
            let (probe, at) = probing.next_probe(true);
            let sent = now.max(at);
            now = sent + 0.1;
            times.push(sent);
            let reply = Reply { probe: Some(probe), ..reply(sent, now, accepts(probe, sent)) };
            if let Some(verdict) = probing.on_reply(&reply, 60.0) {
                return (verdict, times);
            }
        }
    }

    #[test]
    fn a_probe_that_soon_succeeds_shows_a_partial_refusal() {
        assert_eq!(diagnose(0.0, |_, at| at > 0.15), (Verdict::Partial, vec![0.1, 0.2]));
    }

    #[test]
    fn controls_that_work_while_other_pages_fail_show_broken_pages() {
        assert_eq!(diagnose(0.0, |probe, _| probe == Probe::Control).0, Verdict::BrokenPages);
    }

    #[test]
    fn a_closed_site_gets_few_probes_and_is_overslept_by_at_most_half() {
        for length in [0.7, 5.0, 100.0] {
            let (verdict, times) = diagnose(0.0, |_, at| at > length);
            assert!(
                verdict == Verdict::Closed && times.len() < 20 && times[times.len() - 1] < length * 1.5,
                "{times:?}"
            );
        }
    }

    #[test]
    fn a_ban_of_known_length_is_probed_at_its_end() {
        let (_, times) = diagnose(100.0, |_, at| at >= 99.0);
        assert!(times.len() <= 6 && (times[times.len() - 1] - 100.0).abs() < 0.5, "{times:?}");
    }
}
