//! Tells text, tables and JSONL apart by a list's first lines, and stops where they can be read in two ways.

use std::collections::VecDeque;

use anyhow::{Error, Result, bail, ensure};

use super::columns::{Grid, is_comment};
use super::jsonl::{self, Jsonl};
use super::lines::{Line, Lines};
use super::records::{Record, declared_separator};
use super::table::Table;
use super::text::{Text, without_comment};
use super::value::{Likeness, is_link_word, is_url, likeness, names_links, same_name, trim, unwrapped};
use super::{Format, Options};
use crate::text::safe_excerpt;

const SAMPLE_LINES: usize = 200;
const SAMPLE_BYTES: usize = 256 * 1024;
/// The rarest in URLs and prose first.
const SEPARATORS: [char; 4] = ['\t', ';', ',', '|'];

pub enum Shape {
    Text(Text),
    Table(Table),
    Jsonl(Jsonl),
}

impl Shape {
    pub fn header_end(&self) -> u64 {
        match self {
            Self::Text(text) => text.header_end,
            Self::Table(table) => table.header_end,
            Self::Jsonl(_) => 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    File,
    Pipe,
}

pub struct Sample<'a> {
    options: &'a Options,
    /// The file's name or `--input-format` says that it is a table.
    called_a_table: bool,
    /// From a `sep=` line or `--input-format tsv`.
    separator: Option<char>,
    lines: Vec<Line>,
    /// No more lines will be added.
    complete: bool,
    /// The error that ended the reading, which comes after the lines.
    failure: Option<Error>,
}

impl<'a> Sample<'a> {
    pub fn new(name: &str, options: &'a Options) -> Self {
        let name = name.to_lowercase();
        let called_a_table = [".csv", ".tsv"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
            || matches!(options.format, Some(Format::Csv | Format::Tsv));
        let separator = (options.format == Some(Format::Tsv)).then_some('\t');
        Self { options, called_a_table, separator, lines: Vec::new(), complete: false, failure: None }
    }

    /// Reads a full sample of a file. Of a pipe it takes what has arrived, and waits only while that says nothing.
    pub fn detect(&mut self, source: &mut Lines, origin: Origin) -> Result<Shape> {
        // Blank lines and comments are not counted, and are kept only after a line that is.
        let mut count = 0;
        let mut count_when_judged = 0;
        let mut bytes = 0;
        while count < SAMPLE_LINES && bytes < SAMPLE_BYTES {
            if origin == Origin::Pipe && count > count_when_judged && !source.has_arrived() {
                count_when_judged = count;
                if let Some(shape) = self.judge()? {
                    return Ok(shape);
                }
            }
            let line = match source.next() {
                None => break,
                Some(Ok(line)) => line,
                Some(Err(failure)) if self.lines.len() < 2 && self.judge()?.is_none() => return Err(failure),
                Some(Err(failure)) => {
                    self.failure = Some(failure);
                    break;
                }
            };
            let says_nothing = !line.is_overlong() && (trim(&line.text).is_empty() || is_comment(&line.text));
            if count == 0
                && let Some(separator) = declared_separator(&line.text)
            {
                self.separator = Some(separator);
            } else if count > 0 || !says_nothing {
                count += usize::from(!says_nothing);
                bytes += line.text.len() + 1;
                self.lines.push(line);
            }
        }
        self.complete = true;
        match self.judge() {
            Ok(shape) => Ok(shape.unwrap_or(Shape::Text(Text::default()))),
            // A sample that a failure cut short may look wrong for that reason alone.
            Err(doubt) => Err(self.failure.take().unwrap_or(doubt)),
        }
    }

    pub fn into_lines_after(self, header_end: u64) -> VecDeque<Result<Line>> {
        self.lines.into_iter().filter(|line| line.number > header_end).map(Ok).chain(self.failure.map(Err)).collect()
    }

    /// `None` if no line tells yet.
    fn judge(&self) -> Result<Option<Shape>> {
        let Some(first) = self.lines.first() else { return Ok(None) };
        let format = self.options.format;
        if matches!(format, None | Some(Format::Jsonl)) {
            jsonl::refuse_document(&first.text)?;
            refuse_markup(&first.text)?;
        }
        match format {
            Some(Format::Text) if !self.complete && self.first_url().is_none() => Ok(None),
            Some(Format::Text) => self.text().map(Some),
            Some(Format::Jsonl) => self.jsonl().map(Some),
            None if jsonl::starts_object(&first.text) => self.jsonl().map(Some),
            None | Some(Format::Csv | Format::Tsv) => self.judge_by_cells(self.best_grid()?),
        }
    }

    fn judge_by_cells(&self, grid: Grid) -> Result<Option<Shape>> {
        if grid.named {
            let must_wait = !self.complete && grid.body().is_empty();
            return if must_wait { Ok(None) } else { self.table(grid).map(Some) };
        }
        let has_object = || self.above_urls().iter().any(|line| jsonl::starts_object(&line.text));
        if self.options.format.is_none() && grid.header().is_none() && has_object() {
            return self.jsonl().map(Some);
        }
        if self.is_table(&grid)? {
            let must_wait = !self.complete && grid.has_unseen_column();
            return if must_wait { Ok(None) } else { self.table(grid).map(Some) };
        }
        let under_url_header = self.lines.len() > 1 && same_name(&self.lines[0].text, self.wanted_heading());
        if self.first_url().is_some() || under_url_header {
            self.text().map(Some)
        } else if self.complete {
            self.judge_without_urls(&grid).map(Some)
        } else {
            Ok(None)
        }
    }

    /// An export that found nothing, a table whose URLs cannot be found, or lines that will all be dead-lettered.
    fn judge_without_urls(&self, grid: &Grid) -> Result<Shape> {
        if let Some(header) = grid.lone_header()
            && !self.lines.iter().any(Line::is_overlong)
        {
            return Ok(Shape::Text(Text { header: None, header_end: header.last_line }));
        }
        if self.called_a_table && self.text_header().is_none() {
            grid.refuse_without_urls(self.url_column())?;
        }
        self.text()
    }

    /// Of separators that fit equally well, the first wins.
    fn best_grid(&self) -> Result<Grid> {
        let grid = |separator| Grid::new(&self.lines, separator, self.wanted_heading());
        if let Some(separator) = self.separator {
            return grid(separator);
        }
        let mut best = grid(SEPARATORS[0])?;
        for &separator in &SEPARATORS[1..] {
            if self.lines.iter().any(|line| line.text.contains(separator)) {
                let rival = grid(separator)?;
                if Fit::of(&rival) > Fit::of(&best) {
                    best = rival;
                }
            }
        }
        Ok(best)
    }

    /// Whether the separators in the lines divide cells, or are parts of URLs.
    fn is_table(&self, grid: &Grid) -> Result<bool> {
        let rows: Vec<_> = grid.rows_with_urls().collect();
        let count = |test: &dyn Fn(&Record) -> bool| rows.iter().filter(|row| test(row)).count();
        let firm = count(&|row| is_surely_cells(row, grid.separator));
        let split = count(&|row| row.cells.len() > 1);
        if firm * 2 > rows.len() {
            return Ok(true);
        }
        // From here on, most lines could also be one URL each.
        if split == 0 || self.text_header().is_some_and(|line| line.number > grid.header_end()) {
            return Ok(false);
        }
        let declared = self.options.format.is_some() || self.options.url_column.is_some() || self.separator.is_some();
        let headed_by_comment = grid.header().is_some_and(|header| header.cell(0).starts_with('#'));
        if headed_by_comment && !declared && !self.called_a_table {
            return Ok(false);
        }
        if declared || grid.header().is_some_and(|header| names_links(header.cell(0))) {
            return Ok(true);
        }
        let width = grid.header().unwrap_or(rows[0]).cells.len();
        let even = count(&|row| row.cells.len() == width) == rows.len();
        let expected = self.called_a_table || grid.header().is_some();
        if expected && even && count(&|row| row.cell(0).contains('?')) < rows.len() {
            return Ok(true);
        }
        let has_prose = count(&|row| row.cells[1..].iter().any(|cell| cell.contains(' '))) > 0;
        let suspect = (expected && split * 2 > rows.len()) || (even && rows.len() > 1 && (firm > 0 || has_prose));
        match rows.iter().find(|row| row.cells.len() > 1) {
            Some(row) if suspect => bail!(
                "line {} ({}) is either one URL or cells divided by {:?}: \
                 pass --input-format text or --input-format csv",
                row.first_line,
                safe_excerpt(&row.text),
                grid.separator
            ),
            _ => Ok(false),
        }
    }

    fn url_column(&self) -> Option<&str> {
        self.options.url_column.as_deref()
    }

    fn wanted_heading(&self) -> &str {
        self.url_column().unwrap_or("url")
    }

    fn first_url(&self) -> Option<usize> {
        self.lines.iter().position(|line| is_url(without_comment(&line.text)))
    }

    fn above_urls(&self) -> &[Line] {
        &self.lines[..self.first_url().unwrap_or(self.lines.len())]
    }

    /// The heading of a single column. Any other line above the URLs may be a bad URL, and must not vanish.
    fn text_header(&self) -> Option<&Line> {
        let is_heading = |text: &str| match self.url_column() {
            Some(name) => same_name(text, name),
            None if self.called_a_table => names_links(unwrapped(text)),
            None => is_link_word(unwrapped(text)),
        };
        self.above_urls().iter().rfind(|line| !trim(&line.text).starts_with('#') && is_heading(&line.text))
    }

    fn text(&self) -> Result<Shape> {
        if let Some(line) = self.text_header() {
            return Ok(Shape::Text(Text { header: Some(unwrapped(&line.text).to_owned()), header_end: line.number }));
        }
        if let Some(name) = self.url_column()
            && self.options.format.is_none()
        {
            // A bare list of URLs may be given beside a table that needs the flag.
            ensure!(
                self.first_url() == Some(0),
                "--url-column {} is not one of its columns: it starts with \"{}\"",
                safe_excerpt(name),
                safe_excerpt(&self.lines[0].text)
            );
        }
        Ok(Shape::Text(Text::default()))
    }

    fn table(&self, grid: Grid) -> Result<Shape> {
        grid.into_table(self.url_column()).map(Shape::Table)
    }

    fn jsonl(&self) -> Result<Shape> {
        Jsonl::new(&self.lines, self.url_column(), self.complete).map(Shape::Jsonl)
    }
}

/// How well a separator fits the sample. The fields are compared in this order.
#[derive(PartialEq, PartialOrd)]
struct Fit {
    has_wanted_heading: bool,
    has_header_over_cells: bool,
    /// Of the rows with URLs, those that cannot be one URL, and those that it divides at all.
    firm_rows: usize,
    split_rows: usize,
    splits_only_other_rows: bool,
}

impl Fit {
    fn of(grid: &Grid) -> Self {
        let split_rows = grid.rows_with_urls().filter(|row| row.cells.len() > 1).count();
        Self {
            has_wanted_heading: grid.named,
            has_header_over_cells: split_rows > 0 && grid.header().is_some(),
            firm_rows: grid.rows_with_urls().filter(|row| is_surely_cells(row, grid.separator)).count(),
            split_rows,
            splits_only_other_rows: split_rows == 0 && grid.body().first().is_some_and(|row| row.cells.len() > 1),
        }
    }
}

/// Whether a row that holds a URL cannot be one URL as a whole.
fn is_surely_cells(row: &Record, separator: char) -> bool {
    let line = unwrapped(without_comment(trim(&row.text)));
    if row.cells.len() < 2 {
        return false;
    }
    if separator == '\t' {
        return line.contains('\t');
    }
    let after_scheme = line.split_once("//").map_or(line, |(_, rest)| rest);
    let host = after_scheme.split(['/', '?', '#']).next().and_then(|authority| authority.rsplit('@').next());
    let has_quoted_cell = trim(&row.text).starts_with('"') || line.contains(&format!("{separator}\""));
    let has_second_url =
        || !row.cell(0).contains('?') && row.cells[1..].iter().any(|cell| likeness(cell) == Likeness::Scheme);
    !is_url(line) || host.is_some_and(|host| host.contains(separator)) || has_quoted_cell || has_second_url()
}

fn refuse_markup(line: &str) -> Result<()> {
    let line = trim(line).to_lowercase();
    ensure!(
        !["<?xml", "<!doctype", "<html", "<urlset"].iter().any(|start| line.starts_with(start)),
        "it is HTML or XML, not a list: save its URLs as plain text, one a line, or the sheet as CSV UTF-8"
    );
    Ok(())
}
