//! HTTP clients, and the bound on their idle sockets.
//!
//! A client's pool has no total cap, so each origin is charged for the most requests it has had in flight, and has a
//! client of its own, which is dropped to close its sockets. Beyond the budget, requests use a client that keeps no
//! connection. Only the first origins of a run share a client, since one fits the processor's cache and many do not.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{Client, redirect, retry};
use url::{Position, Url};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::config::{Network, RequestConfig};
use super::dns::{self, Resolver};
use crate::policy::Time;
use crate::system;

/// Descriptors for our own files, the runtime and the resolver.
const RESERVED_DESCRIPTORS: u64 = 48;
/// Each idle socket also holds buffers.
const MOST_IDLE_SOCKETS: u64 = 4096;
const SHARING_ORIGINS: u32 = 256;
/// How long an unused client is kept, and how long if others are going without.
const KEPT: Duration = Duration::from_secs(60);
const KEPT_IF_SHORT: Duration = Duration::from_secs(3);
/// The parser sets room for this many aside for every reply.
const MOST_HEADERS: usize = 2000;
const MOST_HEADER_BYTES: u32 = 400 << 10;

/// Raises the limit on open files as far as it goes, and returns how many idle sockets fit beside the requests.
pub fn idle_socket_budget(concurrency: u32) -> Result<usize> {
    let limit = rlimit::increase_nofile_limit(1 << 21).unwrap_or(u64::MAX);
    let (requests, fits) = (u64::from(concurrency), limit.saturating_sub(RESERVED_DESCRIPTORS));
    let (needed, most) = (requests + RESERVED_DESCRIPTORS, fits.max(1));
    ensure!(
        requests <= fits,
        "--concurrency {concurrency} needs {needed} open files, and the limit is {limit}: \
         raise it with `ulimit -n {needed}`, or use -c {most}",
    );
    // A pool may dial while a connection is on its way back to it, and so hold more than it was charged for.
    Ok(((fits - requests) / 2).min(MOST_IDLE_SOCKETS) as usize)
}

struct Pool {
    /// Each request in flight holds a clone.
    client: Arc<Client>,
    sockets: usize,
    used_at: Time,
}

/// What a client is built from, beside the run's own settings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Dial {
    proxy: Option<u32>,
    connect_timeout: Duration,
    idle_per_origin: u32,
}

pub struct Clients {
    resolver: Resolver,
    pools: HashMap<u64, Pool>,
    /// The clients that keep no connection, and those of the first origins.
    shared: HashMap<Dial, Client>,
    /// How many more origins may share a client.
    places_to_share: u32,
    sockets: usize,
}

impl Clients {
    pub fn new() -> Self {
        let resolver = Resolver::new(dns::system, dns::LOOKUPS_AT_ONCE);
        Self { resolver, pools: HashMap::new(), shared: HashMap::new(), places_to_share: SHARING_ORIGINS, sockets: 0 }
    }

    /// A client for one request, to be held until it ends. Its connection is kept, if the budget allows.
    pub fn pooled(
        &mut self,
        now: Time,
        network: &Network,
        config: &RequestConfig,
        url: &Url,
        proxy: Option<u32>,
    ) -> Result<Arc<Client>> {
        let (key, has_room) = (pool_key(url, proxy), self.sockets < network.idle_sockets);
        let pool = match self.pools.get_mut(&key) {
            Some(pool) => pool,
            None if has_room => {
                let dial = Dial { proxy, connect_timeout: config.connect_timeout, idle_per_origin: config.per_domain };
                let client = Arc::new(self.for_new_origin(network, dial)?);
                self.pools.entry(key).or_insert(Pool { client, sockets: 0, used_at: now })
            }
            None => return self.single_use(network, config, proxy),
        };
        if Arc::strong_count(&pool.client) > pool.sockets {
            if !has_room {
                return self.single_use(network, config, proxy);
            }
            pool.sockets += 1;
            self.sockets += 1;
        }
        pool.used_at = now;
        Ok(pool.client.clone())
    }

    /// A client that makes a fresh connection for each request.
    pub fn single_use(&mut self, network: &Network, config: &RequestConfig, proxy: Option<u32>) -> Result<Arc<Client>> {
        self.shared(network, Dial { proxy, connect_timeout: config.connect_timeout, idle_per_origin: 0 }).map(Arc::new)
    }

    fn for_new_origin(&mut self, network: &Network, dial: Dial) -> Result<Client> {
        // A shared client's sockets outlast their origin's charge, so there must be descriptors to spare.
        if self.places_to_share == 0 || (network.idle_sockets as u64) < MOST_IDLE_SOCKETS {
            return build(network, &self.resolver, dial, None);
        }
        self.places_to_share -= 1;
        self.shared(network, dial)
    }

    fn shared(&mut self, network: &Network, dial: Dial) -> Result<Client> {
        Ok(match self.shared.entry(dial) {
            Entry::Occupied(client) => client.get().clone(),
            Entry::Vacant(place) => place.insert(build(network, &self.resolver, dial, Some(KEPT))?).clone(),
        })
    }

    pub fn has_pool(&self, url: &Url, proxy: Option<u32>) -> bool {
        self.pools.contains_key(&pool_key(url, proxy))
    }

    /// Gives up an origin's connections. Its next request makes a new one, in a client of its own.
    pub fn close(&mut self, url: &Url, proxy: Option<u32>) {
        self.places_to_share = 0;
        self.sockets -= self.pools.remove(&pool_key(url, proxy)).map_or(0, |pool| pool.sockets);
    }

    pub fn close_unused(&mut self, now: Time, network: &Network) {
        let kept = if self.sockets < network.idle_sockets { KEPT } else { KEPT_IF_SHORT };
        let unused = self.pools.extract_if(|_, pool| now - pool.used_at > kept && Arc::strong_count(&pool.client) == 1);
        self.sockets -= unused.map(|(_, pool)| pool.sockets).sum::<usize>();
    }
}

/// Two origins with one key would merely share a client.
fn pool_key(url: &Url, proxy: Option<u32>) -> u64 {
    xxh3_64_with_seed(url[..Position::BeforePath].as_bytes(), proxy.map_or(u64::MAX, u64::from))
}

fn build(network: &Network, resolver: &Resolver, dial: Dial, idle_timeout: Option<Duration>) -> Result<Client> {
    let builder = Client::builder()
        .tls_backend_preconfigured(network.tls.clone())
        .dns_resolver(resolver.within(dial.connect_timeout))
        .connect_timeout(dial.connect_timeout)
        .redirect(redirect::Policy::none())
        // Without the zero, each request is still copied for a retry.
        .retry(retry::never().max_retries_per_request(0))
        .pool_max_idle_per_host(dial.idle_per_origin as usize)
        .pool_idle_timeout(idle_timeout)
        // Keep-alive packets hold a NAT's mapping. The timeouts find dead peers, so the rest would be wasted calls.
        .tcp_keepalive_interval(None)
        .tcp_keepalive_retries(None)
        .http1_title_case_headers()
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .http1_allow_spaces_after_header_name_in_responses(true)
        .http1_ignore_invalid_headers_in_responses(true)
        .http1_max_headers(MOST_HEADERS)
        .http2_max_header_list_size(MOST_HEADER_BYTES);
    Ok(network.proxies.route(system::without_user_timeout(builder), dial.proxy)?.build()?)
}
