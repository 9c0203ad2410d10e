//! Joins lines into a table's records and splits them into cells.
//!
//! The csv crate would let one unclosed quote swallow the rows after it, silently and in unbounded memory. Here it
//! costs its own line, and the lines after it are read again.

use std::collections::VecDeque;

use anyhow::Result;

use super::lines::Line;
use super::value::{is_padding, trim};

/// How far a closing quote is looked for.
const QUOTE_REACH: usize = 1024 * 1024;

pub struct Record {
    pub first_line: u64,
    pub last_line: u64,
    pub text: String,
    pub cells: Vec<String>,
    pub unclosed_quote: bool,
}

impl Record {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| trim(cell))
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !trim(cell).is_empty()).count()
    }
}

pub struct Records<L> {
    unread: VecDeque<Result<Line>>,
    lines: L,
    /// Lines before this one were searched for a closing quote in vain. Searching again could take quadratic time.
    searched_to: u64,
}

impl<L: Iterator<Item = Result<Line>>> Records<L> {
    pub fn new(unread: VecDeque<Result<Line>>, lines: L) -> Self {
        Self { unread, lines, searched_to: 0 }
    }

    pub fn next_line(&mut self) -> Result<Option<Line>> {
        self.unread.pop_front().or_else(|| self.lines.next()).transpose()
    }

    pub fn starting_with(&mut self, first: Line, separator: char) -> Result<Record> {
        let mut cells = Vec::new();
        let mut end = split(&first.text, separator, Start::NewCell, &mut cells);
        let mut more = Vec::new();
        let mut searched = 0;
        while end == End::InQuotes && first.number >= self.searched_to && searched < QUOTE_REACH {
            let Some(line) = self.next_line()? else { break };
            end =
                if line.is_overlong() { End::Stray } else { split(&line.text, separator, Start::InQuotes, &mut cells) };
            searched += line.text.len() + 1;
            more.push(line);
        }
        let Line { number, mut text } = first;
        let last_line = more.last().map_or(number, |line| line.number);
        if end == End::Closed {
            text.extend(more.iter().flat_map(|line| ["\n", &line.text]));
            return Ok(Record { first_line: number, last_line, text, cells, unclosed_quote: false });
        }
        self.searched_to = self.searched_to.max(last_line);
        for line in more.into_iter().rev() {
            self.unread.push_front(Ok(line));
        }
        Ok(Record { first_line: number, last_line: number, text, cells: Vec::new(), unclosed_quote: true })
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
    Stray,
}

/// Adds the cells of `line` to `cells`.
fn split(mut line: &str, separator: char, mut start: Start, cells: &mut Vec<String>) -> End {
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
        let (tail, next) = rest.split_once(separator).map_or((rest, None), |(tail, next)| (tail, Some(next)));
        if trim(tail).is_empty() {
            cells.push(cell);
        } else if start == Start::InQuotes {
            return End::Stray;
        } else {
            // A cell without quotes, or one such as `"Best" shop`, whose quotes are part of the text.
            cells.push(trim(&line[..line.len() - rest.len() + tail.len()]).to_owned());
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
