//! Flags for pagination and detail pages.

use anyhow::{Result, ensure};

use crate::cli::flag::{Merge, flags};
use crate::cli::flag_errors::{in_flag, parse};
use crate::cli::values;
use crate::page::{Extractor, Selector};
use crate::recipe::pagination::{Counter, Cursors, Link, LinkHeader, Pagination};

const USE_STEPS: &str = "for more links or levels, write a [step.NAME] table for each in a --config file";

flags! {
    pub struct PaginationFlags under "Follow pagination and detail links" {
        /// Follow the link that matches, page after page; of several, the one that leads on
        #[flag(
            value = "SELECTOR",
            common,
            per_domain,
            shapes_records,
            conflicts_with = ["next-json", "next-link", "cursor", "page-param"],
        )]
        next: Option<String> = values::text,

        /// Follow the URL at this JSONPath, page after page
        #[flag(value = "PATH", per_domain, shapes_records, conflicts_with = ["next-link", "cursor", "page-param"])]
        next_json: Option<String> = values::text,

        /// Follow the Link header's rel="next", page after page
        #[flag(per_domain, shapes_records, conflicts_with = ["cursor", "page-param"])]
        next_link: bool = values::switch,

        /// Repeat the request with the value that matches in {{NAME}}, or else in the parameter NAME. Repeatable
        #[flag(value = "NAME=SELECTOR", per_domain, shapes_records, conflicts_with = ["page-param"])]
        cursor: Vec<String> = values::text,

        /// Repeat the request with the number in NAME raised by STEP (1), until a page has no new items
        ///
        /// It starts at START, or else at the request's own value. Without either it starts at 1, or at 0 if STEP is given.
        #[flag(value = "NAME[=START][+STEP]", per_domain, shapes_records)]
        page_param: Option<String> = values::text,

        /// Go on to the next page only while the value that matches is true
        #[flag(value = "SELECTOR", per_domain, shapes_records)]
        r#while: Option<String> = values::text,

        /// The site's own count of items; pages that end with fewer are a failure of class incomplete
        #[flag(value = "SELECTOR", per_domain, shapes_records, conflicts_with = ["crawl"])]
        total: Option<String> = values::text,

        /// Follow this link in each item, and add that page's fields to the item's record; a JSONPath works too
        #[flag(value = "CSS", per_domain, shapes_records, if_repeated = USE_STEPS)]
        detail: Option<String> = values::text,

        /// Record the first match on the detail page
        #[flag(value = "NAME=CSS", per_domain, shapes_records, merge = Merge::Fields)]
        detail_select: Vec<String> = values::text,

        /// Record the first match of a JSONPath on the detail page
        #[flag(value = "NAME=PATH", per_domain, shapes_records, merge = Merge::Fields)]
        detail_select_json: Vec<String> = values::text,

        /// The most pages that one start URL leads to, itself included; detail pages and sitemaps do not count
        #[flag(value = "N", shapes_records, may_change, every_step)]
        max_pages: Option<u32> = page_count,
    }
}

impl PaginationFlags {
    pub fn pagination(&self) -> Result<Option<Pagination>> {
        let mut cursors = Cursors::default();
        for text in &self.cursor {
            in_flag("--cursor", text, cursors.add(text.trim()))?;
        }
        let styles = [
            parse("--next", &self.next, Selector::parse_link)?.map(Link).map(Pagination::new),
            parse("--next-json", &self.next_json, Selector::parse_json_path)?.map(Link).map(Pagination::new),
            self.next_link.then(|| Pagination::new(LinkHeader)),
            (!self.cursor.is_empty()).then(|| Pagination::new(cursors)),
            parse("--page-param", &self.page_param, Counter::parse)?.map(Pagination::new),
        ];
        let Some(mut pagination) = styles.into_iter().flatten().next() else {
            let advice = "add --cursor, --page-param or one of the --next flags";
            ensure!(self.r#while.is_none(), "--while says when pagination ends; {advice}");
            ensure!(self.total.is_none(), "--total checks where pagination ends; {advice}");
            return Ok(None);
        };
        pagination.condition = parse("--while", &self.r#while, Selector::parse)?;
        pagination.total = parse("--total", &self.total, Selector::parse)?;
        Ok(Some(pagination))
    }

    /// The extractor for detail pages.
    pub fn detail(&self) -> Result<Option<Extractor>> {
        ensure!(
            self.detail.is_some() || (self.detail_select.is_empty() && self.detail_select_json.is_empty()),
            "--detail-select and --detail-select-json need the link to follow; add --detail CSS"
        );
        let extractor = |_| Extractor::for_detail_page(&self.detail_select, &self.detail_select_json);
        self.detail.as_ref().map(extractor).transpose()
    }
}

fn page_count(text: &str) -> Result<u32, String> {
    values::count(text).ok().filter(|&count| count > 0).ok_or("write a number from 1 up, such as 100".into())
}
