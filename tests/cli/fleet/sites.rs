//! Several sites that share one script and one log of requests.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::support::{Reply, Site};

#[derive(Clone, Debug)]
pub struct Hit {
    pub site: usize,
    pub path: String,
    pub at: Instant,
    /// The site's requests in flight, this one included.
    pub open: usize,
}

/// A reply with this status, after a pause.
pub fn reply(status: u16, delay_ms: u64) -> (Reply, Duration) {
    (Reply::status(status).body("hi"), Duration::from_millis(delay_ms))
}

pub fn retry_after(seconds: u64) -> (Reply, Duration) {
    (Reply::status(429).header("Retry-After", &seconds.to_string()), Duration::ZERO)
}

pub struct Sites {
    sites: Vec<Site>,
    hits: Arc<Mutex<Vec<Hit>>>,
}

impl Sites {
    pub fn start(count: usize, script: impl Fn(&Hit) -> (Reply, Duration) + Send + Sync + 'static) -> Self {
        let (script, hits) = (Arc::new(script), Arc::<Mutex<Vec<Hit>>>::default());
        let start = |site| {
            let (script, hits, open) = (script.clone(), hits.clone(), AtomicUsize::new(0));
            Site::new(move |hit| {
                let hit = Hit { site, path: hit.path.clone(), at: hit.at, open: open.fetch_add(1, SeqCst) + 1 };
                let (reply, delay) = script(&hit);
                hits.lock().unwrap().push(hit);
                std::thread::sleep(delay);
                open.fetch_sub(1, SeqCst);
                reply
            })
        };
        Self { sites: (0..count).map(start).collect(), hits }
    }

    pub fn url(&self, site: usize, page: impl std::fmt::Display) -> String {
        self.sites[site].url(&format!("/{page}"))
    }

    /// `pages` says how many each site has.
    pub fn urls(&self, pages: impl Fn(usize) -> usize) -> Vec<String> {
        (0..self.sites.len()).flat_map(|site| (0..pages(site)).map(move |page| self.url(site, page))).collect()
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.hits.lock().unwrap().clone()
    }
}
