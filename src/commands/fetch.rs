//! The default command, which fetches lists and URLs.

mod copied_request;
mod resume;
pub(super) mod saved_pages;

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::file_checks::check_paths;
use super::next_steps::{DeadLetters, NextSteps};
use super::runner::Runner;
use super::setup::{DEFAULT_DLQ, DEFAULT_OUTPUT, Setup};
use super::{credentials, dry_run};
use crate::cli::flags::output::OutputFlags;
use crate::cli::{Config, Layer, command_line};
use crate::files;
use crate::input::arguments::{Arguments, STDIN, is_url};
use crate::input::list;
use crate::source::local::{Candidate, Candidates, LocalOptions, LocalSource};
use crate::store::{self, DeadLetterFile, Mode};
use crate::text::shell_word;

pub fn run(typed_inputs: &[PathBuf], typed: &Layer, config: &Config) -> Result<u8> {
    if let Some(flag) = typed.flags().find(|flag| flag.replay_only) {
        bail!("--{} is for a replay; add --from-dlq {DEFAULT_DLQ}, or drop it", flag.name);
    }
    let copied = config.body.copied_request()?;
    let default_input = [copied.as_ref().map_or(STDIN, |copied| &copied.url).into()];
    let inputs = if typed_inputs.is_empty() { &default_input } else { typed_inputs };
    let default_output = if inputs.iter().all(|input| is_url(input)) { "-" } else { DEFAULT_OUTPUT };
    let mut flags = config.given().all().flat_map(Layer::entries).filter(|_| inputs.contains(&STDIN.into()));
    if let Some((flag, _)) = flags.find(|(flag, value)| flag.reads_stdin(value)) {
        bail!("stdin cannot hold both the list and the value of --{}; name a file for one of them", flag.name);
    }
    let setup = Setup::new(typed, config.clone(), config.output.output.clone().unwrap_or(default_output.into()))?;
    let needs_meta_keys = setup.format().has_header() || setup.settings.has_key() || !config.output.columns.is_empty();
    let (saved_pages, lists) = saved_pages::partition(inputs, &setup.settings)?;
    let saved_pages = saved_pages.into_iter().map(|path| saved_pages::candidate(&path));
    let mut list_options = list_options(&setup);
    if typed_inputs.is_empty() && copied.is_some() {
        // With no list, the braces in a copied body are its own text.
        let request = &setup.settings.usual.recipe.first().request;
        list_options.required_columns.retain(|column| request.names().all(|name| name != column));
    }
    if let Some(copied) = copied.filter(|_| !typed_inputs.is_empty() && list_options.url_template.is_none()) {
        list_options.url_template = copied_request::url_template(&copied, &setup)?;
    }
    let arguments = Arguments::open(&lists, list_options, needs_meta_keys)?;
    setup.check_columns(&arguments.meta_keys)?;
    let options = LocalOptions {
        group_by: config.list.group_by,
        shard: config.input.shard,
        is_pipe: inputs.iter().any(|input| files::is_stream(input)),
        counts_discovered: setup.settings.discovers(),
    };
    let candidates = |arguments: Arguments| -> Candidates {
        Box::new(saved_pages.chain(arguments.rows().map(|row| row.map(Candidate::from))))
    };
    if config.input.dry_run {
        return dry_run::run(&setup.settings, candidates(arguments), options);
    }
    let dlq = config.output.dlq.clone().unwrap_or(DEFAULT_DLQ.into());
    if inputs.iter().any(|input| files::is_same(input, &dlq)) && store::holds_records(&dlq) {
        let name = shell_word(&dlq.to_string_lossy());
        bail!("{name} is both --dlq and an input; to fetch its URLs again, run scrape --from-dlq {name}");
    }
    check_paths(&setup, Some(&dlq), inputs)?;

    let mut runner = Runner::start(&setup)?;
    let mode = mode(&config.output);
    let output_name = store::output_name(&setup.output, &dlq);
    let meta_keys = arguments.meta_keys.clone();
    let mut rows = candidates(arguments.warn_on(runner.context.watch.console.clone()));
    let letters = DeadLetterFile::new(&dlq, output_name.clone());
    let mut store = runner.open(&setup, mode, meta_keys, Some(letters), &mut |earlier| {
        setup.check_same_job(earlier)?;
        credentials::check_resume(&setup, earlier, &mut rows)
    })?;
    warn_if_pipe_gets_nothing(&runner, &setup);
    resume::announce(&runner, &setup, mode, &store.earlier);
    let rows = resume::require_rows(rows, mode, &store.earlier);
    let candidates = Box::new(resume::unfinished_discoveries(&mut store.earlier).chain(rows));
    let filter = runner.filter_for(&mut store);
    let end =
        runner.run(&setup, output_name, store, filter.clone(), &mut LocalSource::new(candidates, filter, options));

    let has_run_file = !files::is_stream(&setup.output);
    let replay_flags =
        if has_run_file { command_line::secrets_for_replay(typed) } else { command_line::all_for_replay(typed) };
    let resume = resume::advice(&setup, typed_inputs, typed);
    Ok(runner.finish(end, &NextSteps { resume, dead_letters: DeadLetters::File { path: dlq, flags: replay_flags } }))
}

/// The list must have a column for each placeholder in the request's body and in `--name`, apart from
/// those that pagination and extraction fill.
fn list_options(setup: &Setup) -> list::Options {
    list::Options {
        required_columns: setup.settings.required_columns().map(String::from).collect(),
        cursor_names: setup.settings.cursor_names().map(String::from).collect(),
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

fn warn_if_pipe_gets_nothing(runner: &Runner, setup: &Setup) {
    let is_default_file = setup.config.output.output.is_none() && !files::is_stdout(&setup.output);
    if is_default_file && crate::system::stdout_is_a_pipe() {
        runner.note(&format!("records go to {}; add -o - to send them down the pipe", setup.output.display()));
    }
}
