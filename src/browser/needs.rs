//! Which of its requests a page needs. A request that fails may have been for a tracker, or for the rest of the data, and
//! only what the page then shows tells them apart.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use memchr::memmem;
use regex::regex;
use serde::de::IgnoredAny;
use serde_json::Value;
use url::{Origin, Url};

use super::endpoints::{Endpoint, Endpoints};
use super::messages::{PageReply, ResourceType};
use super::page::{Page, Stop};
use super::settling::PageState;
use crate::job::GroupBy;
use crate::policy::class::Class;
use crate::system::lock;
use crate::text::safe_excerpt;
use crate::transport::http::FetchError;

/// The latest replies with data are kept, up to this size, to find out which of them new items came from.
const MAX_RECENT_BYTES: usize = 8 << 20;

/// How long a page waits for a request, and what its failure means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// The page fails without it.
    Essential,
    /// It is a style or a picture of the page's own site, which may be waiting out a limit but is no dead tracker.
    Awaited,
    /// The page goes on without it after this long.
    Optional(Duration),
}

/// A request that is being made.
pub struct Ticket {
    pub url: Url,
    pub resource_type: ResourceType,
    pub need: Need,
    pub is_captured: bool,
    /// It replaces the page.
    pub is_navigation: bool,
    /// The page goes on without the reply after this time.
    pub give_up_at: Option<Instant>,
    /// Its place among the page's requests.
    pub place: u64,
    /// A hash of what it asks for.
    pub identity: u64,
}

/// What earlier readings of a page have shown about the endpoints that it had to do without.
#[derive(Default)]
pub struct Suspects {
    /// Without these it had no data, or its feed ended.
    essential: HashSet<Endpoint>,
    /// Without these a field was blank, which it may well be anyway.
    awaited: HashSet<Endpoint>,
}

/// A request to a source of items that was answered as if the feed had ended.
struct ApparentEnd {
    url: Url,
    status: u16,
    place: u64,
    /// A later batch has brought items, so this one was in the middle of the feed.
    is_gap: bool,
}

pub struct Needs<'a> {
    page: &'a Page<'a>,
    endpoints: &'a Mutex<Endpoints>,
    suspects: &'a mut Suspects,
    /// Where this page's items have come from.
    sources: HashSet<Origin>,
    /// The requests that the page has had to do without, or that were refused, since it last showed that it could.
    missed: Vec<Ticket>,
    refused: Vec<(Url, FetchError)>,
    /// The latest replies with data: each one's URL, its number in the order of the page's requests, and its body.
    recent: Vec<(Url, u64, Bytes)>,
    apparent_ends: Vec<ApparentEnd>,
    /// The endpoints that have given this page JSON.
    apis: HashSet<Endpoint>,
    /// The request that gave the latest items, if its reply said that there are more.
    has_more_after: Option<Url>,
}

impl<'a> Needs<'a> {
    pub fn new(page: &'a Page<'a>, endpoints: &'a Mutex<Endpoints>, suspects: &'a mut Suspects) -> Self {
        Self {
            page,
            endpoints,
            suspects,
            sources: HashSet::new(),
            missed: Vec::new(),
            refused: Vec::new(),
            recent: Vec::new(),
            apparent_ends: Vec::new(),
            apis: HashSet::new(),
            has_more_after: None,
        }
    }

    pub fn need_of(&self, url: &Url, resource_type: ResourceType, now: Instant) -> Need {
        let endpoint = Endpoint::of(url);
        let is_own = GroupBy::Site.domain(url) == GroupBy::Site.domain(&self.page.url);
        let gives_data = self.is_source(url) || resource_type.is_data() && self.sources.contains(&url.origin());
        if resource_type.may_give_content() && (is_own || gives_data) {
            Need::Essential
        } else if is_own {
            Need::Awaited
        } else if self.suspects.awaited.contains(&endpoint) {
            Need::Optional(self.page.timeout)
        } else {
            Need::Optional(lock(self.endpoints).patience(&endpoint, resource_type.is_data(), now, self.page.timeout))
        }
    }

    fn is_source(&self, url: &Url) -> bool {
        let endpoint = Endpoint::of(url);
        self.suspects.essential.contains(&endpoint) || lock(self.endpoints).is_source(&endpoint)
    }

