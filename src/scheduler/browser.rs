//! What the scheduler does for pages that go on to make requests of their own, in a browser.

use super::Scheduler;
use super::domain::Subqueue;
use super::permit::{Permit, Role};
use crate::policy::breaker::Signal;
use crate::policy::{DomainId, Time};

impl Scheduler {
    /// Ends a permit's request as a success, and leaves its job with it. Otherwise a domain that waits for its requests
    /// to end would never send those that this page waits for. The permit must still be settled.
    pub fn release_early(&mut self, now: Time, permit: &mut Permit) {
        self.release(now, permit, true);
        self.observe(now, permit, None, Signal::Alive);
        self.domains[permit.domain].traffic.on_page(permit.repeatable);
        permit.is_released = true;
        if permit.role.probe().is_some() {
            permit.role = Role::Ordinary;
        }
        self.review(now, permit.domain);
    }

    /// Keeps pages from being fetched faster than the browser can read them. The requests of its pages still go.
    pub fn set_untried_paused(&mut self, is_paused: bool) {
        self.is_untried_paused = is_paused;
    }

    /// The next request to send. Domains are paused and resumed one at a time, since there may be very many.
    pub(super) fn next_to_send(&mut self, now: Time) -> Option<(DomainId, Role, Option<Subqueue>)> {
        while let Some(id) = self.paused_domains.pop_front_if(|_| !self.is_untried_paused) {
            self.set_domain_paused(now, id, false);
            if self.domains.pool.any_ready() {
                break;
            }
        }
        loop {
            match self.domains.next_to_send(now, &self.proxies)? {
                (id, Role::Ordinary, Some(Subqueue::Untried)) if self.is_untried_paused => {
                    // The domain has left the pool's queue, and must join it again if it has a retry to send.
                    self.domains.end_turn(id);
                    self.paused_domains.push_back(id);
                    self.set_domain_paused(now, id, true);
                }
                next => return Some(next),
            }
        }
    }

    fn set_domain_paused(&mut self, now: Time, id: DomainId, is_paused: bool) {
        self.domains[id].holds_mut().is_untried_paused = is_paused;
        self.review(now, id);
    }
}
