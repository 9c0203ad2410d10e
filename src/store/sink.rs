//! Where the results of finished jobs go.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::OwnedSemaphorePermit;

use super::journal::SavedDomain;
use crate::changes::PageUpdate;
use crate::job::{Job, JobKey, StartId};

/// Everything that one finished job adds to the run. A sink stores all of it or none of it.
pub struct Completion {
    pub key: JobKey,
    pub outcome: JobOutcome,
    /// The new jobs that the page led to.
    pub discovered: Vec<Job>,
    /// Other keys that now count as done, such as that of the URL which the job was redirected to.
    pub aliases: Vec<JobKey>,
    /// The start URL whose `--max-pages` the job counts against.
    pub counts_for: Option<StartId>,
    /// What `--changes` is to remember of the page.
    pub update: Option<Box<PageUpdate>>,
    /// The source's own name for the job, if the source wants to hear when the job is committed.
    pub receipt: Option<String>,
}

pub enum JobOutcome {
    Succeeded(Rows),
    /// The dead letter, as a line of JSON.
    Failed(Vec<u8>),
}

/// A job's encoded records. There may be none.
#[derive(Default)]
pub struct Rows {
    pub bytes: Vec<u8>,
    pub count: u64,
    /// Large records keep their share of the memory budget until they are written.
    pub memory: Option<OwnedSemaphorePermit>,
}

impl Completion {
    pub fn new(key: JobKey, outcome: JobOutcome) -> Self {
        Self {
            key,
            outcome,
            discovered: Vec::new(),
            aliases: Vec::new(),
            counts_for: None,
            update: None,
            receipt: None,
        }
    }

    pub fn rows(&self) -> Option<&Rows> {
        match &self.outcome {
            JobOutcome::Succeeded(rows) => Some(rows),
            JobOutcome::Failed(_) => None,
        }
    }
}

/// How a sink wants its completions grouped.
#[derive(Clone, Copy)]
pub struct Batching {
    /// Completions are held back until they have this many bytes, or until the next commit.
    pub min_bytes: usize,
    /// The longest time between a completion and its commit.
    pub commit_interval: Duration,
    /// The output is a pipe or a terminal, whose reader can block a write for ever.
    pub may_block: bool,
}

pub trait Sink: Send {
    fn batching(&self) -> Batching;

    /// Writes the jobs' records and dead letters. They survive a kill from now on, and a power cut after the commit.
    fn write(&mut self, batch: &[Completion]) -> Result<()>;

    /// Makes everything that was written durable.
    fn commit(&mut self) -> Result<()>;

    /// Stores a domain's announced wait and learned limits for the next run on this output.
    fn save_domain(&mut self, domain: &SavedDomain) -> Result<()>;

    /// Called after the last commit. `finished` says that no job is left.
    fn close(&mut self, finished: bool) -> Result<()>;
}
