//! Watching a run: progress, the summary, the attempt log, alerts and metrics. All listen to one stream of events.

mod alerts;
mod attempt_log;
pub mod console;
pub mod event;
mod metrics;
mod progress;
mod summary;

use anyhow::Result;

use self::alerts::Alerts;
use self::attempt_log::AttemptLog;
use self::console::Console;
use self::event::{Event, Listener};
use self::metrics::Metrics;
use self::progress::Progress;
use self::summary::Summary;
use crate::cli::settings::Settings;

pub struct Watch {
    pub console: Console,
    pub summary: Summary,
    alerts: Option<Alerts>,
    listeners: Vec<Box<dyn Listener>>,
}

impl Watch {
    /// Must be called within the runtime. A bar is not drawn among records that go to the same terminal.
    pub fn new(settings: &Settings, records_on_terminal: bool) -> Result<Self> {
        let flags = &settings.flags.watch;
        let may_draw = !records_on_terminal;
        let console = Console::new(flags.quiet, may_draw);
        let alerts = Alerts::new(flags, &settings.network.tls, console.clone())?;
        let mut listeners: Vec<Box<dyn Listener>> = Vec::new();
        if let Some(address) = flags.metrics_addr {
            listeners.push(Box::new(Metrics::serve(address)?));
        }
        if let Some(path) = &flags.attempt_log {
            listeners.push(Box::new(AttemptLog::new(path, console.clone())));
        }
        if !flags.quiet {
            listeners.push(Box::new(Progress::new(console.clone(), flags.verbose)));
        }
        Ok(Self { console, summary: Summary::new(), alerts, listeners })
    }

    pub fn emit(&mut self, event: &Event<'_>) {
        self.summary.on_event(event);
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

    /// Flushes the log, takes the bar down, and gives the hooks of a late alert a moment.
    pub async fn finish(&mut self) {
        self.listeners.clear();
        self.console.clear_bar();
        if let Some(alerts) = self.alerts.take() {
            alerts.finish().await;
        }
    }
}
