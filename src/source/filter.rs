//! Decides which jobs are new: not seen earlier in this run, and not finished by an earlier one.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::job::{Job, JobKey};
use crate::key_set::KeySet;
use crate::process::KnownKeys;
use crate::store::EarlierWork;
use crate::store::format::Encoder;
use crate::system::lock;

/// Why a job is not run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skip {
    Duplicate,
    /// The output has it from an earlier run.
    Succeeded,
    /// It has a dead letter that this run leaves as it is.
    Failed,
    OtherShard,
}

/// How many jobs were skipped for each reason.
#[derive(Default)]
pub struct SkipCounts([AtomicU64; Skip::OtherShard as usize + 1]);

impl SkipCounts {
    pub fn add(&self, reason: Skip, count: u64) {
        self.0[reason as usize].fetch_add(count, Relaxed);
    }

    pub fn get(&self, reason: Skip) -> u64 {
        self.0[reason as usize].load(Relaxed)
    }
}

/// Shared by a source's thread and the run loop, so that listed and discovered jobs are checked against each other.
#[derive(Clone, Default)]
pub struct JobFilter {
    sets: Arc<Mutex<Sets>>,
    counts: Arc<SkipCounts>,
}

#[derive(Default)]
struct Sets {
    /// The jobs that this run has met.
    seen: KeySet,
    /// The jobs that earlier runs finished. A key moves to `seen` when the job is met, so memory stays level.
    done: KeySet,
    /// How many of its keys are not jobs.
    aliases: u64,
    recorded: Option<(KeySet, Arc<dyn Encoder>)>,
    failed: KeySet,
    /// Jobs that only the source may add. A link to one of them is ignored.
    reserved: KeySet,
}

impl JobFilter {
    /// Takes the key sets out of `earlier`.
    pub fn new(earlier: &mut EarlierWork, format: Arc<dyn Encoder>, counts: Arc<SkipCounts>) -> Self {
        let recorded = std::mem::take(&mut earlier.recorded);
        let sets = Sets {
            done: std::mem::take(&mut earlier.done),
            aliases: earlier.aliases,
            recorded: (!recorded.is_empty()).then_some((recorded, format)),
            failed: std::mem::take(&mut earlier.failed),
            reserved: std::mem::take(&mut earlier.unfinished_keys),
            ..Sets::default()
        };
        Self { sets: Arc::new(Mutex::new(sets)), counts }
    }

    pub fn counts(&self) -> &Arc<SkipCounts> {
        &self.counts
    }

    /// Keeps discovery from adding these jobs. A replay uses it for failed jobs, and for those of another output.
    pub fn reserve(&self, keys: &KeySet) {
        let mut sets = lock(&self.sets);
        keys.iter().for_each(|key| _ = sets.reserved.insert(key));
    }

    /// Notes a job from the source, given the key of its URL. If it is not new, this says why.
    pub fn check(&self, job: &Job, url_key: JobKey) -> Result<(), Skip> {
        let mut sets = lock(&self.sets);
        let key = job.key_with_url(url_key);
        let take_record = |(keys, format): &mut (KeySet, Arc<dyn Encoder>)| {
            !keys.is_empty() && keys.take(format.key_of_job(url_key, &job.meta))
        };
        if !sets.seen.insert(key) {
            Err(Skip::Duplicate)
        } else if sets.done.take(key) || sets.recorded.as_mut().is_some_and(take_record) {
            Err(Skip::Succeeded)
        } else if sets.failed.contains(key) {
            Err(Skip::Failed)
        } else {
            Ok(())
        }
    }

    /// Whether the job has a dead letter that this run leaves as it is.
    pub fn has_failed(&self, key: JobKey) -> bool {
        lock(&self.sets).failed.contains(key)
    }

    /// Drops the links that this run has met. Most links of a crawl are such, and freeing them is much cheaper on the thread
    /// that made them. A next page and a job that has failed stay, since they bear on how their page ends.
    pub fn drop_known_links(&self, jobs: &mut Vec<(JobKey, Job)>) {
        let sets = lock(&self.sets);
        let is_known =
            |(key, job): &(JobKey, Job)| sets.seen.contains(*key) && !sets.failed.contains(*key) && !job.is_next_page();
        let mut are_known = Vec::from_iter(jobs.iter().map(is_known)).into_iter();
        drop(sets);
        jobs.retain(|_| are_known.next() == Some(false));
        jobs.shrink_to_fit();
    }

    /// Counts the finished jobs that the source has not named. They are the discoveries of earlier runs.
    pub fn count_remaining_as_succeeded(&self) {
        let sets = lock(&self.sets);
        self.counts.add(Skip::Succeeded, sets.done.len().saturating_sub(sets.aliases));
    }

    /// Frees the keys. No job may be checked after this.
    pub fn clear(&self) {
        *lock(&self.sets) = Sets::default();
    }
}

impl KnownKeys for JobFilter {
    fn is_new(&self, key: JobKey) -> bool {
        let mut sets = lock(&self.sets);
        if sets.done.contains(key) || sets.reserved.contains(key) || !sets.seen.insert(key) {
            return false;
        }
        let has_failed = sets.failed.contains(key);
        self.counts.add(Skip::Failed, has_failed.into());
        !has_failed
    }

    fn is_known(&self, key: JobKey) -> bool {
        let sets = lock(&self.sets);
        [&sets.seen, &sets.done, &sets.reserved, &sets.failed].iter().any(|keys| keys.contains(key))
    }
}
