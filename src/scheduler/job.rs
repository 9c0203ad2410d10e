//! A job that has left its domain's list of untried jobs, with its retry state.
//!
//! A million of these may be waiting at once, so the usual state is packed inline and the rare state is boxed.

use std::time::Duration;

use rand::Rng;

use crate::policy::backoff::Backoff;
use crate::policy::class::Allowance;
use crate::policy::doubt::JobDoubt;
use crate::policy::outage::{Outage, SilenceId};
use crate::policy::proxies::Tried;
use crate::policy::{DomainId, Time};

/// The caller's name for a job. The ids that are pushed to one domain must rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// A request that a domain's pages wait for, such as the one for robots.txt.
#[derive(Clone, Copy)]
pub struct Prerequisite {
    /// The domain that waits. A redirect can take the request itself to another.
    pub home: DomainId,
    pub since: Time,
}

#[derive(Default)]
struct RareState {
    prerequisite: Option<Prerequisite>,
    proxy_failures: u32,
    free_proxy_changes: u8,
    last_proxy_failure: Option<Time>,
    /// The reply to its last attempt asked for a wait.
    was_told_to_wait: bool,
    doubt: Option<JobDoubt>,
}

#[derive(Default)]
struct RetryState {
    /// The failures that used up a retry, by [`Allowance`].
    charged: [u16; Allowance::COUNT],
    /// Failures on the present domain that may be the page's fault, charged or not, and whether it has had any failure.
    failures_here: u8,
    has_failed_here: bool,
    /// The last backoff in seconds, or zero.
    previous_wait: f32,
    /// Network and DNS failures during `silence`, which are refunded if that proves to be a local outage.
    refundable: [u8; 2],
    silence: SilenceId,
    tried_proxies: Tried,
    /// One more than the User-Agent to use next, or zero for the domain's own.
    next_agent: u16,
    /// The next request is the one free resend after a stale connection.
    is_resend: bool,
    /// It is being retried after a 403 to see whether that was a rate limit.
    is_recheck: bool,
}

const REFUNDABLE: [Allowance; 2] = [Allowance::Network, Allowance::Dns];

pub struct Job {
    id: JobId,
    retry: RetryState,
    rare: Option<Box<RareState>>,
}

impl Job {
    pub fn new(id: JobId) -> Self {
        Self { id, retry: RetryState::default(), rare: None }
    }

    pub fn new_prerequisite(id: JobId, prerequisite: Prerequisite) -> Self {
        let rare = RareState { prerequisite: Some(prerequisite), ..RareState::default() };
        Self { rare: Some(Box::new(rare)), ..Self::new(id) }
    }

    pub fn id(&self) -> JobId {
        self.id
    }

    pub fn set_id(&mut self, id: JobId) {
        self.id = id;
    }

    pub fn prerequisite(&self) -> Option<Prerequisite> {
        self.rare.as_ref()?.prerequisite
    }

    /// Keeps `span` from counting toward the time for which a prerequisite is retried.
    pub fn extend_prerequisite(&mut self, span: Duration) {
        if let Some(prerequisite) = self.rare.as_mut().and_then(|rare| rare.prerequisite.as_mut()) {
            prerequisite.since += span;
        }
    }

    pub fn failures_here(&self) -> u8 {
        self.retry.failures_here
    }

    pub fn has_failed_here(&self) -> bool {
        self.retry.has_failed_here
    }

    /// Notes a failure that is the site's. `may_be_the_page` is false if the site was refusing every page.
    pub fn on_failure(&mut self, may_be_the_page: bool) {
        self.retry.failures_here = self.retry.failures_here.saturating_add(may_be_the_page.into());
        self.retry.has_failed_here = true;
        self.retry.is_resend = false;
    }

