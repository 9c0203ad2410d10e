//! The unit of work, and what makes two rows of a list the same job.

mod address;
mod address_space;
mod chain;
mod cookie;
mod domain;
mod parent;
mod target;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

pub use self::address::{
    Address, MAX_LINE, drop_anchor, drop_login, host_and_port, parse_url, parse_url_beside, scheme, split_port,
};
pub use self::address_space::AddressSpace;
pub use self::chain::{Chain, Outline, PageRole};
pub use self::cookie::{SetCookie, insert_cookie, latest_cookies, set_cookie};
pub use self::domain::{GroupBy, Shard, domain_matches, is_same_site};
pub use self::parent::{Parent, STEP_PREFIX, is_main_step};
pub use self::target::{Payload, Redirect, Target, basic_login};

/// The other columns or keys of a list's row.
pub type Meta = Map<String, Value>;

/// Ends the `variant` of a job that repeats another.
const SECOND_TRY: &str = " second try";
/// Marks the variant of a page whose cursor has not changed. The page's number follows it, to give the job its own key.
pub const SAME_REQUEST: &str = " for page";

/// For `skip_serializing_if`, which keeps default values out of what is stored.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One request to make, and what to do with the response. Its method and body follow from the settings and `meta`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The URL as the list gave it, credentials included.
    pub url: String,
    #[serde(default, skip_serializing_if = "Meta::is_empty")]
    pub meta: Meta,
    /// Where the job, or the row that led to it, was listed, such as `urls.txt:12`.
    pub source: String,
    /// The name of the step that reads its response. The main step's name is empty.
    #[serde(default, rename = "purpose", skip_serializing_if = "String::is_empty")]
    pub step: String,
    /// The page that led to a discovered job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found_on: Option<String>,
    /// `None` for a job that comes from a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Box<Lineage>>,
}

/// What a discovered job carries over from the pages before it. It is enough to continue from the job in a replay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// The URL of the list's row. Only its origin is sent the user's secrets.
    pub start: String,
    /// Where the request for the start URL went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began_at: Option<AddressSpace>,
    /// Where the start URL redirected to, which is then the base of a crawl's scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// How many links a crawl followed to get here.
    #[serde(skip_serializing_if = "is_default")]
    pub depth: u32,
    /// Pagination led here.
    #[serde(skip_serializing_if = "is_default")]
    pub is_next_page: bool,
    /// The job repeats the start row's method and body. Other discovered jobs are plain GET requests.
    #[serde(skip_serializing_if = "is_default")]
    pub repeats_start_request: bool,
    /// The value of `--cursor` or `--page-param`, unless it is in the query. Several cursors give an array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Value>,
    /// Tells apart jobs that have the same URL and `meta`, such as POST requests with different cursors.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub variant: String,
    /// The rows that a detail page completes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<Row>,
    /// The pages before a next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain: Option<Box<Chain>>,
    /// In a crawl, a hash of the text of the page whose link this is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_text: Option<u32>,
    /// A hash of that page's distinct words, if its path repeats a segment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_words: Option<u32>,
    /// If a sitemap is missing, the site's other usual names are tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sitemap_search: Option<Box<SitemapSearch>>,
    /// The cookies that the pages before it have set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cookies: Vec<SetCookie>,
    /// In a child step, the row that the job descends from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    /// That row led straight here.
    #[serde(skip_serializing_if = "is_default")]
    pub starts_step: bool,
}

impl Lineage {
    /// The URL at which the job's step began: the list's, or the one that its parent row led to.
    pub fn step_start(&self) -> &String {
        self.parent.as_ref().map_or(&self.start, |parent| &parent.url)
    }
}

/// How far the search for a site's sitemap has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SitemapSearch {
    /// The URL that was tried first.
    pub first: String,
    /// How many of the usual names have been tried.
    pub tried: usize,
}

/// The extracted fields of one record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The item's position on its page, counted from 1. `None` without `--each` or `--each-json`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<u32>,
    pub fields: Meta,
    /// The links in the item that child steps follow, each after its step's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<(String, String)>,
}

