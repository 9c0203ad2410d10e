//! One step of a recipe.

use encoding_rs::Encoding;
use regex::{Regex, RegexSet};
use url::Url;

use super::child::Child;
use super::crawl::Crawl;
use super::pagination::Pagination;
use super::rendering::Rendering;
use super::request::RequestTemplate;
use super::skipped::Skipped;
use crate::changes::Tracking;
use crate::download::{self, NamePattern};
use crate::job::{Job, Lineage, Payload, parse_url};
use crate::page::Extractor;
use crate::template::TemplateError;

/// The default makes plain GET requests, gives one row for each page, and follows nothing.
#[derive(Clone, Default)]
pub struct Step {
    pub name: String,
    /// The name of its `[step]` table in the config file, which its records have as `step`. Empty if there is none.
    pub table: String,
    /// Its jobs come from a step for sitemaps or listings, and none of them is a start.
    pub has_parent: bool,
    pub request: RequestTemplate,
    pub checks: Checks,
    /// `Some` if its pages are read in a browser.
    pub rendering: Option<Rendering>,

    pub reads: Reads,
    pub extractor: Extractor,
    /// The `--select-page` fields, which say nothing about whether a page repeats the items of another.
    pub page_fields: Vec<String>,
    /// `Some` if its bodies are saved by `--download`.
    pub file_names: Option<FileNames>,
    /// It writes no rows, because its table has no fields, items or downloads.
    pub only_leads_on: bool,
    /// The names in `--key`.
    pub key: Vec<String>,
    pub tracking: Tracking,

    pub pagination: Option<Pagination>,
    pub details: Option<Details>,
    pub crawl: Option<Crawl>,
    pub filter: UrlFilter,
    /// How many pages one start URL may lead to, apart from itself.
    pub max_discovered_pages: Option<u64>,
    /// The steps that run for each of its rows.
    pub children: Vec<Child>,
}

/// What a step takes from a response.
#[derive(Clone, Default, PartialEq)]
pub enum Reads {
    /// A row for each item, or one for the whole page.
    #[default]
    Items,
    /// More fields for the rows that the job carries. The page fails if a `required` one is blank.
    Details { required: Vec<String> },
    /// The URLs of more sitemaps, and of pages for the step `page_step`.
    Sitemap { page_step: String },
    /// The rules of a robots.txt file.
    Robots,
    /// It only shows whether the site works.
    Nothing,
}

/// What turns a successful response into a failure or a redirect.
#[derive(Clone, Default)]
pub struct Checks {
    pub block_patterns: regex::bytes::RegexSet,
    pub login: LoginRules,
    pub follows_refresh: bool,
    /// `--allow-empty`.
    pub allows_empty: bool,
    /// `--page-encoding`.
    pub encoding: Option<&'static Encoding>,
}

#[derive(Clone, Default)]
pub struct LoginRules {
    pub method: Option<Login>,
    pub logged_out: Option<Regex>,
}

/// How to get a new session.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Login {
    Command(String),
    /// The page that has the form.
    Form(Url),
}

/// The step that completes this step's rows from the page that each item links to.
#[derive(Clone)]
pub struct Details {
    pub step: String,
    pub fields: Vec<String>,
}

#[derive(Clone)]
pub struct FileNames {
    pub pattern: NamePattern,
    /// The pattern's placeholders that no extracted field fills, so that the job's `meta` must.
    pub columns: Vec<String>,
    /// A web page is saved as its field `markdown`.
    pub is_markdown: bool,
}

/// `--include` and `--exclude`.
#[derive(Clone, Default)]
pub struct UrlFilter {
    pub include: RegexSet,
    pub exclude: RegexSet,
}

impl Step {
    /// The URL to request for a listed job, if that is not the URL in the list.
    pub fn first_url(&self, job: &Job) -> Option<Url> {
        self.sitemap_directory(job).or_else(|| self.pagination.as_ref()?.series(&self.request, job).first_url())
    }

    /// If a listed job names only a site, its sitemaps are looked up in the robots.txt that this returns.
    pub fn sitemap_directory(&self, job: &Job) -> Option<Url> {
        let url = (self.reads_sitemaps() && job.is_start()).then(|| parse_url(&job.url).ok())??;
        (url.path() == "/" && url.query().is_none()).then(|| url.join("/robots.txt").ok())?
    }

