//! A worker makes one request and never retries. It also processes the response, so that this work runs in parallel.

use std::pin::{Pin, pin};
use std::sync::Arc;

use anyhow::Context;
use http::{HeaderMap, Method};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use super::body_rules::BodyRules;
use super::download::{Download, check_columns};
use super::job_state::JobState;
use super::processor::{Effort, Processed, Processor, Received};
use super::result::{FetchResult, storage_failure};
use crate::changes::Baseline;
use crate::download::{self, RANGE_REPLIES};
use crate::fetch::body::{self, BodyBuffer, BodyStorage, Response};
use crate::fetch::clients::Client;
use crate::fetch::transfer::{Interruption, Transfer};
use crate::fetch::{FetchError, Payload, Reply, Request};
use crate::job::Purpose;
use crate::login;
use crate::policy::DomainId;
use crate::policy::announced::Announced;
use crate::policy::class::Class;
use crate::settings::Settings;

/// The memory, in KiB, for all the bodies that are being processed or whose records are waiting to be written.
const PROCESSING_BUDGET: u32 = 256 << 10;
/// A body is held as bytes, as text and as a record, and sometimes as base64 too.
const COPIES_OF_BODY: u64 = 4;
/// The size of a compressed body is unknown until it is decompressed. It is first tried with room for this much.
const FIRST_GUESS: u64 = 2 << 20;
/// A sitemap is streamed, but its jobs are held until they are written, and a small gzip file may list 50,000.
const SITEMAP_GUESS: u64 = 16 << 20;
/// RFC 9309 asks a crawler to read at least 500 KiB of robots.txt, and to follow at least five redirects.
const MAX_ROBOTS_BYTES: u64 = 512 << 10;
const MIN_ROBOTS_REDIRECTS: u16 = 5;

/// One request, as the run loop hands it to a worker.
pub struct Task {
    /// Identifies the request in the worker's events.
    pub slot: usize,
    pub domain: DomainId,
    pub client: Arc<Client>,
    pub state: Arc<JobState>,
    /// Which of the User-Agents to send.
    pub agent: u32,
    pub is_proxied: bool,
    /// The scheduler waits for this response's headers, so report them even if they name no wait and no quota.
    pub wants_headers: bool,
}

pub enum WorkerEvent {
    Headers(DomainId, Announced),
    /// The body has arrived, and processing it may take a while.
    Body(usize),
    Done(usize, FetchResult),
    /// This `--login-command` has ended, and its files have been read.
    LoggedIn(String, anyhow::Result<()>),
}

/// What all workers of a run share.
pub struct Workers {
    settings: Arc<Settings>,
    pub processor: Arc<Processor>,
    storage: Arc<BodyStorage>,
    events: mpsc::UnboundedSender<WorkerEvent>,
    /// Bounds how many bodies are processed at once.
    threads: Semaphore,
    memory: Arc<Semaphore>,
}

/// What a request asks for, beyond its job's page.
struct Attempt {
    began: Instant,
    is_get: bool,
    rules: BodyRules,
    baseline: Option<Box<Baseline>>,
    is_conditional: bool,
    asks_for_range: bool,
}

impl Attempt {
    fn expected_statuses(&self) -> &'static [u16] {
        match (self.asks_for_range, self.is_conditional) {
            (true, _) => &RANGE_REPLIES,
            (false, true) => &[304],
            (false, false) => &[],
        }
    }
}

/// Sends a task's result when it is dropped, so that the run loop frees the request's slot even if a dependency panics.
struct Reporter<'a> {
    events: &'a mpsc::UnboundedSender<WorkerEvent>,
    slot: usize,
    result: Option<FetchResult>,
}

impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        let _ = self.events.send(WorkerEvent::Done(self.slot, self.result.take().unwrap_or_else(unprocessable)));
    }
}

fn unprocessable() -> FetchResult {
    FetchError::new(Class::Content, None, "the response could not be processed").into()
}

impl Workers {
    pub fn new(
        settings: Arc<Settings>,
        processor: Processor,
        storage: Arc<BodyStorage>,
        events: mpsc::UnboundedSender<WorkerEvent>,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Storing a body mostly waits for the disk, so more of them can run at once.
        let stores_bodies = settings.body_dir.is_some() || settings.download.is_some();
        let threads = Semaphore::new(if stores_bodies { cores * 8 } else { cores + 1 });
        let memory = Arc::new(Semaphore::new(PROCESSING_BUDGET as usize));
        Self { settings, processor: Arc::new(processor), storage, events, threads, memory }
    }

    /// Dropping the sender of `cancelled` cancels the request, unless its body is arriving.
    pub async fn run(self: Arc<Self>, task: Task, cancelled: oneshot::Receiver<()>) {
        let mut reporter = Reporter { events: &self.events, slot: task.slot, result: None };
        reporter.result = Some(self.fetch(&task, pin!(async { drop(cancelled.await) })).await);
        // The run loop can then take the job's state without copying it.
        drop(task);
    }

