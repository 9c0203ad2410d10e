//! What a domain's failures have shown: its circuit, its learned limits, and how its retries fare.

use std::time::Duration;

use rand::Rng;

use super::traffic::Traffic;
use crate::policy::Time;
use crate::policy::breaker::{Breaker, Circuit, Pause, Signal};
use crate::policy::class::Class;
use crate::policy::failure::Failure;
use crate::policy::limiter::{Context, FailureKind, Limiter, Probe, Reply};
use crate::policy::rules::Rules;
use crate::policy::snapshot::{DomainSnapshot, LearnedLimit, ReportedLimit};
use crate::scheduler::permit::{Permit, Role};

/// A new limit is reported when its rate differs from the last reported one by this share.
const WORTH_REPORTING: f64 = 0.1;

/// One outcome, with the state of the domain's queue at that moment.
pub struct Observation<'a> {
    pub now: Time,
    pub permit: &'a Permit,
    pub failure: Option<Failure>,
    pub signal: Signal,
    /// The number of other jobs that are waiting, and of those among them that have not been charged a failure.
    pub waiting: u64,
    pub fresh: u64,
    /// How many of those have not failed at all.
    pub untried: u64,
    pub is_contended: bool,
    pub retries_succeed: bool,
}

pub struct Health {
    breaker: Breaker,
    limiter: Option<Box<Limiter>>,
    pub last_class: Class,
    is_failing: bool,
    /// The time of the last success, or of the first failure after it. Announced waits and pauses move it on.
    no_page_since: Time,
    pub is_probing: bool,
    /// The next probe of an open circuit repeats a page that worked.
    probes_with_control: bool,
    reported_circuit: Circuit,
    reported_limit: LearnedLimit,
}

impl Health {
    pub fn new(now: Time) -> Self {
        Self {
            breaker: Breaker::default(),
            limiter: None,
            last_class: Class::Network,
            is_failing: false,
            no_page_since: now,
            is_probing: false,
            probes_with_control: false,
            reported_circuit: Circuit::Closed,
            reported_limit: LearnedLimit::default(),
        }
    }

    pub fn circuit(&self) -> Circuit {
        self.breaker.circuit()
    }

    pub fn limiter(&self) -> Option<&Limiter> {
        self.limiter.as_deref()
    }

    /// When `--max-wait` runs out, if the domain gives no page until then.
    pub fn give_up_at(&self, rules: &Rules, traffic: &Traffic) -> Option<Time> {
        Some(self.no_page_since + max_wait(rules, traffic)?)
    }

    /// Whether nothing would be lost by dropping this once the domain has no jobs.
    pub fn is_forgettable(&self, rules: &Rules) -> bool {
        let has_speed = self.limiter().is_some_and(|limiter| limiter.speed() != LearnedLimit::default());
        let is_reported = self.reported_circuit == Circuit::Closed && self.reported_limit == LearnedLimit::default();
        self.breaker.is_closed() && is_reported && !has_speed && !rules.has_classic_breaker()
    }

    /// The most requests that may be in flight. It is zero while a probe is, since a probe is sent alone.
    pub fn max_in_flight(&self, rules: &Rules) -> u32 {
        match self.limiter() {
            _ if self.is_probing => 0,
            Some(limiter) if !rules.has_classic_breaker() => limiter.concurrency(rules.per_domain),
            limiter => {
                limiter.map_or(u32::MAX, |it| it.concurrency(rules.per_domain)).min(self.breaker.max_in_flight())
            }
        }
    }

    /// If the next request must be a probe: its role, and the earliest time for it.
    pub fn next_probe(&self, is_drained: bool) -> Option<(Role, Time)> {
        let at = match self.circuit() {
            Circuit::Open(Pause { probe_at, .. }) | Circuit::GivenUp { probe_at } => probe_at,
            Circuit::Closed => {
                let (probe, at) = self.limiter()?.next_probe(is_drained)?;
                return Some((Role::LimitProbe(probe), Time::from_secs_f64(at)));
            }
        };
        Some((Role::CircuitProbe(if self.probes_with_control { Probe::Control } else { Probe::Random }), at))
    }

    /// The replies that were in doubt have proved to be real answers, and so were no failures.
    pub fn on_doubts_cleared(&mut self, now: Time) {
        if let Some(limiter) = &mut self.limiter {
            let Failure { class, status, .. } = Failure::in_doubt();
            limiter.withdraw(FailureKind { class, status }, now.as_secs_f64());
        }
    }

    /// Learns from an outcome. Returns whether it was probably a refusal, which is not the URL's fault.
    pub fn observe(&mut self, rules: &Rules, traffic: &Traffic, seen: &Observation<'_>, rng: &mut impl Rng) -> bool {
        let failure = seen.failure.filter(|_| !matches!(seen.signal, Signal::Alive | Signal::Unclear));
        if !self.is_failing || failure.is_none() {
            self.no_page_since = self.no_page_since.max(seen.now);
        }
        self.is_failing = failure.is_some();
        self.last_class = seen.failure.map_or(self.last_class, |failure| failure.class);
        let is_refusal = rules.adaptive && seen.signal != Signal::Unclear && self.learn(rules, traffic, seen, failure);
        self.update_circuit(rules, traffic, seen, rng);
        is_refusal
    }

