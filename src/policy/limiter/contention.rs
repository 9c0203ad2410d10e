//! Notices when several domains fail in the same way at about the same time, as those behind one limit do.

use super::tuning::TUNING;
use crate::policy::class::Class;
use crate::policy::{DomainId, Time};

/// The latest failures of the last two domains that failed, the latest first.
#[derive(Default)]
pub struct Contention([Option<(DomainId, Class, Time)>; 2]);

impl Contention {
    /// Notes a reply. Returns whether this domain and another have both just failed with one class.
    pub fn observe(&mut self, now: Time, domain: DomainId, failure: Option<Class>) -> bool {
        let [last, before] = self.0;
        if let Some(class) = failure {
            self.0 =
                [Some((domain, class, now)), if last.is_some_and(|last| last.0 == domain) { before } else { last }];
        }
        let [Some((_, class, _)), Some((_, other_class, at))] = self.0 else { return false };
        class == other_class && (now - at).as_secs_f64() < TUNING.shared_limit_seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_two_domains_with_one_class_of_failure_at_about_the_same_time() {
        let mut contention = Contention::default();
        let limited = Some(Class::RateLimited);
        let seen = [
            (0, 0, limited),
            (0, 0, limited),
            (1, 1, limited),
            (1, 2, Some(Class::Timeout)),
            (9, 1, Some(Class::Timeout)),
        ]
        .map(|(at, domain, class)| contention.observe(Time::from_secs(at), DomainId(domain), class));
        assert_eq!(seen, [false, false, true, false, false]);
    }
}
