//! The rules for one page's requests: which are made, how long the page waits for each, and which failures fail it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use bytes::Bytes;
use regex::Regex;
use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::endpoints::{Endpoint, Endpoints};
use super::messages::{NoReply, PageReply, PageRequest, ResourceType};
use super::page::{Page, Stop};
use super::protocol::lock;
use crate::job::GroupBy;
use crate::policy::class::Class;
use crate::text::{count, safe_excerpt};
use crate::transport::http::FetchError;

/// The limit for a page's load, and again for each scroll or click.
const MOST_REQUESTS: u32 = 1000;
/// The same request for data is made this often in one round. More of them are polling, and wait for the next round.
const REPEATS_PER_ROUND: u32 = 2;
/// The latest replies with data are kept, up to this size, to find out which of them new items came from.
const MAX_RECENT_BYTES: usize = 8 << 20;

/// What becomes of a request.
pub enum Admission {
    Fetch(Ticket),
    /// It gets a blank picture.
    Stub,
    Block,
    /// It is left unanswered, and admitted again in a later round.
    Postpone,
}

/// A request that is being made.
#[derive(Clone)]
pub struct Ticket {
    /// The page goes on without the reply after this time. `None` if the page needs it.
    pub give_up_at: Option<Instant>,
    url: Url,
    endpoint: Endpoint,
    resource_type: ResourceType,
    /// Its place among the page's requests, and a hash of what it asks for, if `--capture` matches it.
    capture: Option<(u64, u64)>,
}

pub struct Traffic<'a> {
    page: &'a Page<'a>,
    endpoints: &'a Mutex<Endpoints>,
    /// The endpoints of other sites that this page is known to need, because it had no data without them.
    needed: HashSet<Endpoint>,
    /// The endpoints that this page's items have come from.
    sources: HashSet<Endpoint>,
    /// The requests that the page has had to do without, since it last showed that it could.
    missed: Vec<(Endpoint, ResourceType)>,
    recent: Vec<(Endpoint, Bytes)>,
    repeats: HashMap<u64, u32>,
    admitted: u64,
    in_this_action: u32,
    captured: BTreeMap<u64, (Url, PageReply)>,
    captured_hashes: HashSet<u64>,
    captured_bytes: u64,
}

impl<'a> Traffic<'a> {
    pub fn new(page: &'a Page<'a>, endpoints: &'a Mutex<Endpoints>, needed: HashSet<Endpoint>) -> Self {
        Self {
            page,
            endpoints,
            needed,
            sources: HashSet::new(),
            missed: Vec::new(),
            recent: Vec::new(),
            repeats: HashMap::new(),
            admitted: 0,
            in_this_action: 0,
            captured: BTreeMap::new(),
            captured_hashes: HashSet::new(),
            captured_bytes: 0,
        }
    }

    /// The page is about to be scrolled or clicked.
    pub fn begin_action(&mut self) {
        self.in_this_action = 0;
    }

    pub fn begin_round(&mut self) {
        self.repeats.clear();
    }

    pub fn admit(&mut self, request: &PageRequest, now: Instant) -> Result<Admission, Stop> {
        let resource_type = request.resource_type;
        let is_for_screenshot = self.page.rendering.screenshots.is_some();
        match resource_type {
            ResourceType::Image if !is_for_screenshot => return Ok(Admission::Stub),
            ResourceType::Font if !is_for_screenshot => return Ok(Admission::Block),
            ResourceType::Unwanted => return Ok(Admission::Block),
            ResourceType::Other if request.url.path() == "/favicon.ico" => return Ok(Admission::Block),
            _ => {}
        }
        let identity = identity_of(request);
        let repeats = self.repeats.entry(identity).or_default();
        *repeats += 1;
        if resource_type == ResourceType::Data && *repeats > REPEATS_PER_ROUND {
            return Ok(Admission::Postpone);
        }
        self.admitted += 1;
        self.in_this_action += u32::from(resource_type != ResourceType::Image);
        if self.in_this_action >= MOST_REQUESTS {
            let most = count(MOST_REQUESTS.into());
            return Err(Stop::failed(
                Class::TooLarge,
                format!("the page makes {most} requests in the browser; --exclude leaves some out"),
            ));
        }
        let endpoint = Endpoint::of(&request.url);
        let is_captured = resource_type != ResourceType::Preflight && self.captures(&request.url);
        let endpoints = lock(self.endpoints);
        let is_own = GroupBy::Site.domain(&request.url) == GroupBy::Site.domain(&self.page.url);
        let is_needed = is_captured
            || resource_type.may_give_content()
                && (is_own || endpoints.is_source(&endpoint) || self.needed.contains(&endpoint));
        // The site's own styles and pictures may be waiting out its limit, and cannot be dead trackers.
        let give_up_at = (!is_needed && !is_own).then(|| now + endpoints.patience(&endpoint, now, self.page.timeout));
        let capture = is_captured.then_some((self.admitted, identity));
        Ok(Admission::Fetch(Ticket { give_up_at, url: request.url.clone(), endpoint, resource_type, capture }))
    }

    fn captures(&self, url: &Url) -> bool {
        self.page.rendering.capture.as_ref().is_some_and(|pattern| pattern.is_match(url.as_str()))
    }