    fn learn(&mut self, rules: &Rules, traffic: &Traffic, seen: &Observation<'_>, failure: Option<Failure>) -> bool {
        let permit = seen.permit;
        // A domain with a single URL has no speed to learn.
        if failure.is_some() && (seen.waiting > 0 || traffic.has_given_page || !traffic.is_drained()) {
            let &Traffic { busy_since: since, pages_while_busy: pages, .. } = traffic;
            self.limiter.get_or_insert_with(|| {
                Box::new(Limiter::new(rules.per_domain, since, permit.sent_at.as_secs_f64().max(since), pages))
            });
        }
        let until_give_up = self.give_up_at(rules, traffic).and_then(|at| at.checked_sub(permit.sent_at));
        let Some(limiter) = &mut self.limiter else { return false };
        let reply = Reply {
            sent: permit.sent_at.as_secs_f64(),
            ended: permit.body_at.unwrap_or(seen.now).as_secs_f64(),
            failure: failure.map(|Failure { class, status, .. }| FailureKind { class, status }),
            probe: permit.role.probe(),
            // Once a short list has been refused from end to end, its refused jobs are all that can show the limit.
            is_retry: permit.job.as_ref().is_some_and(|job| job.has_failed_here)
                && !(permit.was_refused && seen.untried == 0),
            in_flight: permit.in_flight,
            pages_meanwhile: traffic.pages_while_busy.saturating_sub(permit.pages_before),
            announced_wait: failure.is_some_and(|failure| failure.announced.is_some()),
        };
        // If the domain has never given a page, its few URLs may simply be broken, and deserve no long wait.
        let may_be_broken = !traffic.has_given_page && seen.fresh < FEW_URLS;
        let longest_pause =
            if may_be_broken { rules.backoff_for(self.last_class).ceiling(0) } else { rules.backoff.max };
        let context = Context {
            latency: traffic.latency().map_or(reply.ended - reply.sent, |it| it.as_secs_f64()).max(1e-6),
            has_control: traffic.has_repeatable_page,
            waiting: seen.waiting,
            has_untried: seen.untried > 0,
            is_chain: seen.waiting == 0 && permit.in_flight == 1 && traffic.is_drained(),
            retries_succeed: seen.retries_succeed,
            is_contended: seen.is_contended,
            longest_pause: longest_pause.min(until_give_up.unwrap_or(Duration::MAX)).as_secs_f64(),
        };
        let is_refusal = limiter.on_reply(reply, &context);
        // Without a breaker nothing ends the wait for a site that is down, so its URLs go on to use up their retries.
        let is_long =
            limiter.closed_since().is_some_and(|since| reply.ended - since >= rules.backoff.max.as_secs_f64());
        if is_long && rules.breaker.is_none() && seen.signal == Signal::Down {
            limiter.blame_pages(reply.ended);
        }
        is_refusal
    }

    fn update_circuit(&mut self, rules: &Rules, traffic: &Traffic, seen: &Observation<'_>, rng: &mut impl Rng) {
        let (Some(breaker_rules), Some(max_wait)) = (&rules.breaker, max_wait(rules, traffic)) else { return };
        let now = seen.now;
        let permit = seen.permit;
        if !self.breaker.is_closed() {
            match (permit.role, seen.signal) {
                (Role::CircuitProbe(_), Signal::Down | Signal::Denied) => {
                    self.breaker.probe_failed(breaker_rules, now, rng);
                    self.probes_with_control = !self.probes_with_control;
                }
                (Role::CircuitProbe(_), Signal::Throttled) if now >= self.no_page_since + max_wait => {
                    self.breaker.give_up(breaker_rules, now);
                }
                (Role::CircuitProbe(_), _) => self.breaker.close(now),
                _ => {}
            }
            return;
        }
        let is_classic = rules.has_classic_breaker();
        let is_first_attempt = permit.job.as_ref().map_or(!is_classic, |job| job.failures_here == 0);
        let counts = is_first_attempt || !is_classic && seen.signal == Signal::Alive;
        self.breaker.count(breaker_rules, now, permit.sent_at, seen.signal, counts);
        let closed_for = self.limiter().and_then(Limiter::closed_since).map(|since| now.as_secs_f64() - since);
        let has_streak = self.breaker.has_streak(traffic.has_replied);
        let opens = if is_classic {
            has_streak || self.breaker.is_over_threshold(breaker_rules)
        } else {
            // The limiter deals with shorter closures, with random failures and with broken pages.
            let is_long = closed_for.is_some_and(|seconds| seconds >= breaker_rules.first_pause.as_secs_f64());
            has_streak && (is_long || !traffic.has_replied || !traffic.has_given_page && seen.fresh == 0)
        };
        // A domain that only ever throttles gives no page either.
        let only_refuses = self.limiter().is_some_and(Limiter::fails_every_probe)
            || self.limiter.is_none() && seen.signal == Signal::Throttled && seen.fresh > 0;
        if only_refuses && now >= self.no_page_since + max_wait {
            self.breaker.give_up(breaker_rules, now);
        } else if opens {
            let since = if is_classic { now } else { self.no_page_since };
            self.breaker.open(breaker_rules, now, since + max_wait);
        }
    }

