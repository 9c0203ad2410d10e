//! Simulated sites: how each limits its load, what else is wrong with it, and how fast it could be fetched at best.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::world::*;
use crate::policy::class::Class;
use crate::policy::doubt::{Data, Fingerprint, Format, Look};
use crate::policy::failure::Blame;

/// The default of `--per-domain`.
pub fn per_domain() -> f64 {
    rules().per_domain.into()
}

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    None,
    Bucket {
        rate: f64,
        burst: f64,
    },
    FixedWindow {
        requests: f64,
        seconds: f64,
    },
    SlidingWindow {
        requests: f64,
        seconds: f64,
    },
    /// A sliding window that refuses everything for `ban` seconds once it is exceeded.
    Ban {
        requests: f64,
        seconds: f64,
        ban: f64,
    },
    Concurrency(usize),
    /// Workers with a queue. A request times out after `patience` latencies, but is still worked on.
    Overload {
        workers: usize,
        patience: f64,
    },
    /// Transfers share one link, and time out after `patience` times what one alone would take.
    SlowLink {
        patience: f64,
    },
}

impl Limit {
    /// The requests a second that it allows in the long run, if it limits the rate.
    pub fn rate(self) -> Option<f64> {
        match self {
            Self::Bucket { rate, .. } => Some(rate),
            Self::FixedWindow { requests, seconds }
            | Self::SlidingWindow { requests, seconds }
            | Self::Ban { requests, seconds, .. } => Some(requests / seconds),
            _ => None,
        }
    }
}

/// The template of [`Refusal::BlockPage`].
pub const BLOCK_PAGE: u32 = 9;

pub fn look(template: u32, body: u32, len: u32) -> Look {
    Look {
        fingerprint: Fingerprint::new(template, body, len),
        format: Format::Html,
        data: Data::Fields,
        ..Look::default()
    }
}

/// How a site refuses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Status(u16),
    /// A 429 that asks for the wait that is needed, in whole seconds.
    RetryAfter,
    /// A 429 that asks for this many seconds, or for more if that is needed.
    LongRetryAfter(f64),
    /// Status 200, with a page that has no data.
    BlockPage,
    Disconnect,
    /// No reply. Where the limit is on the rate, the request hangs until the client gives up.
    Timeout,
}

/// Failures that have nothing to do with load.
#[derive(Clone, Debug)]
pub enum Flaw {
    None,
    /// No page fails more than three times, so that the backoff of one unlucky URL does not decide the run's time.
    Random {
        share: f64,
        status: u16,
    },
    Broken {
        share: f64,
        status: u16,
    },
    BrokenBlock {
        pages: Range<u64>,
        status: u16,
    },
    ColdCache,
    /// These pages really have no data. If they are `alike`, they all have one body.
    Blank {
        share: f64,
        alike: bool,
    },
    /// Everything fails with 503 during these seconds.
    Outage(Range<f64>),
}

#[derive(Clone, Debug)]
pub struct Site {
    pub pages: u64,
    pub latency: f64,
    /// Each page takes the latency times a random factor of 1 ± this.
    pub spread: f64,
    pub limit: Limit,
    pub refusal: Refusal,
    pub flaw: Flaw,
    /// Chooses which pages are the broken ones.
    pub salt: u64,
    /// A request and its reply each take up to this many latencies on their way, as on a busy machine or network.
    pub lag: f64,
    /// Each page names the next.
    pub is_chain: bool,
}

impl Site {
    pub fn new(pages: u64, latency: f64, limit: Limit, refusal: Refusal) -> Self {
        Self { pages, latency, spread: 0.05, limit, refusal, flaw: Flaw::None, salt: 0, lag: 0.0, is_chain: false }
    }

    /// The status that this page always gives, if it is broken.
    pub fn broken_status(&self, page: u64) -> Option<u16> {
        match self.flaw {
            Flaw::Broken { share, status } => self.is_among(page, share).then_some(status),
            Flaw::BrokenBlock { ref pages, status } => pages.contains(&page).then_some(status),
            _ => None,
        }
    }

