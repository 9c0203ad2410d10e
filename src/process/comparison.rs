//! Applies `--changes` to a plan: it keeps the rows that the last finished run did not see.

use anyhow::{Context as _, Result};
use http::HeaderMap;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::planner::{Findings, Planner};
use super::verdict::{Context, Plan};
use crate::changes::{Baseline, Change, Observation, hash_fields, hash_rows};
use crate::job::{Meta, Row};
use crate::page::Document;
use crate::recipe::Visit;
use crate::recipe::pagination::{Pagination, ParsedPage};
use crate::secrets::Secrets;
use crate::transport::AttemptError;
use crate::transport::http::body::Response;

/// One job, and what the last finished run saw of its page.
pub struct Comparison<'a> {
    visit: Visit<'a>,
    secrets: &'a Secrets,
    baseline: &'a Baseline,
}

impl<'a> Comparison<'a> {
    pub fn new(context: &Context<'a>, baseline: &'a Baseline) -> Self {
        Self { visit: context.visit, secrets: &context.settings.secrets, baseline }
    }

    /// Removes the rows that the page had before. `max_len` limits the decompressed body.
    pub fn keep_changed(
        &self,
        plan: &mut Plan,
        findings: Option<Findings>,
        response: &Response,
        max_len: u64,
    ) -> Result<(), AttemptError> {
        let step = self.visit.step;
        let mut common = Xxh3Default::new();
        if !plan.rows.is_empty() && (!step.extracts() || step.downloads(self.visit.url())) {
            let copied = response.copy_to(&mut common, max_len);
            copied.map_err(|error| AttemptError::of_body(error, response.status, max_len))?;
        }
        // Without its findings, the page is fetched in full next time. That is needed for a last page that may gain a
        // `Link` header without changing, and it is better than storing a secret.
        let findings = findings.filter(|findings| !(self.header_pagination().is_some() && findings.next.is_null()));
        let findings = findings.and_then(|findings| serde_json::to_string(&findings).ok());
        let findings = findings.filter(|json| self.visit.target.redact(json, self.secrets) == *json);
        self.compare(plan, common, &response.headers, findings);
        // `--accept-status` may have made a missing page a success.
        if plan.change == Some(Change::Changed) && matches!(response.status, 404 | 410) {
            plan.change = Some(Change::Gone);
        }
        Ok(())
    }

    /// The same, for the rows of a detail page that was not fetched.
    pub fn keep_changed_without_page(&self, plan: &mut Plan) {
        self.compare(plan, Xxh3Default::new(), &HeaderMap::new(), None);
    }

    fn compare(&self, plan: &mut Plan, mut common: Xxh3Default, headers: &HeaderMap, findings: Option<String>) {
        let carried = self.visit.job.carried_rows();
        if let Some(row) = plan.rows.first().filter(|_| !carried.is_empty()) {
            let field = |name: &str| Some((name.to_owned(), row.fields.get(name)?.clone()));
            let fields: Meta = self.visit.step.extractor.names().filter_map(field).collect();
            common.update(&hash_fields(&fields).to_le_bytes());
        }
        let (change, is_written, update) = self.baseline.compare(Observation {
            url: self.visit.url(),
            headers,
            common: common.digest(),
            rows: hash_rows(if carried.is_empty() { &plan.rows } else { carried }),
            findings,
        });
        keep(&mut plan.rows, is_written);
        plan.change = Some(change);
        plan.update = update;
    }

    /// After a 304, the page gives no rows, and leads to the same jobs as before.
    pub fn not_modified(&self, headers: &HeaderMap) -> Result<Plan> {
        let mut plan = Plan::default();
        if self.visit.step.leads_on() {
            let findings = self.baseline.earlier_findings().and_then(|json| serde_json::from_slice(&json).ok());
            let mut findings: Findings =
                findings.context("the file of --changes is damaged; delete it to start afresh")?;
            findings.next = self.next_in_header(headers).filter(|_| findings.next.is_string()).unwrap_or(findings.next);
            plan = Planner::new(self.visit).page(findings);
        }
        let update = self.baseline.not_modified(hash_rows(self.visit.job.carried_rows()));
        Ok(Plan { rows: Vec::new(), change: Some(Change::Unchanged), update, ..plan })
    }

    fn header_pagination(&self) -> Option<&Pagination> {
        self.visit.step.pagination.as_ref().filter(|pagination| pagination.reads_headers())
    }

    /// A 304 may name another next page than the last full response did.
    fn next_in_header(&self, headers: &HeaderMap) -> Option<Value> {
        let pagination = self.header_pagination()?;
        let document = Document::new(None, None, self.visit.url());
        let page = ParsedPage { document: &document, headers, extractor: &self.visit.step.extractor };
        pagination.read(&page).ok().filter(Value::is_string)
    }

    /// The plan for a page that is missing for good, if an earlier run has seen it. It reports the page's items if it is
    /// a detail page, or else one row with null fields.
    pub fn gone(&self) -> Option<Plan> {
        let step = self.visit.step;
        let carried = self.visit.job.carried_rows();
        let mut rows = if carried.is_empty() { vec![Row::default()] } else { carried.to_vec() };
        for row in &mut rows {
            for name in step.extractor.names().chain(step.detail_fields()) {
                row.fields.entry(name).or_insert(Value::Null);
            }
        }
        let (is_written, update) = self.baseline.gone(hash_rows(&rows))?;
        keep(&mut rows, is_written);
        let change = Some(if rows.is_empty() { Change::Unchanged } else { Change::Gone });
        Some(Plan { rows, change, update, ..Plan::default() })
    }
}

fn keep(rows: &mut Vec<Row>, is_kept: Vec<bool>) {
    let mut is_kept = is_kept.into_iter();
    rows.retain(|_| is_kept.next().unwrap_or(true));
}
