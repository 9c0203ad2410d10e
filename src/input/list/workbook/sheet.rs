//! A sheet's cells in memory. Their text is kept in one string, so a cell costs 16 bytes more than its text.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Result, ensure};

use crate::input::list::records::Record;
use crate::input::list::table_sample::{MAX_COLUMNS, TOO_MANY_COLUMNS};
use crate::input::list::value::{is_url, trim};
use crate::job::scheme;

/// The limit on a workbook, packed and unpacked. A sheet of a million rows and ten columns unpacks to half of it.
pub const MAX_BYTES: u64 = 1 << 30;
pub const TOO_LARGE: &str = "the workbook is too large: save the sheet as CSV UTF-8, which may be of any size";
/// Cells can repeat or share their text, so a small file could otherwise fill the memory.
const MAX_MEMORY: usize = 512 << 20;

/// A row and a column, counted from 0.
pub type Position = (u32, u32);

#[derive(Default)]
pub struct Sheet {
    text: String,
    cells: Vec<(Position, Range<u32>)>,
    links: HashMap<Position, Range<u32>>,
    width: usize,
}

impl Sheet {
    pub fn set_text(&mut self, position: Position, text: &str) -> Result<()> {
        if trim(text).is_empty() { Ok(()) } else { self.push(position, &trim(text).replace("\r\n", "\n")) }
    }

    /// A formula without a saved result is the only kind of cell that is kept without text.
    pub fn set_uncomputed(&mut self, position: Position) -> Result<()> {
        self.push(position, "")
    }

    fn push(&mut self, position: Position, text: &str) -> Result<()> {
        ensure!((position.1 as usize) < MAX_COLUMNS, TOO_MANY_COLUMNS);
        self.width = self.width.max(position.1 as usize + 1);
        let range = self.store(text)?;
        self.cells.push((position, range));
        Ok(())
    }

    /// Links to e-mail addresses, files and other cells are ignored.
    pub fn set_link(&mut self, position: Position, url: &str) -> Result<()> {
        if scheme(url).is_some() && is_url(url) {
            let range = self.store(url)?;
            self.links.insert(position, range);
        }
        Ok(())
    }

    /// The last row and the last column that hold anything.
    pub fn last_position(&self) -> Position {
        (self.cells.last().map_or(0, |((row, _), _)| *row), self.width.saturating_sub(1) as u32)
    }

    fn store(&mut self, text: &str) -> Result<Range<u32>> {
        let start = self.text.len();
        ensure!(start + text.len() + 16 * self.cells.len() + 32 * self.links.len() <= MAX_MEMORY, TOO_LARGE);
        self.text += text;
        Ok(start as u32..self.text.len() as u32)
    }

    /// The rows that hold anything, each as wide as the sheet.
    pub fn into_records(self) -> impl Iterator<Item = Record> + Send {
        let Self { text, mut cells, links, width } = self;
        cells.sort_unstable_by_key(|(position, _)| *position);
        let text_of = move |range: &Range<u32>| text[range.start as usize..range.end as usize].to_owned();
        let mut cells = cells.into_iter().peekable();
        std::iter::from_fn(move || {
            let ((row, _), _) = *cells.peek()?;
            let line = u64::from(row) + 1;
            let mut record =
                Record { first_line: line, last_line: line, cells: vec![String::new(); width], ..Record::default() };
            while let Some((position, range)) = cells.next_if(|(position, _)| position.0 == row) {
                record.cells[position.1 as usize] = text_of(&range);
                record.uncomputed.extend(range.is_empty().then_some(position.1 as usize));
                record.links.extend(links.get(&position).map(|link| (position.1 as usize, text_of(link))));
            }
            record.text = record.cells.join("\t");
            Some(record)
        })
    }
}

/// The URL in a formula such as `HYPERLINK("https://…", "Tea")`, unless it is computed.
pub fn link_in_formula(formula: &str) -> Option<&str> {
    let (function, arguments) = formula.trim_start_matches("of:").trim_start_matches('=').split_once('(')?;
    let (url, rest) = arguments.trim_start().strip_prefix('"')?.split_once('"')?;
    (function.trim().eq_ignore_ascii_case("HYPERLINK") && rest.trim_start().starts_with([',', ';', ')'])).then_some(url)
}
