//! The rules for an output that may already exist. Anything that is refused is refused before a file is changed, and
//! the changes come in an order that a crash may interrupt at any point.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use super::file_sink::FileSink;
use super::format::{Format, Kind, Layout};
use super::journal::{Checkpoint, Journal, JournalState, SavedDomain};
use super::output::Output;
use super::packer::Packer;
use super::recovery::{self, Recovery, Repair};
use super::run_file::{DeadLetterLocation, RunFile, State};
use super::sink::Sink;
use super::stream_sink::StreamSink;
use super::{DeadLetterFile, EarlierWork, SharedFiles};
use crate::files::{self, crash_point};
use crate::job::Job;
use crate::text::shell_word;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Start a run, or continue an unfinished one.
    Resume,
    Overwrite,
    /// Like `Resume`, but also after a finished run, and failed jobs are tried again.
    Append,
    /// Add to the output, and leave the state of its run as it is.
    Replay,
}

pub struct OutputPlan {
    pub path: PathBuf,
    pub kind: Kind,
    pub layout: Layout,
    pub mode: Mode,
    /// For the `.run` file.
    pub settings: serde_json::Value,
    pub shared: SharedFiles,
}

/// An output that is ready to be written.
pub struct Store {
    pub sink: Box<dyn Sink>,
    pub format: Arc<dyn Format>,
    pub earlier: EarlierWork,
    pub shared: SharedFiles,
}

/// The run that is about to be continued, as it is before any file is changed.
pub struct EarlierRun<'a> {
    pub file: &'a RunFile,
    journal: &'a JournalState,
    output: &'a Path,
}

impl EarlierRun<'_> {
    /// Whether any job has succeeded.
    pub fn has_results(&self) -> bool {
        !self.journal.done.is_empty() || !self.journal.recorded.is_empty()
    }

    /// The discovered jobs that have not succeeded.
    pub fn waiting_jobs(&self) -> impl Iterator<Item = Result<Job>> {
        self.journal.waiting_jobs(self.output)
    }
}

