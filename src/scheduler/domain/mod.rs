//! One domain: its waiting jobs, and what its requests and their outcomes change.

mod checks;
mod health;
mod holds;
pub mod next_step;
mod queue;
mod retries;
mod traffic;
mod untried;

use std::sync::Arc;
use std::time::Duration;

use rand::Rng;

use self::health::{Health, Observation};
use self::holds::Holds;
pub use self::queue::{Queue, Subqueue};
pub use self::retries::RetryRecord;
pub use self::traffic::{Latency, Traffic};
use super::job::Job;
use super::permit::{Delay, Permit, Reason, Role};
use super::pool::Condition;
use crate::policy::Time;
use crate::policy::breaker::{Circuit, Signal};
use crate::policy::class::Class;
use crate::policy::doubt::SiteReplies;
use crate::policy::failure::Failure;
use crate::policy::limiter::{Limiter, Probe, TUNING};
use crate::policy::proxies::Choice;
use crate::policy::rules::Rules;
use crate::policy::snapshot::{DomainSnapshot, ReportedLimit};
use crate::policy::spacing::Spacing;

/// There may be hundreds of thousands of these, so state that most domains never need is boxed.
pub struct Domain {
    pub rules: Arc<Rules>,
    pub proxies: Choice,
    /// The User-Agent that last worked.
    pub agent: u32,
    pub queue: Queue,
    pub traffic: Traffic,
    spacing: Spacing,
    pub retries: RetryRecord,
    pub has_credit: bool,
    holds: Option<Box<Holds>>,
    health: Option<Box<Health>>,
    replies: Option<Box<SiteReplies>>,
}

impl Domain {
    pub fn new(rules: Arc<Rules>, proxies: Choice) -> Self {
        Self {
            rules,
            proxies,
            agent: 0,
            queue: Queue::default(),
            traffic: Traffic::default(),
            spacing: Spacing::default(),
            retries: RetryRecord::default(),
            has_credit: false,
            holds: None,
            health: None,
            replies: None,
        }
    }

    pub fn holds(&self) -> &Holds {
        self.holds.as_deref().unwrap_or(&Holds::NONE)
    }

    pub fn holds_mut(&mut self) -> &mut Holds {
        self.holds.get_or_insert_with(|| Box::new(Holds::NONE))
    }

    pub fn replies(&self) -> Option<&SiteReplies> {
        self.replies.as_deref()
    }

    pub fn replies_mut(&mut self) -> &mut SiteReplies {
        self.replies.get_or_insert_default()
    }

    /// Stops using the domain's page as a probe, and frees what is known of its replies.
    pub fn forget_pages(&mut self) {
        self.traffic.has_repeatable_page = false;
        self.replies = None;
    }

    pub fn limiter(&self) -> Option<&Limiter> {
        self.health.as_ref()?.limiter()
    }

    pub fn circuit(&self) -> Circuit {
        self.health.as_ref().map_or(Circuit::Closed, |health| health.circuit())
    }

    pub fn max_wait(&self) -> Option<Duration> {
        health::max_wait(&self.rules, &self.traffic)
    }

    pub fn condition(&self) -> Condition {
        // Headers alone prove little, because the body may never come.
        match (self.traffic.is_unhealthy() || self.circuit() != Circuit::Closed, self.traffic.latency()) {
            (true, _) => Condition::Unhealthy,
            (false, Some(_)) => Condition::Healthy,
            (false, None) => Condition::Unknown,
        }
    }

    /// Whether a retry is due that would need credit from the budget.
    pub fn wants_credit(&self, now: Time) -> bool {
        !self.has_credit && self.queue.is_due(Subqueue::PaidRetry, now)
    }