    /// Whether the page is one of a scattered `share` of all pages.
    fn is_among(&self, page: u64, share: f64) -> bool {
        let mixed = (page ^ self.salt).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        (((mixed.wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) % 1000) as f64) < share * 1000.0
    }

    pub fn has_data(&self, page: u64) -> bool {
        self.success(Some(page)).look.is_some_and(|look| look.data == Data::Fields)
    }

    /// The reply that a page gives when all is well. A control is a page with data.
    fn success(&self, page: Option<u64>) -> Reply {
        let body = page.map_or(1, |page| page as u32 + 1000);
        Reply::looking(match (&self.flaw, page) {
            (&Flaw::Blank { share, alike }, Some(page)) if self.is_among(page, share) => {
                Look { data: Data::Blank, ..if alike { look(2, 2, 900) } else { look(1, body, 4900) } }
            }
            _ => look(1, body, 5000),
        })
    }

    pub fn good_pages(&self) -> usize {
        (0..self.pages).filter(|&page| self.broken_status(page).is_none()).count()
    }

    /// The least time in which a client that knew the limit could fetch every good page.
    pub fn best_seconds(&self) -> f64 {
        let attempts_per_page = match self.flaw {
            Flaw::Random { share, .. } => (0..4).map(|failures| share.powi(failures)).sum(),
            Flaw::ColdCache => 2.0,
            _ => 1.0,
        };
        let requests = self.pages as f64 * attempts_per_page;
        let limited = match self.limit {
            Limit::None => 0.0,
            Limit::Bucket { rate, burst } => (requests - burst) / rate,
            Limit::FixedWindow { requests: each, seconds }
            | Limit::SlidingWindow { requests: each, seconds }
            | Limit::Ban { requests: each, seconds, .. } => ((requests / each).ceil() - 1.0) * seconds,
            Limit::Concurrency(workers) | Limit::Overload { workers, .. } => {
                requests * self.latency * (1.0 + self.lag) / workers as f64
            }
            Limit::SlowLink { .. } => requests * self.latency,
        };
        let closed = if let Flaw::Outage(seconds) = &self.flaw { seconds.end - seconds.start } else { 0.0 };
        let at_a_time = if self.is_chain { 1.0 } else { per_domain() };
        limited.max(requests * self.latency / at_a_time) + closed
    }

    /// Starts the site, and returns how it answers each request, and whether its limit refused it.
    pub fn start(&self) -> impl FnMut(Hit, &mut SmallRng) -> (Reply, bool) {
        let mut answer = self.start_without_lag();
        let mut last_arrival = 0.0f64;
        move |hit, rng| {
            if self.lag == 0.0 {
                return answer(hit, rng);
            }
            let [there, back] = [(); 2].map(|()| self.latency * self.lag * rng.random::<f64>().powi(2));
            last_arrival = last_arrival.max(hit.at + there);
            let (reply, was_refused) = answer(Hit { at: last_arrival, ..hit }, rng);
            (reply.after(last_arrival - hit.at + reply.latency + back), was_refused)
        }
    }

    fn start_without_lag(&self) -> impl FnMut(Hit, &mut SmallRng) -> (Reply, bool) {
        let mut load = Load::default();
        let mut attempts = HashMap::new();
        move |hit, rng| {
            let cost = self.latency * (1.0 + self.spread * rng.random_range(-1.0..1.0));
            // Requests reach a site a little unevenly.
            let at = hit.at + rng.random_range(0.0..self.latency / 40.0);
            if matches!(&self.flaw, Flaw::Outage(seconds) if seconds.contains(&at)) {
                return (Reply::status(503).after(cost), true);
            }
            let took = match load.admit(self.limit, at, cost, self.latency) {
                Ok(took) => took + at - hit.at,
                Err(_) if self.refusal == Refusal::Timeout && self.limit.rate().is_some() => {
                    return (Reply::hang(), true);
                }
                Err((took, wait)) => return (self.refuse(wait).after(took + at - hit.at), true),
            };
            let Some(page) = hit.page else {
                let status = match self.flaw {
                    Flaw::Random { share, status } if chance(rng, share) => status,
                    _ => 200,
                };
                return (if status == 200 { self.success(hit.page) } else { Reply::status(status) }.after(took), false);
            };
            let attempt: &mut u32 = attempts.entry((hit.site, page)).or_default();
            *attempt += 1;
            let status = match self.flaw {
                Flaw::Random { share, status } if *attempt <= 3 && chance(rng, share) => status,
                Flaw::ColdCache if *attempt == 1 => 503,
                _ => self.broken_status(page).unwrap_or(200),
            };
            (if status == 200 { self.success(hit.page) } else { Reply::status(status) }.after(took), false)
        }
    }

