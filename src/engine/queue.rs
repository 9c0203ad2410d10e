//! The waiting jobs: their content in the frontier, and their order in the scheduler.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use url::Url;

use super::crawl_levels::{CrawlLevels, HeldJobs, Position};
use super::domains::Domains;
use super::frontier::Frontier;
use super::job_state::{self, JobState};
use crate::job::{Job, JobKey, Target, parse_url};
use crate::policy::snapshot::DomainSnapshot;
use crate::policy::{DomainId, Time};
use crate::scheduler::{JobId, Permit, Scheduler};
use crate::settings::Settings;
use crate::source::QueuedJob;
use crate::store::journal::SavedDomain;

pub struct JobQueue {
    pub scheduler: Scheduler,
    pub domains: Domains,
    frontier: Frontier,
    /// Every job first waits in `stored`, and goes to the scheduler only if the cache has no reply for it.
    pub tries_cache: bool,
    /// The jobs whose reply may be on this machine. They wait for no limit of their domain.
    stored: VecDeque<(DomainId, JobId)>,
    /// `None` unless this run crawls by itself. In a fleet, the order of a crawl is only roughly breadth first.
    levels: Option<CrawlLevels>,
    /// What earlier runs and other workers learned about domains. It is applied when a domain's next job arrives.
    saved_domains: HashMap<String, SavedDomain>,
    settings: Arc<Settings>,
}

impl JobQueue {
    /// The frontier's file goes in `folder`.
    pub fn new(settings: Arc<Settings>, folder: PathBuf, is_shared: bool) -> Self {
        Self {
            scheduler: Scheduler::new(settings.limits.clone(), rand::random()),
            domains: Domains::default(),
            frontier: Frontier::new(folder),
            tries_cache: false,
            stored: VecDeque::new(),
            levels: (settings.crawl().is_some() && !is_shared).then(CrawlLevels::default),
            saved_domains: HashMap::new(),
            settings,
        }
    }

    /// How many jobs are waiting or in flight.
    pub fn unfinished(&self) -> u64 {
        self.scheduler.unfinished() + self.stored.len() as u64 + self.levels.as_ref().map_or(0, |levels| levels.held)
    }

    pub fn disk_bytes(&self) -> u64 {
        self.frontier.disk_bytes()
    }

    /// Adds a job that has not been tried in this run.
    pub fn add(&mut self, now: Time, queued: &QueuedJob, domain: &str) -> Result<()> {
        let domain = self.domain_id(now, domain, || parse_url(&queued.job.url).ok());
        let id = self.frontier.push(|out| job_state::encode_untried(queued, out))?;
        let level = self.levels.as_mut().and_then(|levels| Some((levels, position(&queued.job, &self.settings)?)));
        if level.is_none_or(|(levels, position)| levels.admit(now, position, (domain, id))) {
            self.make_ready(now, domain, id);
        }
        Ok(())
    }

    fn make_ready(&mut self, now: Time, domain: DomainId, id: JobId) {
        if self.tries_cache { self.stored.push_back((domain, id)) } else { self.scheduler.push(now, domain, id) }
    }

    /// Adds a saved page, or a job that a cached redirect has moved on.
    pub fn add_stored(&mut self, state: &JobState) -> Result<()> {
        let id = self.put_back(state)?;
        self.stored.push_back((state.home(), id));
        Ok(())
    }

    pub fn has_stored(&self) -> bool {
        !self.stored.is_empty()
    }

    pub fn take_stored(&mut self) -> Result<Option<JobState>> {
        self.stored.pop_front().map(|(domain, id)| self.take(id, domain)).transpose()
    }

    /// Hands a job that the cache could not answer to the scheduler. It starts from its first URL, since cached
    /// redirects have lost their cookies.
    pub fn send_to_site(&mut self, now: Time, state: &JobState) -> Result<()> {
        let id = self.frontier.push(|out| job_state::encode_untried(&state.queued, out))?;
        self.scheduler.push(now, state.home(), id);
        Ok(())
    }

    /// Stores a request of the run's own, for the caller to hand to the scheduler.
    pub fn store_internal(&mut self, now: Time, state: &JobState) -> Result<(DomainId, JobId)> {
        let url = &state.target.url;
        let domain = self.domain_id(now, &self.settings.group_by.domain(url), || Some(url.clone()));
        Ok((domain, self.put_back(state)?))
    }

    /// Removes a job from the frontier.
    pub fn take(&mut self, id: JobId, domain: DomainId) -> Result<JobState> {
        let neighbour = self.domains.probe_target(domain).map(|target| &target.url);
        JobState::decode(&self.frontier.take(id)?, domain, neighbour, &self.settings)
    }

    /// Remembers a request that succeeded, to repeat it as a probe while the domain has no control.
    pub fn set_probe_target(&mut self, domain: DomainId, target: Target) {
        if !self.scheduler.has_control(domain) {
            self.set_control(domain, target);
        }
    }

    /// Remembers the page that the scheduler has chosen to repeat in its probes and checks.
    pub fn set_control(&mut self, domain: DomainId, target: Target) {
        self.domains.set_probe_target(domain, target, |other| self.scheduler.release_repeatable_page(other));
    }

