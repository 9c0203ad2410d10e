//! Which job each file of a download folder belongs to, so that no two jobs share a name and the user's files are safe.
//!
//! It is an append-only JSONL file, locked for each claim, because shards and workers may share one folder.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::name::{FileName, split_extension};
use crate::job::JobKey;
use crate::{files, system};

const EXTENSION: &str = ".scrape-names";
const FORMAT_VERSION: u64 = 1;

/// One line of the file, after the first. A later line for a job or a name replaces an earlier one.
#[derive(Serialize, Deserialize)]
struct Claim {
    job: u64,
    /// See [`FileName::pattern`].
    pattern: u64,
    name: String,
    /// The file that was written under this name, and the one that it replaced, which a crash may have left in place.
    /// It is empty if the job found a file that was equal to its own, and which may be the user's.
    files: Vec<Stamp>,
}

pub struct ClaimedName {
    pub text: String,
    /// A file with the same bytes has the name already, and must be left as it is.
    pub has_equal_file: bool,
}

/// A file's length and its modification time in nanoseconds.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp(u64, u64);

impl Stamp {
    /// `None` if nothing has this path.
    fn of(path: &Path) -> io::Result<Option<Self>> {
        let metadata = match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => metadata?,
        };
        let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(Some(Self(metadata.len(), modified.as_nanos() as u64)))
    }
}

pub struct NameRegistry {
    folder: PathBuf,
    /// Files of the run itself, which may not exist yet.
    reserved: Vec<PathBuf>,
    file: File,
    index: Mutex<Index>,
}

/// The position in the file of the last claim for each job, and for each name's hash.
#[derive(Default)]
struct Index {
    by_job: HashMap<u64, u64>,
    by_name: HashMap<u64, u64>,
    /// How much of the file has been read.
    len: u64,
}

impl NameRegistry {
    pub fn open(folder: &Path, reserved: &[&Path]) -> Result<Self> {
        let (file, path) = open_file(folder)?;
        file.lock()?;
        let header = format!("{}\n", json!({"v": FORMAT_VERSION}));
        // A crash may have cut the first line short.
        if file.metadata()?.len() < header.len() as u64 {
            file.set_len(0)?;
            (&file).write_all(header.as_bytes())?;
            files::sync_folder(&path);
        }
        let inside = |path: &&Path| folder.join(files::relative(path, folder));
        let reserved = reserved.iter().map(inside).collect();
        let registry = Self { folder: folder.into(), reserved, file, index: Mutex::default() };
        let header: Option<Value> = registry.read_at(0)?;
        let version = header.and_then(|header| header["v"].as_u64());
        let version = version.with_context(|| format!("{} is damaged; delete it", path.display()))?;
        ensure!(version <= FORMAT_VERSION, "a later release of scrape wrote {}; upgrade", path.display());
        registry.file.unlock()?;
        Ok(registry)
    }

    /// Reserves a name for the file at `content`, durably, and creates its folders.
    pub fn claim(&self, job: JobKey, wanted: &FileName, content: &Path) -> io::Result<ClaimedName> {
        let name = self.while_locked(|index| self.claim_while_locked(index, job.0 as u64, wanted, content));
        self.file.sync_data()?;
        name
    }

    /// The name that `job` claimed last.
    pub fn name_of(&self, job: JobKey) -> io::Result<Option<String>> {
        self.while_locked(|index| Ok(self.find(&index.by_job, job.0 as u64)?.map(|claim| claim.name)))
    }

    fn while_locked<T>(&self, work: impl FnOnce(&Index) -> io::Result<T>) -> io::Result<T> {
        let mut index = system::lock(&self.index);
        self.file.lock()?;
        let result = self.catch_up(&mut index).and_then(|()| work(&index));
        self.file.unlock()?;
        result
    }

