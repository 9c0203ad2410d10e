//! All domains, sorted by what each is waiting for: a slot, a time, retry credit, or its jobs to be given up.
//!
//! Every change to a domain ends with [`Agenda::review`], so nothing here has to look at all domains.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::domain::{Domain, Gate, Lane, Latency};
use super::notice::Notice;
use super::permit::{Delay, Reason, Role};
use super::pool::{Membership, Pool};
use crate::policy::breaker::Circuit;
use crate::policy::budget::Budget;
use crate::policy::proxies::Proxies;
use crate::policy::rules::Limits;
use crate::policy::{DomainId, Time};

/// With replies quicker than these, more requests at a time would only keep this machine busier.
const SLOW_FOR_THE_RUN: Duration = Duration::from_millis(50);
const SLOW_FOR_ONE_DOMAIN: Duration = Duration::from_millis(10);

/// A domain, and which of the agenda's lists it is in.
struct Entry {
    domain: Domain,
    member: Membership,
    /// The time of its timer. Timers with any other time are stale.
    wake_at: Option<Time>,
    /// What it adds to the agenda's count of paid retries.
    paid_retries: u32,
    awaits_credit: bool,
    is_giving_up: bool,
    is_overdue: bool,
}

pub struct Agenda {
    #[expect(clippy::vec_box, reason = "growing a table of whole entries would briefly need twice their memory")]
    entries: Vec<Box<Entry>>,
    pool: Pool,
    timers: BinaryHeap<Reverse<(Time, DomainId)>>,
    budget: Budget,
    awaiting_credit: VecDeque<DomainId>,
    giving_up: VecDeque<DomainId>,
    /// Domains with overdue requests, the latest last.
    overdue: Vec<DomainId>,
    /// The usual latency of all domains.
    latency: Latency,
    /// The domain with the most jobs waiting, as far as the reviews have shown, and how many those are.
    longest_queue: Option<(DomainId, u64)>,
    paid_retries: u64,
    open_circuits: u32,
    notices: VecDeque<Notice>,
}

impl Index<DomainId> for Agenda {
    type Output = Domain;

    fn index(&self, id: DomainId) -> &Domain {
        &self.entries[id.index()].domain
    }
}

impl IndexMut<DomainId> for Agenda {
    fn index_mut(&mut self, id: DomainId) -> &mut Domain {
        &mut self.entries[id.index()].domain
    }
}

impl Agenda {
    pub fn new(limits: &Limits) -> Self {
        Self {
            entries: Vec::new(),
            pool: Pool::new(limits.concurrency),
            timers: BinaryHeap::new(),
            budget: Budget::new(limits.retry_budget, limits.retry_floor),
            awaiting_credit: VecDeque::new(),
            giving_up: VecDeque::new(),
            overdue: Vec::new(),
            latency: Latency::default(),
            longest_queue: None,
            paid_retries: 0,
            open_circuits: 0,
            notices: VecDeque::new(),
        }
    }

    pub fn add(&mut self, domain: Domain) -> DomainId {
        let (member, wake_at, paid_retries, awaits_credit, is_giving_up, is_overdue) = Default::default();
        self.entries.push(Box::new(Entry {
            domain,
            member,
            wake_at,
            paid_retries,
            awaits_credit,
            is_giving_up,
            is_overdue,
        }));
        DomainId(self.entries.len() as u32 - 1)
    }

