//! Flags about the input: how lists are read, and which part of them is fetched.

use std::path::PathBuf;

use encoding_rs::Encoding;

use crate::cli::flag::{choices, flags};
use crate::cli::values;
use crate::input::list;
use crate::job::{self, GroupBy, Shard};
use crate::template::Template;

const GIVE_TO_PUSH: &str = "give it to scrape queue push";

flags! {
    /// The flags that say how lists are read. `queue push` takes them too.
    pub struct ListFlags under "Read lists" {
        /// Read lists in this format instead of detecting it
        #[flag(value = "FORMAT", choices = choices::<list::Format>(), not_for_replays, not_for_workers = GIVE_TO_PUSH)]
        input_format: Option<list::Format> = values::choice::<list::Format>,

        /// The column or key that holds the URLs; fields.NAME reads an earlier run's output
        #[flag(value = "NAME", not_for_replays, not_for_workers = GIVE_TO_PUSH)]
        url_column: Option<String> = values::text,

        /// The lists' encoding, if it is not UTF-8 and they have no BOM, such as windows-1252
        #[flag(value = "NAME", not_for_replays, not_for_workers = GIVE_TO_PUSH)]
        encoding: Option<&'static Encoding> = values::encoding,

        /// The sheet of an .xlsx or .ods workbook, by name or number [default: the first]
        #[flag(value = "NAME", not_for_replays, not_for_workers = GIVE_TO_PUSH)]
        sheet: Option<String> = values::text,

        /// Build each row's URL, as in 'https://shop.example/item/{{sku}}'; a plain line is {{value}}
        #[flag(value = "TEMPLATE", conflicts_with = ["url-column"], not_for_replays, not_for_workers = GIVE_TO_PUSH)]
        url: Option<Template> = url_template,

        /// Take only the first N rows of the list
        #[flag(value = "N", not_for_replays, not_for_workers = GIVE_TO_PUSH)]
        limit: Option<u32> = values::count,

        /// The scheme for URLs that are listed without one
        #[flag(
            value = "SCHEME",
            default = "https",
            choices = choices::<list::DefaultScheme>(),
            not_for_replays,
            not_for_workers = GIVE_TO_PUSH,
        )]
        default_scheme: list::DefaultScheme = values::choice::<list::DefaultScheme>,

        /// What shares one set of limits and is paused together
        #[flag(value = "UNIT", default = "host", choices = choices::<GroupBy>())]
        group_by: GroupBy = values::choice::<GroupBy>,
    }
}

impl ListFlags {
    pub fn options(&self) -> list::Options {
        list::Options {
            format: self.input_format,
            encoding: self.encoding,
            url_column: self.url_column.clone(),
            sheet: self.sheet.clone(),
            url_template: self.url.clone(),
            limit: self.limit.map(|rows| rows as usize),
            default_scheme: self.default_scheme,
            ..list::Options::default()
        }
    }
}

fn url_template(text: &str) -> Result<Template, String> {
    let is_bare_word = !text.contains(['.', ':', '{']);
    if is_bare_word || job::scheme(text).is_some_and(|name| !["http", "https"].contains(&&*name.to_lowercase())) {
        return Err("write an http or https URL, as in 'https://shop.example/item/{{sku}}'".into());
    }
    Template::url(text).map_err(|error| error.to_string())
}

flags! {
    pub struct InputFlags under "Read lists" {
        /// Take only the domains of shard K out of N, such as 2/8
        #[flag(value = "K/N", not_for_replays, not_for_workers = "the queue shares out the domains itself")]
        shard: Option<Shard> = values::shard,

        /// Describe the list and the retry policy; send and write nothing
        #[flag(not_inherited, not_for_workers = "run scrape --dry-run on the list")]
        dry_run: bool = values::switch,

        /// Read flags, and settings per domain, from a TOML file
        #[flag(value = "FILE", input_file)]
        config: Option<PathBuf> = values::path,
    }
}
