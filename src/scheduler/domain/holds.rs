//! What holds a domain back other than its own failures: announced waits and quotas, robots.txt, and pauses.

use std::time::Duration;

use crate::policy::Time;

/// While its redirects are held back, a domain sends a request after this long, and then ever more rarely.
const FIRST_SAMPLE: Duration = Duration::from_secs(1);

pub struct Holds {
    /// The end of the last announced wait.
    pub until: Time,
    /// The wait is beyond `--max-retry-after`, so the domain's jobs are given up instead of kept.
    is_too_long: bool,
    pub quota_left: Option<u32>,
    pub crawl_delay: Duration,
    paused_since: Option<Time>,
    /// Requests such as robots.txt that the domain's pages are waiting for.
    pub prerequisites: u32,
    /// While its redirects lead to a domain that is far behind: since when, and when it may next send an untried job.
    backlog: Option<(Time, Time)>,
    /// The browser has all the pages that it can take.
    pub is_untried_paused: bool,
}

impl Holds {
    pub const NONE: Self = Self {
        until: Time::ZERO,
        is_too_long: false,
        quota_left: None,
        crawl_delay: Duration::ZERO,
        paused_since: None,
        prerequisites: 0,
        backlog: None,
        is_untried_paused: false,
    };

    pub fn is_too_long(&self, now: Time) -> bool {
        self.is_too_long && now < self.until
    }

    /// Notes an announced wait, and returns how much it adds to any that was already announced.
    pub fn hold(&mut self, now: Time, wait: Duration, max_retry_after: Duration) -> Duration {
        let added = (now + wait).saturating_sub(self.until.max(now));
        if !added.is_zero() {
            self.until = now + wait;
            self.is_too_long = wait > max_retry_after;
        }
        added
    }

    /// Several origins may share a domain, and the longest delay among them holds. Returns whether it has changed.
    pub fn raise_crawl_delay(&mut self, delay: Duration) -> bool {
        let is_longer = delay > self.crawl_delay;
        self.crawl_delay = self.crawl_delay.max(delay);
        is_longer
    }

    /// A prerequisite, such as a login's request, may be what ends the pause. Nothing else is sent while there is one.
    pub fn is_paused(&self) -> bool {
        self.paused_since.is_some() && !self.awaits_prerequisite()
    }

    /// Returns the length of the pause that this ends, or zero.
    pub fn set_paused(&mut self, now: Time, paused: bool) -> Duration {
        if paused {
            self.paused_since.get_or_insert(now);
        }
        self.paused_since.take_if(|_| !paused).map_or(Duration::ZERO, |since| now - since)
    }

    pub fn awaits_prerequisite(&self) -> bool {
        self.prerequisites > 0
    }

    /// While the domain's redirects are held back: when it may send one untried job, to see where that leads.
    pub fn next_sample_at(&self) -> Option<Time> {
        self.backlog.map(|(_, at)| at)
    }

    pub fn set_backlog(&mut self, now: Time, has_backlog: bool) {
        self.backlog = has_backlog.then(|| self.backlog.unwrap_or((now, now + FIRST_SAMPLE)));
    }

    pub fn on_sample_sent(&mut self, now: Time) {
        self.backlog = self.backlog.map(|(since, _)| (since, now + (now - since)));
    }
}
