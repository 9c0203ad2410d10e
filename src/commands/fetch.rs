//! The main job: fetch lists.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;

use super::dry_run;
use super::session::{DeadLetters, NextSteps, Session, Setup, USUAL_DLQ, USUAL_OUTPUT};
use crate::cli::flags::output::OutputFlags;
use crate::cli::{Config, Layer, SavedConfig, suggest};
use crate::files;
use crate::input::arguments::{Arguments, STDIN, is_url};
use crate::input::list;
use crate::source::QueuedJob;
use crate::source::local::{Candidate, Candidates, LocalOptions, LocalSource};
use crate::store::format::Layout;
use crate::store::{self, DeadLetterFile, EarlierWork, Mode};
use crate::text::{count, moment, shell_word};

pub fn run(typed_inputs: &[PathBuf], typed: &Layer, config: &Config) -> Result<u8> {
    if let Some(flag) = typed.flags().find(|flag| flag.replay_only) {
        bail!("--{} is for a replay; add --from-dlq {USUAL_DLQ}, or drop it", flag.name);
    }
    let inputs = if typed_inputs.is_empty() { &[STDIN.into()] } else { typed_inputs };
    let usual_output = if inputs.iter().all(|input| is_url(input)) { "-" } else { USUAL_OUTPUT };
    let setup = Setup::new(typed, config.clone(), config.output.output.clone().unwrap_or(usual_output.into()))?;
    let needs_meta_keys = setup.kind().format(&Layout::default()).has_header() || !config.output.columns.is_empty();
    let arguments = Arguments::open(inputs, list_options(&setup), needs_meta_keys)?;
    setup.check_columns(&arguments.meta_keys)?;
    let options = LocalOptions {
        group_by: config.list.group_by,
        shard: config.input.shard,
        is_pipe: inputs.iter().any(|input| files::is_stream(input)),
        counts_discovered: setup.settings.discovers(),
    };
    if config.input.dry_run {
        return dry_run::run(&setup.settings, Box::new(arguments.rows().map(|row| row.map(Candidate::from))), options);
    }
    let dlq = config.output.dlq.clone().unwrap_or(USUAL_DLQ.into());
    if inputs.iter().any(|input| files::is_same(input, &dlq)) && store::holds_records(&dlq) {
        let name = shell_word(&dlq.to_string_lossy());
        bail!("{name} is both --dlq and an input; to fetch its URLs again, run scrape --from-dlq {name}");
    }
    setup.check_files(Some(&dlq), inputs)?;

    let mut session = Session::start(&setup)?;
    let mode = mode(&config.output);
    let output_name = store::output_name(&setup.output, &dlq);
    let mut store = session.open(
        &setup,
        mode,
        arguments.meta_keys.clone(),
        Some(DeadLetterFile::new(&dlq, output_name.clone())),
    )?;
    announce(&session, &setup, mode, &store.earlier);
    if mode == Mode::Resume {
        warn_of_lost_flags(&session, &store.earlier, &config.given().top);
    }
    warn_of_other_requests(&session, &setup, &store.earlier);
    let rows = unless_empty(
        arguments.warn_on(session.context.watch.console.clone()).rows().map(|row| row.map(Candidate::from)),
        mode,
        &store.earlier,
    );
    let candidates = Box::new(unfinished_discoveries(&mut store.earlier).chain(rows));
    let filter = session.filter_for(&mut store);
    let end =
        session.run(&setup, output_name, store, filter.clone(), &mut LocalSource::new(candidates, filter, options));

    let has_run_file = !files::is_stream(&setup.output);
    let replay_flags = if has_run_file { suggest::secrets_for_replay(typed) } else { suggest::all_for_replay(typed) };
    let resume = resume_advice(&setup, typed_inputs, typed);
    session.finish(end, &NextSteps { resume, dead_letters: DeadLetters::File { path: dlq, flags: replay_flags } })
}

/// The list must have a column for each placeholder in the request's body and in `--name`, apart from
/// those that pagination and extraction fill.
fn list_options(setup: &Setup) -> list::Options {
    list::Options {
        required_columns: setup.settings.required_columns().map(String::from).collect(),
        cursor_name: setup.settings.cursor_name().map(String::from),
        ..setup.config.list.options()
    }
}

