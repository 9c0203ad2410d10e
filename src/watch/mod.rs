//! Watching a run: progress, the summary, the attempt log, alerts and metrics. All listen to one stream of events.

mod alerts;
mod attempt_log;
mod destinations;
mod empty_run;
pub mod event;
mod field_stats;
pub mod limits;
mod metrics;
mod progress;
mod summary;
mod webhook;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;

pub use self::alerts::AlertOptions;
use self::alerts::Alerts;
use self::attempt_log::AttemptLog;
use self::empty_run::EmptyRun;
use self::event::{Event, Listener};
use self::metrics::Metrics;
use self::progress::Progress;
use self::summary::Summary;
pub use self::webhook::AlertFormat;
use crate::console::Console;

pub struct Options {
    pub quiet: bool,
    pub verbose: bool,
    pub attempt_log: Option<PathBuf>,
    pub metrics_addr: Option<SocketAddr>,
    pub alerts: Option<AlertOptions>,
}

pub struct Watch {
    pub console: Console,
    pub summary: Summary,
    pub empty_run: EmptyRun,
    alerts: Option<Alerts>,
    listeners: Vec<Box<dyn Listener>>,
}

impl Watch {
    /// Must be called inside the Tokio runtime. There is no progress bar if the records go to the same terminal.
    pub fn new(options: Options, tls: &rustls::ClientConfig, records_on_terminal: bool) -> Result<Self> {
        let console = Console::new(options.quiet, !records_on_terminal);
        let alerts = options.alerts.map(|alerts| Alerts::new(alerts, tls, console.clone())).transpose()?;
        let mut listeners: Vec<Box<dyn Listener>> = Vec::new();
        if let Some(address) = options.metrics_addr {
            listeners.push(Box::new(Metrics::serve(address)?));
        }
        if let Some(path) = &options.attempt_log {
            listeners.push(Box::new(AttemptLog::new(path, console.clone())));
        }
        if !options.quiet {
            listeners.push(Box::new(Progress::new(console.clone(), options.verbose)));
        }
        Ok(Self { console, summary: Summary::default(), empty_run: EmptyRun::default(), alerts, listeners })
    }

    pub fn emit(&mut self, event: &Event<'_>) {
        self.summary.on_event(event);
        if let Event::Succeeded(page) = event
            && let Some(warning) = self.empty_run.add(page)
        {
            self.console.warn(&warning);
        }
        if let Some(alerts) = &mut self.alerts {
            alerts.on_event(event);
        }
        for listener in &mut self.listeners {
            listener.on_event(event);
        }
    }

    pub fn wants_abort(&self) -> bool {
        self.alerts.as_ref().is_some_and(Alerts::wants_abort)
    }

    /// Flushes the attempt log, clears the progress bar, and waits briefly for alerts that are still being sent.
    pub async fn finish(&mut self) {
        self.listeners.clear();
        self.console.clear_bar();
        if let Some(alerts) = self.alerts.take() {
            alerts.finish().await;
        }
    }
}
