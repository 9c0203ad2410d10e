//! Chooses the next action: a request to send, a job to give up, or requests to cancel.

use std::time::Duration;

use super::Scheduler;
use super::domain::Subqueue;
use super::job::Job;
use super::permit::{Action, Halt, Permit, Reason, Role};
use crate::policy::breaker::Circuit;
use crate::policy::outage::Network;
use crate::policy::proxies::Tried;
use crate::policy::{DomainId, Time};

/// How long a cancellation gets to free its slots before another domain is asked.
const CANCELLATION_TIME: Duration = Duration::from_millis(50);

impl Scheduler {
    /// What outcomes have already decided. A run that is stopping takes these and sends nothing more.
    pub fn next_decided(&mut self) -> Option<Action> {
        self.decided.pop_front()
    }

    pub fn poll(&mut self, now: Time) -> Option<Action> {
        self.domains.fire_timers(now, &self.proxies);
        if let Some(action) = self.next_decided() {
            return Some(action);
        }
        if self.local.outage.network() != Network::Up {
            let action = self.test_network(now);
            if action.is_some() || self.local.outage.pauses_run() {
                return action;
            }
        }
        self.domains.grant_credit(now, &self.proxies);
        if !self.local.is_short(now)
            && let Some((id, role, subqueue)) = self.next_to_send(now)
        {
            return Some(self.issue(now, id, role, subqueue));
        }
        if let Some((id, subqueue, reason)) = self.domains.next_to_give_up(now, &self.proxies)
            && let Some(job) = self.domains[id].take_to_give_up(now, subqueue, reason)
        {
            self.give_up(now, id, &job, if subqueue == Subqueue::Undecided { Reason::Exhausted } else { reason });
            self.review(now, id);
        } else if now >= self.next_cancellation
            && let Some(id) = self.domains.next_to_cancel()
        {
            self.next_cancellation = now + CANCELLATION_TIME;
            return Some(Action::Cancel(id));
        } else {
            self.end_deferrals(now);
        }
        self.next_decided()
    }

    /// When to poll again if no outcome and no job arrives first.
    pub fn next_wake(&self, now: Time) -> Option<Time> {
        let others = [self.domains.next_wake(), Some(self.next_cancellation).filter(|&at| at > now)];
        others.into_iter().flatten().filter(|_| !self.local.outage.pauses_run()).chain(self.local.next_wake(now)).min()
    }

    fn issue(&mut self, now: Time, id: DomainId, role: Role, subqueue: Option<Subqueue>) -> Action {
        let (job, spacing_before) = self.domains[id].start_request(now, role, subqueue, &mut self.rng);
        let domain = &self.domains[id];
        let tried = job.as_ref().map(|job| job.tried_proxies).unwrap_or_default();
        let needs_new_exit = self.limits.rotating_proxy && tried != Tried::default();
        let tests_connection = matches!(role, Role::CircuitProbe(_) | Role::NetworkProbe);
        let permit = Permit {
            domain: id,
            proxy: self.proxies.pick(now, id, &domain.proxies, tried),
            agent: job.as_ref().and_then(Job::next_agent).unwrap_or(domain.agent),
            fresh_connection: tests_connection || needs_new_exit || job.as_ref().is_some_and(|job| job.is_resend),
            wants_headers: !domain.traffic.has_replied || domain.holds().quota_left.is_some(),
            is_last_for_long: self.domains.pool.has_many_ready() && domain.queue.len() == 0,
            sent_at: now,
            role,
            job,
            spacing_before,
            body_at: None,
            in_flight: domain.traffic.in_flight,
            pages_before: domain.traffic.pages_while_busy,
            is_among_first: !domain.traffic.has_replied,
            repeatable: true,
            is_final: false,
            is_released: false,
            was_refused: subqueue == Some(Subqueue::Refused),
        };
        self.domains.end_turn(id);
        self.review(now, id);
        Action::Send(permit)
    }

    /// While the network is in doubt, requests pages that have worked before.
    fn test_network(&mut self, now: Time) -> Option<Action> {
        if self.local.halt_at().is_some_and(|at| at <= now) {
            return Some(Action::Stop(Halt::Offline));
        }
        if self.domains.pool.is_full() {
            return None;
        }
        let may_send = |id| self.domains[id].limits(now, &self.proxies).is_none();
        let id = self.local.outage.next_probe(now, may_send, |id| self.domains[id].circuit() == Circuit::Closed)?;
        Some(self.issue(now, id, Role::NetworkProbe, None))
    }
}
