//! Turns what was found in one response into its rows and its new jobs.

use std::collections::{HashMap, HashSet};
use std::io::BufRead;

use anyhow::Result;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::pagination::{NextRequest, Pagination};
use super::{Discovery, RequestTemplate, Skipped, SkippedCounts, crawl, sitemap};
use crate::job::{Job, JobKey, Lineage, MAX_LINE, Purpose, Row, parse_url};

/// What a page holds, before any rule is applied to it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    /// Each item, and the link to its detail page.
    pub items: Vec<(Row, Option<String>)>,
    /// What [`Discovery::read_next`] found.
    pub next: Value,
    #[serde(with = "urls_as_text")]
    pub links: Vec<Url>,
}

/// What a response adds to the run.
#[derive(Default)]
pub struct Plan {
    pub rows: Vec<Row>,
    /// Each job comes with its key. They have not been checked against the jobs that the run already has.
    pub jobs: Vec<(JobKey, Job)>,
    pub aliases: Vec<Alias>,
    pub skipped: SkippedCounts,
    /// The keys of the links beyond `--depth`. Only those that the run does not have count as skipped.
    pub too_deep: Vec<JobKey>,
}

/// Another identity of a page: the URL that it was redirected to, or the items that it holds.
pub struct Alias {
    pub key: JobKey,
    /// If set, and another job has this identity already, the page is a duplicate and its plan is dropped.
    pub if_taken: Option<Skipped>,
}

pub struct Planner<'a> {
    discovery: &'a Discovery,
    job: &'a Job,
    /// Where the response came from, after redirects.
    url: &'a Url,
    /// What every job that this page leads to inherits.
    lineage: Lineage,
    plan: Plan,
}

impl<'a> Planner<'a> {
    pub fn new(discovery: &'a Discovery, job: &'a Job, url: &'a Url) -> Self {
        let lineage = match job.lineage.as_deref() {
            Some(Lineage { start, scope, depth, .. }) => {
                Lineage { start: start.clone(), scope: scope.clone(), depth: *depth, ..Lineage::default() }
            }
            None => {
                let has_moved = discovery.crawl.is_some() && url.as_str() != job.url;
                Lineage { start: job.url.clone(), scope: has_moved.then(|| url.to_string()), ..Lineage::default() }
            }
        };
        Self { discovery, job, url, lineage, plan: Plan::default() }
    }

    pub fn page(mut self, key: JobKey, Findings { items, next, links }: Findings) -> Plan {
        let scope = self.discovery.scope_base(&self.lineage);
        self.add_redirect_alias(key);
        if let Some(pagination) = &self.discovery.pagination
            && let Err(reason) = self.paginate(pagination, &next, &items, scope.as_ref())
        {
            self.plan.skipped.add(reason);
        }
        if self.discovery.records(self.url) {
            self.add_items(key, items);
        } else {
            self.plan.skipped.add(Skipped::NotIncluded);
        }
        self.follow(links, scope.as_ref());
        self.plan
    }

    /// The plan for a failure that [`Discovery::treats_as_empty`].
    pub fn empty(mut self) -> Result<Plan> {
        if self.job.purpose == Purpose::Sitemap {
            return self.sitemap(std::io::empty());
        }
        self.plan.skipped.add(Skipped::NotFound);
        Ok(self.plan)
    }

    pub fn sitemap(mut self, body: impl BufRead + Send) -> Result<Plan> {
        let (discovery, job, base) = (self.discovery, self.job, self.url);
        sitemap::read(job, base, body, |purpose, mut url| {
            crawl::normalise(&mut url);
            match purpose {
                Purpose::Page if discovery.excludes(&url) => self.plan.skipped.add(Skipped::Excluded),
                Purpose::Page if discovery.crawl.is_none() && !discovery.includes(&url) => {
                    self.plan.skipped.add(Skipped::NotIncluded);
                }
                _ => self.add_job(url, purpose, self.lineage.clone()),
            }
        })?;
        Ok(self.plan)
    }

    /// Several URLs that redirect to one page give one record, and later links to that page are not followed.
    fn add_redirect_alias(&mut self, own_key: JobKey) {
        let mut url = self.url.clone();
        crawl::normalise(&mut url);
        if self.job.key_with_url(JobKey::of_url(url.as_str())) == own_key {
            return;
        }
        let variant = self.job.lineage.as_ref().map_or("", |lineage| &lineage.variant);
        let key = match variant {
            "" => self.new_job(url, Purpose::Page, Lineage::default()).0,
            _ => self.job.key_with_url(JobKey::of_url(url.as_str())),
        };
        // The rows of a list are all recorded, unless they are the start of a crawl.
        let may_drop = self.job.lineage.is_some() || self.discovery.crawl.is_some();
        self.plan.aliases.push(Alias { key, if_taken: may_drop.then_some(Skipped::Duplicate) });
    }

