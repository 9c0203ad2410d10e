//! Flags that limit concurrency, rate, time and size.

use std::time::Duration;

use crate::cli::flag::flags;
use crate::cli::values::{self, Rate};

flags! {
    pub struct LoadFlags under "Limit load, time and size" {
        /// The most requests at a time
        #[flag(short = 'c', value = "N", default = "64", common)]
        concurrency: u32 = values::workers,

        /// The most requests at a time to one domain
        #[flag(value = "N", default = "8", common, per_domain)]
        per_domain: u32 = values::workers,

        /// The highest request rate for one domain, such as 5/s or 100/m
        #[flag(value = "RATE", common, per_domain)]
        rate: Option<Rate> = values::rate,

        /// Time to resolve and connect
        #[flag(value = "TIME", default = "10s", per_domain)]
        connect_timeout: Duration = values::positive_duration,

        /// Longest wait for the headers, or for the next bytes
        #[flag(value = "TIME", default = "15s", per_domain)]
        timeout: Duration = values::positive_duration,

        /// Time for one whole attempt
        ///
        /// Unless it is given, a body of known length may take longer while it arrives at 1 KiB a second or more.
        #[flag(value = "TIME", default = "2m", per_domain)]
        max_time: Duration = values::positive_duration,

        /// Largest body, after decompression
        #[flag(value = "SIZE", default = "32MiB", per_domain)]
        max_body_size: u64 = values::size,

        /// Most redirects to follow for one URL
        #[flag(value = "N", default = "10", per_domain)]
        max_redirects: u16 = values::redirects,

        /// Stop the run after this long, resumably, with status 3
        #[flag(value = "TIME", not_inherited)]
        deadline: Option<Duration> = values::positive_duration,
    }
}
