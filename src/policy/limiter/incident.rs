//! The steps from an alarm to its verdict: a speedup, probing, a cut and a slowdown. Each is left out if it is not needed.

use super::detector::{Alarm, FailureCount};
use super::diagnosis::Diagnosis;
use super::probing::Probing;
use super::reply::{Context, Reply};
use super::slowdown::{Finding, Slowdown};
use super::speedup::Speedup;
use super::stats::KindStats;
use super::tuning::TUNING;
use super::{Incident, Limiter, Phase, Trigger};
use crate::policy::class::Class;
use crate::policy::snapshot::LearnedLimit;

impl Limiter {
    pub(super) fn on_alarm(&mut self, incident: Incident, last: &Reply, context: &Context) {
        let stats = &self.kinds[incident.kind];
        // A climb is expected to be refused, so an alarm that rises above known noise then needs no test.
        let is_expected = stats.first_attempts.is_noisy() && !self.controller.is_resting();
        let may_be_noise = stats.first_attempts.has_seen_noise() || self.controller.is_safe();
        let is_doubtful = stats.is_load_related && may_be_noise && !is_expected;
        // The failures of a speedup must not cost a wait, or come from broken pages or from other domains.
        let is_testable =
            !last.announced_wait && stats.kind.class != Class::Timeout && !incident.of_retries && !context.is_contended;
        match (&self.phase, self.controller.speed()) {
            (Phase::Running, LearnedLimit { rate: Some(rate), concurrency: None }) if is_doubtful && is_testable => {
                self.phase = Phase::Speedup(incident, Speedup::new(rate, last.sent, stats.first_attempts.is_noisy()));
            }
            _ => self.start_probing(incident, last, context),
        }
    }

    pub(super) fn on_reply_in_speedup(&mut self, reply: &Reply, is_refusal: bool, context: &Context) {
        let Phase::Speedup(incident, ref mut speedup) = self.phase else { return };
        match if reply.announced_wait { Some(false) } else { speedup.on_reply(reply.sent, is_refusal) } {
            Some(true) => {
                let count = self.history.count(self.kinds[incident.kind].kind, self.speed_changed_at);
                self.detector(incident).learn(count);
                self.phase = Phase::Running;
                self.surprises = 0;
                self.controller.undo(self.controller.clone(), 0.0, reply.sent);
            }
            Some(false) => self.start_probing(incident, reply, context),
            None => {}
        }
    }

    pub(super) fn start_probing(&mut self, incident: Incident, last: &Reply, context: &Context) {
        let stats = &self.kinds[incident.kind];
        let is_new = self.controller.is_unlimited();
        // A test of timeouts would be slow, and one of a shared limit would measure the other domains.
        let is_testable = stats.kind.class != Class::Timeout && !(context.is_contended && stats.kind.says_too_many());
        let wants_test = (is_new || incident.trigger == Trigger::Slowdown) && is_testable;
        let is_noisy =
            stats.first_attempts.noise() > TUNING.rare || is_new && self.history.has_scattered_failures(stats.kind);
        let mut probing = Probing::new(last, context.latency, self.controller.penalty(), wants_test, is_noisy);
        // At the end of a list, the broken pages that were taken for refusals come all together.
        let may_be_all_broken = !is_new && !context.has_untried && stats.first_attempts.is_noisy();
        if context.has_control && (may_be_all_broken || incident.trigger == Trigger::LongRun) {
            probing.start_with_control();
        }
        self.failures_in_a_row = 0;
        self.phase = Phase::Probing(incident, probing);
    }

