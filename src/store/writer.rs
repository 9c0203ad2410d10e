//! The one thread that writes. It groups finished jobs into batches, and commits each batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use tokio::sync::{Notify, oneshot};

use super::buffer_pool::BufferPool;
use super::committer::Committer;
use super::completion::{Completion, JobOutcome};
use super::destination::Batching;
use super::journal::SavedDomain;
use crate::job::Job;

/// With more than this many bytes waiting to be written, the run sends no more requests.
const MAX_BACKLOG: usize = 16 << 20;
const MAX_BATCH: usize = MAX_BACKLOG / 4;
/// After a write the thread sleeps this long, so that a busy run wakes it once for a batch and not for each record.
const SLEEP: Duration = Duration::from_millis(6);
/// This many waiting bytes end the sleep, because more would push the rest of the run out of the processor's cache.
const WAKE_BYTES: usize = 256 << 10;
/// Each commit of a fleet's worker costs the server several commands, so its jobs wait this long for others.
const SHARED_DELAY: Duration = Duration::from_secs(1);
/// Roughly the memory that a job takes, apart from its records.
const JOB_BYTES: usize = 256;

/// Is told, on the writer's thread, what has become durable.
pub trait CommitListener: Send {
    /// Receives the committed jobs that have a receipt, without their records.
    fn on_commit(&mut self, completions: Vec<Completion>);

    fn on_domain_change(&mut self, domain: SavedDomain);
}

enum Message {
    Completion(Completion),
    Domain(SavedDomain),
    /// Commit now, then answer.
    Commit(oneshot::Sender<()>),
    Close {
        finished: bool,
    },
}

#[derive(Default)]
struct Shared {
    backlog: AtomicUsize,
    /// Successful jobs that have not yet reached the output.
    unwritten: AtomicU64,
    is_aborted: AtomicBool,
    caught_up: Notify,
}

/// The run's handle to the thread.
pub struct Writer {
    messages: mpsc::Sender<Message>,
    shared: Arc<Shared>,
    thread: Thread,
    result: Option<oneshot::Receiver<Result<()>>>,
    may_block: bool,
}

impl Writer {
    pub fn start(committer: Committer, buffers: BufferPool, listener: Option<Box<dyn CommitListener>>) -> Self {
        let (messages, inbox) = mpsc::channel();
        let (result_sender, result) = oneshot::channel();
        let shared = Arc::<Shared>::default();
        let batching = committer.batching();
        let state = WriterThread {
            committer,
            batching,
            shared: shared.clone(),
            buffers,
            listener,
            batch: Vec::new(),
            batch_bytes: 0,
        };
        // `run` drops the committer, so the output's lock is free by the time the result arrives.
        let thread = thread::spawn(move || _ = result_sender.send(state.run(&inbox))).thread().clone();
        Self { messages, shared, thread, result: Some(result), may_block: batching.may_block }
    }

    pub fn write(&self, completion: Completion) {
        let size = memory_of(&completion);
        let backlog = self.shared.backlog.fetch_add(size, Relaxed);
        self.shared.unwritten.fetch_add(u64::from(completion.rows().is_some()), Relaxed);
        // If the thread has ended, `changed` reports why.
        let _ = self.messages.send(Message::Completion(completion));
        if (backlog..backlog + size).contains(&WAKE_BYTES) {
            self.thread.unpark();
        }
    }

    pub fn save_domain(&self, domain: SavedDomain) {
        let _ = self.messages.send(Message::Domain(domain));
        self.thread.unpark();
    }

    /// Commits without waiting for the timer. The receiver is answered when that is done.
    pub fn commit_now(&self) -> oneshot::Receiver<()> {
        let (answer, committed) = oneshot::channel();
        let _ = self.messages.send(Message::Commit(answer));
        committed
    }

    pub fn is_behind(&self) -> bool {
        self.shared.backlog.load(Relaxed) > MAX_BACKLOG
    }

    /// Whether the output is a pipe or a terminal, whose reader can block a write for ever.
    pub fn may_block(&self) -> bool {
        self.may_block
    }

    pub fn unwritten(&self) -> u64 {
        self.shared.unwritten.load(Relaxed)
    }

    /// Waits until the writer has caught up or has ended.
    pub async fn changed(&mut self) -> Result<()> {
        let Some(result) = &mut self.result else { return std::future::pending().await };
        let result = tokio::select! {
            () = self.shared.caught_up.notified() => return Ok(()),
            result = result => result,
        };
        self.result = None;
        result.unwrap_or_else(|_| Err(anyhow!("the writer stopped")))
    }

    /// Writes and commits what is left. `finished` says that the run has no jobs left.
    pub async fn close(&mut self, finished: bool) -> Result<()> {
        let _ = self.messages.send(Message::Close { finished });
        self.thread.unpark();
        self.join().await
    }

