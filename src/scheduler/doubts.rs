//! Replies that claim to be a success and may be a refusal: what the caller is told, and where their jobs wait.

use super::Scheduler;
use super::domain::Subqueue;
use super::permit::{Permit, Settled};
use crate::policy::breaker::Signal;
use crate::policy::class::Allowance;
use crate::policy::doubt::{Data, Judgement, Look, Remedy, Sign};
use crate::policy::failure::Failure;
use crate::policy::{DomainId, Time};

/// On a shorter list, repeating one of the first requests would cost more than a tenth.
const FEWEST_JOBS_TO_WAIT: u64 = 20;

impl Scheduler {
    /// Says what to make of a page or a redirect. Call it before the permit is settled.
    pub fn judge(&mut self, permit: &mut Permit, look: &Look) -> Judgement {
        let domain = &mut self.domains[permit.domain];
        let is_exact = domain.rules.exact_retries[Allowance::NotFound as usize];
        // A refusal is quicker than a page, so it can arrive before the page that would show it to be unusual.
        let is_early = domain.traffic.first_unsettled > u8::from(permit.is_among_first);
        let is_long = domain.queue.len() >= FEWEST_JOBS_TO_WAIT;
        let is_last = domain.queue.len() == 0;
        let replies = domain.replies_mut();
        // Until the site has given a page, only retries could decide, and the user has said how many to make.
        if is_exact && look.sign == Some(Sign::Rejected) && !replies.has_given_page() {
            return Judgement::Reject(Sign::Rejected);
        }
        let Some(job) = &mut permit.job else { return replies.judge_control(look) };
        let mut doubt = job.doubt();
        if permit.is_released {
            replies.resume_check(doubt);
        }
        let is_bare = look.data == Data::Blank && look.is_short && look.sign.is_none() && !replies.has_given_page();
        let judgement = (is_bare && (is_long || doubt.is_some()))
            .then(|| replies.judge_at_start(look, &mut doubt, is_early))
            .flatten()
            .unwrap_or_else(|| replies.judge(look, &mut doubt, permit.role.probe().is_some()));
        job.set_doubt(doubt);
        if is_last && look.sign.is_none() {
            replies.shorten_check();
        }
        permit.is_final = matches!(judgement, Judgement::Reject(sign) if sign != Sign::CutOff) && !is_exact;
        judgement
    }

    /// Whether a page of this domain is the control for its doubts.
    pub fn has_control(&self, id: DomainId) -> bool {
        self.domains[id].replies().is_some_and(|replies| replies.has_control())
    }

    pub(super) fn on_doubt(&mut self, now: Time, permit: &mut Permit, remedy: Remedy, from: DomainId) -> Settled {
        let retry = match remedy {
            Remedy::Refusal => return self.on_failure(now, permit, Failure::in_doubt(), from),
            Remedy::Retry(retry) => retry.into(),
            Remedy::Check => 0,
        };
        // The limiter hears of it at once, or the whole list could be spent on refusals before the first verdict. On a
        // site that has given no page, a wrong selector is far more likely than a limit.
        if self.domains[permit.domain].replies().is_some_and(|replies| replies.has_given_page()) {
            self.observe(now, permit, Some(Failure::in_doubt()), Signal::Throttled);
        } else {
            self.observe(now, permit, None, Signal::Alive);
        }
        let Some(mut job) = permit.job.take() else { return Settled::default() };
        job.on_failure(false);
        let wait = self.domains[from].rules.backoff.ceiling(retry);
        let subqueue = if remedy == Remedy::Check { Subqueue::InDoubt } else { Subqueue::FreeRetry };
        self.domains[from].queue.push(subqueue, now, now + wait, job);
        Settled { counted: true, retry_in: None }
    }
}
