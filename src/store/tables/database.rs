//! A SQLite database as a destination. Each batch is one transaction, which also stores its checkpoint in the table
//! `_scrape`. Comparing that with the journal's shows whether the last batch was committed.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cells::CellEncoder;
use super::columns::quoted;
use super::inserts::{self, MARK, Tables};
use super::lock::Lock;
use crate::files;
use crate::store::completion::Rows;
use crate::store::destination::{Batching, Destination, Recovery, Resumable, Staged};
use crate::store::format::{Encoder, Layout};
use crate::store::journal::{self, Checkpoint, JournalState};
use crate::store::run_file::State;
use crate::text::{count, plural};

const VERSION: u32 = 1;
/// It holds JSON under the keys `version`, `checkpoint`, `tables`, and for a workbook `workbook_hashes`.
const STATE_TABLE: &str = "_scrape";
/// How long another program may hold the database before a run is refused, and before a running one stops.
const WAIT_AT_START: Duration = Duration::from_secs(2);
const WAIT_DURING_RUN: Duration = Duration::from_secs(30);
/// A transaction rewrites the pages that it touches, so commits are further apart than those of a text file.
const BATCHING: Batching = Batching { min_bytes: 4 << 20, max_delay: Duration::from_millis(50), may_block: false };

pub struct Database {
    /// It is closed before the lock is released.
    pub(super) connection: Connection,
    path: PathBuf,
    /// The name that the journal and messages know it by.
    output: PathBuf,
    pub(super) encoder: Arc<CellEncoder>,
    pub(super) tables: Tables,
    checkpoint: Checkpoint,
    is_empty: bool,
    identity: Option<files::Identity>,
    /// This run created the file, and has put nothing in it.
    is_unused: bool,
    /// This run switched it to write-ahead logging, or an interrupted one did.
    restores_journal_mode: bool,
    _lock: Lock,
}

impl Database {
    /// Opens or creates the database at `path`, which holds the rows of `output`: itself, or a workbook.
    pub fn open(path: &Path, output: &Path, layout: &Layout) -> Result<Self> {
        let lock = Lock::take(output)?;
        let is_unused = !path.exists();
        // SQLite would read a relative name that starts with `file:` as a URI.
        let connection = Connection::open(std::path::absolute(path)?).map_err(|error| explain(path, error.into()))?;
        let mut database = Self {
            connection,
            path: path.into(),
            output: output.into(),
            encoder: Arc::new(CellEncoder::new(layout)),
            tables: Tables::new(),
            checkpoint: Checkpoint::default(),
            is_empty: true,
            identity: files::identity(path),
            is_unused,
            restores_journal_mode: false,
            _lock: lock,
        };
        database.load().map_err(|error| explain(path, error))?;
        Ok(database)
    }

    fn is_working_file(&self) -> bool {
        self.path != self.output
    }

    /// Reads our state, and refuses a database that is locked or has other tables under our names.
    fn load(&mut self) -> Result<()> {
        self.connection.busy_timeout(WAIT_AT_START)?;
        // With foreign keys on, dropping one of our tables could delete rows of the user's.
        self.connection.execute_batch("PRAGMA foreign_keys = OFF; BEGIN EXCLUSIVE")?;
        ensure!(
            !self.connection.is_readonly("main")?,
            "it is read-only; allow writing, or name another output with -o"
        );
        if self.has_own_table(STATE_TABLE)? {
            ensure!(self.stored::<u32>("version")? <= VERSION, "a later release of scrape wrote it; upgrade");
            self.checkpoint = self.stored("checkpoint")?;
            for (name, mut columns) in self.stored::<Tables>("tables")? {
                if self.definition(&name)?.is_some_and(|sql| sql.contains(MARK)) {
                    self.column_names(&name)?.iter().for_each(|name| columns.reserve(name));
                    let has_rows = format!("SELECT EXISTS (SELECT 1 FROM {})", quoted(&name));
                    self.is_empty &= !self.connection.query_row(&has_rows, [], |row| row.get::<_, bool>(0))?;
                    self.tables.insert(name, columns);
                }
            }
        }
        for name in self.encoder.tables.iter().map(|table| &table.name) {
            let is_ours = self.tables.keys().any(|own| own.eq_ignore_ascii_case(name));
            ensure!(is_ours || self.definition(name)?.is_none(), foreign_table(name));
        }
        Ok(self.connection.execute_batch("ROLLBACK")?)
    }

    /// The SQL of the table, view or index with this name.
    fn definition(&self, name: &str) -> Result<Option<String>> {
        let sql = "SELECT ifnull(sql, '') FROM sqlite_schema WHERE name = ? COLLATE NOCASE AND type <> 'trigger'";
        Ok(self.connection.query_row(sql, [name], |row| row.get(0)).optional()?)
    }

