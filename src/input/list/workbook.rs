//! Reads one sheet of an .xlsx or .ods workbook as a table.

mod ods;
mod sheet;
mod xlsx;

use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use calamine::{Reader, Xlsx};
use zip::ZipArchive;

use self::sheet::{MAX_BYTES, TOO_LARGE};
use super::bytes::Bytes;
use super::entry::{Columns, NumberedEntries};
use super::options::Options;
use super::records::Record;
use super::sample::SAMPLE_LINES;
use super::table::{Table, UNCOMPUTED};
use super::table_sample::TableSample;
use super::value::{quoted_list, same_name};
use crate::text::safe_excerpt;

const ADVICE: &str = "it is not a readable .xlsx or .ods workbook; save the sheet as CSV UTF-8, or unpack the archive";

pub fn read(bytes: Bytes, options: &Options) -> Result<(Columns, NumberedEntries)> {
    // A zip archive has its index at the end, and a pipe cannot seek, so the whole file is read first.
    let mut file = Vec::new();
    ensure!((bytes.take(MAX_BYTES).read_to_end(&mut file)? as u64) < MAX_BYTES, TOO_LARGE);
    let mut archive = ZipArchive::new(Cursor::new(&file[..])).context(ADVICE)?;
    ensure!(archive.decompressed_size().is_none_or(|size| size <= MAX_BYTES.into()), TOO_LARGE);
    let wanted = options.sheet.as_deref();
    let (names, chosen, sheet) = if archive.index_for_name("content.xml").is_some() {
        let names = ods::sheet_names(&mut archive).context(ADVICE)?;
        let chosen = choose(&names, wanted, 0)?;
        (names, chosen, ods::read_sheet(&mut archive, chosen)?)
    } else {
        let mut workbook = Xlsx::new(Cursor::new(&file[..])).context(ADVICE)?;
        let names = workbook.sheet_names();
        let chosen = choose(&names, wanted, xlsx::first_visible_sheet(&workbook))?;
        let sheet = xlsx::read_sheet(&mut workbook, &names[chosen])?;
        (names, chosen, sheet)
    };
    let mut records = sheet.into_records();
    let sample: Vec<Record> = records.by_ref().take(SAMPLE_LINES).collect();
    let table = find_table(&sample, options).with_context(|| match names.len() {
        1 => format!("in the sheet {}", quoted_list([&names[chosen]])),
        _ => format!("in the sheet {} (--sheet chooses one of {})", quoted_list([&names[chosen]]), quoted_list(&names)),
    })?;
    let Some(table) = table else { return Ok((Columns::default(), Box::new(std::iter::empty()))) };
    let columns = table.columns();
    let header_end = table.header_end();
    let body = sample.into_iter().chain(records).filter(move |record| record.first_line > header_end);
    Ok((columns, Box::new(body.filter_map(move |record| Some(Ok((record.first_line, table.entry(record)?)))))))
}

/// The index of the sheet with the wanted name or, failing that, number.
fn choose(names: &[String], wanted: Option<&str>, default: usize) -> Result<usize> {
    ensure!(!names.is_empty(), ADVICE);
    let Some(wanted) = wanted else { return Ok(default) };
    let by_number = || wanted.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < names.len());
    let found = names.iter().position(|name| same_name(name, wanted)).or_else(by_number);
    found.with_context(|| {
        format!("--sheet {} is not one of its sheets, which are {}", safe_excerpt(wanted), quoted_list(names))
    })
}

/// `None` for a header with no rows under it.
fn find_table(sample: &[Record], options: &Options) -> Result<Option<Table>> {
    ensure!(!sample.is_empty(), "it is empty");
    if options.url_template.is_some() {
        return TableSample::for_template(sample.to_vec(), None, options).into_table(options).map(Some);
    }
    // Names are often linked too, so hyperlinks count only if no column shows URLs as text.
    let with_links = || sample.iter().map(Record::with_links_as_text).collect();
    let mut table = TableSample::new(sample.to_vec(), None, options);
    if !table.has_url_column() {
        table = TableSample::new(with_links(), None, options);
    }
    if table.has_url_column() {
        return table.into_table(options).map(Some);
    }
    if table.lone_header().is_some() {
        return Ok(None);
    }
    ensure!(sample.iter().all(|row| row.uncomputed.is_empty()), "its first rows hold no URL, and {UNCOMPUTED}");
    table.refuse_without_urls(options)?;
    bail!("its first rows hold no URL")
}
