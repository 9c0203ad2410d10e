//! `--max-pages`: how many pages each start URL may lead to.

use std::collections::HashMap;

use super::job_state::JobState;
use crate::job::{Job, StartId};
use crate::recipe::Step;

pub struct PageLimit {
    /// False if a shared queue applies the limit, as it has every worker's pages.
    applies: bool,
    starts: HashMap<StartId, Pages>,
}

/// The discovered pages of one start URL.
#[derive(Clone, Copy, Default)]
struct Pages {
    requested: u64,
    /// Those that are waiting count too.
    found: u64,
}

impl PageLimit {
    /// `earlier` is what earlier runs on the output have fetched.
    pub fn new(applies: bool, earlier: HashMap<StartId, u64>) -> Self {
        let starts = earlier.into_iter().map(|(start, count)| (start, Pages { requested: count, found: count }));
        Self { applies, starts: starts.collect() }
    }

    /// Notes a job that a page has led to. Returns false if it is beyond the limit already.
    pub fn accept_discovery(&mut self, job: &Job, step: &Step) -> bool {
        if let Some(start) = self.max(step).and_then(|_| job.counts_for()) {
            self.starts.entry(start).or_default().found += 1;
        }
        !self.is_reached(job, step)
    }

    /// Counts a job before its first request. Returns false if it is beyond the limit.
    pub fn admit(&mut self, state: &mut JobState, step: &Step) -> bool {
        if self.max(step).is_none() {
            return true;
        }
        let is_first_request = !state.queued.is_counted;
        if is_first_request && self.is_reached(state.job(), step) {
            return false;
        }
        state.counts_for = state.job().counts_for();
        state.queued.is_counted = true;
        if let Some(start) = state.counts_for.filter(|_| is_first_request) {
            self.starts.entry(start).or_default().requested += 1;
        }
        true
    }

    fn max(&self, step: &Step) -> Option<u64> {
        step.max_discovered_pages.filter(|_| self.applies)
    }

    fn is_reached(&self, job: &Job, step: &Step) -> bool {
        let Some(max) = self.max(step) else { return false };
        let Some(start) = job.start_id() else { return false };
        let pages = self.starts.get(&start).copied().unwrap_or_default();
        // An index may list thousands of sitemaps, and none is needed once enough pages are waiting.
        if step.reads_sitemaps() { pages.found >= max } else { job.counts_for().is_some() && pages.requested >= max }
    }
}
