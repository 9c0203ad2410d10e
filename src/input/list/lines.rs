//! Cuts text into numbered lines at LF, CRLF or CR, in bounded memory and without waiting for more than a line.
//! In a JSON document, each element counts as one line.

use std::io::{ErrorKind, Read};

use anyhow::{Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use memchr::{memchr, memchr_iter, memchr2};
use xxhash_rust::xxh3::Xxh3;

use super::bytes::{Bytes, Decoded};
use super::json_splitter::JsonSplitter;
use crate::job::MAX_LINE;

const BUFFER_BYTES: usize = 64 * 1024;
const PEEK_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Line {
    pub number: u64,
    /// Without terminal colours. For a line that is too long, its [`excerpt`].
    pub text: String,
    pub is_too_long: bool,
}

/// What is kept of a line that is too long. It is still too long to be fetched, and differs for different lines.
pub fn excerpt(start: &[u8], length: u64, hash: u64) -> String {
    format!("{}… ({length} bytes, xxh3 {hash:016x})", String::from_utf8_lossy(&start[..MAX_LINE]))
}

pub struct Lines {
    input: Buffer,
    encoding: &'static Encoding,
    max_length: usize,
    /// The number of the line that is read next.
    number: u64,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
    json: Option<JsonSplitter>,
    ended: bool,
}

impl Lines {
    pub fn new(text: Decoded, max_length: usize) -> Self {
        let input = Buffer { reader: text.utf8, bytes: vec![0; BUFFER_BYTES], start: 0, end: 0, at_end: false };
        Self { input, encoding: text.from, max_length, number: 1, after_cr: false, json: None, ended: false }
    }

    /// Whether the next line can be read without waiting.
    pub fn has_arrived(&self) -> bool {
        let unread = self.input.unread();
        let rest = if self.after_cr { unread.strip_prefix(b"\n").unwrap_or(unread) } else { unread };
        self.json.is_none() && memchr2(b'\n', b'\r', rest).is_some()
    }

    /// The start of the next line that is not blank, without consuming anything.
    pub fn peek(&mut self) -> Result<&[u8]> {
        let line_end = |unread: &[u8]| memchr2(b'\n', b'\r', unread.trim_ascii_start());
        while line_end(self.input.unread()).is_none()
            && self.input.unread().len() < PEEK_BYTES
            && self.input.read_more(self.number)?
        {}
        let line = self.input.unread().trim_ascii_start();
        Ok(&line[..line_end(line).unwrap_or(line.len())])
    }

    /// From here on, cuts at the ends of JSON elements.
    pub fn split_as_json(&mut self) {
        if self.json.is_none() && self.after_cr && self.input.unread().starts_with(b"\n") {
            self.input.start += 1;
        }
        self.json.get_or_insert_default();
    }

    fn read_line(&mut self) -> Result<Option<Line>> {
        let mut line = PartialLine::new(self.number, self.max_length);
        while !self.input.unread().is_empty() || self.input.read_more(self.number)? {
            let unread = self.input.unread();
            if std::mem::take(&mut self.after_cr) && unread[0] == b'\n' {
                self.input.start += 1;
            } else if let Some(end) = memchr2(b'\n', b'\r', unread) {
                line.push(&unread[..end]);
                self.after_cr = unread[end] == b'\r';
                self.input.start += end + 1;
                self.number += 1;
                return line.finish(self.encoding).map(Some);
            } else {
                line.push(unread);
                self.input.start = self.input.end;
            }
        }
        (line.length > 0).then(|| line.finish(self.encoding)).transpose()
    }

    fn read_json_element(&mut self, splitter: &mut JsonSplitter) -> Result<Option<Line>> {
        let count_lines = |bytes: &[u8]| memchr_iter(b'\n', bytes).count() as u64;
        let mut element = PartialLine::new(self.number, self.max_length);
        while !self.input.unread().is_empty() || self.input.read_more(self.number)? {
            let unread = self.input.unread();
            let scanned = splitter.scan(unread);
            element.number += count_lines(&unread[..scanned.element.start]);
            self.number += count_lines(&unread[..scanned.length]);
            element.push(&unread[scanned.element]);
            self.input.start += scanned.length;
            if scanned.is_complete {
                return element.finish(self.encoding).map(Some);
            }
        }
        ensure!(
            splitter.is_balanced(),
            "the JSON is cut short, or a bracket or a quote is not closed, from line {}",
            element.number
        );
        (element.length > 0).then(|| element.finish(self.encoding)).transpose()
    }
}

impl Iterator for Lines {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Result<Line>> {
        if self.ended {
            return None;
        }
        let line = match self.json.take() {
            None => self.read_line(),
            Some(mut splitter) => {
                let element = self.read_json_element(&mut splitter);
                self.json = Some(splitter);
                element
            }
        };
        self.ended = !matches!(line, Ok(Some(_)));
        line.transpose()
    }
}

/// Like `BufReader`, but it can read more while bytes are still unread.
struct Buffer {
    reader: Bytes,
    bytes: Vec<u8>,
    /// The range of the unread bytes.
    start: usize,
    end: usize,
    at_end: bool,
}

impl Buffer {
    fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Returns `false` at the end of the input. `line` is for the error message.
    fn read_more(&mut self, line: u64) -> Result<bool> {
        self.bytes.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        while !self.at_end {
            match self.reader.read(&mut self.bytes[self.end..]) {
                Ok(0) => self.at_end = true,
                Ok(count) => {
                    self.end += count;
                    return Ok(true);
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => bail!("it is cut short or damaged at line {line}: {cause}"),
            }
        }
        Ok(false)
    }
}

/// A line that is being read.
struct PartialLine {
    number: u64,
    kept: Vec<u8>,
    max_length: usize,
    length: u64,
    /// The hash of the whole line, once it is too long to keep.
    hasher: Option<Box<Xxh3>>,
}

impl PartialLine {
    fn new(number: u64, max_length: usize) -> Self {
        Self { number, kept: Vec::new(), max_length, length: 0, hasher: None }
    }

    fn push(&mut self, piece: &[u8]) {
        self.length += piece.len() as u64;
        let (fits, rest) = piece.split_at(piece.len().min(self.max_length - self.kept.len()));
        self.kept.extend_from_slice(fits);
        if !rest.is_empty() {
            let hasher = self.hasher.get_or_insert_with(|| {
                let mut hasher = Box::new(Xxh3::new());
                hasher.update(&self.kept);
                hasher
            });
            hasher.update(rest);
        }
    }

    fn finish(self, encoding: &'static Encoding) -> Result<Line> {
        let number = self.number;
        if let Some(hasher) = self.hasher {
            return Ok(Line { number, text: excerpt(&self.kept, self.length, hasher.digest()), is_too_long: true });
        }
        let mut text = match String::from_utf8(self.kept) {
            Ok(text) if encoding == UTF_8 || !text.contains(char::REPLACEMENT_CHARACTER) => text,
            _ => bail!(
                "line {number} is not valid {}: save the list as UTF-8, or name its encoding, as in --encoding \
                 windows-1252",
                encoding.name()
            ),
        };
        if memchr(b'\x1b', text.as_bytes()).is_some() {
            text = anstream::adapter::strip_str(&text).to_string();
        }
        Ok(Line { number, text, is_too_long: false })
    }
}
