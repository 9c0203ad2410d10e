//! The dead-letter file, which several runs may share. Every change takes the file's lock, and then checks that
//! another run has not replaced the file in the meantime.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::completion::{Completion, JobOutcome};
use super::dead_letter::{self, DeadLetter};
use super::format::without_final_zeros;
use crate::files::{self, Access, cannot_write};
use crate::key_set::KeySet;

/// How every letter begins.
const SIGNATURE: &[u8] = b"{\"url\":\"";

/// One run's view of the file. It reads and changes only the letters that name its own output.
#[derive(Default)]
pub struct DeadLetterFile {
    path: PathBuf,
    output: String,
    /// The jobs that had a letter when the run began.
    existing: KeySet,
    /// The jobs among them that have since succeeded or failed again. Their old letters are removed at the end.
    outdated: KeySet,
    /// A temporary file with the new letters of the jobs that failed again.
    replacements: Option<BufWriter<File>>,
    unsynced: Option<File>,
}

impl DeadLetterFile {
    /// `output` is the name that the letters give this run's output.
    pub fn new(path: &Path, output: String) -> Self {
        Self { path: path.into(), output, ..Self::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn output_name(&self) -> &str {
        &self.output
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
        for letter in dead_letter::read_all(BufReader::new(&file)) {
            if letter?.is_some() {
                return Ok(());
            }
            is_blank = false;
        }
        let last = LastLine::of(&mut file)?;
        ensure!(
            is_blank || (last.start == 0 && last.is_partial_letter()),
            "{name} is not a dead-letter file of this release of scrape, so it was not changed; name another for {flag}"
        );
        Ok(())
    }

    /// Reads this output's letters. Those for which `is_outdated` returns true are removed at the end of the run.
    /// Returns how many letters there are.
    pub(super) fn load(&mut self, mut is_outdated: impl FnMut(&DeadLetter) -> bool) -> Result<u64> {
        let Some(file) = lock(&self.path, IfMissing::Skip)? else { return Ok(0) };
        for letter in dead_letter::read_all(BufReader::new(file)) {
            if let Some(letter) = letter?.filter(|letter| letter.output == self.output) {
                let key = letter.key();
                self.existing.insert(key);
                if is_outdated(&letter) {
                    self.outdated.insert(key);
                }
            }
        }
        Ok(self.existing.len())
    }

    /// Removes a letter that a crash left half written.
    pub(super) fn repair(&self) -> Result<()> {
        let repair = || lock(&self.path, IfMissing::Skip)?.map_or(Ok(()), |mut file| repair(&mut file, &self.path));
        repair().with_context(|| cannot_write(&self.path))
    }

    /// Removes all of this output's letters.
    pub(super) fn clear(&mut self) -> Result<()> {
        self.repair()?;
        self.load(|_| true)?;
        self.remove_outdated()?;
        self.existing = KeySet::default();
        Ok(())
    }

    /// Takes over the letters that name the output by an earlier name.
    pub(super) fn adopt(&self, is_own: impl Fn(&DeadLetter) -> bool) -> Result<()> {
        let rename = |letter: DeadLetter| {
            is_own(&letter).then(|| DeadLetter { output: self.output.clone(), ..letter }.to_line())
        };
        self.rewrite(rename, None).with_context(|| cannot_write(&self.path))
    }

    /// A job's first letter is appended at once. A later one waits to replace it, so that no job ever has two.
    pub(super) fn write(&mut self, batch: &[Completion]) -> Result<()> {
        self.try_write(batch).with_context(|| cannot_write(&self.path))
    }

    fn try_write(&mut self, batch: &[Completion]) -> io::Result<()> {
        let mut new_lines = Vec::new();
        for completion in batch {
            let has_letter = self.existing.contains(completion.key);
            match &completion.outcome {
                JobOutcome::Failed(line) if has_letter => self.replacements()?.write_all(line)?,
                JobOutcome::Failed(line) => new_lines.extend_from_slice(line),
                JobOutcome::Succeeded(_) => {}
            }
            if has_letter {
                self.outdated.insert(completion.key);
            }
        }
        if new_lines.is_empty() { Ok(()) } else { self.append(&new_lines) }
    }

    fn replacements(&mut self) -> io::Result<&mut BufWriter<File>> {
        let file = match self.replacements.take() {
            Some(file) => file,
            None => BufWriter::new(tempfile::tempfile_in(files::folder_of(&self.path))?),
        };
        Ok(self.replacements.insert(file))
    }

    fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let Some(mut file) = lock(&self.path, IfMissing::Create)? else {
            // A device cannot be locked, repaired or synced.
            return OpenOptions::new().append(true).open(&self.path)?.write_all(lines);
        };
        repair(&mut file, &self.path)?;
        file.write_all(lines)?;
        file.unlock()?;
        self.unsynced = Some(file);
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        if let Some(file) = self.unsynced.take() {
            files::sync(&file).with_context(|| cannot_write(&self.path))?;
            files::sync_folder(&self.path);
        }
        Ok(())
    }

    /// Rewrites the file without the outdated letters. The caller must sync the output first.
    pub(super) fn remove_outdated(&mut self) -> Result<()> {
        let outdated = std::mem::take(&mut self.outdated);
        if outdated.is_empty() {
            return Ok(());
        }
        let replacements = self.replacements.take();
        let remove =
            |letter: DeadLetter| (letter.output == self.output && outdated.contains(letter.key())).then(Vec::new);
        self.rewrite(remove, replacements).with_context(|| cannot_write(&self.path))
    }

    /// Replaces the file atomically. `edit` returns a letter's new line, or `None` to keep the line as it is.
    fn rewrite(
        &self,
        edit: impl Fn(DeadLetter) -> Option<Vec<u8>>,
        additions: Option<BufWriter<File>>,
    ) -> io::Result<()> {
        let if_missing = if additions.is_some() { IfMissing::Create } else { IfMissing::Skip };
        let Some(old) = lock(&self.path, if_missing)? else { return Ok(()) };
        files::replace(&self.path, Access::Unchanged, |new| {
            // The old file is borrowed, so that its lock is held until the new file is in place.
            let mut old = BufReader::new(&old);
            let mut line = Vec::new();
            let mut at_line_start = true;
            while dead_letter::read_bounded_line(&mut old, &mut line)? {
                let edited = DeadLetter::parse(&line).and_then(&edit);
                at_line_start = edited.is_some() || line.ends_with(b"\n");
                new.write_all(edited.as_ref().unwrap_or(&line))?;
            }
            if let Some(additions) = additions {
                if !at_line_start {
                    new.write_all(b"\n")?;
                }
                let mut additions = additions.into_inner()?;
                additions.rewind()?;
                io::copy(&mut additions, new)?;
            }
            Ok(())
        })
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
        let file = match files::for_owner().read(true).append(true).create(create).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !create => break,
            file => file?,
        };
        file.lock()?;
        if files::is_named(&file, path)? {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// Removes a letter that a crash left half written. Any other last line is the user's, so it only gets a line break.
fn repair(file: &mut File, path: &Path) -> io::Result<()> {
    let last = LastLine::of(file)?;
    if last.is_partial_letter() {
        files::truncate(path, last.start)
    } else if last.bytes.is_empty() {
        Ok(())
    } else {
        file.write_all(b"\n")
    }
}

/// The bytes after a file's last line break.
struct LastLine {
    start: u64,
    bytes: Vec<u8>,
}

impl LastLine {
    fn of(file: &mut File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        let mut bytes = Vec::new();
        // The last byte is nearly always a line break, so it is read alone first.
        for reach in [1, 1 << 16, dead_letter::MAX_LINE] {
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
    fn is_partial_letter(&self) -> bool {
        let written = without_final_zeros(&self.bytes);
        let unfinished = serde_json::from_slice::<serde::de::IgnoredAny>(written).is_err_and(|error| error.is_eof());
        let like_ours = written.starts_with(SIGNATURE) || SIGNATURE.starts_with(written);
        !self.bytes.is_empty() && (unfinished || written.len() < self.bytes.len()) && like_ours
    }
}
