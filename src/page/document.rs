//! One response's text, parsed as HTML, XML or JSON when a query first needs that.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use http::HeaderMap;
use regex::regex;
use serde_json::Value;
use url::Url;

use super::budget::{MAX_TREE_SIZE, QueryBudget, TooComplex};
use super::css::CssSelector;
use super::html::{StreamingParser, parse_standard};
use super::reader::Reader;
use super::tag::Tag;
use super::text::Media;
use super::tree::{NodeId, ROOT, Tree};
use super::{json, links, xml};

/// Positions in the text are stored in 32 bits.
const MAX_MARKUP_BYTES: usize = 1 << 30;
/// How much to parse before trying a query for the first time. Each further try has four times as much.
const FIRST_READ_BYTES: usize = 4096;

/// What a query needs from the parser. Each also serves the queries of those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parse {
    /// Only as much of the page as it takes to answer the query.
    UntilAnswered,
    WholePage,
    /// The whole page, from the standard parser.
    Standard,
}

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Html,
    Xml,
    Json,
}

/// All queries on one page should share one `Document`, so that the page is parsed once.
pub struct Document<'a> {
    text: &'a str,
    pub(super) url: &'a Url,
    pub(super) headers: Option<&'a HeaderMap>,
    encoding: &'static Encoding,
    syntax: Syntax,
    /// It is labelled as text that is not markup, such as source code, and does not begin like markup either.
    is_plain_text: bool,
    /// This holds `None` once the page has turned out to need the standard parser.
    streaming_parser: OnceCell<RefCell<Option<StreamingParser<'a>>>>,
    /// Some query will read the whole page, so stopping early for another would only add work.
    is_read_whole: Cell<bool>,
    complete_tree: OnceCell<Tree<'static>>,
    base_url: OnceCell<Url>,
    response_json: OnceCell<Result<Option<Value>, TooComplex>>,
    linked_data: OnceCell<Result<Value, TooComplex>>,
    budget: QueryBudget,
}

impl<'a> Document<'a> {
    /// `text` is `None` for a body that is not text. `url` is the final URL, after redirects.
    pub fn new(text: Option<&'a str>, content_type: Option<&str>, url: &'a Url) -> Self {
        let text = text.unwrap_or_default();
        let media = Media::of(content_type);
        Self {
            text,
            url,
            headers: None,
            encoding: UTF_8,
            syntax: detect_syntax(text.trim_start(), media),
            is_plain_text: media == Media::OtherText && !text.trim_start().starts_with('<'),
            streaming_parser: OnceCell::new(),
            is_read_whole: Cell::new(false),
            complete_tree: OnceCell::new(),
            base_url: OnceCell::new(),
            response_json: OnceCell::new(),
            linked_data: OnceCell::new(),
            budget: QueryBudget::default(),
        }
    }

    /// Gives `%header{NAME}` the response's headers.
    pub fn with_headers(self, headers: &'a HeaderMap) -> Self {
        Self { headers: Some(headers), ..self }
    }

    /// Gives the charset that the text was decoded from.
    pub fn with_encoding(self, encoding: &'static Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Says that a later query needs the whole page.
    pub(super) fn expect_whole_page(&self) {
        self.is_read_whole.set(true);
    }

    /// The URL of a link in the page's markup.
    pub(super) fn link_url(&self, base: &Url, link: &str) -> Option<Url> {
        links::http_url_in(self.encoding, base, link)
    }

    /// Whether a query has met XML that is cut short or cannot be read on.
    pub fn is_damaged(&self) -> bool {
        let has_stopped_early = |tree: &Tree| tree.limit_reached().is_some() && tree.size() <= MAX_TREE_SIZE;
        self.syntax == Syntax::Xml && self.complete_tree.get().is_some_and(has_stopped_early)
    }

    pub fn is_plain_text(&self) -> bool {
        self.is_plain_text
    }

    pub(super) fn source(&self) -> &'a str {
        self.text
    }

    pub(super) fn budget(&self) -> &QueryBudget {
        &self.budget
    }

