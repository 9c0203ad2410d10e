//! Makes rows of a table's records.

use xxhash_rust::xxh3::xxh3_64;

use super::Row;
use super::lines::stand_in;
use super::records::{Record, declared_separator};
use super::text::holds_several;
use super::value::{is_url, same_name, trim, unwrapped};
use crate::job::{MAX_LINE, Meta, MetaKeys};

pub struct Column {
    /// Unique in the table.
    pub name: String,
    /// As the header has it. Without one, only cells that hold something go into `meta`.
    pub heading: String,
    /// Whether it has a heading, or a value in the first rows.
    pub in_use: bool,
}

pub struct Table {
    pub separator: char,
    pub columns: Vec<Column>,
    pub url_column: usize,
    /// The header's last line, or 0.
    pub header_end: u64,
    /// How many cells a row has. It exceeds the columns if every row ends in a separator that the header lacks.
    pub width: usize,
}

impl Table {
    pub fn meta_keys(&self) -> MetaKeys {
        let known = self.others().filter(|(_, column)| column.in_use).map(|(_, column)| column.name.clone());
        // A column with no heading may show its first value further down.
        MetaKeys { known: known.collect(), open: self.others().any(|(_, column)| !column.in_use) }
    }

    pub fn row(&self, record: Record) -> Option<Row> {
        if record.text.len() > MAX_LINE {
            let bytes = record.text.as_bytes();
            return Some(Row::overlong(stand_in(bytes, bytes.len() as u64, xxh3_64(bytes))));
        }
        if record.unclosed_quote {
            return Some(Row::faulty(record.text, "a quote opens in this row and never closes: close or remove it"));
        }
        if self.is_no_data(&record) {
            return None;
        }
        if self.overflows(&record) {
            let (cells, columns, separator) = (record.cells.len(), self.columns.len(), self.separator);
            let fault =
                format!("the row has {cells} cells, not {columns}: put quotes around a cell that holds {separator:?}");
            return Some(Row::faulty(record.text, fault));
        }
        let url = unwrapped(record.cell(self.url_column)).to_owned();
        let mut row = match url.as_str() {
            "" => Row::faulty(url, "the row's URL cell is empty"),
            text if holds_several(text) => {
                Row::faulty(url, "the cell holds more than one value: give each URL its own row")
            }
            _ => Row::new(url, Meta::new()),
        };
        let mut cells = record.cells;
        for (index, column) in self.others() {
            let cell = cells.get_mut(index).map(std::mem::take).unwrap_or_default();
            if !cell.is_empty() || !column.heading.is_empty() {
                row.job.meta.insert(column.name.clone(), cell.into());
            }
        }
        Some(row)
    }

    fn others(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(|(index, _)| *index != self.url_column)
    }

    /// Empty rows, comments, and what joined files repeat. `#1001,https://…` is data.
    fn is_no_data(&self, record: &Record) -> bool {
        let is_comment = || {
            let shaped_like_a_row = self.url_column > 0 && record.cells.len() == self.width;
            trim(&record.text).starts_with('#') && !shaped_like_a_row && !is_url(record.cell(self.url_column))
        };
        let is_header =
            || self.columns.iter().enumerate().all(|(at, column)| same_name(record.cell(at), &column.heading));
        record.filled() == 0 || is_comment() || is_header() || declared_separator(&record.text).is_some()
    }

    /// Whether a separator inside a cell may have cut the URL. The surplus can be empty, if the row's last cell was.
    fn overflows(&self, record: &Record) -> bool {
        let may_be_cut = self.separator != '\t' && !record.cell(self.url_column + 1).is_empty();
        (self.columns.len()..record.cells.len()).any(|index| !record.cell(index).is_empty())
            || (record.cells.len() > self.width && may_be_cut)
    }
}
