//! `--cache`: replies in a WARC file (ISO 28500), and an index beside it that says where the reply to a request is.

mod file;
mod index;
mod message;
mod scan;
#[cfg(test)]
mod tests;
mod warc;

pub use self::file::{Cache, NewReply, StoredReply, index_path};
pub use self::index::RequestKey;