    /// Takes the job for a request that [`Self::next_step`] has admitted, and counts the request as sent. Returns the job, and
    /// the spacing to go back to if the request is not sent after all.
    pub fn start_request(
        &mut self,
        now: Time,
        role: Role,
        subqueue: Option<Subqueue>,
        rng: &mut impl Rng,
    ) -> (Option<Job>, Spacing) {
        let mut job = match subqueue {
            Some(Subqueue::Untried) if role.probe() == Some(Probe::Random) => self.queue.pop_random_untried(rng),
            Some(Subqueue::Untried) if self.holds().next_sample_at().is_some() => {
                // The other end of the list is the likeliest to lead somewhere else.
                self.holds_mut().on_sample_sent(now);
                self.queue.untried.switch_ends();
                self.queue.pop(Subqueue::Untried)
            }
            _ => subqueue.and_then(|subqueue| self.queue.pop(subqueue)),
        };
        if let (Some(job), Some(Subqueue::InDoubt), Role::LimitProbe(_)) = (&mut job, subqueue, role) {
            checks::begin(self.replies_mut(), job);
            // Its state keeps each probe alone, and may have been freed since the doubt arose.
            self.health_mut(now);
        }
        self.has_credit &= role != Role::PaidRetry;
        let spacing_before = self.spacing;
        let (gap, spaced_by) = self.gap();
        self.spacing.sent(now, gap);
        // A URL that keeps failing goes well under the learned rate, so that load cannot be what makes it a dead letter.
        if let Some(job) = job.as_ref().filter(|_| spaced_by == Delay::Pace && role.probe().is_none()) {
            self.spacing.postpone(gap * self.retries.extra_gaps(job));
        }
        let was_idle = self.traffic.on_sent(now, self.holds().until, gap * 2 + Duration::from_secs_f64(TUNING.moment));
        if let Some(health) = &mut self.health {
            if was_idle {
                health.on_idle_until(now);
            }
            health.is_probing |= role.probe().is_some();
        }
        (job, spacing_before)
    }

    /// Notes that a request's outcome is known, or with `was_sent` false that the permit was not used.
    pub fn end_request(&mut self, permit: &Permit, was_sent: bool) {
        self.traffic.on_settled(permit.is_among_first);
        if let Some(health) = self.health.as_mut().filter(|_| permit.role.probe().is_some()) {
            health.is_probing = false;
        }
        if !was_sent {
            self.spacing = permit.spacing_before;
        }
    }

    /// Learns from an outcome that is the site's own doing. Returns whether it was a refusal because of load.
    pub fn observe(
        &mut self,
        now: Time,
        permit: &Permit,
        failure: Option<Failure>,
        signal: Signal,
        is_contended: bool,
        rng: &mut impl Rng,
    ) -> bool {
        if let (None, Some(_), Some(replies)) = (&permit.job, failure, &mut self.replies) {
            replies.on_control_failed(signal == Signal::Alive);
        }
        if let Some(job) = &permit.job {
            if job.failures_here > 0 {
                self.queue.on_retry_ended(failure.is_none());
            }
            self.retries.on_outcome(job, failure.map(|failure| failure.class));
            if failure.is_none() {
                self.agent = permit.agent;
            }
        }
        if failure.is_some_and(|failure| failure.class == Class::Forbidden) && permit.agent == self.agent {
            self.agent = (self.agent + 1) % self.rules.agents;
        }
        if self.health.is_none() && signal == Signal::Alive && !self.rules.has_classic_breaker() {
            return false;
        }
        let seen = Observation {
            now,
            permit,
            failure,
            signal,
            is_contended,
            waiting: self.queue.len(),
            fresh: self.queue.fresh_len(),
            untried: self.queue.fresh_len() - self.queue.len_of(Subqueue::Refused),
            retries_succeed: self.retries.has_any_succeeded,
        };
        self.health_mut(now);
        self.health.as_mut().is_some_and(|health| health.observe(&self.rules, &self.traffic, &seen, rng))
    }

    fn health_mut(&mut self, now: Time) -> &mut Health {
        self.health.get_or_insert_with(|| Box::new(Health::new(now)))
    }

    /// Takes a job that [`Self::next_step`] says to give up.
    pub fn take_to_give_up(&mut self, now: Time, subqueue: Subqueue, reason: Reason) -> Option<Job> {
        if let (Reason::CircuitOpen(_), Some(health)) = (reason, &mut self.health) {
            health.give_up(&self.rules, now);
        }
        self.queue.pop(subqueue)
    }

