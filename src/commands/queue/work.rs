//! `scrape queue work`: the ordinary run, with the queue as its source.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ArgMatches;
use clap::parser::ValueSource;

use crate::cli::{Config, Layer, QueueFlags, command_line};
use crate::commands::file_checks::check_paths;
use crate::commands::next_steps::{DeadLetters, NextSteps};
use crate::commands::runner::Runner;
use crate::commands::setup::{DEFAULT_OUTPUT, Setup};
use crate::engine::End;
use crate::fleet::server::Server;
use crate::fleet::source::QueueSource;
use crate::fleet::status::{Description, Status};
use crate::input::list;
use crate::job::MetaKeys;
use crate::store::journal::JournalState;
use crate::store::run_file::RunFile;
use crate::store::{self, Mode};
use crate::template::reads_column;
use crate::text::{count, plural, shell_word, without_logins};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub fn run(queue: &QueueFlags, follow: bool, typed: &Layer, matches: &ArgMatches) -> Result<u8> {
    let config = Config::load(typed)?;
    for flag in config.given().all().flat_map(Layer::flags) {
        if let Some(advice) = flag.not_for_workers {
            bail!("a worker cannot take --{}; {advice}", flag.name);
        }
    }
    let output = config.output.output.clone().unwrap_or(DEFAULT_OUTPUT.into());
    let mut setup = Setup::new(typed, config, output)?;
    check_paths(&setup, None, &[])?;
    let request = &setup.config.request;
    let mut server = Server::connect(&queue.queue, &queue.job, request.cacert.as_deref(), request.insecure)?;
    let next = next_steps(queue, follow, matches, typed, &setup)?;

    let mut runner = Runner::start(&setup)?;
    server.console = runner.context.watch.console.clone();
    let description = match wait_for_push(&mut server, &runner)? {
        Continue(description) => description,
        Break(end) => return Ok(runner.finish(end, &next)),
    };
    adopt_grouping(&mut setup, &description)?;
    check_placeholders(&setup, &description.columns)?;
    setup.saved.queue_job = description.created.map(|created| format!("{} {created}", server.job));
    check_overwrite(&setup)?;
    // A later push may bring the column, so this is no error.
    if let Err(error) = setup.check_columns(&MetaKeys { known: description.columns.clone(), open: false }) {
        runner.warn(&error.to_string());
    }
    let end = fetch_share(&mut runner, &setup, server, description.columns, follow)?;
    Ok(runner.finish(end, &next))
}

/// Opens the output, joins the fleet, and runs until the job is done or the worker is stopped.
fn fetch_share(runner: &mut Runner, setup: &Setup, server: Server, columns: Vec<String>, follow: bool) -> Result<End> {
    let mode = if setup.config.output.overwrite { Mode::Overwrite } else { Mode::Append };
    // A later push may bring other keys.
    let mut store = runner.open(setup, mode, MetaKeys { known: columns, open: true }, None, &mut |earlier| {
        setup.check_same_job(earlier)
    })?;
    if store.earlier.succeeded() > 0 {
        let pages = plural(store.earlier.succeeded(), "page");
        runner.note(&format!("adding to {}, whose {pages} will not be recorded again", setup.output.display()));
    }

    let job = server.job.clone();
    let filter = runner.filter_for(&mut store);
    let mut source = QueueSource::new(server, filter.clone(), &setup.settings, follow);
    let end = match runner.run(setup, setup.output.to_string_lossy().into_owned(), store, filter, &mut source) {
        // An error from this source comes from the server, so it is not reported as bad usage.
        End::BadInput(error) => End::Stopped(error),
        end => end,
    };
    match (source.leave(), &end) {
        (Ok(counts), End::Finished) => {
            runner.shared_counts = Some(counts);
            let succeeded = count(counts.succeeded);
            let failed = count(counts.failed);
            runner.note(&format!("job {job} is done: {succeeded} succeeded, {failed} failed. This worker:"));
        }
        (Err(_), _) => {
            runner.note("could not leave the queue cleanly; other workers take over when this worker's leases expire")
        }
        (Ok(_), _) => {}
    }
    Ok(end)
}

/// The job's description, or how the worker was stopped before there was one.
fn wait_for_push(server: &mut Server, runner: &Runner) -> Result<ControlFlow<End, Description>> {
    let mut has_announced_wait = false;
    loop {
        if let Some(status) = Status::peek(server)? {
            return Ok(Continue(status.description));
        }
        if !has_announced_wait {
            has_announced_wait = true;
            runner.note(&format!("waiting for the first push to job {} at {}", server.job, server.address));
        }
        std::thread::sleep(POLL_INTERVAL);
        if let Some(status) = runner.context.signals.received() {
            return Ok(Break(End::Signal(status)));
        }
        if runner.context.deadline.is_some_and(|deadline| tokio::time::Instant::now() >= deadline) {
            return Ok(Break(End::at_deadline()));
        }
    }
}

/// The queue hands out no page twice, so a worker that is started again must not delete its share of the same job.
fn check_overwrite(setup: &Setup) -> Result<()> {
    let Setup { output, config, saved, .. } = setup;
    let Some(job) = saved.queue_job.as_deref().filter(|_| config.output.overwrite) else { return Ok(()) };
    let is_same_job = RunFile::read(output).ok().flatten().is_some_and(|run| run.settings["queue_job"] == job);
    let has_pages = || JournalState::read(output).ok().flatten().is_some_and(|journal| !journal.done.is_empty());
    ensure!(
        !(is_same_job && store::is_present(output) && has_pages()),
        "{} has pages of this job, which would not be fetched again; drop --overwrite, or push to a new --job",
        output.display()
    );
    Ok(())
}

/// Refuses a body that needs a column which no pushed list has. Every job would fail otherwise.
fn check_placeholders(setup: &Setup, columns: &[String]) -> Result<()> {
    let is_column = |name: &str| columns.iter().any(|column| reads_column(name, column));
    match setup.settings.required_columns().find(|name| !is_column(name)) {
        Some(name) => Err(list::unknown_placeholder(name, columns)),
        None => Ok(()),
    }
}

/// The push decided what a domain is, and every worker must agree with it.
fn adopt_grouping(setup: &mut Setup, description: &Description) -> Result<()> {
    let group_by = description.grouping()?;
    if group_by != setup.settings.group_by {
        let has_own = setup.config.given().top.has("group-by");
        ensure!(!has_own, "the job was pushed with --group-by {}; drop the worker's own", description.group_by);
        setup.set_group_by(group_by);
    }
    Ok(())
}

fn next_steps(
    queue: &QueueFlags,
    follow: bool,
    matches: &ArgMatches,
    typed: &Layer,
    setup: &Setup,
) -> Result<NextSteps> {
    let mut place = String::new();
    if matches.value_source("queue") == Some(ValueSource::CommandLine) {
        place += &format!(" --queue {}", shell_word(&without_logins(url::Url::parse(&queue.queue)?.as_str())));
    }
    place += &format!(" --job={}", shell_word(&queue.job));
    let work = format!("scrape queue work{place}{}", if follow { " --follow" } else { "" });
    let work = setup.resume_command(&work, &[], typed);
    let trust = typed.only(|flag| flag.name == "cacert" || flag.name == "insecure");
    let command = |name: &str| command_line::command(&format!("scrape queue {name}{place}"), &[], &trust);
    let dlq = command("dlq");
    let replay = command("replay");
    Ok(NextSteps {
        resume: format!("Its jobs stay in the queue. To join again:\n  {work}"),
        dead_letters: DeadLetters::Queue { dlq, replay, work },
    })
}