    pub fn ids(&self) -> impl Iterator<Item = DomainId> + use<> {
        (0..self.entries.len() as u32).map(DomainId)
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn open_circuits(&self) -> u32 {
        self.open_circuits
    }

    pub fn notify(&mut self, notice: Notice) {
        self.notices.push_back(notice);
    }

    pub fn pop_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    pub fn add_latency(&mut self, took: Duration) {
        self.latency.add(took);
    }

    pub fn on_page(&mut self, used_credit: bool) {
        self.budget.on_success(used_credit);
    }

    /// Whether the budget could pay within `span` for `each` more attempts of every waiting retry.
    pub fn can_pay(&self, each: u32, span: Duration) -> bool {
        self.budget.can_pay(self.paid_retries * u64::from(each), span)
    }

    pub fn is_far_back(&self, id: DomainId) -> bool {
        self.pool.is_far_back(&self.entries[id.index()].member)
    }

    pub fn extend_turn(&mut self, id: DomainId, took: Duration) {
        self.pool.extend_turn(id, &mut self.entries[id.index()].member, took);
    }

    /// Sends the domain to the back of the pool's queue at its next review.
    pub fn end_turn(&mut self, id: DomainId) {
        self.pool.leave(&mut self.entries[id.index()].member);
    }

    /// Looks at what the domain can do now, and puts it in the lists that follow from that.
    pub fn review(&mut self, now: Time, id: DomainId, proxies: &Proxies) -> Gate {
        self.report_changes(now, id);
        let entry = &mut *self.entries[id.index()];
        let domain = &mut entry.domain;
        let mut gate = domain.gate(now, proxies);
        let could_retry = matches!(
            gate,
            Gate::NeedsCredit(_) | Gate::Send(Role::Ordinary, Some(Lane::Untried)) | Gate::GiveUp(_, Reason::Exhausted)
        );
        if could_retry && !entry.awaits_credit && domain.wants_credit(now) {
            if self.awaiting_credit.is_empty() && self.budget.spend(now) {
                domain.grant_credit();
                gate = domain.gate(now, proxies);
            } else {
                entry.awaits_credit = true;
                self.awaiting_credit.push_back(id);
            }
        }
        let (in_flight, waiting) = (domain.traffic().in_flight(), domain.queue().len());
        if self.longest_queue.is_none_or(|(longest, most)| longest == id || waiting > most) {
            self.longest_queue = Some((id, waiting));
        }
        self.pool.update(
            id,
            &mut entry.member,
            domain.condition(),
            in_flight,
            waiting > 0,
            matches!(gate, Gate::Send(..)),
        );
        let paid_retries = domain.queue().len_of(Lane::PaidRetry) as u32;
        self.paid_retries += u64::from(paid_retries);
        self.paid_retries -= u64::from(std::mem::replace(&mut entry.paid_retries, paid_retries));
        if matches!(gate, Gate::GiveUp(..)) && !std::mem::replace(&mut entry.is_giving_up, true) {
            self.giving_up.push_back(id);
        }
        let gate_at = match gate {
            Gate::At(at, _) | Gate::NeedsCredit(Some(at)) => Some(at),
            _ => None,
        };
        let wake_at = gate_at.into_iter().chain(domain.traffic().overdue_at(self.latency)).min();
        if let Some(at) = wake_at.filter(|&at| entry.wake_at.is_none_or(|set| at < set)) {
            entry.wake_at = Some(at);
            self.timers.push(Reverse((at, id)));
        }
        gate
    }

    fn report_changes(&mut self, now: Time, id: DomainId) {
        let (circuit, limit) = self[id].tidy(now);
        if let Some((old, circuit)) = circuit {
            let is_open = |circuit| u32::from(matches!(circuit, Circuit::Open(_)));
            self.open_circuits = self.open_circuits + is_open(circuit) - is_open(old);
            self.notify(Notice::Circuit { domain: id, circuit });
        }
        if let Some(limit) = limit {
            self.notify(Notice::Limit { domain: id, limit });
        }
    }

    pub fn fire_timers(&mut self, now: Time, proxies: &Proxies) {
        while let Some(&Reverse((at, id))) = self.timers.peek().filter(|Reverse((at, _))| *at <= now) {
            self.timers.pop();
            let entry = &mut *self.entries[id.index()];
            if entry.wake_at.take_if(|set| *set == at).is_none() {
                continue;
            }
            if entry.domain.traffic().overdue_at(self.latency).is_some_and(|at| at <= now) {
                entry.domain.traffic_mut().mark_overdue();
                if !std::mem::replace(&mut entry.is_overdue, true) {
                    self.overdue.push(id);
                }
            }
            self.review(now, id, proxies);
        }
    }

    /// Domains get credit in the order in which they asked, for one retry each.
    pub fn grant_credit(&mut self, now: Time, proxies: &Proxies) {
        while let Some(&id) = self.awaiting_credit.front() {
            let entry = &mut *self.entries[id.index()];
            if entry.domain.wants_credit(now) {
                if !self.budget.spend(now) {
                    return;
                }
                entry.domain.grant_credit();
            }
            entry.awaits_credit = false;
            self.awaiting_credit.pop_front();
            self.review(now, id, proxies);
        }
    }

    /// The next domain that may send a request, with the request's role and the lane of its job.
    pub fn next_to_send(&mut self, now: Time, proxies: &Proxies) -> Option<(DomainId, Role, Option<Lane>)> {
        while let Some(id) = self.pool.next(|turn, id| self.entries[id.index()].member.has_turn(turn)) {
            // A retry may have fallen due, or the last proxy may have failed, since the domain became ready.
            if let Gate::Send(role, lane) = self.review(now, id, proxies) {
                return Some((id, role, lane));
            }
        }
        None
    }

    /// The next domain with a job to give up without a request.
    pub fn next_to_give_up(&mut self, now: Time, proxies: &Proxies) -> Option<(DomainId, Lane, Reason)> {
        while let Some(id) = self.giving_up.pop_front() {
            let gate = self.review(now, id, proxies);
            self.entries[id.index()].is_giving_up = false;
            if let Gate::GiveUp(lane, reason) = gate {
                return Some((id, lane, reason));
            }
        }
        None
    }

    /// If unhealthy domains hold too many slots, the one to take slots from. That is the one that has waited least, so
    /// that the longest waits can still end in a page.
    pub fn next_to_cancel(&mut self) -> Option<DomainId> {
        while self.pool.needs_slots_back() {
            let id = self.overdue.pop()?;
            self.entries[id.index()].is_overdue = false;
            if self[id].traffic().is_unhealthy() && self[id].traffic().in_flight() > 0 {
                return Some(id);
            }
        }
        None
    }

    pub fn next_wake(&self) -> Option<Time> {
        let credit = (!self.awaiting_credit.is_empty()).then(|| self.budget.next_credit());
        self.timers.peek().map(|Reverse((at, _))| *at).into_iter().chain(credit).min()
    }

    /// What holds back the run as a whole, or else the domain that has the most left to do.
    pub fn bottleneck(&self, now: Time, proxies: &Proxies) -> Option<Delay> {
        if self.pool.is_full() && self.pool.any_ready() {
            return (self.latency.get()? > SLOW_FOR_THE_RUN).then_some(Delay::Concurrency);
        }
        let domain = &self[self.longest_queue.filter(|(_, waiting)| *waiting > 0)?.0];
        match domain.gate(now, proxies) {
            Gate::At(_, delay) => Some(delay),
            Gate::NeedsCredit(_) => Some(Delay::Budget),
            Gate::Blocked if domain.traffic().in_flight() >= domain.rules().per_domain => {
                (domain.traffic().latency()? > SLOW_FOR_ONE_DOMAIN).then_some(Delay::PerDomain)
            }
            Gate::Blocked => domain.limiter()?.speed().concurrency.map(|_| Delay::Pace),
            Gate::Send(..) | Gate::GiveUp(..) => None,
        }
    }

    /// The waiting domain that can send soonest, why it waits, and until when. This looks at every timer.
    pub fn shortest_delay(&self, now: Time, proxies: &Proxies) -> Option<(DomainId, Delay, Time)> {
        let waiting = self.timers.iter().map(|Reverse((_, id))| *id).chain(self.awaiting_credit.front().copied());
        let delays = waiting.filter_map(|id| match self[id].gate(now, proxies) {
            Gate::At(at, delay) => Some((id, delay, at)),
            Gate::NeedsCredit(_) => Some((id, Delay::Budget, self.budget.next_credit())),
            _ => None,
        });
        delays.min_by_key(|(_, _, at)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_that_never_failed_takes_little_memory() {
        assert!(size_of::<Entry>() <= 256, "{}", size_of::<Entry>());
    }
}
