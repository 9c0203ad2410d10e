//! Reading a reply's body within its limits of size and time, and undoing its encoding.

use std::borrow::Cow;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, TRANSFER_ENCODING};
use reqwest::{Response, Version};
use tokio::time::{Instant, sleep_until};

use super::config::RequestConfig;
use super::error::{self, FetchError};
use crate::page::{self, compression};
use crate::policy::class::Class;
use crate::text;

/// A declared length is trusted this far when memory is set aside.
const MOST_RESERVED: u64 = 1 << 20;
/// How much of a failed reply's text is kept. It is cut again, shorter, once secrets are struck from it.
const QUOTED: usize = 2000;
/// A body is not flowing, and may be called back, after this silence or below this many bytes a second.
const STALL: Duration = Duration::from_secs(1);
const TRICKLE: u64 = 1 << 10;

/// A body as it arrives. One that comes in a single piece, as most do, is never copied.
#[derive(Default)]
pub(super) struct Body {
    only: Bytes,
    joined: Vec<u8>,
}

#[derive(PartialEq)]
pub(super) enum Read {
    Whole,
    TooLong,
    Cancelled,
}

impl Body {
    /// Reads until the body ends, passes `most` bytes, or is `withdrawn` at a moment when it is not flowing.
    pub async fn read(
        &mut self,
        response: &mut Response,
        config: &RequestConfig,
        most: u64,
        deadline: Instant,
        withdrawn: impl Future<Output = ()>,
    ) -> Result<Read, FetchError> {
        let (status, length) = (response.status().as_u16(), response.content_length());
        let ends_by_closing = length.is_none()
            && response.version() <= Version::HTTP_11
            && !response.headers().contains_key(TRANSFER_ENCODING);
        let expected = length.unwrap_or_default().min(most).min(MOST_RESERVED) as usize;
        let late = |what: &str, limit: Duration| {
            FetchError::new(Class::Timeout, Some(status), format!("{what} {}", text::duration(limit)))
        };
        let (mut withdrawn, mut was_spared) = (pin!(withdrawn), false);
        let began = Instant::now();
        let mut last_bytes = began;
        while self.len() as u64 <= most {
            let next_bytes = last_bytes + config.timeout;
            let piece = tokio::select! {
                biased;
                piece = response.chunk() => piece,
                // In a block, the timer is made only if there is something to wait for.
                () = async { sleep_until(next_bytes.min(deadline)).await } => {
                    return Err(match next_bytes < deadline {
                        true => late("the body stalled for", config.timeout),
                        false => late("the body was not whole after", config.max_time),
                    });
                }
                () = &mut withdrawn, if !was_spared => {
                    if last_bytes.elapsed() >= STALL || (self.len() as u64) < TRICKLE * began.elapsed().as_secs() {
                        return Ok(Read::Cancelled);
                    }
                    was_spared = true;
                    continue;
                }
            };
            match piece {
                Ok(Some(chunk)) => self.push(chunk, expected),
                Ok(None) => return Ok(Read::Whole),
                Err(error) if ends_by_closing && error::lacks_close_notify(&error) => return Ok(Read::Whole),
                Err(error) => return Err(FetchError::of_body(error, status)),
            }
            last_bytes = Instant::now();
        }
        Ok(Read::TooLong)
    }

    fn push(&mut self, piece: Bytes, expected: usize) {
        if self.len() == 0 {
            self.only = piece;
            return;
        }
        self.joined.reserve(expected.saturating_sub(self.joined.len()));
        self.joined.extend_from_slice(&std::mem::take(&mut self.only));
        self.joined.extend_from_slice(&piece);
    }

    fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    pub fn into_page(self, response: &mut Response) -> Page {
        let body = if self.joined.is_empty() { self.only } else { self.joined.into() };
        Page { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), body }
    }
}

pub struct Page {
    pub status: u16,
    pub headers: HeaderMap,
    /// As it was sent, until [`Page::unpack`].
    pub body: Bytes,
}

impl Page {
    pub fn content_type(&self) -> Option<Cow<'_, str>> {
        self.headers.get_all(CONTENT_TYPE).iter().next_back().map(|value| String::from_utf8_lossy(value.as_bytes()))
    }

    /// Undoes the `Content-Encoding`.
    pub fn unpack(&mut self, most: u64) -> Result<(), FetchError> {
        let codings: Vec<&str> =
            self.headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok()).collect();
        if !codings.is_empty() {
            let body = compression::decompress(std::mem::take(&mut self.body).into(), &codings.join(","), most);
            self.body = body.map(Bytes::from).map_err(|fault| match fault {
                compression::Fault::TooLarge => FetchError::too_large(self.status, most),
                compression::Fault::Undecodable(why) => FetchError::new(Class::Network, Some(self.status), why),
            })?;
        }
        Ok(())
    }

    /// The start of its text, on one line.
    pub fn excerpt(&self) -> Option<String> {
        let text = page::text::decode(&self.body, self.content_type().as_deref(), None).text?;
        let start: String = text.split_whitespace().flat_map(|word| word.chars().chain([' '])).take(QUOTED).collect();
        (!start.is_empty()).then(|| start.trim_end().to_owned())
    }
}
