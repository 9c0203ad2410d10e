//! What every kind of selector has in common, and how its matches become values and links.

use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::Value;
use url::Url;

use crate::page::budget::TooComplex;
use crate::page::document::{Document, Parse, linked_data};
use crate::page::json::{self, copy_value};
use crate::page::links::{http_url, without_login};
use crate::page::reader::Reader;
use crate::page::tree::{NodeId, ROOT};

/// One kind of selector.
pub trait Query: Send + Sync {
    fn finds(&self) -> Finds;

    /// What it needs from the parser, or `None` if it does not read the page's markup.
    fn parse_mode(&self) -> Option<Parse> {
        None
    }

    /// False if it has the same matches in every item of a page.
    fn depends_on_item(&self) -> bool {
        true
    }

    /// What finds its elements in a browser, if it has any.
    fn dom_query(&self) -> Option<DomQuery> {
        None
    }

    /// Calls `visit` for each match in order, until that returns false.
    fn find(&self, scope: &Scope, visit: &mut dyn FnMut(Match) -> bool) -> Result<(), TooComplex>;
}

/// A selector for the elements of a page in the browser.
#[derive(Clone, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DomQuery {
    Css(String),
    XPath(String),
}

/// What a selector's matches are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finds {
    Elements,
    Json,
    /// Such as attributes or a count. They have nothing inside them, so they cannot be items.
    Values,
}

#[derive(Clone, Copy)]
pub enum Match<'a> {
    /// An element, a text or a comment.
    Node(&'a Reader<'a>, NodeId),
    Attribute {
        reader: &'a Reader<'a>,
        name: &'a str,
        value: &'a str,
    },
    /// A string that XPath has computed from the page's markup.
    Computed(&'a Reader<'a>, &'a str),
    Json(&'a Value),
}

/// What is taken from a matching element.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rendering {
    Text,
    Markup,
    Markdown,
}

/// A CSS selector, an XPath expression, a JSONPath or the name of a header.
#[derive(Clone)]
pub struct Selector {
    pub(super) query: Arc<dyn Query>,
    pub(super) rendering: Rendering,
}

impl Selector {
    pub fn finds(&self) -> Finds {
        if self.rendering == Rendering::Text { self.query.finds() } else { Finds::Values }
    }

    pub fn reads_markup(&self) -> bool {
        self.parse_mode().is_some()
    }

    pub fn dom_query(&self) -> Option<DomQuery> {
        self.query.dom_query()
    }

    pub fn depends_on_item(&self) -> bool {
        self.query.depends_on_item()
    }

    pub(in crate::page) fn parse_mode(&self) -> Option<Parse> {
        // `@html` includes comments and normalised names, which only the standard parser provides.
        if self.rendering == Rendering::Markup { Some(Parse::Standard) } else { self.query.parse_mode() }
    }
}

/// A page or one of its items, to which selectors are applied.
pub struct Scope<'a, 'text> {
    pub(in crate::page) document: &'a Document<'text>,
    /// `None` for the whole page.
    pub(in crate::page) item: Option<Match<'a>>,
    /// Where the JSON is, if it is not the response itself or its JSON-LD.
    json_source: Option<&'a Selector>,
    embedded_json: OnceCell<Result<Value, TooComplex>>,
}

impl<'a, 'text> Scope<'a, 'text> {
    pub fn page(document: &'a Document<'text>, json_source: Option<&'a Selector>) -> Self {
        Self { document, item: None, json_source, embedded_json: OnceCell::new() }
    }

