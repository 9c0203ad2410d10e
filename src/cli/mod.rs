//! The command line and the config file.
//!
//! Each flag is declared once, in `flags/`. The command line, the config file and a saved run each give a `Layer` of
//! flags as text. The layers are merged and parsed into a `Config`, which `resolve` turns into a run's `Settings`.

pub mod command_line;
mod config;
mod config_file;
mod flag;
mod flag_errors;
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

use clap::{CommandFactory, Parser, Subcommand};

pub use self::config::Config;
pub use self::layer::Layer;
#[cfg(test)]
pub use self::layer::tests::typed;
pub use self::queue::{QueueCommand, QueueFlags, ServerFlags};
pub use self::saved::SavedConfig;
use crate::report;

pub const EXAMPLES: &str = "\
Examples:
  scrape demo                                   try it on a local shop
  scrape suggest URL                            print the command for a page
  scrape urls.txt                               fetch a list into results.jsonl
  scrape urls.txt --select title=h1 -o out.csv  extract fields into a table
  scrape URL --each .product --select name=h3 --next a.next -o items.xlsx
                                                a row for each item of each page
  scrape URL --table table -o rows.csv          read an HTML table
  scrape URL --render --select title=h1         run the page's JavaScript first
  scrape URL --crawl --markdown -o site.jsonl   read a whole site as Markdown
  scrape files.txt --download files             save each URL as a file
  scrape urls.txt --rate 2/s -H @token.txt      limit the rate, and send headers
  scrape report                                 explain the failed URLs
  scrape --from-dlq failed.jsonl                try the failed URLs again

If a run is interrupted, the same command resumes it. --overwrite starts again.";

pub const STATUSES: &str = "\
Exit status:
  0         every URL succeeded, or no more than --max-failed failed
  1         more URLs failed than that (see failed.jsonl), or no page gave any data
  2         bad usage, an unreadable list, or an output that cannot be continued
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
    #[arg(value_name = "FILE | URL | -")]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub flags: Layer,
}

impl Cli {
    /// The command as `-h` shows it. The examples take the place of the flags, so that it fits one screen.
    pub fn with_short_help() -> clap::Command {
        let command = Self::command();
        let names = Vec::from_iter(command.get_subcommands().map(clap::Command::get_name)).join(", ");
        command.help_template(format!(
            "{{about}}\n\n{{before-help}}{{usage-heading}} {{usage}}\n\n\
             The commands are {names}.\n--help lists every flag.\n"
        ))
    }
}

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Look at one page, print the command that extracts its data, and show the first rows
    #[command(args_override_self = true, mut_args = hide_if_not_for_suggest)]
    Suggest {
        /// A URL, or a page that was saved as .html
        #[arg(value_name = "URL | FILE")]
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
    Report(report::Options),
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
