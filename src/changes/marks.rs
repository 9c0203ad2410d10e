//! What a run has seen so far. Each fact is a hash of about nine bytes, and is committed with the job that it came from,
//! so a resume and a replay know it too.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_128;

use super::item::ItemKey;
use crate::job::JobKey;
use crate::key_set::KeySet;

/// Up to this many copies of an item are counted by trying each number in turn.
const FEW_COPIES: u32 = 8;

#[derive(Clone, Copy)]
pub enum Mark {
    /// The listed job of this start URL has succeeded.
    Start(u64),
    /// While the file has this time for this start URL, no later run has read it.
    StartTime(u64, i64),
    /// A job of this group of start URLs has failed.
    Failure(u64),
    /// A job of this group of start URLs is not tried in this run.
    NotTried(u64),
    /// This job failed because its page does not exist.
    NoSuchPage(JobKey),
    /// robots.txt disallows the URL with this key.
    Disallowed(JobKey),
    /// An item was seen for the n-th time.
    Copy(ItemKey, u32),
    /// Its key was seen with other values.
    Replaced(ItemKey),
    /// The output has a row of this table with this key.
    WrittenKey { table: u32, id: u64 },
    /// It has one with these fields too.
    WrittenRow { table: u32, id: u64, fields: u64 },
    /// It has reported this item as gone, under any start URL.
    WrittenGone(ItemKey),
    /// Some page has given data, or with `false`, some page has given none.
    Page { has_data: bool },
}

impl Mark {
    pub fn is_in(self, marks: &KeySet) -> bool {
        marks.contains(self.key())
    }

    /// Journals hold these, so they must not change.
    fn key(self) -> JobKey {
        let words: [u64; 5] = match self {
            Self::Start(start) => [0, start, 0, 0, 0],
            Self::StartTime(start, time) => [1, start, time as u64, 0, 0],
            Self::Failure(group) => [2, group, 0, 0, 0],
            Self::NotTried(group) => [3, group, 0, 0, 0],
            Self::NoSuchPage(job) => [4, job.0 as u64, 0, 0, 0],
            Self::Disallowed(url) => [5, url.0 as u64, 0, 0, 0],
            Self::Copy(item, n) => [6 | u64::from(n) << 32, item.start, item.shape.into(), item.id, item.content],
            Self::Replaced(item) => [7, item.start, item.shape.into(), item.id, 0],
            Self::WrittenKey { table, id } => [8, 0, table.into(), id, 0],
            Self::WrittenRow { table, id, fields } => [9, 0, table.into(), id, fields],
            Self::WrittenGone(item) => [10, 0, item.shape.into(), item.id, item.content],
            Self::Page { has_data } => [11, has_data.into(), 0, 0, 0],
        };
        JobKey(xxh3_128(words.map(u64::to_le_bytes).as_flattened()))
    }
}

#[derive(Default)]
pub struct Marks {
    all: KeySet,
    uncommitted: Vec<JobKey>,
    /// The counts of the items that have many copies, by the mark of their first.
    many_copies: HashMap<JobKey, u32>,
}

impl Marks {
    pub fn new(earlier: KeySet) -> Self {
        Self { all: earlier, ..Self::default() }
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.all.contains(mark.key())
    }

    /// Returns whether the mark is new.
    pub fn add(&mut self, mark: Mark) -> bool {
        let key = mark.key();
        let is_new = self.all.insert(key);
        self.uncommitted.extend(is_new.then_some(key));
        is_new
    }

    pub fn copies(&self, item: ItemKey) -> u32 {
        let counted = self.many_copies.get(&Mark::Copy(item, 1).key()).copied().unwrap_or(0);
        (counted..u32::MAX).find(|&n| !self.has(Mark::Copy(item, n + 1))).unwrap_or(u32::MAX)
    }

    /// Returns how many copies there are now.
    pub fn add_copy(&mut self, item: ItemKey) -> u32 {
        let copies = self.copies(item).saturating_add(1);
        self.add(Mark::Copy(item, copies));
        if copies > FEW_COPIES {
            self.many_copies.insert(Mark::Copy(item, 1).key(), copies);
        }
        copies
    }

    /// The marks that were added since the last call.
    pub fn take_uncommitted(&mut self) -> Vec<JobKey> {
        std::mem::take(&mut self.uncommitted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resume_goes_on_counting_copies() {
        let item = ItemKey::from((1, 2, 3, 3));
        let mut marks = Marks::default();
        assert!((1..=20).all(|n| marks.add_copy(item) == n));
        let mut committed = KeySet::default();
        marks.take_uncommitted().into_iter().for_each(|key| committed.add(key));
        let mut resumed = Marks::new(committed);
        assert_eq!([resumed.add_copy(item), resumed.add_copy(ItemKey { start: 2, ..item })], [21, 1]);
    }
}