    fn has_own_table(&self, name: &str) -> Result<bool> {
        let sql = self.definition(name)?;
        ensure!(sql.as_ref().is_none_or(|sql| sql.contains(MARK)), foreign_table(name));
        Ok(sql.is_some())
    }

    fn column_names(&self, table: &str) -> Result<Vec<String>> {
        let mut statement = self.connection.prepare("SELECT name FROM pragma_table_xinfo(?)")?;
        Ok(statement.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// A value of our state, or the default if it was never stored.
    pub(super) fn stored<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T> {
        if !self.has_own_table(STATE_TABLE)? {
            return Ok(T::default());
        }
        let sql = format!("SELECT value FROM {STATE_TABLE} WHERE key = ?");
        let json: Option<String> = self.connection.query_row(&sql, [key], |row| row.get(0)).optional()?;
        let value = json.map(|json| serde_json::from_str(&json)).transpose();
        Ok(value.with_context(|| format!("its table {STATE_TABLE} was edited; undo that"))?.unwrap_or_default())
    }

    pub(super) fn store(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let sql = format!("REPLACE INTO {STATE_TABLE} (key, value) VALUES (?, ?)");
        Ok(self.connection.execute(&sql, [key, &serde_json::to_string(value)?]).map(drop)?)
    }

    /// Makes a durable change. After an error the run stops, and closing the connection rolls the change back.
    pub(super) fn change(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let attempt = || {
            self.connection.execute_batch("BEGIN IMMEDIATE")?;
            change(self)?;
            Ok(self.connection.execute_batch("COMMIT")?)
        };
        attempt().map_err(|error| explain(&self.path, error))
    }

    /// Write-ahead logging lets other programs query the database during the run.
    fn begin_writing(&mut self) -> Result<()> {
        self.is_unused = false;
        let mut configure = || {
            let mode: String = self.connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
            self.restores_journal_mode |= mode != "wal" || self.stored("restores_journal_mode")?;
            self.connection.busy_timeout(WAIT_DURING_RUN)?;
            let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -16384; \
                            PRAGMA wal_autocheckpoint = 8192";
            Ok(self.connection.execute_batch(settings)?)
        };
        configure().map_err(|error| explain(&self.path, error))?;
        files::sync_folder(&self.path);
        self.change(|database| {
            let create = format!("CREATE TABLE IF NOT EXISTS {STATE_TABLE} ({MARK} key TEXT PRIMARY KEY, value TEXT)");
            database.connection.execute(&create, [])?;
            database.store("restores_journal_mode", &database.restores_journal_mode)?;
            database.store("version", &VERSION)
        })
    }

    fn store_state(&self) -> Result<()> {
        self.store("tables", &self.tables)?;
        self.store("checkpoint", &self.checkpoint)
    }

    /// Refuses to continue if one of our tables or columns is gone, and warns if rows are.
    fn check_edits(&self) -> Result<Vec<String>> {
        let mut rows = 0;
        for (table, columns) in self.stored::<Tables>("tables")? {
            ensure!(self.tables.contains_key(&table), "its table {table} was dropped or renamed; restore it");
            let names = self.column_names(&table)?;
            if let Some((_, name)) = columns.in_order.iter().find(|(_, name)| !names.contains(name)) {
                bail!("the column {name} of its table {table} was dropped or renamed; restore it");
            }
            let sql = format!("SELECT count(*) FROM {}", quoted(&table));
            rows += self.connection.query_row(&sql, [], |row| row.get::<_, i64>(0))? as u64;
        }
        let warning = format!(
            "{} has {}, but its run wrote {}; the pages of deleted rows are not fetched again",
            self.path.display(),
            plural(rows, "row"),
            count(self.checkpoint.rows)
        );
        Ok(Vec::from_iter((rows < self.checkpoint.rows).then_some(warning)))
    }

    /// Fails if another program has replaced or deleted the file. Later rows would be lost otherwise.
    fn check_untouched(&self) -> Result<()> {
        let name = self.path.display();
        ensure!(
            files::identity(&self.path) == self.identity,
            "another program replaced or deleted {name} during the run"
        );
        Ok(())
    }
}

impl Destination for Database {
    fn encoder(&self) -> Arc<dyn Encoder> {
        self.encoder.clone()
    }

    fn batching(&self) -> Batching {
        BATCHING
    }

    fn stage<'a>(&mut self, rows: &[&'a Rows], _is_last: bool) -> Result<Staged<'a>> {
        self.check_untouched()?;
        let mut checkpoint = self.checkpoint;
        for rows in rows {
            checkpoint.rows += rows.count;
            checkpoint.checksum = xxh3_64_with_seed(&rows.bytes, checkpoint.checksum);
        }
        Ok(Staged { checkpoint, pieces: rows.iter().map(|rows| rows.bytes.as_slice().into()).collect() })
    }

    fn apply(&mut self, staged: Staged<'_>) -> Result<()> {
        if staged.pieces.is_empty() {
            return Ok(());
        }
        let column_count = |tables: &Tables| tables.values().map(|columns| columns.in_order.len()).sum::<usize>();
        self.checkpoint = staged.checkpoint;
        self.change(|database| {
            let columns_before = column_count(&database.tables);
            let has_boolean_blobs = database.is_working_file();
            let Self { connection, encoder, tables, .. } = database;
            inserts::insert(connection, encoder, tables, &staged.pieces, has_boolean_blobs)?;
            if column_count(&database.tables) > columns_before {
                database.store("tables", &database.tables)?;
            }
            database.store("checkpoint", &database.checkpoint)
        })
    }

    /// SQLite has synced the transaction already.
    fn sync(&mut self) -> Result<()> {
        self.check_untouched()
    }

    /// Without its log, the database is one file again, which can be copied or read from a read-only folder. A reader
    /// that is still connected prevents that, and no row is lost by it.
    fn finish(&mut self) -> Result<()> {
        if self.restores_journal_mode {
            self.connection.busy_timeout(Duration::ZERO)?;
            let _ = self.connection.execute_batch("PRAGMA journal_mode = DELETE");
        }
        Ok(())
    }
}

