//! Reads an existing output: which jobs it has, and where its last whole record ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::compression::Compression;
use super::format::Format;
use crate::job::JobKey;
use crate::key_set::KeySet;

const BLOCK: usize = 128 << 10;
const FOREIGN: &str = "it was not written by scrape in this format";

pub struct Contents {
    /// The format, fitted to the file's own header.
    pub format: Arc<dyn Format>,
    pub done: KeySet,
    /// What follows this many bytes was torn by a crash.
    pub whole: u64,
    /// Records that cannot be read. They stay, and their jobs are fetched again.
    pub damaged: u64,
}

/// With `is_ours`, which a `.run` file vouches for, the file may be torn within its very first record.
pub fn scan(
    mut file: &File,
    compression: Option<Compression>,
    format: Arc<dyn Format>,
    is_ours: bool,
) -> Result<Contents> {
    file.rewind()?;
    let mut scan = Scan {
        contents: Contents { format, done: KeySet::default(), whole: 0, damaged: 0 },
        buffer: Vec::new(),
        begun: false,
        line: 1,
    };
    let Some(compression) = compression else {
        let mut done = KeySet::default();
        let (whole, _) = scan.records(&mut file, |key| done.add(key))?;
        ensure!(scan.begun || is_ours, FOREIGN);
        return Ok(Contents { done, whole, ..scan.contents });
    };
    let mut file = BufReader::with_capacity(BLOCK, file);
    ensure!(starts_like(file.fill_buf()?, compression.signature()), FOREIGN);
    while !file.fill_buf()?.is_empty() {
        // A member's records count only once its checksum has been seen.
        let (mut keys, format) = (Vec::new(), scan.contents.format.clone());
        let read = scan.records(&mut compression.next_member(&mut file)?, |key| keys.push(key));
        match read {
            Ok((_, 0)) => keys.into_iter().for_each(|key| scan.contents.done.add(key)),
            Ok(_) => bail!("its last record is cut short, and it was compressed by another program"),
            Err(error) if !error.is::<io::Error>() => return Err(error),
            Err(error) => {
                let is_torn =
                    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
                ensure!(
                    is_torn || ends_in_zeros(&mut file)?,
                    "it is damaged after byte {}: {error}",
                    scan.contents.whole
                );
                ensure!(scan.begun || is_ours, FOREIGN);
                return Ok(Contents { format, ..scan.contents });
            }
        }
        scan.contents.whole = file.stream_position()?;
    }
    Ok(scan.contents)
}

struct Scan {
    contents: Contents,
    buffer: Vec<u8>,
    /// The first record, or the header, has been read.
    begun: bool,
    /// The number of the line on which the next record begins.
    line: usize,
}

impl Scan {
    /// Reads to the end. Returns the length up to the last good record, and that of the rest.
    fn records(&mut self, bytes: &mut dyn Read, mut found: impl FnMut(JobKey)) -> Result<(u64, u64)> {
        let (mut filled, mut offset, mut whole) = (0, 0, 0);
        loop {
            if filled + BLOCK / 2 > self.buffer.len() {
                self.buffer.resize((self.buffer.len() * 2).max(BLOCK), 0);
            }
            // Filling the buffer before each search keeps a long record from being searched many times.
            let before = filled;
            while let count @ 1.. = bytes.read(&mut self.buffer[filled..])? {
                filled += count;
                if filled == self.buffer.len() {
                    break;
                }
            }
            if filled == before {
                ensure!(!self.contents.format.hides_records(&self.buffer[..filled]), open_quote(self.line));
                return Ok((whole, offset + filled as u64 - whole));
            }
            let mut rest = &self.buffer[..filled];
            ensure!(self.begun || starts_like(rest, self.contents.format.signature()), FOREIGN);
            while let Some(len) = self.contents.format.record_len(rest) {
                let record;
                (record, rest) = rest.split_at(len);
                offset += len as u64;
                let (format, is_whole_line) = (&mut self.contents.format, record.ends_with(b"\n"));
                if !self.begun && !format.header().is_empty() {
                    *format = format.clone().continuing(record)?;
                } else if let Some(key) = format.key_of_record(record) {
                    found(key);
                } else if is_whole_line {
                    ensure!(self.begun || offset > len as u64, FOREIGN);
                    ensure!(!format.hides_records(record), open_quote(self.line));
                    self.contents.damaged += u64::from(!record.trim_ascii().is_empty());
                }
                self.line += memchr::memchr_iter(b'\n', record).count();
                if is_whole_line {
                    (whole, self.begun) = (offset, true);
                }
            }
            let used = filled - rest.len();
            self.buffer.copy_within(used..filled, 0);
            filled -= used;
        }
    }
}

fn open_quote(line: usize) -> String {
    format!("the row at line {line} has a quote that is not closed; close or remove the quote")
}

/// Whether `bytes` begin with `signature`, or with as much of it as there is before the end or a hole of zeros.
fn starts_like(bytes: &[u8], signature: &[u8]) -> bool {
    let same = bytes.iter().zip(signature).take_while(|(one, other)| one == other).count();
    same == signature.len() || bytes[same..].iter().all(|&byte| byte == 0)
}

/// A power cut can leave the end of a file as zeros. No whole member ends in this many.
fn ends_in_zeros(file: &mut BufReader<&File>) -> io::Result<bool> {
    let mut tail = [1; 16];
    Ok(file.seek(SeekFrom::End(-16)).is_ok() && file.read(&mut tail)? == 16 && tail == [0; 16])
}
