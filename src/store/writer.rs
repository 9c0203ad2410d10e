//! The one thread that writes. It flushes as soon as it is idle, and syncs about once a second.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use tokio::sync::{Notify, oneshot};

use super::Store;
use super::spares::Spares;
use crate::job::JobKey;

/// Beyond this much waiting to be written, no more is fetched.
const BACKLOG: usize = 16 << 20;
/// It writes at most about this much at a time.
const BATCH: usize = BACKLOG / 4;
/// After a write the thread rests this long, so that a busy run wakes it for a batch and not for each record.
const REST: Duration = Duration::from_millis(6);
/// This much ends its rest, since more would push the rest of the run out of the processor's cache.
const WORTH_WAKING: usize = 256 << 10;
const SYNC_EVERY: Duration = Duration::from_secs(1);
/// A compressed member is held until it has this much, or until the next sync.
const MEMBER: usize = 1 << 20;

/// How a job ended.
pub struct Ending {
    pub key: JobKey,
    pub succeeded: bool,
    /// Its record, or its dead letter.
    pub bytes: Vec<u8>,
    /// The source's own name for the job, if it wants to hear of it.
    pub receipt: Option<String>,
}

/// Told of endings with receipts once they are synced. A success comes without its bytes.
pub type OnSynced = Box<dyn FnMut(Vec<Ending>) + Send>;

enum Message {
    Ending(Ending),
    /// A domain is to be left alone until then.
    Hold(String, Timestamp),
    /// Answered when all before it is synced.
    Barrier(oneshot::Sender<()>),
    Close {
        finished: bool,
    },
}

#[derive(Default)]
struct Shared {
    backlog: AtomicUsize,
    /// Records that were handed over and have not reached the output.
    unwritten: AtomicU64,
    is_cut_off: AtomicBool,
    drained: Notify,
}

pub struct Writer {
    inbox: mpsc::Sender<Message>,
    shared: Arc<Shared>,
    thread: Thread,
    ended: Option<oneshot::Receiver<Result<()>>>,
    /// Its output is a pipe or a terminal, whose reader may keep it waiting for ever.
    pub has_reader: bool,
}

impl Writer {
    pub fn start(store: Store, spares: Spares, on_synced: Option<OnSynced>) -> Self {
        let ((inbox, messages), (end, ended)) = (mpsc::channel(), oneshot::channel());
        let (shared, has_reader) = (Arc::<Shared>::default(), store.has_reader());
        let (records, receipts, holds) = Default::default();
        let desk = Desk {
            store,
            has_reader,
            shared: shared.clone(),
            spares,
            on_synced,
            records,
            receipts,
            holds,
            sync_at: None,
        };
        // The desk, and so the output's lock, is gone by the time that the run hears of the end.
        let thread = thread::spawn(move || _ = end.send(desk.work(&messages))).thread().clone();
        Self { inbox, shared, thread, ended: Some(ended), has_reader }
    }

    pub fn write(&self, ending: Ending) {
        let size = ending.bytes.capacity();
        let backlog = self.shared.backlog.fetch_add(size, Relaxed);
        self.shared.unwritten.fetch_add(u64::from(ending.succeeded), Relaxed);
        // If the thread has gone, `changed` says why.
        let _ = self.inbox.send(Message::Ending(ending));
        if (backlog..backlog + size).contains(&WORTH_WAKING) {
            self.thread.unpark();
        }
    }

    pub fn keep_hold(&self, domain: &str, until: Timestamp) {
        let _ = self.inbox.send(Message::Hold(domain.into(), until));
    }

    pub fn when_synced(&self, answer: oneshot::Sender<()>) {
        let _ = self.inbox.send(Message::Barrier(answer));
    }

    pub fn is_behind(&self) -> bool {
        self.shared.backlog.load(Relaxed) > BACKLOG
    }

    pub fn unwritten(&self) -> u64 {
        self.shared.unwritten.load(Relaxed)
    }

    /// Waits until the writer has caught up, or has failed.
    pub async fn changed(&mut self) -> Result<()> {
        let Some(ended) = &mut self.ended else { return std::future::pending().await };
        let result = tokio::select! {
            () = self.shared.drained.notified() => return Ok(()),
            result = ended => result,
        };
        self.ended = None;
        result.unwrap_or_else(|_| Err(anyhow!("the writer stopped")))
    }

