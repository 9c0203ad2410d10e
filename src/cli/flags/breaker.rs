//! Flags for the circuit breaker, which pauses a domain that keeps failing.

use std::time::Duration;

use crate::cli::flag::flags;
use crate::cli::values::{self, Cooldown};

flags! {
    pub struct BreakerFlags under "Pause failing sites (circuit breaker)" {
        /// Pause a domain (open its circuit) when more than this share of first attempts fail [default: 30%]
        #[flag(value = "SHARE", per_domain)]
        breaker_threshold: Option<f64> = values::share,

        /// The period over which --breaker-threshold is measured
        #[flag(value = "TIME", default = "5m", per_domain)]
        breaker_window: Duration = values::positive_duration,

        /// The fewest first attempts before --breaker-threshold applies
        #[flag(value = "N", default = "20", per_domain)]
        breaker_min_requests: u32 = values::count,

        /// The pause before each probe, from the first to the longest; one value is a fixed pause
        #[flag(value = "TIME..TIME", default = "1s..10m", per_domain)]
        breaker_cooldown: Cooldown = values::cooldown,

        /// Give up on a domain that has served no page for this long [default: 15m, or 1m if it never replied]
        #[flag(value = "TIME", per_domain)]
        max_wait: Option<Duration> = values::duration,

        /// Stop, resumably, when the network or every proxy has been down this long
        #[flag(value = "TIME", default = "15m")]
        max_offline: Duration = values::duration,

        /// Never pause a domain after errors
        #[flag(per_domain)]
        no_breaker: bool = values::switch,
    }
}
