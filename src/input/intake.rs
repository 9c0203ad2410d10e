//! Decides which rows are jobs for this run: not those seen before, done before, or of another shard.

use std::sync::Arc;
use std::thread;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::mpsc;

use super::list::Row;
use super::{Feed, Item, SkipCounts};
use crate::job::{Address, GroupBy, JobKey, Shard};
use crate::key_set::KeySet;
use crate::scheduler::DomainSnapshot;
use crate::store::Prior;
use crate::store::format::Format;

/// An item, and why it cannot be a job whatever its URL says.
pub type Candidate = (Item, Option<String>);

pub fn candidate(row: Result<Row>) -> Result<Candidate> {
    row.map(|row| (row.job.into(), row.fault))
}

#[derive(Default)]
pub struct Intake {
    pub group_by: GroupBy,
    pub shard: Option<Shard>,
    pub prior: Option<(Prior, Arc<dyn Format>)>,
    pub tally: Arc<SkipCounts>,
    pub seen: KeySet,
}

impl Intake {
    pub fn admit(&mut self, (item, fault): Candidate) -> Option<Feed> {
        let (job, tally) = (&item.job, &self.tally);
        let url = fault.map_or_else(|| Address::of(&job.url), Err);
        let domain = url.as_ref().map(|url| self.group_by.name(url.host_and_port()));
        // A line that is no URL belongs to one shard too, so that it is dead-lettered once.
        if self.shard.is_some_and(|shard| shard != Shard::of(domain.as_ref().unwrap_or(&job.url), shard.of)) {
            tally.other_shards.add(1);
            return None;
        }
        let url_key = JobKey::of_url(url.as_ref().map_or(&job.url, Address::as_str));
        let key = url_key.with_meta(&job.meta);
        let passed_over = match &mut self.prior {
            _ if !self.seen.insert(key) => Some(&tally.duplicates),
            Some((prior, _)) if prior.failed.contains(key) => Some(&tally.failed_earlier),
            Some((prior, format)) if !prior.succeeded.is_empty() => {
                prior.succeeded.take(format.key_of_job(url_key, &job.meta)).then_some(&tally.succeeded_earlier)
            }
            _ => None,
        };
        if let Some(counter) = passed_over {
            counter.add(1);
            return None;
        }
        Some(match domain.map_err(String::clone) {
            Ok(domain) => Feed::Job { item, domain },
            Err(why) => Feed::Invalid { item, why },
        })
    }

    /// The waits that sites announced to an earlier run, and that have not yet passed.
    fn earlier_holds(&self) -> Vec<Feed> {
        let Some((prior, _)) = &self.prior else { return Vec::new() };
        let now = crate::store::now();
        let still_to_wait = |(domain, until): (&String, &Timestamp)| {
            let hold = until.duration_since(now).try_into().ok()?;
            Some(Feed::TakeOver(domain.clone(), DomainSnapshot { hold, ..DomainSnapshot::default() }))
        };
        prior.holds.iter().filter_map(still_to_wait).collect()
    }

    /// Reads on a thread of its own, since a pipe may keep it waiting for ever. `first` goes before the jobs.
    pub fn start(
        mut self,
        first: Vec<Feed>,
        candidates: impl Iterator<Item = Result<Candidate>> + Send + 'static,
    ) -> mpsc::Receiver<Feed> {
        let (sender, feed) = super::channel();
        let holds = self.earlier_holds();
        thread::spawn(move || {
            let rest = candidates
                .filter_map(|next| next.map_or_else(|error| Some(Feed::End(Err(error))), |it| self.admit(it)));
            for next in holds.into_iter().chain(first).chain(rest).chain([Feed::End(Ok(()))]) {
                let is_last = matches!(next, Feed::End(_));
                if sender.blocking_send(next).is_err() || is_last {
                    break;
                }
            }
        });
        feed
    }
}
