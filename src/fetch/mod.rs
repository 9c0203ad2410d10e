//! Sends one request and classifies its response. The client's own redirects, retries and decompression are turned off,
//! so that every request passes through the scheduler and is counted.

pub mod body;
pub mod clients;
mod config;
pub mod cookies;
pub mod credentials;
mod dns;
mod error;
mod head;
pub mod headers;
pub mod proxy;
pub mod robots;
pub mod target;
pub mod tls;
pub mod transfer;

use std::pin::{Pin, pin};
use std::time::Duration;

use http::Method;
use http::header::{HeaderMap, HeaderValue, LOCATION, RANGE, SET_COOKIE};
use reqwest::Client;
use tokio::time::{Instant, timeout_at};

use self::body::{BodyBuffer, BodyStorage, Response, SMALL_BODY};
pub use self::config::{Network, RequestConfig};
use self::credentials::CookieJar;
pub use self::error::FetchError;
use self::head::Head;
use self::target::Target;
use self::transfer::{TimeLimits, Transfer};
use crate::policy::announced::{Announced, mentions_rate_limit};
use crate::policy::class::Class;
use crate::policy::failure::Blame;
use crate::text;

/// The body of a redirect or an error is read for this long: enough for an excerpt, and to keep the connection.
const ERROR_BODY_TIME: Duration = Duration::from_millis(500);
/// A proxy refuses a login or a forbidden site at once. One that takes longer than this is trying to reach the site.
const TUNNEL_CHECK: Duration = Duration::from_secs(2);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The method and body of a request.
#[derive(Clone, Default)]
pub struct Payload {
    pub method: Method,
    /// The body's Content-Type, and the body.
    pub body: Option<(&'static str, String)>,
}

pub struct Request<'a> {
    pub client: &'a Client,
    pub target: &'a Target,
    pub payload: Payload,
    pub config: &'a RequestConfig,
    /// Headers that replace the usual ones, such as `Range`.
    pub extra_headers: HeaderMap,
    /// Statuses that this request counts as a success, apart from 2xx.
    pub expected: &'a [u16],
    pub cookie_jar: Option<&'a CookieJar>,
    pub storage: &'a BodyStorage,
    /// Which of the User-Agents to send.
    pub agent: u32,
    pub is_proxied: bool,
    /// How much of `--max-time` the attempt's earlier redirects have used.
    pub elapsed: Duration,
    /// It is for robots.txt, to which `--accept-status` and `--retry-status` do not apply.
    pub is_for_robots: bool,
}

pub enum Reply {
    Success(Transfer),
    /// The status and the value of `Location`.
    Redirect(u16, HeaderValue),
    Failed(FetchError),
    Cancelled,
}

