//! The latest replies, from which diagnosis reads what sort of limit refused a request.

use std::collections::VecDeque;

use super::detector::FailureCount;
use super::reply::{FailureKind, Reply};
use super::tuning::TUNING;
use crate::policy::class::Class;

pub struct History {
    replies: VecDeque<Reply>,
    /// The requests that succeeded before the first failure.
    earlier_successes: u32,
}

impl History {
    pub fn new(earlier_successes: u32) -> Self {
        Self { replies: VecDeque::new(), earlier_successes }
    }

    pub fn push(&mut self, reply: Reply) {
        if self.replies.len() == TUNING.memory {
            self.replies.pop_front();
        }
        self.replies.push_back(reply);
    }

    /// The requests that were sent from `since` on, other than probes.
    fn ordinary(&self, since: f64) -> impl DoubleEndedIterator<Item = &Reply> {
        self.replies.iter().filter(move |reply| reply.sent >= since && reply.probe.is_none())
    }

    /// How many requests failed with `kind`, of those that were sent from `since` on.
    pub fn count(&self, kind: FailureKind, since: f64) -> FailureCount {
        let mut count = FailureCount::default();
        self.ordinary(since).for_each(|reply| count.add(reply.failure == Some(kind)));
        count
    }

    /// The same, without retries.
    pub fn count_first_attempts(&self, kind: FailureKind, since: f64) -> FailureCount {
        let mut count = FailureCount::default();
        self.ordinary(since).filter(|reply| !reply.is_retry).for_each(|reply| count.add(reply.failure == Some(kind)));
        count
    }

    /// Requests accepted a second, between a refusal at `since` and `until`. A site has no burst allowance left at a
    /// refusal, so this is at most one request above its limit.
    pub fn accepted_rate(&self, kind: FailureKind, since: f64, until: f64) -> f64 {
        let since = self.replies.front().map_or(since, |oldest| oldest.sent.max(since));
        self.accepted_since(kind, since).max(1) as f64 / (until - since).max(f64::EPSILON)
    }

    /// How many of the requests that were sent after `since` did not fail with `kind`.
    pub fn accepted_since(&self, kind: FailureKind, since: f64) -> usize {
        self.replies.iter().filter(|reply| reply.sent > since && reply.failure != Some(kind)).count()
    }

    /// Whether several failures have each been followed by a success, as random ones are.
    pub fn has_scattered_failures(&self, kind: FailureKind) -> bool {
        let pairs = self.replies.iter().zip(self.replies.iter().skip(1));
        let recoveries = pairs.filter(|(reply, next)| reply.failure == Some(kind) && next.failure.is_none());
        recoveries.filter(|(reply, next)| reply.sent < next.sent).count() > 1
    }

    /// The number of requests at a time that the site accepts, if that explains the refusals from `since` on: there are
    /// at least `least`, and on average they met `lead` more requests in progress than any recent run of accepted ones.
    /// Averages are compared, because delays on the way make the count for a single request unreliable.
    pub fn concurrency_limit(&self, kind: FailureKind, since: f64, least: usize, lead: f64) -> Option<u32> {
        let is_refused = |reply: &Reply| reply.failure == Some(kind);
        let refusals = || self.replies.iter().filter(|reply| reply.sent >= since && is_refused(reply));
        // Requests that are sent within a fraction of a round trip may reach the server in any order.
        let disorder = refusals().next()?.duration() / TUNING.round;
        let others_in_progress = |reply: &Reply| {
            let overlaps = |other: &&Reply| other.sent <= reply.sent + disorder && reply.sent < other.ended;
            // Of requests that were accepted together, each met only those before it.
            let was_met = |other: &&Reply| is_refused(reply) || (other.sent, other.ended) < (reply.sent, reply.ended);
            self.replies.iter().filter(|other| !is_refused(other)).filter(overlaps).filter(was_met).count() as u32
        };
        let mut levels: Vec<u32> = refusals().map(others_in_progress).collect();
        levels.sort_unstable();
        let run = TUNING.concurrency_run;
        let accepted = self.ordinary(0.0).rev().filter(|reply| !is_refused(reply)).take(3 * run);
        let accepted: Vec<u32> = accepted.map(others_in_progress).collect();
        let mean = |counts: &[u32]| f64::from(counts.iter().sum::<u32>()) / counts.len() as f64;
        let busiest = accepted.windows(accepted.len().clamp(1, run)).map(mean).fold(0.0, f64::max);
        // Delays can only raise a count, and a random failure can have any.
        let count = levels[levels.len() / 4];
        // A limit on concurrency refuses among the first requests, while one on the rate first allows a burst.
        let began_late = self.earlier_successes > count + TUNING.test_length && self.replies.len() < 3 * run;
        (levels[0] > 0 && levels.len() >= least && mean(&levels) >= busiest + lead && !began_late).then_some(count)
    }

