//! One JSON object a line. `url` comes first and `meta` before anything long, so a resume reads only the start of each.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use memchr::memmem;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::encoder::{Encoder, Reading, Tail, TextFormat, starts_like, without_final_zeros};
use super::escape;
use super::record::{Layout, Record};
use crate::job::{JobKey, Meta};

/// How every record begins, unless `--columns` is given.
const SIGNATURE: &[u8] = b"{\"url\":";

pub struct Jsonl {
    layout: Layout,
}

impl Jsonl {
    pub fn new(layout: &Layout) -> Self {
        Self { layout: layout.clone() }
    }

    fn encode_columns(&self, record: &Record<'_>, mut line: Line<'_>) {
        for (index, name) in self.layout.columns.iter().enumerate() {
            line.json(if index == 0 { "{" } else { "," }, name);
            line.json(":", record.column(name));
        }
    }

    fn encode_all(&self, record: &Record<'_>, mut line: Line<'_>) {
        line.json("{\"url\":", &record.job.url);
        line.json(",\"final_url\":", record.final_url);
        line.json(",\"status\":", record.status);
        line.json(",\"attempts\":", record.attempts);
        line.json(",\"elapsed_ms\":", record.elapsed_ms);
        line.time(",\"fetched_at\":", record.fetched_at);
        line.json(",\"content_type\":", record.content_type);
        line.json(",\"bytes\":", record.bytes);
        if !record.job.meta.is_empty() {
            line.json(",\"meta\":", &record.job.meta);
        }
        if !record.redirects.is_empty() {
            line.json(",\"redirects\":", record.redirects);
        }
        for name in self.layout.job_fields.iter().map(<&str>::from) {
            let value = record.own_field(name);
            if !value.is_null() || name == "parent_id" {
                line.json(",", name);
                line.json(":", value);
            }
        }
        if !record.fields.is_empty() {
            line.json(",\"fields\":", record.fields);
        }
        if let Some(headers) = record.headers {
            line.json(",\"headers\":", headers);
        }
        if let Some(path) = record.body_path {
            line.json(",\"body_path\":", path);
        }
        if let Some(text) = record.text {
            line.text(",\"body\":", text);
        }
        if let Some(encoded) = record.body_base64() {
            line.text(",\"body_base64\":", &encoded);
        }
    }
}

impl Encoder for Jsonl {
    fn encode(&self, record: &Record<'_>, out: &mut Vec<u8>) {
        out.reserve(1024 + record.text.map_or(0, |text| text.len() + text.len() / 8));
        if self.layout.columns.is_empty() {
            self.encode_all(record, Line(out));
        } else {
            self.encode_columns(record, Line(out));
        }
        out.extend_from_slice(b"}\n");
    }
}

impl TextFormat for Jsonl {
    fn with_existing_header(self: Arc<Self>, _: &[u8]) -> Result<Arc<dyn TextFormat>> {
        Ok(self)
    }

    fn line_break(&self) -> &'static [u8] {
        b"\n"
    }

    fn could_begin(&self, bytes: &[u8]) -> bool {
        starts_like(without_bom(bytes), if self.layout.columns.is_empty() { SIGNATURE } else { b"{" })
    }

    /// A power cut can leave a run of zeros in the file. It ends a record too, so that the damaged one is not read.
    fn record_len(&self, bytes: &[u8]) -> Option<usize> {
        let end = memchr::memchr2(b'\n', 0, bytes)?;
        Some(end + bytes[end..].iter().take_while(|&&byte| byte == 0).count().max(1))
    }

    fn read_record(&self, record: &[u8]) -> Reading {
        let record = without_bom(record).trim_ascii();
        if !(record.starts_with(b"{") && record.ends_with(b"}")) {
            return Reading::Damaged;
        }
        if self.layout.needs_journal() {
            return Reading::Record(None);
        }
        let job = read_job_from_start(record).or_else(|| read_job_from_whole(record));
        job.map_or(Reading::Damaged, |(url, meta)| Reading::Record(Some(JobKey::of(&url, &meta))))
    }

    fn read_tail(&self, bytes: &[u8]) -> Tail {
        let bytes = without_final_zeros(bytes);
        let is_cut_short = serde_json::from_slice::<IgnoredAny>(bytes).is_err_and(|error| error.is_eof());
        if is_cut_short && self.could_begin(bytes) { Tail::Partial } else { Tail::Unterminated }
    }
}