    pub async fn log_in(self: Arc<Self>, command: String) {
        let result = login::run_command(&command).await.and_then(|()| {
            self.settings.reload_credentials().context("--login-command succeeded, but its result is unusable")
        });
        let _ = self.events.send(WorkerEvent::LoggedIn(command, result));
    }

    async fn fetch(&self, task: &Task, mut cancel: Pin<&mut impl Future<Output = ()>>) -> FetchResult {
        let (state, began) = (&*task.state, Instant::now());
        let profile = state.profile(&self.settings);
        let payload = match profile.discovery.payload(state.job()) {
            _ if state.target.is_get() => Payload::default(),
            Ok(payload) => payload,
            Err(error) => return FetchError::new(Class::InvalidUrl, None, error.to_string()).into(),
        };
        // The request follows the settings of the host that it goes to, even if the page is read with an earlier host's.
        let (config, method) = (&self.settings.profile_for(&state.target.url).request, payload.method.clone());
        let is_for_robots = state.job().purpose == Purpose::Robots;
        let (attempt, extra_headers) = match self.prepare(state, began, method == Method::GET) {
            Ok(prepared) => prepared,
            Err(result) => return result,
        };
        let request = Request {
            client: &task.client,
            target: &state.target,
            payload,
            config,
            extra_headers,
            expected: attempt.expected_statuses(),
            cookie_jar: self.settings.network.cookies.as_ref(),
            storage: &self.storage,
            agent: task.agent,
            is_proxied: task.is_proxied,
            elapsed: state.elapsed,
            is_for_robots,
        };
        let on_headers = |announced: Announced| {
            if task.wants_headers || announced != Announced::default() {
                let _ = self.events.send(WorkerEvent::Headers(task.domain, announced));
            }
        };
        let (reply, cookies) = request.send(cancel.as_mut(), on_headers).await;
        let may_be_logged_out = !matches!(state.job().purpose, Purpose::Robots | Purpose::Probe);
        // Another origin than the listed one is sent no token, so a new login could not cure its 401. Cookies and the
        // headers in a domain's own config table are the exceptions.
        let has_credentials = || {
            state.target.is_home()
                || self.settings.network.cookies.is_some()
                || self.settings.table_for(&state.target.url).is_some()
        };
        let expects_login = profile.login.command.is_some() && has_credentials();
        let (status, location) = match reply {
            // `--accept-status` may have made this a success.
            Reply::Success(transfer) if transfer.status == 401 && may_be_logged_out && expects_login => {
                let error = FetchError::new(Class::ClientError, Some(401), "HTTP 401 Unauthorized");
                return FetchResult::LoggedOut(Box::new(error));
            }
            Reply::Success(transfer) => match self.receive(task, transfer, attempt, cancel).await {
                Ok(Processed::Refresh(status, location)) => (status, location.into_bytes()),
                Ok(Processed::Result(result)) | Err(result) => return result.with_cookies(cookies),
            },
            Reply::Redirect(status, location) => (status, location.as_bytes().into()),
            Reply::Failed(error) if may_be_logged_out && profile.login.is_logged_out(&error, expects_login) => {
                return FetchResult::LoggedOut(Box::new(error));
            }
            Reply::Failed(error) => {
                return self
                    .processor
                    .process_failure(state, &error, attempt.baseline.as_deref())
                    .unwrap_or(FetchResult::Failed(Box::new(error), cookies));
            }
            Reply::Cancelled => return FetchResult::Cancelled,
        };
        let mut target = Box::new(state.target.clone());
        target.add_cookies(cookies);
        let max_redirects = config.max_redirects.max(if is_for_robots { MIN_ROBOTS_REDIRECTS } else { 0 });
        match target.follow(status, &location, &method, max_redirects) {
            Ok(()) if may_be_logged_out && profile.login.matches(target.url.as_str()) => {
                let message = format!("redirected to {}, which matches --logged-out", target.url);
                FetchResult::LoggedOut(Box::new(FetchError::new(Class::Forbidden, Some(status), message)))
            }
            Ok(()) => FetchResult::Redirect(status, target),
            Err(message) => FetchError::new(Class::Redirect, Some(status), message).into(),
        }
    }

    /// Decides what the request asks for, and returns the headers that say so.
    fn prepare(&self, state: &JobState, began: Instant, is_get: bool) -> Result<(Attempt, HeaderMap), FetchResult> {
        let rules = BodyRules::of(state, &self.settings, &self.processor.layout);
        let mut attempt =
            Attempt { began, is_get, rules, baseline: None, is_conditional: false, asks_for_range: false };
        let mut headers = HeaderMap::new();
        if let Some(downloads) = self.processor.downloads.as_ref().filter(|_| rules.is_download) {
            check_columns(state, state.profile(&self.settings), &self.processor.layout)?;
            let stored = is_get.then(|| downloads.stored(state.key, &state.target.url)).flatten();
            (headers, attempt.asks_for_range) =
                (download::request_headers(&state.target.url, stored.as_ref()), stored.is_some());
        }
        if let Some(changes) = &self.processor.changes {
            let baseline = changes.look_up(state).map_err(FetchResult::Fatal)?;
            // A partial file shows that the page has changed already.
            if let Some(baseline) = baseline.as_ref().filter(|_| is_get && !attempt.asks_for_range) {
                let conditions = changes.page(state, baseline).conditional_headers();
                attempt.is_conditional = !conditions.is_empty();
                headers.extend(conditions);
            }
            attempt.baseline = baseline.map(Box::new);
        }
        Ok((attempt, headers))
    }

