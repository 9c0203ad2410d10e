//! Reads values from a parsed page, within the page's budget.

use std::borrow::Cow;
use std::cell::OnceCell;

use url::Url;

use super::budget::{QueryBudget, TooComplex};
use super::css::{CssSelector, Matcher};
use super::links::without_login;
use super::tree::{NodeId, ROOT, Tree};
use super::{markdown, render};

/// A longer `<base href>` is ignored, because it would be copied for every link.
const MAX_BASE_URL_BYTES: usize = 8192;

pub struct Reader<'a> {
    pub tree: &'a Tree<'a>,
    pub matcher: Matcher<'a>,
    pub budget: &'a QueryBudget,
    page_url: &'a Url,
    base_url: &'a OnceCell<Url>,
}

impl<'a> Reader<'a> {
    /// `base_url` caches the URL that the page's links are resolved against.
    pub fn new(tree: &'a Tree<'a>, budget: &'a QueryBudget, page_url: &'a Url, base_url: &'a OnceCell<Url>) -> Self {
        Self { tree, matcher: Matcher::new(tree, &budget.steps), budget, page_url, base_url }
    }

    /// The elements inside `scope` that match.
    pub fn elements(&self, selector: &CssSelector, scope: NodeId) -> Vec<NodeId> {
        let mut elements = Vec::new();
        self.matcher.for_each(selector, scope, |id| {
            elements.push(id);
            true
        });
        elements
    }

    pub fn text(&self, element: NodeId) -> String {
        self.matcher.depend_on(element);
        render::visible_text(self.tree, element, &self.budget.steps)
    }

    /// The text with its white space unchanged, for JSON.
    pub fn exact_text(&self, element: NodeId) -> String {
        self.matcher.depend_on(element);
        render::exact_text(self.tree, element, &self.budget.steps)
    }

    pub fn markup(&self, element: NodeId) -> String {
        self.matcher.depend_on(element);
        render::markup(self.tree, element, &self.budget.steps)
    }

    pub fn markdown(&self, element: NodeId) -> Result<String, TooComplex> {
        self.matcher.depend_on(element);
        // The conversion is slow, and would have to be repeated when more of the page has been parsed.
        if self.matcher.needs_more() {
            return Ok(String::new());
        }
        markdown::element(self.tree, element, self.base_url(), self.budget)
    }

    /// The page's main content, as Markdown.
    pub fn main_content(&self) -> Result<String, TooComplex> {
        self.matcher.depend_on(ROOT);
        markdown::main_content(self.tree, self.base_url(), self.budget)
    }

    /// An attribute's value as a field has it: trimmed, and absolute if it is a URL.
    pub fn attribute_text(&self, name: &str, value: &str) -> String {
        let value = value.trim();
        let is_url = ["href", "src", "xlink:href"].iter().any(|known| name.eq_ignore_ascii_case(known));
        let url = (is_url && !value.is_empty()).then(|| self.base_url().join(value).ok()).flatten();
        url.map_or_else(|| value.into(), String::from)
    }

    pub fn attribute(&self, id: NodeId, name: &str) -> Option<Cow<'a, str>> {
        // Older SVG writes `href` as `xlink:href`.
        let old_name = || name.eq_ignore_ascii_case("href").then(|| self.tree.attribute(id, "xlink:href")).flatten();
        self.budget.steps.spend(self.tree.attribute_count(id));
        self.tree.attribute(id, name).or_else(old_name)
    }

    /// A frame has its URL in `src`, and XML usually has it as text, as in the `<link>` of RSS.
    pub fn link_target(&self, id: NodeId) -> Option<Cow<'a, str>> {
        if self.tree.is_named(id, "frame") || self.tree.is_named(id, "iframe") {
            return self.attribute(id, "src");
        }
        let is_text = self.tree.node(id).is_text() || (self.tree.is_xml() && !self.tree.is_named(id, "a"));
        self.attribute(id, "href").or_else(|| is_text.then(|| self.text(id).into()))
    }

    /// The first `<base href>`, or else the page's own URL.
    pub fn base_url(&self) -> &Url {
        self.base_url.get_or_init(|| {
            let page = without_login(self.page_url);
            let mut bases = self.tree.metadata().filter(|&id| self.tree.is_named(id, "base"));
            let declared = bases.find_map(|id| self.tree.attribute(id, "href")).and_then(|href| page.join(&href).ok());
            declared
                .filter(|base| !base.cannot_be_a_base() && base.as_str().len() <= MAX_BASE_URL_BYTES)
                .unwrap_or(page)
        })
    }
}
