//! When the fault may be this machine's: its network is down, or it is out of sockets.

use std::time::Duration;

use super::notice::Notice;
use super::permit::{Entry, Role};
use super::queue::Line;
use super::{Action, Halt, Reason, Scheduler};
use crate::policy::outage::Network;
use crate::policy::{DomainId, Time};

const SHORTAGE_PAUSE: Duration = Duration::from_millis(200);
/// The longest that a final failure is kept back.
const REPRIEVE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Shortage {
    since: Time,
    pub paused_until: Time,
}

/// A job whose last failure would be final, kept back while it may prove to be our own.
pub struct Reprieve {
    pub since: Time,
    pub domain: DomainId,
    pub entry: Entry,
}

impl Scheduler {
    pub(super) fn run_short(&mut self, now: Time) {
        let since = self.shortage.map_or(now, |shortage| shortage.since);
        self.shortage = Some(Shortage { since, paused_until: now + SHORTAGE_PAUSE });
        if now - since > self.limits.max_offline {
            self.decided.push_back(Action::Stop(Halt::OutOfResources));
        }
    }

    /// While the network is in doubt, asks for pages that were served before.
    pub(super) fn test_network(&mut self, now: Time) -> Option<Action> {
        if self.outage.down_since().is_some_and(|since| now >= since + self.limits.max_offline) {
            return Some(Action::Stop(Halt::Offline));
        }
        if self.outage.next_probes().is_some_and(|at| at <= now) {
            let mut able: Vec<DomainId> = self.outage.witnesses().collect();
            able.retain(|id| self.domains[id.index()].limits(now, &self.proxies).is_none());
            // Open circuits are asked only when the outage has opened them all.
            let closed = |id: &DomainId| self.domains[id.index()].breaker.is_closed();
            if able.iter().any(closed) {
                able.retain(closed);
            }
            self.witnesses = self.outage.ask(now, able.into_iter());
        }
        while let Some(id) = self.witnesses.pop_if(|_| !self.turns.is_full()) {
            if self.domains[id.index()].limits(now, &self.proxies).is_none() {
                return Some(self.issue(now, id, Role::Witness, None));
            }
            self.outage.probe_ended(now);
        }
        None
    }

    pub(super) fn witness_ended(&mut self, now: Time) {
        let before = self.outage.network;
        self.outage.probe_ended(now);
        if before != Network::Down && self.outage.network == Network::Down {
            self.notices.push_back(Notice::Network { up: false });
        }
    }

    /// Any reply shows that this machine works, and settles whose fault the silence before it was.
    pub(super) fn network_works(&mut self, now: Time) {
        self.shortage = None;
        if let Some(outage) = self.outage.answered(now) {
            self.notices.push_back(Notice::Network { up: true });
            for id in (0..self.domains.len() as u32).map(DomainId) {
                self.forgive(now, id, outage.since);
            }
        }
        while self.witnesses.pop().is_some() {
            self.outage.probe_ended(now);
        }
        self.rejudge_reprieved(now);
    }

    /// Undoes what an outage of ours, from `since` until now, did to a domain's circuit.
    fn forgive(&mut self, now: Time, id: DomainId, since: Time) {
        let breaker = &mut self.domains[id.index()].breaker;
        breaker.excuse(now - since);
        if breaker.is_closed() || breaker.changed_at >= since {
            self.change_circuit(now, id, |breaker, _, _| breaker.close(now));
        }
        self.domains[id.index()].recovery = None;
        self.review(now, id);
    }

    fn rejudge_reprieved(&mut self, now: Time) {
        for Reprieve { domain, mut entry, .. } in std::mem::take(&mut self.reprieved) {
            if entry.standing().refund(&self.outage) {
                self.enqueue(domain, now, entry, Line::Free);
                self.review(now, domain);
            } else {
                self.give_up(now, domain, entry, Reason::Exhausted);
            }
        }
    }

    /// With no request under way and no test to come, nothing could show the silence to be ours.
    pub(super) fn end_reprieves(&mut self, now: Time) -> Option<Action> {
        let oldest = self.reprieved.first()?;
        let is_settled = self.turns.in_flight() == 0 && self.outage.network == Network::Up;
        if is_settled || now - oldest.since > REPRIEVE {
            self.rejudge_reprieved(now);
        }
        self.next_decided()
    }
}
