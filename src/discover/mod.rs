//! Finds the jobs that a response leads to: next pages, detail pages, links and the entries of sitemaps.
//!
//! Nothing here knows about retries or storage. A response becomes a [`Plan`] of rows and new jobs, and the run commits
//! both together.

pub mod crawl;
pub mod link_header;
pub mod pagination;
mod plan;
mod request;
pub mod sitemap;
mod skipped;

use regex::RegexSet;
use serde_json::{Value, json};
use url::Url;

use self::crawl::Crawl;
use self::pagination::{Pagination, ParsedPage};
pub use self::plan::{Findings, Plan, Planner};
pub use self::request::RequestTemplate;
pub use self::skipped::{Skipped, SkippedCounts};
use crate::fetch::Payload;
use crate::job::{Job, Lineage, Purpose, Row, parse_url};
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
        status == 404 && job.is_next_page() && self.counts_pages()
    }

    /// Whether the site does not say where its pages end, so that pagination goes on until one has no new items.
    pub fn counts_pages(&self) -> bool {
        matches!(self.pagination, Some(Pagination::Counter { .. }))
    }

    /// The name of the placeholder or query parameter that pagination fills in.
    pub fn cursor_name(&self) -> Option<&str> {
        self.pagination.as_ref()?.parameter()
    }

    /// Reads what a page says about the next page. Null means that it names none, and false that `--while` is false.
    pub fn read_next(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        let Some(pagination) = &self.pagination else { return Ok(Value::Null) };
        let is_false = |value: Value| is_blank(&value) || value == false || value == 0 || value == "false";
        let has_ended = self.condition.as_ref().map(|path| page.json_value(path)).transpose()?.is_some_and(is_false);
        if has_ended { Ok(false.into()) } else { pagination.read(page) }
    }

    /// Whether the page at `url` gives rows. In a crawl, the others are only read for their links.
    pub fn records(&self, url: &Url) -> bool {
        self.crawl.is_none() || self.includes(url)
    }

    /// Refuses a redirect that would take a discovered page where a link could not.
    pub fn check_redirect(&self, job: &Job, url: &Url) -> Result<(), Skipped> {
        match job.lineage.as_deref().filter(|_| job.purpose == Purpose::Page) {
            Some(lineage) => self.check_scope(self.scope_base(lineage).as_ref(), url),
            None => Ok(()),
        }
    }

    fn includes(&self, url: &Url) -> bool {
        self.include.is_empty() || self.include.is_match(url.as_str())
    }

    fn excludes(&self, url: &Url) -> bool {
        !self.exclude.is_empty() && self.exclude.is_match(url.as_str())
    }

    /// The URL that a crawl's scope is measured from. `None` if there is no crawl.
    fn scope_base(&self, lineage: &Lineage) -> Option<Url> {
        self.crawl.as_ref().and_then(|_| parse_url(lineage.scope.as_ref().unwrap_or(&lineage.start)).ok())
    }

    fn check_scope(&self, base: Option<&Url>, url: &Url) -> Result<(), Skipped> {
        match self.crawl.as_ref().zip(base) {
            Some((crawl, base)) if !crawl.scope.contains(base, url) => Err(Skipped::OutOfScope),
            _ if self.excludes(url) => Err(Skipped::Excluded),
            _ => Ok(()),
        }
    }

    fn check_link(&self, base: Option<&Url>, url: &Url) -> Result<(), Skipped> {
        self.check_scope(base, url)?;
        if crawl::is_file(url) && !self.include.is_match(url.as_str()) {
            return Err(Skipped::File);
        }
        crawl::check_trap(url)
    }

    /// Text that is the same for two items if they are the same item.
    fn fingerprint(&self, (row, link): &(Row, Option<String>)) -> String {
        let own_fields: Vec<_> = row.fields.iter().filter(|(name, _)| !self.page_fields.contains(name)).collect();
        json!([own_fields, link]).to_string()
    }
}
