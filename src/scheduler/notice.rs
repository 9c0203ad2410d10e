//! Changes in the scheduler's state that the user or the journal should hear about.

use std::time::Duration;

use crate::policy::breaker::Circuit;
use crate::policy::snapshot::ReportedLimit;
use crate::policy::{DomainId, Time};

#[derive(Clone, Copy, Debug)]
pub enum Notice {
    /// The domain announced a wait.
    Hold {
        domain: DomainId,
        until: Time,
    },
    /// The domain's learned limit has changed.
    Limit {
        domain: DomainId,
        limit: ReportedLimit,
    },
    CrawlDelay {
        domain: DomainId,
    },
    Circuit {
        domain: DomainId,
        circuit: Circuit,
    },
    /// This machine's network went down or came back.
    Network {
        up: bool,
    },
    /// A proxy failed, and is not used for this long.
    ProxyPaused {
        proxy: u32,
        length: Duration,
    },
}

impl Notice {
    /// The domain whose snapshot has changed, if any.
    pub fn domain(&self) -> Option<DomainId> {
        match *self {
            Self::Hold { domain, .. }
            | Self::Limit { domain, .. }
            | Self::CrawlDelay { domain, .. }
            | Self::Circuit { domain, .. } => Some(domain),
            Self::Network { .. } | Self::ProxyPaused { .. } => None,
        }
    }
}
