//! What the domain whose turn it is gets: a permit, a dead letter, or its requests called back.

use std::time::Duration;

use super::domain::Gate;
use super::permit::{Entry, Role};
use super::queue::Line;
use super::{Action, Permit, Reason, Scheduler};
use crate::policy::breaker::Circuit;
use crate::policy::{DomainId, Time};

/// How long a withdrawal gets to free its workers before another domain is asked.
const WITHDRAWAL: Duration = Duration::from_millis(50);
/// After this many refusals with no page between them, the next URL is drawn at random.
const LONG_STALL: u32 = 4;

impl Scheduler {
    pub(super) fn next_request(&mut self, now: Time) -> Option<Action> {
        while let Some(id) = self.turns.next(|turn, id| self.domains[id.index()].seat.turn == Some(turn)) {
            // A retry may have fallen due, or the last proxy have failed, since the domain joined the line.
            let gate = self.review(now, id);
            let domain = &mut self.domains[id.index()];
            let (role, entry) = match gate {
                Gate::Send(Line::Untried) if domain.pace.stalled_rounds() >= Some(LONG_STALL) => {
                    (Role::Ordinary, domain.queue.draw(&mut self.rng))
                }
                Gate::Send(line) => {
                    if line == Line::Budgeted {
                        domain.has_credit = false;
                    }
                    (Role::Ordinary, domain.queue.pop(line))
                }
                Gate::Probe(Some(Line::Untried)) => (Role::Probe, domain.queue.draw(&mut self.rng)),
                Gate::Probe(line) => (Role::Probe, line.and_then(|line| domain.queue.pop(line))),
                _ => continue,
            };
            return Some(self.issue(now, id, role, entry));
        }
        None
    }

    pub(super) fn issue(&mut self, now: Time, id: DomainId, role: Role, entry: Option<Entry>) -> Action {
        let domain = &mut self.domains[id.index()];
        let standing = entry.as_ref().and_then(|entry| entry.standing.as_deref());
        let tried: &[u32] = standing.map_or(&[], |standing| &standing.tried_proxies);
        let new_exit = self.limits.rotating_proxy && !tried.is_empty();
        let permit = Permit {
            domain: id,
            proxy: self.proxies.pick(now, id, &domain.proxies, tried),
            agent: standing.and_then(|standing| standing.next_agent).unwrap_or(domain.agent),
            fresh_connection: role != Role::Ordinary || new_exit || standing.is_some_and(|standing| standing.resent),
            wants_headers: !domain.breaker.replied || domain.quota_left < u32::MAX,
            is_last_for_long: self.turns.is_crowded() && domain.queue.len() == 0,
            sent_at: now,
            role,
            entry,
            spacing_before: domain.spacing,
            body_at: None,
            repeatable: true,
        };
        // The first request after a hold finds a limiter that has saved up.
        if std::mem::take(&mut domain.was_held) {
            domain.pace.rested();
        }
        domain.spacing.sent(now, domain.gap().0);
        domain.in_flight += 1;
        domain.probing |= role == Role::Probe;
        domain.quiet_since.get_or_insert(now);
        self.turns.leave(&mut domain.seat);
        self.review(now, id);
        Action::Send(permit)
    }

    /// Gives up one job of a domain whose jobs are not to be sent.
    pub(super) fn shed(&mut self, now: Time) -> Option<Action> {
        while let Some(id) = self.shedding.pop_front() {
            let domain = &mut self.domains[id.index()];
            domain.seat.shedding = false;
            if domain.gate(now, &self.proxies) != Gate::Shed {
                self.review(now, id);
                continue;
            }
            let barred = domain.barred && now < domain.held_until;
            let reason = if barred { Reason::WaitTooLong } else { Reason::CircuitOpen(domain.last_class) };
            let entry = domain.queue.pop_any()?;
            if matches!(domain.breaker.circuit, Circuit::Open(_)) && !barred {
                self.change_circuit(now, id, |breaker, rules, _| breaker.give_up(rules, now));
            }
            self.give_up(now, id, entry, reason);
            self.review(now, id);
            return self.next_decided();
        }
        None
    }

    /// Takes workers back from the domains that have waited least, so that the longest waits can still end in a page.
    pub(super) fn withdraw(&mut self, now: Time) -> Option<Action> {
        while self.turns.is_hogged() && now >= self.next_withdrawal {
            let id = self.overdue.pop()?;
            let domain = &mut self.domains[id.index()];
            domain.seat.overdue = false;
            if domain.ailing && domain.in_flight > 0 {
                self.next_withdrawal = now + WITHDRAWAL;
                return Some(Action::Cancel(id));
            }
        }
        None
    }
}
