//! The rules for an output that may already exist. Anything that is refused is refused before a file is changed, and
//! the changes come in an order that a crash may interrupt at any point.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};

use super::committer::{Committer, Progress};
use super::dead_letter_file::DeadLetterFile;
use super::destination::{Recovery, Resumable};
use super::earlier_work::EarlierWork;
use super::format::Encoder;
use super::journal::{Journal, JournalState, SavedDomain};
use super::names::{is_present, output_name};
use super::plan::{Mode, OutputPlan};
use super::run_file::{DeadLetterLocation, RunFile, State};
use crate::files;
use crate::job::Job;
use crate::text::shell_word;

/// An output that is ready to be written.
pub struct Store {
    pub committer: Committer,
    pub encoder: Arc<dyn Encoder>,
    pub earlier: EarlierWork,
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
    let stream = plan.format.open_stream(&plan.path, &plan.layout)?;
    if let Some(letters) = &mut letters {
        // No job is skipped, but a job's new result replaces its old letter.
        letters.load(|_| false)?;
    }
    let encoder = stream.encoder();
    let committer = Committer::new(stream, letters, plan.finisher.clone(), None)?;
    Ok(Store { committer, encoder, earlier: EarlierWork::default() })
}

fn open_file(plan: &OutputPlan, mut letters: Option<DeadLetterFile>, check: Check<'_>) -> Result<Store> {
    let path = &plan.path;
    let is_replay = plan.mode == Mode::Replay;
    let mut run = RunFile::new(plan.format, &plan.layout, plan.settings.clone());
    if !is_replay {
        run.dead_letters = letters.as_ref().map(|letters| location_of(letters, path));
    }
    let (mut output, earlier_run) = lock_output(plan, &mut run)?;
    let Recovery { mut journal, mut warnings } = match &earlier_run {
        None if output.is_empty() || plan.mode == Mode::Overwrite => {
            clear(&mut *output, path, &mut run, letters.as_mut().filter(|_| !is_replay))?;
            Recovery { journal: JournalState::default(), warnings: Vec::new() }
        }
        Some(earlier) if plan.mode == Mode::Resume && earlier.state == State::Finished => bail!(
            "{} already holds a finished run. Use --overwrite to start again, or --append to add to it",
            path.display()
        ),
        earlier_run => check_existing(plan, &mut *output, earlier_run.as_ref(), &run, letters.as_ref(), check)
            .map_err(|cause| explain_refusal(plan, cause))?,
    };
    let checkpoint = output.repair(journal.checkpoint)?;
    if let Some(earlier) = &earlier_run {
        journal = carry_over(plan, earlier, journal, &mut warnings)?;
        run.started_at = earlier.started_at;
        run.has_shared_updates = earlier.has_shared_updates;
    }
    journal.checkpoint = checkpoint;

    let journal_file = Journal::rewrite(path, &journal)?;
    let encoder = output.encoder();
    let mut earlier = EarlierWork::new(earlier_run, journal, warnings);
    if let Some(letters) = &mut letters {
        earlier.load_letters(letters, plan.mode, &*encoder)?;
    }
    if run.needs_journal {
        earlier.load_unfinished(&journal_file)?;
    }
    match &earlier.run {
        Some(earlier) if is_replay => run.state = earlier.state,
        None if is_replay => run.write(path, State::Finished)?,
        _ => run.write(path, State::Running)?,
    }
    let progress = Progress { output: path.clone(), journal: journal_file, run, is_replay };
    Ok(Store { committer: Committer::new(output, letters, plan.finisher.clone(), Some(progress))?, encoder, earlier })
}

/// Locks the output. Also returns the `.run` file of the run to continue, or `None` if there is nothing to continue.
fn lock_output(plan: &OutputPlan, run: &mut RunFile) -> Result<(Box<dyn Resumable>, Option<RunFile>)> {
    let path = &plan.path;
    ensure!(
        files::folder_of(path).is_dir(),
        "the folder of {} does not exist; create it, or name another with -o",
        path.display()
    );
    // To delete a finished output is to ask for a new run, whatever is left beside it.
    let is_over = || {
        plan.mode == Mode::Resume
            && RunFile::read(path).is_ok_and(|it| it.is_some_and(|it| it.state == State::Finished))
    };
    let has_remains = RunFile::path(path).exists() || plan.format.working_file(path).is_some_and(|it| it.exists());
    if !path.exists() && has_remains && (!is_present(path) || is_over()) {
        // If the old `.run` file outlived the creation of the new output, a crash could make the two look like one run.
        run.write(path, State::Clearing)?;
        let mut output = plan.format.open_file(path, &plan.layout)?;
        output.clear()?;
        return Ok((output, None));
    }
    let mut output = plan.format.open_file(path, &plan.layout)?;
    let takes_updates = plan.finisher.takes_updates_in().is_some();
    let earlier = match RunFile::read(path) {
        earlier if plan.mode != Mode::Overwrite => earlier?,
        earlier => earlier.ok().flatten().filter(|earlier| earlier.has_shared_updates && takes_updates),
    };
    if earlier.as_ref().is_some_and(|earlier| earlier.state == State::Clearing) {
        ensure!(
            plan.mode != Mode::Replay || output.is_empty(),
            "{} was being overwritten when its run stopped; finish that run instead",
            path.display()
        );
        output.clear()?;
        return Ok((output, None));
    }
    Ok((output, earlier))
}

