//! One JSON object a line. `url` comes first and `meta` before anything long, so a resume reads only the start of each.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::{Format, Record, base64, escape};
use crate::job::{JobKey, Meta};

pub struct Jsonl;

impl Format for Jsonl {
    fn signature(&self) -> &'static [u8] {
        b"{\"url\":"
    }

    fn continuing(self: Arc<Self>, _: &[u8]) -> Result<Arc<dyn Format>> {
        Ok(self)
    }

    fn encode(&self, record: &Record<'_>, mut buffer: Vec<u8>) -> Vec<u8> {
        let room = record.text.map_or(0, |text| text.len() + text.len() / 8);
        buffer.reserve_exact(1024 + room);
        let mut line = Line(buffer);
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
        if let Some(bytes) = record.binary {
            line.text(",\"body_base64\":", &base64(bytes));
        }
        line.0.extend_from_slice(b"}\n");
        line.0
    }

    /// A power cut can leave a hole of zeros. They end a record too, so that the damaged one is seen as such.
    fn record_len(&self, bytes: &[u8]) -> Option<usize> {
        let end = memchr::memchr2(b'\n', 0, bytes)?;
        Some(end + bytes[end..].iter().take_while(|&&byte| byte == 0).count().max(1))
    }

    fn key_of_record(&self, record: &[u8]) -> Option<JobKey> {
        record.strip_suffix(b"\n")?.trim_ascii_end().strip_suffix(b"}")?;
        let (url, meta) = as_we_write(record).or_else(|| as_rewritten(record))?;
        Some(JobKey::of(&url, &meta))
    }

    fn key_of_job(&self, url: JobKey, meta: &Meta) -> JobKey {
        url.with_meta(meta)
    }
}

/// A record being written.
struct Line(Vec<u8>);

impl Line {
    fn json(&mut self, key: &str, value: impl Serialize) {
        self.0.extend_from_slice(key.as_bytes());
        serde_json::to_writer(&mut self.0, &value).expect("plain data, written to memory");
    }

    fn time(&mut self, key: &str, time: Timestamp) {
        const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
        self.0.extend_from_slice(key.as_bytes());
        self.0.push(b'"');
        PRINTER.print_timestamp(&time, &mut self.0).expect("written to memory");
        self.0.push(b'"');
    }

    /// For long text.
    fn text(&mut self, key: &str, text: &str) {
        self.0.extend_from_slice(key.as_bytes());
        escape::quote(text, &mut self.0);
    }
}

/// A quote inside a string is escaped, so the keys that are looked for here cannot be part of a value.
fn as_we_write(record: &[u8]) -> Option<(Cow<'_, str>, Meta)> {
    fn first<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
        T::deserialize(&mut serde_json::Deserializer::from_slice(bytes)).ok()
    }
    let url = first(record.strip_prefix(Jsonl.signature())?)?;
    let (head, rest) = record.split_at(memmem::find(record, b",\"bytes\":")?);
    memmem::find(head, b",\"fetched_at\":")?;
    let rest = &rest[",\"bytes\":".len()..];
    let rest = &rest[rest.iter().position(|byte| !byte.is_ascii_digit())?..];
    Some((url, rest.strip_prefix(b",\"meta\":").map_or(Some(Meta::new()), first)?))
}

/// A record that another program has read and written again, with its own spacing.
fn as_rewritten(record: &[u8]) -> Option<(Cow<'_, str>, Meta)> {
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
    use super::super::tests::{meta, record};
    use super::*;
    use crate::job::Job;

    #[test]
    fn a_record_is_json_and_gives_back_its_job() {
        let job = Job {
            url: "a.test/\",\"bytes\":1".into(),
            meta: meta(r#"{"id":12345678901234567890123}"#),
            ..Job::default()
        };
        let (fields, text) = (meta(r#"{"meta":{"x":1}}"#), "\0\"\\\n\u{7f}é".repeat(900));
        let line = Jsonl.encode(&record(&job, &fields, &text), Vec::new());
        let json: serde_json::Value = serde_json::from_slice(&line).unwrap();
        assert_eq!(
            (json["body"].as_str(), json["fetched_at"].as_str()),
            (Some(&*text), Some("1970-01-01T00:00:00.000Z"))
        );
        assert_eq!(Jsonl.record_len(&line), Some(line.len()));
        let respaced = format!("{json:#}").replace('\n', " ") + "\r\n";
        for line in [&line, respaced.as_bytes()] {
            assert_eq!(Jsonl.key_of_record(line), Some(JobKey::of(&job.url, &job.meta)));
        }
    }

    #[test]
    fn a_list_is_not_taken_for_an_output() {
        assert_eq!(Jsonl.key_of_record(b"{\"url\":\"a.test\",\"bytes\":1}\n"), None);
    }
}
