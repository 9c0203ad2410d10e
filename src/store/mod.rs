//! What a run keeps on disk: the output, the dead-letter file, the journal and the `.run` file.
//!
//! [`open`] checks and repairs existing files and returns a [`sink::Sink`], which a [`writer::Writer`] then drives
//! from its own thread. `docs/files.md` describes the formats, and `docs/architecture.md` the commit protocol.

pub mod bodies;
pub mod buffer_pool;
mod compression;
pub mod dead_letter;
mod dead_letter_file;
mod earlier_work;
mod file_sink;
pub mod format;
pub mod journal;
pub mod log_entry;
mod open;
mod output;
mod packer;
mod recovery;
pub mod run_file;
mod scan;
mod shared_files;
pub mod sink;
mod stream_sink;
pub mod writer;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use self::compression::Compression;
pub use self::dead_letter_file::DeadLetterFile;
pub use self::earlier_work::EarlierWork;
use self::format::Kind;
pub use self::open::{Check, EarlierRun, Mode, OutputPlan, Store, open};
use self::run_file::RunFile;
pub use self::shared_files::SharedFiles;
use crate::files;

/// The current time, cut to the milliseconds that the files store.
pub fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).expect("the time is in range")
}

/// The time at which `wait` ends. It is rounded up, so that a later run never sends early.
pub fn time_after(wait: Duration) -> Timestamp {
    now().checked_add(Duration::from_millis(wait.as_millis() as u64 + 1)).unwrap_or(Timestamp::MAX)
}

/// The format that a file's extension names.
pub fn kind_of(path: &Path) -> Option<Kind> {
    extension_of(path)?.parse().ok()
}

/// A file's extension in lower case, ignoring a final `.gz` or `.zst`.
pub fn extension_of(path: &Path) -> Option<String> {
    let name = if Compression::of(path).is_some() { Path::new(path.file_stem()?) } else { path };
    Some(name.extension()?.to_str()?.to_lowercase())
}

/// Whether a file is an output, or looks like one or like dead letters. Such a file must not be used for anything else.
pub fn holds_records(path: &Path) -> bool {
    let mut start = [0; 7];
    let starts_with_url = |mut file: File| file.read_exact(&mut start).is_ok() && &start == b"{\"url\":";
    path.is_file()
        && !files::is_stream(path)
        && (RunFile::path(path).exists() || File::open(path).is_ok_and(starts_with_url))
}

/// The name that the dead letters in `dlq` give an output.
pub fn output_name(output: &Path, dlq: &Path) -> String {
    if files::is_stdout(output) || output.starts_with("/dev/fd") {
        dead_letter::STDOUT.into()
    } else if files::is_stream(output) && output.is_absolute() {
        output.to_string_lossy().into_owned()
    } else {
        files::relative(output, files::folder_of(dlq)).to_string_lossy().into_owned()
    }
}