    /// Gives the domain up, because a fixed pause outlasts `--max-wait`.
    pub fn give_up(&mut self, rules: &Rules, now: Time) {
        if let (Some(rules), Circuit::Open(_)) = (&rules.breaker, self.circuit()) {
            self.breaker.give_up(rules, now);
        }
    }

    /// Keeps `span` from counting toward `--max-wait`.
    pub fn extend_max_wait(&mut self, now: Time, span: Duration) {
        self.breaker.extend_max_wait(span);
        self.no_page_since = if self.is_failing { self.no_page_since } else { self.no_page_since.max(now) } + span;
    }

    pub fn cancel_probing(&mut self, now: Time) {
        if let Some(limiter) = &mut self.limiter {
            limiter.cancel_probing(now.as_secs_f64());
        }
    }

    pub fn on_idle_until(&mut self, now: Time) {
        if let Some(limiter) = &mut self.limiter {
            limiter.on_idle_until(now.as_secs_f64());
        }
    }

    /// Undoes the effects of a local outage that lasted from `since` until now.
    pub fn on_local_outage_ended(&mut self, now: Time, since: Time) {
        self.breaker.extend_max_wait(now - since);
        self.no_page_since = now.min(self.no_page_since + (now - since));
        if self.breaker.is_closed() || self.breaker.changed_at() >= since {
            self.breaker.close(now);
            self.cancel_probing(now);
        }
    }

    /// If the circuit has changed since this was last called: what it was, and what it is.
    pub fn take_circuit_change(&mut self) -> Option<(Circuit, Circuit)> {
        let circuit = self.circuit();
        Some((std::mem::replace(&mut self.reported_circuit, circuit), circuit)).filter(|(old, new)| old != new)
    }

    /// The learned limit, if it has changed noticeably since it was last returned.
    pub fn take_limit_change(&mut self) -> Option<ReportedLimit> {
        let limit = self.limiter()?.limit();
        let reported = self.reported_limit;
        let is_same_rate = match (limit.rate, reported.rate) {
            (Some(rate), Some(reported)) => (rate / reported - 1.0).abs() < WORTH_REPORTING,
            (rate, reported) => rate == reported,
        };
        (!is_same_rate || limit.concurrency != reported.concurrency).then(|| {
            self.reported_limit = limit;
            ReportedLimit { limit, refuses_with_200: self.limiter().is_some_and(Limiter::refuses_with_200) }
        })
    }

    /// The circuit and the learned limits. The other fields of the snapshot are left empty.
    pub fn snapshot(&self, rules: &Rules, now: Time) -> DomainSnapshot {
        let pause = match (self.circuit(), &rules.breaker) {
            (Circuit::Open(pause), _) => Some(pause),
            (Circuit::GivenUp { probe_at }, Some(rules)) => {
                Some(Pause { length: rules.longest_pause, probe_at, give_up_at: now })
            }
            _ => None,
        };
        let limit = self.limiter().map(Limiter::limit).unwrap_or_default();
        let penalty = self.limiter().filter(|_| limit.rate.is_some()).map_or(0.0, Limiter::penalty);
        DomainSnapshot {
            pace: limit.rate,
            concurrency: limit.concurrency,
            penalty: Duration::from_secs_f64(penalty),
            circuit: pause.map(|pause| (pause.shifted(|at| at.saturating_sub(now)), self.last_class)),
            ..DomainSnapshot::default()
        }
    }

    pub fn restore(&mut self, rules: &Rules, now: Time, from: &DomainSnapshot) {
        let limit = LearnedLimit { rate: from.pace, concurrency: from.concurrency };
        if rules.adaptive && limit != LearnedLimit::default() {
            let mut limiter = Limiter::new(rules.per_domain, now.as_secs_f64(), now.as_secs_f64(), 0);
            limiter.restore(limit, from.penalty.as_secs_f64());
            self.limiter = Some(Box::new(limiter));
        }
        if let (Some((pause, class)), Some(_)) = (from.circuit, &rules.breaker) {
            self.last_class = class;
            self.breaker.restore(now, pause.shifted(|at| now + at));
        }
    }
}

/// Fewer URLs than this may all be broken without the domain being down.
const FEW_URLS: u64 = 100;

/// `--max-wait`, which is shorter by default for a domain that has never accepted a request.
pub fn max_wait(rules: &Rules, traffic: &Traffic) -> Option<Duration> {
    let breaker = rules.breaker.as_ref()?;
    Some(if traffic.has_accepted_us { breaker.max_wait } else { breaker.max_wait_unproven })
}
