//! One domain's waiting jobs.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

use rand::{Rng, RngExt};

use super::permit::{Entry, JobId};
use crate::policy::Time;

/// Jobs not yet tried, in order. Ids only rise, so each is kept as its distance from the one before, seven bits
/// to a byte: ten million take about 20 MB.
#[derive(Default)]
pub struct Untried {
    gaps: VecDeque<u8>,
    last_out: u64,
    last_in: u64,
    len: u64,
    newest_first: bool,
}

impl Untried {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn push(&mut self, job: JobId) {
        let mut gap = job.0 - self.last_in;
        self.last_in = job.0;
        self.len += 1;
        while gap >= 0x80 {
            self.gaps.push_back(gap as u8 | 0x80);
            gap >>= 7;
        }
        self.gaps.push_back(gap as u8);
    }

    pub fn turn_round(&mut self) {
        self.newest_first = !self.newest_first;
    }

    pub fn pop(&mut self) -> Option<JobId> {
        let job = if self.newest_first { self.pop_newest() } else { self.pop_oldest() }?;
        self.len -= 1;
        if self.len == 0 {
            self.gaps.shrink_to(8);
            self.newest_first = false;
        }
        Some(job)
    }

    fn pop_newest(&mut self) -> Option<JobId> {
        let mut gap = u64::from(self.gaps.pop_back()?);
        while let Some(byte) = self.gaps.pop_back_if(|byte| *byte >= 0x80) {
            gap = gap << 7 | u64::from(byte & 0x7f);
        }
        self.last_in -= gap;
        Some(JobId(self.last_in + gap))
    }

    fn pop_oldest(&mut self) -> Option<JobId> {
        for shift in (0..).step_by(7) {
            let byte = self.gaps.pop_front()?;
            self.last_out += u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Some(JobId(self.last_out))
    }

    /// Takes the job at `place` by rebuilding the queue, which only probes and stalls are rare enough to afford.
    fn remove(&mut self, place: u64) -> Option<JobId> {
        let mut old = std::mem::take(self);
        let mut removed = None;
        self.newest_first = old.newest_first;
        for (at, job) in (0..).zip(std::iter::from_fn(|| old.pop_oldest())) {
            if at == place { removed = Some(job) } else { self.push(job) }
        }
        removed
    }
}

struct Waiting {
    due: Time,
    entry: Entry,
}

impl Ord for Waiting {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.due, other.entry.job).cmp(&(self.due, self.entry.job))
    }
}

impl PartialOrd for Waiting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Waiting {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Waiting {}

/// Jobs that wait for a time, earliest first.
#[derive(Default)]
pub struct Timed(BinaryHeap<Waiting>);

impl Timed {
    pub fn push(&mut self, due: Time, entry: Entry) {
        self.0.push(Waiting { due, entry });
    }

    pub fn next_due(&self) -> Option<Time> {
        self.0.peek().map(|waiting| waiting.due)
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.next_due().is_some_and(|due| due <= now)
    }

    pub fn pop(&mut self) -> Option<Entry> {
        self.0.pop().map(|waiting| waiting.entry)
    }

    pub fn extract(&mut self, mut goes: impl FnMut(JobId) -> bool) -> Vec<Entry> {
        let (gone, kept): (Vec<_>, _) = self.0.drain().partition(|waiting| goes(waiting.entry.job));
        self.0.extend(kept);
        gone.into_iter().map(|waiting| waiting.entry).collect()
    }

    pub fn retain(&mut self, mut stays: impl FnMut(JobId) -> bool) {
        self.0.retain(|waiting| stays(waiting.entry.job));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    /// What pages wait for, such as robots.txt.
    Errands,
    /// Redirect hops, and retries that need no credit.
    Free,
    /// Retries that need credit from the budget.
    Budgeted,
    Untried,
}

#[derive(Default)]
pub struct Queue {
    pub errands: Timed,
    pub free: Timed,
    pub budgeted: Timed,
    pub untried: Untried,
}

impl Queue {
    pub fn len(&self) -> u64 {
        self.untried.len() + (self.errands.0.len() + self.free.0.len() + self.budgeted.0.len()) as u64
    }

    pub fn pop(&mut self, line: Line) -> Option<Entry> {
        match line {
            Line::Errands => self.errands.pop(),
            Line::Free => self.free.pop(),
            Line::Budgeted => self.budgeted.pop(),
            Line::Untried => self.untried.pop().map(Entry::new),
        }
    }

    pub fn pop_any(&mut self) -> Option<Entry> {
        [Line::Errands, Line::Free, Line::Budgeted, Line::Untried].into_iter().find_map(|line| self.pop(line))
    }

    /// An untried job drawn at random, so that a block of broken pages does not supply every probe.
    pub fn draw(&mut self, rng: &mut impl Rng) -> Option<Entry> {
        let place = rng.random_range(0..self.untried.len().max(1));
        self.untried.remove(place).map(Entry::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_come_back_in_order_whatever_their_gaps() {
        let ids = [0, 1, 128, 129, 20_000, 1 << 40, (1 << 62) + 5];
        let mut untried = Untried::default();
        ids.iter().for_each(|&id| untried.push(JobId(id)));
        assert_eq!(untried.pop(), Some(JobId(0)));
        assert_eq!(untried.remove(3), Some(JobId(20_000)));
        let rest: Vec<u64> = std::iter::from_fn(|| untried.pop()).map(|job| job.0).collect();
        assert_eq!(rest, [1, 128, 129, 1 << 40, (1 << 62) + 5]);
    }

    #[test]
    fn either_end_can_be_taken() {
        let mut untried = Untried::default();
        [3, 300, 70_000].into_iter().for_each(|id| untried.push(JobId(id)));
        untried.turn_round();
        assert_eq!([untried.pop(), untried.pop()], [Some(JobId(70_000)), Some(JobId(300))]);
        untried.push(JobId(80_000));
        untried.turn_round();
        assert_eq!([untried.pop(), untried.pop(), untried.pop()], [Some(JobId(3)), Some(JobId(80_000)), None]);
    }
}
