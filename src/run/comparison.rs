//! Applies `--changes` to a job: finds its page's earlier state, and decides what of the page is compared.

use std::sync::Arc;

use anyhow::{Context, Result};
use http::{HeaderMap, Method};
use xxhash_rust::xxh3::Xxh3Default;

use super::encoder::{self, Encoder};
use super::job_state::JobState;
use super::result::PageResult;
use crate::changes::{Change, ChangeFile, Comparison, Observation, PageUpdate, hash_fields, hash_rows};
use crate::discover::{Findings, Plan, Planner};
use crate::fetch::body::Response;
use crate::job::{JobKey, Meta, Purpose, Row};
use crate::page::compression;
use crate::settings::{Profile, Settings};
use crate::store::format::Record;

pub struct ChangeTracker {
    file: Arc<ChangeFile>,
    settings: Arc<Settings>,
    encoder: Encoder,
}

impl ChangeTracker {
    pub fn new(file: Arc<ChangeFile>, settings: Arc<Settings>, encoder: Encoder) -> Self {
        Self { file, settings, encoder }
    }

    /// Looks a job's page up. Returns `None` for a job that gives no rows, such as a sitemap.
    pub fn look_up(&self, state: &JobState) -> Result<Option<Comparison>> {
        let (job, profile) = (state.job(), state.profile(&self.settings));
        let page = match job.purpose {
            // Several links may redirect to one page, and which of them a crawl meets first varies from run to run.
            Purpose::Page if profile.discovery.crawl.is_some() => JobKey::of(state.target.url.as_str(), &job.meta),
            Purpose::Page | Purpose::Detail => state.page_key(),
            Purpose::Sitemap | Purpose::Robots | Purpose::Probe => return Ok(None),
        };
        let page = match profile.discovery.payload(job) {
            Ok(payload) if payload.method != Method::GET || payload.body.is_some() => {
                page.with(payload.method.as_str().as_bytes()).with(payload.body.unwrap_or_default().1.as_bytes())
            }
            _ => page,
        };
        let shared_in_run = (job.purpose == Purpose::Detail).then(|| self.file.runs()).transpose()?;
        Ok(Some(Comparison { page, settings: profile.hashes, earlier: self.file.get(page)?, shared_in_run }))
    }

    pub fn page<'a>(&'a self, state: &'a JobState, comparison: &'a Comparison) -> PageComparison<'a> {
        PageComparison { state, settings: &self.settings, comparison }
    }

    /// The result of a page that has answered 404 or 410 for good, if an earlier run has seen it.
    pub fn gone(&self, state: &JobState, comparison: &Comparison, status: u16) -> Option<PageResult> {
        let update = comparison.gone()?;
        if comparison.was_gone() {
            return Some(PageResult { change: Some(Change::Unchanged), ..PageResult::default() });
        }
        let (change, attempts, no_fields) = (Some(Change::Gone), state.queued.history.attempts.max(1), Meta::new());
        let record = Record { change, attempts, ..encoder::record_of(state, status, &no_fields) };
        let (rows, _) = self.encoder.encode(record, &self.page(state, comparison).gone_rows()).ok()?;
        Some(PageResult { rows, change, update: Some(Box::new(update)), ..PageResult::default() })
    }
}

/// One job, and what the last finished run saw of its page.
pub struct PageComparison<'a> {
    state: &'a JobState,
    settings: &'a Settings,
    comparison: &'a Comparison,
}

impl PageComparison<'_> {
    fn profile(&self) -> &Profile {
        self.state.profile(self.settings)
    }

    fn is_detail(&self) -> bool {
        self.state.job().purpose == Purpose::Detail
    }

    /// The items that a detail page completes.
    fn carried_rows(&self) -> &[Row] {
        self.state.job().lineage.as_ref().map_or(&[], |lineage| &lineage.rows)
    }

    fn leads_on(&self) -> bool {
        !self.is_detail() && self.profile().discovery.is_active()
    }

    pub fn conditional_headers(&self) -> HeaderMap {
        self.comparison.conditional_headers(&self.state.target.url, &hash_rows(self.carried_rows()), self.leads_on())
    }

    /// Removes the rows that the page had before. `max_len` limits the decompressed body.
    pub fn keep_changed(
        &self,
        rows: &mut Vec<Row>,
        findings: Option<Findings>,
        response: &Response,
        max_len: u64,
    ) -> Result<(Change, Option<PageUpdate>), compression::Error> {
        let profile = self.profile();
        let mut common = Xxh3Default::new();
        let has_fields =
            if self.is_detail() { profile.discovery.detail_names().next().is_some() } else { profile.extracts() };
        if !rows.is_empty() && (!has_fields || profile.downloads(self.state.job(), &self.state.target.url)) {
            response.copy_to(&mut common, max_len)?;
        }
        if let Some(row) = rows.first().filter(|_| self.is_detail()) {
            let field = |name: &str| Some((name.to_owned(), row.fields.get(name)?.clone()));
            let fields: Meta = profile.discovery.detail_names().filter_map(field).collect();
            common.update(&hash_fields(&fields).to_le_bytes());
        }
        // Without its findings, the page is fetched in full next time. That is better than storing a secret.
        let findings = findings.and_then(|findings| serde_json::to_string(&findings).ok());
        let findings = findings.filter(|json| self.state.redact(json, &self.settings.secrets) == *json);
        let (change, is_written, update) = self.comparison.compare(Observation {
            url: &self.state.target.url,
            headers: &response.headers,
            common: common.digest(),
            rows: hash_rows(if self.is_detail() { self.carried_rows() } else { rows }),
            findings,
        });
        let mut is_written = is_written.into_iter();
        rows.retain(|_| is_written.next().unwrap_or(true));
        Ok((change, update))
    }

    /// After a 304, the page gives no rows, and leads to the same jobs as before.
    pub fn not_modified(&self) -> Result<PageResult> {
        let mut plan = Plan::default();
        if self.leads_on() {
            let findings = self.comparison.earlier_findings().and_then(|json| serde_json::from_slice(&json).ok());
            let findings = findings.context("the file of --changes is damaged; delete it to start afresh")?;
            let planner = Planner::new(&self.profile().discovery, self.state.job(), &self.state.target.url);
            plan = Plan { rows: Vec::new(), ..planner.page(self.state.key, findings) };
        }
        let update = self.comparison.not_modified(hash_rows(self.carried_rows())).map(Box::new);
        Ok(PageResult { plan, change: Some(Change::Unchanged), update, ..PageResult::default() })
    }

    /// The rows that report the page as gone: its items if it is a detail page, or else one row with null fields.
    fn gone_rows(&self) -> Vec<Row> {
        let profile = self.profile();
        let mut rows = if self.is_detail() { self.carried_rows().to_vec() } else { vec![Row::default()] };
        for row in &mut rows {
            for name in profile.extractor.names().chain(profile.discovery.detail_names()) {
                row.fields.entry(name).or_insert(serde_json::Value::Null);
            }
        }
        rows
    }
}
