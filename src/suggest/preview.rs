//! What is shown beside the command: the first rows as a table, and the page's other lists.

use unicode_width::UnicodeWidthStr;

use super::draft::{Draft, Row};
use crate::text::{plural, printable, shorten, value_text};

const SHOWN_ROWS: usize = 5;
const TABLE_WIDTH: usize = 118;
const CELL_CHARS: usize = 32;
const LINE_CHARS: usize = 90;

pub fn preview(best: &Draft, rows: &[Row], others: &[Draft]) -> String {
    let mut lines = match rows {
        [row] => fields(row),
        _ => table(&rows[..rows.len().min(SHOWN_ROWS)]),
    };
    let goes_on = ["next", "next-link", "cursor", "page-param"].iter().any(|flag| best.has(flag));
    let more = if goes_on { ", and the command goes on to the next" } else { "" };
    lines.push(format!("\nThis page gives {}{more}. Add -o FILE.csv to save them.", plural(rows.len() as u64, "row")));
    if best.is_partial && !goes_on {
        let advice = if best.has("capture") {
            "Add --scroll, or --click SELECTOR for its button"
        } else {
            "See how the site asks for its second page, and add --page-param, --cursor or --next"
        };
        lines.push(format!("The page seems to announce more items than the command gets. {advice}."));
    }
    if !others.is_empty() {
        lines.push("\nOther lists on the page; --like NAME=TEXT picks the one that has TEXT:".into());
    }
    for other in others {
        let flags = other.words(|flag| ["each", "table", "json-from", "capture"].contains(&flag));
        let items = plural(other.items as u64, "item");
        lines.push(format!("  {items}, such as \"{}\": {flags}", fit(&other.sample, 40)));
    }
    lines.join("\n") + "\n"
}

fn fit(text: &str, limit: usize) -> String {
    shorten(&printable(&shorten(text, limit).replace('\n', " ")), limit).into()
}

fn pad(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

/// One row is shown as a line for each field.
fn fields(row: &Row) -> Vec<String> {
    let width = row.keys().map(|name| fit(name, CELL_CHARS).width()).max().unwrap_or(0);
    let line =
        |name: &str, value| format!("{}  {}", pad(&fit(name, CELL_CHARS), width), fit(&value_text(value), LINE_CHARS));
    row.iter().map(|(name, value)| line(name, value)).collect()
}

fn table(rows: &[Row]) -> Vec<String> {
    let mut lines = vec![String::new(); rows.len() + 2];
    let mut left_out = Vec::new();
    for name in rows[0].keys() {
        let mut cells = vec![fit(name, CELL_CHARS)];
        cells
            .extend(rows.iter().map(|row| {
                fit(&short_url(row.get(name).map(value_text).unwrap_or_default().into_owned()), CELL_CHARS)
            }));
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        if lines[0].width() + width > TABLE_WIDTH {
            left_out.push(cells.swap_remove(0));
            continue;
        }
        cells.insert(1, "-".repeat(width));
        lines.iter_mut().zip(cells).for_each(|(line, cell)| *line += &pad(&cell, width + 2));
    }
    lines.iter_mut().for_each(|line| line.truncate(line.trim_end().len()));
    if !left_out.is_empty() {
        lines.push(format!("No room for: {}", shorten(&left_out.join(", "), 300)));
    }
    lines
}

/// The URLs of a column differ at their ends, so a long one loses its start.
fn short_url(text: String) -> String {
    let excess = text.len().saturating_sub(CELL_CHARS - 1);
    if text.starts_with("http") && text.is_ascii() && excess > 1 { format!("…{}", &text[excess..]) } else { text }
}
