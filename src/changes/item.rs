//! What is remembered of an item.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::job::Meta;

/// How a page or an item differs from the last run. Only the first three appear in records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    New,
    Changed,
    Gone,
    Unchanged,
}

/// A row, as far as a comparison needs it.
#[derive(Clone, Copy)]
pub struct ItemHashes {
    /// Of its own fields, without those of its detail page.
    pub fields: u64,
    /// Of its key, or 0 if it has none.
    pub id: u64,
}

/// Where an item is in the file. In this order, those of one start URL are together, and so are those with one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "KeyTuple", into = "KeyTuple")]
pub struct ItemKey {
    pub start: u64,
    /// See [`super::Tracking::shape`].
    pub shape: u32,
    /// A hash of its key. Without a key, this is `content`.
    pub id: u64,
    /// A hash of all that is compared.
    pub content: u64,
}

pub(super) type KeyTuple = (u64, u32, u64, u64);

impl ItemKey {
    /// `common` is a hash of what the rows of its page have in common.
    pub(super) fn new(start: u64, shape: u32, item: ItemHashes, common: u64) -> Self {
        let content = xxh3_64_with_seed(&item.fields.to_le_bytes(), common);
        Self { start, shape, id: if item.id == 0 { content } else { item.id }, content }
    }

    /// Where an item of version 1 is, whose start URL is unknown.
    pub(super) fn imported(extraction: u32, fields: u64, common: u64) -> Self {
        Self::new(0, extraction, ItemHashes { fields, id: 0 }, common)
    }
}

impl From<KeyTuple> for ItemKey {
    fn from((start, shape, id, content): KeyTuple) -> Self {
        Self { start, shape, id, content }
    }
}

impl From<ItemKey> for KeyTuple {
    fn from(key: ItemKey) -> Self {
        (key.start, key.shape, key.id, key.content)
    }
}

pub struct StoredItem {
    pub key: ItemKey,
    /// How many times its start URL has it. With `--key`, repeats are not counted.
    pub copies: u32,
    /// The flags that chose pages when it was last seen.
    pub selection: u32,
    /// [`LastValues`] as JSON, or nothing without `--key`.
    pub(super) values: Vec<u8>,
}

impl StoredItem {
    /// A value that is nested beyond the parser's limit leaves them empty.
    pub fn last_values(&self) -> LastValues {
        serde_json::from_slice(&self.values).unwrap_or_default()
    }
}

/// What `previous` and the record of a `gone` item are made from.
#[derive(Default, Serialize, Deserialize)]
pub struct LastValues {
    /// The page on which it first had these values.
    pub url: String,
    #[serde(default, skip_serializing_if = "Meta::is_empty")]
    pub meta: Meta,
    pub fields: Meta,
}

impl LastValues {
    /// The old values of the fields that differ from those in `now`.
    pub fn previous(&self, now: &Meta) -> Meta {
        let value = |fields: &Meta, name: &String| fields.get(name).cloned().unwrap_or_default();
        let names = self.fields.keys().chain(now.keys()).filter(|name| value(&self.fields, name) != value(now, name));
        names.map(|name| (name.clone(), value(&self.fields, name))).collect()
    }
}

/// An item on a page of this run, and what the file knew about it.
pub struct Sighting {
    pub key: ItemKey,
    /// How many copies of it are no change.
    pub known_copies: u32,
    /// The file has it under this key and with this run's flags, so it need not be stored again.
    pub is_stored: bool,
    /// It replaces other values with the same `--key`.
    pub is_changed: bool,
    /// Its [`LastValues`], if they must be stored.
    pub values: Option<Box<RawValue>>,
    /// The index of its row in the plan, if it may have to be written.
    pub row: Option<usize>,
}

/// What a record says about its row, if that differs from what it says about its page.
pub struct Label {
    pub change: Change,
    pub previous: Option<Meta>,
}

/// What `--key` has found, for the summary.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct ItemCounts {
    pub new: u64,
    pub changed: u64,
    pub gone: u64,
    /// These were dropped.
    pub repeated_rows: u64,
    pub repeated_keys: u64,
    pub blank_keys: u64,
    /// The start URLs with pages that were not read, so that none of their items is gone.
    pub incomplete_starts: u64,
}

impl ItemCounts {
    pub fn add(&mut self, other: &Self) {
        self.new += other.new;
        self.changed += other.changed;
        self.gone += other.gone;
        self.repeated_rows += other.repeated_rows;
        self.repeated_keys += other.repeated_keys;
        self.blank_keys += other.blank_keys;
        self.incomplete_starts += other.incomplete_starts;
    }
}

/// A hash of a row's fields, in any order. The row's position on its page is no part of it.
pub fn hash_fields(fields: &Meta) -> u64 {
    let mut sorted = Value::Object(fields.clone());
    sorted.sort_all_objects();
    xxh3_64(sorted.to_string().as_bytes())
}