    fn paginate(
        &mut self,
        pagination: &Pagination,
        found: &Value,
        items: &[(Row, Option<String>)],
        scope: Option<&Url>,
    ) -> Result<(), Skipped> {
        if self.discovery.counts_pages() {
            if items.is_empty() {
                return Err(Skipped::NoItems);
            }
            let key = JobKey::of_url(&pagination.series_of(self.job)).with_meta(&self.job.meta);
            let key = items.iter().fold(key, |key, item| key.with(self.discovery.fingerprint(item).as_bytes()));
            self.plan.aliases.push(Alias { key, if_taken: self.job.is_next_page().then_some(Skipped::RepeatedItems) });
        }
        let repeats = RequestTemplate::applies_to(self.job);
        let is_in_body = repeats && self.discovery.request.names().any(|name| Some(name) == pagination.parameter());
        let NextRequest { mut url, is_same_request, cursor } =
            pagination.next(found, self.job, self.url, is_in_body)?;
        if !is_same_request {
            if scope.is_some() {
                crawl::normalise(&mut url)
            } else {
                url.set_fragment(None)
            }
            self.discovery.check_scope(scope, &url)?;
        }
        let lineage = Lineage {
            is_next_page: true,
            repeats_start_request: repeats && is_same_request,
            variant: cursor.as_ref().filter(|_| is_in_body).map(Value::to_string).unwrap_or_default(),
            cursor,
            ..self.lineage.clone()
        };
        self.add_job(url, Purpose::Page, lineage);
        Ok(())
    }

    /// An item with a detail link gets its row from that page's job. Items on this page that share a link share the job.
    fn add_items(&mut self, key: JobKey, items: Vec<(Row, Option<String>)>) {
        let mut details: Vec<(Url, Vec<Row>)> = Vec::new();
        let mut index_of = HashMap::new();
        for (mut row, link) in items {
            let url = link.and_then(|link| parse_url(&link).ok()).ok_or(Skipped::NoDetailLink);
            match url.and_then(|url| self.discovery.check_scope(None, &url).map(|()| url)) {
                Ok(url) => {
                    let index = *index_of.entry(url.clone()).or_insert(details.len());
                    if index == details.len() {
                        details.push((url, Vec::new()));
                    }
                    details[index].1.push(row);
                }
                Err(reason) => {
                    if self.discovery.detail.is_some() {
                        self.plan.skipped.add(reason);
                    }
                    row.fields.extend(self.discovery.detail_names().map(|name| (name.into(), Value::Null)));
                    self.plan.rows.push(row);
                }
            }
        }
        for (url, rows) in details {
            // Another listing page may link to the same detail page, and its items need their rows too.
            let variant = format!("detail of {:032x}", key.0);
            self.add_job(url, Purpose::Detail, Lineage { variant, rows, ..self.lineage.clone() });
        }
    }

    fn follow(&mut self, links: Vec<Url>, scope: Option<&Url>) {
        let depth = self.lineage.depth.saturating_add(1);
        let is_too_deep =
            self.discovery.crawl.as_ref().and_then(|crawl| crawl.max_depth).is_some_and(|max| depth > max);
        let mut on_this_page = HashSet::with_capacity(links.len());
        for mut link in links {
            crawl::normalise(&mut link);
            if !on_this_page.insert(JobKey::of_url(link.as_str())) {
                continue;
            }
            let lineage = || Lineage { depth, ..self.lineage.clone() };
            match self.discovery.check_link(scope, &link) {
                Ok(()) if is_too_deep => self.plan.too_deep.push(self.new_job(link, Purpose::Page, lineage()).0),
                Ok(()) => self.add_job(link, Purpose::Page, lineage()),
                Err(reason) => self.plan.skipped.add(reason),
            }
        }
    }

    fn add_job(&mut self, url: Url, purpose: Purpose, lineage: Lineage) {
        if url.as_str().len() > MAX_LINE {
            return self.plan.skipped.add(Skipped::Trap);
        }
        self.plan.jobs.push(self.new_job(url, purpose, lineage));
    }

    fn new_job(&self, mut url: Url, purpose: Purpose, mut lineage: Lineage) -> (JobKey, Job) {
        // The start URL's credentials are added again when the request is made.
        let _ = (url.set_username(""), url.set_password(None));
        let has_listed_method = self.discovery.request.method == Method::GET || lineage.repeats_start_request;
        // A link may lead to the URL of a listed job that is another request: a site's root that stands for its
        // sitemaps, or a POST.
        if purpose == Purpose::Page && (self.discovery.reads_sitemaps || !has_listed_method) {
            lineage.variant.insert_str(0, "page");
        }
        let job = Job {
            url: url.into(),
            meta: self.job.meta.clone(),
            source: self.job.source.clone(),
            purpose,
            found_on: Some(self.url.to_string()),
            lineage: Some(Box::new(lineage)),
        };
        (job.key_with_url(JobKey::of_url(&job.url)), job)
    }
}

mod urls_as_text {
    use serde::{Deserialize, Deserializer, Serializer};
    use url::Url;

    pub fn serialize<S: Serializer>(urls: &[Url], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(urls.iter().map(Url::as_str))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Url>, D::Error> {
        Ok(Vec::<String>::deserialize(deserializer)?.iter().filter_map(|text| text.parse().ok()).collect())
    }
}
