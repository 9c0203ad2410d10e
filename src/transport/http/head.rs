//! What a response's status and headers mean.

use std::time::SystemTime;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderName, PROXY_AUTHENTICATE, WWW_AUTHENTICATE};

use super::config::RequestConfig;
use super::error::FetchError;
use crate::policy::announced::Announced;
use crate::policy::class::Class;
use crate::text;

/// The headers with which a bot check identifies itself.
static CHALLENGES: [HeaderName; 2] =
    [HeaderName::from_static("cf-mitigated"), HeaderName::from_static("x-amzn-waf-action")];

pub struct Head<'a> {
    pub status: u16,
    pub headers: &'a HeaderMap,
    /// The settings whose `--accept-status` and `--retry-status` apply. `None` for robots.txt.
    pub config: Option<&'a RequestConfig>,
    /// Statuses that this request counts as a success, such as 304 after a conditional request.
    pub expected: &'a [u16],
}

impl Head<'_> {
    fn header(&self, name: &HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The class that `--retry-status` gives this status.
    fn assigned_class(&self) -> Option<Class> {
        self.config?.retry_status.iter().find(|(status, _)| *status == self.status).map(|(_, class)| *class)
    }

    pub fn is_redirect(&self) -> bool {
        matches!(self.status, 300..=303 | 307 | 308) && self.assigned_class().is_none()
    }

    pub fn announced(&self) -> Announced {
        // A status that was assigned to a class announces waits in the same way as that class's usual status.
        let status = match self.assigned_class() {
            Some(Class::RateLimited) => 429,
            Some(_) => 503,
            None => self.status,
        };
        Announced::parse(status, self.headers, SystemTime::now)
    }

    fn challenge(&self) -> Option<&'static HeaderName> {
        let blocks =
            |action: &str| ["challenge", "captcha", "block"].iter().any(|word| action.eq_ignore_ascii_case(word));
        // A forbidden robots.txt allows everything, so one that is only unavailable must keep its own class.
        let keeps_class = self.config.is_none() && matches!(self.status, 429 | 500..);
        CHALLENGES.iter().find(|name| !keeps_class && self.header(name).is_some_and(blocks))
    }

    /// `None` if the response is a success.
    pub fn error(&self, announced: Announced) -> Option<FetchError> {
        let status = self.status;
        let challenge = self.challenge();
        let is_accepted = self.config.is_some_and(|config| config.accept_status.contains(&status));
        let (class, retryable) = match (challenge, self.assigned_class(), announced.class) {
            (None, None, _) if is_accepted => return None,
            (_, None, Some(class)) => (class, true),
            (Some(_), ..) => (Class::Forbidden, true),
            (None, Some(class), _) => (class, true),
            _ if self.expected.contains(&status) => return None,
            _ if status == 206 => (Class::ServerError, true),
            _ if (200..300).contains(&status) => return None,
            _ => Class::of_status(status),
        };
        let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        let mut message = format!("HTTP {status} {}", reason.unwrap_or_default()).trim_end().to_owned();
        match (challenge, status) {
            (Some(name), _) => message += &format!(", a bot challenge ({name})"),
            (None, 206) => message += ": only part of the page came, although all of it was asked for",
            (None, 304) => {
                message += ": no page came; remove any If-None-Match or If-Modified-Since header, or use --changes"
            }
            _ => {}
        }
        if let Some(wait) = announced.wait {
            message += &format!(", wait {}", text::duration(wait));
        }
        let mut error = FetchError::new(class, Some(status), message);
        error.failure.retryable = retryable;
        error.failure.announced = announced.wait;
        Some(error)
    }

    /// The status alone cannot tell: some proxies answer a wrong password with 401, and some sites send 407.
    pub fn wants_proxy_login(&self) -> bool {
        let is_tinyproxy = || self.header(&WWW_AUTHENTICATE) == Some("Basic realm=\"Tinyproxy\"");
        matches!(self.status, 401 | 407) && (self.headers.contains_key(PROXY_AUTHENTICATE) || is_tinyproxy())
    }
}
