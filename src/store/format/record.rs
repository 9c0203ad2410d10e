//! One record of the output, and which fields the records of an output have.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::field_path::value_at;
use crate::job::{Job, JobKey, Meta, MetaKeys, Redirect};

/// Which fields the records of one output have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub meta: MetaKeys,
    /// The names of the extracted fields.
    pub fields: Vec<String>,
    /// The data brings more field names, as it does with `--each-json` and no named fields.
    pub has_open_fields: bool,
    /// `--key` may drop any row.
    pub has_key: bool,
    /// The fields that `--type` makes dates.
    pub date_fields: Vec<String>,
    pub job_fields: Vec<JobField>,
    pub headers: bool,
    pub body_path: bool,
    pub body: bool,
    /// `--columns`. If it is not empty, the records have these fields and no others.
    pub columns: Vec<String>,
    pub no_formula_guard: bool,
    /// The name and the layout of each of the config file's steps that writes rows. The rest is the sum of these.
    pub steps: Vec<(String, Layout)>,
}

impl Layout {
    /// Whether the records alone cannot say which jobs are done: a job may have any number of them, or they lack its URL.
    pub fn needs_journal(&self) -> bool {
        self.has_key || !self.job_fields.is_empty() || !self.columns.is_empty()
    }

    /// The record's own fields that come last in a table.
    pub fn long_fields(&self) -> Vec<String> {
        let all =
            [(self.headers, "headers"), (self.body_path, "body_path"), (self.body, "body"), (self.body, "body_base64")];
        all.into_iter().filter(|(is_kept, _)| *is_kept).map(|(_, name)| name.into()).collect()
    }

    /// The names of the extracted fields, each after its step's if there are steps.
    pub fn qualified_fields(&self) -> Vec<String> {
        let of_steps =
            self.steps.iter().flat_map(|(step, it)| it.fields.iter().map(move |name| format!("{step}.{name}")));
        if self.steps.is_empty() { self.fields.clone() } else { of_steps.collect() }
    }

    /// The names of the fields that extraction gives, with `item` if pages are split into items.
    pub fn extracted_names(&self) -> Vec<String> {
        let item = self.job_fields.iter().filter(|&&field| field == JobField::Item).map(ToString::to_string);
        self.fields.iter().cloned().chain(item).collect()
    }
}

/// A record field that only some kinds of run have.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum JobField {
    Step,
    RowId,
    ParentId,
    Item,
    FoundOn,
    Depth,
    Change,
    Previous,
    ScreenshotPath,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub job: &'a Job,
    pub key: JobKey,
    /// The name of its step in the config file, or else empty.
    pub step: &'a str,
    pub final_url: &'a str,
    pub status: u16,
    pub attempts: u32,
    pub elapsed_ms: u64,
    pub fetched_at: Timestamp,
    pub content_type: Option<&'a str>,
    pub bytes: u64,
    pub redirects: &'a [Redirect],
    pub item: Option<u32>,
    pub change: Option<&'static str>,
    pub previous: Option<&'a Meta>,
    pub fields: &'a Meta,
    pub headers: Option<&'a Meta>,
    pub body_path: Option<&'a str>,
    pub screenshot_path: Option<&'a str>,
    pub text: Option<&'a str>,
    /// The body's bytes, if `text` is absent or does not reproduce them exactly.
    pub binary: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    /// A record of `job` that has nothing else yet.
    pub fn of(job: &'a Job) -> Self {
        static NO_FIELDS: LazyLock<Meta> = LazyLock::new(Meta::new);
        Self {
            job,
            key: JobKey(0),
            step: "",
            final_url: "",
            status: 0,
            attempts: 0,
            elapsed_ms: 0,
            fetched_at: Timestamp::UNIX_EPOCH,
            content_type: None,
            bytes: 0,
            redirects: &[],
            item: None,
            change: None,
            previous: None,
            fields: &NO_FIELDS,
            headers: None,
            body_path: None,
            screenshot_path: None,
            text: None,
            binary: None,
        }
    }

    /// The names of the record's own fields that every run has.
    pub const USUAL_FIELDS: [&'static str; 8] =
        ["url", "final_url", "status", "attempts", "elapsed_ms", "fetched_at", "content_type", "bytes"];

    /// Its own fields that any run can put in `--columns`.
    pub const OPTIONAL_FIELDS: [&'static str; 4] = ["redirects", "headers", "body", "body_base64"];

    /// Whether some run's records have this field of their own.
    pub fn has_own_field(name: &str) -> bool {
        let is_in_any_run = Self::USUAL_FIELDS.contains(&name) || Self::OPTIONAL_FIELDS.contains(&name);
        is_in_any_run || name == "body_path" || name.parse::<JobField>().is_ok()
    }

    /// One of the record's own fields, or null if it has no such field.
    pub fn own_field(&self, name: &str) -> Value {
        match name {
            "url" => json!(self.job.url),
            "final_url" => json!(self.final_url),
            "status" => json!(self.status),
            "attempts" => json!(self.attempts),
            "elapsed_ms" => json!(self.elapsed_ms),
            "fetched_at" => json!(format!("{:.3}", self.fetched_at)),
            "content_type" => json!(self.content_type),
            "bytes" => json!(self.bytes),
            "redirects" => json!(self.redirects),
            "step" => json!(self.step),
            "row_id" => json!(self.key.row_id(self.item)),
            "parent_id" => json!(self.job.parent_id()),
            "item" => json!(self.item),
            "found_on" => json!(self.job.found_on),
            "depth" => json!(self.job.depth()),
            "change" => json!(self.change),
            "previous" => json!(self.previous),
            "headers" => json!(self.headers),
            "body_path" => json!(self.body_path),
            "screenshot_path" => json!(self.screenshot_path),
            "body" => json!(self.text),
            "body_base64" => json!(self.body_base64()),
            _ => Value::Null,
        }
    }

    /// The value of a name in `--columns`: an extracted field, else a key of `meta`, else one of the record's own fields.
    pub fn column(&self, name: &str) -> Cow<'_, Value> {
        let value = value_at(self.fields, name).or_else(|| value_at(&self.job.meta, name));
        value.map_or_else(|| Cow::Owned(self.own_field(name)), Cow::Borrowed)
    }

    pub fn body_base64(&self) -> Option<String> {
        self.binary.map(|bytes| BASE64_STANDARD.encode(bytes))
    }
}
