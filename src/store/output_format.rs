//! The output formats. A new one is a file that implements `Resumable`, or `TextFormat` if it has one record after
//! another, and its variant here.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::destination::{Destination, Resumable};
use super::format::{Csv, Jsonl, Layout, TextFormat};
use super::text::{Stream, TextFile};

/// The variant's name, in lower case, is also the file extension.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum OutputFormat {
    #[default]
    Jsonl,
    Csv,
}

impl OutputFormat {
    /// Opens or creates the file, and locks it against other runs.
    pub(super) fn open_file(self, path: &Path, layout: &Layout) -> Result<Box<dyn Resumable>> {
        Ok(Box::new(TextFile::open(path, self.text(layout), layout)?))
    }

    pub(super) fn open_stream(self, path: &Path, layout: &Layout) -> Result<Box<dyn Destination>> {
        Ok(Box::new(Stream::open(path, self.text(layout), layout)?))
    }

    /// Refuses records that the format cannot hold.
    pub fn check_fits(self, layout: &Layout) -> Result<()> {
        let names = Vec::from_iter(layout.steps.iter().map(|(name, _)| name.as_str()));
        ensure!(
            self != Self::Csv || names.len() <= 1,
            "CSV holds one table, and these steps each write one: {}; name the output .sqlite, .xlsx or .jsonl",
            names.join(", ")
        );
        Ok(())
    }

    /// Whether the list's columns must be known before the first record is written.
    pub fn has_header(self) -> bool {
        self.text(&Layout::default()).has_header()
    }

    pub(super) fn text(self, layout: &Layout) -> Arc<dyn TextFormat> {
        match self {
            Self::Jsonl => Arc::new(Jsonl::new(layout)),
            Self::Csv => Arc::new(Csv::new(layout)),
        }
    }
}