impl Resumable for Database {
    fn is_empty(&self) -> bool {
        self.is_empty
    }

    fn recover(&mut self, journal: Option<JournalState>, _: Option<State>) -> Result<Recovery> {
        let mut journal = journal.filter(|journal| !journal.is_damaged);
        if self.is_empty && (self.checkpoint.rows > 0 || journal.as_ref().is_none_or(|it| it.checkpoint.rows > 0)) {
            return Ok(Recovery { journal: JournalState::with_domains_of(journal), warnings: Vec::new() });
        }
        let is_ours = |checkpoint: &Checkpoint| *checkpoint == self.checkpoint;
        if let Some(journal) = &mut journal
            && journal.unsynced.as_ref().is_some_and(|commit| is_ours(&commit.checkpoint))
        {
            journal.accept_unsynced();
        }
        // A copy that was made during the run has an earlier commit, and the later jobs are done again.
        if journal.as_ref().is_some_and(|journal| journal.checkpoint.rows > self.checkpoint.rows) {
            journal = JournalState::read_until(&self.output, |checkpoint| checkpoint.rows > self.checkpoint.rows)?;
        }
        let Some(journal) = journal.filter(|journal| is_ours(&journal.checkpoint)) else {
            bail!(
                "its journal {} is missing, damaged or of another run, so it is unclear which pages are done; restore it",
                journal::path_of(&self.output).display()
            );
        };
        let warnings = if self.is_empty { Vec::new() } else { self.check_edits()? };
        Ok(Recovery { journal, warnings })
    }

    fn repair(&mut self, recovered: Checkpoint) -> Result<Checkpoint> {
        self.begin_writing()?;
        self.checkpoint = recovered;
        self.change(|database| {
            let is_indexed = !database.is_working_file();
            for table in &database.encoder.tables {
                inserts::prepare_table(&database.connection, &mut database.tables, table, is_indexed)?;
            }
            database.store_state()
        })?;
        Ok(recovered)
    }

    fn clear(&mut self) -> Result<()> {
        self.begin_writing()?;
        self.checkpoint = Checkpoint::default();
        self.is_empty = true;
        self.change(|database| {
            for name in std::mem::take(&mut database.tables).keys() {
                database.connection.execute(&format!("DROP TABLE {}", quoted(name)), [])?;
            }
            database.store_state()
        })
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.is_unused {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn foreign_table(name: &str) -> String {
    format!("it has a table {name} that scrape did not create; rename that table, or name another output with -o")
}

/// Names the file, and gives the fix for SQLite's own errors. A failed write becomes an I/O error, since that decides the
/// exit status.
fn explain(path: &Path, error: anyhow::Error) -> anyhow::Error {
    let cause = match error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DatabaseBusy) => anyhow!("another program has locked it; close that, or end its transaction"),
        Some(ErrorCode::NotADatabase) => {
            anyhow!("it is not a SQLite database; move it, or name another output with -o")
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            io::Error::new(ErrorKind::StorageFull, format!("{error}; check that the disk has room")).into()
        }
        Some(_) => anyhow!("{error}"),
        None => error,
    };
    cause.context(format!("cannot write {}", path.display()))
}
