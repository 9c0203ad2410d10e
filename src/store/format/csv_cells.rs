//! Writing and reading single CSV rows, with no cell that a spreadsheet would run as a formula.

use serde_json::Value;

use crate::formula_guard::guard;
use crate::text::value_text;

/// The most that a cell holds in Excel, which counts UTF-16 code units.
const MAX_CELL_CHARS: usize = 32_767;

/// A JSON value as the text of a cell.
pub fn of_value(value: &Value) -> String {
    guard(&value_text(value)).into_owned()
}

pub fn write_row(cells: impl IntoIterator<Item = impl AsRef<[u8]>>, out: &mut Vec<u8>) {
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).buffer_capacity(512).from_writer(out);
    writer.write_record(cells).expect("one row, written to memory");
    writer.flush().expect("written to memory");
}

/// The cells of `bytes`, if they are exactly one row.
pub fn read_row(bytes: &[u8]) -> Option<csv::ByteRecord> {
    let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).buffer_capacity(512).from_reader(bytes);
    let mut rows = reader.into_byte_records();
    rows.next()?.ok().filter(|_| rows.next().is_none())
}

/// How many cells of `row` are longer than Excel allows.
pub fn count_long(row: &[u8]) -> u64 {
    let is_long = |cell: &&[u8]| String::from_utf8_lossy(cell).encode_utf16().nth(MAX_CELL_CHARS).is_some();
    let cells = (row.len() > MAX_CELL_CHARS).then(|| read_row(row)).flatten();
    cells.map_or(0, |cells| cells.iter().filter(is_long).count() as u64)
}

/// The length of the first row, up to the first line break outside quotes.
pub fn row_len(bytes: &[u8]) -> Option<usize> {
    let mut is_quoted = false;
    for offset in memchr::memchr2_iter(b'"', b'\n', bytes) {
        if bytes[offset] == b'"' {
            is_quoted = !is_quoted;
        } else if !is_quoted {
            return Some(offset + 1);
        }
    }
    None
}
