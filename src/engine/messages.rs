//! What passes between the run loop and the tasks that make requests.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};

use super::job_state::JobState;
use super::pipeline::Processed;
use crate::browser::{PageReply, PageRequest};
use crate::cache::{NewReply, RequestKey};
use crate::job::Target;
use crate::policy::DomainId;
use crate::policy::announced::Announced;
use crate::recipe::Login;
use crate::transport::AttemptError;
use crate::transport::http::FetchError;
use crate::transport::http::client::Client;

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
    /// The body has arrived, and goes to the browser.
    Rendering(usize),
    /// A page in the browser makes a request.
    Resource(Box<Target>, Arc<Resource>, ResourceEnd),
    Done(usize, Report),
    /// A stored reply has been read and processed.
    Read(usize, Report),
    /// A login needs permits for a request, and takes each from this channel. It is closed if the request is given up.
    LoginRequest(Box<Target>, mpsc::UnboundedSender<Task>),
    /// This login has ended, and its headers and cookies are in use.
    LoggedIn(Login, anyhow::Result<()>),
}

/// How a request ended.
pub struct Report {
    pub status: Option<u16>,
    pub fetched_at: Option<Timestamp>,
    /// The cookies that the response set, for the job's retry.
    pub cookies: Vec<String>,
    pub result: Result<Processed, AttemptError>,
}

impl From<AttemptError> for Report {
    fn from(error: AttemptError) -> Self {
        let status = match &error {
            AttemptError::Failed(error) | AttemptError::LoggedOut(error) => error.failure.status,
            AttemptError::Cancelled | AttemptError::Fatal(_) => None,
        };
        Self { status, fetched_at: None, cookies: Vec::new(), result: Err(error) }
    }
}

/// A reply, and its record for `--cache`.
#[derive(Clone)]
pub struct Fetched {
    pub reply: PageReply,
    pub record: Option<Arc<NewReply>>,
}

/// A page's request, while it is a job of the scheduler's.
pub struct Resource {
    pub request: PageRequest,
    pub page: Arc<JobState>,
    /// Its keys in `--cache`, the most exact first.
    pub keys: Vec<RequestKey>,
    /// Its latest reply, which the scheduler may yet doubt.
    pub fetched: Mutex<Option<Fetched>>,
}

/// Learns that a resource's latest reply stands, or why it has none. The page closes it if it stops waiting.
pub type ResourceEnd = oneshot::Sender<Result<(), FetchError>>;
