//! One domain's waiting jobs, and the order in which they go.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use rand::{Rng, RngExt};

use super::untried::Untried;
use crate::policy::Time;
use crate::scheduler::job::{Job, JobId};

/// However badly retries fare, one goes after this many untried jobs, so that an endless list does not starve them.
const MAX_UNTRIED_PER_RETRY: u8 = 32;

/// The part of a domain's queue in which a job waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subqueue {
    /// Requests that the pages wait for, such as the one for robots.txt.
    Prerequisite,
    /// Redirect hops, and jobs that came back through no fault of the site's.
    Immediate,
    /// Jobs that the site refused because of load.
    Refused,
    /// Retries that need no credit from the budget.
    FreeRetry,
    PaidRetry,
    /// Jobs that got a 403, until it is known whether that was a rate limit. They are not sent from here.
    Undecided,
    /// Jobs whose reply may have been a refusal with status 200, until a check has decided.
    InDoubt,
    Untried,
}

/// The subqueues in which each job has a time at which it is due.
const TIMED_SUBQUEUES: [Subqueue; 7] = [
    Subqueue::Prerequisite,
    Subqueue::Immediate,
    Subqueue::Refused,
    Subqueue::FreeRetry,
    Subqueue::PaidRetry,
    Subqueue::Undecided,
    Subqueue::InDoubt,
];

struct Waiting {
    /// Microseconds, which take half the space of a [`Time`].
    due: u64,
    job: Job,
}

impl Ord for Waiting {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.due, other.job.id).cmp(&(self.due, self.job.id))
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

#[derive(Default)]
struct Timed {
    subqueues: [BinaryHeap<Waiting>; TIMED_SUBQUEUES.len()],
    /// How many untried jobs go between two retries. It doubles when a retry fails, and is zero after one succeeds.
    untried_per_retry: u8,
    untried_since_retry: u8,
    untried_since_refused: u8,
}

#[derive(Default)]
pub struct Queue {
    pub untried: Untried,
    /// Most domains never need these.
    timed: Option<Box<Timed>>,
}

impl Queue {
    pub fn len(&self) -> u64 {
        self.untried.len
            + self.timed.iter().flat_map(|timed| &timed.subqueues).map(|subqueue| subqueue.len() as u64).sum::<u64>()
    }

    pub fn len_of(&self, subqueue: Subqueue) -> u64 {
        match subqueue {
            Subqueue::Untried => self.untried.len,
            _ => self.timed.as_ref().map_or(0, |timed| timed.subqueues[subqueue as usize].len() as u64),
        }
    }

    /// How many jobs are waiting that have not been charged a failure for their last attempt.
    pub fn fresh_len(&self) -> u64 {
        self.len_of(Subqueue::Untried) + self.len_of(Subqueue::Immediate) + self.len_of(Subqueue::Refused)
    }

    /// Adds a job that is due at `due`, or at once. A prerequisite goes to its own subqueue, whichever is named.
    pub fn push(&mut self, subqueue: Subqueue, now: Time, due: Time, job: Job) {
        let subqueue = if job.prerequisite().is_some() { Subqueue::Prerequisite } else { subqueue };
        // A wait is rounded up, so that nothing is early.
        let due = u64::try_from(due.as_micros() + u128::from(due > now)).unwrap_or(u64::MAX);
        let heap = &mut self.timed.get_or_insert_default().subqueues[subqueue as usize];
        if heap.capacity() == 0 {
            heap.reserve_exact(1);
        }
        heap.push(Waiting { due, job });
    }

    /// When the first job of any of these subqueues is due.
    pub fn next_due(&self, subqueues: &[Subqueue]) -> Option<Time> {
        let timed = self.timed.as_ref()?;
        subqueues
            .iter()
            .filter_map(|&subqueue| Some(timed.subqueues[subqueue as usize].peek()?.due))
            .min()
            .map(Time::from_micros)
    }

    pub fn is_due(&self, subqueue: Subqueue, now: Time) -> bool {
        match subqueue {
            Subqueue::Untried => self.untried.len > 0,
            _ => self.next_due(&[subqueue]).is_some_and(|due| due <= now),
        }
    }

