//! What passes between the scheduler and its caller: ids and outcomes, never URLs or bodies.

use std::time::Duration;

use super::job::{Job, JobId};
use crate::policy::class::Class;
use crate::policy::doubt::Remedy;
use crate::policy::failure::Failure;
use crate::policy::limiter::Probe;
use crate::policy::spacing::Spacing;
use crate::policy::{DomainId, Time};

/// Permission to send one request. Returning it to the scheduler frees its slots, so that happens exactly once.
pub struct Permit {
    pub domain: DomainId,
    pub proxy: Option<u32>,
    /// Which of the domain's User-Agents to send.
    pub agent: u32,
    pub fresh_connection: bool,
    /// Report the headers even if they announce nothing, because they are the domain's first or may end a quota.
    pub wants_headers: bool,
    /// The domain has nothing else waiting and very many others have, so its connection is not worth keeping.
    pub is_last_for_long: bool,
    pub sent_at: Time,
    pub(super) role: Role,
    /// `None` asks for a page of the domain that has already succeeded, to be fetched and not recorded.
    pub(super) job: Option<Job>,
    /// The domain's spacing before this permit, to go back to if the permit is not used.
    pub(super) spacing_before: Spacing,
    /// When the body had arrived, if that was reported before the outcome.
    pub(super) body_at: Option<Time>,
    /// The domain's requests in flight when it was sent, itself included.
    pub(super) in_flight: u32,
    /// The pages that the domain had given by then, since it was last idle.
    pub(super) pages_before: u32,
    /// It was sent before the domain's first reply.
    pub(super) is_among_first: bool,
    pub(super) repeatable: bool,
    /// Its reply is known to be the site's real answer, so a retry would not help.
    pub(super) is_final: bool,
    /// Its request has ended as a success, and only its job's fate is open.
    pub(super) is_released: bool,
    /// The job's last failure was put down to load.
    pub(super) was_refused: bool,
}

impl Permit {
    pub fn job(&self) -> Option<JobId> {
        self.job.as_ref().map(|job| job.id)
    }

    /// Renames the job. Its retries, its redirects and [`Action::GiveUp`] then carry the new id.
    pub fn set_job(&mut self, id: JobId) {
        if let Some(job) = &mut self.job {
            job.id = id;
        }
    }

    /// Says that this request must not be repeated as a probe if it succeeds, as a POST or a download must not.
    pub fn forbid_repeat(&mut self) {
        self.repeatable = false;
    }

    /// Whether the request tests a circuit or the network, or repeats a page that has already succeeded.
    pub fn is_probe(&self) -> bool {
        self.job.is_none() || matches!(self.role, Role::CircuitProbe(_))
    }
}

/// Why a request is sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Ordinary,
    /// A retry that was paid for from the retry budget.
    PaidRetry,
    /// Finds out why the domain's requests are failing.
    LimitProbe(Probe),
    /// Tests an open circuit.
    CircuitProbe(Probe),
    /// Tests this machine's network.
    NetworkProbe,
}

impl Role {
    /// The kind of probe, if this one tests its domain.
    pub fn probe(self) -> Option<Probe> {
        match self {
            Self::LimitProbe(probe) | Self::CircuitProbe(probe) => Some(probe),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Page,
    Redirect(DomainId),
    Failed(Failure),
    /// The scheduler doubts the reply. The job is requested again on the domain `from`.
    Doubt {
        remedy: Remedy,
        from: DomainId,
    },
    /// The request was cancelled after [`Action::Cancel`].
    Cancelled,
}

/// What the scheduler made of an outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settled {
    /// False for an attempt that says nothing about the site, such as one on which the proxy failed.
    pub counted: bool,
    pub retry_in: Option<Duration>,
}

pub enum Action {
    Send(Permit),
    GiveUp {
        job: JobId,
        domain: DomainId,
        reason: Reason,
        not_before: Option<Time>,
    },
    /// Cancel this domain's requests on which nothing is arriving, because other domains need the slots.
    Cancel(DomainId),
    Stop(Halt),
}

/// Why a job is given up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// Its last failure is final.
    Exhausted,
    /// The domain stayed down, and its last failure had this class.
    CircuitOpen(Class),
    /// The domain asked for a wait beyond `--max-retry-after`.
    WaitTooLong,
}

/// Why the run cannot go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Halt {
    Offline,
    OutOfResources,
    ProxiesDead,
    ProxyLogin,
}

/// Why no more is being sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay {
    Announced,
    Circuit {
        give_up_at: Time,
    },
    /// `--concurrency`.
    Concurrency,
    /// `--per-domain`.
    PerDomain,
    /// `--rate`.
    Rate,
    /// `Crawl-delay`.
    Robots,
    /// The learned limit, or a pause between probes.
    Pace,
    Backoff,
    Budget,
    Proxies,
    Offline,
}
