//! The rules for an output that may exist already. Whatever is refused is refused before anything is changed, and the
//! steps on disk are in an order that a crash may cut anywhere.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::compression::Compression;
use super::run_file::{RunFile, State};
use super::{LetterFile, Mode, Plan, Prior, Store, scan};
use crate::files::{self, crash_point};

impl Store {
    pub fn open(plan: Plan, letters: Option<LetterFile>) -> Result<(Self, Prior)> {
        if let Some(letters) = &letters {
            LetterFile::check(&letters.path, "--dlq")?;
        }
        if files::is_stream(&plan.output) {
            return Ok((Self::open_stream(&plan, letters)?, Prior::default()));
        }
        ensure!(
            files::folder_of(&plan.output).is_dir(),
            "the folder of {} does not exist; create it, or name another with -o",
            plan.output.display()
        );
        let (mut store, prior) = match plan.mode {
            Mode::Replay => Self::open_for_replay(&plan, letters)?,
            Mode::Resume | Mode::Overwrite | Mode::Append => Self::open_for_run(&plan, letters)?,
        };
        crash_point()?;
        if is_empty(&store.file)? {
            store.write_header()?;
        }
        Ok((store, prior))
    }

    fn new(plan: &Plan, file: File, letters: Option<LetterFile>) -> Self {
        let format = plan.kind.with(&plan.shape);
        Self { format, letters, path: plan.output.clone(), file, compression: Compression::of(&plan.output), run: None }
    }

    fn open_stream(plan: &Plan, mut letters: Option<LetterFile>) -> Result<Self> {
        let path = &plan.output;
        let file = if files::is_stdout(path) {
            // As a plain file: records are written in batches, so stdout's line buffer would only copy them.
            same_file::Handle::stdout().and_then(|stdout| stdout.as_file().try_clone())
        } else {
            OpenOptions::new().append(true).open(path)
        };
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        if let Some(letters) = &mut letters {
            // Nothing is skipped, but a job's new ending replaces its old letter.
            letters.load(|_| false)?;
        }
        let mut store = Self::new(plan, file, letters);
        store.write_header()?;
        Ok(store)
    }

    fn open_for_run(plan: &Plan, letters: Option<LetterFile>) -> Result<(Self, Prior)> {
        let path = &plan.output;
        // The output is created at once, so that its lock settles a race. Only an old `.run` file must go first.
        let existing = if RunFile::path(path).exists() { lock_existing(path)? } else { Some(lock_or_create(path)?) };
        let earlier = if plan.mode == Mode::Overwrite || existing.is_none() { None } else { RunFile::read(path)? };
        let afresh = match (&existing, &earlier) {
            (None, _) => true,
            (Some(_), Some(earlier)) => earlier.state == State::Clearing,
            (Some(file), None) => plan.mode == Mode::Overwrite || is_empty(file)?,
        };
        let mut run = plan.run_file();
        if afresh {
            run.write(path, State::Clearing)?;
            crash_point()?;
        }
        let mut store = Self::new(plan, existing.map_or_else(|| lock_or_create(path), Ok)?, letters);
        let prior = if afresh {
            store.clear()?;
            Prior::default()
        } else {
            let fix = "add --overwrite to replace it, or name another with -o";
            store.take_up(plan, earlier.as_ref()).map_err(|cause| cannot_take_up(path, cause, fix))?
        };
        crash_point()?;
        run.started_at = prior.since.unwrap_or(run.started_at);
        run.holds = prior.holds.clone();
        run.write(path, State::Running)?;
        store.run = Some(run);
        Ok((store, prior))
    }

    fn open_for_replay(plan: &Plan, letters: Option<LetterFile>) -> Result<(Self, Prior)> {
        let path = &plan.output;
        let existing = lock_existing(path)?;
        let earlier = match RunFile::read(path) {
            // An unusable `.run` file does not matter once its output has gone.
            Err(_) if existing.is_none() => None,
            read => read?,
        };
        ensure!(
            earlier.as_ref().is_none_or(|earlier| earlier.state != State::Clearing),
            "{} was being overwritten when its run stopped; finish that run instead",
            path.display()
        );
        let file = existing.map_or_else(|| lock_or_create(path), Ok)?;
        let is_new = earlier.is_none() && is_empty(&file)?;
        let mut store = Self::new(plan, file, letters);
        let fix = "name another output with -o";
        let prior = store.take_up(plan, earlier.as_ref()).map_err(|cause| cannot_take_up(path, cause, fix))?;
        crash_point()?;
        if is_new {
            plan.run_file().write(path, State::Finished)?;
        }
        Ok((store, prior))
    }

