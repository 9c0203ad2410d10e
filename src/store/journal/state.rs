//! The sum of a journal's entries.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::entry::{Checkpoint, Commit, JournalLine, KeyList, SavedDomain, VERSION, path_of, select};
use super::lines::{LineReader, LineWriter};
use crate::job::{Job, JobKey, StartId};
use crate::key_set::KeySet;
use crate::store::completion::Update;

/// Bounds the length of a line in a compacted journal.
const KEYS_PER_LINE: usize = 1 << 16;

/// Everything in a journal but the discovered jobs, which may be too many for memory and are streamed from the file.
#[derive(Default)]
pub struct JournalState {
    pub checkpoint: Checkpoint,
    pub done: KeySet,
    /// See [`Commit::aliases`].
    pub aliases: u64,
    pub failed: KeySet,
    pub recorded: KeySet,
    pub marks: KeySet,
    pub pages: HashMap<StartId, u64>,
    pub domains: BTreeMap<String, SavedDomain>,
    /// How many of the file's commits this state includes.
    pub commits: usize,
    /// The last commit, if the run stopped before marking it as synced. It is not part of the state.
    pub unsynced: Option<Commit>,
    /// The lines of the last compaction are not all there, so the state is useless.
    pub is_damaged: bool,
    /// The state ends at an unreadable line. That is normal after a crash, unless the output has later records.
    pub has_bad_line: bool,
    /// The jobs' updates have been passed on, so a compaction drops them.
    pub(super) has_applied_updates: bool,
}

impl JournalState {
    /// Reads the journal of `output`, or returns `None` if it has none.
    pub fn read(output: &Path) -> Result<Option<Self>> {
        Self::read_until(output, |_| false)
    }

    /// Reads up to the first commit for whose checkpoint `is_beyond` returns true.
    pub(in crate::store) fn read_until(output: &Path, is_beyond: impl Fn(&Checkpoint) -> bool) -> Result<Option<Self>> {
        let path = path_of(output);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mut lines = LineReader::new(file);
        let mut state = Self { is_damaged: true, ..Self::default() };
        let mut is_cut = false;
        for entry in &mut lines {
            match entry? {
                JournalLine::Journal(VERSION) | JournalLine::Discovered(_) | JournalLine::Update(_) => {}
                JournalLine::Journal(_) => bail!("a later release of scrape wrote {}; upgrade", path.display()),
                JournalLine::Compacted => state.is_damaged = false,
                JournalLine::Domain(domain) => {
                    state.domains.extend(domain.snapshot.is_valid().then(|| (domain.name.clone(), domain)));
                }
                JournalLine::Commit(commit) => {
                    is_cut |= is_beyond(&commit.checkpoint);
                    state.unsynced = (!is_cut).then_some(commit);
                }
                JournalLine::Synced => state.unsynced.take().into_iter().for_each(|commit| state.add(commit)),
            }
        }
        Ok(Some(Self { has_bad_line: lines.has_bad_line, ..state }))
    }

    /// A state in which no job is done, with the waits and limits of `other`.
    pub(in crate::store) fn with_domains_of(other: Option<Self>) -> Self {
        Self { domains: other.map(|other| other.domains).unwrap_or_default(), ..Self::default() }
    }

    /// Adds the unsynced commit, whose records are known to be in the output. Its dead letters may never have been
    /// written, so its failed jobs count as failed only if the dead-letter file has them.
    pub(in crate::store) fn accept_unsynced(&mut self) {
        if let Some(commit) = self.unsynced.take() {
            self.add(Commit { failed: KeyList::default(), ..commit });
        }
    }

    fn add(&mut self, commit: Commit) {
        self.checkpoint = commit.checkpoint;
        self.commits += 1;
        self.aliases = self.aliases.saturating_add(commit.aliases);
        for key in commit.done.0 {
            self.done.insert(key);
            self.failed.take(key);
        }
        for key in commit.failed.0 {
            self.failed.insert(key);
        }
        for key in commit.recorded.0 {
            self.recorded.add(key);
        }
        for key in commit.marks.0 {
            self.marks.insert(key);
        }
        for (start, pages) in commit.pages {
            let total = self.pages.entry(start).or_default();
            *total = total.saturating_add(pages);
        }
    }

    /// The discovered jobs in the journal of `output` that have not succeeded.
    pub(in crate::store) fn waiting_jobs(&self, output: &Path) -> impl Iterator<Item = Result<Job>> {
        select(self.pending_entries(File::open(path_of(output)).ok()), JournalLine::into_job)
    }

    /// The updates in the journal of `output`.
    pub(in crate::store) fn updates(&self, output: &Path) -> impl Iterator<Item = Result<Update>> {
        select(self.pending_entries(File::open(path_of(output)).ok()), JournalLine::into_update)
    }

    /// The discoveries and updates in `file` that belong to this state's commits, and are still needed.
    fn pending_entries(&self, file: Option<File>) -> impl Iterator<Item = io::Result<JournalLine<'static>>> {
        let mut commits = 0;
        let entries = file.into_iter().flat_map(LineReader::new);
        let committed = entries.take_while(move |entry| {
            let is_committed = commits < self.commits;
            commits += usize::from(matches!(entry, Ok(JournalLine::Commit(_))));
            is_committed
        });
        committed.filter(|entry| match entry {
            Ok(JournalLine::Discovered(job)) => !self.done.contains(job.key()),
            Ok(JournalLine::Update(_)) => !self.has_applied_updates,
            Ok(_) => false,
            Err(_) => true,
        })
    }

    /// Writes a compact journal with this state, and with the unfinished discoveries and the updates of the journal `old`.
    pub(super) fn write_compact(&self, old: Option<File>, out: &mut dyn Write) -> io::Result<()> {
        let mut lines = LineWriter::new(out, 0);
        lines.write(&JournalLine::Journal(VERSION))?;
        self.domains.values().try_for_each(|domain| lines.write(&JournalLine::Domain(domain.clone())))?;
        for entry in self.pending_entries(old) {
            lines.write(&entry?)?;
        }
        let mut write = |commit: Commit| {
            lines.write(&JournalLine::Commit(Commit { checkpoint: self.checkpoint, ..commit }))?;
            lines.write(&JournalLine::Synced)
        };
        write(Commit {
            aliases: self.aliases,
            pages: self.pages.iter().map(|(&start, &pages)| (start, pages)).collect(),
            ..Commit::default()
        })?;
        in_lines(&self.done).try_for_each(|done| write(Commit { done, ..Commit::default() }))?;
        in_lines(&self.failed).try_for_each(|failed| write(Commit { failed, ..Commit::default() }))?;
        in_lines(&self.recorded).try_for_each(|recorded| write(Commit { recorded, ..Commit::default() }))?;
        in_lines(&self.marks).try_for_each(|marks| write(Commit { marks, ..Commit::default() }))?;
        lines.write(&JournalLine::Compacted)
    }
}

fn in_lines(keys: &KeySet) -> impl Iterator<Item = KeyList> {
    let mut keys = keys.iter();
    std::iter::from_fn(move || {
        let line: Vec<JobKey> = keys.by_ref().take(KEYS_PER_LINE).collect();
        (!line.is_empty()).then_some(KeyList(line))
    })
}