    pub fn on_reply(&mut self, ticket: &Ticket, reply: &PageReply) -> Result<(), Stop> {
        // Many feeds end in a 404.
        let may_be_end =
            matches!(reply.status, 404 | 410) && (!ticket.is_navigation || self.page.rendering.reads_feed());
        let endpoint = Endpoint::of(&ticket.url);
        self.apparent_ends.retain(|end| end.url != ticket.url);
        if matches!(reply.status, 400 | 404 | 410) && self.page.rendering.reads_feed() && self.is_source(&ticket.url) {
            let end = ApparentEnd { url: ticket.url.clone(), status: reply.status, place: ticket.place, is_gap: false };
            self.apparent_ends.push(end);
        }
        let body = reply.body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&reply.body);
        let is_json = serde_json::from_slice::<IgnoredAny>(body).is_ok();
        let may_be_json = ticket.resource_type == ResourceType::Data && reply.status == 200 && !reply.body.is_empty();
        let error = match reply.status {
            200 if may_be_json && !is_json && self.apis.contains(&endpoint) => {
                FetchError::new(Class::Content, Some(200), "the reply is not JSON, unlike those before it")
            }
            status @ 400.. if !may_be_end => {
                FetchError::new(Class::of_status(status).0, Some(status), format!("HTTP {status}"))
            }
            status if reply.looks_like_refusal && !ticket.is_navigation => {
                FetchError::new(Class::Content, Some(status), "the reply is an error message or a block page")
            }
            _ => {
                self.apis.extend((may_be_json && is_json).then_some(endpoint));
                self.on_answer(ticket, reply);
                return Ok(());
            }
        };
        // WordPress answers 400 past the last page.
        if reply.status == 400 && !ticket.is_navigation {
            return Ok(());
        } else if ticket.is_navigation || ticket.is_captured || self.is_source(&ticket.url) {
            return Err(failure_of(&ticket.url, error));
        } else if ticket.need == Need::Essential && ticket.resource_type.is_data() {
            self.refused.push((ticket.url.clone(), error));
        }
        Ok(())
    }

    fn on_answer(&mut self, ticket: &Ticket, reply: &PageReply) {
        self.on_late_answer(&ticket.url);
        if ticket.resource_type == ResourceType::Data && reply.status == 200 {
            if self.recent.iter().map(|(.., body)| body.len()).sum::<usize>() > MAX_RECENT_BYTES {
                self.recent.clear();
            }
            self.recent.push((ticket.url.clone(), ticket.place, reply.body.clone()));
        }
    }

    /// A reply has come, even if the page no longer waits for it.
    pub fn on_late_answer(&self, url: &Url) {
        lock(self.endpoints).on_answer(&Endpoint::of(url));
    }

    pub fn on_failure(&mut self, ticket: Ticket, error: FetchError) -> Result<(), Stop> {
        let fails_page = match error.failure.class {
            Class::PrivateAddress => true,
            // Many sites disallow their own counters and advertisements.
            Class::Robots => ticket.is_captured || ticket.is_navigation || self.is_source(&ticket.url),
            _ => ticket.need == Need::Essential,
        };
        if fails_page {
            return Err(failure_of(&ticket.url, error));
        }
        self.on_missed(ticket);
        Ok(())
    }

    /// The page goes on without the reply to this request.
    pub fn on_missed(&mut self, ticket: Ticket) {
        self.missed.push(ticket);
    }

    /// The page has gained data. The replies that hold its words are its sources, and what it lacks was not needed.
    pub fn on_data(&mut self, state: &PageState, now: Instant) {
        let mut endpoints = lock(self.endpoints);
        for (url, place, body) in self.recent.drain(..) {
            let is_source = state.samples.iter().any(|text| is_quoted(text, &body));
            for end in self.apparent_ends.iter_mut().filter(|end| is_other_batch(&end.url, &url)) {
                end.is_gap |= is_source && end.place < place;
            }
            // A batch is missed by the samples if it is empty, or its last item is not shown.
            if is_source || self.has_more_after.as_ref().is_some_and(|last| Endpoint::of(last) == Endpoint::of(&url)) {
                self.sources.insert(url.origin());
                endpoints.add_source(Endpoint::of(&url));
                self.has_more_after = serde_json::from_slice(&body).is_ok_and(|json| says_more(&json)).then_some(url);
            }
        }
        let may_hold_field = |ticket: &Ticket| {
            let was_hurried = matches!(ticket.need, Need::Optional(patience) if patience < self.page.timeout);
            !state.has_every_field && ticket.resource_type.is_data() && was_hurried
        };
        let unneeded = self.missed.extract_if(.., |ticket| !may_hold_field(ticket)).map(|ticket| ticket.url);
        unneeded
            .chain(self.refused.drain(..).map(|(url, _)| url))
            .for_each(|url| endpoints.on_unneeded(Endpoint::of(&url), now));
    }

    /// Judges what the page still lacks at its end. `has_ended` says that its feed gave no more by itself.
    pub fn review(&mut self, has_data: bool, has_ended: bool, now: Instant) -> Result<(), Stop> {
        if let Some(&ApparentEnd { ref url, status, .. }) = self.apparent_ends.iter().find(|end| end.is_gap) {
            let message = format!("HTTP {status}, in the middle of the feed");
            return Err(failure_of(url, FetchError::new(Class::Content, Some(status), message)));
        }
        let endpoints = lock(self.endpoints);
        let may_matter = |url: &Url| !endpoints.is_unneeded(&Endpoint::of(url), now);
        if let Some((url, error)) = self.refused.drain(..).find(|(url, _)| (!has_data || has_ended) && may_matter(url))
        {
            return Err(failure_of(&url, error));
        }
        let mut has_new_suspect = false;
        for ticket in self.missed.iter().filter(|ticket| may_matter(&ticket.url)) {
            let is_data = ticket.resource_type.is_data();
            let may_be_feed = is_data && has_ended && (self.sources.is_empty() || ticket.need == Need::Essential);
            if may_be_feed || !has_data && ticket.resource_type.may_give_content() {
                has_new_suspect |= self.suspects.essential.insert(Endpoint::of(&ticket.url));
            } else if is_data && !self.page.rendering.reads_feed() {
                has_new_suspect |= self.suspects.awaited.insert(Endpoint::of(&ticket.url));
            }
        }
        if has_new_suspect {
            return Err(Stop::ReadAgain);
        }
        let was_answered_again = |last: &Url| {
            self.recent.iter().any(|(url, _, body)| {
                Endpoint::of(url) == Endpoint::of(last)
                    && serde_json::from_slice(body).is_ok_and(|json| !says_more(&json))
            })
        };
        let is_cut_short = |last: &&Url| has_ended && !self.page.has_next_pages && !was_answered_again(last);
        let Some(url) = self.has_more_after.as_ref().filter(is_cut_short) else { return Ok(()) };
        let url = safe_excerpt(url.as_str());
        let message =
            format!("the feed gave no more, but {url} says that it has more; check --click, or fetch that API");
        Err(Stop::failed(Class::Content, message))
    }
}

