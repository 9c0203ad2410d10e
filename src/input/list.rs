//! Reads one list, from a file or a pipe: text, a table, JSON, a workbook or a sitemap.
//!
//! `bytes` unpacks the input and recognises workbooks and XML. Anything else is cut into `lines`, `detect` chooses a
//! format from the first of them, and `text`, `table` or `json` makes each [`Entry`]. `rows` turns entries into jobs.

mod bytes;
mod detect;
mod json;
mod json_splitter;
mod lines;
mod markdown;
mod options;
mod records;
mod rows;
mod sample;
mod table;
mod table_sample;
#[cfg(test)]
mod tests;
mod text;
mod value;
mod workbook;

use std::fmt::Write;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::bytes::{Bytes, Content};
use self::detect::Reader;
use self::lines::Lines;
pub use self::options::{DefaultScheme, Format, Options};
use self::records::Records;
pub use self::rows::{Row, Rows, unknown_placeholder};
use self::sample::{Origin, Sample};
use super::sitemap::{self, XmlSitemap};
use crate::job::{Meta, MetaKeys};
use crate::text::printable;

/// One row of a list, as its format gives it.
#[derive(Default)]
pub struct Entry {
    /// A URL or a list of URLs. With `--url`, it is `Null` unless the format has nothing but URLs.
    url: Value,
    /// The other columns.
    meta: Meta,
    /// Why the row cannot be read. `url` then holds its text.
    fault: Option<String>,
    /// Such as `urls.txt:12`.
    source: String,
}

impl Entry {
    /// A URL that was given on the command line.
    pub fn argument(url: String, number: usize) -> Self {
        Self { source: format!("argument:{number}"), ..Self::new(url, Meta::new()) }
    }

    fn new(url: impl Into<Value>, meta: Meta) -> Self {
        Self { url: url.into(), meta, fault: None, source: String::new() }
    }

    fn unreadable(text: impl Into<String>, fault: impl Into<String>) -> Self {
        Self { fault: Some(fault.into()), ..Self::new(text.into(), Meta::new()) }
    }

    fn too_long(excerpt: String) -> Self {
        Self::unreadable(excerpt, "the line is longer than 64 KiB")
    }
}

/// What the start of a list shows about its columns.
#[derive(Default)]
pub struct Columns {
    /// The first row's columns, without the URL column. `None` if the list has no row.
    first_row: Option<Meta>,
    /// Later rows may bring other columns.
    open: bool,
    /// The list has nothing but URLs, with no heading for `--url-column` to name.
    pub only_urls: bool,
}

impl Columns {
    pub fn of_bare_urls(options: &Options) -> Self {
        let value = options.url_template.as_ref().map(|_| (rows::VALUE_COLUMN.to_owned(), Value::Null));
        Self { first_row: Some(Meta::from_iter(value)), open: false, only_urls: true }
    }

    pub fn meta_keys(&self) -> MetaKeys {
        MetaKeys { known: self.first_row.iter().flat_map(Meta::keys).cloned().collect(), open: self.open }
    }

    /// Refuses a template that names a column which the first row lacks, since that is most likely a typing mistake.
    pub fn check_placeholders(&self, options: &Options) -> Result<()> {
        let Some(row) = &self.first_row else { return Ok(()) };
        match options.placeholders().find(|name| crate::template::column(row, name).is_none()) {
            Some(name) => Err(rows::unknown_placeholder(name, row.keys())),
            None => Ok(()),
        }
    }
}

/// Entries with their line numbers.
type NumberedEntries = Box<dyn Iterator<Item = Result<(u64, Entry)>> + Send>;

/// The entries of one list. An error is fatal, and comes after every entry before it.
pub struct List {
    name: String,
    entries: NumberedEntries,
    pub columns: Columns,
    pub is_workbook: bool,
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

    fn start(name: &str, bytes: Bytes, origin: Origin, options: &Options) -> Result<Self> {
        let start = || {
            let content = bytes::identify(bytes, options)?;
            let is_workbook = matches!(content, Content::Zip(_));
            let (columns, entries) = match content {
                Content::Text(text) => read_lines(name, Lines::new(text, options.max_line()), origin, options)?,
                Content::Zip(bytes) => workbook::read(bytes, options)?,
                Content::Markup(bytes) => (Columns::of_bare_urls(options), read_sitemap(bytes)?),
            };
            columns.check_placeholders(options)?;
            anyhow::Ok(Self { name: name.to_owned(), entries, columns, is_workbook })
        };
        start().with_context(|| cannot_read(name))
    }
}

impl Iterator for List {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        let next = self.entries.next()?.with_context(|| cannot_read(&self.name));
        Some(next.and_then(|(line, mut entry)| {
            entry.source.reserve(self.name.len() + 10);
            write!(entry.source, "{}:{line}", self.name)?;
            Ok(entry)
        }))
    }
}

fn read_lines(name: &str, mut lines: Lines, origin: Origin, options: &Options) -> Result<(Columns, NumberedEntries)> {
    let mut sample = Sample::new(name, options);
    let (reader, columns) = sample.read_until_detected(&mut lines, origin)?;
    let mut records = Records::new(sample.into_lines_after(reader.header_end()), lines, options.max_line());
    let mut next_entry = move || {
        while let Some(line) = records.next_line()? {
            let number = line.number;
            let entry = match &reader {
                Reader::Json(_) if line.is_too_long && json::starts_object(&line.text) => {
                    Some(json::too_long(line.text))
                }
                _ if line.is_too_long => Some(Entry::too_long(line.text)),
                Reader::Text(text) => text.entry(line.text),
                Reader::Table(table, separator) => table.entry(records.starting_with(line, *separator)?),
                Reader::Json(json) => json.entry(&line.text),
            };
            if let Some(entry) = entry {
                return Ok(Some((number, entry)));
            }
        }
        Ok(None)
    };
    Ok((columns, Box::new(std::iter::from_fn(move || next_entry().transpose()))))
}

fn read_sitemap(bytes: Bytes) -> Result<NumberedEntries> {
    let mut sitemap = XmlSitemap::new(BufReader::new(bytes))
        .context("of HTML and XML files only sitemaps and feeds are lists; save its URLs as plain text, one a line")?;
    Ok(Box::new(std::iter::from_fn(move || {
        let entry = sitemap.next()?;
        Some(entry.map(|(sitemap::Entry::Page(url) | sitemap::Entry::Sitemap(url))| {
            (sitemap.line(), Entry::new(url, Meta::new()))
        }))
    })))
}

fn cannot_read(name: &str) -> String {
    format!("cannot read {}", printable(name))
}
