//! The values of `--accept-status` and `--retry-status`: single HTTP statuses, and ranges of them.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use strum::VariantArray;

use crate::policy::class::Class;

const VALID: RangeInclusive<u16> = 200..=999;

pub type StatusRange = RangeInclusive<u16>;

/// A range, and the class that was named for it.
pub type RetryRange = (StatusRange, Option<Class>);

/// Parses `404`, `4xx`, `52x` or `400-451`.
pub fn range(text: &str) -> Result<StatusRange, String> {
    let text = text.trim().to_ascii_lowercase();
    let (low, high) = match text.split_once('-') {
        Some((low, high)) => (low.trim().to_owned(), high.trim().to_owned()),
        None if text.trim_end_matches('x').contains('x') => Default::default(),
        None => (text.replace('x', "0"), text.replace('x', "9")),
    };
    match (low.parse(), high.parse()) {
        (Ok(low), Ok(high)) if VALID.contains(&low) && VALID.contains(&high) && low <= high => Ok(low..=high),
        _ => Err("write an HTTP status or a range, such as 404, 4xx or 500-504".into()),
    }
}

/// Parses a range with an optional class, such as `52x` or `430=rate_limited`.
pub fn retry_range(text: &str) -> Result<RetryRange, String> {
    let Some((statuses, name)) = text.split_once('=') else { return Ok((range(text)?, None)) };
    let retried = || Class::VARIANTS.iter().copied().filter(|class| class.traits().allowance.is_some());
    let Some(class) = retried().find(|class| class.to_string() == name.trim()) else {
        let names: Vec<String> = retried().map(|class| class.to_string()).collect();
        return Err(format!("the class must be one of {}", names.join(", ")));
    };
    Ok((range(statuses)?, Some(class)))
}

#[derive(Default)]
pub struct Statuses {
    pub accepted: Vec<u16>,
    pub retried: Vec<(u16, Class)>,
}

/// Expands the ranges of both flags. Where they overlap the narrower one wins, so `--accept-status 4xx
/// --retry-status 429` retries 429 and accepts the rest.
pub fn expand(accept: &[StatusRange], retry: &[RetryRange]) -> Result<Statuses> {
    let mut statuses = Statuses::default();
    for status in VALID {
        let accepted_width = accept.iter().filter(|range| range.contains(&status)).map(|range| range.len()).min();
        let retried = retry.iter().filter(|(range, _)| range.contains(&status)).min_by_key(|(range, _)| range.len());
        match (accepted_width, retried) {
            (Some(width), Some((range, _))) if width == range.len() => {
                bail!("{status} is in both --accept-status and --retry-status; keep it in one")
            }
            (width, Some((range, class))) if width.is_none_or(|width| range.len() < width) => {
                // Treating 429 as a server error would turn rate control off, so a status that is retried anyway
                // keeps its class, unless the user singled it out to change that.
                let (usual_class, is_retried) = Class::of_status(status);
                let keeps_class = is_retried && (range.len() > 1 || width.is_some());
                let default = if keeps_class { usual_class } else { Class::ServerError };
                statuses.retried.push((status, class.unwrap_or(default)));
            }
            (Some(_), _) => statuses.accepted.push(status),
            (None, _) => {}
        }
    }
    Ok(statuses)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(accept: &str, retry: &str) -> Result<Statuses> {
        let accept: Vec<_> = accept.split_whitespace().map(|text| range(text).unwrap()).collect();
        expand(&accept, &retry.split_whitespace().map(|text| retry_range(text).unwrap()).collect::<Vec<_>>())
    }

    #[test]
    fn ranges_are_read_as_people_write_them() {
        let ranges = ["404", " 4xx", "5XX", "52x", "400-451", "500 - 504"].map(|text| range(text).unwrap());
        assert_eq!(ranges, [404..=404, 400..=499, 500..=599, 520..=529, 400..=451, 500..=504]);
        for text in ["", "xxx", "4x", "4x4", "1xx", "4xxx", "500-400", "400-", "400-1000", "teapot"] {
            assert!(range(text).is_err(), "{text}");
        }
        assert!(retry_range("409=tls").is_err());
    }

    #[test]
    fn the_narrower_range_wins() {
        let statuses = expanded("4xx 503", "429 50x 502=timeout").unwrap();
        assert_eq!(statuses.accepted, Vec::from_iter((400..500).filter(|&status| status != 429).chain([503])));
        let want = [(429, Class::RateLimited), (500, Class::ServerError), (501, Class::ServerError)];
        assert_eq!(statuses.retried[..3], want);
        assert_eq!(statuses.retried[3..5], [(502, Class::Timeout), (504, Class::ServerError)]);
        assert!(expanded("404", "404").is_err() && expanded("4xx", "400-499").is_err());
    }

    #[test]
    fn a_range_does_not_change_the_class_of_a_status_that_is_already_retried() {
        let class_of = |retry, status| expanded("", retry).unwrap().retried.iter().find(|it| it.0 == status).unwrap().1;
        assert_eq!([class_of("4xx", 429), class_of("4xx", 409)], [Class::RateLimited, Class::ServerError]);
        assert_eq!([class_of("404", 404), class_of("4xx=network", 429)], [Class::ServerError, Class::Network]);
    }
}
