//! What a worker has to tell the server. It is kept until the server has answered, so an outage loses none of it.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::server::Server;
use super::{BATCH, Stream, entry, stream_of};
use crate::job::{Address, GroupBy, Job};
use crate::policy::snapshot::DomainSnapshot;
use crate::store::journal::SavedDomain;
use crate::store::{Completion, JobOutcome};

pub struct Acks {
    group_by: GroupBy,
    /// The `--max-pages` of each step that has one, less the start URL.
    max_discovered_pages: HashMap<String, u64>,
    finished: VecDeque<Finished>,
    /// The latest state of each domain that has changed.
    domains: HashMap<String, SavedDomain>,
    /// How many discovered jobs the server has dropped for `--max-pages`, and the summary has not counted yet.
    pub beyond_limit: u64,
}

#[derive(Default)]
struct Finished {
    receipt: String,
    /// `None` if the job succeeded.
    letter: Option<String>,
    discovered: Vec<Discovered>,
    /// Keys that no later job may have.
    aliases: Vec<String>,
}

#[derive(Serialize)]
struct Discovered {
    key: String,
    stream: Stream,
    text: String,
    /// The start URL whose `--max-pages` it counts against.
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_pages: Option<u64>,
}

/// One stream's part of a call.
#[derive(Default, Serialize)]
struct StreamUpdate<'a> {
    succeeded: Vec<&'a str>,
    failed: HashMap<&'a str, &'a str>,
    /// Each domain's snapshot, or `None` if there is nothing left to respect.
    snapshots: HashMap<&'a str, Option<String>>,
}

impl Acks {
    pub fn new(group_by: GroupBy, max_discovered_pages: HashMap<String, u64>) -> Self {
        Self { group_by, max_discovered_pages, finished: VecDeque::new(), domains: HashMap::new(), beyond_limit: 0 }
    }

    /// Acknowledges a job that the output already has.
    pub fn add_receipt(&mut self, receipt: String) {
        self.finished.push_back(Finished { receipt, ..Finished::default() });
    }

    pub fn add(&mut self, completion: Completion) {
        let Some(receipt) = completion.receipt else { return };
        let letter = match completion.outcome {
            JobOutcome::Succeeded(_) => None,
            JobOutcome::Failed(line) => Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned()),
        };
        let discovered = completion.discovered.into_iter().filter_map(|job| self.to_entry(job)).collect();
        let aliases = completion.aliases.into_iter().map(entry::key_text).collect();
        self.finished.push_back(Finished { receipt, letter, discovered, aliases });
    }

    fn to_entry(&self, job: Job) -> Option<Discovered> {
        let domain = self.group_by.name(Address::of(&job.url).ok()?.host_and_port());
        let max_pages = self.max_discovered_pages.get(&job.step).copied();
        let start = max_pages.and_then(|_| job.counts_for()).map(|start| start.to_string());
        let key = entry::key_text(job.key());
        let stream = stream_of(&domain);
        Some(Discovered { key, stream, text: entry::encode(job.into(), domain), start, max_pages })
    }

    pub fn add_domain(&mut self, domain: SavedDomain) {
        self.domains.insert(domain.name.clone(), domain);
    }

    pub fn has_finished_jobs(&self) -> bool {
        !self.finished.is_empty()
    }

    pub fn flush(&mut self, server: &mut Server, worker: &str) -> Result<()> {
        while !self.finished.is_empty() || !self.domains.is_empty() {
            // A job is never separated from its discoveries, so one call may go beyond the usual size.
            let mut size = 0;
            let has_room = |job: &&Finished| {
                let has_room = size < BATCH;
                size += 1 + job.discovered.len();
                has_room
            };
            let batch: Vec<&Finished> = self.finished.iter().take_while(has_room).collect();
            let request = json!({
                "worker": worker,
                "streams": self.updates(&batch)?,
                "discovered": Vec::from_iter(batch.iter().flat_map(|job| &job.discovered)),
                "aliases": Vec::from_iter(batch.iter().flat_map(|job| &job.aliases)),
            });
            let beyond_limit: u64 = server.try_call(include_str!("lua/ack.lua"), &request)?;
            self.finished.drain(..batch.len());
            self.beyond_limit += beyond_limit;
            self.domains.clear();
        }
        Ok(())
    }

    /// The jobs in `batch` and every changed domain, by stream.
    fn updates<'a>(&'a self, batch: &[&'a Finished]) -> Result<HashMap<Stream, StreamUpdate<'a>>> {
        let mut streams: HashMap<Stream, StreamUpdate<'_>> = HashMap::new();
        for Finished { receipt, letter, .. } in batch {
            let (stream, id) = entry::parse_receipt(receipt);
            let update = streams.entry(stream).or_default();
            match letter {
                Some(letter) => _ = update.failed.insert(id, letter),
                None => update.succeeded.push(id),
            }
        }
        for (name, domain) in &self.domains {
            let snapshot = Some(domain.current()).filter(|snapshot| *snapshot != DomainSnapshot::default());
            let text = snapshot.map(|snapshot| serde_json::to_string(&snapshot)).transpose()?;
            streams.entry(stream_of(name)).or_default().snapshots.insert(name, text);
        }
        Ok(streams)
    }
}
