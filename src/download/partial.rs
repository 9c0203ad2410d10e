//! A body on its way to disk: a hidden `.part` file, and beside it a `.json` file that says how to continue it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use bytes::Bytes;
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::task::{JoinHandle, spawn_blocking};
use url::Url;

use super::SavedBody;
use super::folder::Downloads;
use super::name::FileName;
use super::range::{OVERLAP, Version};
use crate::job::JobKey;
use crate::{files, system};

const PREFIX: &str = ".scrape-";
const FORMAT_VERSION: u32 = 1;
const BUFFER_BYTES: usize = 256 << 10;
/// The file is synced in the background after this much time or this many bytes, so the last sync has little to do.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const SYNC_BYTES: u64 = 8 << 20;
/// How long to wait for a partial file that another run has locked, perhaps only to look at it.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// The content of the `.json` file.
#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    v: u32,
    owner: u64,
    /// `None` if the body cannot be continued.
    version: Option<Version>,
    /// How many bytes would survive a power cut.
    synced: u64,
    /// Until the machine restarts, the bytes beyond `synced` are good too.
    boot_id: Option<String>,
    /// The most that any attempt has reached, whichever version it was receiving.
    furthest: u64,
}

impl State {
    /// A file that is missing or damaged only means that the download starts from the beginning.
    fn read(part: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(state_path(part)).ok()?).ok().filter(|state: &Self| state.v == FORMAT_VERSION)
    }

    fn write(&self, part: &Path) -> io::Result<()> {
        files::replace(&state_path(part), files::Access::Owner, |out| Ok(serde_json::to_writer(out, self)?))
    }

    /// How many bytes of the `.part` file can be trusted.
    fn stored_len(&self, part: &Path) -> u64 {
        let len = fs::metadata(part).map_or(0, |metadata| metadata.len());
        if self.boot_id.is_some() && self.boot_id.as_deref() == system::boot_id() { len } else { len.min(self.synced) }
    }
}

pub enum StartError {
    /// The reply to a range request does not continue the stored bytes, so they have been dropped.
    Mismatch,
    /// Another process is downloading the same job into this folder.
    Locked,
    Storage(io::Error),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::Storage(error)
    }
}

impl Downloads {
    /// Gives a complete file its name, durably, and returns its path. `job` keeps that name in later runs.
    pub fn publish(&self, file: &CompleteFile, job: JobKey, wanted: &FileName) -> io::Result<SavedBody> {
        file.file.sync_data()?;
        let name = self.names.claim(job, wanted, &file.path)?;
        let path = self.folder.join(name.text);
        let saved = SavedBody { path: path.to_string_lossy().into_owned(), is_new: !path.exists() };
        if name.has_equal_file {
            return Ok(saved);
        }
        fs::rename(&file.path, &path)
            .map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))?;
        file.has_name.store(true, Relaxed);
        files::sync_folder(&path);
        Ok(saved)
    }

    /// Whether the folder has the file that `job` saved last.
    pub fn has_file(&self, job: JobKey) -> anyhow::Result<bool> {
        let name = self.names.name_of(job).with_context(|| format!("cannot use --download {}", self.folder.display()));
        Ok(name?.is_some_and(|name| self.folder.join(name).exists()))
    }

    /// Deletes what failed downloads have left. It is called when the run has no jobs left.
    pub fn remove_partial_files(&self) -> anyhow::Result<()> {
        remove_all(&self.folder, self.owner)
            .with_context(|| format!("cannot remove the partial files in {}", self.folder.display()))
    }

    fn part_path(&self, job: JobKey) -> PathBuf {
        self.folder.join(format!("{PREFIX}{:032x}.part", job.0))
    }

    /// The version and the length of what earlier attempts have stored, if a request can continue it.
    pub fn stored(&self, job: JobKey) -> Option<(Version, u64)> {
        let path = self.part_path(job);
        let state = State::read(&path)?;
        let len = state.stored_len(&path);
        Some((state.version.filter(|_| len > 0)?, len))
    }
}

pub struct PartialFile {
    downloads: Arc<Downloads>,
    path: PathBuf,
    /// It holds the lock.
    file: Arc<File>,
    writer: BufWriter<tokio::fs::File>,
    state: State,
    /// Whether the `.json` file may exist. Small downloads that succeed at once never have one.
    has_state_file: bool,
    pub len: u64,
    /// The length that the file will have at the end of this response, if that is known.
    end: Option<u64>,
    /// Stored bytes that the response is about to repeat. If it does not, it is from another file.
    overlap: Bytes,
    /// The response has turned out not to continue the stored bytes, which made `append` fail.
    pub is_other_file: bool,
    last_sync: (Instant, u64),
    running_sync: Option<JoinHandle<io::Result<()>>>,
}

