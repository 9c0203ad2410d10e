//! What a job changes in the file. Updates wait in the journal until their run finishes.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::item::ItemKey;
use super::page::PageState;
use crate::job::JobKey;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Update {
    /// When it was made, in Unix milliseconds. An update for version 1 of the file has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<JobKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<PageState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<StartState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<ItemUpdate>,
}

impl Update {
    pub fn is_empty(&self) -> bool {
        self.page.is_none() && self.start.is_none() && self.items.is_empty()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StartState {
    pub id: u64,
    /// Start URLs that may share pages are one group, and are read completely only if all of them are.
    pub group: u64,
    /// When a run last read it, in Unix milliseconds.
    pub read_at: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemUpdate {
    /// The item, at least how many copies it has, the flags that chose its page, and its last values.
    Put(ItemKey, u32, u32, Option<Box<RawValue>>),
    /// The item has only this many copies left. With none, it is removed.
    Trim(ItemKey, u32),
}

impl ItemUpdate {
    pub(super) fn key(&self) -> ItemKey {
        let (Self::Put(key, ..) | Self::Trim(key, _)) = self;
        *key
    }
}
