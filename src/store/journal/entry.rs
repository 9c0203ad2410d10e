//! The entries of the journal.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::job::{Job, JobKey, StartId};
use crate::key_set::KEY_BYTES;
use crate::policy::snapshot::DomainSnapshot;
use crate::store::completion::Completion;

pub const VERSION: u32 = 1;

pub fn path_of(output: &Path) -> PathBuf {
    output.with_added_extension("journal")
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JournalLine<'a> {
    /// The first line, with the format version.
    Journal(u32),
    /// A job that a page led to. It belongs to the commit after this line.
    Discovered(Cow<'a, Job>),
    /// A job's update, which the next commit makes count. It is passed on when the run finishes.
    Update(Cow<'a, RawValue>),
    Commit(Commit),
    /// The records and dead letters of the commit before this line are on disk.
    Synced,
    Domain(SavedDomain),
    /// Ends the lines that a compaction wrote. They are written in one step, so only all of them together are valid.
    Compacted,
}

impl JournalLine<'_> {
    pub fn into_job(self) -> Option<Job> {
        if let Self::Discovered(job) = self { Some(job.into_owned()) } else { None }
    }

    pub fn into_update(self) -> Option<Box<RawValue>> {
        if let Self::Update(update) = self { Some(update.into_owned()) } else { None }
    }
}

/// What `select` takes from the lines.
pub fn select<T>(
    lines: impl Iterator<Item = std::io::Result<JournalLine<'static>>>,
    select: fn(JournalLine<'static>) -> Option<T>,
) -> impl Iterator<Item = anyhow::Result<T>> {
    lines.filter_map(move |line| line.map(select).map_err(Into::into).transpose())
}

/// What one batch of finished jobs changed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    pub checkpoint: Checkpoint,
    #[serde(skip_serializing_if = "KeyList::is_empty")]
    pub done: KeyList,
    /// How many of the keys in `done` are not jobs, but other names of their pages.
    #[serde(skip_serializing_if = "crate::job::is_default")]
    pub aliases: u64,
    #[serde(skip_serializing_if = "KeyList::is_empty")]
    pub failed: KeyList,
    /// Keys that were read back from records. A CSV cell has no type, so these may differ from the jobs' own keys.
    #[serde(skip_serializing_if = "KeyList::is_empty")]
    pub recorded: KeyList,
    /// See [`Completion::marks`].
    #[serde(skip_serializing_if = "KeyList::is_empty")]
    pub marks: KeyList,
    /// How many of the jobs in `done` count against each start URL's `--max-pages`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pages: BTreeMap<StartId, u64>,
}

impl Commit {
    pub fn of(batch: &[Completion], checkpoint: Checkpoint) -> Self {
        let mut commit = Self { checkpoint, ..Self::default() };
        for completion in batch {
            let keys = if completion.rows().is_some() { &mut commit.done } else { &mut commit.failed };
            keys.0.push(completion.key);
            commit.done.0.extend(&completion.aliases);
            commit.aliases += completion.aliases.len() as u64;
            commit.marks.0.extend(&completion.marks);
            if let Some(start) = completion.counts_for.filter(|_| completion.rows().is_some()) {
                *commit.pages.entry(start).or_default() += 1;
            }
        }
        commit
    }
}

/// What the output looks like after a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub len: u64,
    pub rows: u64,
    /// The XXH3 hash of the bytes from `checked_from` to `len`.
    pub checksum: u64,
    pub checked_from: u64,
    /// The hash of the last record. It recognises the file after earlier rows have been edited.
    pub last_row: u64,
}

/// A domain's announced wait and learned limits. The durations in `snapshot` count from `at`.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedDomain {
    pub name: String,
    pub at: Timestamp,
    pub snapshot: DomainSnapshot,
}

impl SavedDomain {
    pub fn new(name: String, snapshot: DomainSnapshot) -> Self {
        Self { name, at: crate::clock::time_after(Duration::ZERO), snapshot }
    }

    /// A domain that must not be sent anything before `until`.
    pub fn held_until(name: String, until: Timestamp) -> Self {
        let hold = until.duration_since(crate::clock::now()).try_into().unwrap_or_default();
        Self::new(name, DomainSnapshot { hold, ..DomainSnapshot::default() })
    }

    /// The snapshot with the time since it was saved taken off.
    pub fn current(&self) -> DomainSnapshot {
        self.snapshot.aged(crate::clock::now().duration_since(self.at).try_into().unwrap_or_default())
    }
}

/// Job keys, stored as one base64 string with [`KEY_BYTES`] for each.
#[derive(Default)]
pub struct KeyList(pub Vec<JobKey>);

impl KeyList {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Serialize for KeyList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<u8> = self.0.iter().flat_map(|key| key.0.to_le_bytes().into_iter().take(KEY_BYTES)).collect();
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for KeyList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        let key = |low: &[u8]| {
            let mut all = [0; 16];
            all[..KEY_BYTES].copy_from_slice(low);
            JobKey(u128::from_le_bytes(all))
        };
        Ok(Self(bytes.chunks_exact(KEY_BYTES).map(key).collect()))
    }
}