impl Request<'_> {
    /// Calls `on_headers` as soon as they arrive. Also returns the `Set-Cookie` values that the job itself must keep.
    pub async fn send(
        mut self,
        cancel: Pin<&mut impl Future<Output = ()>>,
        on_headers: impl FnOnce(Announced),
    ) -> (Reply, Vec<String>) {
        let (began, config) = (Instant::now(), self.config);
        let deadline = began + config.max_time.saturating_sub(self.elapsed);
        let request = self.build();
        // The user's own `Range` header asks for a 206.
        let expected =
            if self.expected.is_empty() && request.headers().contains_key(RANGE) { &[206] } else { self.expected };
        let response = tokio::select! {
            biased;
            response = self.execute(request, began, deadline) => response,
            () = cancel => return (Reply::Cancelled, Vec::new()),
        };
        let transfer = match response {
            Ok(response) => {
                let RequestConfig { timeout: silence, max_time, allows_overtime, .. } = *config;
                Transfer::new(
                    response,
                    TimeLimits { silence, max_time, deadline, allows_overtime, needs_min_rate: false },
                )
            }
            Err(error) => return (Reply::Failed(error), Vec::new()),
        };
        let config = (!self.is_for_robots).then_some(config);
        let head = Head { status: transfer.status, headers: &transfer.headers, config, expected };
        let announced = head.announced();
        on_headers(announced);
        let cookies = self.take_cookies(&transfer.headers, began);
        let Some(mut error) = head.error(announced) else { return (Reply::Success(transfer), cookies) };
        // Inside a tunnel the proxy cannot answer, so only a plain HTTP response may be the proxy's own.
        if self.is_proxied && self.target.url.scheme() == "http" {
            if head.wants_proxy_login() {
                error = error.of_proxy_login();
            } else if head.status == 407 {
                error.failure.blame = Blame::Bare407;
            }
        }
        let is_redirect = head.is_redirect();
        (Box::pin(self.finish_unsuccessful(transfer, error, is_redirect)).await, cookies)
    }

    fn build(&mut self) -> reqwest::Request {
        let mut headers = self.config.headers_for(self.target, &self.payload, self.cookie_jar, self.agent);
        let Payload { method, body } = std::mem::take(&mut self.payload);
        let mut request = reqwest::Request::new(method, self.target.url.clone());
        *request.body_mut() = body.map(|(_, body)| body.into());
        if !self.extra_headers.is_empty() {
            headers.extend(std::mem::take(&mut self.extra_headers));
        }
        *request.headers_mut() = headers;
        request
    }

    /// Sends the request and waits for the headers.
    async fn execute(
        &self,
        request: reqwest::Request,
        began: Instant,
        deadline: Instant,
    ) -> Result<reqwest::Response, FetchError> {
        let config = self.config;
        // The wait for the headers includes connecting, so it must not cut a longer `--connect-timeout` short.
        let timeout = config.timeout + config.connect_timeout.saturating_sub(DEFAULT_CONNECT_TIMEOUT);
        let error = match timeout_at(deadline.min(began + timeout), self.client.execute(request)).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => error,
            Err(_) => {
                let (flag, limit) = if began + timeout < deadline {
                    ("--timeout", config.timeout)
                } else {
                    ("--max-time", config.max_time)
                };
                let message = format!("no reply within {flag} ({})", text::duration(limit));
                return Err(FetchError::new(Class::Timeout, None, message));
            }
        };
        // Boxing keeps this rare case from enlarging the future of every request.
        if error::is_refused_tunnel(&error) {
            return Err(FetchError::of_refused_tunnel(Box::pin(self.tunnel_status()).await));
        }
        Err(FetchError::of_request(error, self.is_proxied, &self.target.url))
    }

    /// The client hides the status of a refused tunnel unless it is 407. So the same CONNECT is sent again as an
    /// ordinary request, whose status is visible.
    async fn tunnel_status(&self) -> Option<http::StatusCode> {
        let (host, port) = crate::job::host_and_port(&self.target.url);
        let client = self.config.tunnel_client.as_ref().unwrap_or(self.client);
        let request = client.request(Method::CONNECT, format!("http://{host}:{port}")).timeout(TUNNEL_CHECK);
        request.send().await.ok().map(|reply| reply.status()).filter(|status| !status.is_success())
    }

    /// Puts a response's cookies into the shared jar, or returns them if there is none.
    fn take_cookies(&self, headers: &HeaderMap, sent_at: Instant) -> Vec<String> {
        let values = headers.get_all(SET_COOKIE).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let Some(jar) = self.cookie_jar else { return values.map(String::from).collect() };
        values.for_each(|value| jar.set(&value, &self.target.url, sent_at.into_std()));
        Vec::new()
    }

    /// Reads the start of the body, and returns the redirect, or else `error` with an excerpt of that body.
    async fn finish_unsuccessful(&self, mut transfer: Transfer, mut error: FetchError, is_redirect: bool) -> Reply {
        transfer.limits.deadline = transfer.limits.deadline.min(Instant::now() + ERROR_BODY_TIME);
        transfer.limits.allows_overtime = false;
        let mut buffer = BodyBuffer::new(self.storage, None, true);
        let _ = transfer.read_into(&mut buffer, SMALL_BODY as u64, pin!(std::future::pending())).await;
        let Transfer { status, mut headers, .. } = transfer;
        if let Some(location) = headers.remove(LOCATION).filter(|_| is_redirect) {
            return Reply::Redirect(status, location);
        }
        let response = Response { status, headers, body: buffer.finish() };
        let body = response.load(16 * SMALL_BODY as u64).unwrap_or_default();
        if status == 403 && error.failure.class == Class::Forbidden && mentions_rate_limit(&body) {
            error.failure.class = Class::RateLimited;
        }
        error.excerpt = body::excerpt(&body, response.content_type().as_deref());
        Reply::Failed(error)
    }
}
