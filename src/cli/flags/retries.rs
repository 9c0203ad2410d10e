//! Flags about which failures are retried, how often and how soon.

use std::time::Duration;

use crate::cli::flag::{choices, flags};
use crate::cli::statuses::{self, RetryRange, StatusRange};
use crate::cli::values::{self, Rate};
use crate::policy::backoff::Jitter;

flags! {
    pub struct RetryFlags under "Retry (N retries are N + 1 attempts)" {
        /// Retries for each of 5xx, 429 and network errors
        ///
        /// A class's own flag wins. Retries are counted per class and URL.
        #[flag(
            value = "N",
            common,
            per_domain,
            overrides = ["max-retries-5xx", "max-retries-429", "max-retries-network"],
        )]
        max_retries: Option<u32> = values::count,

        /// Retries for 5xx [default: 6]
        #[flag(value = "N", per_domain)]
        max_retries_5xx: Option<u32> = values::count,

        /// Retries for 429 [default: 8]
        #[flag(value = "N", per_domain)]
        max_retries_429: Option<u32> = values::count,

        /// Retries for timeouts and broken connections [default: 6]
        #[flag(value = "N", per_domain)]
        max_retries_network: Option<u32> = values::count,

        /// Retries for a name that was not found
        #[flag(value = "N", default = "1", per_domain)]
        max_retries_dns: u32 = values::count,

        /// Retries for 404, and for a page that fails --require
        #[flag(value = "N", default = "1", per_domain)]
        max_retries_404: u32 = values::count,

        /// Retries for 403, each with another proxy or User-Agent
        #[flag(value = "N", default = "3", per_domain)]
        max_retries_403: u32 = values::count,

        /// How retries are spread out in time
        #[flag(value = "KIND", default = "full", choices = choices::<Jitter>(), per_domain)]
        jitter: Jitter = values::choice::<Jitter>,

        /// The backoff before the first retry, which doubles from there
        #[flag(value = "TIME", default = "1s", per_domain)]
        base_delay: Duration = values::duration,

        /// The backoff before the first retry of a 429 [default: 5 × --base-delay]
        #[flag(value = "TIME", per_domain)]
        base_delay_429: Option<Duration> = values::duration,

        /// The longest backoff; it does not shorten a Retry-After
        #[flag(value = "TIME", default = "60s", per_domain)]
        max_delay: Duration = values::duration,

        /// The longest wait that a site may ask for; if it asks for more, its URLs fail
        #[flag(value = "TIME", default = "2h", per_domain)]
        max_retry_after: Duration = values::duration,

        /// Retries that each success earns
        #[flag(value = "N", default = "0.5")]
        retry_budget: f64 = values::ratio,

        /// Retries allowed without any success
        #[flag(value = "RATE", default = "10/s")]
        retry_floor: Rate = values::rate,

        /// Record these statuses as pages, such as 404,410 or 4xx,5xx
        #[flag(value = "STATUS", comma_separated, per_domain)]
        accept_status: Vec<StatusRange> = statuses::range,

        /// Retry these statuses, as server_error or as the class named, such as 409,52x,430=rate_limited
        ///
        /// Where this and --accept-status overlap, the narrower range wins.
        #[flag(value = "STATUS", comma_separated, per_domain)]
        retry_status: Vec<RetryRange> = statuses::retry_range,

        /// Do not learn a domain's limits from its refusals
        #[flag(per_domain)]
        no_adaptive: bool = values::switch,
    }
}
