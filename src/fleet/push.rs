//! Adding jobs to the queue, in batches that are safe to send twice.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SendError};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::server::Server;
use super::status::Description;
use super::{BATCH, Stream, entry, process_name, stream_of};
use crate::input::arguments::Arguments;
use crate::input::list::Row;
use crate::job::{Address, GroupBy, JobKey};
use crate::policy::class::Class;
use crate::source::QueuedJob;
use crate::store::dead_letter::DeadLetter;

/// Workers stop waiting for a push that is silent for this long. It is longer than a worker's lease, so after an outage
/// that ends it, the workers' leases have ended too, and they wait for the push to reconnect.
const PUSH_LEASE: Duration = Duration::from_secs(15);
/// While the input is idle, an empty batch is sent this often to renew the lease.
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// How long a row waits for others to share its batch.
const LINGER: Duration = Duration::from_millis(50);
const BATCH_BYTES: usize = 1 << 20;

/// One entry for a stream or for the dead letters. `origin` makes adding it twice harmless.
#[derive(Serialize)]
pub(super) struct Addition {
    origin: Origin,
    destination: Destination,
    text: String,
    /// A domain whose snapshot is deleted, with its stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    forgets: Option<(Stream, String)>,
}

impl Addition {
    pub fn job(origin: Origin, job: QueuedJob, domain: String) -> Self {
        let destination = Destination::Stream(stream_of(&domain));
        Self { origin, destination, text: entry::encode(job, domain), forgets: None }
    }

    /// Also makes the job forget the wait that `domain` asked for, or the next worker would only give the URL up again.
    pub fn ending_wait_of(self, domain: String) -> Self {
        Self { forgets: Some((stream_of(&domain), domain)), ..self }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Origin {
    /// A list's row, which is added if the job has never had this key.
    Key(String),
    /// A dead letter, which is added if it is still there to be removed.
    Letter(String),
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Destination {
    Stream(Stream),
    Dead,
}

/// What one push has done.
#[derive(Default, Deserialize)]
pub struct Pushed {
    pub added: u64,
    /// Lines that are not URLs, and so became dead letters.
    pub rejected: u64,
    #[serde(skip)]
    pub offered: u64,
}

pub(super) struct Push {
    name: String,
    batches: u64,
    pushed: Pushed,
}

impl Push {
    /// Marks a push as under way while `fill` runs, so that workers with nothing to do wait for it.
    pub fn run(server: &mut Server, fill: impl FnOnce(&mut Self, &mut Server) -> Result<()>) -> Result<Pushed> {
        let mut push = Self { name: process_name(), batches: 0, pushed: Pushed::default() };
        push.send(server, json!({"additions": []}))?;
        let filled = fill(&mut push, server);
        let ended = push.send(server, json!({"additions": [], "is_last": true}));
        filled.and(ended)?;
        Ok(push.pushed)
    }

    pub fn add(&mut self, server: &mut Server, additions: &[Addition]) -> Result<()> {
        self.pushed.offered += additions.len() as u64;
        self.send(server, json!({"additions": additions}))
    }

    fn send(&mut self, server: &mut Server, mut request: serde_json::Value) -> Result<()> {
        request["pusher"] = json!(self.name);
        request["batch"] = json!(self.batches + 1);
        request["lease_ms"] = json!(PUSH_LEASE.as_millis());
        self.pushed = Pushed { offered: self.pushed.offered, ..server.call(include_str!("lua/push.lua"), &request)? };
        self.batches += 1;
        Ok(())
    }
}

/// What the thread that reads the lists sends.
enum ListEvent {
    Opened(Description),
    Row(Addition),
}

/// `output` is the output that the dead letters of invalid lines name.
pub fn push(
    server: &mut Server,
    open: impl FnOnce() -> Result<Arguments> + Send + 'static,
    group_by: GroupBy,
    output: &'static str,
) -> Result<Pushed> {
    let (sender, events) = mpsc::sync_channel(BATCH);
    // A pipe may keep its reader waiting for ever, and the lease must be renewed meanwhile.
    std::thread::spawn(move || -> Result<(), SendError<_>> {
        let arguments = match open() {
            Ok(arguments) => arguments,
            Err(error) => return sender.send(Err(error)),
        };
        let description =
            Description { group_by: group_by.to_string(), created: None, columns: arguments.meta_keys.known.clone() };
        sender.send(Ok(ListEvent::Opened(description)))?;
        for row in arguments.rows() {
            sender.send(row.map(|row| ListEvent::Row(addition(row, group_by, output))))?;
        }
        Ok(())
    });
    Push::run(server, |push, server| send_in_batches(push, server, &events))
}

fn send_in_batches(push: &mut Push, server: &mut Server, events: &Receiver<Result<ListEvent>>) -> Result<()> {
    loop {
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut due = Instant::now() + RENEW_EVERY;
        while batch.len() < BATCH && bytes < BATCH_BYTES {
            match events.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Ok(ListEvent::Opened(description))) => {
                    push.send(server, json!({"additions": [], "description": description}))?;
                }
                Ok(Ok(ListEvent::Row(addition))) => {
                    bytes += addition.text.len();
                    due = due.min(Instant::now() + LINGER);
                    batch.push(addition);
                }
                Ok(Err(error)) => return push.add(server, &batch).and(Err(error)),
                Err(RecvTimeoutError::Disconnected) => return push.add(server, &batch),
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        push.add(server, &batch)?;
    }
}

fn addition(Row { job, fault }: Row, group_by: GroupBy, output: &str) -> Addition {
    let address = fault.map_or_else(|| Address::of(&job.url), Err);
    let key = JobKey::of_url(address.as_ref().map_or(&job.url, Address::as_str)).with_meta(&job.meta);
    let origin = Origin::Key(entry::key_text(key));
    match address.map(|address| group_by.name(address.host_and_port())) {
        Ok(domain) => Addition::job(origin, job.into(), domain),
        Err(why) => {
            let letter = DeadLetter::new(job, Class::InvalidUrl, &why, output);
            let text = serde_json::to_string(&letter).expect("a letter has only string keys");
            Addition { origin, destination: Destination::Dead, forgets: None, text }
        }
    }
}
