//! How a run ends: early, with a grace for requests in flight, or by itself.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Error, anyhow};
use tokio::time::{Instant, timeout};

use super::Run;
use crate::scheduler::Halt;
use crate::store::letter::STDOUT;
use crate::text::{duration, plural};
use crate::watch::event::Event;

/// How long requests in flight get when the run stops early.
const GRACE: Duration = Duration::from_secs(5);
/// How long the reader of stdout then gets to take the last records.
const READER_GRACE: Duration = Duration::from_secs(1);

pub enum End {
    Finished,
    /// With this exit status.
    Signal(u8),
    /// It cannot go on for now, and can be resumed.
    Stopped(Error),
    BadInput(Error),
    StdoutClosed,
}

impl End {
    pub fn at_deadline() -> Self {
        Self::Stopped(anyhow!("the --deadline has passed"))
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        let is_closed = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe);
        if is_closed { Self::StdoutClosed } else { Self::Stopped(error) }
    }
}

pub struct Stopping {
    why: End,
    /// When it stops waiting for requests in flight.
    pub until: Instant,
}

impl Run<'_> {
    /// The first reason stands.
    pub(super) fn stop(&mut self, why: End) {
        if self.stopping.is_some() {
            return;
        }
        if matches!(why, End::Signal(_)) && !self.flights.is_empty() {
            let requests = plural(self.flights.len() as u64, "request");
            let note = format!("stopping after {requests} in flight; a second signal stops at once");
            self.around.watch.emit(&Event::Note(&note));
        }
        self.stopping = Some(Stopping { why, until: Instant::now() + GRACE });
    }

    /// With nowhere to write, requests in flight are not worth waiting for.
    pub(super) fn abandon(&mut self, error: Error) {
        self.stopping = Some(Stopping { why: error.into(), until: Instant::now() });
    }

    pub(super) fn halt(&mut self, halt: Halt) {
        let limit = duration(self.shared.settings.limits.max_offline);
        self.stop(End::Stopped(match halt {
            Halt::Offline => anyhow!("no site has answered for {limit} (--max-offline), so the network seems down"),
            Halt::OutOfResources => anyhow!("this machine has been out of sockets or resolvers for {limit}; lower -c"),
            Halt::ProxiesDead => {
                anyhow!("every proxy has been failing for {limit} (--max-offline); check their addresses")
            }
            Halt::ProxyLogin => anyhow!("every proxy refuses the login; check the user and password"),
        }));
    }

    pub(super) fn is_over(&self, instant: Instant) -> bool {
        match &self.stopping {
            Some(stopping) => self.flights.is_empty() || instant >= stopping.until,
            None => self.input_ended && self.scheduler.is_idle(),
        }
    }

    pub(super) async fn close(mut self) -> End {
        let end = self.stopping.take().map_or(End::Finished, |stopping| stopping.why);
        // A reader that has stopped reading must not keep a stopped run from ending.
        let (is_piped, is_cut_short) = (self.output == STDOUT, matches!(end, End::Signal(_) | End::Stopped(_)));
        let patience = if is_piped && is_cut_short { READER_GRACE } else { Duration::MAX };
        let closing = self.writer.close(matches!(end, End::Finished));
        let closed = tokio::select! {
            closed = timeout(patience, closing) => closed.unwrap_or(Ok(())),
            () = self.around.signals.grace_ends(GRACE), if is_piped => Ok(()),
        };
        let unwritten = self.writer.unwritten();
        self.around.watch.emit(&Event::Unwritten(unwritten));
        match (closed, self.around.signals.received()) {
            (Err(error), _) => error.into(),
            (Ok(()), Some(status)) if unwritten > 0 => End::Signal(status),
            (Ok(()), _) => end,
        }
    }
}