    /// The scope of one of this scope's matches.
    pub(in crate::page) fn inside<'b>(&'b self, item: Match<'b>) -> Scope<'b, 'text> {
        Scope { item: Some(item), ..Scope::page(self.document, self.json_source) }
    }

    /// The first match's value, or null.
    pub fn first(&self, selector: &Selector) -> Result<Value, TooComplex> {
        Ok(self.values(selector, 1)?.pop().unwrap_or_default())
    }

    /// The values of the first `limit` matches.
    pub fn values(&self, selector: &Selector, limit: usize) -> Result<Vec<Value>, TooComplex> {
        self.collect(selector, Parse::UntilAnswered, limit, |found| self.value_of(found, selector))
    }

    /// The first `limit` HTTP or HTTPS URLs that the matches link to, as absolute URLs, including repeats. An element
    /// links to its `href`, and so does a JSON object.
    pub fn links(&self, selector: &Selector, limit: usize) -> Result<Vec<Url>, TooComplex> {
        self.collect(selector, Parse::UntilAnswered, limit, |found| {
            let url = match found {
                Match::Node(reader, id) => {
                    reader.link_target(id).and_then(|link| self.document.link_url(reader.base_url(), &link))
                }
                Match::Attribute { reader, value, .. } | Match::Computed(reader, value) => {
                    self.document.link_url(reader.base_url(), value)
                }
                Match::Json(value) => {
                    let link = value.get("href").unwrap_or(value).as_str();
                    link.and_then(|link| http_url(&without_login(self.document.url), link))
                }
            };
            self.document.budget().output.spend(url.as_ref().map_or(0, |url| url.as_str().len()));
            Ok(url)
        })
    }

    /// Returns `None` for a text that is only the white space between two tags.
    pub(in crate::page) fn value_of(&self, found: Match, selector: &Selector) -> Result<Option<Value>, TooComplex> {
        let text = match (found, selector.rendering) {
            (Match::Json(value), _) => return copy_value(value, self.document.budget()).map(Some),
            (Match::Attribute { reader, name, value }, _) => reader.attribute_text(name, value),
            (Match::Computed(_, text), _) => text.into(),
            (Match::Node(reader, id), Rendering::Text) => reader.text(id),
            (Match::Node(reader, id), Rendering::Markup) => reader.markup(id),
            (Match::Node(reader, id), Rendering::Markdown) => reader.markdown(id)?,
        };
        self.document.budget().output.spend(text.len());
        let is_space = text.is_empty() && matches!(found, Match::Node(reader, id) if reader.tree.node(id).is_text());
        Ok((!is_space).then(|| text.into()))
    }

    /// The first `limit` results that `read` gives for the matches. `read` needs at least `parse` from the parser.
    pub(in crate::page) fn collect<T>(
        &self,
        selector: &Selector,
        parse: Parse,
        limit: usize,
        read: impl Fn(Match) -> Result<Option<T>, TooComplex>,
    ) -> Result<Vec<T>, TooComplex> {
        let budget = self.document.budget();
        let search = |scope: &Scope| {
            let mut results = Vec::new();
            let mut outcome = Ok(());
            selector.query.find(scope, &mut |found| {
                outcome = read(found).map(|result| results.extend(result));
                outcome.is_ok() && results.len() < limit && !budget.output.is_exceeded()
            })?;
            outcome.and(budget.check()).map(|()| results)
        };
        let Some(own_parse) = selector.parse_mode() else { return search(self) };
        let for_limit = if limit == 1 { Parse::UntilAnswered } else { Parse::WholePage };
        self.read(parse.max(own_parse).max(for_limit), |reader, id| search(&self.inside(Match::Node(reader, id))))
    }

    /// Runs `query` on the item's element, or else on the whole page.
    pub(in crate::page) fn read<T>(
        &self,
        parse: Parse,
        query: impl Fn(&Reader, NodeId) -> Result<T, TooComplex>,
    ) -> Result<T, TooComplex> {
        match self.item {
            Some(Match::Node(reader, id)) => query(reader, id),
            _ => self.document.read(parse, |reader| query(reader, ROOT)),
        }
    }

    /// The value that `$` stands for in a JSONPath.
    pub(in crate::page) fn json(&self) -> Result<&Value, TooComplex> {
        match (self.item, self.json_source) {
            (Some(Match::Json(item)), _) => return Ok(item),
            (None, None) => return self.document.json(),
            // A site that embeds JSON in its first page often sends the later pages as plain JSON.
            (None, Some(source)) if source.reads_markup() && self.document.response_json()?.is_some() => {
                return self.document.json();
            }
            _ => {}
        }
        let read = || match self.json_source {
            None => self.read(Parse::WholePage, linked_data),
            Some(source) => self.json_in(source),
        };
        self.embedded_json.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    fn json_in(&self, source: &Selector) -> Result<Value, TooComplex> {
        let without_source = Scope { item: self.item, ..Scope::page(self.document, None) };
        let mut texts = without_source.collect(source, Parse::UntilAnswered, 1, |found| {
            let text = match found {
                Match::Node(reader, id) => reader.exact_text(id),
                Match::Attribute { value, .. } | Match::Computed(_, value) => value.into(),
                Match::Json(value) => value.as_str().map_or_else(|| value.to_string(), String::from),
            };
            self.document.budget().output.spend(text.len());
            Ok(Some(text))
        })?;
        Ok(texts.pop().map_or(Ok(None), |text| json::parse_embedded(&text))?.unwrap_or_default())
    }
}
