//! The source of a run on one machine: the rows of lists, dead letters, and the unfinished jobs in the journal.

use std::thread;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use url::Url;

use super::filter::{JobFilter, Skip};
use super::{QueuedJob, Source, SourceEvent};
use crate::input::list::Row;
use crate::job::{Address, GroupBy, JobKey, Shard};

/// A job that may or may not be run.
#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub job: QueuedJob,
    /// Why it cannot be fetched, whatever its URL is.
    pub fault: Option<String>,
    /// For a saved page, the URL that its links are resolved against.
    pub saved_from: Option<Url>,
}

impl From<Row> for Candidate {
    fn from(row: Row) -> Self {
        Self { job: row.job.into(), fault: row.fault, saved_from: None }
    }
}

impl From<QueuedJob> for Candidate {
    fn from(job: QueuedJob) -> Self {
        Self { job, fault: None, saved_from: None }
    }
}

pub type Candidates = Box<dyn Iterator<Item = Result<Candidate>> + Send>;

#[derive(Default)]
pub struct LocalOptions {
    pub group_by: GroupBy,
    pub shard: Option<Shard>,
    /// Some of the candidates come from a pipe.
    pub is_pipe: bool,
    /// The output may hold finished jobs that are not among the candidates, because pages led to them.
    pub counts_discovered: bool,
}

pub struct LocalSource {
    events: Option<Box<dyn Iterator<Item = SourceEvent> + Send>>,
    is_pipe: bool,
}

impl LocalSource {
    pub fn new(candidates: Candidates, filter: JobFilter, options: LocalOptions) -> Self {
        Self { is_pipe: options.is_pipe, events: Some(Box::new(events(candidates, filter, options))) }
    }
}

impl Source for LocalSource {
    fn start(&mut self, sender: mpsc::Sender<SourceEvent>) {
        let events = self.events.take().into_iter().flatten();
        // Reading a pipe may block for ever, so this thread is never joined.
        thread::spawn(move || {
            for event in events {
                let is_last = matches!(event, SourceEvent::End(_));
                if sender.blocking_send(event).is_err() || is_last {
                    break;
                }
            }
        });
    }

    fn may_be_endless(&self) -> bool {
        self.is_pipe
    }
}

/// An event for each candidate that is new and belongs to this shard, and then the end.
pub fn events(candidates: Candidates, filter: JobFilter, options: LocalOptions) -> impl Iterator<Item = SourceEvent> {
    let final_filter = options.counts_discovered.then(|| filter.clone());
    let end = std::iter::once_with(move || {
        final_filter.inspect(JobFilter::count_remaining_as_succeeded);
        SourceEvent::End(Ok(()))
    });
    let jobs = candidates.filter_map(move |candidate| match candidate {
        Ok(candidate) => admit(candidate, &filter, &options),
        Err(error) => Some(SourceEvent::End(Err(error))),
    });
    jobs.chain(end)
}

fn admit(
    Candidate { job: queued, fault, saved_from }: Candidate,
    filter: &JobFilter,
    options: &LocalOptions,
) -> Option<SourceEvent> {
    let job = &queued.job;
    let address = fault.map_or_else(|| Address::of(&job.url), Err);
    let domain = address.as_ref().map(|address| options.group_by.name(address.host_and_port()));
    // An invalid line belongs to one shard too, so that it is dead-lettered once. A discovery stays with its finder.
    let shard = options.shard.filter(|_| job.lineage.is_none());
    if shard.is_some_and(|shard| shard != Shard::of(domain.as_ref().unwrap_or(&job.url), shard.of)) {
        filter.counts().add(Skip::OtherShard, 1);
        return None;
    }
    filter
        .check(job, JobKey::of_url(address.as_ref().map_or(&job.url, Address::as_str)))
        .map_err(|reason| filter.counts().add(reason, 1))
        .ok()?;
    Some(match (domain.map_err(String::clone), saved_from) {
        (_, Some(url)) => SourceEvent::SavedPage { job: queued, url },
        (Ok(domain), None) => SourceEvent::Job { job: queued, domain },
        (Err(reason), None) => SourceEvent::Invalid { job: queued, reason },
    })
}
