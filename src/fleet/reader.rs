//! Reads the entries of leased streams, and turns them into events for the run loop.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::acks::Acks;
use super::leases::Leases;
use super::server::Server;
use super::{BATCH, Stream, entry};
use crate::job::{Job, JobKey, Meta};
use crate::key_set::KeySet;
use crate::policy::snapshot::DomainSnapshot;
use crate::source::filter::{JobFilter, Skip};
use crate::source::{QueuedJob, SourceEvent};
use crate::store::journal::SavedDomain;

const STREAMS_PER_READ: usize = 32;

#[derive(Deserialize)]
struct Page {
    /// Each entry's id and text.
    #[serde(default)]
    entries: Vec<(String, String)>,
    /// Only the first page of a stream has this.
    previous: Option<PreviousOwners>,
}

/// What a stream's earlier owners learned about its domains.
#[derive(Deserialize)]
struct PreviousOwners {
    had_owner: bool,
    /// Each domain's snapshot, after its age in milliseconds.
    snapshots: HashMap<String, (u64, String)>,
    #[serde(skip, default = "Instant::now")]
    read_at: Instant,
    #[serde(skip)]
    restored: HashSet<String>,
}

impl PreviousOwners {
    /// The snapshot to restore before a domain's first job. Even an empty one makes the scheduler leave a `--rate` gap.
    fn take_snapshot(&mut self, domain: &str) -> Option<DomainSnapshot> {
        if !self.had_owner || self.restored.contains(domain) {
            return None;
        }
        self.restored.insert(domain.into());
        let stored = self.snapshots.remove(domain).and_then(|(age, text)| {
            let snapshot = serde_json::from_str(&text).ok().filter(DomainSnapshot::is_valid)?;
            Some(snapshot.aged(Duration::from_millis(age) + self.read_at.elapsed()))
        });
        Some(stored.unwrap_or_default())
    }
}

pub struct Reader {
    /// It knows what the output had when this worker started.
    filter: JobFilter,
    /// The jobs that are known to be in the output. The server offers one again if it never got the acknowledgement.
    recorded: KeySet,
    /// Pages can lead to other jobs.
    discovers: bool,
    previous_owners: HashMap<Stream, PreviousOwners>,
}

impl Reader {
    pub fn new(filter: JobFilter, discovers: bool) -> Self {
        Self { filter, recorded: KeySet::default(), discovers, previous_owners: HashMap::new() }
    }

    pub fn mark_recorded(&mut self, key: JobKey) {
        self.recorded.insert(key);
    }

    /// Reads one batch into `events`. Jobs that need no request go to `acks` instead.
    pub fn read(
        &mut self,
        server: &mut Server,
        leases: &mut Leases,
        acks: &mut Acks,
        events: &mut VecDeque<SourceEvent>,
    ) -> Result<()> {
        let cursors = leases.next_to_read(STREAMS_PER_READ);
        let count = BATCH / cursors.len().max(1);
        let pages: HashMap<Stream, Page> =
            server.try_call(include_str!("lua/read.lua"), &json!({"cursors": cursors, "count": count}))?;
        for (stream, Page { entries, previous }) in pages {
            let has_more = entries.len() == count;
            leases.mark_read(stream, entries.last().map(|(id, _)| id.as_str()), has_more);
            self.previous_owners.extend(previous.map(|previous| (stream, previous)));
            for (id, text) in entries {
                let receipt = entry::receipt(stream, &id);
                let Some((queued, domain)) = entry::decode(stream, &text) else {
                    events.push_back(damaged(text, receipt));
                    continue;
                };
                // The discoveries of a page that was never acknowledged are lost, so it is fetched again for those.
                let is_recorded = self.is_recorded(&queued.job);
                if is_recorded && (!self.discovers || !queued.job.carried_rows().is_empty()) {
                    acks.add_receipt(receipt);
                    continue;
                }
                let snapshot = self.previous_owners.get_mut(&stream).and_then(|owners| owners.take_snapshot(&domain));
                events.extend(snapshot.map(|snapshot| SourceEvent::Domain(SavedDomain::new(domain.clone(), snapshot))));
                let job = QueuedJob { receipt: Some(receipt), is_recorded, ..queued };
                events.push_back(SourceEvent::Job { job, domain });
            }
        }
        Ok(())
    }

    fn is_recorded(&mut self, job: &Job) -> bool {
        let url_key = JobKey::of(&job.url, &Meta::new());
        if self.filter.check(job, url_key) == Err(Skip::Succeeded) {
            self.filter.counts().add(Skip::Succeeded, 1);
            self.mark_recorded(job.key_with_url(url_key));
        }
        self.recorded.contains(job.key_with_url(url_key))
    }
}

fn damaged(text: String, receipt: String) -> SourceEvent {
    let job = Job { url: text, source: format!("stream {receipt}"), ..Job::default() };
    SourceEvent::Invalid {
        job: QueuedJob { receipt: Some(receipt), ..job.into() },
        reason: "the queue's entry is damaged".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_aged_and_passed_on_once_and_a_damaged_one_is_empty() {
        let stored = |secs, pace| {
            let snapshot = DomainSnapshot { hold: Duration::from_secs(secs), pace: Some(pace), ..Default::default() };
            json!([40_000, serde_json::to_string(&snapshot).unwrap()])
        };
        let snapshots = json!({"a": stored(60, 2.0), "b": stored(60, 0.0), "c": stored(u64::MAX, 2.0)});
        let mut owners: PreviousOwners =
            serde_json::from_value(json!({"had_owner": true, "snapshots": snapshots})).unwrap();
        let restored = ["a", "a", "b", "c", "d"].map(|domain| {
            owners.take_snapshot(domain).map(|snapshot| (snapshot.hold.as_secs_f64().ceil(), snapshot.pace))
        });
        let empty = Some((0.0, None));
        assert_eq!(restored, [Some((20.0, Some(2.0))), None, empty, empty, empty]);
    }
}
