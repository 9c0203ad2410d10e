//! Decides whose fault a failure was: the site's, a proxy's, or a stale connection's.

use std::time::Duration;

use super::domain::Domain;
use super::job::Job;
use super::permit::{Halt, Permit};
use crate::policy::Time;
use crate::policy::breaker::Signal;
use crate::policy::class::Class;
use crate::policy::failure::{Blame, Failure};
use crate::policy::proxies::{Proxies, Tried};
use crate::policy::rules::Limits;

/// How many other proxies a URL tries for free when it is unclear whether the proxy or the site was silent.
const FREE_PROXY_CHANGES: u8 = 2;
/// A URL is given up when proxies have failed on it this often while they worked for others.
const MAX_PROXY_FAILURES: u32 = 20;

/// What follows from a failure through a proxy.
#[derive(Default)]
pub struct ProxyVerdict {
    /// The failure was the proxy's, or may have been. It is not charged to the URL or the site.
    pub is_excused: bool,
    /// The proxy is paused for this long.
    pub pause: Option<Duration>,
    /// No usable proxy is left.
    pub halt: Option<Halt>,
    /// Every proxy fails on this URL, so it is given up.
    pub gives_up: bool,
}

/// One failed request, with what is needed to judge it.
pub struct FailedRequest<'a> {
    pub now: Time,
    pub permit: &'a mut Permit,
    pub failure: Failure,
    pub domain: &'a Domain,
    pub proxies: &'a mut Proxies,
    pub limits: &'a Limits,
}

impl FailedRequest<'_> {
    /// Whether the request got no reply at all.
    pub fn is_silence(&self) -> bool {
        self.failure.status.is_none() && self.failure.class.traits().outage
    }

    /// The verdict if the proxy has plainly failed.
    pub fn proxy_failed(&mut self) -> Option<ProxyVerdict> {
        let proxy = self.permit.proxy?;
        let blame = if self.failure.blame == Blame::Bare407 { self.blame_for_407(proxy) } else { self.failure.blame };
        // A refused tunnel is at least an answer from the proxy.
        let said_nothing = self.is_silence() && (self.failure.class == Class::Timeout || blame == Blame::Dropped);
        let has_failed = matches!(blame, Blame::Proxy | Blame::ProxyLogin)
            || said_nothing && self.proxies.has_always_been_silent(proxy, self.permit.domain);
        if !has_failed {
            return None;
        }
        let now = self.now;
        let choice = &self.domain.proxies;
        let pause = self.pause(proxy, blame);
        let is_dead_too_long = |since| now - since >= self.limits.max_offline;
        let halt = match self.proxies.all_refuse_login(choice) {
            true => Some(Halt::ProxyLogin),
            false => self.proxies.all_dead_since(choice).is_some_and(is_dead_too_long).then_some(Halt::ProxiesDead),
        };
        let failures = self.permit.job.as_mut().map_or(0, |job| {
            job.add_tried_proxy(proxy);
            job.on_proxy_failure(now, |last| self.proxies.has_replied_since(choice, last))
        });
        Some(ProxyVerdict { is_excused: true, pause, halt, gives_up: failures >= MAX_PROXY_FAILURES })
    }

    /// A few 407s among other replies are the site's. Before any other reply, requests in flight get time to bring one.
    fn blame_for_407(&mut self, proxy: u32) -> Blame {
        match self.proxies.bare_407(proxy) {
            (..10, true) => Blame::Site,
            (..3, false) => Blame::Proxy,
            _ => Blame::ProxyLogin,
        }
    }

    fn pause(&mut self, proxy: u32, blame: Blame) -> Option<Duration> {
        self.proxies.failed(self.now, self.permit.sent_at, proxy, blame == Blame::ProxyLogin, self.limits.max_offline)
    }

    /// Whether the request met a stale connection or was not processed, and so is sent once more at no charge.
    pub fn take_free_resend(&mut self) -> bool {
        // A site that enforces its limit by closing connections must be heard by the limiter.
        let is_limit = self.domain.limiter().is_some_and(|limiter| limiter.is_load_related(self.failure.class));
        let may_be_stale = self.domain.traffic.last_was_answered && !self.permit.fresh_connection && !is_limit;
        (self.failure.blame == Blame::Dropped && may_be_stale || self.failure.blame == Blame::Unprocessed)
            && self.permit.job.as_mut().is_some_and(Job::take_resend)
    }

    /// Silence through a proxy is the site's fault while that proxy works for others. Otherwise another proxy is tried.
    pub fn judge_silence(&mut self) -> ProxyVerdict {
        let mut verdict = ProxyVerdict::default();
        let Some(proxy) = self.permit.proxy.filter(|_| self.is_silence()) else { return verdict };
        let id = self.permit.domain;
        let choice = &self.domain.proxies;
        self.proxies.avoid(self.now, self.permit.sent_at, proxy, id);
        // The last working proxy is never paused on suspicion, so dead sites cannot pause them all.
        if self.proxies.silent(proxy, id) && self.proxies.has_untried(choice, Tried::default().with(proxy)) {
            verdict.pause = self.pause(proxy, Blame::Proxy);
        } else if self.proxies.works_for_others(self.now, proxy, id) {
            return verdict;
        }
        if let Some(job) = &mut self.permit.job {
            job.add_tried_proxy(proxy);
            verdict.is_excused =
                self.proxies.has_untried(choice, job.tried_proxies) && job.take_proxy_change(FREE_PROXY_CHANGES);
        }
        verdict
    }

    /// What a failure that is not excused says about the domain. A refusal also turns the domain to other proxies.
    pub fn signal(&mut self) -> Signal {
        let Failure { class, status, .. } = self.failure;
        let id = self.permit.domain;
        // A rotating gateway has a new exit for each connection, so there is nothing to avoid.
        let proxy = self.permit.proxy.filter(|_| !self.limits.rotating_proxy);
        let is_refused = |proxy: &u32| match status {
            _ if class == Class::Forbidden => true,
            // A proxy that cannot reach a site says so with one of these.
            Some(502 | 504) => true,
            // One that is overloaded or unpaid answers everything like this, while other proxies bring pages.
            Some(402 | 429 | 500..) => self.domain.traffic.has_given_page && !self.proxies.has_brought_page(*proxy),
            _ => false,
        };
        if let Some(proxy) = proxy.filter(is_refused) {
            self.proxies.avoid(self.now, self.permit.sent_at, proxy, id);
        }
        match class {
            _ if class.traits().outage => Signal::Down,
            Class::Forbidden if proxy.is_some() && self.proxies.has_unrefused(self.now, id, &self.domain.proxies) => {
                Signal::Unclear
            }
            Class::Forbidden => Signal::Denied,
            // A 202 asks for a wait for this URL alone.
            Class::RateLimited if status != Some(202) => Signal::Throttled,
            _ if status == Some(401) => Signal::Denied,
            _ => Signal::Alive,
        }
    }
}
