//! Sends one request over connections that it is allowed to use.
//!
//! A [`Client`] is several reqwest clients, each built when it is first needed. They differ in which DNS answers they
//! accept, so a request that must stay public cannot be given a pooled connection to a private address.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Method, Version};
use reqwest::{redirect, retry};
use url::{Position, Url};

use super::config::{Network, RequestConfig};
use super::dns::Answers;
use super::error::{self, FetchError};
use super::proxy::Hop;
use crate::job::{self, AddressSpace};
use crate::policy::class::Class;
use crate::policy::failure::Blame;
use crate::system;

/// The HTTP parser reserves room for this many headers on every response.
const MAX_HEADERS: usize = 2000;
const MAX_HEADER_BYTES: u32 = 400 << 10;
/// A proxy refuses a login or a forbidden site at once. One that takes longer than this is trying to reach the site.
const TUNNEL_CHECK: Duration = Duration::from_secs(2);

/// The settings in which one client differs from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClientOptions {
    pub proxy: Option<u32>,
    pub connect_timeout: Duration,
    pub idle_per_origin: u32,
}

/// The client of one origin, or of one request.
pub struct Client {
    variants: Arc<Variants>,
    /// The origin's name has had a private address.
    has_private_address: AtomicBool,
}

struct Variants {
    options: ClientOptions,
    idle_timeout: Option<Duration>,
    /// For each kind of [`Answers`], the usual client and one that offers only HTTP/1.1.
    built: [[OnceLock<reqwest::Result<reqwest::Client>>; 2]; 3],
}

/// A request, apart from its headers.
pub struct Outgoing<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub body: Option<Bytes>,
    pub config: &'a RequestConfig,
    pub must_stay_public: bool,
}

impl Client {
    pub fn new(options: ClientOptions, idle_timeout: Option<Duration>) -> Self {
        let variants = Arc::new(Variants { options, idle_timeout, built: Default::default() });
        Self { variants, has_private_address: false.into() }
    }

    /// A client for another origin, which keeps its connections in the same pools.
    pub fn share(&self) -> Self {
        Self { variants: self.variants.clone(), has_private_address: false.into() }
    }

