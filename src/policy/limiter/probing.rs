//! The first step of diagnosis: after an alarm, send one request at a time until something works.
//!
//! That tells a site that refuses everything from one that refuses some requests. A short test may follow, of whether
//! the site accepts several requests in a row. A low limit does not, while a site that was only down does.

use super::reply::{Context, Probe, Reply};
use super::tuning::TUNING;

/// The requests that follow the first success, sent one straight after another. Two pages that fail in a row are
/// followed by two controls: no limit refuses two requests and then accepts two, all at the same spacing.
#[derive(Clone, Copy, Default)]
struct Test {
    successes: u32,
    failures_in_a_row: u32,
    /// The controls that have worked since two pages failed.
    controls: u32,
}

impl Test {
    fn next_probe(self) -> Probe {
        if self.failures_in_a_row == 2 || self.controls == 1 { Probe::Control } else { Probe::Waiting }
    }

    fn add(&mut self, failed: bool) {
        self.controls = if !failed && self.next_probe() == Probe::Control { self.controls + 1 } else { 0 };
        self.successes += u32::from(!failed);
        self.failures_in_a_row = if failed { self.failures_in_a_row + 1 } else { 0 };
    }

    fn shows_broken_pages(self) -> bool {
        self.controls == 2
    }

    fn is_passed(self) -> bool {
        self.shows_broken_pages() || self.controls == 0 && self.successes >= TUNING.test_length
    }
}

pub struct Probing {
    began: f64,
    /// Requests that are still in flight at this time are not waited for.
    drain_until: f64,
    next_probe_at: f64,
    /// How long the site was last closed, which is the best guess for this time.
    expected_length: f64,
    /// Nothing is known of the site's limit, so the first success is followed by a test.
    wants_test: bool,
    /// A probe may fail by chance, so they go in pairs.
    is_noisy: bool,
    was_announced: bool,
    has_control_failed: bool,
    /// No page has ever worked, so only untried pages can tell a site that is down from one with many broken pages.
    is_sampling: bool,
    failed_probes: u32,
    /// When the first probe that succeeded was sent.
    reopened_at: Option<f64>,
    /// When the last probe was sent.
    last_probe_at: f64,
    test: Option<Test>,
}

impl Probing {
    /// `last` is the failure that raised the alarm.
    pub fn new(last: &Reply, latency: f64, expected_length: f64, wants_test: bool, is_noisy: bool) -> Self {
        Self {
            began: last.sent,
            drain_until: last.ended + TUNING.drain_factor * last.duration().max(TUNING.drain_factor * latency),
            next_probe_at: last.ended,
            expected_length,
            wants_test,
            is_noisy,
            last_probe_at: last.sent,
            was_announced: last.announced_wait,
            has_control_failed: false,
            is_sampling: false,
            failed_probes: 0,
            reopened_at: None,
            test: None,
        }
    }

    /// Makes the first probe a control, which is sent while the load is still there.
    pub fn start_with_control(&mut self) {
        self.failed_probes = TUNING.probes_per_control;
        self.drain_until = self.next_probe_at;
    }

    pub fn began(&self) -> f64 {
        self.began
    }

    pub fn failed_probes(&self) -> u32 {
        self.failed_probes
    }

    pub fn was_announced(&self) -> bool {
        self.was_announced
    }

    /// When the site accepted a request again. Until it has, this is when the probing began.
    pub fn reopened_at(&self) -> f64 {
        self.reopened_at.unwrap_or(self.began)
    }

    pub fn last_probe_at(&self) -> f64 {
        self.last_probe_at
    }

    pub fn is_noisy(&self) -> bool {
        self.is_noisy
    }

    /// Whether a probe has succeeded, and the test that follows it has begun.
    pub fn is_testing(&self) -> bool {
        self.test.is_some()
    }

    /// If the site passed the test, the rate at which it did.
    pub fn tested_rate(&self) -> Option<f64> {
        let test = self.test.filter(|test| test.is_passed())?;
        Some(f64::from(test.successes) / (self.last_probe_at - self.reopened_at()).max(f64::EPSILON))
    }

    /// Whether no control failed, and the site passed the test.
    pub fn was_open(&self) -> bool {
        !self.was_surely_closed() && self.tested_rate().is_some()
    }

    /// Whether waiting pages failed in the test while controls worked.
    pub fn has_found_broken_pages(&self) -> bool {
        self.test.is_some_and(Test::shows_broken_pages)
    }

    /// Whether the site accepted nothing for a while.
    pub fn was_closed(&self) -> bool {
        self.was_announced || self.failed_probes >= TUNING.probes_per_control
    }

    /// Whether even a page that worked before has been refused, or the site has said that it refuses everything.
    pub fn was_surely_closed(&self) -> bool {
        self.has_control_failed || self.was_announced
    }

    /// Whether every probe so far has failed, and broken pages cannot explain that.
    pub fn looks_closed(&self) -> bool {
        self.reopened_at.is_none() && self.failed_probes > TUNING.probes_per_control && !self.is_sampling
    }

    /// Whether every probe so far has failed, and there have been enough of them to give the site up.
    pub fn is_failing(&self) -> bool {
        self.reopened_at.is_none() && self.failed_probes > TUNING.probes_per_control
    }

