//! The names of the domains, and what the run remembers about each. The scheduler knows them only by number.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::failure_reason::FailureReason;
use crate::job::Target;
use crate::policy::DomainId;
use crate::policy::class::Class;

/// Beyond this many probe targets, those of finished domains are dropped, the oldest first.
const KEPT_PROBE_TARGETS: usize = 10_000;

#[derive(Default)]
pub struct Domains {
    ids: HashMap<Arc<str>, DomainId>,
    domains: Vec<Domain>,
    /// The domains that have a probe target, the oldest first.
    with_probe_target: VecDeque<DomainId>,
}

struct Domain {
    name: Arc<str>,
    /// The last request that succeeded and may be repeated as a probe.
    probe_target: Option<Box<Target>>,
    /// The message of its last failure, for the dead letters of URLs that were never sent.
    last_error: Option<Box<str>>,
}

impl Domains {
    /// `add` creates a new domain in the scheduler, and returns its id.
    pub fn id(&mut self, name: &str, add: impl FnOnce() -> DomainId) -> DomainId {
        if let Some(id) = self.ids.get(name) {
            return *id;
        }
        let id = add();
        let name = Arc::<str>::from(name);
        self.ids.insert(name.clone(), id);
        self.domains.push(Domain { name, probe_target: None, last_error: None });
        id
    }

    pub fn name(&self, id: DomainId) -> &str {
        &self.domains[id.index()].name
    }

    /// Every id, in rising order.
    pub fn ids(&self) -> impl Iterator<Item = DomainId> + use<> {
        (0..self.domains.len() as u32).map(DomainId)
    }

    pub fn probe_target(&self, id: DomainId) -> Option<&Target> {
        self.domains[id.index()].probe_target.as_deref()
    }

    /// `release` is asked whether the scheduler can do without another domain's target.
    pub fn set_probe_target(&mut self, id: DomainId, target: Target, mut release: impl FnMut(DomainId) -> bool) {
        if let Some(old) = &mut self.domains[id.index()].probe_target {
            **old = target;
            return;
        }
        self.domains[id.index()].probe_target = Some(Box::new(target));
        self.with_probe_target.push_back(id);
        // Two are checked for each that is added, so that the number falls again after a time of many busy domains.
        for _ in 0..self.with_probe_target.len().saturating_sub(KEPT_PROBE_TARGETS).min(2) {
            match self.with_probe_target.pop_front() {
                Some(oldest) if release(oldest) => self.domains[oldest.index()].probe_target = None,
                busy => self.with_probe_target.extend(busy),
            }
        }
    }

    pub fn set_last_error(&mut self, id: DomainId, message: &str) {
        self.domains[id.index()].last_error = Some(message.into());
    }

    /// Why a job is given up along with its domain: its `own` last failure if that has `class`, or else the domain's.
    pub fn failure_behind(&self, id: DomainId, own: Option<Box<FailureReason>>, class: Class) -> FailureReason {
        match own {
            Some(own) if own.class == class => *own,
            own => {
                let message = self.domains[id.index()].last_error.as_deref().unwrap_or("it was not sent");
                FailureReason::new(class, own.and_then(|own| own.status), message)
            }
        }
    }
}
