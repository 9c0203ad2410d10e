//! The sink for a regular file. It commits records, dead letters and the journal together, in one of two orders.
//!
//! - If every record names its own job, records are written at once, and synced and entered in the journal later.
//!   After a crash, the records beyond the last entry are simply read back.
//! - Otherwise the journal entry is synced first, with the length and checksum of the records that follow. After a
//!   crash, that shows whether the last batch is whole, and proves that a partial one was written by this run.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::format::Format;
use super::journal::{Checkpoint, Commit, Journal, SavedDomain};
use super::output::Output;
use super::packer::Packer;
use super::run_file::{RunFile, State};
use super::sink::{Batching, Completion, Sink};
use super::{DeadLetterFile, Mode, OutputPlan, SharedFiles};
use crate::files::crash_point;

/// With the journal first, records reach the output only at a commit, so commits must be frequent. Compressed members
/// need more time to fill.
const JOURNAL_FIRST_INTERVAL: Duration = Duration::from_millis(10);
const JOURNAL_FIRST_COMPRESSED_INTERVAL: Duration = Duration::from_millis(200);
const JOURNAL_FIRST_BATCH_BYTES: usize = 4 << 20;

pub struct FileSink {
    output: Output,
    packer: Packer,
    /// `None` in a fleet, whose dead letters go to the queue server.
    letters: Option<DeadLetterFile>,
    journal: Journal,
    run: RunFile,
    shared: SharedFiles,
    /// A replay adds to an output without finishing its run.
    is_replay: bool,
    /// What has been written since the last journal entry.
    next_commit: Commit,
    /// The end of the output at the last journal entry.
    checkpoint: Checkpoint,
    has_uncommitted: bool,
}

impl FileSink {
    pub fn new(
        plan: &OutputPlan,
        output: Output,
        format: Arc<dyn Format>,
        letters: Option<DeadLetterFile>,
        journal: Journal,
        checkpoint: Checkpoint,
        run: RunFile,
    ) -> Self {
        Self {
            packer: Packer::new(format, &output),
            output,
            letters,
            journal,
            run,
            shared: plan.shared.clone(),
            is_replay: plan.mode == Mode::Replay,
            next_commit: Commit::default(),
            checkpoint,
            has_uncommitted: false,
        }
    }

    pub fn write_header(&mut self) -> Result<()> {
        let header = self.packer.pack_header()?;
        if header.is_empty() { Ok(()) } else { self.append(&header, &[]) }
    }

    fn append(&mut self, pieces: &[Cow<'_, [u8]>], batch: &[Completion]) -> Result<()> {
        self.output.check_untouched()?;
        self.next_commit.add(batch);
        self.checkpoint.rows += batch.iter().filter_map(Completion::rows).map(|rows| rows.count).sum::<u64>();
        self.has_uncommitted = true;
        if self.run.needs_journal {
            self.journal_batch(pieces, batch)?;
        }
        self.output.append(pieces)?;
        crash_point()?;
        if self.run.needs_journal {
            // The letter of a discovered job must not be written before the page that led to it is durable.
            self.output.sync()?;
        }
        if let Some(letters) = &mut self.letters {
            letters.write(batch)?;
        }
        if self.run.needs_journal { self.commit() } else { Ok(()) }
    }

    /// Makes the journal entry for `pieces` durable before they are written.
    fn journal_batch(&mut self, pieces: &[Cow<'_, [u8]>], batch: &[Completion]) -> Result<()> {
        if !pieces.is_empty() {
            let mut hasher = Xxh3Default::new();
            pieces.iter().for_each(|piece| hasher.update(piece));
            self.checkpoint.checked_from = self.output.len();
            self.checkpoint.len = self.output.len() + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
            self.checkpoint.checksum = hasher.digest();
        }
        if let Some(rows) = batch.iter().filter_map(Completion::rows).rfind(|rows| rows.count > 0) {
            self.checkpoint.last_row = xxh3_64(self.last_record(&rows.bytes));
        }
        // In a fleet, the queue server keeps the discovered jobs, as it does the dead letters.
        if self.letters.is_some() {
            self.journal.append_discovered(batch.iter().flat_map(|completion| &completion.discovered))?;
        }
        if self.shared.changes.is_some() {
            self.journal.append_updates(batch.iter().filter_map(|completion| completion.update.as_deref()))?;
        }
        self.append_commit()?;
        self.journal.sync()?;
        Ok(crash_point()?)
    }

    fn last_record<'a>(&self, mut records: &'a [u8]) -> &'a [u8] {
        while let Some(len) = self.packer.format.record_len(records).filter(|&len| len < records.len()) {
            records = &records[len..];
        }
        records
    }

    fn append_commit(&mut self) -> Result<()> {
        self.journal.append_commit(Commit { checkpoint: self.checkpoint, ..std::mem::take(&mut self.next_commit) })
    }
}

impl Sink for FileSink {
    fn batching(&self) -> Batching {
        let usual = self.packer.batching();
        if !self.run.needs_journal {
            return usual;
        }
        let is_compressed = usual.min_bytes > 0;
        let commit_interval = if is_compressed { JOURNAL_FIRST_COMPRESSED_INTERVAL } else { JOURNAL_FIRST_INTERVAL };
        Batching { min_bytes: JOURNAL_FIRST_BATCH_BYTES, commit_interval, ..usual }
    }

    fn write(&mut self, batch: &[Completion]) -> Result<()> {
        let pieces = self.packer.pack(batch)?;
        self.append(&pieces, batch)
    }

    fn commit(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.has_uncommitted) {
            return Ok(());
        }
        if let Some(letters) = &mut self.letters {
            letters.sync()?;
        }
        if !self.run.needs_journal {
            self.output.sync()?;
            self.checkpoint = Checkpoint::at_end_of(&self.output, self.checkpoint.rows, 0)?;
            self.append_commit()?;
        }
        self.output.check_untouched()?;
        crash_point()?;
        self.journal.mark_synced()?;
        self.journal.compact_if_bloated()
    }

    fn save_domain(&mut self, domain: &SavedDomain) -> Result<()> {
        self.journal.append_domain(domain)
    }

    /// Each step is durable before the next begins, so a crash between any two loses nothing.
    fn close(&mut self, finished: bool) -> Result<()> {
        if finished {
            self.write_header()?;
            self.commit()?;
        }
        self.output.check_untouched()?;
        let is_run_over = finished && (!self.is_replay || self.run.state == State::Finished);
        if is_run_over {
            if self.shared.changes.is_some() && !self.is_replay {
                self.run.has_shared_updates = true;
                self.run.write(self.output.path(), State::Running)?;
            }
            self.shared.finish(|| self.journal.take_updates())?;
            crash_point()?;
        }
        self.journal.close(is_run_over)?;
        crash_point()?;
        // A replay only opens outputs that have letters. If it stops with discovered jobs still waiting, the letters
        // stay, so that the next replay comes back for those jobs.
        let keeps_letters = self.is_replay && !finished && self.run.needs_journal;
        if let Some(letters) = self.letters.as_mut().filter(|_| !keeps_letters) {
            letters.remove_outdated()?;
        }
        crash_point()?;
        if finished && !self.is_replay {
            self.run.write(self.output.path(), State::Finished)?;
        }
        Ok(())
    }
}
