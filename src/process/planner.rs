//! Turns what was found in one response into its rows and its new jobs.

use std::collections::{HashMap, HashSet};

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::verdict::{Alias, Plan};
use crate::job::{Job, JobKey, Lineage, MAX_LINE, Row, is_main_step, parse_url};
use crate::recipe::pagination::{CurrentPage, NextRequest, Pagination};
use crate::recipe::{RequestTemplate, Skipped, Visit, crawl};

/// What a page holds, before any rule is applied to it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    /// Each item, and the link to its detail page.
    pub items: Vec<(Row, Option<String>)>,
    /// What [`Pagination::read`] found.
    pub next: Value,
    pub links: Vec<Url>,
}

pub struct Planner<'a> {
    pub visit: Visit<'a>,
    /// What every job that this page leads to inherits.
    lineage: Lineage,
    pub plan: Plan,
}

impl<'a> Planner<'a> {
    pub fn new(visit: Visit<'a>) -> Self {
        let mut lineage = match visit.job.lineage.as_deref() {
            Some(Lineage { start, scope, depth, .. }) => {
                Lineage { start: start.clone(), scope: scope.clone(), depth: *depth, ..Lineage::default() }
            }
            None => Lineage { start: visit.job.url.clone(), ..Lineage::default() },
        };
        lineage.parent = visit.job.parent().cloned();
        if visit.job.is_start() && visit.step.crawl.is_some() && visit.url().as_str() != visit.job.url {
            lineage.scope = Some(visit.url().to_string());
        }
        Self { visit, lineage, plan: Plan::default() }
    }

    pub fn page(mut self, Findings { items, next, links }: Findings) -> Plan {
        let step = self.visit.step;
        let scope = step.scope_base(&self.lineage);
        self.add_redirect_alias();
        if let Some(pagination) = &step.pagination
            && let Err(reason) = self.paginate(pagination, &next, &items, scope.as_ref())
        {
            self.plan.skipped.add(reason);
        }
        if step.records(self.visit.url()) {
            self.add_items(items);
        } else {
            self.plan.skipped.add(Skipped::NotIncluded);
        }
        self.add_links(links, scope.as_ref());
        self.plan
    }

    /// Adds a job for `step` that inherits no more than every job does.
    pub fn add_url(&mut self, url: Url, step: &str) {
        self.add_job(url, step, self.lineage.clone());
    }

    /// Several URLs that redirect to one page give one record, and later links to that page are not followed.
    fn add_redirect_alias(&mut self) {
        let Visit { step, job, key: own_key, .. } = self.visit;
        let mut url = self.visit.url().clone();
        crawl::normalise(&mut url);
        let key = job.key_with_url(JobKey::of_url(url.as_str()));
        if key == own_key {
            return;
        }
        let has_variant = job.lineage.as_ref().is_some_and(|lineage| !lineage.variant.is_empty());
        let key = if has_variant { key } else { self.new_job(url, &step.name, self.lineage.clone()).0 };
        // The rows of a list are all recorded, unless they are the start of a crawl.
        let may_drop = job.lineage.is_some() || step.crawl.is_some();
        self.plan.aliases.push(Alias { key, if_taken: may_drop.then_some(Skipped::Duplicate) });
    }

    fn paginate(
        &mut self,
        pagination: &Pagination,
        found: &Value,
        items: &[(Row, Option<String>)],
        scope: Option<&Url>,
    ) -> Result<(), Skipped> {
        let Visit { step, job, .. } = self.visit;
        if pagination.counts_pages() {
            if items.is_empty() {
                return Err(Skipped::NoItems);
            }
            let key = job.in_context(JobKey::of_url(&pagination.series_of(job)));
            let key = items.iter().fold(key, |key, item| key.with(self.fingerprint(item).as_bytes()));
            self.plan.aliases.push(Alias { key, if_taken: job.is_next_page().then_some(Skipped::RepeatedItems) });
        }
        let repeats = RequestTemplate::applies_to(job);
        let is_in_body = repeats && step.request.names().any(|name| Some(name) == pagination.parameter());
        let page = CurrentPage { job, url: self.visit.url(), has_placeholder_in_body: is_in_body };
        let NextRequest { mut url, is_same_request, cursor } = pagination.next(found, &page)?;
        if !is_same_request {
            if scope.is_some() { crawl::normalise(&mut url) } else { url.set_fragment(None) }
        }
        step.check_url(scope.filter(|_| !is_same_request), &url)?;
        let lineage = Lineage {
            is_next_page: true,
            repeats_start_request: repeats && is_same_request,
            variant: cursor.as_ref().filter(|_| is_in_body).map(Value::to_string).unwrap_or_default(),
            cursor,
            ..self.lineage.clone()
        };
        self.add_job(url, &step.name, lineage);
        Ok(())
    }