    /// The response's value, if it is JSON. Servers often label JSON as HTML or plain text.
    pub(super) fn response_json(&self) -> Result<Option<&Value>, TooComplex> {
        let may_be_json = self.syntax == Syntax::Json || json::looks_like_json(self.text);
        let parsed = self.response_json.get_or_init(|| if may_be_json { json::parse(self.text) } else { Ok(None) });
        parsed.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// The response's value if it is JSON, or else the page's JSON-LD.
    pub fn json(&self) -> Result<&Value, TooComplex> {
        if let Some(value) = self.response_json()? {
            return Ok(value);
        } else if !self.is_markup() {
            return Ok(&Value::Null);
        }
        let read = || self.read(Parse::WholePage, |reader| linked_data(reader, ROOT));
        self.linked_data.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    fn is_markup(&self) -> bool {
        self.syntax != Syntax::Json && !self.text.trim_start().is_empty()
    }

    /// Runs `query` against the page's tree. It may be run several times, on longer and longer parts of the page.
    pub(super) fn read<T>(
        &self,
        parse: Parse,
        query: impl Fn(&Reader) -> Result<T, TooComplex>,
    ) -> Result<T, TooComplex> {
        if self.text.len() > MAX_MARKUP_BYTES {
            return Err(TooComplex("the page is larger than 1 GiB".into()));
        }
        if self.syntax == Syntax::Html
            && self.is_markup()
            && parse != Parse::Standard
            && let Some(result) = self.read_streaming(parse, &query)
        {
            return result;
        }
        let tree = self.complete_tree.get_or_init(|| match self.syntax {
            _ if !self.is_markup() => xml::parse(""),
            Syntax::Html => parse_standard(self.text.trim_start()),
            _ => xml::parse(self.text.trim_start()),
        });
        let reader = Reader::new(tree, &self.budget, self.url, &self.base_url);
        let result = query(&reader);
        match tree.limit_reached() {
            Some(cause) if reader.matcher.needs_more() => Err(cause.clone()),
            _ => self.within_budget(result),
        }
    }

    /// A result is meaningless if the budget ran out while it was computed.
    fn within_budget<T>(&self, result: Result<T, TooComplex>) -> Result<T, TooComplex> {
        result.and_then(|value| self.budget.check().map(|()| value))
    }

    /// Returns `None` if the page needs the standard parser.
    fn read_streaming<T>(
        &self,
        parse: Parse,
        query: &impl Fn(&Reader) -> Result<T, TooComplex>,
    ) -> Option<Result<T, TooComplex>> {
        let slot = self.streaming_parser.get_or_init(|| StreamingParser::new(self.text.trim_start()).ok().into());
        let mut slot = slot.borrow_mut();
        let mut target =
            if parse == Parse::WholePage || self.is_read_whole.get() { usize::MAX } else { FIRST_READ_BYTES };
        let unspent = self.budget.clone();
        while let Some(parser) = &mut *slot {
            if parser.position() < target && parser.parse_to(target).is_err() {
                break;
            }
            let reader = Reader::new(parser.tree(), &self.budget, self.url, &self.base_url);
            let result = query(&reader);
            if parser.is_finished() || (result.is_ok() && !reader.matcher.needs_more()) {
                return Some(self.within_budget(result));
            }
            self.budget.restore(&unspent);
            target = parser.position().saturating_mul(4);
        }
        *slot = None;
        None
    }
}

/// The JSON-LD blocks inside `scope`, as one array.
pub(super) fn linked_data(reader: &Reader, scope: NodeId) -> Result<Value, TooComplex> {
    static BLOCKS: LazyLock<CssSelector> =
        LazyLock::new(|| CssSelector::parse("script[type*='application/ld+json' i]").expect("a valid selector"));
    let blocks: Vec<String> = reader.elements(&BLOCKS, scope).into_iter().map(|id| reader.exact_text(id)).collect();
    reader.budget.output.spend(blocks.iter().map(String::len).sum());
    reader.budget.check()?;
    json::join_blocks(&blocks)
}

/// The Content-Type is not trusted alone: servers label HTML error pages as JSON or XML, and feeds as HTML.
fn detect_syntax(text: &str, media: Media) -> Syntax {
    if !text.starts_with('<') {
        return if media == Media::Json { Syntax::Json } else { Syntax::Html };
    }
    let has_declaration = text.starts_with("<?xml");
    let is_feed = |name: &str| ["rss", "feed", "rdf:RDF", "urlset", "sitemapindex"].contains(&name);
    let is_xml = if media == Media::Xml || has_declaration {
        // The first name after any white space, declarations and comments.
        let first_element =
            regex!(r"\A(?:[ \t\r\n]|<\?[^>]*>|<!--(?:[^-]|-[^-])*-->)*<(?:!(?i:doctype)[ \t\r\n]+)?([0-9A-Za-z:_.-]+)");
        let root = first_element.captures(text).map_or("", |found| found.extract::<1>().1[0]);
        // XHTML is parsed as HTML, and so is a fragment of HTML that has an XML declaration.
        !root.eq_ignore_ascii_case("html") && (media != Media::Html || Tag::of(root.as_bytes()) == Tag::Other)
    } else {
        text[1..].split([' ', '>', '\r', '\n', '\t']).next().is_some_and(is_feed)
    };
    if is_xml { Syntax::Xml } else { Syntax::Html }
}
