//! The clients of a run, and the bound on their idle sockets.
//!
//! A reqwest client cannot cap its idle sockets in total, so this module keeps a budget. Each origin gets its own
//! client, and counts for as many sockets as it has had requests in flight at once. Dropping the client closes them.
//! When the budget is used up, requests go through a client that keeps no connections. The first origins of a run share
//! one client instead, which is faster because it stays in the processor's cache.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use url::{Position, Url};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::client::{Client, ClientOptions};
use super::config::{Network, RequestConfig};
use crate::policy::Time;

/// Descriptors for our own files, the runtime and the resolver.
const RESERVED_DESCRIPTORS: u64 = 48;
/// Each idle socket also holds buffers.
const MAX_IDLE_SOCKETS: u64 = 4096;
const MAX_SHARING_ORIGINS: u32 = 256;
/// How long an unused client is kept, normally and when the socket budget is used up.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const IDLE_TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(3);

/// Raises the limit on open files as far as it goes, and returns how many idle sockets fit beside the requests.
pub fn idle_socket_budget(concurrency: u32) -> Result<usize> {
    let limit = rlimit::increase_nofile_limit(1 << 21).unwrap_or(u64::MAX);
    let requests = u64::from(concurrency);
    let fits = limit.saturating_sub(RESERVED_DESCRIPTORS);
    let needed = requests + RESERVED_DESCRIPTORS;
    let most = fits.max(1);
    ensure!(
        requests <= fits,
        "--concurrency {concurrency} needs {needed} open files, and the limit is {limit}: \
         raise it with `ulimit -n {needed}`, or use -c {most}",
    );
    // A pool may open a connection while another is being returned to it, and so hold more than it is counted for.
    Ok(((fits - requests) / 2).min(MAX_IDLE_SOCKETS) as usize)
}

struct Pool {
    /// Each request in flight holds a clone.
    client: Arc<Client>,
    sockets: usize,
    used_at: Time,
}

pub struct Clients {
    pools: HashMap<u64, Pool>,
    /// The clients that keep no connection, and those of the first origins.
    shared: HashMap<ClientOptions, Client>,
    /// How many more origins may share a client.
    sharing_origins_left: u32,
    sockets: usize,
}

impl Clients {
    pub fn new() -> Self {
        Self { pools: HashMap::new(), shared: HashMap::new(), sharing_origins_left: MAX_SHARING_ORIGINS, sockets: 0 }
    }

    /// A client for one request, to be held until it ends. Its connection is kept, if the budget allows.
    pub fn pooled(
        &mut self,
        now: Time,
        network: &Network,
        config: &RequestConfig,
        url: &Url,
        proxy: Option<u32>,
    ) -> Arc<Client> {
        let key = pool_key(url, proxy);
        let has_room = self.sockets < network.idle_sockets;
        let pool = match self.pools.get_mut(&key) {
            Some(pool) => pool,
            None if has_room => {
                let options = ClientOptions {
                    proxy,
                    connect_timeout: config.connect_timeout,
                    idle_per_origin: config.per_domain,
                };
                let client = Arc::new(self.for_new_origin(network, options));
                self.pools.entry(key).or_insert(Pool { client, sockets: 0, used_at: now })
            }
            None => return self.single_use(config, proxy),
        };
        if Arc::strong_count(&pool.client) > pool.sockets {
            if !has_room {
                return self.single_use(config, proxy);
            }
            pool.sockets += 1;
            self.sockets += 1;
        }
        pool.used_at = now;
        pool.client.clone()
    }

    /// A client that makes a fresh connection for each request.
    pub fn single_use(&mut self, config: &RequestConfig, proxy: Option<u32>) -> Arc<Client> {
        Arc::new(self.shared(ClientOptions { proxy, connect_timeout: config.connect_timeout, idle_per_origin: 0 }))
    }

    fn for_new_origin(&mut self, network: &Network, options: ClientOptions) -> Client {
        // A shared client keeps sockets after their origin has left the budget, so it needs descriptors to spare.
        if self.sharing_origins_left == 0 || (network.idle_sockets as u64) < MAX_IDLE_SOCKETS {
            return Client::new(options, None);
        }
        self.sharing_origins_left -= 1;
        self.shared(options)
    }

    fn shared(&mut self, options: ClientOptions) -> Client {
        self.shared.entry(options).or_insert_with(|| Client::new(options, Some(IDLE_TIMEOUT))).share()
    }

    pub fn has_pool(&self, url: &Url, proxy: Option<u32>) -> bool {
        self.pools.contains_key(&pool_key(url, proxy))
    }

    /// Closes an origin's connections. Its next request makes a new one, in a client of its own.
    pub fn close(&mut self, url: &Url, proxy: Option<u32>) {
        self.sharing_origins_left = 0;
        self.sockets -= self.pools.remove(&pool_key(url, proxy)).map_or(0, |pool| pool.sockets);
    }

    pub fn close_unused(&mut self, now: Time, network: &Network) {
        let timeout = if self.sockets < network.idle_sockets { IDLE_TIMEOUT } else { IDLE_TIMEOUT_WHEN_FULL };
        let unused =
            self.pools.extract_if(|_, pool| now - pool.used_at > timeout && Arc::strong_count(&pool.client) == 1);
        self.sockets -= unused.map(|(_, pool)| pool.sockets).sum::<usize>();
    }
}

/// A hash collision is harmless, because the two origins would only share a client.
fn pool_key(url: &Url, proxy: Option<u32>) -> u64 {
    xxh3_64_with_seed(url[..Position::BeforePath].as_bytes(), proxy.map_or(u64::MAX, u64::from))
}
