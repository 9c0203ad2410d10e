//! Passes an outcome to its domain's pace and circuit, and announces what that changes.

use rand::rngs::SmallRng;

use super::domain::{Domain, Errors, Recovery};
use super::notice::Notice;
use super::permit::Role;
use super::{Failure, Permit, Scheduler};
use crate::policy::breaker::{Breaker, BreakerRules, Circuit, STREAK, Sign};
use crate::policy::class::Class;
use crate::policy::snapshot::LearnedLimit;
use crate::policy::{DomainId, Time};

impl Scheduler {
    /// Returns what the outcome says about the domain.
    pub(super) fn learn(&mut self, now: Time, permit: &Permit, failure: Option<Failure>) -> Sign {
        let sign = failure.map_or(Sign::Alive, |failure| self.sign(now, permit, failure));
        let domain = &mut self.domains[permit.domain.index()];
        if domain.rules.adaptive {
            domain.adjust_pace(now, permit, failure);
        }
        let is_handled = domain.pace.is_noisy() || domain.pace.rate().is_some();
        domain.breaker.share_is_explained = is_handled && domain.errors == Errors::Refusals;
        domain.count_refusals(now, failure);
        self.tell_breaker(now, permit, sign);
        self.tell_pace(permit.domain);
        sign
    }

    /// A 403 also turns the domain to another proxy and agent.
    fn sign(&mut self, now: Time, permit: &Permit, failure: Failure) -> Sign {
        let (id, forbidden) = (permit.domain, failure.class == Class::Forbidden);
        let gateway = self.limits.rotating_proxy && permit.proxy.is_some();
        let is_refused = |proxy: &u32| match failure.status {
            // A proxy that cannot reach a site says so with one of these.
            Some(502 | 504) => true,
            // One that is overloaded or unpaid answers everything like this, while others bring the pages.
            Some(402 | 429 | 500..) => self.domains[id.index()].served > 0 && !self.proxies.has_brought_page(*proxy),
            _ => false,
        };
        if let Some(proxy) = permit.proxy.filter(|proxy| !gateway && (forbidden || is_refused(proxy))) {
            self.proxies.avoid(now, permit.sent_at, proxy, id);
        }
        let domain = &mut self.domains[id.index()];
        if forbidden && permit.agent == domain.agent {
            domain.agent = (domain.agent + 1) % domain.rules.agents;
        }
        if failure.class.traits().outage {
            Sign::Down
        } else if forbidden && !gateway && self.proxies.has_welcome(now, id, &domain.proxies) {
            Sign::Neither
        } else if forbidden || failure.status == Some(401) {
            Sign::Denied
        } else if failure.class == Class::RateLimited {
            Sign::Neither
        } else {
            Sign::Alive
        }
    }

    /// Announces the pace when it starts, ends, or has moved by a tenth.
    fn tell_pace(&mut self, id: DomainId) {
        let domain = &mut self.domains[id.index()];
        let rate = domain.pace.rate();
        let moved = match (rate, domain.told_pace) {
            (Some(rate), Some(told)) => !(0.9..1.1).contains(&(rate / told)),
            (rate, told) => rate != told,
        };
        if moved {
            domain.told_pace = rate;
            self.notices.push_back(Notice::Limit { domain: id, limit: LearnedLimit { rate, concurrency: None } });
        }
    }

    fn tell_breaker(&mut self, now: Time, permit: &Permit, sign: Sign) {
        let id = permit.domain;
        let Domain { breaker, refusals, .. } = &self.domains[id.index()];
        let (was_closed, unchanged_for) = (breaker.is_closed(), now - breaker.changed_at);
        let refused_for = (refusals.count >= STREAK).then(|| now.saturating_sub(refusals.since));
        let first_attempt = permit.entry.as_ref().is_some_and(|entry| !entry.has(|past| past.failed_after.is_some()));
        self.change_circuit(now, id, |breaker, rules, rng| match (permit.role, sign) {
            (Role::Probe, _) if was_closed => {}
            // A domain that sends nothing but 429 yields nothing, too.
            _ if refused_for >= Some(breaker.max_wait(rules)) => breaker.give_up(rules, now),
            (Role::Probe, Sign::Down | Sign::Denied) => breaker.probe_failed(rules, now, rng),
            (Role::Probe, _) => breaker.close(now),
            _ => breaker.count(rules, now, permit.sent_at, sign, first_attempt),
        });

        let domain = &mut self.domains[id.index()];
        match (was_closed, domain.breaker.is_closed()) {
            (false, true) => domain.recovery = Some(Recovery { served: domain.served, open_for: unchanged_for }),
            // The kind of probe that closed the circuit goes first the next time.
            (false, false) if permit.role == Role::Probe => domain.probe_with_served_page = permit.entry.is_some(),
            (true, false) if matches!(sign, Sign::Down | Sign::Alive) => domain.suspect_limiter(now, unchanged_for),
            // At the end of a list only retries are left, and they do not open the circuit.
            (true, true) if sign == Sign::Down && domain.failures_in_a_row == STREAK => {
                domain.suspect_limiter(now, unchanged_for)
            }
            _ => {}
        }
    }

    /// Applies `change` if the domain has a breaker, and announces what it did.
    pub(super) fn change_circuit(
        &mut self,
        now: Time,
        id: DomainId,
        change: impl FnOnce(&mut Breaker, &BreakerRules, &mut SmallRng),
    ) {
        let domain = &mut self.domains[id.index()];
        let Some(rules) = &domain.rules.breaker else { return };
        let before = domain.breaker.circuit;
        change(&mut domain.breaker, rules, &mut self.rng);
        let circuit = domain.breaker.circuit;
        if circuit != before {
            let is_open = |circuit| u32::from(matches!(circuit, Circuit::Open(_)));
            self.open_circuits = self.open_circuits + is_open(circuit) - is_open(before);
            if before == Circuit::Closed {
                domain.breaker.changed_at = now;
            }
            self.notices.push_back(Notice::Circuit { domain: id, circuit });
        }
    }
}
