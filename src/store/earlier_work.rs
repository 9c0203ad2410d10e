//! What earlier runs did on an output, according to its journal and its dead letters.

use std::collections::HashMap;

use anyhow::Result;

use super::dead_letter_file::DeadLetterFile;
use super::format::Encoder;
use super::journal::{Journal, JournalState, SavedDomain};
use super::plan::Mode;
use super::run_file::RunFile;
use crate::files;
use crate::job::{Job, JobKey, Meta, StartId};
use crate::key_set::KeySet;

#[derive(Default)]
pub struct EarlierWork {
    /// The `.run` file of the run that is being continued.
    pub run: Option<RunFile>,
    pub done: KeySet,
    /// How many of those keys are not jobs, but other names of their pages.
    pub aliases: u64,
    /// More jobs that are done, by the keys of [`Encoder::key_of_job`].
    pub recorded: KeySet,
    /// The marks of the jobs that were committed.
    pub marks: KeySet,
    /// The failed jobs that this run does not try again.
    pub failed: KeySet,
    /// Every job that has ever failed and not succeeded since, whether or not its letter is still there.
    pub ever_failed: KeySet,
    /// The discovered jobs that have not succeeded.
    pub unfinished: Option<Box<dyn Iterator<Item = Result<Job>> + Send>>,
    /// Their keys. A link must not add one of them again, at another depth, before it is read from the journal.
    pub unfinished_keys: KeySet,
    /// How many pages each start URL has used of `--max-pages`.
    pub pages: HashMap<StartId, u64>,
    pub domains: Vec<SavedDomain>,
    pub warnings: Vec<String>,
}

impl EarlierWork {
    pub(super) fn new(run: Option<RunFile>, journal: JournalState, warnings: Vec<String>) -> Self {
        Self {
            run,
            done: journal.done,
            aliases: journal.aliases,
            recorded: journal.recorded,
            marks: journal.marks,
            ever_failed: journal.failed,
            pages: journal.pages,
            domains: journal.domains.into_values().collect(),
            warnings,
            ..Self::default()
        }
    }

    /// How many jobs have succeeded.
    pub fn succeeded(&self) -> u64 {
        self.done.len().saturating_sub(self.aliases) + self.recorded.len()
    }

    /// Reads the output's dead letters, and decides which of their jobs this run skips.
    pub(super) fn load_letters(
        &mut self,
        letters: &mut DeadLetterFile,
        mode: Mode,
        format: &dyn Encoder,
    ) -> Result<()> {
        if mode != Mode::Replay {
            letters.repair()?;
            let old_name = self.run.as_ref().and_then(|run| run.dead_letters.as_ref()).map(|location| &location.output);
            // If a file still has the old name, this output is a copy, and the letters belong to the original.
            if let Some(old_name) = old_name.filter(|name| !files::folder_of(letters.path()).join(name).exists()) {
                letters.adopt(|letter| letter.output == *old_name)?;
            }
        }
        let now = crate::clock::now();
        let mut waits = HashMap::new();
        letters.load(|letter| {
            let key = letter.key();
            let recorded_key = || format.key_of_job(JobKey::of(&letter.url, &Meta::new()), &letter.meta);
            if self.done.contains(key) || (!self.recorded.is_empty() && self.recorded.contains(recorded_key())) {
                return true;
            }
            let not_before = letter.not_before.filter(|&at| at > now && mode == Mode::Append);
            if let Some(until) = not_before {
                waits.entry(letter.domain.clone()).and_modify(|latest| *latest = until.max(*latest)).or_insert(until);
            }
            if mode == Mode::Resume || not_before.is_some() {
                self.failed.insert(key);
            }
            self.ever_failed.insert(key);
            false
        })?;
        self.domains.extend(waits.into_iter().map(|(name, until)| SavedDomain::held_until(name, until)));
        Ok(())
    }

    /// Reads the journal's unfinished discoveries. The dead letters must have been loaded.
    pub(super) fn load_unfinished(&mut self, journal: &Journal) -> Result<()> {
        for job in journal.unfinished_jobs()? {
            let job = job?;
            let key = job.key();
            // The journal counts only successes against `--max-pages`, but a failed page has used its place too.
            if self.unfinished_keys.insert(key)
                && self.ever_failed.contains(key)
                && let Some(start) = job.counts_for()
            {
                *self.pages.entry(start).or_default() += 1;
            }
        }
        self.unfinished = Some(Box::new(journal.unfinished_jobs()?));
        Ok(())
    }
}
