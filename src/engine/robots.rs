//! What each origin's robots.txt says. The scheduler fetches the file before any of the origin's pages.

use std::collections::HashMap;
use std::time::Duration;

use url::{Position, Url};

use super::failure_reason::FailureReason;
use super::job_state::JobState;
use crate::policy::Time;
use crate::policy::class::Class;
use crate::robots::Robots;

/// RFC 9309, section 2.4.
const RULES_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// If the file could not be read, it is requested again for URLs that come up after this long.
const FAILURE_LIFETIME: Duration = Duration::from_secs(600);

pub enum Permission {
    Allowed,
    Disallowed,
    /// The file could not be read, which disallows everything.
    Unavailable(FailureReason),
    /// The file of this origin must be fetched first.
    Unknown(String),
}

/// An origin's rules for each User-Agent that the run may send, or why they could not be read.
type Rules = Result<Vec<Robots>, Box<FailureReason>>;

#[derive(Default)]
pub struct RobotsCache {
    /// Each origin's rules, and when they expire.
    origins: HashMap<String, (Rules, Time)>,
    /// How many robots.txt files are being fetched for the requests of pages in the browser.
    pub requests_for_tasks: u64,
}

impl RobotsCache {
    /// `url` must have no credentials.
    pub fn check(&self, now: Time, url: &Url) -> Permission {
        let origin = &url[..Position::BeforePath];
        match self.origins.get(origin).filter(|(_, expires)| now < *expires) {
            Some((Ok(rules), _)) if rules.iter().all(|robots| robots.allows(url)) => Permission::Allowed,
            Some((Ok(_), _)) => Permission::Disallowed,
            Some((Err(reason), _)) => {
                Permission::Unavailable(reason.clone().leading_to(Class::Robots, "robots.txt could not be read"))
            }
            None => Permission::Unknown(origin.into()),
        }
    }

    pub fn on_request(&mut self, request: &JobState) {
        self.requests_for_tasks += u64::from(request.is_for_task());
    }

    /// Every request for a robots.txt ends here. Without a `result`, the file is requested again when it is next needed.
    pub fn on_end(&mut self, now: Time, request: JobState, result: Option<Result<Vec<Robots>, FailureReason>>) {
        self.requests_for_tasks -= u64::from(request.is_for_task());
        if let Some(result) = result {
            self.insert(now, request.queued.job.url, result.or_else(rules_after_failure));
        }
    }

    pub fn insert(&mut self, now: Time, origin: String, rules: Rules) {
        let lifetime = if rules.is_ok() { RULES_LIFETIME } else { FAILURE_LIFETIME };
        self.origins.insert(origin, (rules, now + lifetime));
    }
}

/// A 4xx or a redirect loop means that there are no rules. A 5xx, a 429 or no answer disallows everything.
fn rules_after_failure(mut reason: FailureReason) -> Rules {
    match reason.class {
        Class::ServerError | Class::RateLimited | Class::Timeout | Class::Network | Class::Dns => {
            // The pages that are refused because of this were never requested themselves.
            reason.status = None;
            Err(Box::new(reason))
        }
        _ => Ok(Vec::new()),
    }
}
