//! From a permit to a worker.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::Run;
use super::order::{Order, Purpose};
use super::robots::Ruling;
use super::trail::Trail;
use super::worker;
use crate::fetch::target::Target;
use crate::policy::{DomainId, Time};
use crate::scheduler::{JobId, Permit};

/// A request under way.
pub struct Flight {
    pub permit: Permit,
    /// `None` for a probe of a page already served.
    pub trail: Option<Box<Trail>>,
    pub target: Arc<Target>,
    /// Dropping it calls the request back.
    withdraw: Option<oneshot::Sender<()>>,
}

impl Flight {
    /// The domain that its job was listed under.
    pub fn home(&self) -> DomainId {
        self.trail.as_ref().map_or(self.permit.domain, |trail| trail.home)
    }

    pub fn is_for_robots(&self) -> bool {
        self.trail.as_ref().is_some_and(|trail| trail.robots_of.is_some())
    }
}

impl Run<'_> {
    pub(super) fn take_trail(&mut self, job: JobId, domain: DomainId) -> Result<Box<Trail>> {
        if let Some(trail) = self.trails.remove(&job) {
            return Ok(trail);
        }
        Trail::new(self.spool.get(job)?, domain, self.domains.get(domain).served.as_deref(), &self.shared.settings)
    }

    pub(super) fn send(&mut self, now: Time, permit: Permit) -> Result<()> {
        let Some(job) = permit.job() else { return self.launch(now, permit, None) };
        let trail = self.take_trail(job, permit.domain)?;
        let ruling = match &mut self.robots {
            Some(robots) if trail.robots_of.is_none() => robots.rule(now, &trail.target.url),
            _ => Ruling::Allowed,
        };
        match ruling {
            Ruling::Allowed => self.launch(now, permit, Some(trail))?,
            Ruling::Refused(farewell) => {
                self.end_in_letter(*trail, permit.domain, farewell);
                self.scheduler.discard(now, permit);
            }
            Ruling::Ask(errand, origin) => {
                self.trails.insert(errand, trail.robots(origin));
                self.trails.insert(job, trail);
                self.scheduler.run_prerequisite_first(now, permit, errand);
            }
        }
        Ok(())
    }

    fn launch(&mut self, now: Time, permit: Permit, trail: Option<Box<Trail>>) -> Result<()> {
        let settings = &self.shared.settings;
        let target = match &trail {
            Some(trail) => trail.target.clone(),
            None => self.domains.get(permit.domain).served.clone().context("no page to probe with")?,
        };
        let purpose = match trail.as_deref() {
            None => Purpose::Probe,
            Some(Trail { robots_of: Some(_), .. }) => Purpose::Robots,
            Some(trail) => Purpose::Page {
                job: trail.job.clone(),
                key: trail.key,
                attempts: trail.past.attempts.saturating_add(1),
                elapsed: trail.elapsed,
                extraction: trail.table.as_ref().unwrap_or(&settings.usual).clone(),
            },
        };
        let Permit { domain, proxy, agent, wants_headers, fresh_connection, .. } = permit;
        let profile = settings.table_for(&target.url).unwrap_or(&settings.usual).clone();
        // Only a redirect could use the connection again, and from `http` those mostly lead to another origin.
        let is_one_off =
            permit.is_last_for_long && target.url.scheme() == "http" && !self.clients.has_pool(&target.url, proxy);
        let client = if fresh_connection || is_one_off {
            self.clients.single_use(&settings.network, &profile.request, proxy)?
        } else {
            self.clients.pooled(now, &settings.network, &profile.request, &target.url, proxy)?
        };
        let (withdraw, withdrawn) = oneshot::channel();
        let slot = self.flights.insert(Flight { permit, trail, target: target.clone(), withdraw: Some(withdraw) });
        let order =
            Order { slot, domain, client, target, profile, purpose, agent, proxied: proxy.is_some(), wants_headers };
        tokio::spawn(worker::work(self.shared.clone(), order, withdrawn));
        Ok(())
    }

    pub(super) fn withdraw(&mut self, domain: DomainId) {
        for (_, flight) in self.flights.iter_mut().filter(|(_, flight)| flight.permit.domain == domain) {
            flight.withdraw = None;
        }
    }
}
