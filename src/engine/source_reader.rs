//! Receives a source's events in batches. Otherwise the run loop would wake for every line of a list.

use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::source::{CHANNEL_CAPACITY, Source, SourceEvent};

/// The time between two batches, unless the channel is full.
const INTERVAL: Duration = Duration::from_millis(1);

pub struct SourceReader {
    events: mpsc::Receiver<SourceEvent>,
    next_batch_at: Instant,
}

impl SourceReader {
    pub fn start(source: &mut dyn Source) -> Self {
        let (sender, events) = mpsc::channel(CHANNEL_CAPACITY);
        source.start(sender);
        Self { events, next_batch_at: Instant::now() }
    }

    /// Waits for the next batch. Cancelling this loses no event.
    pub async fn receive(&mut self, batch: &mut Vec<SourceEvent>) {
        if self.events.capacity() > 0 && Instant::now() < self.next_batch_at {
            sleep_until(self.next_batch_at).await;
        }
        if self.events.recv_many(batch, CHANNEL_CAPACITY).await == 0 {
            batch.push(SourceEvent::End(Err(anyhow!("the input ended unexpectedly"))));
        }
        self.next_batch_at = Instant::now() + INTERVAL;
    }
}
