//! Decides what to send next, and when. It does no I/O and reads no clock: it is told the time and the outcomes.
//!
//! Call [`Scheduler::poll`] until it gives nothing, then sleep until [`Scheduler::next_wake`] or the next outcome.

#![allow(dead_code)]

mod blame;
mod domain;
mod handover;
mod issue;
mod learn;
mod limiter;
mod local;
pub mod notice;
mod permit;
mod queue;
mod settle;
mod turns;
mod verdict;

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::domain::{Domain, Gate};
use self::local::{Reprieve, Shortage};
pub use self::permit::{Action, Blame, Delay, Failure, Halt, JobId, Outcome, Permit, Reason, Settled};
use self::queue::Line;
use self::turns::Turns;
use crate::policy::budget::Budget;
use crate::policy::outage::{Network, Outage};
use crate::policy::proxies::{Choice, Proxies};
use crate::policy::rules::{Limits, Rules};
pub use crate::policy::snapshot::DomainSnapshot;
use crate::policy::{DomainId, Time};

/// How often a run whose network is in doubt looks for a domain that it may ask.
const WITNESS_POLL: Duration = Duration::from_millis(250);

pub struct Scheduler {
    limits: Limits,
    rng: SmallRng,
    domains: Vec<Domain>,
    turns: Turns,
    timers: BinaryHeap<Reverse<(Time, DomainId)>>,
    budget: Budget,
    credit_line: VecDeque<DomainId>,
    proxies: Proxies,
    outage: Outage,
    /// The domains still to be asked in this round of testing our network.
    witnesses: Vec<DomainId>,
    reprieved: Vec<Reprieve>,
    shedding: VecDeque<DomainId>,
    /// Domains with overdue requests, the latest last.
    overdue: Vec<DomainId>,
    next_withdrawal: Time,
    shortage: Option<Shortage>,
    /// The usual latency of all domains.
    latency: Duration,
    decided: VecDeque<Action>,
    notices: VecDeque<notice::Notice>,
    unfinished: u64,
    open_circuits: u32,
}

impl Scheduler {
    pub fn new(limits: Limits, seed: u64) -> Self {
        Self {
            rng: SmallRng::seed_from_u64(seed),
            domains: Vec::new(),
            turns: Turns::new(limits.concurrency),
            timers: BinaryHeap::new(),
            budget: Budget::new(limits.retry_budget, limits.retry_floor),
            credit_line: VecDeque::new(),
            proxies: Proxies::new(limits.proxies),
            outage: Outage::default(),
            witnesses: Vec::new(),
            reprieved: Vec::new(),
            shedding: VecDeque::new(),
            overdue: Vec::new(),
            next_withdrawal: Time::ZERO,
            shortage: None,
            latency: Duration::ZERO,
            decided: VecDeque::new(),
            notices: VecDeque::new(),
            unfinished: 0,
            open_circuits: 0,
            limits,
        }
    }

    pub fn add_domain(&mut self, rules: Arc<Rules>, proxies: Choice) -> DomainId {
        self.domains.push(Domain::new(rules, proxies));
        DomainId(self.domains.len() as u32 - 1)
    }

    pub fn push(&mut self, now: Time, id: DomainId, job: JobId) {
        self.unfinished += 1;
        let untried = &mut self.domains[id.index()].queue.untried;
        untried.push(job);
        if untried.len() == 1 {
            self.review(now, id);
        }
    }

    pub fn set_crawl_delay(&mut self, now: Time, id: DomainId, delay: Duration) {
        let domain = &mut self.domains[id.index()];
        if delay > domain.crawl_delay {
            domain.crawl_delay = delay;
            self.notices.push_back(notice::Notice::CrawlDelay { domain: id, delay });
        }
        self.review(now, id);
    }

    /// Nothing is sent to a paused domain, and the pause does not count toward `--max-wait`.
    pub fn set_paused(&mut self, now: Time, id: DomainId, paused: bool) {
        let domain = &mut self.domains[id.index()];
        if paused {
            domain.paused_since.get_or_insert(now);
        } else if let Some(since) = domain.paused_since.take() {
            domain.breaker.excuse(now - since);
            domain.refusals.since += now - since;
        }
        self.review(now, id);
    }

