//! Joins lines into a table's records and splits them into cells.
//!
//! The csv crate would let one unclosed quote swallow the rows after it, silently and in unbounded memory. Here it
//! costs its own line, and the lines after it are read again.

use std::collections::VecDeque;

use anyhow::Result;

use super::lines::Line;
use super::value::{is_padding, strip_wrappers, trim};
use crate::job::scheme;

/// How far a closing quote is looked for, unless rows may be longer than this.
const QUOTE_SEARCH_BYTES: usize = 1024 * 1024;

#[derive(Clone, Default)]
pub struct Record {
    pub first_line: u64,
    pub last_line: u64,
    pub text: String,
    pub cells: Vec<String>,
    /// The hyperlinks of a workbook's cells, with their columns.
    pub links: Vec<(usize, String)>,
    /// The columns in which a workbook has a formula without a saved result.
    pub uncomputed: Vec<usize>,
    pub unclosed_quote: bool,
}

impl Record {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| trim(cell))
    }

    /// The cell's text if that is a full URL, and otherwise its hyperlink, if it has one.
    pub fn url(&self, column: usize) -> &str {
        let text = self.cell(column);
        let is_full_url = || {
            scheme(strip_wrappers(text)).is_some()
                && text.contains("://")
                && !text.ends_with('…')
                && !text.ends_with("...")
        };
        self.links.iter().find(|(linked, _)| *linked == column && !is_full_url()).map_or(text, |(_, link)| link)
    }

    pub fn with_links_as_text(&self) -> Self {
        Self { cells: (0..self.cells.len()).map(|column| self.url(column).to_owned()).collect(), ..self.clone() }
    }

    /// How many cells hold something.
    pub fn filled_cells(&self) -> usize {
        self.cells.iter().filter(|cell| !trim(cell).is_empty()).count()
    }
}

pub struct Records<L> {
    unread: VecDeque<Result<Line>>,
    lines: L,
    /// Lines before this one were already searched for a closing quote. Searching again could take quadratic time.
    searched_to: u64,
    search_bytes: usize,
}

impl<L: Iterator<Item = Result<Line>>> Records<L> {
    pub fn new(unread: VecDeque<Result<Line>>, lines: L, max_row: usize) -> Self {
        Self { unread, lines, searched_to: 0, search_bytes: max_row.max(QUOTE_SEARCH_BYTES) }
    }

    pub fn next_line(&mut self) -> Result<Option<Line>> {
        self.unread.pop_front().or_else(|| self.lines.next()).transpose()
    }

    pub fn starting_with(&mut self, first: Line, separator: char) -> Result<Record> {
        let mut cells = Vec::new();
        let mut end = split(&first.text, separator, Start::NewCell, &mut cells);
        let mut more = Vec::new();
        let mut searched = 0;
        while end == End::InQuotes && first.number >= self.searched_to && searched < self.search_bytes {
            let Some(line) = self.next_line()? else { break };
            end = if line.is_too_long {
                End::StrayQuote
            } else {
                split(&line.text, separator, Start::InQuotes, &mut cells)
            };
            searched += line.text.len() + 1;
            more.push(line);
        }
        let Line { number, mut text, .. } = first;
        let last_line = more.last().map_or(number, |line| line.number);
        if end == End::Closed {
            text.extend(more.iter().flat_map(|line| ["\n", &line.text]));
            return Ok(Record { first_line: number, last_line, text, cells, ..Record::default() });
        }
        self.searched_to = self.searched_to.max(last_line);
        for line in more.into_iter().rev() {
            self.unread.push_front(Ok(line));
        }
        Ok(Record { first_line: number, last_line: number, text, unclosed_quote: true, ..Record::default() })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Start {
    NewCell,
    /// Inside the quotes of the last cell so far.
    InQuotes,
}

#[derive(PartialEq)]
enum End {
    Closed,
    InQuotes,
    /// The quote that would close an earlier line's cell is in the middle of a cell.
    StrayQuote,
}

/// Adds the cells of `line` to `cells`.
fn split(mut line: &str, separator: char, mut start: Start, cells: &mut Vec<String>) -> End {
    // In a row of a Markdown table, `\|` is a bar inside a cell.
    let has_escapes = separator == '|' && trim(line).starts_with('|') && trim(line).ends_with('|');
    loop {
        let mut cell = String::new();
        let after_quotes = if start == Start::InQuotes {
            cell = cells.pop().unwrap_or_default() + "\n";
            unquote(line, &mut cell)
        } else if let Some(inside) = line.trim_start_matches(|c| c != separator && is_padding(c)).strip_prefix('"') {
            unquote(inside, &mut cell)
        } else {
            Some(line)
        };
        let Some(rest) = after_quotes else {
            cells.push(cell);
            return End::InQuotes;
        };
        let end = rest.match_indices(separator).find(|(at, _)| !(has_escapes && rest[..*at].ends_with('\\')));
        let (tail, next) = end.map_or((rest, None), |(at, found)| (&rest[..at], Some(&rest[at + found.len()..])));
        if trim(tail).is_empty() {
            cells.push(cell);
        } else if start == Start::InQuotes {
            return End::StrayQuote;
        } else {
            // A cell without quotes, or one such as `"Best" shop`, whose quotes are part of the text.
            let text = trim(&line[..line.len() - rest.len() + tail.len()]);
            cells.push(if has_escapes { text.replace(r"\|", "|") } else { text.to_owned() });
        }
        let Some(next) = next else { return End::Closed };
        line = next;
        start = Start::NewCell;
    }
}

/// Moves quoted text into `cell`, and returns what follows the closing quote if there is one.
fn unquote<'a>(mut inside: &'a str, cell: &mut String) -> Option<&'a str> {
    while let Some((text, rest)) = inside.split_once('"') {
        cell.push_str(text);
        let Some(after_pair) = rest.strip_prefix('"') else { return Some(rest) };
        cell.push('"');
        inside = after_pair;
    }
    cell.push_str(inside);
    None
}

/// The separator that Excel's `sep=;` line names.
pub fn declared_separator(line: &str) -> Option<char> {
    let line = line.trim_start_matches(|c| c == '"' || is_padding(c));
    let (start, rest) = line.split_at_checked("sep=".len())?;
    let separator = rest.chars().next()?;
    let declares = start.eq_ignore_ascii_case("sep=") && separator != '"' && !rest.contains(char::is_alphanumeric);
    declares.then_some(separator)
}
