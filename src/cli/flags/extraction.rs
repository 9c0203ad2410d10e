//! Flags that turn a page into fields.

use encoding_rs::Encoding;

use crate::cli::flag::{Merge, flags};
use crate::cli::values;
use crate::page::ExtractOptions;

flags! {
    pub struct ExtractFlags under "Extract data" {
        /// Record the first match's text, or CSS@attr, CSS@html or CSS@markdown
        #[flag(value = "NAME=CSS", common, per_domain, shapes_records, merge = Merge::Fields)]
        select: Vec<String> = values::text,

        /// Record every match, as a list
        #[flag(value = "NAME=CSS", per_domain, shapes_records, merge = Merge::Fields)]
        select_all: Vec<String> = values::text,

        /// Record the first match in a JSON reply, or in a page's JSON-LD
        #[flag(value = "NAME=PATH", per_domain, shapes_records, merge = Merge::Fields)]
        select_json: Vec<String> = values::text,

        /// Record every match of a JSONPath, as a list
        #[flag(value = "NAME=PATH", per_domain, shapes_records, merge = Merge::Fields)]
        select_json_all: Vec<String> = values::text,

        /// Record the first group, or the whole match, in the item's text or else the page's source
        #[flag(value = "NAME=REGEX", per_domain, shapes_records, merge = Merge::Fields)]
        select_regex: Vec<String> = values::text,

        /// Write one record for each element that matches; selectors then apply inside it
        #[flag(value = "CSS", common, per_domain, shapes_records, conflicts_with = ["each-json"])]
        each: Option<String> = values::text,

        /// Write one record for each JSON value that matches; paths then start at it
        #[flag(value = "PATH", per_domain, shapes_records)]
        each_json: Option<String> = values::text,

        /// Record a value from the whole page in each of its records; a JSONPath works too
        #[flag(value = "NAME=CSS", per_domain, shapes_records, merge = Merge::Fields)]
        select_page: Vec<String> = values::text,

        /// Apply JSONPaths to this element's content, or CSS@attr, instead of JSON-LD
        #[flag(value = "CSS", per_domain, shapes_records)]
        json_from: Option<String> = values::text,

        /// Record the page's main content as Markdown, in the field `markdown`
        #[flag(common, per_domain, shapes_records)]
        markdown: bool = values::switch,

        /// Fail a page whose field NAME is empty
        #[flag(value = "NAME", per_domain, shapes_records, may_change)]
        require: Vec<String> = values::text,

        /// Treat a page that matches this pattern as a 403; repeatable
        #[flag(value = "REGEX", per_domain, shapes_records, may_change)]
        block_pattern: Vec<String> = values::text,

        /// Decode pages in this encoding, whatever they declare
        #[flag(value = "NAME", per_domain, shapes_records)]
        page_encoding: Option<&'static Encoding> = values::encoding,
    }
}

impl ExtractFlags {
    pub fn options(&self) -> ExtractOptions {
        ExtractOptions {
            select: self.select.clone(),
            select_all: self.select_all.clone(),
            select_json: self.select_json.clone(),
            select_json_all: self.select_json_all.clone(),
            select_regex: self.select_regex.clone(),
            select_page: self.select_page.clone(),
            require: self.require.clone(),
            each: self.each.clone(),
            each_json: self.each_json.clone(),
            json_from: self.json_from.clone(),
            markdown: self.markdown,
            detail: None,
        }
    }
}
