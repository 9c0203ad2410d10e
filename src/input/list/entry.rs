//! What the reader of each format gives: entries, and what is known about their columns.

use anyhow::{Error, Result, anyhow};
use serde_json::Value;

use super::options::Options;
use super::value::quoted_list;
use crate::job::{Meta, MetaKeys};
use crate::text::safe_excerpt;

/// With `--url`, the column that holds a line of a list that has no columns.
pub const VALUE_COLUMN: &str = "value";

/// One row of a list, as its format gives it.
#[derive(Default)]
pub struct ListEntry {
    /// A URL or a list of URLs. With `--url`, it is `Null` unless the format has nothing but URLs.
    pub(super) url: Value,
    /// The other columns.
    pub(super) meta: Meta,
    /// Why the row cannot be read. `url` then holds its text.
    pub(super) fault: Option<String>,
    /// Such as `urls.txt:12`.
    pub(super) source: String,
}

impl ListEntry {
    /// A URL that was given on the command line.
    pub fn argument(url: String, number: usize) -> Self {
        Self { source: format!("argument:{number}"), ..Self::new(url, Meta::new()) }
    }

    pub(super) fn new(url: impl Into<Value>, meta: Meta) -> Self {
        Self { url: url.into(), meta, fault: None, source: String::new() }
    }

    pub(super) fn unreadable(text: impl Into<String>, fault: impl Into<String>) -> Self {
        Self { fault: Some(fault.into()), ..Self::new(text.into(), Meta::new()) }
    }

    pub(super) fn too_long(excerpt: String) -> Self {
        Self::unreadable(excerpt, "the line is longer than 64 KiB")
    }
}

/// What the start of a list shows about its columns.
#[derive(Default)]
pub struct Columns {
    /// The first row's columns, without the URL column. `None` if the list has no row.
    pub(super) first_row: Option<Meta>,
    /// Later rows may bring other columns.
    pub(super) open: bool,
    /// The list has nothing but URLs, with no heading for `--url-column` to name.
    pub only_urls: bool,
}

impl Columns {
    pub fn of_bare_urls(options: &Options) -> Self {
        let value = options.url_template.as_ref().map(|_| (VALUE_COLUMN.to_owned(), Value::Null));
        Self { first_row: Some(Meta::from_iter(value)), open: false, only_urls: true }
    }

    pub fn meta_keys(&self) -> MetaKeys {
        MetaKeys { known: self.first_row.iter().flat_map(Meta::keys).cloned().collect(), open: self.open }
    }

    /// Refuses a template that names a column which the first row lacks, since that is most likely a typing mistake.
    pub fn check_placeholders(&self, options: &Options) -> Result<()> {
        let Some(row) = &self.first_row else { return Ok(()) };
        match options.placeholders().find(|name| crate::template::column(row, name).is_none()) {
            Some(name) => Err(unknown_placeholder(name, row.keys())),
            None => Ok(()),
        }
    }
}

/// Entries with their line numbers.
pub type NumberedEntries = Box<dyn Iterator<Item = Result<(u64, ListEntry)>> + Send>;

/// The error for a placeholder that is not among a list's `columns`.
pub fn unknown_placeholder(name: &str, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Error {
    let columns = quoted_list(columns);
    let advice = match columns.as_str() {
        "" => "it has only URLs; use a table or JSON with that column, or --url with {{value}}".into(),
        "\"value\"" => "each line is the column \"value\". If it is a table, pass --input-format csv".into(),
        _ if name == VALUE_COLUMN => {
            format!("its columns are {columns}. If it has no header, pass --input-format text")
        }
        _ => format!("its columns are {columns}"),
    };
    let name = safe_excerpt(name);
    anyhow!("{{{{{name}}}}} names no column of the list: {advice}. For pagination, name it in --cursor or --page-param")
}
