//! All domains, sorted by what each is waiting for: a slot, a time, retry credit, or its jobs to be given up.
//!
//! Every change to a domain ends with [`DomainTable::review`], so nothing here has to look at all domains.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::domain::next_step::NextStep;
use super::domain::{Domain, Latency, Subqueue};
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

/// A domain, and which of the table's lists it is in.
struct Row {
    domain: Domain,
    member: Membership,
    /// The time of its timer. Timers with any other time are stale.
    wake_at: Option<Time>,
    /// What it adds to the table's count of paid retries.
    paid_retries: u32,
    awaits_credit: bool,
    is_giving_up: bool,
    is_overdue: bool,
}

pub struct DomainTable {
    #[expect(clippy::vec_box, reason = "growing a table of whole rows would briefly need twice their memory")]
    rows: Vec<Box<Row>>,
    pub pool: Pool,
    timers: BinaryHeap<Reverse<(Time, DomainId)>>,
    pub budget: Budget,
    awaiting_credit: VecDeque<DomainId>,
    giving_up: VecDeque<DomainId>,
    /// Domains with overdue requests, the latest last.
    overdue: Vec<DomainId>,
    /// The usual latency of all domains.
    pub latency: Latency,
    /// The domain with the most jobs waiting, as far as the reviews have shown, and how many those are.
    longest_queue: Option<(DomainId, u64)>,
    paid_retries: u64,
    pub open_circuits: u32,
    pub notices: VecDeque<Notice>,
}

impl Index<DomainId> for DomainTable {
    type Output = Domain;

    fn index(&self, id: DomainId) -> &Domain {
        &self.rows[id.index()].domain
    }
}

impl IndexMut<DomainId> for DomainTable {
    fn index_mut(&mut self, id: DomainId) -> &mut Domain {
        &mut self.rows[id.index()].domain
    }
}

