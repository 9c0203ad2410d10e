//! The files that a run shares with other runs: the folder of `--download`, and the files of `--changes` and `--cache`.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::cache::Cache;
use crate::changes::ChangeFile;
use crate::download::Downloads;
use crate::files;
use crate::store::{Completion, Finisher, Updates};

#[derive(Clone, Default)]
pub struct SharedFiles {
    pub downloads: Option<Arc<Downloads>>,
    pub cache: Option<Arc<Cache>>,
    pub changes: Option<Arc<ChangeFile>>,
}

impl Finisher for SharedFiles {
    fn before_commit(&self, batch: &[Completion], syncs: bool) -> Result<()> {
        let replies = batch.iter().flat_map(|completion| &completion.replies);
        self.cache.as_ref().map_or(Ok(()), |cache| cache.add(replies, syncs))
    }

    fn takes_updates_in(&self) -> Option<&Path> {
        self.changes.as_ref().map(|changes| files::folder_of(changes.path()))
    }

    fn finish(&self, updates: Updates<'_>) -> Result<()> {
        if let Some(changes) = &self.changes {
            changes.apply(updates.map(|update| Ok(serde_json::from_str(update?.get())?)))?;
        }
        self.downloads.as_ref().map_or(Ok(()), |downloads| downloads.remove_partial_files())
    }
}
