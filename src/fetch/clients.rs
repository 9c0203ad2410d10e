//! HTTP clients, and the bound on their idle sockets.
//!
//! A client's pool has no total cap, so each origin gets a client of its own while the budget lasts, and is charged
//! for the most requests it has had in flight. Dropping the client closes its sockets. Beyond the budget, requests use
//! a client that keeps no connection.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{Client, redirect, retry};
use url::{Position, Url};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::dns::{self, Resolver};
use super::manners::{Manners, Network};
use crate::policy::Time;
use crate::system;

/// Descriptors for our own files, the runtime and the resolver.
const RESERVED_DESCRIPTORS: u64 = 48;
/// Each idle socket also holds buffers.
const MOST_IDLE_SOCKETS: u64 = 4096;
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

pub struct Clients {
    resolver: Resolver,
    pools: HashMap<u64, Pool>,
    unpooled: HashMap<(Option<u32>, Duration), Arc<Client>>,
    sockets: usize,
}

impl Clients {
    pub fn new() -> Self {
        let resolver = Resolver::new(dns::system, dns::LOOKUPS_AT_ONCE);
        Self { resolver, pools: HashMap::new(), unpooled: HashMap::new(), sockets: 0 }
    }

    /// A client for one request, to be held until it ends. Its connection is kept, if the budget allows.
    pub fn pooled(
        &mut self,
        now: Time,
        network: &Network,
        manners: &Manners,
        url: &Url,
        proxy: Option<u32>,
    ) -> Result<Arc<Client>> {
        let has_room = self.sockets < network.idle_sockets;
        let pool = match self.pools.entry(pool_key(url, proxy)) {
            Entry::Occupied(pool) => pool.into_mut(),
            Entry::Vacant(place) if has_room => {
                let client = build(network, &self.resolver, manners, proxy, manners.per_domain as usize)?;
                place.insert(Pool { client, sockets: 0, used_at: now })
            }
            Entry::Vacant(_) => return self.single_use(network, manners, proxy),
        };
        if Arc::strong_count(&pool.client) > pool.sockets {
            if !has_room {
                return self.single_use(network, manners, proxy);
            }
            pool.sockets += 1;
            self.sockets += 1;
        }
        pool.used_at = now;
        Ok(pool.client.clone())
    }

    /// A client that makes a fresh connection for each request.
    pub fn single_use(&mut self, network: &Network, manners: &Manners, proxy: Option<u32>) -> Result<Arc<Client>> {
        Ok(match self.unpooled.entry((proxy, manners.connect_timeout)) {
            Entry::Occupied(client) => client.get().clone(),
            Entry::Vacant(place) => place.insert(build(network, &self.resolver, manners, proxy, 0)?).clone(),
        })
    }

    pub fn has_pool(&self, url: &Url, proxy: Option<u32>) -> bool {
        self.pools.contains_key(&pool_key(url, proxy))
    }

    /// Closes an origin's connections, once its requests in flight have ended.
    pub fn close(&mut self, url: &Url, proxy: Option<u32>) {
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

fn build(
    network: &Network,
    resolver: &Resolver,
    manners: &Manners,
    proxy: Option<u32>,
    idle: usize,
) -> Result<Arc<Client>> {
    let builder = Client::builder()
        .tls_backend_preconfigured(network.tls.clone())
        .dns_resolver(resolver.within(manners.connect_timeout))
        .connect_timeout(manners.connect_timeout)
        .redirect(redirect::Policy::none())
        // Without the zero, each request is still copied for a retry.
        .retry(retry::never().max_retries_per_request(0))
        .pool_max_idle_per_host(idle)
        .pool_idle_timeout(None)
        // Keep-alive packets hold a NAT's mapping. The timeouts find dead peers, so the rest would be wasted calls.
        .tcp_keepalive_interval(None)
        .tcp_keepalive_retries(None)
        .http1_title_case_headers()
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .http1_allow_spaces_after_header_name_in_responses(true)
        .http1_ignore_invalid_headers_in_responses(true)
        .http1_max_headers(MOST_HEADERS)
        .http2_max_header_list_size(MOST_HEADER_BYTES);
    Ok(Arc::new(network.proxies.route(system::without_user_timeout(builder), proxy)?.build()?))
}
