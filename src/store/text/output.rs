//! The output as a file of bytes.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, IoSlice, IsTerminal, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use same_file::Handle;
use xxhash_rust::xxh3::Xxh3Default;

use super::compression::Compression;
use crate::files::{self, cannot_write};
use crate::store::journal::Checkpoint;

pub struct Output {
    pub path: PathBuf,
    file: File,
    /// How long the file is, unless another program has changed it.
    pub len: u64,
    pub compression: Option<Compression>,
    /// It cannot be read back, so it has no journal and no resume.
    pub is_stream: bool,
    pub is_terminal: bool,
}

impl Output {
    /// Opens stdout, a pipe or a device.
    pub fn open_stream(path: &Path) -> Result<Self> {
        let file = if files::is_stdout(path) {
            // Records are written in batches, so the line buffer of `io::stdout` would only add a copy.
            Handle::stdout().and_then(|stdout| stdout.as_file().try_clone())
        } else {
            OpenOptions::new().append(true).open(path)
        };
        let file = file.with_context(|| cannot_write(path))?;
        let is_terminal = file.is_terminal();
        Ok(Self { path: path.into(), file, len: 0, compression: Compression::of(path), is_stream: true, is_terminal })
    }

    /// Opens or creates a regular file, and locks it against other runs.
    pub fn open_locked(path: &Path) -> Result<Self> {
        let file = OpenOptions::new().read(true).append(true).create(true).open(path);
        let file = file.with_context(|| cannot_write(path))?;
        files::lock_output(&file, path)?;
        let len = file.metadata()?.len();
        let compression = Compression::of(path);
        Ok(Self { path: path.into(), file, len, compression, is_stream: false, is_terminal: false })
    }

    /// Whether it is a pipe or a terminal, which unlike a file has no position.
    pub fn may_block(&self) -> bool {
        self.is_stream && (&self.file).stream_position().is_err()
    }

    pub fn read_from(&self, offset: u64) -> io::Result<&File> {
        (&self.file).seek(SeekFrom::Start(offset))?;
        Ok(&self.file)
    }

    pub fn checksum(&self, range: Range<u64>) -> io::Result<u64> {
        let mut bytes = self.read_from(range.start)?.take(range.end.saturating_sub(range.start));
        let mut hasher = Xxh3Default::new();
        io::copy(&mut bytes, &mut hasher).map(|_| hasher.digest())
    }

    /// Whether the file still has the bytes that `checkpoint` describes. More may follow them.
    pub fn matches(&self, checkpoint: &Checkpoint) -> io::Result<bool> {
        let Checkpoint { len, checked_from, checksum, .. } = *checkpoint;
        Ok(len == 0 || (len <= self.len && self.checksum(checked_from..len)? == checksum))
    }

    pub fn append(&mut self, pieces: &[Cow<'_, [u8]>]) -> Result<()> {
        let mut slices: Vec<_> =
            pieces.iter().filter(|piece| !piece.is_empty()).map(|piece| IoSlice::new(piece)).collect();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            match self.file.write_vectored(rest) {
                Ok(written) => {
                    self.len += written as u64;
                    IoSlice::advance_slices(&mut rest, written);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // A parent process may have left stdout in non-blocking mode.
                Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(2)),
                Err(error) => return Err(error).with_context(|| cannot_write(&self.path)),
            }
        }
        Ok(())
    }

    pub fn truncate(&mut self, len: u64) -> Result<()> {
        files::truncate(&self.path, len).with_context(|| cannot_write(&self.path))?;
        self.len = len;
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        if self.file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            files::sync(&self.file).with_context(|| cannot_write(&self.path))?;
        }
        Ok(())
    }

    /// Fails if another program has replaced, deleted or resized the file. Later records would be lost otherwise.
    pub fn check_untouched(&self) -> Result<()> {
        ensure!(
            self.is_stream || (files::is_named(&self.file, &self.path)? && self.file.metadata()?.len() == self.len),
            "another program changed, replaced or deleted {} during the run",
            self.path.display()
        );
        Ok(())
    }
}
