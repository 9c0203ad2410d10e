//! Flags for progress, logs, alerts and metrics.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cli::flag::{Placeholder, choices, flags};
use crate::cli::values::{self, Rate};
use crate::watch::{self, AlertFormat, AlertOptions};

flags! {
    pub struct WatchFlags under "Monitor a run" {
        /// Print only errors
        #[flag(short = 'q', not_inherited, conflicts_with = ["verbose"])]
        quiet: bool = values::switch,

        /// Log each retry, wait and pause
        #[flag(short = 'v', not_inherited)]
        verbose: bool = values::switch,

        /// Write the closing summary as JSON
        #[flag(value = "FILE", path, not_inherited)]
        summary: Option<PathBuf> = values::path,

        /// Append a JSON line for each attempt, wait, rate change and pause
        #[flag(value = "FILE", path, not_inherited)]
        attempt_log: Option<PathBuf> = values::path,

        /// Alert when URLs fail this fast, such as 50/1m
        #[flag(value = "RATE", not_inherited)]
        alert_rate: Option<Rate> = values::rate,

        /// POST each alert to this URL, as JSON
        #[flag(value = "URL", not_inherited, secret = url_placeholder as Placeholder)]
        alert_webhook: Option<String> = values::text,

        /// The webhook's message format [default: discord or teams for their own hosts, else json]
        #[flag(value = "FORMAT", choices = choices::<AlertFormat>(), not_inherited)]
        alert_format: Option<AlertFormat> = values::choice::<AlertFormat>,

        /// Run this shell command for each alert, with the JSON on its stdin
        #[flag(value = "COMMAND", not_inherited, secret = command_placeholder as Placeholder)]
        alert_command: Option<String> = values::text,

        /// Stop the run, resumably, at the first alert
        #[flag(not_inherited)]
        abort_on_alert: bool = values::switch,

        /// Serve Prometheus metrics at /metrics, such as on 127.0.0.1:9100
        #[flag(value = "ADDRESS", not_inherited)]
        metrics_addr: Option<SocketAddr> = values::socket_address,
    }
}

impl WatchFlags {
    pub fn options(&self) -> Result<watch::Options> {
        Ok(watch::Options {
            quiet: self.quiet,
            verbose: self.verbose,
            attempt_log: self.attempt_log.clone(),
            metrics_addr: self.metrics_addr,
            alerts: self.alert_options()?,
        })
    }

    fn alert_options(&self) -> Result<Option<AlertOptions>> {
        ensure!(
            self.alert_format.is_none() || self.alert_webhook.is_some(),
            "--alert-format needs --alert-webhook URL"
        );
        let Some(rate) = self.alert_rate else {
            ensure!(
                self.alert_webhook.is_none() && self.alert_command.is_none() && !self.abort_on_alert,
                "--alert-webhook, --alert-command and --abort-on-alert need a rate, such as --alert-rate 50/1m"
            );
            return Ok(None);
        };
        ensure!(rate.count <= 1e6, "--alert-rate counts up to 1000000 failed URLs; give a shorter period");
        Ok(Some(AlertOptions {
            count: rate.count.ceil() as usize,
            period: rate.period,
            webhook: self.alert_webhook.clone(),
            format: self.alert_format,
            command: self.alert_command.clone(),
            abort: self.abort_on_alert,
        }))
    }
}

/// Anyone who knows a webhook's URL can post to it.
fn url_placeholder(_: &str) -> Option<String> {
    Some("<URL>".into())
}

/// A command may have a token among its arguments.
fn command_placeholder(_: &str) -> Option<String> {
    Some("<COMMAND>".into())
}
