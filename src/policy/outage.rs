//! Tells an outage of this machine's network from outages of the sites.
//!
//! When many domains stop replying at once, pages that worked before are requested again. If none of those probes gets
//! a reply either, the fault is local.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::{DomainId, Time};

/// The network is in doubt when this many domains that were giving pages are silent.
const SILENT_WORKING_DOMAINS: usize = 5;
/// It also is when this many domains of any kind are, because a list of one URL a domain never returns to a domain.
const SILENT_DOMAINS: usize = 50;
const PROBES_PER_ROUND: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Network {
    #[default]
    Up,
    /// The run pauses while the first probes are in flight, but not while there is no domain that may be probed.
    InDoubt,
    Down,
}

/// Names a silence: a stretch of time in which requests failed and nothing replied.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SilenceId(u32);

#[derive(Default)]
pub struct Outage {
    network: Network,
    silence: SilenceId,
    silent_since: Option<Time>,
    silent: Vec<DomainId>,
    silent_working_domains: usize,
    /// The last domains to give a page that may be requested again, newest first.
    working: VecDeque<DomainId>,
    /// The domains still to be probed in this round, and the number of its probes that have not ended.
    to_probe: Vec<DomainId>,
    open_probes: usize,
    next_round_at: Time,
    rounds: u32,
    /// The silences that proved to be local.
    local: Vec<(SilenceId, Range<Time>)>,
}

impl Outage {
    pub fn network(&self) -> Network {
        self.network
    }

    pub fn on_page(&mut self, domain: DomainId) {
        if !self.working.contains(&domain) {
            self.working.truncate(SILENT_WORKING_DOMAINS * 4);
            self.working.push_front(domain);
        }
    }

    /// Whether a test of the network may request this domain's page.
    pub fn may_probe(&self, domain: DomainId) -> bool {
        self.working.contains(&domain) || self.to_probe.contains(&domain)
    }

    /// The present silence, if it may yet prove to be local.
    pub fn undecided_silence(&self) -> Option<SilenceId> {
        (self.silent_since.is_some() && self.working.len() >= SILENT_WORKING_DOMAINS).then_some(self.silence)
    }

    /// Notes a request that got no reply at all.
    pub fn on_silence(&mut self, now: Time, domain: DomainId, was_working: bool) {
        self.silent_since.get_or_insert(now);
        if self.network != Network::Up || self.undecided_silence().is_none() || self.silent.contains(&domain) {
            return;
        }
        self.silent.push(domain);
        self.silent_working_domains += usize::from(was_working);
        if self.silent_working_domains >= SILENT_WORKING_DOMAINS || self.silent.len() >= SILENT_DOMAINS {
            self.network = Network::InDoubt;
            self.next_round_at = now;
            self.rounds = 0;
        }
    }

    /// Notes any reply. If that ends a local outage, returns when the outage began.
    pub fn on_reply(&mut self, now: Time) -> Option<Time> {
        let since = self.silent_since.take()?;
        self.silent.clear();
        self.silent_working_domains = 0;
        self.open_probes -= self.to_probe.drain(..).count();
        let was_local = std::mem::take(&mut self.network) == Network::Down;
        self.local.extend(was_local.then_some((self.silence, since..now)));
        self.silence.0 = self.silence.0.wrapping_add(1);
        was_local.then_some(since)
    }

    pub fn was_local(&self, silence: SilenceId) -> bool {
        self.local.iter().any(|(id, _)| *id == silence)
    }

    /// Whether a request that was sent at this time, and has only now failed, met a local outage that is over.
    pub fn has_ended_since(&self, sent_at: Time) -> bool {
        self.local.last().is_some_and(|(_, outage)| sent_at < outage.end)
    }

    pub fn down_since(&self) -> Option<Time> {
        self.silent_since.filter(|_| self.network == Network::Down)
    }

    pub fn pauses_run(&self) -> bool {
        self.network == Network::Down || self.network == Network::InDoubt && self.open_probes > 0
    }

    /// When the next round of probes is due.
    pub fn next_round_at(&self) -> Option<Time> {
        (self.network != Network::Up && self.open_probes == 0).then_some(self.next_round_at)
    }

    /// The next domain to probe. `may_send` says whether a domain's limits allow a request now.
    pub fn next_probe(
        &mut self,
        now: Time,
        may_send: impl Fn(DomainId) -> bool,
        has_closed_circuit: impl Fn(DomainId) -> bool,
    ) -> Option<DomainId> {
        if self.next_round_at().is_some_and(|at| at <= now) {
            // Domains that have not failed are the better test. Later rounds move on to the others.
            let mut domains = Vec::from(self.working.clone());
            domains.sort_by_key(|domain| self.silent.contains(domain));
            domains.rotate_left(self.rounds as usize * PROBES_PER_ROUND % self.working.len());
            domains.retain(|&domain| may_send(domain));
            // Open circuits are probed only when the outage has opened them all.
            if domains.iter().any(|&domain| has_closed_circuit(domain)) {
                domains.retain(|&domain| has_closed_circuit(domain));
            }
            domains.truncate(PROBES_PER_ROUND);
            self.open_probes = domains.len();
            self.to_probe = domains;
            if self.network == Network::Down {
                self.next_round_at = now + FIRST_PAUSE;
            }
        }
        while let Some(domain) = self.to_probe.pop() {
            if may_send(domain) {
                return Some(domain);
            }
            self.on_probe_ended(now);
        }
        None
    }

    /// If the probe got a reply, call this after [`Self::on_reply`].
    pub fn on_probe_ended(&mut self, now: Time) {
        self.open_probes -= 1;
        if self.open_probes == 0 && self.network != Network::Up {
            self.network = Network::Down;
            self.next_round_at = now + FIRST_PAUSE.mul_f64(1.5f64.powi(self.rounds.min(20) as i32)).min(LONGEST_PAUSE);
            self.rounds += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Five of six working domains fall silent. Returns the domains that are then probed.
    fn in_doubt() -> (Outage, Vec<DomainId>) {
        let mut outage = Outage::default();
        (0..6).for_each(|n| outage.on_page(DomainId(n)));
        for n in [0, 1, 1, 2, 3, 4] {
            assert_eq!(outage.network(), Network::Up);
            outage.on_silence(SECOND, DomainId(n), true);
        }
        assert_eq!(outage.network(), Network::InDoubt);
        let probes = std::iter::from_fn(|| outage.next_probe(SECOND, |_| true, |_| true)).collect();
        (outage, probes)
    }

    #[test]
    fn a_probe_that_gets_a_reply_leaves_the_blame_with_the_sites() {
        let (mut outage, probes) = in_doubt();
        assert!(probes.contains(&DomainId(5)), "the domain that has not failed is the best test");
        let silence = outage.undecided_silence().unwrap();
        assert_eq!(outage.on_reply(SECOND * 2), None);
        assert!(!outage.was_local(silence));
    }

    #[test]
    fn probes_without_a_reply_show_that_the_outage_is_local() {
        let (mut outage, probes) = in_doubt();
        probes.iter().for_each(|_| outage.on_probe_ended(SECOND * 2));
        let silence = outage.undecided_silence().unwrap();
        assert_eq!(outage.down_since(), Some(SECOND));
        assert_eq!(outage.on_reply(SECOND * 9), Some(SECOND));
        assert!(outage.was_local(silence));
        assert!(outage.has_ended_since(SECOND * 8) && !outage.has_ended_since(SECOND * 9));
    }
}
