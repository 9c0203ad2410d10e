//! The files that a run shares with other runs: the folder of `--download` and the file of `--changes`.

use std::sync::Arc;

use anyhow::Result;

use crate::changes::{ChangeFile, PageUpdate};
use crate::download::Downloads;

#[derive(Clone, Default)]
pub struct SharedFiles {
    pub downloads: Option<Arc<Downloads>>,
    pub changes: Option<Arc<ChangeFile>>,
}

impl SharedFiles {
    /// Called once a run has committed its last job, and before it is marked as finished. A resume may call it again.
    pub(super) fn finish<I>(&self, updates: impl FnOnce() -> Result<I>) -> Result<()>
    where
        I: Iterator<Item = Result<PageUpdate>>,
    {
        self.changes.as_ref().map_or(Ok(()), |changes| changes.apply(updates()?))?;
        self.downloads.as_ref().map_or(Ok(()), |downloads| downloads.remove_partial_files())
    }
}
