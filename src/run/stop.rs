//! How a run ends: early, with a grace for requests in flight, or by itself.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Error, anyhow};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Run;
use crate::scheduler::Halt;

use crate::text::{duration, plural};
use crate::watch::event::Event;

/// How long requests in flight get when the run stops early.
const GRACE: Duration = Duration::from_secs(5);
/// How long the output's reader then gets to take the last records, and after that the rest of the one that it is at.
const READER_GRACE: Duration = Duration::from_secs(1);
const LAST_RECORD: Duration = Duration::from_secs(3);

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
        let mut end = self.stopping.take().map_or(End::Finished, |stopping| stopping.why);
        let (finished, has_reader) = (matches!(end, End::Finished), self.writer.has_reader);
        let is_cut_short = matches!(end, End::Signal(_) | End::Stopped(_));
        let deadline = self.around.deadline;
        // A reader that has stopped reading must not keep a stopped run from ending.
        let patience_ends = async {
            tokio::select! {
                () = std::future::ready(()), if is_cut_short => {}
                () = self.around.signals.arrival() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
            sleep(if is_cut_short { READER_GRACE } else { GRACE }).await
        };
        let closed = tokio::select! {
            closed = self.writer.close(finished) => Some(closed),
            () = patience_ends, if has_reader => None,
        };
        if closed.is_none() {
            let _ = timeout(LAST_RECORD, self.writer.cut_off()).await;
            if finished && self.writer.unwritten() > 0 {
                end = self.around.signals.received().map_or_else(End::at_deadline, End::Signal);
            }
        }
        self.around.watch.emit(&Event::Unwritten(self.writer.unwritten()));
        closed.and_then(Result::err).map_or(end, End::from)
    }
}
