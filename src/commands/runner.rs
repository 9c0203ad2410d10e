//! Executes the runs of one command. It owns the async runtime, the signal handlers and the closing summary.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;

use super::exit_status::{BAD_USAGE, STDOUT_CLOSED, STOPPED, SUCCESS, URLS_FAILED};
use super::next_steps::NextSteps;
use super::setup::Setup;
use crate::cache::Cache;
use crate::changes::{ChangeFile, Mark};
use crate::cli::Config;
use crate::engine::signals::Signals;
use crate::engine::{End, Run, RunContext, SharedFiles};
use crate::files;
use crate::fleet::status::Counts;
use crate::job::MetaKeys;
use crate::source::Source;
use crate::source::filter::{JobFilter, Skip, SkipCounts};
use crate::store::{self, Check, DeadLetterFile, Mode, OutputPlan, Store};
use crate::text::count;
use crate::watch::Watch;

pub struct Runner {
    runtime: Runtime,
    began: Instant,
    pub skipped: Arc<SkipCounts>,
    pub context: RunContext,
    /// In a fleet, the totals of the whole job. They decide the exit status instead of this worker's own totals.
    pub shared_counts: Option<Counts>,
    /// The first run's config. Its flags for monitoring and for the exit status apply to the whole command.
    config: Config,
    /// They stay open and locked until the command ends, since several runs of a replay may use one.
    change_files: Vec<Arc<ChangeFile>>,
    caches: Vec<Arc<Cache>>,
    /// Those of the run that was opened last.
    shared: SharedFiles,
}

impl Runner {
    pub fn start(setup: &Setup) -> Result<Self> {
        let config = setup.config.clone();
        // On one core, more threads would only add context switches.
        let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
        let mut builder = if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        // Responses that are read a few at a time are still in the processor's cache when they become records.
        // Polling the sockets only when a batch is done keeps each step's code in the cache too, which saves about 6%.
        let runtime = builder.enable_all().max_io_events_per_tick(32).event_interval(255).build()?;
        let records_on_terminal = files::is_stdout(&setup.output) && io::stdout().is_terminal();
        let options = config.watch.options()?;
        let tls = &setup.settings.network.tls;
        let watch = runtime.block_on(async { Watch::new(options, tls, records_on_terminal) })?;
        let deadline = config.load.deadline.map(|span| Instant::now() + span);
        Ok(Self {
            runtime,
            began: Instant::now(),
            skipped: Arc::default(),
            shared_counts: None,
            context: RunContext { watch, signals: Signals::listen()?, deadline, domains: Vec::new() },
            config,
            change_files: Vec::new(),
            caches: Vec::new(),
            shared: SharedFiles::default(),
        })
    }

    pub fn note(&self, text: &str) {
        self.context.watch.console.note(text);
    }

    pub fn warn(&self, text: &str) {
        self.context.watch.console.warn(text);
    }

    /// Opens a run's files. `meta` is the list's columns, and `letters` is `None` if they are kept elsewhere.
    pub fn open(
        &mut self,
        setup: &Setup,
        mode: Mode,
        meta: MetaKeys,
        letters: Option<DeadLetterFile>,
        check: Check<'_>,
    ) -> Result<Store> {
        let changes = setup.settings.changes.as_deref().map(|path| self.change_file(path)).transpose()?;
        let cache = setup.config.cache.cache.as_deref().map(|path| self.cache(path, setup.config.cache.offline));
        let cache = cache.transpose()?;
        let downloads = setup.open_folders(letters.as_ref().map(DeadLetterFile::path))?;
        self.shared = SharedFiles { downloads: downloads.map(Arc::new), cache, changes };
        let layout = setup.settings.layout(meta);
        let settings = serde_json::to_value(&setup.saved)?;
        let finisher = Arc::new(self.shared.clone());
        let plan = OutputPlan { path: setup.output.clone(), format: setup.format(), layout, mode, settings, finisher };
        let store = store::open(&plan, letters, check)?;
        if let Some(jar) = setup.settings.network.cookies.as_ref().filter(|_| !files::is_stream(&setup.output)) {
            let request = &setup.settings.usual.request;
            let headers = request.headers.current();
            let copied = headers.typed("cookie").filter(|_| request.copied_origin.is_some()).unwrap_or_default();
            jar.keep_renewals(&setup.output, copied, store.earlier.run.is_some());
        }
        Ok(store)
    }

    fn change_file(&mut self, path: &Path) -> Result<Arc<ChangeFile>> {
        if let Some(file) = self.change_files.iter().find(|file| files::is_same(file.path(), path)) {
            return Ok(file.clone());
        }
        let file = Arc::new(ChangeFile::open(path)?);
        self.change_files.push(file.clone());
        Ok(file)
    }

    fn cache(&mut self, path: &Path, is_offline: bool) -> Result<Arc<Cache>> {
        if let Some(cache) = self.caches.iter().find(|cache| files::is_same(cache.path(), path)) {
            return Ok(cache.clone());
        }
        let cache = Arc::new(Cache::open(path, is_offline)?);
        cache.warning.iter().for_each(|warning| self.warn(warning));
        self.caches.push(cache.clone());
        Ok(cache)
    }

