//! The numbers that the policy runs on.

use std::time::Duration;

use super::backoff::Backoff;
use super::breaker::BreakerRules;
use super::class::{Allowance, Class};

/// What may differ from one domain to the next.
#[derive(Clone, Debug)]
pub struct Rules {
    pub per_domain: u32,
    /// Requests a second.
    pub rate: Option<f64>,
    /// Indexed by [`Allowance`].
    pub retries: [u32; Allowance::COUNT],
    /// Which of those counts the user gave. They are exact: every failure is charged, and none ends a job early.
    pub exact_retries: [bool; Allowance::COUNT],
    pub backoff: Backoff,
    pub base_delay_429: Duration,
    pub max_retry_after: Duration,
    /// Whether the domain's limits are learned from its replies.
    pub adaptive: bool,
    pub breaker: Option<BreakerRules>,
    /// How many User-Agents there are to choose from.
    pub agents: u32,
}

impl Rules {
    /// Whether the circuit opens on the share of failures alone. Otherwise the limiter first rules out other causes.
    pub fn has_classic_breaker(&self) -> bool {
        self.breaker.as_ref().is_some_and(|breaker| breaker.classic || !self.adaptive)
    }

    pub fn backoff_for(&self, class: Class) -> Backoff {
        match class {
            Class::RateLimited => Backoff { base: self.base_delay_429, ..self.backoff },
            _ => self.backoff,
        }
    }
}

/// What holds for the whole run.
#[derive(Clone, Debug)]
pub struct Limits {
    pub concurrency: u32,
    pub retry_budget: f64,
    /// Retries a second.
    pub retry_floor: f64,
    pub max_offline: Duration,
    pub proxies: usize,
    pub rotating_proxy: bool,
}
