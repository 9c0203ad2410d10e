//! Flags for fetching each page only once.

use std::path::PathBuf;

use crate::cli::flag::flags;
use crate::cli::values;

flags! {
    pub struct CacheFlags under "Fetch once, extract many times" {
        /// Answer requests from this .warc.gz file if it can, and add the other replies to it
        #[flag(value = "FILE", path, conflicts_with = ["changes", "download"])]
        cache: Option<PathBuf> = values::path,

        /// Fetch nothing: a page that --cache lacks is a failed URL
        #[flag(not_inherited)]
        offline: bool = values::switch,
    }
}
