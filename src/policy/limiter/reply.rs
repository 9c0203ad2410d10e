//! What the limiter is told about each request, and the probes that it asks for.

use super::tuning::TUNING;
use crate::policy::class::Class;

/// A kind of failure. A site's limit shows as one kind, and its broken pages often as another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FailureKind {
    pub class: Class,
    pub status: Option<u16>,
}

impl FailureKind {
    /// Whether the site itself names load as the cause.
    pub fn says_too_many(self) -> bool {
        self.class == Class::RateLimited
    }
}

/// What to send as the next probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    /// The next URL that is waiting.
    Waiting,
    /// A waiting URL drawn at random, so that a block of broken pages does not supply every probe.
    Random,
    /// A URL that has failed before.
    Retry,
    /// A page that has worked before.
    Control,
}

/// How one request ended.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub sent: f64,
    pub ended: f64,
    /// `None` if the site dealt with the request, even if it answered with a 404 or the like.
    pub failure: Option<FailureKind>,
    pub probe: Option<Probe>,
    /// The URL had failed before.
    pub is_retry: bool,
    /// The requests in flight when it was sent, itself included.
    pub in_flight: u32,
    pub announced_wait: bool,
    /// The pages that the domain gave between `sent` and `ended`.
    pub pages_meanwhile: u32,
}

impl Reply {
    /// Whether this request timed out while many later ones succeeded quickly. Neither overload nor a limit that is far
    /// exceeded would allow that.
    pub fn is_lone_hang(&self, latency: f64) -> bool {
        self.failure.is_some_and(|kind| kind.class == Class::Timeout || kind.status == Some(504))
            && latency * TUNING.round < self.duration()
            && f64::from(self.pages_meanwhile) >= 2.0 * TUNING.round
    }

    pub fn duration(&self) -> f64 {
        self.ended - self.sent
    }
}

/// The state of the domain when a reply arrives.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// The usual duration of a request that succeeds. It is above zero.
    pub latency: f64,
    /// A page has worked that may be asked for again.
    pub has_control: bool,
    /// How many other URLs are waiting.
    pub waiting: u64,
    /// A URL is waiting that has not failed yet.
    pub has_untried: bool,
    /// No other URL is waiting or in flight, as in pagination, so that a failure holds up everything.
    pub is_chain: bool,
    /// A URL that had failed has succeeded later.
    pub retries_succeed: bool,
    /// Another domain has just failed in the same way, so the two may be behind one limit.
    pub is_contended: bool,
    pub longest_pause: f64,
}