impl Row {
    /// Roughly the memory that it takes.
    pub fn memory(&self) -> usize {
        let links: usize = self.links.iter().map(|(_, url)| url.len()).sum();
        size_of::<Self>() + memory_of_members(&self.fields) + links
    }
}

fn memory_of_members(members: &Meta) -> usize {
    members.iter().map(|(name, value)| size_of::<String>() + name.len() + memory_of_value(value)).sum()
}

fn memory_of_value(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Number(number) => number.as_str().len(),
            Value::Array(values) => values.iter().map(memory_of_value).sum(),
            Value::Object(members) => memory_of_members(members),
            Value::Null | Value::Bool(_) => 0,
        }
}

impl Job {
    pub fn key(&self) -> JobKey {
        self.key_with_url(JobKey::of(&self.url, &Meta::new()))
    }

    /// The job's key, given the key of its URL. Callers that have parsed the URL already save doing it again.
    pub fn key_with_url(&self, url: JobKey) -> JobKey {
        let key = self.in_context(url);
        match &self.lineage {
            Some(lineage) if !lineage.variant.is_empty() => key.with(lineage.variant.as_bytes()),
            _ => key,
        }
    }

    /// `key`, told apart from the same key under another row of the list or of a parent step.
    pub fn in_context(&self, key: JobKey) -> JobKey {
        let key = key.with_meta(&self.meta);
        let Some(parent) = self.parent() else { return key };
        // A step's sitemaps and detail pages share its context.
        let table = self.step.split('.').nth(1).unwrap_or_default();
        key.with(table.as_bytes()).with(parent.row_id.as_deref().unwrap_or_default().as_bytes())
    }

    pub fn parent(&self) -> Option<&Parent> {
        self.lineage.as_ref()?.parent.as_ref()
    }

    pub fn parent_id(&self) -> Option<&str> {
        self.parent()?.row_id.as_deref()
    }

    /// Whether its step begins here, because the job is listed or a parent row led to it.
    pub fn is_start(&self) -> bool {
        self.lineage.as_ref().is_none_or(|lineage| lineage.starts_step)
    }

    /// The URL of the list's row that the job is, or descends from.
    pub fn start_url(&self) -> &str {
        self.lineage.as_ref().map_or(&self.url, |lineage| &lineage.start)
    }

    /// The host and port of the job's start URL, which is the only site that gets the user's secret headers.
    pub fn home_site(&self) -> Option<String> {
        Address::of(self.start_url()).ok().map(|address| GroupBy::Host.name(address.host_and_port()))
    }

    /// The file of a saved page. Only the command line gives such a job, since every other source refuses its URL.
    pub fn saved_page(&self) -> Option<PathBuf> {
        self.url.starts_with("file://").then(|| Url::parse(&self.url).ok()?.to_file_path().ok())?
    }

    pub fn depth(&self) -> u32 {
        self.lineage.as_ref().map_or(0, |lineage| lineage.depth)
    }

    /// Roughly the memory that a discovered job takes.
    pub fn memory(&self) -> usize {
        let urls = self.url.len() + 2 * self.found_on.as_ref().map_or(0, String::len);
        let rows: usize = self.carried_rows().iter().map(Row::memory).sum();
        let parent = self.parent().map_or(0, |parent| parent.url.len() + memory_of_members(&parent.values));
        size_of::<Self>() + size_of::<Lineage>() + urls + rows + parent + memory_of_members(&self.meta)
    }

    /// The rows that wait for this job's page to complete them.
    pub fn carried_rows(&self) -> &[Row] {
        self.lineage.as_ref().map_or(&[], |lineage| &lineage.rows)
    }

    pub fn is_next_page(&self) -> bool {
        self.lineage.as_ref().is_some_and(|lineage| lineage.is_next_page)
    }

    pub fn chain(&self) -> Option<&Chain> {
        self.lineage.as_ref()?.chain.as_deref()
    }

