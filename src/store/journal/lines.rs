//! The journal's lines. Each is an entry as JSON, a space, and a checksum of the JSON and of the line's offset.
//!
//! Reading ends at the first line whose checksum is wrong. So whether a crash or an edit has changed, moved or removed
//! a line, what is read is always the journal as it was at some earlier moment.

use std::io::{self, BufRead, BufReader, Read, Write};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::JournalLine;

/// The space, eight hexadecimal digits and the line break.
const SUFFIX_BYTES: usize = 10;

fn suffix(json: &[u8], offset: u64) -> String {
    format!(" {:08x}\n", xxh3_64_with_seed(json, offset) as u32)
}

pub struct LineWriter<W> {
    pub out: W,
    /// The length of the file, once `out` is flushed.
    pub offset: u64,
    line: Vec<u8>,
}

impl<W: Write> LineWriter<W> {
    pub fn new(out: W, offset: u64) -> Self {
        Self { out, offset, line: Vec::new() }
    }

    pub fn write(&mut self, entry: &JournalLine<'_>) -> io::Result<()> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, entry)?;
        self.line.extend(suffix(&self.line, self.offset).bytes());
        self.offset += self.line.len() as u64;
        self.out.write_all(&self.line)
    }
}

pub struct LineReader<R> {
    file: BufReader<R>,
    offset: u64,
    line: Vec<u8>,
    /// Reading has ended at a line that is incomplete or damaged.
    pub has_bad_line: bool,
}

impl<R: Read> LineReader<R> {
    pub fn new(file: R) -> Self {
        Self { file: BufReader::new(file), offset: 0, line: Vec::new(), has_bad_line: false }
    }

    fn read(&mut self) -> io::Result<Option<JournalLine<'static>>> {
        self.line.clear();
        if self.has_bad_line || self.file.read_until(b'\n', &mut self.line)? == 0 {
            return Ok(None);
        }
        let (json, end) = self.line.split_at(self.line.len().saturating_sub(SUFFIX_BYTES));
        let is_intact = end == suffix(json, self.offset).as_bytes();
        let entry = is_intact.then(|| serde_json::from_slice(json).ok()).flatten();
        self.offset += self.line.len() as u64;
        self.has_bad_line = entry.is_none();
        Ok(entry)
    }
}

impl<R: Read> Iterator for LineReader<R> {
    type Item = io::Result<JournalLine<'static>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
