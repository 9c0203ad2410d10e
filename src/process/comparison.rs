//! Applies `--changes` to a plan: it keeps the rows that the last finished run did not see.

use anyhow::{Context as _, Result};
use http::HeaderMap;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::planner::{Findings, Planner};
use super::verdict::{Context, Plan, SecondTry};
use crate::changes::{Baseline, Change, ItemHashes, Label, LastValues, Observation, Prior, Sighting, hash_fields};
use crate::job::{Meta, Row};
use crate::page::Document;
use crate::recipe::Visit;
use crate::recipe::pagination::{Pagination, ParsedPage};
use crate::settings::Settings;
use crate::transport::AttemptError;
use crate::transport::http::body::Response;

/// One job, and what the last finished run saw of its page.
pub struct Comparison<'a> {
    visit: Visit<'a>,
    settings: &'a Settings,
    baseline: &'a Baseline,
}

impl<'a> Comparison<'a> {
    pub fn new(context: &Context<'a>, baseline: &'a Baseline) -> Self {
        Self { visit: context.visit, settings: context.settings, baseline }
    }

    /// Removes the rows that the last run saw. `max_len` limits the decompressed body.
    pub fn keep_changed(
        &self,
        plan: &mut Plan,
        findings: Option<Findings>,
        response: &Response,
        max_len: u64,
    ) -> Result<(), AttemptError> {
        let step = self.visit.step;
        let mut common = Xxh3Default::new();
        let saves_body = step.downloads(self.visit.url()) && !step.saves_markdown(response.content_type().as_deref());
        if !plan.rows.is_empty() && (!step.extracts() || saves_body) {
            let copied = response.copy_to(&mut common, max_len);
            copied.map_err(|error| AttemptError::of_body(error, response.status, max_len))?;
        }
        // Without its findings, the page is fetched in full next time. That is needed for a last page that may gain a
        // `Link` header without changing, and it is better than storing a secret.
        let findings = findings.filter(|findings| !(self.header_pagination().is_some() && findings.next.is_null()));
        // Nor could it bring back the items that were left to another page, which may no longer have them.
        let findings = findings.filter(|_| !plan.has_known_items);
        let rows = if self.counts_copies() { &plan.rows[..] } else { &[] };
        let findings = findings.and_then(|findings| serde_json::to_string(&(findings, rows)).ok());
        let findings = findings.filter(|json| self.visit.target.redact(json, &self.settings.secrets) == *json);
        plan.row_for_file = plan.rows.first().filter(|_| self.baseline.lacks_file).cloned();
        // A child step needs the page's rows, so such a page keeps no validators, and is always fetched in full.
        let validators = if step.children.is_empty() { &response.headers } else { &HeaderMap::new() };
        self.compare(plan, common, validators, findings).map_err(AttemptError::Fatal)?;
        if self.was_copy(plan) {
            plan.second_try = Some(SecondTry::UnlessCopy);
        }
        // `--accept-status` may have made a missing page a success.
        if plan.change == Some(Change::Changed) && matches!(response.status, 404 | 410) {
            plan.labels = plan.rows.iter().map(|_| Label { change: Change::Gone, previous: None }).collect();
        }
        Ok(())
    }

    /// Whether a page of a crawl has only items that are new under its URL, although the last run read it too.
    fn was_copy(&self, plan: &Plan) -> bool {
        let are_all_new =
            !plan.labels.is_empty() && plan.sightings.iter().all(|it| it.known_copies == 0 && !it.is_changed);
        are_all_new
            && self.visit.step.key.iter().any(|name| name == "url")
            && plan.copy_keys.as_ref().is_some_and(|keys| !keys.is_always_recorded)
            && self.baseline.comparable().is_some_and(|earlier| !earlier.items().is_empty())
    }

    /// The same, for the rows of a detail page that was not fetched.
    pub fn keep_changed_without_page(&self, plan: &mut Plan) -> Result<()> {
        self.compare(plan, Xxh3Default::new(), &HeaderMap::new(), None)
    }

    /// Whether a known row is a change if its start URL turns out to have one more copy of it than before. That shows
    /// only when the row is committed, which is after its body would have had to be saved.
    fn counts_copies(&self) -> bool {
        let step = self.visit.step;
        step.tracking.has_items && step.key.is_empty() && step.file_names.is_none() && self.settings.body_dir.is_none()
    }

    fn compare(
        &self,
        plan: &mut Plan,
        mut common: Xxh3Default,
        headers: &HeaderMap,
        findings: Option<String>,
    ) -> Result<()> {
        let Visit { step, job, .. } = self.visit;
        let is_detail = !job.carried_rows().is_empty();
        let mut details = Meta::new();
        if let Some(row) = plan.rows.first().filter(|_| is_detail) {
            let field = |name: &str| Some((name.to_owned(), row.fields.get(name)?.clone()));
            details = step.extractor.names().filter_map(field).collect();
            common.update(&hash_fields(&details).to_le_bytes());
        }
        // Without a key, equal rows of a child step are the same item only if they come from the same link.
        if let Some(parent) = job.parent().filter(|_| step.key.is_empty()) {
            common.update(parent.url.as_bytes());
            common.update(&hash_fields(&parent.values).to_le_bytes());
        }
        let common = common.digest();
        let items = self.visit.item_hashes(if is_detail { job.carried_rows() } else { &plan.rows }, &details);
        // A page that `--include` leaves out stays as it was known.
        let unread = self.baseline.comparable().filter(|_| !step.records(self.visit.url()));
        let unread_items = unread.map(|earlier| earlier.items());
        plan.update = self.baseline.update(Observation {
            url: self.visit.url(),
            headers,
            common: unread.map_or(common, |earlier| earlier.common),
            items: if is_detail { &[] } else { unread_items.as_ref().unwrap_or(&items) },
            key_fields: details.into_iter().filter(|(name, _)| step.is_in_key(name)).collect(),
            findings,
        });
        plan.change = Some(self.baseline.change(is_detail, !items.is_empty()));
        let had_no_items = step.details.is_none() && self.baseline.comparable().is_some_and(|it| it.items().is_empty());
        if plan.has_no_items && had_no_items {
            plan.change = Some(Change::Unchanged);
        }
        if step.tracking.has_items {
            return self.compare_items(plan, &items, common);
        }
        let mut is_new = self.baseline.are_new_on_page(&items, common).into_iter();
        plan.rows.retain(|_| is_new.next().unwrap_or(true));
        Ok(())
    }