    /// Reads the body of a successful response, and processes it.
    async fn receive(
        &self,
        task: &Task,
        transfer: Transfer,
        attempt: Attempt,
        cancel: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Processed, FetchResult> {
        let (state, Attempt { began, is_get, rules, baseline, is_conditional, asks_for_range }) =
            (&*task.state, attempt);
        if let (Some(changes), Some(baseline)) = (&self.processor.changes, &baseline)
            && is_conditional
            && transfer.status == 304
        {
            let page = changes.page(state, baseline).not_modified(&transfer.headers).map_err(FetchResult::Fatal)?;
            return Ok(Processed::Result(FetchResult::Page(304, Box::new(page))));
        }
        let (response, file) = match self.processor.downloads.as_ref().filter(|_| rules.is_download) {
            Some(downloads) => {
                let max_len = rules.max_len.unwrap_or(u64::MAX);
                let download = Download { downloads, state, max_len, is_get, asked_for_range: asks_for_range };
                // Boxing keeps downloads from enlarging the future of every request.
                Box::pin(download.receive(transfer, cancel))
                    .await
                    .map(|(response, file)| (response, Some(Box::new(file))))?
            }
            None => (self.buffer_body(state, rules, transfer, cancel).await?, None),
        };
        let received = Received { response, rules, took: began.elapsed(), file, baseline };
        if let Some(processed) = self.processor.process(state, &received, Effort::Quick) {
            return Ok(processed);
        }
        let _ = self.events.send(WorkerEvent::Body(task.slot));
        Box::pin(self.process_on_thread(task.state.clone(), Arc::new(received))).await.ok_or_else(unprocessable)
    }

    async fn buffer_body(
        &self,
        state: &JobState,
        rules: BodyRules,
        mut transfer: Transfer,
        cancel: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Response, FetchResult> {
        let (status, length) = (transfer.status, transfer.content_length());
        let is_for_robots = state.job().purpose == Purpose::Robots;
        let max_len = if is_for_robots { MAX_ROBOTS_BYTES } else { rules.max_loaded };
        if !is_for_robots && length.is_some_and(|length| length > max_len) {
            return Err(FetchError::too_large(status, length, max_len).into());
        }
        let keeps_large = rules.is_used || body::is_compressed(&transfer.headers);
        let mut buffer = BodyBuffer::new(&self.storage, length, keeps_large);
        match transfer.read_into(&mut buffer, max_len, cancel).await {
            Ok(()) => {}
            Err(Interruption::TooLarge) if is_for_robots => {}
            Err(Interruption::TooLarge) => return Err(FetchError::too_large(status, None, max_len).into()),
            Err(Interruption::Cancelled) => return Err(FetchResult::Cancelled),
            Err(Interruption::Failed(error)) => return Err(error.into()),
            Err(Interruption::Storage(error)) => return Err(storage_failure(error)),
        }
        let body = buffer.finish();
        Ok(Response { status, headers: transfer.headers, body })
    }

    /// Processes a body away from the threads that serve the sockets, once there is memory for it.
    async fn process_on_thread(&self, state: Arc<JobState>, received: Arc<Received>) -> Option<Processed> {
        let response = &received.response;
        let first_guess = match (received.rules.loads(response), body::is_compressed(&response.headers)) {
            _ if state.job().purpose == Purpose::Sitemap => SITEMAP_GUESS.max(response.wire_len()),
            (false, _) => 0,
            (true, false) => response.wire_len(),
            (true, true) => FIRST_GUESS.max(response.wire_len()),
        };
        for size in [first_guess, received.rules.max_loaded] {
            let kibibytes = ((size * COPIES_OF_BODY) >> 10).min(PROCESSING_BUDGET.into());
            let mut memory = self.memory.clone().acquire_many_owned(kibibytes as u32).await.ok()?;
            let _thread = self.threads.acquire().await;
            let (processor, state, received) = (self.processor.clone(), state.clone(), received.clone());
            let process = move || processor.process(&state, &received, Effort::UpTo(size));
            if let Some(mut processed) = tokio::task::spawn_blocking(process).await.ok()? {
                if let Processed::Result(FetchResult::Page(_, page)) = &mut processed {
                    // The records and jobs keep their part of the memory budget until they are written.
                    let jobs: usize = page.plan.jobs.iter().map(|(_, job)| job.memory()).sum();
                    page.rows.memory =
                        memory.split(((page.rows.bytes.capacity() + jobs) >> 10).min(memory.num_permits()));
                }
                return Some(processed);
            }
        }
        None
    }
}
