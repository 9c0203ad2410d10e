//! Learns one domain's limits, a rate and a number of requests at a time, from its replies alone.
//!
//! A [`detector`] raises an alarm when failures rise above their usual share. A [`Speedup`], [`Probing`] and a
//! [`Slowdown`] find out whether load is the cause, and a diagnosis says what sort of limit that is. The [`Controller`]
//! then cuts the speed, and later tests whether it can rise again. Times in this module are seconds since the run began.

mod contention;
mod controller;
mod detector;
mod diagnosis;
mod history;
mod incident;
mod meter;
mod probing;
mod reply;
mod slowdown;
mod speedup;
mod stats;
mod tuning;

#[cfg(test)]
mod tests;

pub use self::contention::Contention;
use self::controller::Controller;
use self::detector::{Alarm, Detector, FailureCount};
use self::history::History;
use self::meter::Meter;
use self::probing::Probing;
pub use self::reply::{Context, FailureKind, Probe, Reply};
use self::slowdown::Slowdown;
use self::speedup::Speedup;
use self::stats::KindStats;
pub use self::tuning::TUNING;
use super::class::Class;
use super::snapshot::LearnedLimit;

/// An alarm that is being diagnosed.
#[derive(Clone, Copy)]
struct Incident {
    /// The place of its kind in [`Limiter::kinds`], and which of that kind's detectors raised it.
    kind: usize,
    of_retries: bool,
    alarm: Alarm,
    trigger: Trigger,
}

#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    Detector,
    /// A slowdown was still refused.
    Slowdown,
    /// Failures have gone on for long. Where most pages fail anyway, no detector would notice a limit.
    LongRun,
}

enum Phase {
    Running,
    Speedup(Incident, Speedup),
    Probing(Incident, Probing),
    /// With the controller as it was before the cut that is being tested.
    Slowdown(Incident, Slowdown, Box<Controller>),
}

pub struct Limiter {
    kinds: Vec<KindStats>,
    history: History,
    controller: Controller,
    phase: Phase,
    /// Replies to requests that were sent before this time say nothing about the present speed.
    speed_changed_at: f64,
    unexplained_in_a_row: u32,
    /// The alarms at a safe speed since the last slowdown.
    surprises: u32,
    /// Some alarm was too dense to be noise.
    has_surely_refused: bool,
    /// The limit is from an earlier run, so no kind of failure has been tied to it yet.
    is_restored: bool,
    /// The failures since the last success or control, and how many of them call for the next control.
    failures_in_a_row: u32,
    failures_per_control: u32,
}

impl Limiter {
    /// A limiter is needed from a domain's first failure on. `accepted` requests have succeeded between `since` and `until`.
    pub fn new(max_concurrency: u32, since: f64, until: f64, accepted: u32) -> Self {
        let mut meter = Meter::new(since, false);
        meter.add(until, accepted.into());
        Self {
            kinds: Vec::new(),
            history: History::new(accepted),
            controller: Controller::new(max_concurrency, meter),
            phase: Phase::Running,
            speed_changed_at: 0.0,
            unexplained_in_a_row: 0,
            surprises: 0,
            has_surely_refused: false,
            is_restored: false,
            failures_in_a_row: 0,
            failures_per_control: TUNING.failures_per_control,
        }
    }

    /// Starts from a limit that an earlier run has learned.
    pub fn restore(&mut self, limit: LearnedLimit, penalty: f64) {
        self.controller.restore(limit, penalty);
        self.is_restored = true;
    }

    /// The speed to send at now.
    pub fn speed(&self) -> LearnedLimit {
        match &self.phase {
            Phase::Slowdown(_, slowdown, _) => slowdown.speed,
            Phase::Speedup(_, speedup) => LearnedLimit { rate: Some(speedup.rate()), concurrency: None },
            _ => self.controller.speed(),
        }
    }

    /// The most requests to have in flight. An unexplained failure does not free its place until a request succeeds.
    pub fn concurrency(&self, ceiling: u32) -> u32 {
        self.speed().concurrency.unwrap_or(ceiling).min(ceiling).saturating_sub(self.unexplained_in_a_row).max(1)
    }

    /// The limit that has been found, which a cut that is still being tested does not change.
    pub fn limit(&self) -> LearnedLimit {
        if let Phase::Slowdown(_, _, before) = &self.phase { before.learned() } else { self.controller.learned() }
    }

