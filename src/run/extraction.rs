//! Runs the user's queries on a parsed page, checks `--require`, and hands the findings to discovery.

use http::HeaderMap;
use serde_json::Value;

use super::job_state::JobState;
use crate::discover::pagination::ParsedPage;
use crate::discover::{Findings, Plan, Planner, Skipped};
use crate::job::{Job, Purpose, Row};
use crate::page::{Document, Item, PageHint, TooComplex, is_blank};
use crate::policy::class::Class;
use crate::settings::{Profile, Settings};

/// Values that travel with a discovered job are stored inside other JSON, which must stay within the parser's limit.
const MAX_NESTING: usize = 100;

pub struct Extracted {
    pub plan: Plan,
    /// The fields that are empty in every item of the page.
    pub null_fields: Vec<String>,
    pub has_no_items: bool,
    /// What `--changes` needs to make the same plan after a 304.
    pub findings: Option<Findings>,
}

/// Why a page that arrived is a failure all the same.
pub struct Refusal {
    pub class: Class,
    pub message: String,
    /// The `--require` field that was empty.
    pub field: Option<String>,
}

impl Refusal {
    pub fn new(class: Class, message: String) -> Self {
        Self { class, message, field: None }
    }

    fn missing(field: &str, document: &Document<'_>) -> Self {
        let hint = PageHint::of(document).map(|hint| format!("; {}", hint.message())).unwrap_or_default();
        Self {
            field: Some(field.into()),
            ..Self::new(Class::Content, format!("the required field {field} is empty{hint}"))
        }
    }
}

impl From<TooComplex> for Refusal {
    fn from(TooComplex(message): TooComplex) -> Self {
        Self::new(Class::TooLarge, message)
    }
}

pub fn extract<'a>(
    state: &JobState,
    profile: &'a Profile,
    document: &'a Document<'a>,
    headers: &'a HeaderMap,
    settings: &Settings,
) -> Result<Extracted, Refusal> {
    let (job, url, discovery) = (state.job(), &state.target.url, &profile.discovery);
    if job.purpose == Purpose::Detail {
        return complete_rows(job, profile, document);
    }
    let is_recorded = discovery.records(url);
    // Pagination by number ends at a page with no items, even if that page is not recorded.
    let counts_pages = discovery.counts_pages();
    let items = if is_recorded || counts_pages { profile.extractor.items(document)? } else { Vec::new() };
    let is_past_the_end = counts_pages && items.is_empty() && job.is_next_page();
    let is_checked = is_recorded && !is_past_the_end;
    if let Some(field) = profile.extractor.missing_field(&items).filter(|_| is_checked) {
        return Err(Refusal::missing(field, document));
    }
    let (null_fields, has_no_items) = (null_fields(profile.extractor.names(), &items), is_checked && items.is_empty());
    let items = items.into_iter().zip(1..).map(|(Item { fields, detail_url }, number)| {
        (Row { item: profile.extractor.has_items().then_some(number), fields }, detail_url.map(String::from))
    });
    if !discovery.is_active() {
        let plan = Plan { rows: items.map(|(row, _)| row).collect(), ..Plan::default() };
        return Ok(Extracted { plan, null_fields, has_no_items, findings: None });
    }

    let crawl = discovery.crawl.as_ref();
    let is_nofollow = crawl.is_some() && settings.robots && (has_nofollow_header(headers) || document.is_nofollow());
    let links = crawl.filter(|_| !is_nofollow).map(|crawl| document.links(&crawl.links)).transpose()?;
    let has_no_links = job.lineage.is_none() && links.as_ref().is_some_and(Vec::is_empty);
    let next = discovery.read_next(&ParsedPage { document, headers, extractor: &profile.extractor })?;
    let findings = Findings { items: items.collect(), next, links: links.unwrap_or_default() };
    let with_details = findings.items.iter().filter(|(_, link)| link.is_some());
    if with_details
        .flat_map(|(row, _)| row.fields.values())
        .chain([&findings.next])
        .any(|it| nests_deeper(it, MAX_NESTING))
    {
        return Err(Refusal::new(Class::TooLarge, format!("a value is nested more than {MAX_NESTING} levels deep")));
    }
    let kept = settings.changes.is_some().then(|| {
        let items = if counts_pages || discovery.detail.is_some() { findings.items.clone() } else { Vec::new() };
        Findings { items, next: findings.next.clone(), links: findings.links.clone() }
    });
    let mut plan = Planner::new(discovery, job, url).page(state.key, findings);
    if is_nofollow {
        plan.skipped.add(Skipped::Nofollow);
    } else if has_no_links {
        plan.skipped.add(Skipped::NoLinks);
    }
    Ok(Extracted { plan, null_fields, has_no_items, findings: kept })
}

/// Adds a detail page's fields to the rows that its job carries.
fn complete_rows(job: &Job, profile: &Profile, document: &Document<'_>) -> Result<Extracted, Refusal> {
    let discovery = &profile.discovery;
    let items = discovery.detail.as_ref().map(|extractor| extractor.items(document)).transpose()?.unwrap_or_default();
    let null_fields = null_fields(discovery.detail_names(), &items);
    if let Some(field) = null_fields.iter().find(|name| discovery.required_details.contains(name)) {
        return Err(Refusal::missing(field, document));
    }
    let mut rows = job.lineage.as_ref().map(|lineage| lineage.rows.clone()).unwrap_or_default();
    for (row, item) in rows.iter_mut().zip(items.iter().cycle()) {
        row.fields.extend(item.fields.clone());
    }
    Ok(Extracted { plan: Plan { rows, ..Plan::default() }, null_fields, has_no_items: false, findings: None })
}

/// The first field that holds U+FFFD, which replaces bytes that are invalid in the page's charset.
pub fn undecodable_field(plan: &Plan) -> Option<String> {
    let awaiting_details = plan.jobs.iter().filter_map(|(_, job)| job.lineage.as_ref()).flat_map(|it| &it.rows);
    let mut fields = plan.rows.iter().chain(awaiting_details).flat_map(|row| &row.fields);
    fields.find(|(_, value)| value.to_string().contains(char::REPLACEMENT_CHARACTER)).map(|(name, _)| name.clone())
}

fn null_fields<'a>(names: impl Iterator<Item = &'a str>, items: &[Item]) -> Vec<String> {
    let is_null =
        |name: &&str| !items.is_empty() && items.iter().all(|item| item.fields.get(*name).is_none_or(is_blank));
    names.filter(is_null).map(String::from).collect()
}

/// `X-Robots-Tag` says the same as a robots `<meta>` tag. A value that begins with a crawler's name is for that crawler.
fn has_nofollow_header(headers: &HeaderMap) -> bool {
    let values = headers.get_all("x-robots-tag").iter().filter_map(|value| value.to_str().ok());
    let mut rules = values.flat_map(|value| value.split(',').take_while(|rule| !rule.contains(':')));
    rules.any(|rule| ["nofollow", "none"].iter().any(|word| rule.trim().eq_ignore_ascii_case(word)))
}

fn nests_deeper(value: &Value, levels: usize) -> bool {
    let is_too_deep = |inner| levels == 0 || nests_deeper(inner, levels - 1);
    match value {
        Value::Array(values) => values.iter().any(is_too_deep),
        Value::Object(members) => members.values().any(is_too_deep),
        _ => false,
    }
}
