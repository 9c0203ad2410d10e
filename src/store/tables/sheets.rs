//! Makes a workbook from the tables of a database, one row at a time.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, ErrorKind, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use anyhow::{Result, ensure};
use jiff::civil::{Date, DateTime, date};
use jiff::tz::Offset;
use rusqlite::types::ValueRef;
use rust_xlsxwriter::{Format, Workbook, Worksheet};

use super::cells::{TableLayout, significant_digits};
use super::columns::{ColumnKey, Source, quoted};
use super::database::Database;

/// Excel's limits. The rows are those below the header, and lengths are in UTF-16 code units.
pub const MAX_ROWS: u32 = 1_048_575;
const MAX_COLUMNS: usize = 16_384;
const MAX_CELL_LEN: usize = 32_767;
const MAX_NAME_LEN: usize = 31;
const MAX_DIGITS: usize = 15;
/// A column is as wide as its longest value, up to this many characters.
const MAX_WIDTH: usize = 40;

/// One column of a table, as its sheets show it.
struct Column<'a> {
    name: &'a str,
    has_dates: bool,
    width: usize,
    /// How many cells its longest text needs.
    cells: usize,
}

struct Formats {
    header: Format,
    date: Format,
    time: Format,
    /// Without it, a spreadsheet shows a long whole number, such as a barcode, with an exponent.
    whole_number: Format,
}

/// `folder` takes the temporary files, and a sheet takes `max_rows` rows.
pub fn write(database: &Database, folder: &Path, max_rows: u32, out: impl Write + Send) -> Result<()> {
    let formats = Formats {
        header: Format::new().set_bold(),
        date: Format::new().set_num_format("yyyy-mm-dd"),
        time: Format::new().set_num_format("yyyy-mm-dd hh:mm:ss"),
        whole_number: Format::new().set_num_format("0"),
    };
    // Excel keeps the name History for itself.
    let sheet_names = HashSet::from(["history".into()]);
    let mut writer = Writer { database, workbook: Workbook::new(), formats, sheet_names, max_rows };
    with_panics_as_errors(move || {
        writer.workbook.set_tempdir(folder)?;
        database.encoder.tables.iter().try_for_each(|table| writer.add_table(table))?;
        Ok(writer.workbook.save_to_writer(out)?)
    })
}

struct Writer<'a> {
    database: &'a Database,
    workbook: Workbook,
    formats: Formats,
    /// In lower case.
    sheet_names: HashSet<String>,
    max_rows: u32,
}

