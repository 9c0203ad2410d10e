//! `<output>.run`: a run's settings, how far it has got, and the waits that it must still obey.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::format::Kind;
use crate::files;

const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The old records and dead letters are to go, and may not all have gone.
    Clearing,
    Running,
    Finished,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunFile {
    v: u32,
    pub state: State,
    pub started_at: Timestamp,
    pub format: Kind,
    pub fields: Vec<String>,
    /// What a replay starts from. The store only keeps it.
    pub settings: serde_json::Value,
    /// Domains that asked to be left alone, and until when.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub holds: BTreeMap<String, Timestamp>,
}

impl RunFile {
    pub fn new(format: Kind, fields: Vec<String>, settings: serde_json::Value) -> Self {
        Self {
            v: VERSION,
            state: State::Running,
            started_at: super::now(),
            format,
            fields,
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
        let now = super::now();
        // Of a finished run only dead letters are left, and they have `not_before`.
        self.holds.retain(|_, until| *until > now && state != State::Finished);
        let path = Self::path(output);
        let written = files::replace(&path, |file| writeln!(file, "{}", serde_json::to_string_pretty(self)?));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn damage_never_panics_and_never_changes_the_version(place in 0..100usize, junk: Vec<u8>) {
            let run = RunFile::new(Kind::Csv, vec!["t".into()], serde_json::json!({"flags": {}}));
            let mut bytes = serde_json::to_vec(&run).unwrap();
            bytes.splice(place..place, junk.clone());
            prop_assert!(RunFile::parse(&bytes).ok().is_none_or(|run| run.v <= VERSION));
            prop_assert!(RunFile::parse(&junk).is_err());
        }
    }
}