    /// A job that makes this discovered job's request again. `None` if this is one already.
    pub fn second_try(&self) -> Option<Self> {
        let mut job = (!self.is_second_try()).then(|| self.clone())?;
        job.lineage.as_mut()?.variant += SECOND_TRY;
        Some(job)
    }

    pub fn is_second_try(&self) -> bool {
        self.lineage.as_ref().is_some_and(|lineage| lineage.variant.ends_with(SECOND_TRY))
    }

    /// What tells its request from others with the same URL. A second try has that of its first.
    pub fn request_variant(&self) -> &str {
        self.lineage.as_ref().map_or("", |lineage| lineage.variant.trim_end_matches(SECOND_TRY))
    }

    /// Identifies the start of the step that a discovered job descends from.
    pub fn start_id(&self) -> Option<StartId> {
        Some(self.in_context(JobKey::of_url(self.lineage.as_ref()?.step_start())).0 as u64)
    }

    /// The start URL whose `--max-pages` the job counts against. Only a main step's pages after its start count.
    pub fn counts_for(&self) -> Option<StartId> {
        let is_uncounted =
            self.is_start() || self.is_second_try() || self.chain().is_some_and(|chain| chain.is_uncounted);
        if is_main_step(&self.step) && !is_uncounted { self.start_id() } else { None }
    }
}

/// A hash of a start URL and its `meta`.
pub type StartId = u64;

/// The keys that a list's rows bring as `meta`. A CSV output needs them for its header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MetaKeys {
    pub known: Vec<String>,
    /// Later rows may bring other keys.
    pub open: bool,
}

impl MetaKeys {
    pub fn add(&mut self, keys: impl IntoIterator<Item = impl AsRef<str>>) {
        for key in keys {
            if !self.known.iter().any(|known| known == key.as_ref()) {
                self.known.push(key.as_ref().to_owned());
            }
        }
    }
}

/// A job's identity: a hash of its normalised URL, without the fragment, and of its `meta` in any key order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobKey(pub u128);

impl JobKey {
    pub fn of(url: &str, meta: &Meta) -> Self {
        Self::of_url(Address::of(url).as_ref().map_or(url, Address::as_str)).with_meta(meta)
    }

    /// `url` is in its normal form, or is text that is not a URL, which is then compared as it stands.
    pub fn of_url(url: &str) -> Self {
        Self(xxh3_128(url.as_bytes()))
    }

    pub fn with_meta(self, meta: &Meta) -> Self {
        if meta.is_empty() {
            return self;
        }
        let mut sorted = Value::Object(meta.clone());
        sorted.sort_all_objects();
        self.with(sorted.to_string().as_bytes())
    }

    /// The `row_id` of this job's row for an item: 80 bits in base 32, which no spreadsheet takes for a number.
    pub fn row_id(self, item: Option<u32>) -> String {
        const DIGITS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
        let hash = self.with(&item.unwrap_or_default().to_le_bytes()).0;
        (0..16).map(|place| char::from(DIGITS[(hash >> (5 * place)) as usize % 32])).collect()
    }

    pub fn with(self, more: &[u8]) -> Self {
        Self(xxh3_128_with_seed(more, self.0 as u64) ^ self.0.rotate_left(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn meta(value: Value) -> Meta {
        value.as_object().unwrap().clone()
    }

    #[test]
    fn a_job_is_its_parsed_url_and_its_meta() {
        let key = |url, value| JobKey::of(url, &meta(value));
        assert_eq!(key("HTTPS://a.test:443/#x", json!({"a": 1, "b": 2})), key("a.test", json!({"b": 2, "a": 1})));
        assert_ne!(key("a.test", json!({"a": 1})), key("a.test", json!({"a": 2})));
        assert_ne!(key("a.test", json!({"a": 1})), key("b.test", json!({"a": 1})));
        assert_ne!(key("no url", json!({})), key("nor this", json!({})));
    }
}
