//! Turns batches of records into the bytes of the output: it adds the header and compresses.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::compression::Compression;
use super::format::Format;
use super::output::Output;
use super::sink::{Batching, Completion};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Smaller members would compress badly.
const MIN_MEMBER_BYTES: usize = 1 << 20;

pub struct Packer {
    pub format: Arc<dyn Format>,
    compression: Option<Compression>,
    needs_header: bool,
}

impl Packer {
    pub fn new(format: Arc<dyn Format>, output: &Output) -> Self {
        Self { format, compression: Compression::of(output.path()), needs_header: output.len() == 0 }
    }

    pub fn batching(&self) -> Batching {
        let min_bytes = if self.compression.is_some() { MIN_MEMBER_BYTES } else { 0 };
        Batching { min_bytes, commit_interval: COMMIT_INTERVAL, may_block: false }
    }

    pub fn pack<'a>(&mut self, batch: &'a [Completion]) -> io::Result<Vec<Cow<'a, [u8]>>> {
        let rows = batch.iter().filter_map(Completion::rows).filter(|rows| rows.count > 0);
        let records: Vec<_> = rows.map(|rows| Cow::from(&rows.bytes)).collect();
        if records.is_empty() { Ok(records) } else { self.with_header(records) }
    }

    /// The header alone, if it has not been written. Without a header, a compressed file still gets an empty member,
    /// because tools refuse a file of no bytes.
    pub fn pack_header(&mut self) -> io::Result<Vec<Cow<'static, [u8]>>> {
        if self.needs_header { self.with_header(Vec::new()) } else { Ok(Vec::new()) }
    }

    fn with_header<'a>(&mut self, mut records: Vec<Cow<'a, [u8]>>) -> io::Result<Vec<Cow<'a, [u8]>>> {
        if std::mem::take(&mut self.needs_header) {
            records.insert(0, self.format.header().into());
        }
        match self.compression {
            Some(compression) => compress_in_parallel(compression, &records),
            None => Ok(records),
        }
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
