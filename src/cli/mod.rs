//! The command line: flags as typed, the layers that they come in, and the settings that they add up to.

mod config;
pub mod flags;
pub mod inherit;
pub mod layer;
pub mod settings;
pub mod values;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use self::flags::{Flags, ListFlags};
use crate::policy::class::Class;
use crate::report;

pub const EXAMPLES: &str = "\
Examples:
  scrape urls.txt --max-retries-5xx 8 --jitter decorrelated
  some-script | scrape -o -
  scrape products.csv --select title=h1 -o titles.csv
  scrape --from-dlq failed.jsonl";

pub const STATUSES: &str = "\
Exit status:
  0         all of the input is in the output, or all but --max-failed
  1         more than that are dead letters
  2         bad usage, or a list that cannot be read
  3         stopped early; the same command resumes
  130, 143  stopped by SIGINT or SIGTERM; the same command resumes
  141       stdout was closed

A TIME reads as 250ms, 1.5s, 10m or 1h; a bare number is seconds.";

#[derive(Parser, Debug)]
#[command(
    name = "scrape",
    version,
    about = "Fetches lists of URLs from sites that fail, throttle and block, and loses none.",
    long_about = None,
    after_help = EXAMPLES,
    after_long_help = format!("{EXAMPLES}\n\n{STATUSES}"),
    override_usage = "scrape [OPTIONS] [FILE | URL | -]...\n       scrape <COMMAND>",
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    allow_negative_numbers = true,
    disable_help_subcommand = true,
    max_term_width = 100
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Lists (text, CSV, TSV or JSONL), URLs, or - for stdin, which is the default
    #[arg(value_name = "FILE | URL | -", hide_short_help = true)]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Try it on local sites that fail and throttle
    Demo {
        /// A new folder for the files [default: scrape-demo]
        dir: Option<PathBuf>,
    },
    /// Explain a dead-letter file, and say what to do next
    Report(report::Flags),
    /// Share one job among machines, through Redis or Valkey
    #[command(subcommand)]
    Queue(QueueCommand),
    /// Print shell completions
    Completions {
        /// The shell that they are for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

#[derive(Subcommand, Debug)]
pub enum QueueCommand {
    /// Add lists to a job; what it already has is not added again
    Push {
        #[command(flatten)]
        server: ServerFlags,
        /// Lists, URLs, or - for stdin, which is the default
        #[arg(value_name = "FILE | URL | -")]
        inputs: Vec<PathBuf>,
        #[command(flatten)]
        list: ListFlags,
    },
    /// Fetch a share of the job into this worker's own output, with the usual flags
    #[command(args_override_self = true, mut_args = hide_if_not_for_workers)]
    Work {
        #[command(flatten)]
        queue: QueueFlags,
        /// Wait for more when the job is done
        #[arg(long)]
        follow: bool,
        #[command(flatten)]
        flags: Box<Flags>,
    },
    /// Show how far the job is
    Status {
        #[command(flatten)]
        server: ServerFlags,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the job's dead letters as JSONL
    Dlq(ServerFlags),
    /// Put the job's dead letters back in the queue
    Replay {
        #[command(flatten)]
        server: ServerFlags,
        /// Only dead letters with one of these as class or cause
        #[arg(long, value_name = "CLASS", value_delimiter = ',')]
        #[arg(value_parser = values::choice::<Class>())]
        only_class: Vec<Class>,
        /// Only these domains; *.example.com works too
        #[arg(long, value_name = "DOMAIN", value_delimiter = ',', value_parser = values::domain_pattern)]
        only_domain: Vec<String>,
    },
}

#[derive(Args, Debug)]
pub struct QueueFlags {
    /// The server, as redis://[user:password@]host[:port][/db] or rediss://…
    #[arg(
        long,
        value_name = "URL",
        env = "SCRAPE_QUEUE",
        hide_env_values = true,
        default_value = "redis://127.0.0.1:6379"
    )]
    pub queue: String,
    /// The job's name
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub job: String,
}

/// For the commands that lack a run's own --cacert and --insecure.
#[derive(Args, Debug)]
pub struct ServerFlags {
    #[command(flatten)]
    pub queue: QueueFlags,
    /// For rediss://, trust the certificates in this PEM file, beside the system's
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub cacert: Option<PathBuf>,
    /// For rediss://, accept any certificate
    #[arg(long, hide_short_help = true)]
    pub insecure: bool,
}

/// The flags of a run that a worker refuses, and what to do instead.
pub const NOT_FOR_WORKERS: [(&[&str], &str); 5] = [
    (&["input-format", "url-column", "encoding"], "give it to scrape queue push"),
    (&["from-dlq", "only-class", "only-domain", "only-output", "no-inherit"], "use scrape queue replay"),
    (&["dlq"], "the server keeps the dead letters, and scrape queue dlq prints them"),
    (&["shard"], "the queue shares out the domains itself"),
    (&["dry-run"], "run scrape --dry-run on the list"),
];

fn hide_if_not_for_workers(arg: clap::Arg) -> clap::Arg {
    let is_refused = NOT_FOR_WORKERS.iter().any(|(names, _)| arg.get_long().is_some_and(|name| names.contains(&name)));
    arg.hide(is_refused)
}
