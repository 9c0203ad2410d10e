//! `--attempt-log`: a JSON line for each attempt, wait, change of a learned limit and circuit change.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::event::{Event, Listener};
use crate::console::Console;
use crate::policy::breaker::Circuit;
use crate::policy::snapshot::ReportedLimit;
use crate::store::log_entry::{LogEntry, LogEvent};

const BATCH_BYTES: usize = 64 << 10;

pub struct AttemptLog {
    path: PathBuf,
    file: Option<File>,
    /// Only whole lines are written, so that the lines of runs that share a log are not mixed up.
    lines: Vec<u8>,
    broken: bool,
    console: Console,
}

impl AttemptLog {
    pub fn new(path: &Path, console: Console) -> Self {
        Self { path: path.into(), file: None, lines: Vec::new(), broken: false, console }
    }

    fn flush(&mut self) {
        if !self.broken
            && let Err(error) = self.write()
        {
            self.console.warn(&format!("cannot write {}: {error}; the run continues without it", self.path.display()));
            self.broken = true;
        }
        self.lines.clear();
    }

    fn write(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(OpenOptions::new().create(true).append(true).open(&self.path)?),
        };
        file.write_all(&self.lines)
    }
}

impl Drop for AttemptLog {
    fn drop(&mut self) {
        if !self.lines.is_empty() {
            self.flush();
        }
    }
}

impl Listener for AttemptLog {
    fn on_event(&mut self, event: &Event<'_>) {
        if let Some(entry) = entry_of(event) {
            serde_json::to_writer(&mut self.lines, &entry).expect("written to memory");
            self.lines.push(b'\n');
        }
        if matches!(event, Event::Tick(_)) || self.lines.len() >= BATCH_BYTES {
            self.flush();
        }
    }
}

fn entry_of(event: &Event<'_>) -> Option<LogEntry> {
    let entry = |event: LogEvent, domain: &str| LogEntry {
        at: crate::clock::now(),
        event,
        domain: Some(domain.into()),
        ..LogEntry::default()
    };
    let millis = |span: Duration| Some(span.as_millis() as u64);
    Some(match *event {
        Event::Attempt(attempt) => LogEntry {
            url: Some(attempt.url.to_string()),
            purpose: Some(attempt.purpose.into()),
            status: attempt.status,
            class: attempt.class,
            proxy: attempt.proxy.map(String::from),
            elapsed_ms: millis(attempt.took),
            ..entry(LogEvent::Attempt, attempt.domain)
        },
        Event::Retry { attempt, class, wait } => LogEntry {
            url: Some(attempt.url.to_string()),
            class: Some(class),
            wait_ms: millis(wait),
            ..entry(LogEvent::Wait, attempt.domain)
        },
        Event::Hold { domain, wait } => LogEntry { wait_ms: millis(wait), ..entry(LogEvent::Wait, domain) },
        Event::Limit { domain, limit: ReportedLimit { limit, refuses_with_200 } } => {
            let status = refuses_with_200.then_some(200);
            LogEntry { status, rate: limit.rate, concurrency: limit.concurrency, ..entry(LogEvent::Pace, domain) }
        }
        Event::Circuit { domain, circuit, now } => {
            let (state, wait_ms) = match circuit {
                Circuit::Closed => ("closed", None),
                Circuit::Open(pause) => ("open", millis(pause.probe_at.saturating_sub(now))),
                Circuit::GivenUp { .. } => ("given_up", None),
            };
            LogEntry { state: Some(state.into()), wait_ms, ..entry(LogEvent::Circuit, domain) }
        }
        Event::Network { up } => LogEntry {
            domain: None,
            state: Some(if up { "up" } else { "down" }.into()),
            ..entry(LogEvent::Network, "")
        },
        _ => return None,
    })
}
