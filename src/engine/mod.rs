//! One run: it takes jobs from a source, has the scheduler decide when to send them, and commits their results.
//!
//! ```text
//! source ─▶ queue (frontier, scheduler) ─▶ pool ─▶ worker: transport, pipeline ─▶ dispatcher ─▶ recorder ─▶ writer
//!             ▲                     retries, redirects and discovered jobs            │
//!             └───────────────────────────────────────────────────────────────────────┘
//! ```

mod crawl_levels;
mod dispatcher;
mod domains;
mod doubts;
mod event_loop;
mod failure_reason;
mod form_login;
mod frontier;
mod items;
mod job_state;
mod logins;
mod messages;
mod missed_items;
mod page_limit;
mod page_network;
mod pipeline;
mod pool;
mod queue;
mod recorder;
mod release;
mod renderer;
mod resource_jobs;
mod robots;
mod shared_files;
mod shutdown;
pub mod signals;
mod source_reader;
mod stored_jobs;
mod work_queue;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::Instant;

use self::dispatcher::Dispatcher;
use self::event_loop::EventLoop;
use self::items::ItemTracker;
use self::logins::Logins;
use self::page_limit::PageLimit;
use self::pipeline::Pipeline;
use self::pool::WorkerPool;
use self::queue::JobQueue;
use self::recorder::Recorder;
pub use self::shared_files::SharedFiles;
pub use self::shutdown::End;
use self::signals::Signals;
use crate::settings::Settings;
use crate::source::Source;
use crate::source::filter::JobFilter;
use crate::store::Store;
use crate::store::buffer_pool::BufferPool;
use crate::store::journal::SavedDomain;
use crate::store::writer::Writer;
use crate::transport::http::body::BodyStorage;
use crate::transport::http::headers;
use crate::transport::{Resources, Stored};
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
    pub shared: SharedFiles,
    pub filter: JobFilter,
    /// The name that dead letters give the output.
    pub output_name: String,
    /// The folder for the frontier and for large bodies.
    pub temporary_folder: PathBuf,
}

impl Run {
    pub async fn run(self, source: &mut dyn Source, context: &mut RunContext) -> End {
        let Self { settings, store, shared, filter, output_name, temporary_folder } = self;
        let shared_queue = source.shared_queue();
        let is_shared = shared_queue.is_some();

        let mut queue = JobQueue::new(settings.clone(), temporary_folder.clone(), is_shared);
        queue.tries_cache = shared.cache.is_some();
        for saved in store.earlier.domains.into_iter().chain(context.domains.drain(..)) {
            queue.add_saved_domain(saved);
        }

        let storage = Arc::new(BodyStorage::new(temporary_folder));
        let unfinished = store.committer.unfinished_jobs();
        let items =
            unfinished.and_then(|jobs| ItemTracker::new(&settings, shared.changes.clone(), store.earlier.marks, jobs));
        let items = match items {
            Ok(items) => items,
            Err(error) => return error.into(),
        };
        let resources = Resources {
            network: settings.network.clone(),
            stored: Stored { cache: shared.cache, storage: storage.clone() },
            storage,
            downloads: shared.downloads,
            changes: shared.changes,
        };
        let buffers = BufferPool::default();
        let (sender, worker_events) = mpsc::unbounded_channel();
        let pipeline = Pipeline::new(settings.clone(), resources, store.encoder, buffers.clone(), filter.clone());
        let pool = WorkerPool::new(Arc::new(pipeline), sender);

        let page_limit = PageLimit::new(!is_shared, store.earlier.pages);
        let recorder = Recorder {
            writer: Writer::start(store.committer, buffers, shared_queue),
            watch: &mut context.watch,
            page_limit,
            replies: Vec::new(),
            filter,
            items,
            fields: settings.layout(Default::default()).extracted_names(),
            credentials: headers::credentials_id(&settings.network.header_values),
            settings: settings.clone(),
            output_name,
            is_shared,
        };
        let logins = Logins::new(settings.clone());
        let dispatcher = Dispatcher { queue, pool, recorder, logins, settings, robots: Default::default() };

        let event_loop = EventLoop::new(dispatcher, context.signals.clone(), context.deadline);
        let (end, domains) = event_loop.run(source, worker_events).await;
        context.domains = domains;
        end
    }
}
