//! The first lines of a list, which are read ahead to detect its format.

use std::collections::VecDeque;

use anyhow::{Error, Result};

use super::detect::{Detector, Reader};
use super::entry::Columns;
use super::json::starts_document;
use super::lines::{Line, Lines};
use super::options::{Format, Options};
use super::records::declared_separator;
use super::table_sample::{SEPARATORS, is_comment};
use super::value::{UrlEvidence, trim, url_evidence};

/// Blank lines and comments do not count as lines.
pub const SAMPLE_LINES: usize = 200;
const SAMPLE_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    File,
    Pipe,
}

pub struct Sample<'a> {
    options: &'a Options,
    /// The format that the file's name suggests.
    by_name: Option<Format>,
    /// The separator that a `sep=` line names.
    separator: Option<char>,
    /// The lines are the elements of a JSON document.
    is_json_document: bool,
    lines: Vec<Line>,
    /// The error that ended the reading, which comes after the lines.
    failure: Option<Error>,
}

impl<'a> Sample<'a> {
    pub fn new(name: &str, options: &'a Options) -> Self {
        let name = name.to_lowercase();
        let extension = name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit_once('.');
        let by_name = extension.and_then(|(_, extension)| extension.replace("ndjson", "jsonl").parse().ok());
        Self { options, by_name, separator: None, is_json_document: false, lines: Vec::new(), failure: None }
    }

    /// Reads a full sample of a file. From a pipe it takes what has arrived, and waits only while that is not enough.
    pub fn read_until_detected(&mut self, source: &mut Lines, origin: Origin) -> Result<(Reader, Columns)> {
        let mut count = 0;
        let mut count_at_last_try = 0;
        let mut bytes = 0;
        while count < SAMPLE_LINES && bytes < SAMPLE_BYTES {
            if origin == Origin::Pipe && count > count_at_last_try && !source.has_arrived() {
                count_at_last_try = count;
                if let Some(detected) = self.detector(false).detect()? {
                    return Ok(detected);
                }
            }
            if count == 0 && self.may_be_json() && starts_document(source.peek()?, self.is_named_json()) {
                self.is_json_document = true;
                source.split_as_json();
            }
            let line = match source.next() {
                None => break,
                Some(Ok(line)) => line,
                Some(Err(failure)) if self.lines.len() < 2 && self.detector(false).detect()?.is_none() => {
                    return Err(failure);
                }
                Some(Err(failure)) => {
                    self.failure = Some(failure);
                    break;
                }
            };
            let counts = self.counts(&line);
            if count == 0
                && let Some(separator) = declared_separator(&line.text)
            {
                self.separator = Some(separator);
            } else if counts || count > 0 || has_url_in_a_later_cell(&line.text) {
                count += usize::from(counts);
                bytes += line.text.len() + 1;
                self.lines.push(line);
            }
        }
        // A sample that a failure cut short may look wrong for that reason alone.
        let detected = self.detector(true).detect().map_err(|error| self.failure.take().unwrap_or(error))?;
        Ok(detected.unwrap_or_default())
    }

    pub fn into_lines_after(self, header_end: u64) -> VecDeque<Result<Line>> {
        self.lines.into_iter().filter(|line| line.number > header_end).map(Ok).chain(self.failure.map(Err)).collect()
    }

    /// Whether a line says something about the format. With `--url`, a line that starts with `#` may be a value.
    fn counts(&self, line: &Line) -> bool {
        let is_comment = self.options.url_template.is_none() && is_comment(&line.text);
        line.is_too_long || !(trim(&line.text).is_empty() || is_comment)
    }

    fn may_be_json(&self) -> bool {
        matches!(self.options.format, None | Some(Format::Json | Format::Jsonl))
    }

    fn is_named_json(&self) -> bool {
        self.options.format.or(self.by_name) == Some(Format::Json)
    }

    fn detector(&self, is_complete: bool) -> Detector<'_> {
        Detector {
            options: self.options,
            lines: &self.lines,
            format: if self.is_json_document { Some(Format::Json) } else { self.options.format },
            by_name: self.by_name,
            separator: self.separator.or((self.options.format == Some(Format::Tsv)).then_some('\t')),
            is_complete,
        }
    }
}

/// Such a line looks like a comment, but may be the first row of a table: `# 1 in tea,https://…`.
fn has_url_in_a_later_cell(line: &str) -> bool {
    line.split(SEPARATORS).skip(1).any(|cell| url_evidence(cell) >= UrlEvidence::Host)
}
