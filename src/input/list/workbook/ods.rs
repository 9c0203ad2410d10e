//! OpenDocument spreadsheets. They are read here because calamine drops their hyperlinks.

use std::io::{BufRead, BufReader, Cursor, Read};

use anyhow::{Result, ensure};
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::sheet::{MAX_BYTES, Sheet, TOO_LARGE, link_in_formula};
use crate::input::list::value::trim;
use crate::input::xml::{MAX_PIECE_BYTES, Parser, append_text, attribute};

type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

pub fn sheet_names(archive: &mut Archive) -> Result<Vec<String>> {
    let mut parser = content(archive)?;
    let mut names = Vec::new();
    while let Some(name) = next_sheet(&mut parser)? {
        names.push(name);
        parser.skip_element()?;
    }
    Ok(names)
}

pub fn read_sheet(archive: &mut Archive, index: usize) -> Result<Sheet> {
    let mut parser = content(archive)?;
    for _ in 0..index {
        next_sheet(&mut parser)?;
        parser.skip_element()?;
    }
    next_sheet(&mut parser)?;
    let inside = parser.depth();
    let mut sheet = Sheet::default();
    let mut rows = 0..0u32;
    let mut column = 0u32;
    while parser.depth() >= inside {
        let Event::Start(tag) = parser.next()? else { continue };
        match tag.name().0 {
            "table:table-row" => {
                rows = rows.end..rows.end.saturating_add(count(&tag, "table:number-rows-repeated"));
                column = 0;
            }
            "table:table-cell" | "table:covered-table-cell" => {
                let columns = column..column.saturating_add(count(&tag, "table:number-columns-repeated"));
                column = columns.end;
                let tag = tag.into_owned();
                let (text, link) = read_cell(&mut parser, &tag)?;
                // Empty cells are repeated up to the sheet's limits, so they must not be visited one by one.
                for row in rows.clone().take_while(|_| !text.is_empty() && !columns.is_empty()) {
                    for column in columns.clone() {
                        sheet.set_text((row, column), &text)?;
                        sheet.set_link((row, column), &link)?;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(sheet)
}

fn content<'a>(archive: &'a mut Archive) -> Result<Parser<impl BufRead + 'a>> {
    Ok(Parser::new(BufReader::new(archive.by_name("content.xml")?.take(MAX_BYTES))))
}

/// Reads up to the start of the next sheet, and returns its name.
fn next_sheet(parser: &mut Parser<impl BufRead>) -> Result<Option<String>> {
    loop {
        match parser.next()? {
            Event::Start(tag) if tag.name().0 == "table:table" => {
                return Ok(Some(attribute(&tag, "table:name").unwrap_or_default()));
            }
            Event::Eof => return Ok(None),
            _ => {}
        }
    }
}

fn count(tag: &BytesStart, name: &str) -> u32 {
    attribute(tag, name).and_then(|text| text.parse().ok()).unwrap_or(1)
}

/// The cell's trimmed text, and its link or an empty string.
fn read_cell(parser: &mut Parser<impl BufRead>, cell: &BytesStart) -> Result<(String, String)> {
    let mut link = attribute(cell, "table:formula").and_then(|formula| Some(link_in_formula(&formula)?.to_owned()));
    let inside = parser.depth();
    let mut text = String::new();
    while parser.depth() >= inside {
        let in_paragraph = parser.depth() > inside;
        match parser.next()? {
            Event::Start(tag) => match tag.name().0 {
                "text:p" | "text:line-break" => text.push('\n'),
                "text:tab" => text.push('\t'),
                "text:s" => text += &" ".repeat(count(&tag, "text:c").min(1024) as usize),
                "text:a" => link = link.or_else(|| attribute(&tag, "xlink:href")),
                // Comments and drawings have paragraphs of their own.
                name if !name.starts_with("text:") => parser.skip_element()?,
                _ => {}
            },
            event if in_paragraph => append_text(&event, &mut text),
            _ => {}
        }
        ensure!(text.len() as u64 <= MAX_PIECE_BYTES, TOO_LARGE);
    }
    let shown = trim(&text);
    let link = link.unwrap_or_default();
    // The text of numbers and dates is rounded and follows the locale. Plain digits are kept for their leading zeros.
    let is_padded = |number: &String| shown.trim_start_matches('0') == number;
    let date = attribute(cell, "office:date-value").map(|date| date.trim_end_matches("T00:00:00").to_owned());
    let value = attribute(cell, "office:value").filter(|number| !is_padded(number)).or(date);
    let text =
        value.filter(|_| link.is_empty()).unwrap_or_else(|| if shown.is_empty() { link.clone() } else { shown.into() });
    Ok((text, link))
}
