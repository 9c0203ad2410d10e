//! Puts a fetched page through the browser, and gives the pipeline what the browser then shows in its place.

use std::sync::Arc;

use anyhow::Result;
use cookie_store::Cookie;
use http::HeaderValue;
use http::header::{CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_TYPE, REFRESH, TRANSFER_ENCODING};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::job_state::JobState;
use super::messages::WorkerEvent;
use super::page_network::{PageNetwork, SharedNetwork};
use super::pipeline::{Pipeline, Received, RenderedParts};
use crate::browser::{Browser, Page, PageReply, Rendered};
use crate::job::GroupBy;
use crate::page::text;
use crate::process::{self, Captured};
use crate::recipe::{Rendering, Visit};
use crate::settings::Settings;
use crate::transport::http::body::Response;
use crate::transport::{AttemptError, Exchange, Reply};

pub struct Renderer {
    pub browser: Browser,
    pub network: Arc<SharedNetwork>,
}

impl Renderer {
    /// Returns `None` if no step uses a browser.
    pub fn new(pipeline: &Arc<Pipeline>, events: &mpsc::UnboundedSender<WorkerEvent>) -> Option<Self> {
        let (program, tabs) = pipeline.settings.browser.clone()?;
        let network = Arc::new(SharedNetwork::new(pipeline.clone(), events.clone()));
        Some(Self { browser: Browser::new(program, tabs), network })
    }

    /// Returns a reply that is not for the browser as it is. `on_start` is called before any other is read.
    pub async fn render(
        &self,
        state: &Arc<JobState>,
        mut received: Received,
        on_start: impl FnOnce(),
    ) -> Result<Received, AttemptError> {
        let began = Instant::now();
        let SharedNetwork { settings, pipeline, .. } = &*self.network;
        let visit = state.visit(settings);
        let (Some(rendering), Reply::Page(response)) = (&visit.step.rendering, &received.exchange.reply) else {
            return Ok(received);
        };
        let Some(document) = document_of(visit, response, received.rules.max_loaded) else { return Ok(received) };
        on_start();
        let fingerprint = process::fingerprint_of(response, &document.body);
        let mut replies = Vec::new();
        if !received.is_stored {
            let len = document.body.len() as u64;
            replies.extend(pipeline.resources.stored.record(visit, &received.exchange, len, &settings.secrets)?);
        }
        let began_at = visit.target.began_at.or(received.exchange.address_space);
        let network = Arc::new(PageNetwork::new(self.network.clone(), state.clone(), began_at, received.is_stored));
        let page = self.page(visit, rendering, document, network.clone());
        let rendered = self.browser.render(&page).await.map_err(|error| match error {
            AttemptError::Failed(error)
                if error.failure.status == Some(401) && visit.step.checks.login.method.is_some() =>
            {
                AttemptError::LoggedOut(error)
            }
            error => error,
        })?;
        replies.extend(network.take_replies());

        let Rendered { html, redirect, captured, screenshot, cookies, skipped } = rendered;
        let Exchange { reply, cookies: own_cookies, .. } = &mut received.exchange;
        *reply = match redirect.and_then(|location| HeaderValue::try_from(location).ok()) {
            Some(location) => Reply::Redirect(page.document.status, location),
            None => Reply::Page(response_of(page.document, html)),
        };
        own_cookies.extend(cookies);
        let captured =
            captured.into_iter().map(|(url, reply)| Captured { url, headers: reply.headers, body: reply.body });
        let captured = rendering.capture.is_some().then(|| captured.collect());
        received.rendered = Some(Box::new(RenderedParts { fingerprint, captured, screenshot, skipped, replies }));
        received.took += began.elapsed();
        Ok(received)
    }

    fn page<'a>(
        &self,
        visit: Visit<'a>,
        rendering: &'a Rendering,
        document: PageReply,
        network: Arc<PageNetwork>,
    ) -> Page<'a> {
        let settings = &self.network.settings;
        let config = &settings.profile_for(visit.url()).request;
        let mut url = visit.url().clone();
        // An application may keep its state in any fragment, and a browser carries that across redirects.
        if url.fragment().is_none() {
            url.set_fragment(visit.job.url.split_once('#').map(|(_, fragment)| fragment));
        }
        Page {
            url,
            document,
            cookies: cookies_for(visit, settings),
            network,
            rendering,
            extractor: &visit.step.extractor,
            max_batches: visit.step.max_discovered_pages.filter(|_| rendering.reads_feed()),
            has_next_pages: visit.step.pagination.is_some(),
            max_bytes: config.max_body_size,
            timeout: config.timeout,
            max_time: config.max_time,
        }
    }
}

/// The response as the browser is to get it, if it is a web page.
fn document_of(visit: Visit<'_>, response: &Response, max_len: u64) -> Option<PageReply> {
    let content_type = response.content_type();
    let content_type = content_type.as_deref().unwrap_or("text/html");
    let is_page =
        content_type.to_ascii_lowercase().contains("html") && !matches!(response.status, 204 | 205 | 300..400);
    // A body that cannot be loaded fails in the pipeline, with its usual message.
    let body = is_page.then(|| response.load_to_keep(max_len).ok())??;
    // Many APIs label their JSON as HTML.
    if matches!(body.trim_ascii_start().first(), None | Some(b'{' | b'[')) {
        return None;
    }
    // The browser is told the charset that a run without it would have used.
    let charset = text::decode(&body, Some(content_type), visit.step.checks.encoding).encoding.name();
    let mut headers = response.headers.clone();
    headers.insert(CONTENT_TYPE, HeaderValue::try_from(format!("text/html; charset={charset}")).ok()?);
    headers.remove(CONTENT_DISPOSITION);
    Some(PageReply { status: response.status, headers, body, looks_like_refusal: false })
}

fn response_of(document: PageReply, html: String) -> Response {
    let mut headers = document.headers;
    for name in [CONTENT_ENCODING, TRANSFER_ENCODING, REFRESH] {
        headers.remove(name);
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    Response::in_memory(document.status, headers, html.into())
}

/// The run's and the job's cookies for the page's site, which its scripts may have to read.
fn cookies_for(visit: Visit<'_>, settings: &Settings) -> Vec<Cookie<'static>> {
    let site = GroupBy::Site.domain(visit.url());
    let is_of_site =
        |cookie: &&Cookie<'_>| cookie.domain.as_cow().is_some_and(|it| GroupBy::Site.name((&it, 0)) == site);
    let own = visit.target.cookies();
    let shared = settings.network.cookies.as_ref().map(|jar| jar.current());
    let stores = own.iter().chain(shared.iter().map(|jar| &jar.store));
    stores.flat_map(|store| store.iter_unexpired()).filter(is_of_site).cloned().collect()
}
