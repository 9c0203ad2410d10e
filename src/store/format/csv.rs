//! CSV that spreadsheets open as it is: a BOM, CRLF, and no cell that would run as a formula.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use regex::bytes::Regex;
use serde_json::Value;

use super::{Format, Record, Shape, base64};
use crate::job::{JobKey, Meta};
use crate::text::safe_excerpt;

const BOM: &str = "\u{feff}";
const FIXED: [&str; 8] =
    ["url", "final_url", "status", "attempts", "elapsed_ms", "fetched_at", "content_type", "bytes"];
const EXTRA: &str = "meta_extra";
const RESERVED: [&str; 5] = [EXTRA, "headers", "body_path", "body", "body_base64"];

#[derive(Clone)]
pub struct Csv {
    shape: Shape,
    /// The headings from `bytes` to the first field: those of `meta`, and `meta_extra` if it is there.
    meta_columns: Vec<String>,
    /// The headings from the first field on.
    last_columns: Vec<String>,
}

impl Csv {
    pub fn new(shape: &Shape) -> Self {
        let fields = shape.fields.iter().map(|name| heading("field_", name, &[]));
        let others = [
            (shape.headers, "headers"),
            (shape.body_path, "body_path"),
            (shape.body, "body"),
            (shape.body, "body_base64"),
        ];
        let others = others.into_iter().filter(|(wanted, _)| *wanted).map(|(_, name)| name.to_owned());
        let mut csv =
            Self { shape: shape.clone(), meta_columns: Vec::new(), last_columns: fields.chain(others).collect() };
        csv.meta_columns = shape.meta.known.iter().map(|key| csv.meta_heading(key)).collect();
        if shape.meta.open {
            csv.meta_columns.push(EXTRA.into());
        }
        csv
    }

    /// It depends on the key and the fields alone, so a replay, which has no list, finds the same column.
    fn meta_heading(&self, key: &str) -> String {
        heading("meta_", key, &self.last_columns)
    }

    /// Whether a file with these columns for `meta` has a place for all of this run's.
    fn meta_fits(&self, columns: &[String]) -> bool {
        let has_extra = columns.iter().any(|column| column == EXTRA);
        let is_meta = |column: &String| column == EXTRA || !RESERVED.contains(&column.as_str());
        columns.iter().all(is_meta) && (has_extra || self.meta_columns.iter().all(|wanted| columns.contains(wanted)))
    }

    fn meta_cells(&self, meta: &Meta) -> Vec<String> {
        let place_of = |heading: &str| self.meta_columns.iter().position(|column| column == heading);
        let mut cells = vec![String::new(); self.meta_columns.len()];
        let mut extra = Meta::new();
        for (key, value) in meta {
            if let Some(place) = place_of(&self.meta_heading(key)) {
                cells[place] = safe_cell(value);
            } else {
                extra.insert(key.clone(), value.clone());
            }
        }
        if !extra.is_empty()
            && let Some(place) = place_of(EXTRA)
        {
            extra.sort_keys();
            cells[place] = Value::Object(extra).to_string();
        }
        cells
    }
}

/// `name`, or `prefix` and `name` if it collides. A name that looks like such a result gets the prefix too, so that
/// no two names share a heading.
fn heading(prefix: &str, name: &str, taken: &[String]) -> String {
    let collides =
        |name: &str| FIXED.contains(&name) || RESERVED.contains(&name) || taken.iter().any(|other| other == name);
    let mut stems = std::iter::successors(Some(name), |name| name.strip_prefix(prefix));
    if stems.any(collides) { format!("{prefix}{name}") } else { as_text(name).into_owned() }
}

fn safe_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => as_text(text).into_owned(),
        other => as_text(&other.to_string()).into_owned(),
    }
}

