//! Learns one domain's limits, a rate and a number of requests at a time, from its replies alone.
//!
//! A [`Detector`] raises an alarm when failures rise above their usual share. A [`Stall`] and a [`Trial`] find out
//! whether load is the cause. If it is, the [`Controller`] cuts the speed, and later tests whether it can rise again.
//! Times in this module are seconds since the run began.

mod contention;
mod controller;
mod detector;
mod diagnosis;
mod tuning;

pub use self::contention::Contention;
use self::controller::{Cause, Closure, Controller, Refusal};
use self::detector::{Alarm, Count, Detector};
use self::diagnosis::{History, Stall, Trial, Verdict};
pub use self::tuning::TUNING;
use super::class::Class;
use super::snapshot::LearnedLimit;

/// A kind of failure. A site's limit shows as one kind, and its broken pages often as another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub class: Class,
    pub status: Option<u16>,
}

/// What to send as the next request of a stall.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    /// The next URL that is waiting.
    Waiting,
    /// A waiting URL drawn at random, so that a block of broken pages does not supply every probe.
    Random,
    /// A URL that has failed before.
    Retry,
    /// A page that has worked before.
    Control,
}

/// How one request ended.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub sent: f64,
    pub ended: f64,
    /// `None` if the site dealt with the request, even if it answered with a 404 or the like.
    pub failure: Option<Kind>,
    pub probe: Option<Probe>,
    /// The URL had failed before.
    pub is_retry: bool,
    /// The requests in flight when it was sent, itself included.
    pub in_flight: u32,
    pub announced_wait: bool,
}

impl Reply {
    fn duration(&self) -> f64 {
        self.ended - self.sent
    }
}

/// The state of the domain when a reply arrives.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// The usual duration of a request that succeeds. It is above zero.
    pub latency: f64,
    /// No other request is in flight.
    pub is_drained: bool,
    /// Every URL that is waiting has failed before.
    pub only_retries_left: bool,
    /// A URL that had failed has succeeded later.
    pub retries_succeed: bool,
    /// Another domain has just failed in the same way, so the two may be behind one limit.
    pub is_contended: bool,
    pub longest_pause: f64,
}

enum Phase {
    Running,
    Stalled(Stall),
    OnTrial(Trial),
}

pub struct Limiter {
    detectors: Vec<Detector>,
    history: History,
    controller: Controller,
    phase: Phase,
    /// The controller as it was before the cut that is on trial, if that is the first for its kind of failure.
    undo: Option<Controller>,
    /// Replies to requests that were sent before this time say nothing about the present speed.
    speed_changed_at: f64,
    failures_in_a_row: u32,
}

impl Limiter {
    /// A limiter is needed from a domain's first failure on. `accepted` requests succeeded between `since` and `now`.
    pub fn new(max_concurrency: u32, since: f64, accepted: u32, now: f64) -> Self {
        Self {
            detectors: Vec::new(),
            history: History::default(),
            controller: Controller::new(max_concurrency, since, accepted, now),
            phase: Phase::Running,
            undo: None,
            speed_changed_at: 0.0,
            failures_in_a_row: 0,
        }
    }

    /// Starts from a limit that an earlier run has learned.
    pub fn restore(&mut self, limit: LearnedLimit, penalty: f64) {
        self.controller.restore(limit, penalty);
    }

    /// The speed to send at now.
    pub fn speed(&self) -> LearnedLimit {
        let speed = self.controller.speed();
        if let Phase::OnTrial(trial) = &self.phase { trial.speed(speed) } else { speed }
    }

    /// The most requests to have in flight. An unexplained failure does not free its place until a request succeeds.
    pub fn concurrency(&self, ceiling: u32) -> u32 {
        self.speed().concurrency.unwrap_or(ceiling).min(ceiling).saturating_sub(self.failures_in_a_row).max(1)
    }

    /// The limit that has been found, which a cut that is still on trial does not change.
    pub fn limit(&self) -> LearnedLimit {
        match (&self.phase, &self.undo) {
            (Phase::OnTrial(_), Some(before)) => before.limit(),
            _ => self.controller.limit(),
        }
    }

