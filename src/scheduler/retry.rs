//! Decides whether and when a job that failed through the site's fault is tried again.

use std::time::Duration;

use rand::Rng;

use super::domain::{Domain, Subqueue};
use super::domain_table::DomainTable;
use super::job::Job;
use super::permit::{Permit, Role};
use crate::policy::Time;
use crate::policy::breaker::Signal;
use crate::policy::class::{Allowance, Class};
use crate::policy::failure::Failure;
use crate::policy::limiter::TUNING;
use crate::policy::outage::Outage;
use crate::policy::proxies::Proxies;

/// How long a prerequisite is retried when there is no breaker, and so no `--max-wait`.
const PREREQUISITE_PATIENCE: Duration = Duration::from_secs(60);
/// A URL's failures are put down to load only this often, unless a page that worked before is failing too.
const FREE_REFUSALS: u8 = 2;

pub enum Decision {
    Retry(Subqueue, Duration),
    /// The failure is final, unless the silence in which it happened proves to be a local outage.
    Defer,
    GiveUp,
}

/// A failure that is the site's, with what is needed to decide on its job.
pub struct FailedJob<'a> {
    pub now: Time,
    pub permit: &'a Permit,
    pub failure: Failure,
    pub signal: Signal,
    /// The limiter puts the failure down to load.
    pub is_refusal: bool,
    pub domains: &'a DomainTable,
    pub proxies: &'a Proxies,
    pub outage: &'a Outage,
    /// Each new connection through the permit's proxy has another address.
    pub has_rotating_exit: bool,
}

impl FailedJob<'_> {
    fn domain(&self) -> &Domain {
        &self.domains[self.permit.domain]
    }

    pub fn decide(&self, job: &mut Job, rng: &mut impl Rng) -> Decision {
        let domain = self.domain();
        let failure = self.failure;
        let traits = self.failure.class.traits();
        let rules = &domain.rules;
        let is_prerequisite = job.prerequisite().is_some();
        job.refund(self.outage);
        job.set_told_to_wait(failure.announced.is_some());
        if let Some(proxy) = self.permit.proxy {
            job.add_tried_proxy(proxy);
        }
        if failure.class == Class::Forbidden {
            job.set_next_agent((self.permit.agent + 1) % rules.agents);
        }
        // A probe's failure is not held against the URL while controls can tell whether the site refuses everything.
        // Without a breaker there is no `--max-wait`, so only the URLs' retries can end the probing.
        let is_controlled =
            self.permit.role.probe().is_some() && domain.traffic.has_repeatable_page && rules.breaker.is_some();
        let is_free = !is_prerequisite && self.is_free(is_controlled || job.failures_here < FREE_REFUSALS);
        job.on_failure(!(is_free && is_controlled));
        if is_free {
            if failure.class == Class::Forbidden && !self.has_new_identity(job) {
                job.is_recheck = true;
            }
            return Decision::Retry(Subqueue::Refused, failure.announced.unwrap_or_default());
        }
        // For a prerequisite, any other reply is its result.
        let retryable =
            if is_prerequisite { traits.outage || traits.budgeted } else { failure.retryable && !self.permit.is_final };
        let (Some(allowance), true) = (traits.allowance, retryable) else { return Decision::GiveUp };
        let retry = job.charged(allowance);
        let backoff = rules.backoff_for(failure.class);
        let silence = self.outage.undecided_silence().filter(|_| failure.status.is_none());
        job.charge(allowance, silence);
        let wait = match failure.announced {
            Some(announced) => backoff.after(announced, rng),
            None => job.next_backoff(backoff, retry, rng),
        };
        let subqueue = if traits.budgeted { Subqueue::PaidRetry } else { Subqueue::FreeRetry };
        let retry = match job.prerequisite() {
            Some(_) => self.prerequisite_time_left(job).map(|left| (subqueue, wait.min(left))),
            None if failure.class == Class::Forbidden => self.after_forbidden(job, wait),
            None => self.has_retry_left(job, allowance).then_some((subqueue, wait)),
        };
        match retry {
            Some((subqueue, wait)) => Decision::Retry(subqueue, wait),
            None if silence.is_some() => Decision::Defer,
            None => Decision::GiveUp,
        }
    }

    fn is_exact(&self) -> bool {
        let allowance = self.failure.class.traits().allowance;
        allowance.is_none_or(|allowance| self.domain().rules.exact_retries[allowance as usize])
    }

    /// Whether the failure uses up none of the job's retries.
    fn is_free(&self, may_be_refusal: bool) -> bool {
        let keeps_circuit_open =
            matches!(self.permit.role, Role::CircuitProbe(_)) && matches!(self.signal, Signal::Down | Signal::Denied);
        let is_refusal = self.is_refusal && may_be_refusal && self.domain().traffic.has_given_page;
        keeps_circuit_open || is_refusal && self.failure.retryable && !self.is_exact()
    }

    fn has_retry_left(&self, job: &Job, allowance: Allowance) -> bool {
        let domain = self.domain();
        let rules = &domain.rules;
        let left = rules.retries[allowance as usize].saturating_add(1).saturating_sub(job.charged(allowance));
        // Many broken pages would otherwise queue for credit long after the run's last good page.
        let is_pointless = self.failure.class.traits().budgeted
            && !self.is_exact()
            && domain.traffic.has_given_page
            && domain.retries.is_hopeless(job, allowance)
            && !self.domains.can_pay(left, rules.backoff.max);
        left > 0 && !is_pointless
    }

    /// A prerequisite is retried for as long as the pages behind it would wait, not counting announced waits.
    fn prerequisite_time_left(&self, job: &mut Job) -> Option<Duration> {
        job.extend_prerequisite(self.failure.announced.unwrap_or_default());
        let end = job.prerequisite()?.since + self.domain().max_wait().unwrap_or(PREREQUISITE_PATIENCE);
        end.checked_sub(self.now).filter(|left| !left.is_zero())
    }

    /// Whether a retry would come from another address, or with a User-Agent that the job has not had.
    fn has_new_identity(&self, job: &Job) -> bool {
        self.has_rotating_exit
            || self.proxies.has_untried(&self.domain().proxies, job.tried_proxies)
            || job.charged(Allowance::Forbidden).max(1) < self.domain().rules.agents
    }

    /// The same request is repeated after a 403 only if the 403 may be a rate limit.
    fn after_forbidden(&self, job: &Job, wait: Duration) -> Option<(Subqueue, Duration)> {
        let domain = self.domain();
        let charged = job.charged(Allowance::Forbidden);
        let retries = domain.rules.retries;
        if self.has_new_identity(job) && charged <= retries[Allowance::Forbidden as usize] {
            return Some((Subqueue::FreeRetry, wait));
        }
        // A handful of URLs is no load.
        let urls = u64::from(domain.traffic.pages_while_busy + domain.traffic.in_flight) + domain.queue.len();
        let may_be_limit =
            domain.limiter().is_some_and(|it| it.is_load_related(Class::Forbidden) || urls as f64 >= TUNING.round);
        if self.is_exact() {
            None
        } else if domain.retries.forbids_at_times {
            (charged <= retries[Allowance::Server as usize]).then_some((Subqueue::FreeRetry, wait))
        } else {
            may_be_limit.then_some((Subqueue::Undecided, Duration::ZERO))
        }
    }
}