    /// Ends after the job that is being written, and drops the rest as a crash would.
    pub async fn abort(&mut self) {
        self.shared.is_aborted.store(true, Relaxed);
        let _ = self.join().await;
    }

    async fn join(&mut self) -> Result<()> {
        while self.result.is_some() {
            self.changed().await?;
        }
        Ok(())
    }
}

fn memory_of(completion: &Completion) -> usize {
    let bytes = match &completion.outcome {
        JobOutcome::Succeeded(rows) => rows.bytes.capacity(),
        JobOutcome::Failed(line) => line.capacity(),
    };
    let update = completion.update.as_ref().map_or(0, |update| update.get().len());
    let replies: usize = completion.replies.iter().map(|reply| reply.record.len()).sum();
    let marks = size_of_val(completion.marks.as_slice());
    bytes + update + marks + replies + JOB_BYTES + completion.discovered.iter().map(Job::memory).sum::<usize>()
}

struct WriterThread {
    committer: Committer,
    batching: Batching,
    shared: Arc<Shared>,
    buffers: BufferPool,
    listener: Option<Box<dyn CommitListener>>,
    /// Not yet committed.
    batch: Vec<Completion>,
    batch_bytes: usize,
}

impl WriterThread {
    fn run(mut self, inbox: &mpsc::Receiver<Message>) -> Result<()> {
        let mut began: Option<Instant> = None;
        loop {
            let timeout = began.map_or(Duration::MAX, |began| self.max_delay().saturating_sub(began.elapsed()));
            let first = match inbox.recv_timeout(timeout) {
                Err(RecvTimeoutError::Disconnected) => Some(Message::Close { finished: false }),
                first => first.ok(),
            };
            let request = self.receive(first.into_iter().chain(inbox.try_iter()))?;
            let is_due = began.get_or_insert_with(Instant::now).elapsed() >= self.max_delay();
            if is_due || request.is_some() || self.batch_bytes >= self.batching.min_bytes {
                self.commit()?;
                began = None;
            }
            match request {
                Some(Message::Close { finished }) => return self.committer.close(finished),
                Some(Message::Commit(answer)) => _ = answer.send(()),
                _ if self.shared.backlog.load(Relaxed) <= WAKE_BYTES => thread::park_timeout(SLEEP),
                _ => {}
            }
        }
    }

    /// A worker's discoveries reach the queue only with their commit, so they are not held back any longer.
    fn max_delay(&self) -> Duration {
        let may_wait = self.listener.is_some() && self.batch.iter().all(|job| job.discovered.is_empty());
        if may_wait { SHARED_DELAY } else { self.batching.max_delay }
    }

    /// Adds messages to the batch until it is full. Returns a request to commit or close, if one comes.
    fn receive(&mut self, messages: impl Iterator<Item = Message>) -> Result<Option<Message>> {
        let mut received = 0;
        let mut request = None;
        for message in messages {
            match message {
                Message::Completion(completion) => {
                    received += memory_of(&completion);
                    self.batch.push(completion);
                }
                Message::Domain(domain) => {
                    self.committer.save_domain(&domain)?;
                    if let Some(listener) = &mut self.listener {
                        listener.on_domain_change(domain);
                    }
                }
                Message::Commit(_) | Message::Close { .. } => request = Some(message),
            }
            if received > MAX_BATCH || request.is_some() {
                break;
            }
        }
        self.batch_bytes += received;
        if self.shared.backlog.fetch_sub(received, Relaxed) > MAX_BACKLOG {
            self.shared.caught_up.notify_one();
        }
        Ok(request)
    }

    fn commit(&mut self) -> Result<()> {
        // A reader that may block gets one job at a time, so that an abort falls between two jobs.
        let chunk_len = if self.batching.may_block && self.batching.min_bytes == 0 { 1 } else { usize::MAX };
        for chunk in self.batch.chunks(chunk_len) {
            ensure!(!self.shared.is_aborted.load(Relaxed), "the output was abandoned");
            self.committer.commit(chunk)?;
            self.shared.unwritten.fetch_sub(chunk.iter().filter_map(Completion::rows).count() as u64, Relaxed);
        }
        self.batch.iter_mut().for_each(|completion| completion.replies = Vec::new());
        self.buffers.recycle(self.batch.iter_mut().filter_map(|completion| match &mut completion.outcome {
            JobOutcome::Succeeded(rows) => Some(std::mem::take(rows).bytes),
            JobOutcome::Failed(_) => None,
        }));
        let with_receipts: Vec<_> = self.batch.drain(..).filter(|completion| completion.receipt.is_some()).collect();
        if let Some(listener) = self.listener.as_mut().filter(|_| !with_receipts.is_empty()) {
            listener.on_commit(with_receipts);
        }
        self.batch_bytes = 0;
        Ok(())
    }
}
