//! `--from-dlq`: fetch dead letters again. Each output that they name gets a separate run, with its own settings.

mod selection;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use self::selection::Selection;
use super::credentials::{self, ReplayedRun};
use super::dry_run;
use super::file_checks::check_paths;
use super::next_steps::{DeadLetters, NextSteps};
use super::runner::Runner;
use super::setup::{DEFAULT_OUTPUT, Setup};
use crate::cli::{Config, Layer, SavedConfig, command_line};
use crate::engine::End;
use crate::files;
use crate::source::QueuedJob;
use crate::source::filter::Skip;
use crate::source::local::LocalSource;
use crate::store::journal::JournalState;
use crate::store::run_file::RunFile;
use crate::store::{self, DeadLetterFile, Mode, OutputFormat, dead_letter};
use crate::text::safe_excerpt;

pub fn run(inputs: &[PathBuf], typed: &Layer, config: &Config) -> Result<u8> {
    let source = config.replay.from_dlq.as_ref().context("--from-dlq needs a file")?;
    ensure!(inputs.is_empty(), "--from-dlq is the input of a replay; drop the list, or run it on its own");
    if let Some(flag) = typed.flags().find(|flag| flag.not_for_replays) {
        bail!("a replay adds its pages to the original output, and cannot take --{}; drop it", flag.name);
    }
    let selection = Selection::read(source, &config.replay)?;
    let dlq = config.output.dlq.as_ref().filter(|dlq| !files::is_same(dlq, source)).unwrap_or(source);
    let runs = OutputRun::all(&selection, source, dlq, typed, config)?;
    runs.iter().try_for_each(|run| selection.check_settings(&run.name, &run.setup.settings))?;
    credentials::check_login_fields(config, runs.iter().map(|run| (run.name.as_str(), &run.setup)))?;
    runs.iter().try_for_each(|run| credentials::check_replay(&run.setup, &selection.outputs[&run.name].sites))?;
    let first = match runs.first() {
        Some(run) => &run.setup,
        // A summary is printed even if there is nothing to send.
        None => &Setup::new(typed, config.clone(), dead_letter::STDOUT.into())?,
    };
    if config.input.dry_run {
        let candidates = selection.candidates(selection.outputs.keys().cloned().collect())?;
        return dry_run::run(&first.settings, Box::new(candidates), first.local_options());
    }
    let only_read = if dlq == source { &[] } else { std::slice::from_ref(source) };
    for run in &runs {
        check_paths(&run.setup, Some(dlq), only_read)?;
    }
    check_shared_outputs(&runs)?;

    let mut runner = Runner::start(first)?;
    runner.skipped.add(Skip::Failed, selection.skipped.total());
    for note in selection.notes(source) {
        runner.note(&note);
    }
    let end = run_all(&mut runner, &runs, &selection, dlq)?;
    Ok(runner.finish(end, &next_steps(dlq, typed)))
}

/// The dead letters of several runs may go to one file, if their records are alike.
fn check_shared_outputs(runs: &[OutputRun]) -> Result<()> {
    let shape = |run: &OutputRun| {
        (run.setup.format(), BTreeSet::from_iter(run.setup.settings.layout(Default::default()).fields))
    };
    let mut first_for: HashMap<&Path, &OutputRun> = HashMap::new();
    for run in runs.iter().filter(|run| !files::is_stream(&run.setup.output)) {
        let first = first_for.entry(&run.setup.output).or_insert(run);
        let one = safe_excerpt(&first.name);
        let other = safe_excerpt(&run.name);
        let output = run.setup.output.display();
        ensure!(
            shape(first) == shape(run),
            "the records of {one} and {other} differ in fields or format, so {output} cannot take both; \
             replay one at a time, with --only-output"
        );
    }
    Ok(())
}

/// Runs one after the other, until one stops early.
fn run_all(runner: &mut Runner, runs: &[OutputRun], selection: &Selection, dlq: &Path) -> Result<End> {
    for run in runs {
        match run_one(runner, run, selection, dlq)? {
            End::Finished => {}
            early => return Ok(early),
        }
    }
    Ok(End::Finished)
}

fn run_one(runner: &mut Runner, run: &OutputRun, selection: &Selection, dlq: &Path) -> Result<End> {
    let OutputRun { name, name_in_dlq, original, setup } = run;
    let letters = DeadLetterFile::new(dlq, name_in_dlq.clone());
    let mut store =
        runner.open(setup, Mode::Replay, selection.outputs[name].meta_keys.clone(), Some(letters), &mut |_| Ok(()))?;
    runner.note(&format!("replaying into {}", files::output_label(&setup.output)));
    if name == dead_letter::STDOUT {
        runner.note("a run to stdout keeps no settings, so only this command's own headers and fields apply");
    }
    // A run that stopped early has the same waits in its journal.
    if selection.filter.ignores_not_before {
        store.earlier.domains.iter_mut().for_each(|domain| domain.snapshot.hold = Duration::ZERO);
    }
    let filter = runner.filter_for(&mut store);
    // A replayed page may link to pages that failed, or that the original output has. Neither is fetched again.
    let failed = std::mem::take(&mut store.earlier.ever_failed);
    filter.reserve(&failed);
    let has_other_journal =
        setup.settings.discovers() && original.is_file() && !files::is_same(original, &setup.output);
    if has_other_journal && let Some(journal) = JournalState::read(original)? {
        filter.reserve(&journal.done);
        filter.reserve(&journal.failed);
        journal.pages.into_iter().for_each(|(start, pages)| *store.earlier.pages.entry(start).or_default() += pages);
    }
    // An interrupted replay may have left discoveries unfinished.
    let unfinished = store.earlier.unfinished.take().into_iter().flatten();
    let unfinished = unfinished.filter(move |job| !job.as_ref().is_ok_and(|job| failed.contains(job.key())));
    let unfinished = unfinished.map(|job| job.map(|job| QueuedJob::from(job).into()));
    let candidates = Box::new(selection.candidates(vec![name.clone()])?.chain(unfinished));
    let mut source = LocalSource::new(candidates, filter.clone(), setup.local_options());
    Ok(runner.run(setup, name_in_dlq.clone(), store, filter, &mut source))
}

