//! Whose turn it is. Ready domains are served in the order in which they became ready, but those that may sit on a
//! worker for a whole timeout get at most half of the pool while others can use it.
//!
//! A turn is one request. In a crowd, no connection could be kept until its domain's next turn, and every redirect
//! would wait in memory behind the whole list, so there a turn runs on while the domain answers quickly.

use std::collections::VecDeque;
use std::time::Duration;

use crate::policy::{DomainId, Time};

/// More ready domains than this are a crowd.
const CROWD: u32 = 1000;
/// A turn in a crowd ends after this many requests, or once they have kept a worker this long.
const TURN_REQUESTS: u8 = 32;
const TURN_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    Well,
    /// No reply of its has ended yet, and it is not overdue either.
    #[default]
    Unknown,
    Ailing,
}

/// Where a domain stands in the scheduler's lines, and what it adds to their totals.
#[derive(Clone, Copy, Default)]
pub struct Seat {
    health: Health,
    in_flight: u32,
    has_work: bool,
    /// Its number in the line of its health, while it is ready. Entries with any other number are stale. A number
    /// below zero is a place at the front.
    pub turn: Option<i64>,
    /// How many times in a row it has been put at the front, and what those requests took.
    run_on: (u8, Duration),
    pub wake_at: Option<Time>,
    pub awaits_credit: bool,
    pub shedding: bool,
    pub overdue: bool,
}

pub struct Turns {
    concurrency: u32,
    issued: i64,
    /// These four are indexed by [`Health`].
    lines: [VecDeque<(i64, DomainId)>; 3],
    ready: [u32; 3],
    in_flight: [u32; 3],
    with_work: [u32; 3],
    from_the_back: bool,
}

const WELL: usize = Health::Well as usize;
const UNKNOWN: usize = Health::Unknown as usize;
const AILING: usize = Health::Ailing as usize;

impl Turns {
    pub fn new(concurrency: u32) -> Self {
        let (lines, zeros) = (Default::default(), [0; 3]);
        Self { concurrency, issued: 0, lines, ready: zeros, in_flight: zeros, with_work: zeros, from_the_back: false }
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

    /// Whether ailing domains hold more than their half while another is kept waiting.
    pub fn is_hogged(&self) -> bool {
        self.is_full() && self.in_flight[AILING] > self.half() && self.ready[WELL] + self.ready[UNKNOWN] > 0
    }

    /// Brings a domain's seat, and the totals, up to date. A domain that stays ready keeps its place.
    pub fn update(
        &mut self,
        id: DomainId,
        seat: &mut Seat,
        health: Health,
        in_flight: u32,
        has_work: bool,
        ready: bool,
    ) {
        let (old, new) = (seat.health as usize, health as usize);
        self.in_flight[old] -= seat.in_flight;
        self.with_work[old] -= u32::from(seat.has_work);
        self.in_flight[new] += in_flight;
        self.with_work[new] += u32::from(has_work);
        if old != new || !ready {
            self.leave(seat);
        }
        (seat.health, seat.in_flight, seat.has_work) = (health, in_flight, has_work);
        if ready && seat.turn.is_none() {
            self.issued += 1;
            seat.turn = Some(self.issued);
            self.ready[new] += 1;
            self.lines[new].push_back((self.issued, id));
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.ready[WELL] + self.ready[UNKNOWN] > CROWD
    }

    /// In a crowd, puts a ready domain at the front of its line, unless its turn has been long enough.
    pub fn run_on(&mut self, id: DomainId, seat: &mut Seat, took: Duration) {
        if seat.turn.is_none_or(|turn| turn < 0) {
            return;
        }
        let (requests, time) = std::mem::take(&mut seat.run_on);
        let is_over = requests + 1 == TURN_REQUESTS || time + took >= TURN_TIME;
        if is_over || !self.is_crowded() || seat.health == Health::Ailing {
            return;
        }
        seat.run_on = (requests + 1, time + took);
        self.issued += 1;
        seat.turn = Some(-self.issued);
        self.lines[seat.health as usize].push_front((-self.issued, id));
    }

    /// Whether a whole crowd will be served before the domain's next request.
    pub fn is_far_back(&self, seat: &Seat) -> bool {
        self.is_crowded() && seat.in_flight == 0 && seat.turn.is_none_or(|turn| turn > 0)
    }

    pub fn leave(&mut self, seat: &mut Seat) {
        if seat.turn.take().is_some() {
            self.ready[seat.health as usize] -= 1;
        }
    }

    /// The next domain that may have a worker. `is_live` says whether a number is still the domain's own.
    pub fn next(&mut self, is_live: impl Fn(i64, DomainId) -> bool) -> Option<DomainId> {
        if self.is_full() {
            return None;
        }
        for (line, &ready) in self.lines.iter_mut().zip(&self.ready) {
            // Each move to the front leaves a stale entry in the middle.
            if line.len() > 2 * (ready + CROWD) as usize {
                line.retain(|&(turn, id)| is_live(turn, id));
            }
            while line.pop_front_if(|(turn, id)| !is_live(*turn, *id)).is_some() {}
            while line.pop_back_if(|(turn, id)| !is_live(*turn, *id)).is_some() {}
        }
        let doubtful = self.in_flight[UNKNOWN] + self.in_flight[AILING];
        let many_hang = self.in_flight[AILING] >= self.half();
        // The workers that ailing domains were made to leave free are for new domains as much as for well ones.
        let unknown_share = if many_hang { self.in_flight[UNKNOWN] < self.half() / 2 } else { doubtful < self.half() };
        let unknown_may = unknown_share || self.ready[WELL] == 0;
        let ailing_may = unknown_may && !(many_hang && self.with_work[WELL] + self.with_work[UNKNOWN] > 0);
        let open = [(WELL, true), (UNKNOWN, unknown_may), (AILING, ailing_may)].into_iter().filter(|(_, may)| *may);
        let (_, line) = open.filter_map(|(line, _)| Some((self.lines[line].front()?.0, line))).min()?;
        // Neighbours in a sorted list tend to share their fate, so when many hang, the far end gets tried too.
        if line == UNKNOWN && many_hang {
            self.from_the_back = !self.from_the_back;
            if self.from_the_back {
                return self.lines[line].pop_back().map(|(_, id)| id);
            }
        }
        self.lines[line].pop_front().map(|(_, id)| id)
    }
}
