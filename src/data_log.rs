//! The data that a page has fetched in the browser, kept for `scrape suggest`.

use std::sync::Mutex;
use std::time::Instant;

use bytes::Bytes;
use url::Url;

use crate::system::lock;

/// Later replies are dropped once the log has this much.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct DataLog(Mutex<Vec<(Instant, Url, Bytes)>>);

impl DataLog {
    /// As with `--capture`, a request that is repeated and gets the same reply counts once.
    pub fn add(&self, asked_at: Instant, url: Url, body: Bytes) {
        let mut replies = lock(&self.0);
        let has_room = replies.iter().map(|(.., body)| body.len()).sum::<usize>() < MAX_BYTES;
        if has_room && replies.iter().all(|other| other.1 != url || other.2 != body) {
            replies.push((asked_at, url, body));
        }
    }

    /// Empties the log, and returns its replies in the order of their requests.
    pub fn take(&self) -> Vec<(Url, Bytes)> {
        let mut replies = std::mem::take(&mut *lock(&self.0));
        replies.sort_by_key(|(asked_at, ..)| *asked_at);
        replies.into_iter().map(|(_, url, body)| (url, body)).collect()
    }
}
