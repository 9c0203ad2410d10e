//! The shared queue as a source of jobs. Its commit acknowledges finished jobs and enqueues what they discovered.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};

use super::acks::Acks;
use super::lease_manager::{LeaseManager, Message};
use super::reader::Reader;
use super::server::Server;
use super::status::Counts;
use crate::settings::Settings;
use crate::source::filter::JobFilter;
use crate::source::{Source, SourceEvent};
use crate::store::Completion;
use crate::store::journal::SavedDomain;
use crate::store::writer::CommitListener;

pub struct QueueSource {
    messages: Sender<Message>,
    /// The manager before it is started, and its thread after.
    manager: Option<(LeaseManager, Receiver<Message>)>,
    thread: Option<JoinHandle<Result<Counts>>>,
}

impl QueueSource {
    /// Without `follow`, the source ends when the shared job is done.
    pub fn new(server: Server, filter: JobFilter, settings: &Settings, follow: bool) -> Self {
        let (messages, inbox) = mpsc::channel();
        let reader = Reader::new(filter, settings.discovers());
        let page_limits = settings.steps().filter_map(|step| Some((step.name.clone(), step.max_discovered_pages?)));
        let acks = Acks::new(settings.group_by, page_limits.collect());
        Self { messages, manager: Some((LeaseManager::new(server, reader, acks, follow), inbox)), thread: None }
    }

    /// Acknowledges what was committed, gives up the leases, and returns the shared job's counts.
    pub fn leave(self) -> Result<Counts> {
        let _ = self.messages.send(Message::Leave);
        self.thread.and_then(|thread| thread.join().ok()).unwrap_or_else(|| Err(anyhow!("the link to the queue broke")))
    }
}

impl Source for QueueSource {
    fn start(&mut self, events: tokio::sync::mpsc::Sender<SourceEvent>) {
        self.thread = self.manager.take().map(|(manager, inbox)| thread::spawn(move || manager.run(&inbox, &events)));
    }

    fn shared_queue(&self) -> Option<Box<dyn CommitListener>> {
        Some(Box::new(self.messages.clone()))
    }
}

impl CommitListener for Sender<Message> {
    fn on_commit(&mut self, completions: Vec<Completion>) {
        let _ = self.send(Message::Committed(completions));
    }

    fn on_domain_change(&mut self, domain: SavedDomain) {
        let _ = self.send(Message::DomainChanged(domain));
    }
}
