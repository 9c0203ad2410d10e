//! One JSON object a line.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::Row;
use super::columns::listed;
use super::lines::Line;
use super::value::{same_name, trim, unwrapped};
use crate::job::{Meta, MetaKeys};
use crate::text::safe_excerpt;

/// Half of what serde_json reads, so that records, which embed `meta`, always parse again.
const MAX_DEPTH: usize = 64;
const TOO_DEEP: &str = "the JSON is nested more than 64 levels deep";

pub struct Jsonl {
    url_key: String,
    first_keys: Vec<String>,
}

/// Whether `line` starts a JSON object, which `{placeholder}` does not.
pub fn starts_object(line: &str) -> bool {
    trim(line).strip_prefix('{').is_some_and(|rest| rest.is_empty() || trim(rest).starts_with(['"', '}']))
}

/// Refuses JSON that is one document, given its first line.
pub fn refuse_document(line: &str) -> Result<()> {
    let line = trim(line);
    if line.strip_prefix('[').is_some_and(|rest| rest.is_empty() || trim(rest).starts_with(['{', '[', '"', ']'])) {
        bail!("it is a JSON array, not JSON Lines: convert it with jq -rc '.[]' FILE | scrape");
    }
    ensure!(line != "{", "it is JSON spread over many lines, not JSON Lines: convert it with jq -c . FILE | scrape");
    Ok(())
}

impl Jsonl {
    /// `complete` says that the sample is large enough to show a mistyped `named_key`.
    pub fn new(sample: &[Line], named_key: Option<&str>, complete: bool) -> Result<Self> {
        let mut jsonl = Self { url_key: named_key.unwrap_or("url").to_owned(), first_keys: Vec::new() };
        let objects = || sample.iter().filter_map(|line| parse(trim(&line.text)).ok());
        if let Some(mut first) = objects().next() {
            ensure!(
                named_key.is_none() || !complete || objects().any(|mut object| jsonl.take_url(&mut object).is_some()),
                "--url-column {} is not one of its keys, which are {}",
                safe_excerpt(&jsonl.url_key),
                listed(first.keys())
            );
            jsonl.take_url(&mut first);
            jsonl.first_keys = first.keys().cloned().collect();
        }
        Ok(jsonl)
    }

    pub fn meta_keys(&self) -> MetaKeys {
        MetaKeys { known: self.first_keys.clone(), open: true }
    }

    pub fn row(&self, line: String) -> Option<Row> {
        let line = trim(&line);
        if line.is_empty() || line.starts_with('#') {
            return None;
        }
        let key = || safe_excerpt(&self.url_key);
        let row = parse(line).and_then(|mut meta| match self.take_url(&mut meta) {
            Some(Value::String(url)) => Ok(Row::new(unwrapped(&url).to_owned(), meta)),
            Some(_) => Err(format!("the value of \"{}\" is not a string", key())),
            None => Err(format!("the object has no key \"{}\": name the URL's key with --url-column", key())),
        });
        Some(row.unwrap_or_else(|fault| Row::faulty(line.to_owned(), fault)))
    }

    fn take_url(&self, object: &mut Meta) -> Option<Value> {
        object.shift_remove(&self.url_key).or_else(|| {
            let key = object.keys().find(|key| same_name(key, &self.url_key))?.clone();
            object.shift_remove(&key)
        })
    }
}

fn parse(line: &str) -> Result<Meta, String> {
    match serde_json::from_str(line) {
        Ok(value) if depth(&value) > MAX_DEPTH => Err(TOO_DEEP.into()),
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err("the line is JSON, but not an object".into()),
        // serde_json gives its own nesting limit no error kind.
        Err(cause) if cause.to_string().starts_with("recursion limit") => Err(TOO_DEEP.into()),
        Err(cause) => Err(format!("the line is not valid JSON, from column {}", cause.column())),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
