//! The flags of a run, as typed. `-h` shows the common ones and `--help` all of them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};
use encoding_rs::Encoding;

use super::values::{self, Cooldown, MaxFailed, Rate};
use crate::input::list;
use crate::job::{GroupBy, Shard};
use crate::policy::backoff::Jitter;
use crate::policy::class::Class;
use crate::store::format;

#[derive(Parser, Debug)]
#[command(about = None, long_about = None)]
pub struct Flags {
    #[command(flatten)]
    pub list: ListFlags,
    #[command(flatten)]
    pub input: InputFlags,
    #[command(flatten)]
    pub output: OutputFlags,
    #[command(flatten)]
    pub replay: ReplayFlags,
    #[command(flatten)]
    pub load: LoadFlags,
    #[command(flatten)]
    pub retry: RetryFlags,
    #[command(flatten)]
    pub breaker: BreakerFlags,
    #[command(flatten)]
    pub request: RequestFlags,
    #[command(flatten)]
    pub extract: ExtractFlags,
    #[command(flatten)]
    pub watch: WatchFlags,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Input")]
pub struct ListFlags {
    /// Read lists in this format instead of detecting it
    #[arg(long, value_name = "FORMAT", ignore_case = true, hide_short_help = true)]
    #[arg(value_parser = values::choice::<list::Format>())]
    pub input_format: Option<list::Format>,
    /// The column or key that holds the URLs
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub url_column: Option<String>,
    /// The lists' encoding, if it is not UTF-8 and they have no BOM, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = values::encoding, hide_short_help = true)]
    pub encoding: Option<&'static Encoding>,
    /// What counts as one domain
    #[arg(long, value_name = "UNIT", default_value = "host", hide_short_help = true)]
    #[arg(value_parser = values::choice::<GroupBy>())]
    pub group_by: GroupBy,
}

impl ListFlags {
    pub fn options(&self) -> list::Options {
        list::Options { format: self.input_format, encoding: self.encoding, url_column: self.url_column.clone() }
    }
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Input")]
pub struct InputFlags {
    /// Take only the domains of shard K out of N, such as 2/8
    #[arg(long, value_name = "K/N", value_parser = values::shard, hide_short_help = true)]
    pub shard: Option<Shard>,
    /// Describe the list and the retry policy; send and write nothing
    #[arg(long, hide_short_help = true)]
    pub dry_run: bool,
    /// Read flags, and settings per domain, from a TOML file
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub config: Option<PathBuf>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Where pages go: .jsonl, .csv, or - for stdout
    ///
    /// Add .gz or .zst to compress. The default is results.jsonl, or stdout when every argument is a URL.
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The output's format, if its extension does not say
    #[arg(long, value_name = "FORMAT", ignore_case = true, hide_short_help = true)]
    #[arg(value_parser = values::choice::<format::Kind>())]
    pub format: Option<format::Kind>,
    /// Where final failures go. The default is failed.jsonl, or in a replay the file replayed
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub dlq: Option<PathBuf>,
    /// Start afresh, dropping the output's records and dead letters
    #[arg(long, conflicts_with = "append", hide_short_help = true)]
    pub overwrite: bool,
    /// Add to the output: skip what it has, and retry the list's dead letters
    #[arg(long, hide_short_help = true)]
    pub append: bool,
    /// Leave the body out of the records
    #[arg(long, conflicts_with_all = ["keep_body", "body_dir"], hide_short_help = true)]
    pub no_body: bool,
    /// Keep the body in records that have fields or a body file
    #[arg(long, hide_short_help = true)]
    pub keep_body: bool,
    /// Store each body's exact bytes in a file in this folder, named by body_path
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    pub body_dir: Option<PathBuf>,
    /// Add the reply's headers to each record
    #[arg(long, hide_short_help = true)]
    pub include_headers: bool,
    /// Exit with status 0 if no more than this many fail, such as 10 or 1%
    #[arg(long, value_name = "N", default_value = "0", value_parser = values::max_failed, hide_short_help = true)]
    pub max_failed: MaxFailed,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct ReplayFlags {
    /// Fetch a dead-letter file's URLs again
    #[arg(long, value_name = "FILE")]
    pub from_dlq: Option<PathBuf>,
    /// Replay only dead letters with one of these as class or cause
    #[arg(long, value_name = "CLASS", value_delimiter = ',', hide_short_help = true)]
    #[arg(value_parser = values::choice::<Class>())]
    pub only_class: Vec<Class>,
    /// Replay only these domains; *.example.com works too
    #[arg(long, value_name = "DOMAIN", value_delimiter = ',', value_parser = values::domain_pattern)]
    #[arg(hide_short_help = true)]
    pub only_domain: Vec<String>,
    /// Replay only the dead letters of this output; repeatable
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub only_output: Vec<PathBuf>,
    /// Replay with only the format and extraction of the run's own settings
    #[arg(long, hide_short_help = true)]
    pub no_inherit: bool,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Load")]
pub struct LoadFlags {
    /// Requests in flight
    #[arg(short, long, value_name = "N", default_value = "64", value_parser = values::workers)]
    pub concurrency: u32,
    /// Requests in flight to one domain
    #[arg(long, value_name = "N", default_value = "8", value_parser = values::workers)]
    pub per_domain: u32,
    /// Ceiling per domain, such as 5/s or 100/m
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    pub rate: Option<Rate>,
    /// Time to resolve and connect
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::positive_duration)]
    #[arg(hide_short_help = true)]
    pub connect_timeout: Duration,
    /// Longest wait for the headers, or for the next bytes
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = values::positive_duration)]
    #[arg(hide_short_help = true)]
    pub timeout: Duration,
    /// Time for one whole attempt
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = values::positive_duration)]
    #[arg(hide_short_help = true)]
    pub max_time: Duration,
    /// Largest body, after decompression
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = values::size, hide_short_help = true)]
    pub max_body_size: u64,
    /// Most redirects to follow for one URL
    #[arg(long, value_name = "N", default_value = "10", hide_short_help = true)]
    pub max_redirects: u16,
    /// Stop the run after this long, resumably, with status 3
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration, hide_short_help = true)]
    pub deadline: Option<Duration>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Retries (N retries are N + 1 attempts)")]
