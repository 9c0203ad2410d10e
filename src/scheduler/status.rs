//! What the scheduler can say about the run's state, for the event loop and the progress line.

use super::Scheduler;
use super::notice::Notice;
use super::permit::Delay;
use crate::policy::{DomainId, Time};

impl Scheduler {
    /// Jobs and prerequisites that are waiting or in flight.
    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }

    /// Whether it has no job, apart from this many that nothing waits for.
    pub fn is_idle(&self, ignored_jobs: u64) -> bool {
        self.unfinished == ignored_jobs && self.decided.is_empty()
    }

    pub fn has_decided(&self) -> bool {
        !self.decided.is_empty()
    }

    pub fn open_circuits(&self) -> u32 {
        self.domains.open_circuits
    }

    /// What holds the run back at this moment. It is `None` if replies are so quick that this machine probably does.
    pub fn bottleneck(&self, now: Time) -> Option<Delay> {
        self.local.halt_at().map(|_| Delay::Offline).or_else(|| self.domains.bottleneck(now, &self.proxies))
    }

    /// Whether so many others come before the domain's next request that its connections are not worth keeping.
    pub fn is_far_back(&self, id: DomainId) -> bool {
        self.domains.is_far_back(id)
    }

    /// When nothing is in flight: which domain is next, why it waits, and until when.
    pub fn delay(&self, now: Time) -> Option<(Option<DomainId>, Delay, Time)> {
        if let Some(halt_at) = self.local.halt_at() {
            return Some((None, Delay::Offline, halt_at));
        }
        let is_waiting = self.domains.pool.in_flight() == 0;
        let (id, delay, until) = is_waiting.then(|| self.domains.shortest_delay(now, &self.proxies))??;
        Some((Some(id), delay, until))
    }

    pub fn pop_notice(&mut self) -> Option<Notice> {
        self.domains.notices.pop_front()
    }
}
