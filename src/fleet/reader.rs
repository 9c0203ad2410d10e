//! From the entries of leased streams to what the run loop is fed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::acks::Acks;
use super::leases::Leases;
use super::server::{Script, Server};
use super::{BATCH, Stream, entry};
use crate::input::{Feed, Item, SkipCounts};
use crate::job::{Job, JobKey, Meta};
use crate::key_set::KeySet;
use crate::scheduler::DomainSnapshot;
use crate::store::format::Format;

const STREAMS_AT_ONCE: usize = 32;
/// No scheduler stores a longer time, and one far longer would overflow a clock.
const LONGEST: Duration = Duration::from_secs(1 << 40);

#[derive(Deserialize)]
struct Page {
    /// Ids and texts.
    #[serde(default)]
    entries: Vec<(String, String)>,
    legacy: Option<Legacy>,
}

/// What a stream's earlier owners left.
#[derive(Deserialize)]
struct Legacy {
    had_owner: bool,
    /// Each domain's handover, after its age in milliseconds.
    handovers: HashMap<String, (u64, String)>,
    #[serde(skip, default = "Instant::now")]
    read_at: Instant,
    #[serde(skip)]
    passed_on: HashSet<String>,
}

impl Legacy {
    /// What to say before a domain's first job. Even an empty handover keeps `--rate`'s gap after the last owner.
    fn take_over(&mut self, domain: &str) -> Option<Feed> {
        if !self.had_owner || self.passed_on.contains(domain) {
            return None;
        }
        self.passed_on.insert(domain.into());
        let stored = self.handovers.remove(domain).and_then(|(age, text)| {
            let handover = serde_json::from_str(&text).ok().filter(is_sound)?;
            Some(handover.aged(Duration::from_millis(age) + self.read_at.elapsed()))
        });
        Some(Feed::TakeOver(domain.into(), stored.unwrap_or_default()))
    }
}

fn is_sound(handover: &DomainSnapshot) -> bool {
    let pause = handover.circuit.iter().flat_map(|(pause, _)| [pause.length, pause.probe_at, pause.give_up_at]);
    pause.chain([handover.hold]).all(|span| span < LONGEST)
        && handover.pace.is_none_or(|rate| rate.is_finite() && rate * LONGEST.as_secs_f64() > 1.0)
}

pub struct Reader {
    /// What the output had at the start, by its format's own keys.
    earlier: KeySet,
    format: Arc<dyn Format>,
    /// What it has gained since. A server that lost its last writes offers some of these again.
    recorded: KeySet,
    tally: Arc<SkipCounts>,
    legacies: HashMap<Stream, Legacy>,
}

impl Reader {
    pub fn new(earlier: KeySet, format: Arc<dyn Format>, tally: Arc<SkipCounts>) -> Self {
        Self { earlier, format, recorded: KeySet::default(), tally, legacies: HashMap::new() }
    }

    pub(super) fn recorded(&mut self, key: JobKey) {
        self.recorded.insert(key);
    }

    /// Reads one batch into `feeds`. Jobs that the output already has go to `acks` instead.
    pub(super) fn read(
        &mut self,
        server: &mut Server,
        leases: &mut Leases,
        acks: &mut Acks,
        feeds: &mut VecDeque<Feed>,
    ) -> Result<()> {
        let cursors = leases.next_to_read(STREAMS_AT_ONCE);
        let count = BATCH / cursors.len().max(1);
        let pages: HashMap<Stream, Page> =
            server.try_call(Script::Read, &json!({"cursors": cursors, "count": count}))?;
        for (stream, Page { entries, legacy }) in pages {
            let has_more = entries.len() == count;
            leases.was_read(stream, entries.last().map(|(id, _)| id.as_str()), has_more);
            if let Some(legacy) = legacy {
                self.legacies.insert(stream, legacy);
            }
            for (id, text) in entries {
                let receipt = entry::receipt(stream, &id);
                let Some((item, domain)) = entry::decode(stream, &text) else {
                    feeds.push_back(damaged(text, receipt));
                    continue;
                };
                if self.is_in_output(&item.job) {
                    acks.succeeded(receipt);
                    continue;
                }
                if let Some(legacy) = self.legacies.get_mut(&stream) {
                    feeds.extend(legacy.take_over(&domain));
                }
                feeds.push_back(Feed::Job { item: Item { receipt: Some(receipt), ..item }, domain });
            }
        }
        Ok(())
    }

    /// A job that is found in `earlier` moves to `recorded`, so that it is counted once however often it is offered.
    fn is_in_output(&mut self, job: &Job) -> bool {
        if self.earlier.is_empty() && self.recorded.is_empty() {
            return false;
        }
        let url_key = JobKey::of(&job.url, &Meta::new());
        let key = url_key.with_meta(&job.meta);
        if self.recorded.contains(key) {
            return true;
        }
        let was_earlier = self.earlier.take(self.format.key_of_job(url_key, &job.meta));
        if was_earlier {
            self.tally.succeeded_earlier.add(1);
            self.recorded(key);
        }
        was_earlier
    }
}

fn damaged(text: String, receipt: String) -> Feed {
    let job = Job { url: text, source: format!("stream {receipt}"), ..Job::default() };
    let item = Item { job, past: None, receipt: Some(receipt) };
    Feed::Invalid { item, why: "the queue's entry is damaged".into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handover_is_aged_and_passed_on_once_and_a_damaged_one_is_empty() {
        let stored = |secs, pace| {
            let handover = DomainSnapshot { hold: Duration::from_secs(secs), pace: Some(pace), circuit: None };
            json!([40_000, serde_json::to_string(&handover).unwrap()])
        };
        let handovers = json!({"a": stored(60, 2.0), "b": stored(60, 0.0), "c": stored(u64::MAX, 2.0)});
        let mut legacy: Legacy = serde_json::from_value(json!({"had_owner": true, "handovers": handovers})).unwrap();
        let told = ["a", "a", "b", "c", "d"].map(|domain| match legacy.take_over(domain) {
            Some(Feed::TakeOver(_, handover)) => Some((handover.hold.as_secs_f64().ceil(), handover.pace)),
            _ => None,
        });
        let empty = Some((0.0, None));
        assert_eq!(told, [Some((20.0, Some(2.0))), None, empty, empty, empty]);
    }
}