pub struct RetryFlags {
    /// Retries for 5xx, 429 and network errors at once
    ///
    /// A class's own flag wins. Retries are counted per class and URL.
    #[arg(long, value_name = "N")]
    pub max_retries: Option<u32>,
    /// Retries for 5xx [default: 6]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub max_retries_5xx: Option<u32>,
    /// Retries for 429 [default: 8]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub max_retries_429: Option<u32>,
    /// Retries for timeouts and broken connections [default: 6]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub max_retries_network: Option<u32>,
    /// Retries for a name that was not found
    #[arg(long, value_name = "N", default_value = "1", hide_short_help = true)]
    pub max_retries_dns: u32,
    /// Retries for 404, and for a page that fails --require
    #[arg(long, value_name = "N", default_value = "1", hide_short_help = true)]
    pub max_retries_404: u32,
    /// Retries for 403, each with another proxy or User-Agent
    #[arg(long, value_name = "N", default_value = "3", hide_short_help = true)]
    pub max_retries_403: u32,
    /// How retries are spread out in time
    #[arg(long, value_name = "KIND", default_value = "full", hide_short_help = true)]
    #[arg(value_parser = values::choice::<Jitter>())]
    pub jitter: Jitter,
    /// The backoff before the first retry, which doubles from there
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::duration, hide_short_help = true)]
    pub base_delay: Duration,
    /// The same for 429 [default: 5 × --base-delay]
    #[arg(long, value_name = "TIME", value_parser = values::duration, hide_short_help = true)]
    pub base_delay_429: Option<Duration>,
    /// The longest backoff; it does not shorten a Retry-After
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::duration, hide_short_help = true)]
    pub max_delay: Duration,
    /// The longest announced wait to sit out; beyond it the domain's URLs are dead-lettered
    #[arg(long, value_name = "TIME", default_value = "2h", value_parser = values::duration, hide_short_help = true)]
    pub max_retry_after: Duration,
    /// Retries that each success earns
    #[arg(long, value_name = "N", default_value = "0.5", value_parser = values::ratio, hide_short_help = true)]
    pub retry_budget: f64,
    /// Retries allowed without any success
    #[arg(long, value_name = "RATE", default_value = "10/s", value_parser = values::rate, hide_short_help = true)]
    pub retry_floor: Rate,
    /// Record these statuses as pages, such as 404,410
    #[arg(long, value_name = "STATUS", value_delimiter = ',', value_parser = values::status, hide_short_help = true)]
    pub accept_status: Vec<u16>,
    /// Retry these statuses, as server_error or as the class named, such as 409,430=rate_limited
    #[arg(long, value_name = "STATUS", value_delimiter = ',', value_parser = values::retry_status)]
    #[arg(hide_short_help = true)]
    pub retry_status: Vec<(u16, Class)>,
    /// Do not learn a domain's pace from its refusals
    #[arg(long, hide_short_help = true)]
    pub no_adaptive: bool,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Circuit breaker")]
