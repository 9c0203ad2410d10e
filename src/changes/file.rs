//! The file of `--changes`: a redb database of pages, start URLs and items. It is locked while it is open.

use std::fs;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use redb::{
    Builder, Database, DatabaseError, ReadOnlyTable, ReadableDatabase, ReadableTable, StorageError, Table,
    TableDefinition,
};
use xxhash_rust::xxh3::xxh3_64;

use super::item::{ItemKey, KeyTuple, StoredItem};
use super::page::PageState;
use super::update::{ItemUpdate, StartState, Update};
use crate::files;
use crate::job::JobKey;

/// Each page's state, as JSON.
const PAGES: TableDefinition<u128, &[u8]> = TableDefinition::new("pages");
/// The group and the time of each [`StartState`].
const STARTS: TableDefinition<u64, (u64, i64)> = TableDefinition::new("starts");
const ITEMS: TableDefinition<KeyTuple, ItemValue> = TableDefinition::new("items");
/// It has the key `version`.
const INFO: TableDefinition<&str, u64> = TableDefinition::new("scrape");
const FORMAT_VERSION: u64 = 2;
const CACHE_BYTES: usize = 16 << 20;
/// Updates are sorted in batches of about this size, because the database is far faster with keys in order.
const BATCH_BYTES: usize = 16 << 20;
const FOREIGN: &str = "it is damaged, or scrape did not write it; name another file, or delete this one";

/// The copies, the selection and the values of a [`StoredItem`].
type ItemValue = (u32, u32, &'static [u8]);

pub struct ChangeFile {
    path: PathBuf,
    database: Database,
}

impl ChangeFile {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            ensure!(files::folder_of(path).is_dir(), "its folder does not exist; create it");
            if fs::metadata(path).map_or(true, |metadata| metadata.is_file() && metadata.len() == 0) {
                create(path)?;
            }
            // Without the check, a damaged page would be trusted, and reading it could panic.
            let database = Builder::new().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path);
            let file = Self { path: path.into(), database: database.map_err(explain)? };
            let version = file.version().context(FOREIGN)?;
            ensure!(version <= FORMAT_VERSION, "a later release of scrape wrote it; upgrade");
            if version == 1 {
                file.upgrade()?;
            }
            Ok(file)
        };
        open().with_context(|| format!("cannot use --changes {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn version(&self) -> Result<u64> {
        Ok(self.database.begin_read()?.open_table(INFO)?.get("version")?.context("it has no version")?.value())
    }

    pub fn page(&self, page: JobKey) -> Result<Option<PageState>> {
        self.read(|| {
            let pages = self.database.begin_read()?.open_table(PAGES)?;
            Ok(pages.get(page.0)?.map(|json| serde_json::from_slice(json.value())).transpose()?)
        })
    }

    /// Whether version 1 of the file knew items on this page, and no run has read it since.
    pub fn has_imported_items(&self, page: JobKey) -> Result<bool> {
        Ok(self.page(page)?.is_some_and(|state| state.has_imported_items))
    }

    pub fn start(&self, id: u64) -> Result<Option<StartState>> {
        self.starts(id..=id)?.next().transpose()
    }

    pub fn starts(&self, ids: RangeInclusive<u64>) -> Result<impl Iterator<Item = Result<StartState>> + use<>> {
        let starts = self.read(|| Ok(self.database.begin_read()?.open_table(STARTS)?.range_owned(ids)?))?;
        Ok(starts.map(|start| {
            let (id, value) = start?;
            let (group, read_at) = value.value();
            Ok(StartState { id: id.value(), group, read_at })
        }))
    }

    pub fn items(&self) -> Result<Items> {
        self.read(|| Ok(Items(self.database.begin_read()?.open_table(ITEMS)?)))
    }

    fn read<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        read().with_context(|| format!("cannot read --changes {}", self.path.display()))
    }

    /// Stores all of the updates or none. Storing them a second time, as a resume may, does no harm.
    pub fn apply(&self, updates: impl Iterator<Item = Result<Update>>) -> Result<()> {
        let mut updates = updates.peekable();
        if updates.peek().is_none() {
            return Ok(());
        }
        let applied = write(&self.database, |tables| updates.try_for_each(|update| tables.add(update?)));
        applied.with_context(|| format!("cannot write --changes {}", self.path.display()))
    }

    fn upgrade(&self) -> Result<()> {
        let old_pages = self.database.begin_read()?.open_table(PAGES)?;
        write(&self.database, |tables| {
            for page in old_pages.iter()? {
                let (page, json) = page?;
                let mut state: PageState = serde_json::from_slice(json.value()).context(FOREIGN)?;
                let old_state = state.clone();
                tables.import(&mut state)?;
                if state != old_state {
                    tables.pages.insert(page.value(), &*serde_json::to_vec(&state)?)?;
                }
            }
            Ok(())
        })
    }
}

