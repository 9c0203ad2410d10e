//! The thread that stands between a worker's run loop and the server. It never waits for the loop, so that a slow
//! output cannot cost it its leases, and the loop never waits for it.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;

use super::acks::Acks;
use super::leases::{Leases, Tails};
use super::reader::Reader;
use super::server::{Away, BACKOFF, Script, Server};
use super::status::Counts;
use super::{process_name, stream_of};
use crate::input::{self, Feed};
use crate::run::Source;
use crate::scheduler::DomainSnapshot;
use crate::store::writer::Ending;

const TICK: Duration = Duration::from_millis(250);
/// A worker that is silent for this long loses its streams.
const LEASE: Duration = Duration::from_secs(10);
/// It stops sending sooner, so that its requests have time to end before a successor's begin.
const LICENCE: Duration = Duration::from_secs(7);
/// After an outage, the time that other workers and pushes get to come back before they are taken for gone.
const REGROUP: Duration = BACKOFF.max.saturating_add(Duration::from_secs(1));
/// How often the loop is looked at while it has something to take or to answer.
const GLANCE: Duration = Duration::from_millis(3);

enum Message {
    Synced(Vec<Ending>),
    Changed(String, Instant, DomainSnapshot),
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

/// Why the source has ended.
enum Ended {
    /// These counts showed it.
    JobDone(Counts),
    Error,
}

/// The server's answer to a heartbeat.
#[derive(Deserialize)]
struct Beat {
    had_lapsed: bool,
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

pub struct Membership {
    messages: Sender<Message>,
    keeper: JoinHandle<Result<Counts>>,
}

/// Joins the fleet. Without `follow`, the source ends when the job is done.
pub fn join(server: Server, reader: Reader, follow: bool) -> (Source, Membership) {
    let (feeder, feed) = input::channel();
    let (messages, inbox) = mpsc::channel();
    let now = Instant::now();
    let keeper = Keeper {
        name: process_name(),
        server,
        reader,
        follow,
        feeder,
        feeds: VecDeque::new(),
        leases: Leases::default(),
        shares: None,
        acks: Acks::default(),
        release: None,
        next_tick: now,
        paused_until: now,
        missed_a_call: false,
        quiet_until: None,
        ended: None,
    };
    let (synced, changed) = (messages.clone(), messages.clone());
    let source = Source {
        feed,
        on_synced: Some(Box::new(move |endings| _ = synced.send(Message::Synced(endings)))),
        on_change: Some(Box::new(move |domain, handover| {
            _ = changed.send(Message::Changed(domain.into(), Instant::now(), handover))
        })),
    };
    (source, Membership { messages, keeper: thread::spawn(move || keeper.run(&inbox)) })
}

impl Membership {
    /// Acks what was synced, gives up the leases, and returns the job's counts.
    pub fn leave(self) -> Result<Counts> {
        let _ = self.messages.send(Message::Leave);
        self.keeper.join().unwrap_or_else(|_| Err(anyhow!("the link to the queue broke off")))
    }
}

struct Keeper {
    name: String,
    server: Server,
    reader: Reader,
    follow: bool,
    feeder: tokio::sync::mpsc::Sender<Feed>,
    /// What the loop has had no room for yet.
    feeds: VecDeque<Feed>,
    leases: Leases,
    /// The server's last word on them, if it was free to hand out streams then.
    shares: Option<Shares>,
    acks: Acks,
    /// The loop's answer about the streams that are leaving.
    release: Option<oneshot::Receiver<Vec<String>>>,
    next_tick: Instant,
    /// The end of the backoff from a server that is away.
    paused_until: Instant,
    missed_a_call: bool,
    /// Until then it neither claims nor concludes that the job is done. `None` before the first tick.
    quiet_until: Option<Instant>,
    ended: Option<Ended>,
}

impl Keeper {
    fn run(mut self, inbox: &Receiver<Message>) -> Result<Counts> {
        loop {
            let first = inbox.recv_timeout(self.time_to_rest()).ok();
            // The answer is taken first: whatever was synced before it is then in the inbox, and is acked before
            // the streams are given back.
            self.take_release();
            for message in first.into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Synced(endings) => self.take_endings(endings),
                    Message::Changed(domain, at, handover) => self.acks.changed(domain, at, handover),
                    Message::Leave => return self.leave(),
                }
            }
            let may_talk = self.ended.is_none() && Instant::now() >= self.paused_until;
            if may_talk && let Err(error) = self.talk() {
                self.take_error(error);
            }
            self.feed_the_loop();
        }
    }

    fn feed_the_loop(&mut self) {
        while let Ok(room) = self.feeder.try_reserve() {
            let Some(feed) = self.feeds.pop_front() else { return };
            room.send(feed);
        }
    }

    fn time_to_rest(&self) -> Duration {
        let can_read = self.feeds.is_empty() && self.leases.has_unread();
        let due = if can_read { self.paused_until } else { self.next_tick.max(self.paused_until) };
        let rest = if self.ended.is_some() { TICK } else { due.saturating_duration_since(Instant::now()) };
        if self.feeds.is_empty() && self.release.is_none() { rest } else { rest.min(GLANCE) }
    }

