//! The kinds of failure, and how each is treated. A new class is a variant and a row of [`Class::traits`].

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Class {
    ServerError,
    RateLimited,
    Timeout,
    Network,
    Dns,
    NotFound,
    Forbidden,
    Proxy,
    Content,
    ClientError,
    Tls,
    Redirect,
    TooLarge,
    InvalidUrl,
    Robots,
    PrivateAddress,
    CircuitOpen,
    NotCached,
    Incomplete,
}

/// The `--max-retries-…` flag that limits a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Server,
    RateLimit,
    Network,
    Dns,
    NotFound,
    Forbidden,
}

impl Allowance {
    pub const COUNT: usize = Self::Forbidden as usize + 1;
}

pub struct Traits {
    pub allowance: Option<Allowance>,
    /// Whether a retry needs credit from the retry budget.
    pub budgeted: bool,
    /// Whether it suggests that the whole domain is down, and so counts against the breaker.
    pub outage: bool,
}

impl Class {
    pub fn traits(self) -> Traits {
        let (allowance, budgeted, outage) = match self {
            Self::ServerError => (Some(Allowance::Server), true, true),
            Self::RateLimited => (Some(Allowance::RateLimit), true, false),
            Self::Timeout | Self::Network => (Some(Allowance::Network), true, true),
            Self::Dns => (Some(Allowance::Dns), false, true),
            Self::NotFound | Self::Content | Self::Incomplete => (Some(Allowance::NotFound), false, false),
            Self::Forbidden => (Some(Allowance::Forbidden), false, false),
            Self::Proxy
            | Self::ClientError
            | Self::Tls
            | Self::Redirect
            | Self::TooLarge
            | Self::InvalidUrl
            | Self::Robots
            | Self::NotCached
            | Self::PrivateAddress
            | Self::CircuitOpen => (None, false, false),
        };
        Traits { allowance, budgeted, outage }
    }

    /// The class of a status that is neither a page nor a usable redirect, and whether a retry could change it.
    pub fn of_status(status: u16) -> (Self, bool) {
        match status {
            300..=399 => (Self::Redirect, false),
            // LinkedIn blocks with 999, and Shopify with 430.
            403 | 430 | 999 => (Self::Forbidden, true),
            404 => (Self::NotFound, true),
            408 => (Self::Timeout, true),
            410 => (Self::NotFound, false),
            429 => (Self::RateLimited, true),
            501 | 505 => (Self::ServerError, false),
            500..=599 => (Self::ServerError, true),
            _ => (Self::ClientError, false),
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn a_class_has_one_name_in_flags_messages_and_files() {
        for class in Class::VARIANTS {
            assert_eq!(serde_json::to_value(class).unwrap(), class.to_string());
        }
    }

    #[test]
    fn only_statuses_that_can_change_are_retried() {
        let retried: Vec<u16> =
            (300..500).chain([500, 501, 503, 505, 999]).filter(|&s| Class::of_status(s).1).collect();
        assert_eq!(retried, [403, 404, 408, 429, 430, 500, 503, 999]);
    }

    #[test]
    fn only_signs_of_an_outage_count_against_the_breaker() {
        let counted: Vec<_> = Class::VARIANTS.iter().copied().filter(|class| class.traits().outage).collect();
        assert_eq!(counted, [Class::ServerError, Class::Timeout, Class::Network, Class::Dns]);
    }
}
