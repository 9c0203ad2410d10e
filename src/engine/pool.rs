//! The requests in flight. Each runs as a task of its own, and reports back to the run loop.

use std::sync::Arc;

use anyhow::{Context, Result};
use slab::Slab;
use tokio::sync::{mpsc, oneshot};

use super::form_login;
use super::job_state::{JobState, NO_HOME, Purpose};
use super::messages::{Resource, ResourceEnd, Task, WorkerEvent};
use super::pipeline::Pipeline;
use super::renderer::Renderer;
use super::worker::{Spawn, Workers};
use crate::job::{JobKey, Target};
use crate::policy::{DomainId, Time};
use crate::recipe::Login;
use crate::scheduler::Permit;
use crate::system::ProcessGroup;
use crate::transport::http::clients::Clients;
use crate::transport::{self, Location, login};

/// However low `--concurrency` is, this many bodies may be arriving or waiting for the parser.
const MIN_BODIES: usize = 64;
/// Fewer bodies than this in the parser's queue are no backlog.
const PARSER_BACKLOG: usize = 8;
/// Enough stored replies are under way that no core waits for the run loop.
const READS_PER_CORE: usize = 16;

pub struct WorkerPool {
    pub pipeline: Arc<Pipeline>,
    workers: Arc<dyn Spawn>,
    events: mpsc::UnboundedSender<WorkerEvent>,
    pub clients: Clients,
    login_processes: Arc<ProcessGroup>,
    /// Where the permits for the requests of `--login` go. Their jobs have the index as their key.
    login_requests: Slab<mpsc::UnboundedSender<Task>>,
    requests: Slab<InFlight>,
    /// How many of `requests` are in each [`Stage`].
    in_stage: [usize; 3],
    renderer: Option<Arc<Renderer>>,
    /// The requests of the pages in the browser. Their jobs have the index as their key.
    pub resources: Slab<(Arc<Resource>, ResourceEnd)>,
    /// The jobs whose stored replies are being read or processed, and whether each reply is trusted.
    reads: Slab<(Arc<JobState>, bool)>,
    max_reads: usize,
}

pub struct InFlight {
    pub permit: Permit,
    pub state: Arc<JobState>,
    /// When its body arrived, if that was reported before its result.
    pub received_at: Option<Time>,
    stage: Stage,
    /// Dropping this asks the worker to cancel the request if it has stalled.
    cancel: Option<oneshot::Sender<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Fetching,
    /// It is in the browser, or is waiting for a tab.
    Rendering,
    /// It has its body, and is waiting for the parser or being parsed.
    Parsing,
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.renderer.iter().for_each(|renderer| renderer.browser.stop());
    }
}