    /// The method and body of a job's first request.
    pub fn payload(&self, job: &Job) -> Result<Payload, TemplateError> {
        match &self.pagination {
            Some(pagination) => pagination.series(&self.request, job).payload(),
            None => self.request.render(job, |_| None),
        }
    }

    pub fn reads_sitemaps(&self) -> bool {
        matches!(self.reads, Reads::Sitemap { .. })
    }

    pub fn gives_rows(&self) -> bool {
        matches!(self.reads, Reads::Items | Reads::Details { .. })
    }

    pub fn extracts(&self) -> bool {
        !self.extractor.is_empty() || self.extractor.has_items()
    }

    /// Whether its responses can lead to other jobs.
    pub fn leads_on(&self) -> bool {
        self.reads_sitemaps()
            || self.pagination.is_some()
            || self.details.is_some()
            || self.crawl.is_some()
            || !self.children.is_empty()
    }

    /// Whether its pages are parsed, for their fields or their links.
    pub fn parses_pages(&self) -> bool {
        self.gives_rows() && (self.extracts() || self.leads_on())
    }

    /// Whether the site does not say where its pages end, so that pagination goes on until one has no new items.
    pub fn counts_pages(&self) -> bool {
        self.pagination.as_ref().is_some_and(Pagination::counts_pages)
    }

    /// The names of the fields that its detail pages add.
    pub fn detail_fields(&self) -> impl Iterator<Item = &str> {
        self.details.iter().flat_map(|details| &details.fields).map(String::as_str)
    }

    /// Whether the page at `url` gives rows. In a crawl, the others are only read for their links.
    pub fn records(&self, url: &Url) -> bool {
        self.crawl.is_none() || self.filter.includes(url)
    }

    /// Whether the body at `url` is to be saved by `--download`.
    pub fn downloads(&self, url: &Url) -> bool {
        self.file_names.is_some() && self.records(url)
    }

    /// Whether a download of this type is saved as Markdown.
    pub fn saves_markdown(&self, content_type: Option<&str>) -> bool {
        self.file_names.as_ref().is_some_and(|names| names.is_markdown) && download::is_html(content_type)
    }

    /// Whether `--key` names this field, or a part of it.
    pub fn is_in_key(&self, field: &str) -> bool {
        self.key.iter().any(|name| name.to_lowercase().starts_with(&field.to_lowercase()))
    }

    /// The URL that a crawl's scope is measured from. `None` if there is no crawl.
    pub fn scope_base(&self, lineage: &Lineage) -> Option<Url> {
        self.crawl.as_ref().and_then(|_| parse_url(lineage.scope.as_ref().unwrap_or(lineage.step_start())).ok())
    }

    /// Refuses a URL that is excluded, or outside the scope that is measured from `base`.
    pub fn check_url(&self, base: Option<&Url>, url: &Url) -> Result<(), Skipped> {
        match self.crawl.as_ref().zip(base) {
            Some((crawl, base)) if !crawl.scope.contains(base, url) => Err(Skipped::OutOfScope),
            _ if self.filter.excludes(url) => Err(Skipped::Excluded),
            _ => Ok(()),
        }
    }

    /// Whether a page this many links from its start URL is beyond `--depth`.
    pub fn is_too_deep(&self, depth: u32) -> bool {
        self.crawl.as_ref().and_then(|crawl| crawl.max_depth).is_some_and(|max| depth > max)
    }
}

impl Checks {
    /// Whether a page's text decides if it counts as a success.
    pub fn need_text(&self) -> bool {
        !self.block_patterns.is_empty() || self.login.logged_out.is_some()
    }

    pub fn is_block_page(&self, text: &str) -> bool {
        !self.block_patterns.is_empty() && self.block_patterns.is_match(text.as_bytes())
    }
}

impl LoginRules {
    pub fn is_active(&self) -> bool {
        self.method.is_some() || self.logged_out.is_some()
    }

    /// Whether a redirect's target or a page's text is that of the login page.
    pub fn matches(&self, text: &str) -> bool {
        self.logged_out.as_ref().is_some_and(|pattern| pattern.is_match(text))
    }
}

impl UrlFilter {
    pub fn includes(&self, url: &Url) -> bool {
        self.include.is_empty() || self.include.is_match(url.as_str())
    }

    pub fn excludes(&self, url: &Url) -> bool {
        !self.exclude.is_empty() && self.exclude.is_match(url.as_str())
    }
}
