//! What is remembered of a page, and how it is compared with the page as it is now.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{DATE, ETAG, HeaderMap, HeaderName, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use crate::job::{JobKey, Meta, Row, is_default};

/// How a page differs from the last run. Only the first three appear in records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    New,
    Changed,
    Gone,
    Unchanged,
}

/// Hashes of the flags that a page's state depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingsHashes {
    /// With other extraction flags, the page is new.
    pub extraction: u32,
    /// With other discovery flags, its rows can still be compared, but it must be read again for its links.
    pub discovery: u32,
}

/// What is remembered of one page.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PageState {
    settings: SettingsHashes,
    /// When this state was first seen, in Unix milliseconds. A run that finishes late must not undo a later one.
    pub(super) seen_at: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) is_gone: bool,
    /// A hash of the URL that the validators came from, after redirects.
    #[serde(skip_serializing_if = "is_default")]
    url: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    etag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_modified: Option<String>,
    /// A hash of what all its rows have in common: the body, or the fields of a detail page.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) common: u64,
    /// A hash of each row's own fields.
    pub(super) rows: Vec<u64>,
    /// What discovery found in it, for use after a 304: JSON, compressed with zstd, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    findings: Option<String>,
    /// Several jobs of one run can reach the same detail page with different items. They all put the run's number here,
    /// and their rows are then merged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) shared_in_run: Option<u64>,
}

/// A page's new state. It waits in the journal until the run finishes.
#[derive(Clone, Serialize, Deserialize)]
pub struct PageUpdate {
    pub page: JobKey,
    pub state: PageState,
}

/// A page as it is now.
pub struct Observation<'a> {
    pub url: &'a Url,
    pub headers: &'a HeaderMap,
    pub common: u64,
    pub rows: Vec<u64>,
    /// `None` if the page leads nowhere.
    pub findings: Option<String>,
}

/// What a job's page is compared with. It is looked up before the request.
pub struct Baseline {
    pub page: JobKey,
    pub settings: SettingsHashes,
    pub earlier: Option<PageState>,
    /// In Unix milliseconds.
    pub now: i64,
    /// The run's number, if other jobs of the run may have the same page.
    pub shared_in_run: Option<u64>,
}

impl Baseline {
    /// The earlier state, unless the page counts as new.
    fn comparable(&self) -> Option<&PageState> {
        self.earlier.as_ref().filter(|it| !it.is_gone && it.settings.extraction == self.settings.extraction)
    }

    /// The headers that ask for a 304. There are none if a 304 would not be enough: `rows` are those that the job
    /// brings with it, and `needs_findings` says that the page must lead to its other jobs again.
    pub fn conditional_headers(&self, url: &Url, rows: &[u64], needs_findings: bool) -> HeaderMap {
        let is_enough = |it: &&PageState| {
            it.url == hash_url(url)
                && it.settings == self.settings
                && (it.findings.is_some() || !needs_findings)
                && !are_new(rows, &it.rows).contains(&true)
        };
        let Some(earlier) = self.comparable().filter(is_enough) else { return HeaderMap::new() };
        let validators = [(IF_NONE_MATCH, &earlier.etag), (IF_MODIFIED_SINCE, &earlier.last_modified)];
        validators.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?.try_into().ok()?))).collect()
    }

    /// The JSON that was given as [`Observation::findings`].
    pub fn earlier_findings(&self) -> Option<Vec<u8>> {
        zstd::decode_all(&*BASE64_STANDARD.decode(self.earlier.as_ref()?.findings.as_ref()?).ok()?).ok()
    }

    /// Returns how the page changed, whether each of its rows is to be written, and its new state.
    pub fn compare(&self, now: Observation<'_>) -> (Change, Vec<bool>, Option<PageUpdate>) {
        let earlier = self.comparable();
        let known_rows = earlier.filter(|earlier| earlier.common == now.common).map_or(&[][..], |it| &it.rows);
        let is_written = are_new(&now.rows, known_rows);
        let change = match earlier {
            None => Change::New,
            Some(earlier) if is_written.contains(&true) && earlier.rows.is_empty() => Change::New,
            Some(_) if is_written.contains(&true) => Change::Changed,
            Some(_) => Change::Unchanged,
        };
        let header = |name: HeaderName| now.headers.get(name)?.to_str().ok().map(String::from);
        let compress = |json: String| zstd::bulk::compress(json.as_bytes(), 1).ok();
        let state = PageState {
            url: hash_url(now.url),
            etag: header(ETAG),
            // A page can change again within the second that its date names.
            last_modified: header(LAST_MODIFIED).filter(|date| header(DATE).as_ref() != Some(date)),
            common: now.common,
            rows: now.rows,
            findings: now.findings.and_then(compress).map(|bytes| BASE64_STANDARD.encode(bytes)),
            ..self.empty_state()
        };
        (change, is_written, self.update(state))
    }

    /// The new state after a 304. `rows` are those that the job brings with it.
    pub fn not_modified(&self, rows: Vec<u64>) -> Option<PageUpdate> {
        let earlier = self.earlier.clone().filter(|_| self.shared_in_run.is_some())?;
        self.update(PageState { rows, shared_in_run: self.shared_in_run, ..earlier })
    }

    /// Whether an earlier run has reported the page as gone.
    pub fn was_gone(&self) -> bool {
        self.earlier.as_ref().is_some_and(|earlier| earlier.is_gone)
    }

    pub fn had_rows(&self) -> bool {
        self.earlier.as_ref().is_some_and(|earlier| !earlier.rows.is_empty())
    }

    /// After a 404 or 410: whether each of the rows that say so is to be written, and the new state. `None` if no run has
    /// seen the page.
    pub fn gone(&self, rows: Vec<u64>) -> Option<(Vec<bool>, Option<PageUpdate>)> {
        let earlier = self.earlier.as_ref()?;
        let is_written = are_new(&rows, if earlier.is_gone { &earlier.rows } else { &[] });
        Some((is_written, self.update(PageState { is_gone: true, rows, ..self.empty_state() })))
    }

    fn empty_state(&self) -> PageState {
        PageState { settings: self.settings, shared_in_run: self.shared_in_run, ..PageState::default() }
    }

    fn update(&self, mut state: PageState) -> Option<PageUpdate> {
        state.seen_at = self.earlier.as_ref().map_or(0, |earlier| earlier.seen_at);
        let differs = self.earlier.as_ref() != Some(&state);
        differs.then_some(PageUpdate { page: self.page, state: PageState { seen_at: self.now, ..state } })
    }
}

/// A hash of a row's fields, in any order. The row's position on its page is no part of it.
pub fn hash_fields(fields: &Meta) -> u64 {
    let mut sorted = Value::Object(fields.clone());
    sorted.sort_all_objects();
    xxh3_64(sorted.to_string().as_bytes())
}

pub fn hash_rows(rows: &[Row]) -> Vec<u64> {
    rows.iter().map(|row| hash_fields(&row.fields)).collect()
}

fn hash_url(url: &Url) -> u32 {
    xxh3_64(url.as_str().as_bytes()) as u32
}

/// Whether each row is missing from `known`. If a page has one more copy of a row than before, that copy is new.
fn are_new(rows: &[u64], known: &[u64]) -> Vec<bool> {
    let mut unused: HashMap<u64, i64> = HashMap::new();
    known.iter().for_each(|row| *unused.entry(*row).or_default() += 1);
    let is_new = |row: &u64| {
        let copies = unused.entry(*row).or_default();
        *copies -= 1;
        *copies < 0
    };
    rows.iter().map(is_new).collect()
}