pub struct BreakerFlags {
    /// Open a domain's circuit when more than this share of first attempts fail [default: 30%]
    #[arg(long, value_name = "SHARE", value_parser = values::share, hide_short_help = true)]
    pub breaker_threshold: Option<f64>,
    /// The time over which that share is taken
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = values::positive_duration)]
    #[arg(hide_short_help = true)]
    pub breaker_window: Duration,
    /// The first attempts needed before that share counts
    #[arg(long, value_name = "N", default_value = "20", hide_short_help = true)]
    pub breaker_min_requests: u32,
    /// The pause before each probe, from the first to the longest; one value is a fixed pause
    #[arg(long, value_name = "TIME..TIME", default_value = "1s..10m", value_parser = values::cooldown)]
    #[arg(hide_short_help = true)]
    pub breaker_cooldown: Cooldown,
    /// How long URLs wait on a domain that yields nothing [default: 15m, or 1m if it never replied]
    #[arg(long, value_name = "TIME", value_parser = values::duration, hide_short_help = true)]
    pub max_wait: Option<Duration>,
    /// Stop, resumably, when the network or every proxy has been down this long
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = values::duration, hide_short_help = true)]
    pub max_offline: Duration,
    /// Turn the breaker off
    #[arg(long, hide_short_help = true)]
    pub no_breaker: bool,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Requests")]
pub struct RequestFlags {
    /// Send 'Name: value', or the headers in @FILE
    #[arg(short = 'H', long, value_name = "HEADER")]
    pub header: Vec<String>,
    /// The User-Agent; repeat it to rotate on 403 [default: scrape/VERSION]
    #[arg(short = 'A', long, value_name = "TEXT", hide_short_help = true)]
    pub user_agent: Vec<String>,
    /// Send the cookies in this Netscape cookies.txt file
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub cookies: Option<PathBuf>,
    /// Trust the certificates in this PEM file, beside the system's
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub cacert: Option<PathBuf>,
    /// Accept any certificate
    #[arg(long, hide_short_help = true)]
    pub insecure: bool,
    /// Obey robots.txt and its Crawl-delay
    #[arg(long, hide_short_help = true)]
    pub robots: bool,
    /// Send every request through this http, https, socks5 or socks5h proxy; repeatable
    #[arg(long, value_name = "URL", hide_short_help = true)]
    pub proxy: Vec<String>,
    /// Read proxies, one a line: a URL, host:port or host:port:user:password
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub proxy_file: Option<PathBuf>,
    /// The proxy is a gateway with a new exit for each connection
    #[arg(long, hide_short_help = true)]
    pub rotating_proxy: bool,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Extraction")]
pub struct ExtractFlags {
    /// Record the first match's text, or CSS@attr
    #[arg(long, value_name = "NAME=CSS")]
    pub select: Vec<String>,
    /// Record every match, as a list
    #[arg(long, value_name = "NAME=CSS", hide_short_help = true)]
    pub select_all: Vec<String>,
    /// Record the first match in a JSON reply, or in a page's JSON-LD
    #[arg(long, value_name = "NAME=PATH", hide_short_help = true)]
    pub select_json: Vec<String>,
    /// Fail a page whose field NAME is empty
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub require: Vec<String>,
    /// Treat a page that matches this pattern as a 403; repeatable
    #[arg(long, value_name = "REGEX", hide_short_help = true)]
    pub block_pattern: Vec<String>,
    /// Decode pages in this encoding, whatever they declare
    #[arg(long, value_name = "NAME", value_parser = values::encoding, hide_short_help = true)]
    pub page_encoding: Option<&'static Encoding>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Watching")]
pub struct WatchFlags {
    /// Print only errors
    #[arg(short, long, conflicts_with = "verbose", hide_short_help = true)]
    pub quiet: bool,
    /// Log each retry and circuit change
    #[arg(short, long, hide_short_help = true)]
    pub verbose: bool,
    /// Write the closing summary as JSON
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub summary: Option<PathBuf>,
    /// Append a JSON line for each attempt, wait, pace change and circuit change
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub attempt_log: Option<PathBuf>,
    /// Alert when dead letters arrive this fast, such as 50/1m
    #[arg(long, value_name = "RATE", value_parser = values::rate, hide_short_help = true)]
    pub alert_rate: Option<Rate>,
    /// POST each alert to this URL, as JSON
    #[arg(long, value_name = "URL", hide_short_help = true)]
    pub alert_webhook: Option<String>,
    /// Run this shell command for each alert, with the JSON on its stdin
    #[arg(long, value_name = "COMMAND", hide_short_help = true)]
    pub alert_command: Option<String>,
    /// Stop the run, resumably, at the first alert
    #[arg(long, hide_short_help = true)]
    pub abort_on_alert: bool,
    /// Serve Prometheus metrics at /metrics, such as on 127.0.0.1:9100
    #[arg(long, value_name = "ADDRESS", hide_short_help = true)]
    pub metrics_addr: Option<SocketAddr>,
}
