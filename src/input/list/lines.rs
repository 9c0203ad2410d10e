//! Cuts text into numbered lines at LF, CRLF or CR, in bounded memory and without reading past a line's end.

use std::io::{BufRead, BufReader, ErrorKind, Read};

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_8};
use memchr::memchr2;
use xxhash_rust::xxh3::Xxh3;

use super::bytes::Decoded;
use crate::job::MAX_LINE;

#[derive(Clone)]
pub struct Line {
    pub number: u64,
    /// For an overlong line, its `stand_in`.
    pub text: String,
}

impl Line {
    pub fn is_overlong(&self) -> bool {
        self.text.len() > MAX_LINE
    }
}

/// What is kept of an overlong line: still too long to be fetched, and different for different lines.
pub fn stand_in(start: &[u8], length: u64, hash: u64) -> String {
    format!("{}… ({length} bytes, xxh3 {hash:016x})", String::from_utf8_lossy(&start[..MAX_LINE]))
}

pub struct Lines {
    reader: BufReader<Box<dyn Read + Send>>,
    encoding: &'static Encoding,
    number: u64,
    /// The last line ended in CR, so an LF that comes next belongs to it.
    after_cr: bool,
    ended: bool,
}

impl Lines {
    pub fn new(text: Decoded) -> Self {
        let reader = BufReader::with_capacity(64 * 1024, text.utf8);
        Self { reader, encoding: text.from, number: 0, after_cr: false, ended: false }
    }

    /// Whether the next line can be had without waiting.
    pub fn has_arrived(&self) -> bool {
        let buffer = self.reader.buffer();
        let rest = if self.after_cr { buffer.strip_prefix(b"\n").unwrap_or(buffer) } else { buffer };
        memchr2(b'\n', b'\r', rest).is_some()
    }

    fn read(&mut self) -> Result<Option<Line>> {
        self.number += 1;
        let mut line = PartLine::default();
        loop {
            let buffer = match self.reader.fill_buf() {
                Ok(buffer) => buffer,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) => bail!("it is cut short or damaged at line {}: {cause}", self.number),
            };
            if buffer.is_empty() {
                self.ended = true;
                if line.length == 0 {
                    return Ok(None);
                }
                break;
            }
            if self.after_cr && buffer[0] == b'\n' {
                self.after_cr = false;
                self.reader.consume(1);
                continue;
            }
            if let Some(end) = memchr2(b'\n', b'\r', buffer) {
                line.push(&buffer[..end]);
                self.after_cr = buffer[end] == b'\r';
                self.reader.consume(end + 1);
                break;
            }
            let used = buffer.len();
            line.push(buffer);
            self.after_cr = false;
            self.reader.consume(used);
        }
        let text = match line.hasher {
            Some(hasher) => stand_in(&line.kept, line.length, hasher.digest()),
            None => self.checked(line.kept)?,
        };
        Ok(Some(Line { number: self.number, text }))
    }

    fn checked(&self, bytes: Vec<u8>) -> Result<String> {
        match String::from_utf8(bytes) {
            Ok(text) if self.encoding == UTF_8 || !text.contains(char::REPLACEMENT_CHARACTER) => Ok(text),
            _ => bail!(
                "line {} is not valid {}: save the list as UTF-8, or name its encoding, as in --encoding windows-1252",
                self.number,
                self.encoding.name()
            ),
        }
    }
}

impl Iterator for Lines {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Result<Line>> {
        if self.ended {
            return None;
        }
        let line = self.read();
        self.ended |= line.is_err();
        line.transpose()
    }
}

/// A line that is being read.
#[derive(Default)]
struct PartLine {
    kept: Vec<u8>,
    length: u64,
    /// Of the whole line, once it is too long to keep.
    hasher: Option<Box<Xxh3>>,
}

impl PartLine {
    fn push(&mut self, piece: &[u8]) {
        self.length += piece.len() as u64;
        let (fits, rest) = piece.split_at(piece.len().min(MAX_LINE - self.kept.len()));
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
}
