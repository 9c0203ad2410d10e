//! Flags about the input: how lists are read, and which part of them is fetched.

use std::path::PathBuf;

use encoding_rs::Encoding;

use crate::cli::flag::{choices, flags};
use crate::cli::values;
use crate::input::list;
use crate::job::{GroupBy, Shard};

const GIVE_TO_PUSH: &str = "give it to scrape queue push";

flags! {
    /// The flags that say how lists are read. `queue push` takes them too.
    pub struct ListFlags under "Input" {
        /// Read lists in this format instead of detecting it
        #[flag(
            value = "FORMAT",
            choices = choices::<list::Format>(),
            not_inherited,
            not_for_replays,
            not_for_workers = GIVE_TO_PUSH,
        )]
        input_format: Option<list::Format> = values::choice::<list::Format>,

        /// The column or key that holds the URLs
        #[flag(value = "NAME", not_inherited, not_for_replays, not_for_workers = GIVE_TO_PUSH)]
        url_column: Option<String> = values::text,

        /// The lists' encoding, if it is not UTF-8 and they have no BOM, such as windows-1252
        #[flag(value = "NAME", not_inherited, not_for_replays, not_for_workers = GIVE_TO_PUSH)]
        encoding: Option<&'static Encoding> = values::encoding,

        /// What counts as one domain
        #[flag(value = "UNIT", default = "host", choices = choices::<GroupBy>())]
        group_by: GroupBy = values::choice::<GroupBy>,
    }
}

impl ListFlags {
    pub fn options(&self) -> list::Options {
        list::Options { format: self.input_format, encoding: self.encoding, url_column: self.url_column.clone() }
    }
}

flags! {
    pub struct InputFlags under "Input" {
        /// Take only the domains of shard K out of N, such as 2/8
        #[flag(
            value = "K/N",
            not_inherited,
            not_for_replays,
            not_for_workers = "the queue shares out the domains itself",
        )]
        shard: Option<Shard> = values::shard,

        /// Describe the list and the retry policy; send and write nothing
        #[flag(not_inherited, not_for_workers = "run scrape --dry-run on the list")]
        dry_run: bool = values::switch,

        /// Read flags, and settings per domain, from a TOML file
        #[flag(value = "FILE", input_file)]
        config: Option<PathBuf> = values::path,
    }
}