    /// Gives `permit` the id under which its job will be stored by the next call of [`Self::put_back`].
    pub fn reserve_id(&self, permit: &mut Permit) {
        permit.set_job(self.frontier.next_id());
    }

    /// Stores a job that has been tried, until the scheduler asks for it again.
    pub fn put_back(&mut self, state: &JobState) -> Result<JobId> {
        self.frontier.push(|out| state.encode(out))
    }

    /// Sends a job that has left the scheduler again from its first URL, ahead of its domain's untried jobs.
    pub fn restart(&mut self, now: Time, state: &mut JobState) -> Result<()> {
        state.restart(&self.settings)?;
        let id = self.put_back(state)?;
        self.scheduler.push_first(now, state.home(), id);
        Ok(())
    }

    /// Lets the next level of a crawl go ahead without this job.
    pub fn leave_level(&mut self, now: Time, state: &mut JobState) -> Result<()> {
        let has_left = std::mem::replace(&mut state.has_left_level, true);
        let Some(levels) = self.levels.as_mut().filter(|_| !has_left) else { return Ok(()) };
        let Some(position) = position(state.job(), &self.settings) else { return Ok(()) };
        let released = levels.finish(now, position);
        self.schedule(now, released)
    }

    pub fn release_stalled_levels(&mut self, now: Time) -> Result<()> {
        let released = self.levels.as_mut().map(|levels| levels.release_stalled(now));
        self.schedule(now, released.unwrap_or_default())
    }

    fn schedule(&mut self, now: Time, jobs: HeldJobs) -> Result<()> {
        for (domain, id) in jobs {
            // The scheduler needs a domain's ids to rise, so each job moves to the end of the frontier.
            let entry = self.frontier.take(id)?;
            let id = self.frontier.push(|out| out.extend(entry))?;
            self.make_ready(now, domain, id);
        }
        Ok(())
    }

    /// Drops the waiting jobs that were listed under one of `homes`, which must be sorted.
    pub fn evict(&mut self, now: Time, homes: &[DomainId]) -> Result<()> {
        for (home, id) in std::mem::take(&mut self.stored) {
            if homes.binary_search(&home).is_ok() {
                self.frontier.take(id)?;
            } else {
                self.stored.push_back((home, id));
            }
        }
        let mut result = Ok(());
        let frontier = &mut self.frontier;
        let mut leaves = |id| {
            // The scheduler asks about untried jobs only if they are in `homes`.
            let leaves = JobState::home_of(&frontier.peek(id)?)?.is_none_or(|home| homes.binary_search(&home).is_ok());
            if leaves {
                frontier.take(id)?;
            }
            anyhow::Ok(leaves)
        };
        self.scheduler.evict(now, homes, |id| leaves(id).map_err(|error| result = Err(error)).unwrap_or(false));
        result
    }

    /// The id of the domain called `name`. If the domain is new, `url` is asked for one of its URLs.
    pub fn domain_id(&mut self, now: Time, name: &str, url: impl FnOnce() -> Option<Url>) -> DomainId {
        let settings = &self.settings;
        let add = || self.scheduler.add_domain(settings.rules_for(name), settings.network.proxies.choice(url));
        let id = self.domains.id(name, add);
        if !self.saved_domains.is_empty()
            && let Some(saved) = self.saved_domains.remove(name)
        {
            self.scheduler.restore(now, id, saved.current());
        }
        id
    }

    /// Of two waits for one domain, the longer is kept.
    pub fn add_saved_domain(&mut self, saved: SavedDomain) {
        let mut snapshot = saved.current();
        if let Some(earlier) = self.saved_domains.get(&saved.name) {
            snapshot.hold = snapshot.hold.max(earlier.current().hold);
        }
        self.saved_domains.insert(saved.name.clone(), SavedDomain::new(saved.name, snapshot));
    }

    pub fn save_domain(&self, now: Time, id: DomainId) -> SavedDomain {
        SavedDomain::new(self.domains.name(id).into(), self.scheduler.snapshot(now, id))
    }

    /// Everything that a later run must respect.
    pub fn into_saved_domains(self, now: Time) -> Vec<SavedDomain> {
        let has_limits = |id: &DomainId| self.scheduler.snapshot(now, *id) != DomainSnapshot::default();
        let learned: Vec<_> = self.domains.ids().filter(has_limits).map(|id| self.save_domain(now, id)).collect();
        self.saved_domains.into_values().chain(learned).collect()
    }
}

/// A second try waits for the rest of its level.
fn position(job: &Job, settings: &Settings) -> Option<Position> {
    let start = if job.is_second_try() { job.start_id() } else { job.counts_for() };
    let depth = job.depth().saturating_add(job.is_second_try().into());
    // With `--depth`, a page must be reached from its nearest start URL, so those of one site share their levels.
    let has_limit = settings.crawl().is_some_and(|crawl| crawl.max_depth.is_some()) && job.parent().is_none();
    let site = (has_limit && (start.is_some() || job.is_start())).then(|| job.home_site()).flatten();
    Some((site.map(|site| JobKey::of_url(&site).with_meta(&job.meta).0 as u64).or(start)?, depth))
}
