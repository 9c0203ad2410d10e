//! One query of the user's, and how it is answered for a whole page or for one item.

use std::cell::OnceCell;

use anyhow::anyhow;
use regex::Regex;
use serde_json::Value;

use super::budget::TooComplex;
use super::css::{CssQuery, Reader};
use super::document::{Document, Parse, linked_data};
use super::json::{self, JsonQuery, copy_value};
use super::tree::{NodeId, ROOT};
use crate::text::printable;

#[derive(Clone)]
pub enum Query {
    Css(CssQuery),
    CssAll(CssQuery),
    Json(JsonQuery),
    JsonAll(JsonQuery),
    Regex(Regex),
    MainContent,
}

impl Query {
    pub fn parse_regex(pattern: &str) -> anyhow::Result<Self> {
        Regex::new(pattern).map(Self::Regex).map_err(|error| {
            // The lines before the last repeat the pattern and point into it.
            let message = error.to_string();
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            anyhow!(r"not a regular expression ({}); write one such as '(\d+) in stock'", printable(cause))
        })
    }

    pub fn is_css(&self) -> bool {
        matches!(self, Self::Css(_) | Self::CssAll(_))
    }

    /// What this query needs from the HTML parser.
    pub fn parse_mode(&self) -> Parse {
        match self {
            Self::Css(css) | Self::CssAll(css) if css.needs_standard_parser() => Parse::Standard,
            Self::Css(_) => Parse::UntilAnswered,
            _ => Parse::WholePage,
        }
    }
}

/// What a query applies to.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Page,
    /// An item of `--each`.
    Element(&'a Reader<'a>, NodeId),
    /// An item of `--each-json`.
    Json(&'a Value),
}

/// Answers queries about one target.
pub struct Scope<'a, 'text> {
    document: &'a Document<'text>,
    target: Target<'a>,
    json_from: Option<&'a CssQuery>,
    embedded_json: OnceCell<Result<Value, TooComplex>>,
}

impl<'a, 'text> Scope<'a, 'text> {
    pub fn new(document: &'a Document<'text>, target: Target<'a>, json_from: Option<&'a CssQuery>) -> Self {
        Self { document, target, json_from, embedded_json: OnceCell::new() }
    }

    pub fn value(&self, query: &Query) -> Result<Value, TooComplex> {
        let (budget, mode) = (self.document.budget(), query.parse_mode());
        match query {
            Query::Css(css) => self.read(mode, |reader, id| Ok(reader.values(css, id, 1)?.pop().into())),
            Query::CssAll(css) => self.read(mode, |reader, id| Ok(reader.values(css, id, usize::MAX)?.into())),
            Query::MainContent => self.read(mode, |reader, _| reader.main_content().map(Value::from)),
            Query::Json(path) => path.first(self.json()?, budget),
            Query::JsonAll(path) => path.matches(self.json()?)?.iter().map(|value| copy_value(value, budget)).collect(),
            Query::Regex(regex) => {
                let found = match self.target {
                    Target::Page => first_capture(regex, self.document.source()),
                    Target::Element(reader, id) => first_capture(regex, &reader.text(id)),
                    Target::Json(Value::String(text)) => first_capture(regex, text),
                    Target::Json(value) => {
                        let text = value.to_string();
                        budget.steps.spend(text.len() / 8);
                        first_capture(regex, &text)
                    }
                };
                budget.output.spend(found.as_ref().map_or(0, String::len));
                budget.check().map(|()| found.into())
            }
        }
    }

    /// Runs a CSS query inside the item, or else on the whole page.
    pub fn read<T>(
        &self,
        mode: Parse,
        query: impl Fn(&Reader, NodeId) -> Result<T, TooComplex>,
    ) -> Result<T, TooComplex> {
        match self.target {
            Target::Element(reader, id) => query(reader, id),
            Target::Page | Target::Json(_) => self.document.read(mode, |reader| query(reader, ROOT)),
        }
    }

    /// The value that `$` stands for in a JSONPath.
    pub fn json(&self) -> Result<&Value, TooComplex> {
        match self.target {
            Target::Json(item) => return Ok(item),
            Target::Page if self.json_from.is_none() || self.document.response_json()?.is_some() => {
                return self.document.json();
            }
            _ => {}
        }
        let read = || match self.json_from {
            None => self.read(Parse::WholePage, linked_data),
            Some(source) => {
                let scripts = self.read(Parse::UntilAnswered, |reader, id| reader.values(source, id, 1))?;
                Ok(scripts.first().map_or(Ok(None), |script| json::parse_embedded(script))?.unwrap_or_default())
            }
        };
        self.embedded_json.get_or_init(read).as_ref().map_err(Clone::clone)
    }
}

/// The first group that took part in the first match, or the whole match if the pattern has no groups.
fn first_capture(regex: &Regex, text: &str) -> Option<String> {
    let captures = regex.captures(text)?;
    let skip_whole_match = usize::from(captures.len() > 1);
    captures.iter().skip(skip_whole_match).flatten().next().map(|found| found.as_str().into())
}
