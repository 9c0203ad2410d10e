//! How a page and its items are compared with what the file has.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use http::HeaderMap;
use url::Url;

use super::file::{ChangeFile, Items};
use super::item::{Change, ItemHashes, ItemKey, StoredItem};
use super::page::{PageState, SettingsHashes, Tracking};
use super::update::Update;
use crate::job::{Job, JobKey, Meta};

/// What a job's page is compared with. It is looked up before the request.
pub struct Baseline {
    file: Arc<ChangeFile>,
    page: JobKey,
    tracking: Tracking,
    earlier: Option<PageState>,
    /// The start URL that the page's items belong to.
    start: u64,
    /// In Unix milliseconds.
    now: i64,
    /// The items that version 1 of the file had may be this page's.
    pub has_imported_items: bool,
    /// The request's headers, for `Vary`.
    pub sent: HeaderMap,
    /// The folder of `--download` does not have the page's file.
    pub lacks_file: bool,
}

/// A page as it is now.
pub struct Observation<'a> {
    pub url: &'a Url,
    pub headers: &'a HeaderMap,
    /// See [`PageState::common`].
    pub common: u64,
    pub items: &'a [ItemHashes],
    pub key_fields: Meta,
    /// `None` if the page leads nowhere.
    pub findings: Option<String>,
}

/// What the file knows about one item.
pub struct Prior {
    pub key: ItemKey,
    pub known_copies: u32,
    /// See [`super::Sighting::is_stored`].
    pub is_stored: bool,
    /// If it is not known, an item with its `--key` and other values.
    pub replaced: Option<StoredItem>,
}

impl Baseline {
    pub fn new(file: Arc<ChangeFile>, job: &Job, page: JobKey, tracking: Tracking) -> Result<Self> {
        let earlier = file.page(page)?;
        let start = match earlier.as_ref().and_then(|earlier| earlier.start) {
            Some(start) if tracking.has_shared_pages => start,
            _ if tracking.has_items => tracking.start_of(job),
            _ => 0,
        };
        let has_imported_items = earlier.as_ref().is_some_and(|earlier| earlier.has_imported_items);
        let now = crate::clock::now().as_millisecond();
        let sent = HeaderMap::new();
        Ok(Self { file, page, tracking, earlier, start, now, has_imported_items, sent, lacks_file: false })
    }

    /// Whether any run has seen the page.
    pub fn is_known(&self) -> bool {
        self.earlier.is_some()
    }

    /// Whether an earlier run has reported the page as gone.
    pub fn was_gone(&self) -> bool {
        self.earlier.as_ref().is_some_and(|earlier| earlier.is_gone)
    }

    /// The earlier state, unless the page counts as new.
    pub fn comparable(&self) -> Option<&PageState> {
        let extraction = [self.tracking.settings.extraction, self.tracking.extraction_in_v1];
        self.earlier.as_ref().filter(|it| !it.is_gone && extraction.contains(&it.settings.extraction))
    }

    /// What discovery found when the page was last read, even if it has been gone since.
    pub fn earlier_findings(&self) -> Option<Vec<u8>> {
        self.with_same_links()?.findings()
    }

    fn with_same_links(&self) -> Option<&PageState> {
        self.earlier.as_ref().filter(|earlier| earlier.settings.discovery == self.tracking.settings.discovery)
    }

    /// The headers that ask for a 304. `needs_findings` says that the page must lead to its other jobs again.
    pub fn conditions(&self, url: &Url, needs_findings: bool) -> HeaderMap {
        let settings = self.tracking.settings;
        let is_enough = |it: &&PageState| {
            let has_findings = it.findings.is_some() && it.settings.discovery == settings.discovery;
            it.settings.key == settings.key && (has_findings || !needs_findings) && !self.lacks_file
        };
        self.comparable().filter(is_enough).map(|it| it.conditions(url, &self.sent)).unwrap_or_default()
    }

    /// Whether each of the rows is one that the page did not have. One more copy of a row than before is such a row.
    pub fn are_new_on_page(&self, rows: &[ItemHashes], common: u64) -> Vec<bool> {
        let known = self.comparable().filter(|earlier| earlier.common == common).map_or(&[][..], |it| &it.rows);
        let mut unused = count_copies(known);
        let is_new = |row: &ItemHashes| {
            unused.get_mut(&row.fields).filter(|copies| **copies > 0).map(|copies| *copies -= 1).is_none()
        };
        rows.iter().map(is_new).collect()
    }

