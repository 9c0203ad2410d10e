//! Makes entries of the records of a table or a sheet.

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::entry::{Columns, ListEntry};
use super::lines::excerpt;
use super::markdown;
use super::options::Options;
use super::records::{Record, declared_separator};
use super::value::{UrlEvidence, is_url, same_name, strip_wrappers, trim, url_evidence, url_or_urls};
use crate::formula_guard::unguard;
use crate::job::Meta;

/// The columns that a CSV output has about the request itself. They are not passed on to the next run.
const RECORD_COLUMNS: [&str; 17] = [
    "url",
    "final_url",
    "status",
    "attempts",
    "elapsed_ms",
    "fetched_at",
    "content_type",
    "bytes",
    "item",
    "found_on",
    "depth",
    "change",
    "redirects",
    "headers",
    "body_path",
    "body",
    "body_base64",
];
/// What spreadsheets show for a formula that failed. Such a cell is data, although it starts like a comment.
const FORMULA_ERRORS: [&str; 8] = ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"];
pub const UNCOMPUTED: &str =
    "a formula has no saved result: open the workbook in a spreadsheet program and save it, or write values instead";

pub struct Column {
    /// Unique in the table.
    pub name: String,
    /// The name as the header has it. Without one, only cells that hold something go into `meta`.
    pub heading: String,
    /// Whether it has a heading, or a value in the first rows.
    pub in_use: bool,
}

/// Where things are in a table.
pub struct Layout {
    /// `None` for a workbook.
    pub separator: Option<char>,
    pub columns: Vec<Column>,
    /// `None` with `--url`.
    pub url_column: Option<usize>,
    /// The header's last line, or 0.
    pub header_end: u64,
    /// How many cells a row has. It exceeds the columns if every row ends in a separator that the header lacks.
    pub width: usize,
}

pub struct Table {
    layout: Layout,
    /// The columns that are copied to `meta`, and whether a template uses each.
    meta_columns: Vec<(usize, bool)>,
    max_length: usize,
    /// It is the CSV output of an earlier run, which put an apostrophe before cells that look like formulas.
    has_guarded_cells: bool,
}

impl Table {
    pub fn new(layout: Layout, options: &Options) -> Self {
        let has_column = |name: &str| layout.columns.iter().any(|column| column.name == name);
        let is_output = options.record_field().is_some()
            && has_column("final_url")
            && !options.url_column.as_deref().is_some_and(has_column);
        let meta_columns = (layout.columns.iter().enumerate())
            .filter(|(index, _)| Some(*index) != layout.url_column)
            .filter(|(_, column)| !(is_output && RECORD_COLUMNS.contains(&column.name.as_str())))
            .map(|(index, column)| (index, options.placeholders().any(|name| same_name(name, &column.name))));
        let has_guarded_cells = layout.separator.is_some()
            && (options.has_run_file || options.record_field().is_some() || has_column("final_url"));
        Self { meta_columns: meta_columns.collect(), layout, max_length: options.max_line(), has_guarded_cells }
    }

