//! `<output>.run`: a run's settings, the layout of its records, and whether it has finished.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::format::Layout;
use super::output_format::OutputFormat;
use crate::files::{self, Access};
use crate::job::is_default;

/// Version 2 has a journal beside it.
const VERSION: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// An overwrite has begun to remove the old records and dead letters, and may not have finished doing so.
    Clearing,
    Running,
    Finished,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunFile {
    v: u32,
    pub state: State,
    pub started_at: Timestamp,
    pub format: OutputFormat,
    fields: Vec<String>,
    /// The record fields that only some runs have, such as `item`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    job_fields: Vec<String>,
    /// The value of `--columns`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    columns: Vec<String>,
    /// The records alone do not say which jobs are done.
    #[serde(default)]
    pub needs_journal: bool,
    /// The file of `--changes` may have taken the changes in the output, although the run has not finished. The output
    /// is then their only copy, so not even `--overwrite` deletes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_shared_updates: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<DeadLetterLocation>,
    /// What a replay starts from. The store does not look inside it.
    pub settings: serde_json::Value,
    /// In version 1, the domains that asked for a wait, and until when. The journal has these now.
    #[serde(default, skip_serializing)]
    pub holds: BTreeMap<String, Timestamp>,
}

/// Where a run's dead letters are, so that a resume notices another `--dlq` or a renamed output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetterLocation {
    /// Relative to the output's folder.
    pub file: String,
    /// The name that the letters give the output.
    pub output: String,
}

impl RunFile {
    pub fn new(format: OutputFormat, layout: &Layout, settings: serde_json::Value) -> Self {
        Self {
            v: VERSION,
            state: State::Running,
            started_at: crate::clock::now(),
            format,
            fields: layout.qualified_fields(),
            job_fields: layout.job_fields.iter().map(ToString::to_string).collect(),
            columns: layout.columns.clone(),
            needs_journal: layout.needs_journal(),
            has_shared_updates: false,
            dead_letters: None,
            settings,
            holds: BTreeMap::new(),
        }
    }

    pub fn path(output: &Path) -> PathBuf {
        output.with_added_extension("run")
    }

    pub fn read(output: &Path) -> Result<Option<Self>> {
        let path = Self::path(output);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Self::parse(&bytes?).map(Some).with_context(|| format!("cannot use {}", path.display())),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
        ensure!(json["v"].as_u64().is_none_or(|v| v <= VERSION.into()), "a later release of scrape wrote it; upgrade");
        serde_json::from_slice(bytes)
            .context("it is damaged, or scrape did not write it; remove it and add --append to keep the output")
    }

    pub fn write(&mut self, output: &Path, state: State) -> Result<()> {
        self.state = state;
        self.has_shared_updates &= state == State::Running;
        let path = Self::path(output);
        let written =
            files::replace(&path, Access::Owner, |file| writeln!(file, "{}", serde_json::to_string_pretty(self)?));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Fails if the records of the run `next` would differ from those of this one.
    pub fn check_same_records(&self, next: &Self) -> Result<()> {
        ensure!(self.format == next.format, "it is in another format");
        let all_fields = |run: &Self| [run.job_fields.as_slice(), &run.fields].concat();
        let list = |names: &[String]| if names.is_empty() { "none".into() } else { names.join(", ") };
        let old = all_fields(self);
        let new = all_fields(next);
        let same_fields = old.len() == new.len() && new.iter().all(|field| old.contains(field));
        ensure!(same_fields, "its fields are {}, and this run's are {}", list(&old), list(&new));
        let old = &self.columns;
        let new = &next.columns;
        ensure!(old == new, "its --columns are {}, and this run's are {}", list(old), list(new));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn damage_never_panics_and_never_changes_the_version(offset in 0..100usize, junk: Vec<u8>) {
            let run = RunFile::new(OutputFormat::Csv, &Layout::default(), serde_json::json!({"flags": {}}));
            let mut bytes = serde_json::to_vec(&run).unwrap();
            bytes.splice(offset..offset, junk.clone());
            prop_assert!(RunFile::parse(&bytes).ok().is_none_or(|run| run.v <= VERSION));
            prop_assert!(RunFile::parse(&junk).is_err());
        }
    }
}
