//! How a domain's retries have fared, which shows when more of them are pointless, and whether a 403 is final.

use crate::policy::class::{Allowance, Class};
use crate::scheduler::job::Job;

/// A 403 is taken as final once this many URLs have got it a second time, and none has recovered.
const RECHECKS: u8 = 4;
/// A job is hopeless when it has failed this many times more than any job that went on to succeed.
const HOPELESS_MARGIN: u8 = 3;

#[derive(Default)]
pub struct RetryRecord {
    most_failures_before_success: u8,
    /// A job has given its page after a failure or a refusal. A reply in doubt that proved to be real was neither.
    pub has_any_succeeded: bool,
    pending_rechecks: u8,
    failed_rechecks: u8,
    /// A URL that got a 403 has later succeeded, although nothing about the request had changed. A 403 is then
    /// retried like a server error.
    pub forbids_at_times: bool,
}

impl RetryRecord {
    /// Notes how an attempt ended: with a page, or with a failure of this class.
    pub fn on_outcome(&mut self, job: &Job, failure: Option<Class>) {
        if failure.is_none() {
            self.most_failures_before_success = self.most_failures_before_success.max(job.failures_here);
            self.has_any_succeeded |= job.failures_here > 0 || job.has_failed_here && job.doubt().is_none();
        }
        if job.is_recheck {
            self.pending_rechecks = self.pending_rechecks.saturating_sub(1);
            self.failed_rechecks = self.failed_rechecks.saturating_add(u8::from(failure == Some(Class::Forbidden)));
            self.forbids_at_times |= failure.is_none();
        }
    }

    /// Whether enough rechecks are under way to show whether others are worth making.
    pub fn awaits_rechecks(&self) -> bool {
        self.pending_rechecks >= RECHECKS && !self.forbids_at_times
    }

    /// Decides whether a job that got a 403 is requested again, to see whether that was a rate limit.
    pub fn start_recheck(&mut self, job: &mut Job, is_load_related: bool) -> bool {
        let (each, in_all) = if is_load_related { (RECHECKS, RECHECKS * RECHECKS) } else { (1, RECHECKS) };
        let is_worthwhile = job.charged(Allowance::Forbidden) <= each.into() && self.failed_rechecks < in_all;
        if is_worthwhile || self.forbids_at_times {
            self.pending_rechecks = self.pending_rechecks.saturating_add(1);
            job.is_recheck = true;
        }
        is_worthwhile || self.forbids_at_times
    }

    /// How many gaps of the learned rate to leave unused for this job. They double with each failure, up to as many
    /// failures as another job has recovered from. More than that suggest a broken page, which is not worth the time.
    pub fn extra_gaps(&self, job: &Job) -> u32 {
        let recoverable = job.failures_here.min(self.most_failures_before_success).min(6);
        if job.failures_here > 2 { 1 << recoverable.saturating_sub(3) } else { 0 }
    }

    pub fn is_hopeless(&self, job: &Job, allowance: Allowance) -> bool {
        job.charged(allowance) >= u32::from(self.most_failures_before_success) + u32::from(HOPELESS_MARGIN)
    }
}
