//! From a worker's report to a record, a retry or the next hop.

use std::time::Duration;

use super::Run;
use super::order::{Report, Yield};
use super::send::Flight;
use super::trail::Trail;
use crate::fetch::robots::Robots;
use crate::policy::class::Class;
use crate::policy::{DomainId, Time};
use crate::scheduler::{Blame, JobId, Outcome};
use crate::store::writer::Ending;
use crate::watch::event::{Attempt, Event};

/// What is known of a request once its permit has been settled.
struct Landing {
    domain: DomainId,
    took: Duration,
    proxy: Option<String>,
    /// Whether it counts as one of its job's attempts.
    counted: bool,
}

impl Run<'_> {
    pub(super) fn take_report(&mut self, now: Time, report: Report) {
        match report {
            Report::Heard(domain, announced) => self.scheduler.on_headers(now, domain, announced),
            Report::Done { got: Yield::CannotStore(error), .. } => self.abandon(error),
            Report::Done { slot, mut got } => {
                let flight = self.flights.remove(slot);
                let job = flight.permit.job();
                let (landing, trail) = self.settle(now, flight, &mut got);
                if let (Some(job), Some(trail)) = (job, trail) {
                    self.advance(now, job, trail, got, landing);
                }
            }
        }
    }

    fn outcome(&mut self, now: Time, got: &Yield) -> Outcome {
        match got {
            Yield::Record { .. } | Yield::Robots(..) | Yield::Alive(_) => Outcome::Page,
            Yield::Redirect(_, to) => {
                let name = self.shared.settings.group_by.domain(&to.url);
                Outcome::Redirect(self.domain_id(now, &name, || Some(to.url.clone())))
            }
            Yield::Failed(fault) => Outcome::Failed(fault.failure),
            Yield::Cancelled | Yield::CannotStore(_) => Outcome::Cancelled,
        }
    }

    /// Tells the scheduler and the watchers how a request ended, and hands back its job's trail.
    fn settle(&mut self, now: Time, flight: Flight, got: &mut Yield) -> (Landing, Option<Box<Trail>>) {
        let (outcome, is_for_robots) = (self.outcome(now, got), flight.is_for_robots());
        let Flight { permit, mut trail, target, .. } = flight;
        let (domain, proxy, took) = (permit.domain, permit.proxy, now - permit.sent_at);
        let settings = &self.shared.settings;
        let proxy_name = proxy.map(|proxy| settings.network.proxies.name(proxy));
        // A server may have put one of the user's secrets into its redirect.
        let struck =
            if target.is_redirected() { settings.secrets.redact(target.url.as_str()).parse().ok() } else { None };
        let (is_probe, settled) = (permit.is_probe(), self.scheduler.settle(now, permit, outcome));
        if let Yield::Failed(fault) = got
            && fault.failure.blame == Blame::Bare407
            && !settled.counted
        {
            fault.failure.class = Class::Proxy;
        }
        let attempt = Attempt {
            domain: self.domains.name(domain),
            url: struck.as_ref().unwrap_or(&target.url),
            purpose: match (is_for_robots, is_probe) {
                (true, _) => "robots",
                (false, true) => "probe",
                (false, false) => "page",
            },
            status: got.status(),
            class: got.class(),
            proxy: proxy_name.as_deref(),
            took,
            is_retry: trail.as_mut().is_some_and(|trail| std::mem::take(&mut trail.is_retry)),
        };
        self.around.watch.emit(&Event::Attempt(&attempt));
        if let (Some(wait), Some(class)) = (settled.retry_in, attempt.class) {
            self.around.watch.emit(&Event::Retry { attempt: &attempt, class, wait });
        }
        let is_spoilt = match attempt.class {
            // A shared HTTP/2 connection may be dead without knowing it.
            Some(Class::Timeout) => true,
            // The connection is the exit that was refused.
            Some(Class::Forbidden) => settings.limits.rotating_proxy && proxy.is_some(),
            _ => false,
        };
        if is_spoilt || self.scheduler.is_far_back(domain) {
            self.clients.close(&target.url, proxy);
        }

        let known = self.domains.get(domain);
        match got {
            Yield::Failed(fault) if settled.counted => {
                known.last_failure = Some((fault.failure.status, fault.error.as_str().into()));
            }
            Yield::Record { .. } | Yield::Alive(_) | Yield::Redirect(..) if !is_for_robots => {
                known.served = Some(target)
            }
            _ => {}
        }
        (Landing { domain, took, proxy: proxy_name, counted: settled.counted }, trail)
    }

    /// Ends the job, or keeps its trail for its next request.
    fn advance(&mut self, now: Time, job: JobId, mut trail: Box<Trail>, got: Yield, landing: Landing) {
        match got {
            Yield::Record { bytes, body_len, null_fields, .. } => {
                let domain = self.domains.name(landing.domain);
                self.around.watch.emit(&Event::Succeeded { domain, bytes: body_len, null_fields: &null_fields });
                self.writer.write(Ending { key: trail.key, succeeded: true, bytes, receipt: trail.receipt });
                return;
            }
            Yield::Robots(_, robots) => {
                if let Some(delay) = robots.iter().filter_map(Robots::crawl_delay).max() {
                    self.scheduler.set_crawl_delay(now, trail.home, delay);
                }
                if let (Some(cache), Some(origin)) = (&mut self.robots, trail.robots_of) {
                    cache.answered(now, origin, robots);
                }
                return;
            }
            Yield::Redirect(_, to) => trail.redirected(to, landing.took, &self.shared.settings),
            Yield::Failed(fault) => trail.failed(fault, landing.took, landing.proxy, landing.counted),
            Yield::Alive(_) | Yield::Cancelled | Yield::CannotStore(_) => {}
        }
        self.trails.insert(job, trail);
    }
}
