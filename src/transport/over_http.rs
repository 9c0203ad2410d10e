//! The transport that asks the site. The client's own redirects, retries and decompression are turned off.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::header::{COOKIE, HeaderMap, LOCATION, RANGE, REFERER, SET_COOKIE};
use regex::bytes::Regex;
use tokio::time::{Instant, timeout_at};

use super::exchange::{Arrival, AttemptError, Exchange, Reply, Request, Transport};
use super::http::body::{self, BodyBuffer, BodyStorage, Response, SMALL_BODY};
use super::http::client::Outgoing;
use super::http::credentials::CookieJar;
use super::http::head::Head;
use super::http::transfer::{Interruption, TimeLimits, Transfer};
use super::http::{FetchError, Network, RequestConfig};
use crate::job::{AddressSpace, Target};
use crate::policy::announced::mentions_rate_limit;
use crate::policy::class::Class;
use crate::policy::failure::Blame;
use crate::recipe::Reads;
use crate::text;

/// The body of a redirect or an error is read for this long: enough for an excerpt, and to keep the connection.
const ERROR_BODY_TIME: Duration = Duration::from_millis(500);
const SHORT_REFUSAL: usize = 500;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Http {
    network: Arc<Network>,
    storage: Arc<BodyStorage>,
    /// Takes the place of the run's jar.
    own_jar: Option<Arc<CookieJar>>,
}

/// A response whose headers have arrived.
pub enum Opened {
    /// It is a success, and its body has not been read.
    Body(Transfer),
    Other(Reply),
}

impl Transport for Http {
    async fn send(&self, request: &mut Request<'_>) -> Result<Exchange, AttemptError> {
        let mut arrival = Arrival::default();
        let reply = match self.open(request, &mut arrival).await? {
            Opened::Body(transfer) => self.read_body(request, transfer).await.map(Reply::Page),
            Opened::Other(reply) => Ok(reply),
        };
        Exchange::new(reply, arrival)
    }
}

impl Http {
    pub fn new(network: Arc<Network>, storage: Arc<BodyStorage>) -> Self {
        Self { network, storage, own_jar: None }
    }

    pub fn with_jar(self, jar: Arc<CookieJar>) -> Self {
        Self { own_jar: Some(jar), ..self }
    }

    fn jar(&self, target: &Target) -> Option<&CookieJar> {
        self.own_jar.as_deref().or(self.network.cookies.as_ref()).filter(|_| !target.is_third_party())
    }

    /// Sends the request and classifies its response.
    pub async fn open(&self, request: &mut Request<'_>, arrival: &mut Arrival) -> Result<Opened, AttemptError> {
        let began = Instant::now();
        let config = request.config;
        let deadline = began + config.max_time.saturating_sub(request.elapsed);
        let target = request.visit.target;
        let url = &target.url;
        let route = &request.route;
        let text = request.payload.body.as_mut().map(|(_, body)| std::mem::take(body).into());
        let outgoing = Outgoing {
            method: request.payload.method.clone(),
            url,
            body: text.or(request.raw_body.take()),
            config,
            must_stay_public: target.began_at == Some(AddressSpace::Public) && !config.allows_private,
        };
        let mut has_own_range = false;
        let mut sent_cookies = None;
        let headers = || {
            let mut headers = config.headers_for(target, &request.payload, self.jar(target), route.agent);
            if let Some(referer) = request.visit.referer().and_then(|url| url.try_into().ok()) {
                headers.entry(REFERER).or_insert(referer);
            }
            if !request.headers.is_empty() {
                headers.extend(request.headers.clone());
            }
            // The user's own `Range` header asks for a 206.
            has_own_range = request.expected.is_empty() && headers.contains_key(RANGE);
            sent_cookies = headers.get(COOKIE).cloned();
            headers
        };
        let (headers_due, flag, limit) = header_deadline(config, began, deadline);
        let sent = tokio::select! {
            biased;
            sent = timeout_at(headers_due, route.client.send(&self.network, &outgoing, headers)) => sent,
            () = &mut request.cancel => return Err(AttemptError::Cancelled),
        };
        let timeout =
            |_| FetchError::new(Class::Timeout, None, format!("no reply within {flag} ({})", text::duration(limit)));
        let (response, address_space) = match sent.map_err(timeout).flatten() {
            Ok(sent) => sent,
            Err(error) => return Ok(Opened::Other(Reply::Failed(Box::new(error)))),
        };
        arrival.address_space = Some(address_space);
        let RequestConfig { timeout: silence, max_time, allows_overtime, .. } = *config;
        let limits = TimeLimits { silence, max_time, deadline, allows_overtime, needs_min_rate: false };
        let transfer = Transfer::new(response, sent_cookies, limits);
        let head = Head {
            status: transfer.status,
            headers: &transfer.headers,
            config: (!matches!(request.visit.step.reads, Reads::Robots)).then_some(config),
            expected: if has_own_range { &[206] } else { request.expected },
        };
        let announced = head.announced();
        (request.on_headers)(announced);
        arrival.cookies = self.take_cookies(&transfer.headers, target, began);
        let Some(mut error) = head.error(announced) else {
            return Ok(match transfer.status {
                304 if request.expected.contains(&304) => Opened::Other(Reply::NotModified(transfer.headers)),
                _ => Opened::Body(transfer),
            });
        };
        // Inside a tunnel the proxy cannot answer, so only a plain HTTP response may be the proxy's own.
        if route.is_proxied && url.scheme() == "http" {
            if head.wants_proxy_login() {
                error = error.of_proxy_login();
            } else if head.status == 407 {
                error.failure.blame = Blame::Bare407;
            }
        }
        let is_redirect = head.is_redirect();
        let reply = Box::pin(self.finish_unsuccessful(transfer, error, is_redirect, outgoing.method.is_safe())).await;
        Ok(Opened::Other(reply))
    }