    /// Whether the failures from `since` on look like the timeouts of a site that cannot keep up: they took longer than
    /// any success and much longer than some, but the successes were slow too. `latency` stands for earlier successes.
    pub fn look_like_overload(&self, kind: FailureKind, since: f64, latency: f64) -> bool {
        let recent = || self.replies.iter().filter(|reply| reply.ended >= since);
        let durations = |failure| recent().filter(move |reply| reply.failure == failure).map(Reply::duration);
        let quickest_failure = durations(Some(kind)).fold(f64::INFINITY, f64::min);
        let successes = || durations(None).chain([latency]);
        let were_timeouts = kind.class == Class::Timeout
            || successes().all(|took| took * TUNING.margin < quickest_failure)
                && successes().any(|took| took * TUNING.timeout_slowness < quickest_failure);
        were_timeouts && successes().any(|took| took * TUNING.hang_slowness > quickest_failure)
    }

    /// The requests that were in flight when the first failure from `since` on was sent, itself included.
    pub fn in_flight_at_failure(&self, kind: FailureKind, since: f64) -> u32 {
        self.ordinary(since).find(|reply| reply.failure == Some(kind)).map_or(1, |reply| reply.in_flight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::limiter::tests::{KIND, reply};

    fn history(earlier_successes: u32, replies: &[(f64, f64, bool)]) -> History {
        let mut history = History::new(earlier_successes);
        replies.iter().for_each(|&(sent, ended, succeeded)| history.push(reply(sent, ended, succeeded)));
        history
    }

    const TWO_AT_A_TIME: [(f64, f64, bool); 4] =
        [(0.1, 0.2, false), (0.3, 0.4, false), (0.0, 1.0, true), (0.0, 1.1, true)];

    #[test]
    fn refusals_beside_two_requests_in_progress_show_a_limit_of_two() {
        assert_eq!(history(0, &TWO_AT_A_TIME).concurrency_limit(KIND, 0.1, 2, 1.0), Some(2));
    }

    #[test]
    fn a_refusal_of_a_lone_request_or_a_long_run_of_successes_rules_that_out() {
        let with_lone = [&TWO_AT_A_TIME[..], &[(2.0, 2.1, false)]].concat();
        assert_eq!(history(0, &with_lone).concurrency_limit(KIND, 0.1, 2, 1.0), None);
        assert_eq!(history(50, &TWO_AT_A_TIME).concurrency_limit(KIND, 0.1, 2, 1.0), None);
    }

    #[test]
    fn only_failures_that_are_somewhat_slower_than_every_success_look_like_overload() {
        let overload = |took| history(0, &[(0.0, 1.0, true), (0.0, took, false)]).look_like_overload(KIND, 0.0, 0.5);
        assert_eq!([0.1, 0.9, 1.5, 30.0].map(overload), [false, false, true, false]);
    }

    #[test]
    fn retries_and_earlier_requests_are_left_out_of_the_count_of_first_attempts() {
        let mut history = history(0, &[(0.0, 0.1, false), (1.0, 1.1, false), (2.0, 2.1, true)]);
        history.push(Reply { is_retry: true, ..reply(3.0, 3.1, false) });
        assert_eq!(history.count_first_attempts(KIND, 1.0), FailureCount { failed: 1.0, seen: 2.0 });
    }

    #[test]
    fn the_accepted_rate_counts_from_the_refusal() {
        let history = history(0, &[(0.0, 0.1, true), (1.0, 1.1, false), (2.0, 2.1, true), (3.0, 3.1, true)]);
        assert_eq!(history.accepted_rate(KIND, 1.0, 5.0), 0.5);
    }
}
