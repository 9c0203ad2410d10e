//! Turns batches of records into the bytes of the output: it adds the header and compresses.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;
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
            Some(compression) => Ok(vec![compression.compress(&records)?.into()]),
            None => Ok(records),
        }
    }
}
