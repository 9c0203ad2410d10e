//! CSV that spreadsheets open as it is: it has a byte order mark and CRLF line breaks.
//!
//! The columns are the record's usual fields, `meta`, the job fields, the extracted fields, and then the long values.

use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Result, bail, ensure};
use regex::bytes::Regex;
use serde_json::Value;

use super::csv_cells;
use super::encoder::{Encoder, Reading, Tail, TextFormat, starts_like, without_final_zeros};
use super::record::{Layout, Record};
use crate::formula_guard::{guard, unguard};
use crate::job::{JobKey, Meta, MetaKeys, Row};
use crate::text::safe_excerpt;

const BOM: &[u8] = "\u{feff}".as_bytes();
const USUAL: [&str; 8] = Record::USUAL_FIELDS;
/// These two columns hold, as a JSON object, the keys that appeared after the header was written.
const META_EXTRA: &str = "meta_extra";
const FIELDS_EXTRA: &str = "fields_extra";
const RESERVED: [&str; 5] = [META_EXTRA, "headers", "body_path", "body", "body_base64"];
/// A server decides the members of a JSON item, so the number that get a column is bounded.
const MAX_MEMBER_COLUMNS: usize = 1000;

#[derive(Clone)]
pub struct Csv {
    layout: Layout,
    meta_headings: Vec<String>,
    /// The headings of the job fields and the named fields.
    field_headings: Vec<String>,
    /// With open fields, the headings of the items' own members and `fields_extra`. The first rows decide them.
    member_headings: OnceLock<Vec<String>>,
    /// The record's own fields that come last.
    last_headings: Vec<String>,
}

impl Csv {
    pub fn new(layout: &Layout) -> Self {
        let job_fields: Vec<String> = layout.job_fields.iter().map(ToString::to_string).collect();
        let fields = layout.fields.iter().map(|name| heading("field_", name, |name| has(&job_fields, name)));
        let mut csv = Self {
            layout: layout.clone(),
            meta_headings: Vec::new(),
            field_headings: job_fields.iter().cloned().chain(fields).collect(),
            member_headings: if layout.has_open_fields { OnceLock::new() } else { Vec::new().into() },
            last_headings: layout.long_fields(),
        };
        csv.meta_headings = layout.meta.known.iter().map(|key| csv.meta_heading(key)).collect();
        if layout.meta.open {
            csv.meta_headings.push(META_EXTRA.into());
        }
        csv
    }

    /// It depends only on the key and the named fields, so a replay finds the same column without the list.
    fn meta_heading(&self, key: &str) -> String {
        heading("meta_", key, |name| has(&self.field_headings, name))
    }

    fn member_heading(&self, name: &str) -> String {
        heading("field_", name, |name| {
            name == FIELDS_EXTRA || has(&self.meta_headings, name) || has(&self.field_headings, name)
        })
    }

    fn member_headings(&self) -> &[String] {
        self.member_headings.get_or_init(|| vec![FIELDS_EXTRA.into()])
    }

