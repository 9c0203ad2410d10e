//! What every kind of pagination provides.

use http::HeaderMap;
use serde_json::Value;
use url::Url;

pub use super::next_request::NextRequest;
use super::parameter::{Parameter, Series};
use crate::job::Chain;
use crate::page::{Document, Extractor, Selector, TooComplex};

/// Reading and requesting are apart, because `--changes` stores what was read, and uses it again after a 304.
pub trait Style: Send + Sync {
    /// What the response says about its next page, such as a URL or a cursor. Null means that there is none.
    fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex>;

    /// The request for what was read.
    fn next(&self, found: &Value, page: &CurrentPage<'_>) -> Result<NextRequest, NoRequest>;

    /// The parts of the request that change, if each page repeats the first one's request.
    fn parameters(&self) -> &[Parameter] {
        &[]
    }

    /// What a counter adds for each page. With a counter, the site does not say where its pages end.
    fn step(&self) -> Option<i64> {
        None
    }

    /// Whether the next page can change while the body does not.
    fn reads_headers(&self) -> bool {
        false
    }
}

/// A response in which to look for the next page.
pub struct ParsedPage<'a> {
    pub document: &'a Document<'a>,
    /// Where its items are: in `document`, or in the responses that `--capture` has matched.
    pub item_documents: &'a [Document<'a>],
    pub headers: &'a HeaderMap,
    /// It knows where the page's JSON is, if `--json-from` is given.
    pub extractor: &'a Extractor,
}

impl ParsedPage<'_> {
    /// The first match outside the page's items.
    pub fn value(&self, selector: &Selector) -> Result<Value, TooComplex> {
        self.extractor.json_value(self.document, selector)
    }
}

/// The page that the next one follows.
pub struct CurrentPage<'a> {
    pub series: Series<'a>,
    /// Where its response came from, after redirects.
    pub url: &'a Url,
    /// The pages before it.
    pub chain: &'a Chain,
    pub items: usize,
    /// Some of its items were not on an earlier page.
    pub has_new_items: bool,
    /// See [`Chain::counts_items`], which here includes this page.
    pub counts_items: bool,
}

/// Why what a page says gives no request.
#[derive(Debug, PartialEq)]
pub enum NoRequest {
    /// The page is the last one.
    End,
    /// There seems to be a next page, which this value does not lead to.
    Unusable(Value),
}
