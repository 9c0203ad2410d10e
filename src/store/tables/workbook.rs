//! A workbook as a destination. A zip file cannot be appended to, so rows are committed to a database beside it, and the
//! workbook is made from that whenever a run ends.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::Xxh3Default;

use super::database::Database;
use super::sheets;
use crate::files::{self, Access};
use crate::store::completion::Rows;
use crate::store::destination::{Batching, Destination, Recovery, Resumable, Staged};
use crate::store::format::{Encoder, Layout};
use crate::store::journal::{Checkpoint, JournalState};
use crate::store::run_file::State;

/// The key of the hashes that the workbook may have: a crash may come before or after the last one replaced it.
const HASHES: &str = "workbook_hashes";

pub fn working_file(workbook: &Path) -> PathBuf {
    workbook.with_added_extension("rows")
}

pub struct Workbook {
    path: PathBuf,
    rows: Database,
    /// When it was opened, the file was not one that `scrape` had written.
    is_changed: bool,
}

impl Workbook {
    pub fn open(path: &Path, layout: &Layout) -> Result<Self> {
        check_closed(path)?;
        let rows = Database::open(&working_file(path), path, layout)?;
        let mut workbook = Self { path: path.into(), rows, is_changed: false };
        workbook.is_changed = !workbook.is_ours(workbook.hash()?.as_ref())?;
        Ok(workbook)
    }

    fn is_blank(&self) -> bool {
        self.path.metadata().map_or(true, |metadata| metadata.len() == 0)
    }

    /// `None` if the file is missing or empty.
    fn hash(&self) -> Result<Option<String>> {
        let hash = (!self.is_blank()).then(|| files::hash_content(File::open(&self.path)?)).transpose();
        Ok(hash.with_context(|| format!("cannot read {}", self.path.display()))?.map(|hash| format!("{hash:032x}")))
    }

    fn is_ours(&self, hash: Option<&String>) -> Result<bool> {
        let known: Vec<String> = self.rows.stored(HASHES)?;
        Ok(hash.is_none_or(|hash| known.contains(hash)))
    }

    /// Replaces the workbook in one step.
    fn write(&mut self) -> Result<()> {
        let path = self.path.clone();
        // The new file takes the permissions of this one.
        File::options().append(true).create(true).open(&path)?;
        Ok(files::replace(&path, Access::Unchanged, |file| self.fill(file).map_err(into_io_error))?)
    }

    fn fill(&mut self, file: &mut (dyn Write + Send)) -> Result<()> {
        let mut out = HashingWriter { inner: file, hasher: Xxh3Default::new() };
        sheets::write(&self.rows, files::folder_of(&self.path), sheets::MAX_ROWS, &mut out)?;
        // Making a large workbook takes a while, so this is checked at the last moment.
        check_closed(&self.path)?;
        let old = self.hash()?;
        ensure!(self.is_ours(old.as_ref())?, CHANGED);
        let hashes = Vec::from_iter(old.into_iter().chain([format!("{:032x}", out.hasher.digest128())]));
        self.rows.change(|rows| rows.store(HASHES, &hashes))
    }
}

const CHANGED: &str =
    "another program has saved it since scrape wrote it; give it another name, and the same command makes it again";

/// Keeps an I/O error's kind, which decides the exit status.
fn into_io_error(error: anyhow::Error) -> io::Error {
    io::Error::new(error.downcast_ref().map_or(io::ErrorKind::Other, io::Error::kind), format!("{error:#}"))
}

/// Excel and LibreOffice each keep a file beside a workbook while it is open, and would save their copy over ours.
fn check_closed(path: &Path) -> Result<()> {
    for (prefix, suffix) in [("~$", ""), (".~lock.", "#")] {
        let name = [prefix.as_ref(), path.file_name().unwrap_or_default(), suffix.as_ref()];
        let lock = path.with_file_name(OsString::from_iter(name));
        if lock.exists() && path.exists() {
            bail!("{} is open in a spreadsheet; close it, or delete {} if it is not", path.display(), lock.display());
        }
    }
    Ok(())
}

impl Destination for Workbook {
    fn encoder(&self) -> Arc<dyn Encoder> {
        self.rows.encoder()
    }

    fn batching(&self) -> Batching {
        self.rows.batching()
    }

    fn stage<'a>(&mut self, rows: &[&'a Rows], is_last: bool) -> Result<Staged<'a>> {
        self.rows.stage(rows, is_last)
    }

    fn apply(&mut self, staged: Staged<'_>) -> Result<()> {
        self.rows.apply(staged)
    }

    fn sync(&mut self) -> Result<()> {
        self.rows.sync()
    }

    fn finish(&mut self) -> Result<()> {
        let working_file = working_file(&self.path);
        let place = format!("cannot write {}, whose rows are safe in {}", self.path.display(), working_file.display());
        self.write().context(place)?;
        self.rows.finish()
    }
}

impl Resumable for Workbook {
    fn is_empty(&self) -> bool {
        self.rows.is_empty() && !self.is_changed
    }

    fn recover(&mut self, journal: Option<JournalState>, earlier: Option<State>) -> Result<Recovery> {
        if self.is_changed && self.rows.tables.is_empty() {
            bail!("scrape did not write it, or {} is missing", working_file(&self.path).display());
        }
        ensure!(!self.is_changed, CHANGED);
        self.rows.recover(journal, earlier)
    }

    fn repair(&mut self, recovered: Checkpoint) -> Result<Checkpoint> {
        self.rows.repair(recovered)
    }

    /// The old workbook goes too, so that it is never taken for the result of a run that was killed.
    fn clear(&mut self) -> Result<()> {
        self.rows.clear()?;
        self.is_changed = false;
        self.rows.repair(Checkpoint::default())?;
        // Whatever the file holds now may be replaced.
        let hashes = Vec::from_iter(self.hash()?);
        self.rows.change(|rows| rows.store(HASHES, &hashes))?;
        self.write().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

struct HashingWriter<W> {
    inner: W,
    hasher: Xxh3Default,
}

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|&written| self.hasher.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