    /// The seconds that crossing the limit costs.
    pub fn penalty(&self) -> f64 {
        self.controller.penalty()
    }

    /// While probing: what to send next, and when.
    pub fn next_probe(&self, is_drained: bool) -> Option<(Probe, f64)> {
        let Phase::Probing(incident, probing) = &self.phase else { return None };
        let (probe, at) = probing.next_probe(is_drained);
        Some((if incident.of_retries && probe != Probe::Control { Probe::Retry } else { probe }, at))
    }

    /// Since when the domain has refused everything, including a page that has worked before.
    pub fn closed_since(&self) -> Option<f64> {
        let Phase::Probing(_, probing) = &self.phase else { return None };
        probing.looks_closed().then_some(probing.began())
    }

    /// Whether a probe has succeeded, and the test that follows it is not over.
    pub fn is_testing(&self) -> bool {
        matches!(&self.phase, Phase::Probing(_, probing) if probing.is_testing())
    }

    /// Whether the domain has failed every probe since an alarm, even if the pages may be to blame.
    pub fn fails_every_probe(&self) -> bool {
        matches!(&self.phase, Phase::Probing(_, probing) if probing.is_failing())
    }

    /// Whether load has been seen to cause failures of this class.
    pub fn is_load_related(&self, class: Class) -> bool {
        self.kinds.iter().any(|stats| stats.kind.class == class && stats.is_load_related)
    }

    pub fn refuses_with_200(&self) -> bool {
        self.kinds.iter().any(|stats| stats.kind.status == Some(200) && stats.is_load_related)
    }

    /// Takes back the latest failures of a kind, which have proved to be none.
    pub fn withdraw(&mut self, kind: FailureKind, now: f64) {
        let kind = self.place_of(kind);
        self.kinds[kind].first_attempts.forget_run();
        self.unexplained_in_a_row = 0;
        if matches!(self.phase, Phase::Probing(incident, _) if incident.kind == kind) {
            self.cancel_probing(now);
        }
    }

    /// Whether the latest failures of this class may yet prove to be refusals.
    pub fn is_undecided(&self, class: Class) -> bool {
        !matches!(self.phase, Phase::Running)
            || self.kinds.iter().any(|stats| stats.kind.class == class && !stats.first_attempts.is_quiet())
    }

    /// Ends the probing with no verdict, because there is nothing to probe with or the fault was not the site's.
    pub fn cancel_probing(&mut self, now: f64) {
        if matches!(self.phase, Phase::Probing(..)) {
            self.phase = Phase::Running;
            self.unexplained_in_a_row = 0;
            self.on_idle_until(now);
        }
    }

    /// Ends the probing as if the pages were broken, so that they use up their retries.
    pub fn blame_pages(&mut self, now: f64) {
        if let Phase::Probing(incident, _) = self.phase {
            let all = TUNING.memory as f64;
            self.detector(incident).set_background(FailureCount { failed: all, seen: all });
            self.cancel_probing(now);
        }
    }

    /// Says that the domain had nothing to send until `now`, which must not be mistaken for a low rate.
    pub fn on_idle_until(&mut self, now: f64) {
        if self.is_testing() {
            self.phase = Phase::Running;
        }
        if !matches!(self.phase, Phase::Probing(..)) {
            *self.controller.meter_mut() = Meter::new(now, false);
        }
    }

