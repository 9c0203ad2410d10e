//! Runs the checks that decide a domain's doubts. While one is under way, the domain sends nothing else.

use super::queue::{Queue, Subqueue};
use super::traffic::Traffic;
use crate::policy::Time;
use crate::policy::doubt::{Check, JobDoubt, SiteReplies};
use crate::policy::limiter::Probe;
use crate::scheduler::job::Job;

/// A single doubt holds only its own job until its pause is over. This many together are checked at once.
const URGENT_DOUBTS: u64 = 3;
/// Before a check the domain is quiet for this many latencies, so that no limit near its speed refuses the job.
const QUIET_LATENCIES: u32 = 2;
/// Requests that are still in flight this many latencies after a check is due are not waited for.
const DRAIN_LATENCIES: u32 = 4;

/// If the next request belongs to a check: what to send, from where, and the earliest time for it.
pub fn next_request(
    replies: &SiteReplies,
    queue: &Queue,
    traffic: &Traffic,
    now: Time,
) -> Option<(Probe, Option<Subqueue>, Time)> {
    match replies.check {
        // The job's redirects go on from there.
        Some(Check::Job) => Some((Probe::Retry, Some(Subqueue::Immediate), now)),
        Some(Check::Controls { .. }) => Some((Probe::Control, None, now)),
        Some(Check::Ended { .. }) => None,
        None => {
            let due = queue.next_due(&[Subqueue::InDoubt])?;
            let latency = traffic.latency().unwrap_or_default();
            let at = match traffic.is_drained() {
                true => traffic.last_activity + latency * QUIET_LATENCIES,
                false => due + latency * DRAIN_LATENCIES,
            };
            let is_due = due <= now || queue.len_of(Subqueue::InDoubt) >= URGENT_DOUBTS;
            is_due.then_some((Probe::Retry, Some(Subqueue::InDoubt), at))
        }
    }
}

pub fn begin(replies: &mut SiteReplies, job: &mut Job) {
    replies.check = Some(Check::Job);
    job.set_doubt(job.doubt().map(JobDoubt::checked));
}

/// If a check is over, lets the jobs in doubt go on, and returns whether their reply was the site's real answer.
pub fn finish(replies: &mut SiteReplies, queue: &mut Queue, is_probing: bool, now: Time) -> Option<bool> {
    let is_answer = match replies.check? {
        Check::Ended { is_answer } => is_answer,
        // The job has given a page, has failed in another way, or has been redirected to another domain.
        Check::Job if !is_probing && queue.len_of(Subqueue::Immediate) == 0 => false,
        _ => return None,
    };
    replies.check = None;
    while let Some(mut job) = queue.pop(Subqueue::InDoubt) {
        job.set_doubt(job.doubt().map(|doubt| doubt.after_check(is_answer)));
        queue.push(if is_answer { Subqueue::Immediate } else { Subqueue::Refused }, now, now, job);
    }
    Some(is_answer)
}
