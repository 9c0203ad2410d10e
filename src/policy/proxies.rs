//! Which proxy a request takes. A proxy that fails is paused for all domains. One that a domain refuses is avoided
//! for that domain.
//!
//! Avoiding is a preference, not a ban. Otherwise a few forbidden pages would rule out every proxy, and stop a site
//! that accepts all of them.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use super::{DomainId, Time};

const PAUSE_AFTER_FAILURE: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(60);
const AVOID_AFTER_REFUSAL: Range<Duration> = Duration::from_secs(30)..Duration::from_secs(1800);
/// How often a domain looks again while the only proxy left is being tried by another request.
const TEST_POLL: Duration = Duration::from_millis(200);
/// A reply that came through a proxy this recently shows that the proxy works.
const RECENTLY: Duration = Duration::from_secs(60);
/// If this many domains in a row give no reply through a proxy, the proxy is at fault.
const SILENT_DOMAINS: usize = 3;

/// The proxies that a domain may use, by their place in the run's list. Empty means direct.
pub type Choice = Range<u32>;

/// The proxies that a job has failed through. To stay small, proxies whose places are 32 apart share a bit, which at
/// worst makes a retry pass over a proxy that it could have used.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tried(u32);

impl Tried {
    pub fn with(self, proxy: u32) -> Self {
        Self(self.0 | 1 << (proxy % u32::BITS))
    }

    fn contains(self, proxy: u32) -> bool {
        self.with(proxy) == self
    }
}

/// A pause that doubles with each failure in a row.
#[derive(Clone, Copy, Default)]
struct Cooldown {
    since: Time,
    until: Time,
    failures: u32,
}

impl Cooldown {
    /// Starts the next pause and returns its length. Requests that were in flight when a pause began do not count again.
    fn start(&mut self, now: Time, sent_at: Time, lengths: Range<Duration>) -> Option<Duration> {
        if self.failures > 0 && sent_at < self.since {
            return None;
        }
        let length = (lengths.start * 2u32.pow(self.failures.min(16))).min(lengths.end);
        *self = Self { since: now, until: now + length, failures: self.failures + 1 };
        Some(length)
    }
}

#[derive(Clone, Default)]
struct Health {
    cooldown: Cooldown,
    /// It is back from its pause, and one request is finding out whether it works.
    is_being_tested: bool,
    dead_since: Option<Time>,
    login_refused: bool,
    /// The last two domains that answered through it.
    last_replies: [Option<(DomainId, Time)>; 2],
    silent: Vec<DomainId>,
    bare_407s: u32,
    has_brought_page: bool,
}

impl Health {
    fn usable(&self, now: Time) -> bool {
        self.cooldown.until <= now && !self.is_being_tested
    }
}

pub struct Proxies {
    health: Vec<Health>,
    avoided: HashMap<(DomainId, u32), Cooldown>,
    last_picked: u32,
}

impl Proxies {
    pub fn new(count: usize) -> Self {
        Self { health: vec![Health::default(); count], avoided: HashMap::new(), last_picked: 0 }
    }

    fn of(&self, choice: &Choice) -> &[Health] {
        &self.health[choice.start as usize..choice.end as usize]
    }

    /// When one of `choice` can next be used.
    pub fn ready_at(&self, now: Time, choice: &Choice) -> Time {
        if self.of(choice).iter().any(|proxy| proxy.usable(now)) {
            return Time::ZERO;
        }
        let back_at = |proxy: &Health| if proxy.is_being_tested { now + TEST_POLL } else { proxy.cooldown.until };
        self.of(choice).iter().map(back_at).min().unwrap_or_default()
    }