impl<'a> Writer<'a> {
    fn add_table(&mut self, table: &'a TableLayout) -> Result<()> {
        let stored = &self.database.tables[&table.name].in_order;
        let names = Vec::from_iter(stored.iter().map(|(_, name)| quoted(name)));
        let sql = format!("SELECT {} FROM {}", names.join(", "), quoted(&table.name));
        let mut select = self.database.connection.prepare(&sql)?;
        let column = |(ColumnKey(source, key), name): &'a (ColumnKey, String)| {
            let is_typed = *source != Source::Meta && table.layout.date_fields.contains(key);
            let is_own = matches!(source, Source::Record | Source::Chosen) && key == "fetched_at";
            Column { name, has_dates: is_typed || is_own, width: name.len() + 2, cells: 1 }
        };
        let mut columns = Vec::from_iter(stored.iter().map(column));
        let mut rows_left = self.measure(select.query([])?, &mut columns)?;
        let mut rows = select.query([])?;
        loop {
            let row_count = rows_left.min(self.max_rows.into()) as u32;
            let mut sheet = self.new_sheet(&table.name, &columns, row_count)?;
            for number in 1..=row_count {
                let row = rows.next()?.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
                let mut place = 0;
                for (index, column) in columns.iter().enumerate() {
                    self.write_cell(&mut sheet, number, place as u16, column, row.get_ref(index)?)?;
                    place += column.cells;
                }
            }
            self.workbook.push_worksheet(sheet);
            rows_left -= u64::from(row_count);
            if rows_left == 0 {
                return Ok(());
            }
        }
    }

    /// Finds the room that each column needs, which the header must know. Returns the number of rows.
    fn measure(&mut self, mut rows: rusqlite::Rows<'_>, columns: &mut [Column<'_>]) -> Result<u64> {
        const XML_BYTES_PER_CELL: usize = 60;
        let mut row_count = 0;
        let mut bytes = 0;
        while let Some(row) = rows.next()? {
            row_count += 1;
            for (index, column) in columns.iter_mut().enumerate() {
                let len = match row.get_ref(index)? {
                    ValueRef::Text(text) if text.len() > MAX_CELL_LEN => {
                        column.cells = column.cells.max(cell_texts(&String::from_utf8_lossy(text)).count());
                        text.len()
                    }
                    ValueRef::Text(text) => text.len(),
                    ValueRef::Integer(number) => number.unsigned_abs().checked_ilog10().unwrap_or(0) as usize + 2,
                    ValueRef::Real(_) => 10,
                    ValueRef::Null | ValueRef::Blob(_) => 5,
                };
                column.width = column.width.max(len);
                bytes += (2 * len + XML_BYTES_PER_CELL) as u64;
            }
        }
        // Not every program reads the zip format for files over 4 GiB, so it is used only where it may be needed.
        if bytes > u32::MAX.into() {
            self.workbook.use_zip_large_file(true);
        }
        let cells: usize = columns.iter().map(|column| column.cells).sum();
        ensure!(cells <= MAX_COLUMNS, "its texts need more columns than a sheet has; read them with sqlite3");
        Ok(row_count)
    }

    /// A sheet with its header. A text's later cells are in columns such as `body (2)`.
    fn new_sheet(&mut self, table: &str, columns: &[Column<'_>], row_count: u32) -> Result<Worksheet> {
        let mut sheet = self.workbook.new_worksheet_with_constant_memory()?;
        let mut names = (1..).map(|number| numbered(table, number, MAX_NAME_LEN));
        sheet.set_name(names.find(|name| self.sheet_names.insert(name.to_lowercase())).unwrap_or_default())?;
        sheet.set_freeze_panes(1, 0)?;
        let cells = columns.iter().flat_map(|column| (1..=column.cells).map(move |number| (column, number)));
        for (place, (column, number)) in (0..).zip(cells.clone()) {
            sheet.set_column_width(place, (column.width.min(MAX_WIDTH) + 2) as f64)?;
            let heading = numbered(column.name, number, MAX_CELL_LEN);
            sheet.write_string_with_format(0, place, heading, &self.formats.header)?;
        }
        sheet.autofilter(0, 0, row_count, cells.count() as u16 - 1)?;
        Ok(sheet)
    }

    fn write_cell(
        &self,
        sheet: &mut Worksheet,
        row: u32,
        place: u16,
        column: &Column<'_>,
        value: ValueRef<'_>,
    ) -> Result<()> {
        match value {
            ValueRef::Null => sheet,
            ValueRef::Blob(word) => sheet.write_boolean(row, place, word == b"true")?,
            ValueRef::Integer(number) => match number.unsigned_abs().checked_ilog10().unwrap_or(0) as usize + 1 {
                ..=10 => sheet.write_number(row, place, number as f64)?,
                11..=MAX_DIGITS => {
                    sheet.write_number_with_format(row, place, number as f64, &self.formats.whole_number)?
                }
                _ => sheet.write_string(row, place, number.to_string())?,
            },
            ValueRef::Real(number) if significant_digits(&format!("{number:e}")).len() > MAX_DIGITS => {
                sheet.write_string(row, place, number.to_string())?
            }
            ValueRef::Real(number) => sheet.write_number(row, place, number)?,
            ValueRef::Text(text) => {
                let text = String::from_utf8_lossy(text);
                if let Some(days) = column.has_dates.then(|| serial_date(&text)).flatten() {
                    let format = if text.contains('T') { &self.formats.time } else { &self.formats.date };
                    sheet.write_number_with_format(row, place, days, format)?;
                    return Ok(());
                }
                (place..)
                    .zip(cell_texts(&text))
                    .try_fold(sheet, |sheet, (place, text)| sheet.write_string(row, place, text))?
            }
        };
        Ok(())
    }
}

