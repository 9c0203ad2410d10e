//! The thread between a worker's run loop and the server: it renews the leases, reads jobs and sends acknowledgements.
//!
//! Neither it nor the loop ever waits for the other, so a slow output cannot cost the worker its leases.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::acks::Acks;
use super::leases::{Leases, Tails};
use super::reader::Reader;
use super::server::{BACKOFF, Server, Unavailable};
use super::status::Counts;
use super::{process_name, stream_of};
use crate::source::SourceEvent;
use crate::store::Completion;
use crate::store::journal::SavedDomain;

const TICK: Duration = Duration::from_millis(250);
/// A worker that is silent for this long loses its streams.
const LEASE: Duration = Duration::from_secs(10);
/// A worker stops sending this long after its last heartbeat, so that its requests end before the next owner's begin.
const SEND_WINDOW: Duration = Duration::from_secs(7);
/// After an outage, other workers and pushes get this long to reconnect before they are assumed to be gone.
const RECONNECT_TIME: Duration = BACKOFF.max.saturating_add(Duration::from_secs(1));
/// How often the run loop is checked while events are waiting for it, or while it owes an answer.
const LOOP_POLL: Duration = Duration::from_millis(3);

pub enum Message {
    Committed(Vec<Completion>),
    DomainChanged(SavedDomain),
    Leave,
}

/// What a heartbeat asks for.
#[derive(Clone, Copy, PartialEq)]
enum Intent {
    /// Only to keep its leases.
    Renew,
    /// Free streams too, up to its share.
    Claim,
    Leave,
}

/// The server's answer to a heartbeat.
#[derive(Deserialize)]
struct Heartbeat {
    lease_expired: bool,
    /// Absent if nothing has changed since the revision that was named.
    shares: Option<Shares>,
    counts: Counts,
}

#[derive(Default, Deserialize)]
struct Shares {
    revision: u64,
    tails: Tails,
    /// This worker's share of `busy`, the streams that have work.
    quota: usize,
    busy: usize,
}

pub struct LeaseManager {
    name: String,
    server: Server,
    reader: Reader,
    follow: bool,
    /// The events that the run loop has not had room for yet.
    events: VecDeque<SourceEvent>,
    leases: Leases,
    /// The last shares that the server sent, if this worker was allowed to claim streams at that time.
    shares: Option<Shares>,
    acks: Acks,
    /// The loop's answer about the streams that are leaving.
    release: Option<oneshot::Receiver<Vec<String>>>,
    next_tick: Instant,
    /// No call is made before this time, because the server was unreachable.
    paused_until: Instant,
    missed_a_call: bool,
    /// Until then it claims no stream, and does not conclude that the job is done. `None` before the first tick.
    passive_until: Option<Instant>,
    /// The shared job is done, or an error has ended the source.
    has_ended: bool,
    /// The counts at the moment when the job was done.
    final_counts: Option<Counts>,
}

impl LeaseManager {
    pub fn new(server: Server, reader: Reader, acks: Acks, follow: bool) -> Self {
        Self {
            name: process_name(),
            server,
            reader,
            follow,
            events: VecDeque::new(),
            leases: Leases::default(),
            shares: None,
            acks,
            release: None,
            next_tick: Instant::now(),
            paused_until: Instant::now(),
            missed_a_call: false,
            passive_until: None,
            has_ended: false,
            final_counts: None,
        }
    }

