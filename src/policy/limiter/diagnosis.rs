//! Diagnosis: finds out what raised an alarm.
//!
//! A [`Stall`] sends one request at a time until something works. That tells a site that refuses everything from one
//! that refuses some requests, and both from broken pages. A [`Trial`] then runs slowly for a while, to tell refusals
//! from failures that happen at any speed.

use std::collections::VecDeque;

use super::detector::{Alarm, Count, Detector};
use super::tuning::TUNING;
use super::{Probe, Reply};
use crate::policy::snapshot::LearnedLimit;

/// The probes that follow a control that worked, with the result that broken pages would give. No limiter refuses two
/// requests and then accepts two at the same spacing, just after it has accepted one.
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

pub struct Stall {
    alarm: Alarm,
    began: f64,
    /// This many failed probes in a row are no coincidence.
    closed_after: u32,
    /// Requests that are still in flight at this time are not waited for.
    drain_until: f64,
    next_probe_at: f64,
    /// How long the last stall lasted, which is the best guess for this one.
    expected_length: f64,
    first_control: u32,
    failed_probes: u32,
    /// The next step of [`BROKEN_PAGES_TEST`], once that has begun.
    test_step: Option<usize>,
    was_announced: bool,
    /// When the latest request that has ended was sent, and whether it was accepted.
    newest: (f64, bool),
    /// When the first probe that was accepted was sent.
    reopened_at: Option<f64>,
}

impl Stall {
    /// `last` is the failure that raised the alarm.
    pub fn new(alarm: Alarm, last: &Reply, latency: f64, expected_length: f64, detector: &Detector) -> Self {
        let is_load_related = detector.is_load_related();
        let by_chance = (TUNING.certainty / -detector.noise().min(0.5).ln()).ceil() as u32;
        Self {
            alarm,
            began: last.sent,
            closed_after: if is_load_related && detector.is_noisy() && alarm.share > TUNING.back_off {
                1
            } else {
                by_chance.max(if is_load_related { 2 } else { 3 })
            },
            drain_until: last.ended + TUNING.headroom * last.duration().max(TUNING.headroom * latency),
            next_probe_at: last.ended,
            expected_length,
            // A control that is accepted uses up a known limit's allowance, so there it comes later.
            first_control: if is_load_related { TUNING.control_every } else { 1 },
            failed_probes: 0,
            test_step: None,
            was_announced: last.announced_wait,
            newest: (last.sent, false),
            reopened_at: None,
        }
    }

    pub fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    pub fn began(&self) -> f64 {
        self.began
    }

    pub fn was_announced(&self) -> bool {
        self.was_announced
    }

    pub fn reopened_at(&self) -> Option<f64> {
        self.reopened_at
    }

    /// Whether the site has refused enough probes, a control among them, to look closed.
    pub fn looks_closed(&self) -> bool {
        self.test_step.is_none() && self.failed_probes > self.first_control
    }

    pub fn next_probe_at(&self, is_drained: bool) -> f64 {
        if is_drained { self.next_probe_at } else { self.next_probe_at.max(self.drain_until) }
    }

    pub fn next_probe(&self) -> Probe {
        let is_control = match self.test_step {
            Some(step) => BROKEN_PAGES_TEST[step].0 == Probe::Control,
            None => self.failed_probes.checked_sub(self.first_control).is_some_and(|n| n % TUNING.control_every == 0),
        };
        match is_control {
            true => Probe::Control,
            false if self.alarm.first.is_retry => Probe::Retry,
            false if self.looks_closed() => Probe::Random,
            false => Probe::Waiting,
        }
    }