    /// Jobs and errands that are waiting or in flight.
    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished == 0 && self.decided.is_empty()
    }

    pub fn has_decided(&self) -> bool {
        !self.decided.is_empty()
    }

    pub fn open_circuits(&self) -> u32 {
        self.open_circuits
    }

    /// Whether a domain is ready and only the size of the pool holds it back.
    pub fn wants_workers(&self) -> bool {
        self.turns.is_full() && self.turns.any_ready()
    }

    /// Whether so many others come before the domain's next request that its connections are not worth keeping.
    pub fn is_far_back(&self, id: DomainId) -> bool {
        self.turns.is_far_back(&self.domains[id.index()].seat)
    }

    pub fn pop_notice(&mut self) -> Option<notice::Notice> {
        self.notices.pop_front()
    }

    /// What outcomes have already decided. A run that is stopping takes these and sends nothing more.
    pub fn next_decided(&mut self) -> Option<Action> {
        self.decided.pop_front()
    }

    pub fn poll(&mut self, now: Time) -> Option<Action> {
        self.fire_timers(now);
        if let Some(action) = self.next_decided() {
            return Some(action);
        }
        if self.outage.network != Network::Up {
            let test = self.test_network(now);
            if test.is_some() || self.outage.pauses_run() {
                return test;
            }
        }
        self.grant_credit(now);
        let paused = self.shortage.is_some_and(|shortage| now < shortage.paused_until);
        let action = if paused { None } else { self.next_request(now) };
        action.or_else(|| self.shed(now)).or_else(|| self.withdraw(now)).or_else(|| self.end_reprieves(now))
    }

    /// When to poll again if no outcome and no job arrives first.
    pub fn next_wake(&self, now: Time) -> Option<Time> {
        if self.outage.pauses_run() {
            let give_up = self.outage.down_since().map(|since| since + self.limits.max_offline);
            return self.outage.next_probes().into_iter().chain(give_up).filter(|&at| at > now).min();
        }
        let timer = self.timers.peek().map(|Reverse((at, _))| *at);
        let credit = (!self.credit_line.is_empty()).then(|| self.budget.next_credit());
        let pauses = [self.shortage.map(|shortage| shortage.paused_until), Some(self.next_withdrawal)];
        let witness = (self.outage.network == Network::InDoubt).then(|| now + WITNESS_POLL);
        [timer, credit, witness].into_iter().chain(pauses.map(|at| at.filter(|&at| at > now))).flatten().min()
    }

    /// When all that is left is waiting: which domain is next, why it waits, and until when. Looks at every domain.
    pub fn delay(&self, now: Time) -> Option<(Option<DomainId>, Delay, Time)> {
        if let Some(since) = self.outage.down_since() {
            return Some((None, Delay::Offline, since + self.limits.max_offline));
        }
        if self.turns.in_flight() > 0 {
            return None;
        }
        let delays = (0..).zip(&self.domains).filter_map(|(id, domain)| match domain.gate(now, &self.proxies) {
            Gate::At(at, delay) => Some((Some(DomainId(id)), delay, at)),
            Gate::NeedsCredit(_) => Some((Some(DomainId(id)), Delay::Budget, self.budget.next_credit())),
            _ => None,
        });
        delays.min_by_key(|(_, _, at)| *at)
    }

    /// Looks at a domain's gates, and puts it in whichever line or timer comes next. Every change ends with this.
    fn review(&mut self, now: Time, id: DomainId) -> Gate {
        let domain = &mut self.domains[id.index()];
        let mut gate = domain.gate(now, &self.proxies);
        let could_retry = matches!(gate, Gate::NeedsCredit(_) | Gate::Send(Line::Untried));
        if could_retry && !domain.has_credit && !domain.seat.awaits_credit && domain.queue.budgeted.is_due(now) {
            if self.credit_line.is_empty() && self.budget.spend(now) {
                domain.has_credit = true;
                gate = domain.gate(now, &self.proxies);
            } else {
                domain.seat.awaits_credit = true;
                self.credit_line.push_back(id);
            }
        }
        let (health, ready) = (domain.health(), matches!(gate, Gate::Send(_) | Gate::Probe(_)));
        self.turns.update(id, &mut domain.seat, health, domain.in_flight, domain.queue.len() > 0, ready);
        if gate == Gate::Shed && !domain.seat.shedding {
            domain.seat.shedding = true;
            self.shedding.push_back(id);
        }
        let gate_at = match gate {
            Gate::At(at, _) | Gate::NeedsCredit(Some(at)) => Some(at),
            _ => None,
        };
        let wake_at = gate_at.into_iter().chain(domain.overdue_at(self.latency)).min();
        if let Some(at) = wake_at.filter(|&at| domain.seat.wake_at.is_none_or(|armed| at < armed)) {
            domain.seat.wake_at = Some(at);
            self.timers.push(Reverse((at, id)));
        }
        gate
    }

    fn fire_timers(&mut self, now: Time) {
        while let Some(&Reverse((at, id))) = self.timers.peek().filter(|Reverse((at, _))| *at <= now) {
            self.timers.pop();
            let domain = &mut self.domains[id.index()];
            if domain.seat.wake_at != Some(at) {
                continue;
            }
            domain.seat.wake_at = None;
            if domain.overdue_at(self.latency).is_some_and(|at| at <= now) {
                domain.ailing = true;
                domain.quiet_since = None;
                if !domain.seat.overdue {
                    domain.seat.overdue = true;
                    self.overdue.push(id);
                }
            }
            self.review(now, id);
        }
    }

    /// Domains get credit in the order in which they asked, one retry each.
    fn grant_credit(&mut self, now: Time) {
        while let Some(id) = self.credit_line.pop_front_if(|_| self.budget.spend(now)) {
            let domain = &mut self.domains[id.index()];
            domain.has_credit = true;
            domain.seat.awaits_credit = false;
            self.review(now, id);
        }
    }
}
