//! Runs slow work, such as parsing, away from the threads that serve the sockets.
//!
//! Waking a thread costs about as much as parsing a small page. So work is handed over, and its results are handed back,
//! in batches.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::system::lock;

/// How long the results of brief work are collected before they are handed back.
const BATCH_TIME: Duration = Duration::from_millis(1);

/// Passes a result to the task that waits for it.
type Delivery = Box<dyn FnOnce() + Send>;

struct Work {
    run: Box<dyn FnOnce() -> Delivery + Send>,
    is_brief: bool,
}

pub struct WorkQueue {
    max_threads: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Work>,
    threads: usize,
}

impl WorkQueue {
    pub fn new(max_threads: usize) -> Arc<Self> {
        Arc::new(Self { max_threads, state: Mutex::default() })
    }

    /// Returns `None` if `work` panics. Earlier results may wait for work that `is_brief`.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        is_brief: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        let run = Box::new(move || -> Delivery {
            // Nothing waits for the result once the run has ended.
            let result = (!sender.is_closed()).then(work);
            Box::new(move || _ = sender.send(result))
        });
        lock(&self.state).waiting.push_back(Work { run, is_brief });
        // The other tasks that are ready add their work first.
        tokio::task::yield_now().await;
        self.add_thread();
        receiver.await.ok().flatten()
    }

    fn add_thread(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if !state.waiting.is_empty() && state.threads < self.max_threads {
            state.threads += 1;
            drop(state);
            let queue = self.clone();
            tokio::task::spawn_blocking(move || queue.drain());
        }
    }

    fn drain(&self) {
        let mut results = Vec::new();
        let mut batch_began = Instant::now();
        while let Some(work) = self.next_or_leave() {
            if !work.is_brief || batch_began.elapsed() >= BATCH_TIME {
                deliver(std::mem::take(&mut results));
                batch_began = Instant::now();
            }
            results.extend(catch_unwind(AssertUnwindSafe(work.run)));
        }
        deliver(results);
    }

    fn next_or_leave(&self) -> Option<Work> {
        let mut state = lock(&self.state);
        let work = state.waiting.pop_front();
        state.threads -= usize::from(work.is_none());
        work
    }
}

/// One task wakes all the others, so that the runtime's thread is woken only once.
fn deliver(results: Vec<Delivery>) {
    if !results.is_empty() {
        tokio::spawn(async { results.into_iter().for_each(|deliver| deliver()) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_costs_only_its_own_result() {
        let queue = WorkQueue::new(1);
        let results = tokio::join!(queue.run(true, || 1), queue.run(true, || panic!()), queue.run(true, || 3));
        assert_eq!(results, (Some(1), None::<u8>, Some(3)));
        assert_eq!(queue.run(true, || 4).await, Some(4));
    }

    #[tokio::test]
    async fn a_result_does_not_wait_for_long_work() {
        let queue = WorkQueue::new(1);
        let (sender, receiver) = std::sync::mpsc::channel();
        let brief = async { sender.send(queue.run(true, || 1).await) };
        let long = queue.run(false, move || receiver.recv_timeout(Duration::from_secs(60)));
        assert_eq!(tokio::join!(brief, long).1, Some(Ok(Some(1))));
    }
}
