//! Whose fault a failure was: the site's, a proxy's, this machine's or nobody's.

use super::notice::Notice;
use super::permit::Entry;
use super::{Action, Blame, Failure, Halt, Permit, Reason, Scheduler};
use crate::policy::Time;
use crate::policy::class::Class;

/// How many other proxies a URL tries for free when it is unclear whether the proxy or the site was silent.
const FREE_RETRIES: u32 = 2;
/// A URL on which proxies fail this often, while they carry others, is given up.
const PROXY_FAULTS: u32 = 20;

impl Scheduler {
    /// Deals with a failure that was not the site's, and says whether it was one.
    pub(super) fn excuse(&mut self, now: Time, permit: &mut Permit, failure: Failure) -> bool {
        if failure.blame == Blame::Local {
            self.run_short(now);
            return true;
        }
        let is_silence = failure.status.is_none() && failure.class.traits().outage;
        if let Some(proxy) = permit.proxy {
            let blame = if failure.blame == Blame::Bare407 { self.blame_for_407(proxy) } else { failure.blame };
            // A tunnel that is refused is at least the proxy's own answer.
            let is_mute = is_silence && (failure.class == Class::Timeout || failure.blame == Blame::Dropped);
            if matches!(blame, Blame::Proxy | Blame::ProxyLogin)
                || is_mute && self.proxies.never_speaks(proxy, permit.domain)
            {
                self.blame_proxy(now, permit, proxy, blame);
                return true;
            }
        }
        let met_stale_connection = failure.blame == Blame::Dropped
            && self.domains[permit.domain.index()].last_succeeded
            && !permit.fresh_connection;
        if (met_stale_connection || failure.blame == Blame::Unprocessed)
            && let Some(standing) = permit.entry.as_mut().map(Entry::standing)
            && !standing.resent
        {
            standing.resent = true;
            return true;
        }
        is_silence && (self.outage.excuses(permit.sent_at, now) || self.may_be_proxy(now, permit))
    }

    /// A few among other answers are the site's. Before any other answer, the requests in flight get time to bring one.
    fn blame_for_407(&mut self, proxy: u32) -> Blame {
        match self.proxies.bare_407(proxy) {
            (..10, true) => Blame::Site,
            (..3, false) => Blame::Proxy,
            _ => Blame::ProxyLogin,
        }
    }

    fn blame_proxy(&mut self, now: Time, permit: &mut Permit, proxy: u32, blame: Blame) {
        self.bench(now, permit, proxy, blame);
        let choice = &self.domains[permit.domain.index()].proxies;
        if self.proxies.all_refuse_login(choice) {
            self.decided.push_back(Action::Stop(Halt::ProxyLogin));
        } else if self.proxies.all_dead_since(choice).is_some_and(|since| now - since >= self.limits.max_offline) {
            self.decided.push_back(Action::Stop(Halt::ProxiesDead));
        }
        let Some(standing) = permit.entry.as_mut().map(Entry::standing) else { return };
        standing.note_proxy(proxy);
        if standing.last_proxy_fault.is_some_and(|last| self.proxies.carried_since(choice, last)) {
            standing.proxy_faults += 1;
        }
        standing.last_proxy_fault = Some(now);
        if standing.proxy_faults >= PROXY_FAULTS
            && let Some(entry) = permit.entry.take()
        {
            self.give_up(now, permit.domain, entry, Reason::Exhausted);
        }
    }

    fn bench(&mut self, now: Time, permit: &Permit, proxy: u32, blame: Blame) {
        let login_refused = blame == Blame::ProxyLogin;
        if let Some(length) = self.proxies.failed(now, permit.sent_at, proxy, login_refused, self.limits.max_offline) {
            self.notices.push_back(Notice::ProxyPaused { proxy, length });
        }
    }

    /// Silence through a proxy is the target's while that proxy serves others. Otherwise another proxy decides.
    fn may_be_proxy(&mut self, now: Time, permit: &mut Permit) -> bool {
        let Some(proxy) = permit.proxy else { return false };
        let choice = self.domains[permit.domain.index()].proxies.clone();
        self.proxies.avoid(now, permit.sent_at, proxy, permit.domain);
        // The last working proxy is never benched on suspicion, so dead sites cannot bench the pool.
        let silent_for_all = self.proxies.silent(proxy, permit.domain) && self.proxies.has_untried(&choice, &[proxy]);
        if silent_for_all {
            self.bench(now, permit, proxy, Blame::Proxy);
        } else if self.proxies.serves_others(now, proxy, permit.domain) {
            return false;
        }
        let Some(standing) = permit.entry.as_mut().map(Entry::standing) else { return false };
        standing.note_proxy(proxy);
        let is_free =
            standing.free_retries < FREE_RETRIES && self.proxies.has_untried(&choice, &standing.tried_proxies);
        standing.free_retries += u32::from(is_free);
        is_free
    }
}
