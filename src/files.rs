//! Helpers for files and paths.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use same_file::Handle;
use xxhash_rust::xxh3::Xxh3Default;

/// The largest config, header, cookie or proxy file.
const MAX_TEXT: u64 = 64 << 20;

/// Opens a file that the user named. If it is missing, the error gives the `advice`.
pub fn open(path: &Path, advice: &str) -> io::Result<File> {
    File::open(path).map_err(|cause| match cause.kind() {
        kind @ io::ErrorKind::NotFound => io::Error::new(kind, format!("it does not exist; {advice}")),
        _ => cause,
    })
}

/// Reads a settings file: UTF-8, or what its BOM says.
pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(open(path, "check its name and folder")?)
}

/// Reads the file that a flag names, or stdin for `-`. A pipe can be read only once, so its text is remembered.
pub fn read_argument(path: &Path) -> io::Result<String> {
    static PIPES: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());
    let is_stdin = path == Path::new("-");
    if !is_stdin && path.is_file() {
        return read_text(path);
    }
    let mut pipes = crate::system::lock(&PIPES);
    if !pipes.contains_key(path) {
        pipes.insert(path.into(), if is_stdin { read_stdin()? } else { read_text(path)? });
    }
    Ok(pipes[path].clone())
}

/// A replay inherits `@-`, and must neither wait at a terminal nor go on with nothing.
fn read_stdin() -> io::Result<String> {
    let text = if io::stdin().is_terminal() { String::new() } else { decode_text(io::stdin())? };
    if text.is_empty() {
        Err(io::Error::other("nothing is piped to stdin; pipe it in, or name a file"))
    } else {
        Ok(text)
    }
}

fn decode_text(file: impl Read) -> io::Result<String> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut text = String::new();
    if decoded.take(MAX_TEXT).read_to_string(&mut text)? as u64 == MAX_TEXT {
        return Err(io::Error::other("it is larger than 64 MiB"));
    }
    Ok(text)
}

/// The lines of a settings file that are neither blank nor comments, with their numbers.
pub fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines())
        .flat_map(|(number, line)| line.split('\r').map(move |line| (number, line.trim())))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// An absolute path with the links in its folder resolved. The file itself need not exist.
pub fn located(path: &Path) -> PathBuf {
    let in_folder = || Some(fs::canonicalize(folder_of(path)).ok()?.join(path.file_name()?));
    in_folder().or_else(|| std::path::absolute(path).ok()).unwrap_or_else(|| path.to_owned())
}

/// `path`, relative to `folder`.
pub fn relative(path: &Path, folder: &Path) -> PathBuf {
    let path = located(path);
    match fs::canonicalize(folder).ok().and_then(|folder| pathdiff::diff_paths(&path, folder)) {
        Some(relative) if relative.as_os_str().is_empty() => ".".into(),
        Some(relative) => relative,
        None => path,
    }
}

/// Tells a file from every other, and on Unix from one that replaces it.
#[cfg(unix)]
pub type Identity = (u64, u64);
#[cfg(not(unix))]
pub type Identity = PathBuf;

/// This does not open the file, because closing it again would release the locks that SQLite holds on it.
pub fn identity(path: &Path) -> Option<Identity> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()))
    }
    #[cfg(not(unix))]
    fs::canonicalize(path).ok()
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    if one.is_file() && other.is_file() {
        return identity(one) == identity(other);
    }
    !is_stream(one) && located(one) == located(other)
}

/// Whether `path` still names the open `file`, which another program may have renamed, replaced or deleted.
pub fn is_named(file: &File, path: &Path) -> io::Result<bool> {
    let opened = Handle::from_file(file.try_clone()?)?;
    Ok(Handle::from_path(path).is_ok_and(|named| named == opened))
}

pub fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1"].iter().any(|name| path == Path::new(name))
}

/// An output's name in messages.
pub fn output_label(path: &Path) -> std::path::Display<'_> {
    if is_stdout(path) { Path::new("stdout").display() } else { path.display() }
}

/// The start of the message for a failed write.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", output_label(path))
}

/// Whether the path names an open file descriptor. Even if that is a regular file, it must not be locked or replaced.
fn is_descriptor(path: &Path) -> bool {
    is_stdout(path) || ["/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|name| path.starts_with(name))
}

/// Stdout, a pipe or a device: something that cannot be read back.
pub fn is_stream(path: &Path) -> bool {
    is_descriptor(path) || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Options that create a file for its owner alone, because it may hold a password.
pub fn for_owner() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Who may use a file after it has been replaced.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Owner,
    Unchanged,
}

/// Replaces the file at `path` in one step that survives a power cut. The caller holds the lock that guards it, so
/// the temporary file can have a fixed name.
pub fn replace(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let temporary = path.with_added_extension("tmp~");
    let write = || {
        // What a crash left there may have other permissions, and a link there would lead to someone else's file.
        let _ = fs::remove_file(&temporary);
        let mut file = io::BufWriter::new(for_owner().write(true).create_new(true).open(&temporary)?);
        if let (Access::Unchanged, Ok(old)) = (access, fs::metadata(&path)) {
            file.get_ref().set_permissions(old.permissions())?;
        }
        fill(&mut file)?;
        sync(&file.into_inner()?)?;
        fs::rename(&temporary, &path)
    };
    if let Err(error) = write() {
        let _ = fs::remove_file(&temporary);
        return Err(error);
    }
    sync_folder(&path);
    Ok(())
}

/// Shortens a file durably. It opens the file again, because Windows cannot do this through a handle that appends.
pub fn truncate(path: &Path, len: u64) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.set_len(len)?;
    sync(&file)
}

pub fn hash_content(mut file: File) -> io::Result<u128> {
    let mut hasher = Xxh3Default::new();
    io::copy(&mut file, &mut hasher).map(|_| hasher.digest128())
}

/// Makes a file's content durable. The store syncs only through this and [`sync_folder`], so a test can cut the power.
pub fn sync(file: &File) -> io::Result<()> {
    #[cfg(test)]
    BEFORE_SYNC.with_borrow_mut(|observer| observer.iter_mut().for_each(|observe| observe(file)));
    file.sync_data()
}

/// Makes a file's name durable. Not every system can sync a folder, and those that cannot do not need it.
pub fn sync_folder(of: &Path) {
    let _ = File::open(folder_of(of)).and_then(|folder| sync(&folder));
}

#[cfg(test)]
type SyncObserver = Box<dyn FnMut(&File)>;

#[cfg(test)]
thread_local! {
    pub static BEFORE_SYNC: std::cell::RefCell<Option<SyncObserver>> = const { std::cell::RefCell::new(None) };
}

/// Locks a file against other runs, and returns false if one holds it. A file system without locks is still used.
pub fn lock(file: &File) -> bool {
    // A program that is being started holds copies of its parent's open files, and so of their locks, for a moment.
    for _ in 0..50 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            _ => return true,
        }
    }
    false
}

/// Locks the `file` that guards `output`, or says that another run has it.
pub fn lock_output(file: &File, output: &Path) -> anyhow::Result<()> {
    let name = output.display();
    anyhow::ensure!(lock(file), "another scrape is writing {name}; wait for it, or name another file with -o");
    Ok(())
}
