//! Failures at a limit that a flag sets, and the higher value that a replay should use.
//!
//! A dead letter records the limit only in its error text, as `--flag (value)`.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::{ByteSize, GIB, MIB};
use strum::{Display, VariantArray};

/// The most that `--max-body-size` accepts.
pub const MAX_BODY_SIZE: u64 = 4 * GIB;

/// Each is named like its flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
enum Limit {
    ConnectTimeout,
    Timeout,
    MaxTime,
    MaxBodySize,
    MaxRedirects,
}

/// A limit and its suggested value, in seconds, MiB or redirects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RaisedLimit(Limit, u32);

impl RaisedLimit {
    /// The suggestion for the limit that `error` names, if it names one.
    pub fn for_error(error: &str) -> Option<Self> {
        let (limit, current) =
            Limit::VARIANTS.iter().find_map(|&limit| Some((limit, between(error, &format!("--{limit} ("), ")")?)))?;
        let value = match limit {
            Limit::ConnectTimeout | Limit::Timeout | Limit::MaxTime => {
                let longer = humantime::parse_duration(current).ok()?.saturating_mul(4);
                longer.clamp(Duration::from_secs(60), Duration::from_secs(365 * 86_400)).as_secs()
            }
            Limit::MaxBodySize => {
                // Without a Content-Length, all that is known is that the body is over the limit.
                let guess = current.parse::<ByteSize>().ok()?.as_u64().saturating_mul(8).max(256 * MIB);
                // The size in the message is rounded, so the limit must be a little above it.
                let needed = body_size(error).map_or(guess, |size| size.saturating_add(size / 16));
                needed.clamp(MIB, MAX_BODY_SIZE).next_power_of_two() / MIB
            }
            Limit::MaxRedirects => current.parse::<u16>().ok()?.saturating_mul(3).max(10).into(),
        };
        Some(Self(limit, value as u32))
    }
}

/// The size in an error such as "the body is 476.8 MiB, over --max-body-size (32.0 MiB)".
pub fn body_size(error: &str) -> Option<u64> {
    Some(between(error, "the body is ", ",")?.parse::<ByteSize>().ok()?.as_u64())
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// The highest suggestion for each limit, over a group of failures.
#[derive(Clone, Default)]
pub struct RaisedLimits(BTreeMap<Limit, u32>);

impl RaisedLimits {
    pub fn add(&mut self, RaisedLimit(limit, value): RaisedLimit) {
        let highest = self.0.entry(limit).or_default();
        *highest = value.max(*highest);
    }

    /// Such as `--timeout 1m --max-body-size 512MiB`.
    pub fn flags(&self) -> String {
        let flags = self.0.iter().map(|(limit, &value)| match limit {
            Limit::MaxBodySize if value >= 1024 => format!("--{limit} {}GiB", value / 1024),
            Limit::MaxBodySize => format!("--{limit} {value}MiB"),
            Limit::MaxRedirects => format!("--{limit} {value}"),
            _ => format!("--{limit} {}m", value.div_ceil(60)),
        });
        flags.collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(errors: &[&str]) -> String {
        let mut limits = RaisedLimits::default();
        errors.iter().filter_map(|error| RaisedLimit::for_error(error)).for_each(|limit| limits.add(limit));
        limits.flags()
    }

    #[test]
    fn the_suggested_size_fits_the_largest_body() {
        let over = |size: u64| format!("the body is {}, over --max-body-size (32.0 MiB)", ByteSize(size));
        assert_eq!(flags(&[&over(40 * MIB), &over(500_000_000)]), "--max-body-size 512MiB");
        // Both of these sizes are shown as "1.0 GiB".
        assert_eq!(flags(&[&over(GIB + 40 * MIB)]), "--max-body-size 2GiB");
        assert_eq!(flags(&[&over(GIB)]), "--max-body-size 2GiB");
    }

    #[test]
    fn a_suggestion_is_always_above_the_limit_that_was_reached() {
        for (error, want) in [
            ("the body is over --max-body-size (32.0 MiB)", "--max-body-size 256MiB"),
            ("the body is over --max-body-size (300.0 MiB)", "--max-body-size 4GiB"),
            ("no reply within --timeout (250ms)", "--timeout 1m"),
            ("no reply within --timeout (2m 5s)", "--timeout 9m"),
            ("cannot connect within --connect-timeout (1.5s)", "--connect-timeout 1m"),
            ("still redirected after --max-redirects (0)", "--max-redirects 10"),
            ("no reply within --timeout (soon)", ""),
        ] {
            assert_eq!(flags(&[error]), want);
        }
    }
}
