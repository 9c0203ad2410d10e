//! Even spacing between a domain's requests.

use std::time::Duration;

use super::Time;

/// Timers fire up to this late. Making that up keeps a rate of thousands a second exact.
pub const TIMER_SLACK: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Default)]
pub struct Spacing {
    /// When the last request was due.
    last: Option<Time>,
}

impl Spacing {
    pub fn next(self, gap: Duration) -> Time {
        self.last.filter(|_| !gap.is_zero()).map_or(Time::ZERO, |last| last + gap)
    }

    /// Puts the next request off by `span`.
    pub fn postpone(&mut self, span: Duration) {
        self.last = self.last.map(|last| last + span);
    }

    pub fn sent(&mut self, now: Time, gap: Duration) {
        let due = self.next(gap);
        let late = now.saturating_sub(due);
        // After a pause there is nothing to make up.
        let resumed = self.last.is_none() || late > gap + TIMER_SLACK * 2;
        self.last = Some(if resumed { now } else { now - late.min(TIMER_SLACK) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coarse_timer_still_gives_the_exact_rate() {
        let mut spacing = Spacing::default();
        let gap = Duration::from_micros(400);
        let mut sent = 0;
        for now in (0..=1000).map(Time::from_millis) {
            while spacing.next(gap) <= now {
                spacing.sent(now, gap);
                sent += 1;
            }
        }
        assert_eq!(sent, 2501);
    }

    #[test]
    fn a_pause_earns_no_burst() {
        let mut spacing = Spacing::default();
        let gap = Duration::from_secs(1);
        spacing.sent(Time::ZERO, gap);
        spacing.sent(Time::from_secs(60), gap);
        assert_eq!(spacing.next(gap), Time::from_secs(61));
    }
}