    fn members<'a>(&'a self, fields: &'a Meta) -> impl Iterator<Item = (&'a String, &'a Value)> {
        fields.iter().filter(|(name, _)| !has(&self.layout.fields, name))
    }

    fn headings(&self) -> Vec<String> {
        if !self.layout.columns.is_empty() {
            return self.layout.columns.iter().map(|name| guard(name).into_owned()).collect();
        }
        let usual = USUAL.map(String::from);
        [&usual[..], &self.meta_headings, &self.field_headings, self.member_headings(), &self.last_headings].concat()
    }

    fn column_count(&self) -> usize {
        let named = [&self.meta_headings, &self.field_headings, self.member_headings(), &self.last_headings];
        match self.layout.columns.len() {
            0 => USUAL.len() + named.iter().map(|headings| headings.len()).sum::<usize>(),
            columns => columns,
        }
    }

    /// Cells are guarded everywhere else in this file, so that a job has one key either way.
    fn write_row(&self, cells: impl IntoIterator<Item = String>, out: &mut Vec<u8>) {
        let as_written = |cell: String| if self.layout.no_formula_guard { unguard(&cell).into() } else { cell };
        csv_cells::write_row(cells.into_iter().map(as_written), out);
    }

    /// The cells of a row that [`Csv::write_row`] wrote, as they were given to it.
    fn read_row(&self, row: &[u8]) -> Option<csv::ByteRecord> {
        let cells = csv_cells::read_row(row)?;
        let guarded = || cells.iter().map(|cell| guard(&String::from_utf8_lossy(cell)).into_owned()).collect();
        Some(if self.layout.no_formula_guard { guarded() } else { cells })
    }

    fn meta_cells(&self, meta: &Meta) -> Vec<String> {
        cells_by_heading(meta.iter(), &self.meta_headings, |key| self.meta_heading(key), META_EXTRA)
    }

    /// Splits the headings of an existing file that follow the usual ones into those of `meta` and those of members.
    fn split_headings<'a>(&self, headings: &'a [String]) -> Option<(&'a [String], &'a [String])> {
        let headings = headings.strip_suffix(self.last_headings.as_slice())?;
        let (before_members, members) = match self.field_headings.last().filter(|_| self.layout.has_open_fields) {
            Some(last_field) => headings.split_at(headings.iter().position(|name| name == last_field)? + 1),
            None => (headings, &[][..]),
        };
        let meta = before_members.strip_suffix(self.field_headings.as_slice())?;
        let are_meta = meta.iter().all(|name| name == META_EXTRA || !RESERVED.contains(&name.as_str()));
        let fits_meta = has(meta, META_EXTRA) || self.meta_headings.iter().all(|wanted| has(meta, wanted));
        let fits_members = has(members, FIELDS_EXTRA) == self.layout.has_open_fields;
        (are_meta && fits_meta && fits_members).then_some((meta, members))
    }

    /// Whether two stray quotes in one column have joined several rows into one. A body may really hold such rows.
    fn joins_rows(&self, cells: &csv::ByteRecord) -> bool {
        let mut short_cells = cells.iter().take(cells.len() - self.last_headings.len());
        short_cells.any(|cell| cell.windows(2).any(|pair| pair == b"\r\n") && ROW_START.is_match(cell))
    }

    fn key_of_row(&self, cells: &csv::ByteRecord) -> Option<JobKey> {
        let _status: u16 = str::from_utf8(&cells[2]).ok()?.parse().ok()?;
        let url = str::from_utf8(&cells[0]).ok()?;
        let url = JobKey::of(url.strip_prefix('\'').unwrap_or(url), &Meta::new());
        Some(cells.iter().skip(USUAL.len()).take(self.meta_headings.len()).fold(url, JobKey::with))
    }
}

fn has(names: &[String], name: &str) -> bool {
    names.iter().any(|other| other == name)
}

/// `name`, with `prefix` in front if it collides with another column. A name that already looks like such a result gets
/// the prefix too, so that no two names share a heading.
fn heading(prefix: &str, name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let collides = |name: &str| USUAL.contains(&name) || RESERVED.contains(&name) || is_taken(name);
    let mut stems = std::iter::successors(Some(name), |name| name.strip_prefix(prefix));
    if stems.any(collides) { format!("{prefix}{name}") } else { guard(name).into_owned() }
}

/// One cell for each of `headings`. The values that have no column go into the column `extra`, if there is one.
fn cells_by_heading<'a>(
    values: impl Iterator<Item = (&'a String, &'a Value)>,
    headings: &[String],
    heading_of: impl Fn(&str) -> String,
    extra: &str,
) -> Vec<String> {
    let index_of = |heading: &str| headings.iter().position(|other| other == heading);
    let mut cells = vec![String::new(); headings.len()];
    let mut others = Meta::new();
    for (name, value) in values {
        match index_of(&heading_of(name)) {
            Some(index) => cells[index] = csv_cells::of_value(value),
            None => _ = others.insert(name.clone(), value.clone()),
        }
    }
    if let Some(index) = index_of(extra).filter(|_| !others.is_empty()) {
        others.sort_keys();
        cells[index] = Value::Object(others).to_string();
    }
    cells
}

