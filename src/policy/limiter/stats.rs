//! What is known about each kind of failure on one domain.

use super::detector::{Alarm, Detector, Suspicion};
use super::reply::{Context, FailureKind, Reply};
use crate::policy::class::Class;

pub struct KindStats {
    pub kind: FailureKind,
    /// Retries have a detector of their own, because they fail more often than first attempts where pages are broken.
    pub first_attempts: Detector,
    pub retries: Detector,
    /// Slowing down or waiting has been seen to stop these failures.
    pub is_load_related: bool,
    /// They come with announced waits that slowing down does not prevent.
    pub waits_at_random: bool,
}

impl KindStats {
    pub fn new(kind: FailureKind) -> Self {
        Self {
            kind,
            first_attempts: Detector::default(),
            retries: Detector::default(),
            is_load_related: false,
            waits_at_random: false,
        }
    }

    pub fn detector(&mut self, of_retries: bool) -> &mut Detector {
        if of_retries { &mut self.retries } else { &mut self.first_attempts }
    }

    /// Whether a failure of this kind is, for now, best explained by noise or by broken pages.
    pub fn is_explained(&self) -> bool {
        self.first_attempts.is_blind() || self.first_attempts.is_noisy() && self.first_attempts.is_calm()
    }

    /// Weighs any reply. `is_safe` says that the speed is one that the site has been seen to sustain.
    pub fn observe(&mut self, reply: &Reply, is_safe: bool, context: &Context) -> Option<Alarm> {
        // A chain waits out each failure, so its refusals never come close together. Its second one raises the alarm.
        let holds_up_chain = context.is_chain && context.retries_succeed && self.kind.class != Class::Timeout;
        let suspicion = match self.is_load_related {
            _ if reply.announced_wait && !self.waits_at_random => Suspicion::High,
            _ if reply.is_retry => Suspicion::Low,
            true if is_safe => Suspicion::Medium,
            true => Suspicion::High,
            false if holds_up_chain && self.kind.says_too_many() => Suspicion::Certain,
            false if holds_up_chain => Suspicion::High,
            false if self.kind.says_too_many() && !context.is_contended => Suspicion::Medium,
            false => Suspicion::Low,
        };
        let failed = reply.failure == Some(self.kind);
        self.detector(reply.is_retry).observe(reply.sent, failed, suspicion)
    }
}