    /// The next usable proxy in turn, preferring one that neither this URL nor its domain has had trouble with.
    pub fn pick(&mut self, now: Time, domain: DomainId, choice: &Choice, tried: Tried) -> Option<u32> {
        let count = choice.len() as u32;
        let mut best: Option<((bool, Time), u32)> = None;
        for proxy in (1..=count).map(|step| choice.start + (self.last_picked + step) % count) {
            let rank = (tried.contains(proxy), self.avoided_until(now, domain, proxy));
            if self.health[proxy as usize].usable(now) && best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, proxy));
                if rank == (false, Time::ZERO) {
                    break;
                }
            }
        }
        let (_, proxy) = best?;
        self.last_picked = proxy - choice.start;
        let health = &mut self.health[proxy as usize];
        health.is_being_tested = health.cooldown.failures > 0;
        Some(proxy)
    }

    fn avoided_until(&self, now: Time, domain: DomainId, proxy: u32) -> Time {
        let cooldown = self.avoided.get(&(domain, proxy)).filter(|cooldown| cooldown.until > now);
        cooldown.map_or(Time::ZERO, |cooldown| cooldown.until)
    }

    /// Whether a working proxy is left that is not among `tried`.
    pub fn has_untried(&self, choice: &Choice, tried: Tried) -> bool {
        choice.clone().any(|proxy| !tried.contains(proxy) && self.health[proxy as usize].dead_since.is_none())
    }

    /// Whether a working proxy is left that `domain` has not refused.
    pub fn has_unrefused(&self, now: Time, domain: DomainId, choice: &Choice) -> bool {
        let working = |proxy: &u32| self.health[*proxy as usize].dead_since.is_none();
        choice.clone().filter(working).any(|proxy| self.avoided_until(now, domain, proxy).is_zero())
    }

    /// Every request through a proxy ends with this, before any of the methods below.
    pub fn release(&mut self, proxy: u32) {
        self.health[proxy as usize].is_being_tested = false;
    }

    /// A reply from the site came through the proxy, whatever its status.
    pub fn on_reply(&mut self, now: Time, proxy: u32, domain: DomainId) {
        let health = &mut self.health[proxy as usize];
        let [last, before] = health.last_replies;
        let other = if last.is_some_and(|(last, _)| last == domain) { before } else { last };
        let has_brought_page = health.has_brought_page;
        *health = Health { last_replies: [Some((domain, now)), other], has_brought_page, ..Health::default() };
    }

    pub fn on_page(&mut self, proxy: u32, domain: DomainId) {
        self.health[proxy as usize].has_brought_page = true;
        self.avoided.remove(&(domain, proxy));
    }

    pub fn has_brought_page(&self, proxy: u32) -> bool {
        self.health[proxy as usize].has_brought_page
    }

    pub fn avoid(&mut self, now: Time, sent_at: Time, proxy: u32, domain: DomainId) {
        self.avoided.entry((domain, proxy)).or_default().start(now, sent_at, AVOID_AFTER_REFUSAL);
    }

    /// The proxy itself failed. Returns the length of its pause, if a new one begins.
    pub fn failed(
        &mut self,
        now: Time,
        sent_at: Time,
        proxy: u32,
        login_refused: bool,
        max_offline: Duration,
    ) -> Option<Duration> {
        let health = &mut self.health[proxy as usize];
        let last_chance = *health.dead_since.get_or_insert(now) + max_offline;
        health.login_refused = login_refused;
        // It is tried once more when the run would give up on it.
        let longest =
            if last_chance > now { PAUSE_AFTER_FAILURE.end.min(last_chance - now) } else { PAUSE_AFTER_FAILURE.end };
        health.cooldown.start(now, sent_at, PAUSE_AFTER_FAILURE.start..longest)
    }

    /// Notes a 407 with no challenge. Returns how many have come in a row, and whether the login has ever worked.
    pub fn bare_407(&mut self, proxy: u32) -> (u32, bool) {
        let health = &mut self.health[proxy as usize];
        health.bare_407s = health.bare_407s.saturating_add(1);
        (health.bare_407s, health.last_replies[0].is_some())
    }

    /// Like [`Self::silent`], for a proxy that has never passed on a reply. It counts as dead even if it is the only one.
    pub fn has_always_been_silent(&mut self, proxy: u32, domain: DomainId) -> bool {
        self.health[proxy as usize].last_replies[0].is_none() && self.silent(proxy, domain)
    }

    /// Nothing came back from `domain`. Says whether that has now happened too often to be the domains' fault.
    pub fn silent(&mut self, proxy: u32, domain: DomainId) -> bool {
        let silent = &mut self.health[proxy as usize].silent;
        if silent.len() < SILENT_DOMAINS && !silent.contains(&domain) {
            silent.push(domain);
        }
        silent.len() == SILENT_DOMAINS
    }

    pub fn works_for_others(&self, now: Time, proxy: u32, domain: DomainId) -> bool {
        let last_replies = self.health[proxy as usize].last_replies;
        last_replies.iter().flatten().any(|&(other, at)| other != domain && now - at < RECENTLY)
    }

    /// Whether any of `choice` has passed on a reply since `then`.
    pub fn has_replied_since(&self, choice: &Choice, then: Time) -> bool {
        self.of(choice).iter().any(|proxy| proxy.last_replies[0].is_some_and(|(_, at)| at > then))
    }

    pub fn all_refuse_login(&self, choice: &Choice) -> bool {
        self.of(choice).iter().all(|proxy| proxy.login_refused)
    }

    /// Since when every one of `choice` has been dead.
    pub fn all_dead_since(&self, choice: &Choice) -> Option<Time> {
        self.of(choice).iter().try_fold(Time::ZERO, |latest, proxy| Some(latest.max(proxy.dead_since?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const SHOP: DomainId = DomainId(0);

    fn picks(proxies: &mut Proxies, at: u32, domain: DomainId) -> Vec<u32> {
        (0..4).filter_map(|_| proxies.pick(SECOND * at, domain, &(0..3), Tried::default())).collect()
    }

    #[test]
    fn a_refusal_avoids_a_proxy_for_that_domain_only() {
        let mut proxies = Proxies::new(3);
        proxies.avoid(SECOND, SECOND, 1, SHOP);
        assert_eq!(picks(&mut proxies, 2, SHOP), [2, 0, 2, 0]);
        assert_eq!(picks(&mut proxies, 2, DomainId(1)), [1, 2, 0, 1]);
    }

    #[test]
    fn a_domain_that_refused_all_gets_the_one_it_refused_least() {
        let mut proxies = Proxies::new(3);
        [0, 0, 1, 2, 2].into_iter().for_each(|proxy| proxies.avoid(SECOND, SECOND, proxy, SHOP));
        assert_eq!(picks(&mut proxies, 2, SHOP), [1; 4]);
        assert!(!proxies.has_unrefused(SECOND * 2, SHOP, &(0..3)));
    }

    #[test]
    fn a_failed_proxy_comes_back_for_one_request_at_a_time() {
        let mut proxies = Proxies::new(3);
        assert_eq!(
            [0, 1, 2].map(|proxy| proxies.failed(SECOND, SECOND, proxy, false, SECOND * 900)),
            [Some(SECOND); 3]
        );
        assert_eq!(proxies.ready_at(SECOND, &(0..3)), SECOND * 2);
        assert_eq!(proxies.all_dead_since(&(0..3)), Some(SECOND));
        assert_eq!(picks(&mut proxies, 2, SHOP), [1, 2, 0]);
        proxies.on_reply(SECOND * 3, 2, SHOP);
        assert_eq!(picks(&mut proxies, 3, SHOP), [2; 4]);
    }
}
