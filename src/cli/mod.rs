//! The command line and the config file.
//!
//! Each flag is declared once, in `flags/`. The command line, the config file and a saved run each give a `Layer` of
//! flags as text. The layers are merged and parsed into a `Config`, which `resolve` turns into a run's `Settings`.

pub mod command_line;
mod config;
mod config_file;
mod flag;
pub mod flags;
pub mod habits;
mod layer;
mod queue;
mod recipe;
pub mod resolve;
mod saved;
mod statuses;
mod steps;
mod tracking;
mod values;

use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};

pub use self::config::Config;
pub use self::layer::Layer;
#[cfg(test)]
pub use self::layer::tests::typed;
pub use self::queue::{QueueCommand, QueueFlags, ServerFlags};
pub use self::saved::SavedConfig;
use crate::report;

pub const EXAMPLES: &str = "\
Examples:
  scrape demo                                          try it on a local shop
  scrape suggest URL                                   print the command for a page's data
  scrape urls.txt                                      fetch a list into results.jsonl
  scrape urls.txt --select title=h1 -o titles.csv      extract fields into a table
  scrape URL --each .product --select name=h3 --next a.next -o items.csv
                                                       one row per item, page after page
  scrape URL --crawl --markdown -o pages.jsonl         a whole site as Markdown
  scrape files.txt --download files                    save each URL as a file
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

impl Cli {
    /// The command with its flags in one list. `-h` shows so few that headings would take up most of the screen.
    pub fn without_headings() -> clap::Command {
        Self::command().mut_args(|arg| arg.help_heading(None))
    }
}

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Look at one page, print the command that extracts its data, and show the first rows
    #[command(args_override_self = true, mut_args = hide_if_not_for_suggest)]
    Suggest {
        /// A URL, or a page that was saved as .html
        #[arg(value_name = "URL | FILE", required_unless_present_any = ["curl", "config"])]
        page: Option<PathBuf>,
        /// Ask for a field by a value that the page shows, as in price=4.50. Repeatable
        #[arg(long, value_name = "NAME=TEXT")]
        like: Vec<String>,
        #[command(flatten)]
        flags: Layer,
    },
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

fn hide_if_not_for_suggest(arg: clap::Arg) -> clap::Arg {
    let is_refused = flags::find_flag(arg.get_id().as_str()).is_some_and(|flag| !flag.is_for_suggest());
    arg.hide(is_refused)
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
