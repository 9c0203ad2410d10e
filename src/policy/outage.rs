//! Tells our outage from theirs. When many domains fall silent at once, pages that were served before are the test.

use std::collections::VecDeque;
use std::time::Duration;

use super::{DomainId, Time};

/// This many domains that were serving pages, all silent, are suspicious.
const SILENT_SERVERS: usize = 5;
/// So are this many of any kind: a list of one URL a domain never goes back to a domain that served.
const SILENT_DOMAINS: usize = 50;
const WITNESSES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Network {
    #[default]
    Up,
    /// The run is paused while the first probes are out, but not while there is no one whom it may ask.
    InDoubt,
    Down,
}

/// A stretch of time in which requests failed and nothing replied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Silence {
    pub since: Time,
    pub until: Time,
}

#[derive(Default)]
pub struct Outage {
    pub network: Network,
    silent_since: Option<Time>,
    silent: Vec<DomainId>,
    silent_servers: usize,
    /// The last domains to serve a page, newest first.
    servers: VecDeque<DomainId>,
    probes_out: usize,
    next_probes: Time,
    rounds: u32,
    /// The silences that were our own.
    past: Vec<Silence>,
}

impl Outage {
    pub fn served(&mut self, domain: DomainId) {
        if !self.servers.contains(&domain) {
            self.servers.truncate(SILENT_SERVERS * 4);
            self.servers.push_front(domain);
        }
    }

    /// Whether failures of this moment might yet turn out to be our own.
    pub fn is_possible(&self) -> bool {
        self.silent_since.is_some() && self.servers.len() >= SILENT_SERVERS
    }

    /// Notes a request that got no reply at all.
    pub fn unanswered(&mut self, now: Time, domain: DomainId, has_served: bool) {
        self.silent_since.get_or_insert(now);
        if self.network != Network::Up || !self.is_possible() || self.silent.contains(&domain) {
            return;
        }
        self.silent.push(domain);
        self.silent_servers += usize::from(has_served);
        if self.silent_servers >= SILENT_SERVERS || self.silent.len() >= SILENT_DOMAINS {
            self.network = Network::InDoubt;
            self.next_probes = now;
            self.rounds = 0;
        }
    }

    /// Notes any reply, and returns the outage that it ends, if there was one.
    pub fn answered(&mut self, now: Time) -> Option<Silence> {
        let since = self.silent_since.take()?;
        self.silent.clear();
        self.silent_servers = 0;
        let outage = (std::mem::take(&mut self.network) == Network::Down).then_some(Silence { since, until: now });
        self.past.extend(outage);
        outage
    }

    /// Whether a request that was under way from `sent_at` to `failed_at` met one of our outages.
    pub fn excuses(&self, sent_at: Time, failed_at: Time) -> bool {
        self.past.iter().any(|outage| sent_at < outage.until && failed_at >= outage.since)
    }

    pub fn down_since(&self) -> Option<Time> {
        self.silent_since.filter(|_| self.network == Network::Down)
    }

    pub fn pauses_run(&self) -> bool {
        self.network == Network::Down || self.network == Network::InDoubt && self.probes_out > 0
    }

    /// When the next round of probes is due.
    pub fn next_probes(&self) -> Option<Time> {
        (self.network != Network::Up && self.probes_out == 0).then_some(self.next_probes)
    }

    /// Whom to ask in this round, best first. Those that have not failed are the better test, and take turns.
    pub fn witnesses(&mut self) -> impl Iterator<Item = DomainId> + use<> {
        let mut servers = Vec::from(self.servers.clone());
        servers.sort_by_key(|domain| self.silent.contains(domain));
        servers.rotate_left(self.rounds as usize * WITNESSES % self.servers.len());
        servers.into_iter()
    }

    /// Starts a round with as many of the `able` witnesses as it needs.
    pub fn ask(&mut self, now: Time, able: impl Iterator<Item = DomainId>) -> Vec<DomainId> {
        let asked: Vec<DomainId> = able.take(WITNESSES).collect();
        self.probes_out = asked.len();
        if self.network == Network::Down {
            self.next_probes = now + FIRST_PAUSE;
        }
        asked
    }

    /// Call it after [`Self::answered`], if the probe was.
    pub fn probe_ended(&mut self, now: Time) {
        self.probes_out -= 1;
        if self.probes_out == 0 && self.network != Network::Up {
            self.network = Network::Down;
            self.next_probes = now + FIRST_PAUSE.mul_f64(1.5f64.powi(self.rounds.min(20) as i32)).min(LONGEST_PAUSE);
            self.rounds += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn after_five_fell_silent() -> Outage {
        let mut outage = Outage::default();
        (0..6).for_each(|n| outage.served(DomainId(n)));
        for n in [0, 1, 1, 2, 3, 4] {
            assert_eq!(outage.network, Network::Up);
            outage.unanswered(SECOND, DomainId(n), true);
        }
        assert_eq!(outage.network, Network::InDoubt);
        outage
    }

    #[test]
    fn a_probe_that_is_answered_leaves_the_blame_with_the_sites() {
        let mut outage = after_five_fell_silent();
        assert_eq!(outage.witnesses().next(), Some(DomainId(5)));
        assert_eq!(outage.answered(SECOND * 2), None);
        assert!(!outage.excuses(SECOND, SECOND));
    }

    #[test]
    fn silent_probes_excuse_what_failed_meanwhile() {
        let mut outage = after_five_fell_silent();
        let witnesses = outage.witnesses();
        outage.ask(SECOND, witnesses).iter().for_each(|_| outage.probe_ended(SECOND * 2));
        assert_eq!(outage.down_since(), Some(SECOND));
        assert_eq!(outage.answered(SECOND * 9), Some(Silence { since: SECOND, until: SECOND * 9 }));
        assert!(outage.excuses(SECOND * 8, SECOND * 20) && !outage.excuses(SECOND * 9, SECOND * 20));
    }
}
