//! What a format provides.

use std::sync::Arc;

use anyhow::Result;

use super::record::Record;
use crate::job::{JobKey, Meta, Row};

/// Turns records into the bytes that their destination stages.
pub trait Encoder: Send + Sync {
    /// Called with a page's rows before they are encoded. A format with a header takes its columns from the first rows.
    fn prepare(&self, _rows: &[Row]) {}

    /// Appends one record to `out`.
    fn encode(&self, record: &Record<'_>, out: &mut Vec<u8>);

    /// How many cells of an encoded record are too long for a spreadsheet.
    fn count_long_cells(&self, _record: &[u8]) -> u64 {
        0
    }

    /// The key that a job's record gives when it is read back, given the key of the job's URL.
    fn key_of_job(&self, url: JobKey, meta: &Meta) -> JobKey {
        url.with_meta(meta)
    }
}

/// A format that has one record after another, and can read enough of them back to resume a run.
pub trait TextFormat: Encoder {
    fn has_header(&self) -> bool {
        false
    }

    /// What comes before the first record. It ends in a line break, as a record does.
    fn header(&self) -> Vec<u8> {
        Vec::new()
    }

    /// The format that adds records to a file with this header, or an error that says why none can.
    fn with_existing_header(self: Arc<Self>, header: &[u8]) -> Result<Arc<dyn TextFormat>>;

    fn line_break(&self) -> &'static [u8];

    /// Whether a file in this format could begin with these bytes.
    fn could_begin(&self, bytes: &[u8]) -> bool;

    /// The length of the first record in `bytes`, if all of it is there.
    fn record_len(&self, bytes: &[u8]) -> Option<usize>;

    fn read_record(&self, record: &[u8]) -> Reading;

    /// Says what the bytes after the last complete record are.
    fn read_tail(&self, bytes: &[u8]) -> Tail;
}

#[derive(Debug, PartialEq)]
pub enum Reading {
    /// A record, with its job's key unless the output relies on its journal for that.
    Record(Option<JobKey>),
    /// Not a record. It can stay where it is.
    Damaged,
    /// A misplaced quote makes it unclear where the records from here on begin and end.
    OpenQuote,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tail {
    /// The start of a record, or zeros from a power cut.
    Partial,
    /// A line that lacks only its line break.
    Unterminated,
    /// It may be either of the above.
    Uncertain,
    /// Complete records, hidden behind a quote that is never closed.
    OpenQuote,
}

/// `bytes` without the zeros that a power cut may have left at their end.
pub fn without_final_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// Whether `bytes` begin with `signature`, or with part of it that is followed by nothing or only by zeros.
pub fn starts_like(bytes: &[u8], signature: &[u8]) -> bool {
    let same = bytes.iter().zip(signature).take_while(|(one, other)| one == other).count();
    same == signature.len() || bytes[same..].iter().all(|&byte| byte == 0)
}
