//! A page's whole tree, for code that studies its structure instead of applying the user's selectors.

use serde_json::Value;
use url::Url;

use super::budget::{Budget, TooComplex};
use super::css::{CssSelector, Matcher};
use super::document::{Document, Parse};
use super::tree::{NodeId, Tree};
use super::{json, render};

/// Each search may take this many steps for each node that it covers, so none takes more than linear time.
const STEPS_PER_NODE: usize = 24;

/// Nothing that is read through it counts against the page's budget.
pub struct Markup<'a> {
    pub tree: &'a Tree<'a>,
    resolve: &'a dyn Fn(&str) -> Option<Url>,
}

impl Document<'_> {
    /// `study` must not query the document in any other way.
    pub fn with_markup<T>(&self, study: impl Fn(&Markup) -> T) -> Result<T, TooComplex> {
        self.read(Parse::WholePage, |reader| {
            let resolve = |link: &str| self.link_url(reader.base_url(), link);
            Ok(study(&Markup { tree: reader.tree, resolve: &resolve }))
        })
    }
}

impl Markup<'_> {
    /// The element's text, as a field would have it.
    pub fn text(&self, id: NodeId) -> String {
        render::visible_text(self.tree, id, &Budget::new(usize::MAX))
    }

    /// The JSON in a script, or in one of the element's attributes.
    pub fn json(&self, id: NodeId, attribute: Option<&str>) -> Option<Value> {
        let text = match attribute {
            Some(name) => self.tree.attribute(id, name)?.into(),
            None => render::exact_text(self.tree, id, &Budget::new(usize::MAX)),
        };
        json::parse_embedded(&text).ok()?
    }

    /// The HTTP or HTTPS URL of a link in this page.
    pub fn url(&self, link: &str) -> Option<Url> {
        (self.resolve)(link)
    }

    /// The first `limit` matches in `scope` that have `attribute`, if one is named. A search that is too slow finds none.
    pub fn select(&self, selector: &CssSelector, attribute: Option<&str>, scope: NodeId, limit: usize) -> Vec<NodeId> {
        let steps = Budget::new(STEPS_PER_NODE * (self.tree.descendants(scope).len() + 100));
        let mut found = Vec::new();
        Matcher::new(self.tree, &steps).for_each(selector, scope, |id| {
            if attribute.is_none_or(|name| self.tree.attribute(id, name).is_some()) {
                found.push(id);
            }
            found.len() < limit
        });
        if steps.is_exceeded() { Vec::new() } else { found }
    }
}