    /// The subqueue whose job goes next, among those that `is_open` allows. Untried jobs go before refused ones, and before
    /// retries unless retries have been succeeding.
    pub fn next_subqueue(&self, now: Time, is_open: impl Fn(Subqueue) -> bool) -> Option<Subqueue> {
        let is_ready = |subqueue: &Subqueue| self.is_due(*subqueue, now) && is_open(*subqueue);
        let Some(timed) = &self.timed else { return Some(Subqueue::Untried).filter(is_ready) };
        let goes_before_untried = |subqueue: &Subqueue| match subqueue {
            Subqueue::Refused => timed.untried_since_refused >= MAX_UNTRIED_PER_RETRY,
            Subqueue::FreeRetry | Subqueue::PaidRetry => timed.untried_since_retry >= timed.untried_per_retry,
            _ => true,
        };
        let subqueues =
            [Subqueue::Prerequisite, Subqueue::Immediate, Subqueue::Refused, Subqueue::FreeRetry, Subqueue::PaidRetry];
        subqueues.into_iter().filter(goes_before_untried).chain([Subqueue::Untried]).chain(subqueues).find(is_ready)
    }

    /// Notes how a job that had failed before fared this time.
    pub fn on_retry_ended(&mut self, succeeded: bool) {
        if let Some(timed) = &mut self.timed {
            let doubled = (timed.untried_per_retry * 2).clamp(1, MAX_UNTRIED_PER_RETRY);
            timed.untried_per_retry = if succeeded { 0 } else { doubled };
        }
    }

    pub fn pop(&mut self, subqueue: Subqueue) -> Option<Job> {
        let job = match (subqueue, &mut self.timed) {
            (Subqueue::Untried, timed) => {
                if let Some(timed) = timed {
                    timed.untried_since_retry = timed.untried_since_retry.saturating_add(1);
                    timed.untried_since_refused = timed.untried_since_refused.saturating_add(1);
                }
                self.untried.pop().map(Job::new)
            }
            (_, timed) => {
                let timed = timed.as_mut()?;
                match subqueue {
                    Subqueue::Refused => timed.untried_since_refused = 0,
                    Subqueue::FreeRetry | Subqueue::PaidRetry => timed.untried_since_retry = 0,
                    _ => {}
                }
                timed.subqueues[subqueue as usize].pop().map(|waiting| waiting.job)
            }
        };
        self.free_if_empty();
        job
    }

    /// The first subqueue that has a job, due or not.
    pub fn any_subqueue(&self) -> Option<Subqueue> {
        TIMED_SUBQUEUES.into_iter().chain([Subqueue::Untried]).find(|&subqueue| self.len_of(subqueue) > 0)
    }

    pub fn pop_random_untried(&mut self, rng: &mut impl Rng) -> Option<Job> {
        let place = rng.random_range(0..self.untried.len.max(1));
        self.untried.remove(place).map(Job::new)
    }

    /// Removes the tried jobs that `leaves` picks, and with `all_untried` every untried job, which it is told of too.
    /// Returns the tried jobs, and the number of untried ones.
    pub fn evict(&mut self, all_untried: bool, mut leaves: impl FnMut(JobId) -> bool) -> (Vec<Job>, u64) {
        let mut gone = Vec::new();
        for subqueue in self.timed.iter_mut().flat_map(|timed| &mut timed.subqueues) {
            let mut jobs = std::mem::take(subqueue).into_vec();
            gone.extend(jobs.extract_if(.., |waiting| leaves(waiting.job.id)).map(|waiting| waiting.job));
            *subqueue = jobs.into();
        }
        let untried =
            std::iter::from_fn(|| if all_untried { self.untried.pop().map(&mut leaves) } else { None }).count();
        self.free_if_empty();
        (gone, untried as u64)
    }

    fn free_if_empty(&mut self) {
        if self.timed.is_some() && self.len() == 0 {
            self.timed = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_retry_takes_tens_of_bytes() {
        assert!(size_of::<Waiting>() <= 56, "{}", size_of::<Waiting>());
    }

    /// The number of untried jobs that go before the next job of `subqueue`.
    fn untried_before(queue: &mut Queue, subqueue: Subqueue) -> usize {
        queue.push(subqueue, Time::ZERO, Time::ZERO, Job::new(JobId(0)));
        let subqueues =
            std::iter::from_fn(|| queue.next_subqueue(Time::ZERO, |_| true).inspect(|&next| drop(queue.pop(next))));
        subqueues.take_while(|&next| next != subqueue).count()
    }

    #[test]
    fn retries_yield_to_untried_jobs_while_they_fail_but_never_starve() {
        let mut queue = Queue::default();
        (1..1000).for_each(|id| queue.untried.push(JobId(id)));
        let gaps = [false, false, false, false, false, false, false, true, true].map(|succeeds| {
            let gap = untried_before(&mut queue, Subqueue::PaidRetry);
            queue.on_retry_ended(succeeds);
            gap
        });
        assert_eq!(gaps, [0, 1, 2, 4, 8, 16, 32, 32, 0]);
        assert_eq!(
            [Subqueue::Refused, Subqueue::Refused, Subqueue::Immediate]
                .map(|subqueue| untried_before(&mut queue, subqueue)),
            [0, 32, 0]
        );
    }
}
