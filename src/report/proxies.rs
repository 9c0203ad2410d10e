//! Counts each proxy's failures, and finds the proxies that failed much more often than the rest.

use serde::Serialize;

use super::top::{TopCounts, Weighted, top_by};
use crate::policy::class::Class;

/// Fewer attempts than this say nothing about a proxy.
const MIN_ATTEMPTS: u64 = 5;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Usage {
    pub attempts: u64,
    /// Attempts that a site refused.
    pub forbidden: u64,
    /// Attempts on which the proxy itself failed.
    pub failed: u64,
}

/// What can be wrong with a proxy.
#[derive(Clone, Copy)]
pub enum ProxyFault {
    Banned,
    Dead,
}

impl ProxyFault {
    /// The class of the attempts that show it.
    pub fn class(self) -> Class {
        match self {
            Self::Banned => Class::Forbidden,
            Self::Dead => Class::Proxy,
        }
    }
}

impl Usage {
    fn share(&self, fault: ProxyFault) -> Share {
        let bad = match fault {
            ProxyFault::Banned => self.forbidden,
            ProxyFault::Dead => self.failed,
        };
        Share { bad, attempts: self.attempts }
    }

    fn add(&mut self, class: Option<Class>) {
        self.attempts += 1;
        self.forbidden += u64::from(class == Some(Class::Forbidden));
        self.failed += u64::from(class == Some(Class::Proxy));
    }
}

impl Weighted for Usage {
    fn weight(&self) -> u64 {
        self.attempts + 100 * (self.forbidden + self.failed)
    }
}

#[derive(Default)]
pub struct Proxies {
    pub each: TopCounts<Usage>,
    pub all: Usage,
}

/// How many attempts failed, and how many there were.
#[derive(Clone, Copy)]
pub struct Share {
    pub bad: u64,
    pub attempts: u64,
}

impl Share {
    fn fraction(self) -> f64 {
        self.bad as f64 / self.attempts as f64
    }
}

pub struct Outlier<'a> {
    pub name: &'a str,
    pub own: Share,
    pub others: Share,
}

impl Proxies {
    pub fn record(&mut self, proxy: &str, class: Option<Class>) {
        self.each.entry(proxy).add(class);
        self.all.add(class);
    }

    /// The proxies with far more than their share of `fault`. If a site refuses all of them equally, there are none.
    pub fn outliers(&self, fault: ProxyFault, limit: usize) -> Vec<Outlier<'_>> {
        let all = self.all.share(fault);
        let compared = self.each.iter().map(|(name, usage)| {
            let own = usage.share(fault);
            Outlier { name, own, others: Share { bad: all.bad - own.bad, attempts: all.attempts - own.attempts } }
        });
        let stands_out = |Outlier { own, others, .. }: &Outlier| {
            own.bad >= MIN_ATTEMPTS
                && own.bad * 3 >= own.attempts
                && (others.attempts < MIN_ATTEMPTS || own.fraction() >= 4.0 * others.fraction())
        };
        top_by(compared.filter(stands_out), limit, |outlier| outlier.own.bad)
    }
}
