//! One request and its reply. Redirects, retries and decompression are switched off in the client and left to us, so
//! that every request passes the scheduler and is counted.

mod body;
pub mod clients;
mod config;
pub mod cookies;
mod dns;
mod error;
mod head;
pub mod headers;
pub mod proxy;
pub mod robots;
pub mod target;
pub mod tls;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cookie_store::CookieStore;
use reqwest::header::LOCATION;
use reqwest::{Client, Method, Response};
use tokio::time::{Instant, timeout_at};

pub use self::body::Page;
use self::body::{Body, Read};
pub use self::config::{Network, RequestConfig};
pub use self::error::FetchError;
use self::head::Head;
use self::target::Target;
use crate::policy::class::Class;
use crate::policy::retry_after::Announced;
use crate::scheduler::Blame;
use crate::text;

/// Of a reply that is no page, this much is read, for this long: enough for an excerpt and to keep the connection.
const OTHER_BODY_BYTES: u64 = 64 << 10;
const OTHER_BODY_TIME: Duration = Duration::from_millis(500);
/// A proxy refuses a login at once. One that takes longer is trying the site.
const LOGIN_CHECK: Duration = Duration::from_secs(2);
/// RFC 9309, section 2.3.1.2.
const ROBOTS_REDIRECTS: u16 = 5;
const USUAL_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Request<'a> {
    pub client: &'a Client,
    pub target: &'a Target,
    pub config: &'a RequestConfig,
    pub cookies: Option<&'a CookieStore>,
    pub agent: u32,
    pub proxied: bool,
    /// What the attempt's earlier hops took of `--max-time`.
    pub spent: Duration,
    /// For robots.txt: the statuses keep their usual meaning, and only the start of the body is wanted.
    pub first_bytes: Option<u64>,
}

pub enum Reply {
    Page(Page),
    Redirect(u16, Arc<Target>),
    Failed(FetchError),
    Cancelled,
}

impl Request<'_> {
    /// `heard` is called with the headers, before the body is read. `withdrawn` ends it unless a page is flowing.
    pub async fn send(&self, withdrawn: impl Future<Output = ()>, heard: impl FnOnce(Announced)) -> Reply {
        let (began, mut withdrawn) = (Instant::now(), pin!(withdrawn));
        let deadline = began + self.config.max_time.saturating_sub(self.spent);
        let response = tokio::select! {
            biased;
            response = self.ask(began, deadline) => response,
            () = &mut withdrawn => return Reply::Cancelled,
        };
        let mut response = match response {
            Ok(response) => response,
            Err(fault) => return Reply::Failed(fault),
        };
        let config = self.first_bytes.is_none().then_some(self.config);
        let head = Head { status: response.status().as_u16(), headers: response.headers(), config };
        let announced = head.announced();
        heard(announced);
        let Some(mut fault) = head.fault(announced) else {
            return self.read_page(&mut response, deadline, withdrawn).await;
        };
        // Only a plain request is answered by the proxy itself.
        if self.proxied && self.target.url.scheme() == "http" {
            if head.wants_proxy_login() {
                fault = fault.of_proxy_login();
            } else if head.status == 407 {
                fault.failure.blame = Blame::Bare407;
            }
        }
        let is_redirect = matches!(head.status, 300..=303 | 307 | 308) && head.moved_to().is_none();
        self.read_other(&mut response, fault, is_redirect, deadline).await
    }

    /// Sends the request and waits for the headers.
    async fn ask(&self, began: Instant, deadline: Instant) -> Result<Response, FetchError> {
        let config = self.config;
        let mut request = reqwest::Request::new(Method::GET, self.target.url.clone());
        *request.headers_mut() = config.headers.for_request(self.target, self.cookies, self.agent);
        // The wait for the headers includes connecting, so it must not cut a longer `--connect-timeout` short.
        let slow_connect = config.connect_timeout.saturating_sub(USUAL_CONNECT_TIMEOUT);
        let patience = config.timeout + slow_connect;
        let error = match timeout_at(deadline.min(began + patience), self.client.execute(request)).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => error,
            Err(_) => {
                let limit = if began + patience < deadline { patience } else { config.max_time };
                return Err(FetchError::new(Class::Timeout, None, format!("no reply in {}", text::duration(limit))));
            }
        };
        // Boxed, so that every worker's future is not the larger for it.
        if error::is_refused_tunnel(&error) && Box::pin(self.proxy_refuses_login()).await {
            return Err(FetchError::new(Class::Proxy, None, "the proxy failed: it refuses the login").of_proxy_login());
        }
        Err(FetchError::of_request(error, self.proxied, &self.target.url))
    }

    /// The client hides the status of a refused tunnel unless it is 407, and tinyproxy answers a wrong password with
    /// 401. So the same CONNECT is sent as an ordinary request, whose status shows.
    async fn proxy_refuses_login(&self) -> bool {
        if !self.config.rechecks_tunnels {
            return false;
        }
        let (host, port) = crate::job::host_and_port(&self.target.url);
        let request = self.client.request(Method::CONNECT, format!("http://{host}:{port}")).timeout(LOGIN_CHECK);
        request.send().await.is_ok_and(|reply| reply.status() == 401)
    }

    async fn read_page(
        &self,
        response: &mut Response,
        deadline: Instant,
        withdrawn: impl Future<Output = ()>,
    ) -> Reply {
        let (most, needs_all) = (self.first_bytes.unwrap_or(self.config.max_body_size), self.first_bytes.is_none());
        let status = response.status().as_u16();
        if needs_all && response.content_length().is_some_and(|length| length > most) {
            return Reply::Failed(FetchError::too_large(status, most));
        }
        let mut body = Body::default();
        match body.read(response, self.config, most, deadline, withdrawn).await {
            Ok(Read::TooLong) if needs_all => Reply::Failed(FetchError::too_large(status, most)),
            Ok(Read::Whole | Read::TooLong) => Reply::Page(body.into_page(response)),
            Ok(Read::Cancelled) => Reply::Cancelled,
            Err(fault) => Reply::Failed(fault),
        }
    }

    /// A reply that is no page is a redirect, or else `fault`, with the start of its text.
    async fn read_other(
        &self,
        response: &mut Response,
        mut fault: FetchError,
        is_redirect: bool,
        deadline: Instant,
    ) -> Reply {
        let mut body = Body::default();
        let deadline = deadline.min(Instant::now() + OTHER_BODY_TIME);
        let _ = body.read(response, self.config, OTHER_BODY_BYTES, deadline, std::future::pending()).await;
        let mut page = body.into_page(response);
        if let Some(location) = page.headers.get(LOCATION).filter(|_| is_redirect) {
            let least_hops = if self.first_bytes.is_some() { ROBOTS_REDIRECTS } else { 0 };
            match self.target.follow(location, &page.headers, self.config.max_redirects.max(least_hops)) {
                Ok(target) => return Reply::Redirect(page.status, Arc::new(target)),
                Err(why) => fault.error = why,
            }
        }
        if page.unpack(OTHER_BODY_BYTES * 16).is_ok() {
            fault.excerpt = page.excerpt();
        }
        Reply::Failed(fault)
    }
}
