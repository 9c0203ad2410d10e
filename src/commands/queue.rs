//! `scrape queue …`: one job, shared through a server.

mod work;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ArgMatches;
use serde_json::json;

use super::exit_status::SUCCESS;
use super::setup::DEFAULT_OUTPUT;
use crate::cli::{Config, QueueCommand, ServerFlags};
use crate::fleet::push;
use crate::fleet::replay::{self, Replayed};
use crate::fleet::server::Server;
use crate::fleet::status::Status;
use crate::input::arguments::{Arguments, STDIN};
use crate::input::list;
use crate::store::dead_letter::Filter;
use crate::text::{count, moment, plural, safe_excerpt};

pub fn run(command: QueueCommand, matches: &ArgMatches) -> Result<u8> {
    match command {
        QueueCommand::Push { server, inputs, list } => push(&server, inputs, &Config::of(list.0)?)?,
        QueueCommand::Work { queue, follow, flags } => {
            let matches = matches.subcommand_matches("queue").and_then(|queue| queue.subcommand_matches("work"));
            return work::run(&queue, follow, &flags, matches.context("no worker's flags")?);
        }
        QueueCommand::Status { server, json: true } => status_as_json(&mut connect(&server)?)?,
        QueueCommand::Status { server, json: false } => status(&mut connect(&server)?)?,
        QueueCommand::Dlq(server) => dlq(&mut connect(&server)?)?,
        QueueCommand::Replay { server, only_class, only_domain, ignore_not_before } => {
            let filter = Filter { classes: only_class, domains: only_domain, ignores_not_before: ignore_not_before };
            replay(&mut connect(&server)?, &filter)?
        }
    }
    Ok(SUCCESS)
}

fn connect(flags: &ServerFlags) -> Result<Server> {
    Server::connect(&flags.queue.queue, &flags.queue.job, flags.cacert.as_deref(), flags.insecure)
}

fn push(flags: &ServerFlags, inputs: Vec<PathBuf>, config: &Config) -> Result<()> {
    ensure!(!inputs.is_empty() || !io::stdin().is_terminal(), "there is nothing to push; name a list, or pipe one in");
    let inputs = if inputs.is_empty() { vec![STDIN.into()] } else { inputs };
    let options = list_options(config)?;
    let group_by = config.list.group_by;
    let mut server = connect(flags)?;
    let pushed = push::push(&mut server, move || Arguments::open(&inputs, options, true), group_by, DEFAULT_OUTPUT)?;
    let known = pushed.offered.saturating_sub(pushed.added + pushed.rejected);
    let mut parts = vec![format!("added {} to job {}", plural(pushed.added, "URL"), server.job)];
    if known > 0 {
        parts.push(format!("it had {} already", count(known)));
    }
    if pushed.rejected > 0 {
        parts.push(format!("recorded {} as failed", plural(pushed.rejected, "invalid line")));
    }
    server.console.note(&parts.join("; "));
    Ok(())
}

/// The placeholder of `--cursor` or `--page-param` stays in each URL, for the workers to fill in.
fn list_options(config: &Config) -> Result<list::Options> {
    let pagination = config.pagination.pagination()?;
    let cursor_names: Vec<String> = pagination.iter().flat_map(|it| it.parameters()).map(String::from).collect();
    for name in &cursor_names {
        ensure!(
            config.list.url.iter().flat_map(|url| url.names()).any(|other| other == name),
            "--url has no {{{{{}}}}}, so give --cursor or --page-param only to scrape queue work",
            safe_excerpt(name)
        );
    }
    Ok(list::Options { cursor_names, ..config.list.options() })
}

fn status_as_json(server: &mut Server) -> Result<()> {
    let Status { description, counts, workers, .. } = Status::of(server)?;
    let workers: Vec<_> = workers.iter().map(|(name, streams)| json!({"name": name, "streams": streams})).collect();
    let status = json!({
        "job": server.job,
        "done": counts.is_done(),
        "pushed": counts.pushed,
        "waiting": counts.waiting(),
        "succeeded": counts.succeeded,
        "failed": counts.failed,
        "pushes_under_way": counts.pushes,
        "group_by": description.group_by,
        "workers": workers,
    });
    Ok(writeln!(io::stdout(), "{status:#}")?)
}

fn status(server: &mut Server) -> Result<()> {
    let Status { counts, workers, .. } = Status::of(server)?;
    let state = if counts.is_done() {
        "is done"
    } else if counts.pushes > 0 {
        "is being pushed"
    } else if workers.is_empty() {
        "has no worker; start one with scrape queue work"
    } else {
        "is running"
    };
    let mut out = io::stdout().lock();
    writeln!(out, "job {} {state}", safe_excerpt(&server.job))?;
    let rows = [
        ("pushed", counts.pushed),
        ("waiting", counts.waiting()),
        ("succeeded", counts.succeeded),
        ("failed", counts.failed),
        ("workers", workers.len() as u64),
    ];
    for (name, number) in rows {
        writeln!(out, "  {name:<9} {:>11}", count(number))?;
    }
    for (name, streams) in workers {
        writeln!(out, "    {}: {}", safe_excerpt(&name), plural(streams, "stream"))?;
    }
    Ok(())
}

fn dlq(server: &mut Server) -> Result<()> {
    let mut letters = Status::of(server)?.letters();
    let mut out = BufWriter::new(io::stdout().lock());
    while let Some(page) = letters.next_page(server)? {
        for (_, line) in page {
            writeln!(out, "{line}")?;
        }
    }
    Ok(out.flush()?)
}

fn replay(server: &mut Server, filter: &Filter) -> Result<()> {
    let Replayed { added, unchosen, invalid, early, last_not_before } = replay::replay(server, filter)?;
    let mut lines = vec![format!("put {} back in job {}", plural(added, "failed URL"), server.job)];
    let until = moment(last_not_before);
    let waiting = format!("whose sites asked for a wait, the last until {until} (see --ignore-not-before)");
    for (left, why) in [(unchosen, "not chosen"), (invalid, "with no valid URL"), (early, &waiting)] {
        if left > 0 {
            lines.push(format!("  left {} {why}", count(left)));
        }
    }
    server.console.note(&lines.join("\n"));
    Ok(())
}
