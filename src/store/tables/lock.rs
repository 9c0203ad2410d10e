//! Keeps two runs from writing one database. SQLite has its own locks on that file, so this one is on a file beside it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::files;

pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    pub fn take(output: &Path) -> Result<Self> {
        let path = fs::canonicalize(output).unwrap_or(output.into()).with_added_extension("scrape-lock");
        loop {
            let file = File::options().append(true).create(true).open(&path);
            let file = file.with_context(|| format!("cannot write {}", path.display()))?;
            files::lock_output(&file, output)?;
            // A run that ended just now has removed the file that was opened.
            if files::is_named(&file, &path)? {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
