//! Rows of typed cells, as the workers hand them to the writer's thread. These bytes are never stored.
//!
//! A row is its shape and then its cells. The shape names the table, and the columns that the layout does not fix: the keys
//! of `meta`, and the members of a JSON item. Rows of one shape share an `INSERT` statement.

use std::io::Write;

use jiff::fmt::temporal::DateTimePrinter;
use serde_json::Value;

use super::columns::{ColumnKey, Source};
use crate::store::format::{Encoder, Layout, Record};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Real(f64),
    Text(&'a [u8]),
    /// A list, an object, or a number whose digits neither kind of number would keep.
    Json(&'a [u8]),
}

const NULL: u8 = 0;
const BOOLEAN: u8 = 1;
const INTEGER: u8 = 2;
const REAL: u8 = 3;
const TEXT: u8 = 4;
const JSON: u8 = 5;

impl Cell<'_> {
    pub fn to_json(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Boolean(value) => value.into(),
            Self::Integer(value) => value.into(),
            Self::Real(value) => value.into(),
            Self::Text(text) => String::from_utf8_lossy(text).into(),
            Self::Json(json) => serde_json::from_slice(json).unwrap_or_else(|_| Self::Text(json).to_json()),
        }
    }
}

pub struct TableLayout {
    pub name: String,
    pub layout: Layout,
    /// The columns that every row has a cell for, in the order of those cells.
    pub fixed: Vec<ColumnKey>,
}

pub struct CellEncoder {
    pub tables: Vec<TableLayout>,
}

impl CellEncoder {
    pub fn new(layout: &Layout) -> Self {
        let table = |name: &str, layout: &Layout| {
            let fixed = ColumnKey::all_of(layout).into_iter().filter(|key| key.0 != Source::Meta).collect();
            TableLayout { name: name.into(), layout: layout.clone(), fixed }
        };
        let of_steps = layout.steps.iter().map(|(name, layout)| table(name, layout));
        Self { tables: of_steps.chain(layout.steps.is_empty().then(|| table("results", layout))).collect() }
    }

    /// The table of a row with this shape, and the keys of the cells that follow its fixed ones.
    pub fn read_shape(&self, shape: &[u8]) -> (&TableLayout, Vec<ColumnKey>) {
        let mut reader = Reader(shape);
        let table = &self.tables[u32::from_le_bytes(reader.array()) as usize];
        let mut keys = Vec::new();
        while !reader.is_empty() {
            let source = if reader.array() == [Source::Meta as u8] { Source::Meta } else { Source::Field };
            keys.push(ColumnKey(source, String::from_utf8_lossy(reader.bytes()).into_owned()));
        }
        (table, keys)
    }
}

impl Encoder for CellEncoder {
    fn encode(&self, record: &Record<'_>, out: &mut Vec<u8>) {
        let index = self.tables.iter().position(|table| table.name == record.step).unwrap_or_default();
        let TableLayout { layout, fixed, .. } = &self.tables[index];
        let meta = record.job.meta.iter().map(|(key, value)| (Source::Meta, key, value));
        let members = record.fields.iter().filter(|(name, _)| !layout.fields.contains(name));
        let others = meta.chain(members.map(|(name, value)| (Source::Field, name, value)));
        let others = others.filter(|_| layout.columns.is_empty());
        with_len(out, |out| {
            out.extend((index as u32).to_le_bytes());
            for (source, key, _) in others.clone() {
                out.push(source as u8);
                with_len(out, |out| out.extend_from_slice(key.as_bytes()));
            }
        });
        for ColumnKey(source, name) in fixed {
            match source {
                Source::Record => write_own_field(record, name, out),
                Source::Chosen => write_value(&record.column(name), out),
                Source::Field | Source::Meta => write_value(record.fields.get(name).unwrap_or(&Value::Null), out),
            }
        }
        others.for_each(|(_, _, value)| write_value(value, out));
    }
}

