//! Which proxy a request takes. A proxy that fails is benched for all; one that a domain refuses is avoided there.
//!
//! A domain's bench is a preference, not a ban: a few forbidden pages would otherwise bench every proxy and stall a
//! site that serves all of them.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use super::{DomainId, Time};

const FAILED_BENCH: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(60);
const REFUSED_BENCH: Range<Duration> = Duration::from_secs(30)..Duration::from_secs(1800);
/// How often a domain looks again while the only proxy left is being tried by another request.
const TRIAL_POLL: Duration = Duration::from_millis(200);
/// How long a page that a proxy carried vouches for it.
const VOUCHES_FOR: Duration = Duration::from_secs(60);
/// Silence from this many domains in a row is the proxy's own.
const SILENT_DOMAINS: usize = 3;

/// The proxies that a domain may use, by their place in the run's list. Empty means direct.
pub type Choice = Range<u32>;

#[derive(Clone, Copy, Default)]
struct Bench {
    since: Time,
    until: Time,
    strikes: u32,
}

impl Bench {
    /// Requests that were already under way when it was benched are the same strike.
    fn strike(&mut self, now: Time, sent_at: Time, lengths: Range<Duration>) -> Option<Duration> {
        if self.strikes > 0 && sent_at < self.since {
            return None;
        }
        let length = (lengths.start * 2u32.pow(self.strikes.min(16))).min(lengths.end);
        *self = Self { since: now, until: now + length, strikes: self.strikes + 1 };
        Some(length)
    }
}

#[derive(Clone, Default)]
struct Health {
    bench: Bench,
    /// It is back from the bench, and one request is finding out whether it works.
    on_trial: bool,
    dead_since: Option<Time>,
    login_refused: bool,
    /// The last two domains that answered through it.
    carried: [Option<(DomainId, Time)>; 2],
    silent: Vec<DomainId>,
    bare_407s: u32,
    has_brought_page: bool,
}

impl Health {
    fn usable(&self, now: Time) -> bool {
        self.bench.until <= now && !self.on_trial
    }
}

pub struct Proxies {
    health: Vec<Health>,
    avoided: HashMap<(DomainId, u32), Bench>,
    turn: u32,
}

impl Proxies {
    pub fn new(count: usize) -> Self {
        Self { health: vec![Health::default(); count], avoided: HashMap::new(), turn: 0 }
    }

    fn of(&self, choice: &Choice) -> &[Health] {
        &self.health[choice.start as usize..choice.end as usize]
    }

    /// When one of `choice` can next be used.
    pub fn ready_at(&self, now: Time, choice: &Choice) -> Time {
        if self.of(choice).iter().any(|proxy| proxy.usable(now)) {
            return Time::ZERO;
        }
        let back_at = |proxy: &Health| if proxy.on_trial { now + TRIAL_POLL } else { proxy.bench.until };
        self.of(choice).iter().map(back_at).min().unwrap_or_default()
    }

