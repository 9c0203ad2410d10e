//! The settings that requests are made with.

use std::time::Duration;

use cookie_store::CookieStore;

use super::headers::Headers;
use super::proxy::ProxyList;
use crate::policy::class::Class;

/// What all requests of a run share.
pub struct Network {
    pub tls: rustls::ClientConfig,
    pub proxies: ProxyList,
    pub cookies: Option<CookieStore>,
    pub idle_sockets: usize,
}

/// How one domain is asked.
pub struct RequestConfig {
    pub headers: Headers,
    pub connect_timeout: Duration,
    pub timeout: Duration,
    pub max_time: Duration,
    pub max_body_size: u64,
    pub max_redirects: u16,
    pub per_domain: u32,
    pub accept_status: Vec<u16>,
    pub retry_status: Vec<(u16, Class)>,
    /// See [`ProxyList::may_hide_refused_login`].
    pub rechecks_tunnels: bool,
}
