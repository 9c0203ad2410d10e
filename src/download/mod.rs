//! `--download`: bodies stream into partial files, which a later attempt can continue, and get their names when complete.

mod extensions;
mod name;
mod partial;
mod range;
mod registry;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

pub use self::extensions::extension_for;
pub use self::name::{FileName, NamePattern, NameSource};
pub use self::partial::{CompleteFile, PartialFile, StartError};
pub use self::range::{RANGE_REPLIES, request_headers};
use self::registry::NameRegistry;
use crate::files;
use crate::job::JobKey;

/// The folder that a run downloads into.
pub struct Downloads {
    folder: PathBuf,
    /// Identifies the run's output, so that runs which share the folder leave each other's partial files alone.
    owner: u64,
    names: NameRegistry,
    received: AtomicU64,
    /// What the transfers in flight have yet to receive, as far as their lengths are known.
    outstanding: AtomicU64,
}

/// The byte counts for the progress line.
#[derive(Clone, Copy)]
pub struct DownloadProgress {
    pub received: u64,
    pub outstanding: u64,
}

impl Downloads {
    /// `reserved` are the other files that the run writes.
    pub fn open(folder: &Path, output: &Path, reserved: &[&Path]) -> Result<Self> {
        let open = || {
            fs::create_dir_all(folder)?;
            drop(tempfile::tempfile_in(folder)?);
            NameRegistry::open(folder, reserved)
        };
        let names = open().with_context(|| format!("cannot use --download {}", folder.display()))?;
        // Runs that write to a stream can only be told apart by their command lines.
        let words =
            if files::is_stream(output) { std::env::args_os().collect() } else { vec![files::located(output).into()] };
        let owner = xxh3_64(words.join(OsStr::new(" ")).as_encoded_bytes());
        Ok(Self { folder: folder.into(), owner, names, received: 0.into(), outstanding: 0.into() })
    }

    pub fn progress(&self) -> DownloadProgress {
        DownloadProgress { received: self.received.load(Relaxed), outstanding: self.outstanding.load(Relaxed) }
    }

    /// Gives a complete file its name, durably, and returns its path. `job` keeps that name in later runs.
    pub fn publish(&self, file: &CompleteFile, job: JobKey, wanted: &FileName) -> io::Result<PathBuf> {
        file.sync()?;
        let path = self.folder.join(self.names.claim(job, wanted, file.path())?);
        files::crash_point()?;
        fs::rename(file.path(), &path)
            .map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))?;
        files::sync_folder(&path);
        Ok(path)
    }

    /// Deletes what failed downloads have left. It is called when the run has no jobs left.
    pub fn remove_partial_files(&self) -> Result<()> {
        partial::remove_all(&self.folder, self.owner)
            .with_context(|| format!("cannot remove the partial files in {}", self.folder.display()))
    }
}
