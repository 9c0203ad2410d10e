//! The sum of a journal's entries.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::entry::{Checkpoint, Commit, Entry, KeyList, SavedDomain};
use super::{Journal, VERSION};
use crate::job::{JobKey, StartId};
use crate::key_set::KeySet;

/// Bounds the length of a line in a compacted journal.
const KEYS_PER_LINE: usize = 1 << 16;

/// Everything in a journal but the discovered jobs, which may be too many for memory and are streamed from the file.
#[derive(Default)]
pub struct JournalState {
    pub checkpoint: Checkpoint,
    pub done: KeySet,
    pub failed: KeySet,
    pub recorded: KeySet,
    pub pages: HashMap<StartId, u64>,
    pub domains: BTreeMap<String, SavedDomain>,
    /// How many of the file's commits this state includes.
    commits: usize,
    /// The last commit, if the run stopped before marking it as synced. It is not part of the state.
    pub unsynced: Option<Commit>,
    /// A line before the last commit is unreadable, so the state may be incomplete.
    pub is_damaged: bool,
    /// The file of `--changes` has taken the pages' updates, so a compaction drops them.
    pub(super) has_applied_updates: bool,
}

impl JournalState {
    /// Reads the journal of `output`, or returns `None` if it has none.
    pub fn read(output: &Path) -> Result<Option<Self>> {
        Self::read_until(output, |_| false)
    }

    /// Reads up to the first commit for whose checkpoint `is_beyond` returns true.
    pub(in crate::store) fn read_until(output: &Path, is_beyond: impl Fn(&Checkpoint) -> bool) -> Result<Option<Self>> {
        let path = Journal::path(output);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mut entries = Entry::read_all(BufReader::new(file));
        match entries.next().transpose()?.flatten() {
            Some(Entry::Journal(VERSION)) => {}
            Some(Entry::Journal(_)) => bail!("a later release of scrape wrote {}; upgrade", path.display()),
            _ => return Ok(Some(Self { is_damaged: true, ..Self::default() })),
        }
        let (mut state, mut has_bad_line, mut has_torn_commit, mut is_cut) = (Self::default(), false, false, false);
        for entry in entries {
            match entry? {
                Some(Entry::Domain(domain)) if domain.snapshot.is_valid() => {
                    state.domains.insert(domain.name.clone(), domain);
                }
                Some(Entry::Discovered(_) | Entry::Update(_)) => {}
                // A crash can only damage the lines of the last commit, and only before it is synced.
                Some(Entry::Commit(_) | Entry::Synced) if has_torn_commit => state.is_damaged = true,
                Some(Entry::Commit(_)) if has_bad_line => has_torn_commit = true,
                Some(Entry::Commit(commit)) => {
                    state.is_damaged |= state.unsynced.is_some();
                    is_cut |= is_beyond(&commit.checkpoint);
                    state.unsynced = (!is_cut).then_some(commit);
                }
                Some(Entry::Synced) if !has_bad_line => {
                    if let Some(commit) = state.unsynced.take() {
                        state.add(commit);
                    }
                }
                _ => has_bad_line = true,
            }
        }
        Ok(Some(state))
    }

    /// A state in which no job is done, with the waits and limits of `other`.
    pub(in crate::store) fn with_domains_of(other: Option<Self>) -> Self {
        Self { domains: other.map(|other| other.domains).unwrap_or_default(), ..Self::default() }
    }

    pub(in crate::store) fn has_commits(&self) -> bool {
        self.commits > 0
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
        for (start, pages) in commit.pages {
            let total = self.pages.entry(start).or_default();
            *total = total.saturating_add(pages);
        }
    }

    /// Writes a compact journal with this state, and with the unfinished discoveries and the updates of the journal `old`.
    pub(super) fn write_compact(&self, old: Option<File>, out: &mut dyn Write) -> io::Result<()> {
        Entry::Journal(VERSION).write_to(&mut *out)?;
        for domain in self.domains.values() {
            Entry::Domain(domain.clone()).write_to(&mut *out)?;
        }
        let mut commits = 0;
        for entry in old.into_iter().flat_map(|old| Entry::read_all(BufReader::new(old))) {
            match entry? {
                _ if commits == self.commits => break,
                Some(Entry::Commit(_)) => commits += 1,
                Some(Entry::Discovered(job)) if !self.done.contains(job.key()) => {
                    Entry::Discovered(job).write_to(&mut *out)?;
                }
                Some(update @ Entry::Update(_)) if !self.has_applied_updates => update.write_to(&mut *out)?,
                _ => {}
            }
        }
        let mut write = |commit: Commit| {
            Entry::Commit(Commit { checkpoint: self.checkpoint, ..commit }).write_to(&mut *out)?;
            Entry::Synced.write_to(&mut *out)
        };
        write(Commit {
            pages: self.pages.iter().map(|(&start, &pages)| (start, pages)).collect(),
            ..Commit::default()
        })?;
        in_lines(&self.done).try_for_each(|done| write(Commit { done, ..Commit::default() }))?;
        in_lines(&self.failed).try_for_each(|failed| write(Commit { failed, ..Commit::default() }))?;
        in_lines(&self.recorded).try_for_each(|recorded| write(Commit { recorded, ..Commit::default() }))
    }
}

fn in_lines(keys: &KeySet) -> impl Iterator<Item = KeyList> {
    let mut keys = keys.iter();
    std::iter::from_fn(move || {
        let line: Vec<JobKey> = keys.by_ref().take(KEYS_PER_LINE).collect();
        (!line.is_empty()).then_some(KeyList(line))
    })
}
