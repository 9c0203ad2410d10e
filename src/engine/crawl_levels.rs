//! Keeps a crawl breadth first, although many of its requests are in flight at once.
//!
//! If a deep page were read before a shallow one, a link on both would get the larger depth. So the pages of one depth
//! wait until those of the depth before it, from the same start URL, are done.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::job::StartId;
use crate::policy::{DomainId, Time};
use crate::scheduler::JobId;

/// Without `--depth`, a wrong depth loses no page, so a level that stops making progress is not waited for any longer.
const MAX_STALL: Duration = Duration::from_secs(3);

/// A page's place in a crawl: its start URL and its depth.
pub type Position = (StartId, u32);
pub type HeldJobs = Vec<(DomainId, JobId)>;

#[derive(Default)]
pub struct CrawlLevels {
    crawls: HashMap<StartId, Crawl>,
    /// How many jobs are waiting for their level.
    pub held: u64,
}

struct Crawl {
    /// The depth that is being fetched, and how many of its pages are not done.
    depth: u32,
    unfinished: usize,
    last_progress: Time,
    deeper: BTreeMap<u32, HeldJobs>,
}

impl CrawlLevels {
    /// Returns whether the job may run now. If not, it is kept until [`Self::finish`] returns it.
    pub fn admit(&mut self, now: Time, (start, depth): Position, job: (DomainId, JobId)) -> bool {
        let first_level = || Crawl { depth, unfinished: 0, last_progress: now, deeper: BTreeMap::new() };
        let crawl = self.crawls.entry(start).or_insert_with(first_level);
        if depth > crawl.depth {
            crawl.deeper.entry(depth).or_default().push(job);
            self.held += 1;
        }
        crawl.unfinished += usize::from(depth == crawl.depth);
        depth <= crawl.depth
    }

    /// Notes that a page no longer holds up its level. Returns the jobs that may run as a result.
    pub fn finish(&mut self, now: Time, (start, depth): Position) -> HeldJobs {
        let Entry::Occupied(mut entry) = self.crawls.entry(start) else { return Vec::new() };
        let crawl = entry.get_mut();
        if depth == crawl.depth {
            crawl.unfinished = crawl.unfinished.saturating_sub(1);
            crawl.last_progress = now;
        }
        if crawl.unfinished > 0 {
            return Vec::new();
        }
        let released = crawl.advance(now);
        if released.is_empty() {
            entry.remove();
        }
        self.held -= released.len() as u64;
        released
    }

    /// Returns the next level of every crawl whose present level has stalled.
    pub fn release_stalled(&mut self, now: Time) -> HeldJobs {
        let stalled = self.crawls.values_mut().filter(|crawl| now - crawl.last_progress > MAX_STALL);
        let released: HeldJobs = stalled.flat_map(|crawl| crawl.advance(now)).collect();
        self.held -= released.len() as u64;
        released
    }
}

impl Crawl {
    fn advance(&mut self, now: Time) -> HeldJobs {
        let Some((depth, jobs)) = self.deeper.pop_first() else { return Vec::new() };
        self.depth = depth;
        self.unfinished = jobs.len();
        self.last_progress = now;
        jobs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(id: u64) -> (DomainId, JobId) {
        (DomainId(0), JobId(id))
    }

    #[test]
    fn a_level_waits_for_the_one_before_it_but_not_for_another_crawl() {
        let mut levels = CrawlLevels::default();
        let now = Time::ZERO;
        let admitted =
            [((7, 1), 1), ((7, 1), 2), ((7, 2), 3), ((8, 2), 4)].map(|(at, id)| levels.admit(now, at, job(id)));
        assert_eq!((admitted, levels.held), ([true, true, false, true], 1));
        assert_eq!([(); 2].map(|()| levels.finish(now, (7, 1))), [vec![], vec![job(3)]]);
        assert_eq!((levels.finish(now, (7, 2)), levels.held, levels.crawls.len()), (vec![], 0, 1));
    }

    #[test]
    fn a_stalled_page_delays_only_one_level() {
        let mut levels = CrawlLevels::default();
        (1..=3).for_each(|depth| _ = levels.admit(Time::ZERO, (7, depth), job(depth.into())));
        assert_eq!([MAX_STALL, MAX_STALL * 2].map(|now| levels.release_stalled(now)), [vec![], vec![job(2)]]);
        assert_eq!(levels.finish(MAX_STALL * 2, (7, 2)), [job(3)]);
    }
}
