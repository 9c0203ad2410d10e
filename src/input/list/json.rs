//! Makes entries of JSON lines or array elements, and of the plain lines that `--url` takes as values.

use anyhow::{Result, bail};
use serde_json::Value;

use super::entry::{Columns, ListEntry, VALUE_COLUMN};
use super::lines::Line;
use super::markdown;
use super::options::Options;
use super::value::{UrlEvidence, is_url_column_name, quoted_list, same_name, strip_wrappers, trim, url_evidence};
use crate::job::Meta;
use crate::lenient_json;
use crate::text::safe_excerpt;

/// Half of what serde_json reads, so that records, which embed `meta`, always parse again.
const MAX_DEPTH: usize = 64;
const TOO_DEEP: &str = "the JSON is nested more than 64 levels deep";
const TAKE_THE_LIST_OUT: &str = "if the list is inside the object, take it out, as in jq .items FILE | scrape";

/// The entry for a line or an element of more than 64 KiB.
pub fn too_long(excerpt: String) -> ListEntry {
    let fault = format!(
        "the line is longer than 64 KiB: read an earlier run's output with --url-column fields.NAME; {TAKE_THE_LIST_OUT}"
    );
    ListEntry::unreadable(excerpt, fault)
}

/// Whether `line` starts a JSON object, which `{placeholder}` does not.
pub fn starts_object(line: &str) -> bool {
    trim(line).strip_prefix('{').is_some_and(|rest| rest.is_empty() || trim(rest).starts_with(['"', '\'', '}']))
}

/// Whether a list's first line starts an array, or an object that is spread over lines. `[title](url)` does not.
pub fn starts_document(line: &[u8], is_named_json: bool) -> bool {
    match line.trim_ascii().split_first() {
        Some((b'[', rest)) => is_named_json || rest.trim_ascii().first().is_none_or(|next| b"{[\"']/".contains(next)),
        Some((b'{', rest)) => rest.is_empty(),
        _ => false,
    }
}

pub enum Json {
    /// Each object holds its URL under one of these names.
    WithUrls { names: Vec<String>, are_records: bool },
    /// For `--url`: an object gives columns, and another JSON value or line is the column `value`.
    Values,
    /// The same, in a list that is not known to be JSON. No line is a comment, and `007` stays text.
    Lines { may_be_objects: bool },
}

impl Json {
    pub fn with_urls(options: &Options, sample: &[Line]) -> Self {
        let other_key = options.url_column.is_none().then(|| other_url_key(sample)).flatten();
        let names = other_key.map_or_else(|| options.url_column_names(), |key| vec![key]);
        Self::WithUrls { names, are_records: options.record_field().is_some() }
    }

    /// The columns of the sample's first readable row.
    pub fn columns(&self, sample: &[Line]) -> Columns {
        let first = sample.iter().filter_map(|line| self.entry(&line.text)).find(|entry| entry.fault.is_none());
        let has_object = sample.iter().any(|line| starts_object(&line.text));
        let open = has_object || !matches!(self, Self::Lines { .. });
        Columns { only_urls: first.is_some() && !has_object, first_row: first.map(|entry| entry.meta), open }
    }

    /// Refuses a `--url-column` that none of the sample's objects has.
    pub fn check_url_key(&self, sample: &[Line]) -> Result<()> {
        let Self::WithUrls { names, are_records } = self else { return Ok(()) };
        if let Some(first) = objects(sample).next()
            && !objects(sample).any(|mut object| take_url(&mut object, names, *are_records).is_some())
        {
            let paths = first.iter().flat_map(|(key, value)| match value.as_object() {
                Some(inner) => inner.keys().map(|inner| format!("{key}.{inner}")).collect(),
                None => vec![key.clone()],
            });
            bail!("--url-column {} is not one of its keys, which are {}", safe_excerpt(&names[0]), quoted_list(paths));
        }
        Ok(())
    }

    pub fn entry(&self, line: &str) -> Option<ListEntry> {
        let line = trim(line);
        let as_value = |value| ListEntry::new(Value::Null, Meta::from_iter([(VALUE_COLUMN.to_owned(), value)]));
        let is_comment = line.starts_with('#') || markdown::is_decoration(line);
        if line.is_empty() || is_comment && !matches!(self, Self::Lines { .. }) {
            return None;
        }
        Some(match self {
            Self::Lines { may_be_objects } => match (*may_be_objects && starts_object(line)).then(|| parse(line)) {
                Some(Ok(Some(Value::Object(columns)))) => ListEntry::new(Value::Null, columns),
                Some(Err(fault)) => ListEntry::unreadable(line, fault),
                _ => as_value(line.into()),
            },
            Self::Values => match parse(line).transpose()? {
                Ok(Value::Object(columns)) => ListEntry::new(Value::Null, columns),
                Ok(value) => as_value(value),
                Err(fault) if line.starts_with(['{', '"']) => ListEntry::unreadable(line, fault),
                Err(_) => as_value(line.into()),
            },
            Self::WithUrls { names, are_records } => {
                let entry = parse(line).transpose()?.and_then(|value| entry_with_url(value, names, *are_records));
                entry.unwrap_or_else(|fault| {
                    ListEntry::unreadable(crate::text::shorten(line, crate::job::MAX_LINE), fault)
                })
            }
        })
    }
}

