//! Pagination by a number that rises in the same request.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::parameter::Parameter;
use super::style::{CurrentPage, NextRequest, ParsedPage, Style};
use crate::job::parse_url;
use crate::page::TooComplex;

pub struct Counter {
    parameter: Parameter,
    step: i64,
}

impl Counter {
    /// Parses `NAME` or `NAME+STEP`.
    pub fn parse(text: &str) -> Result<Self> {
        let advice = || anyhow!("write a parameter's name, such as page, or a name and a step, such as offset+20");
        let (name, first, step) = match text.rsplit_once('+') {
            Some((name, step)) => (name, 0, step.trim().parse().ok().filter(|&step| step > 0).ok_or_else(advice)?),
            None => (text, 1, 1),
        };
        ensure!(!name.trim().is_empty() && !name.contains(['=', '&']), advice());
        Ok(Self { parameter: Parameter { name: name.trim().into(), first: first.into() }, step })
    }

    fn number_in_query(&self, page: &CurrentPage<'_>) -> Option<i64> {
        let url = parse_url(&page.job.url).ok().filter(|_| !page.has_placeholder(&self.parameter))?;
        url.query_pairs().find(|(key, _)| *key == self.parameter.name)?.1.parse().ok()
    }
}

impl Style for Counter {
    fn read(&self, _: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        Ok(true.into())
    }

    fn next(&self, _: &Value, page: &CurrentPage<'_>) -> Option<NextRequest> {
        let current = self.number_in_query(page).or(self.parameter.value(page.job).as_i64())?;
        page.repeat_with(&self.parameter, current.checked_add(self.step)?.into())
    }

    fn parameter(&self) -> Option<&Parameter> {
        Some(&self.parameter)
    }

    fn counts_pages(&self) -> bool {
        true
    }
}
