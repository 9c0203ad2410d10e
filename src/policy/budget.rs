//! The retry budget. Successes pay for retries, so that a storm of failures cannot multiply the load.

use std::time::Duration;

use super::Time;

/// Unused credit from the floor is kept for this many seconds. Credit from successes is kept for the whole run.
const FLOOR_SECONDS: f64 = 10.0;

pub struct Budget {
    per_success: f64,
    earned: f64,
    /// Retries a second that need no success.
    floor: f64,
    floor_credit: f64,
    updated: Time,
}

impl Budget {
    pub fn new(per_success: f64, floor: f64) -> Self {
        Self { per_success, earned: 0.0, floor, floor_credit: floor, updated: Time::ZERO }
    }

    /// Counts a page. A retry that brought it was no waste, so it returns its credit, unless successes earn nothing.
    pub fn on_success(&mut self, used_credit: bool) {
        self.earned += self.per_success + f64::from(used_credit && self.per_success > 0.0);
    }

    /// Takes the credit for one retry, if there is that much.
    pub fn spend(&mut self, now: Time) -> bool {
        // A floor below one retry in ten seconds must still add up to a whole retry.
        let most = (self.floor * FLOOR_SECONDS).max(1.0);
        self.floor_credit = most.min(self.floor_credit + self.floor * now.saturating_sub(self.updated).as_secs_f64());
        self.updated = self.updated.max(now);
        if self.credit() < 1.0 {
            return false;
        }
        let from_floor = self.floor_credit.min(1.0);
        self.floor_credit -= from_floor;
        self.earned -= 1.0 - from_floor;
        true
    }

    /// When the floor alone will have paid for the next retry.
    pub fn next_credit(&self) -> Time {
        let missing = (1.0 - self.credit()).max(0.0);
        self.updated + Duration::from_secs_f64(missing / self.floor) + Duration::from_micros(1)
    }

    /// Whether this many retries could be paid for within `span`, without any further success.
    pub fn can_pay(&self, retries: u64, span: Duration) -> bool {
        retries as f64 <= self.credit() + self.floor * span.as_secs_f64()
    }

    fn credit(&self) -> f64 {
        self.floor_credit + self.earned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(budget: &mut Budget, seconds: u64) -> usize {
        std::iter::from_fn(|| budget.spend(Time::from_secs(seconds)).then_some(())).count()
    }

    #[test]
    fn a_run_starts_with_one_second_of_the_floor_and_saves_ten() {
        let mut budget = Budget::new(0.5, 10.0);
        assert_eq!([0, 2, 100].map(|at| drain(&mut budget, at)), [10, 20, 100]);
    }

    #[test]
    fn credit_from_successes_does_not_expire() {
        let mut budget = Budget::new(0.5, 0.0001);
        (0..100).for_each(|_| budget.on_success(false));
        assert_eq!(drain(&mut budget, 3600), 50);
    }

    #[test]
    fn a_retry_that_succeeds_returns_its_credit_unless_the_budget_is_zero() {
        for (per_success, want) in [(0.5, 15), (0.0, 0)] {
            let mut budget = Budget::new(per_success, 0.0001);
            (0..10).for_each(|_| budget.on_success(true));
            assert_eq!(drain(&mut budget, 0), want);
        }
    }

    #[test]
    fn the_slowest_floor_pays_in_the_end() {
        let mut budget = Budget::new(0.0, 1.0 / 3600.0);
        assert!(!budget.spend(Time::ZERO));
        assert!(budget.spend(budget.next_credit()));
    }
}
