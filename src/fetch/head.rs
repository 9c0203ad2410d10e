//! What a reply's status and headers mean.

use std::time::SystemTime;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderName, PROXY_AUTHENTICATE, WWW_AUTHENTICATE};

use super::config::RequestConfig;
use super::error::FetchError;
use crate::policy::class::Class;
use crate::policy::retry_after::{self, Announced};
use crate::text;

/// The headers by which a bot check names itself.
static CHALLENGES: [HeaderName; 2] =
    [HeaderName::from_static("cf-mitigated"), HeaderName::from_static("x-amzn-waf-action")];

pub struct Head<'a> {
    pub status: u16,
    pub headers: &'a HeaderMap,
    /// Whose `--accept-status` and `--retry-status` apply, if any.
    pub config: Option<&'a RequestConfig>,
}

impl Head<'_> {
    fn header(&self, name: &HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn moved_to(&self) -> Option<Class> {
        self.config?.retry_status.iter().find(|(status, _)| *status == self.status).map(|(_, class)| *class)
    }

    pub fn announced(&self) -> Announced {
        // A status that was moved to a class announces waits as that class's own status does.
        let status = match self.moved_to() {
            Some(Class::RateLimited) => 429,
            Some(_) => 503,
            None => self.status,
        };
        retry_after::announced(status, self.headers, SystemTime::now)
    }

    fn challenge(&self) -> Option<&'static HeaderName> {
        let stops =
            |action: &str| ["challenge", "captcha", "block"].iter().any(|word| action.eq_ignore_ascii_case(word));
        // A forbidden robots.txt allows everything, which one that is merely unavailable must not.
        let keeps_class = self.config.is_none() && matches!(self.status, 429 | 500..);
        CHALLENGES.iter().find(|name| !keeps_class && self.header(name).is_some_and(stops))
    }

    /// `None` for a page.
    pub fn fault(&self, announced: Announced) -> Option<FetchError> {
        let (status, challenge) = (self.status, self.challenge());
        let is_accepted =
            (200..300).contains(&status) || self.config.is_some_and(|config| config.accept_status.contains(&status));
        let (mut class, retryable) = match (challenge, self.moved_to()) {
            (Some(_), _) => (Class::Forbidden, true),
            (None, Some(class)) => (class, true),
            (None, None) if is_accepted => return None,
            (None, None) => Class::of_status(status),
        };
        if class == Class::Forbidden && announced.wait.is_some() {
            class = Class::RateLimited;
        }
        let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        let mut error = format!("HTTP {status} {}", reason.unwrap_or_default()).trim_end().to_owned();
        if let Some(name) = challenge {
            error += &format!(", a challenge ({name})");
        }
        if let Some(wait) = announced.wait {
            error += &format!(", wait {}", text::duration(wait));
        }
        let mut fault = FetchError::new(class, Some(status), error);
        fault.failure.retryable = retryable;
        fault.failure.announced = announced.wait;
        Some(fault)
    }

    /// The challenge tells, not the status: some proxies answer a wrong password with 401, and some sites send 407.
    pub fn wants_proxy_login(&self) -> bool {
        let is_tinyproxy = || self.header(&WWW_AUTHENTICATE) == Some("Basic realm=\"Tinyproxy\"");
        matches!(self.status, 401 | 407) && (self.headers.contains_key(PROXY_AUTHENTICATE) || is_tinyproxy())
    }
}