    pub fn refuse(&self, wait: f64) -> Reply {
        match self.refusal {
            Refusal::Status(status) => Reply::status(status),
            Refusal::RetryAfter => Reply::status(429).wait(wait.ceil().max(1.0)),
            Refusal::LongRetryAfter(least) => Reply::status(429).wait(wait.ceil().max(least)),
            Refusal::BlockPage => {
                Reply::looking(Look { data: Data::Blank, is_short: true, ..look(BLOCK_PAGE, 7, 300) })
            }
            Refusal::Disconnect => Reply::silence(Class::Network, Blame::Dropped),
            Refusal::Timeout => Reply::silence(Class::Timeout, Blame::Site),
        }
    }
}

/// The state of a site's limiter.
#[derive(Default)]
struct Load {
    last: f64,
    used: f64,
    /// When the requests in a window began, or when those in progress end.
    times: VecDeque<f64>,
    banned_until: f64,
}

impl Load {
    /// How long the request takes. If it is refused, also how much too early it came.
    fn admit(&mut self, limit: Limit, at: f64, cost: f64, latency: f64) -> Result<f64, (f64, f64)> {
        let now = at.max(self.last);
        let last = self.last;
        self.last = now;
        let refuse = |wait: f64| Err((latency / 2.0, wait));
        match limit {
            Limit::None => {}
            Limit::Bucket { rate, burst } => {
                self.used = (self.used - (now - last) * rate).max(0.0);
                if self.used + 1.0 > burst {
                    return refuse((self.used + 1.0 - burst) / rate);
                }
                self.used += 1.0;
            }
            Limit::FixedWindow { requests, seconds } => {
                let window = (now / seconds).floor();
                self.used = if window > (last / seconds).floor() { 1.0 } else { self.used + 1.0 };
                if self.used > requests {
                    return refuse((window + 1.0) * seconds - now);
                }
            }
            Limit::SlidingWindow { requests, seconds } | Limit::Ban { requests, seconds, .. } => {
                while self.times.pop_front_if(|began| *began <= now - seconds).is_some() {}
                if self.times.len() as f64 >= requests && now >= self.banned_until {
                    let Limit::Ban { ban, .. } = limit else { return refuse(self.times[0] + seconds - now) };
                    self.banned_until = now + ban;
                }
                if now < self.banned_until {
                    return refuse(self.banned_until - now);
                }
                self.times.push_back(now);
            }
            Limit::Concurrency(most) => {
                self.times.retain(|&end| end > now);
                if self.times.len() >= most {
                    return Err((latency / 10.0, 0.0));
                }
                self.times.push_back(at + cost);
            }
            Limit::Overload { workers, patience } => {
                self.times.resize(workers, 0.0);
                let free_at = self.times.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
                *free_at = free_at.max(at) + cost;
                let took = *free_at - at;
                return if took > patience * latency { Err((patience * latency, 0.0)) } else { Ok(took) };
            }
            Limit::SlowLink { patience } => {
                self.times.retain(|&end| end > now);
                let took = cost * (self.times.len() + 1) as f64;
                self.times.push_back(at + took.min(patience * latency));
                return if took > patience * latency { Err((patience * latency, 0.0)) } else { Ok(took) };
            }
        }
        Ok(cost)
    }
}