    /// The seconds that crossing the limit costs.
    pub fn penalty(&self) -> f64 {
        self.controller.penalty()
    }

    /// During a stall: what to send next, and when.
    pub fn next_probe(&self, is_drained: bool) -> Option<(Probe, f64)> {
        let Phase::Stalled(stall) = &self.phase else { return None };
        Some((stall.next_probe(), stall.next_probe_at(is_drained)))
    }

    /// Since when the domain has refused everything, including a page that has worked before.
    pub fn closed_since(&self) -> Option<f64> {
        let Phase::Stalled(stall) = &self.phase else { return None };
        stall.looks_closed().then_some(stall.began())
    }

    /// Whether load has been seen to cause failures of this class.
    pub fn is_load_related(&self, class: Class) -> bool {
        self.detectors.iter().any(|detector| detector.kind().class == class && detector.is_load_related())
    }

    /// Whether the latest failures of this class may yet prove to be refusals.
    pub fn is_undecided(&self, class: Class) -> bool {
        !matches!(self.phase, Phase::Running)
            || self.detectors.iter().any(|detector| detector.kind().class == class && !detector.is_quiet())
    }

    /// Ends a stall with no verdict, because there is nothing to probe with or the fault was not the site's.
    pub fn cancel_stall(&mut self, now: f64) {
        if matches!(self.phase, Phase::Stalled(_)) {
            (self.phase, self.failures_in_a_row) = (Phase::Running, 0);
            self.controller.restart_cycle(now);
        }
    }

    /// Says that the domain had nothing to send until `now`, which must not be mistaken for a low rate.
    pub fn on_idle_until(&mut self, now: f64) {
        if !matches!(self.phase, Phase::Stalled(_)) {
            self.controller.restart_cycle(now);
        }
    }

    /// Learns from a reply. Returns whether it was probably a refusal, which is not the URL's fault.
    pub fn on_reply(&mut self, reply: Reply, context: &Context) -> bool {
        if matches!(self.phase, Phase::Stalled(_)) {
            return self.on_reply_in_stall(reply, context);
        }
        let detector = reply.failure.map(|kind| self.detector(kind, reply.is_retry));
        let (is_load_related, is_noisy) = detector.map_or((false, false), |it| (it.is_load_related(), it.is_noisy()));
        // A retry that fails again says more about the URL than about the site. Retries count only where a limit is
        // known, or where nearly all first attempts fail and so show nothing.
        let is_blind = |it: &Detector| !it.is_of_retries() && it.noise() > TUNING.back_off && context.retries_succeed;
        let is_evidence = !reply.is_retry
            || self.detectors.iter().any(|it| is_blind(it) || it.is_load_related() && context.only_retries_left);
        if reply.failure.is_none() || !is_evidence || is_noisy && !is_load_related {
            self.controller.on_accepted(reply.sent);
        }
        let is_refusal = is_load_related && !is_noisy;
        if reply.failure.is_none() {
            self.failures_in_a_row = 0;
        } else if !is_evidence || reply.sent < self.speed_changed_at {
            return is_refusal;
        } else if !reply.is_retry {
            self.failures_in_a_row = if is_noisy { 0 } else { self.failures_in_a_row + 1 };
        }
        self.history.push(reply);
        if let Phase::OnTrial(trial) = &mut self.phase
            && let Some(is_load) = trial.on_reply(&reply)
        {
            let (alarm, count) = (*trial.alarm(), trial.count());
            self.end_trial(reply.ended, &alarm, count, is_load);
        } else if is_evidence && self.detect(&reply, context) {
            return true;
        }
        if matches!(self.phase, Phase::Running) && (reply.failure.is_none() || !reply.is_retry && !is_load_related) {
            let had_climbed = self.controller.has_climbed();
            self.controller.advance(
                reply.ended,
                context.latency,
                self.detectors.iter().any(|it| it.is_load_related() && it.is_noisy()),
            );
            if had_climbed && !self.controller.has_climbed() {
                self.detectors.iter_mut().for_each(|detector| detector.set_load_related(false));
            }
        }
        is_refusal
    }

