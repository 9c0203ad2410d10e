//! A domain's jobs that have not been tried yet, in order.
//!
//! Their ids only rise, so each is stored as its distance from the one before, in a variable-length encoding with
//! seven bits to a byte. Ten million take about 20 MB.

use std::collections::VecDeque;

use crate::scheduler::job::JobId;

#[derive(Default)]
pub struct Untried {
    gaps: VecDeque<u8>,
    last_out: u64,
    last_in: u64,
    pub len: u64,
    newest_first: bool,
}

impl Untried {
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

    /// Takes jobs from the other end from now on.
    pub fn switch_ends(&mut self) {
        self.newest_first = !self.newest_first;
    }

    pub fn pop(&mut self) -> Option<JobId> {
        let job = if self.newest_first { self.pop_newest() } else { self.pop_oldest() }?;
        self.len -= 1;
        if self.len == 0 {
            self.gaps = VecDeque::new();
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

    /// Takes the job at `place`. This rebuilds the queue, so it is only for probes, which are rare.
    pub fn remove(&mut self, place: u64) -> Option<JobId> {
        let mut old = std::mem::take(self);
        let mut removed = None;
        self.newest_first = old.newest_first;
        for (at, job) in (0..).zip(std::iter::from_fn(|| old.pop_oldest())) {
            if at == place { removed = Some(job) } else { self.push(job) }
        }
        removed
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
        untried.switch_ends();
        assert_eq!([untried.pop(), untried.pop()], [Some(JobId(70_000)), Some(JobId(300))]);
        untried.push(JobId(80_000));
        untried.switch_ends();
        assert_eq!([untried.pop(), untried.pop(), untried.pop()], [Some(JobId(3)), Some(JobId(80_000)), None]);
    }
}
