//! Reads what a reply announces about waiting: `Retry-After`, or a quota and when it is renewed.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::header::{DATE, HeaderMap, HeaderName, RETRY_AFTER};

static REMAINING: [HeaderName; 3] = [
    HeaderName::from_static("ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-rate-limit-remaining"),
];
static RESET: [HeaderName; 3] = [
    HeaderName::from_static("ratelimit-reset"),
    HeaderName::from_static("x-ratelimit-reset"),
    HeaderName::from_static("x-rate-limit-reset"),
];
/// Longer waits are cut to this, which keeps every sum of times in range.
const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
/// A reset above this is a Unix time (September 2001 or later), not a number of seconds.
const UNIX_SECONDS: f64 = 1e9;
const UNIX_MILLISECONDS: f64 = 1e12;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Announced {
    /// How long the whole domain must be left alone.
    pub wait: Option<Duration>,
    /// How many requests are left in the quota.
    pub remaining: Option<u32>,
}

/// `clock` is asked only if the reply has no `Date`.
pub fn announced(status: u16, headers: &HeaderMap, clock: impl Fn() -> SystemTime) -> Announced {
    let header = |name: &HeaderName| headers.get(name)?.to_str().ok();
    let now = || header(&DATE).and_then(date).unwrap_or_else(&clock);
    let quota = |names: &[HeaderName]| names.iter().find_map(|name| number(header(name)?));
    let remaining = quota(&REMAINING).map(|left| left as u32);

    let retry_after = || {
        let value = header(&RETRY_AFTER)?;
        number(value).map_or_else(|| date(value)?.duration_since(now()).ok(), seconds)
    };
    let reset = || {
        let reset = quota(&RESET)?;
        if reset < UNIX_SECONDS {
            return seconds(reset);
        }
        let at = if reset < UNIX_MILLISECONDS { reset } else { reset / 1000.0 };
        seconds(at - now().duration_since(UNIX_EPOCH).ok()?.as_secs_f64())
    };
    let mut wait = if matches!(status, 429 | 503 | 403) { retry_after().filter(|wait| !wait.is_zero()) } else { None };
    if wait.is_none() && (status == 429 || remaining == Some(0)) {
        wait = reset();
    }
    Announced { wait, remaining }
}

/// The first number of a value such as `30`, `0.5` or `30, 30`.
fn number(value: &str) -> Option<f64> {
    let first = value.split([',', ';']).next()?.trim();
    first.parse().ok().filter(|_| first.ends_with(|c: char| c.is_ascii_digit()))
}

fn seconds(count: f64) -> Option<Duration> {
    (count > 0.0).then(|| Duration::from_secs_f64(count.min(CENTURY)))
}

fn date(value: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(value.trim()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Sun, 06 Nov 2033 08:49:37 GMT.
    const NOW: u64 = 2_014_879_777;

    fn wait(status: u16, headers: &[(&str, &str)]) -> Option<f64> {
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap())).collect();
        announced(status, &headers, || UNIX_EPOCH + Duration::from_secs(NOW)).wait.map(|wait| wait.as_secs_f64())
    }

    #[test]
    fn retry_after_reads_seconds_and_every_date_form() {
        for (value, want) in [
            ("120", 120.0),
            (" 0.5 ", 0.5),
            ("7, 7", 7.0),
            ("Sun, 06 Nov 2033 08:49:47 GMT", 10.0),
            ("Sunday, 06-Nov-33 08:49:47 GMT", 10.0),
            ("Sun Nov  6 08:49:47 2033", 10.0),
            (&"9".repeat(400), CENTURY),
        ] {
            assert_eq!(wait(429, &[("retry-after", value)]), Some(want), "{value}");
        }
    }

    #[test]
    fn a_past_or_unreadable_value_announces_nothing() {
        for value in ["0", "-3", "soon", "", "NaN", "inf", "Wed, 21 Oct 2015 07:28:00 GMT"] {
            assert_eq!(wait(503, &[("retry-after", value)]), None, "{value}");
        }
        assert_eq!(wait(500, &[("retry-after", "5")]), None);
    }

    #[test]
    fn a_date_is_measured_by_the_servers_clock() {
        let headers = [("date", "Wed, 21 Oct 2015 07:28:00 GMT"), ("retry-after", "Wed, 21 Oct 2015 07:28:30 GMT")];
        assert_eq!(wait(503, &headers), Some(30.0));
    }

    #[test]
    fn a_reset_counts_on_a_429_or_a_spent_quota() {
        assert_eq!(wait(429, &[("ratelimit-reset", "9")]), Some(9.0));
        assert_eq!(wait(200, &[("x-ratelimit-remaining", "1"), ("x-ratelimit-reset", "9")]), None);
        for reset in [(NOW + 9).to_string(), format!("{}000", NOW + 9)] {
            assert_eq!(wait(200, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)]), Some(9.0));
        }
        assert_eq!(wait(429, &[("retry-after", "2"), ("ratelimit-reset", "9")]), Some(2.0));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_value_gives_a_bounded_wait_or_none(
            value in "\\PC*|[-+0-9.eE, ]{0,30}|Sun, [0-9]{2} Nov [0-9]{4} [0-9:]{8} GMT",
        ) {
            for name in ["retry-after", "ratelimit-reset", "date"] {
                let wait = wait(429, &[(name, &value), ("retry-after", &value)]);
                prop_assert!(wait.is_none_or(|seconds| (0.0..1e12).contains(&seconds)));
            }
        }
    }
}
