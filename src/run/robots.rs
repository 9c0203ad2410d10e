//! What each origin's robots.txt said. Fetching it is an errand that the scheduler runs before the origin's pages.

use std::collections::HashMap;
use std::time::Duration;

use url::Url;

use super::trail::Farewell;
use crate::fetch::FetchError;
use crate::fetch::robots::Robots;
use crate::policy::Time;
use crate::policy::class::Class;
use crate::scheduler::JobId;

/// RFC 9309, section 2.4.
const RULES_LAST: Duration = Duration::from_secs(24 * 3600);
/// An origin that never answered is asked again for URLs that arrive after this.
const SILENCE_LASTS: Duration = Duration::from_secs(600);
/// Errands' ids lie above any offset into the spool.
const FIRST_ERRAND: u64 = 1 << 63;

pub enum Ruling {
    Allowed,
    Refused(Farewell),
    /// Run this errand for this origin first.
    Ask(JobId, String),
}

/// An origin's rules for each agent that the run may send, or why they could not be read.
type Answer = Result<Vec<Robots>, Box<FetchError>>;

#[derive(Default)]
pub struct RobotsCache {
    /// Each answer, and until when it stands.
    origins: HashMap<String, (Answer, Time)>,
    errands: u64,
}

impl RobotsCache {
    pub fn rule(&mut self, now: Time, url: &Url) -> Ruling {
        let origin = url.origin().ascii_serialization();
        match self.origins.get(&origin).filter(|(_, until)| now < *until) {
            Some((Ok(robots), _)) if robots.iter().all(|robots| robots.allows(url)) => Ruling::Allowed,
            Some((Ok(_), _)) => {
                Ruling::Refused(Farewell::of(FetchError::new(Class::Robots, None, "robots.txt disallows it")))
            }
            Some((Err(fault), _)) => Ruling::Refused(Farewell::because(
                Class::Robots,
                "robots.txt could not be read",
                FetchError::clone(fault),
            )),
            None => {
                self.errands += 1;
                Ruling::Ask(JobId(FIRST_ERRAND + self.errands), origin)
            }
        }
    }

    pub fn answered(&mut self, now: Time, origin: String, robots: Vec<Robots>) {
        self.origins.insert(origin, (Ok(robots), now + RULES_LAST));
    }

    /// A 4xx, a loop and the like mean that there are no rules. A 5xx, a 429 or silence disallows everything.
    pub fn failed(&mut self, now: Time, origin: String, fault: FetchError) {
        let traits = fault.failure.class.traits();
        if traits.outage || traits.budgeted {
            self.origins.insert(origin, (Err(Box::new(fault)), now + SILENCE_LASTS));
        } else {
            self.answered(now, origin, Vec::new());
        }
    }
}
