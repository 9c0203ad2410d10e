//! Writing and reading single CSV rows, with no cell that a spreadsheet would run as a formula.

use std::borrow::Cow;

use serde_json::Value;

/// The most that a cell holds in Excel, which counts UTF-16 code units.
const MAX_CELL_CHARS: usize = 32_767;

/// A JSON value as the text of a cell.
pub fn of_value(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => as_text(text).into_owned(),
        other => as_text(&other.to_string()).into_owned(),
    }
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula. A signed number stays as it is.
pub fn as_text(cell: &str) -> Cow<'_, str> {
    let start = cell.trim_start_matches([' ', '\0']);
    let digits = start.trim_start_matches(['-', '+']);
    let is_number = start.len() - digits.len() == 1
        && digits.contains(|c: char| c.is_ascii_digit())
        && (digits.chars().all(|c| c.is_ascii_digit() || ".,".contains(c)) || start.parse::<f64>().is_ok());
    let is_formula = start.starts_with(['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠']) && !is_number;
    if is_formula { format!("'{cell}").into() } else { cell.into() }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_stay_text_and_numbers_stay_numbers() {
        for formula in ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", " =1", "-inf", "--1"] {
            assert_eq!(as_text(formula), format!("'{formula}"));
        }
        for plain in ["-3.5", "+1e-3", "-1.234,50", "007", "a=b", ""] {
            assert_eq!(as_text(plain), plain);
        }
    }
}
