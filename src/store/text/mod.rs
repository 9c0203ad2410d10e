//! The destinations for formats that have one record after another, such as JSONL and CSV: a file, and a stream.

mod compression;
mod file;
mod output;
mod packer;
mod recovery;
mod scan;
mod stream;

pub use self::compression::Compression;
pub use self::file::TextFile;
pub use self::stream::Stream;
