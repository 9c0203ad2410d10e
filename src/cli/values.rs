//! Parsers for the values of flags. Each error says how to write the value; the caller adds the flag and the value.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use encoding_rs::Encoding;
use strum::VariantArray;

use crate::job::{Shard, split_port};

const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub fn switch(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| "write true or false".into())
}

pub fn text(text: &str) -> Result<String, String> {
    Ok(text.into())
}

pub fn path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() { Err("the path is empty".into()) } else { Ok(text.into()) }
}

/// Parses one of an enum's variants by name.
pub fn choice<T: VariantArray + FromStr + Display>(text: &str) -> Result<T, String> {
    let names: Vec<String> = T::VARIANTS.iter().map(T::to_string).collect();
    text.parse().map_err(|_| format!("write one of {}", names.join(", ")))
}

pub fn count(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("write a whole number from 0 to {}", u32::MAX))
}

pub fn redirects(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| format!("write a whole number from 0 to {}", u16::MAX))
}

pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:9100".into())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let span = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    match span {
        Some(span) if span <= YEAR => Ok(span),
        Some(_) => Err("the longest is 365d".into()),
        None => Err("write a duration such as 250ms, 1.5s, 10m or 1h".into()),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        Duration::ZERO => Err("it must be longer than 0, such as 10s".into()),
        span => Ok(span),
    }
}

/// A count in a period, such as `50/1m`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub count: f64,
    pub period: Duration,
}

impl Rate {
    pub fn per_second(self) -> f64 {
        self.count / self.period.as_secs_f64()
    }
}

pub fn rate(text: &str) -> Result<Rate, String> {
    let (count, period) = text.split_once('/').unwrap_or((text, "s"));
    let period = period.trim();
    let period = if period.starts_with(char::is_alphabetic) { format!("1{period}") } else { period.to_owned() };
    if let (Ok(count), Ok(period)) = (count.trim().parse(), positive_duration(&period)) {
        let rate = Rate { count, period };
        if (1.0 / YEAR.as_secs_f64()..=1e9).contains(&rate.per_second()) {
            return Ok(rate);
        }
    }
    Err("write a rate above 0, such as 5/s, 100/m or 50/10m".into())
}

fn number_in<T: FromStr + PartialOrd>(text: &str, range: RangeInclusive<T>) -> Option<T> {
    text.parse().ok().filter(|number| range.contains(number))
}

pub fn share(text: &str) -> Result<f64, String> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => percent.trim().parse::<f64>().map(|percent| percent / 100.0),
        None => text.trim().parse(),
    };
    share.ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("write a share from 0% to 100%, such as 30%".into())
}

pub fn ratio(text: &str) -> Result<f64, String> {
    number_in(text, 0.0..=1e6).ok_or("write a number from 0 up, such as 0.5".into())
}

pub fn workers(text: &str) -> Result<u32, String> {
    number_in(text, 1..=1_000_000).ok_or("write a number from 1 to 1000000".into())
}

pub fn size(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|size| (1..=1 << 50).contains(size)).ok_or("write a size such as 500KiB or 32MiB".into())
}

/// The pauses of an open circuit.
#[derive(Clone, Copy, Debug)]
pub struct Cooldown {
    pub first: Duration,
    pub longest: Duration,
}

pub fn cooldown(text: &str) -> Result<Cooldown, String> {
    let (first, longest) = text.split_once("..").unwrap_or((text, text));
    let first = positive_duration(first)?;
    let longest = positive_duration(longest)?;
    if first > longest {
        return Err("write the shorter pause first, as in 1s..10m".into());
    }
    Ok(Cooldown { first, longest })
}

pub fn encoding(text: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(text.as_bytes())
        .ok_or("name an encoding such as utf-8, windows-1252 or shift_jis".into())
}

/// A domain's name or a wildcard, in the form in which domains are named.
pub fn domain_pattern(text: &str) -> Result<String, String> {
    let (wildcard, name) = text.strip_prefix("*.").map_or(("", text), |name| ("*.", name));
    let (host, port) = split_port(name);
    match url::Host::parse(host.trim_end_matches('.')) {
        Ok(parsed) if !host.contains('*') => {
            let port = port.map(|port| format!(":{port}")).unwrap_or_default();
            Ok(format!("{wildcard}{parsed}{port}"))
        }
        _ => Err("write a domain such as example.com, example.com:8080 or *.example.com".into()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxFailed {
    Count(u64),
    Share(f64),
}

impl MaxFailed {
    pub fn allows(self, failed: u64, jobs: u64) -> bool {
        match self {
            Self::Count(most) => failed <= most,
            // The margin keeps 29% of 100 from being 28.999….
            Self::Share(most) => failed as f64 <= most * jobs as f64 + 1e-6,
        }
    }
}

pub fn max_failed(text: &str) -> Result<MaxFailed, String> {
    let limit = if text.ends_with('%') {
        share(text).ok().map(MaxFailed::Share)
    } else {
        text.parse().ok().map(MaxFailed::Count)
    };
    limit.ok_or("write a count or a share, such as 10 or 1%".into())
}

pub fn shard(text: &str) -> Result<Shard, String> {
    let parse = || {
        let (number, of) = text.split_once('/')?;
        let of = of.parse().ok()?;
        Some(Shard { number: number_in(number, 1..=of)?, of })
    };
    parse().ok_or("write K/N with K from 1 to N, such as 2/8".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_rates_read_as_people_write_them() {
        let millis = |text| duration(text).unwrap().as_millis();
        assert_eq!(
            ["250ms", "1.5s", "10m", "1h", "2", "0", "1m 30s"].map(millis),
            [250, 1500, 600_000, 3_600_000, 2000, 0, 90_000]
        );
        assert_eq!(
            ["5/s", "120/m", "30/1m", "0.5", "1/2s"].map(|text| rate(text).unwrap().per_second()),
            [5.0, 2.0, 0.5, 0.5, 0.5]
        );
    }

    #[test]
    fn values_that_would_overflow_or_hang_are_refused() {
        assert!(["-1", "NaN", "inf", "1e300", "9999y", "soon", ""].iter().all(|text| duration(text).is_err()));
        assert!(["0/s", "5/0s", "-1/s", "1e-300/s", "inf/s", "NaN", "5/"].iter().all(|text| rate(text).is_err()));
        assert!(share("30").is_err() && cooldown("1m..1s").is_err() && shard("0/3").is_err() && shard("4/3").is_err());
        assert!(domain_pattern("https://a.test/").is_err());
    }

    #[test]
    fn a_share_of_failures_is_exact_at_its_edge() {
        let limit = max_failed("29%").unwrap();
        assert!(limit.allows(29, 100) && !limit.allows(30, 100));
    }

    #[test]
    fn patterns_are_named_like_domains() {
        assert_eq!(domain_pattern("*.Bücher.test:81").unwrap(), "*.xn--bcher-kva.test:81");
    }
}
