//! Flags for downloads, and for runs that repeat.

use std::path::PathBuf;

use crate::cli::flag::flags;
use crate::cli::values;
use crate::download::NamePattern;

flags! {
    pub struct LongJobFlags under "Download files and track changes" {
        /// Save each body as a file in this folder, and continue interrupted transfers
        ///
        /// --max-body-size and --max-time then apply only if they are given.
        #[flag(value = "DIR", common, path, shapes_records, conflicts_with = ["body-dir", "no-body"])]
        download: Option<PathBuf> = values::path,

        /// Name each download from the row's columns and {{basename}}, {{ext}}, {{host}} and {{path}}
        #[flag(value = "TEMPLATE", per_domain, shapes_records, may_change)]
        name: Option<NamePattern> = name_pattern,

        /// Write only what has changed since the last run that used this file
        #[flag(
            value = "FILE",
            path,
            shapes_records,
            whole_run,
            not_for_workers = "the file serves one run at a time, so give each --shard its own instead",
        )]
        changes: Option<PathBuf> = values::path,

        /// The fields that identify an item: drop repeated rows, and let --changes report changed and gone items
        #[flag(
            value = "NAME[,NAME]",
            per_domain,
            shapes_records,
            not_for_workers = "no worker sees every row, so remove repeats from the joined outputs instead",
        )]
        key: Vec<String> = values::text,
    }
}

fn name_pattern(text: &str) -> Result<NamePattern, String> {
    NamePattern::new(text).map_err(|cause| cause.to_string())
}