    /// Text that is the same for two items if they are the same item.
    fn fingerprint(&self, (row, link): &(Row, Option<String>)) -> String {
        let page_fields = &self.visit.step.page_fields;
        let own_fields: Vec<_> = row.fields.iter().filter(|(name, _)| !page_fields.contains(name)).collect();
        if row.links.is_empty() { json!([own_fields, link]) } else { json!([own_fields, link, row.links]) }.to_string()
    }

    /// An item with a detail link gets its row from that page's job. Items on this page that share a link share the job.
    fn add_items(&mut self, items: Vec<(Row, Option<String>)>) {
        let step = self.visit.step;
        let Some(details) = &step.details else {
            return self.plan.rows.extend(items.into_iter().map(|(row, _)| row));
        };
        let mut pages: Vec<(Url, Vec<Row>)> = Vec::new();
        let mut index_of = HashMap::new();
        for (mut row, link) in items {
            let url = link.and_then(|link| parse_url(&link).ok()).ok_or(Skipped::NoDetailLink);
            match url.and_then(|url| step.check_url(None, &url).map(|()| url)) {
                Ok(url) => {
                    let index = *index_of.entry(url.clone()).or_insert(pages.len());
                    if index == pages.len() {
                        pages.push((url, Vec::new()));
                    }
                    pages[index].1.push(row);
                }
                Err(reason) => {
                    self.plan.skipped.add(reason);
                    row.fields.extend(step.detail_fields().map(|name| (name.into(), Value::Null)));
                    self.plan.rows.push(row);
                }
            }
        }
        for (url, rows) in pages {
            // Another listing page may link to the same detail page, and its items need their rows too.
            let variant = format!("detail of {:032x}", self.visit.key.0);
            self.add_job(url, &details.step, Lineage { variant, rows, ..self.lineage.clone() });
        }
    }

    fn add_links(&mut self, links: Vec<Url>, scope: Option<&Url>) {
        let step = self.visit.step;
        let depth = self.lineage.depth.saturating_add(1);
        let mut on_this_page = HashSet::with_capacity(links.len());
        for mut link in links {
            crawl::normalise(&mut link);
            if !on_this_page.insert(JobKey::of_url(link.as_str())) {
                continue;
            }
            let lineage = || Lineage { depth, ..self.lineage.clone() };
            match self.check_link(scope, &link) {
                Ok(()) if step.is_too_deep(depth) => {
                    self.plan.too_deep.push(self.new_job(link, &step.name, lineage()).0)
                }
                Ok(()) => self.add_job(link, &step.name, lineage()),
                Err(reason) => self.plan.skipped.add(reason),
            }
        }
    }

    fn check_link(&self, scope: Option<&Url>, url: &Url) -> Result<(), Skipped> {
        self.visit.step.check_url(scope, url)?;
        if crawl::is_file(url) && !self.visit.step.filter.include.is_match(url.as_str()) {
            return Err(Skipped::File);
        }
        crawl::check_trap(url)
    }

    fn add_job(&mut self, url: Url, step: &str, lineage: Lineage) {
        if url.as_str().len() > MAX_LINE {
            return self.plan.skipped.add(Skipped::Trap);
        }
        self.plan.jobs.push(self.new_job(url, step, lineage));
    }

    fn new_job(&self, mut url: Url, step: &str, mut lineage: Lineage) -> (JobKey, Job) {
        let own_step = self.visit.step;
        // The start URL's credentials are added again when the request is made.
        let _ = (url.set_username(""), url.set_password(None));
        // A link may lead to the URL of a listed job that is another request: a site's root that stands for its
        // sitemaps, or a POST.
        let list_has_other_step = own_step.has_parent || own_step.name != step;
        let has_listed_method = own_step.request.method == Method::GET || lineage.repeats_start_request;
        if is_main_step(step) && (list_has_other_step || !has_listed_method) {
            lineage.variant.insert_str(0, "page");
        }
        let job = Job {
            url: url.into(),
            meta: self.visit.job.meta.clone(),
            source: self.visit.job.source.clone(),
            step: step.into(),
            found_on: Some(self.visit.url().to_string()),
            lineage: Some(Box::new(lineage)),
        };
        (job.key_with_url(JobKey::of_url(&job.url)), job)
    }
}