    fn detector(&mut self, kind: Kind, of_retries: bool) -> &mut Detector {
        let place = self.detectors.iter().position(|it| it.kind() == kind && it.is_of_retries() == of_retries);
        let place = place.unwrap_or_else(|| {
            self.detectors.push(Detector::new(kind, of_retries));
            self.detectors.len() - 1
        });
        &mut self.detectors[place]
    }

    /// Passes a reply to the detectors. Returns whether it is a failure that began a stall.
    fn detect(&mut self, reply: &Reply, context: &Context) -> bool {
        let on_trial = if let Phase::OnTrial(trial) = &self.phase { Some(*trial.alarm()) } else { None };
        let is_watched = |kind| on_trial.is_none_or(|alarm| alarm.kind != kind);
        let (is_unlimited, has_climbed) = (self.controller.is_unlimited(), self.controller.has_climbed());
        for detector in self.detectors.iter_mut().filter(|it| it.watches(reply) && is_watched(it.kind())) {
            // Where a limit is known, its refusals would be learned as background bit by bit.
            detector.observe(reply, is_unlimited || detector.is_noisy() && !detector.is_load_related());
        }
        let Some(kind) = reply.failure.filter(|&kind| is_watched(kind)) else { return false };
        let expected_length = self.controller.last_closed_for();
        let detector = self.detector(kind, reply.is_retry);
        let Some(alarm) = detector.take_alarm(has_climbed || reply.announced_wait) else { return false };
        let stall = Stall::new(alarm, reply, context.latency, expected_length, detector);
        self.phase = Phase::Stalled(stall);
        true
    }

    fn end_trial(&mut self, now: f64, alarm: &Alarm, count: Count, is_load: bool) {
        self.phase = Phase::Running;
        let detector = self.detector(alarm.kind, alarm.first.is_retry);
        if !is_load {
            detector.set_noise(alarm.share.min(count.failed / (count.seen + 1.0)));
            return self.undo_cuts(now);
        }
        detector.learn_from_trial(count);
        self.mark_load_related(alarm.kind);
    }

    fn mark_load_related(&mut self, kind: Kind) {
        for of_retries in [false, true] {
            self.detector(kind, of_retries).set_load_related(true);
        }
    }

    fn undo_cuts(&mut self, now: f64) {
        match self.undo.take() {
            Some(before) => self.controller = before,
            None => self.controller.search_again(),
        }
        self.controller.restart_cycle(now);
    }

    fn on_reply_in_stall(&mut self, mut reply: Reply, context: &Context) -> bool {
        let Phase::Stalled(stall) = &mut self.phase else { return false };
        // A background failure of another kind got past the limit, just as a page would.
        let is_background =
            |kind| self.detectors.iter().any(|it| it.kind() == kind && it.is_noisy() && !it.is_load_related());
        reply.failure = reply.failure.filter(|&kind| kind == stall.alarm().kind || !is_background(kind));
        let is_refusal = reply.failure.is_some_and(|kind| kind == stall.alarm().kind || reply.probe.is_some());
        let verdict = stall.on_reply(&reply, context.is_drained, context.longest_pause);
        self.history.push(reply);
        if !is_refusal && reply.probe.is_none() {
            self.controller.on_accepted(reply.sent);
        }
        if let Some(verdict) = verdict
            && let Phase::Stalled(stall) = std::mem::replace(&mut self.phase, Phase::Running)
        {
            (self.speed_changed_at, self.failures_in_a_row) = (reply.ended, 0);
            // With a cold cache, retries fail too if their first attempts were refused.
            let is_cold = stall.alarm().first.is_retry && !context.only_retries_left;
            let verdict = if verdict == Verdict::BrokenPages && is_cold { Verdict::Partial } else { verdict };
            self.conclude(&stall, verdict, stall.reopened_at().unwrap_or(reply.ended), context);
            stall.reopened_at().inspect(|&sent| self.controller.on_accepted(sent));
        }
        is_refusal
    }

