//! `scrape queue work`: the ordinary run, with the queue as its source.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ArgMatches;
use clap::parser::ValueSource;
use serde_json::json;

use crate::cli::layer::{Layer, Layers};
use crate::cli::{NOT_FOR_WORKERS, QueueFlags, inherit};
use crate::commands::session::{NextSteps, Session, Setup, USUAL_OUTPUT};
use crate::files;
use crate::fleet::keeper;
use crate::fleet::reader::Reader;
use crate::fleet::server::Server;
use crate::fleet::status::{Description, Status};
use crate::job::MetaKeys;
use crate::run::End;
use crate::store::Mode;
use crate::text::{count, plural, shell_word, without_logins};

const LOOK_EVERY: Duration = Duration::from_millis(200);

pub fn run(queue: &QueueFlags, follow: bool, matches: &ArgMatches) -> Result<u8> {
    let typed = Layer::typed(matches)?;
    let layers = Layers::load(&typed)?;
    check_flags(&layers)?;
    let output = layers.top.path("output").unwrap_or(USUAL_OUTPUT.into());
    let setup = Setup::new(&typed, &layers, output)?;
    setup.check_files(None, &[])?;
    let request = &setup.settings.flags.request;
    let mut server = Server::connect(&queue.queue, &queue.job, request.cacert.as_deref(), request.insecure)?;
    let next = next_steps(queue, follow, matches, &typed, &setup)?;

    let mut session = Session::start(&setup)?;
    server.console = session.around.watch.console.clone();
    let description = match wait_for_push(&mut server, &session)? {
        Continue(description) => description,
        Break(end) => return session.finish(end, &next),
    };
    let setup = grouped_as(&description, setup, &typed, &layers)?;
    let end = fetch_share(&mut session, &setup, server, description.columns, follow)?;
    session.finish(end, &next)
}

fn check_flags(layers: &Layers) -> Result<()> {
    for (names, instead) in NOT_FOR_WORKERS {
        if let Some(name) = names.iter().find(|name| layers.top.has(name)) {
            bail!("a worker cannot take --{name}; {instead}");
        }
    }
    Ok(())
}

/// Opens the output, joins the fleet, and runs until the job is done or the worker is stopped.
fn fetch_share(
    session: &mut Session,
    setup: &Setup,
    server: Server,
    columns: Vec<String>,
    follow: bool,
) -> Result<End> {
    let mode = if setup.settings.flags.output.overwrite { Mode::Overwrite } else { Mode::Append };
    // A later push may bring other keys.
    let (store, prior) = setup.open(mode, MetaKeys { known: columns, open: true }, None)?;
    let name = setup.output.display();
    if !prior.succeeded.is_empty() {
        let pages = plural(prior.succeeded.len(), "page");
        session.note(&format!("adding to {name}, whose {pages} will not be fetched again"));
    }
    if prior.damaged > 0 {
        server.console.warn(&format!("{name} has {}; they stay", plural(prior.damaged, "unreadable record")));
    }

    let job = server.job.clone();
    let reader = Reader::new(prior.succeeded, store.format.clone(), session.tally.clone());
    let (source, membership) = keeper::join(server, reader, follow);
    let end = match session.run(setup, store, source) {
        // The source's errors are the server's, and no fault of the command line.
        End::BadInput(error) => End::Stopped(error),
        end => end,
    };
    match (membership.leave(), &end) {
        (Ok(counts), End::Finished) => {
            session.shared_counts = Some(counts);
            let (succeeded, failed) = (count(counts.succeeded), count(counts.failed));
            session.note(&format!("job {job} is done: {succeeded} succeeded, {failed} failed. This worker:"));
        }
        (Err(_), _) => session.note("could not sign off from the queue; this worker's leases will run out instead"),
        (Ok(_), _) => {}
    }
    Ok(end)
}

/// The job's description, or how the worker was stopped before there was one.
fn wait_for_push(server: &mut Server, session: &Session) -> Result<ControlFlow<End, Description>> {
    let mut has_said = false;
    loop {
        if let Some(status) = Status::peek(server)? {
            return Ok(Continue(status.description));
        }
        if !has_said {
            has_said = true;
            session.note(&format!("waiting for the first push to job {} at {}", server.job, server.address));
        }
        std::thread::sleep(LOOK_EVERY);
        if let Some(status) = session.around.signals.received() {
            return Ok(Break(End::Signal(status)));
        }
        if session.around.is_past_deadline() {
            return Ok(Break(End::at_deadline()));
        }
    }
}

/// The push decided what a domain is, and every worker must agree with it.
fn grouped_as(description: &Description, setup: Setup, typed: &Layer, layers: &Layers) -> Result<Setup> {
    if description.grouping()? == setup.settings.flags.list.group_by {
        return Ok(setup);
    }
    let unit = &description.group_by;
    ensure!(!layers.top.has("group-by"), "the job was pushed with --group-by {unit}; drop the worker's own");
    let headers = layers.top.values("header").iter().filter_map(|header| header.strip_prefix('@'));
    let others = ["cookies", "proxy-file", "cacert"].iter().flat_map(|name| layers.top.values(name));
    if let Some(pipe) = headers.chain(others.map(String::as_str)).find(|path| files::is_stream(Path::new(path))) {
        bail!("{pipe} cannot be read again under the job's own settings; add --group-by {unit}");
    }
    let flag: Layer = serde_json::from_value(json!({"group-by": [unit]}))?;
    Setup::new(&flag.over(typed), &Layers { top: flag.over(&layers.top), ..layers.clone() }, setup.output)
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
    let work = setup.command_to_go_on(&work, &[], typed);
    let trust = typed.only(|name| ["cacert", "insecure"].contains(&name));
    let command = |name: &str| inherit::command(&format!("scrape queue {name}{place}"), &[], &trust);
    let (dlq, replay) = (command("dlq"), command("replay"));
    Ok(NextSteps {
        resume: format!("Its jobs stay in the queue. To join again:\n  {work}"),
        replay: format!("To see why: {dlq} | scrape report -\nTo try them again:\n  {replay}\n  {work}"),
    })
}