    fn clear(&mut self) -> Result<()> {
        self.file.set_len(0).and_then(|()| self.file.sync_all()).with_context(|| self.cannot_write())?;
        crash_point()?;
        if let Some(letters) = &mut self.letters {
            letters.repair()?;
            letters.clear()?;
        }
        Ok(())
    }

    /// Reads what the files already hold, and repairs their ends.
    fn take_up(&mut self, plan: &Plan, earlier: Option<&RunFile>) -> Result<Prior> {
        const FINISHED: &str = "it is of a finished run; add --append to keep its records and fetch what it lacks";
        let resumes = plan.mode == Mode::Resume;
        let len = self.file.metadata()?.len();
        if let Some(earlier) = earlier {
            ensure!(!(resumes && earlier.state == State::Finished), FINISHED);
            if len > 0 {
                check_same_records(earlier, plan)?;
            }
        }
        let is_ours = earlier.is_some() || len == 0;
        let contents = scan::scan(&self.file, self.compression, self.format.clone(), is_ours)?;
        // Records that have lost their `.run` file may be old. The scan goes first, to name a foreign file as such.
        ensure!(!(resumes && earlier.is_none()), FINISHED);
        self.format = contents.format;
        if contents.whole < len {
            self.file.set_len(contents.whole)?;
        }
        let mut prior = Prior { succeeded: contents.done, damaged: contents.damaged, ..Prior::default() };
        if let Some(earlier) = earlier {
            prior.since = Some(earlier.started_at);
            prior.holds = earlier.holds.clone();
            prior.settings = earlier.settings.clone();
        }
        if let Some(letters) = &mut self.letters {
            if plan.mode != Mode::Replay {
                letters.repair()?;
            }
            let failed = letters.load(|letter| prior.has(&*self.format, letter))?;
            if resumes {
                prior.failed = failed;
            }
        }
        Ok(prior)
    }
}

impl Plan {
    fn run_file(&self) -> RunFile {
        RunFile::new(self.kind, self.shape.fields.clone(), self.settings.clone())
    }
}

fn check_same_records(earlier: &RunFile, plan: &Plan) -> Result<()> {
    ensure!(earlier.format == plan.kind, "it is in another format");
    let (old, new) = (&earlier.fields, &plan.shape.fields);
    let list = |fields: &[String]| if fields.is_empty() { "none".into() } else { fields.join(", ") };
    let same_fields = old.len() == new.len() && new.iter().all(|field| old.contains(field));
    ensure!(same_fields, "its fields are {}, and this run's are {}", list(old), list(new));
    Ok(())
}

/// A refusal gets advice. An I/O error keeps its type, which decides the exit status.
fn cannot_take_up(path: &Path, cause: anyhow::Error, fix: &str) -> anyhow::Error {
    if cause.is::<io::Error>() {
        cause.context(format!("cannot go on with {}", path.display()))
    } else {
        anyhow!("{} is left alone: {cause:#}; {fix}", path.display())
    }
}

fn is_empty(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.len() == 0)
}

fn lock_or_create(path: &Path) -> Result<File> {
    lock(path, OpenOptions::new().read(true).append(true).create(true).open(path))
}

fn lock_existing(path: &Path) -> Result<Option<File>> {
    match OpenOptions::new().read(true).append(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => lock(path, opened).map(Some),
    }
}

fn lock(path: &Path, opened: io::Result<File>) -> Result<File> {
    let file = opened.with_context(|| format!("cannot write {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another scrape is writing {}; wait for it, or name another with -o", path.display())
        }
        // A file system without locks is still worth writing to.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}
