//! Hands domains over to another worker of a fleet.

use tokio::sync::oneshot;

use super::Run;
use crate::policy::{DomainId, Time};

/// Domains that are leaving, and who is waiting for that.
pub struct Release {
    /// Those that may still have jobs here, in rising order.
    homes: Vec<DomainId>,
    answer: Option<oneshot::Sender<Vec<String>>>,
    /// How many of their jobs were in flight when the waiting ones were last dropped.
    in_flight: Option<usize>,
}

impl Release {
    pub fn new(homes: Vec<DomainId>, answer: oneshot::Sender<Vec<String>>) -> Self {
        Self { homes, answer: Some(answer), in_flight: None }
    }
}

impl Run<'_> {
    /// Drops the waiting jobs of domains that are leaving, again after each of their requests ends.
    pub(super) fn advance_release(&mut self, now: Time) {
        let Some(mut release) = self.release.take() else { return };
        let leaves = |home: &DomainId| release.homes.binary_search(home).is_ok();
        let mut busy: Vec<_> = self.flights.iter().map(|(_, flight)| flight.home()).filter(leaves).collect();
        if release.in_flight != Some(busy.len()) {
            release.in_flight = Some(busy.len());
            self.scheduler.evict(now, &release.homes, |job| {
                let is_leaving = self.trails.get(&job).is_some_and(|trail| leaves(&trail.home));
                if is_leaving {
                    self.trails.remove(&job);
                }
                is_leaving
            });
            busy.sort();
            busy.dedup();
            release.homes = busy;
        }
        // The source must have every dead letter and every change before it gives a domain away.
        if !self.scheduler.has_decided()
            && let Some(answer) = release.answer.take()
        {
            self.pass_on_notices(now);
            let busy = release.homes.iter().map(|&home| self.domains.name(home).to_owned()).collect();
            let (barrier, synced) = oneshot::channel();
            self.writer.when_synced(barrier);
            tokio::spawn(async move { synced.await.map(|()| answer.send(busy)) });
        }
        if release.answer.is_some() || !release.homes.is_empty() {
            self.release = Some(release);
        }
    }
}
