//! The files that a run shares with other runs: the folder of `--download` and the file of `--changes`.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::changes::ChangeFile;
use crate::download::Downloads;
use crate::files;
use crate::store::{Finisher, Updates};

#[derive(Clone, Default)]
pub struct SharedFiles {
    pub downloads: Option<Arc<Downloads>>,
    pub changes: Option<Arc<ChangeFile>>,
}

impl Finisher for SharedFiles {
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
