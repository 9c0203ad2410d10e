//! What a worker reports when its request has ended.

use anyhow::Error;

use crate::changes::{Change, PageUpdate};
use crate::discover::Plan;
use crate::fetch::FetchError;
use crate::fetch::body::Response;
use crate::fetch::robots::Robots;
use crate::fetch::target::Target;
use crate::page::compression;
use crate::policy::class::Class;
use crate::store::sink::Rows;
use crate::watch::event::ValueWarnings;

/// How a request ended. Each `u16` is the HTTP status.
pub enum FetchResult {
    Page(u16, Box<PageResult>),
    /// The rules for each of our User-Agents.
    Robots(u16, Vec<Robots>),
    ProbeSucceeded(u16),
    Redirect(u16, Box<Target>),
    /// With the cookies that the response set for the job's retry.
    Failed(Box<FetchError>, Vec<String>),
    /// It got 401, or the login page.
    LoggedOut(Box<FetchError>),
    Cancelled,
    /// The disk failed, so the run must stop.
    Fatal(Error),
}

impl From<FetchError> for FetchResult {
    fn from(error: FetchError) -> Self {
        Self::Failed(Box::new(error), Vec::new())
    }
}

impl FetchResult {
    /// Gives a failure the cookies that its response set, which the job's retry sends back.
    pub fn with_cookies(self, cookies: Vec<String>) -> Self {
        if let Self::Failed(error, _) = self { Self::Failed(error, cookies) } else { self }
    }

    pub fn class(&self) -> Option<Class> {
        match self {
            Self::Failed(error, _) | Self::LoggedOut(error) => Some(error.failure.class),
            Self::Cancelled | Self::Fatal(_) => Some(Class::Timeout),
            Self::Page(..) | Self::Robots(..) | Self::ProbeSucceeded(_) | Self::Redirect(..) => None,
        }
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Page(status, _)
            | Self::Robots(status, _)
            | Self::ProbeSucceeded(status)
            | Self::Redirect(status, _) => Some(*status),
            Self::Failed(error, _) | Self::LoggedOut(error) => error.failure.status,
            Self::Cancelled | Self::Fatal(_) => None,
        }
    }
}

/// What a successful job adds to the run.
#[derive(Default)]
pub struct PageResult {
    pub rows: Rows,
    /// Its rows have been encoded and moved to `rows`.
    pub plan: Plan,
    pub body_len: u64,
    /// The fields that are empty in every item of the page.
    pub null_fields: Vec<String>,
    /// `--each` or `--each-json` matched nothing.
    pub has_no_items: bool,
    pub warnings: ValueWarnings,
    /// With `--changes`: how the page differs from the last run, and what to remember of it.
    pub change: Option<Change>,
    pub update: Option<Box<PageUpdate>>,
}

/// Running out of file descriptors passes, and blames no site. Any other error stops the run.
pub fn storage_failure(error: std::io::Error) -> FetchResult {
    if crate::system::is_shortage(&error) {
        let mut failure = FetchError::new(Class::Network, None, format!("cannot store the body: {error}"));
        failure.failure.blame = crate::policy::failure::Blame::Local;
        return failure.into();
    }
    FetchResult::Fatal(Error::from(error).context("cannot write a body to disk"))
}

/// The failure of a body that could not be decompressed within `max_len` bytes.
pub fn unreadable(error: compression::Error, response: &Response, max_len: u64) -> FetchResult {
    match error {
        compression::Error::TooLarge => FetchError::too_large(response.status, None, max_len).into(),
        compression::Error::Corrupt(message) => FetchError::new(Class::Network, Some(response.status), message).into(),
        compression::Error::Write(error) => storage_failure(error),
    }
}
