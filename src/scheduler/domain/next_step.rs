//! Decides what a domain can do now, from every condition that a request to it must meet.

use std::time::Duration;

use super::queue::Subqueue;
use super::{Domain, checks};
use crate::policy::Time;
use crate::policy::breaker::Circuit;
use crate::policy::limiter::Probe;
use crate::policy::proxies::Proxies;
use crate::scheduler::permit::{Delay, Reason, Role};

/// Until its first reply a domain may never answer at all, so it gets only this many requests.
const UNTIL_FIRST_REPLY: u32 = 2;

/// The subqueues of the jobs that have failed, and wait for a time.
const RETRIES: [Subqueue; 5] =
    [Subqueue::Prerequisite, Subqueue::Refused, Subqueue::FreeRetry, Subqueue::PaidRetry, Subqueue::InDoubt];

/// What a domain can do now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextStep {
    /// Send a job from this subqueue, or with `None` a page that has already succeeded.
    Send(Role, Option<Subqueue>),
    /// Give up a job from this subqueue without sending it.
    GiveUp(Subqueue, Reason),
    At(Time, Delay),
    /// Only a retry is due, and it has no credit. Something else happens at the time given.
    NeedsCredit(Option<Time>),
    /// Nothing, until a job arrives or a request ends.
    Blocked,
}

impl Domain {
    /// The least time between two requests, and the rule that sets it.
    pub(super) fn gap(&self) -> (Duration, Delay) {
        let learned = self.limiter().and_then(|limiter| limiter.speed().rate);
        latest([
            (gap_at(self.rules.rate), Delay::Rate),
            (gap_at(learned), Delay::Pace),
            (self.holds().crawl_delay, Delay::Robots),
        ])
    }

    /// Checks the limits that hold for every request, whatever it is for. `None` if they allow one now.
    pub fn limits(&self, now: Time, proxies: &Proxies) -> Option<NextStep> {
        let holds = self.holds();
        let max_in_flight = [
            Some(self.rules.per_domain),
            (!self.traffic.has_replied).then_some(UNTIL_FIRST_REPLY),
            holds.quota_left.map(|left| left.max(1)),
            self.health.as_ref().map(|health| health.max_in_flight(&self.rules)),
        ];
        if holds.is_paused() || max_in_flight.into_iter().flatten().any(|most| self.traffic.slots_taken() >= most) {
            return Some(NextStep::Blocked);
        }
        let (gap, spaced_by) = self.gap();
        let (at, delay) = latest([
            (self.spacing.next(gap), spaced_by),
            (proxies.ready_at(now, &self.proxies), Delay::Proxies),
            (holds.until, Delay::Announced),
        ]);
        (at > now).then_some(NextStep::At(at, delay))
    }

    /// Decides what the domain can do now. This is the only place that admits a request.
    pub fn next_step(&self, now: Time, proxies: &Proxies) -> NextStep {
        let Some(any_subqueue) = self.queue.any_subqueue().filter(|_| !self.holds().is_paused()) else {
            return NextStep::Blocked;
        };
        if self.holds().is_too_long(now) {
            return NextStep::GiveUp(any_subqueue, Reason::WaitTooLong);
        }
        if let Some(step) = self.check_step(now) {
            return self.limits(now, proxies).unwrap_or(step);
        }
        let next_probe = self.health.as_ref().and_then(|it| Some((it, it.next_probe(self.traffic.is_drained())?)));
        let Some((health, (role, probe_at))) = next_probe else {
            return self.limits(now, proxies).unwrap_or_else(|| self.ordinary_step(now));
        };
        let give_up = NextStep::GiveUp(any_subqueue, Reason::CircuitOpen(health.last_class));
        let (give_up_at, delay) = match health.circuit() {
            Circuit::Closed => (Time::MAX, Delay::Pace),
            Circuit::Open(pause) => (pause.give_up_at, Delay::Circuit { give_up_at: pause.give_up_at }),
            Circuit::GivenUp { .. } => (Time::ZERO, Delay::Pace),
        };
        let wait = |at: Time, delay| if now < give_up_at { NextStep::At(at.min(give_up_at), delay) } else { give_up };
        if now < probe_at {
            return wait(probe_at, delay);
        }
        self.limits(now, proxies).unwrap_or_else(|| match self.probe_step(now, role) {
            // A long backoff must not put off the end of `--max-wait`.
            NextStep::At(at, delay) => wait(at, delay),
            step => step,
        })
    }

