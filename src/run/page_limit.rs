//! `--max-pages`: how many pages each start URL may lead to.

use std::collections::HashMap;

use super::job_state::JobState;
use crate::job::{Job, StartId};

pub struct PageLimit {
    /// How many discovered pages a start URL may have. `None` for no limit.
    max: Option<u64>,
    used: HashMap<StartId, u64>,
}

impl PageLimit {
    /// `used` is what earlier runs on the output have fetched.
    pub fn new(max: Option<u64>, used: HashMap<StartId, u64>) -> Self {
        Self { max, used }
    }

    /// Whether the job's start URL has no pages left.
    pub fn is_reached(&self, job: &Job) -> bool {
        self.max.is_some_and(|max| job.start_id().is_some_and(|start| self.used.get(&start).unwrap_or(&0) >= &max))
    }

    /// Counts a job before its first request. Returns false if it is beyond the limit.
    pub fn admit(&mut self, state: &mut JobState) -> bool {
        if self.max.is_none() || state.queued.is_counted {
            return true;
        }
        if self.is_reached(state.job()) {
            return false;
        }
        (state.counts_for, state.queued.is_counted) = (state.job().start_id(), true);
        if let Some(start) = state.counts_for {
            *self.used.entry(start).or_default() += 1;
        }
        true
    }
}