    /// Puts a response's cookies into the shared jar, if there is one. Returns them, except for renewals of the jar's own.
    fn take_cookies(&self, headers: &HeaderMap, target: &Target, sent_at: Instant) -> Vec<String> {
        let values = headers.get_all(SET_COOKIE).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let mut values: Vec<String> = values.map(String::from).collect();
        if let Some(jar) = self.jar(target) {
            values.iter().for_each(|value| jar.set(value, &target.url, sent_at.into_std()));
            values.retain(|value| !jar.current().names.contains(value.split('=').next().unwrap_or_default().trim()));
        }
        values
    }

    async fn read_body(&self, request: &mut Request<'_>, mut transfer: Transfer) -> Result<Response, AttemptError> {
        let rules = request.body;
        let status = transfer.status;
        let length = transfer.content_length();
        let max_len = rules.cut_at.unwrap_or(rules.max_loaded);
        if rules.cut_at.is_none() && length.is_some_and(|length| length > max_len) {
            return Err(FetchError::too_large(status, length, max_len).into());
        }
        let keeps_large = rules.is_used || body::is_compressed(&transfer.headers);
        let mut buffer = BodyBuffer::new(&self.storage, length, keeps_large);
        match transfer.read_into(&mut buffer, max_len, request.cancel.as_mut()).await {
            Ok(()) => {}
            Err(Interruption::TooLarge) if rules.cut_at.is_some() => {}
            Err(Interruption::TooLarge) => return Err(FetchError::too_large(status, None, max_len).into()),
            Err(Interruption::Cancelled) => return Err(AttemptError::Cancelled),
            Err(Interruption::Failed(error)) => return Err(error.into()),
            Err(Interruption::Storage(error)) => return Err(AttemptError::of_storage(error)),
        }
        Ok(Response { status, headers: transfer.headers, body: buffer.finish(), sent_cookies: transfer.sent_cookies })
    }

    /// Reads the start of the body, and returns the redirect, or else `error` with an excerpt of that body.
    async fn finish_unsuccessful(
        &self,
        mut transfer: Transfer,
        mut error: FetchError,
        is_redirect: bool,
        is_read_only: bool,
    ) -> Reply {
        transfer.limits.deadline = transfer.limits.deadline.min(Instant::now() + ERROR_BODY_TIME);
        transfer.limits.allows_overtime = false;
        let mut buffer = BodyBuffer::new(&self.storage, None, true);
        let _ = transfer.read_into(&mut buffer, SMALL_BODY as u64, pin!(std::future::pending())).await;
        let Transfer { status, mut headers, sent_cookies, .. } = transfer;
        if let Some(location) = headers.remove(LOCATION).filter(|_| is_redirect) {
            return Reply::Redirect(status, location);
        }
        let response = Response { status, headers, body: buffer.finish(), sent_cookies };
        let body = response.load(16 * SMALL_BODY as u64).unwrap_or_default();
        if status == 403 && error.failure.class == Class::Forbidden && mentions_rate_limit(&body) {
            error.failure.class = Class::RateLimited;
        }
        // Many pages carry a token in their markup, so a long refusal of a GET says nothing by naming one.
        if matches!(status, 403 | 419) && (!is_read_only || body.len() < SHORT_REFUSAL) && mentions_csrf(&body) {
            error.error += ", a failed CSRF check";
        }
        error.excerpt = response.excerpt(&body);
        Reply::Failed(Box::new(error))
    }
}

fn mentions_csrf(body: &[u8]) -> bool {
    static WORDS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(?i-u)[cx]srf|authenticity.?token|anti.?forgery").expect("a valid pattern"));
    WORDS.is_match(body)
}

/// When the wait for the headers ends, and the flag and value that set that time.
fn header_deadline(config: &RequestConfig, began: Instant, deadline: Instant) -> (Instant, &'static str, Duration) {
    // The wait for the headers includes connecting, so it must not cut a longer `--connect-timeout` short.
    let silence_ends = began + config.timeout + config.connect_timeout.saturating_sub(DEFAULT_CONNECT_TIMEOUT);
    if silence_ends < deadline {
        (silence_ends, "--timeout", config.timeout)
    } else {
        (deadline, "--max-time", config.max_time)
    }
}