/// The items, as the last finished run left them.
pub struct Items(ReadOnlyTable<KeyTuple, ItemValue>);

impl Items {
    pub(super) fn get(&self, key: ItemKey) -> Result<Option<StoredItem>> {
        Ok(self.0.get(KeyTuple::from(key))?.map(|value| stored_item(key, value.value())))
    }

    /// The first item with the same `--key`.
    pub(super) fn with_id_of(&self, ItemKey { start, shape, id, .. }: ItemKey) -> Result<Option<StoredItem>> {
        self.range((start, shape, id, 0)..=(start, shape, id, u64::MAX))?.next().transpose()
    }

    pub fn of(&self, start: u64, shape: u32) -> Result<impl Iterator<Item = Result<StoredItem>>> {
        self.range((start, shape, 0, 0)..=(start, shape, u64::MAX, u64::MAX))
    }

    fn range(&self, keys: RangeInclusive<KeyTuple>) -> Result<impl Iterator<Item = Result<StoredItem>>> {
        Ok(self.0.range(keys)?.map(|item| Ok(item.map(|(key, value)| stored_item(key.value().into(), value.value()))?)))
    }
}

fn stored_item(key: ItemKey, (copies, selection, values): (u32, u32, &[u8])) -> StoredItem {
    StoredItem { key, copies, selection, values: values.into() }
}

fn explain(error: DatabaseError) -> anyhow::Error {
    match error {
        DatabaseError::DatabaseAlreadyOpen => anyhow!("another run is using it; wait until that one ends"),
        DatabaseError::Storage(StorageError::Io(cause))
            if !matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) =>
        {
            anyhow!("{cause}")
        }
        cause => anyhow!("{FOREIGN} ({cause})"),
    }
}

/// The file gets its name only once it is a valid database, so a kill cannot leave a damaged one.
fn create(path: &Path) -> Result<()> {
    let temporary = path.with_added_extension("tmp~");
    let _ = fs::remove_file(&temporary);
    let database = Database::create(&temporary)?;
    write(&database, |_| Ok(()))?;
    database.close()?;
    fs::rename(&temporary, path)?;
    files::sync_folder(path);
    Ok(())
}

/// Makes all of the changes in one transaction, which leaves the file in the current version.
fn write(database: &Database, change: impl FnOnce(&mut Tables<'_>) -> Result<()>) -> Result<()> {
    let mut transaction = database.begin_write()?;
    transaction.set_quick_repair(true);
    transaction.open_table(INFO)?.insert("version", FORMAT_VERSION)?;
    let mut tables = Tables {
        pages: transaction.open_table(PAGES)?,
        starts: transaction.open_table(STARTS)?,
        items: transaction.open_table(ITEMS)?,
        waiting_pages: Vec::new(),
        waiting_items: Vec::new(),
        waiting_bytes: 0,
        now: crate::clock::now().as_millisecond(),
    };
    change(&mut tables)?;
    tables.flush()?;
    drop(tables);
    Ok(transaction.commit()?)
}

/// The tables of a write transaction, and the updates that wait to be sorted.
struct Tables<'a> {
    pages: Table<'a, u128, &'static [u8]>,
    starts: Table<'a, u64, (u64, i64)>,
    items: Table<'a, KeyTuple, ItemValue>,
    waiting_pages: Vec<(u128, Box<[u8]>)>,
    waiting_items: Vec<ItemUpdate>,
    waiting_bytes: usize,
    /// In Unix milliseconds.
    now: i64,
}

