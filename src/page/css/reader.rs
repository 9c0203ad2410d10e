//! Runs CSS queries against a tree, and turns the matches into strings and URLs.

use std::borrow::Cow;
use std::cell::OnceCell;

use url::Url;

use super::matching::Matcher;
use super::query::Output;
use super::{CssQuery, LinkQuery, Selector};
use crate::page::budget::{QueryBudget, TooComplex};
use crate::page::html::Tag;
use crate::page::links::{http_url, without_login};
use crate::page::tree::{NodeId, ROOT, Tree};
use crate::page::{markdown, render};

/// A longer `<base href>` is ignored, because it would be copied for every link.
const MAX_BASE_URL_BYTES: usize = 8192;

/// The `scope` of each method is the item of `--each`, or [`ROOT`] for the whole page.
pub struct Reader<'a> {
    tree: &'a Tree<'a>,
    matcher: Matcher<'a>,
    budget: &'a QueryBudget,
    page_url: &'a Url,
    base_url: &'a OnceCell<Url>,
}

impl<'a> Reader<'a> {
    /// `base_url` caches the URL that the page's links are resolved against.
    pub fn new(tree: &'a Tree<'a>, budget: &'a QueryBudget, page_url: &'a Url, base_url: &'a OnceCell<Url>) -> Self {
        Self { tree, matcher: Matcher::new(tree, &budget.steps), budget, page_url, base_url }
    }

    /// Whether any result so far could be changed by the unparsed rest of the page.
    pub fn needs_more(&self) -> bool {
        self.matcher.needs_more()
    }

    pub fn elements(&self, selector: &Selector) -> Vec<NodeId> {
        let mut elements = Vec::new();
        self.matcher.for_each(selector, ROOT, |id| {
            elements.push(id);
            true
        });
        elements
    }

    /// The values of the first `limit` matches that have one.
    pub fn values(&self, query: &CssQuery, scope: NodeId, limit: usize) -> Result<Vec<String>, TooComplex> {
        self.collect(&query.selector, scope, limit, |id| self.value(id, &query.output))
    }

    /// The first `limit` HTTP or HTTPS URLs that the matches link to.
    pub fn links(&self, LinkQuery(query): &LinkQuery, scope: NodeId, limit: usize) -> Result<Vec<Url>, TooComplex> {
        self.collect(&query.selector, scope, limit, |id| {
            let target = match &query.output {
                Output::Attribute(name) => self.attribute(id, name),
                _ => self.link_target(id),
            };
            let url = target.and_then(|target| http_url(self.base_url(), &target));
            self.budget.output.spend(url.as_ref().map_or(0, |url| url.as_str().len()));
            Ok(url)
        })
    }

    fn collect<T>(
        &self,
        selector: &Selector,
        scope: NodeId,
        limit: usize,
        read: impl Fn(NodeId) -> Result<Option<T>, TooComplex>,
    ) -> Result<Vec<T>, TooComplex> {
        let (mut values, mut outcome) = (Vec::new(), Ok(()));
        self.matcher.for_each(selector, scope, |id| {
            outcome = read(id).map(|value| values.extend(value));
            outcome.is_ok() && values.len() < limit && !self.budget.output.is_exceeded()
        });
        outcome.and(self.budget.check()).map(|()| values)
    }

    pub fn text(&self, element: NodeId) -> String {
        self.matcher.depend_on(element);
        render::visible_text(self.tree, element, &self.budget.steps)
    }

    /// The page's main content, as Markdown.
    pub fn main_content(&self) -> Result<String, TooComplex> {
        self.matcher.depend_on(ROOT);
        markdown::main_content(self.tree, self.base_url(), self.budget)
    }

    fn value(&self, id: NodeId, output: &Output) -> Result<Option<String>, TooComplex> {
        if !matches!(output, Output::Attribute(_)) {
            self.matcher.depend_on(id);
        }
        let value = match output {
            Output::VisibleText => Some(self.text(id)),
            Output::ExactText => Some(render::exact_text(self.tree, id, &self.budget.steps)),
            Output::Markup => Some(render::markup(self.tree, id, &self.budget.steps)),
            // The conversion is slow, and would have to be repeated when more of the page has been parsed.
            Output::Markdown if self.needs_more() => Some(String::new()),
            Output::Markdown => Some(markdown::element(self.tree, id, self.base_url(), self.budget)?),
            Output::LinkTarget => self.link_target(id).map(String::from),
            Output::Attribute(name) => self.attribute(id, name).map(|value| {
                let is_url = ["href", "src", "xlink:href"].iter().any(|known| name.eq_ignore_ascii_case(known));
                let url =
                    (is_url && !value.trim().is_empty()).then(|| self.base_url().join(value.trim()).ok()).flatten();
                url.map_or_else(|| value.trim().into(), String::from)
            }),
        };
        self.budget.output.spend(value.as_ref().map_or(0, String::len));
        Ok(value)
    }

    fn attribute(&self, id: NodeId, name: &str) -> Option<Cow<'a, str>> {
        // Older SVG writes `href` as `xlink:href`.
        let old_name = || name.eq_ignore_ascii_case("href").then(|| self.tree.attribute(id, "xlink:href")).flatten();
        self.budget.steps.spend(self.tree.attribute_count(id));
        self.tree.attribute(id, name).or_else(old_name)
    }

    /// A frame has its URL in `src`, and XML usually has it as text, as in the `<link>` of RSS.
    fn link_target(&self, id: NodeId) -> Option<Cow<'a, str>> {
        if self.tree.is_named(id, "frame") || self.tree.is_named(id, "iframe") {
            return self.attribute(id, "src");
        }
        let is_xml_text = self.tree.is_xml() && !self.tree.is_named(id, "a");
        self.attribute(id, "href").or_else(|| is_xml_text.then(|| self.text(id).into()))
    }

    /// The first `<base href>`, or else the page's own URL.
    fn base_url(&self) -> &Url {
        self.base_url.get_or_init(|| {
            let page = without_login(self.page_url);
            let metadata = self.tree.elements_where(self.tree.descendants(ROOT), |tag| tag == Tag::Metadata);
            let mut bases = metadata.filter(|&id| self.tree.is_named(id, "base"));
            let declared = bases.find_map(|id| self.tree.attribute(id, "href")).and_then(|href| page.join(&href).ok());
            declared
                .filter(|base| !base.cannot_be_a_base() && base.as_str().len() <= MAX_BASE_URL_BYTES)
                .unwrap_or(page)
        })
    }
}
