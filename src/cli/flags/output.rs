//! Flags about where results go and what records hold.

use std::path::PathBuf;

use crate::cli::flag::{choices, flags};
use crate::cli::values::{self, MaxFailed};
use crate::store::OutputFormat;

flags! {
    pub struct OutputFlags under "Write results" {
        /// Where the records go: .jsonl, .csv, .xlsx, .sqlite, or - for stdout
        ///
        /// Add .gz or .zst to compress JSONL or CSV. The default is results.jsonl, or stdout when every argument is a URL.
        #[flag(short = 'o', value = "FILE", common, path, not_inherited)]
        output: Option<PathBuf> = values::path,

        /// The output's format, if its extension does not say
        #[flag(value = "FORMAT", choices = choices::<OutputFormat>(), shapes_records, whole_run, may_change)]
        format: Option<OutputFormat> = values::choice::<OutputFormat>,

        /// Where failed URLs go (the dead-letter file) [default: failed.jsonl, or the file that is replayed]
        #[flag(
            value = "FILE",
            path,
            not_inherited,
            not_for_workers = "the server keeps the failed URLs, and scrape queue dlq prints them",
        )]
        dlq: Option<PathBuf> = values::path,

        /// Start again, deleting the output's records and failed URLs
        #[flag(common, conflicts_with = ["append"], not_for_replays)]
        overwrite: bool = values::switch,

        /// Add to the output: skip what it has, and retry the list's failed URLs
        #[flag(not_inherited)]
        append: bool = values::switch,

        /// Leave the body out of the records
        #[flag(shapes_records, whole_run, may_change, conflicts_with = ["keep-body", "body-dir"])]
        no_body: bool = values::switch,

        /// Keep the body in records that have fields or a body file
        #[flag(shapes_records, whole_run, may_change)]
        keep_body: bool = values::switch,

        /// Store each body's exact bytes in a file in this folder, named by body_path
        #[flag(value = "DIR", path, shapes_records, whole_run, may_change)]
        body_dir: Option<PathBuf> = values::path,

        /// Add the reply's headers to each record
        #[flag(shapes_records, whole_run, may_change)]
        include_headers: bool = values::switch,

        /// Write only these columns, in this order: extracted fields, the list's columns, or a record's own fields
        ///
        /// kind.name reads inside a field that holds JSON.
        #[flag(value = "NAME", common, comma_separated, shapes_records, whole_run)]
        columns: Vec<String> = values::text,

        /// Write CSV cells as they are, even those that a spreadsheet would run as a formula
        #[flag(shapes_records, whole_run)]
        no_formula_guard: bool = values::switch,

        /// Exit with status 0 if no more than this many fail, such as 10 or 1%
        #[flag(value = "N", default = "0", not_inherited)]
        max_failed: MaxFailed = values::max_failed,
    }
}
