//! The frontier: every job that is waiting, kept on disk so that it costs almost no memory.
//!
//! It is a log of entries, and a job's id is its entry's offset. The log is cut into blocks, and a block's place in the
//! file is reused once all of its jobs have been taken. The file has no name, so it disappears even after a kill; the
//! input and the journal are what a resume rebuilds it from.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::scheduler::JobId;

/// The unit in which disk space is used and freed.
const BLOCK: u64 = 32 << 10;
/// The newest entries stay in memory, so a short list never touches the disk.
const MAX_TAIL: usize = 8 * BLOCK as usize;
/// The unit in which the file is read and cached.
const PAGE: u64 = 4 << 10;
/// Domains advance through the list at different speeds, so many pages are in use at once.
const CACHED_PAGES: usize = 251;
const LENGTH_BYTES: usize = size_of::<u32>();

#[derive(Default)]
struct Block {
    /// How many entries that have not been taken lie wholly or partly in it.
    entries: u32,
    /// Its position in the file, counted in blocks. It has no meaning while the block is in the tail.
    slot: u32,
}

#[derive(Default)]
pub struct Frontier {
    folder: PathBuf,
    file: Option<File>,
    /// The blocks that still have entries, by their number in the log.
    blocks: HashMap<u64, Block>,
    /// The file's length in blocks, and which of those are unused.
    slots: u32,
    free_slots: BTreeSet<u32>,
    /// The end of the log, which begins at `tail_start` and is not in the file.
    tail: Vec<u8>,
    tail_start: u64,
    /// Each page's number in the log, and its bytes.
    cache: Vec<(u64, Vec<u8>)>,
}

impl Frontier {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, cache: vec![(u64::MAX, Vec::new()); CACHED_PAGES], ..Self::default() }
    }

    /// The id that the next entry will get. Ids only rise.
    pub fn next_id(&self) -> JobId {
        JobId(self.tail_start + self.tail.len() as u64)
    }

    /// The disk space that waiting jobs take.
    pub fn disk_bytes(&self) -> u64 {
        self.blocks.len() as u64 * BLOCK
    }

    /// Adds the entry that `encode` appends to the buffer it is given.
    pub fn push(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> Result<JobId> {
        let id = self.next_id();
        let start = self.tail.len();
        self.tail.extend([0; LENGTH_BYTES]);
        encode(&mut self.tail);
        let len = self.tail.len() - start - LENGTH_BYTES;
        self.tail[start..][..LENGTH_BYTES].copy_from_slice(&u32::try_from(len)?.to_le_bytes());
        for block in blocks_of(id, len) {
            self.blocks.entry(block).or_default().entries += 1;
        }
        if self.tail.len() >= MAX_TAIL {
            self.write_tail().with_context(|| self.cannot_use())?;
        }
        Ok(id)
    }

    /// Reads an entry without removing it.
    pub fn peek(&mut self, id: JobId) -> Result<Vec<u8>> {
        let mut len = [0; LENGTH_BYTES];
        self.read(id.0, &mut len).with_context(|| self.cannot_use())?;
        let mut entry = vec![0; u32::from_le_bytes(len) as usize];
        self.read(id.0 + LENGTH_BYTES as u64, &mut entry).with_context(|| self.cannot_use())?;
        Ok(entry)
    }

    /// Reads an entry and removes it. Each entry may be taken only once.
    pub fn take(&mut self, id: JobId) -> Result<Vec<u8>> {
        let entry = self.peek(id)?;
        for number in blocks_of(id, entry.len()) {
            let block = self.blocks.get_mut(&number).context("a waiting job was taken twice")?;
            block.entries -= 1;
            if block.entries == 0 {
                self.free(number).with_context(|| self.cannot_use())?;
            }
        }
        Ok(entry)
    }

    fn free(&mut self, number: u64) -> io::Result<()> {
        let Some(block) = self.blocks.remove(&number).filter(|_| number * BLOCK < self.tail_start) else {
            return Ok(());
        };
        self.free_slots.insert(block.slot);
        let slots_before = self.slots;
        while self.slots > 0 && self.free_slots.remove(&(self.slots - 1)) {
            self.slots -= 1;
        }
        match &self.file {
            Some(file) if self.slots < slots_before => file.set_len(u64::from(self.slots) * BLOCK),
            _ => Ok(()),
        }
    }

    /// Moves the tail's complete blocks to the file, skipping those whose entries have all been taken.
    fn write_tail(&mut self) -> io::Result<()> {
        let complete = self.tail.chunks_exact(BLOCK as usize);
        let len = self.tail.len() - complete.remainder().len();
        for (bytes, number) in complete.zip(self.tail_start / BLOCK..) {
            let Some(block) = self.blocks.get_mut(&number) else { continue };
            block.slot = self.free_slots.pop_first().unwrap_or(self.slots);
            self.slots = self.slots.max(block.slot + 1);
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(&self.folder)?),
            };
            file.seek(SeekFrom::Start(u64::from(block.slot) * BLOCK))?;
            file.write_all(bytes)?;
        }
        self.tail.drain(..len);
        self.tail.shrink_to(2 * MAX_TAIL);
        self.tail_start += len as u64;
        Ok(())
    }

    fn read(&mut self, mut offset: u64, mut out: &mut [u8]) -> io::Result<()> {
        while !out.is_empty() {
            let bytes = match offset.checked_sub(self.tail_start) {
                Some(in_tail) => &self.tail[in_tail as usize..],
                None => &self.page(offset / PAGE)?[(offset % PAGE) as usize..],
            };
            offset += out.write(bytes)? as u64;
        }
        Ok(())
    }

    fn page(&mut self, number: u64) -> io::Result<&[u8]> {
        let (cached, bytes) = &mut self.cache[number as usize % CACHED_PAGES];
        if *cached != number {
            let offset = number * PAGE;
            let (Some(file), Some(block)) = (&mut self.file, self.blocks.get(&(offset / BLOCK))) else {
                return Err(io::Error::other("a waiting job is missing"));
            };
            bytes.resize(PAGE as usize, 0);
            file.seek(SeekFrom::Start(u64::from(block.slot) * BLOCK + offset % BLOCK))?;
            file.read_exact(bytes)?;
            *cached = number;
        }
        Ok(bytes)
    }

    fn cannot_use(&self) -> String {
        format!("cannot keep the waiting URLs in {}", self.folder.display())
    }
}

