//! Waiting jobs, on disk. A job's id is its offset. The file has no name, so it goes away even after a kill.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Item;
use crate::job::Job;
use crate::scheduler::JobId;

/// The newest jobs stay in memory, so a short list never touches the disk.
const TAIL: usize = 256 << 10;
/// Jobs are read this much at a time, since a neighbour is often wanted soon.
const BLOCK: u64 = 4096;
/// Domains advance through the list at their own pace, so many blocks are in use at once.
const BLOCKS: usize = 251;

#[derive(Clone, Default)]
struct Block {
    at: u64,
    bytes: Vec<u8>,
}

pub struct Spool {
    folder: PathBuf,
    file: Option<File>,
    written: u64,
    tail: Vec<u8>,
    blocks: Vec<Block>,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, written: 0, tail: Vec::new(), blocks: vec![Block::default(); BLOCKS] }
    }

    /// An entry is its length, then the URL, the source and the rest as JSON, each after its own length.
    pub fn push(&mut self, item: &Item) -> Result<JobId> {
        let Item { job, past, receipt } = item;
        let is_plain = job.meta.is_empty() && past.is_none() && receipt.is_none();
        let rest = if is_plain { Vec::new() } else { serde_json::to_vec(&(&job.meta, past, receipt))? };
        let parts = [job.url.as_bytes(), job.source.as_bytes(), &rest];
        let id = JobId(self.written + self.tail.len() as u64);
        self.tail.extend((parts.iter().map(|part| part.len() as u32 + 4).sum::<u32>() + 4).to_le_bytes());
        for part in parts {
            self.tail.extend((part.len() as u32).to_le_bytes());
            self.tail.extend_from_slice(part);
        }
        if self.tail.len() >= TAIL {
            self.write_tail().with_context(|| format!("cannot keep the waiting URLs in {}", self.folder.display()))?;
        }
        Ok(id)
    }

    fn write_tail(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        };
        file.seek(SeekFrom::Start(self.written))?;
        file.write_all(&self.tail)?;
        self.written += self.tail.len() as u64;
        self.tail.clear();
        Ok(())
    }

    /// The `len` bytes at `at`, which lie either in the file or in the tail.
    fn bytes(&mut self, at: u64, len: usize) -> io::Result<&[u8]> {
        let Some(file) = self.file.as_mut().filter(|_| at < self.written) else {
            return Ok(&self.tail[(at - self.written) as usize..][..len]);
        };
        let (start, end) = (at - at % BLOCK, at + len as u64);
        let block = &mut self.blocks[(at / BLOCK) as usize % BLOCKS];
        if block.at != start || end > start + block.bytes.len() as u64 {
            // The last job of a block runs over its edge.
            let read_to = end.max(start + BLOCK + BLOCK / 8).min(self.written);
            block.at = start;
            block.bytes.resize((read_to - start) as usize, 0);
            file.seek(SeekFrom::Start(start))?;
            file.read_exact(&mut block.bytes)?;
        }
        Ok(&block.bytes[(at - start) as usize..][..len])
    }

    pub fn get(&mut self, id: JobId) -> Result<Item> {
        let len = length(&mut self.bytes(id.0, 4)?)?;
        let mut entry = &self.bytes(id.0, len)?[4..];
        let mut part = || length(&mut entry).and_then(|len| entry.split_off(..len).context("the spool is damaged"));
        let (url, source, rest) = (String::from_utf8(part()?.into())?, String::from_utf8(part()?.into())?, part()?);
        let (meta, past, receipt) = if rest.is_empty() { Default::default() } else { serde_json::from_slice(rest)? };
        Ok(Item { job: Job { url, meta, source }, past, receipt })
    }
}

fn length(bytes: &mut &[u8]) -> Result<usize> {
    let mut number = [0; 4];
    bytes.read_exact(&mut number)?;
    Ok(u32::from_le_bytes(number) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_come_back_from_memory_and_from_disk() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::new(folder.path().into());
        let item = |n: usize| Item {
            job: Job {
                url: "é".repeat(n),
                source: n.to_string(),
                meta: (0..n % 3).map(|key| (key.to_string(), n.into())).collect(),
            },
            past: n.is_multiple_of(5).then(Box::default),
            receipt: n.is_multiple_of(7).then(|| "1-0".into()),
        };
        let ids: Vec<JobId> = (0..900).map(|n| spool.push(&item(n)).unwrap()).collect();
        assert!((0..900).rev().all(|n| spool.get(ids[n]).unwrap() == item(n)));
        assert!(spool.written > 0 && folder.path().read_dir().unwrap().next().is_none());
    }
}