impl PartialFile {
    /// Prepares for a whole body of `len` bytes. It can be continued later if `url` is given. This blocks.
    pub fn start(
        downloads: Arc<Downloads>,
        job: JobKey,
        url: Option<&Url>,
        headers: &HeaderMap,
        len: Option<u64>,
    ) -> Result<Self, StartError> {
        let mut partial = Self::open(downloads, job)?;
        partial.forget_version()?;
        partial.state.version = url.and_then(|url| Version::of(url, headers, len, SystemTime::now()));
        partial.seek(0, len)?;
        Ok(partial)
    }

    /// Prepares for the body of a reply to a range request, and completes its `headers`. This blocks.
    pub fn resume(
        downloads: Arc<Downloads>,
        job: JobKey,
        status: u16,
        headers: &mut HeaderMap,
    ) -> Result<Self, StartError> {
        let mut partial = Self::open(downloads, job)?;
        let stored = partial.state.stored_len(&partial.path);
        let version = partial.state.version.as_mut().filter(|_| status == 206);
        let Some((range, version)) = version.and_then(|version| Some((version.accept(headers, stored)?, version)))
        else {
            partial.forget_version()?;
            return Err(StartError::Mismatch);
        };
        version.restore_headers(headers);
        let mut overlap = Vec::new();
        (&*partial.file).seek(SeekFrom::Start(range.start))?;
        (&*partial.file).take(OVERLAP.min(stored - range.start)).read_to_end(&mut overlap)?;
        partial.overlap = overlap.into();
        partial.seek(range.start, Some(range.end))?;
        Ok(partial)
    }