fn objects(sample: &[Line]) -> impl Iterator<Item = Meta> {
    let values = sample.iter().filter_map(|line| parse(trim(&line.text)).ok()?);
    values.filter_map(|value| if let Value::Object(object) = value { Some(object) } else { None })
}

/// If no object has a key `url`: the first object's only key that holds full URLs, if it has a name such as `link`.
fn other_url_key(sample: &[Line]) -> Option<String> {
    if objects(sample).any(|object| object.keys().any(|key| same_name(key, "url"))) {
        return None;
    }
    let holds_urls = |value: &Value| {
        value.get(0).unwrap_or(value).as_str().is_some_and(|text| url_evidence(text) == UrlEvidence::Scheme)
    };
    let mut keys = objects(sample).next()?.into_iter().filter(|(_, value)| holds_urls(value)).map(|(key, _)| key);
    keys.next().filter(|key| is_url_column_name(key) && keys.next().is_none())
}

fn entry_with_url(value: Value, names: &[String], are_records: bool) -> Result<ListEntry, String> {
    let (url, meta) = match value {
        Value::String(_) => (value, Meta::new()),
        Value::Object(mut object) => match take_url(&mut object, names, are_records) {
            Some(url) => (url, object),
            None => {
                let key = safe_excerpt(&names[0]);
                let holds_list = object.values().any(|value| value.get(0).is_some_and(Value::is_object));
                let advice = if holds_list { TAKE_THE_LIST_OUT } else { "name the URL's key with --url-column" };
                return Err(format!("the object has no key \"{key}\": {advice}"));
            }
        },
        _ => return Err("it is JSON, but neither an object nor a URL".into()),
    };
    Ok(ListEntry::new(url.as_str().map(|text| strip_wrappers(text).into()).unwrap_or(url), meta))
}

/// Removes the URL, and leaves what becomes `meta`. A literal key wins over a nested one.
fn take_url(object: &mut Meta, names: &[String], are_records: bool) -> Option<Value> {
    if let Some(url) = take_key(object, &names[0]) {
        return Some(url);
    }
    let Some(url) = take_nested(object, &names[0]) else {
        // `--columns` writes flat records.
        let is_flat = !object.contains_key("final_url");
        return names[1..].iter().filter(|_| is_flat).find_map(|name| take_key(object, name));
    };
    if are_records {
        let mut section = |name| if let Some(Value::Object(inner)) = object.remove(name) { inner } else { Meta::new() };
        *object = section("meta").into_iter().chain(section("fields")).collect();
    }
    Some(url)
}

/// The exact spelling wins.
fn take_key(object: &mut Meta, name: &str) -> Option<Value> {
    object.shift_remove(name).or_else(|| {
        let key = object.keys().find(|key| same_name(key, name))?.clone();
        object.shift_remove(&key)
    })
}

fn take_nested(object: &mut Meta, path: &str) -> Option<Value> {
    path.match_indices('.').find_map(|(dot, _)| {
        let inner = object.get_mut(&path[..dot])?.as_object_mut()?;
        let rest = &path[dot + 1..];
        take_key(inner, rest).or_else(|| take_nested(inner, rest))
    })
}

/// `None` for a line that holds only a comment.
fn parse(text: &str) -> Result<Option<Value>, String> {
    let value = match serde_json::from_str(text) {
        Ok(value) => Some(value),
        // serde_json gives its own nesting limit no error kind.
        Err(cause) if cause.to_string().starts_with("recursion limit") => return Err(TOO_DEEP.into()),
        Err(cause) => parse_leniently(text).ok_or_else(|| match cause.line() {
            1 => format!("the line is not valid JSON, from column {}", cause.column()),
            line => format!("the element is not valid JSON, from its line {line}"),
        })?,
    };
    if value.as_ref().is_some_and(|value| depth(value) > MAX_DEPTH) { Err(TOO_DEEP.into()) } else { Ok(value) }
}

fn parse_leniently(text: &str) -> Option<Option<Value>> {
    lenient_json::values(text).filter(|values| values.len() <= 1).map(|mut values| values.pop())
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
