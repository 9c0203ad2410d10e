//! Pagination by values from the response, which go into the same request.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::parameter::Parameter;
use super::style::{CurrentPage, NextRequest, NoRequest, ParsedPage, Style};
use crate::page::{Selector, TooComplex, is_blank};

#[derive(Default)]
pub struct Cursors {
    parameters: Vec<Parameter>,
    selectors: Vec<Selector>,
}

impl Cursors {
    /// Adds `NAME=SELECTOR`.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let (name, selector) = text.split_once('=').context("write NAME=SELECTOR, such as after=$..endCursor")?;
        let name = name.trim();
        ensure!(!name.is_empty() && !name.starts_with("$."), "put a name first, as in after=$..endCursor");
        ensure!(self.parameters.iter().all(|other| other.name != name), "an earlier --cursor has that name; drop one");
        self.selectors.push(Selector::parse(selector)?);
        self.parameters.push(Parameter { name: name.into(), first: Value::Null, is_first_sent: false });
        Ok(())
    }
}

/// Whether a value says that there is no next page.
pub fn is_absent(value: &Value) -> bool {
    is_blank(value) || *value == false || value.as_object().is_some_and(|members| members.is_empty())
}

impl Style for Cursors {
    /// One cursor gives its value, and several give an array.
    fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        let read = |selector| page.value(selector).map(|value| if is_absent(&value) { Value::Null } else { value });
        let mut values = self.selectors.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        Ok(if values.len() == 1 || values.iter().all(Value::is_null) { values.remove(0) } else { values.into() })
    }

    fn next(&self, found: &Value, page: &CurrentPage<'_>) -> Result<NextRequest, NoRequest> {
        let values = found.as_array().filter(|_| self.parameters.len() > 1).cloned();
        let request = page.series.repeat_with(values.unwrap_or_else(|| vec![found.clone()]));
        request.filter(|_| *found != true).ok_or_else(|| NoRequest::Unusable(found.clone()))
    }

    fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }
}
