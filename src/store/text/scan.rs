//! Reads the records of an existing output. It only reports what it finds, and changes nothing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::compression::Compression;
use super::output::Output;
use crate::job::JobKey;
use crate::store::format::{Reading, Tail, TextFormat, starts_like};

/// An incomplete member that is longer than this was probably compressed by another program.
const MAX_MEMBER_BYTES: u64 = 4 << 20;
const BLOCK: usize = 128 << 10;
pub const NOT_OURS: &str = "it was not written by scrape in this format";

/// What a scan found.
#[derive(Clone)]
pub struct Scan {
    /// The format, adjusted to the file's own header.
    pub format: Arc<dyn TextFormat>,
    pub rows: u64,
    /// The hash of the last row, if the rows do not name their jobs.
    pub last_row: u64,
    /// Lines that are not records. They stay in the file.
    pub damaged: u64,
    /// The offset after the last complete line or compressed member.
    pub complete_len: u64,
    /// What follows `complete_len`, if anything.
    pub tail: Option<Tail>,
    /// The number of the line on which the tail begins.
    pub line: u64,
    /// The header, or the first record, has been read.
    pub has_begun: bool,
}

impl Scan {
    /// Reads `output` from `offset`, which is 0 or the start of a record, and passes each record's key to `found`.
    pub fn read(
        output: &Output,
        offset: u64,
        format: Arc<dyn TextFormat>,
        mut found: impl FnMut(JobKey),
    ) -> Result<Self> {
        let has_begun = offset > 0;
        let mut scan =
            Self { format, rows: 0, last_row: 0, damaged: 0, complete_len: offset, tail: None, line: 1, has_begun };
        let mut file = output.read_from(offset)?;
        match output.compression {
            Some(compression) => scan.read_members(BufReader::with_capacity(BLOCK, file), compression, found)?,
            None => scan.complete_len += scan.read_records(&mut file, &mut found)?,
        }
        Ok(scan)
    }

    fn read_members(
        &mut self,
        mut file: BufReader<&File>,
        compression: Compression,
        mut found: impl FnMut(JobKey),
    ) -> Result<()> {
        ensure!(starts_like(file.fill_buf()?, compression.signature()), NOT_OURS);
        while !file.fill_buf()?.is_empty() {
            // A member's records count only once its checksum has been verified.
            let mut keys = Vec::new();
            let before = self.clone();
            let read = self.read_records(&mut compression.next_member(&mut file)?, &mut |key| keys.push(key));
            let error = match read {
                Ok(_) if self.tail.is_none() => {
                    keys.into_iter().for_each(&mut found);
                    self.complete_len = file.stream_position()?;
                    continue;
                }
                Ok(_) => bail!("the row at line {} is incomplete, and another program compressed it", self.line),
                Err(error) => error.downcast::<io::Error>()?,
            };
            let ends_in_zeros = ends_in_zeros(&mut file)?;
            let is_truncated = error.kind() == io::ErrorKind::UnexpectedEof || ends_in_zeros;
            ensure!(is_truncated, "its compressed data is damaged at line {}: {error}", self.line);
            let is_partial = ends_in_zeros || is_one_member(&mut file, before.complete_len, compression)?;
            *self = Self { tail: Some(if is_partial { Tail::Partial } else { Tail::Uncertain }), ..before };
            break;
        }
        Ok(())
    }

    /// Reads to the end of `bytes`, and returns the length up to the last complete line.
    fn read_records(&mut self, bytes: &mut dyn Read, found: &mut dyn FnMut(JobKey)) -> Result<u64> {
        let mut buffer = Vec::new();
        let mut offset = 0;
        let mut complete_len = 0;
        // Reading at least as much as is left over keeps a long record from being searched many times.
        while bytes.take(BLOCK.max(buffer.len()) as u64).read_to_end(&mut buffer)? > 0 {
            ensure!(self.has_begun || self.format.could_begin(&buffer), NOT_OURS);
            let mut rest = buffer.as_slice();
            while let Some(len) = self.format.record_len(rest) {
                let record;
                (record, rest) = rest.split_at(len);
                offset += len as u64;
                if record.ends_with(b"\n") {
                    self.read_record(record, offset > len as u64, found)?;
                    complete_len = offset;
                }
            }
            buffer.drain(..buffer.len() - rest.len());
        }
        if offset > complete_len {
            self.tail = Some(Tail::Partial);
        } else if !buffer.is_empty() {
            self.tail = Some(self.format.read_tail(&buffer));
        }
        match self.tail {
            Some(Tail::Unterminated) => self.read_record(&[&buffer[..], b"\n"].concat(), false, found)?,
            Some(Tail::OpenQuote) => bail!(open_quote(self.line)),
            _ => {}
        }
        Ok(complete_len)
    }

    /// `follows_other_bytes` is false for the very first bytes, which must be a record or the header.
    fn read_record(&mut self, record: &[u8], follows_other_bytes: bool, found: &mut dyn FnMut(JobKey)) -> Result<()> {
        if !self.has_begun && self.format.has_header() {
            self.format = self.format.clone().with_existing_header(record)?;
        } else {
            match self.format.read_record(record) {
                Reading::Record(key) => {
                    self.rows += 1;
                    key.map_or_else(|| self.last_row = xxh3_64(record), found);
                }
                Reading::OpenQuote => bail!(open_quote(self.line)),
                Reading::Damaged => {
                    ensure!(self.has_begun || follows_other_bytes, NOT_OURS);
                    self.damaged += u64::from(!record.trim_ascii().is_empty());
                }
            }
        }
        self.has_begun = true;
        self.line += if self.format.has_header() { memchr::memchr_iter(b'\n', record).count() as u64 } else { 1 };
        Ok(())
    }
}

/// `format`, adjusted to the header of `output`.
pub fn read_header(output: &Output, format: Arc<dyn TextFormat>) -> Result<Arc<dyn TextFormat>> {
    if !format.has_header() {
        return Ok(format);
    }
    let mut file = BufReader::new(output.read_from(0)?);
    let mut bytes: Box<dyn BufRead> = match output.compression {
        Some(compression) => Box::new(BufReader::new(compression.next_member(&mut file)?)),
        None => Box::new(file),
    };
    let mut header = Vec::new();
    while format.record_len(&header).is_none() {
        ensure!(bytes.read_until(b'\n', &mut header)? > 0, NOT_OURS);
    }
    format.with_existing_header(&header)
}

fn open_quote(line: u64) -> String {
    format!("the row at line {line} has a stray quote or the wrong number of cells; correct that row")
}

/// Whether the file from `start` on is small enough to be one batch, and hides no complete member. Damage can make a
/// decoder read through the later members to the end of the file.
fn is_one_member(file: &mut BufReader<&File>, start: u64, compression: Compression) -> io::Result<bool> {
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.take(MAX_MEMBER_BYTES).read_to_end(&mut tail)?;
    let is_member = |at: usize| io::copy(&mut compression.next_member(&mut &tail[at..])?, &mut io::sink());
    let mut starts = memchr::memmem::find_iter(&tail, compression.signature());
    Ok((tail.len() as u64) < MAX_MEMBER_BYTES && starts.all(|at| is_member(at).is_err()))
}

/// A power cut can leave the end of a file filled with zeros. No complete member ends in this many.
fn ends_in_zeros(file: &mut BufReader<&File>) -> io::Result<bool> {
    let mut tail = [1; 16];
    Ok(file.seek(SeekFrom::End(-16)).is_ok() && file.read(&mut tail)? == 16 && tail == [0; 16])
}
