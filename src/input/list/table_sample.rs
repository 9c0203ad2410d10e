//! Finds the header and the URL column in the first rows of a table.

use anyhow::{Context, Result, bail, ensure};

use super::markdown;
use super::options::Options;
use super::records::Record;
use super::table::{Column, Layout, Table};
use super::value::{
    UrlEvidence, could_be_name, is_url, is_url_column_name, quoted_list, same_name, trim, url_evidence,
};
use crate::column_names::ColumnNames;
use crate::text::{safe_excerpt, shell_word};

/// In order of preference: the earlier ones are rarer in URLs and in prose.
pub const SEPARATORS: [char; 4] = ['\t', ';', ',', '|'];
/// Every row gets a key for each column, however short the row is.
pub const MAX_COLUMNS: usize = 1000;
pub const TOO_MANY_COLUMNS: &str = "it has more than 1,000 columns: remove those that are not needed in the records";

pub struct TableSample {
    /// `None` for a workbook.
    separator: Option<char>,
    /// The first rows, without empty ones and comments.
    records: Vec<Record>,
    /// The header's index in `records`.
    header: Option<usize>,
    /// The header has `url`, or the name from `--url-column`, so the cells need not show which column is meant.
    pub has_url_heading: bool,
    /// The columns that may hold the URLs.
    candidates: Vec<usize>,
}

/// Whether a line says nothing about a list's format. `#,url` and `#1001,https://…` may belong to a table.
pub fn is_comment(line: &str) -> bool {
    let line = trim(line);
    let is_remark = |rest: &str| {
        rest.starts_with([' ', '#']) || !rest.contains(SEPARATORS) || url_evidence(rest) >= UrlEvidence::Host
    };
    line.strip_prefix('#').is_some_and(is_remark) || line.starts_with("// ") || markdown::is_decoration(line)
}

impl TableSample {
    pub fn new(records: Vec<Record>, separator: Option<char>, options: &Options) -> Self {
        let mut sample = Self { separator, records, header: None, has_url_heading: false, candidates: Vec::new() };
        if let Some((header, columns)) = options.url_column_names().iter().find_map(|name| sample.header_with(name)) {
            sample.header = Some(header);
            sample.candidates = columns;
            sample.has_url_heading = true;
        } else {
            sample.candidates = sample.url_columns();
            sample.header = sample.candidates.first().and_then(|&column| sample.header_over(column));
        }
        sample
    }

    /// A table for `--url`, which has no URL column. `records` is not empty.
    pub fn for_template(records: Vec<Record>, separator: Option<char>, options: &Options) -> Self {
        // If a placeholder is mistyped, the error lists the columns of the first row that is not a title.
        let widest = records.iter().rev().max_by_key(|record| record.filled_cells());
        let line = Table::find_header(&records, options).or(widest).map(|header| header.first_line);
        let header = records.iter().position(|record| Some(record.first_line) == line);
        Self { separator, records, header, has_url_heading: false, candidates: Vec::new() }
    }

