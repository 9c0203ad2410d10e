//! Reads a list of URLs as people save it: text, a table or JSONL, from a file or a pipe.
//!
//! `bytes` unpacks and decodes, `lines` cuts, `detect` judges the first lines, and `text`, `table` or `jsonl` makes
//! the rows.

mod bytes;
mod columns;
mod detect;
mod jsonl;
mod lines;
mod records;
// Temporary, until input/mod.rs declares it.
#[allow(dead_code)]
#[path = "sitemap.rs"]
pub mod sitemap;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod value;

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::job::{Job, Meta, MetaKeys, parse_url};
use crate::text::printable;
use detect::{Origin, Sample, Shape};
use lines::Lines;
use records::Records;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Format {
    /// One URL a line
    Text,
    /// A table whose separator is a comma, a semicolon, a tab or a bar
    Csv,
    /// A table whose separator is a tab
    Tsv,
    /// One JSON object a line
    Jsonl,
}

#[derive(Clone, Default)]
pub struct Options {
    pub format: Option<Format>,
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// The column of a table, or the key of a JSON object, that holds the URL.
    pub url_column: Option<String>,
}

pub struct Row {
    pub job: Job,
    /// Why the row cannot be a job. Its URL is then one that `parse_url` rejects, so no replay fetches it.
    pub fault: Option<String>,
}

impl Row {
    fn new(url: String, meta: Meta) -> Self {
        Self { job: Job { url, meta, source: String::new() }, fault: None }
    }

    fn faulty(text: String, fault: impl Into<String>) -> Self {
        let url = if parse_url(&text).is_ok() { format!("(unreadable) {text}") } else { text };
        Self { fault: Some(fault.into()), ..Self::new(url, Meta::new()) }
    }

    fn overlong(stand_in: String) -> Self {
        Self::faulty(stand_in, "the line is longer than 64 KiB")
    }
}

/// The rows of one list. An error is fatal, and comes after every row before it.
pub struct List {
    name: String,
    records: Records<Lines>,
    shape: Shape,
}

impl List {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let name = path.to_string_lossy();
        let cannot_open = || format!("cannot open the list {}", printable(&name));
        let file = File::open(path).with_context(cannot_open)?;
        let kind = file.metadata().with_context(cannot_open)?.file_type();
        ensure!(!kind.is_dir(), "{} is a folder, not a list: name the files in it", printable(&name));
        let origin = if kind.is_file() { Origin::File } else { Origin::Pipe };
        Self::start(&name, Box::new(file), origin, options)
    }

    pub fn from_reader(name: &str, bytes: Box<dyn Read + Send>, options: &Options) -> Result<Self> {
        Self::start(name, bytes, Origin::Pipe, options)
    }

    fn start(name: &str, bytes: Box<dyn Read + Send>, origin: Origin, options: &Options) -> Result<Self> {
        let start = || {
            let mut lines = Lines::new(bytes::decode(bytes, options.encoding)?);
            let mut sample = Sample::new(name, options);
            let shape = sample.detect(&mut lines, origin)?;
            let unread = sample.into_lines_after(shape.header_end());
            anyhow::Ok(Self { name: name.to_owned(), records: Records::new(unread, lines), shape })
        };
        start().with_context(|| cannot_read(name))
    }

    pub fn meta_keys(&self) -> MetaKeys {
        match &self.shape {
            Shape::Text(_) => MetaKeys::default(),
            Shape::Table(table) => table.meta_keys(),
            Shape::Jsonl(jsonl) => jsonl.meta_keys(),
        }
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        while let Some(line) = self.records.next_line()? {
            let number = line.number;
            let row = match &self.shape {
                _ if line.is_overlong() => Some(Row::overlong(line.text)),
                Shape::Text(text) => text.row(line.text),
                Shape::Table(table) => table.row(self.records.starting_with(line, table.separator)?),
                Shape::Jsonl(jsonl) => jsonl.row(line.text),
            };
            if let Some(mut row) = row {
                row.job.source.reserve(self.name.len() + 10);
                write!(row.job.source, "{}:{number}", self.name)?;
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}

impl Iterator for List {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.next_row().with_context(|| cannot_read(&self.name)).transpose()
    }
}

fn cannot_read(name: &str) -> String {
    format!("cannot read {}", printable(name))
}