    /// Returns the response and where it came from. The request reaches the site at most once, but `headers` is called
    /// again if it proves to need another kind of connection.
    pub async fn send(
        &self,
        network: &Network,
        request: &Outgoing<'_>,
        mut headers: impl FnMut() -> HeaderMap,
    ) -> Result<(reqwest::Response, AddressSpace), FetchError> {
        let url = request.url;
        let proxy = self.variants.options.proxy;
        let hop = network.proxies.hop(url, proxy);
        let is_http1_only = network.needs_http1(url);
        let mut is_http1 = is_http1_only || url.scheme() == "http";
        loop {
            let answers = self.answers_for(network, request, hop)?;
            let client = self.variants.get(network, answers, is_http1_only)?;
            match client.execute(with_host_first(request, headers(), is_http1)).await {
                Ok(response) => {
                    let space = match AddressSpace::of_host(url) {
                        Some(space) => space,
                        None if answers != Answers::All || hop == Hop::ProxyByName => AddressSpace::Public,
                        None if hop == Hop::Direct => space_of(response.remote_addr().map(|peer| peer.ip())),
                        // Boxing keeps the rare cases from enlarging the future of every request.
                        None => Box::pin(space_through_socks(network, url)).await,
                    };
                    return Ok((response, space));
                }
                Err(error) if error::is_private_address(&error) => {
                    if answers != Answers::WhollyPublic {
                        return Err(FetchError::private_address(url));
                    }
                    self.has_private_address.store(true, Ordering::Relaxed);
                }
                Err(error) if !is_http1 && error::is_not_http2(&error) => is_http1 = true,
                Err(error) if error::is_refused_tunnel(&error) => {
                    let client = request.config.tunnel_client.as_ref().unwrap_or(client);
                    return Err(FetchError::of_refused_tunnel(Box::pin(tunnel_status(client, url)).await));
                }
                Err(error) => {
                    let needs_http1 = error::requires_http1(&error);
                    let mut error = FetchError::of_request(error, proxy.is_some(), url);
                    if needs_http1 {
                        network.use_http1(url);
                        error.failure.blame = Blame::Unprocessed;
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Listed and discovered URLs on an ordinary site get the same answer here, and so share their connections.
    fn answers_for(&self, network: &Network, request: &Outgoing<'_>, hop: Hop) -> Result<Answers, FetchError> {
        let url = request.url;
        // The resolver lets the name of a proxy through, so it cannot check a URL that has that name.
        let is_proxy = || network.proxies.socks_hosts(self.variants.options.proxy).any(|it| Some(it) == url.domain());
        let is_private = match AddressSpace::of_host(url) {
            Some(space) => space == AddressSpace::Private,
            None => is_proxy(),
        };
        if is_private && request.must_stay_public {
            Err(FetchError::private_address(url))
        } else if is_private || hop == Hop::ProxyByName {
            Ok(Answers::All)
        } else if !self.has_private_address.load(Ordering::Relaxed) {
            Ok(Answers::WhollyPublic)
        } else {
            Ok(if request.must_stay_public { Answers::PublicPart } else { Answers::All })
        }
    }
}

impl Variants {
    fn get(&self, network: &Network, answers: Answers, is_http1_only: bool) -> Result<&reqwest::Client, FetchError> {
        let slot = &self.built[answers as usize][usize::from(is_http1_only)];
        let client = slot.get_or_init(|| self.build(network, answers, is_http1_only)).as_ref();
        client.map_err(|error| FetchError::new(Class::Network, None, format!("cannot make an HTTP client: {error}")))
    }

    fn build(&self, network: &Network, answers: Answers, is_http1_only: bool) -> reqwest::Result<reqwest::Client> {
        let options = self.options;
        let mut tls = network.tls.clone();
        tls.alpn_protocols.retain(|protocol| !is_http1_only || protocol != b"h2");
        let exempt = network.proxies.socks_hosts(options.proxy).map(String::from).collect();
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .dns_resolver(network.resolver.limited(options.connect_timeout, answers, exempt))
            .connect_timeout(options.connect_timeout)
            .redirect(redirect::Policy::none())
            // Unless the retry limit is zero, the client still copies each request for a retry.
            .retry(retry::never().max_retries_per_request(0))
            .pool_max_idle_per_host(options.idle_per_origin as usize)
            .pool_idle_timeout(self.idle_timeout)
            // TCP keep-alive only has to hold a NAT's mapping, as the timeouts find dead peers. Skipping these two
            // options saves system calls.
            .tcp_keepalive_interval(None)
            .tcp_keepalive_retries(None)
            .http1_title_case_headers()
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .http1_max_headers(MAX_HEADERS)
            .http2_max_header_list_size(MAX_HEADER_BYTES);
        network.proxies.route(system::without_user_timeout(builder), options.proxy)?.build()
    }
}

/// Browsers and curl send `Host` first, and some firewalls refuse a request that does not. The client adds it last. It
/// cannot simply be set here, because servers refuse it in HTTP/2, and the TLS handshake chooses the protocol.
fn with_host_first(outgoing: &Outgoing<'_>, headers: HeaderMap, is_http1: bool) -> reqwest::Request {
    let mut request = reqwest::Request::new(outgoing.method.clone(), outgoing.url.clone());
    let mut ordered = HeaderMap::with_capacity(headers.len() + 2);
    if is_http1 || headers.contains_key(HOST) {
        let host = HeaderValue::from_str(&outgoing.url[Position::BeforeHost..Position::AfterPort]);
        ordered.extend(host.ok().map(|host| (HOST, host)));
    } else if outgoing.body.is_none() {
        // Both protocols remove this from a request without a body, which moves the last header into its place.
        ordered.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    } else {
        // On an HTTP/1.1 connection this fails before anything is sent, and the caller tries again.
        *request.version_mut() = Version::HTTP_2;
    }
    ordered.extend(headers);
    *request.headers_mut() = ordered;
    *request.body_mut() = outgoing.body.clone().map(Into::into);
    request
}

/// An unknown address counts as public, since that allows the job less.
fn space_of(address: Option<std::net::IpAddr>) -> AddressSpace {
    address.map_or(AddressSpace::Public, AddressSpace::of)
}

/// A `socks5` proxy is given the first address of a name.
async fn space_through_socks(network: &Network, url: &Url) -> AddressSpace {
    let addresses = network.resolver.addresses(url.host_str().unwrap_or_default()).await;
    space_of(addresses.ok().and_then(|addresses| addresses.first().copied()))
}

/// The client hides the status of a refused tunnel unless it is 407. So the same CONNECT is sent again as an ordinary
/// request, whose status is visible.
async fn tunnel_status(client: &reqwest::Client, url: &Url) -> Option<http::StatusCode> {
    let (host, port) = job::host_and_port(url);
    let request = client.request(Method::CONNECT, format!("http://{host}:{port}")).timeout(TUNNEL_CHECK);
    request.send().await.ok().map(|reply| reply.status()).filter(|status| !status.is_success())
}

#[cfg(test)]
mod tests;
