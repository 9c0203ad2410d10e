//! Applies `--changes` to a job: finds its page's earlier state, and decides what of the page is compared.

use std::sync::Arc;

use anyhow::{Context, Result};
use http::HeaderMap;
use xxhash_rust::xxh3::Xxh3Default;

use super::encoder::{self, Encoder};
use super::job_state::JobState;
use super::result::PageResult;
use crate::changes::{Baseline, Change, ChangeFile, Observation, PageUpdate, hash_fields, hash_rows};
use crate::discover::pagination::ParsedPage;
use crate::discover::{Findings, Plan, Planner};
use crate::fetch::body::Response;
use crate::job::{Meta, Purpose, Row};
use crate::page::{Document, compression};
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
    pub fn look_up(&self, state: &JobState) -> Result<Option<Baseline>> {
        let (job, profile) = (state.job(), state.profile(&self.settings));
        if !matches!(job.purpose, Purpose::Page | Purpose::Detail) {
            return Ok(None);
        }
        let page = state.page_key(profile);
        let shared_in_run = (job.purpose == Purpose::Detail).then(|| self.file.runs()).transpose()?;
        Ok(Some(Baseline {
            page,
            settings: profile.hashes,
            earlier: self.file.get(page)?,
            now: crate::store::now().as_millisecond(),
            shared_in_run,
        }))
    }

    pub fn page<'a>(&'a self, state: &'a JobState, baseline: &'a Baseline) -> PageComparison<'a> {
        PageComparison { state, settings: &self.settings, baseline }
    }

    /// The result of a page that has answered 404 or 410 for good, if an earlier run has seen it.
    pub fn gone(&self, state: &JobState, baseline: &Baseline, status: u16) -> Option<PageResult> {
        let mut rows = self.page(state, baseline).gone_rows();
        let (is_written, update) = baseline.gone(hash_rows(&rows))?;
        keep(&mut rows, is_written);
        let change = Some(if rows.is_empty() { Change::Unchanged } else { Change::Gone });
        let (attempts, no_fields) = (state.queued.history.attempts.max(1), Meta::new());
        let record = Record { change, attempts, ..encoder::record_of(state, status, &no_fields) };
        let (rows, _) = self.encoder.encode(record, &rows).ok()?;
        Some(PageResult { rows, change, update: update.map(Box::new), ..PageResult::default() })
    }
}

/// One job, and what the last finished run saw of its page.
pub struct PageComparison<'a> {
    state: &'a JobState,
    settings: &'a Settings,
    baseline: &'a Baseline,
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
        self.baseline.conditional_headers(&self.state.target.url, &hash_rows(self.carried_rows()), self.leads_on())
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
        // Without its findings, the page is fetched in full next time. That is needed for a last page that may gain a
        // `Link` header without changing, and it is better than storing a secret.
        let findings = findings.filter(|findings| !(profile.next_is_in_header && findings.next.is_null()));
        let findings = findings.and_then(|findings| serde_json::to_string(&findings).ok());
        let findings = findings.filter(|json| self.state.redact(json, &self.settings.secrets) == *json);
        let (change, is_written, update) = self.baseline.compare(Observation {
            url: &self.state.target.url,
            headers: &response.headers,
            common: common.digest(),
            rows: hash_rows(if self.is_detail() { self.carried_rows() } else { rows }),
            findings,
        });
        keep(rows, is_written);
        // `--accept-status` may have made a missing page a success.
        let is_gone = change == Change::Changed && matches!(response.status, 404 | 410);
        Ok((if is_gone { Change::Gone } else { change }, update))
    }

    /// After a 304, the page gives no rows, and leads to the same jobs as before.
    pub fn not_modified(&self, headers: &HeaderMap) -> Result<PageResult> {
        let mut plan = Plan::default();
        if self.leads_on() {
            let findings = self.baseline.earlier_findings().and_then(|json| serde_json::from_slice(&json).ok());
            let mut findings: Findings =
                findings.context("the file of --changes is damaged; delete it to start afresh")?;
            findings.next = self.next_in_header(headers).filter(|_| findings.next.is_string()).unwrap_or(findings.next);
            let planner = Planner::new(&self.profile().discovery, self.state.job(), &self.state.target.url);
            plan = Plan { rows: Vec::new(), ..planner.page(self.state.key, findings) };
        }
        let update = self.baseline.not_modified(hash_rows(self.carried_rows())).map(Box::new);
        Ok(PageResult { plan, change: Some(Change::Unchanged), update, ..PageResult::default() })
    }

    /// A 304 may name another next page than the last full response did.
    fn next_in_header(&self, headers: &HeaderMap) -> Option<serde_json::Value> {
        let Profile { discovery, extractor, next_is_in_header, .. } = self.profile();
        let (pagination, document) =
            (discovery.pagination.as_ref()?, Document::new(None, None, &self.state.target.url));
        pagination
            .read(&ParsedPage { document: &document, headers, extractor })
            .ok()
            .filter(|it| *next_is_in_header && it.is_string())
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

fn keep(rows: &mut Vec<Row>, is_kept: Vec<bool>) {
    let mut is_kept = is_kept.into_iter();
    rows.retain(|_| is_kept.next().unwrap_or(true));
}