    /// Shows the warnings about an output that was just opened, and returns the filter for its jobs.
    pub fn filter_for(&self, store: &mut Store) -> JobFilter {
        store.earlier.warnings.iter().for_each(|warning| self.warn(warning));
        JobFilter::new(&mut store.earlier, store.encoder.clone(), self.skipped.clone())
    }

    /// `output_name` is the name that dead letters give the output.
    pub fn run(
        &mut self,
        setup: &Setup,
        output_name: String,
        store: Store,
        filter: JobFilter,
        source: &mut dyn Source,
    ) -> End {
        // The system's temporary folder is often held in memory, so temporary files go beside the output if they can.
        let temporary_folder =
            if files::is_stream(&setup.output) { std::env::temp_dir() } else { files::folder_of(&setup.output).into() };
        let layout = setup.settings.layout(MetaKeys::default());
        self.context.watch.summary.has_fields |= !layout.fields.is_empty() || layout.has_open_fields;
        layout.steps.iter().for_each(|(name, _)| self.context.watch.summary.add_step(name));
        let had_page = |has_data| Mark::Page { has_data }.is_in(&store.earlier.marks);
        let was_empty = had_page(false) && !had_page(true) && !setup.config.extract.allow_empty;
        if store.earlier.run.is_none() || was_empty || setup.config.output.append {
            let flags = setup.config.given().top.entries().map(|(flag, value)| (flag.name.as_str(), value));
            self.context.watch.empty_run.watch(flags, was_empty);
        }
        let run = Run {
            settings: setup.settings.clone(),
            store,
            shared: std::mem::take(&mut self.shared),
            filter,
            output_name,
            temporary_folder,
        };
        self.runtime.block_on(run.run(source, &mut self.context))
    }

    /// Ends the command's work without a summary, and returns what has watched it.
    pub fn close(mut self) -> Watch {
        self.runtime.block_on(self.context.watch.finish());
        // Requests that were left in flight, and lookups that cannot be cancelled, are not waited for.
        self.runtime.shutdown_background();
        // A cache that cannot be closed is repaired by the next run, like one that a kill has left.
        self.caches.iter().for_each(|cache| _ = cache.close());
        self.context.watch
    }

    /// Prints the summary and the commands to run next, and returns the exit status.
    pub fn finish(self, end: End, next: &NextSteps) -> u8 {
        let skipped = &self.skipped.clone();
        let config = self.config.clone();
        let shared_counts = self.shared_counts;
        let began = self.began;
        let Watch { console, summary, empty_run, .. } = &self.close();
        let elapsed = began.elapsed();
        let no_data = empty_run.message().filter(|_| matches!(end, End::Finished));
        // The other workers of a fleet may have found data.
        let has_seen_all = shared_counts.is_none_or(|job| job.succeeded <= summary.succeeded);
        let (failed, succeeded) = match shared_counts {
            Some(job) => (job.failed, job.succeeded),
            None => (summary.failed + skipped.get(Skip::Failed), summary.succeeded + skipped.get(Skip::Succeeded)),
        };
        let status = match &end {
            End::Finished if no_data.is_some() && has_seen_all => URLS_FAILED,
            End::Finished if config.output.max_failed.allows(failed, failed + succeeded) => SUCCESS,
            End::Finished => URLS_FAILED,
            End::BadInput(_) => BAD_USAGE,
            End::Stopped(_) => STOPPED,
            End::Signal(status) => *status,
            End::StdoutClosed => STDOUT_CLOSED,
        };
        if let Some(path) = &config.watch.summary
            && let Err(error) = write_summary(path, &summary.json(skipped, elapsed, status))
        {
            console.warn(&format!("cannot write {}: {error}", path.display()));
        }
        if let End::StdoutClosed = end {
            return status;
        }
        console.note(&summary.lines(skipped, elapsed, config.load.concurrency).join("\n"));
        if config.crawl.crawl && matches!(end, End::Finished) {
            console.note(&format!("  {}", summary.not_followed.end_of_crawl()));
        }
        no_data.iter().for_each(|message| console.warn(message));
        match end {
            End::Finished if failed == 0 => {}
            End::Finished => {
                let advice = next.dead_letters.advice(&summary.failures, failed);
                if config.watch.quiet && status == URLS_FAILED {
                    console.warn(&format!("{} failed. {advice}", count(failed)));
                } else {
                    console.note(&advice);
                }
            }
            End::Stopped(error) => console.warn(&format!("{error:#}\n{}", next.resume)),
            End::BadInput(error) => console.warn(&format!("{error:#}\nFix that first. {}", next.resume)),
            End::Signal(_) | End::StdoutClosed => console.note(&next.resume),
        }
        status
    }
}

fn write_summary(path: &Path, summary: &serde_json::Value) -> io::Result<()> {
    // `/dev/stderr` may be the user's log file, which must not be emptied.
    let is_stream = files::is_stream(path);
    let mut file = File::options().write(true).create(true).append(is_stream).truncate(!is_stream).open(path)?;
    writeln!(file, "{summary:#}")
}