/// Puts an apostrophe before what a spreadsheet would run. A number stays a number.
fn as_text(cell: &str) -> Cow<'_, str> {
    let start = cell.trim_start_matches([' ', '\0']);
    let digits = start.trim_start_matches(['-', '+']);
    let is_number = start.len() - digits.len() == 1
        && digits.contains(|c: char| c.is_ascii_digit())
        && (digits.chars().all(|c| c.is_ascii_digit() || ".,".contains(c)) || start.parse::<f64>().is_ok());
    let runs = start.starts_with(['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠']) && !is_number;
    if runs { format!("'{cell}").into() } else { cell.into() }
}

fn row(cells: impl IntoIterator<Item = impl AsRef<[u8]>>, buffer: Vec<u8>) -> Vec<u8> {
    let mut writer =
        csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).buffer_capacity(512).from_writer(buffer);
    writer.write_record(cells).expect("one row, written to memory");
    writer.into_inner().expect("written to memory")
}

fn cells(row: &[u8]) -> Option<csv::StringRecord> {
    csv::ReaderBuilder::new().has_headers(false).buffer_capacity(512).from_reader(row).into_records().next()?.ok()
}

impl Format for Csv {
    fn signature(&self) -> &'static [u8] {
        "\u{feff}url,final_url,status,attempts,elapsed_ms,fetched_at,content_type,bytes".as_bytes()
    }

    fn header(&self) -> Vec<u8> {
        let named = self.meta_columns.iter().chain(&self.last_columns).map(String::as_str);
        row(FIXED.into_iter().chain(named), BOM.into())
    }

    fn continuing(self: Arc<Self>, header: &[u8]) -> Result<Arc<dyn Format>> {
        let has: Vec<String> = cells(header).iter().flatten().skip(FIXED.len()).map(String::from).collect();
        match has.strip_suffix(self.last_columns.as_slice()) {
            Some(meta_columns) if self.meta_fits(meta_columns) => {
                Ok(Arc::new(Self { meta_columns: meta_columns.to_vec(), ..Arc::unwrap_or_clone(self) }))
            }
            _ => {
                let wanted = [self.meta_columns.as_slice(), &self.last_columns].concat();
                let list =
                    |names: &[String]| if names.is_empty() { "none".into() } else { safe_excerpt(&names.join(",")) };
                bail!("after bytes it has the columns {}, and this run has {}", list(&has), list(&wanted))
            }
        }
    }

    fn encode(&self, record: &Record<'_>, buffer: Vec<u8>) -> Vec<u8> {
        let mut cells: Vec<Cow<'_, str>> = vec![
            as_text(&record.job.url),
            record.final_url.into(),
            record.status.to_string().into(),
            record.attempts.to_string().into(),
            record.elapsed_ms.to_string().into(),
            format!("{:.3}", record.fetched_at).into(),
            as_text(record.content_type.unwrap_or_default()),
            record.bytes.to_string().into(),
        ];
        cells.extend(self.meta_cells(&record.job.meta).into_iter().map(Cow::from));
        for name in &self.shape.fields {
            cells.push(record.fields.get(name).map(safe_cell).unwrap_or_default().into());
        }
        if let Some(headers) = record.headers {
            cells.push(Value::Object(headers.clone()).to_string().into());
        }
        if let Some(path) = record.body_path {
            cells.push(as_text(path));
        }
        if self.shape.body {
            let binary = as_text(&record.binary.map(base64).unwrap_or_default()).into_owned();
            cells.extend([as_text(record.text.unwrap_or_default()), binary.into()]);
        }
        row(cells.iter().map(|cell| cell.as_bytes()), buffer)
    }

    fn record_len(&self, bytes: &[u8]) -> Option<usize> {
        let mut quoted = false;
        for place in memchr::memchr2_iter(b'"', b'\n', bytes) {
            if bytes[place] == b'"' {
                quoted = !quoted;
            } else if !quoted {
                return Some(place + 1);
            }
        }
        None
    }

    fn hides_records(&self, bytes: &[u8]) -> bool {
        // Every row has `status`, `attempts`, `elapsed_ms` and `fetched_at` side by side.
        static ROW: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u),\d{3},\d+,\d+,\d{4}-\d\d-\d\dT[\d:.]+Z,").expect("a valid pattern"));
        let is_one_line = bytes.strip_suffix(b"\r\n").is_some_and(|line| !line.contains(&b'\n'));
        let columns = FIXED.len() + self.meta_columns.len() + self.last_columns.len();
        let is_full_row = is_one_line && bytes.split(|&byte| byte == b',').count() >= columns;
        ROW.find_iter(bytes).nth(1).is_some() || (is_full_row && self.record_len(bytes).is_none())
    }

    fn key_of_record(&self, record: &[u8]) -> Option<JobKey> {
        let cells = cells(record)?;
        if cells.len() != FIXED.len() + self.meta_columns.len() + self.last_columns.len() {
            return None;
        }
        let _status: u16 = cells[2].parse().ok()?;
        let url = JobKey::of(cells[0].strip_prefix('\'').unwrap_or(&cells[0]), &Meta::new());
        let meta_cells = cells.iter().skip(FIXED.len()).take(self.meta_columns.len());
        Some(meta_cells.fold(url, |key, cell| key.with(cell.as_bytes())))
    }

    /// Cells have no types, so a job is known by the cells that it would be written as.
    fn key_of_job(&self, url: JobKey, meta: &Meta) -> JobKey {
        self.meta_cells(meta).iter().fold(url, |key, cell| key.with(cell.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{meta, record};
    use super::*;
    use crate::job::{Job, MetaKeys};

    fn closed(keys: &[&str]) -> MetaKeys {
        MetaKeys { known: keys.iter().map(|key| key.to_string()).collect(), open: false }
    }

    fn open(keys: &[&str]) -> MetaKeys {
        MetaKeys { open: true, ..closed(keys) }
    }

    fn csv(meta: MetaKeys, fields: &[&str]) -> Arc<Csv> {
        let fields = fields.iter().map(|name| name.to_string()).collect();
        Arc::new(Csv::new(&Shape { meta, fields, ..Shape::default() }))
    }

    #[test]
    fn formulas_stay_text_and_numbers_stay_numbers() {
        for runs in ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", " =1", "-inf", "--1"] {
            assert_eq!(as_text(runs), format!("'{runs}"));
        }
        for stays in ["-3.5", "+1e-3", "-1.234,50", "007", "a=b", ""] {
            assert_eq!(as_text(stays), stays);
        }
    }

    #[test]
    fn colliding_names_get_a_prefix() {
        let header = csv(open(&["status", "meta_status", "t", "meta_title", "=x"]), &["t", "bytes"]).header();
        assert!(
            header.ends_with(b",bytes,meta_status,meta_meta_status,meta_t,meta_title,'=x,meta_extra,t,field_bytes\r\n")
        );
    }

    #[test]
    fn a_row_gives_back_its_job_to_a_run_without_the_list() {
        let job =
            Job { url: "a.test".into(), meta: meta(r#"{"sku":"=007","status":1,"new":[1,"\n"]}"#), ..Job::default() };
        let first = csv(open(&["sku", "status", "gone"]), &["t"]);
        let row = first.encode(&record(&job, &meta(r#"{"t":["a\"\n"]}"#), ""), Vec::new());
        assert!(row.ends_with(b"'=007,1,,\"{\"\"new\"\":[1,\"\"\\n\"\"]}\",\"[\"\"a\\\"\"\\n\"\"]\"\r\n"));
        let later = csv(closed(&[]), &["t"]).continuing(&first.header()).unwrap();
        assert_eq!(later.record_len(&row), Some(row.len()));
        assert_eq!(later.key_of_record(&row), Some(later.key_of_job(JobKey::of("a.test", &Meta::new()), &job.meta)));
    }

    #[test]
    fn other_columns_are_refused() {
        let header = csv(closed(&["sku"]), &["t"]).header();
        assert!(csv(closed(&["sku"]), &["other"]).continuing(&header).is_err());
        assert!(csv(closed(&["sku", "name"]), &["t"]).continuing(&header).is_err());
    }
}