    fn check_step(&self, now: Time) -> Option<NextStep> {
        let (probe, subqueue, at) = checks::next_request(self.replies()?, &self.queue, &self.traffic, now)?;
        let step = match subqueue {
            Some(subqueue) if self.queue.len_of(subqueue) == 0 => NextStep::Blocked,
            _ if now < at => NextStep::At(at, Delay::Pace),
            _ => NextStep::Send(Role::LimitProbe(probe), subqueue),
        };
        (self.circuit() == Circuit::Closed && !self.holds().awaits_prerequisite()).then_some(step)
    }

    fn ordinary_step(&self, now: Time) -> NextStep {
        let holds = self.holds();
        let queue = &self.queue;
        let sample_at = holds.next_sample_at().filter(|&at| now < at && queue.is_due(Subqueue::Untried, now));
        let is_blocked = self.replies().is_some_and(|replies| replies.may_be_blocked_from_start())
            && queue.len_of(Subqueue::FreeRetry) > 0;
        let is_open = |subqueue| match subqueue {
            Subqueue::Prerequisite => true,
            _ if holds.awaits_prerequisite() => false,
            Subqueue::PaidRetry => self.has_credit,
            Subqueue::Untried => sample_at.is_none() && !holds.is_untried_paused && !is_blocked,
            _ => true,
        };
        match queue.next_subqueue(now, is_open) {
            Some(Subqueue::PaidRetry) => NextStep::Send(Role::PaidRetry, Some(Subqueue::PaidRetry)),
            Some(subqueue) => NextStep::Send(Role::Ordinary, Some(subqueue)),
            None if !holds.awaits_prerequisite() && queue.is_due(Subqueue::PaidRetry, now) => {
                let give_up_at = self.health.as_ref().and_then(|health| health.give_up_at(&self.rules, &self.traffic));
                if give_up_at.is_some_and(|at| at <= now) {
                    return NextStep::GiveUp(Subqueue::PaidRetry, Reason::Exhausted);
                }
                let unpaid = [Subqueue::Prerequisite, Subqueue::Refused, Subqueue::FreeRetry, Subqueue::InDoubt];
                NextStep::NeedsCredit([queue.next_due(&unpaid), sample_at, give_up_at].into_iter().flatten().min())
            }
            None => self.wait_for_job(sample_at),
        }
    }

    /// Chooses the probe. It needs no credit, and a retry stands in for a control if no page may be repeated.
    fn probe_step(&self, now: Time, role: Role) -> NextStep {
        let due = |subqueues: &[Subqueue]| {
            let is_open = |subqueue| subqueue == Subqueue::Prerequisite || !self.holds().awaits_prerequisite();
            subqueues.iter().copied().find(|&subqueue| is_open(subqueue) && self.queue.is_due(subqueue, now))
        };
        let retry = due(&RETRIES);
        let waiting = due(&[Subqueue::Prerequisite, Subqueue::Immediate, Subqueue::Untried]).or(retry);
        let as_probe =
            |probe| if let Role::LimitProbe(_) = role { Role::LimitProbe(probe) } else { Role::CircuitProbe(probe) };
        let has_control = self.traffic.has_repeatable_page;
        match role.probe() {
            Some(Probe::Control) if has_control => NextStep::Send(role, None),
            Some(Probe::Control | Probe::Retry) if retry.is_some() => NextStep::Send(role, retry),
            Some(Probe::Control) if waiting.is_some() => NextStep::Send(as_probe(Probe::Random), waiting),
            _ if waiting.is_some() => NextStep::Send(role, waiting),
            _ if has_control && matches!(role, Role::CircuitProbe(_)) => NextStep::Send(as_probe(Probe::Control), None),
            _ => self.wait_for_job(None),
        }
    }

    fn wait_for_job(&self, sample_at: Option<Time>) -> NextStep {
        let due = match self.holds().awaits_prerequisite() {
            true => self.queue.next_due(&[Subqueue::Prerequisite]),
            false => self.queue.next_due(&RETRIES).into_iter().chain(sample_at).min(),
        };
        due.map_or(NextStep::Blocked, |due| NextStep::At(due, Delay::Backoff))
    }
}

fn gap_at(rate: Option<f64>) -> Duration {
    rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rate.recip()))
}

fn latest<const N: usize>(times: [(Time, Delay); N]) -> (Time, Delay) {
    times.into_iter().max_by_key(|(time, _)| *time).expect("there is at least one")
}
