//! Chooses between text, a table and JSON from a list's first lines. Lines that can be read in two ways are an error.

use std::collections::VecDeque;

use anyhow::{Result, bail, ensure};

use super::entry::{Columns, VALUE_COLUMN};
use super::json::{Json, starts_object};
use super::lines::Line;
use super::options::{Format, Options};
use super::records::{Record, Records};
use super::table::Table;
use super::table_sample::{SEPARATORS, TableSample, is_comment};
use super::text::{Text, url_in_line};
use super::value::{
    UrlEvidence, is_one_word_url_column_name, is_url, is_url_column_name, same_name, strip_wrappers, trim,
    url_evidence, without_comment,
};
use crate::text::safe_excerpt;

pub enum Reader {
    Text(Text),
    /// With its separator.
    Table(Table, char),
    Json(Json),
}

impl Default for Reader {
    fn default() -> Self {
        Self::Text(Text::default())
    }
}

impl Reader {
    /// The last line of the header, or 0 if there is none.
    pub fn header_end(&self) -> u64 {
        match self {
            Self::Text(text) => text.header_end,
            Self::Table(table, _) => table.header_end(),
            Self::Json(_) => 0,
        }
    }
}

/// `None` means that the lines so far are not enough to tell.
type Detected = Option<(Reader, Columns)>;

pub struct Detector<'a> {
    pub options: &'a Options,
    pub lines: Vec<Line>,
    /// The format, if it is known already.
    pub format: Option<Format>,
    /// The format that the file's name suggests.
    pub by_name: Option<Format>,
    /// A table's separator, if it is known already.
    pub separator: Option<char>,
    /// No more lines will be added.
    pub is_complete: bool,
}

impl<'a> Detector<'a> {
    /// `name` is that of the list's file.
    pub fn new(name: &str, options: &'a Options) -> Self {
        let name = name.to_lowercase();
        let extension = name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit_once('.');
        let by_name = extension.and_then(|(_, extension)| extension.replace("ndjson", "jsonl").parse().ok());
        let separator = (options.format == Some(Format::Tsv)).then_some('\t');
        Self { options, lines: Vec::new(), format: options.format, by_name, separator, is_complete: false }
    }

    pub fn detect(&self) -> Result<Detected> {
        if self.options.url_template.is_some() {
            return self.detect_for_template();
        }
        let Some(first) = self.lines.first() else { return Ok(None) };
        match self.format {
            Some(Format::Text) if !self.is_complete && self.first_url().is_none() => Ok(None),
            Some(Format::Text) => self.text(),
            Some(Format::Json | Format::Jsonl) => self.json(),
            None if starts_object(&first.text) => self.json(),
            None | Some(Format::Csv | Format::Tsv) => self.detect_by_cells(),
        }
    }

    /// A list for `--url` has no URLs to go by, so its name and the flags decide.
    fn detect_for_template(&self) -> Result<Detected> {
        if self.is_named_table() {
            let header_width = |records: &[Record]| Table::find_header(records, self.options).map(Record::filled_cells);
            // The separator that gives the widest header wins. Without a header, it only shapes the error message.
            let fit = |records: &[Record]| header_width(records).map_or((0, widest(records)), |width| (width, 0));
            let best = self.splits()?.into_iter().rev().max_by_key(|(_, records)| fit(records));
            let Some((separator, records)) = best.filter(|(_, records)| !records.is_empty()) else { return Ok(None) };
            if !self.is_complete && header_width(&records).is_none() {
                return Ok(None);
            }
            let table = TableSample::for_template(records, Some(separator), self.options).into_table(self.options)?;
            return Ok(table_reader(table, separator));
        }
        let needs_objects = self.options.placeholders().any(|name| name != VALUE_COLUMN);
        let json = match self.format.or(self.by_name) {
            Some(Format::Text) => Json::Lines { may_be_objects: self.format.is_none() },
            None if !needs_objects => Json::Lines { may_be_objects: true },
            _ => Json::Values,
        };
        let columns = json.columns(&self.lines);
        Ok((self.is_complete || columns.first_row.is_some()).then_some((Reader::Json(json), columns)))
    }

