//! `FILE.index`: where in the WARC file each reply is, so that opening it reads no body. It can always be rebuilt.
//!
//! It is a header and then an entry for each key of each reply, in the order of the WARC file. Each has 32 bytes.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{files, system};

const SIGNATURE: &[u8; 24] = b"scrape WARC index, v1\n\0\0";
const ENTRY_BYTES: u64 = 32;
/// The last eight bytes of the header hold this, unless a run that was adding replies has not closed the file.
const CLOSED: u64 = u64::MAX;

/// A hash of a request's method, URL and body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestKey(pub u64);

impl RequestKey {
    /// `url` is in its normal form, without credentials.
    pub fn new(method: &str, url: &str, body: &[u8]) -> Self {
        Self(xxh3_64_with_seed(body, xxh3_64_with_seed(url.as_bytes(), xxh3_64(method.as_bytes()))))
    }

    pub fn with(self, more: &[u8]) -> Self {
        Self(xxh3_64_with_seed(more, self.0))
    }
}

/// A reply's record in the WARC file.
#[derive(Clone, Copy)]
pub struct Place {
    pub key: RequestKey,
    pub start: u64,
    pub end: u64,
    /// See [`fingerprint`].
    pub fingerprint: u64,
}

impl Place {
    fn to_bytes(self) -> impl Iterator<Item = u8> {
        [self.key.0, self.start, self.end, self.fingerprint].into_iter().flat_map(u64::to_le_bytes)
    }

    fn read(file: &mut impl Read) -> Option<Self> {
        let mut words = [[0; 8]; 4];
        file.read_exact(words.as_flattened_mut()).ok()?;
        let [key, start, end, fingerprint] = words.map(u64::from_le_bytes);
        Some(Self { key: RequestKey(key), start, end, fingerprint })
    }

    fn is_in(&self, warc: &File) -> bool {
        fingerprint_at(warc, self.start, self.end).is_ok_and(|found| found == self.fingerprint)
    }
}

/// A hash of a record's last bytes, which in a gzip member are its checksum. It shows that the file is still the same.
pub fn fingerprint(record: &[u8]) -> u64 {
    xxh3_64(&record[record.len().saturating_sub(FINGERPRINT_BYTES)..])
}
const FINGERPRINT_BYTES: usize = 256;

pub fn fingerprint_at(warc: &File, start: u64, end: u64) -> io::Result<u64> {
    let mut tail = vec![0; (end - start).min(FINGERPRINT_BYTES as u64) as usize];
    system::read_from(warc, end - tail.len() as u64).read_exact(&mut tail)?;
    Ok(fingerprint(&tail))
}

pub struct Index {
    /// `None` if it cannot be written, is in use or is not ours. Every run then reads the rest of the WARC file itself.
    file: Option<File>,
    /// How much of the WARC file its entries cover, and how many they are.
    pub covered: u64,
    entries: u64,
    /// The WARC file's length when a run began to add to it, if that run was then interrupted.
    pub interrupted_from: Option<u64>,
    /// Entries that have not been written.
    pending: Vec<u8>,
}

impl Index {
    /// Passes each entry to `add`. If they turn out to describe another file than `warc`, `covered` is 0.
    pub fn open(path: &Path, warc: &File, mut add: impl FnMut(Place)) -> Self {
        let mut index = Self { file: None, covered: 0, entries: 0, interrupted_from: None, pending: Vec::new() };
        let writable = files::for_owner().read(true).write(true).create(true).truncate(false).open(path);
        let is_writable = writable.is_ok();
        let Ok(file) = writable.or_else(|_| File::open(path)) else { return index };
        let mut reader = BufReader::with_capacity(256 << 10, &file);
        let mut header = Vec::new();
        let _ = (&mut reader).take(ENTRY_BYTES).read_to_end(&mut header);
        match header.strip_prefix(SIGNATURE).and_then(|rest| rest.try_into().ok()).map(u64::from_le_bytes) {
            Some(began_at) => {
                let mut ends: Option<[Place; 2]> = None;
                // A crash can leave zeros or half an entry at the end.
                while let Some(place) =
                    Place::read(&mut reader).filter(|it| index.covered <= it.end && it.start < it.end)
                {
                    add(place);
                    ends = Some([ends.map_or(place, |[first, _]| first), place]);
                    index.covered = place.end;
                    index.entries += 1;
                }
                if ends.iter().flatten().all(|place| place.is_in(warc)) {
                    index.interrupted_from = Some(began_at).filter(|&len| len != CLOSED);
                } else {
                    index.covered = 0;
                    index.entries = 0;
                }
            }
            None if header.iter().all(|&byte| byte == 0) || SIGNATURE.starts_with(&header) => {}
            None => return index,
        }
        index.file = (is_writable && file.try_lock().is_ok()).then_some(file);
        index
    }

    pub fn add(&mut self, place: Place) {
        self.pending.extend(place.to_bytes());
    }

    /// Writes the new entries. Their records must be durable already.
    pub fn flush(&mut self) -> io::Result<()> {
        let pending = std::mem::take(&mut self.pending);
        let Some(file) = self.file.as_mut().filter(|_| !pending.is_empty()) else { return Ok(()) };
        file.seek(SeekFrom::Start((1 + self.entries) * ENTRY_BYTES))?;
        self.entries += pending.len() as u64 / ENTRY_BYTES;
        file.write_all(&pending)
    }

    /// Drops any entries that were not valid, and durably notes from which length on a run is adding to the WARC file.
    pub fn mark(&mut self, adding_from: Option<u64>) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        file.set_len((1 + self.entries) * ENTRY_BYTES)?;
        file.rewind()?;
        file.write_all(&[&SIGNATURE[..], &adding_from.unwrap_or(CLOSED).to_le_bytes()].concat())?;
        files::sync(file)
    }
}
