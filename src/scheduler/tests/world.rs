//! Drives a scheduler as the run loop does, and checks the invariants on every request.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::policy::announced::Announced;
use crate::policy::breaker::Circuit;
use crate::policy::class::Class;
use crate::policy::doubt::{Judgement, Look};
use crate::policy::failure::{Blame, Failure};
use crate::policy::rules::{Limits, Rules};
use crate::policy::spacing::TIMER_SLACK;
use crate::policy::{DomainId, Time};
use crate::scheduler::permit::Role;
use crate::scheduler::*;

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// What a command with no flags runs on.
static DEFAULTS: LazyLock<(Rules, Limits)> = LazyLock::new(crate::cli::resolve::default_policy);

pub fn rules() -> Rules {
    DEFAULTS.0.clone()
}

pub fn limits() -> Limits {
    DEFAULTS.1.clone()
}

/// A request, as a site sees it.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub at: f64,
    pub site: usize,
    /// The job's place in its site's list. `None` for a page that is fetched again as a probe, and for a prerequisite.
    pub page: Option<u64>,
    pub proxy: Option<u32>,
    pub agent: u32,
    pub fresh: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub outcome: Outcome,
    pub announced: Announced,
    pub latency: f64,
    /// How a page looks, if it is to be judged. The world fills in the job.
    pub look: Option<Look>,
}

impl Reply {
    pub fn of(outcome: Outcome) -> Self {
        Self { outcome, announced: Announced::default(), latency: 0.02, look: None }
    }

    pub fn status(status: u16) -> Self {
        let (class, retryable) = Class::of_status(status);
        let failure = Failure { retryable, ..Failure::new(class, Some(status)) };
        Self::of(if status == 200 { Outcome::Page } else { Outcome::Failed(failure) })
    }

    pub fn silence(class: Class, blame: Blame) -> Self {
        Self::of(Outcome::Failed(Failure { blame, ..Failure::new(class, None) }))
    }

    pub fn looking(look: Look) -> Self {
        Self { look: Some(look), ..Self::status(200) }
    }

    pub fn hang() -> Self {
        Self::silence(Class::Timeout, Blame::Site).after(15.0)
    }

    pub fn after(self, latency: f64) -> Self {
        Self { latency, ..self }
    }

