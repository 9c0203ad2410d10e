//! What is remembered of a page.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{DATE, ETAG, HeaderMap, HeaderName, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, VARY};
use serde::{Deserialize, Serialize};
use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::item::ItemHashes;
use crate::job::{Job, JobKey, Meta, is_default};

/// Hashes of the flags that a page's state depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingsHashes {
    /// With other extraction flags, the page is new.
    pub extraction: u32,
    /// With other discovery flags, its rows can still be compared, but it must be read again for its links.
    pub discovery: u32,
    /// The names in `--key`, or 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: u32,
}

/// How the pages and items of one step are recognised from run to run.
#[derive(Clone, Copy, Default)]
pub struct Tracking {
    pub settings: SettingsHashes,
    /// What version 1 of the file has as `extraction` for the same flags.
    pub extraction_in_v1: u32,
    /// A hash of the flags that choose pages. An item that was last seen under others is not missed.
    pub selection: u32,
    /// A hash of the name of the table that the step's rows belong to.
    pub table: u32,
    /// A hash of the method and body of the list's requests.
    pub start_request: u32,
    /// Its rows are items of their start URL. Otherwise each row is compared with its own page.
    pub has_items: bool,
    /// Several start URLs may lead to one page, and which of them gets there first varies from run to run.
    pub has_shared_pages: bool,
}

impl Tracking {
    pub fn has_key(&self) -> bool {
        self.settings.key != 0
    }

    /// Identifies the start URL of `job`, with its row's columns and its request.
    pub fn start_of(&self, job: &Job) -> u64 {
        JobKey::of(job.start_url(), &job.meta).with(&self.start_request.to_le_bytes()).0 as u64
    }

    /// Items are compared only with those of the same shape: the same table, fields and key.
    pub fn shape(&self) -> u32 {
        let parts = [self.table, self.settings.extraction, self.settings.key];
        xxh3_64(parts.map(u32::to_le_bytes).as_flattened()) as u32
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PageState {
    pub(super) settings: SettingsHashes,
    /// When this state was first seen, in Unix milliseconds. A run that finishes late must not undo a later one.
    pub(super) seen_at: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) is_gone: bool,
    /// The start URL that its items belong to, if several may lead to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) start: Option<u64>,
    /// A hash of the URL that the validators came from, after redirects.
    #[serde(skip_serializing_if = "is_default")]
    url: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    etag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_modified: Option<String>,
    /// The names in `Vary`, and a hash of the values that the request had for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    vary: Option<(String, u32)>,
    /// A hash of what all its rows have in common: the body, or the fields of a detail page.
    #[serde(skip_serializing_if = "is_default")]
    pub common: u64,
    /// A hash of each row's own fields. A detail page has none, since any number of items may link to it.
    pub(super) rows: Vec<u64>,
    /// With `--key`, a hash of each row's key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) ids: Vec<u64>,
    /// The fields of a detail page that are part of `--key`.
    #[serde(skip_serializing_if = "Meta::is_empty")]
    pub key_fields: Meta,
    /// What discovery found in it, for use after a 304: JSON, compressed with zstd, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) findings: Option<String>,
    /// Version 1 of the file knew its items, but not their start URL.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) has_imported_items: bool,
    /// Version 1 has this for a detail page.
    #[serde(skip_serializing)]
    pub(super) shared_in_run: Option<u64>,
}

impl PageState {
    /// A state with only the validators of the response to a request for `url` with the headers `sent`.
    pub(super) fn with_validators(url: &Url, sent: &HeaderMap, received: &HeaderMap) -> Self {
        let header = |name: HeaderName| received.get(name)?.to_str().ok().map(String::from);
        let names: Vec<_> = received.get_all(VARY).iter().map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
        let names = names.join(",").replace([' ', '\t'], "");
        if names.split(',').any(|name| name == "*") {
            return Self::default();
        }
        Self {
            url: hash_url(url),
            etag: header(ETAG),
            // A page can change again within the second that its date names.
            last_modified: header(LAST_MODIFIED).filter(|date| header(DATE).as_ref() != Some(date)),
            vary: (!names.is_empty()).then(|| (names.clone(), hash_headers(&names, sent))),
            ..Self::default()
        }
    }

    /// The headers that ask for a 304. There are none unless this request selects the same variant of the same URL.
    pub(super) fn conditions(&self, url: &Url, sent: &HeaderMap) -> HeaderMap {
        if self.url != hash_url(url) || self.vary.as_ref().is_some_and(|it| hash_headers(&it.0, sent) != it.1) {
            return HeaderMap::new();
        }
        let validators = [(IF_NONE_MATCH, &self.etag), (IF_MODIFIED_SINCE, &self.last_modified)];
        validators.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?.try_into().ok()?))).collect()
    }

    pub fn items(&self) -> Vec<ItemHashes> {
        let ids = self.ids.iter().copied().chain(std::iter::repeat(0));
        self.rows.iter().zip(ids).map(|(&fields, id)| ItemHashes { fields, id }).collect()
    }

    pub(super) fn set_findings(&mut self, json: &str) {
        self.findings = zstd::bulk::compress(json.as_bytes(), 1).ok().map(|bytes| BASE64_STANDARD.encode(bytes));
    }

    pub fn findings(&self) -> Option<Vec<u8>> {
        zstd::decode_all(&*BASE64_STANDARD.decode(self.findings.as_ref()?).ok()?).ok()
    }
}

fn hash_url(url: &Url) -> u32 {
    xxh3_64(url.as_str().as_bytes()) as u32
}

/// `names` are separated by commas.
fn hash_headers(names: &str, headers: &HeaderMap) -> u32 {
    let of_name = |hash: u64, name: &str| {
        let values = headers.get_all(name).iter();
        values.fold(hash.wrapping_add(1), |hash, value| xxh3_64_with_seed(value.as_bytes(), hash))
    };
    names.split(',').fold(0, of_name) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect()
    }

    #[test]
    fn validators_are_sent_only_for_the_same_variant() {
        let url = "http://a.test/".parse().unwrap();
        let first = headers(&[("accept-language", "de"), ("cookie", "a=1")]);
        let next = headers(&[("accept-language", "de"), ("cookie", "a=2"), ("x-shop", "7")]);
        for (vary, is_sent) in [
            ("", true),
            ("Accept-Language, Origin", true),
            ("not a name", true),
            ("accept-language,Cookie", false),
            ("X-Shop", false),
            ("Origin, *", false),
        ] {
            let state = PageState::with_validators(&url, &first, &headers(&[("etag", "\"1\""), ("vary", vary)]));
            assert_eq!(state.conditions(&url, &next).contains_key(IF_NONE_MATCH), is_sent, "{vary}");
        }
    }
}