    /// Takes any reply that ends during the stall, and returns the verdict once there is one.
    pub fn on_reply(&mut self, reply: &Reply, is_drained: bool, longest_pause: f64) -> Option<Verdict> {
        let accepted = reply.failure.is_none();
        self.was_announced |= reply.announced_wait;
        let not_the_pages = if self.was_announced || self.failed_probes >= self.closed_after {
            Verdict::Closed
        } else {
            Verdict::Partial
        };
        if accepted && reply.probe.is_some() {
            self.reopened_at.get_or_insert(reply.sent);
        }
        let Some(probe) = reply.probe else {
            if reply.sent >= self.newest.0 {
                self.newest = (reply.sent, accepted && reply.sent > self.newest.0);
            }
            // If the last request to be sent was accepted, it has done a probe's work.
            return (is_drained && self.newest.1 && self.failed_probes == 0 && !self.was_announced)
                .then_some(Verdict::Partial);
        };
        match self.test_step {
            Some(step) if reply.failure != (!BROKEN_PAGES_TEST[step].1).then_some(self.alarm.kind) => {
                return Some(not_the_pages);
            }
            Some(step) if step + 1 == BROKEN_PAGES_TEST.len() => return Some(Verdict::BrokenPages),
            Some(step) => self.test_step = Some(step + 1),
            None if accepted && probe == Probe::Control && !self.looks_closed() => self.test_step = Some(0),
            None if accepted => return Some(not_the_pages),
            None => {
                self.failed_probes += 1;
                let length = reply.sent - self.began;
                let pause = match self.expected_length - length {
                    left if left > 0.0 => {
                        (left * TUNING.pause_share).max(self.expected_length / TUNING.round).min(left)
                    }
                    _ => (length * TUNING.pause_share).max(length.min(TUNING.moment)),
                };
                self.next_probe_at = reply.sent + pause.min(longest_pause);
            }
        }
        None
    }
}

/// Watches whether the failures stop at a lower speed. It runs a little below the speed that the cut chose. If that
/// fails at once, the cut may have been too small, so it starts again at half the speed.
pub struct Trial {
    alarm: Alarm,
    /// How many replies it lasts, and how many failures among them show that load is not their cause.
    length: f64,
    too_many: f64,
    /// A speed that no limit would refuse, and since when the trial has been running at it.
    slow_speed: LearnedLimit,
    slow_since: Option<f64>,
    count: Count,
    /// Replies of the other sort, first attempts or retries, than those that raised the alarm.
    others: f64,
}

impl Trial {
    /// `share` of the recent requests have failed, and `noise` is the share that is known not to be due to load.
    pub fn new(alarm: Alarm, share: f64, noise: f64, slow_speed: LearnedLimit) -> Self {
        let length = (TUNING.trial_failures / share).clamp(TUNING.round, TUNING.memory as f64);
        let too_many = 2.0 + TUNING.headroom.sqrt() * (noise - TUNING.noise_floor) * length;
        Self {
            alarm,
            length,
            too_many: too_many.min(length),
            slow_speed,
            slow_since: None,
            count: Count::default(),
            others: 0.0,
        }
    }

    pub fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    /// The speed to run at, given the one that the cut chose.
    pub fn speed(&self, chosen: LearnedLimit) -> LearnedLimit {
        let a_little_lower = LearnedLimit { rate: chosen.rate.map(|rate| rate * TUNING.back_off), ..chosen };
        if self.slow_since.is_some() { self.slow_speed } else { a_little_lower }
    }

    pub fn count(&self) -> Count {
        self.count
    }

    /// Returns whether load caused the alarm, once that is known.
    pub fn on_reply(&mut self, reply: &Reply) -> Option<bool> {
        let has_failed = reply.failure == Some(self.alarm.kind);
        if reply.is_retry != self.alarm.first.is_retry {
            self.others += 1.0;
        } else if has_failed && self.slow_since.is_none() && self.count.seen < TUNING.round {
            (self.slow_since, self.count) = (Some(reply.ended), Count::default());
        } else if self.slow_since.is_none_or(|since| reply.sent >= since) {
            self.count.add(has_failed);
        }
        // Without the requests to judge by, the cut is not kept.
        if self.count.failed >= self.too_many || self.others >= TUNING.odds * self.length && self.alarm.first.is_retry {
            return Some(false);
        }
        (self.count.seen >= self.length || self.others >= TUNING.odds * self.length).then_some(true)
    }
}

/// The latest replies, from which the kind of limit is read.
#[derive(Default)]
pub struct History(VecDeque<Reply>);

