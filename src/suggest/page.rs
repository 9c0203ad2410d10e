//! The page that a suggestion is made for.

use std::collections::BTreeMap;

use http::HeaderMap;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::page::{Document, text};

/// The parts of a record that describe a reply.
#[derive(Deserialize)]
pub struct Page {
    pub final_url: Url,
    pub content_type: Option<String>,
    #[serde(default, deserialize_with = "header_map")]
    pub headers: HeaderMap,
    /// `None` if it is not text.
    pub body: Option<String>,
    /// If it was read in a browser, the replies to its requests for data.
    #[serde(skip)]
    pub fetched: Option<Vec<Page>>,
}

impl Page {
    pub fn of_reply(final_url: Url, body: &[u8]) -> Self {
        let body = text::decode(body, None, None).text.map(String::from);
        Self { final_url, content_type: None, headers: HeaderMap::new(), body, fetched: None }
    }

    pub fn document(&self) -> Document<'_> {
        Document::new(self.body.as_deref(), self.content_type.as_deref(), &self.final_url).with_headers(&self.headers)
    }
}

/// A record has a list for a header that came several times.
fn header_map<'de, D: serde::Deserializer<'de>>(input: D) -> Result<HeaderMap, D::Error> {
    let mut headers = HeaderMap::new();
    for (name, value) in BTreeMap::<String, Value>::deserialize(input)? {
        let lines = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let parse = |line: &Value| Some((name.parse::<http::HeaderName>().ok()?, line.as_str()?.parse().ok()?));
        for (name, line) in lines.iter().filter_map(parse) {
            _ = headers.try_append(name, line);
        }
    }
    Ok(headers)
}
