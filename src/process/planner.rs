//! Turns what was found in one response into its rows and its new jobs.

use std::collections::{HashMap, HashSet};

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::copies::PageIdentity;
use super::listing::Listing;
use super::paging::{self, ChainJob, Item, Progress};
use super::verdict::{Alias, Plan, ScopeKeys, Shortfall, WiderScope};
use crate::job::{Job, JobKey, Lineage, MAX_LINE, PageRole, Row, SitemapSearch, drop_login, is_main_step, parse_url};
use crate::recipe::{Skipped, Visit, crawl};
use crate::text::is_same;

/// What a page holds, before any rule is applied to it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    pub items: Vec<Item>,
    /// What `Pagination::read` found.
    pub next: Value,
    pub links: Vec<Url>,
    /// `None` without pagination, and in what 2.0 stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listing: Option<Listing>,
    /// `None` outside a crawl, and in what 2.0 stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<PageIdentity>,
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
        lineage.began_at = visit.target.began_at;
        if let Some(crawl) = visit.step.crawl.as_ref().filter(|_| visit.job.is_start()) {
            let base = crawl.scope.base_after(visit.target.redirects(), visit.url()).unwrap_or(visit.url().clone());
            lineage.scope = (base.as_str() != visit.job.url).then(|| base.into());
        }
        Self { visit, lineage, plan: Plan::default() }
    }

    pub fn page(mut self, Findings { mut items, next, links, listing, identity }: Findings) -> Plan {
        let step = self.visit.step;
        let scope = step.scope_base(&self.lineage);
        self.add_redirect_alias();
        if let Some(pagination) = &step.pagination {
            // Of a page that names its next one, 2.0 kept no items. It then counts as one item that no other page has.
            let listing = listing.unwrap_or_else(|| {
                let hashes = paging::row_hashes(step, &items);
                Listing {
                    items: if step.counts_pages() { hashes } else { vec![self.visit.key.0 as u64] },
                    ..Listing::default()
                }
            });
            let progress = paging::advance(self.visit, pagination, &next, &listing, &mut items, &mut self.plan);
            self.add_next_page(progress, scope.as_ref());
        }
        if step.records(self.visit.url()) {
            self.add_items(items);
        } else {
            self.plan.skipped.add(Skipped::NotIncluded);
        }
        let first_link = self.plan.jobs.len();
        self.lineage.parent_text = identity.as_ref().map(PageIdentity::short_hash);
        self.lineage.parent_words = identity.as_ref().and_then(|identity| identity.words);
        self.add_links(links, scope.as_ref());
        self.plan.copy_keys = identity.map(|identity| identity.keys(self.visit, &self.plan.jobs[first_link..]));
        self.plan
    }

    /// The plan that only follows these links of a crawl.
    pub fn links(mut self, links: Vec<Url>) -> Plan {
        let scope = self.visit.step.scope_base(&self.lineage);
        self.add_links(links, scope.as_ref());
        self.plan
    }

    /// Adds a job for `step` that inherits no more than every job does.
    pub fn add_url(&mut self, url: Url, step: &str) {
        self.add_job(url, step, self.lineage.clone());
    }

    /// Adds a sitemap job that may turn out to be missing.
    pub fn add_sitemap_guess(&mut self, url: Url, search: Option<SitemapSearch>, variant: &str) {
        let lineage = Lineage { sitemap_search: search.map(Box::new), variant: variant.into(), ..self.lineage.clone() };
        self.add_job(url, &self.visit.step.name, lineage);
    }

    /// Several URLs that redirect to one page give one record, and later links to that page are not followed.
    fn add_redirect_alias(&mut self) {
        let Visit { step, job, key: own_key, .. } = self.visit;
        let mut url = self.visit.url().clone();
        crawl::normalise(&mut url);
        let key = job.key_with_url(JobKey::of_url(url.as_str()));
        // Page 1 often redirects to the first page, and the chain goes on from there all the same.
        if key == own_key
            || job.chain().is_some_and(|chain| !matches!(chain.role, PageRole::Next | PageRole::MayNeedBody))
        {
            return;
        }
        let key = match job.request_variant() {
            "" => self.new_job(url, &step.name, self.lineage.clone()).0,
            variant => job.in_context(JobKey::of_url(url.as_str())).with(variant.as_bytes()),
        };
        // The rows of a list are all recorded, unless they are the start of a crawl.
        // Saved pages may share a canonical URL, so one is dropped only if pagination reaches it anyway.
        let is_found_anyway = if job.saved_page().is_some() { step.pagination.is_some() } else { step.crawl.is_some() };
        let may_drop = job.lineage.is_some() || is_found_anyway;
        self.plan.aliases.push(Alias { key, if_taken: may_drop.then_some(Skipped::Duplicate) });
    }

    fn add_next_page(&mut self, Progress { next, mut shortfall, again }: Progress, scope: Option<&Url>) {
        self.plan.skipped.has_next_page = next.is_ok() || self.visit.job.is_next_page();
        match next.map(|next| self.chain_job(next, scope)) {
            Ok(Ok(job)) => self.plan.jobs.push(job),
            Ok(Err(Skipped::Trap)) => shortfall = Some("the next page's URL is longer than 64 KiB".into()),
            // The user's own limits make no chain incomplete.
            Ok(Err(reason)) => {
                self.plan.skipped.add(reason);
                shortfall = None;
            }
            Err(reason) => self.plan.skipped.add(reason),
        }
        let again = again.and_then(|again| self.chain_job(again, None).ok());
        self.plan.shortfall = shortfall.map(|message| Box::new(Shortfall { message, again }));
    }

    fn chain_job(&self, job: ChainJob, scope: Option<&Url>) -> Result<(JobKey, Job), Skipped> {
        let ChainJob { mut url, lineage, is_link } = job;
        let scope = scope.filter(|_| is_link);
        if scope.is_some() {
            crawl::normalise(&mut url);
        }
        self.visit.step.check_url(scope, &url)?;
        if url.as_str().len() > MAX_LINE {
            return Err(Skipped::Trap);
        }
        let Lineage { is_next_page, repeats_start_request, cursor, variant, chain, .. } = lineage;
        let lineage = Lineage { is_next_page, repeats_start_request, cursor, variant, chain, ..self.lineage.clone() };
        Ok(self.new_job(url, &self.visit.step.name, lineage))
    }

    /// An item with a detail link gets its row from that page's job. Items on this page that share a link share the job.
    fn add_items(&mut self, items: Vec<Item>) {
        let step = self.visit.step;
        let Some(details) = &step.details else {
            return self.plan.rows.extend(items.into_iter().map(|(row, _)| row));
        };
        let mut pages: Vec<(Url, Vec<Row>)> = Vec::new();
        let mut index_of = HashMap::new();
        for (mut row, link) in items {
            let url = link.and_then(|link| parse_url(&link).ok()).ok_or(Skipped::NoDetailLink);
            match url.and_then(|url| step.check_url(None, &url).map(|()| url)) {
                Ok(mut url) => {
                    // Links that differ only in their login give one job, which must carry the rows of all of them.
                    drop_login(&mut url);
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
        let mut wider_folders = scope.map(|scope| self.add_wider_scopes(scope)).unwrap_or_default();
        let parent_words = self.visit.job.lineage.as_ref().and_then(|lineage| lineage.parent_words);
        let has_parents_words = parent_words.is_some() && parent_words == self.lineage.parent_words;
        let trap = crawl::Trap::at(self.visit.url(), has_parents_words);
        if step.is_too_deep(depth) {
            wider_folders.clear();
        }
        for mut link in links {
            crawl::normalise(&mut link);
            if !on_this_page.insert(JobKey::of_url(link.as_str())) {
                continue;
            }
            let lineage = || Lineage { depth, ..self.lineage.clone() };
            match self.check_link(scope, &trap, &link) {
                Ok(()) if step.is_too_deep(depth) => {
                    self.plan.too_deep.push(self.new_job(link, &step.name, lineage()).0)
                }
                Ok(()) => self.add_job(link, &step.name, lineage()),
                Err(Skipped::OutOfScope) => {
                    let allows = |folder: &Url| self.check_link(Some(folder), &trap, &link).is_ok();
                    match wider_folders.iter().position(allows).filter(|_| link.as_str().len() <= MAX_LINE) {
                        Some(index) => {
                            let scope = Some(wider_folders[index].to_string());
                            let job = self.new_job(link, &step.name, Lineage { scope, ..lineage() });
                            self.plan.wider_scopes[index].jobs.push(job);
                        }
                        None => self.plan.skipped.add(Skipped::OutOfScope),
                    }
                }
                Err(reason) => self.plan.skipped.add(reason),
            }
        }
    }

    /// A page is read once, so it must lead on for every start URL whose scope has it. Returns the folders above the
    /// scope that is measured from `base`, the nearest first.
    fn add_wider_scopes(&mut self, base: &Url) -> Vec<Url> {
        let Visit { step, job, .. } = self.visit;
        // The pages of a sitemap may be anywhere, so one that is a folder shows no scope.
        let Some(crawl) = step.crawl.as_ref().filter(|_| !step.has_parent) else { return Vec::new() };
        let mut folders = crawl.scope.folders_around(base);
        if let Some(own) = folders.next().filter(|_| job.is_start()) {
            self.plan.aliases.push(Alias { key: ScopeKeys::of(job, &own).reached, if_taken: None });
        }
        let folders: Vec<Url> = folders.collect();
        let wider_scope = |folder| WiderScope { keys: ScopeKeys::of(job, folder), jobs: Vec::new() };
        self.plan.wider_scopes = folders.iter().map(wider_scope).collect();
        folders
    }

    fn check_link(&self, scope: Option<&Url>, trap: &crawl::Trap, url: &Url) -> Result<(), Skipped> {
        self.visit.step.check_url(scope, url)?;
        if crawl::link_target(url) == crawl::LinkTarget::File && !self.visit.step.filter.include.is_match(url.as_str())
        {
            return Err(Skipped::File);
        }
        if trap.goes_on_at(url) { Err(Skipped::Trap) } else { Ok(()) }
    }

    /// Adds this page's URL as a job of another step.
    pub fn add_again(&mut self, step: &str, variant: &str) {
        self.add_job(self.visit.url().clone(), step, Lineage { variant: variant.into(), ..self.lineage.clone() });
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
        drop_login(&mut url);
        // A link may lead to the URL of a listed job that is another request: a site's root that stands for its
        // sitemaps, or a POST.
        let list_has_other_step = own_step.has_parent || !is_same(&own_step.name, step);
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