/// Whether the URLs differ, and only in a parameter for paging. One path may also serve each item's details.
fn is_other_batch(one: &Url, other: &Url) -> bool {
    let is_paging = |name: &str| regex!("(?i)^(p|pg|from|skip|start)$|page|offset").is_match(name);
    let rest = |url: &Url| Vec::from_iter(url.query_pairs().into_owned().filter(|(name, _)| !is_paging(name)));
    one != other && one.path() == other.path() && rest(one) == rest(other)
}

/// Whether a member outside the lists of items, such as `has_more` or `pageInfo.hasNextPage`, is true.
fn says_more(json: &Value) -> bool {
    json.as_object().into_iter().flatten().any(|(name, value)| {
        let name = name.replace('_', "").to_ascii_lowercase();
        *value == true && ["more", "hasmore", "hasnext", "hasnextpage"].contains(&name.as_str()) || says_more(value)
    })
}

/// Whether most words of `text` are in `body`, as they are or in JSON's escapes.
fn is_quoted(text: &str, body: &[u8]) -> bool {
    let is_in_body = |word: &&str| {
        let escape = |c: char| if c.is_ascii() { c.into() } else { format!("\\u{:04x}", u32::from(c)) };
        let escaped: String = word.chars().map(escape).collect();
        memmem::find(body, word.as_bytes()).is_some() || memmem::find(body, escaped.as_bytes()).is_some()
    };
    let words = Vec::from_iter(text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(8));
    let found = Vec::from_iter(words.iter().copied().filter(is_in_body));
    found.len() * 2 > words.len() && found.concat().len() >= 4
}

/// The failure of the page, given that of its request for `url`.
fn failure_of(url: &Url, mut error: FetchError) -> Stop {
    error.error =
        format!("in the browser, the page's request for {} failed: {}", safe_excerpt(url.as_str()), error.error);
    if error.failure.class == Class::Timeout {
        error.error += "; if that is long polling, name it in --exclude";
    }
    Stop::Failed(Box::new(error))
}
