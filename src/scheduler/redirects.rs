//! Keeps a fast domain's redirects from running far ahead of a slower domain that they lead to.
//!
//! A source is held back only when nearly all of its requests lead to domains that are far behind. So one slow or dead
//! target does not hold up a link shortener that leads to many.

use std::collections::HashMap;

use super::domain::Subqueue;
use super::domain_table::DomainTable;
use crate::policy::{DomainId, Time};

/// A domain is far behind when this many redirect hops are waiting for it.
const FAR_BEHIND: u64 = 256;
/// A source whose requests have also led elsewhere is held back after this many in a row to domains that are behind.
const IN_A_ROW: u8 = 32;

#[derive(Default)]
pub struct RedirectBacklog {
    /// For each source that has led to a domain that was far behind: how many more such redirects it may make.
    allowances: HashMap<DomainId, u8>,
    /// The sources that wait for each target to catch up.
    held_back: HashMap<DomainId, Vec<DomainId>>,
}

impl RedirectBacklog {
    /// Notes that a request to `source` succeeded, and where it redirects to if it does.
    pub fn on_success(&mut self, now: Time, domains: &mut DomainTable, source: DomainId, target: Option<DomainId>) {
        let target = target.filter(|&target| target != source && is_far_behind(domains, target));
        let Some(target) = target else {
            if !self.allowances.is_empty()
                && let Some(allowance) = self.allowances.get_mut(&source)
            {
                *allowance = IN_A_ROW;
                domains[source].holds_mut().set_backlog(now, false);
            }
            return;
        };
        let allowance = self.allowances.entry(source).or_insert(IN_A_ROW / 4);
        *allowance = allowance.saturating_sub(1);
        if *allowance == 0 && domains[source].holds().next_sample_at().is_none() {
            domains[source].holds_mut().set_backlog(now, true);
            self.held_back.entry(target).or_default().push(source);
        }
    }

    /// Lets one source go on that was waiting for `target`, if that has caught up. The caller must review the source.
    pub fn release_one(&mut self, now: Time, domains: &mut DomainTable, target: DomainId) -> Option<DomainId> {
        if self.held_back.is_empty() || is_far_behind(domains, target) {
            return None;
        }
        let sources = self.held_back.get_mut(&target)?;
        let source = sources.pop()?;
        if sources.is_empty() {
            self.held_back.remove(&target);
        }
        domains[source].holds_mut().set_backlog(now, false);
        Some(source)
    }
}

fn is_far_behind(domains: &DomainTable, id: DomainId) -> bool {
    domains[id].queue.len_of(Subqueue::Immediate) >= FAR_BEHIND
}
