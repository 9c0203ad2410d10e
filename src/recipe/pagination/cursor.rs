//! Pagination by a value from the response, which goes into the same request.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::parameter::Parameter;
use super::style::{CurrentPage, NextRequest, ParsedPage, Style};
use crate::page::{JsonQuery, TooComplex};

pub struct Cursor {
    parameter: Parameter,
    path: JsonQuery,
}

impl Cursor {
    /// Parses `NAME=PATH`.
    pub fn parse(text: &str) -> Result<Self> {
        let (name, path) = text.split_once('=').context("write NAME=PATH, such as after=$..endCursor")?;
        ensure!(!name.trim().is_empty() && !name.starts_with('$'), "put a name first, as in after=$..endCursor");
        let parameter = Parameter { name: name.trim().into(), first: Value::Null };
        Ok(Self { parameter, path: JsonQuery::parse(path.trim())? })
    }
}

impl Style for Cursor {
    fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        page.json_value(&self.path)
    }

    fn next(&self, found: &Value, page: &CurrentPage<'_>) -> Option<NextRequest> {
        page.repeat_with(&self.parameter, found.clone())
    }

    fn parameter(&self) -> Option<&Parameter> {
        Some(&self.parameter)
    }
}