/// The fields that every row has are written without making a JSON value of each, which would double the time.
fn write_own_field(record: &Record<'_>, name: &str, out: &mut Vec<u8>) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    match name {
        "url" => write_text(Some(&record.job.url), out),
        "final_url" => write_text(Some(record.final_url), out),
        "content_type" => write_text(record.content_type, out),
        "body" => write_text(record.text, out),
        "status" => write_integer(record.status.into(), out),
        "attempts" => write_integer(record.attempts.into(), out),
        "elapsed_ms" => write_integer(record.elapsed_ms as i64, out),
        "bytes" => write_integer(record.bytes as i64, out),
        "fetched_at" => {
            out.push(TEXT);
            with_len(out, |out| PRINTER.print_timestamp(&record.fetched_at, out).expect("written to memory"));
        }
        _ => write_value(&record.own_field(name), out),
    }
}

fn write_value(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(NULL),
        Value::Bool(value) => out.extend([BOOLEAN, u8::from(*value)]),
        Value::String(text) => write_text(Some(text), out),
        Value::Number(number) if let Some(integer) = number.as_i64() => write_integer(integer, out),
        Value::Number(number) if let Some(real) = exact_real(number.as_str()) => {
            out.push(REAL);
            out.extend(real.to_le_bytes());
        }
        other => {
            out.push(JSON);
            with_len(out, |out| write!(out, "{other}").expect("written to memory"));
        }
    }
}

/// A number with a fraction or an exponent, if a double gives the same digits back.
fn exact_real(text: &str) -> Option<f64> {
    let real: f64 = text.parse().ok().filter(|_| text.contains(['.', 'e', 'E']))?;
    if text.len() <= 15 && real.is_normal() {
        return Some(real);
    }
    let digits = significant_digits(text);
    let is_kept = || real.is_normal() && significant_digits(&format!("{real:.0$e}", digits.len() - 1)) == digits;
    (digits.is_empty() || (digits.len() <= 17 && is_kept())).then_some(real)
}

pub fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').into()
}

fn write_integer(integer: i64, out: &mut Vec<u8>) {
    out.push(INTEGER);
    out.extend(integer.to_le_bytes());
}

fn write_text(text: Option<&str>, out: &mut Vec<u8>) {
    let Some(text) = text else { return out.push(NULL) };
    out.push(TEXT);
    with_len(out, |out| out.extend_from_slice(text.as_bytes()));
}

/// Puts the length of what `write` appends in front of it.
fn with_len(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend([0; 4]);
    let start = out.len();
    write(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

/// Reads what a [`CellEncoder`] wrote.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A shape, a key or a text.
    pub fn bytes(&mut self) -> &'a [u8] {
        let len = u32::from_le_bytes(self.array()) as usize;
        self.0.split_off(..len).expect("the encoder wrote it")
    }

    pub fn cell(&mut self) -> Cell<'a> {
        match self.array() {
            [NULL] => Cell::Null,
            [BOOLEAN] => Cell::Boolean(self.array() == [1]),
            [INTEGER] => Cell::Integer(i64::from_le_bytes(self.array())),
            [REAL] => Cell::Real(f64::from_le_bytes(self.array())),
            [TEXT] => Cell::Text(self.bytes()),
            _ => Cell::Json(self.bytes()),
        }
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        let (first, rest) = self.0.split_first_chunk().expect("the encoder wrote it");
        self.0 = rest;
        *first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_text_only_if_it_would_lose_digits() {
        let check = |json: &str, want: Cell<'_>| {
            let mut bytes = Vec::new();
            write_value(&serde_json::from_str(json).unwrap(), &mut bytes);
            assert_eq!(Reader(&bytes).cell(), want, "{json}");
        };
        check("-9223372036854775808", Cell::Integer(i64::MIN));
        for json in ["1.50", "0.0", "1e3", "0.30000000000000004", "40.714224000000002", "1.500000000000000000000"] {
            check(json, Cell::Real(json.parse().unwrap()));
        }
        for json in ["9223372036854775808", "9007199254740993.0", "0.1234567890123456789", "1e-999", "[1]"] {
            check(json, Cell::Json(json.as_bytes()));
        }
    }
}
