//! The output formats. A new one is a file that implements `Resumable`, or `TextFormat` if it has one record after
//! another, and its variant here.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, EnumString, IntoStaticStr, VariantArray};

use super::destination::{Destination, Resumable};
use super::format::{Csv, Jsonl, Layout, TextFormat};
use super::tables::{self, Database, Workbook};
use super::text::{Compression, Output, TextDestination};
use crate::files;

/// The variant's name, in lower case, is also the file extension.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    Display,
    EnumMessage,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum OutputFormat {
    #[default]
    Jsonl,
    Csv,
    #[strum(to_string = "sqlite", serialize = "sqlite3", serialize = "db")]
    Sqlite,
    Xlsx,
}

impl OutputFormat {
    /// Opens or creates the file, and locks it against other runs.
    pub(super) fn open_file(self, path: &Path, layout: &Layout) -> Result<Box<dyn Resumable>> {
        Ok(match self {
            Self::Sqlite => Box::new(Database::open(path, path, layout)?),
            Self::Xlsx => Box::new(Workbook::open(path, layout)?),
            Self::Jsonl | Self::Csv => {
                Box::new(TextDestination::new(self.text(layout)?, Output::open_locked(path)?, layout))
            }
        })
    }

    pub(super) fn open_stream(self, path: &Path, layout: &Layout) -> Result<Box<dyn Destination>> {
        Ok(Box::new(TextDestination::new(self.text(layout)?, Output::open_stream(path)?, layout)))
    }

    /// Refuses a name or records that the format cannot have.
    pub fn check_fits(self, path: &Path, layout: &Layout) -> Result<()> {
        if files::is_stream(path) || Compression::of(path).is_some() {
            self.text(layout)?;
        }
        let names = Vec::from_iter(layout.steps.iter().map(|(name, _)| name.as_str()));
        ensure!(
            self != Self::Csv || names.len() <= 1,
            "CSV holds one table, and these steps each write one: {}; name the output .sqlite, .xlsx or .jsonl",
            names.join(", ")
        );
        Ok(())
    }

    /// Whether the list's columns are needed before the first record, to give them their place.
    pub fn has_header(self) -> bool {
        self != Self::Jsonl
    }

    /// The file beside `output` that holds its rows, if it does not hold them itself.
    pub fn working_file(self, output: &Path) -> Option<PathBuf> {
        (self == Self::Xlsx).then(|| tables::working_file(output))
    }

    pub(super) fn text(self, layout: &Layout) -> Result<Arc<dyn TextFormat>> {
        match self {
            Self::Jsonl => Ok(Arc::new(Jsonl::new(layout))),
            Self::Csv => Ok(Arc::new(Csv::new(layout))),
            _ => {
                bail!("only JSONL and CSV can be compressed or sent down a pipe; name a file, as in -o results.{self}")
            }
        }
    }
}
