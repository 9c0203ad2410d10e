//! Recognises the pages of a crawl that are one page under several URLs.

use serde::{Deserialize, Serialize};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use crate::job::{Job, JobKey, parse_url};
use crate::page::Overview;
use crate::recipe::Visit;
use crate::recipe::crawl::url_form;

/// What a page is compared by.
#[derive(Clone, Serialize, Deserialize)]
pub struct PageIdentity {
    body: u64,
    /// The hash of its text, or of its body if it has no text.
    text: u64,
    /// The form of its canonical URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    canonical: Option<u64>,
    /// A hash of its distinct words, if it may be part of a trap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub words: Option<u32>,
}

/// The keys that a page shares with its copies.
pub struct CopyKeys {
    /// It is a copy if another page has one of these.
    pub page: Vec<JobKey>,
    /// Another page has this if it has the same text, and the same links in any form.
    pub links: Option<JobKey>,
    /// It has the text of the page that led to it.
    pub resembles_parent: bool,
    /// It gives its rows even as a copy.
    pub is_always_recorded: bool,
}

impl PageIdentity {
    /// `None` if there is no body to compare.
    pub fn new(body: &[u8], overview: &Overview, words: Option<u32>) -> Option<Self> {
        let body = Some(body).filter(|body| !body.is_empty()).map(xxh3_64)?;
        let canonical = overview.canonical.as_ref().map(Url::as_str).map(url_form::hash);
        Some(Self { body, text: overview.text.unwrap_or(body), canonical, words })
    }

    /// What the jobs of its links keep of it.
    pub fn short_hash(&self) -> u32 {
        self.text as u32
    }

    /// `links` are the jobs that the page's links lead to.
    pub fn keys(&self, visit: Visit<'_>, links: &[(JobKey, Job)]) -> CopyKeys {
        let Visit { step, job, .. } = visit;
        let lineage = job.lineage.as_deref();
        let start = lineage.and_then(|lineage| parse_url(lineage.step_start()).ok());
        let site = url_form::site(start.as_ref().unwrap_or(visit.url()));
        // A page that `--include` leaves out must not stand for one that it selects.
        let base = job.in_context(JobKey::of_url(&site)).with(&[step.records(visit.url()).into()]);
        let key = |what: u64, one: u64, other: u64| base.with([what, one, other].map(u64::to_le_bytes).as_flattened());
        let own_form = url_form::hash(visit.url().as_str());
        let forms = [own_form].into_iter().chain(self.canonical.filter(|&form| form != own_form));
        let mut link_forms: Vec<u64> = links.iter().map(|(_, job)| url_form::hash(&job.url)).collect();
        link_forms.sort_unstable();
        link_forms.dedup();
        let all_links = link_forms.into_iter().reduce(u64::wrapping_add);
        let is_listed = lineage.is_none_or(|lineage| lineage.depth == 0 && !lineage.is_next_page);
        // A download has been saved by now, and its file needs a record.
        let keeps_copies =
            step.crawl.as_ref().is_some_and(|crawl| crawl.keeps_duplicates) || step.downloads(visit.url());
        CopyKeys {
            page: forms.map(|form| key(0, self.text, form)).chain([key(1, self.body, 0)]).collect(),
            links: all_links.map(|links| key(2, self.text, links)),
            resembles_parent: lineage.is_some_and(|lineage| lineage.parent_text == Some(self.short_hash())),
            is_always_recorded: is_listed || keeps_copies,
        }
    }
}
