//! The one selector language. How a selector starts says whether it is a JSONPath, XPath, a header or CSS.
//!
//! Each kind implements [`query::Query`], which only finds matches. [`Scope`] turns the matches of any kind into values,
//! links or items.

mod css;
mod header;
mod json;
mod query;
mod xpath;

use std::sync::Arc;

use anyhow::{Result, ensure};

pub use self::query::{DomQuery, Finds, Match, Scope, Selector};
use self::query::{Query, Rendering};
use super::syntax::unquoted_bytes;

/// Returns `None` if the text is of another kind.
type Parser = fn(&str) -> Option<Result<Arc<dyn Query>>>;

/// A selector that none of these takes is CSS.
const KINDS: [Parser; 3] = [json::parse, xpath::parse, header::parse];

impl Selector {
    pub fn parse(text: &str) -> Result<Self> {
        let (text, rendering) = split_rendering(text.trim());
        let query = KINDS.iter().find_map(|parse| parse(text)).unwrap_or_else(|| css::parse(text))?;
        ensure!(
            rendering == Rendering::Text || query.finds() == Finds::Elements,
            "@html and @markdown must follow a selector for elements, as in article@html"
        );
        Ok(Self { query, rendering })
    }

    /// For a value that can only be a JSONPath, so that a missing `$` is reported as that.
    pub fn parse_json_path(text: &str) -> Result<Self> {
        Ok(Self { query: json::parse_path(text.trim())?, rendering: Rendering::Text })
    }

    /// For links to follow.
    pub fn parse_link(text: &str) -> Result<Self> {
        Self::parse(text)?.refuse_rendering("a URL")
    }

    /// For the element or value that holds a page's JSON.
    pub fn parse_json_source(text: &str) -> Result<Self> {
        Self::parse(text)?.refuse_rendering("JSON")
    }

    /// The links that a crawl follows by default.
    pub fn anchors() -> Self {
        Self::parse("a, area, frame, iframe").expect("a valid selector")
    }

    fn refuse_rendering(self, wanted: &str) -> Result<Self> {
        ensure!(
            self.rendering == Rendering::Text,
            "@html and @markdown do not give {wanted}; remove that part, or name an attribute"
        );
        Ok(self)
    }
}

/// Splits a final `@html` or `@markdown` off. After a `/` or `|`, that is the name of an attribute in XPath.
fn split_rendering(text: &str) -> (&str, Rendering) {
    let at_sign = unquoted_bytes(text).filter(|found| found.byte == b'@' && found.depth == 0).last();
    let (selector, suffix) = text.split_at(at_sign.map_or(text.len(), |found| found.offset));
    let selector = selector.trim_end();
    match suffix.trim_start_matches('@').trim_start().to_ascii_lowercase().as_str() {
        _ if selector.ends_with(['/', '|']) => (text, Rendering::Text),
        "html" => (if selector.is_empty() { ":scope" } else { selector }, Rendering::Markup),
        "markdown" => (if selector.is_empty() { ":scope" } else { selector }, Rendering::Markdown),
        _ => (text, Rendering::Text),
    }
}
