//! The one place where a job ends. Its rows or its dead letter go to the writer, the jobs that it leads to enter the
//! queue, and the watchers are told.

use std::sync::Arc;

use anyhow::Result;

use super::failure_reason::FailureReason;
use super::items::ItemTracker;
use super::job_state::JobState;
use super::page_limit::PageLimit;
use super::pipeline::Encoded;
use super::queue::JobQueue;
use crate::cache::NewReply;
use crate::changes::Update;
use crate::job::{Address, Job, JobKey, SAME_REQUEST};
use crate::policy::class::Class;
use crate::policy::{DomainId, Time};
use crate::process::{self, Admission, Plan};
use crate::recipe::{Skipped, SkippedCounts};
use crate::settings::Settings;
use crate::source::QueuedJob;
use crate::source::filter::JobFilter;
use crate::store::dead_letter::DeadLetter;
use crate::store::writer::Writer;
use crate::store::{Completion, JobOutcome, Rows};
use crate::watch::Watch;
use crate::watch::event::{Event, Success, ValueWarnings};

/// How a job ends.
pub enum Ending {
    Page(Box<Plan>, Encoded),
    /// A discovered job gives neither rows nor a dead letter.
    Skipped(Skipped),
    Failed(FailureReason),
    /// It stays unfinished in the journal, so that a higher `--max-pages` can continue from it.
    BeyondLimit,
}

pub struct Recorder<'a> {
    pub writer: Writer,
    pub watch: &'a mut Watch,
    pub page_limit: PageLimit,
    /// Replies for the cache that belong to no job, such as robots.txt. They go with the next commit.
    pub replies: Vec<NewReply>,
    pub filter: JobFilter,
    pub items: ItemTracker,
    pub settings: Arc<Settings>,
    /// What dead letters say about the run: the name of its output, the names of its fields, and its credentials.
    pub output_name: String,
    pub fields: Vec<String>,
    pub credentials: Option<u16>,
    /// The source hands out the discovered jobs, so they do not enter this run's queue directly.
    pub is_shared: bool,
}