impl Encoder for Csv {
    fn prepare(&self, rows: &[Row]) {
        if rows.is_empty() {
            return;
        }
        self.member_headings.get_or_init(|| {
            let mut names = MetaKeys::default();
            for (name, _) in rows.iter().flat_map(|row| self.members(&row.fields)) {
                names.add((names.known.len() < MAX_MEMBER_COLUMNS).then_some(name));
            }
            names.known.iter().map(|name| self.member_heading(name)).chain([FIELDS_EXTRA.into()]).collect()
        });
    }

    fn encode(&self, record: &Record<'_>, out: &mut Vec<u8>) {
        if !self.layout.columns.is_empty() {
            let cells = self.layout.columns.iter().map(|name| csv_cells::of_value(&record.column(name)));
            return self.write_row(cells, out);
        }
        let own = |name: &str| csv_cells::of_value(&record.own_field(name));
        let named = |name: &String| record.fields.get(name).map(csv_cells::of_value).unwrap_or_default();
        let members = self.members(record.fields);
        let cells = (USUAL.into_iter().map(own))
            .chain(self.meta_cells(&record.job.meta))
            .chain(self.layout.job_fields.iter().map(|field| own(field.into())))
            .chain(self.layout.fields.iter().map(named))
            .chain(cells_by_heading(members, self.member_headings(), |name| self.member_heading(name), FIELDS_EXTRA))
            .chain(self.last_headings.iter().map(|name| own(name)));
        self.write_row(cells, out);
    }

    fn count_long_cells(&self, record: &[u8]) -> u64 {
        csv_cells::count_long(record)
    }

    /// Cells have no types, so a job is identified by the cells that it would be written as.
    fn key_of_job(&self, url: JobKey, meta: &Meta) -> JobKey {
        self.meta_cells(meta).iter().fold(url, |key, cell| key.with(cell.as_bytes()))
    }
}

impl TextFormat for Csv {
    fn has_header(&self) -> bool {
        true
    }

    fn header(&self) -> Vec<u8> {
        let mut header = BOM.to_vec();
        self.write_row(self.headings(), &mut header);
        header
    }

