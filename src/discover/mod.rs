//! Finds the jobs that a response leads to: next pages, detail pages, links and the entries of sitemaps.
//!
//! Nothing here knows about retries or storage. A response becomes a [`Plan`] of rows and new jobs, and the run commits
//! both together.

pub mod crawl;
mod link_header;
pub mod pagination;
mod plan;
mod request;
pub mod sitemap;

use regex::RegexSet;
use serde_json::{Value, json};
use strum::VariantArray;
use url::Url;

use self::crawl::Crawl;
use self::pagination::{Pagination, ParsedPage};
pub use self::plan::{Findings, Plan, Planner};
pub use self::request::RequestTemplate;
use crate::fetch::Payload;
use crate::job::{Job, Purpose, Row};
use crate::page::{Extractor, JsonQuery, TooComplex, is_blank};
use crate::template::TemplateError;

/// The settings for requests and discovery. The default makes plain GET requests and discovers nothing.
#[derive(Clone, Default)]
pub struct Discovery {
    pub request: RequestTemplate,
    pub pagination: Option<Pagination>,
    /// `--while`: pagination goes on only while this is true.
    pub condition: Option<JsonQuery>,
    /// The fields of detail pages. `None` without `--detail`.
    pub detail: Option<Extractor>,
    /// The `--require` names that are fields of detail pages.
    pub required_details: Vec<String>,
    pub crawl: Option<Crawl>,
    pub reads_sitemaps: bool,
    pub include: RegexSet,
    pub exclude: RegexSet,
    /// The `--select-page` fields, which say nothing about whether a page repeats the items of another.
    pub page_fields: Vec<String>,
}

/// Why a link or a page was left out.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Skipped {
    OutOfScope,
    Excluded,
    NotIncluded,
    TooDeep,
    MaxPages,
    Robots,
    Nofollow,
    File,
    Trap,
    Duplicate,
    RepeatedItems,
}

impl Skipped {
    /// What was skipped, and the flag that changes it.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::OutOfScope => "links outside the scope (widen it with --scope)",
            Self::Excluded => "URLs that match --exclude",
            Self::NotIncluded => "pages that do not match --include",
            Self::TooDeep => "links beyond --depth",
            Self::MaxPages => "pages beyond --max-pages, which was reached",
            Self::Robots => "links that robots.txt disallows (--no-robots ignores it)",
            Self::Nofollow => "pages whose links are marked nofollow (--no-robots ignores that)",
            Self::File => "links to files such as images (--include can select them)",
            Self::Trap => "links that are over 2,000 bytes long or repeat a path segment",
            Self::Duplicate => "URLs that redirect to a page which is recorded already",
            Self::RepeatedItems => "pages that repeat the items of an earlier page, which ends --page-param",
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct SkippedCounts([u64; Skipped::VARIANTS.len()]);

impl SkippedCounts {
    pub fn one(reason: Skipped) -> Self {
        let mut counts = Self::default();
        counts.add(reason);
        counts
    }

    pub fn add(&mut self, reason: Skipped) {
        self.0[reason as usize] += 1;
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(total, count)| *total += count);
    }

    /// The reasons that occurred, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (Skipped, u64)> {
        Skipped::VARIANTS.iter().copied().zip(self.0).filter(|&(_, count)| count > 0)
    }
}

impl Discovery {
    /// Whether a page can lead to other jobs.
    pub fn is_active(&self) -> bool {
        self.reads_pages() || self.reads_sitemaps
    }

    /// Whether ordinary pages are searched for other jobs.
    pub fn reads_pages(&self) -> bool {
        self.pagination.is_some() || self.detail.is_some() || self.crawl.is_some()
    }

    pub fn detail_names(&self) -> impl Iterator<Item = &str> {
        self.detail.iter().flat_map(Extractor::names)
    }

    /// The URL to request for a listed job, if that is not the URL in the list.
    pub fn first_url(&self, job: &Job) -> Option<Url> {
        match job.purpose {
            Purpose::Sitemap => sitemap::robots_url(job),
            _ => self.pagination.as_ref()?.first_url(job),
        }
    }

    /// The method and body of a job's request.
    pub fn payload(&self, job: &Job) -> Result<Payload, TemplateError> {
        if self.request.is_plain_get(job) {
            return Ok(Payload::default());
        }
        self.request.render(job, self.pagination.as_ref().and_then(|pagination| pagination.placeholder(job)))
    }

    /// Whether a failure with this status only means that there is nothing more to find, so that the job succeeds as
    /// if its page were empty.
    pub fn treats_as_empty(&self, job: &Job, status: u16) -> bool {
        if job.purpose == Purpose::Sitemap {
            return matches!(status, 400..=407 | 409..=428) && sitemap::robots_url(job).is_some();
        }
        let is_next_page = job.lineage.as_ref().is_some_and(|lineage| lineage.is_next_page);
        status == 404 && is_next_page && matches!(self.pagination, Some(Pagination::Counter { .. }))
    }

    /// Reads what a page says about the next page. Null means that there is none.
    pub fn read_next(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        let Some(pagination) = &self.pagination else { return Ok(Value::Null) };
        let is_false = |value: Value| is_blank(&value) || value == false || value == 0 || value == "false";
        let has_ended = self.condition.as_ref().map(|path| page.json_value(path)).transpose()?.is_some_and(is_false);
        if has_ended { Ok(Value::Null) } else { pagination.read(page) }
    }

    /// Whether the page at `url` gives rows. In a crawl, the others are only read for their links.
    pub fn records(&self, url: &Url) -> bool {
        self.crawl.is_none() || self.includes(url)
    }

    /// Refuses a redirect that would take a discovered page where a link could not.
    pub fn check_redirect(&self, job: &Job, url: &Url) -> Result<(), Skipped> {
        match job.lineage.as_deref().filter(|_| job.purpose == Purpose::Page) {
            Some(lineage) => {
                self.check_scope(self.crawl.as_ref().and_then(|_| plan::scope_base(lineage)).as_ref(), url)
            }
            None => Ok(()),
        }
    }

    fn includes(&self, url: &Url) -> bool {
        self.include.is_empty() || self.include.is_match(url.as_str())
    }

    fn excludes(&self, url: &Url) -> bool {
        !self.exclude.is_empty() && self.exclude.is_match(url.as_str())
    }

    /// `base` is the URL that a crawl's scope is measured from.
    fn check_scope(&self, base: Option<&Url>, url: &Url) -> Result<(), Skipped> {
        match self.crawl.as_ref().zip(base) {
            Some((crawl, base)) if !crawl.scope.contains(base, url) => Err(Skipped::OutOfScope),
            _ if self.excludes(url) => Err(Skipped::Excluded),
            _ => Ok(()),
        }
    }

    fn check_link(&self, base: Option<&Url>, url: &Url, depth: u32) -> Result<(), Skipped> {
        self.check_scope(base, url)?;
        if crawl::is_file(url) && !self.include.is_match(url.as_str()) {
            return Err(Skipped::File);
        }
        crawl::check_trap(url)?;
        let max_depth = self.crawl.as_ref().and_then(|crawl| crawl.max_depth);
        if max_depth.is_some_and(|max_depth| depth > max_depth) { Err(Skipped::TooDeep) } else { Ok(()) }
    }

    /// Text that is the same for two items if they are the same item.
    fn fingerprint(&self, (row, link): &(Row, Option<String>)) -> String {
        let own_fields: Vec<_> = row.fields.iter().filter(|(name, _)| !self.page_fields.contains(name)).collect();
        json!([own_fields, link]).to_string()
    }
}
