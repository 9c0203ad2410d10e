//! Measures the rate that a site allows, from the requests that it has accepted since its last refusal.

use std::collections::VecDeque;

use super::tuning::TUNING;

#[derive(Clone)]
pub struct Meter {
    began: f64,
    /// The site had no allowance left when the count began.
    follows_refusal: bool,
    accepted: f64,
    last_accepted_at: f64,
    /// The time and the count at the start of the latest rounds. The rate is constant between two of them.
    marks: VecDeque<(f64, f64)>,
}

impl Meter {
    pub fn new(began: f64, follows_refusal: bool) -> Self {
        Self { began, follows_refusal, accepted: 0.0, last_accepted_at: began, marks: [(began, 0.0)].into() }
    }

    pub fn accepted(&self) -> f64 {
        self.accepted
    }

    /// How long it took to accept them.
    pub fn seconds(&self) -> f64 {
        self.last_accepted_at - self.began
    }

    pub fn has_sample(&self) -> bool {
        self.accepted >= TUNING.round
    }

    /// Whether the site can surely sustain the [`Self::allowed_rate`].
    pub fn is_proof(&self) -> bool {
        self.follows_refusal && self.has_sample()
    }

    pub fn add(&mut self, sent: f64, count: f64) {
        self.accepted += count;
        self.last_accepted_at = self.last_accepted_at.max(sent);
    }

    pub fn start_round(&mut self) {
        if self.marks.len() > TUNING.longest_rest as usize {
            self.marks.pop_front();
        }
        self.marks.push_back((self.last_accepted_at, self.accepted));
    }

    /// When the round began, and the requests accepted in it.
    pub fn round(&self) -> (f64, f64) {
        self.marks.back().map_or((self.began, self.accepted), |&(at, before)| (at, self.accepted - before))
    }

    pub fn average_rate(&self, now: f64) -> f64 {
        self.accepted / (now - self.began).max(f64::EPSILON)
    }

    /// A rate that the site allows, given that it has refused a request and at `now` accepts one again.
    ///
    /// A site has less than one request's allowance left at a refusal, so the average from one refusal to the next is
    /// such a rate. So is that of any long stretch, less the `burst` that the site may have saved up before it.
    pub fn allowed_rate(&self, now: f64, burst: f64) -> f64 {
        let average = (self.accepted - f64::from(self.has_sample())).max(1.0) / (now - self.began);
        Some(average).filter(|rate| rate.is_finite()).unwrap_or(0.0).max(self.sustained_rate(burst, burst))
    }

    /// The best rate of a stretch up to the last accepted request, less the `burst`, that still has `least` requests.
    /// An announced wait comes after that request, so it is not counted.
    pub fn sustained_rate(&self, burst: f64, least: f64) -> f64 {
        let stretches =
            self.marks.iter().map(|(at, before)| (self.accepted - before - burst, self.last_accepted_at - at));
        let rates = stretches.filter(|(count, _)| *count >= least).map(|(count, time)| count / time);
        rates.filter(|rate| rate.is_finite()).fold(0.0, f64::max)
    }

    /// The rate of the last `count` requests, or zero if there were fewer. If a window of that many requests has
    /// refused the next one, this is its limit.
    pub fn recent_rate(&self, count: f64) -> f64 {
        let start = self.accepted - count;
        let mut later = (self.last_accepted_at, self.accepted);
        for &(at, accepted) in self.marks.iter().rev() {
            if accepted <= start {
                let start_at = at + (later.0 - at) * (start - accepted) / (later.1 - accepted);
                return Some(count / (self.last_accepted_at - start_at)).filter(|rate| rate.is_finite()).unwrap_or(0.0);
            }
            later = (at, accepted);
        }
        0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 100 requests at 1 a second, and then 100 at 10 a second.
    fn slow_then_fast() -> Meter {
        let mut meter = Meter::new(0.0, true);
        meter.add(100.0, 100.0);
        meter.start_round();
        meter.add(110.0, 100.0);
        meter
    }

    #[test]
    fn a_fast_stretch_proves_its_rate_less_the_burst() {
        assert_eq!(slow_then_fast().allowed_rate(110.0, 20.0), 8.0);
    }

    #[test]
    fn where_a_burst_explains_the_fast_stretch_only_the_average_is_proven() {
        assert_eq!(slow_then_fast().allowed_rate(199.0, 100.0), 1.0);
    }

    #[test]
    fn the_recent_rate_spans_rounds() {
        assert_eq!([50.0, 150.0, 201.0].map(|count| slow_then_fast().recent_rate(count)), [10.0, 2.5, 0.0]);
    }
}
