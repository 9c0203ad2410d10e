//! Takes what the source says in batches, or the loop would be woken for every line of a list.

use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::input::{FEED_AHEAD, Feed};

/// After a batch the source is left alone this long, unless it has run as far ahead as it may.
const REST: Duration = Duration::from_millis(1);

pub struct Inlet {
    feed: mpsc::Receiver<Feed>,
    rests_until: Instant,
}

impl Inlet {
    pub fn new(feed: mpsc::Receiver<Feed>) -> Self {
        Self { feed, rests_until: Instant::now() }
    }

    /// Waits for the next batch. Nothing is lost if this is cancelled.
    pub async fn take(&mut self, batch: &mut Vec<Feed>) {
        if self.feed.capacity() > 0 && Instant::now() < self.rests_until {
            sleep_until(self.rests_until).await;
        }
        if self.feed.recv_many(batch, FEED_AHEAD).await == 0 {
            batch.push(Feed::End(Err(anyhow!("the input broke off"))));
        }
        self.rests_until = Instant::now() + REST;
    }
}