    pub fn was_told_to_wait(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.was_told_to_wait)
    }

    pub fn set_told_to_wait(&mut self, was_told: bool) {
        if was_told != self.was_told_to_wait() {
            self.rare.get_or_insert_default().was_told_to_wait = was_told;
        }
    }

    pub fn doubt(&self) -> Option<JobDoubt> {
        self.rare.as_ref()?.doubt
    }

    pub fn set_doubt(&mut self, doubt: Option<JobDoubt>) {
        if doubt.is_some() || self.rare.is_some() {
            self.rare.get_or_insert_default().doubt = doubt;
        }
    }

    pub fn on_redirect(&mut self) {
        self.retry.failures_here = 0;
        self.retry.is_resend = false;
        self.retry.is_recheck = false;
        self.retry.has_failed_here = false;
        self.set_told_to_wait(false);
    }

    pub fn charged(&self, allowance: Allowance) -> u32 {
        self.retry.charged[allowance as usize].into()
    }

    /// Charges a failure. If it happened during a `silence` that proves to be local, [`Self::refund`] takes it back.
    pub fn charge(&mut self, allowance: Allowance, silence: Option<SilenceId>) {
        let charged = &mut self.retry.charged[allowance as usize];
        *charged = charged.saturating_add(1);
        if let (Some(silence), Some(place)) = (silence, REFUNDABLE.iter().position(|it| *it == allowance)) {
            if std::mem::replace(&mut self.retry.silence, silence) != silence {
                self.retry.refundable = [0; 2];
            }
            self.retry.refundable[place] = self.retry.refundable[place].saturating_add(1);
        }
    }

    /// Gives back the retries that a local outage used up, and says whether there were any.
    pub fn refund(&mut self, outage: &Outage) -> bool {
        if self.retry.refundable == [0; 2] || !outage.was_local(self.retry.silence) {
            return false;
        }
        for (allowance, count) in REFUNDABLE.into_iter().zip(std::mem::take(&mut self.retry.refundable)) {
            self.retry.charged[allowance as usize] -= u16::from(count);
        }
        true
    }

    /// Draws the wait before retry number `retry`, counted from 0.
    pub fn next_backoff(&mut self, backoff: Backoff, retry: u32, rng: &mut impl Rng) -> Duration {
        let previous = Duration::try_from_secs_f32(self.retry.previous_wait).ok().filter(|wait| !wait.is_zero());
        let wait = backoff.wait(retry, previous, rng);
        self.retry.previous_wait = wait.as_secs_f32();
        wait
    }

    pub fn is_resend(&self) -> bool {
        self.retry.is_resend
    }

    /// Uses the one free resend after a stale connection, if it is still available.
    pub fn take_resend(&mut self) -> bool {
        !std::mem::replace(&mut self.retry.is_resend, true)
    }

    pub fn is_recheck(&self) -> bool {
        self.retry.is_recheck
    }

    pub fn mark_recheck(&mut self) {
        self.retry.is_recheck = true;
    }

    pub fn next_agent(&self) -> Option<u32> {
        self.retry.next_agent.checked_sub(1).map(u32::from)
    }

    pub fn set_next_agent(&mut self, agent: u32) {
        self.retry.next_agent = u16::try_from(agent + 1).unwrap_or(0);
    }

    pub fn tried_proxies(&self) -> Tried {
        self.retry.tried_proxies
    }

    pub fn add_tried_proxy(&mut self, proxy: u32) {
        self.retry.tried_proxies = self.retry.tried_proxies.with(proxy);
    }

    /// Uses one of `allowed` free retries through another proxy, if any is left.
    pub fn take_proxy_change(&mut self, allowed: u8) -> bool {
        let rare = self.rare.get_or_insert_default();
        let is_left = rare.free_proxy_changes < allowed;
        rare.free_proxy_changes += u8::from(is_left);
        is_left
    }

    /// Notes that a proxy failed on this job. Returns how often that has happened although proxies worked in between,
    /// which `have_worked_since` tells.
    pub fn on_proxy_failure(&mut self, now: Time, have_worked_since: impl FnOnce(Time) -> bool) -> u32 {
        let rare = self.rare.get_or_insert_default();
        rare.proxy_failures += u32::from(rare.last_proxy_failure.replace(now).is_some_and(have_worked_since));
        rare.proxy_failures
    }
}
