//! A file or a stream of records. It adds the header, and compresses.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::compression::MIN_MEMBER_BYTES;
use super::output::Output;
use super::recovery::{self, Repair};
use crate::store::completion::Rows;
use crate::store::destination::{Batching, Destination, Recovery, Resumable, Staged};
use crate::store::format::{Encoder, Layout, TextFormat};
use crate::store::journal::{Checkpoint, JournalState};
use crate::store::run_file::State;
use crate::text::printable;

/// Records reach the file only at a commit, so commits are frequent. Each costs two syncs, so they are large too.
const MAX_DELAY: Duration = Duration::from_millis(10);
const BATCH_BYTES: usize = 4 << 20;
/// A compressed member needs more time to fill, but a page that led to others should not wait a whole second.
const MAX_MEMBER_DELAY: Duration = Duration::from_secs(1);
const MAX_MEMBER_DELAY_WITH_JOURNAL: Duration = Duration::from_millis(200);
/// How much of the file's end the checkpoint after a recovery covers.
const CHECKED_TAIL: u64 = 4096;

pub struct TextDestination {
    output: Output,
    format: Arc<dyn TextFormat>,
    /// The first rows decide the columns.
    header_waits_for_rows: bool,
    needs_journal: bool,
    /// The end of the file after the last commit.
    checkpoint: Checkpoint,
    repair: Repair,
}

impl TextDestination {
    pub fn new(format: Arc<dyn TextFormat>, output: Output, layout: &Layout) -> Self {
        Self {
            output,
            format,
            header_waits_for_rows: layout.has_open_fields,
            needs_journal: layout.needs_journal(),
            checkpoint: Checkpoint::default(),
            repair: Repair::None,
        }
    }

    /// The bytes for `rows`, after the header if the output is empty. Without a header, a compressed file still gets
    /// an empty member, because tools refuse a file of no bytes.
    fn pack<'a>(&self, rows: &[&'a Rows], is_last: bool) -> io::Result<Vec<Cow<'a, [u8]>>> {
        let adds_header = self.output.len == 0 && (is_last || !rows.is_empty() || !self.header_waits_for_rows);
        let header = adds_header.then(|| Cow::from(self.format.header()));
        let mut records: Vec<_> = header.into_iter().chain(rows.iter().map(|rows| Cow::from(&rows.bytes))).collect();
        match self.output.compression {
            Some(compression) if !records.is_empty() => return compression.compress_in_parallel(&records),
            _ => records.retain(|record| !record.is_empty()),
        }
        Ok(records)
    }

    fn last_record<'a>(&self, mut records: &'a [u8]) -> &'a [u8] {
        while let Some(len) = self.format.record_len(records).filter(|&len| len < records.len()) {
            records = &records[len..];
        }
        records
    }
}

impl Destination for TextDestination {
    fn encoder(&self) -> Arc<dyn Encoder> {
        self.format.clone()
    }

    fn batching(&self) -> Batching {
        let is_file = !self.output.is_stream;
        let (min_bytes, max_delay) = match self.output.compression {
            None if is_file => (BATCH_BYTES, MAX_DELAY),
            None => (0, Duration::ZERO),
            Some(_) if is_file && self.needs_journal => (MIN_MEMBER_BYTES, MAX_MEMBER_DELAY_WITH_JOURNAL),
            Some(_) => (MIN_MEMBER_BYTES, MAX_MEMBER_DELAY),
        };
        Batching { min_bytes, max_delay, may_block: self.output.may_block() }
    }

    fn stage<'a>(&mut self, rows: &[&'a Rows], is_last: bool) -> Result<Staged<'a>> {
        self.output.check_untouched()?;
        let mut pieces = self.pack(rows, is_last)?;
        if self.output.is_terminal {
            pieces.iter_mut().for_each(|piece| *piece = for_terminal(piece).into_bytes().into());
        }
        let mut checkpoint = self.checkpoint;
        if self.output.is_stream {
            return Ok(Staged { checkpoint, pieces });
        }
        if !pieces.is_empty() {
            let mut hasher = Xxh3Default::new();
            pieces.iter().for_each(|piece| hasher.update(piece));
            checkpoint.checksum = hasher.digest();
            checkpoint.checked_from = self.output.len;
            checkpoint.len = self.output.len + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
        }
        if let Some(last) = rows.last() {
            checkpoint.rows += rows.iter().map(|rows| rows.count).sum::<u64>();
            checkpoint.last_row = xxh3_64(self.last_record(&last.bytes));
        }
        Ok(Staged { checkpoint, pieces })
    }

    fn apply(&mut self, staged: Staged<'_>) -> Result<()> {
        self.checkpoint = staged.checkpoint;
        self.output.append(&staged.pieces)
    }

    fn sync(&mut self) -> Result<()> {
        self.output.sync()?;
        self.output.check_untouched()
    }
}

impl Resumable for TextDestination {
    fn is_empty(&self) -> bool {
        self.output.len == 0
    }

    fn recover(&mut self, journal: Option<JournalState>, earlier: Option<State>) -> Result<Recovery> {
        let found = recovery::recover(&self.output, self.format.clone(), journal, earlier, self.needs_journal)?;
        self.format = found.format;
        self.repair = found.repair;
        Ok(Recovery { journal: found.journal, warnings: found.warnings })
    }

    fn repair(&mut self, recovered: Checkpoint) -> Result<Checkpoint> {
        match std::mem::replace(&mut self.repair, Repair::None) {
            Repair::None => {}
            Repair::Truncate(len) => self.output.truncate(len)?,
            Repair::AddLineBreak => self.output.append(&[self.format.line_break().into()])?,
        }
        self.output.sync()?;
        let len = self.output.len;
        let checked_from = len.saturating_sub(CHECKED_TAIL);
        self.checkpoint =
            Checkpoint { len, checked_from, checksum: self.output.checksum(checked_from..len)?, ..recovered };
        Ok(self.checkpoint)
    }

    fn clear(&mut self) -> Result<()> {
        self.output.truncate(0)
    }
}

/// A terminal would obey a page's control characters, so all but the line breaks are shown as escapes.
fn for_terminal(records: &[u8]) -> String {
    let text = String::from_utf8_lossy(records);
    text.trim_start_matches('\u{feff}').lines().map(|line| format!("{}\n", printable(line))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_no_control_character_but_line_breaks() {
        let shown = for_terminal("a,\"\x1b[2J\rb\u{9b}\u{202e}\"\r\nc\r\n".as_bytes());
        assert_eq!(shown.matches(|c: char| c.is_control() || c == '\u{202e}').collect::<String>(), "\n\n", "{shown}");
    }
}
