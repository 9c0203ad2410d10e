//! Reads what a reply announces about limits: a wait, a quota and its reset, or that the page is not ready yet.
//!
//! Services spell these in many ways. The spellings are the tables below, and one parser reads them all.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{AGE, DATE, HeaderMap};

use super::class::Class;

/// Headers that ask for a wait, with the seconds in one unit of their value. The most precise come first.
const WAIT_HEADERS: [(&str, f64); 3] =
    [("retry-after-ms", 0.001), ("x-ms-retry-after-ms", 0.001), ("retry-after", 1.0)];

/// Pairs of headers that give a quota: the requests remaining, and when the count is reset.
const QUOTA_HEADERS: [(&str, &str); 5] = [
    ("ratelimit-remaining", "ratelimit-reset"),
    ("x-ratelimit-remaining", "x-ratelimit-reset"),
    ("x-rate-limit-remaining", "x-rate-limit-reset"),
    ("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"),
    ("anthropic-ratelimit-requests-remaining", "anthropic-ratelimit-requests-reset"),
];

/// The keys for the same two values in the `RateLimit` header: in IETF draft 10, and in draft 7.
const QUOTA_KEYS: [(&str, &str); 2] = [("r", "t"), ("remaining", "reset")];

/// Headers that mark a 200 with `Retry-After` as an error message instead of the page.
const NOT_READY_HEADERS: [&str; 2] = ["mediawiki-api-error", "x-database-lag"];

/// Longer waits are cut to this, which keeps every sum of times in range.
const CENTURY_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;
/// A number above this is a Unix time (September 2001 or later), not a number of seconds.
const UNIX_SECONDS: f64 = 1e9;
const UNIX_MILLISECONDS: f64 = 1e12;

/// All that a reply's status and headers say about limits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Announced {
    /// How long to wait before the next request.
    pub wait: Option<Duration>,
    /// The wait concerns this URL alone, as a 202's does. Every other wait holds the whole domain.
    pub only_this_url: bool,
    /// How many requests are left in the quota.
    pub remaining: Option<u32>,
    /// The reply is a retryable failure of this class, whatever its status would otherwise mean. On a 2xx it says
    /// that the body is not the page yet.
    pub class: Option<Class>,
}

impl Announced {
    /// `clock` is called only if the reply names a time and has no `Date` header.
    pub fn parse(status: u16, headers: &HeaderMap, clock: impl Fn() -> SystemTime) -> Self {
        // Most responses are pages that announce nothing, and one pass over their names is faster than every lookup.
        if status == 200 && !headers.keys().any(|name| is_about_limits(name.as_str())) {
            return Self::default();
        }
        let reply = Reply { headers, clock };
        let may_ask_for_wait = match status {
            200 => NOT_READY_HEADERS.iter().any(|name| headers.contains_key(*name)),
            202 | 400.. => true,
            _ => false,
        };
        let retry_after = may_ask_for_wait.then(|| reply.retry_after()).flatten();
        let mut remaining = None::<u32>;
        let mut reset = None;
        reply.for_each_quota(|left, reset_text| {
            remaining = remaining.into_iter().chain(left).min();
            // A 429 with quota remaining comes from some other limit, so this reset says nothing about it.
            if left == Some(0) || left.is_none() && status == 429 {
                reset = reset.max(reset_text.and_then(|text| reply.reset(text)));
            }
        });
        let is_rate_limited = match status {
            403 if remaining == Some(0) => true,
            200 | 202 | 400..500 => retry_after.is_some(),
            _ => false,
        };
        let only_this_url = status == 202 && retry_after.is_some() && reset.is_none();
        let wait = if status < 400 { retry_after.max(reset) } else { retry_after.or(reset) };
        Self { wait, only_this_url, remaining, class: is_rate_limited.then_some(Class::RateLimited) }
    }
}

