//! What the run's pages have shown about the places that their scripts ask, and so how long a page waits for each.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use url::{Position, Url};

/// How long a page waits for an endpoint of another site that has never answered, whose scripts are mostly static files.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
const FIRST_PATIENCE_FOR_DATA: Duration = Duration::from_secs(6);
/// How long it waits for one that a page has just done without.
const SHORT_PATIENCE: Duration = Duration::from_millis(50);
/// After this long, such an endpoint gets another chance.
const UNNEEDED_FOR: Duration = Duration::from_secs(300);
/// What is known is forgotten at this size, and learned again.
const MAX_KNOWN: usize = 10_000;

/// A URL without its query and its digits, which stands for the requests for each page or item.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint(String);

impl Endpoint {
    pub fn of(url: &Url) -> Self {
        let path = url.path().chars().filter(|c| !c.is_ascii_digit()).take(200);
        Self(url[..Position::BeforePath].chars().chain(path).collect())
    }
}

#[derive(Default)]
pub struct Endpoints {
    /// Those that items have come from.
    sources: HashSet<Endpoint>,
    answering: HashSet<Endpoint>,
    /// When a page last had its data without an answer from each of these.
    unneeded: HashMap<Endpoint, Instant>,
}

impl Endpoints {
    pub fn is_source(&self, endpoint: &Endpoint) -> bool {
        self.sources.contains(endpoint)
    }

    pub fn is_unneeded(&self, endpoint: &Endpoint, now: Instant) -> bool {
        self.unneeded.get(endpoint).is_some_and(|&since| now < since + UNNEEDED_FOR)
    }

    /// How long a page waits for a request that it may not need. `timeout` is the value of `--timeout`.
    pub fn patience(&self, endpoint: &Endpoint, is_data: bool, now: Instant, timeout: Duration) -> Duration {
        if self.is_unneeded(endpoint, now) {
            SHORT_PATIENCE
        } else if self.answering.contains(endpoint) {
            timeout
        } else {
            timeout.min(if is_data { FIRST_PATIENCE_FOR_DATA } else { FIRST_PATIENCE })
        }
    }

    pub fn add_source(&mut self, endpoint: Endpoint) {
        self.make_room();
        self.sources.insert(endpoint);
    }

    pub fn on_answer(&mut self, endpoint: &Endpoint) {
        self.make_room();
        self.unneeded.remove(endpoint);
        self.answering.insert(endpoint.clone());
    }

    pub fn on_unneeded(&mut self, endpoint: Endpoint, now: Instant) {
        self.make_room();
        if !self.is_unneeded(&endpoint, now) {
            self.unneeded.insert(endpoint, now);
        }
    }

    fn make_room(&mut self) {
        if self.sources.len() + self.answering.len() + self.unneeded.len() >= MAX_KNOWN {
            *self = Self::default();
        }
    }
}