/// Removes the output's old records and dead letters.
fn clear(
    output: &mut dyn Resumable,
    path: &Path,
    run: &mut RunFile,
    letters: Option<&mut DeadLetterFile>,
) -> Result<()> {
    let old_location = RunFile::read(path).ok().flatten().and_then(|old| old.dead_letters);
    if let Some(letters) = letters.as_deref().filter(|_| !RunFile::path(path).exists()) {
        pass_letters_to_renamed(path, letters)?;
    }
    run.write(path, State::Clearing)?;
    output.clear()?;
    let Some(letters) = letters else { return Ok(()) };
    if let Some(mut old) = old_location.and_then(|old| other_letter_file(&old, letters, path)) {
        old.clear()?;
    }
    letters.clear()
}

/// The letters that name a new output may belong to an earlier one, which was renamed with its other files. They get
/// that one's new name, so that they are not removed.
fn pass_letters_to_renamed(path: &Path, letters: &DeadLetterFile) -> Result<()> {
    if DeadLetterFile::new(letters.path(), letters.output_name().into()).load(|_| false)? == 0 {
        return Ok(());
    }
    let neighbours = files::folder_of(path).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let outputs = neighbours.filter(|it| it.extension() == Some("run".as_ref())).map(|it| it.with_extension(""));
    let location = Some(location_of(letters, path));
    let runs = outputs.filter_map(|output| Some((RunFile::read(&output).ok()??, output)));
    let renamed = runs.filter(|(run, output)| run.dead_letters == location && is_present(output));
    let Some((mut run, output)) = renamed.max_by_key(|(run, _)| run.started_at) else { return Ok(()) };
    // The letters may also be those of a later run, whose files were deleted.
    let Ok(Some(journal)) = JournalState::read(&output) else { return Ok(()) };
    let new_owner = DeadLetterFile::new(letters.path(), output_name(&output, letters.path()));
    new_owner.adopt(|letter| letter.output == letters.output_name() && journal.failed.contains(letter.key()))?;
    run.dead_letters = Some(location_of(&new_owner, &output));
    run.write(&output, run.state)
}

fn check_existing(
    plan: &OutputPlan,
    output: &mut dyn Resumable,
    earlier: Option<&RunFile>,
    run: &RunFile,
    letters: Option<&DeadLetterFile>,
    check: Check<'_>,
) -> Result<Recovery> {
    if let Some(earlier) = earlier.filter(|_| !output.is_empty()) {
        earlier.check_same_records(run)?;
    }
    if let (Some(location), Some(letters)) = (earlier.and_then(|earlier| earlier.dead_letters.as_ref()), letters)
        && plan.mode != Mode::Replay
        && let Some(mut old) = other_letter_file(location, letters, &plan.path)
    {
        let name = shell_word(&old.path().to_string_lossy());
        ensure!(old.load(|_| false)? == 0, "its failed URLs are in {name}; add --dlq {name}");
    }
    let recovery = output.recover(JournalState::read(&plan.path)?, earlier.map(|earlier| earlier.state))?;
    // This comes after the recovery, so that a file which scrape did not write is named as such.
    ensure!(
        plan.mode != Mode::Resume || earlier.is_some(),
        "it has records but no .run file, so they may be old; if it was renamed, rename its .run and .journal files \
         too, or add --append to keep its records and fetch what it lacks"
    );
    if let Some(file) = earlier {
        check(&EarlierRun { file, journal: &recovery.journal, output: &plan.path })?;
    }
    Ok(recovery)
}

/// What this run keeps of the `earlier` run's journal.
fn carry_over(
    plan: &OutputPlan,
    earlier: &RunFile,
    mut journal: JournalState,
    warnings: &mut Vec<String>,
) -> Result<JournalState> {
    if plan.mode == Mode::Overwrite {
        plan.finisher.finish(&mut journal.updates(&plan.path))?;
        warnings.push(format!("{} keeps its rows, as its run stopped while --changes took them", plan.path.display()));
    }
    let adds_to_finished = plan.mode == Mode::Append && earlier.state == State::Finished;
    if plan.mode == Mode::Overwrite || (adds_to_finished && plan.finisher.takes_updates_in().is_some()) {
        // This run checks every job again, and adds only what has changed.
        journal = JournalState::with_domains_of(Some(journal));
    }
    for (name, &until) in &earlier.holds {
        journal.domains.insert(name.clone(), SavedDomain::held_until(name.clone(), until));
    }
    Ok(journal)
}

/// Adds advice to a refusal. An I/O error keeps its type, which decides the exit status.
fn explain_refusal(plan: &OutputPlan, cause: anyhow::Error) -> anyhow::Error {
    let name = plan.path.display();
    if cause.is::<io::Error>() {
        cause.context(format!("cannot continue {name}"))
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
    is_other.then(|| DeadLetterFile::new(&path, output_name(output, &path)))
}
