//! What passes between the run loop and its workers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Error;
use reqwest::Client;

use crate::fetch::FetchError;
use crate::fetch::robots::Robots;
use crate::fetch::target::Target;
use crate::job::{Job, JobKey};
use crate::policy::DomainId;
use crate::policy::class::Class;
use crate::policy::retry_after::Announced;
use crate::settings::Profile;

pub struct Order {
    /// Where the loop keeps the request's flight.
    pub slot: usize,
    pub domain: DomainId,
    pub client: Arc<Client>,
    pub target: Arc<Target>,
    pub profile: Arc<Profile>,
    pub purpose: Purpose,
    pub agent: u32,
    pub proxied: bool,
    pub wants_headers: bool,
}

pub enum Purpose {
    Page {
        job: Arc<Job>,
        key: JobKey,
        attempts: u32,
        elapsed: Duration,
        extraction: Arc<Profile>,
    },
    /// A page that was served before, fetched and not recorded.
    Probe,
    Robots,
}

pub enum Report {
    Heard(DomainId, Announced),
    Done { slot: usize, got: Yield },
}

/// What came of an order. The numbers are HTTP statuses.
pub enum Yield {
    Record {
        status: u16,
        bytes: Vec<u8>,
        body_len: usize,
        null_fields: Vec<String>,
    },
    /// What robots.txt asks of each of our User-Agents.
    Robots(u16, Vec<Robots>),
    Alive(u16),
    Redirect(u16, Arc<Target>),
    Failed(FetchError),
    Cancelled,
    CannotStore(Error),
}

impl Yield {
    pub fn class(&self) -> Option<Class> {
        match self {
            Self::Failed(fault) => Some(fault.failure.class),
            Self::Cancelled | Self::CannotStore(_) => Some(Class::Timeout),
            Self::Record { .. } | Self::Robots(..) | Self::Alive(_) | Self::Redirect(..) => None,
        }
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Record { status, .. } | Self::Robots(status, _) | Self::Alive(status) | Self::Redirect(status, _) => {
                Some(*status)
            }
            Self::Failed(fault) => fault.failure.status,
            Self::Cancelled | Self::CannotStore(_) => None,
        }
    }
}