    /// Writes what is left. With `finished`, the `.run` file then says so.
    pub async fn close(&mut self, finished: bool) -> Result<()> {
        let _ = self.inbox.send(Message::Close { finished });
        self.thread.unpark();
        self.end().await
    }

    /// Ends after the record that is being written, as a crash would: nothing later counts as done.
    pub async fn cut_off(&mut self) {
        self.shared.is_cut_off.store(true, Relaxed);
        let _ = self.end().await;
    }

    async fn end(&mut self) -> Result<()> {
        while self.ended.is_some() {
            self.changed().await?;
        }
        Ok(())
    }
}

/// The thread's own side.
struct Desk {
    store: Store,
    has_reader: bool,
    shared: Arc<Shared>,
    spares: Spares,
    on_synced: Option<OnSynced>,
    /// Not yet written.
    records: Vec<Vec<u8>>,
    /// Not yet synced.
    receipts: Vec<Ending>,
    holds: BTreeMap<String, Timestamp>,
    sync_at: Option<Instant>,
}

impl Desk {
    fn work(mut self, inbox: &mpsc::Receiver<Message>) -> Result<()> {
        loop {
            let patience = self.sync_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            let first = match inbox.recv_timeout(patience) {
                Err(RecvTimeoutError::Disconnected) => Some(Message::Close { finished: false }),
                first => first.ok(),
            };
            let (mut taken, mut order) = (0, None);
            for message in first.into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Ending(ending) => {
                        taken += ending.bytes.capacity();
                        self.take(ending)?;
                    }
                    Message::Hold(domain, until) => _ = self.holds.insert(domain, until),
                    Message::Barrier(_) | Message::Close { .. } => order = Some(message),
                }
                if taken > BATCH || order.is_some() {
                    break;
                }
            }
            let is_due = *self.sync_at.get_or_insert_with(|| Instant::now() + SYNC_EVERY) <= Instant::now();
            let syncs = is_due || order.is_some();
            if syncs || self.has_enough_to_write() {
                self.write()?;
            }
            if let Some(letters) = &mut self.store.letters {
                letters.flush()?;
            }
            if self.shared.backlog.fetch_sub(taken, Relaxed) > BACKLOG {
                self.shared.drained.notify_one();
            }
            if syncs {
                self.sync()?;
            }
            match order {
                Some(Message::Close { finished }) => return self.store.close(finished),
                Some(Message::Barrier(answer)) => _ = answer.send(()),
                _ if self.shared.backlog.load(Relaxed) <= WORTH_WAKING => thread::park_timeout(REST),
                _ => {}
            }
        }
    }

    fn take(&mut self, mut ending: Ending) -> Result<()> {
        match &mut self.store.letters {
            Some(letters) if ending.succeeded => letters.succeeded(ending.key),
            Some(letters) => letters.failed(ending.key, &ending.bytes)?,
            None => {}
        }
        if ending.succeeded {
            self.records.push(std::mem::take(&mut ending.bytes));
        }
        if ending.receipt.is_some() {
            self.receipts.push(ending);
        }
        Ok(())
    }

    fn has_enough_to_write(&self) -> bool {
        let held = |size: fn(&Vec<u8>) -> usize| self.records.iter().map(size).sum::<usize>();
        self.store.compression.is_none() || held(Vec::len) >= MEMBER || held(Vec::capacity) > BACKLOG
    }

    fn write(&mut self) -> Result<()> {
        // A reader gets one record at a time, so that a stop can fall between two and count them.
        let at_once = if self.has_reader && self.store.compression.is_none() { 1 } else { usize::MAX };
        for records in self.records.chunks(at_once) {
            ensure!(!self.shared.is_cut_off.load(Relaxed), "the output was cut off");
            self.store.write(records)?;
            self.shared.unwritten.fetch_sub(records.len() as u64, Relaxed);
        }
        self.spares.keep(&mut self.records);
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.store.sync()?;
        self.sync_at = None;
        if !self.holds.is_empty() {
            self.store.save_holds(std::mem::take(&mut self.holds))?;
        }
        let receipts = std::mem::take(&mut self.receipts);
        if let Some(tell) = &mut self.on_synced {
            tell(receipts);
        }
        Ok(())
    }
}