    pub fn has_url_column(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// Whether a row may be a header. In a text file, a row that the separator does not divide says nothing about it.
    fn is_divided(&self, record: &Record) -> bool {
        self.separator.is_none() || record.cells.len() > 1
    }

    pub fn header(&self) -> Option<&Record> {
        self.header.map(|index| &self.records[index])
    }

    /// The header's last line, or 0.
    pub fn header_end(&self) -> u64 {
        self.header().map_or(0, |header| header.last_line)
    }

    pub fn body(&self) -> &[Record] {
        &self.records[self.header.map_or(0, |index| index + 1)..]
    }

    pub fn rows_with_urls(&self) -> impl Iterator<Item = &Record> {
        self.body().iter().filter(|record| self.candidates.iter().any(|&column| is_url(record.cell(column))))
    }

    /// Whether a column has a heading but no value yet, so that later rows may show URLs in it.
    pub fn has_unseen_column(&self) -> bool {
        self.columns().iter().enumerate().any(|(at, column)| column.in_use && !self.has_values(at))
    }

    fn has_values(&self, column: usize) -> bool {
        self.body().iter().any(|record| !record.cell(column).is_empty())
    }

    /// The first row with cells called `wanted`, and those cells, unless the rows above it are data.
    fn header_with(&self, wanted: &str) -> Option<(usize, Vec<usize>)> {
        let (index, columns) = self.records.iter().enumerate().find_map(|(index, record)| {
            let columns: Vec<_> = (0..record.cells.len()).filter(|&at| same_name(record.cell(at), wanted)).collect();
            let is_header =
                || self.is_divided(record) && record.cells.iter().all(|cell| url_evidence(cell) < UrlEvidence::Scheme);
            (!columns.is_empty() && is_header()).then_some((index, columns))
        })?;
        // One row such as `Source,https://…` is a title.
        let above = &self.records[..index];
        let with_urls = above.iter().filter(|row| row.cells.iter().any(|cell| url_evidence(cell) >= UrlEvidence::Host));
        let are_titles =
            with_urls.count() < 2 && above.iter().all(|row| url_evidence(row.cell(0)) < UrlEvidence::Scheme);
        are_titles.then_some((index, columns))
    }

    /// Columns with a full URL or mostly hosts. Failing that, those with anything that could be fetched.
    fn url_columns(&self) -> Vec<usize> {
        let mut columns: Vec<Vec<UrlEvidence>> = Vec::new();
        for record in self.records.iter().skip_while(|record| !record.cells.iter().any(|cell| is_url(cell))) {
            columns.resize(columns.len().max(record.cells.len()), Vec::new());
            for (cell, column) in record.cells.iter().zip(&mut columns) {
                if !cell.is_empty() {
                    column.push(url_evidence(cell));
                }
            }
        }
        let strength = |cells: &Vec<UrlEvidence>| {
            let hosts = cells.iter().filter(|&&cell| cell >= UrlEvidence::Host).count();
            // A column that is mostly hosts is as good as one with a full URL.
            if hosts * 2 > cells.len() {
                UrlEvidence::Scheme
            } else {
                cells.iter().copied().max().unwrap_or(UrlEvidence::None)
            }
        };
        let strengths: Vec<UrlEvidence> = columns.iter().map(strength).collect();
        let best = strengths.iter().copied().fold(UrlEvidence::Dotted, UrlEvidence::max);
        (0..strengths.len()).filter(|&at| strengths[at] == best).collect()
    }

    /// The header among the rows above the first URL of `column`. The others are titles, or data with a bad URL.
    fn header_over(&self, column: usize) -> Option<usize> {
        let holds_url = |record: &Record| is_url(record.cell(column)) && !is_url_column_name(record.cell(column));
        let first_url = self.records.iter().position(holds_url)?;
        let width = self.records[first_url].filled_cells();
        let above = self.records[..first_url].iter().enumerate().filter(|(_, record)| {
            let cell = record.cell(column);
            let has_number =
                record.cells.iter().any(|cell| cell.contains(char::is_numeric) && !cell.contains(char::is_alphabetic));
            let fills_the_width = self.is_divided(record) && record.filled_cells() * 2 > width;
            let has_url = record.cells.iter().any(|cell| url_evidence(cell) == UrlEvidence::Scheme);
            fills_the_width && !has_url && (is_url_column_name(cell) || (could_be_name(cell) && !has_number))
        });
        // A tie goes to the first row: a header taken for data is a dead letter, but data taken for a header is lost.
        let best = above.rev().max_by_key(|&(index, record)| {
            let touches_next_row = self.records[index + 1].first_line == record.last_line + 1;
            (is_url_column_name(record.cell(column)), record.filled_cells(), touches_next_row)
        });
        best.map(|(index, _)| index)
    }

    fn columns(&self) -> Vec<Column> {
        let width = self.header().map_or_else(|| self.median_width(), |header| header.cells.len());
        let mut names = ColumnNames::default();
        let mut columns = Vec::new();
        for at in 0..width {
            let heading = self.header().map_or("", |header| header.cell(at)).to_owned();
            let name = names.next(at, &heading);
            columns.push(Column { name, in_use: !heading.is_empty() || self.has_values(at), heading });
        }
        columns
    }

    /// The median number of cells in a row with a URL.
    fn median_width(&self) -> usize {
        let mut widths: Vec<_> = self.rows_with_urls().map(|record| record.cells.len()).collect();
        widths.sort_unstable();
        let median = widths.get(widths.len().saturating_sub(1) / 2).copied().unwrap_or(0);
        median.max(self.candidates.last().map_or(0, |last| last + 1))
    }

    /// The only row of an export that found nothing, such as `Name,Website`.
    pub fn lone_header(&self) -> Option<&Record> {
        let [row] = &self.records[..] else { return None };
        (row.filled_cells() > 1 && row.cells.iter().any(|cell| is_url_column_name(cell))).then_some(row)
    }

    /// The error for a table in which no column was found, if it has several.
    pub fn refuse_without_urls(&self, options: &Options) -> Result<()> {
        let widest = self.records.iter().rev().max_by_key(|record| record.filled_cells());
        match (widest, &options.url_column) {
            (Some(row), Some(name)) => bail!(no_such_column(name, &row.cells)),
            (Some(row), None) if row.filled_cells() > 1 => bail!(
                "no column is called url, and none holds URLs in the first rows: name one of {} with --url-column",
                quoted_list(&row.cells)
            ),
            _ => Ok(()),
        }
    }

    pub fn into_table(self, options: &Options) -> Result<Table> {
        let mut columns = self.columns();
        let shortest = self.rows_with_urls().map(|record| record.cells.len()).min().unwrap_or(0);
        let width = shortest.max(columns.len());
        ensure!(columns.iter().skip(MAX_COLUMNS).all(|column| !column.in_use), TOO_MANY_COLUMNS);
        columns.truncate(MAX_COLUMNS);
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let url_column = match &options.url_column {
            _ if options.url_template.is_some() => None,
            Some(name) => {
                let found = options.url_column_names().iter().find_map(|name| column_called(name, &names));
                Some(found.with_context(|| no_such_column(name, &names))?)
            }
            None => Some(self.only_candidate(&names)?),
        };
        let layout = Layout { separator: self.separator, url_column, header_end: self.header_end(), width, columns };
        Ok(Table::new(layout, options))
    }

    fn only_candidate(&self, names: &[&str]) -> Result<usize> {
        let candidates: Vec<&str> = self.candidates.iter().filter_map(|&at| names.get(at).copied()).collect();
        match candidates[..] {
            [] => bail!("its URLs lie beyond the header's last column: add the missing names to the header"),
            [_] => Ok(self.candidates[0]),
            [first, ..] => bail!(
                "the columns {} could each hold the URLs: choose one, as in --url-column {}",
                quoted_list(&candidates),
                shell_word(&safe_excerpt(first))
            ),
        }
    }
}

/// The exact spelling wins.
fn column_called(name: &str, names: &[&str]) -> Option<usize> {
    let exact = names.iter().position(|&known| known == name);
    exact.or_else(|| names.iter().position(|known| same_name(known, name)))
}

fn no_such_column(name: &str, columns: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("--url-column {} is not one of its columns, which are {}", safe_excerpt(name), quoted_list(columns))
}
