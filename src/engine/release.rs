//! Giving domains up to another worker of a fleet.

use anyhow::Result;
use tokio::sync::oneshot;

use super::pool::WorkerPool;
use super::queue::JobQueue;
use crate::policy::{DomainId, Time};
use crate::store::writer::Writer;

/// The domains that are being given up, and the source's request for them.
pub struct Release {
    /// Those that may still have jobs in this run, in rising order.
    domains: Vec<DomainId>,
    answer: Option<oneshot::Sender<Vec<String>>>,
    /// How many of their jobs were in flight when the waiting ones were last dropped.
    in_flight: Option<usize>,
}

impl Release {
    pub fn new(queue: &JobQueue, selects: impl Fn(&str) -> bool, answer: oneshot::Sender<Vec<String>>) -> Self {
        let domains = queue.domains.ids().filter(|&id| selects(queue.domains.name(id))).collect();
        Self { domains, answer: Some(answer), in_flight: None }
    }

    pub fn has(&self, domain: DomainId) -> bool {
        self.domains.binary_search(&domain).is_ok()
    }

    pub fn is_done(&self) -> bool {
        self.answer.is_none() && self.domains.is_empty()
    }

    /// Drops the domains' waiting jobs. A request that ends may put its job back, so this is repeated after each.
    pub fn drop_waiting_jobs(&mut self, now: Time, queue: &mut JobQueue, pool: &WorkerPool) -> Result<()> {
        let mut busy: Vec<_> = pool.homes().filter(|home| self.domains.binary_search(home).is_ok()).collect();
        if self.in_flight.replace(busy.len()) != Some(busy.len()) {
            queue.evict(now, &self.domains)?;
            busy.sort();
            busy.dedup();
            self.domains = busy;
        }
        Ok(())
    }

    /// Once everything so far is committed, tells the source which of the domains still have requests in flight.
    pub fn answer(&mut self, queue: &JobQueue, writer: &Writer) {
        let Some(answer) = self.answer.take() else { return };
        let busy = self.domains.iter().map(|&id| queue.domains.name(id).to_owned()).collect();
        let committed = writer.commit_now();
        tokio::spawn(async move { committed.await.map(|()| answer.send(busy)) });
    }
}
