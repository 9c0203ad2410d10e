//! A worker makes one request through the transport, and passes the reply through the pipeline. Each is a task of its
//! own, so that this work runs in parallel.

use std::pin::pin;
use std::sync::Arc;

use http::HeaderMap;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use super::job_state::JobState;
use super::messages::{Report, Resource, Task, WorkerEvent};
use super::pipeline::{Effort, Pipeline, Processed, QUICK_BODY, Received};
use super::renderer::Renderer;
use super::work_queue::WorkQueue;
use crate::policy::announced::Announced;
use crate::policy::class::Class;
use crate::process::Verdict;
use crate::transport::http::transfer::Cancel;
use crate::transport::http::{FetchError, body};
use crate::transport::{self, AttemptError, BodyRules, Location, Reply, Request, Route, Transport};

/// The memory, in KiB, for all the bodies that are being processed or whose records are waiting to be written.
const PROCESSING_BUDGET: u32 = 256 << 10;
/// A body is held as bytes, as text and as a record, and sometimes as base64 too.
const COPIES_OF_BODY: u64 = 4;
/// The size of a compressed body is unknown until it is decompressed. It is first tried with room for this much.
const FIRST_GUESS: u64 = 2 << 20;
/// A sitemap is streamed, but its jobs are held until they are written, and a small gzip file may list 50,000.
const SITEMAP_GUESS: u64 = 16 << 20;

/// What all workers of a run share.
pub struct Workers<T> {
    transport: T,
    renderer: Option<Arc<Renderer>>,
    pipeline: Arc<Pipeline>,
    events: mpsc::UnboundedSender<WorkerEvent>,
    threads: Arc<WorkQueue>,
    stores_bodies: bool,
    memory: Arc<Semaphore>,
}

/// Sends a task's report when it is dropped, so that the run loop frees the request's slot even if a dependency panics.
struct Reporter<'a> {
    events: &'a mpsc::UnboundedSender<WorkerEvent>,
    event: fn(usize, Report) -> WorkerEvent,
    slot: usize,
    report: Option<Report>,
}

impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        let report = self.report.take().unwrap_or_else(|| unprocessable().into());
        let _ = self.events.send((self.event)(self.slot, report));
    }
}

fn unprocessable() -> AttemptError {
    FetchError::new(Class::Content, None, "the response could not be processed").into()
}

impl<T: Transport> Workers<T> {
    pub fn new(
        transport: T,
        renderer: Option<Arc<Renderer>>,
        pipeline: Arc<Pipeline>,
        events: mpsc::UnboundedSender<WorkerEvent>,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Storing a body mostly waits for the disk, so more of them can run at once. On one core, a second thread keeps
        // one slow page from holding up all the others.
        let stores_bodies = pipeline.settings.body_dir.is_some() || pipeline.settings.download.is_some();
        let threads = WorkQueue::new(if stores_bodies { cores * 8 } else { cores.max(2) });
        let memory = Arc::new(Semaphore::new(PROCESSING_BUDGET as usize));
        Self { transport, renderer, pipeline, events, threads, stores_bodies, memory }
    }

    /// Dropping the sender of `cancelled` cancels the request, unless its body is arriving.
    async fn run(self: Arc<Self>, task: Task, cancelled: oneshot::Receiver<()>) {
        let mut reporter = Reporter { events: &self.events, event: WorkerEvent::Done, slot: task.slot, report: None };
        reporter.report = Some(match self.send(&task, pin!(async { drop(cancelled.await) })).await {
            Ok(received) => self.process(&task.state, received, Some(task.slot)).await,
            Err(error) => error.into(),
        });
        // The run loop can then take the job's state without copying it.
        drop(task);
    }

    /// Reads a job's stored reply in place of a request.
    async fn read(self: Arc<Self>, slot: usize, state: Arc<JobState>, location: Location) {
        let mut reporter = Reporter { events: &self.events, event: WorkerEvent::Read, slot, report: None };
        let pipeline = self.pipeline.clone();
        let job = state.clone();
        let received = self.threads.run(true, move || {
            let visit = job.visit(&pipeline.settings);
            let mut received = pipeline.read_stored(visit, &location)?;
            let baseline = transport::baseline_of(pipeline.resources.changes.as_ref(), visit);
            received.exchange.baseline = baseline.map_err(AttemptError::Fatal)?;
            Ok(received)
        });
        reporter.report = Some(match received.await.unwrap_or_else(|| Err(unprocessable())) {
            Ok(received) => self.process(&state, received, None).await,
            Err(error) => error.into(),
        });
        drop(state);
    }

