//! `.gz` and `.zst` outputs. Each batch of records is one or more separate gzip members or zstd frames, so an interrupted
//! write damages only the last batch.

use std::borrow::Cow;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::thread;

/// Smaller members would compress badly.
pub const MIN_MEMBER_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "gz" => Some(Self::Gzip),
            "zst" => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn signature(self) -> &'static [u8] {
        match self {
            Self::Gzip => b"\x1f\x8b",
            Self::Zstd => b"\x28\xb5\x2f\xfd",
        }
    }

    /// A batch is larger than one member only if the writer has fallen behind, and then each member gets its own thread.
    pub fn compress_in_parallel(self, records: &[Cow<'_, [u8]>]) -> io::Result<Vec<Cow<'static, [u8]>>> {
        let bytes: usize = records.iter().map(|record| record.len()).sum();
        let mut members = records.chunks(records.len().div_ceil((bytes / MIN_MEMBER_BYTES).max(1)).max(1));
        let first = members.next().unwrap_or_default();
        thread::scope(|scope| {
            let start = |member| thread::Builder::new().spawn_scoped(scope, move || self.compress(member));
            let others: Vec<_> = members.map(start).collect::<io::Result<_>>()?;
            let others = others.into_iter().map(|thread| thread.join().expect("compression does not panic"));
            [self.compress(first)].into_iter().chain(others).map(|member| member.map(Cow::from)).collect()
        })
    }

    /// Compresses the records as one member.
    fn compress(self, records: &[Cow<'_, [u8]>]) -> io::Result<Vec<u8>> {
        let fill = |encoder: &mut dyn Write| records.iter().try_for_each(|record| encoder.write_all(record));
        match self {
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(4));
                fill(&mut encoder)?;
                encoder.finish()
            }
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), 0)?;
                encoder.include_checksum(true)?;
                fill(&mut encoder)?;
                encoder.finish()
            }
        }
    }

    /// Reads one member, and no further.
    pub fn next_member<'a>(self, file: &'a mut impl BufRead) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::GzDecoder::new(file)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(file)?.single_frame()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_batch_becomes_several_members_in_order() {
        let records: Vec<Cow<[u8]>> = (0..7).map(|byte| vec![byte; MIN_MEMBER_BYTES / 2].into()).collect();
        let members = Compression::Zstd.compress_in_parallel(&records).unwrap();
        assert_eq!(members.len(), 3);
        assert!(zstd::decode_all(&*members.concat()).unwrap() == records.concat());
    }
}
