//! The former notices, kept until their callers have moved.

use std::time::Duration;

use super::{Scheduler, notice};
use crate::policy::breaker::Circuit;
use crate::policy::{DomainId, Time};

#[derive(Clone, Copy, Debug)]
pub enum Notice {
    Hold { domain: DomainId, until: Time },
    Pace { domain: DomainId, rate: Option<f64> },
    Circuit { domain: DomainId, circuit: Circuit },
    Network { up: bool },
    ProxyPaused { proxy: u32, length: Duration },
}

impl Scheduler {
    pub fn next_notice(&mut self) -> Option<Notice> {
        Some(match self.pop_notice()? {
            notice::Notice::Hold { domain, until } => Notice::Hold { domain, until },
            notice::Notice::Limit { domain, limit } => Notice::Pace { domain, rate: limit.rate },
            notice::Notice::CrawlDelay { .. } => return self.next_notice(),
            notice::Notice::Circuit { domain, circuit } => Notice::Circuit { domain, circuit },
            notice::Notice::Network { up } => Notice::Network { up },
            notice::Notice::ProxyPaused { proxy, length } => Notice::ProxyPaused { proxy, length },
        })
    }
}