    fn with_existing_header(self: Arc<Self>, header: &[u8]) -> Result<Arc<dyn TextFormat>> {
        let cells = self.read_row(header).unwrap_or_default();
        let found: Vec<String> = cells.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
        let mismatch = || {
            let found = safe_excerpt(&found.join(","));
            let wanted = safe_excerpt(&self.headings().join(","));
            format!("line 1 has the columns {found}, and this run has {wanted}")
        };
        if !self.layout.columns.is_empty() {
            ensure!(found == self.headings(), mismatch());
            return Ok(self);
        }
        let split = found.strip_prefix(&USUAL.map(String::from)).and_then(|rest| self.split_headings(rest));
        let Some((meta, members)) = split else { bail!(mismatch()) };
        Ok(Arc::new(Self {
            meta_headings: meta.into(),
            member_headings: members.to_vec().into(),
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn line_break(&self) -> &'static [u8] {
        b"\r\n"
    }

    fn could_begin(&self, bytes: &[u8]) -> bool {
        // An editor may have dropped the byte order mark, and may quote every cell.
        let text = bytes.strip_prefix(BOM).unwrap_or(bytes);
        let has_usual_start = starts_like(text, b"url,final_url,") || text.starts_with(b"\"url\",\"final_url\",");
        has_usual_start || !self.layout.columns.is_empty() || starts_like(bytes, BOM) && !bytes.starts_with(BOM)
    }

    fn record_len(&self, bytes: &[u8]) -> Option<usize> {
        csv_cells::row_len(bytes)
    }

    fn read_record(&self, record: &[u8]) -> Reading {
        match self.read_row(record).filter(|cells| cells.len() == self.column_count()) {
            Some(_) if self.layout.needs_journal() => Reading::Record(None),
            Some(cells) if !self.joins_rows(&cells) => {
                self.key_of_row(&cells).map_or(Reading::Damaged, |key| Reading::Record(Some(key)))
            }
            // Zeros come from a power cut, not from an edit.
            _ if record.contains(&b'"') && !record.contains(&0) => Reading::OpenQuote,
            _ => Reading::Damaged,
        }
    }

    fn read_tail(&self, bytes: &[u8]) -> Tail {
        let is_one_line = bytes.strip_suffix(b"\r\n").is_some_and(|line| !line.contains(&b'\n'));
        let is_whole_row = is_one_line && bytes.split(|&byte| byte == b',').count() >= self.column_count();
        if is_whole_row || ROW_START.find_iter(bytes).nth(1).is_some() {
            return Tail::OpenQuote;
        }
        let line = [without_final_zeros(bytes), b"\n"].concat();
        let has_every_cell = csv_cells::read_row(&line).is_some_and(|cells| cells.len() == self.column_count());
        let is_whole = has_every_cell && csv_cells::row_len(&line).is_some() && !bytes.ends_with(&[0]);
        if is_whole { Tail::Uncertain } else { Tail::Partial }
    }
}

/// Matches `status`, `attempts`, `elapsed_ms` and `fetched_at`, which stand side by side near the start of every row.
static ROW_START: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u),\d{3},\d+,\d+,\d{4}-\d\d-\d\dT[\d:.]+Z,").expect("a valid pattern"));

#[cfg(test)]
mod tests {
    use super::super::JobField;
    use super::super::tests::{encode, meta, record};
    use super::*;
    use crate::job::Job;

    fn keys(known: &[&str], open: bool) -> MetaKeys {
        MetaKeys { known: known.iter().map(|key| key.to_string()).collect(), open }
    }

    fn csv(meta: MetaKeys, fields: &[&str]) -> Arc<Csv> {
        Arc::new(Csv::new(&Layout { meta, fields: keys(fields, false).known, ..Layout::default() }))
    }

    #[test]
    fn colliding_names_get_a_prefix() {
        let header = csv(keys(&["status", "meta_status", "t", "meta_title", "=x"], true), &["t", "bytes"]).header();
        assert!(
            header.ends_with(b",bytes,meta_status,meta_meta_status,meta_t,meta_title,'=x,meta_extra,t,field_bytes\r\n")
        );
    }

    #[test]
    fn a_row_identifies_its_job_to_a_run_without_the_list() {
        let job =
            Job { url: "a.test".into(), meta: meta(r#"{"sku":"=007","status":1,"new":[1,"\n"]}"#), ..Job::default() };
        let first = csv(keys(&["sku", "status", "gone"], true), &["t"]);
        let row = encode(&*first, &record(&job, &meta(r#"{"t":["a\"\n"]}"#), ""));
        assert!(row.ends_with(b"'=007,1,,\"{\"\"new\"\":[1,\"\"\\n\"\"]}\",\"[\"\"a\\\"\"\\n\"\"]\"\r\n"));
        let later = csv(keys(&[], false), &["t"]).with_existing_header(&first.header()).unwrap();
        assert_eq!(later.record_len(&row), Some(row.len()));
        let key = later.key_of_job(JobKey::of("a.test", &Meta::new()), &job.meta);
        assert_eq!(later.read_record(&row), Reading::Record(Some(key)));
    }

    #[test]
    fn other_columns_are_refused() {
        let header = csv(keys(&["sku"], false), &["t"]).header();
        assert!(csv(keys(&["sku"], false), &["other"]).with_existing_header(&header).is_err());
        assert!(csv(keys(&["sku", "name"], false), &["t"]).with_existing_header(&header).is_err());
    }

    #[test]
    fn the_first_items_decide_the_columns_of_open_fields_for_later_runs_too() {
        let layout = Layout {
            meta: keys(&["sku"], false),
            has_open_fields: true,
            job_fields: vec![JobField::Item],
            ..Layout::default()
        };
        let first = Csv::new(&layout);
        first
            .prepare(&[r#"{"id":1,"sku":2}"#, r#"{"url":3}"#].map(|json| Row { fields: meta(json), ..Row::default() }));
        assert!(first.header().ends_with(b",bytes,sku,item,id,field_sku,field_url,fields_extra\r\n"));
        let later = Arc::new(Csv::new(&layout)).with_existing_header(&first.header()).unwrap();
        let job = Job { meta: meta(r#"{"sku":"a"}"#), ..Job::default() };
        let fields = meta(r#"{"sku":5,"late":6}"#);
        let row = encode(&*later, &Record { item: Some(2), ..record(&job, &fields, "") });
        assert!(row.ends_with(b",a,2,,5,,\"{\"\"late\"\":6}\"\r\n"), "{}", row.escape_ascii());
    }
}
