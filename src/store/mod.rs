//! What a run keeps on disk: the output, the dead-letter file, the journal and the `.run` file.
//!
//! [`open`] checks and repairs existing files and returns a committer, which a [`writer::Writer`] then drives from its
//! own thread. `docs/files.md` describes the formats, and `docs/architecture.md` the order of a commit.

pub mod buffer_pool;
mod committer;
mod completion;
pub mod dead_letter;
mod dead_letter_file;
mod destination;
mod earlier_work;
pub mod format;
pub mod journal;
pub mod log_entry;
mod names;
mod open;
mod output_format;
mod plan;
pub mod run_file;
mod tables;
mod text;
pub mod writer;

#[cfg(test)]
mod tests;

pub use self::completion::{Completion, JobOutcome, Rows};
pub use self::dead_letter_file::DeadLetterFile;
pub use self::earlier_work::EarlierWork;
pub use self::names::{extension_of, format_of, holds_records, is_present, output_name};
pub use self::open::{Check, EarlierRun, Store, open};
pub use self::output_format::OutputFormat;
pub use self::plan::{Finisher, Mode, OutputPlan, Updates};
