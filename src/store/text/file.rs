//! A regular file of records.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::output::Output;
use super::packer::Packer;
use super::recovery::{self, Repair};
use crate::store::completion::Rows;
use crate::store::destination::{Batching, Destination, EarlierState, Recovery, Resumable, Staged};
use crate::store::format::{Encoder, Layout, TextFormat};
use crate::store::journal::{Checkpoint, JournalState};

/// Records reach the file only at a commit, so commits are frequent. Each costs two syncs, so they are large too.
const MAX_DELAY: Duration = Duration::from_millis(10);
const BATCH_BYTES: usize = 4 << 20;
/// A compressed member needs more time to fill, but a page that led to others should not wait a whole second.
const MAX_COMPRESSED_DELAY: Duration = Duration::from_millis(200);
/// How much of the file's end the checkpoint after a recovery covers.
const CHECKED_TAIL: u64 = 4096;

pub struct TextFile {
    output: Output,
    packer: Packer,
    needs_journal: bool,
    /// The end of the file after the last commit.
    checkpoint: Checkpoint,
    repair: Repair,
}

impl TextFile {
    pub fn open(path: &Path, format: Arc<dyn TextFormat>, layout: &Layout) -> Result<Self> {
        Ok(Self {
            output: Output::open_locked(path)?,
            packer: Packer::new(format, path, layout),
            needs_journal: layout.needs_journal(),
            checkpoint: Checkpoint::default(),
            repair: Repair::None,
        })
    }

    fn last_record<'a>(&self, mut records: &'a [u8]) -> &'a [u8] {
        while let Some(len) = self.packer.format.record_len(records).filter(|&len| len < records.len()) {
            records = &records[len..];
        }
        records
    }
}

impl Destination for TextFile {
    fn encoder(&self) -> Arc<dyn Encoder> {
        self.packer.format.clone()
    }

    fn batching(&self) -> Batching {
        match self.packer.batching() {
            Batching { min_bytes: 0, may_block, .. } => {
                Batching { min_bytes: BATCH_BYTES, max_delay: MAX_DELAY, may_block }
            }
            compressed if self.needs_journal => Batching { max_delay: MAX_COMPRESSED_DELAY, ..compressed },
            compressed => compressed,
        }
    }

    fn stage<'a>(&mut self, rows: &[&'a Rows], is_last: bool) -> Result<Staged<'a>> {
        self.output.check_untouched()?;
        let pieces = self.packer.pack(rows, self.output.len() == 0, is_last)?;
        let mut checkpoint = self.checkpoint;
        if !pieces.is_empty() {
            let mut hasher = Xxh3Default::new();
            pieces.iter().for_each(|piece| hasher.update(piece));
            checkpoint.checksum = hasher.digest();
            checkpoint.checked_from = self.output.len();
            checkpoint.len = self.output.len() + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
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

impl Resumable for TextFile {
    fn is_empty(&self) -> bool {
        self.output.len() == 0
    }

    fn recover(&mut self, journal: Option<JournalState>, earlier: EarlierState) -> Result<Recovery> {
        let found = recovery::recover(&self.output, self.packer.format.clone(), journal, earlier, self.needs_journal)?;
        self.packer.format = found.format;
        self.repair = found.repair;
        Ok(Recovery { journal: found.journal, warnings: found.warnings })
    }

    fn repair(&mut self, recovered: Checkpoint) -> Result<Checkpoint> {
        match std::mem::replace(&mut self.repair, Repair::None) {
            Repair::None => {}
            Repair::Truncate(len) => self.output.truncate(len)?,
            Repair::AddLineBreak => self.output.append(&[self.packer.format.line_break().into()])?,
        }
        self.output.sync()?;
        let len = self.output.len();
        let checked_from = len.saturating_sub(CHECKED_TAIL);
        self.checkpoint =
            Checkpoint { len, checked_from, checksum: self.output.checksum(checked_from..len)?, ..recovered };
        Ok(self.checkpoint)
    }

    fn clear(&mut self) -> Result<()> {
        self.output.truncate(0)
    }
}
