//! Reads one list, from a file or a pipe: text, a table, JSON, a workbook or a sitemap.
//!
//! `bytes` unpacks the input and recognises workbooks and XML. Anything else is cut into `lines`, `detect` chooses a
//! format from the first of them, and `text`, `table` or `json` makes each [`ListEntry`]. `rows` turns entries into jobs.

mod bytes;
mod detect;
mod entry;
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

use self::bytes::{Bytes, Content};
use self::detect::{Detector, Reader};
use self::entry::NumberedEntries;
pub use self::entry::{Columns, ListEntry, unknown_placeholder};
use self::lines::Lines;
pub use self::options::{DefaultScheme, Format, Options};
use self::records::Records;
pub use self::rows::{Row, Rows};
use self::sample::Origin;
use super::sitemap::{self, XmlSitemap};
use crate::job::Meta;
use crate::text::printable;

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
        let options = Options { has_run_file: path.with_added_extension("run").exists(), ..options.clone() };
        Self::start(&name, Box::new(file), origin, &options)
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
                Content::Markup(bytes) => (Columns::of_bare_urls(options), read_sitemap(bytes, options)?),
            };
            columns.check_placeholders(options)?;
            anyhow::Ok(Self { name: name.to_owned(), entries, columns, is_workbook })
        };
        start().with_context(|| cannot_read(name))
    }
}

impl Iterator for List {
    type Item = Result<ListEntry>;

    fn next(&mut self) -> Option<Result<ListEntry>> {
        let next = self.entries.next()?.with_context(|| cannot_read(&self.name));
        Some(next.and_then(|(line, mut entry)| {
            entry.source.reserve(self.name.len() + 10);
            write!(entry.source, "{}:{line}", self.name)?;
            Ok(entry)
        }))
    }
}

fn read_lines(name: &str, mut lines: Lines, origin: Origin, options: &Options) -> Result<(Columns, NumberedEntries)> {
    let (reader, columns, unread) = sample::read_until_detected(Detector::new(name, options), &mut lines, origin)?;
    let mut records = Records::new(unread, lines, options.max_line());
    let mut next_entry = move || {
        while let Some(line) = records.next_line()? {
            let number = line.number;
            let entry = match &reader {
                Reader::Json(_) if line.is_too_long && json::starts_object(&line.text) => {
                    Some(json::too_long(line.text))
                }
                _ if line.is_too_long => Some(ListEntry::too_long(line.text)),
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

fn read_sitemap(bytes: Bytes, options: &Options) -> Result<NumberedEntries> {
    let mut sitemap = XmlSitemap::new(BufReader::new(bytes), options.encoding).context(
        "of HTML and XML files only sitemaps and feeds are lists; save its URLs as plain text, one a line, or \
                  add --select or --markdown to read a .html file as a saved page",
    )?;
    Ok(Box::new(std::iter::from_fn(move || {
        let entry = sitemap.next()?;
        let line = sitemap.line();
        Some(entry.and_then(|(sitemap::SitemapEntry::Page(url) | sitemap::SitemapEntry::Sitemap(url))| {
            ensure!(
                !url.contains(char::REPLACEMENT_CHARACTER),
                "line {line} has invalid bytes: save the list as UTF-8, or name its encoding, as in --encoding windows-1252"
            );
            Ok((line, ListEntry::new(url, Meta::new())))
        }))
    })))
}

fn cannot_read(name: &str) -> String {
    format!("cannot read {}", printable(name))
}
