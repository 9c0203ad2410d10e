//! Where jobs come from. A list, a dead-letter file and a shared queue all speak to the run loop in [`Feed`]s.

pub mod arguments;
pub mod intake;
pub mod list;
pub mod spool;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::job::Job;
use crate::scheduler::DomainSnapshot;
use crate::store::letter::{Attempt, DeadLetter};

/// How far a source may run ahead of the loop.
pub const FEED_AHEAD: usize = 2048;

pub enum Feed {
    Job {
        item: Item,
        domain: String,
    },
    Invalid {
        item: Item,
        why: String,
    },
    /// Another scheduler had this domain before.
    TakeOver(String, DomainSnapshot),
    /// Drop the jobs of the domains that this picks, sync, and answer with those that still have some in flight.
    Release(Box<dyn Fn(&str) -> bool + Send>, oneshot::Sender<Vec<String>>),
    /// Send nothing after this time, unless it is extended.
    LicensedUntil(std::time::Instant),
    /// Something for the user to know.
    Note(String),
    End(anyhow::Result<()>),
}

pub fn channel() -> (mpsc::Sender<Feed>, mpsc::Receiver<Feed>) {
    mpsc::channel(FEED_AHEAD)
}

/// A job, and what its source knows about it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item {
    pub job: Job,
    pub past: Option<Box<Past>>,
    /// The source's own name for it, if it wants to hear when the job is done.
    pub receipt: Option<String>,
}

/// The attempts that a job has had.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub attempts: u32,
    pub first_attempt_at: Option<Timestamp>,
    pub history: Vec<Attempt>,
}

impl From<Job> for Item {
    fn from(job: Job) -> Self {
        Self { job, ..Self::default() }
    }
}

impl From<DeadLetter> for Item {
    fn from(letter: DeadLetter) -> Self {
        let DeadLetter { url, meta, source, attempts, first_attempt_at, history, .. } = letter;
        Self {
            job: Job { url, meta, source },
            past: Some(Box::new(Past { attempts, first_attempt_at, history })),
            receipt: None,
        }
    }
}

/// The rows that never reach the run loop.
#[derive(Default)]
pub struct SkipCounts {
    pub duplicates: Counter,
    pub other_shards: Counter,
    pub succeeded_earlier: Counter,
    /// Dead letters that this run leaves as they are.
    pub failed_earlier: Counter,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
