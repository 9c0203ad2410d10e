//! Ends jobs: sends each one's rows or dead letter to the writer, and tells the watchers.

use super::job_state::{FailureReason, JobState};
use super::result::PageResult;
use crate::discover::{Skipped, SkippedCounts};
use crate::job::{Job, JobKey};
use crate::policy::class::Class;
use crate::settings::Settings;
use crate::source::QueuedJob;
use crate::source::filter::JobFilter;
use crate::store::dead_letter::DeadLetter;
use crate::store::sink::{Completion, JobOutcome, Rows};
use crate::store::writer::Writer;
use crate::watch::Watch;
use crate::watch::event::{Event, Success};

pub struct Recorder<'a> {
    pub writer: Writer,
    pub watch: &'a mut Watch,
    filter: JobFilter,
    /// The name that dead letters give the output.
    output: String,
}

impl<'a> Recorder<'a> {
    pub fn new(writer: Writer, watch: &'a mut Watch, filter: JobFilter, output: String) -> Self {
        Self { writer, watch, filter, output }
    }

    /// Commits a page's rows together with the jobs that it leads to. `enqueue` is called for each of those that is new.
    pub fn succeed(
        &mut self,
        state: &mut JobState,
        page: PageResult,
        domain: &str,
        mut enqueue: impl FnMut(Job) -> anyhow::Result<Job>,
    ) -> anyhow::Result<()> {
        let PageResult { rows, mut plan, body_len, null_fields, has_no_items, warnings, change, update } = page;
        // A page that is fetched again for its discoveries has claimed its aliases and met its links before.
        let is_repeat = state.queued.is_recorded;
        let mut aliases = Vec::new();
        for alias in plan.aliases {
            if self.filter.is_new(alias.key) {
                aliases.push(alias.key);
            } else if let Some(reason) = alias.if_taken.filter(|_| !is_repeat) {
                self.skip(state, reason);
                return Ok(());
            }
        }
        let has_next_page = plan.jobs.iter().any(|(_, job)| job.is_next_page());
        let new_jobs = plan.jobs.into_iter().filter(|(key, _)| self.filter.is_new(*key) || is_repeat);
        let discovered: Vec<Job> = new_jobs.map(|(_, job)| enqueue(job)).collect::<anyhow::Result<_>>()?;
        if has_next_page && !discovered.iter().any(Job::is_next_page) {
            plan.skipped.add(Skipped::NextIsKnown);
        }
        let unseen = plan.too_deep.iter().filter(|&&key| !self.filter.is_known(key));
        plan.skipped.add_all(&SkippedCounts::of(Skipped::TooDeep, unseen.count() as u64));
        self.watch.emit(&Event::Succeeded(&Success {
            domain,
            bytes: body_len,
            rows: rows.count,
            change,
            null_fields: &null_fields,
            has_no_items,
            warnings: &warnings,
            discovered: discovered.len() as u64,
            skipped: &plan.skipped,
        }));
        self.writer.write(Completion { discovered, aliases, update, ..completion(state, JobOutcome::Succeeded(rows)) });
        Ok(())
    }

    /// Ends a discovered job with neither rows nor a dead letter.
    pub fn skip(&mut self, state: &mut JobState, reason: Skipped) {
        self.watch.emit(&Event::Skipped(&SkippedCounts::of(reason, 1)));
        self.writer.write(completion(state, JobOutcome::Succeeded(Rows::default())));
    }

    /// Counts jobs that `--max-pages` leaves unfinished.
    pub fn count_beyond_limit(&mut self, jobs: u64) {
        if jobs > 0 {
            self.watch.emit(&Event::Skipped(&SkippedCounts::of(Skipped::MaxPages, jobs)));
        }
    }

    pub fn fail(&mut self, mut state: JobState, reason: FailureReason, domain: &str, settings: &Settings) {
        let completion = completion(&mut state, JobOutcome::Failed(Vec::new()));
        if state.job().is_next_page() {
            self.watch.emit(&Event::Skipped(&SkippedCounts::of(Skipped::NextFailed, 1)));
        }
        let method = settings.usual.discovery.request.unusual_method(state.job());
        let letter = state.into_letter(reason, domain, &self.output, &settings.secrets);
        self.write_letter(&letter.with_method(method), completion);
    }

    /// Ends a row that cannot be fetched at all.
    pub fn reject(&mut self, mut queued: QueuedJob, reason: String) {
        let (key, receipt): (JobKey, _) = (queued.job.key(), queued.receipt.take());
        let letter = FailureReason::new(Class::InvalidUrl, None, reason).into_letter(queued, "", &self.output);
        self.write_letter(&letter, Completion { receipt, ..Completion::new(key, JobOutcome::Failed(Vec::new())) });
    }

    fn write_letter(&mut self, letter: &DeadLetter, completion: Completion) {
        self.watch.emit(&Event::Failed(letter));
        self.writer.write(Completion { outcome: JobOutcome::Failed(letter.to_line()), ..completion });
    }
}

fn completion(state: &mut JobState, outcome: JobOutcome) -> Completion {
    Completion {
        receipt: state.queued.receipt.take(),
        counts_for: state.counts_for,
        ..Completion::new(state.key, outcome)
    }
}