/// Refuses to continue an earlier run, by returning the reason.
pub type Check<'a> = &'a mut dyn FnMut(&EarlierRun<'_>) -> Result<()>;

/// `letters` is `None` if the dead letters are kept elsewhere.
pub fn open(plan: &OutputPlan, letters: Option<DeadLetterFile>, check: Check<'_>) -> Result<Store> {
    if let Some(letters) = &letters {
        DeadLetterFile::check(letters.path(), "--dlq")?;
    }
    if files::is_stream(&plan.path) { open_stream(plan, letters) } else { open_file(plan, letters, check) }
}

fn open_stream(plan: &OutputPlan, mut letters: Option<DeadLetterFile>) -> Result<Store> {
    let (output, format) = (Output::open_stream(&plan.path)?, plan.kind.format(&plan.layout));
    if let Some(letters) = &mut letters {
        // No job is skipped, but a job's new result replaces its old letter.
        letters.load(|_| false)?;
    }
    let packer = Packer::new(format.clone(), &output);
    let mut sink = StreamSink::new(output, packer, letters, plan.shared.clone())?;
    if !plan.layout.has_open_fields {
        sink.write_header()?;
    }
    Ok(Store { sink: Box::new(sink), format, earlier: EarlierWork::default(), shared: plan.shared.clone() })
}

fn open_file(plan: &OutputPlan, mut letters: Option<DeadLetterFile>, check: Check<'_>) -> Result<Store> {
    let (path, is_replay) = (&plan.path, plan.mode == Mode::Replay);
    ensure!(
        files::folder_of(path).is_dir(),
        "the folder of {} does not exist; create it, or name another with -o",
        path.display()
    );
    let mut run = RunFile::new(plan.kind, &plan.layout, plan.settings.clone());
    if !is_replay {
        run.dead_letters = letters.as_ref().map(|letters| location_of(letters, path));
    }
    let (mut output, earlier_run) = lock_output(plan, &mut run)?;
    run.has_shared_updates = earlier_run.as_ref().is_some_and(|earlier| earlier.has_shared_updates);
    let keeps_rows = plan.mode == Mode::Overwrite && run.has_shared_updates;
    let format = plan.kind.format(&plan.layout);
    let recovery = match &earlier_run {
        None if output.len() == 0 || plan.mode == Mode::Overwrite => {
            clear(&mut output, &mut run, letters.as_mut().filter(|_| !is_replay))?;
            Recovery { format, journal: JournalState::default(), repair: Repair::None, warnings: Vec::new() }
        }
        earlier_run => check_existing(plan, &output, format, earlier_run.as_ref(), &run, letters.as_ref(), check)
            .map_err(|cause| explain_refusal(plan, cause))?,
    };
    let Recovery { format, mut journal, repair, mut warnings } = recovery;
    match repair {
        Repair::None => {}
        Repair::Truncate(len) => output.truncate(len)?,
        Repair::AddLineBreak => output.append(&[format.line_break().into()])?,
    }
    output.sync()?;
    crash_point()?;

    let checkpoint = Checkpoint::at_end_of(&output, journal.checkpoint.rows, journal.checkpoint.last_row)?;
    let is_finished = earlier_run.as_ref().is_some_and(|run| run.state == State::Finished);
    if keeps_rows {
        plan.shared.finish(|| Ok(journal.updates(path)))?;
        warnings.push(format!("{} keeps its rows, as its run stopped while --changes took them", path.display()));
    }
    if keeps_rows || (plan.mode == Mode::Append && is_finished && plan.shared.changes.is_some()) {
        // This run checks every job again, and adds only what has changed.
        journal = JournalState::with_domains_of(Some(journal));
    }
    journal.checkpoint = checkpoint;
    for (name, &until) in earlier_run.iter().flat_map(|run| &run.holds) {
        journal.domains.insert(name.clone(), SavedDomain::held_until(name.clone(), until));
    }
    let journal_file = Journal::rewrite(path, &journal)?;
    let mut earlier = EarlierWork::new(earlier_run, journal, warnings);
    if let Some(letters) = &mut letters {
        earlier.load_letters(letters, plan.mode, &*format)?;
    }
    if run.needs_journal {
        earlier.load_unfinished(&journal_file)?;
    }
    crash_point()?;

    run.started_at = earlier.run.as_ref().map_or(run.started_at, |earlier| earlier.started_at);
    match &earlier.run {
        Some(earlier) if is_replay => run.state = earlier.state,
        None if is_replay => run.write(path, State::Finished)?,
        _ => run.write(path, State::Running)?,
    }
    let mut sink = FileSink::new(plan, output, format.clone(), letters, journal_file, checkpoint, run);
    if !plan.layout.has_open_fields {
        sink.write_header()?;
    }
    Ok(Store { sink: Box::new(sink), format, earlier, shared: plan.shared.clone() })
}

/// Locks the output. Also returns the `.run` file of the run to continue, or `None` if there is nothing to continue.
fn lock_output(plan: &OutputPlan, run: &mut RunFile) -> Result<(Output, Option<RunFile>)> {
    let path = &plan.path;
    if !path.exists() && RunFile::path(path).exists() {
        // If the old `.run` file outlived the creation of the new output, a crash could make the two look like one run.
        run.write(path, State::Clearing)?;
        crash_point()?;
        return Ok((Output::open_locked(path)?, None));
    }
    let mut output = Output::open_locked(path)?;
    let earlier = match RunFile::read(path) {
        earlier if plan.mode != Mode::Overwrite => earlier?,
        earlier => earlier.ok().flatten().filter(|earlier| earlier.has_shared_updates && plan.shared.changes.is_some()),
    };
    if earlier.as_ref().is_some_and(|earlier| earlier.state == State::Clearing) {
        ensure!(
            plan.mode != Mode::Replay || output.len() == 0,
            "{} was being overwritten when its run stopped; finish that run instead",
            path.display()
        );
        output.truncate(0)?;
        return Ok((output, None));
    }
    Ok((output, earlier))
}

/// Removes the output's old records and dead letters.
fn clear(output: &mut Output, run: &mut RunFile, letters: Option<&mut DeadLetterFile>) -> Result<()> {
    let path = output.path().to_owned();
    let old_location = RunFile::read(&path).ok().flatten().and_then(|old| old.dead_letters);
    run.write(&path, State::Clearing)?;
    crash_point()?;
    output.truncate(0)?;
    crash_point()?;
    let Some(letters) = letters else { return Ok(()) };
    if let Some(mut old) = old_location.and_then(|old| other_letter_file(&old, letters, &path)) {
        old.clear()?;
    }
    letters.clear()
}

fn check_existing(
    plan: &OutputPlan,
    output: &Output,
    format: Arc<dyn Format>,
    earlier: Option<&RunFile>,
    run: &RunFile,
    letters: Option<&DeadLetterFile>,
    check: Check<'_>,
) -> Result<Recovery> {
    let resumes = plan.mode == Mode::Resume;
    if let Some(earlier) = earlier {
        ensure!(!(resumes && earlier.state == State::Finished), AlreadyFinished);
        if output.len() > 0 {
            earlier.check_same_records(run)?;
        }
    }
    if let (Some(location), Some(letters)) = (earlier.and_then(|earlier| earlier.dead_letters.as_ref()), letters)
        && plan.mode != Mode::Replay
        && let Some(mut old) = other_letter_file(location, letters, &plan.path)
    {
        let name = shell_word(&old.path().to_string_lossy());
        ensure!(old.load(|_| false)? == 0, "its failed URLs are in {name}; add --dlq {name}");
    }
    let recovery = recovery::recover(output, format, earlier, run.needs_journal)?;
    // This comes after the recovery, so that a file which scrape did not write is named as such.
    ensure!(
        !(resumes && earlier.is_none()),
        "it has records but no .run file, so they may be old; if it was renamed, rename its .run and .journal files \
         too, or add --append to keep its records and fetch what it lacks"
    );
    if let Some(file) = earlier {
        check(&EarlierRun { file, journal: &recovery.journal, output: &plan.path })?;
    }
    Ok(recovery)
}

#[derive(Debug)]
struct AlreadyFinished;

impl std::fmt::Display for AlreadyFinished {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("already holds a finished run. Use --overwrite to start again, or --append to add to it")
    }
}

