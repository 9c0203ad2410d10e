//! Flags for crawls and sitemaps.

use anyhow::{Context, Result, bail, ensure};
use regex::RegexSet;

use crate::cli::flag::{choices, flags};
use crate::cli::flag_errors::parse;
use crate::cli::values;
use crate::page::Selector;
use crate::recipe::UrlFilter;
use crate::recipe::crawl::{Crawl, Scope};

flags! {
    pub struct CrawlFlags under "Crawl a site or its sitemaps" {
        /// Follow links, breadth first
        #[flag(common, shapes_records)]
        crawl: bool = values::switch,

        /// Read each URL as a sitemap or a feed, or find the sitemaps of a site's root, and fetch the pages in them
        #[flag(shapes_records)]
        sitemap: bool = values::switch,

        /// Where a crawl may go [default: prefix]
        #[flag(value = "SCOPE", choices = choices::<Scope>(), per_domain, shapes_records, may_change)]
        scope: Option<Scope> = values::choice::<Scope>,

        /// Follow at most this many links from a start URL
        #[flag(value = "N", shapes_records, may_change)]
        depth: Option<u32> = values::count,

        /// Follow only the links that match
        #[flag(value = "SELECTOR", per_domain, shapes_records, may_change)]
        links: Option<String> = values::text,

        /// Record only pages whose URL matches; a crawl still reads the others for links. Repeatable
        #[flag(value = "REGEX", per_domain, shapes_records, may_change)]
        include: Vec<String> = values::text,

        /// Never request a discovered URL that matches. Repeatable
        #[flag(value = "REGEX", per_domain, shapes_records, may_change, every_step)]
        exclude: Vec<String> = values::text,

        /// Record a page of a crawl under each of its URLs
        #[flag(per_domain, shapes_records, may_change)]
        keep_duplicates: bool = values::switch,

        /// Crawl without obeying robots.txt and nofollow
        #[flag(shapes_records, may_change, conflicts_with = ["robots"])]
        no_robots: bool = values::switch,
    }
}

impl CrawlFlags {
    pub fn filter(&self) -> Result<UrlFilter> {
        ensure!(
            self.include.is_empty() || self.crawl || self.sitemap,
            "--include chooses among the pages of a crawl or a sitemap; add --crawl or --sitemap"
        );
        Ok(UrlFilter { include: patterns("--include", &self.include)?, exclude: patterns("--exclude", &self.exclude)? })
    }

    pub fn crawl(&self) -> Result<Option<Crawl>> {
        if self.crawl {
            let links = parse("--links", &self.links, Selector::parse_link)?.unwrap_or_else(Selector::anchors);
            return Ok(Some(Crawl {
                links,
                scope: self.scope.unwrap_or(Scope::Prefix),
                max_depth: self.depth,
                keeps_duplicates: self.keep_duplicates,
            }));
        }
        let given = [
            ("--scope", self.scope.is_some()),
            ("--depth", self.depth.is_some()),
            ("--links", self.links.is_some()),
            ("--keep-duplicates", self.keep_duplicates),
            ("--no-robots", self.no_robots),
        ];
        match given.into_iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) => bail!("{flag} is for a crawl; add --crawl, or drop it"),
            None => Ok(None),
        }
    }
}

fn patterns(flag: &str, values: &[String]) -> Result<RegexSet> {
    RegexSet::new(values).with_context(|| format!("a value of {flag} is not a regular expression"))
}