/// `name` for the number 1, and else such as `name (2)`, in at most `max_len` code units.
fn numbered(name: &str, number: usize, max_len: usize) -> String {
    let suffix = if number == 1 { String::new() } else { format!(" ({number})") };
    format!("{}{suffix}", start_of(name, max_len - suffix.len()))
}

/// A text in pieces that each fit in a cell.
fn cell_texts(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let start = start_of(text, MAX_CELL_LEN);
        text = &text[start.len()..];
        (!start.is_empty()).then_some(start)
    })
}

/// The whole characters in the first `max_len` UTF-16 code units.
fn start_of(text: &str, max_len: usize) -> &str {
    if text.len() <= max_len {
        return text;
    }
    let mut len = 0;
    let end = text.find(|c: char| {
        len += c.len_utf16();
        len > max_len
    });
    &text[..end.unwrap_or(text.len())]
}

/// An ISO 8601 date as a spreadsheet counts it, in days. A cell has no time zone, so a time that has one becomes UTC.
/// Spreadsheets disagree about the days before March 1900, so those stay text.
fn serial_date(text: &str) -> Option<f64> {
    const DAY_ZERO: Date = date(1899, 12, 30);
    let in_utc = || Some(Offset::UTC.to_datetime(text.parse().ok()?));
    let is_iso = text.as_bytes().get(4) == Some(&b'-') && text.as_bytes().get(10).is_none_or(|&byte| byte == b'T');
    let time: DateTime = in_utc().or_else(|| text.parse().ok()).filter(|_| is_iso)?;
    (time.date() >= date(1900, 3, 1)).then(|| time.duration_since(DAY_ZERO.into()).as_secs_f64() / 86_400.0)
}

/// The library panics if it cannot write to its temporary files, as on a full disk. This makes that an I/O error.
fn with_panics_as_errors(work: impl FnOnce() -> Result<()>) -> Result<()> {
    thread_local! {
        static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
    }
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CAUGHT.get() {
                usual(info);
            }
        }));
    });
    IS_CAUGHT.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(false);
    result.unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map_or("", String::as_str);
        Err(io::Error::new(ErrorKind::StorageFull, format!("check that the disk has room ({cause})")).into())
    })
}

#[cfg(test)]
mod tests {
    use calamine::{Reader, Xlsx};

    use super::*;
    use crate::job::Job;
    use crate::store::Rows;
    use crate::store::destination::{Destination, Resumable};
    use crate::store::format::{Layout, Record};

    #[test]
    fn rows_past_a_sheets_limit_go_on_in_another() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rows");
        let own = Layout { columns: vec!["status".into()], ..Layout::default() };
        let layout =
            Layout { steps: vec![("x".repeat(31), own.clone()), ("History".into(), own)], ..Layout::default() };
        let mut database = Database::open(&path, &folder.path().join("book"), &layout).unwrap();
        database.repair(Default::default()).unwrap();
        let mut rows = Rows { count: 5, ..Rows::default() };
        let job = Job::default();
        (1..=5).for_each(|status| database.encoder().encode(&Record { status, ..Record::of(&job) }, &mut rows.bytes));
        let staged = database.stage(&[&rows], false).unwrap();
        database.apply(staged).unwrap();

        let mut bytes = Vec::new();
        write(&database, folder.path(), 2, &mut bytes).unwrap();
        let sheets = Xlsx::new(io::Cursor::new(bytes)).unwrap().worksheets().into_iter();
        let sheets = sheets
            .map(|(name, cells)| cells.rows().fold(name.replace("xxx", ""), |all, row| format!("{all} {}", row[0])));
        assert_eq!(Vec::from_iter(sheets), ["x status 1 2", " (2) status 3 4", " (3) status 5", "History (2) status"]);
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        let text = "😀".repeat(20_000);
        assert_eq!(Vec::from_iter(cell_texts(&text).map(|part| part.chars().count())), [16_383, 3_617]);
    }

    #[test]
    fn only_an_iso_date_since_march_1900_is_a_date() {
        let texts =
            ["1900-03-01", "2026-03-04T06:00:00", "2026-03-04T07:00:00+01:00", "1900-02-28", "20260304", "soon"];
        assert_eq!(texts.map(serial_date), [Some(61.0), Some(46_085.25), Some(46_085.25), None, None, None]);
    }
}
