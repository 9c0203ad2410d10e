//! `--changes`: compares each page and each item with what the last finished run saw.
//!
//! A page's state holds its validators and where it led. Items are stored apart from pages, under their start URL, so
//! that one which moves to another page is still known. The file is only read until a run finishes.

mod baseline;
mod file;
mod item;
mod marks;
mod page;
mod update;

pub use self::baseline::{Baseline, Observation, Prior};
pub use self::file::ChangeFile;
pub use self::item::{Change, ItemCounts, ItemHashes, ItemKey, Label, LastValues, Sighting, StoredItem, hash_fields};
pub use self::marks::{Mark, Marks};
pub use self::page::{PageState, SettingsHashes, Tracking};
pub use self::update::{ItemUpdate, StartState, Update};