fn is_about_limits(name: &str) -> bool {
    name == "ratelimit"
        || WAIT_HEADERS.iter().any(|(known, _)| name == *known)
        || QUOTA_HEADERS.iter().any(|(remaining, _)| name == *remaining)
}

/// Whether the start of a 403's body says that the refusal is a rate limit, as GitHub's does.
pub fn mentions_rate_limit(body: &[u8]) -> bool {
    regex::bytes::regex!("(?i-u)rate[ -]limit").is_match(body)
}

struct Reply<'a, Clock> {
    headers: &'a HeaderMap,
    clock: Clock,
}

impl<Clock: Fn() -> SystemTime> Reply<'_, Clock> {
    fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim())
    }

    fn retry_after(&self) -> Option<Duration> {
        WAIT_HEADERS.iter().find_map(|&(name, unit)| positive(self.seconds_until(self.header(name)?, unit)?))
    }

    fn reset(&self, text: &str) -> Option<Duration> {
        // A server that names a whole second may reset its count at any moment within that second.
        let is_whole_second =
            text.parse::<u64>().is_ok_and(|n| (UNIX_SECONDS..UNIX_MILLISECONDS).contains(&(n as f64)));
        positive(self.seconds_until(text, 1.0)? + f64::from(is_whole_second))
    }

    /// Calls `visit` with the remaining count and the unparsed reset of each quota that the reply describes.
    fn for_each_quota(&self, mut visit: impl FnMut(Option<u32>, Option<&str>)) {
        // A cache repeats the quota of whoever fetched the page first.
        if self.header(AGE.as_str()).and_then(number).is_some_and(|age| age > 0.0) {
            return;
        }
        let count = |text: Option<&str>| text.and_then(number).filter(|left| *left >= 0.0).map(|left| left as u32);
        for (remaining, reset) in QUOTA_HEADERS {
            visit(count(self.header(remaining)), self.header(reset));
        }
        for value in self.headers.get_all("ratelimit").iter().filter_map(|value| value.to_str().ok()) {
            // Draft 10 separates quotas with commas and their keys with semicolons. Draft 7 has one quota, with commas.
            for quota in value.split(|c| c == ',' && value.contains(';')) {
                let pairs = || quota.split([',', ';']).filter_map(|pair| pair.split_once('='));
                let get = |key: &str| pairs().find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim());
                for (remaining, reset) in QUOTA_KEYS {
                    visit(count(get(remaining)), get(reset));
                }
            }
        }
    }

    /// Reads a count of `unit` seconds, a Unix time, an HTTP date, an RFC 3339 time, or a duration such as `6m0s`.
    fn seconds_until(&self, text: &str, unit: f64) -> Option<f64> {
        let unix_time = match number(text) {
            Some(count) if count * unit < UNIX_SECONDS => return Some(count * unit),
            Some(count) if count < UNIX_MILLISECONDS => count,
            Some(count) => count / 1000.0,
            None => match (httpdate::parse_http_date(text), text.parse::<jiff::Timestamp>()) {
                (Ok(time), _) => unix_seconds(time),
                (_, Ok(time)) => time.as_duration().as_secs_f64(),
                _ => return humantime::parse_duration(text).ok().map(|span| span.as_secs_f64()),
            },
        };
        // The server's own clock is the reference, so that a wrong clock on either side does no harm.
        let date = self.header(DATE.as_str()).and_then(|date| httpdate::parse_http_date(date).ok());
        Some(unix_time - unix_seconds(date.unwrap_or_else(&self.clock)))
    }
}

/// The first number of a value such as `30`, `0.5` or `30, 30`.
fn number(text: &str) -> Option<f64> {
    let first = text.split([',', ';']).next()?.trim();
    first.parse().ok().filter(|_| first.ends_with(|c: char| c.is_ascii_digit()))
}

fn positive(seconds: f64) -> Option<Duration> {
    (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(CENTURY_SECONDS))).filter(|wait| !wait.is_zero())
}

fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

#[cfg(test)]
mod tests;