    /// Acts on a stall's verdict.
    fn conclude(&mut self, stall: &Stall, verdict: Verdict, ended: f64, context: &Context) {
        let (alarm, latency) = (*stall.alarm(), context.latency);
        self.detectors.iter_mut().for_each(Detector::reset);
        let detector = self.detector(alarm.kind, alarm.first.is_retry);
        let (noise, mut was_load_related) = (detector.noise(), detector.is_load_related());
        // Where most requests fail anyway, any success shows that nothing has changed.
        if verdict == Verdict::BrokenPages || verdict == Verdict::Partial && noise > TUNING.back_off {
            // Each further check of the same block makes the next one rarer.
            detector.set_noise(1.0 - (1.0 - noise.max(0.75)) / TUNING.odds);
            return;
        }
        // A few broken pages at the end of a list must not slow it down, and they already go at half the rate.
        if verdict == Verdict::Partial && alarm.first.is_retry && context.only_retries_left {
            return;
        }
        // Behind a shared limit a trial fails through the others' load. But random failures are never this dense.
        if context.is_contended
            && !was_load_related
            && (verdict == Verdict::Closed || self.history.is_nearly_all(&alarm))
        {
            self.detector(alarm.kind, false).learn_from_trial(Count::default());
            was_load_related = true;
        }
        let detector = self.detector(alarm.kind, alarm.first.is_retry);
        let undercount = if was_load_related && detector.is_noisy() { 1.0 / (1.0 - noise.min(0.5)) } else { 1.0 };
        self.undo = (!was_load_related).then(|| self.controller.clone());
        let (cause, refusal_share) = (self.cause(stall, verdict, ended, latency), self.controller.refusal_share());
        let is_surprise = self.controller.cut(
            Refusal {
                began: stall.began(),
                ended,
                cause,
                undercount,
                is_contended: context.is_contended && was_load_related,
            },
            latency,
        );
        let surprises = self.controller.surprises();
        if stall.was_announced() && surprises >= 2 {
            // Slowing down does not prevent these waits, so they are just obeyed.
            self.detector(alarm.kind, alarm.first.is_retry).set_noise(refusal_share);
            self.undo_cuts(ended);
        } else if verdict == Verdict::Partial && (is_surprise && !self.controller.is_shared() || !was_load_related) {
            let share = if noise > TUNING.noise_floor { alarm.share } else { self.history.share(&alarm) };
            let LearnedLimit { rate, concurrency } = self.controller.speed();
            let rate = rate.unwrap_or_else(|| self.history.rate_since(&alarm, ended));
            let slow_speed = match cause {
                Cause::Overload(_) => LearnedLimit::of_concurrency(1),
                _ => LearnedLimit { rate: Some(rate / TUNING.headroom), concurrency },
            };
            self.phase = Phase::OnTrial(Trial::new(alarm, share, noise, slow_speed));
        } else {
            self.mark_load_related(alarm.kind);
        }
    }

    fn cause(&self, stall: &Stall, verdict: Verdict, ended: f64, latency: f64) -> Cause {
        let alarm = stall.alarm();
        let says_so = matches!(alarm.kind.class, Class::RateLimited | Class::Forbidden);
        let timed_out = alarm.kind.class == Class::Timeout || !says_so && self.history.looks_overloaded(alarm, latency);
        if stall.was_announced() {
            Cause::Closed(Closure::Announced)
        } else if timed_out && alarm.first.in_flight > 1 {
            Cause::Overload(alarm.first.in_flight)
        } else if verdict == Verdict::Closed {
            Cause::Closed(if says_so { Closure::Deliberate } else { Closure::Errors })
        } else if let Some(count) = self.history.concurrency_limit(alarm) {
            Cause::Concurrency(count)
        } else {
            Cause::Rate(self.history.rate_since(alarm, ended))
        }
    }
}
