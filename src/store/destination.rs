//! Where rows go. The committer decides the order of the steps, and a destination carries them out.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::completion::Rows;
use super::format::Encoder;
use super::journal::{Checkpoint, JournalState};
use super::run_file::State;

pub trait Destination: Send {
    /// What turns records into [`Rows`]. It runs on the workers' threads, so that encoding is not left to one core.
    fn encoder(&self) -> Arc<dyn Encoder>;

    fn batching(&self) -> Batching;

    /// Prepares to add `rows`, and changes nothing. `is_last` says that no rows will ever follow.
    fn stage<'a>(&mut self, rows: &[&'a Rows], is_last: bool) -> Result<Staged<'a>>;

    fn apply(&mut self, staged: Staged<'_>) -> Result<()>;

    /// Makes what was applied survive a power cut.
    fn sync(&mut self) -> Result<()>;

    /// Called whenever a run ends, after its last commit, and before it counts as finished.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A destination that a later run can continue.
pub trait Resumable: Destination {
    fn is_empty(&self) -> bool;

    /// Compares the content with its journal, and says which jobs are done. This changes nothing, so an output that is
    /// refused stays as it was. `earlier` is the state in its `.run` file, if it has one.
    fn recover(&mut self, journal: Option<JournalState>, earlier: Option<State>) -> Result<Recovery>;

    /// Durably removes the interrupted write that [`Self::recover`] found, if it found one. Returns the checkpoint that
    /// describes the content from now on, given that of the recovered journal.
    fn repair(&mut self, recovered: Checkpoint) -> Result<Checkpoint>;

    /// Durably removes all rows.
    fn clear(&mut self) -> Result<()>;
}

pub struct Recovery {
    pub journal: JournalState,
    pub warnings: Vec<String>,
}

/// A batch that is ready to be applied.
pub struct Staged<'a> {
    /// What the destination will hold afterwards. The journal stores it first, and a recovery compares the two.
    pub checkpoint: Checkpoint,
    pub pieces: Vec<Cow<'a, [u8]>>,
}

/// How a destination wants its jobs grouped into commits.
#[derive(Clone, Copy)]
pub struct Batching {
    /// Jobs are held back until they have this many bytes, or until the first has waited for `max_delay`.
    pub min_bytes: usize,
    pub max_delay: Duration,
    /// The output is a pipe or a terminal, whose reader can block a write for ever.
    pub may_block: bool,
}