impl Recorder<'_> {
    /// `domain` is that of the job's last request.
    pub fn finish_job(
        &mut self,
        now: Time,
        queue: &mut JobQueue,
        state: &mut JobState,
        domain: DomainId,
        ending: Ending,
    ) -> Result<()> {
        let (mut completion, update) = match ending {
            Ending::Page(plan, mut encoded) => {
                if plan.skipped.has(Skipped::Robots) {
                    self.items.on_disallowed(state.visit(&self.settings), true);
                } else {
                    state.replies.append(&mut encoded.replies);
                }
                self.page(now, queue, state, domain, *plan, encoded)?
            }
            Ending::Skipped(reason) => {
                if matches!(reason, Skipped::Robots) {
                    self.items.on_disallowed(state.visit(&self.settings), false);
                }
                (self.skip(state.key, reason), Update::default())
            }
            Ending::Failed(reason) => {
                state.replies.clear();
                if matches!(reason.status, Some(404 | 410)) {
                    self.items.on_no_such_page(state.step(&self.settings), state.job(), state.key);
                }
                (self.fail(state, reason, queue.domains.name(domain)), Update::default())
            }
            Ending::BeyondLimit => {
                self.count_skipped(Skipped::MaxPages, 1);
                return queue.leave_level(now, state);
            }
        };
        self.items.complete(state.job(), &mut completion, update)?;
        let receipt = state.queued.receipt.take();
        self.replies.append(&mut state.replies);
        let replies = std::mem::take(&mut self.replies);
        self.writer.write(Completion { receipt, replies, counts_for: state.counts_for, ..completion });
        queue.leave_level(now, state)
    }

    /// Ends a row that cannot be fetched at all, and so never entered the queue.
    pub fn reject(&mut self, mut queued: QueuedJob, reason: String) {
        let key = queued.job.key();
        let receipt = queued.receipt.take();
        let letter = FailureReason::new(Class::InvalidUrl, None, reason).into_letter(queued, "", &self.output_name);
        let completion = self.failure(key, letter);
        self.writer.write(Completion { receipt, ..completion });
    }

    pub fn count_skipped(&mut self, reason: Skipped, jobs: u64) {
        if jobs > 0 {
            self.watch.emit(&Event::Skipped(&SkippedCounts::of(reason, jobs)));
        }
    }

    /// A page's rows are committed together with the jobs that it leads to.
    fn page(
        &mut self,
        now: Time,
        queue: &mut JobQueue,
        state: &JobState,
        domain: DomainId,
        mut plan: Plan,
        mut encoded: Encoded,
    ) -> Result<(Completion, Update)> {
        for (key, job) in plan.jobs.iter().filter(|_| self.settings.changes.is_some()) {
            if self.filter.has_failed(*key) {
                self.items.on_link_to_failure(job, *key);
            }
        }
        let aliases = match process::admit(&mut plan, state.job(), state.queued.is_recorded, &self.filter) {
            Admission::Page { aliases, is_copy } => {
                if is_copy {
                    encoded.rows = Rows::default();
                    encoded.each_row.clear();
                    // An earlier run may have kept this copy, and its items are not gone.
                    let has_key = !state.step(&self.settings).key.is_empty();
                    plan.sightings.retain(|sighting| has_key && sighting.known_copies > 0);
                }
                aliases
            }
            Admission::Dropped(reason) => return Ok((self.skip(state.key, reason), Update::default())),
            Admission::Incomplete(message) => {
                let reason = FailureReason::new(Class::Incomplete, None, message);
                return Ok((self.fail(state, reason, queue.domains.name(domain)), Update::default()));
            }
        };
        let may_have_been_served = state.last_failure.as_ref().is_some_and(|last| last.class != Class::RateLimited);
        if may_have_been_served && state.job().request_variant().contains(SAME_REQUEST) {
            plan.skipped.add(Skipped::RetriedCursor);
        }
        let counts = self.items.on_page(state.visit(&self.settings), &mut plan, &mut encoded.rows, &encoded.each_row);
        if !encoded.each_row.is_empty() {
            self.watch.emit(&Event::Items(&counts));
        }
        let mut discovered = Vec::new();
        for (_, job) in plan.jobs {
            discovered.push(self.enqueue(now, queue, job, &mut plan.skipped)?);
        }
        self.watch.emit(&Event::Succeeded(&Success {
            domain: queue.domains.name(domain),
            step: &state.step(&self.settings).table,
            bytes: encoded.body_len,
            rows: encoded.rows.count,
            change: plan.change,
            found: plan.found,
            children: &plan.children,
            null_fields: &plan.null_fields,
            has_no_items: plan.has_no_items,
            warnings: &ValueWarnings {
                undecodable_field: plan.undecodable_field,
                long_cells: encoded.long_cells,
                unread_values: plan.unread_values,
            },
            discovered: discovered.len() as u64,
            skipped: &plan.skipped,
        }));
        let completion = Completion::new(state.key, JobOutcome::Succeeded(encoded.rows));
        Ok((Completion { discovered, aliases, ..completion }, plan.update))
    }

    fn enqueue(&mut self, now: Time, queue: &mut JobQueue, job: Job, skipped: &mut SkippedCounts) -> Result<Job> {
        let step = self.settings.step(&self.settings.usual, &job.step);
        let queued = QueuedJob::from(job);
        if step.is_some_and(|step| !self.page_limit.accept_discovery(&queued.job, step)) {
            skipped.add(Skipped::MaxPages);
        } else if let (false, Ok(address)) = (self.is_shared, Address::of(&queued.job.url)) {
            queue.add(now, &queued, &self.settings.group_by.name(address.host_and_port()))?;
        }
        Ok(queued.job)
    }

    fn skip(&mut self, key: JobKey, reason: Skipped) -> Completion {
        self.count_skipped(reason, 1);
        Completion::new(key, JobOutcome::Succeeded(Rows::default()))
    }

    fn fail(&mut self, state: &JobState, reason: FailureReason, domain: &str) -> Completion {
        let has_more_pages = state.job().is_next_page() && reason.class != Class::Incomplete;
        self.count_skipped(Skipped::NextFailed, has_more_pages.into());
        let method = state.step(&self.settings).request.unusual_method(state.job());
        let mut letter = state.to_letter(reason, domain, &self.output_name, &self.settings.secrets);
        // A replay may go through as many empty pages again.
        letter.lineage.iter_mut().flat_map(|lineage| &mut lineage.chain).for_each(|chain| chain.stale_pages = 0);
        self.failure(state.key, letter.with_method(method))
    }

    fn failure(&mut self, key: JobKey, letter: DeadLetter) -> Completion {
        let letter = DeadLetter { fields: self.fields.clone(), credentials: self.credentials, ..letter };
        self.watch.emit(&Event::Failed(&letter));
        Completion::new(key, JobOutcome::Failed(letter.to_line()))
    }
}
