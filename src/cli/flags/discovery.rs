//! Flags that find more pages from the listed ones.

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::RegexSet;

use crate::cli::flag::{Merge, choices, flags};
use crate::cli::values;
use crate::discover::Discovery;
use crate::discover::crawl::{Crawl, Scope};
use crate::discover::pagination::Pagination;
use crate::page::{Extractor, JsonQuery, LinkQuery};
use crate::text::{safe_excerpt, shell_word};

flags! {
    pub struct PaginationFlags under "Pagination and detail pages" {
        /// Follow the first link that matches, page after page; CSS@attr works too
        #[flag(
            value = "CSS",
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

        /// Repeat the request with the value at PATH in {{NAME}}, or else in the query parameter NAME
        #[flag(value = "NAME=PATH", per_domain, shapes_records, conflicts_with = ["page-param"])]
        cursor: Option<String> = values::text,

        /// Repeat the request with the number in NAME raised by STEP (1), until a page has no new items
        ///
        /// It starts at the URL's own value. Without one it starts at 1, or at 0 if STEP is given.
        #[flag(value = "NAME[+STEP]", per_domain, shapes_records)]
        page_param: Option<String> = values::text,

        /// Go on to the next page only while the value at this JSONPath is true
        #[flag(value = "PATH", per_domain, shapes_records)]
        r#while: Option<String> = values::text,

        /// Follow this link in each item, and add that page's fields to the item's record; a JSONPath works too
        #[flag(value = "CSS", per_domain, shapes_records)]
        detail: Option<String> = values::text,

        /// Record the first match on the detail page
        #[flag(value = "NAME=CSS", per_domain, shapes_records, merge = Merge::Fields)]
        detail_select: Vec<String> = values::text,

        /// Record the first match of a JSONPath on the detail page
        #[flag(value = "NAME=PATH", per_domain, shapes_records, merge = Merge::Fields)]
        detail_select_json: Vec<String> = values::text,

        /// The most pages that one start URL leads to, itself included; detail pages and sitemaps do not count
        #[flag(value = "N")]
        max_pages: Option<u32> = page_count,
    }
}

flags! {
    pub struct CrawlFlags under "Crawls and sitemaps" {
        /// Follow links, breadth first
        #[flag(common, shapes_records)]
        crawl: bool = values::switch,

        /// Read each URL as a sitemap or a feed, or find the sitemaps of a site's root, and fetch the pages in them
        #[flag(shapes_records)]
        sitemap: bool = values::switch,

        /// Where a crawl may go [default: prefix]
        #[flag(value = "SCOPE", choices = choices::<Scope>(), per_domain)]
        scope: Option<Scope> = values::choice::<Scope>,

        /// Follow at most this many links from a start URL
        #[flag(value = "N")]
        depth: Option<u32> = values::count,

        /// Follow only the links that match; CSS@attr works too
        #[flag(value = "CSS", per_domain)]
        links: Option<String> = values::text,

        /// Record only pages whose URL matches; a crawl still reads the others for links. Repeatable
        #[flag(value = "REGEX", per_domain)]
        include: Vec<String> = values::text,

        /// Never request a discovered URL that matches. Repeatable
        #[flag(value = "REGEX", per_domain)]
        exclude: Vec<String> = values::text,

        /// Crawl without obeying robots.txt and nofollow
        #[flag(conflicts_with = ["robots"])]
        no_robots: bool = values::switch,
    }
}

fn page_count(text: &str) -> Result<u32, String> {
    values::count(text).ok().filter(|&count| count > 0).ok_or("write a number from 1 up, such as 100".into())
}

/// Parses a flag's value if it has one, and names the flag in any error.
fn parse<T>(flag: &str, value: &Option<String>, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    let in_flag = |text: &str| {
        parse(text.trim()).map_err(|cause| anyhow!("{flag} {}: {cause:#}", shell_word(&safe_excerpt(text))))
    };
    value.as_deref().map(in_flag).transpose()
}

fn patterns(flag: &str, values: &[String]) -> Result<RegexSet> {
    RegexSet::new(values).with_context(|| format!("a value of {flag} is not a regular expression"))
}

impl PaginationFlags {
    pub fn pagination(&self) -> Result<Option<Pagination>> {
        Ok(parse("--next", &self.next, |css| LinkQuery::parse(css).map(Pagination::Link))?
            .or(parse("--next-json", &self.next_json, |path| JsonQuery::parse(path).map(Pagination::JsonUrl))?)
            .or(self.next_link.then_some(Pagination::LinkHeader))
            .or(parse("--cursor", &self.cursor, Pagination::cursor)?)
            .or(parse("--page-param", &self.page_param, Pagination::counter)?))
    }

    /// The extractor for detail pages.
    pub fn detail(&self) -> Result<Option<Extractor>> {
        match (&self.detail, self.detail_select.is_empty() && self.detail_select_json.is_empty()) {
            (None, true) => Ok(None),
            (None, false) => {
                bail!("--detail-select and --detail-select-json need the link to follow; add --detail CSS")
            }
            (Some(_), _) => Extractor::for_detail_page(&self.detail_select, &self.detail_select_json).map(Some),
        }
    }

    /// The settings for discovery that these flags and `crawl` give. `items` extracts the rows of a listing page.
    pub fn discovery(&self, crawl: &CrawlFlags, items: &Extractor) -> Result<Discovery> {
        let (pagination, detail) = (self.pagination()?, self.detail()?);
        ensure!(
            self.page_param.is_none() || items.has_items(),
            "--page-param ends at a page with no items, so it needs --each or --each-json"
        );
        ensure!(
            self.r#while.is_none() || pagination.is_some(),
            "--while says when pagination ends; add --cursor, --page-param or one of the --next flags"
        );
        if let Some(name) = detail.iter().flat_map(Extractor::names).find(|name| items.names().any(|it| it == *name)) {
            bail!("the item and its detail page both have a field named {name}; rename one of them");
        }
        ensure!(
            crawl.include.is_empty() || crawl.crawl || crawl.sitemap,
            "--include chooses among the pages of a crawl or a sitemap; add --crawl or --sitemap"
        );
        Ok(Discovery {
            pagination,
            condition: parse("--while", &self.r#while, JsonQuery::parse)?,
            detail,
            crawl: crawl.crawl()?,
            reads_sitemaps: crawl.sitemap,
            include: patterns("--include", &crawl.include)?,
            exclude: patterns("--exclude", &crawl.exclude)?,
            ..Discovery::default()
        })
    }
}

impl CrawlFlags {
    fn crawl(&self) -> Result<Option<Crawl>> {
        if self.crawl {
            let links = parse("--links", &self.links, LinkQuery::parse)?.unwrap_or_else(LinkQuery::anchors);
            return Ok(Some(Crawl { links, scope: self.scope.unwrap_or(Scope::Prefix), max_depth: self.depth }));
        }
        let given = [
            ("--scope", self.scope.is_some()),
            ("--depth", self.depth.is_some()),
            ("--links", self.links.is_some()),
            ("--no-robots", self.no_robots),
        ];
        match given.into_iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) => bail!("{flag} is for a crawl; add --crawl, or drop it"),
            None => Ok(None),
        }
    }
}