    fn detect_by_cells(&self) -> Result<Detected> {
        let (separator, sample) = self.best_table_sample()?;
        // A title or a comment may stand above JSON lines.
        let has_object = || self.above_urls().iter().any(|line| starts_object(&line.text));
        if self.format.is_none() && sample.header().is_none() && has_object() {
            return self.json();
        }
        if sample.has_url_heading || self.is_table(&sample, separator)? {
            // Without the heading, a column that is empty so far could turn out to hold URLs too.
            let must_wait = if sample.has_url_heading { sample.body().is_empty() } else { sample.has_unseen_column() };
            let table = (self.is_complete || !must_wait).then(|| sample.into_table(self.options)).transpose()?;
            return Ok(table.and_then(|table| table_reader(table, separator)));
        }
        let is_under_url_heading = self.lines.len() > 1 && self.is_url_heading(&self.lines[0].text);
        if self.first_url().is_some() || is_under_url_heading {
            return self.text();
        }
        if !self.is_complete {
            return Ok(None);
        }
        // There is not a URL. This is an export that found nothing, the wrong table, or lines that will be dead letters.
        if let Some(header) = sample.lone_header().filter(|_| !self.lines.iter().any(|line| line.is_too_long)) {
            return Ok(Some((Reader::Text(Text { header: None, header_end: header.last_line }), Columns::default())));
        }
        if self.is_named_table() && self.text_heading().is_none() {
            sample.refuse_without_urls(self.options)?;
        }
        self.text()
    }

    /// The lines as records, for each separator that is possible. Empty rows are left out.
    fn splits(&self) -> Result<Vec<(char, Vec<Record>)>> {
        let occurs = |&separator: &char| separator == '\t' || self.lines.iter().any(|it| it.text.contains(separator));
        let separators = self.separator.map_or_else(|| SEPARATORS.into_iter().filter(occurs).collect(), |it| vec![it]);
        // If a table has nothing but comments, they are rows that begin with `#`.
        let all_are_comments = self.lines.iter().all(|line| is_comment(&line.text) || trim(&line.text).is_empty());
        let split = |separator: char| {
            let keeps_comments =
                self.options.url_template.is_some() || all_are_comments && (separator == '\t' || self.is_named_table());
            let lines = self.lines.iter().cloned().map(Ok);
            let mut reader = Records::new(VecDeque::new(), lines, self.options.max_line());
            let mut records = Vec::new();
            while let Some(line) = reader.next_line()? {
                if !line.is_too_long && (keeps_comments || !is_comment(&line.text)) {
                    records.push(reader.starting_with(line, separator)?);
                }
            }
            records.retain(|record| record.filled_cells() > 0 || record.unclosed_quote);
            Ok((separator, records))
        };
        separators.into_iter().map(split).collect()
    }

    /// The separator that fits the lines best. Of those that fit equally well, the first wins.
    fn best_table_sample(&self) -> Result<(char, TableSample)> {
        let samples =
            self.splits()?.into_iter().map(|(it, records)| (it, TableSample::new(records, Some(it), self.options)));
        let best = samples.rev().max_by_key(|(separator, sample)| {
            let split = sample.rows_with_urls().filter(|row| row.cells.len() > 1).count();
            let surely_split = sample.rows_with_urls().filter(|row| cannot_be_one_url(row, *separator)).count();
            let splits_other_rows = split == 0 && widest(sample.body()) > 1;
            (sample.has_url_heading, split > 0 && sample.header().is_some(), surely_split, split, splits_other_rows)
        });
        Ok(best.expect("there is always one separator"))
    }

