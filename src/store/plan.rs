//! What a run asks of the store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::completion::{Completion, Update};
use super::format::Layout;
use super::output_format::OutputFormat;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Start a run, or continue an unfinished one.
    Resume,
    Overwrite,
    /// Like `Resume`, but also after a finished run, and failed jobs are tried again.
    Append,
    /// Add to the output, and leave the state of its run as it is.
    Replay,
}

pub struct OutputPlan {
    pub path: PathBuf,
    pub format: OutputFormat,
    pub layout: Layout,
    pub mode: Mode,
    /// For the `.run` file.
    pub settings: serde_json::Value,
    pub finisher: Arc<dyn Finisher>,
}

/// The updates of a run's jobs, in the order of their commits.
pub type Updates<'a> = &'a mut dyn Iterator<Item = Result<Update>>;

/// Stands for the files that outlive a run.
pub trait Finisher: Send + Sync {
    /// Stores what must be there before the batch is committed. With `syncs`, it does so durably.
    fn before_commit(&self, batch: &[Completion], syncs: bool) -> Result<()>;

    /// If jobs bring updates: a folder in which they can wait, should the output have no journal.
    fn takes_updates_in(&self) -> Option<&Path>;

    /// Called once a run has committed its last job. After a crash it may be called again, with the same updates.
    fn finish(&self, updates: Updates<'_>) -> Result<()>;
}
