//! Trouble on this machine: its network is down, or it has run out of sockets. No site or URL is blamed for that.

use std::time::Duration;

use super::job::{Job, JobId};
use crate::policy::outage::{Network, Outage};
use crate::policy::{DomainId, Time};

const SHORTAGE_PAUSE: Duration = Duration::from_millis(200);
/// The longest that a final failure is deferred.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(60);
/// How often a run whose network is in doubt looks for a domain that it may probe.
const PROBE_POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct LocalTrouble {
    max_offline: Duration,
    pub outage: Outage,
    /// While sockets or the like are short: since when, and when the run tries again.
    shortage: Option<(Time, Time)>,
    /// The jobs whose last failure is final, unless the present silence proves to be a local outage.
    deferred: Vec<(DomainId, Job)>,
    deferred_since: Time,
}

impl LocalTrouble {
    pub fn new(max_offline: Duration) -> Self {
        Self { max_offline, ..Self::default() }
    }

    /// While the network is down: when the run stops.
    pub fn halt_at(&self) -> Option<Time> {
        Some(self.outage.down_since()? + self.max_offline)
    }

    /// Pauses the run briefly. Returns whether the shortage has lasted too long to go on.
    pub fn on_shortage(&mut self, now: Time) -> bool {
        let since = self.shortage.map_or(now, |(since, _)| since);
        self.shortage = Some((since, now + SHORTAGE_PAUSE));
        now - since > self.max_offline
    }

    pub fn is_short(&self, now: Time) -> bool {
        self.shortage.is_some_and(|(_, until)| now < until)
    }

    /// Any reply shows that this machine works. If that ends a local outage, returns when the outage began.
    pub fn on_reply(&mut self, now: Time) -> Option<Time> {
        self.shortage = None;
        self.outage.on_reply(now)
    }

    pub fn defer(&mut self, now: Time, domain: DomainId, job: Job) {
        if self.deferred.is_empty() {
            self.deferred_since = now;
        }
        self.deferred.push((domain, job));
    }

    /// Takes the deferred failures, once a reply has ended the silence or nothing more could show it to be local.
    pub fn take_decided(&mut self, now: Time, is_any_in_flight: bool) -> Vec<(DomainId, Job)> {
        let may_learn_more = is_any_in_flight || self.outage.network() != Network::Up;
        let is_undecided = self.outage.undecided_silence().is_some() && may_learn_more;
        if is_undecided && now - self.deferred_since <= LONGEST_DEFERRAL {
            return Vec::new();
        }
        std::mem::take(&mut self.deferred)
    }

    /// Removes and returns the deferred jobs that `leaves` picks.
    pub fn evict(&mut self, mut leaves: impl FnMut(JobId) -> bool) -> Vec<Job> {
        self.deferred.extract_if(.., |(_, job)| leaves(job.id)).map(|(_, job)| job).collect()
    }

    pub fn next_wake(&self, now: Time) -> Option<Time> {
        let times = match self.outage.pauses_run() {
            true => [self.outage.next_round_at(), self.halt_at()],
            false => {
                let is_in_doubt = self.outage.network() == Network::InDoubt;
                [self.shortage.map(|(_, until)| until), is_in_doubt.then(|| now + PROBE_POLL)]
            }
        };
        times.into_iter().flatten().filter(|&at| at > now).min()
    }
}
