//! `CSS`, `CSS@attr`, `CSS@html` and `CSS@markdown`: which elements to find, and what to take from each.

use anyhow::{bail, ensure};

use super::Selector;
use crate::page::syntax::unquoted_bytes;

#[derive(Clone)]
pub struct CssQuery {
    pub(super) selector: Selector,
    pub(super) output: Output,
}

#[derive(Clone, PartialEq)]
pub(super) enum Output {
    VisibleText,
    /// The text with its white space unchanged, for JSON.
    ExactText,
    Markup,
    Markdown,
    Attribute(String),
    /// Wherever this kind of element keeps its URL.
    LinkTarget,
}

impl CssQuery {
    pub fn parse(expression: &str) -> anyhow::Result<Self> {
        Self::parse_with_default(expression, Output::VisibleText)
    }

    /// A query for an element, or an attribute, that holds JSON.
    pub fn parse_json_source(expression: &str) -> anyhow::Result<Self> {
        Self::parse_with_default(expression, Output::ExactText)?.refuse_rendering("JSON")
    }

    fn parse_with_default(expression: &str, default: Output) -> anyhow::Result<Self> {
        let Some(separator) = unquoted_bytes(expression).find(|at| at.byte == b'@' && at.depth == 0) else {
            return Ok(Self { selector: Selector::parse(expression)?, output: default });
        };
        let (css, name) = (expression[..separator.offset].trim(), expression[separator.offset + 1..].trim());
        let selector = Selector::parse(if css.is_empty() { ":scope" } else { css })?;
        let is_name = !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || "\"'>/=,".contains(c));
        ensure!(is_name, "@ must be followed by one attribute's name, html or markdown, at the very end, as in a@href");
        let output = match name.to_ascii_lowercase().as_str() {
            "html" => Output::Markup,
            "markdown" => Output::Markdown,
            _ => Output::Attribute(name.replace("\\:", ":")),
        };
        Ok(Self { selector, output })
    }

    fn refuse_rendering(self, wanted: &str) -> anyhow::Result<Self> {
        if matches!(self.output, Output::Markup | Output::Markdown) {
            bail!("@html and @markdown do not give {wanted}; remove that part, or name an attribute");
        }
        Ok(self)
    }

    /// `@html` includes comments and normalised names, which only the standard parser provides.
    pub fn needs_standard_parser(&self) -> bool {
        self.output == Output::Markup
    }
}

/// Selects the links to follow.
#[derive(Clone)]
pub struct LinkQuery(pub(super) CssQuery);

impl LinkQuery {
    /// `CSS` takes each match's `href`, and `CSS@attr` another attribute.
    pub fn parse(expression: &str) -> anyhow::Result<Self> {
        CssQuery::parse_with_default(expression, Output::LinkTarget)?.refuse_rendering("a URL").map(Self)
    }

    /// The links that a crawl follows by default.
    pub fn anchors() -> Self {
        Self::parse("a, area, frame, iframe").expect("a valid selector")
    }
}
