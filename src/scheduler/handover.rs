//! Passing a domain from one scheduler to another: between the workers of a fleet, or the runs of a replay.

use super::local::Reprieve;
use super::{DomainSnapshot, JobId, Scheduler};
use crate::policy::breaker::{Circuit, Pause};
use crate::policy::{DomainId, Time};

impl Scheduler {
    /// What the domain's next keeper must respect, were it to take over now.
    pub fn snapshot(&self, now: Time, id: DomainId) -> DomainSnapshot {
        let domain = &self.domains[id.index()];
        let pause = match (domain.breaker.circuit, &domain.rules.breaker) {
            (Circuit::Open(pause), _) => Some(pause),
            (Circuit::GivenUp { probe_at }, Some(rules)) => {
                Some(Pause { length: rules.longest_pause, probe_at, give_up_at: now })
            }
            _ => None,
        };
        DomainSnapshot {
            hold: domain.held_until.saturating_sub(now),
            pace: domain.pace.rate(),
            circuit: pause.map(|pause| (pause.shifted(|at| at.saturating_sub(now)), domain.last_class)),
        }
    }

    /// Carries on where another keeper stopped, which may have sent its last request just now.
    pub fn restore(&mut self, now: Time, id: DomainId, from: DomainSnapshot) {
        self.hold(now, id, from.hold);
        let domain = &mut self.domains[id.index()];
        if let Some(rate) = from.pace
            && domain.rules.adaptive
        {
            domain.pace.adopt(now, rate);
        }
        domain.spacing.sent(now, Time::ZERO);
        if let Some((pause, class)) = from.circuit {
            domain.last_class = class;
            self.change_circuit(now, id, |breaker, _, _| breaker.circuit = Circuit::Open(pause.shifted(|at| now + at)));
        }
        self.review(now, id);
    }

    /// Drops the waiting jobs and errands that `leaves` picks, wherever redirects have taken them. An untried job
    /// is dropped on `homes`, the domains that are being handed over, whatever `leaves` says when it is called with it.
    pub fn evict(&mut self, now: Time, homes: &[DomainId], mut leaves: impl FnMut(JobId) -> bool) {
        let reprieved = self.reprieved.len();
        self.reprieved.retain(|Reprieve { entry, .. }| entry.is_errand() || !leaves(entry.job));
        self.unfinished -= (reprieved - self.reprieved.len()) as u64;
        for id in (0..self.domains.len() as u32).map(DomainId) {
            let queue = &mut self.domains[id.index()].queue;
            let before = queue.len();
            queue.free.retain(|job| !leaves(job));
            queue.budgeted.retain(|job| !leaves(job));
            if homes.binary_search(&id).is_ok() {
                while let Some(job) = queue.untried.pop() {
                    leaves(job);
                }
            }
            if queue.len() < before {
                self.unfinished -= before - queue.len();
                self.review(now, id);
            }
            for errand in self.domains[id.index()].queue.errands.extract(&mut leaves) {
                self.finish(now, errand);
                self.review(now, id);
            }
        }
    }
}
