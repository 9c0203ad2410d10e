//! `.gz` and `.zst` outputs. Each batch of records is one or more separate gzip members or zstd frames, so an interrupted
//! write damages only the last batch.

use std::borrow::Cow;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;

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

    /// Compresses the records as one member.
    pub fn compress(self, records: &[Cow<'_, [u8]>]) -> io::Result<Vec<u8>> {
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
