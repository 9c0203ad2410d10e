//! Learns one domain's limits, a rate and a number of requests at a time, from its replies alone.
//!
//! A [`detector`] raises an alarm when failures rise above their usual share. [`Probing`] and a [`Slowdown`] find out
//! whether load is the cause, and the [`Diagnosis`] says what sort of limit that is. The [`Controller`] then cuts the
//! speed, and later tests whether it can rise again. Times in this module are seconds since the run began.

mod contention;
mod controller;
mod detector;
mod diagnosis;
mod history;
mod meter;
mod probing;
mod reply;
mod slowdown;
mod stats;
mod tuning;

#[cfg(test)]
mod tests;

pub use self::contention::Contention;
use self::controller::Controller;
use self::detector::{Alarm, Detector, FailureCount};
use self::diagnosis::Diagnosis;
use self::history::History;
use self::meter::Meter;
use self::probing::Probing;
pub use self::reply::{Context, FailureKind, Probe, Reply};
use self::slowdown::{Finding, Slowdown};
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
    /// It was raised by a slowdown that was still refused.
    is_repeat: bool,
}

enum Phase {
    Running,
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
        }
    }

    /// Starts from a limit that an earlier run has learned.
    pub fn restore(&mut self, limit: LearnedLimit, penalty: f64) {
        self.controller.restore(limit, penalty);
    }

    /// The speed to send at now.
    pub fn speed(&self) -> LearnedLimit {
        if let Phase::Slowdown(_, slowdown, _) = &self.phase { slowdown.speed } else { self.controller.speed() }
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
        if is_evidence && let Some(incident) = self.detect(&reply, context) {
            self.start_probing(incident, &reply, context);
            return true;
        }
        if matches!(self.phase, Phase::Slowdown(..)) {
            self.on_reply_in_slowdown(&reply, kind, context);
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

    fn start_probing(&mut self, incident: Incident, last: &Reply, context: &Context) {
        let stats = &self.kinds[incident.kind];
        let is_new = self.controller.is_unlimited();
        // A test of timeouts would be slow, and one of a shared limit would measure the other domains.
        let is_testable = stats.kind.class != Class::Timeout && !(context.is_contended && stats.kind.says_too_many());
        let wants_test = (is_new || incident.is_repeat) && is_testable;
        let is_noisy =
            stats.first_attempts.noise() > TUNING.rare || is_new && self.history.has_scattered_failures(stats.kind);
        let probing = Probing::new(last, context.latency, self.controller.penalty(), wants_test, is_noisy);
        self.phase = Phase::Probing(incident, probing);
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
        kinds
            .filter_map(|(kind, stats)| {
                Some(Incident {
                    kind,
                    of_retries,
                    alarm: stats.observe(reply, is_safe, context.is_contended)?,
                    is_repeat: false,
                })
            })
            .last()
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

    fn on_reply_in_probing(
        &mut self,
        incident: Incident,
        mut reply: Reply,
        kind: Option<usize>,
        context: &Context,
    ) -> bool {
        // Noise of another kind got past the limit, just as a page would have.
        let is_noise = |stats: &KindStats| stats.is_explained() && !stats.is_load_related;
        if kind.is_some_and(|kind| kind != incident.kind && is_noise(&self.kinds[kind])) {
            reply.failure = None;
        }
        self.history.push(reply);
        if reply.failure.is_none() && reply.probe.is_none() {
            self.controller.meter_mut().add(reply.sent, 1.0);
        }
        if let Phase::Probing(_, probing) = &mut self.phase
            && probing.on_reply(&reply, context)
            && let Phase::Probing(_, probing) = std::mem::replace(&mut self.phase, Phase::Running)
        {
            self.speed_changed_at = reply.ended;
            self.unexplained_in_a_row = 0;
            for stats in &mut self.kinds {
                stats.first_attempts.forget_run();
                stats.retries.forget_run();
            }
            self.cut(incident, &probing, context);
        }
        reply.failure.is_some() && (kind == Some(incident.kind) || reply.probe.is_some())
    }

    /// Cuts the speed after probing, and tests the cut with a slowdown unless load was plainly the cause.
    fn cut(&mut self, incident: Incident, probing: &Probing, context: &Context) {
        // A limit from an earlier run is known before any kind of failure has been tied to it.
        let is_restored = !self.controller.is_unlimited() && self.kinds.iter().all(|stats| !stats.is_load_related);
        let stats = &mut self.kinds[incident.kind];
        let now = probing.reopened_at();
        let diagnosis = Diagnosis {
            kind: stats.kind,
            since: incident.alarm.began,
            probing,
            is_repeat: self.has_surely_refused,
            history: &self.history,
            context,
        };
        if self.controller.is_unlimited() && diagnosis.is_stray_wait() {
            return;
        }
        let is_plain = diagnosis.is_plainly_load();
        let has_broken_pages = probing.has_found_broken_pages();
        self.has_surely_refused |= diagnosis.is_overwhelming() || is_plain;
        self.surprises = if self.controller.is_resting() { self.surprises + 1 } else { 0 };
        if has_broken_pages && !self.controller.is_unlimited() {
            // The test ran at the present speed, so that speed is not the cause.
            return stats.detector(incident.of_retries).set_background(diagnosis.count_with_probes());
        }
        let is_noisy = stats.first_attempts.is_noisy();
        let is_shared = diagnosis.may_be_shared()
            && (diagnosis.is_overwhelming() || stats.is_load_related && self.has_surely_refused && !is_noisy);
        if is_shared {
            // What passed for noise was the load of the other domains.
            stats.first_attempts.set_background(FailureCount::default());
        }
        // A first surprise may be a wrong guess, another domain's doing, or the first sign that the limit has fallen.
        let excusable = if is_shared {
            TUNING.shared_surprises
        } else if probing.was_announced() {
            TUNING.announced_surprises
        } else {
            u32::from(!self.controller.is_safe())
        };
        let is_in_doubt = self.surprises > excusable;
        let lately = self.history.count(stats.kind, 0.0);
        if is_in_doubt && diagnosis.has_cost_a_wait() && lately.share() < TUNING.rare {
            // Slowing down does not prevent these waits, so they are only obeyed.
            stats.waits_at_random = true;
            stats.is_load_related = false;
            stats.detector(incident.of_retries).set_background(lately);
            self.surprises = 0;
            return self.controller.undo(self.controller.clone(), 0.0, now);
        }
        let cause = diagnosis.cause(&self.controller, is_shared, is_noisy);
        let before = Box::new(self.controller.clone());
        self.controller.cut(cause, now, context.latency);
        // The meter starts at the first probe that succeeded, and the test's requests come after that.
        self.controller.meter_mut().add(probing.last_probe_at(), self.history.accepted_since(stats.kind, now) as f64);
        let is_expected = (is_plain || is_restored || stats.is_load_related) && !is_in_doubt && !incident.is_repeat;
        let has_reopened = probing.was_surely_closed() && probing.tested_rate().is_some() && !probing.is_noisy();
        if is_expected || has_reopened || is_plain && (probing.was_surely_closed() || diagnosis.has_cost_a_wait()) {
            stats.is_load_related = true;
            return;
        }
        let speed = diagnosis.slowdown_speed(cause, self.controller.speed());
        let may_be_refused = !has_broken_pages && (!incident.is_repeat || probing.was_surely_closed());
        self.phase =
            Phase::Slowdown(incident, Slowdown::new(speed, diagnosis.count_with_probes(), may_be_refused), before);
        self.surprises = 0;
    }

    fn on_reply_in_slowdown(&mut self, reply: &Reply, kind: Option<usize>, context: &Context) {
        let Phase::Slowdown(incident, slowdown, _) = &mut self.phase else { return };
        let failed = (reply.is_retry == incident.of_retries).then_some(kind == Some(incident.kind));
        let Some(finding) = slowdown.on_reply(failed) else { return };
        let Phase::Slowdown(incident, slowdown, before) = std::mem::replace(&mut self.phase, Phase::Running) else {
            return;
        };
        let count = slowdown.count;
        match finding {
            Finding::StillRefused => {
                let alarm = Alarm { began: self.speed_changed_at, count };
                self.start_probing(Incident { alarm, is_repeat: true, ..incident }, reply, context);
            }
            Finding::Load => {
                // Refusals can only have inflated an earlier measurement, so a lower one replaces it.
                match self.detector(incident) {
                    detector if detector.is_noisy() && count.share() > detector.noise() => detector.learn(count),
                    detector => detector.set_background(count),
                }
                self.kinds[incident.kind].is_load_related = true;
                self.controller.confirm(slowdown.speed);
            }
            Finding::Noise => {
                self.detector(incident).set_background(count);
                self.controller.undo(*before, count.seen, reply.sent);
            }
        }
    }
}
