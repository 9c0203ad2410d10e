//! What the policy needs to know about a failed request.

use std::time::Duration;

use super::class::Class;

#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub class: Class,
    /// `None` if no reply arrived.
    pub status: Option<u16>,
    pub retryable: bool,
    /// The wait that the reply asked for.
    pub announced: Option<Duration>,
    pub blame: Blame,
    /// A download got further than any earlier attempt, so this attempt uses up no retry and no budget credit.
    pub made_progress: bool,
}

impl Failure {
    /// A retryable failure that the site caused.
    pub fn new(class: Class, status: Option<u16>) -> Self {
        Self { class, status, retryable: true, announced: None, blame: Blame::Site, made_progress: false }
    }

    /// What a reply in doubt counts as, until it proves to be the site's real answer.
    pub fn in_doubt() -> Self {
        Self::new(Class::RateLimited, Some(200))
    }
}

/// Who caused a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    Site,
    /// The connection was closed before any byte of a reply, as happens to a stale keep-alive connection.
    Dropped,
    /// The server said that it did not process the request, as a graceful HTTP/2 GOAWAY does.
    Unprocessed,
    Proxy,
    ProxyLogin,
    /// A 407 without the challenge that a proxy must send, so it may come from the site.
    Bare407,
    /// This machine ran out of file descriptors, ports or resolver slots.
    Local,
}
