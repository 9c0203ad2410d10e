//! Which of a page's requests are made, and which replies are captured.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use regex::regex;
use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::messages::{NoReply, PageReply, PageRequest, ResourceType};
use super::needs::{Need, Needs, Ticket};
use super::page::{Page, Stop};
use crate::policy::class::Class;
use crate::text::count;

/// The limit for a page's load, and again for each scroll or click.
const MAX_REQUESTS: u32 = 1000;
/// A request for data that has been answered this often in one round is polling, and waits for the next round.
const ANSWERS_PER_ROUND: u32 = 2;

/// What becomes of a request.
pub enum Admission {
    Fetch(Ticket),
    /// It gets a blank picture.
    Stub,
    Block,
    /// It is left unanswered, and admitted again in a later round.
    Postpone,
}

pub struct Traffic<'a> {
    page: &'a Page<'a>,
    pub needs: Needs<'a>,
    answers: HashMap<u64, u32>,
    polls: HashSet<u64>,
    admitted: u64,
    in_this_action: u32,
    captured: BTreeMap<u64, (Url, PageReply)>,
    captured_hashes: HashSet<u64>,
    captured_bytes: u64,
}

impl<'a> Traffic<'a> {
    pub fn new(page: &'a Page<'a>, needs: Needs<'a>) -> Self {
        Self {
            page,
            needs,
            answers: HashMap::new(),
            polls: HashSet::new(),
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
        self.answers.clear();
    }

    pub fn admit(&mut self, request: &PageRequest, is_navigation: bool, now: Instant) -> Result<Admission, Stop> {
        let PageRequest { ref url, resource_type, .. } = *request;
        let is_for_screenshot = self.page.rendering.screenshots.is_some();
        let identity = identity_of(request);
        match resource_type {
            ResourceType::Image if !is_for_screenshot => return Ok(Admission::Stub),
            ResourceType::Font if !is_for_screenshot => return Ok(Admission::Block),
            ResourceType::Unwanted => return Ok(Admission::Block),
            ResourceType::Other if url.path() == "/favicon.ico" => return Ok(Admission::Block),
            ResourceType::Data if self.answers.get(&identity) >= Some(&ANSWERS_PER_ROUND) => {
                self.polls.insert(identity);
                return Ok(Admission::Postpone);
            }
            _ => {}
        }
        // Postponed polls return all at once, before any of them has an answer.
        *self.answers.entry(identity).or_default() += u32::from(self.polls.contains(&identity));
        self.admitted += 1;
        self.in_this_action += u32::from(resource_type != ResourceType::Image);
        if self.in_this_action >= MAX_REQUESTS {
            let most = count(MAX_REQUESTS.into());
            let message = format!("the page makes {most} requests in the browser; --exclude leaves some out");
            return Err(Stop::failed(Class::TooLarge, message));
        }
        let pattern = self.page.rendering.capture.as_ref().filter(|_| resource_type != ResourceType::Preflight);
        let is_captured = pattern.is_some_and(|pattern| pattern.is_match(url.as_str()));
        let need =
            if is_captured || is_navigation { Need::Essential } else { self.needs.need_of(url, resource_type, now) };
        let give_up_at = if let Need::Optional(patience) = need { Some(now + patience) } else { None };
        Ok(Admission::Fetch(Ticket {
            url: url.clone(),
            resource_type,
            need,
            is_captured,
            is_navigation,
            give_up_at,
            place: self.admitted,
            identity,
        }))
    }

    /// Takes the result of a request. Returns the reply for the page, or `None` if it is to see a network error.
    pub fn on_result(&mut self, ticket: Ticket, result: Result<PageReply, NoReply>) -> Result<Option<PageReply>, Stop> {
        let Ticket { place, identity, .. } = ticket;
        *self.answers.entry(identity).or_default() += 1;
        let reply = match result {
            Ok(reply) => reply,
            Err(NoReply::Excluded) => return Ok(None),
            Err(NoReply::Failed(error)) => return self.needs.on_failure(ticket, *error).map(|()| None),
        };
        self.needs.on_reply(&ticket, &reply)?;
        let has_content = (200..300).contains(&reply.status) && !reply.body.is_empty();
        if ticket.is_captured && has_content && self.captured_hashes.insert(xxh3_64_with_seed(&reply.body, identity)) {
            self.captured_bytes += reply.body.len() as u64;
            self.page.check_size(self.captured_bytes, "the captured responses are")?;
            self.captured.insert(place, (ticket.url, reply.clone()));
        }
        Ok(Some(reply))
    }

    pub fn captured_count(&self) -> usize {
        self.captured.len()
    }

    pub fn take_captured(&mut self) -> Vec<(Url, PageReply)> {
        std::mem::take(&mut self.captured).into_values().collect()
    }
}

/// A hash of what a request asks for. A parameter that only gets around caches, such as the time, is left out.
fn identity_of(request: &PageRequest) -> u64 {
    let cache_buster = regex!(r"[?&](?:(?:_|t|ts|r|rnd|time|nocache)=)?(?:0\.[0-9]{8,}|[12][0-9]{12})(?:&|$)");
    let url = cache_buster.replace_all(request.url.as_str(), "&");
    xxh3_64_with_seed(request.body.as_deref().unwrap_or_default(), xxh3_64(url.as_bytes()))
}
