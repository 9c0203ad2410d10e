//! Commits finished jobs to the destination, the dead letters and the journal, always in one order.
//!
//! The journal's entry comes first, with a checkpoint that describes the rows which follow. After a crash, that shows
//! whether the last batch is whole, and proves that a partial one was written by this run.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::completion::Completion;
use super::dead_letter_file::DeadLetterFile;
use super::destination::{Batching, Destination};
use super::journal::{Journal, SavedDomain};
use super::plan::Finisher;
use super::run_file::{RunFile, State};
use crate::job::Job;

/// Without a journal, no step depends on an earlier one being durable, so syncs can be this far apart.
const STREAM_SYNC_INTERVAL: Duration = Duration::from_secs(1);

pub struct Committer {
    destination: Box<dyn Destination>,
    /// `None` in a fleet, whose queue server keeps the dead letters and the discovered jobs.
    letters: Option<DeadLetterFile>,
    finisher: Arc<dyn Finisher>,
    /// `None` for a stream, which cannot be resumed.
    progress: Option<Progress>,
    /// A stream's updates wait in this temporary file.
    stream_updates: Option<BufWriter<File>>,
    synced_at: Instant,
}

/// The files beside an output that say how far its run has come.
pub struct Progress {
    pub output: PathBuf,
    pub journal: Journal,
    pub run: RunFile,
    /// A replay adds to an output without finishing its run.
    pub is_replay: bool,
}

impl Committer {
    /// This commits the header, if the destination has one that is known already.
    pub(super) fn new(
        destination: Box<dyn Destination>,
        letters: Option<DeadLetterFile>,
        finisher: Arc<dyn Finisher>,
        progress: Option<Progress>,
    ) -> Result<Self> {
        let folder = finisher.takes_updates_in().filter(|_| progress.is_none());
        let file = folder.map(|folder| {
            tempfile::tempfile_in(folder).with_context(|| format!("cannot write in the folder {}", folder.display()))
        });
        let stream_updates = file.transpose()?.map(BufWriter::new);
        let mut committer =
            Self { destination, letters, finisher, progress, stream_updates, synced_at: Instant::now() };
        committer.commit(&[])?;
        Ok(committer)
    }

    /// The discovered jobs that had not succeeded when the output was opened.
    pub fn unfinished_jobs(&self) -> Result<impl Iterator<Item = Result<Job>> + use<>> {
        Ok(self.progress.as_ref().map(|progress| progress.journal.unfinished_jobs()).transpose()?.into_iter().flatten())
    }

    pub(super) fn batching(&self) -> Batching {
        self.destination.batching()
    }

    pub(super) fn commit(&mut self, batch: &[Completion]) -> Result<()> {
        self.commit_batch(batch, false)
    }

    fn commit_batch(&mut self, batch: &[Completion], is_last: bool) -> Result<()> {
        let rows: Vec<_> = batch.iter().filter_map(Completion::rows).filter(|rows| rows.count > 0).collect();
        let staged = self.destination.stage(&rows, is_last)?;
        if batch.is_empty() && staged.pieces.is_empty() {
            return Ok(());
        }
        // A job with a receipt is acknowledged as soon as this returns.
        let syncs = self.progress.is_some()
            || batch.iter().any(|completion| completion.receipt.is_some())
            || self.synced_at.elapsed() >= STREAM_SYNC_INTERVAL;
        self.finisher.before_commit(batch, syncs)?;
        if let Some(progress) = &mut self.progress {
            progress.journal.announce(batch, staged.checkpoint, self.letters.is_some())?;
        } else if let Some(file) = &mut self.stream_updates {
            let mut updates = batch.iter().filter_map(|completion| completion.update.as_deref());
            updates.try_for_each(|update| writeln!(file, "{update}")).context("cannot store the changes")?;
        }
        self.destination.apply(staged)?;
        if syncs {
            // The letter of a discovered job must not be written before the page that led to it is durable.
            self.destination.sync()?;
            self.synced_at = Instant::now();
        }
        if let Some(letters) = &mut self.letters {
            letters.write(batch)?;
            if syncs {
                letters.sync()?;
            }
        }
        self.progress.as_mut().map_or(Ok(()), |progress| progress.journal.mark_synced())
    }

    /// Stores a domain's announced wait and learned limits for the next run on this output.
    pub(super) fn save_domain(&mut self, domain: &SavedDomain) -> Result<()> {
        self.progress.as_mut().map_or(Ok(()), |progress| progress.journal.append_domain(domain))
    }

    /// Called after the last commit. `finished` says that no job is left. Each step is durable before the next begins,
    /// so a crash between any two loses nothing.
    pub(super) fn close(mut self, finished: bool) -> Result<()> {
        self.commit_batch(&[], finished || self.progress.is_none())?;
        self.destination.sync()?;
        self.letters.as_mut().map_or(Ok(()), DeadLetterFile::sync)?;
        self.destination.finish()?;
        let Some(Progress { output, mut journal, mut run, is_replay }) = self.progress.take() else {
            return self.close_stream(finished);
        };
        let is_run_over = finished && (!is_replay || run.state == State::Finished);
        if is_run_over {
            let has_updates = self.finisher.takes_updates_in().is_some();
            if has_updates && !is_replay {
                run.has_shared_updates = true;
                run.write(&output, State::Running)?;
            }
            let updates = has_updates.then(|| journal.take_updates()).transpose()?;
            self.finisher.finish(&mut updates.into_iter().flatten())?;
        }
        journal.close(is_run_over)?;
        // A replay only opens outputs that have letters. If it stops with discovered jobs still waiting, the letters
        // stay, so that the next replay comes back for those jobs.
        let keeps_letters = is_replay && !finished && run.needs_journal;
        if let Some(letters) = self.letters.as_mut().filter(|_| !keeps_letters) {
            letters.remove_outdated()?;
        }
        if finished && !is_replay { run.write(&output, State::Finished) } else { Ok(()) }
    }

    fn close_stream(mut self, finished: bool) -> Result<()> {
        if finished {
            let mut file = self.stream_updates.map(BufWriter::into_inner).transpose()?;
            file.as_mut().map_or(Ok(()), Seek::rewind)?;
            let read = |file| serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
            self.finisher.finish(&mut file.into_iter().flat_map(read).map(|update| Ok(update?)))?;
        }
        self.letters.as_mut().map_or(Ok(()), DeadLetterFile::remove_outdated)
    }
}
