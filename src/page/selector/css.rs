//! `CSS` and `CSS@attr`.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::query::{DomQuery, Finds, Match, Query, Scope};
use crate::page::budget::TooComplex;
use crate::page::css::CssSelector;
use crate::page::document::Parse;
use crate::page::syntax::unquoted_bytes;

struct CssQuery {
    selector: CssSelector,
    attribute: Option<String>,
}

pub fn parse(text: &str) -> Result<Arc<dyn Query>> {
    let Some(at_sign) = unquoted_bytes(text).find(|found| found.byte == b'@' && found.depth == 0) else {
        return Ok(Arc::new(CssQuery { selector: CssSelector::parse(text)?, attribute: None }));
    };
    let css = text[..at_sign.offset].trim();
    let name = text[at_sign.offset + 1..].trim();
    let selector = CssSelector::parse(if css.is_empty() { ":scope" } else { css })?;
    let is_name = !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || "\"'>/=,".contains(c));
    ensure!(is_name, "@ must be followed by one attribute's name, html or markdown, at the very end, as in a@href");
    Ok(Arc::new(CssQuery { selector, attribute: Some(name.replace("\\:", ":")) }))
}

impl Query for CssQuery {
    fn finds(&self) -> Finds {
        if self.attribute.is_some() { Finds::Values } else { Finds::Elements }
    }

    fn parse_mode(&self) -> Option<Parse> {
        Some(Parse::UntilAnswered)
    }

    fn dom_query(&self) -> Option<DomQuery> {
        Some(DomQuery::Css(self.selector.text.clone()))
    }

    fn find(&self, scope: &Scope, visit: &mut dyn FnMut(Match) -> bool) -> Result<(), TooComplex> {
        let Some(Match::Node(reader, item)) = scope.item else { return Ok(()) };
        reader.matcher.for_each(&self.selector, item, |id| match &self.attribute {
            None => visit(Match::Node(reader, id)),
            Some(name) => {
                reader.attribute(id, name).is_none_or(|value| visit(Match::Attribute { reader, name, value: &value }))
            }
        });
        Ok(())
    }
}
