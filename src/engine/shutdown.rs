//! How a run ends: by itself, or early with a grace period for the requests in flight.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Error, anyhow};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::signals::Signals;
use crate::scheduler::Halt;
use crate::store::writer::Writer;
use crate::text::duration;

/// How long requests in flight get when the run stops early.
pub const GRACE: Duration = Duration::from_secs(5);
/// How long the reader of a pipe then gets to take the last records, and after that to finish the one it has begun.
const READER_GRACE: Duration = Duration::from_secs(1);
const LAST_RECORD_GRACE: Duration = Duration::from_secs(3);

pub enum End {
    Finished,
    /// A signal stopped it. This is the exit status.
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

    pub(super) fn halted(halt: Halt, max_offline: Duration) -> Self {
        let limit = duration(max_offline);
        Self::Stopped(match halt {
            Halt::Offline => anyhow!("no site has answered for {limit} (--max-offline), so the network seems down"),
            Halt::OutOfResources => anyhow!("this machine has been out of sockets or resolvers for {limit}; lower -c"),
            Halt::ProxiesDead => {
                anyhow!("every proxy has been failing for {limit} (--max-offline); check their addresses")
            }
            Halt::ProxyLogin => anyhow!("every proxy refuses the login; check the user and password"),
        })
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        let is_closed = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe);
        if is_closed { Self::StdoutClosed } else { Self::Stopped(error) }
    }
}

/// Writes what is left, and returns how the run ended in the light of that. Without `may_finish`, the run stays open
/// even if its jobs are done, so that the file of `--changes` takes nothing from it.
pub async fn close(
    writer: &mut Writer,
    end: End,
    may_finish: bool,
    signals: &mut Signals,
    deadline: Option<Instant>,
) -> End {
    let finished = matches!(end, End::Finished);
    let may_block = writer.may_block();
    let is_stopped = matches!(end, End::Signal(_) | End::Stopped(_));
    // A reader that has stopped reading must not keep a stopped run from ending.
    let stop_waiting = async {
        tokio::select! {
            () = std::future::ready(()), if is_stopped => {}
            () = signals.arrival() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
        sleep(if is_stopped { READER_GRACE } else { GRACE }).await
    };
    tokio::select! {
        closed = writer.close(finished && may_finish) => return closed.map_or_else(End::from, |()| end),
        () = stop_waiting, if may_block => {}
    };
    let _ = timeout(LAST_RECORD_GRACE, writer.abort()).await;
    if finished && writer.unwritten() > 0 { signals.received().map_or_else(End::at_deadline, End::Signal) } else { end }
}