    /// Takes the result of a request. Returns the reply for the page, or `None` if it is to see a network error.
    pub fn on_result(&mut self, ticket: Ticket, result: Result<PageReply, NoReply>) -> Result<Option<PageReply>, Stop> {
        let reply = match result {
            Ok(reply) => reply,
            Err(NoReply::Excluded) => return Ok(None),
            Err(NoReply::Failed(error)) => return self.on_failure(ticket, *error).map(|()| None),
        };
        let is_refused = reply.looks_like_refusal || matches!(reply.status, 401 | 403);
        if is_refused && (ticket.capture.is_some() || lock(self.endpoints).is_source(&ticket.endpoint)) {
            let error = match reply.status {
                401 | 403 => FetchError::new(
                    Class::of_status(reply.status).0,
                    Some(reply.status),
                    format!("HTTP {}", reply.status),
                ),
                status => {
                    FetchError::new(Class::Content, Some(status), "the reply is an error message or a block page")
                }
            };
            return Err(failure_of(&ticket.url, error));
        }
        lock(self.endpoints).on_answer(&ticket.endpoint);
        if (200..300).contains(&reply.status) && !reply.body.is_empty() {
            self.keep(ticket, &reply)?;
        }
        Ok(Some(reply))
    }

    fn on_failure(&mut self, ticket: Ticket, error: FetchError) -> Result<(), Stop> {
        let is_needed = match error.failure.class {
            Class::PrivateAddress => true,
            // Many sites disallow their own counters and advertisements.
            Class::Robots => ticket.capture.is_some() || self.needed.contains(&ticket.endpoint),
            _ => ticket.capture.is_some() || ticket.give_up_at.is_none() && ticket.resource_type.may_give_content(),
        };
        if is_needed {
            return Err(failure_of(&ticket.url, error));
        }
        self.on_missed(ticket);
        Ok(())
    }

    /// The page goes on without the reply to this request.
    pub fn on_missed(&mut self, ticket: Ticket) {
        self.missed.push((ticket.endpoint, ticket.resource_type));
    }

    fn keep(&mut self, ticket: Ticket, reply: &PageReply) -> Result<(), Stop> {
        if let Some((place, identity)) = ticket.capture
            && self.captured_hashes.insert(xxh3_64_with_seed(&reply.body, identity))
        {
            self.captured_bytes += reply.body.len() as u64;
            self.page.check_size(self.captured_bytes, "the captured responses are")?;
            self.captured.insert(place, (ticket.url, reply.clone()));
        }
        if ticket.resource_type == ResourceType::Data {
            if self.recent.iter().map(|(_, body)| body.len()).sum::<usize>() > MAX_RECENT_BYTES {
                self.recent.clear();
            }
            self.recent.push((ticket.endpoint, reply.body.clone()));
        }
        Ok(())
    }

    /// The page has gained data, of which `sample` is some text. The replies that hold its words are its sources, and
    /// whatever it has missed so far was not needed.
    pub fn on_data(&mut self, sample: &str, now: Instant) {
        let mut words =
            Vec::from_iter(sample.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| word.len() >= 3));
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        words.truncate(8);
        let mut endpoints = lock(self.endpoints);
        for (endpoint, body) in self.recent.drain(..) {
            let found = words.iter().filter(|word| memchr::memmem::find(&body, word.as_bytes()).is_some()).count();
            if found * 2 > words.len() {
                self.sources.insert(endpoint.clone());
                endpoints.add_source(endpoint);
            }
        }
        self.missed.drain(..).for_each(|(endpoint, _)| endpoints.on_unneeded(endpoint, now));
    }

    /// The endpoints without whose answer the page may lack its data, or its feed may have ended early. If there are
    /// any, the page must be read again, and wait for them.
    pub fn suspects(&self, has_data: bool, now: Instant) -> HashSet<Endpoint> {
        let endpoints = lock(self.endpoints);
        let may_matter = |(endpoint, resource_type): &&(Endpoint, ResourceType)| {
            let may_go_on = self.page.rendering.reads_feed() && resource_type.is_data() && self.sources.is_empty();
            (may_go_on || !has_data && resource_type.may_give_content()) && !endpoints.is_unneeded(endpoint, now)
        };
        self.missed.iter().filter(may_matter).map(|(endpoint, _)| endpoint.clone()).collect()
    }

    pub fn captured_count(&self) -> usize {
        self.captured.len()
    }

    pub fn take_captured(&mut self) -> Vec<(Url, PageReply)> {
        std::mem::take(&mut self.captured).into_values().collect()
    }
}

impl Page<'_> {
    /// `what` is the subject of the message, with its verb.
    pub fn check_size(&self, bytes: u64, what: &str) -> Result<(), Stop> {
        let advice = if self.rendering.reads_feed() { "; read less of the feed with --max-pages" } else { "" };
        let message = || format!("{what} over --max-body-size ({}){advice}", bytesize::ByteSize(self.max_bytes));
        if bytes > self.max_bytes { Err(Stop::failed(Class::TooLarge, message())) } else { Ok(()) }
    }
}

/// A hash of what a request asks for. A parameter that only gets around caches, such as the time, is left out.
fn identity_of(request: &PageRequest) -> u64 {
    static CACHE_BUSTER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[?&](?:(?:_|t|ts|r|rnd|time|nocache)=)?(?:0\.[0-9]{8,}|[12][0-9]{12})(?:&|$)")
            .expect("a valid pattern")
    });
    let url = CACHE_BUSTER.replace_all(request.url.as_str(), "&");
    xxh3_64_with_seed(request.body.as_deref().unwrap_or_default(), xxh3_64(url.as_bytes()))
}

/// The failure of the page, given that of its request for `url`.
fn failure_of(url: &Url, mut error: FetchError) -> Stop {
    error.error =
        format!("in the browser, the page's request for {} failed: {}", safe_excerpt(url.as_str()), error.error);
    Stop::Failed(Box::new(error))
}
