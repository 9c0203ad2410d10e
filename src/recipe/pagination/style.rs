//! What every kind of pagination provides.

use http::HeaderMap;
use serde_json::Value;
use url::Url;

use super::parameter::Parameter;
use crate::job::Job;
use crate::page::{Document, Extractor, JsonQuery, TooComplex, http_url};

/// Reading and requesting are apart, because `--changes` stores what was read, and uses it again after a 304.
pub trait Style: Send + Sync {
    /// What the response says about its next page, such as a URL or a cursor. Null means that there is none.
    fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex>;

    /// The request for what was read, or `None` if that cannot be used. Unless this is overridden, it is a link.
    fn next(&self, found: &Value, page: &CurrentPage<'_>) -> Option<NextRequest> {
        Some(NextRequest { url: http_url(page.url, found.as_str()?)?, is_same_request: false, cursor: None })
    }

    /// The part of the request that changes, if each page repeats the first one's request.
    fn parameter(&self) -> Option<&Parameter> {
        None
    }

    /// Whether the site does not say where its pages end.
    fn counts_pages(&self) -> bool {
        false
    }

    /// Whether the next page can change while the body does not.
    fn reads_headers(&self) -> bool {
        false
    }
}

/// A response in which to look for the next page.
pub struct ParsedPage<'a> {
    pub document: &'a Document<'a>,
    pub headers: &'a HeaderMap,
    /// It knows where the page's JSON is, if `--json-from` is given.
    pub extractor: &'a Extractor,
}

impl ParsedPage<'_> {
    pub fn json_value(&self, path: &JsonQuery) -> Result<Value, TooComplex> {
        self.extractor.json_value(self.document, path)
    }
}

/// The page that the next one follows.
pub struct CurrentPage<'a> {
    pub job: &'a Job,
    /// Where its response came from, after redirects.
    pub url: &'a Url,
    pub has_placeholder_in_body: bool,
}

/// The request for the next page.
pub struct NextRequest {
    pub url: Url,
    /// It has the same method and body template as this page's request.
    pub is_same_request: bool,
    /// The value for the placeholder in the URL or the body.
    pub cursor: Option<Value>,
}

impl CurrentPage<'_> {
    /// Whether the parameter has a placeholder. Otherwise it is in the query.
    pub fn has_placeholder(&self, parameter: &Parameter) -> bool {
        self.has_placeholder_in_body || parameter.url_template(self.job).is_some()
    }

    /// This page's request with another value for the parameter.
    pub fn repeat_with(&self, parameter: &Parameter, value: Value) -> Option<NextRequest> {
        let url = parameter.url_with(self.job, &value, self.has_placeholder_in_body)?;
        Some(NextRequest { url, is_same_request: true, cursor: self.has_placeholder(parameter).then_some(value) })
    }
}