    pub(super) fn on_reply_in_probing(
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
        let is_unlimited = self.controller.is_unlimited();
        let is_resting = self.controller.is_resting();
        let is_repeat = incident.trigger == Trigger::Slowdown;
        let is_restored = std::mem::take(&mut self.is_restored) && !is_unlimited;
        let stats = &mut self.kinds[incident.kind];
        let is_noisy = stats.first_attempts.is_noisy();
        let now = probing.reopened_at();
        let diagnosis = Diagnosis {
            kind: stats.kind,
            since: incident.alarm.began,
            probing,
            is_repeat: self.has_surely_refused,
            history: &self.history,
            context,
        };
        if incident.trigger == Trigger::LongRun {
            if probing.was_open() {
                self.failures_per_control = self.failures_per_control.saturating_mul(2);
            } else {
                // A slowdown could show nothing where most pages fail anyway.
                self.failures_per_control = TUNING.round as u32;
                self.controller.cut(diagnosis.cause(&self.controller, false, true), now, context.latency);
                stats.is_load_related = true;
            }
            return;
        }
        if is_unlimited && diagnosis.is_stray_wait() {
            return;
        }
        // In a chain the test runs at full speed, so a failure that was over at once was a random one.
        if is_unlimited && context.is_chain && probing.was_open() && probing.failed_probes() < 2 {
            return stats.first_attempts.set_background(self.history.count(stats.kind, 0.0));
        }
        let is_plain = diagnosis.is_plainly_load();
        let is_sure = is_plain || diagnosis.is_overwhelming();
        let has_broken_pages = probing.has_found_broken_pages();
        self.has_surely_refused |= is_sure;
        self.surprises = if is_resting { self.surprises + 1 } else { 0 };
        // Where retries succeed, a page that failed twice may only have been unlucky.
        let blames_pages = has_broken_pages && !(diagnosis.is_overwhelming() && context.retries_succeed);
        // The test ran at the present speed, so that speed is not the cause.
        let has_passed =
            blames_pages && !is_unlimited || is_noisy && probing.was_open() && (is_resting || has_broken_pages);
        // A site refuses in one way, so a new kind of failure under its limit is more likely to be noise.
        let is_other_kind = is_resting && !stats.is_load_related && !is_restored && !is_repeat;
        if has_passed || is_other_kind && !is_sure && !probing.was_surely_closed() {
            return stats.detector(incident.of_retries).set_background(diagnosis.with_probes(incident.alarm.count));
        }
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
        let is_expected = (is_plain || is_restored || stats.is_load_related) && !is_in_doubt && !is_repeat;
        let has_reopened = probing.was_surely_closed() && probing.tested_rate().is_some() && !probing.is_noisy();
        let is_proved = is_plain && (probing.was_surely_closed() || diagnosis.has_cost_a_wait());
        // Noise that was measured at full speed includes refusals, and would hide later ones. A slowdown measures it again.
        let is_noise_inflated = is_noisy && is_unlimited && !diagnosis.has_cost_a_wait() && !incident.of_retries;
        if (is_expected || has_reopened || is_proved) && !is_noise_inflated {
            stats.is_load_related = true;
            return;
        }
        let speed = diagnosis.slowdown_speed(cause, self.controller.speed());
        let may_be_refused = !(has_broken_pages || is_repeat && probing.was_open());
        self.phase =
            Phase::Slowdown(incident, Slowdown::new(speed, diagnosis.count_with_probes(), may_be_refused), before);
        self.surprises = 0;
    }

    pub(super) fn on_reply_in_slowdown(&mut self, reply: &Reply, kind: Option<usize>, context: &Context) {
        let Phase::Slowdown(incident, ref mut slowdown, _) = self.phase else { return };
        let failed = (reply.is_retry == incident.of_retries).then_some(kind == Some(incident.kind));
        let Some(finding) = slowdown.on_reply(failed) else { return };
        let Phase::Slowdown(_, slowdown, before) = std::mem::replace(&mut self.phase, Phase::Running) else { return };
        let count = slowdown.count;
        match finding {
            Finding::StillRefused => {
                let alarm = Alarm { began: self.speed_changed_at, count };
                self.start_probing(Incident { alarm, trigger: Trigger::Slowdown, ..incident }, reply, context);
            }
            Finding::Load => {
                // Refusals can only have inflated an earlier measurement, so a lower one replaces it.
                match self.detector(incident) {
                    detector if detector.is_noisy() && count.share() > detector.noise() => detector.learn(count),
                    detector => detector.set_background(count),
                }
                let stats = &mut self.kinds[incident.kind];
                // Retries raised the alarm, so refusals of first attempts may have been passing for noise.
                let first_attempts = self.history.count_first_attempts(stats.kind, self.speed_changed_at);
                if incident.of_retries && first_attempts.share() < stats.first_attempts.noise() {
                    stats.first_attempts.set_background(first_attempts);
                }
                stats.is_load_related = true;
                self.controller.confirm(slowdown.speed);
            }
            Finding::Noise => {
                self.detector(incident).set_background(count);
                self.controller.undo(*before, count.seen, reply.sent);
            }
        }
    }
}