    /// Takes a job that got a 403, once it is clear whether to request it again, and says whether to.
    pub fn take_decided(&mut self) -> Option<(Job, bool)> {
        let undecided = Some(self.queue.len_of(Subqueue::Undecided)).filter(|&count| count > 0)?;
        let is_clear = self.limiter().is_none_or(|limiter| !limiter.is_undecided(Class::Forbidden));
        let is_list_done = self.queue.fresh_len() == 0 && self.traffic.is_drained();
        let is_last = is_list_done && self.queue.len() == undecided;
        if !is_last && (self.retries.awaits_rechecks() || !is_clear && !is_list_done) {
            return None;
        }
        let is_load_related = self.limiter().is_some_and(|limiter| limiter.is_load_related(Class::Forbidden));
        let mut job = self.queue.pop(Subqueue::Undecided)?;
        let is_rechecked = self.traffic.has_given_page && self.retries.start_recheck(&mut job, is_load_related);
        Some((job, is_rechecked))
    }

    /// Notes an announced wait, and returns whether it is longer than any that was already announced.
    pub fn hold(&mut self, now: Time, wait: Duration) -> bool {
        let max_retry_after = self.rules.max_retry_after;
        let added = self.holds_mut().hold(now, wait, max_retry_after);
        self.health_mut(now).extend_max_wait(now, added);
        !added.is_zero()
    }

    pub fn set_paused(&mut self, now: Time, paused: bool) {
        let length = self.holds_mut().set_paused(now, paused);
        if let Some(health) = &mut self.health {
            health.extend_max_wait(now - length, length);
        }
    }

    pub fn on_local_outage_ended(&mut self, now: Time, since: Time) {
        if let Some(health) = &mut self.health {
            health.on_local_outage_ended(now, since);
        }
    }

    /// Call this after every change. It returns the changes that are worth reporting: the old and new circuit, and
    /// the new limit. It also ends probing that has nothing to probe with, and frees state that is no longer needed.
    pub fn tidy(&mut self, now: Time) -> (Option<(Circuit, Circuit)>, Option<ReportedLimit>) {
        let Some(health) = &mut self.health else { return (None, None) };
        if let Some(replies) = &mut self.replies
            && checks::finish(replies, &mut self.queue, health.is_probing, now) == Some(true)
        {
            health.on_doubts_cleared(now);
        }
        let changes = (health.take_circuit_change(), health.take_limit_change());
        let is_empty = self.queue.len() == 0;
        // In a chain, the page that ends a closure is followed by the next one at once.
        let may_go_on = is_empty && health.limiter().is_some_and(Limiter::is_testing);
        let has_no_probe = self.queue.fresh_len() == 0 && (is_empty || !self.traffic.has_repeatable_page);
        if self.traffic.is_drained() && has_no_probe && !may_go_on {
            health.cancel_probing(now);
        }
        // A domain that works may get more jobs, and its failures so far would then still matter.
        if self.traffic.is_drained() && is_empty && !self.traffic.has_replied && health.is_forgettable(&self.rules) {
            self.health = None;
        }
        changes
    }

    pub fn snapshot(&self, now: Time) -> DomainSnapshot {
        let learned = self.health.as_ref().map(|health| health.snapshot(&self.rules, now)).unwrap_or_default();
        DomainSnapshot {
            hold: self.holds().until.saturating_sub(now),
            crawl_delay: self.holds().crawl_delay,
            ..learned
        }
    }

    /// Restores the circuit and the learned limits. The previous owner may have sent its last request just now.
    pub fn restore(&mut self, now: Time, from: &DomainSnapshot) {
        self.spacing.sent(now, Duration::ZERO);
        if from.circuit.is_some() || from.pace.is_some() || from.concurrency.is_some() {
            let rules = self.rules.clone();
            self.health_mut(now).restore(&rules, now, from);
        }
    }
}