/// The blocks that hold the entry at `id`, whose content has `len` bytes.
fn blocks_of(id: JobId, len: usize) -> RangeInclusive<u64> {
    id.0 / BLOCK..=(id.0 + (LENGTH_BYTES + len) as u64 - 1) / BLOCK
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use rand::prelude::*;

    use super::*;

    fn file_len(frontier: &Frontier) -> u64 {
        frontier.file.as_ref().unwrap().metadata().unwrap().len()
    }

    #[test]
    fn entries_of_any_size_come_back_in_any_order_and_leave_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut rng = StdRng::seed_from_u64(1);
        let mut frontier = Frontier::new(folder.path().into());
        let mut waiting = Vec::new();
        for n in 0..3000u32 {
            let entry = n.to_le_bytes().repeat(if n % 200 == 0 { 30_000 } else { rng.random_range(0..200) });
            waiting.push((frontier.push(|out| out.extend(&entry)).unwrap(), entry));
            while !waiting.is_empty() && (n == 2999 || rng.random_bool(0.4)) {
                let (id, entry) = waiting.swap_remove(rng.random_range(0..waiting.len()));
                assert_eq!(frontier.take(id).unwrap(), entry);
            }
        }
        assert_eq!((frontier.disk_bytes(), file_len(&frontier)), (0, 0));
        assert!(folder.path().read_dir().unwrap().next().is_none());
    }

    #[test]
    fn an_endless_feed_reuses_its_space_even_behind_a_job_that_waits() {
        let folder = tempfile::tempdir().unwrap();
        let mut frontier = Frontier::new(folder.path().into());
        let mut waiting = VecDeque::new();
        let stuck = frontier.push(|out| out.push(7)).unwrap();
        for _ in 0..20_000 {
            waiting.push_back(frontier.push(|out| out.extend([1; 1000])).unwrap());
            if waiting.len() > 1000 {
                frontier.take(waiting.pop_front().unwrap()).unwrap();
            }
        }
        assert!(file_len(&frontier) < 2 << 20);
        assert_eq!(frontier.take(stuck).unwrap(), [7]);
    }
}