/// Adds advice to a refusal. An I/O error keeps its type, which decides the exit status.
fn explain_refusal(plan: &OutputPlan, cause: anyhow::Error) -> anyhow::Error {
    let name = plan.path.display();
    if cause.is::<io::Error>() {
        cause.context(format!("cannot continue {name}"))
    } else if cause.is::<AlreadyFinished>() {
        anyhow!("{name} {cause}")
    } else if plan.mode != Mode::Resume && plan.mode != Mode::Append {
        anyhow!("cannot add to {name}, which was not changed: {cause:#}. Or name another output with -o")
    } else {
        anyhow!(
            "cannot continue {name}, which was not changed: {cause:#}. Or add --overwrite to replace it, or name \
             another output with -o"
        )
    }
}

fn location_of(letters: &DeadLetterFile, output: &Path) -> DeadLetterLocation {
    let file = files::relative(letters.path(), files::folder_of(output));
    DeadLetterLocation { file: file.to_string_lossy().into_owned(), output: letters.output_name().into() }
}

/// The dead-letter file at `location`, if it exists and is not the one that this run uses.
fn other_letter_file(location: &DeadLetterLocation, letters: &DeadLetterFile, output: &Path) -> Option<DeadLetterFile> {
    let path = files::relative(&files::folder_of(output).join(&location.file), Path::new("."));
    let is_other = path.is_file() && !files::is_stream(&path) && !files::is_same(&path, letters.path());
    is_other.then(|| DeadLetterFile::new(&path, super::output_name(output, &path)))
}
