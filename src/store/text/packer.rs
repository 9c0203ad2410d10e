//! Turns batches of records into the bytes of the output: it adds the header and compresses.

use std::borrow::Cow;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::compression::Compression;
use crate::store::completion::Rows;
use crate::store::destination::Batching;
use crate::store::format::{Layout, TextFormat};

/// Smaller members would compress badly.
const MIN_MEMBER_BYTES: usize = 1 << 20;
const MAX_MEMBER_DELAY: Duration = Duration::from_secs(1);

pub struct Packer {
    pub format: Arc<dyn TextFormat>,
    compression: Option<Compression>,
    /// The first rows decide the columns.
    header_waits_for_rows: bool,
}

impl Packer {
    pub fn new(format: Arc<dyn TextFormat>, path: &Path, layout: &Layout) -> Self {
        Self { format, compression: Compression::of(path), header_waits_for_rows: layout.has_open_fields }
    }

    pub fn batching(&self) -> Batching {
        let min_bytes = if self.compression.is_some() { MIN_MEMBER_BYTES } else { 0 };
        Batching { min_bytes, max_delay: MAX_MEMBER_DELAY, may_block: false }
    }

    /// The bytes for `rows`, after the header if the output `is_empty`. Without a header, a compressed file still gets
    /// an empty member, because tools refuse a file of no bytes.
    pub fn pack<'a>(&self, rows: &[&'a Rows], is_empty: bool, is_last: bool) -> io::Result<Vec<Cow<'a, [u8]>>> {
        let adds_header = is_empty && (is_last || !rows.is_empty() || !self.header_waits_for_rows);
        let header = adds_header.then(|| Cow::from(self.format.header()));
        let mut records: Vec<_> = header.into_iter().chain(rows.iter().map(|rows| Cow::from(&rows.bytes))).collect();
        match self.compression {
            Some(compression) if !records.is_empty() => return compress_in_parallel(compression, &records),
            _ => records.retain(|record| !record.is_empty()),
        }
        Ok(records)
    }
}

/// A batch is larger than one member only if the writer has fallen behind, and then each member gets its own thread.
fn compress_in_parallel(compression: Compression, records: &[Cow<'_, [u8]>]) -> io::Result<Vec<Cow<'static, [u8]>>> {
    let bytes: usize = records.iter().map(|record| record.len()).sum();
    let mut members = records.chunks(records.len().div_ceil((bytes / MIN_MEMBER_BYTES).max(1)).max(1));
    let first = members.next().unwrap_or_default();
    thread::scope(|scope| {
        let start = |member| thread::Builder::new().spawn_scoped(scope, move || compression.compress(member));
        let others: Vec<_> = members.map(start).collect::<io::Result<_>>()?;
        let others = others.into_iter().map(|thread| thread.join().expect("compression does not panic"));
        [compression.compress(first)].into_iter().chain(others).map(|member| member.map(Cow::from)).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_batch_becomes_several_members_in_order() {
        let records: Vec<Cow<[u8]>> = (0..7).map(|byte| vec![byte; MIN_MEMBER_BYTES / 2].into()).collect();
        let members = compress_in_parallel(Compression::Zstd, &records).unwrap();
        assert_eq!(members.len(), 3);
        assert!(zstd::decode_all(&*members.concat()).unwrap() == records.concat());
    }
}