    fn take_endings(&mut self, endings: Vec<Ending>) {
        for Ending { key, succeeded, bytes, receipt } in endings {
            if succeeded {
                self.reader.recorded(key);
            }
            match receipt {
                Some(receipt) if succeeded => self.acks.succeeded(receipt),
                Some(receipt) => self.acks.failed(receipt, String::from_utf8_lossy(bytes.trim_ascii_end()).into()),
                None => {}
            }
        }
    }

    fn take_release(&mut self) {
        let Some(Ok(busy)) = self.release.as_mut().map(oneshot::Receiver::try_recv) else { return };
        self.release = None;
        self.leases.released(&busy.iter().map(|domain| stream_of(domain)).collect());
        if !self.leases.to_give_back.is_empty() {
            self.next_tick = Instant::now();
        }
    }

    fn take_error(&mut self, error: anyhow::Error) {
        match error.downcast::<Away>() {
            Ok(Away { retry_in }) => {
                self.paused_until = Instant::now() + retry_in;
                self.next_tick = self.paused_until;
                self.missed_a_call = true;
            }
            Err(error) => {
                self.feeds.push_back(Feed::End(Err(error)));
                self.ended = Some(Ended::Error);
            }
        }
    }

    fn talk(&mut self) -> Result<()> {
        // Acks may empty streams, which changes the shares.
        let had_endings = self.acks.has_endings();
        self.acks.flush(&mut self.server, &self.name)?;
        if had_endings || Instant::now() >= self.next_tick {
            self.tick()?;
        }
        if self.feeds.is_empty() && self.leases.has_unread() {
            self.reader.read(&mut self.server, &mut self.leases, &mut self.acks, &mut self.feeds)?;
        }
        Ok(())
    }

    fn beat(&mut self, intent: Intent) -> Result<Beat> {
        let has_news = intent == Intent::Leave || self.missed_a_call || !self.leases.to_give_back.is_empty();
        // Naming the revision lets the server skip all but the renewal, if nothing has changed since.
        let revision = if has_news { None } else { self.shares.as_ref().map(|shares| shares.revision) };
        let ask = json!({
            "revision": revision,
            "worker": self.name,
            "lease_ms": LEASE.as_millis(),
            "give_back": self.leases.to_give_back,
            "claims": intent == Intent::Claim,
            "leaves": intent == Intent::Leave,
        });
        let beat = self.server.try_call(Script::Tick, &ask)?;
        self.leases.to_give_back.clear();
        Ok(beat)
    }

    fn tick(&mut self) -> Result<()> {
        let sent_at = Instant::now();
        let may_claim = self.quiet_until.is_some_and(|until| sent_at >= until);
        let Beat { had_lapsed, shares, counts } = self.beat(if may_claim { Intent::Claim } else { Intent::Renew })?;
        self.next_tick = sent_at + TICK;
        if self.quiet_until.is_none() {
            // Workers that start together see each other before any of them claims.
            self.quiet_until = Some(self.next_tick);
        } else if had_lapsed {
            self.quiet_until = Some(Instant::now() + REGROUP);
            self.feeds.push_back(Feed::Note("this worker was silent for too long; others may have its jobs".into()));
        }

        let known_shares = self.shares.take();
        let shares = shares.or(known_shares).unwrap_or_default();
        let is_settled = may_claim && !had_lapsed;
        let is_done = is_settled && shares.busy == 0 && counts.pushes == 0 && !self.follow;
        let mut began_to_leave = self.leases.follow(shares.tails.clone(), shares.quota);
        if is_settled {
            self.shares = Some(shares);
        }
        // A server that was away may have forgotten acks, and those entries are now behind the cursors.
        if self.missed_a_call || is_done {
            self.missed_a_call = false;
            began_to_leave |= self.leases.let_all_go();
        }
        if began_to_leave || (self.release.is_none() && !self.leases.leaving.is_empty()) {
            self.ask_for_release();
        }

        // This follows the release, so that a lost stream's jobs are gone before anything may be sent again.
        self.feeds.pop_back_if(|feed| matches!(feed, Feed::LicensedUntil(_)));
        self.feeds.push_back(Feed::LicensedUntil(sent_at + LICENCE));
        if is_done && self.leases.is_empty() {
            self.feeds.push_back(Feed::End(Ok(())));
            self.ended = Some(Ended::JobDone(counts));
        }
        Ok(())
    }

    /// Has the loop drop the jobs of the streams that are leaving.
    fn ask_for_release(&mut self) {
        let leaving = self.leases.leaving.clone();
        let (answer, release) = oneshot::channel();
        self.feeds.push_back(Feed::Release(Box::new(move |domain| leaving.contains(&stream_of(domain))), answer));
        self.release = Some(release);
    }

    /// A lease ends with its owner's heartbeat, so leaving frees them all.
    fn leave(mut self) -> Result<Counts> {
        let last = self.acks.flush(&mut self.server, &self.name).and_then(|()| self.beat(Intent::Leave));
        match self.ended {
            Some(Ended::JobDone(counts)) => Ok(counts),
            Some(Ended::Error) | None => Ok(last?.counts),
        }
    }
}