    /// With `--url`, the header is the first row that has every placeholder's name. Rows above it are titles.
    pub fn find_header<'r>(records: &'r [Record], options: &Options) -> Option<&'r Record> {
        let has =
            |record: &Record, name: &str| (0..record.cells.len()).any(|index| same_name(record.cell(index), name));
        records.iter().find(|record| options.placeholders().all(|name| has(record, name)))
    }

    pub fn header_end(&self) -> u64 {
        self.layout.header_end
    }

    pub fn columns(&self) -> Columns {
        let columns = || self.meta_columns.iter().map(|&(index, _)| &self.layout.columns[index]);
        let in_use = columns().filter(|column| column.in_use).map(|column| (column.name.clone(), Value::Null));
        // A column with no heading may show its first value further down.
        Columns { first_row: Some(in_use.collect()), open: columns().any(|column| !column.in_use), only_urls: false }
    }

    pub fn entry(&self, record: Record) -> Option<ListEntry> {
        if record.text.len() > self.max_length {
            let bytes = record.text.as_bytes();
            return Some(ListEntry::too_long(excerpt(bytes, bytes.len() as u64, xxh3_64(bytes))));
        }
        if record.unclosed_quote {
            let fault = "a quote opens in this row and never closes: close or remove it";
            return Some(ListEntry::unreadable(record.text, fault));
        }
        if self.joins_rows(&record) {
            let fault = format!(
                "quotes join lines {} to {} into one row, though they look like separate rows: remove the stray \
                 quotes, or use .xlsx or JSON if a cell does hold these lines",
                record.first_line, record.last_line
            );
            return Some(ListEntry::unreadable(record.text, fault));
        }
        let is_needed = |&at: &usize| self.layout.url_column == Some(at) || self.meta_columns.contains(&(at, true));
        if record.uncomputed.iter().any(|at| is_needed(at) && record.url(*at).is_empty()) {
            // The row's number keeps rows that hold nothing else from counting as duplicates.
            return Some(ListEntry::unreadable(
                trim(&format!("row {} {}", record.first_line, record.text)),
                UNCOMPUTED,
            ));
        }
        if record.filled_cells() == 0 || self.is_comment(&record) || self.repeats_header(&record) {
            return None;
        }
        if let Some(separator) = self.layout.separator.filter(|&separator| self.overflows(&record, separator)) {
            let cells = record.cells.len();
            let columns = self.layout.columns.len();
            let fault =
                format!("the row has {cells} cells, not {columns}: put quotes around a cell that holds {separator:?}");
            return Some(ListEntry::unreadable(record.text, fault));
        }
        let url = self.layout.url_column.map(|column| url_or_urls(strip_wrappers(record.url(column)).to_owned()));
        let mut cells = record.cells;
        let mut meta = Meta::new();
        for &(index, is_required) in &self.meta_columns {
            let column = &self.layout.columns[index];
            // The cells that a short row lacks count as empty, except where a template would send them.
            let cell = cells.get_mut(index).map(std::mem::take).or((!is_required).then(String::new));
            if let Some(cell) = cell.filter(|cell| !cell.is_empty() || !column.heading.is_empty()) {
                let value = if self.has_guarded_cells { unguard(&cell).into() } else { cell.into() };
                meta.insert(column.name.clone(), value);
            }
        }
        Some(ListEntry::new(url, meta))
    }

    /// Whether most of a record's lines are whole rows with a URL. Two stray quotes, such as ditto marks, are valid CSV.
    fn joins_rows(&self, record: &Record) -> bool {
        let Layout { separator: Some(separator), url_column: Some(url), columns, width, .. } = &self.layout else {
            return false;
        };
        let is_row = |line: &&str| {
            (columns.len().max(2)..=*width).contains(&line.split(*separator).count())
                && line.split(*separator).nth(*url).is_some_and(|cell| url_evidence(cell) >= UrlEvidence::Host)
        };
        let lines = || record.text.lines().filter(|line| !trim(line).is_empty());
        // The output of an earlier run has no stray quotes.
        let may_join = record.last_line > record.first_line && !self.has_guarded_cells;
        may_join && lines().filter(is_row).count() > (lines().count() / 2).max(1)
    }

    /// A row that begins with `#` is data if it has a URL, or as many cells as the others.
    fn is_comment(&self, record: &Record) -> bool {
        let Layout { url_column, width, .. } = &self.layout;
        let text = trim(&record.text);
        if !text.starts_with('#') {
            return markdown::is_decoration(text) && (url_column.is_some() || *width > 1);
        }
        let has_url = url_column.is_some_and(|column| is_url(record.url(column)));
        // Where the URL comes first, a `#` before it comments the row out.
        let is_whole_row = *url_column != Some(0) && record.cells.len() >= *width;
        !has_url && !is_whole_row && !FORMULA_ERRORS.contains(&record.cell(0))
    }

    /// Files that were joined repeat their header and their `sep=` line.
    fn repeats_header(&self, record: &Record) -> bool {
        let Layout { columns, url_column, .. } = &self.layout;
        let is_header = || columns.iter().enumerate().all(|(at, column)| same_name(record.cell(at), &column.heading));
        // In a single column of search terms, the heading's word may be one of the terms.
        (url_column.is_some() || columns.len() > 1) && is_header() || declared_separator(&record.text).is_some()
    }

    /// Whether an unquoted separator may have cut a cell. The extra cells can be empty, if the row's last cell was.
    fn overflows(&self, record: &Record, separator: char) -> bool {
        let Layout { columns, url_column, width, .. } = &self.layout;
        let url_may_be_cut = separator != '\t' && url_column.is_some_and(|url| !record.cell(url + 1).is_empty());
        (columns.len()..record.cells.len()).any(|index| !record.cell(index).is_empty())
            || (record.cells.len() > *width && url_may_be_cut)
    }
}
