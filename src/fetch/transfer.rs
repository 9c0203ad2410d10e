//! Receiving a response's body within its limits of size and time.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Version;
use reqwest::header::{HeaderMap, TRANSFER_ENCODING};
use tokio::time::{Instant, sleep_until};

use super::error::{self, FetchError};
use crate::policy::class::Class;
use crate::text;

/// A transfer may be cancelled after this much silence, or if it averages fewer bytes a second than this.
const STALL: Duration = Duration::from_secs(1);
const MIN_RATE: u64 = 1 << 10;

/// Where the bytes of a body go as they arrive.
pub trait BodySink {
    fn push(&mut self, chunk: Bytes) -> impl Future<Output = io::Result<()>> + Send;
}

/// A response whose headers have arrived and whose body has not been read.
pub struct Transfer {
    pub status: u16,
    pub headers: HeaderMap,
    response: reqwest::Response,
    pub(super) limits: TimeLimits,
}

#[derive(Clone, Copy)]
pub(super) struct TimeLimits {
    /// `--timeout`: the longest wait for the next bytes.
    pub silence: Duration,
    /// `--max-time`, and the moment at which it runs out.
    pub max_time: Duration,
    pub deadline: Instant,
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
    pub(super) fn new(mut response: reqwest::Response, limits: TimeLimits) -> Self {
        Self { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), response, limits }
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
        mut cancel: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Interruption> {
        let ends_by_closing = self.content_length().is_none()
            && self.response.version() <= Version::HTTP_11
            && !self.headers.contains_key(TRANSFER_ENCODING);
        let (began, TimeLimits { silence, deadline, .. }) = (Instant::now(), self.limits);
        let (mut last_chunk_at, mut len, mut may_cancel) = (began, 0, true);
        while len <= max_len {
            let silence_ends = last_chunk_at + silence;
            let chunk = tokio::select! {
                biased;
                chunk = self.response.chunk() => chunk,
                // Inside an async block, the timer is only created if the next chunk is not there yet.
                () = async { sleep_until(silence_ends.min(deadline)).await } => {
                    return Err(Interruption::Failed(self.timeout(silence_ends < deadline)));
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
                    len += chunk.len() as u64;
                    sink.push(chunk).await.map_err(Interruption::Storage)?;
                }
                Ok(None) => return Ok(()),
                Err(error) if ends_by_closing && error::lacks_close_notify(&error) => return Ok(()),
                Err(error) => return Err(Interruption::Failed(FetchError::of_body(error, self.status))),
            }
            last_chunk_at = Instant::now();
        }
        Err(Interruption::TooLarge)
    }

    fn timeout(&self, is_silent: bool) -> FetchError {
        let message = if is_silent {
            format!("no more of the body came within --timeout ({})", text::duration(self.limits.silence))
        } else {
            format!("the body was not complete within --max-time ({})", text::duration(self.limits.max_time))
        };
        FetchError::new(Class::Timeout, Some(self.status), message)
    }
}
