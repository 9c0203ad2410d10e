//! Excel workbooks. Cells are streamed, because calamine's ranges allocate every empty cell between the used ones.

use std::collections::HashMap;
use std::io::Cursor;

use anyhow::{Context, Result};
use calamine::{Data, DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};

use super::sheet::{Position, Sheet, link_in_formula};
use crate::text::safe_excerpt;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

pub fn first_visible_sheet(workbook: &Workbook) -> usize {
    let mut sheets = workbook.sheets_metadata().iter();
    sheets.position(|it| it.visible == SheetVisible::Visible && it.typ == SheetType::WorkSheet).unwrap_or(0)
}

pub fn read_sheet(workbook: &mut Workbook, name: &str) -> Result<Sheet> {
    let mut sheet = Sheet::default();
    let read = read_cells(workbook, name, &mut sheet).and_then(|()| read_links(workbook, name, &mut sheet));
    read.map(|()| sheet).with_context(|| format!("in the sheet \"{}\"", safe_excerpt(name)))
}

fn read_cells(workbook: &mut Workbook, name: &str, sheet: &mut Sheet) -> Result<()> {
    let digits = zero_padded_cells(workbook, name)?;
    let mut cells = workbook.worksheet_cells_reader(name)?;
    while let Some(cell) = cells.next_cell_with_formula()? {
        let link = cell.formula.as_deref().and_then(link_in_formula);
        // A program that writes a formula may leave its result out, which differs from a result that is empty text.
        if cell.formula.is_some() && cell.value == DataRef::Empty && link.is_none() {
            sheet.set_uncomputed(cell.pos)?;
        }
        let text = cell_text(cell.value.into(), digits.get(&cell.pos).copied().unwrap_or(0));
        sheet.set_text(cell.pos, link.filter(|_| text.is_empty()).unwrap_or(&text))?;
        sheet.set_link(cell.pos, link.unwrap_or_default())?;
    }
    Ok(())
}

/// The cells with a format such as `00000`, which is how postcodes and SKUs keep their zeros, and their widths.
fn zero_padded_cells(workbook: &mut Workbook, name: &str) -> Result<HashMap<Position, usize>> {
    let mut cells = workbook.worksheet_cells_reader(name)?;
    let width_of = |style: &calamine::Style| {
        let code = &style.number_format.as_ref()?.format_code;
        ((2..=32).contains(&code.len()) && code.bytes().all(|byte| byte == b'0')).then_some(code.len())
    };
    let widths: Vec<Option<usize>> = cells.styles().iter().map(width_of).collect();
    let mut found = HashMap::new();
    let any = widths.iter().any(Option::is_some);
    while any && let Some((cell, style)) = cells.next_cell_with_style_id()? {
        found.extend(widths.get(style).copied().flatten().map(|width| (cell.get_position(), width)));
    }
    Ok(found)
}

fn read_links(workbook: &mut Workbook, name: &str, sheet: &mut Sheet) -> Result<()> {
    let (last_row, last_column) = sheet.last_position();
    for link in workbook.hyperlinks_by_sheet_name(name)? {
        let Some(mut url) = link.target.filter(|url| url.to_ascii_lowercase().starts_with("http")) else {
            continue;
        };
        // Excel keeps a URL's fragment apart.
        url.extend(link.location.map(|fragment| format!("#{fragment}")));
        let start = link.range.start;
        let end = link.range.end;
        for row in start.0..=end.0.min(last_row) {
            (start.1..=end.1.min(last_column)).try_for_each(|column| sheet.set_link((row, column), &url))?;
        }
    }
    Ok(())
}

fn cell_text(value: Data, min_digits: usize) -> String {
    match value {
        Data::String(text) => text,
        Data::Int(number) => format!("{number:0min_digits$}"),
        Data::Float(number) if number.fract() == 0.0 => format!("{number:0min_digits$}"),
        // Spreadsheets show 15 digits, which hides the error in a sum such as 0.1 + 0.2.
        Data::Float(number) => format!("{number:.14e}").parse().unwrap_or(number).to_string(),
        Data::Bool(value) => value.to_string().to_uppercase(),
        Data::DateTime(time) => time_text(&time),
        other => other.to_string(),
    }
}

/// ISO 8601, with only the parts that the cell has.
fn time_text(time: &ExcelDateTime) -> String {
    const YEAR_10000: f64 = 2_958_466.0;
    let days = time.as_f64();
    if !(0.0..YEAR_10000).contains(&days) {
        return days.to_string();
    }
    if time.is_duration() || days < 1.0 {
        let seconds = (days * 86_400.0).round() as u64;
        return format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    match time.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, _) => {
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")
        }
    }
}
