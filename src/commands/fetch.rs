//! The main job: fetch lists.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use serde::Deserialize;

use super::dry_run;
use super::session::{NextSteps, Session, Setup, USUAL_DLQ, USUAL_OUTPUT, replay_advice};
use crate::cli::flags::output::OutputFlags;
use crate::cli::{Config, Layer, SavedConfig, suggest};
use crate::files;
use crate::input::arguments::{Arguments, STDIN, is_url};
use crate::input::intake::{Intake, candidate};
use crate::run::Source;
use crate::store::format::Kind;
use crate::store::{self, LetterFile, Mode, Prior};
use crate::text::{count, moment, shell_word};

pub fn run(typed_inputs: &[PathBuf], typed: &Layer, config: &Config) -> Result<u8> {
    if let Some(flag) = typed.flags().find(|flag| flag.replay_only) {
        bail!("--{} is for a replay; add --from-dlq {USUAL_DLQ}, or drop it", flag.name);
    }
    let inputs = if typed_inputs.is_empty() { &[STDIN.into()] } else { typed_inputs };
    let usual_output = if inputs.iter().all(|input| is_url(input)) { "-" } else { USUAL_OUTPUT };
    let setup = Setup::new(typed, config.clone(), config.output.output.clone().unwrap_or(usual_output.into()))?;
    let needs_meta_keys = setup.kind() == Kind::Csv;
    let arguments = Arguments::open(inputs, config.list.options(), needs_meta_keys)?;
    if config.input.dry_run {
        let intake = Intake { group_by: config.list.group_by, shard: config.input.shard, ..Intake::default() };
        return dry_run::run(&setup.settings, intake, arguments.rows().map(candidate));
    }
    let dlq = config.output.dlq.clone().unwrap_or(USUAL_DLQ.into());
    if inputs.iter().any(|input| files::is_same(input, &dlq)) && store::holds_records(&dlq) {
        let name = shell_word(&dlq.to_string_lossy());
        bail!("{name} is both --dlq and an input; to fetch its URLs again, run scrape --from-dlq {name}");
    }
    setup.check_files(Some(&dlq), inputs)?;

    let mut session = Session::start(&setup)?;
    let mode = mode(&config.output);
    let letters = LetterFile::new(&dlq, store::output_name(&setup.output, &dlq));
    let (store, prior) = setup.open(mode, arguments.meta_keys.clone(), Some(letters))?;
    announce(&session, &setup, mode, &prior);
    if mode == Mode::Resume {
        warn_of_lost_flags(&session, &prior, &config.given().top);
    }
    let candidates = unless_empty(arguments.rows().map(candidate), mode, &prior);
    let feed = session.intake(&setup, &store, prior).start(Vec::new(), candidates);
    let end = session.run(&setup, store, Source { feed, on_synced: None, on_change: None });

    let has_run_file = !files::is_stream(&setup.output);
    let replay_flags = if has_run_file { suggest::secrets_for_replay(typed) } else { suggest::all_for_replay(typed) };
    let resume = resume_advice(&setup, typed_inputs, typed);
    session.finish(end, &NextSteps { resume, replay: replay_advice(&dlq, &replay_flags) })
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

/// Says what the user may not expect: where the records go, and what is skipped.
fn announce(session: &Session, setup: &Setup, mode: Mode, prior: &Prior) {
    let name = setup.output.display();
    let is_usual_file = setup.config.output.output.is_none() && !files::is_stdout(&setup.output);
    if is_usual_file && crate::system::stdout_is_a_pipe() {
        session.note(&format!("records go to {name}; add -o - to send them down the pipe"));
    }
    if let Some(since) = prior.since.map(moment) {
        let doing = if mode == Mode::Append { "adding to" } else { "resuming" };
        let (succeeded, failed) = (count(prior.succeeded.len()), count(prior.failed.len()));
        session.note(&format!(
            "{doing} {name}, begun {since}: skipping {succeeded} that succeeded and {failed} that failed"
        ));
    }
}

/// A resume takes only its own flags, and half a run without its login would be hard to notice.
fn warn_of_lost_flags(session: &Session, prior: &Prior, flags: &Layer) {
    let Ok(earlier) = SavedConfig::deserialize(&prior.settings) else { return };
    let missing = earlier.missing(flags);
    if !missing.is_empty() {
        session.warn(&format!("the run began with {}, and goes on without", missing.join(", ")));
    }
}

/// The rows, or an error if there are none for a run that is half done. A script that died before its first line must
/// not make an unfinished run look finished.
fn unless_empty<T, I>(mut rows: I, mode: Mode, prior: &Prior) -> impl Iterator<Item = Result<T>> + use<T, I>
where
    I: Iterator<Item = Result<T>>,
{
    let mut needs_a_row = mode == Mode::Resume && !(prior.succeeded.is_empty() && prior.failed.is_empty());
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
