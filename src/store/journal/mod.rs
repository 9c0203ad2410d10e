//! `<output>.journal`: an append-only log of which jobs are done, which were discovered, and how long the output was.
//!
//! It is a plain file rather than an embedded database, because it is only ever appended to and read from the start.
//! It is rewritten without the finished discoveries at every start, and whenever they make up most of it.

mod entry;
mod lines;
mod state;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::entry::{Checkpoint, SavedDomain, path_of};
use self::entry::{Commit, JournalLine, select};
use self::lines::{LineReader, LineWriter};
pub use self::state::JournalState;
use super::completion::{Completion, Update};
use crate::files::{self, Access};
use crate::job::Job;

/// A journal is not compacted during a run until it has at least this much that could go.
const MIN_BYTES_TO_COMPACT: u64 = 32 << 20;

pub struct Journal {
    output: PathBuf,
    lines: LineWriter<BufWriter<File>>,
    /// The file's length after the last compaction.
    compact_len: u64,
    /// The bytes added since then that a compaction may be able to drop.
    droppable_len: u64,
    /// It has lines that only an unfinished run needs.
    has_run_state: bool,
}

impl Journal {
    /// Replaces the journal of `output` atomically by a compact one with `state`, and opens it for appending.
    pub(super) fn rewrite(output: &Path, state: &JournalState) -> Result<Self> {
        let path = path_of(output);
        let rewrite = || {
            let old = if path.exists() { Some(File::open(&path)?) } else { None };
            files::replace(&path, Access::Owner, |out| state.write_compact(old, out))?;
            let file = File::options().append(true).open(&path)?;
            let compact_len = file.metadata()?.len();
            let has_run_state = !state.domains.is_empty();
            let lines = LineWriter::new(BufWriter::new(file), compact_len);
            io::Result::Ok(Self { output: output.into(), lines, compact_len, droppable_len: 0, has_run_state })
        };
        rewrite().with_context(|| cannot_write(output))
    }

    /// The discovered jobs that were not done at the last compaction.
    pub(super) fn unfinished_jobs(&self) -> Result<impl Iterator<Item = Result<Job>> + Send + use<>> {
        let file = File::open(path_of(&self.output))?.take(self.compact_len);
        Ok(select(LineReader::new(file), JournalLine::into_job))
    }

    /// Durably records what `batch` is about to do. Its discoveries and updates count only with the commit after them.
    pub(super) fn announce(&mut self, batch: &[Completion], checkpoint: Checkpoint, keeps_jobs: bool) -> Result<()> {
        if keeps_jobs {
            let jobs = batch.iter().flat_map(|completion| &completion.discovered);
            self.append(jobs.map(|job| JournalLine::Discovered(Cow::Borrowed(job))), true)?;
        }
        let updates = batch.iter().filter_map(|completion| completion.update.as_deref());
        self.append(updates.map(|update| JournalLine::Update(Cow::Borrowed(update))), false)?;
        let commit = Commit::of(batch, checkpoint);
        // The keys of a plain list are needed for good, so compacting a commit with many would gain nothing.
        let is_droppable = commit.done.0.len() + commit.marks.0.len() < 100;
        self.append([JournalLine::Commit(commit)], is_droppable)?;
        self.sync()
    }

    /// The updates in the order of their commits. [`Self::close`] then drops them.
    pub(super) fn take_updates(&mut self) -> Result<impl Iterator<Item = Result<Update>> + use<>> {
        self.has_run_state = true;
        Ok(select(LineReader::new(File::open(path_of(&self.output))?), JournalLine::into_update))
    }

    /// Ends a commit. Waiting until the journal has doubled keeps the total work of compaction linear.
    pub(super) fn mark_synced(&mut self) -> Result<()> {
        self.append([JournalLine::Synced], false)?;
        if self.droppable_len > self.compact_len.max(MIN_BYTES_TO_COMPACT) { self.compact(false) } else { Ok(()) }
    }

    pub(super) fn append_domain(&mut self, domain: &SavedDomain) -> Result<()> {
        let mut domain = domain.clone();
        // A later run finds out afresh whether the site is down.
        domain.snapshot.circuit = None;
        self.has_run_state = true;
        self.append([JournalLine::Domain(domain)], true)
    }

    fn append<'a>(&mut self, entries: impl IntoIterator<Item = JournalLine<'a>>, is_droppable: bool) -> Result<()> {
        let start = self.lines.offset;
        let written = entries.into_iter().try_for_each(|entry| self.lines.write(&entry));
        written.and_then(|()| self.lines.out.flush()).with_context(|| cannot_write(&self.output))?;
        self.droppable_len += if is_droppable { self.lines.offset - start } else { 0 };
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        files::sync(self.lines.out.get_ref()).with_context(|| cannot_write(&self.output))
    }

    /// Once a run is over, its waits are kept in the `not_before` of its dead letters, so the domains are dropped.
    pub(super) fn close(&mut self, is_run_over: bool) -> Result<()> {
        if is_run_over && (self.droppable_len > 0 || self.has_run_state) { self.compact(true) } else { self.sync() }
    }

    fn compact(&mut self, is_run_over: bool) -> Result<()> {
        let state = JournalState::read(&self.output)?.filter(|state| !state.is_damaged && !state.has_bad_line);
        let mut state = state.with_context(|| {
            format!("another program changed or deleted {} during the run", path_of(&self.output).display())
        })?;
        if is_run_over {
            state.domains.clear();
            state.has_applied_updates = true;
        }
        *self = Self::rewrite(&self.output, &state)?;
        Ok(())
    }
}

#[cfg(fuzzing)]
pub fn compact(output: &Path, state: &JournalState) -> Result<Vec<Job>> {
    Journal::rewrite(output, state)?.unfinished_jobs()?.collect()
}

fn cannot_write(output: &Path) -> String {
    format!("cannot write {}", path_of(output).display())
}
