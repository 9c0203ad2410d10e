//! Flags that turn a page into fields.

use encoding_rs::Encoding;

use crate::cli::flag::{Merge, flags};
use crate::cli::values;

flags! {
    pub struct ExtractFlags under "Extraction" {
        /// Record the first match's text, or CSS@attr
        #[flag(value = "NAME=CSS", common, per_domain, shapes_records, merge = Merge::Fields)]
        select: Vec<String> = values::text,

        /// Record every match, as a list
        #[flag(value = "NAME=CSS", per_domain, shapes_records, merge = Merge::Fields)]
        select_all: Vec<String> = values::text,

        /// Record the first match in a JSON reply, or in a page's JSON-LD
        #[flag(value = "NAME=PATH", per_domain, shapes_records, merge = Merge::Fields)]
        select_json: Vec<String> = values::text,

        /// Fail a page whose field NAME is empty
        #[flag(value = "NAME", per_domain, shapes_records)]
        require: Vec<String> = values::text,

        /// Treat a page that matches this pattern as a 403; repeatable
        #[flag(value = "REGEX", per_domain, shapes_records)]
        block_pattern: Vec<String> = values::text,

        /// Decode pages in this encoding, whatever they declare
        #[flag(value = "NAME", per_domain, shapes_records)]
        page_encoding: Option<&'static Encoding> = values::encoding,
    }
}
