//! The decisions about items that need the whole run: which rows repeat a `--key`, which are one more copy of a known
//! row, and which items are gone. They are made in the order of the commits, so a resume makes the same ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::changes::{
    Change, ChangeFile, ItemCounts, ItemHashes, ItemUpdate, LastValues, Mark, Marks, Sighting, StartState, StoredItem,
    Tracking, Update,
};
use crate::clock;
use crate::job::{Job, JobKey};
use crate::key_set::KeySet;
use crate::process::{Found, Plan};
use crate::recipe::{Skipped, Step, Visit};
use crate::settings::Settings;
use crate::store::{Completion, JobOutcome, Rows};

/// Where one encoded row ends, and what `--key` compares of it.
pub struct EncodedRow {
    pub end: usize,
    pub item: Option<u32>,
    pub hashes: Option<ItemHashes>,
}

pub struct ItemTracker {
    marks: Marks,
    /// `Some` with `--changes`, if any step has items.
    pub file: Option<Arc<ChangeFile>>,
    /// That of the step which reads the list.
    tracking: Tracking,
    /// The discovered jobs that have not succeeded, and how many of them each group of start URLs has.
    unread: KeySet,
    unread_by_group: HashMap<u64, u64>,
    /// In Unix milliseconds. It never goes back, even if the clock does.
    now: i64,
}

/// What the end of a run means for one stored item.
pub struct Missed {
    pub update: ItemUpdate,
    /// If it is to be reported as gone.
    pub last_values: Option<LastValues>,
}

impl ItemTracker {
    /// `marks` and `unfinished` are from the journal.
    pub fn new(
        settings: &Settings,
        file: Option<Arc<ChangeFile>>,
        marks: KeySet,
        mut unfinished: impl Iterator<Item = Result<Job>>,
    ) -> Result<Self> {
        let mut tracker = Self {
            marks: Marks::new(marks),
            file: file.filter(|_| settings.steps().any(|step| step.tracking.has_items)),
            tracking: settings.usual.recipe.first().tracking,
            unread: KeySet::default(),
            unread_by_group: HashMap::new(),
            now: 0,
        };
        if tracker.file.is_some() {
            unfinished.try_for_each(|job| job.map(|job| tracker.add_unread(&job)))?;
        }
        Ok(tracker)
    }

    fn now(&mut self) -> i64 {
        self.now = self.now.max(clock::now().as_millisecond());
        self.now
    }

    fn group_of(&self, job: &Job) -> u64 {
        let site = self.tracking.has_shared_pages.then(|| job.home_site()).flatten();
        site.map_or_else(|| self.tracking.start_of(job), |site| xxh3_64(site.as_bytes()))
    }

    fn add_unread(&mut self, job: &Job) {
        let key = job.key();
        if !self.marks.has(Mark::NoSuchPage(key)) && self.unread.insert(key) {
            *self.unread_by_group.entry(self.group_of(job)).or_default() += 1;
        }
    }

    fn remove_unread(&mut self, job: &Job, key: JobKey) {
        let group = self.group_of(job);
        if self.unread.take(key)
            && let Some(count @ 2..) = self.unread_by_group.remove(&group)
        {
            self.unread_by_group.insert(group, count - 1);
        }
    }

