//! Tests a doubtful alarm before the rate is cut, by sending a few requests much faster.
//!
//! A site that has just refused a request has no allowance left, so it cannot accept them. That shows in far less time
//! than a slowdown takes.

use super::detector::FailureCount;
use super::tuning::TUNING;

pub struct Speedup {
    /// The rate at the alarm, and when the failure that raised it was sent.
    rate: f64,
    since: f64,
    last_sent: f64,
    count: FailureCount,
    is_noisy: bool,
}

impl Speedup {
    pub fn new(rate: f64, since: f64, is_noisy: bool) -> Self {
        Self { rate, since, last_sent: since, count: FailureCount::default(), is_noisy }
    }

    pub fn rate(&self) -> f64 {
        self.rate * TUNING.speedup
    }

    /// Takes whether the request that was `sent` at that time failed. In the end, returns whether the alarm was false.
    pub fn on_reply(&mut self, sent: f64, failed: bool) -> Option<bool> {
        if sent >= self.since {
            self.last_sent = self.last_sent.max(sent);
            self.count.add(failed);
        }
        let most_under_limit = 1.0 + self.rate * (self.last_sent - self.since) / TUNING.slowdown_share;
        let is_false = self.count.seen - self.count.failed > most_under_limit;
        let is_refused = self.count.failed >= TUNING.speedup_failures + f64::from(self.is_noisy);
        (is_false || is_refused || self.count.seen >= 2.0 * TUNING.round).then_some(is_false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The result after an alarm at one request a second, if the replies (`x` for a failure) come `gap` seconds apart.
    fn is_false_alarm(replies: &str, gap: f64) -> Option<bool> {
        let mut speedup = Speedup::new(1.0, 0.0, false);
        (1..).zip(replies.chars()).find_map(|(number, reply)| speedup.on_reply(f64::from(number) * gap, reply == 'x'))
    }

    #[test]
    fn an_alarm_is_false_only_if_the_site_accepts_more_than_a_limit_could() {
        assert_eq!(["..", "xx", "x.x"].map(|replies| is_false_alarm(replies, 0.25)), [true, false, false].map(Some));
        assert_eq!(is_false_alarm(&".".repeat(20), 1.0), Some(false));
    }
}
