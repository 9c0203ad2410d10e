//! What a worker has to tell the server. It is kept until the server has answered, so an outage loses none of it.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::server::{Script, Server};
use super::{BATCH, Stream, entry, stream_of};
use crate::scheduler::DomainSnapshot;

#[derive(Default)]
pub struct Acks {
    endings: VecDeque<Ended>,
    /// The latest word on each domain, and when it was said.
    changes: HashMap<String, (Instant, DomainSnapshot)>,
}

struct Ended {
    receipt: String,
    /// `None` if the job succeeded.
    letter: Option<String>,
}

/// One stream's part of a call.
#[derive(Default, Serialize)]
struct News<'a> {
    succeeded: Vec<&'a str>,
    failed: HashMap<&'a str, &'a str>,
    /// `None` where there is nothing left to respect.
    handovers: HashMap<&'a str, Option<String>>,
}

impl Acks {
    pub fn succeeded(&mut self, receipt: String) {
        self.endings.push_back(Ended { receipt, letter: None });
    }

    pub fn failed(&mut self, receipt: String, letter: String) {
        self.endings.push_back(Ended { receipt, letter: Some(letter) });
    }

    pub fn changed(&mut self, domain: String, at: Instant, handover: DomainSnapshot) {
        self.changes.insert(domain, (at, handover));
    }

    pub fn has_endings(&self) -> bool {
        !self.endings.is_empty()
    }

    pub fn flush(&mut self, server: &mut Server, worker: &str) -> Result<()> {
        while !self.endings.is_empty() || !self.changes.is_empty() {
            server.try_call::<()>(Script::Ack, &json!({"worker": worker, "streams": self.next_batch()?}))?;
            self.endings.drain(..self.endings.len().min(BATCH));
            self.changes.clear();
        }
        Ok(())
    }

    /// The oldest endings, and every change.
    fn next_batch(&self) -> Result<HashMap<Stream, News<'_>>> {
        let mut streams: HashMap<Stream, News<'_>> = HashMap::new();
        for Ended { receipt, letter } in self.endings.iter().take(BATCH) {
            let (stream, id) = entry::place_of(receipt);
            let news = streams.entry(stream).or_default();
            if let Some(letter) = letter {
                news.failed.insert(id, letter);
            } else {
                news.succeeded.push(id);
            }
        }
        for (domain, (at, handover)) in &self.changes {
            let handover = handover.aged(at.elapsed());
            let text =
                if handover == DomainSnapshot::default() { None } else { Some(serde_json::to_string(&handover)?) };
            streams.entry(stream_of(domain)).or_default().handovers.insert(domain, text);
        }
        Ok(streams)
    }
}
