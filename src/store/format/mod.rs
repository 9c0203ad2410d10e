//! Output formats. A new one is a file that implements [`Format`], and a variant of [`Kind`].

mod csv;
mod escape;
mod jsonl;

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::{Job, JobKey, Meta, MetaKeys};

/// The variant's name, in lower case, is also the file extension.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Kind {
    #[default]
    Jsonl,
    Csv,
}

impl Kind {
    pub fn with(self, shape: &Shape) -> Arc<dyn Format> {
        match self {
            Self::Jsonl => Arc::new(jsonl::Jsonl),
            Self::Csv => Arc::new(csv::Csv::new(shape)),
        }
    }
}

/// What the records of one output hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub meta: MetaKeys,
    pub fields: Vec<String>,
    pub headers: bool,
    pub body_path: bool,
    pub body: bool,
}

pub struct Record<'a> {
    pub job: &'a Job,
    pub final_url: &'a str,
    pub status: u16,
    pub attempts: u32,
    pub elapsed_ms: u64,
    pub fetched_at: Timestamp,
    pub content_type: Option<&'a str>,
    pub bytes: usize,
    pub fields: &'a Meta,
    pub headers: Option<&'a Meta>,
    pub body_path: Option<&'a str>,
    pub text: Option<&'a str>,
    /// The bytes, where `text` is absent or is not exactly them.
    pub binary: Option<&'a [u8]>,
}

pub trait Format: Send + Sync {
    /// How every file in this format begins.
    fn signature(&self) -> &'static [u8];

    /// What comes before the first record. It ends as a record does.
    fn header(&self) -> Vec<u8> {
        Vec::new()
    }

    /// The format that continues a file with this header, or why there is none.
    fn continuing(self: Arc<Self>, header: &[u8]) -> Result<Arc<dyn Format>>;

    /// Writes the record into an empty `buffer`, and hands that back.
    fn encode(&self, record: &Record<'_>, buffer: Vec<u8>) -> Vec<u8>;

    /// The length of the first record in `bytes`, if all of it is there.
    fn record_len(&self, bytes: &[u8]) -> Option<usize>;

    /// Whether `bytes`, which do not read as one record, hide complete records behind a mistake such as an open quote.
    fn hides_records(&self, _bytes: &[u8]) -> bool {
        false
    }

    /// Which job a record is of. `None` if it is damaged.
    fn key_of_record(&self, record: &[u8]) -> Option<JobKey>;

    /// What [`Format::key_of_record`] will say of a job's record, given the key of its URL.
    fn key_of_job(&self, url: JobKey, meta: &Meta) -> JobKey;
}

fn base64(bytes: &[u8]) -> String {
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn record<'a>(job: &'a Job, fields: &'a Meta, text: &'a str) -> Record<'a> {
        Record {
            job,
            final_url: "http://a.test/",
            status: 200,
            attempts: 1,
            elapsed_ms: 31,
            fetched_at: Timestamp::UNIX_EPOCH,
            content_type: Some("text/html"),
            bytes: text.len(),
            fields,
            headers: None,
            body_path: None,
            text: Some(text),
            binary: None,
        }
    }

    pub fn meta(json: &str) -> Meta {
        serde_json::from_str(json).unwrap()
    }
}
