//! The commands. Each connects the flags to the modules that do the work.

mod credentials;
mod demo;
mod dry_run;
mod exit_status;
mod fetch;
mod file_checks;
mod man;
mod next_steps;
mod output_name;
mod queue;
mod replay;
mod runner;
mod setup;
mod suggest;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{CommandFactory, FromArgMatches};

use self::exit_status::{BAD_USAGE, STDOUT_CLOSED, STOPPED, SUCCESS};
use crate::cli::{Cli, Command, Config, Layer, SavedConfig, habits};
use crate::console::Console;
use crate::report;

/// Runs the command line, and returns the exit status.
pub fn main() -> u8 {
    dispatch().unwrap_or_else(|error| {
        let status = match error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind) {
            Some(ErrorKind::BrokenPipe) => return STDOUT_CLOSED,
            Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge) => STOPPED,
            _ => BAD_USAGE,
        };
        Console::default().warn(&format!("{error:#}"));
        status
    })
}

fn dispatch() -> Result<u8> {
    let wants_short_help = std::env::args_os().any(|argument| argument == "-h");
    let command = if wants_short_help { Cli::with_short_help() } else { Cli::command() };
    let matches = match command.try_get_matches() {
        Ok(matches) => matches,
        Err(error) => bail!(habits::explain(&error).unwrap_or_else(|| error.exit())),
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.format(&mut Cli::command()).exit());
    match cli.command {
        Some(Command::Suggest { page, like, flags }) => return suggest::run(page, &like, &flags),
        Some(Command::Demo { serve: true, port, .. }) => demo::serve(port)?,
        Some(Command::Demo { dir, .. }) => demo::run(dir)?,
        Some(Command::Report(flags)) => report::run(&flags, SavedConfig::secrets_of, &mut io::stdout().lock())?,
        Some(Command::Queue(command)) => return queue::run(command, &matches),
        Some(Command::Completions { shell }) => {
            // The generator panics on a closed pipe, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "scrape", &mut script);
            io::stdout().write_all(&script)?;
        }
        Some(Command::Man) => man::print(&mut io::stdout().lock())?,
        None => return fetch_or_replay(&cli.inputs, &cli.flags),
    }
    Ok(SUCCESS)
}

fn fetch_or_replay(inputs: &[PathBuf], typed: &Layer) -> Result<u8> {
    let config = Config::load(typed)?;
    if config.replay.from_dlq.is_some() {
        return replay::run(inputs, typed, &config);
    }
    if inputs.is_empty() && config.body.curl.is_none() && io::stdin().is_terminal() {
        let _ = writeln!(io::stderr(), "{}", Cli::with_short_help().render_help());
        Console::default().warn("name a list or a URL, or pipe a list in");
        return Ok(BAD_USAGE);
    }
    fetch::run(inputs, typed, &config)
}