    /// What to send next, and when.
    pub fn next_probe(&self, is_drained: bool) -> (Probe, f64) {
        let controls_due = self.failed_probes / TUNING.probes_per_control;
        // While sampling, a retry stands in for the control. It only helps where pages work the second time.
        let is_control_due = self.failed_probes.is_multiple_of(TUNING.probes_per_control)
            && if self.is_sampling { controls_due.is_power_of_two() } else { controls_due > 0 };
        let probe = match self.test {
            Some(test) => test.next_probe(),
            None if is_control_due => Probe::Control,
            None if controls_due > 0 => Probe::Random,
            None => Probe::Waiting,
        };
        (probe, if is_drained { self.next_probe_at } else { self.next_probe_at.max(self.drain_until) })
    }

    /// Takes any reply that ends during the probing, and returns whether the probing is over.
    pub fn on_reply(&mut self, reply: &Reply, context: &Context) -> bool {
        self.was_announced |= reply.announced_wait;
        let Some(probe) = reply.probe else { return false };
        let is_control = probe == Probe::Control;
        let failed = reply.failure.is_some();
        self.last_probe_at = reply.sent;
        if let Some(test) = &mut self.test {
            test.add(failed);
            return self.was_announced || test.is_passed() || test.failures_in_a_row >= TUNING.test_length;
        }
        if failed {
            self.on_failure(reply, is_control, context);
            return false;
        }
        self.reopened_at = Some(reply.sent);
        self.next_probe_at = reply.sent;
        let may_be_broken_pages = is_control && !self.has_control_failed;
        self.test = (!self.was_announced && (self.wants_test || may_be_broken_pages)).then(Test::default);
        self.test.is_none()
    }

    fn on_failure(&mut self, reply: &Reply, is_control: bool, context: &Context) {
        self.failed_probes += 1;
        self.has_control_failed |= is_control && context.has_control;
        let may_be_the_page = reply.failure.is_some_and(|kind| kind.status.is_some() && !kind.says_too_many());
        let is_only_way = !context.has_control && context.has_untried && !self.was_announced;
        self.is_sampling = may_be_the_page && is_only_way && self.failed_probes < TUNING.sample_size;
        if !self.is_noisy || self.is_sampling || self.failed_probes.is_multiple_of(2) {
            self.next_probe_at = reply.sent + self.pause(reply.sent - self.began).min(context.longest_pause);
        }
    }

    /// Probes close in on the expected end, and after it they become rarer the longer the site stays closed.
    fn pause(&self, length: f64) -> f64 {
        match self.expected_length - length {
            left if left > 0.0 => (left * TUNING.pause_share).max(self.expected_length / TUNING.round).min(left),
            _ if self.is_sampling => (length * TUNING.sample_pause_share).max(length.min(TUNING.sample_pause)),
            _ => (length * TUNING.pause_share).max(length.min(TUNING.moment)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::limiter::tests::{CONTEXT, reply};

    /// Probes a site that `accepts` a probe at a time or not. Returns the end state, and the times of the probes.
    fn probe(expected_length: f64, context: Context, accepts: impl Fn(Probe, f64) -> bool) -> (Probing, Vec<f64>) {
        let mut probing = Probing::new(&reply(0.0, 0.1, false), 0.1, expected_length, expected_length == 0.0, false);
        let mut times: Vec<f64> = Vec::new();
        loop {
            let (probe, at) = probing.next_probe(true);
            let sent = times.last().map_or(at, |last| at.max(last + 0.1));
            times.push(sent);
            let reply = Reply { probe: Some(probe), ..reply(sent, sent + 0.1, accepts(probe, sent)) };
            if probing.on_reply(&reply, &context) {
                return (probing, times);
            }
        }
    }

    #[test]
    fn the_test_tells_an_outage_from_a_low_limit_and_from_broken_pages() {
        let finding = |accepts: fn(Probe, f64) -> bool| {
            let (probing, _) = probe(0.0, CONTEXT, accepts);
            (probing.tested_rate().map(f64::round), probing.has_found_broken_pages())
        };
        assert_eq!(finding(|_, at| at > 0.15), (Some(10.0), false));
        assert_eq!(finding(|_, at| (0.15..0.25).contains(&at)), (None, false));
        assert_eq!(finding(|probe, _| probe == Probe::Control), (Some(5.0), true));
    }

    #[test]
    fn a_closed_site_gets_few_probes_and_is_overslept_by_at_most_half() {
        for length in [0.7, 5.0, 100.0] {
            let (_, times) = probe(0.0, CONTEXT, |_, at| at > length);
            let reopened = times.iter().position(|&at| at > length).unwrap();
            assert!(reopened < 20 && times[reopened] < length * 1.5, "{times:?}");
        }
    }

    #[test]
    fn without_a_control_about_a_hundred_pages_are_sampled_in_half_a_minute() {
        let (_, times) = probe(0.0, Context { has_control: false, ..CONTEXT }, |_, at| at > 900.0);
        let probes_until = |end| times.iter().filter(|&&at| at < end).count();
        assert!(probes_until(3.0) < 30 && probes_until(30.0) > 90 && probes_until(900.0) < 125, "{times:?}");
    }

    #[test]
    fn a_ban_of_known_length_is_probed_at_its_end() {
        let (_, times) = probe(100.0, CONTEXT, |_, at| at >= 99.0);
        assert!(times.len() <= 6 && (times[times.len() - 1] - 100.0).abs() < 0.5, "{times:?}");
    }
}
