//! The settings that requests are made with.

use std::collections::HashSet;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use url::{Position, Url};

use super::credentials::{CookieJar, ProfileHeaders};
use super::dns::Resolver;
use super::proxy::ProxyList;
use crate::job::{Payload, Target};
use crate::policy::class::Class;

/// What all requests of a run share.
pub struct Network {
    pub tls: rustls::ClientConfig,
    pub proxies: ProxyList,
    pub cookies: Option<CookieJar>,
    /// The values of `--header` for every domain, whose files are read again after a login.
    pub header_values: Vec<String>,
    /// `--login-command` has yet to fill a header or cookie file.
    pub has_unfilled_files: bool,
    pub idle_sockets: usize,
    pub resolver: Resolver,
    /// The origins that have refused a request over HTTP/2.
    pub http1_origins: RwLock<HashSet<String>>,
}

impl Network {
    pub fn needs_http1(&self, url: &Url) -> bool {
        let origins = || self.http1_origins.read().unwrap_or_else(PoisonError::into_inner);
        url.scheme() == "https" && origins().contains(&url[..Position::BeforePath])
    }

    pub fn use_http1(&self, url: &Url) {
        self.http1_origins.write().unwrap_or_else(PoisonError::into_inner).insert(url[..Position::BeforePath].into());
    }
}

/// The request settings that may differ by domain.
pub struct RequestConfig {
    pub headers: ProfileHeaders,
    /// With `--curl`, the only origin that is sent secret headers, whatever is listed.
    pub copied_origin: Option<url::Origin>,
    pub connect_timeout: Duration,
    pub timeout: Duration,
    pub max_time: Duration,
    /// `--max-time` was not given, so it does not end a body of known length that is still arriving steadily.
    pub allows_overtime: bool,
    pub max_body_size: u64,
    /// The limit for `--download`, which has none unless `--max-body-size` is given.
    pub max_download_size: Option<u64>,
    pub max_redirects: u16,
    pub allows_private: bool,
    pub per_domain: u32,
    pub accept_status: Vec<u16>,
    pub retry_status: Vec<(u16, Class)>,
    /// See [`ProxyList::tunnel_client`].
    pub tunnel_client: Option<reqwest::Client>,
}

impl RequestConfig {
    /// The headers of one request. `jar` is the run's cookie jar, and `agent` chooses the User-Agent.
    pub fn headers_for(&self, target: &Target, payload: &Payload, jar: Option<&CookieJar>, agent: u32) -> HeaderMap {
        let shared_jar = jar.map(CookieJar::current);
        let own_jar = target.cookies();
        let stores = shared_jar.iter().map(|jar| &jar.store).chain(&own_jar);
        let mut headers = self.headers.current().for_request(target, stores, agent, self.copied_origin.as_ref());
        // These are the headers that curl sets for a body, unless the user has given them.
        if let Some((content_type, _)) = &payload.body {
            let content_type = HeaderValue::from_static(content_type);
            if content_type == "application/json" && headers.get(ACCEPT).is_some_and(|accept| accept == "*/*") {
                headers.insert(ACCEPT, content_type.clone());
            }
            headers.entry(CONTENT_TYPE).or_insert(content_type);
        }
        headers
    }
}
