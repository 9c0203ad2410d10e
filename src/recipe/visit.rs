//! A job at one of its requests, as transports and `process` see it.

use http::Method;
use serde_json::Value;
use url::{Position, Url};

use super::skipped::Skipped;
use super::step::{Reads, Step};
use crate::changes::{ItemHashes, PageState, hash_fields};
use crate::job::{Job, JobKey, Meta, Payload, Row, Target, is_main_step};
use crate::page::is_blank;
use crate::template::{self, TemplateError};

/// Browsers send only the origin of a longer URL.
const MAX_REFERER_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub struct Visit<'a> {
    pub step: &'a Step,
    pub job: &'a Job,
    pub key: JobKey,
    /// Where the job's redirects have led so far.
    pub target: &'a Target,
}

impl<'a> Visit<'a> {
    pub fn url(&self) -> &'a Url {
        &self.target.url
    }

    /// The method and body of this request.
    pub fn payload(&self) -> Result<Payload, TemplateError> {
        if self.target.is_get() { Ok(Payload::default()) } else { self.step.payload(self.job) }
    }

    pub fn method(&self) -> Method {
        if self.is_plain_get() { Method::GET } else { self.step.request.method.clone() }
    }

    /// Whether this request is a GET without a body.
    pub fn is_plain_get(&self) -> bool {
        self.target.is_get() || self.step.request.is_plain_get(self.job)
    }

    /// The `Referer` of a link that was followed. A sitemap's entries and a repeated request are not links.
    pub fn referer(&self) -> Option<String> {
        let lineage = self.job.lineage.as_deref()?;
        let is_in_sitemap =
            self.step.reads_sitemaps() || (is_main_step(&self.step.name) && lineage.depth == 0 && !self.job.is_start());
        let is_link =
            if lineage.is_next_page { !self.step.pagination.as_ref()?.repeats_request() } else { !is_in_sitemap };
        referer(&Url::parse(self.job.found_on.as_ref().filter(|_| is_link)?).ok()?, self.url())
    }

    /// Refuses a discovered job that no link could lead to now, because it was redirected or the flags have changed.
    pub fn check_allowed(&self) -> Result<(), Skipped> {
        let is_redirected = !self.target.redirects().is_empty();
        let lineage = self.job.lineage.as_deref().filter(|_| is_redirected || !self.step.reads_sitemaps());
        let Some(lineage) = lineage else { return Ok(()) };
        if self.step.is_too_deep(lineage.depth) {
            return Err(Skipped::TooDeep);
        }
        // The scope is for links. It does not apply to the entries of a sitemap, or to a request that is repeated.
        let has_parameter = self.step.pagination.as_ref().is_some_and(|it| it.repeats_request());
        let is_link = if lineage.is_next_page { !has_parameter } else { lineage.depth > 0 };
        let has_scope = (is_link || is_redirected) && !self.step.reads_sitemaps() && !self.job.is_start();
        self.step.check_url(has_scope.then(|| self.step.scope_base(lineage)).flatten().as_ref(), self.url())
    }

    /// The hashes of `rows`, whose detail page has the fields `details`.
    pub fn item_hashes(&self, rows: &[Row], details: &Meta) -> Vec<ItemHashes> {
        rows.iter().map(|row| ItemHashes { fields: hash_fields(&row.fields), id: self.id_of(row, details) }).collect()
    }

    /// A hash of the row's `--key`, or 0 if every part of that is blank.
    fn id_of(&self, row: &Row, details: &Meta) -> u64 {
        let value_of = |name: &String| {
            let value = [&row.fields, details, &self.job.meta].into_iter().find_map(|it| template::column(it, name));
            value.cloned().or_else(|| (name == "url").then(|| Value::from(self.url().as_str()))).unwrap_or_default()
        };
        let key: Meta = self.step.key.iter().map(|name| (name.clone(), value_of(name))).collect();
        if key.values().all(is_blank) { 0 } else { hash_fields(&key) }
    }

    /// The job's items, if its page is still in the state `earlier`.
    pub fn unchanged_items(&self, earlier: &PageState) -> Vec<ItemHashes> {
        match self.job.carried_rows() {
            [] if self.step.records(self.url()) => earlier.items(),
            carried => self.item_hashes(carried, &earlier.key_fields),
        }
    }

    /// Identifies the job's page from run to run. A detail page stays the same when its item moves to another listing.
    pub fn page_key(&self) -> JobKey {
        let job = self.job;
        let of_url = |url: &str| {
            let key = JobKey::of(url, &job.meta);
            // The id of a parent row is left out, since it changes when that row moves.
            job.parent().map_or(key, |parent| key.with(self.step.table.as_bytes()).with_meta(&parent.values))
        };
        let key = match (&self.step.reads, job.lineage.as_deref()) {
            (Reads::Details { .. }, _) => of_url(&job.url).with(b"detail"),
            // Several links may redirect to one page, and which of them a crawl meets first varies from run to run.
            _ if self.step.crawl.is_some() => of_url(self.url().as_str()),
            (_, Some(lineage)) if lineage.parent.is_some() => of_url(&job.url).with(lineage.variant.as_bytes()),
            _ => self.key,
        };
        match self.step.payload(self.job) {
            Ok(Payload { method, body }) if method != Method::GET || body.is_some() => {
                key.with(method.as_str().as_bytes()).with(body.unwrap_or_default().1.as_bytes())
            }
            _ => key,
        }
    }
}

/// The policy `strict-origin-when-cross-origin`, which browsers use by default.
fn referer(from: &Url, to: &Url) -> Option<String> {
    if from.origin() == to.origin() && from.as_str().len() <= MAX_REFERER_BYTES {
        return Some(from[..Position::AfterQuery].into());
    }
    (from.scheme() == "http" || to.scheme() == "https").then(|| from.origin().ascii_serialization() + "/")
}

#[cfg(test)]
mod tests {
    #[test]
    fn another_origin_learns_only_the_origin_and_plain_http_nothing() {
        let referer = |to: &str| super::referer(&"https://a.test/x?key=1".parse().unwrap(), &to.parse().unwrap());
        assert_eq!(referer("https://a.test/y").unwrap(), "https://a.test/x?key=1");
        assert_eq!(referer("https://b.a.test/y").unwrap(), "https://a.test/");
        assert_eq!(referer("http://a.test/y"), None);
    }
}
