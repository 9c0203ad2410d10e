//! What a run keeps on disk: the output, the dead letters and the `.run` file. The first two say what is done, so
//! there is no other state to get out of step with them. `docs/files.md` has the formats and the rules.

pub mod bodies;
mod compression;
pub mod format;
pub mod letter;
mod letter_file;
pub mod log_entry;
mod open;
pub mod run_file;
mod scan;
pub mod spares;
pub mod writer;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, IoSlice, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use self::compression::Compression;
use self::format::{Format, Kind, Shape};
pub use self::letter_file::LetterFile;
use self::run_file::{RunFile, State};
use crate::files::{self, crash_point};
use crate::job::{JobKey, Meta};
use crate::key_set::KeySet;

/// The time, to the millisecond that the files keep.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).expect("the time is in range")
}

/// Rounded up to the millisecond, so that a later run is never early.
pub fn time_after(wait: Duration) -> Timestamp {
    now().checked_add(Duration::from_millis(wait.as_millis() as u64 + 1)).unwrap_or(Timestamp::MAX)
}

/// The format that a file's extension names.
pub fn kind_of(path: &Path) -> Option<Kind> {
    extension_of(path)?.parse().ok()
}

/// In lower case, and less any `.gz` or `.zst`.
pub fn extension_of(path: &Path) -> Option<String> {
    let name = if Compression::of(path).is_some() { Path::new(path.file_stem()?) } else { path };
    Some(name.extension()?.to_str()?.to_lowercase())
}

/// Whether a file is an output, or looks like one or like dead letters, and so must not be taken for another purpose.
pub fn holds_records(path: &Path) -> bool {
    let mut start = [0; 7];
    let starts_with_url = |mut file: File| file.read_exact(&mut start).is_ok() && &start == b"{\"url\":";
    path.is_file()
        && !files::is_stream(path)
        && (RunFile::path(path).exists() || File::open(path).is_ok_and(starts_with_url))
}

/// How a dead letter in `dlq` names an output.
pub fn output_name(output: &Path, dlq: &Path) -> String {
    if files::is_stdout(output) || output.starts_with("/dev/fd") {
        letter::STDOUT.into()
    } else if files::is_stream(output) && output.is_absolute() {
        output.to_string_lossy().into_owned()
    } else {
        files::relative(output, files::folder_of(dlq)).to_string_lossy().into_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Start, or finish what was started.
    Resume,
    Overwrite,
    Append,
    /// Add to the output, and leave its run as it is.
    Replay,
}

pub struct Plan {
    pub output: PathBuf,
    pub kind: Kind,
    pub shape: Shape,
    pub mode: Mode,
    /// For the `.run` file.
    pub settings: serde_json::Value,
}

/// What was done before this run.
#[derive(Default)]
pub struct Prior {
    /// By the format's own keys.
    pub succeeded: KeySet,
    pub failed: KeySet,
    pub since: Option<Timestamp>,
    pub damaged: u64,
    /// From the `.run` file.
    pub holds: BTreeMap<String, Timestamp>,
    pub settings: serde_json::Value,
}

pub struct Store {
    pub format: Arc<dyn Format>,
    /// `None` when the dead letters are kept elsewhere.
    pub letters: Option<LetterFile>,
    path: PathBuf,
    file: File,
    compression: Option<Compression>,
    /// `None` if this run is not to say when it has finished.
    run: Option<RunFile>,
}

impl Store {
    /// Pipes, sockets and terminals have one, and are the outputs that cannot seek.
    fn has_reader(&self) -> bool {
        (&self.file).stream_position().is_err()
    }

    /// An empty compressed file is given an empty member, which tools accept.
    fn write_header(&mut self) -> Result<()> {
        self.write(&[self.format.header()])
    }

    fn write(&mut self, records: &[Vec<u8>]) -> Result<()> {
        let member = self.compression.map(|compression| compression.member(records)).transpose()?;
        let pieces = member.as_ref().map_or(records, std::slice::from_ref);
        let mut slices: Vec<_> =
            pieces.iter().filter(|piece| !piece.is_empty()).map(|piece| IoSlice::new(piece)).collect();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            match self.file.write_vectored(rest) {
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // A parent process may have left stdout in non-blocking mode.
                Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(Duration::from_millis(2)),
                Err(error) => return Err(error).with_context(|| self.cannot_write()),
            }
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        if self.file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            self.file.sync_data().with_context(|| self.cannot_write())?;
        }
        if !files::is_stream(&self.path) {
            let ours = same_file::Handle::from_file(self.file.try_clone()?)?;
            let is_ours = same_file::Handle::from_path(&self.path).is_ok_and(|named| named == ours);
            anyhow::ensure!(is_ours, "{} was replaced or deleted during the run", self.path.display());
        }
        if let Some(letters) = &mut self.letters {
            letters.sync()?;
        }
        Ok(())
    }

    /// Keeps announced waits for a later run on this output.
    fn save_holds(&mut self, holds: BTreeMap<String, Timestamp>) -> Result<()> {
        let Some(run) = &mut self.run else { return Ok(()) };
        run.holds.extend(holds);
        run.write(&self.path, State::Running)
    }

    /// Each step is durable before the next, so that a crash between any two loses nothing.
    fn close(&mut self, finished: bool) -> Result<()> {
        self.sync()?;
        crash_point()?;
        if let Some(letters) = &mut self.letters {
            letters.close()?;
        }
        crash_point()?;
        if finished && let Some(run) = &mut self.run {
            run.write(&self.path, State::Finished)?;
        }
        Ok(())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", files::output_label(&self.path))
    }
}

impl Prior {
    /// Whether the output has the job of this letter.
    fn has(&self, format: &dyn Format, letter: &letter::DeadLetter) -> bool {
        let url = JobKey::of(&letter.url, &Meta::new());
        self.succeeded.contains(format.key_of_job(url, &letter.meta))
    }
}
