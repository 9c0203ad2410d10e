//! What passes between the engine and a transport.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;

use super::body_rules::BodyRules;
use super::http::body::Response;
use super::http::client::Client;
use super::http::transfer::Cancel;
use super::http::{FetchError, RequestConfig};
use crate::changes::Baseline;
use crate::download::CompleteFile;
use crate::job::{AddressSpace, Payload};
use crate::page::compression;
use crate::policy::announced::Announced;
use crate::policy::class::Class;
use crate::policy::failure::Blame;
use crate::recipe::Visit;
use crate::{clock, system};

pub trait Transport: Send + Sync + 'static {
    fn send(&self, request: &mut Request<'_>) -> impl Future<Output = Result<Exchange, AttemptError>> + Send;
}

/// One request. Layers may change it on its way down.
pub struct Request<'a> {
    pub visit: Visit<'a>,
    pub payload: Payload,
    /// A body that need not be text, in place of the payload's.
    pub raw_body: Option<Bytes>,
    /// The settings of the host that it goes to, even if its page is read by the step of an earlier host.
    pub config: &'a RequestConfig,
    /// That host has a table of its own in the config file, which may give it credentials.
    pub has_own_config: bool,
    /// Headers that replace the usual ones, such as `Range`.
    pub headers: HeaderMap,
    /// Statuses that count as a success, apart from 2xx.
    pub expected: &'static [u16],
    pub body: BodyRules,
    pub route: Route<'a>,
    /// How much of `--max-time` the attempt's earlier redirects have used.
    pub elapsed: Duration,
    /// Is called as soon as the headers arrive, so that no other request slips past a wait that they announce.
    pub on_headers: &'a (dyn Fn(Announced) + Sync),
    pub cancel: Cancel<'a>,
}

/// What the scheduler's permit has chosen for a request.
pub struct Route<'a> {
    pub client: &'a Client,
    pub is_proxied: bool,
    /// Which of the User-Agents to send.
    pub agent: u32,
}

/// A reply, and what the layers know about it.
pub struct Exchange {
    pub reply: Reply,
    pub fetched_at: Timestamp,
    /// The `Set-Cookie` values that the job itself must keep.
    pub cookies: Vec<String>,
    /// Where the reply came from. `None` if it did not come over the network.
    pub address_space: Option<AddressSpace>,
    /// The job's previous attempt had the same status, or the reply is a stored one.
    pub is_confirmed: bool,
    /// With `--download`, the file that holds the body.
    pub file: Option<Box<CompleteFile>>,
    /// With `--changes`, what the last finished run saw of the page.
    pub baseline: Option<Box<Baseline>>,
}

/// What an [`Exchange`] knows once the headers have arrived, whatever becomes of the body.
#[derive(Default)]
pub struct Arrival {
    pub cookies: Vec<String>,
    pub address_space: Option<AddressSpace>,
}

pub enum Reply {
    Page(Response),
    /// The page is as its validators describe it.
    NotModified(HeaderMap),
    /// The status and the value of `Location`.
    Redirect(u16, HeaderValue),
    Failed(Box<FetchError>),
}

impl Exchange {
    /// An ordinary failure becomes a reply too, because its cookies are kept, and a 404 may be the end of a series.
    pub fn new(reply: Result<Reply, AttemptError>, arrival: Arrival) -> Result<Self, AttemptError> {
        let reply = match reply {
            Err(AttemptError::Failed(error)) => Reply::Failed(error),
            reply => reply?,
        };
        let Arrival { cookies, address_space } = arrival;
        Ok(Self {
            reply,
            fetched_at: clock::now(),
            cookies,
            address_space,
            is_confirmed: false,
            file: None,
            baseline: None,
        })
    }

    pub fn status(&self) -> Option<u16> {
        match &self.reply {
            Reply::Page(response) => Some(response.status),
            Reply::NotModified(_) => Some(304),
            Reply::Redirect(status, _) => Some(*status),
            Reply::Failed(error) => error.failure.status,
        }
    }
}

/// Why an attempt brought neither a page nor a redirect.
pub enum AttemptError {
    Failed(Box<FetchError>),
    /// It got 401, or the login page.
    LoggedOut(Box<FetchError>),
    Cancelled,
    /// The disk failed, so the run must stop.
    Fatal(anyhow::Error),
}

impl From<FetchError> for AttemptError {
    fn from(error: FetchError) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl AttemptError {
    /// Running out of file descriptors passes, and blames no site. Any other error stops the run.
    pub fn of_storage(error: io::Error) -> Self {
        if !system::is_shortage(&error) {
            return Self::Fatal(anyhow::Error::from(error).context("cannot write a body to disk"));
        }
        let mut failure = FetchError::new(Class::Network, None, format!("cannot store the body: {error}"));
        failure.failure.blame = Blame::Local;
        failure.into()
    }

    /// The failure of a body that could not be decompressed within `max_len` bytes.
    pub fn of_body(error: compression::Error, status: u16, max_len: u64) -> Self {
        match error {
            compression::Error::TooLarge => FetchError::too_large(status, None, max_len).into(),
            compression::Error::Corrupt(message) => FetchError::new(Class::Network, Some(status), message).into(),
            compression::Error::Write(error) => Self::of_storage(error),
        }
    }
}