    /// Drops the rows of a page that are no change or are repeats, and adds its items to the plan's update.
    pub fn on_page(
        &mut self,
        visit: Visit<'_>,
        plan: &mut Plan,
        rows: &mut Rows,
        encoded: &[EncodedRow],
    ) -> ItemCounts {
        let step = visit.step;
        // A block or error page may be the site's real answer, but it does not show that the items are gone.
        let is_refusal = plan.has_no_items && plan.look.is_some_and(|look| look.sign.is_some());
        // Nor does a feed that `--max-pages` has cut short.
        if self.file.is_some() && (is_refusal || !step.key.is_empty() && plan.skipped.has(Skipped::MaxPages)) {
            self.marks.add(Mark::NotTried(self.group_of(visit.job)));
        }
        if plan.found != Found::Unknown || plan.change.is_some() {
            let is_blank = matches!(plan.found, Found::Nothing | Found::OtherColumns);
            self.marks.add(Mark::Page { has_data: !is_blank || plan.change == Some(Change::Unchanged) });
        }
        let mut is_kept = vec![true; encoded.len()];
        for sighting in std::mem::take(&mut plan.sightings) {
            let row = sighting.row;
            if !self.on_sighting(step, sighting, &mut plan.update) {
                row.and_then(|row| is_kept.get_mut(row)).into_iter().for_each(|is_kept| *is_kept = false);
            }
        }
        let mut counts = ItemCounts::default();
        let mut repeated = HashSet::new();
        for (index, row) in encoded.iter().enumerate() {
            let Some(hashes) = row.hashes.filter(|_| is_kept[index]) else { continue };
            is_kept[index] = self.is_first_row(step.tracking.table, hashes, &mut counts);
            if !is_kept[index] && !step.children.is_empty() {
                repeated.insert(visit.key.row_id(row.item));
            }
            match plan.labels.get(index).filter(|_| is_kept[index]).map(|label| label.change) {
                Some(Change::New) => counts.new += 1,
                Some(Change::Changed) => counts.changed += 1,
                _ => {}
            }
        }
        if is_kept.contains(&false) {
            keep_rows(rows, encoded, &is_kept);
        }
        // A repeated row leads to no child step, as the first has done that.
        plan.jobs.retain(|(_, job)| job.parent_id().is_none_or(|id| !repeated.contains(id)));
        if rows.count == 0 && plan.change == Some(Change::Changed) && !plan.has_no_items {
            plan.change = Some(Change::Unchanged);
        }
        counts
    }

    /// Returns whether the item is a change.
    fn on_sighting(&mut self, step: &Step, sighting: Sighting, update: &mut Update) -> bool {
        let Sighting { key, known_copies, is_stored, is_changed, values, .. } = sighting;
        if is_changed {
            self.marks.add(Mark::Replaced(key));
        }
        let copy = if step.key.is_empty() {
            self.marks.add_copy(key)
        } else {
            self.marks.add(Mark::Copy(key, 1));
            1
        };
        if !is_stored || copy > known_copies {
            update.items.push(ItemUpdate::Put(key, copy, step.tracking.selection, values));
        }
        copy > known_copies
    }

    /// Whether the output has no row with this key and these fields yet.
    fn is_first_row(&mut self, table: u32, ItemHashes { fields, id }: ItemHashes, counts: &mut ItemCounts) -> bool {
        if id == 0 {
            counts.blank_keys += 1;
            return true;
        }
        let is_first = self.marks.add(Mark::WrittenRow { table, id, fields });
        counts.repeated_rows += u64::from(!is_first);
        counts.repeated_keys += u64::from(!self.marks.add(Mark::WrittenKey { table, id }) && is_first);
        is_first
    }

    /// Notes a job that failed with 404 or 410. Unless other items depend on it, nothing was left unread.
    pub fn on_no_such_page(&mut self, step: &Step, job: &Job, key: JobKey) {
        if self.file.is_some() && step.gives_rows() && !job.is_next_page() && job.carried_rows().is_empty() {
            self.marks.add(Mark::NoSuchPage(key));
            self.remove_unread(job, key);
        }
    }

    /// `is_known` says that an earlier run has read the page.
    pub fn on_disallowed(&mut self, visit: Visit<'_>, is_known: bool) {
        let Visit { step, job, .. } = visit;
        if self.file.is_some() {
            self.marks.add(Mark::Disallowed(JobKey::of_url(visit.url().as_str())));
            // The rest of its chain stays unread too, as do the pages that its items led to.
            if job.is_next_page() || (is_known && (step.details.is_some() || !step.children.is_empty())) {
                self.marks.add(Mark::NotTried(self.group_of(job)));
            }
        }
    }