    /// Runs until it is told to leave, and returns the shared job's counts.
    pub fn run(mut self, inbox: &Receiver<Message>, run_loop: &mpsc::Sender<SourceEvent>) -> Result<Counts> {
        loop {
            let first = inbox.recv_timeout(self.time_to_sleep()).ok();
            // The answer is taken first: whatever was synced before it is then in the inbox, and is acked before
            // the streams are given back.
            self.check_release();
            for message in first.into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Committed(completions) => self.on_commit(completions),
                    Message::DomainChanged(domain) => self.acks.add_domain(domain),
                    Message::Leave => return self.leave(),
                }
            }
            let may_call = !self.has_ended && Instant::now() >= self.paused_until;
            if may_call && let Err(error) = self.call_server() {
                self.on_error(error);
            }
            self.send_events(run_loop);
        }
    }

    fn send_events(&mut self, run_loop: &mpsc::Sender<SourceEvent>) {
        while let Ok(room) = run_loop.try_reserve() {
            let Some(event) = self.events.pop_front() else { return };
            room.send(event);
        }
    }

    fn time_to_sleep(&self) -> Duration {
        let can_read = self.events.is_empty() && self.leases.has_unread();
        let due = if can_read { self.paused_until } else { self.next_tick.max(self.paused_until) };
        let sleep = if self.has_ended { TICK } else { due.saturating_duration_since(Instant::now()) };
        if self.events.is_empty() && self.release.is_none() { sleep } else { sleep.min(LOOP_POLL) }
    }

    fn on_commit(&mut self, completions: Vec<Completion>) {
        for completion in completions {
            if completion.rows().is_some() {
                self.reader.mark_recorded(completion.key);
            }
            self.acks.add(completion);
        }
    }

    fn check_release(&mut self) {
        let Some(Ok(busy)) = self.release.as_mut().map(oneshot::Receiver::try_recv) else { return };
        self.release = None;
        self.leases.released(&busy.iter().map(|domain| stream_of(domain)).collect());
        if !self.leases.to_return.is_empty() {
            self.next_tick = Instant::now();
        }
    }

    fn on_error(&mut self, error: anyhow::Error) {
        match error.downcast::<Unavailable>() {
            Ok(Unavailable { retry_in }) => {
                self.paused_until = Instant::now() + retry_in;
                self.next_tick = self.paused_until;
                self.missed_a_call = true;
            }
            Err(error) => {
                self.events.push_back(SourceEvent::End(Err(error)));
                self.has_ended = true;
            }
        }
    }

    fn call_server(&mut self) -> Result<()> {
        // Acks may empty streams, which changes the shares.
        let had_acks = self.acks.has_finished_jobs();
        self.acks.flush(&mut self.server, &self.name)?;
        if let count @ 1.. = std::mem::take(&mut self.acks.beyond_limit) {
            self.events.push_back(SourceEvent::BeyondPageLimit(count));
        }
        if had_acks || Instant::now() >= self.next_tick {
            self.tick()?;
        }
        if self.events.is_empty() && self.leases.has_unread() {
            self.reader.read(&mut self.server, &mut self.leases, &mut self.acks, &mut self.events)?;
        }
        Ok(())
    }

    fn heartbeat(&mut self, intent: Intent) -> Result<Heartbeat> {
        let has_changes = intent == Intent::Leave || self.missed_a_call || !self.leases.to_return.is_empty();
        // Naming the revision lets the server skip all but the renewal, if nothing has changed since.
        let revision = if has_changes { None } else { self.shares.as_ref().map(|shares| shares.revision) };
        let request = json!({
            "revision": revision,
            "worker": self.name,
            "lease_ms": LEASE.as_millis(),
            "give_back": self.leases.to_return,
            "claims": intent == Intent::Claim,
            "leaves": intent == Intent::Leave,
        });
        let answer = self.server.try_call(include_str!("lua/tick.lua"), &request)?;
        self.leases.to_return.clear();
        Ok(answer)
    }

    fn tick(&mut self) -> Result<()> {
        let sent_at = Instant::now();
        let may_claim = self.passive_until.is_some_and(|until| sent_at >= until);
        let Heartbeat { lease_expired, shares, counts } =
            self.heartbeat(if may_claim { Intent::Claim } else { Intent::Renew })?;
        self.next_tick = sent_at + TICK;
        if self.passive_until.is_none() {
            // Workers that start together see each other before any of them claims.
            self.passive_until = Some(self.next_tick);
        } else if lease_expired {
            self.passive_until = Some(Instant::now() + RECONNECT_TIME);
            self.events
                .push_back(SourceEvent::Note("this worker was silent for too long; others may have its jobs".into()));
        }

        let known_shares = self.shares.take();
        let shares = shares.or(known_shares).unwrap_or_default();
        let is_settled = may_claim && !lease_expired;
        let is_done = is_settled && shares.busy == 0 && counts.pushes == 0 && !self.follow;
        let mut began_to_leave = self.leases.update(shares.tails.clone(), shares.quota);
        if is_settled {
            self.shares = Some(shares);
        }
        // A server that was unavailable may have forgotten acks, and those entries are now behind the cursors.
        if self.missed_a_call || is_done {
            self.missed_a_call = false;
            began_to_leave |= self.leases.release_all();
        }
        if began_to_leave || (self.release.is_none() && !self.leases.leaving.is_empty()) {
            self.ask_for_release();
        }

        // This follows the release, so that a lost stream's jobs are gone before anything may be sent again.
        self.events.pop_back_if(|event| matches!(event, SourceEvent::SendUntil(_)));
        self.events.push_back(SourceEvent::SendUntil(sent_at + SEND_WINDOW));
        if is_done && self.leases.is_empty() {
            self.events.push_back(SourceEvent::End(Ok(())));
            self.has_ended = true;
            self.final_counts = Some(counts);
        }
        Ok(())
    }

    /// Asks the run loop to drop the jobs of the streams that are leaving.
    fn ask_for_release(&mut self) {
        let leaving = self.leases.leaving.clone();
        let (answer, release) = oneshot::channel();
        self.events
            .push_back(SourceEvent::Release(Box::new(move |domain| leaving.contains(&stream_of(domain))), answer));
        self.release = Some(release);
    }

    /// A lease ends with its owner's heartbeat, so leaving frees them all.
    fn leave(mut self) -> Result<Counts> {
        let last = self.acks.flush(&mut self.server, &self.name).and_then(|()| self.heartbeat(Intent::Leave));
        self.final_counts.map_or_else(|| Ok(last?.counts), Ok)
    }
}