    /// Whether the separators in the lines divide cells, or are parts of URLs, as in `https://a.example/?size=1,2`.
    fn is_table(&self, sample: &TableSample, separator: char) -> Result<bool> {
        let rows: Vec<_> = sample.rows_with_urls().collect();
        let count = |test: &dyn Fn(&Record) -> bool| rows.iter().filter(|row| test(row)).count();
        let surely_split = count(&|row| cannot_be_one_url(row, separator));
        let has_text_heading = self.text_heading().is_some_and(|line| line.number > sample.header_end());
        // Under the heading of a single column, a bar joins the URLs of one cell.
        if surely_split * 2 > rows.len() && !(has_text_heading && separator == '|') {
            return Ok(true);
        }
        let Some(first_split) = rows.iter().find(|row| row.cells.len() > 1) else { return Ok(false) };
        if has_text_heading {
            return Ok(false);
        }

        // Most lines could be either, so the flags, the header and the file's name decide.
        let header = sample.header().filter(|header| !header.cell(0).starts_with('#'));
        let is_declared = self.format.is_some() || self.separator.is_some() || self.options.url_column.is_some();
        if is_declared || header.is_some_and(|header| is_url_column_name(header.cell(0))) {
            return Ok(true);
        }
        let is_expected = self.is_named_table() || header.is_some();
        let width = sample.header().unwrap_or(rows[0]).cells.len();
        let is_rectangular = count(&|row| row.cells.len() == width) == rows.len();
        if is_expected && is_rectangular && count(&|row| !row.cell(0).contains('?')) > 0 {
            return Ok(true);
        }
        let has_words = count(&|row| row.cells[1..].iter().any(|cell| cell.contains(' '))) > 0;
        let looks_like_cells = is_rectangular && rows.len() > 1 && (surely_split > 0 || has_words);
        if looks_like_cells || is_expected && count(&|row| row.cells.len() > 1) * 2 > rows.len() {
            bail!(
                "line {} ({}) is either one URL or cells divided by {separator:?}: \
                 pass --input-format text or --input-format csv",
                first_split.first_line,
                safe_excerpt(&first_split.text),
            );
        }
        Ok(false)
    }

    fn is_named_table(&self) -> bool {
        matches!(self.format.or(self.by_name), Some(Format::Csv | Format::Tsv))
    }

    fn is_url_heading(&self, text: &str) -> bool {
        self.options.url_column_names().iter().any(|name| same_name(text, name))
    }

    fn first_url(&self) -> Option<usize> {
        self.lines.iter().position(|line| is_url(url_in_line(&line.text)))
    }

    fn above_urls(&self) -> &[Line] {
        &self.lines[..self.first_url().unwrap_or(self.lines.len())]
    }

    /// The heading of a single column. Any other line above the URLs may be a bad URL, and must not vanish.
    fn text_heading(&self) -> Option<&Line> {
        let first = self.lines.iter().find(|line| !is_comment(&line.text)).map(|line| line.text.as_str());
        let is_title = |text: &str| Some(text) == first && trim(text).ends_with(':');
        let is_heading = |text: &str| match self.options.url_column {
            Some(_) => self.is_url_heading(text),
            None if self.is_named_table() || is_title(text) => is_url_column_name(strip_wrappers(text)),
            None => is_one_word_url_column_name(strip_wrappers(text)),
        };
        self.above_urls().iter().rfind(|line| !is_comment(&line.text) && is_heading(&line.text))
    }

    fn text(&self) -> Result<Detected> {
        let heading = self.text_heading();
        let first = self.lines.iter().find(|line| !is_comment(&line.text));
        if let (Some(name), Some(first), None, None) = (&self.options.url_column, first, heading, self.format) {
            // A list of bare URLs may be given beside a table that needs the flag.
            ensure!(
                is_url(url_in_line(&first.text)),
                "--url-column {} is not one of its columns: it starts with \"{}\"",
                safe_excerpt(name),
                safe_excerpt(&first.text)
            );
        }
        let text = Text {
            header: heading.map(|line| strip_wrappers(&line.text).to_owned()),
            header_end: heading.map_or(0, |line| line.number),
        };
        Ok(Some((Reader::Text(text), Columns { only_urls: heading.is_none(), ..Columns::of_bare_urls(self.options) })))
    }

    fn json(&self) -> Result<Detected> {
        let json = Json::with_urls(self.options, &self.lines);
        if self.is_complete && self.options.url_column.is_some() {
            json.check_url_key(&self.lines)?;
        }
        let columns = json.columns(&self.lines);
        Ok(Some((Reader::Json(json), columns)))
    }
}

fn table_reader(table: Table, separator: char) -> Detected {
    let columns = table.columns();
    Some((Reader::Table(table, separator), columns))
}

fn widest(records: &[Record]) -> usize {
    records.iter().map(Record::filled_cells).max().unwrap_or(0)
}

/// Whether a row that holds a URL must be several cells, because the whole line is not a plausible URL.
fn cannot_be_one_url(row: &Record, separator: char) -> bool {
    let line = strip_wrappers(without_comment(trim(&row.text)));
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
        || !row.cell(0).contains('?') && row.cells[1..].iter().any(|cell| url_evidence(cell) == UrlEvidence::Scheme);
    !is_url(line) || host.is_some_and(|host| host.contains(separator)) || has_quoted_cell || has_second_url()
}