    /// Notes a link to a job that this run skips because it has a dead letter.
    pub fn on_link_to_failure(&mut self, job: &Job, key: JobKey) {
        if self.file.is_some() && !self.unread.contains(key) && !self.marks.has(Mark::NoSuchPage(key)) {
            self.marks.add(Mark::NotTried(self.group_of(job)));
        }
    }

    /// Notes how a job has ended, and adds to its completion what must be committed with it.
    pub fn complete(&mut self, job: &Job, completion: &mut Completion, mut update: Update) -> Result<()> {
        if let Some(file) = self.file.clone() {
            completion.discovered.iter().for_each(|job| self.add_unread(job));
            match &completion.outcome {
                JobOutcome::Succeeded(_) if job.lineage.is_some() => self.remove_unread(job, completion.key),
                JobOutcome::Succeeded(_) => update.start = self.begin_start(&file, job)?,
                JobOutcome::Failed(_) if self.marks.has(Mark::NoSuchPage(completion.key)) => {}
                JobOutcome::Failed(_) => _ = self.marks.add(Mark::Failure(self.group_of(job))),
            }
        }
        self.attach(completion, update)
    }

    pub fn attach(&mut self, completion: &mut Completion, update: Update) -> Result<()> {
        completion.marks = self.marks.take_uncommitted();
        if !update.is_empty() {
            completion.update = Some(serde_json::value::to_raw_value(&Update { at: Some(self.now()), ..update })?);
        }
        Ok(())
    }

    fn begin_start(&mut self, file: &ChangeFile, job: &Job) -> Result<Option<StartState>> {
        let id = self.tracking.start_of(job);
        if !self.marks.add(Mark::Start(id)) {
            return Ok(None);
        }
        let read_at = self.now();
        for time in file.start(id)?.map(|earlier| earlier.read_at).into_iter().chain([read_at]) {
            self.marks.add(Mark::StartTime(id, time));
        }
        Ok(Some(StartState { id, group: self.group_of(job), read_at }))
    }

    /// Whether this run has read a start URL, and no later run has. Only then does it know which items are missing.
    pub fn is_current(&self, start: &StartState) -> bool {
        self.marks.has(Mark::StartTime(start.id, start.read_at))
    }

    pub fn has_read_all(&self, start: &StartState) -> bool {
        !self.unread_by_group.contains_key(&start.group) && !self.marks.has(Mark::NotTried(start.group))
    }

    /// Decides about a stored item of a current start URL, once the run has no jobs left.
    pub fn review(&mut self, start: &StartState, tracking: &Tracking, item: &StoredItem) -> Option<Missed> {
        let copies = self.marks.copies(item.key);
        let missed = Missed { update: ItemUpdate::Trim(item.key, copies), last_values: None };
        if copies >= item.copies {
            return None;
        }
        if self.marks.has(Mark::Replaced(item.key)) {
            return Some(missed);
        }
        if item.selection != tracking.selection {
            return None;
        }
        if !tracking.has_key() {
            // Nothing is reported, so the same `--max-pages` as before is enough. A value that returns is then a change.
            let may_have_failed = [Mark::Failure, Mark::NotTried].iter().any(|mark| self.marks.has(mark(start.group)));
            return (self.has_read_all(start) || !may_have_failed).then_some(missed);
        }
        let values = self.has_read_all(start).then(|| item.last_values())?;
        if self.marks.has(Mark::Disallowed(JobKey::of_url(&values.url))) {
            return None;
        }
        Some(Missed { last_values: self.marks.add(Mark::WrittenGone(item.key)).then_some(values), ..missed })
    }
}

fn keep_rows(rows: &mut Rows, encoded: &[EncodedRow], is_kept: &[bool]) {
    let mut start = 0;
    let mut len = 0;
    for (row, &is_kept) in encoded.iter().zip(is_kept) {
        if is_kept {
            rows.bytes.copy_within(start..row.end, len);
            len += row.end - start;
        }
        rows.count -= u64::from(!is_kept);
        start = row.end;
    }
    rows.bytes.truncate(len);
}