impl DomainTable {
    pub fn new(limits: &Limits) -> Self {
        Self {
            rows: Vec::new(),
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
        self.rows.push(Box::new(Row {
            domain,
            member: Membership::default(),
            wake_at: None,
            paid_retries: 0,
            awaits_credit: false,
            is_giving_up: false,
            is_overdue: false,
        }));
        DomainId(self.rows.len() as u32 - 1)
    }

    pub fn ids(&self) -> impl Iterator<Item = DomainId> + use<> {
        (0..self.rows.len() as u32).map(DomainId)
    }

    /// Whether the budget could pay within `span` for `each` more attempts of every waiting retry.
    pub fn can_pay(&self, each: u32, span: Duration) -> bool {
        self.budget.can_pay(self.paid_retries * u64::from(each), span)
    }

    pub fn is_far_back(&self, id: DomainId) -> bool {
        self.pool.is_far_back(&self.rows[id.index()].member)
    }

    pub fn extend_turn(&mut self, id: DomainId, took: Duration) {
        self.pool.extend_turn(id, &mut self.rows[id.index()].member, took);
    }

    /// Sends the domain to the back of the pool's queue at its next review.
    pub fn end_turn(&mut self, id: DomainId) {
        self.pool.leave(&mut self.rows[id.index()].member);
    }

    /// Looks at what the domain can do now, and puts it in the lists that follow from that.
    pub fn review(&mut self, now: Time, id: DomainId, proxies: &Proxies) -> NextStep {
        self.report_changes(now, id);
        let row = &mut *self.rows[id.index()];
        let domain = &mut row.domain;
        let mut step = domain.next_step(now, proxies);
        let could_retry = matches!(
            step,
            NextStep::NeedsCredit(_)
                | NextStep::Send(Role::Ordinary, Some(Subqueue::Untried))
                | NextStep::GiveUp(_, Reason::Exhausted)
        );
        if could_retry && !row.awaits_credit && domain.wants_credit(now) {
            if self.awaiting_credit.is_empty() && self.budget.spend(now) {
                domain.has_credit = true;
                step = domain.next_step(now, proxies);
            } else {
                row.awaits_credit = true;
                self.awaiting_credit.push_back(id);
            }
        }
        let in_flight = domain.traffic.in_flight;
        let waiting = domain.queue.len();
        if self.longest_queue.is_none_or(|(longest, most)| longest == id || waiting > most) {
            self.longest_queue = Some((id, waiting));
        }
        let is_ready = matches!(step, NextStep::Send(..));
        self.pool.update(id, &mut row.member, domain.condition(), in_flight, waiting > 0, is_ready);
        let paid_retries = domain.queue.len_of(Subqueue::PaidRetry) as u32;
        self.paid_retries += u64::from(paid_retries);
        self.paid_retries -= u64::from(std::mem::replace(&mut row.paid_retries, paid_retries));
        if matches!(step, NextStep::GiveUp(..)) && !std::mem::replace(&mut row.is_giving_up, true) {
            self.giving_up.push_back(id);
        }
        let step_at = match step {
            NextStep::At(at, _) | NextStep::NeedsCredit(Some(at)) => Some(at),
            _ => None,
        };
        let wake_at = step_at.into_iter().chain(domain.traffic.overdue_at(self.latency)).min();
        if let Some(at) = wake_at.filter(|&at| row.wake_at.is_none_or(|set| at < set)) {
            row.wake_at = Some(at);
            self.timers.push(Reverse((at, id)));
        }
        step
    }

    fn report_changes(&mut self, now: Time, id: DomainId) {
        let (circuit, limit) = self[id].tidy(now);
        if let Some((old, circuit)) = circuit {
            let is_open = |circuit| u32::from(matches!(circuit, Circuit::Open(_)));
            self.open_circuits = self.open_circuits + is_open(circuit) - is_open(old);
            self.notices.push_back(Notice::Circuit { domain: id, circuit });
        }
        if let Some(limit) = limit {
            self.notices.push_back(Notice::Limit { domain: id, limit });
        }
    }

    pub fn fire_timers(&mut self, now: Time, proxies: &Proxies) {
        while let Some(&Reverse((at, id))) = self.timers.peek().filter(|Reverse((at, _))| *at <= now) {
            self.timers.pop();
            let row = &mut *self.rows[id.index()];
            if row.wake_at.take_if(|set| *set == at).is_none() {
                continue;
            }
            if row.domain.traffic.overdue_at(self.latency).is_some_and(|at| at <= now) {
                row.domain.traffic.is_overdue = true;
                if !std::mem::replace(&mut row.is_overdue, true) {
                    self.overdue.push(id);
                }
            }
            self.review(now, id, proxies);
        }
    }

    /// Domains get credit in the order in which they asked, for one retry each.
    pub fn grant_credit(&mut self, now: Time, proxies: &Proxies) {
        while let Some(&id) = self.awaiting_credit.front() {
            let row = &mut *self.rows[id.index()];
            if row.domain.wants_credit(now) {
                if !self.budget.spend(now) {
                    return;
                }
                row.domain.has_credit = true;
            }
            row.awaits_credit = false;
            self.awaiting_credit.pop_front();
            self.review(now, id, proxies);
        }
    }

    /// The next domain that may send a request, with the request's role and the subqueue of its job.
    pub fn next_to_send(&mut self, now: Time, proxies: &Proxies) -> Option<(DomainId, Role, Option<Subqueue>)> {
        while let Some(id) = self.pool.next(|turn, id| self.rows[id.index()].member.has_turn(turn)) {
            // A retry may have fallen due, or the last proxy may have failed, since the domain became ready.
            if let NextStep::Send(role, subqueue) = self.review(now, id, proxies) {
                return Some((id, role, subqueue));
            }
        }
        None
    }

    /// The next domain with a job to give up without a request.
    pub fn next_to_give_up(&mut self, now: Time, proxies: &Proxies) -> Option<(DomainId, Subqueue, Reason)> {
        while let Some(id) = self.giving_up.pop_front() {
            let step = self.review(now, id, proxies);
            self.rows[id.index()].is_giving_up = false;
            if let NextStep::GiveUp(subqueue, reason) = step {
                return Some((id, subqueue, reason));
            }
        }
        None
    }

    /// If unhealthy domains hold too many slots, the one to take slots from. That is the one that has waited least, so
    /// that the longest waits can still end in a page.
    pub fn next_to_cancel(&mut self) -> Option<DomainId> {
        while self.pool.needs_slots_back() {
            let id = self.overdue.pop()?;
            self.rows[id.index()].is_overdue = false;
            if self[id].traffic.is_unhealthy() && self[id].traffic.in_flight > 0 {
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
        match domain.next_step(now, proxies) {
            NextStep::At(_, delay) => Some(delay),
            NextStep::NeedsCredit(_) => Some(Delay::Budget),
            NextStep::Blocked if domain.traffic.in_flight >= domain.rules.per_domain => {
                (domain.traffic.latency()? > SLOW_FOR_ONE_DOMAIN).then_some(Delay::PerDomain)
            }
            NextStep::Blocked => domain.limiter()?.speed().concurrency.map(|_| Delay::Pace),
            NextStep::Send(..) | NextStep::GiveUp(..) => None,
        }
    }

    /// The waiting domain that can send soonest, why it waits, and until when. This looks at every timer.
    pub fn shortest_delay(&self, now: Time, proxies: &Proxies) -> Option<(DomainId, Delay, Time)> {
        let waiting = self.timers.iter().map(|Reverse((_, id))| *id).chain(self.awaiting_credit.front().copied());
        let delays = waiting.filter_map(|id| match self[id].next_step(now, proxies) {
            NextStep::At(at, delay) => Some((id, delay, at)),
            NextStep::NeedsCredit(_) => Some((id, Delay::Budget, self.budget.next_credit())),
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
        assert!(size_of::<Row>() <= 256, "{}", size_of::<Row>());
    }
}
