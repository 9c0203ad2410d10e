//! The first lines of a list, which are read ahead to detect its format.

use std::collections::VecDeque;

use anyhow::Result;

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

/// Reads a full sample of a file. From a pipe it takes what has arrived, and waits only while that is not enough.
/// The last result is the lines that were read past the header, and then any error that ended the reading.
pub fn read_until_detected(
    mut detector: Detector,
    source: &mut Lines,
    origin: Origin,
) -> Result<(Reader, Columns, VecDeque<Result<Line>>)> {
    let options = detector.options;
    let may_be_json = matches!(options.format, None | Some(Format::Json | Format::Jsonl));
    let is_named_json = options.format.or(detector.by_name) == Some(Format::Json);
    let mut count = 0;
    let mut count_at_last_try = 0;
    let mut bytes = 0;
    let mut detected = None;
    let mut failure = None;
    while count < SAMPLE_LINES && bytes < SAMPLE_BYTES {
        if origin == Origin::Pipe && count > count_at_last_try && !source.has_arrived() {
            count_at_last_try = count;
            detected = detector.detect()?;
            if detected.is_some() {
                break;
            }
        }
        if count == 0 && may_be_json && starts_document(source.peek()?, is_named_json) {
            detector.format = Some(Format::Json);
            source.split_as_json();
        }
        let line = match source.next() {
            None => break,
            Some(Ok(line)) => line,
            Some(Err(error)) if detector.lines.len() < 2 && detector.detect()?.is_none() => return Err(error),
            Some(Err(error)) => {
                failure = Some(error);
                break;
            }
        };
        let counts = counts(&line, options);
        if count == 0
            && let Some(separator) = declared_separator(&line.text)
        {
            detector.separator = Some(separator);
        } else if counts || count > 0 || has_url_in_a_later_cell(&line.text) {
            count += usize::from(counts);
            bytes += line.text.len() + 1;
            detector.lines.push(line);
        }
    }
    if detected.is_none() {
        detector.is_complete = true;
        // A sample that a failure cut short may look wrong for that reason alone.
        detected = detector.detect().map_err(|error| failure.take().unwrap_or(error))?;
    }
    let (reader, columns) = detected.unwrap_or_default();
    let body = detector.lines.into_iter().filter(|line| line.number > reader.header_end());
    let unread = body.map(Ok).chain(failure.map(Err)).collect();
    Ok((reader, columns, unread))
}

/// Whether a line says something about the format. With `--url`, a line that starts with `#` may be a value.
fn counts(line: &Line, options: &Options) -> bool {
    let is_comment = options.url_template.is_none() && is_comment(&line.text);
    line.is_too_long || !(trim(&line.text).is_empty() || is_comment)
}

/// Such a line looks like a comment, but may be the first row of a table: `# 1 in tea,https://…`.
fn has_url_in_a_later_cell(line: &str) -> bool {
    line.split(SEPARATORS).skip(1).any(|cell| url_evidence(cell) >= UrlEvidence::Host)
}