    fn claim_while_locked(
        &self,
        index: &Index,
        job: u64,
        wanted: &FileName,
        content: &Path,
    ) -> io::Result<ClaimedName> {
        let FileName { stem, extension, pattern, .. } = wanted;
        // A job keeps its name even if the server now suggests another, unless the file's type has changed.
        let earlier = self.find(&index.by_job, job)?;
        let earlier = earlier.filter(|claim| claim.pattern == *pattern && split_extension(&claim.name).1 == extension);
        let earlier = earlier.map(|claim| {
            let mut parts: Vec<String> = claim.name.split('/').map(String::from).collect();
            let name = parts.pop().unwrap_or_default();
            (parts, name)
        });
        let suffixes = (0..).map(|attempt| match attempt {
            0 => String::new(),
            1 => format!("-{:08x}", job as u32),
            _ => format!("-{:08x}-{attempt}", job as u32),
        });
        let fresh = suffixes.map(|suffix| (wanted.folders.clone(), format!("{stem}{suffix}{extension}")));
        for (folders, name) in earlier.into_iter().chain(fresh) {
            let name = self.create_folders(index, &folders)? + &name;
            let path = self.folder.join(&name);
            let holder = self.find(&index.by_name, hash(&name))?;
            let existing = Stamp::of(&path)?;
            let own_files = holder.as_ref().map_or(&[][..], |holder| &holder.files);
            let is_free = match existing {
                _ if self.reserved.contains(&path) || holder.as_ref().is_some_and(|holder| holder.job != job) => false,
                None => true,
                // A file that was copied or touched has another stamp, and one whose line was lost has none.
                Some(stamp) => own_files.contains(&stamp) || has_same_bytes(&path, content)?,
            };
            if is_free {
                let has_equal_file = existing.is_some() && own_files.is_empty();
                let files = Stamp::of(content)?.into_iter().chain(existing).filter(|_| !has_equal_file).collect();
                let claim = Claim { job, pattern: *pattern, name, files };
                (&self.file).write_all((serde_json::to_string(&claim)? + "\n").as_bytes())?;
                return Ok(ClaimedName { text: claim.name, has_equal_file });
            }
        }
        unreachable!("the suffixes never end")
    }

    /// Returns the path of the innermost folder, ending in a slash. A folder gets a longer name if a file has its own,
    /// or a link, which could lead anywhere.
    fn create_folders(&self, index: &Index, folders: &[String]) -> io::Result<String> {
        let mut name = String::new();
        for folder in folders {
            name += folder;
            loop {
                let path = self.folder.join(&name);
                match fs::symlink_metadata(&path) {
                    Ok(metadata) if metadata.is_dir() => break,
                    Err(_) if !index.by_name.contains_key(&hash(&name)) => {
                        fs::create_dir(&path)?;
                        files::sync_folder(&path);
                    }
                    _ => name.push('_'),
                }
            }
            name.push('/');
        }
        Ok(name)
    }

    /// Reads the claims that have been added since the last call, by this process or another.
    fn catch_up(&self, index: &mut Index) -> io::Result<()> {
        let mut reader = BufReader::new(&self.file);
        let mut line = Vec::new();
        reader.seek(SeekFrom::Start(index.len))?;
        while reader.read_until(b'\n', &mut line)? > 0 {
            if let Ok(claim) = serde_json::from_slice::<Claim>(&line) {
                index.by_job.insert(claim.job, index.len);
                index.by_name.insert(hash(&claim.name), index.len);
            }
            index.len += line.len() as u64;
            if !line.ends_with(b"\n") {
                // A crash cut this line short, and the next one must not be joined to it.
                (&self.file).write_all(b"\n")?;
                break;
            }
            line.clear();
        }
        Ok(())
    }

    fn find(&self, positions: &HashMap<u64, u64>, key: u64) -> io::Result<Option<Claim>> {
        positions.get(&key).map_or(Ok(None), |&position| self.read_at(position))
    }

    fn read_at<T: serde::de::DeserializeOwned>(&self, position: u64) -> io::Result<Option<T>> {
        let mut reader = BufReader::new(&self.file);
        let mut line = Vec::new();
        reader.seek(SeekFrom::Start(position))?;
        reader.read_until(b'\n', &mut line)?;
        Ok(serde_json::from_slice(&line).ok())
    }
}

/// The file goes beside the folder, so that the folder holds only downloads. It goes inside if the folder holds the
/// working directory, since the user expects nothing to be written above that, or if there is no permission.
fn open_file(folder: &Path) -> io::Result<(File, PathBuf)> {
    let open = |path: PathBuf| Ok((File::options().read(true).append(true).create(true).open(&path)?, path));
    let folder = fs::canonicalize(folder)?;
    let inside = folder.join(EXTENSION);
    let beside = folder.with_file_name(format!(".{}{EXTENSION}", folder.file_name().unwrap_or_default().display()));
    if inside.exists() || (!beside.exists() && fs::canonicalize(".")?.starts_with(&folder)) {
        return open(inside);
    }
    open(beside).or_else(|_: io::Error| open(inside))
}

/// Windows and macOS ignore the case of names.
fn hash(name: &str) -> u64 {
    xxh3_64(name.to_lowercase().as_bytes())
}

fn has_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let metadata = fs::symlink_metadata(one)?;
    Ok(metadata.is_file()
        && metadata.len() == fs::metadata(other)?.len()
        && files::hash_content(File::open(one)?)? == files::hash_content(File::open(other)?)?)
}
