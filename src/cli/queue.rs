//! The arguments of `scrape queue` and its subcommands.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, Args, FromArgMatches, Subcommand};

use super::flags::find_flag;
use super::flags::input::ListFlags;
use super::layer::Layer;
use super::{flag, values};
use crate::policy::class::Class;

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
        /// Also URLs whose site asked for a wait (not_before) that is not over
        #[arg(long)]
        ignore_not_before: bool,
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
