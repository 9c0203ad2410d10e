//! The time of day, as the files store it.

use std::time::Duration;

use jiff::Timestamp;

/// The current time, cut to milliseconds.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).expect("the time is in range")
}

/// The time at which `wait` ends. It is rounded up, so that a later run never sends early.
pub fn time_after(wait: Duration) -> Timestamp {
    now().checked_add(Duration::from_millis(wait.as_millis() as u64 + 1)).unwrap_or(Timestamp::MAX)
}