impl WorkerPool {
    pub fn new(pipeline: Arc<Pipeline>, events: mpsc::UnboundedSender<WorkerEvent>) -> Self {
        let transport = transport::stack(&pipeline.resources);
        let renderer = Renderer::new(&pipeline, &events).map(Arc::new);
        let workers = Arc::new(Workers::new(transport, renderer.clone(), pipeline.clone(), events.clone()));
        Self {
            pipeline,
            workers,
            events,
            clients: Clients::new(),
            login_processes: Arc::default(),
            login_requests: Slab::new(),
            requests: Slab::new(),
            in_stage: [0; 3],
            renderer,
            resources: Slab::new(),
            reads: Slab::new(),
            max_reads: READS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from),
        }
    }

    fn len(&self) -> usize {
        self.requests.len() + self.reads.len()
    }

    /// How many requests are under way. A page in the browser has been answered already.
    pub fn in_flight(&self) -> usize {
        self.len() - self.in_stage[Stage::Rendering as usize]
    }

    /// How many requests can end without any other being sent.
    pub fn may_end_unaided(&self) -> usize {
        let is_for_browser =
            |request: &InFlight| request.stage == Stage::Rendering || request.state.purpose == Purpose::Resource;
        self.len() - self.requests.iter().filter(|(_, request)| is_for_browser(request)).count()
    }

    /// Whether each tab has a page, and another one waiting.
    pub fn is_browser_behind(&self) -> bool {
        let rendering = self.in_stage[Stage::Rendering as usize];
        self.pipeline.settings.browser.as_ref().is_some_and(|&(_, tabs)| rendering >= 2 * tabs as usize)
    }

    /// Whether bodies are arriving faster than they can be parsed.
    pub fn is_parser_behind(&self) -> bool {
        self.in_stage[Stage::Parsing as usize] >= PARSER_BACKLOG
            && self.requests.len() >= MIN_BODIES.max(self.pipeline.settings.limits.concurrency as usize)
    }

    /// The domains that the jobs in flight were listed under.
    pub fn homes(&self) -> impl Iterator<Item = DomainId> {
        let requested = self.requests.iter().map(|(_, request)| request.state.home());
        requested.chain(self.reads.iter().map(|(_, (state, _))| state.home()))
    }

    pub fn start(&mut self, now: Time, permit: Permit, state: JobState) -> Result<()> {
        let network = &self.pipeline.settings.network;
        let url = &state.target.url;
        let proxy = permit.proxy;
        let config = &self.pipeline.settings.profile_for(url).request;
        // Only a redirect could reuse this connection, and redirects from `http` mostly lead to another origin.
        let is_single_use = permit.is_last_for_long && url.scheme() == "http" && !self.clients.has_pool(url, proxy);
        let client = if permit.fresh_connection || is_single_use {
            self.clients.single_use(config, proxy)
        } else {
            self.clients.pooled(now, network, config, url, proxy)
        };
        let (cancel, cancelled) = oneshot::channel();
        let state = Arc::new(state);
        let task = Task {
            slot: self.requests.vacant_key(),
            domain: permit.domain,
            client,
            state: state.clone(),
            agent: permit.agent,
            is_proxied: proxy.is_some(),
            wants_headers: permit.wants_headers,
        };
        let stage = Stage::Fetching;
        self.in_stage[stage as usize] += 1;
        self.requests.insert(InFlight { permit, state, received_at: None, stage, cancel: Some(cancel) });
        if task.state.purpose == Purpose::Login {
            let permits = self.login_requests.get(task.state.key.0 as usize);
            return permits.and_then(|permits| permits.send(task).ok()).context("a login ended before its request");
        }
        match self.resources.get(task.state.key.0 as usize).filter(|_| task.state.purpose == Purpose::Resource) {
            Some((resource, _)) => self.workers.clone().resource(task, resource.clone(), cancelled),
            None => self.workers.clone().request(task, cancelled),
        }
        Ok(())
    }

    pub fn can_read(&self) -> bool {
        self.reads.len() < self.max_reads
    }

    pub fn is_reading(&self) -> bool {
        !self.reads.is_empty()
    }

    pub fn start_read(&mut self, state: JobState, location: Location) {
        let state = Arc::new(state);
        let slot = self.reads.insert((state.clone(), location.is_trusted()));
        self.workers.clone().stored_reply(slot, state, location);
    }

    /// Returns the job, and whether its reply [is trusted](Location::is_trusted).
    pub fn finish_read(&mut self, slot: usize) -> (JobState, bool) {
        let (state, is_trusted) = self.reads.remove(slot);
        (Arc::unwrap_or_clone(state), is_trusted)
    }

    /// Notes that a request's body has arrived, and where it goes next.
    pub fn enter(&mut self, now: Time, slot: usize, stage: Stage) -> &mut InFlight {
        let request = &mut self.requests[slot];
        self.in_stage[request.stage as usize] -= 1;
        self.in_stage[stage as usize] += 1;
        request.stage = stage;
        request.received_at.get_or_insert(now);
        request
    }

    pub fn finish(&mut self, slot: usize) -> InFlight {
        let request = self.requests.remove(slot);
        self.in_stage[request.stage as usize] -= 1;
        request
    }

    /// Cancels the domain's requests on which nothing is arriving.
    pub fn cancel_stalled(&mut self, domain: DomainId) {
        for (_, request) in self.requests.iter_mut().filter(|(_, request)| request.permit.domain == domain) {
            request.cancel = None;
        }
    }

    /// Starts a login. Its result arrives as a worker's event.
    pub fn log_in(&self, login: Login) {
        let settings = self.pipeline.settings.clone();
        let events = self.events.clone();
        let processes = self.login_processes.clone();
        let storage = self.pipeline.resources.storage.clone();
        tokio::spawn(async move {
            let result = match (&login, settings.login_form(&login)) {
                (_, Some(form)) => form_login::run(form, &settings, storage, &events).await,
                (Login::Command(command), _) => login::run_command(command, &processes).await.and_then(|()| {
                    settings
                        .reload_credentials(command)
                        .context("--login-command succeeded, but its result is unusable")
                }),
                (Login::Form(_), None) => unreachable!("each --login has its form"),
            };
            let _ = events.send(WorkerEvent::LoggedIn(login, result));
        });
    }

    /// Returns the job that stands for a login's request in the scheduler. Its permits go to `permits`.
    pub fn add_login_request(&mut self, target: Target, permits: mpsc::UnboundedSender<Task>) -> JobState {
        self.login_requests.retain(|_, permits| !permits.is_closed());
        let mut state = JobState::internal(Purpose::Login, String::new(), NO_HOME, target);
        state.key = JobKey(self.login_requests.insert(permits) as u128);
        state
    }

    pub fn give_up_login_request(&mut self, state: &JobState) {
        self.login_requests.try_remove(state.key.0 as usize);
    }
}
