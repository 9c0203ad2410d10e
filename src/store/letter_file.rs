//! The dead-letter file, which several runs may share. Appending, repair and replacement all take the file's own
//! lock, and whoever gets it checks that the file has not been replaced meanwhile.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use same_file::Handle;

use super::letter::{self, DeadLetter};
use crate::files;
use crate::job::JobKey;
use crate::key_set::KeySet;

const SIGNATURE: &[u8] = b"{\"url\":\"";

/// One run's view of the file: it heeds only the letters that name its output.
pub struct LetterFile {
    pub(super) path: PathBuf,
    pub output: String,
    /// The jobs that had a letter when the run began.
    earlier: KeySet,
    /// Those of them whose letters are out of date, and the new letters that replace some.
    superseded: KeySet,
    replacements: Option<BufWriter<File>>,
    unwritten: Vec<u8>,
    unsynced: Option<File>,
}

impl LetterFile {
    pub fn new(path: &Path, output: String) -> Self {
        Self {
            path: path.into(),
            output,
            earlier: KeySet::default(),
            superseded: KeySet::default(),
            replacements: None,
            unwritten: Vec::new(),
            unsynced: None,
        }
    }

    /// Refuses a file that could not be written, or that holds anything but dead letters.
    pub fn check(path: &Path, flag: &str) -> Result<()> {
        let name = path.display();
        ensure!(!files::is_stdout(path), "{flag} must be a file, since a replay reads it back; name one");
        ensure!(files::folder_of(path).is_dir(), "the folder of {flag} {name} does not exist; create it");
        let Some(mut file) = lock(path, IfMissing::Skip).with_context(|| format!("cannot use {flag} {name}"))? else {
            return Ok(());
        };
        let mut is_blank = true;
        for letter in letter::letters(BufReader::new(&file)) {
            if letter?.is_some() {
                return Ok(());
            }
            is_blank = false;
        }
        let last = LastLine::of(&mut file)?;
        ensure!(
            is_blank || (last.start == 0 && last.is_torn()),
            "{name} is not a dead-letter file of this release of scrape, so it is left alone; \
             name another for {flag}"
        );
        Ok(())
    }

    /// Notes this output's letters. Those of jobs that `succeeded` after all will be dropped; the rest are returned.
    pub(super) fn load(&mut self, succeeded: impl Fn(&DeadLetter) -> bool) -> Result<KeySet> {
        let mut failed = KeySet::default();
        let Some(file) = lock(&self.path, IfMissing::Skip)? else { return Ok(failed) };
        for letter in letter::letters(BufReader::new(file)) {
            if let Some(letter) = letter?.filter(|letter| letter.output == self.output) {
                let key = letter.key();
                self.earlier.insert(key);
                if succeeded(&letter) {
                    self.superseded.insert(key);
                } else {
                    failed.insert(key);
                }
            }
        }
        Ok(failed)
    }

    pub(super) fn repair(&self) -> Result<()> {
        let repair = || lock(&self.path, IfMissing::Skip)?.map_or(Ok(()), |mut file| repair(&mut file));
        repair().with_context(|| self.cannot_write())
    }

    /// Drops all of this output's letters.
    pub(super) fn clear(&mut self) -> Result<()> {
        self.load(|_| true)?;
        self.close()?;
        self.earlier = KeySet::default();
        Ok(())
    }

    pub(super) fn succeeded(&mut self, key: JobKey) {
        if self.earlier.contains(key) {
            self.superseded.insert(key);
        }
    }

    /// A job's first letter is appended. A later one waits to take the old one's place, so that no job ever has two.
    pub(super) fn failed(&mut self, key: JobKey, line: &[u8]) -> Result<()> {
        if !self.earlier.contains(key) {
            self.unwritten.extend_from_slice(line);
            return Ok(());
        }
        self.keep_replacement(line).with_context(|| self.cannot_write())?;
        self.superseded.insert(key);
        Ok(())
    }

    fn keep_replacement(&mut self, line: &[u8]) -> io::Result<()> {
        let file = match &mut self.replacements {
            Some(file) => file,
            None => self.replacements.insert(BufWriter::new(tempfile::tempfile_in(files::folder_of(&self.path))?)),
        };
        file.write_all(line)
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if !self.unwritten.is_empty() {
            self.append_unwritten().with_context(|| self.cannot_write())?;
            self.unwritten.clear();
        }
        Ok(())
    }

