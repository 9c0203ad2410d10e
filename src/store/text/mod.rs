//! The destination for formats that have one record after another, such as JSONL and CSV.

mod compression;
mod destination;
mod output;
mod recovery;
mod scan;

pub use self::compression::Compression;
pub use self::destination::TextDestination;
pub use self::output::Output;