/// An editor may have saved the file with a byte order mark.
fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// A record being written.
struct Line<'a>(&'a mut Vec<u8>);

impl Line<'_> {
    fn json(&mut self, key: &str, value: impl Serialize) {
        self.0.extend_from_slice(key.as_bytes());
        serde_json::to_writer(&mut *self.0, &value).expect("plain data, written to memory");
    }

    fn time(&mut self, key: &str, time: Timestamp) {
        const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
        self.0.extend_from_slice(key.as_bytes());
        self.0.push(b'"');
        PRINTER.print_timestamp(&time, &mut *self.0).expect("written to memory");
        self.0.push(b'"');
    }

    /// The same as `json`, but faster for long text.
    fn text(&mut self, key: &str, text: &str) {
        self.0.extend_from_slice(key.as_bytes());
        escape::quote(text, self.0);
    }
}

/// Reads the URL and `meta` of a record as scrape writes it, without parsing its body. A quote inside a string is
/// escaped, so the keys that are searched for here cannot be part of a value.
fn read_job_from_start(record: &[u8]) -> Option<(Cow<'_, str>, Meta)> {
    fn first<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
        T::deserialize(&mut serde_json::Deserializer::from_slice(bytes)).ok()
    }
    let url = first(record.strip_prefix(SIGNATURE)?)?;
    let (head, rest) = record.split_at(memmem::find(record, b",\"bytes\":")?);
    memmem::find(head, b",\"fetched_at\":")?;
    let rest = &rest[",\"bytes\":".len()..];
    let rest = &rest[rest.iter().position(|byte| !byte.is_ascii_digit())?..];
    Some((url, rest.strip_prefix(b",\"meta\":").map_or(Some(Meta::new()), first)?))
}

/// Reads the URL and `meta` of a record that another program has rewritten, with its own order and spacing.
fn read_job_from_whole(record: &[u8]) -> Option<(Cow<'_, str>, Meta)> {
    #[derive(Deserialize)]
    struct Known {
        url: String,
        #[serde(rename = "fetched_at")]
        _fetched_at: String,
        #[serde(default)]
        meta: Meta,
    }
    serde_json::from_slice(record).ok().map(|known: Known| (known.url.into(), known.meta))
}

#[cfg(test)]
mod tests {
    use super::super::tests::{encode, meta, record};
    use super::*;
    use crate::job::Job;

    #[test]
    fn a_record_is_json_and_identifies_its_job() {
        let format = Jsonl::new(&Layout::default());
        let job = Job {
            url: "a.test/\",\"bytes\":1".into(),
            meta: meta(r#"{"id":12345678901234567890123}"#),
            ..Job::default()
        };
        let fields = meta(r#"{"meta":{"x":1}}"#);
        let text = "\0\"\\\n\u{7f}é".repeat(900);
        let line = encode(&format, &record(&job, &fields, &text));
        let json: serde_json::Value = serde_json::from_slice(&line).unwrap();
        assert_eq!(
            (json["body"].as_str(), json["fetched_at"].as_str()),
            (Some(&*text), Some("1970-01-01T00:00:00.000Z"))
        );
        assert_eq!(format.record_len(&line), Some(line.len()));
        let respaced = format!("{json:#}").replace('\n', " ") + "\r\n";
        for line in [&line, respaced.as_bytes()] {
            assert_eq!(format.read_record(line), Reading::Record(Some(job.key())));
        }
    }

    #[test]
    fn a_list_is_not_mistaken_for_an_output() {
        assert_eq!(Jsonl::new(&Layout::default()).read_record(b"{\"url\":\"a.test\",\"bytes\":1}\n"), Reading::Damaged);
    }

    #[test]
    fn columns_come_from_fields_then_meta_then_the_record() {
        let columns = ["status", "url", "bytes", "none"].map(String::from).into();
        let job = Job { meta: meta(r#"{"url":"meta","status":"meta"}"#), ..Job::default() };
        let fields = meta(r#"{"status":"field"}"#);
        let line = encode(&Jsonl::new(&Layout { columns, ..Layout::default() }), &record(&job, &fields, "abc"));
        assert_eq!(line, b"{\"status\":\"field\",\"url\":\"meta\",\"bytes\":3,\"none\":null}\n");
    }
}
