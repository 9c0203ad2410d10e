//! The file of `--changes`: a redb database with each page's state as JSON. It is locked while it is open.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use redb::{Builder, Database, DatabaseError, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::page::{PageState, PageUpdate};
use crate::files;
use crate::job::JobKey;

const PAGES: TableDefinition<u128, &[u8]> = TableDefinition::new("pages");
/// It has the keys `version` and `runs`.
const INFO: TableDefinition<&str, u64> = TableDefinition::new("scrape");
const FORMAT_VERSION: u64 = 1;
const CACHE_BYTES: usize = 16 << 20;
/// Updates are sorted in batches of about this size, because the database is far faster with keys in order.
const BATCH_BYTES: usize = 16 << 20;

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
            let foreign = "it is damaged, or scrape did not write it; name another file, or delete this one";
            let database = match Builder::new().set_cache_size(CACHE_BYTES).open(path) {
                Err(DatabaseError::DatabaseAlreadyOpen) => bail!("another run is using it; wait until that one ends"),
                database => database.context(foreign)?,
            };
            let file = Self { path: path.into(), database };
            let version = file.info("version").context(foreign)?;
            ensure!(version <= FORMAT_VERSION, "a later release of scrape wrote it; upgrade");
            Ok(file)
        };
        open().with_context(|| format!("cannot use --changes {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many runs have added their changes to the file.
    pub fn runs(&self) -> Result<u64> {
        self.info("runs")
    }

    fn info(&self, key: &str) -> Result<u64> {
        Ok(self.database.begin_read()?.open_table(INFO)?.get(key)?.with_context(|| format!("it has no {key}"))?.value())
    }

    pub fn get(&self, page: JobKey) -> Result<Option<PageState>> {
        let get = || {
            let pages = self.database.begin_read()?.open_table(PAGES)?;
            anyhow::Ok(pages.get(page.0)?.map(|json| serde_json::from_slice(json.value())).transpose()?)
        };
        get().with_context(|| format!("cannot read --changes {}", self.path.display()))
    }

    /// Stores all of the updates or none. Storing them a second time, as a resume may, does no harm.
    pub fn apply(&self, updates: impl Iterator<Item = Result<PageUpdate>>) -> Result<()> {
        let mut updates = updates.peekable();
        if updates.peek().is_none() {
            return Ok(());
        }
        let apply = || {
            let mut transaction = self.database.begin_write()?;
            transaction.set_quick_repair(true);
            let mut batch = Vec::new();
            let mut bytes = 0;
            for update in updates {
                let PageUpdate { page, state } = update?;
                let json = serde_json::to_vec(&state)?.into_boxed_slice();
                bytes += json.len() + size_of::<Pending>();
                batch.push(Pending { page: page.0, json });
                if bytes >= BATCH_BYTES {
                    insert_all(&transaction, &mut batch)?;
                    bytes = 0;
                }
            }
            insert_all(&transaction, &mut batch)?;
            transaction.open_table(INFO)?.insert("runs", self.runs()? + 1)?;
            anyhow::Ok(transaction.commit()?)
        };
        apply().with_context(|| format!("cannot write --changes {}", self.path.display()))
    }
}

struct Pending {
    page: u128,
    json: Box<[u8]>,
}

fn insert_all(transaction: &WriteTransaction, batch: &mut Vec<Pending>) -> Result<()> {
    let mut pages = transaction.open_table(PAGES)?;
    batch.sort_by_key(|pending| pending.page);
    let now = jiff::Timestamp::now().as_millisecond();
    for Pending { page, json } in batch.drain(..) {
        let Some(stored) = pages.insert(page, &*json)?.map(|stored| stored.value().to_vec()) else { continue };
        let [mut state, stored]: [PageState; 2] = [serde_json::from_slice(&json)?, serde_json::from_slice(&stored)?];
        let identity = |state: &PageState| (state.shared_in_run, state.common, state.is_gone);
        if state.shared_in_run.is_some() && identity(&state) == identity(&stored) {
            state.rows.extend(stored.rows);
        } else if (state.seen_at + 1..=now).contains(&stored.seen_at) {
            state = stored;
        } else {
            continue;
        }
        pages.insert(page, &*serde_json::to_vec(&state)?)?;
    }
    Ok(())
}

/// The file gets its name only once it is a valid database, so a kill cannot leave a damaged one.
fn create(path: &Path) -> Result<()> {
    let temporary = path.with_added_extension("tmp~");
    let _ = fs::remove_file(&temporary);
    let database = Database::create(&temporary)?;
    let transaction = database.begin_write()?;
    transaction.open_table(PAGES)?;
    for (key, value) in [("version", FORMAT_VERSION), ("runs", 0)] {
        transaction.open_table(INFO)?.insert(key, value)?;
    }
    transaction.commit()?;
    database.close()?;
    fs::rename(&temporary, path)?;
    files::sync_folder(path);
    Ok(())
}