    fn append_unwritten(&mut self) -> io::Result<()> {
        let Some(mut file) = lock(&self.path, IfMissing::Create)? else {
            // A device has nothing to lock, repair or sync.
            return OpenOptions::new().append(true).open(&self.path)?.write_all(&self.unwritten);
        };
        repair(&mut file)?;
        file.write_all(&self.unwritten)?;
        file.unlock()?;
        self.unsynced = Some(file);
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        if let Some(file) = self.unsynced.take() {
            file.sync_data().with_context(|| self.cannot_write())?;
            files::sync_folder(&self.path);
        }
        Ok(())
    }

    /// Replaces the file by what still stands, whoever added it. The output must be synced first.
    pub(super) fn close(&mut self) -> Result<()> {
        let superseded = std::mem::take(&mut self.superseded);
        if superseded.is_empty() {
            return Ok(());
        }
        let replacements = self.replacements.take();
        self.replace(&superseded, replacements).with_context(|| self.cannot_write())
    }

    fn replace(&self, superseded: &KeySet, replacements: Option<BufWriter<File>>) -> io::Result<()> {
        let Some(old) = lock(&self.path, IfMissing::Create)? else { return Ok(()) };
        let is_superseded = |letter: DeadLetter| letter.output == self.output && superseded.contains(letter.key());
        files::replace(&self.path, |new| {
            // Borrowed, so that the lock is held until the new file is in place.
            let mut old = BufReader::new(&old);
            let mut line = Vec::new();
            let mut at_line_start = true;
            while letter::read_piece(&mut old, &mut line)? {
                if !DeadLetter::parse(&line).is_some_and(is_superseded) {
                    new.write_all(&line)?;
                    at_line_start = line.ends_with(b"\n");
                }
            }
            if let Some(replacements) = replacements {
                if !at_line_start {
                    new.write_all(b"\n")?;
                }
                let mut replacements = replacements.into_inner()?;
                replacements.rewind()?;
                io::copy(&mut replacements, new)?;
            }
            Ok(())
        })
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    Create,
    Skip,
}

/// Opens and locks whatever file is now at `path`. `None` if there is none, or only a device.
fn lock(path: &Path, if_missing: IfMissing) -> io::Result<Option<File>> {
    let create = if_missing == IfMissing::Create;
    while !files::is_stream(path) {
        let file = match OpenOptions::new().read(true).append(true).create(create).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !create => break,
            file => file?,
        };
        file.lock()?;
        if Handle::from_path(path).ok() == Some(Handle::from_file(file.try_clone()?)?) {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// Cuts off a letter that a crash tore. Any other last line is the user's, and is only ended.
fn repair(file: &mut File) -> io::Result<()> {
    let last = LastLine::of(file)?;
    if last.is_torn() {
        file.set_len(last.start)
    } else if last.bytes.is_empty() {
        Ok(())
    } else {
        file.write_all(b"\n")
    }
}

/// What follows a file's last line end.
struct LastLine {
    start: u64,
    bytes: Vec<u8>,
}

impl LastLine {
    fn of(file: &mut File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        let mut bytes = Vec::new();
        // The last byte is nearly always a line end, so it is tried alone first.
        for reach in [1, letter::MAX_LETTER] {
            bytes.clear();
            file.seek(SeekFrom::Start(len.saturating_sub(reach)))?;
            file.read_to_end(&mut bytes)?;
            if let Some(end) = memchr::memrchr(b'\n', &bytes) {
                bytes.drain(..=end);
                break;
            }
        }
        Ok(Self { start: len - bytes.len() as u64, bytes })
    }

    /// Whether it is the beginning of a letter, or zeros from a power cut.
    fn is_torn(&self) -> bool {
        let written = &self.bytes[..self.bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
        let unfinished = serde_json::from_slice::<serde::de::IgnoredAny>(written).is_err_and(|error| error.is_eof());
        let like_ours = written.starts_with(SIGNATURE) || SIGNATURE.starts_with(written);
        !self.bytes.is_empty() && unfinished && like_ours
    }
}