    /// The next usable proxy in turn, preferring one that neither this URL nor its domain has had trouble with.
    pub fn pick(&mut self, now: Time, domain: DomainId, choice: &Choice, tried: &[u32]) -> Option<u32> {
        let count = choice.len() as u32;
        let mut best: Option<((bool, Time), u32)> = None;
        for proxy in (1..=count).map(|step| choice.start + (self.turn + step) % count) {
            let rank = (tried.contains(&proxy), self.avoided_until(now, domain, proxy));
            if self.health[proxy as usize].usable(now) && best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, proxy));
                if rank == (false, Time::ZERO) {
                    break;
                }
            }
        }
        let (_, proxy) = best?;
        self.turn = proxy - choice.start;
        let health = &mut self.health[proxy as usize];
        health.on_trial = health.bench.strikes > 0;
        Some(proxy)
    }

    fn avoided_until(&self, now: Time, domain: DomainId, proxy: u32) -> Time {
        self.avoided.get(&(domain, proxy)).map(|bench| bench.until).filter(|&until| until > now).unwrap_or_default()
    }

    /// Whether a working proxy is left that is not among `tried`.
    pub fn has_untried(&self, choice: &Choice, tried: &[u32]) -> bool {
        choice.clone().any(|proxy| !tried.contains(&proxy) && self.health[proxy as usize].dead_since.is_none())
    }

    /// Whether a working proxy is left that `domain` has not refused.
    pub fn has_welcome(&self, now: Time, domain: DomainId, choice: &Choice) -> bool {
        let working = |proxy: &u32| self.health[*proxy as usize].dead_since.is_none();
        choice.clone().filter(working).any(|proxy| self.avoided_until(now, domain, proxy).is_zero())
    }

    /// Every request through a proxy ends with this, before any verdict below.
    pub fn release(&mut self, proxy: u32) {
        self.health[proxy as usize].on_trial = false;
    }

    /// The site's answer came through, whatever it was.
    pub fn carried(&mut self, now: Time, proxy: u32, domain: DomainId) {
        let health = &mut self.health[proxy as usize];
        let [last, before] = health.carried;
        let other = if last.is_some_and(|(last, _)| last == domain) { before } else { last };
        let has_brought_page = health.has_brought_page;
        *health = Health { carried: [Some((domain, now)), other], has_brought_page, ..Health::default() };
    }

    pub fn welcomed(&mut self, proxy: u32, domain: DomainId) {
        self.health[proxy as usize].has_brought_page = true;
        self.avoided.remove(&(domain, proxy));
    }

    pub fn has_brought_page(&self, proxy: u32) -> bool {
        self.health[proxy as usize].has_brought_page
    }

    pub fn avoid(&mut self, now: Time, sent_at: Time, proxy: u32, domain: DomainId) {
        self.avoided.entry((domain, proxy)).or_default().strike(now, sent_at, REFUSED_BENCH);
    }

    /// The proxy itself failed. Returns for how long it is newly benched.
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
        let longest = if last_chance > now { FAILED_BENCH.end.min(last_chance - now) } else { FAILED_BENCH.end };
        health.bench.strike(now, sent_at, FAILED_BENCH.start..longest)
    }

    /// Notes a 407 with no challenge. Returns how many have come in a row, and whether the login has ever worked.
    pub fn bare_407(&mut self, proxy: u32) -> (u32, bool) {
        let health = &mut self.health[proxy as usize];
        health.bare_407s = health.bare_407s.saturating_add(1);
        (health.bare_407s, health.carried[0].is_some())
    }

    /// Like [`Self::silent`], for a proxy that has never carried an answer. That one is dead even if it is the last.
    pub fn never_speaks(&mut self, proxy: u32, domain: DomainId) -> bool {
        self.health[proxy as usize].carried[0].is_none() && self.silent(proxy, domain)
    }

    /// Nothing came back from `domain`. Says whether that has now happened too often to be the domains' fault.
    pub fn silent(&mut self, proxy: u32, domain: DomainId) -> bool {
        let silent = &mut self.health[proxy as usize].silent;
        if silent.len() < SILENT_DOMAINS && !silent.contains(&domain) {
            silent.push(domain);
        }
        silent.len() == SILENT_DOMAINS
    }

    pub fn serves_others(&self, now: Time, proxy: u32, domain: DomainId) -> bool {
        let carried = self.health[proxy as usize].carried;
        carried.iter().flatten().any(|&(other, at)| other != domain && now - at < VOUCHES_FOR)
    }

    /// Whether any of `choice` has carried an answer since `then`.
    pub fn carried_since(&self, choice: &Choice, then: Time) -> bool {
        self.of(choice).iter().any(|proxy| proxy.carried[0].is_some_and(|(_, at)| at > then))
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
        (0..4).filter_map(|_| proxies.pick(SECOND * at, domain, &(0..3), &[])).collect()
    }

    #[test]
    fn a_refusal_benches_a_proxy_for_that_domain_only() {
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
        assert!(!proxies.has_welcome(SECOND * 2, SHOP, &(0..3)));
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
        proxies.carried(SECOND * 3, 2, SHOP);
        assert_eq!(picks(&mut proxies, 3, SHOP), [2; 4]);
    }
}
