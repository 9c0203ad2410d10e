//! `--download`: bodies stream into partial files, which a later attempt can continue, and get their names when complete.

pub mod body_dir;
mod extensions;
mod folder;
mod name;
mod partial;
mod range;
mod registry;

pub use self::extensions::is_html;
pub use self::folder::{DownloadProgress, Downloads};
pub use self::name::{NamePattern, NameSource};
pub use self::partial::{CompleteFile, PartialFile, StartError};
pub use self::range::{RANGE_REPLIES, request_headers};

/// A body that has been written to a file.
pub struct SavedBody {
    pub path: String,
    /// No file had that path before, so this one may be deleted if its reply is not recorded.
    pub is_new: bool,
}
