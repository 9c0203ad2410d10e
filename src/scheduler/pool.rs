//! Shares the run's request slots (`--concurrency`) between domains.
//!
//! Ready domains take turns, in the order in which they became ready. Those that may hold a slot for a whole timeout
//! get at most half of the slots while others can use them.
//!
//! A turn is normally one request. With very many domains ready, no connection could be kept until its domain's next
//! turn, and every redirect would wait behind the whole list. There a turn is extended while the domain replies quickly.

use std::collections::VecDeque;
use std::time::Duration;

use crate::policy::DomainId;

/// With more ready domains than this, turns are extended.
const MANY_DOMAINS: u32 = 1000;
/// An extended turn ends after this many requests, or once they have taken this long.
const TURN_REQUESTS: u8 = 32;
const TURN_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Condition {
    Healthy,
    /// None of its requests has ended yet, and none is overdue.
    #[default]
    Unknown,
    /// Its requests are failing or overdue.
    Unhealthy,
}

/// A domain's place in the pool's queues, and what it adds to the pool's totals.
#[derive(Clone, Copy, Default)]
pub struct Membership {
    condition: Condition,
    in_flight: u32,
    has_work: bool,
    /// The number of its entry in a queue, while it is ready. Entries with any other number are stale. A number below
    /// zero is an entry at the front.
    turn: Option<i64>,
    /// The requests in its extended turn so far, and the seconds that they took.
    turn_requests: u8,
    turn_seconds: f32,
}

impl Membership {
    pub fn has_turn(&self, turn: i64) -> bool {
        self.turn == Some(turn)
    }
}

#[derive(Default)]
pub struct Pool {
    concurrency: u32,
    issued: i64,
    /// These four are indexed by [`Condition`].
    queues: [VecDeque<(i64, DomainId)>; 3],
    ready: [u32; 3],
    in_flight: [u32; 3],
    with_work: [u32; 3],
    from_the_back: bool,
}

const HEALTHY: usize = Condition::Healthy as usize;
const UNKNOWN: usize = Condition::Unknown as usize;
const UNHEALTHY: usize = Condition::Unhealthy as usize;

impl Pool {
    pub fn new(concurrency: u32) -> Self {
        Self { concurrency, ..Self::default() }
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.iter().sum()
    }

    pub fn is_full(&self) -> bool {
        self.in_flight() >= self.concurrency
    }

    pub fn any_ready(&self) -> bool {
        self.ready != [0; 3]
    }

    fn half(&self) -> u32 {
        (self.concurrency / 2).max(1)
    }

    /// Whether unhealthy domains hold more than their half of the slots while another domain is waiting for one.
    pub fn needs_slots_back(&self) -> bool {
        self.is_full() && self.in_flight[UNHEALTHY] > self.half() && self.ready[HEALTHY] + self.ready[UNKNOWN] > 0
    }

    /// Brings a domain's membership and the totals up to date. A domain that stays ready keeps its place.
    pub fn update(
        &mut self,
        id: DomainId,
        member: &mut Membership,
        condition: Condition,
        in_flight: u32,
        has_work: bool,
        ready: bool,
    ) {
        let old = member.condition as usize;
        let new = condition as usize;
        self.in_flight[old] -= member.in_flight;
        self.with_work[old] -= u32::from(member.has_work);
        self.in_flight[new] += in_flight;
        self.with_work[new] += u32::from(has_work);
        if old != new || !ready {
            self.leave(member);
        }
        member.condition = condition;
        member.in_flight = in_flight;
        member.has_work = has_work;
        if ready && member.turn.is_none() {
            self.issued += 1;
            member.turn = Some(self.issued);
            self.ready[new] += 1;
            self.queues[new].push_back((self.issued, id));
        }
    }

    pub fn has_many_ready(&self) -> bool {
        self.ready[HEALTHY] + self.ready[UNKNOWN] > MANY_DOMAINS
    }

    /// With very many domains ready, puts this one at the front of its queue, unless its turn has been long enough.
    pub fn extend_turn(&mut self, id: DomainId, member: &mut Membership, took: Duration) {
        if member.turn.is_none_or(|turn| turn < 0) {
            return;
        }
        let requests = std::mem::take(&mut member.turn_requests) + 1;
        let seconds = std::mem::take(&mut member.turn_seconds) + took.as_secs_f32();
        let is_over = requests == TURN_REQUESTS || seconds >= TURN_TIME.as_secs_f32();
        if is_over || !self.has_many_ready() || member.condition == Condition::Unhealthy {
            return;
        }
        member.turn_requests = requests;
        member.turn_seconds = seconds;
        self.issued += 1;
        member.turn = Some(-self.issued);
        self.queues[member.condition as usize].push_front((-self.issued, id));
    }

    /// Whether very many other domains come before this one's next request.
    pub fn is_far_back(&self, member: &Membership) -> bool {
        self.has_many_ready() && member.in_flight == 0 && member.turn.is_none_or(|turn| turn > 0)
    }

    /// Takes the domain out of its queue.
    pub fn leave(&mut self, member: &mut Membership) {
        if member.turn.take().is_some() {
            self.ready[member.condition as usize] -= 1;
        }
    }

    /// The next domain that may have a slot. `is_live` says whether a number is still the domain's own.
    pub fn next(&mut self, is_live: impl Fn(i64, DomainId) -> bool) -> Option<DomainId> {
        if self.is_full() {
            return None;
        }
        for (queue, &ready) in self.queues.iter_mut().zip(&self.ready) {
            // Each move to the front leaves a stale entry in the middle.
            if queue.len() > 2 * (ready + MANY_DOMAINS) as usize {
                queue.retain(|&(turn, id)| is_live(turn, id));
            }
            while queue.pop_front_if(|(turn, id)| !is_live(*turn, *id)).is_some() {}
            while queue.pop_back_if(|(turn, id)| !is_live(*turn, *id)).is_some() {}
        }
        let doubtful = self.in_flight[UNKNOWN] + self.in_flight[UNHEALTHY];
        let many_hang = self.in_flight[UNHEALTHY] >= self.half();
        // The slots that unhealthy domains had to leave free are for new domains as much as for healthy ones.
        let unknown_share = if many_hang { self.in_flight[UNKNOWN] < self.half() / 2 } else { doubtful < self.half() };
        let unknown_may = unknown_share || self.ready[HEALTHY] == 0;
        let unhealthy_may = unknown_may && !(many_hang && self.with_work[HEALTHY] + self.with_work[UNKNOWN] > 0);
        let open =
            [(HEALTHY, true), (UNKNOWN, unknown_may), (UNHEALTHY, unhealthy_may)].into_iter().filter(|(_, may)| *may);
        let (_, queue) = open.filter_map(|(queue, _)| Some((self.queues[queue].front()?.0, queue))).min()?;
        // Neighbours in a sorted list tend to share their fate, so when many hang, the far end gets tried too.
        if queue == UNKNOWN && many_hang {
            self.from_the_back = !self.from_the_back;
            if self.from_the_back {
                return self.queues[queue].pop_back().map(|(_, id)| id);
            }
        }
        self.queues[queue].pop_front().map(|(_, id)| id)
    }
}
