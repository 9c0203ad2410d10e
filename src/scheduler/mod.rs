//! Decides what to send next, and when. It does no I/O and reads no clock: it is told the time and the outcomes.
//!
//! Call [`Scheduler::poll`] until it gives nothing, then sleep until [`Scheduler::next_wake`] or the next outcome. This file
//! has the domains and their jobs; `sending` issues permits, and `outcomes` takes them back.

mod blame;
mod browser;
mod domain;
mod domain_table;
mod doubts;
mod job;
mod local;
pub mod notice;
mod outcomes;
mod permit;
mod pool;
mod redirects;
mod retry;
mod sending;
mod status;

#[cfg(test)]
pub(crate) mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::domain::{Domain, Subqueue};
use self::domain_table::DomainTable;
pub use self::job::JobId;
use self::job::{Job, Prerequisite};
use self::local::LocalTrouble;
pub use self::permit::{Action, Delay, Halt, Outcome, Permit, Reason, Settled};
use self::redirects::RedirectBacklog;
use crate::policy::limiter::Contention;
use crate::policy::proxies::{Choice, Proxies};
use crate::policy::rules::{Limits, Rules};
pub use crate::policy::snapshot::DomainSnapshot;
use crate::policy::{DomainId, Time};

pub struct Scheduler {
    limits: Limits,
    rng: SmallRng,
    domains: DomainTable,
    proxies: Proxies,
    local: LocalTrouble,
    redirects: RedirectBacklog,
    is_untried_paused: bool,
    /// The domains that have had to hold an untried job back, in that order.
    paused_domains: VecDeque<DomainId>,
    contention: Contention,
    next_cancellation: Time,
    decided: VecDeque<Action>,
    unfinished: u64,
}

impl Scheduler {
    pub fn new(limits: Limits, seed: u64) -> Self {
        Self {
            rng: SmallRng::seed_from_u64(seed),
            domains: DomainTable::new(&limits),
            proxies: Proxies::new(limits.proxies),
            local: LocalTrouble::new(limits.max_offline),
            contention: Contention::default(),
            redirects: RedirectBacklog::default(),
            is_untried_paused: false,
            paused_domains: VecDeque::new(),
            next_cancellation: Time::ZERO,
            decided: VecDeque::new(),
            unfinished: 0,
            limits,
        }
    }

    pub fn add_domain(&mut self, rules: Arc<Rules>, proxies: Choice) -> DomainId {
        self.domains.add(Domain::new(rules, proxies))
    }

    pub fn push(&mut self, now: Time, id: DomainId, job: JobId) {
        self.unfinished += 1;
        self.domains[id].queue.untried.push(job);
        if self.domains[id].queue.len_of(Subqueue::Untried) == 1 {
            self.review(now, id);
        }
    }

    /// Adds a job that goes before the domain's untried jobs. Its id need not be above theirs.
    pub fn push_first(&mut self, now: Time, id: DomainId, job: JobId) {
        self.unfinished += 1;
        self.domains[id].queue.push(Subqueue::Immediate, now, now, Job::new(job));
        self.review(now, id);
    }

    /// Applies a `Crawl-delay`. One beyond `--max-retry-after` is treated as an announced wait of that length.
    pub fn set_crawl_delay(&mut self, now: Time, id: DomainId, delay: Duration) {
        if delay > self.domains[id].rules.max_retry_after {
            self.hold(now, id, delay);
        } else if self.domains[id].holds_mut().raise_crawl_delay(delay) {
            self.domains.notices.push_back(notice::Notice::CrawlDelay { domain: id });
        }
        self.review(now, id);
    }

    /// Nothing is sent to a paused domain, and the pause does not count toward `--max-wait`.
    pub fn set_paused(&mut self, now: Time, id: DomainId, paused: bool) {
        self.domains[id].set_paused(now, paused);
        self.review(now, id);
    }

    /// What another scheduler would have to respect if it took the domain over now.
    pub fn snapshot(&self, now: Time, id: DomainId) -> DomainSnapshot {
        self.domains[id].snapshot(now)
    }

    /// Carries on where another scheduler stopped.
    pub fn restore(&mut self, now: Time, id: DomainId, from: DomainSnapshot) {
        self.hold(now, id, from.hold);
        self.domains[id].restore(now, &from);
        if !from.crawl_delay.is_zero() {
            self.set_crawl_delay(now, id, from.crawl_delay);
        }
        self.review(now, id);
    }

    /// Drops the waiting jobs that `leaves` picks, wherever redirects have taken them. On `homes`, the sorted domains
    /// that are being handed over, every untried job is dropped, and `leaves` is called only to tell of it.
    pub fn evict(&mut self, now: Time, homes: &[DomainId], mut leaves: impl FnMut(JobId) -> bool) {
        self.local.evict(&mut leaves).into_iter().for_each(|job| self.finish(now, &job));
        for id in self.domains.ids() {
            let (tried, untried) = self.domains[id].queue.evict(homes.binary_search(&id).is_ok(), &mut leaves);
            self.unfinished -= untried;
            tried.iter().for_each(|job| self.finish(now, job));
            if untried > 0 || !tried.is_empty() {
                self.review(now, id);
            }
        }
    }

    /// If the domain has nothing left to do, stops using its page as a probe, and says so. The caller can then drop it.
    pub fn release_repeatable_page(&mut self, id: DomainId) -> bool {
        let is_needed = self.local.outage.may_probe(id);
        let domain = &mut self.domains[id];
        let is_finished = !is_needed && domain.queue.len() == 0 && domain.traffic.is_drained();
        if is_finished {
            domain.forget_pages();
        }
        is_finished
    }

    fn review(&mut self, now: Time, id: DomainId) {
        self.domains.review(now, id, &self.proxies);
        while let Some(source) = self.redirects.release_one(now, &mut self.domains, id) {
            self.domains.review(now, source, &self.proxies);
        }
    }

    fn hold(&mut self, now: Time, id: DomainId, wait: Duration) {
        if !wait.is_zero() && self.domains[id].hold(now, wait) {
            self.domains.notices.push_back(notice::Notice::Hold { domain: id, until: now + wait });
        }
    }

    fn finish(&mut self, now: Time, job: &Job) {
        self.unfinished -= 1;
        if let Some(Prerequisite { home, .. }) = job.prerequisite() {
            self.domains[home].holds_mut().prerequisites -= 1;
            self.review(now, home);
        }
    }
}
