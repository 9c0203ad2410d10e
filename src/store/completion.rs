//! What a finished job gives the store.

use serde_json::value::RawValue;
use tokio::sync::OwnedSemaphorePermit;

use crate::cache::NewReply;
use crate::job::{Job, JobKey, StartId};

/// What a job changes in a file that outlives the run. The store keeps it until the run finishes, and never looks inside.
pub type Update = Box<RawValue>;

/// Everything that one finished job adds to the run. All of it is committed, or none of it.
pub struct Completion {
    pub key: JobKey,
    pub outcome: JobOutcome,
    /// The new jobs that the page led to.
    pub discovered: Vec<Job>,
    /// Other keys that now count as done, such as that of the URL which the job was redirected to.
    pub aliases: Vec<JobKey>,
    /// The start URL whose `--max-pages` the job counts against.
    pub counts_for: Option<StartId>,
    pub update: Option<Update>,
    /// What the cache must hold before the job counts as done.
    pub replies: Vec<NewReply>,
    /// Hashes of what the job has seen, such as its rows' keys. A resume or a replay gets them back.
    pub marks: Vec<JobKey>,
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
            replies: Vec::new(),
            marks: Vec::new(),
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
