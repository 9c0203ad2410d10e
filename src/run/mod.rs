//! One run: it takes jobs from a source, has the scheduler decide when to send them, and commits their results.
//!
//! ```text
//! source ─▶ queue (frontier, scheduler) ─▶ pool ─▶ worker ─▶ processor ─▶ recorder ─▶ writer
//!             ▲          retries, redirects and discovered jobs               │
//!             └───────────────────────── dispatcher ◀─────────────────────────┘
//! ```

mod body_rules;
mod comparison;
mod crawl_levels;
mod dispatcher;
mod domains;
mod download;
mod encoder;
mod event_loop;
mod extraction;
mod frontier;
mod inlet;
mod job_state;
mod logins;
mod page_limit;
mod pool;
mod processor;
mod queue;
mod recorder;
mod release;
mod result;
mod robots;
mod shutdown;
pub mod signals;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::Instant;

use self::dispatcher::Dispatcher;
use self::encoder::Encoder;
use self::event_loop::EventLoop;
pub use self::job_state::first_target;
use self::page_limit::PageLimit;
use self::pool::WorkerPool;
use self::processor::Processor;
use self::queue::JobQueue;
use self::recorder::Recorder;
pub use self::shutdown::End;
use self::signals::Signals;
use self::worker::Workers;
use crate::fetch::body::BodyStorage;
use crate::settings::Settings;
use crate::source::Source;
use crate::source::filter::JobFilter;
use crate::store::Store;
use crate::store::buffer_pool::BufferPool;
use crate::store::journal::SavedDomain;
use crate::store::writer::Writer;
use crate::watch::Watch;

/// What the runs of one command share. A replay makes one run for each output.
pub struct RunContext {
    pub watch: Watch,
    pub signals: Signals,
    pub deadline: Option<Instant>,
    /// The waits and limits that the runs so far have learned.
    pub domains: Vec<SavedDomain>,
}

pub struct Run {
    pub settings: Arc<Settings>,
    pub store: Store,
    pub filter: JobFilter,
    /// The name that dead letters give the output.
    pub output_name: String,
    /// The folder for the frontier and for large bodies.
    pub temporary_folder: PathBuf,
}

impl Run {
    pub async fn run(self, source: &mut dyn Source, context: &mut RunContext) -> End {
        let Self { settings, store: Store { sink, format, earlier, shared }, filter, output_name, temporary_folder } =
            self;
        let shared_queue = source.shared_queue();
        let is_shared = shared_queue.is_some();

        let mut queue = JobQueue::new(settings.clone(), temporary_folder.clone(), is_shared);
        earlier.domains.into_iter().chain(context.domains.drain(..)).for_each(|saved| queue.add_saved_domain(saved));

        let (sender, worker_events) = mpsc::unbounded_channel();
        let (buffers, storage) = (BufferPool::default(), Arc::new(BodyStorage::new(temporary_folder)));
        let processor =
            Processor::new(settings.clone(), Encoder { format, buffers: buffers.clone() }, storage.clone(), shared);
        let pool = WorkerPool::new(settings.clone(), Workers::new(settings.clone(), processor, storage, sender));

        let writer = Writer::start(sink, buffers, shared_queue);
        let recorder = Recorder::new(writer, &mut context.watch, filter, output_name);
        // A shared queue applies the limit itself, as it has every worker's pages.
        let page_limit = PageLimit::new(settings.max_discovered_pages.filter(|_| !is_shared), earlier.pages);
        let dispatcher = Dispatcher::new(settings.clone(), (queue, pool, recorder), page_limit, is_shared);

        let event_loop = EventLoop::new(settings, dispatcher, context.signals.clone(), context.deadline);
        let (end, domains) = event_loop.run(source, worker_events).await;
        context.domains = domains;
        end
    }
}