    /// What to call the page if it gives rows. One that had none is new, unless it is a detail page, which keeps none.
    pub fn change(&self, is_detail: bool, has_rows: bool) -> Change {
        match self.comparable() {
            Some(earlier) if is_detail || !has_rows || !earlier.rows.is_empty() => Change::Changed,
            _ => Change::New,
        }
    }

    pub fn look_up(&self, items: &[ItemHashes], common: u64) -> Result<Vec<Prior>> {
        let stored = self.file.items()?;
        let shape = self.tracking.shape();
        let is_first = stored.of(self.start, shape)?.next().is_none();
        let had_no_key = self.earlier.as_ref().is_some_and(|earlier| earlier.settings.key == 0);
        // When a command gains a `--key`, what was known without it is still known.
        let is_first_with_key = self.tracking.has_key() && (had_no_key || (is_first && !self.is_known()));
        // An earlier run may have compared the rows with their page alone, and stored no items.
        let on_page = self.comparable().filter(|it| it.common == common && had_no_key);
        let on_page = on_page.filter(|_| is_first || is_first_with_key).map_or(&[][..], |earlier| &earlier.rows);
        let on_page = count_copies(on_page);
        let look_up = |item: &ItemHashes| {
            let key = ItemKey::new(self.start, shape, *item, common);
            if let Some(own) = stored.get(key)? {
                let is_stored = own.selection == self.tracking.selection;
                return Ok(Prior { key, known_copies: own.copies, is_stored, replaced: None });
            }
            let replaced = if item.id == 0 { None } else { stored.with_id_of(key)? };
            let known_copies = match self.copies_elsewhere(&stored, item.fields, common, is_first_with_key)? {
                _ if replaced.is_some() => 0,
                0 => on_page.get(&item.fields).copied().unwrap_or(0),
                copies => copies,
            };
            Ok(Prior { key, known_copies, is_stored: false, replaced })
        };
        items.iter().map(look_up).collect()
    }

    /// The copies of an item among those that were stored without a key, or imported from version 1.
    fn copies_elsewhere(&self, stored: &Items, fields: u64, common: u64, is_first_with_key: bool) -> Result<u32> {
        let settings = SettingsHashes { key: 0, ..self.tracking.settings };
        let shape = Tracking { settings, ..self.tracking }.shape();
        let keys = [
            is_first_with_key.then(|| ItemKey::new(self.start, shape, ItemHashes { fields, id: 0 }, common)),
            self.has_imported_items.then(|| ItemKey::imported(self.tracking.extraction_in_v1, fields, common)),
        ];
        let mut found = keys.into_iter().flatten().filter_map(|key| stored.get(key).transpose());
        Ok(found.next().transpose()?.map_or(0, |item| item.copies))
    }

    /// The update for a page that was read. It is empty if the page's state is the same.
    pub fn update(&self, now: Observation<'_>) -> Update {
        let mut state = PageState::with_validators(now.url, &self.sent, now.headers);
        state.common = now.common;
        state.rows = now.items.iter().map(|item| item.fields).collect();
        state.ids = now.items.iter().map(|item| item.id).filter(|_| self.tracking.has_key()).collect();
        state.key_fields = now.key_fields;
        now.findings.inspect(|json| state.set_findings(json));
        self.update_to(state)
    }

    /// The update for a page that answers 404 or 410.
    pub fn update_to_gone(&self) -> Update {
        let mut state = PageState::default();
        state.is_gone = true;
        state.findings = self.with_same_links().and_then(|earlier| earlier.findings.clone());
        self.update_to(state)
    }

    fn update_to(&self, mut state: PageState) -> Update {
        state.settings = self.tracking.settings;
        state.start = (self.tracking.has_items && self.tracking.has_shared_pages).then_some(self.start);
        state.seen_at = self.earlier.as_ref().map_or(0, |earlier| earlier.seen_at);
        if self.earlier.as_ref() == Some(&state) {
            return Update::default();
        }
        state.seen_at = self.now;
        Update { page: Some(self.page), state: Some(state), ..Update::default() }
    }
}

fn count_copies(rows: &[u64]) -> HashMap<u64, u32> {
    let mut copies = HashMap::new();
    rows.iter().for_each(|row| *copies.entry(*row).or_default() += 1);
    copies
}
