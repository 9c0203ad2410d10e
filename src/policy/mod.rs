//! The retry policy, one rule a file. Nothing here does I/O or reads a clock: `docs/retries.md` gives the reasons.

pub mod announced;
pub mod backoff;
pub mod breaker;
pub mod budget;
pub mod class;
pub mod doubt;
pub mod failure;
pub mod limiter;
pub mod outage;
pub mod proxies;
pub mod rules;
pub mod session;
pub mod snapshot;
pub mod spacing;

#[cfg(test)]
mod herd;

/// A moment, as the time since the run began.
pub type Time = std::time::Duration;

/// A domain's place in the scheduler's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainId(pub u32);

impl DomainId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