    /// Compares `items` with those of their start URL. The plan has a row for each of them, or no rows.
    fn compare_items(&self, plan: &mut Plan, items: &[ItemHashes], common: u64) -> Result<()> {
        let has_key = !self.visit.step.key.is_empty();
        let mut rows = std::mem::take(&mut plan.rows).into_iter();
        for Prior { key, known_copies, is_stored, replaced } in self.baseline.look_up(items, common)? {
            let row = rows.next();
            let values = row.as_ref().filter(|_| has_key && !is_stored).map(|row| LastValues {
                url: self.visit.url().to_string(),
                meta: self.visit.job.meta.clone(),
                fields: row.fields.clone(),
            });
            let values = values.as_ref().map(serde_json::value::to_raw_value).transpose()?;
            let row = row.filter(|_| known_copies == 0 || self.counts_copies());
            let index = row.is_some().then_some(plan.rows.len());
            let is_changed = replaced.is_some();
            plan.sightings.push(Sighting { key, known_copies, is_stored, is_changed, values, row: index });
            if let Some(row) = row.as_ref().filter(|_| has_key) {
                let previous = replaced.map(|item| item.last_values().previous(&row.fields));
                plan.labels.push(Label { change: if is_changed { Change::Changed } else { Change::New }, previous });
            }
            plan.rows.extend(row);
        }
        Ok(())
    }

    /// After a 304, the page has the same items and leads to the same jobs as before.
    pub fn not_modified(&self, headers: &HeaderMap) -> Result<Plan> {
        let damaged = "the file of --changes is damaged; delete it to start afresh";
        let earlier = self.baseline.comparable().context(damaged)?;
        let mut plan = Plan::default();
        if self.visit.step.leads_on() {
            let stored = earlier.findings().and_then(|json| serde_json::from_slice(&json).ok());
            let (mut findings, rows): (Findings, Vec<Row>) = stored.context(damaged)?;
            findings.next = self.next_in_header(headers).filter(|_| findings.next.is_string()).unwrap_or(findings.next);
            plan = Plan { rows, ..Planner::new(self.visit).page(findings) };
        }
        if self.visit.step.tracking.has_items {
            self.compare_items(&mut plan, &self.visit.unchanged_items(earlier), earlier.common)?;
        }
        Ok(Plan { change: Some(Change::Changed), ..plan })
    }

    fn header_pagination(&self) -> Option<&Pagination> {
        self.visit.step.pagination.as_ref().filter(|pagination| pagination.reads_headers())
    }

    /// A 304 may name another next page than the last full response did.
    fn next_in_header(&self, headers: &HeaderMap) -> Option<Value> {
        let pagination = self.header_pagination()?;
        let document = Document::new(None, None, self.visit.url());
        let page =
            ParsedPage { document: &document, item_documents: &[], headers, extractor: &self.visit.step.extractor };
        pagination.read(&page).ok().filter(Value::is_string)
    }

    /// Follows the links that a crawl's page had when it was last read. The pages behind one that is missing or
    /// disallowed may well be there, and only their own replies can show that they are gone.
    pub fn earlier_links(&self) -> Plan {
        let stored = self.baseline.earlier_findings().filter(|_| self.visit.step.crawl.is_some());
        let stored: Option<(Findings, Vec<Row>)> = stored.and_then(|json| serde_json::from_slice(&json).ok());
        stored.map(|(findings, _)| Planner::new(self.visit).links(findings.links)).unwrap_or_default()
    }

    /// The plan for a page that is missing for good, if an earlier run has seen it. A next page that is missing hides
    /// the pages after it, so it is a failure. With `--key`, the page's items are reported when the run ends.
    pub fn gone(&self) -> Result<Option<Plan>> {
        let Visit { step, job, .. } = self.visit;
        if !self.baseline.is_known() || job.is_next_page() {
            return Ok(None);
        }
        let was_gone = self.baseline.was_gone();
        let change = Some(if was_gone { Change::Changed } else { Change::Gone });
        let mut plan = Plan { change, update: self.baseline.update_to_gone(), ..self.earlier_links() };
        if !step.key.is_empty() || step.only_leads_on {
            return Ok(Some(plan));
        }
        let carried = job.carried_rows();
        plan.rows = if carried.is_empty() && !was_gone { vec![Row::default()] } else { carried.to_vec() };
        for row in &mut plan.rows {
            for name in step.extractor.names().chain(step.detail_fields()) {
                row.fields.entry(name).or_insert(Value::Null);
            }
        }
        if !carried.is_empty() {
            let items = self.visit.item_hashes(&plan.rows, &Meta::new());
            self.compare_items(&mut plan, &items, 0)?;
        }
        plan.labels = plan.rows.iter().map(|_| Label { change: Change::Gone, previous: None }).collect();
        Ok(Some(plan))
    }
}
