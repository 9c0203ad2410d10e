//! What the browser is given, and what it gives back.

use std::sync::Arc;
use std::time::Duration;

use cookie_store::Cookie;
use url::Url;

use super::messages::{Network, PageReply};
use crate::page::Extractor;
use crate::policy::class::Class;
use crate::recipe::{Rendering, Skipped};
use crate::transport::http::FetchError;

/// A page that has been fetched, and how to read it.
pub struct Page<'a> {
    pub url: Url,
    pub document: PageReply,
    pub cookies: Vec<Cookie<'static>>,
    pub network: Arc<dyn Network>,
    pub rendering: &'a Rendering,
    pub extractor: &'a Extractor,
    /// How many scrolls and clicks may bring items.
    pub max_batches: Option<u64>,
    /// Its step has pagination, which may go on where its feed ends.
    pub has_next_pages: bool,
    pub max_bytes: u64,
    /// `--timeout`: how long the page may leave a command unanswered.
    pub timeout: Duration,
    /// `--max-time`: how long it may take to settle. Neither counts the time for which it waits for a request.
    pub max_time: Duration,
}

impl Page<'_> {
    /// `what` is the subject of the message, with its verb.
    pub fn check_size(&self, bytes: u64, what: &str) -> Result<(), Stop> {
        let advice = if self.rendering.reads_feed() { "; read less of the feed with --max-pages" } else { "" };
        let message = || format!("{what} over --max-body-size ({}){advice}", bytesize::ByteSize(self.max_bytes));
        if bytes > self.max_bytes { Err(Stop::failed(Class::TooLarge, message())) } else { Ok(()) }
    }
}

#[derive(Default)]
pub struct Rendered {
    pub html: String,
    /// The page has sent the browser there instead.
    pub redirect: Option<String>,
    /// The replies for `--capture` with their URLs, in the order of their requests.
    pub captured: Vec<(Url, PageReply)>,
    pub screenshot: Option<Vec<u8>>,
    /// The cookies that the page has gained, as `Set-Cookie` values.
    pub cookies: Vec<String>,
    /// What the summary is to say about how its feed ended.
    pub skipped: Option<Skipped>,
}

/// Why reading a page stops before its end.
#[derive(Debug)]
pub enum Stop {
    Failed(Box<FetchError>),
    /// The page's process has ended.
    Crashed,
    BrowserEnded,
    /// It may lack data because it did not wait for another site, which it will do next time.
    ReadAgain,
    /// The browser has refused a command, as it does while the page is being replaced by another.
    Refused(String),
    Redirect(String),
}

impl Stop {
    pub fn failed(class: Class, message: impl Into<String>) -> Self {
        Self::Failed(Box::new(FetchError::new(class, None, message)))
    }

    pub fn refused(cause: impl ToString) -> Self {
        Self::Refused(cause.to_string())
    }
}