fn next_steps(dlq: &Path, typed: &Layer) -> NextSteps {
    let destination = typed.only(|flag| flag.name == "output" || flag.name == "no-inherit");
    let again = destination.over(&command_line::all_for_replay(typed));
    NextSteps {
        resume: format!("To continue:\n  {}", command_line::command("scrape", &[], typed)),
        dead_letters: DeadLetters::File { path: dlq.into(), flags: again },
    }
}

/// The run for the dead letters that name one output.
struct OutputRun {
    /// The output's name in the dead letters that are replayed.
    name: String,
    /// Its name in new dead letters. It differs if they go to a file in another folder.
    name_in_dlq: String,
    /// The path of that output. The pages go elsewhere if it is gone, or if `-o` is given.
    original: PathBuf,
    setup: Setup,
}

impl OutputRun {
    fn all(selection: &Selection, source: &Path, dlq: &Path, typed: &Layer, config: &Config) -> Result<Vec<Self>> {
        let originals =
            selection.outputs.keys().map(|name| Original::find(name, source, config.output.output.as_deref()));
        let originals: Vec<Original<'_>> = originals.collect::<Result<_>>()?;
        let replayed = originals.iter().map(|original| ReplayedRun {
            output: original.name,
            headers: original.saved.iter().flat_map(|(saved, _)| saved.headers(original.folder())).collect(),
            sites: selection.outputs[original.name].sites.values().flatten().collect(),
        });
        let headers = credentials::share_among(&replayed.collect::<Vec<_>>(), &config.request.header)?;
        let new = |(original, headers): (Original<'_>, Vec<String>)| {
            let output = match config.output.output.clone() {
                Some(elsewhere) => elsewhere,
                None if files::is_stream(&original.path) || store::is_present(&original.path) => original.path.clone(),
                None => DEFAULT_OUTPUT.into(),
            };
            let config = original.config_for(config.with("header", headers)?, &output)?;
            let name = original.name.to_owned();
            let name_in_dlq = if dlq == source { name.clone() } else { store::output_name(&original.path, dlq) };
            Ok(Self { name, name_in_dlq, original: original.path, setup: Setup::new(typed, config, output)? })
        };
        originals.into_iter().zip(headers).map(new).collect()
    }
}

/// An output that dead letters name.
struct Original<'a> {
    name: &'a str,
    path: PathBuf,
    /// The settings and the format of its run, if they were saved.
    saved: Option<(SavedConfig, OutputFormat)>,
}

impl<'a> Original<'a> {
    /// `chosen` is the replay's `-o`, which may be the same output under a new name.
    fn find(name: &'a str, dlq: &Path, chosen: Option<&Path>) -> Result<Self> {
        let path = if name == dead_letter::STDOUT || Path::new(name).is_absolute() {
            PathBuf::from(name)
        } else {
            files::relative(&files::folder_of(dlq).join(name), Path::new("."))
        };
        let had_name = |output: &&Path| {
            let run = RunFile::read(output).ok().flatten();
            !RunFile::path(&path).exists() && run.and_then(|run| run.dead_letters).is_some_and(|it| it.output == name)
        };
        let path = chosen.filter(had_name).map_or(path.clone(), PathBuf::from);
        let run = if files::is_stream(&path) { None } else { RunFile::read(&path)? };
        let saved = run.map(|run| serde_json::from_value(run.settings).map(|saved| (saved, run.format))).transpose();
        let saved =
            saved.with_context(|| format!("cannot replay into {}: its .run file is damaged", path.display()))?;
        Ok(Self { name, path, saved })
    }

    fn folder(&self) -> &Path {
        files::folder_of(&self.path)
    }

    /// The config for a replay into `output`: the replay's `own` over the saved settings.
    fn config_for(&self, own: Config, output: &Path) -> Result<Config> {
        let Some((saved, format)) = &self.saved else { return Ok(own) };
        // Another output's own extension says more than the run's format.
        let keeps_format = files::is_same(output, &self.path) || store::format_of(output).is_none();
        let config = saved.for_replay(&own, self.folder(), keeps_format.then_some(*format));
        config.with_context(|| format!("cannot replay into {}", output.display()))
    }
}
