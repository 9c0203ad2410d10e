//! Where jobs come from. A list, a dead-letter file and a shared queue are all sources for the same run loop.

pub mod filter;
pub mod local;

use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::job::{Job, is_default};
use crate::store::dead_letter::{AttemptHistory, DeadLetter};
use crate::store::journal::SavedDomain;
use crate::store::writer::CommitListener;

/// How many events a source may be ahead of the run loop.
pub const CHANNEL_CAPACITY: usize = 2048;

/// The name of the domain that saved pages are counted under.
pub const SAVED_PAGES: &str = "saved pages";

pub trait Source {
    /// Starts sending events, from a thread of the source's own. The last one is [`SourceEvent::End`].
    fn start(&mut self, events: mpsc::Sender<SourceEvent>);

    /// A source that other processes share returns a listener here. It then gets every commit, and it, not this run,
    /// keeps the dead letters and hands out the discovered jobs.
    fn shared_queue(&self) -> Option<Box<dyn CommitListener>> {
        None
    }

    /// Whether the input may never end, so that reading must pause when enough jobs are waiting.
    fn may_be_endless(&self) -> bool {
        false
    }
}

pub enum SourceEvent {
    Job {
        job: QueuedJob,
        domain: String,
    },
    /// A file on the command line, to be read as the page at `url`.
    SavedPage {
        job: QueuedJob,
        url: url::Url,
    },
    /// A row that cannot be fetched. It becomes a dead letter.
    Invalid {
        job: QueuedJob,
        reason: String,
    },
    /// The waits and limits that another process learned for a domain.
    Domain(SavedDomain),
    /// Drop the waiting jobs of the domains that the function selects, and commit. Then answer with the names of those
    /// that still have requests in flight.
    Release(Box<dyn Fn(&str) -> bool + Send>, oneshot::Sender<Vec<String>>),
    /// Send no request after this time, unless a later event extends it.
    SendUntil(Instant),
    /// A shared queue dropped this many discovered jobs, because of `--max-pages`.
    BeyondPageLimit(u64),
    /// A message for the user.
    Note(String),
    End(anyhow::Result<()>),
}

/// A job, with what its source knows about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueuedJob {
    pub job: Job,
    #[serde(skip_serializing_if = "is_default")]
    pub history: AttemptHistory,
    /// The source's own name for the job, if it wants to hear when the job is committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// The output has its rows already. It is fetched only for the jobs that it leads to.
    #[serde(skip_serializing_if = "is_default")]
    pub is_recorded: bool,
    /// It has been counted against `--max-pages`.
    #[serde(skip_serializing_if = "is_default")]
    pub is_counted: bool,
}

impl From<Job> for QueuedJob {
    fn from(job: Job) -> Self {
        Self { job, ..Self::default() }
    }
}

impl From<&DeadLetter> for QueuedJob {
    fn from(letter: &DeadLetter) -> Self {
        Self { job: letter.job(), history: letter.attempt_history(), is_counted: true, ..Self::default() }
    }
}