impl Tables<'_> {
    /// A run that finishes late must not undo a later one. A time in the future came from a wrong clock.
    fn is_later(&self, stored: i64, time: i64) -> bool {
        time < stored && stored <= self.now
    }

    fn was_read_after(&self, start: u64, time: i64) -> Result<bool> {
        Ok(self.starts.get(start)?.is_some_and(|stored| self.is_later(stored.value().1, time)))
    }

    fn add(&mut self, update: Update) -> Result<()> {
        if let Some((page, mut state)) = update.page.zip(update.state) {
            if update.at.is_none() {
                self.import(&mut state)?;
            }
            let json = serde_json::to_vec(&state)?.into_boxed_slice();
            self.waiting_bytes += size_of::<(u128, Box<[u8]>)>() + json.len();
            self.waiting_pages.push((page.0, json));
        }
        if let Some(start) = update.start
            && !self.was_read_after(start.id, start.read_at)?
        {
            self.starts.insert(start.id, (start.group, start.read_at))?;
        }
        for item in update.items {
            if !self.was_read_after(item.key().start, update.at.unwrap_or_default())? {
                let values = if let ItemUpdate::Put(.., Some(values)) = &item { values.get().len() } else { 0 };
                self.waiting_bytes += size_of::<ItemUpdate>() + values;
                self.waiting_items.push(item);
            }
        }
        if self.waiting_bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    /// The sorts are stable, so the updates of one page or item keep their order.
    fn flush(&mut self) -> Result<()> {
        self.waiting_bytes = 0;
        self.waiting_pages.sort_by_key(|(page, _)| *page);
        self.waiting_items.sort_by_key(ItemUpdate::key);
        std::mem::take(&mut self.waiting_pages).iter().try_for_each(|(page, json)| self.write_page(*page, json))?;
        std::mem::take(&mut self.waiting_items).iter().try_for_each(|update| self.write_item(update))
    }

    fn write_page(&mut self, page: u128, json: &[u8]) -> Result<()> {
        let Some(stored) = self.pages.insert(page, json)?.map(|stored| stored.value().to_vec()) else { return Ok(()) };
        let seen_at = |json| serde_json::from_slice(json).map(|state: PageState| state.seen_at);
        if self.is_later(seen_at(&stored)?, seen_at(json)?) {
            self.pages.insert(page, &*stored)?;
        }
        Ok(())
    }

    fn write_item(&mut self, update: &ItemUpdate) -> Result<()> {
        let key = KeyTuple::from(update.key());
        let stored = self.items.get(key)?.map(|value| stored_item(update.key(), value.value()));
        match (update, stored) {
            (ItemUpdate::Put(_, copies, selection, values), stored) => {
                let copies = stored.map_or(0, |stored| stored.copies).max(*copies);
                let values = values.as_ref().map_or("", |values| values.get());
                self.items.insert(key, (copies, *selection, values.as_bytes()))?;
            }
            (ItemUpdate::Trim(_, copies @ 1..), Some(stored)) => {
                self.items.insert(key, (*copies, stored.selection, &*stored.values))?;
            }
            (ItemUpdate::Trim(..), _) => _ = self.items.remove(key)?,
        }
        Ok(())
    }

    /// Converts a state of version 1, which kept items with their page and did not know their start URL. Those that
    /// may since have moved to another page are stored together, and are looked up until their page is read again.
    fn import(&mut self, state: &mut PageState) -> Result<()> {
        let is_detail = state.shared_in_run.take().is_some();
        state.has_imported_items = is_detail || state.settings.discovery != xxh3_64(b"") as u32;
        state.findings = None;
        for &row in state.rows.iter().filter(|_| state.has_imported_items) {
            let key = KeyTuple::from(ItemKey::imported(state.settings.extraction, row, state.common));
            let copies = self.items.get(key)?.map_or(0, |stored| stored.value().0);
            self.items.insert(key, (copies.saturating_add(1), 0, &[][..]))?;
        }
        if is_detail {
            state.rows.clear();
        }
        Ok(())
    }
}
