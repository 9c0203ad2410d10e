//! Receiving a response's body within its limits of size and time.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Version;
use reqwest::header::{HeaderMap, HeaderValue, TRANSFER_ENCODING};
use tokio::time::{Instant, sleep_until};

use super::error::{self, FetchError};
use crate::policy::class::Class;
use crate::text;

/// A transfer may be cancelled after this much silence.
const STALL: Duration = Duration::from_secs(1);
/// A transfer that receives fewer bytes a second than this is not making progress.
pub const MIN_RATE: u64 = 1 << 10;

/// Completes when the scheduler wants the request's slot for another domain.
pub type Cancel<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send)>;

/// Where the bytes of a body go as they arrive.
pub trait BodySink {
    fn push(&mut self, chunk: Bytes) -> impl Future<Output = io::Result<()>> + Send;
}

/// A response whose headers have arrived and whose body has not been read.
pub struct Transfer {
    pub status: u16,
    pub headers: HeaderMap,
    /// The `Cookie` header of its request.
    pub sent_cookies: Option<HeaderValue>,
    response: reqwest::Response,
    pub limits: TimeLimits,
}

#[derive(Clone, Copy)]
pub struct TimeLimits {
    /// `--timeout`: the longest wait for the next bytes.
    pub silence: Duration,
    /// `--max-time`, and the moment at which it runs out.
    pub max_time: Duration,
    pub deadline: Instant,
    /// A body of known length may go on past the deadline while it arrives at [`MIN_RATE`] or faster.
    pub allows_overtime: bool,
    /// The transfer ends as soon as it falls below [`MIN_RATE`], and may go into overtime whatever its length.
    pub needs_min_rate: bool,
}

/// Tells whether a transfer is still receiving at least [`MIN_RATE`].
struct Progress {
    /// Each byte moves this time on, by as long as a byte takes at that rate.
    lasts_until: Instant,
    /// The furthest that it may be ahead of the present, so that a fast start does not excuse a slow drip later.
    max_lead: Duration,
}

impl Progress {
    fn on_chunk(&mut self, now: Instant, len: usize) {
        let earned = Duration::from_secs_f64(len as f64 / MIN_RATE as f64);
        self.lasts_until = (self.lasts_until.max(now) + earned).min(now + self.max_lead);
    }
}

/// Why a body was not received whole.
pub enum Interruption {
    TooLarge,
    Cancelled,
    Failed(FetchError),
    /// The sink could not store it.
    Storage(io::Error),
}

impl Transfer {
    pub fn new(mut response: reqwest::Response, sent_cookies: Option<HeaderValue>, limits: TimeLimits) -> Self {
        let headers = std::mem::take(response.headers_mut());
        Self { status: response.status().as_u16(), headers, sent_cookies, response, limits }
    }

    /// The body's declared length on the wire.
    pub fn content_length(&self) -> Option<u64> {
        self.response.content_length()
    }

    /// Reads until the body ends or passes `max_len` bytes. `cancel` ends it too, but only if it has stalled.
    pub async fn read_into(
        &mut self,
        sink: &mut impl BodySink,
        max_len: u64,
        mut cancel: Cancel<'_>,
    ) -> Result<(), Interruption> {
        let ends_by_closing = self.content_length().is_none()
            && self.response.version() <= Version::HTTP_11
            && !self.headers.contains_key(TRANSFER_ENCODING);
        let began = Instant::now();
        let TimeLimits { silence, deadline, needs_min_rate, .. } = self.limits;
        let allows_overtime = self.limits.allows_overtime && (needs_min_rate || self.content_length().is_some());
        let mut progress = Progress { lasts_until: began + silence, max_lead: silence };
        let mut last_chunk_at = began;
        let mut len = 0;
        let mut may_cancel = true;
        while len <= max_len {
            let silence_ends = last_chunk_at + silence;
            let deadline = if allows_overtime { deadline.max(progress.lasts_until) } else { deadline };
            let deadline = if needs_min_rate { deadline.min(progress.lasts_until) } else { deadline };
            let chunk = tokio::select! {
                biased;
                chunk = self.response.chunk() => chunk,
                // Inside an async block, the timer is only created if the next chunk is not there yet.
                () = async { sleep_until(silence_ends.min(deadline)).await } => {
                    let is_drip = needs_min_rate && deadline == progress.lasts_until;
                    return Err(Interruption::Failed(self.timeout(silence_ends <= deadline, is_drip)));
                }
                () = &mut cancel, if may_cancel => {
                    if last_chunk_at.elapsed() >= STALL || len < MIN_RATE * began.elapsed().as_secs() {
                        return Err(Interruption::Cancelled);
                    }
                    may_cancel = false;
                    continue;
                }
            };
            match chunk {
                Ok(Some(chunk)) => {
                    let chunk_len = chunk.len();
                    len += chunk_len as u64;
                    sink.push(chunk).await.map_err(Interruption::Storage)?;
                    last_chunk_at = Instant::now();
                    progress.on_chunk(last_chunk_at, chunk_len);
                }
                Ok(None) => return Ok(()),
                Err(error) if ends_by_closing && error::lacks_close_notify(&error) => return Ok(()),
                Err(error) => return Err(Interruption::Failed(FetchError::of_body(error, self.status))),
            }
        }
        Err(Interruption::TooLarge)
    }

    fn timeout(&self, is_silent: bool, is_drip: bool) -> FetchError {
        let message = if is_silent {
            format!("no more of the body came within --timeout ({})", text::duration(self.limits.silence))
        } else if is_drip {
            "the transfer stayed under 1 KiB a second".into()
        } else {
            format!("the body was not complete within --max-time ({})", text::duration(self.limits.max_time))
        };
        FetchError::new(Class::Timeout, Some(self.status), message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After a first megabyte, `len` bytes arrive each second. Returns for how many seconds that counts as progress.
    fn seconds_of_progress(len: usize) -> usize {
        let began = Instant::now();
        let mut progress = Progress { lasts_until: began, max_lead: Duration::from_secs(15) };
        progress.on_chunk(began, 1 << 20);
        let is_in_time = |&now: &Instant| {
            let is_in_time = now <= progress.lasts_until;
            progress.on_chunk(now, len);
            is_in_time
        };
        (1..=1000).map(|second| began + Duration::from_secs(second)).take_while(is_in_time).count()
    }

    #[test]
    fn progress_lasts_only_while_a_kibibyte_a_second_arrives() {
        assert_eq!([1, 512, 1024, 1 << 20].map(seconds_of_progress), [15, 29, 1000, 1000]);
    }
}
