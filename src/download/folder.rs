//! The folder of `--download`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::registry::NameRegistry;
use crate::files;

/// The folder that a run downloads into.
pub struct Downloads {
    pub(super) folder: PathBuf,
    /// Identifies the run's output, so that runs which share the folder leave each other's partial files alone.
    pub(super) owner: u64,
    pub(super) names: NameRegistry,
    pub(super) received: AtomicU64,
    /// What the transfers in flight have yet to receive, as far as their lengths are known.
    pub(super) outstanding: AtomicU64,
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
}