impl History {
    pub fn push(&mut self, reply: Reply) {
        if self.0.len() == TUNING.memory {
            self.0.pop_front();
        }
        self.0.push_back(reply);
    }

    /// The share of the replies that failed like the alarm's.
    pub fn share(&self, alarm: &Alarm) -> f64 {
        let mut count = Count::default();
        let alike = self.0.iter().filter(|reply| reply.is_retry == alarm.first.is_retry && reply.probe.is_none());
        alike.for_each(|reply| count.add(reply.failure == Some(alarm.kind)));
        count.failed.max(1.0) / count.seen.max(1.0)
    }

    /// Whether nearly all requests have failed since the alarm's first failure, and too many for chance.
    pub fn is_nearly_all(&self, alarm: &Alarm) -> bool {
        let mut count = Count::default();
        let since = self.0.iter().filter(|reply| reply.ended >= alarm.first.ended && reply.probe.is_none());
        since.for_each(|reply| count.add(reply.failure == Some(alarm.kind)));
        count.failed >= TUNING.trial_failures && count.failed >= 0.75 * count.seen
    }

    /// Requests accepted a second, from the alarm's first failure until `end`. A limiter has no burst allowance left
    /// in that time, so this is not above its rate.
    pub fn rate_since(&self, alarm: &Alarm, end: f64) -> f64 {
        let oldest = self.0.front().filter(|_| self.0.len() == TUNING.memory).map_or(0.0, |reply| reply.sent);
        let start = alarm.first.sent.max(oldest);
        let accepted = self.0.iter().filter(|reply| reply.sent > start && reply.failure != Some(alarm.kind)).count();
        accepted.max(1) as f64 / (end - start).max(alarm.first.duration()).max(f64::EPSILON)
    }

    /// The number of requests at a time that the site accepts, if that explains the alarm: the refused requests met
    /// that many others in progress, and few of those that met as many were accepted.
    pub fn concurrency_limit(&self, alarm: &Alarm) -> Option<u32> {
        let is_refused = |reply: &Reply| reply.failure == Some(alarm.kind);
        // The server decided at some time during the request. A refusal is quick, so its duration bounds the delay.
        let others_in_progress = |reply: &Reply| {
            let at = reply.sent + alarm.first.duration().min(reply.duration()) / 2.0;
            let in_progress = self.0.iter().filter(|other| !is_refused(other) && other.sent <= at && at < other.ended);
            // Of requests that were accepted together, each met only those before it.
            let is_earlier = |other: &&Reply| (other.sent, other.ended) < (reply.sent, reply.ended);
            in_progress.filter(|other| is_refused(reply) || is_earlier(other)).count() as u32
        };
        let ordinary = || self.0.iter().filter(|reply| reply.probe.is_none());
        let refusals = ordinary().filter(|reply| is_refused(reply) && reply.sent >= alarm.first.sent);
        let mut levels: Vec<u32> = refusals.map(others_in_progress).collect();
        levels.sort_unstable();
        let level = *levels.get(levels.len() / 2).filter(|_| levels[0] > 0)?;
        let mut as_busy = Count::default();
        ordinary().filter(|reply| others_in_progress(reply) >= level).for_each(|reply| as_busy.add(is_refused(reply)));
        (as_busy.failed * 2.0 > as_busy.seen).then_some(level)
    }

    /// Whether the alarm's failures look like timeouts: they took longer than any success, and much longer than some.
    pub fn looks_overloaded(&self, alarm: &Alarm, latency: f64) -> bool {
        let since = || self.0.iter().filter(|reply| reply.ended >= alarm.first.sent);
        let successes = || since().filter(|reply| reply.failure.is_none()).map(Reply::duration).chain([latency]);
        let failures = since().filter(|reply| reply.failure == Some(alarm.kind)).map(Reply::duration);
        let quickest_failure = failures.fold(f64::INFINITY, f64::min);
        successes().all(|took| took * TUNING.margin < quickest_failure)
            && successes().any(|took| took * TUNING.headroom.sqrt() < quickest_failure)
    }
}
