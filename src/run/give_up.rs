//! From a job that cannot be had to its dead letter.

use anyhow::Result;

use super::Run;
use super::trail::{Farewell, Trail};
use crate::fetch::FetchError;
use crate::job::JobKey;
use crate::policy::class::Class;
use crate::policy::{DomainId, Time};
use crate::scheduler::{JobId, Reason};
use crate::store;
use crate::store::letter::DeadLetter;
use crate::store::writer::Ending;
use crate::watch::event::Event;

impl Run<'_> {
    pub(super) fn give_up(
        &mut self,
        now: Time,
        job: JobId,
        domain: DomainId,
        reason: Reason,
        not_before: Option<Time>,
    ) -> Result<()> {
        let mut trail = self.take_trail(job, domain)?;
        let own = trail.last_fault.take();
        if let Some(origin) = trail.robots_of.take() {
            let fault = match reason {
                Reason::Exhausted => own,
                Reason::CircuitOpen(class) => Some(self.last_fault(domain, own, class)),
                // That sheds the origin's pages too, as what they are.
                Reason::WaitTooLong => None,
            };
            if let (Some(cache), Some(fault)) = (&mut self.robots, fault) {
                cache.failed(now, origin, fault);
            }
            return Ok(());
        }
        let mut farewell = match reason {
            Reason::Exhausted => Farewell::of(own.unwrap_or_else(|| self.last_fault(domain, None, Class::Network))),
            Reason::CircuitOpen(class) => {
                Farewell::because(Class::CircuitOpen, "the domain stayed down", self.last_fault(domain, own, class))
            }
            Reason::WaitTooLong => Farewell::because(
                Class::RateLimited,
                "the domain asked for a wait beyond --max-retry-after",
                self.last_fault(domain, own, Class::RateLimited),
            ),
        };
        farewell.not_before = not_before.map(|at| store::time_after(at.saturating_sub(now)));
        self.end_in_letter(*trail, domain, farewell);
        Ok(())
    }

    /// The job's `own` last failure if it is of this class, or else its domain's.
    fn last_fault(&mut self, domain: DomainId, own: Option<FetchError>, class: Class) -> FetchError {
        match (own, &self.domains.get(domain).last_failure) {
            (Some(own), _) if own.failure.class == class => own,
            (_, Some((status, error))) => FetchError::new(class, *status, &**error),
            (_, None) => FetchError::new(class, None, "it was not sent"),
        }
    }

    pub(super) fn end_in_letter(&mut self, mut trail: Trail, domain: DomainId, farewell: Farewell) {
        let (key, receipt) = (trail.key, trail.receipt.take());
        let letter =
            trail.into_letter(self.domains.name(domain), &self.output, farewell, &self.shared.settings.secrets);
        self.bury(key, &letter, receipt);
    }

    pub(super) fn bury(&mut self, key: JobKey, letter: &DeadLetter, receipt: Option<String>) {
        self.around.watch.emit(&Event::Failed(letter));
        self.writer.write(Ending { key, succeeded: false, bytes: letter.to_line(), receipt });
    }
}