fn mode(flags: &OutputFlags) -> Mode {
    if flags.overwrite {
        Mode::Overwrite
    } else if flags.append {
        Mode::Append
    } else {
        Mode::Resume
    }
}

/// The jobs that earlier runs discovered and did not finish. Those that failed have used their place under `--max-pages`.
fn unfinished_discoveries(earlier: &mut EarlierWork) -> Candidates {
    let failed = std::mem::take(&mut earlier.ever_failed);
    Box::new(
        earlier
            .unfinished
            .take()
            .into_iter()
            .flatten()
            .map(move |job| job.map(|job| QueuedJob { is_counted: failed.contains(job.key()), ..job.into() }.into())),
    )
}

/// Says what the user may not expect: where the records go, and what is skipped.
fn announce(session: &Session, setup: &Setup, mode: Mode, earlier: &EarlierWork) {
    let name = setup.output.display();
    let is_usual_file = setup.config.output.output.is_none() && !files::is_stdout(&setup.output);
    if is_usual_file && crate::system::stdout_is_a_pipe() {
        session.note(&format!("records go to {name}; add -o - to send them down the pipe"));
    }
    if let Some(since) = earlier.run.as_ref().map(|run| moment(run.started_at)) {
        let doing = if mode == Mode::Append { "adding to" } else { "resuming" };
        let (succeeded, failed) = (count(earlier.succeeded()), count(earlier.failed.len()));
        session.note(&format!(
            "{doing} {name}, begun {since}: skipping {succeeded} that succeeded and {failed} that failed"
        ));
    }
}

/// A resume takes its flags from its own command line. A missing one, such as a login header, would be hard to notice.
fn warn_of_lost_flags(session: &Session, earlier: &EarlierWork, flags: &Layer) {
    let Some(Ok(saved)) = earlier.run.as_ref().map(|run| SavedConfig::deserialize(&run.settings)) else { return };
    let missing = saved.missing(flags);
    if !missing.is_empty() {
        session.warn(&format!("the run began with {}, and goes on without", missing.join(", ")));
    }
}

/// Finished jobs are not requested again, so a wider crawl or another body would silently give too few rows.
fn warn_of_other_requests(session: &Session, setup: &Setup, earlier: &EarlierWork) {
    let Some(Ok(saved)) = earlier.run.as_ref().map(|run| SavedConfig::deserialize(&run.settings)) else { return };
    let changed = saved.changed_requests(&setup.saved);
    if !changed.is_empty() {
        session.warn(&format!(
            "{} changed since the run began, but pages that are done are not requested again; to apply the change to \
             them, add --overwrite or name another output",
            changed.join(", ")
        ));
    }
}

/// The rows, or an error if a half-done run is given none. A script that died before its first line must
/// not make an unfinished run look finished.
fn unless_empty<T, I>(mut rows: I, mode: Mode, earlier: &EarlierWork) -> impl Iterator<Item = Result<T>> + use<T, I>
where
    I: Iterator<Item = Result<T>>,
{
    let mut needs_a_row = mode == Mode::Resume && !(earlier.succeeded() == 0 && earlier.failed.is_empty());
    std::iter::from_fn(move || {
        let row = match rows.next() {
            None if needs_a_row => Some(Err(anyhow!("the input is empty, so there is nothing to resume with"))),
            row => row,
        };
        needs_a_row = false;
        row
    })
}

fn resume_advice(setup: &Setup, typed_inputs: &[PathBuf], typed: &Layer) -> String {
    // The name that `<(…)` gave means nothing to the next command.
    let inputs = match typed_inputs {
        [only] if only.starts_with("/dev/fd") => &[],
        inputs => inputs,
    };
    let again = setup.command_to_go_on("scrape", inputs, typed);
    if files::is_stream(&setup.output) {
        return format!("A stream cannot be resumed, as a file could. To start again:\n  {again}");
    }
    let is_piped = typed_inputs.is_empty() || typed_inputs.iter().any(|input| files::is_stream(input));
    let how = if is_piped { "To resume, send the same input to" } else { "To resume" };
    format!("{how}:\n  {again}")
}
