//! What passes between the scheduler and its caller: ids and verdicts, never URLs or bodies.

use std::time::Duration;

use crate::policy::class::{Allowance, Class};
pub use crate::policy::failure::{Blame, Failure};
use crate::policy::outage::Outage;
use crate::policy::spacing::Spacing;
use crate::policy::{DomainId, Time};

/// The caller's name for a job. The ids that are pushed to one domain must rise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// A job, with what the policy remembers of it once it has been tried.
pub struct Entry {
    pub job: JobId,
    pub(super) standing: Option<Box<Standing>>,
}

impl Entry {
    pub(super) fn new(job: JobId) -> Self {
        Self { job, standing: None }
    }

    pub(super) fn standing(&mut self) -> &mut Standing {
        self.standing.get_or_insert_default()
    }

    pub(super) fn has(&self, holds: impl FnOnce(&Standing) -> bool) -> bool {
        self.standing.as_deref().is_some_and(holds)
    }

    pub(super) fn is_errand(&self) -> bool {
        self.has(|standing| standing.errand.is_some())
    }
}

#[derive(Default)]
pub(super) struct Standing {
    /// Failures that were charged to it, by [`Allowance`].
    pub failures: [u32; Allowance::COUNT],
    /// Those of them that may yet be refunded.
    pub unanswered: Vec<Unanswered>,
    pub previous_wait: Option<Duration>,
    /// How many pages its present domain had served when the job first failed there.
    pub failed_after: Option<u64>,
    /// It was dropped before any reply, and this is its one free resend.
    pub resent: bool,
    pub tried_proxies: Vec<u32>,
    pub free_retries: u32,
    pub proxy_faults: u32,
    pub last_proxy_fault: Option<Time>,
    pub next_agent: Option<u32>,
    pub errand: Option<Errand>,
}

impl Standing {
    pub fn note_proxy(&mut self, proxy: u32) {
        if !self.tried_proxies.contains(&proxy) {
            self.tried_proxies.push(proxy);
        }
    }

    /// Gives back the retries that our own outages cost, and says whether there were any.
    pub fn refund(&mut self, outage: &Outage) -> bool {
        let before = self.unanswered.len();
        for ours in self.unanswered.extract_if(.., |attempt| outage.excuses(attempt.sent_at, attempt.failed_at)) {
            self.failures[ours.charged_to as usize] -= 1;
        }
        self.unanswered.len() < before
    }
}

/// An attempt that got no reply.
pub(super) struct Unanswered {
    pub charged_to: Allowance,
    pub sent_at: Time,
    pub failed_at: Time,
}

/// A request that a domain's pages wait for, such as that for robots.txt.
#[derive(Clone, Copy)]
pub(super) struct Errand {
    pub home: DomainId,
    pub since: Time,
}

/// Leave to make one request. Handing it back settles it, so that happens exactly once.
pub struct Permit {
    pub domain: DomainId,
    pub proxy: Option<u32>,
    pub agent: u32,
    pub fresh_connection: bool,
    /// Report the headers even if they announce nothing: they are the first, or may end a quota.
    pub wants_headers: bool,
    /// Its domain has nothing else waiting, and a crowd of others has.
    pub is_last_for_long: bool,
    pub sent_at: Time,
    pub(super) role: Role,
    /// `None` asks for a page that the domain has already served, to be fetched and not recorded.
    pub(super) entry: Option<Entry>,
    pub(super) spacing_before: Spacing,
    /// When its body had arrived, if that was reported before the outcome.
    pub(super) body_at: Option<Time>,
    pub(super) repeatable: bool,
}

impl Permit {
    pub fn job(&self) -> Option<JobId> {
        self.entry.as_ref().map(|entry| entry.job)
    }

    /// Renames the job. Its retries, its redirects and [`Action::GiveUp`] then carry the new id.
    pub fn set_job(&mut self, job: JobId) {
        if let Some(entry) = &mut self.entry {
            entry.job = job;
        }
    }

    /// Says that this request must not be repeated as a probe if it succeeds, as a POST or a download must not.
    pub fn forbid_repeat(&mut self) {
        self.repeatable = false;
    }

    pub fn is_probe(&self) -> bool {
        self.role != Role::Ordinary
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Ordinary,
    /// Tests an open circuit.
    Probe,
    /// Tests our own network.
    Witness,
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Page,
    Redirect(DomainId),
    Failed(Failure),
    /// It was called back while nothing was arriving, to free its worker.
    Cancelled,
}

/// What became of a settled attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settled {
    /// False for an attempt that was nobody's fault, or a proxy's.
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
    /// Call back this domain's requests on which nothing is arriving: others need the workers.
    Cancel(DomainId),
    Stop(Halt),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// Its last failure is final.
    Exhausted,
    /// The domain stayed down, last failing in this way.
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

/// Why nothing is being sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay {
    Announced,
    Circuit {
        give_up_at: Time,
    },
    Rate,
    /// `Crawl-delay`.
    Robots,
    Pace,
    Backoff,
    Budget,
    Proxies,
    Offline,
}
