//! `--changes`: compares each page with what the last finished run saw, and keeps only the rows that differ.

mod file;
mod page;

pub use self::file::ChangeFile;
pub use self::page::{Baseline, Change, Observation, PageUpdate, SettingsHashes, hash_fields, hash_rows};