    pub fn wait(mut self, seconds: f64) -> Self {
        self.announced.wait = Some(secs(seconds));
        if let Outcome::Failed(failure) = &mut self.outcome {
            failure.announced = self.announced.wait;
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Fetched,
    Lost(Reason),
}

#[derive(Default)]
struct SiteState {
    in_flight: u32,
    probes: u32,
    held_until: Time,
    last_sent: Option<Time>,
    circuit: Circuit,
    replied: bool,
    wants_prerequisite: bool,
    pages: u64,
}

const PREREQUISITE: u64 = u32::MAX as u64;

pub struct World {
    pub scheduler: Scheduler,
    pub now: Time,
    pub hits: Vec<Hit>,
    /// How and when each job ended, by site and page.
    pub ends: BTreeMap<(usize, u64), (End, f64)>,
    /// The look of each page that was recorded, by site and page.
    pub recorded: BTreeMap<(usize, u64), Look>,
    pub halt: Option<Halt>,
    pub notices: Vec<(Time, notice::Notice)>,
    pub most_in_flight: usize,
    /// The requests are like POSTs, which must not be repeated once they have succeeded.
    pub forbids_repeats: bool,
    /// Each page is only known once the one before it has ended, as in pagination.
    pub is_chain: bool,
    limits: Limits,
    sites: Vec<(Arc<Rules>, SiteState)>,
    arrivals: BTreeMap<(Time, usize), u64>,
    flights: BTreeMap<(Time, usize), (Permit, Reply)>,
    retry_at: HashMap<JobId, Time>,
    rng: SmallRng,
}

impl World {
    pub fn new(limits: Limits, seed: u64) -> Self {
        Self {
            scheduler: Scheduler::new(limits.clone(), seed),
            now: Time::ZERO,
            hits: Vec::new(),
            ends: BTreeMap::new(),
            recorded: BTreeMap::new(),
            halt: None,
            notices: Vec::new(),
            most_in_flight: 0,
            forbids_repeats: false,
            is_chain: false,
            limits,
            sites: Vec::new(),
            arrivals: BTreeMap::new(),
            flights: BTreeMap::new(),
            retry_at: HashMap::new(),
            rng: SmallRng::seed_from_u64(seed ^ 1),
        }
    }

    /// One site for each count of pages, on the default rules.
    pub fn of(pages: &[u64]) -> Self {
        pages.iter().fold(Self::new(limits(), 1), |world, &pages| world.site(rules(), pages))
    }

    pub fn site(self, rules: Rules, pages: u64) -> Self {
        self.site_from(0.0, rules, pages, false)
    }

    pub fn site_from(mut self, at: f64, rules: Rules, pages: u64, wants_prerequisite: bool) -> Self {
        let rules = Arc::new(rules);
        self.scheduler.add_domain(rules.clone(), 0..self.limits.proxies as u32);
        self.arrivals.insert((secs(at), self.sites.len()), pages);
        self.sites.push((rules, SiteState { wants_prerequisite, pages, ..SiteState::default() }));
        self
    }

    pub fn run(mut self, mut answer: impl FnMut(Hit, &mut SmallRng) -> Reply) -> Self {
        let jobs: u64 = self.arrivals.values().sum();
        for _ in 0..jobs * 400 + 20_000 {
            while let Some(arrival) = self.arrivals.first_entry().filter(|first| first.key().0 <= self.now) {
                let ((_, site), pages) = arrival.remove_entry();
                let known = if self.is_chain { 1 } else { pages };
                (0..known).for_each(|page| self.scheduler.push(self.now, DomainId(site as u32), job_id(site, page)));
            }
            while let Some(flight) = self.flights.first_entry().filter(|first| first.key().0 <= self.now) {
                let (permit, reply) = flight.remove();
                self.on_response(permit, reply);
            }
            while let Some(action) = self.scheduler.poll(self.now) {
                self.read_notices();
                match action {
                    Action::Send(permit) => self.send(permit, &mut answer),
                    Action::GiveUp { job, reason, .. } => self.end(job, End::Lost(reason)),
                    Action::Cancel(domain) => self.cancel(domain),
                    Action::Stop(halt) => return self.stop(halt, jobs),
                }
            }
            if self.arrivals.is_empty() && self.scheduler.is_idle(0) {
                assert_eq!(self.ends.len() as u64, jobs, "jobs were lost");
                return self;
            }
            // Real timers fire on the next millisecond.
            let wake = self.scheduler.next_wake(self.now).map(|at| Time::from_millis(at.as_millis() as u64 + 1));
            let next = [self.arrivals.keys().next(), self.flights.keys().next()].map(|key| key.map(|(at, _)| *at));
            self.now = next.into_iter().chain([wake]).flatten().min().expect("the run is stuck").max(self.now);
        }
        panic!("the run does not end: {:?} {:?}", self.now, &self.hits[self.hits.len().saturating_sub(3)..]);
    }

    /// A run that halts must still know every job, so that a resumed run can finish them.
    fn stop(mut self, halt: Halt, jobs: u64) -> Self {
        while let Some((_, (permit, _))) = self.flights.pop_first() {
            self.scheduler.settle(self.now, permit, Outcome::Cancelled);
        }
        while let Some(action) = self.scheduler.next_decided() {
            if let Action::GiveUp { job, reason, .. } = action {
                self.end(job, End::Lost(reason));
            }
        }
        let mut waiting = BTreeSet::new();
        let homes = Vec::from_iter((0..self.sites.len() as u32).map(DomainId));
        self.scheduler.evict(self.now, &homes, |job| {
            assert!(waiting.insert(job) && !self.ends.contains_key(&place_of(job)), "{job:?} is there twice");
            true
        });
        waiting.retain(|&job| place_of(job).1 != PREREQUISITE);
        assert_eq!(
            (self.ends.len() + waiting.len()) as u64 + self.arrivals.values().sum::<u64>(),
            jobs,
            "jobs were lost"
        );
        assert_eq!(self.scheduler.unfinished(), 0);
        Self { halt: Some(halt), ..self }
    }

    fn send(&mut self, mut permit: Permit, answer: &mut impl FnMut(Hit, &mut SmallRng) -> Reply) {
        let now = self.now;
        let site = permit.domain.index();
        let (rules, state) = &mut self.sites[site];
        if permit.job().is_some() && std::mem::take(&mut state.wants_prerequisite) {
            return self.scheduler.run_prerequisite_first(now, permit, job_id(site, PREREQUISITE));
        }
        assert!(now >= state.held_until, "sent inside an announced wait");
        assert!(permit.job().is_none_or(|job| self.retry_at.remove(&job).is_none_or(|at| now >= at)), "retried early");
        if let (Some(rate), Some(last)) = (rules.rate, state.last_sent.replace(now)) {
            assert!(now - last + TIMER_SLACK >= secs(1.0 / rate), "--rate was exceeded");
        }
        let probe_at = match state.circuit {
            Circuit::Closed => None,
            Circuit::Open(pause) => Some(pause.probe_at),
            Circuit::GivenUp { probe_at } => Some(probe_at),
        };
        if let Some(at) = probe_at.filter(|_| permit.role != Role::NetworkProbe) {
            assert!(permit.is_probe() && now >= at && state.probes == 0, "sent to an open circuit");
        }
        state.probes += u32::from(matches!(permit.role, Role::CircuitProbe(_)));
        state.in_flight += 1;
        assert!(state.in_flight <= rules.per_domain && (state.replied || state.in_flight <= 2));
        assert!(self.flights.len() < self.limits.concurrency as usize, "the pool overflowed");
        assert_eq!(permit.proxy.is_some(), self.limits.proxies > 0, "a request went direct");

        let page = permit.job().map(|job| job.0 & PREREQUISITE).filter(|&page| page != PREREQUISITE);
        if self.forbids_repeats {
            assert!(permit.job().is_some(), "a request was repeated");
            permit.forbid_repeat();
        }
        let Permit { proxy, agent, fresh_connection: fresh, .. } = permit;
        let hit = Hit { at: now.as_secs_f64(), site, page, proxy, agent, fresh };
        let reply = answer(hit, &mut self.rng);
        self.hits.push(hit);
        self.flights.insert((now + secs(reply.latency), self.hits.len()), (permit, reply));
        self.most_in_flight = self.most_in_flight.max(self.flights.len());
    }

    fn on_response(&mut self, mut permit: Permit, mut reply: Reply) {
        let job = permit.job();
        let state = &mut self.sites[permit.domain.index()].1;
        state.in_flight -= 1;
        state.probes -= u32::from(matches!(permit.role, Role::CircuitProbe(_)));
        if !matches!(reply.outcome, Outcome::Cancelled | Outcome::Failed(Failure { status: None, .. })) {
            state.replied = true;
            state.held_until = state.held_until.max(self.now + reply.announced.wait.unwrap_or_default());
            self.scheduler.on_headers(self.now, permit.domain, reply.announced);
        }
        if let Some(look) = reply.look.filter(|_| job.is_none_or(|job| place_of(job).1 != PREREQUISITE)) {
            let look = Look { job: job.map_or(0, |job| job.0 as u32), is_repeatable: !self.forbids_repeats, ..look };
            match self.scheduler.judge(&mut permit, &look) {
                Judgement::Accept { .. } => self.recorded.extend(job.map(|job| (place_of(job), look))),
                Judgement::Doubt(_, remedy) => reply.outcome = Outcome::Doubt { remedy, from: permit.domain },
                Judgement::Reject(_) => {
                    reply.outcome =
                        Outcome::Failed(Failure { retryable: false, ..Failure::new(Class::Content, Some(200)) })
                }
            }
        }
        let settled = self.scheduler.settle(self.now, permit, reply.outcome);
        self.retry_at.extend(job.zip(settled.retry_in.map(|wait| self.now + wait)));
        if let (Some(job), Outcome::Page) = (job, reply.outcome) {
            self.end(job, End::Fetched);
        }
    }

    fn cancel(&mut self, domain: DomainId) {
        let cancelled: Vec<_> = self.flights.extract_if(.., |_, (permit, _)| permit.domain == domain).collect();
        for (_, (permit, _)) in cancelled {
            self.on_response(permit, Reply::of(Outcome::Cancelled));
        }
    }

    fn end(&mut self, job: JobId, end: End) {
        if job.0 & PREREQUISITE != PREREQUISITE {
            let twice = self.ends.insert(place_of(job), (end, self.now.as_secs_f64()));
            assert_eq!(twice, None, "{job:?} ended twice");
            let (site, page) = place_of(job);
            if self.is_chain && page + 1 < self.sites[site].1.pages {
                self.scheduler.push_first(self.now, DomainId(site as u32), job_id(site, page + 1));
            }
        }
    }

    fn read_notices(&mut self) {
        while let Some(notice) = self.scheduler.pop_notice() {
            if let notice::Notice::Circuit { domain, circuit } = notice {
                self.sites[domain.index()].1.circuit = circuit;
            }
            self.notices.push((self.now, notice));
        }
    }

    pub fn fetched(&self) -> usize {
        self.ends.values().filter(|(end, _)| *end == End::Fetched).count()
    }

    pub fn wasted(&self) -> usize {
        self.hits.len() - self.fetched()
    }

    /// When the last page was fetched.
    pub fn seconds(&self) -> f64 {
        self.ends.values().filter(|(end, _)| *end == End::Fetched).map(|(_, at)| *at).fold(0.0, f64::max)
    }
}

fn job_id(site: usize, page: u64) -> JobId {
    JobId((site as u64) << 32 | page)
}

fn place_of(job: JobId) -> (usize, u64) {
    ((job.0 >> 32) as usize, job.0 & PREREQUISITE)
}

pub fn chance(rng: &mut SmallRng, share: f64) -> bool {
    rng.random_bool(share)
}
