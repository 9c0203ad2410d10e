//! What tells items and pages apart, and links from each other, whatever fields are selected.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use regex::regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Position;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::budget::TooComplex;
use super::document::{Document, Parse};
use super::extract::Extractor;
use super::reader::Reader;
use super::selector::{Match, Scope, Selector};
use super::tree::{NodeId, ROOT};
use crate::text::shorten;

/// A link, with the words that say where it leads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelledLink {
    /// An absolute URL, or the link as it is written if it cannot be fetched.
    pub href: String,
    #[serde(default)]
    pub text: String,
    /// Its `rel`, `class`, `aria-label` and `title`.
    #[serde(default)]
    pub hints: String,
}

impl Extractor {
    /// A hash of each whole item: its JSON, or its text and the URLs in it. Other attributes are left out, because they
    /// often hold tokens that change with every request.
    pub fn item_hashes(&self, document: &Document) -> Result<Vec<u64>, TooComplex> {
        let is_opaque = self.fields.is_empty() || document.as_json().is_some() || document.is_plain_text();
        let own_path =
            &percent_decode_str(&document.url[Position::BeforePath..Position::AfterQuery]).decode_utf8_lossy();
        self.map_items(&self.page(document), [], |scope| match scope.item {
            Some(Match::Json(value)) => {
                let text = value.to_string();
                document.budget().steps.spend(text.len() / 8);
                Ok(xxh3_64(text.as_bytes()))
            }
            None if is_opaque => Ok(xxh3_64(document.source().as_bytes())),
            _ => scope.read(Parse::WholePage, |reader, id| Ok(hash_element(reader, id, own_path))),
        })
    }
}

/// `own_path` is the page's path and query. A link that names it as the place to return to is the same on every page.
fn hash_element(reader: &Reader, element: NodeId, own_path: &str) -> u64 {
    let nodes = (element..reader.tree.end(element)).take_while(|_| reader.budget.steps.spend(1));
    let elements = nodes.filter(|&id| !reader.tree.node(id).is_text());
    let urls = elements.flat_map(|id| ["href", "src"].map(|name| reader.attribute(id, name))).flatten();
    let is_way_back = |parameter: &&str| percent_decode_str(parameter).decode_utf8_lossy().ends_with(own_path);
    urls.fold(xxh3_64(reader.text(element).as_bytes()), |hash, url| {
        let (path, query) = url.split_once('?').unwrap_or((&url, ""));
        if own_path == "/" || !query.split('&').any(|parameter| is_way_back(&parameter)) {
            return xxh3_64_with_seed(url.as_bytes(), hash);
        }
        let parts = query.split('&').filter(|parameter| !is_way_back(parameter)).chain([path]);
        parts.fold(hash, |hash, part| xxh3_64_with_seed(part.as_bytes(), hash))
    })
}

impl Document<'_> {
    /// The response's value, if it is JSON.
    pub fn as_json(&self) -> Option<&Value> {
        self.response_json().ok().flatten()
    }

    pub fn is_blank(&self) -> bool {
        self.source().trim().is_empty()
    }

    /// The name and value of an attribute by which a script leads on from a match that is not disabled.
    pub fn script_attribute(&self, selector: &Selector) -> Result<Option<(String, String)>, TooComplex> {
        let mut found = Scope::page(self, None).collect(selector, Parse::WholePage, 1, |found| {
            let Match::Node(reader, id) = found else { return Ok(None) };
            let tree = reader.tree;
            let says_disabled = |(name, value): (&str, Cow<str>)| match name {
                "disabled" | "aria-disabled" | "hidden" => value != "false",
                "class" | "style" => regex!("disabled|inactive|hidden|display: ?none").is_match(&value),
                _ => false,
            };
            let has_link = tree.attribute(id, "href").is_some_and(|href| href.len() > 1 && href.ends_with('#'));
            if id == ROOT || has_link || tree.attributes(id).chain(tree.attributes(tree.parent(id))).any(says_disabled)
            {
                return Ok(None);
            }
            let leads_on = |(name, value): &(&str, Cow<str>)| {
                regex!("(?i)^(onclick|data-(url|href|page))$").is_match(name)
                    && !regex!(r"^(#|return false|\w+\.preventDefault\(\)|[;\s])*$").is_match(value)
            };
            Ok(tree.attributes(id).find(leads_on).map(|(name, value)| (name.into(), shorten(&value, 100).into())))
        })?;
        Ok(found.pop())
    }

    /// The links of the first `limit` matches that have one.
    pub fn labelled_links(&self, selector: &Selector, limit: usize) -> Result<Vec<LabelledLink>, TooComplex> {
        Scope::page(self, None).collect(selector, Parse::WholePage, limit, |found| {
            let link = |reader: Option<&Reader>, written: &str| {
                let url = self.link_url(reader.map_or(self.url, Reader::base_url), written);
                let href = url.map_or_else(|| written.trim().into(), String::from);
                self.budget().output.spend(href.len());
                LabelledLink { href, text: String::new(), hints: String::new() }
            };
            Ok(match found {
                Match::Node(reader, id) => reader.link_target(id).map(|written| {
                    let hints = ["rel", "class", "aria-label", "title"].map(|name| reader.attribute(id, name));
                    let hints = hints.into_iter().flatten().collect::<Vec<_>>().join(" ");
                    let picture = reader.tree.elements(reader.tree.descendants(id)).next();
                    let described = || reader.attribute(picture?, "alt").map(String::from);
                    let text = Some(reader.text(id)).filter(|text| !text.is_empty()).or_else(described);
                    let text = shorten(&text.unwrap_or_default(), 100).into();
                    LabelledLink { text, hints: shorten(&hints, 300).into(), ..link(Some(reader), &written) }
                }),
                Match::Attribute { reader, value, .. } | Match::Computed(reader, value) => {
                    Some(link(Some(reader), value))
                }
                Match::Json(value) => value.as_str().map(|written| link(None, written)),
            })
        })
    }
}