    /// Learns from a reply. Returns whether it was probably a refusal, which is not the URL's fault.
    pub fn on_reply(&mut self, reply: Reply, context: &Context) -> bool {
        let kind = reply.failure.map(|kind| self.place_of(kind));
        if let Phase::Probing(incident, _) = self.phase {
            return self.on_reply_in_probing(incident, reply, kind, context);
        }
        let is_refusal = kind.is_some_and(|kind| self.kinds[kind].is_load_related);
        if reply.sent < self.speed_changed_at {
            return is_refusal;
        }
        let is_evidence = (!reply.is_retry || self.needs_retries_as_evidence(context))
            && (is_refusal || !reply.is_lone_hang(context.latency));
        let is_unexplained = is_evidence && kind.is_some_and(|kind| !self.kinds[kind].is_explained());
        let is_blind = kind.is_some_and(|kind| self.kinds[kind].first_attempts.is_blind());
        let accepted = self.accepted_weight(is_refusal && !is_blind, is_unexplained);
        if accepted > 0.0 {
            self.controller.meter_mut().add(reply.sent, accepted);
        }
        if is_evidence || kind.is_none() {
            self.history.push(reply);
            self.unexplained_in_a_row =
                if is_unexplained && !reply.is_retry { self.unexplained_in_a_row + 1 } else { 0 };
        }
        self.failures_in_a_row = if kind.is_some() { self.failures_in_a_row + 1 } else { 0 };
        let is_long_run = self.failures_in_a_row >= self.failures_per_control
            && context.has_control
            && context.waiting >= TUNING.failures_per_control.into();
        if matches!(self.phase, Phase::Speedup(..)) {
            self.on_reply_in_speedup(&reply, is_refusal, context);
        } else if is_evidence && let Some(incident) = self.detect(&reply, context) {
            self.on_alarm(incident, &reply, context);
            return true;
        } else if matches!(self.phase, Phase::Slowdown(..)) {
            self.on_reply_in_slowdown(&reply, kind, context);
        } else if let Some(kind) = kind.filter(|_| is_long_run) {
            let alarm = Alarm { began: reply.sent, count: FailureCount::default() };
            self.start_probing(Incident { kind, of_retries: false, alarm, trigger: Trigger::LongRun }, &reply, context);
        } else if is_evidence && kind.is_none() {
            self.advance(reply.ended, context.latency);
        }
        is_refusal
    }

    /// How many requests a reply shows the limit to have accepted. A failure that looks like a refusal may have been
    /// accepted too, so each other reply also stands for its share of those.
    fn accepted_weight(&self, is_refusal: bool, is_unexplained: bool) -> f64 {
        let mut limits = self.kinds.iter().filter(|stats| stats.is_load_related).peekable();
        if is_refusal || is_unexplained && limits.peek().is_none() {
            return 0.0;
        }
        let noisy = limits.map(|stats| &stats.first_attempts).filter(|it| it.is_noisy() && !it.is_blind());
        let noise = noisy.map(Detector::noise).fold(0.0, f64::max);
        1.0 + TUNING.noise_credit * (noise / (1.0 - noise)).min(1.0)
    }

    fn place_of(&mut self, kind: FailureKind) -> usize {
        self.kinds.iter().position(|stats| stats.kind == kind).unwrap_or_else(|| {
            self.kinds.push(KindStats::new(kind));
            self.kinds.len() - 1
        })
    }

    fn detector(&mut self, incident: Incident) -> &mut Detector {
        self.kinds[incident.kind].detector(incident.of_retries)
    }

    /// A retry that fails again says more about its URL than about the site. So retries are evidence only where first
    /// attempts show nothing: they all fail, as with a cold cache, or a limited domain has none left.
    fn needs_retries_as_evidence(&self, context: &Context) -> bool {
        self.kinds.iter().any(|stats| {
            stats.first_attempts.is_blind() && context.retries_succeed || stats.is_load_related && !context.has_untried
        })
    }

    /// Passes a reply to the detectors, except for those of a kind that a slowdown is testing.
    fn detect(&mut self, reply: &Reply, context: &Context) -> Option<Incident> {
        let tested = if let Phase::Slowdown(incident, ..) = self.phase { Some(incident.kind) } else { None };
        let is_safe = self.controller.is_safe();
        let of_retries = reply.is_retry;
        let kinds = self.kinds.iter_mut().enumerate().filter(|(kind, _)| Some(*kind) != tested);
        let alarms = kinds.filter_map(|(kind, stats)| Some((kind, stats.observe(reply, is_safe, context)?)));
        alarms.last().map(|(kind, alarm)| Incident { kind, of_retries, alarm, trigger: Trigger::Detector })
    }

    /// Lets the speed rise, unless an alarm is building up.
    fn advance(&mut self, now: f64, latency: f64) {
        let is_calm = |stats: &KindStats| !stats.is_load_related || stats.first_attempts.is_calm();
        if !self.controller.is_unlimited() && (self.controller.is_safe() || self.kinds.iter().all(is_calm)) {
            self.controller.advance(now, latency);
            if self.controller.is_unlimited() {
                self.kinds.iter_mut().for_each(|stats| stats.is_load_related = false);
            }
        }
    }
}