    fn open(downloads: Arc<Downloads>, job: JobKey) -> Result<Self, StartError> {
        let path = downloads.part_path(job);
        // A crash just after a file got its name leaves its state behind, and a new start would never seem to progress.
        let is_new = !path.exists();
        let give_up_at = Instant::now() + LOCK_PATIENCE;
        let file = loop {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            if lock(&file, &path)? {
                break file;
            }
            if Instant::now() >= give_up_at {
                return Err(StartError::Locked);
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        let earlier =
            State::read(&path).map(|state| State { furthest: if is_new { 0 } else { state.furthest }, ..state });
        Ok(Self {
            writer: BufWriter::with_capacity(BUFFER_BYTES, tokio::fs::File::from_std(file.try_clone()?)),
            file: Arc::new(file),
            has_state_file: earlier.is_some(),
            state: State { v: FORMAT_VERSION, owner: downloads.owner, ..earlier.unwrap_or_default() },
            len: 0,
            end: None,
            overlap: Bytes::new(),
            is_other_file: false,
            last_sync: (Instant::now(), 0),
            running_sync: None,
            downloads,
            path,
        })
    }

    /// This is durable before any byte of another version is written, so a crash cannot mix the two.
    fn forget_version(&mut self) -> io::Result<()> {
        self.state.synced = 0;
        if self.state.version.take().is_some() { self.state.write(&self.path) } else { Ok(()) }
    }

    /// Cuts the file to `start`, where the response's first byte belongs.
    fn seek(&mut self, start: u64, end: Option<u64>) -> io::Result<()> {
        if self.file.metadata()?.len() != start {
            self.file.set_len(start)?;
        }
        (&*self.file).seek(SeekFrom::Start(start))?;
        self.len = start;
        self.end = end;
        self.last_sync.1 = start;
        self.downloads.outstanding.fetch_add(self.outstanding(), Relaxed);
        self.state.synced = self.state.synced.min(start);
        self.state.boot_id = system::boot_id().map(String::from);
        if self.has_state_file && self.state.version.is_some() { self.state.write(&self.path) } else { Ok(()) }
    }

    /// The length of the whole body, if it is known.
    pub fn whole_len(&self) -> Option<u64> {
        self.state.version.as_ref().and_then(|version| version.len).or(self.end)
    }

    /// Whether a response that has ended held as many bytes as it said it would.
    pub fn has_announced_len(&self) -> bool {
        self.end.is_none_or(|end| end == self.len)
    }

    fn outstanding(&self) -> u64 {
        self.end.map_or(0, |end| end.saturating_sub(self.len))
    }

    async fn start_sync(&mut self) -> io::Result<()> {
        self.flush().await?;
        let file = self.file.clone();
        let path = self.path.clone();
        let mut state = self.state.clone();
        let len = self.len;
        let is_first = !std::mem::replace(&mut self.has_state_file, true);
        self.last_sync = (Instant::now(), len);
        self.running_sync = Some(spawn_blocking(move || {
            if is_first {
                // A kill during the first sync, which may be slow, must not lose the validator.
                state.write(&path)?;
            }
            file.sync_data()?;
            state.synced = len;
            state.write(&path)
        }));
        Ok(())
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().await?;
        if let Some(sync) = self.running_sync.take() { sync.await? } else { Ok(()) }
    }

    /// Keeps what has arrived for the next attempt. Returns by how many bytes this one passed every earlier one.
    pub async fn suspend(mut self) -> io::Result<u64> {
        let gained = self.len.saturating_sub(self.state.furthest);
        self.state.furthest += gained;
        self.start_sync().await?;
        self.flush().await.map(|()| gained)
    }

    /// Like [`Self::suspend`], but the next attempt starts from the beginning.
    pub async fn abandon(mut self) -> io::Result<()> {
        self.state.version = None;
        self.suspend().await.map(drop)
    }

    pub async fn finish(mut self) -> io::Result<CompleteFile> {
        self.flush().await?;
        Ok(CompleteFile {
            path: self.path.clone(),
            file: self.file.clone(),
            has_state_file: self.has_state_file,
            has_name: false.into(),
        })
    }

    pub async fn append(&mut self, chunk: Bytes) -> io::Result<()> {
        if !chunk.starts_with(&self.overlap.split_to(self.overlap.len().min(chunk.len()))) {
            self.is_other_file = true;
            return Err(ErrorKind::InvalidData.into());
        }
        self.writer.write_all(&chunk).await?;
        let len = chunk.len() as u64;
        self.downloads.received.fetch_add(len, Relaxed);
        self.downloads.outstanding.fetch_sub(len.min(self.outstanding()), Relaxed);
        self.len += len;
        let is_due = self.len - self.last_sync.1 >= SYNC_BYTES || self.last_sync.0.elapsed() >= SYNC_INTERVAL;
        if is_due && self.running_sync.as_ref().is_none_or(JoinHandle::is_finished) {
            self.start_sync().await?;
        }
        Ok(())
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        self.downloads.outstanding.fetch_sub(self.outstanding(), Relaxed);
    }
}

/// A whole body that has no name yet. It is deleted if it is dropped without getting one.
pub struct CompleteFile {
    path: PathBuf,
    file: Arc<File>,
    has_state_file: bool,
    /// It has been renamed, so `path` may be another run's by now.
    has_name: AtomicBool,
}

impl CompleteFile {
    pub fn handle(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// A new empty file beside this one, for its decompressed content.
    pub fn sibling(&self) -> io::Result<Self> {
        let path = self.path.with_extension("decoded");
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        Ok(Self { path, file: Arc::new(file), has_state_file: false, has_name: false.into() })
    }
}

impl Drop for CompleteFile {
    fn drop(&mut self) {
        if self.has_state_file {
            let _ = fs::remove_file(state_path(&self.path));
        }
        if !self.has_name.load(Relaxed) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn state_path(part: &Path) -> PathBuf {
    part.with_extension("json")
}

/// Returns false if another process holds the lock, or has renamed or deleted the file since it was opened at `path`.
fn lock(file: &File, path: &Path) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => files::is_named(file, path),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Deletes the partial files in `folder`, except those that another output's run is writing or can still continue.
fn remove_all(folder: &Path, owner: u64) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let job = name.to_str().and_then(|name| Some(name.strip_prefix(PREFIX)?.split_once('.')?.0));
        let Some(job) = job.filter(|job| job.len() == 32 && u128::from_str_radix(job, 16).is_ok()) else { continue };
        let part = folder.join(format!("{PREFIX}{job}.part"));
        // The lock is held until the file is deleted, so that no run can begin to use it in between.
        let file = match File::open(&part) {
            Err(error) if error.kind() == ErrorKind::NotFound && folder.join(&name) != part => None,
            Err(_) => continue,
            Ok(file) => Some(file),
        };
        let is_in_use = file.as_ref().is_some_and(|file| !lock(file, &part).unwrap_or(false));
        if is_in_use || State::read(&part).is_some_and(|state| state.owner != owner && state.version.is_some()) {
            continue;
        }
        match fs::remove_file(folder.join(&name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
