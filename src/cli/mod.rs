//! The command line and the config file.
//!
//! Each flag is declared once, in `flags/`. The command line, the config file and a saved run each give a `Layer` of
//! flags as text. The layers are merged and parsed into a `Config`, which `resolve` turns into a run's `Settings`.

mod config;
mod config_file;
mod flag;
pub mod flags;
pub mod habits;
mod layer;
pub mod resolve;
mod saved;
mod statuses;
pub mod suggest;
mod values;

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, Args, FromArgMatches, Parser, Subcommand};

pub use self::config::Config;
use self::config::find_flag;
use self::flags::input::ListFlags;
pub use self::layer::Layer;
pub use self::saved::SavedConfig;
use crate::policy::class::Class;
use crate::report;

pub const EXAMPLES: &str = "\
Examples:
  scrape demo                                          try it on a local shop
  scrape urls.txt                                      fetch a list into results.jsonl
  scrape urls.txt --select title=h1 -o titles.csv      extract fields into a table
  scrape URL --each .product --select name=h3 --next a.next -o items.csv
                                                       one row per item, page after page
  scrape URL --crawl --markdown -o pages.jsonl         a whole site as Markdown
  scrape report                                        explain the failed URLs
  scrape --from-dlq failed.jsonl                       try the failed URLs again

If a run is interrupted, run the same command again to resume it.";

pub const STATUSES: &str = "\
Exit status:
  0         every URL succeeded, or no more than --max-failed failed
  1         more URLs failed than that; they are in failed.jsonl (the dead-letter file)
  2         bad usage, or a list that cannot be read
  3         stopped early; the same command resumes
  130, 143  stopped by SIGINT or SIGTERM; the same command resumes
  141       stdout was closed

Write a TIME as 250ms, 1.5s, 10m or 1h. A number alone means seconds.";

#[derive(Parser, Debug)]
#[command(
    name = "scrape",
    version,
    about = "Scrapes sites that fail, throttle and block, and loses no page.",
    long_about = None,
    before_help = EXAMPLES,
    help_template = "{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}",
    after_help = "These are the most common flags. --help shows all of them.",
    after_long_help = STATUSES,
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
    /// Lists (text, CSV, JSON, a workbook or a sitemap), URLs, or - for stdin, which is the default
    #[arg(value_name = "FILE | URL | -", hide_short_help = true)]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub flags: Layer,
}

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Scrape a local shop that throttles and fails, and show the rows
    Demo {
        /// A new folder for the files [default: scrape-demo]
        dir: Option<PathBuf>,
        /// Only run the shop, so that you can try your own commands on it
        #[arg(long, conflicts_with = "dir")]
        serve: bool,
        /// The port for --serve; 0 picks a free one
        #[arg(long, value_name = "N", default_value = "8321", requires = "serve", conflicts_with = "dir")]
        port: u16,
    },
    /// Explain why URLs failed, and say what to do next
    Report(ReportFlags),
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
        list: PushFlags,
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
        flags: Layer,
    },
    /// Show how far the job is
    Status {
        #[command(flatten)]
        server: ServerFlags,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the job's failed URLs (dead letters) as JSONL
    Dlq(ServerFlags),
    /// Put the job's failed URLs back in the queue
    Replay {
        #[command(flatten)]
        server: ServerFlags,
        /// Only failed URLs with one of these as class or cause
        #[arg(long, value_name = "CLASS", value_delimiter = ',')]
        #[arg(value_parser = class_parser())]
        #[arg(ignore_case = true)]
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

fn class_parser() -> impl TypedValueParser<Value = Class> {
    PossibleValuesParser::new(flag::choices::<Class>()).try_map(|name| name.parse::<Class>())
}

fn hide_if_not_for_workers(arg: clap::Arg) -> clap::Arg {
    let is_refused = find_flag(arg.get_id().as_str()).is_some_and(|flag| flag.not_for_workers.is_some());
    arg.hide(is_refused)
}

/// The flags that `queue push` shares with a run.
#[derive(Debug)]
pub struct PushFlags(pub Layer);

impl Args for PushFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        let names_placeholder = |name: &str| {
            let help = "As the workers have it, if --url has its placeholder {{NAME}}";
            Some(find_flag(name)?.to_arg().help(help).long_help(help))
        };
        command
            .args(ListFlags::declarations().iter().filter_map(|flag| Some(find_flag(&flag.name)?.to_arg())))
            .args(["cursor", "page-param"].into_iter().filter_map(names_placeholder))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for PushFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Layer::from_arg_matches(matches).map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.update_from_arg_matches(matches)
    }
}

#[derive(Args, Debug)]
pub struct ReportFlags {
    /// The file of failed URLs (dead letters), or - for stdin
    #[arg(default_value = "failed.jsonl")]
    file: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page with charts; - prints only the page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The run's attempt log: it makes the findings more reliable, and adds a timeline to the page
    #[arg(long, value_name = "FILE")]
    attempt_log: Option<PathBuf>,
}

impl From<ReportFlags> for report::Options {
    fn from(ReportFlags { file, json, html, attempt_log }: ReportFlags) -> Self {
        Self { file, json, html, attempt_log, secrets_of: SavedConfig::secrets_of }
    }
}