    async fn send(&self, task: &Task, cancel: Cancel<'_>) -> Result<Received, AttemptError> {
        let began = Instant::now();
        let settings = &self.pipeline.settings;
        let visit = task.state.visit(settings);
        let table = settings.table_for(visit.url());
        let config = table.unwrap_or(&settings.usual).request_for(visit.step);
        let rules = BodyRules::new(visit, config, self.pipeline.body_use());
        let on_headers = |announced: Announced| {
            if task.wants_headers || announced != Announced::default() {
                let _ = self.events.send(WorkerEvent::Headers(task.domain, announced));
            }
        };
        let mut request = Request {
            visit,
            payload: visit.payload().map_err(|error| FetchError::new(Class::InvalidUrl, None, error.to_string()))?,
            raw_body: None,
            config,
            has_own_config: table.is_some(),
            headers: HeaderMap::new(),
            expected: &[],
            body: rules,
            route: Route { client: &task.client, is_proxied: task.is_proxied, agent: task.agent },
            elapsed: task.state.elapsed,
            on_headers: &on_headers,
            cancel,
        };
        let mut exchange = self.transport.send(&mut request).await?;
        exchange.is_confirmed = task.state.last_failure.as_ref().is_some_and(|last| last.status == exchange.status());
        Ok(Received { exchange, rules, took: began.elapsed(), is_stored: false, rendered: None })
    }

    /// `slot` is that of the request whose permit is freed before any slow work.
    async fn process(&self, state: &Arc<JobState>, mut received: Received, slot: Option<usize>) -> Report {
        if let Some(renderer) = &self.renderer {
            let on_start = || slot.into_iter().for_each(|slot| _ = self.events.send(WorkerEvent::Rendering(slot)));
            received = match Box::pin(renderer.render(state, received, on_start)).await {
                Ok(received) => received,
                Err(error) => return error.into(),
            };
        }
        let status = received.exchange.status();
        let fetched_at = Some(received.exchange.fetched_at);
        if let Some(result) = self.pipeline.run(state, &received, Effort::Quick).transpose() {
            return Report { status, fetched_at, cookies: received.exchange.cookies, result };
        }
        if let Some(slot) = slot {
            let _ = self.events.send(WorkerEvent::Body(slot));
        }
        let cookies = received.exchange.cookies.clone();
        let result = Box::pin(self.process_on_thread(state.clone(), Arc::new(received))).await;
        Report { status, fetched_at, cookies, result }
    }

    /// Processes a body away from the threads that serve the sockets, once there is memory for it.
    async fn process_on_thread(
        &self,
        state: Arc<JobState>,
        received: Arc<Received>,
    ) -> Result<Processed, AttemptError> {
        let Reply::Page(response) = &received.exchange.reply else { return Err(unprocessable()) };
        let first_guess = match (received.rules.loads(response), body::is_compressed(&response.headers)) {
            _ if state.step(&self.pipeline.settings).reads_sitemaps() => SITEMAP_GUESS.max(response.wire_len()),
            (false, _) => 0,
            (true, false) => response.wire_len(),
            (true, true) => FIRST_GUESS.max(response.wire_len()),
        };
        for size in [first_guess, received.rules.max_loaded] {
            let kibibytes = ((size * COPIES_OF_BODY) >> 10).min(PROCESSING_BUDGET.into());
            let memory = self.memory.clone().acquire_many_owned(kibibytes as u32).await;
            let mut memory = memory.expect("the semaphore is never closed");
            let is_brief = size == first_guess && response.wire_len() <= QUICK_BODY && !self.stores_bodies;
            let pipeline = self.pipeline.clone();
            let state = state.clone();
            let received = received.clone();
            let processed = self.threads.run(is_brief, move || pipeline.run(&state, &received, Effort::UpTo(size)));
            let Some(mut processed) = processed.await.ok_or_else(unprocessable)?? else { continue };
            if let Verdict::Page(plan) = &processed.verdict {
                // The records and jobs keep their part of the memory budget until they are written.
                let rows = &mut processed.encoded.rows;
                let jobs: usize = plan.jobs.iter().map(|(_, job)| job.memory()).sum();
                rows.memory = memory.split(((rows.bytes.capacity() + jobs) >> 10).min(memory.num_permits()));
            }
            return Ok(processed);
        }
        Err(unprocessable())
    }
}

/// Starts workers, whatever the type of their transport is.
pub trait Spawn {
    fn request(self: Arc<Self>, task: Task, cancelled: oneshot::Receiver<()>);
    fn resource(self: Arc<Self>, task: Task, resource: Arc<Resource>, cancelled: oneshot::Receiver<()>);
    fn stored_reply(self: Arc<Self>, slot: usize, state: Arc<JobState>, location: Location);
}

impl<T: Transport> Spawn for Workers<T> {
    fn request(self: Arc<Self>, task: Task, cancelled: oneshot::Receiver<()>) {
        // The future is large, and spawning it without the box would copy it three times.
        tokio::spawn(Box::pin(self.run(task, cancelled)));
    }

    fn resource(self: Arc<Self>, task: Task, resource: Arc<Resource>, cancelled: oneshot::Receiver<()>) {
        tokio::spawn(async move {
            let mut reporter =
                Reporter { events: &self.events, event: WorkerEvent::Done, slot: task.slot, report: None };
            if let Some(renderer) = &self.renderer {
                reporter.report =
                    Some(renderer.network.send(&task, &resource, cancelled).await.unwrap_or_else(Report::from));
            }
        });
    }

    fn stored_reply(self: Arc<Self>, slot: usize, state: Arc<JobState>, location: Location) {
        tokio::spawn(self.read(slot, state, location));
    }
}
