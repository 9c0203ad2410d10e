//! Runs a step's queries on a page, checks `--require`, and hands the findings to the planner.

use serde_json::Value;

use super::children;
use super::content::Content;
use super::planner::{Findings, Planner};
use super::signs;
use super::verdict::{Context, Found, Plan, Rejection};
use super::{crawling, listing, paging};
use crate::field_path::{starts_at, value_at};
use crate::job::Row;
use crate::page::errors::has_error_for_items;
use crate::page::{Document, Item, PageHint, is_blank, text};
use crate::policy::class::Class;
use crate::policy::doubt::Data;
use crate::recipe::pagination::ParsedPage;
use crate::recipe::{Reads, Skipped, Visit};
use crate::transport::http::body::Response;

/// Values that travel with a discovered job are stored inside other JSON, which must stay within the parser's limit.
const MAX_NESTING: usize = 100;
/// The rows that wait for one detail page must fit in its dead letter, even if every character needs an escape.
const MAX_CARRIED_BYTES: usize = 8 << 20;

/// Also returns what `--changes` needs to make the same plan after a 304.
pub fn extract(
    context: &Context<'_>,
    response: &Response,
    content: &Content<'_>,
) -> Result<(Plan, Option<Findings>), Rejection> {
    let step = context.visit.step;
    let has_no_query = matches!(step.reads, Reads::Items) && !step.parses_pages() && step.extractor.required.is_empty();
    // Skipping what follows shows in the speed of a plain fetch.
    if has_no_query && content.captured.is_none() && !step.only_leads_on {
        return Ok((Plan { rows: vec![Row::default()], item_count: Some(1), ..Plan::default() }, None));
    }
    let source = content.source();
    let content_type = response.content_type();
    let text = source.and_then(|source| source.text.as_deref());
    let document = Document::new(text, content_type.as_deref(), context.visit.url()).with_headers(&response.headers);
    let document = document.with_encoding(source.map_or(encoding_rs::UTF_8, |source| source.encoding));
    let captured = content.captured.unwrap_or_default();
    let texts = Vec::from_iter(captured.iter().map(|part| text::decode(&part.body, part.content_type(), None)));
    let parts = captured.iter().zip(&texts).map(|(part, decoded)| {
        Document::new(decoded.text.as_deref(), part.content_type(), &part.url).with_headers(&part.headers)
    });
    let parts = Vec::from_iter(parts);
    if content.captured.is_some() && parts.is_empty() && !step.checks.allows_empty {
        let message = "the page made no successful request that matches --capture";
        return Err(Rejection::new(Class::Content, message.into()));
    }
    let item_documents = if content.captured.is_some() { &parts } else { std::slice::from_ref(&document) };
    let read = match &step.reads {
        Reads::Details { required } => complete_rows(context.visit, required, &document).map(|plan| (plan, None)),
        _ => read_page(context, &document, item_documents, response, content.bytes),
    };
    // A document that was cut short may be whole on another attempt, unlike one that is too large.
    let with_class = |it: Rejection| if document.is_damaged() { Rejection { class: Class::Content, ..it } } else { it };
    let (mut plan, findings) = read.map_err(with_class)?;
    let is_rendered = content.fingerprint_as_sent.is_some();
    if signs::is_blank(context.visit, &plan)
        && !is_rendered
        && PageHint::of(&document) == Some(PageHint::NeedsJavaScript)
    {
        let message = format!("there is no data; {}", PageHint::NeedsJavaScript.message());
        return Err(Rejection::new(Class::Content, message));
    }
    if source.is_some_and(|source| source.lossy) {
        plan.undecodable_field = undecodable_field(&plan);
    }
    children::add_jobs(context.visit, &mut plan)?;
    Ok((plan, findings))
}

fn read_page<'a>(
    context: &Context<'a>,
    document: &'a Document<'a>,
    item_documents: &'a [Document<'a>],
    response: &'a Response,
    body: &[u8],
) -> Result<(Plan, Option<Findings>), Rejection> {
    let Visit { step, job, .. } = context.visit;
    let extractor = &step.extractor;
    let is_recorded = step.records(context.visit.url());
    // Pagination compares the items of pages, even of those that are not recorded.
    let mut items = Vec::new();
    for document in item_documents.iter().filter(|_| is_recorded || step.pagination.is_some()) {
        items.append(&mut extractor.items(document)?);
    }
    let has_error = || item_documents.iter().filter_map(Document::as_json).any(has_error_for_items);
    if extractor.has_items() && !step.checks.allows_empty && has_only_nulls(&items) && has_error() {
        return Err(Rejection::new(Class::Content, "the reply reports an error, and its items are null".into()));
    }
    let missing_field = extractor.missing_field(&items).filter(|_| is_recorded);
    let is_empty = is_recorded && items.is_empty();
    if let Some(field) = missing_field.filter(|_| !is_empty) {
        return Err(missing(field, document));
    }
    let null_fields = null_fields(expected_fields(context).into_iter(), &items);
    let unread_values = extractor.unread_values(&items);
    let item_count = Some(items.len());
    let items = items.into_iter().zip(1..).map(|(Item { fields, detail_url }, number)| {
        (Row { item: extractor.has_items().then_some(number), fields, ..Row::default() }, detail_url.map(String::from))
    });
    let (plan, findings) = if step.leads_on() {
        let page = ParsedPage { document, item_documents, headers: &response.headers, extractor };
        follow(context, &page, response, body, items.collect())?
    } else {
        (Plan { rows: items.map(|(row, _)| row).collect(), ..Plan::default() }, None)
    };
    // A page without items is to be expected in the middle of a chain, and at the end of one that has no other end.
    let ends_chain = job.is_next_page() && plan.skipped.has(Skipped::NoItems);
    let has_no_items = is_empty && !ends_chain && !plan.has_next_page();
    if let Some(field) = missing_field.filter(|_| has_no_items) {
        return Err(missing(field, document));
    }
    Ok((Plan { null_fields, unread_values, has_no_items, item_count, ..plan }, findings))
}

fn has_only_nulls(items: &[Item]) -> bool {
    !items.is_empty() && items.iter().all(|item| item.detail_url.is_none() && item.fields.values().all(Value::is_null))
}

/// The plan for a page that may lead to other jobs.
fn follow(
    context: &Context<'_>,
    page: &ParsedPage<'_>,
    response: &Response,
    body: &[u8],
    mut items: Vec<(Row, Option<String>)>,
) -> Result<(Plan, Option<Findings>), Rejection> {
    let step = context.visit.step;
    let mut rows = items.iter_mut().map(|(row, _)| row);
    page.item_documents.iter().try_for_each(|document| children::find_links(step, document, &mut rows))?;
    let crawled = step.crawl.as_ref().map(|crawl| crawling::read(context, crawl, page.document, response, body));
    let crawling::CrawledPage { links, identity, skipped } = crawled.transpose()?.unwrap_or_default();
    let next = step.pagination.as_ref().map(|pagination| pagination.read(page)).transpose()?.unwrap_or_default();
    let read_listing =
        |pagination| listing::read(context.visit, pagination, page, &next, paging::row_hashes(step, &items), body);
    let listing = step.pagination.as_ref().map(read_listing).transpose()?;
    if let Some(listing) = &listing {
        listing::check_understood(context.visit, page, response.status, &next, listing, body)?;
    }
    let findings = Findings { items, next, links, listing, identity };
    let carried = findings.items.iter().filter(|(_, link)| link.is_some()).flat_map(|(row, _)| row.fields.values());
    if carried.chain([&findings.next]).any(|value| nests_deeper(value, MAX_NESTING)) {
        return Err(Rejection::new(Class::TooLarge, format!("a value is nested more than {MAX_NESTING} levels deep")));
    }
    // A page that a child step runs for never gets a 304, but a crawl needs its links if it goes missing.
    let kept = (context.settings.changes.is_some() && (step.children.is_empty() || step.crawl.is_some())).then(|| {
        let items = if step.counts_pages() || step.details.is_some() { findings.items.clone() } else { Vec::new() };
        Findings {
            items,
            next: findings.next.clone(),
            links: findings.links.clone(),
            listing: findings.listing.clone(),
            identity: findings.identity.clone(),
        }
    });
    let mut plan = Planner::new(context.visit).page(findings);
    if step.details.is_some() && plan.jobs.iter().any(|(_, job)| job.memory() > MAX_CARRIED_BYTES) {
        let message = "the rows that wait for one detail page would take more than 8 MiB; select less for each item";
        return Err(Rejection::new(Class::TooLarge, message.into()));
    }
    // The site may only have had a bad moment, so the page is tried again.
    let goes_on = plan.has_next_page() || (plan.is_repeat() && plan.second_try.is_some());
    if let Some(shortfall) = plan.shortfall.as_ref().filter(|it| it.again.is_none() && !goes_on) {
        return Err(Rejection::new(Class::Incomplete, shortfall.message.clone()));
    }
    plan.skipped.add_all(&skipped);
    Ok((plan, kept))
}

/// Adds a detail page's fields to the rows that its job carries.
fn complete_rows(visit: Visit<'_>, required: &[String], document: &Document<'_>) -> Result<Plan, Rejection> {
    let items = visit.step.extractor.items(document)?;
    let null_fields = null_fields(visit.step.extractor.names(), &items);
    if let Some(field) = null_fields.iter().find(|name| required.contains(name)) {
        return Err(missing(field, document));
    }
    let mut rows = visit.job.carried_rows().to_vec();
    let mut bytes = 0;
    for (row, item) in rows.iter_mut().zip(items.iter().cycle()) {
        row.fields.extend(item.fields.clone());
        bytes += row.memory();
        Rejection::check_size_of_rows(bytes)?;
    }
    Ok(Plan { rows, null_fields, unread_values: visit.step.extractor.unread_values(&items), ..Plan::default() })
}

/// `data` is what the page's look says, which knows nothing of `--columns`.
pub fn found(context: &Context<'_>, plan: &Plan, data: Data) -> Found {
    let Visit { step, job, .. } = context.visit;
    let has_items = plan.item_count > Some(0) && step.extractor.has_items();
    let carried = || plan.jobs.iter().flat_map(|(_, job)| job.carried_rows());
    let rows = || plan.rows.iter().chain(carried());
    // With several steps, a column may be a field of another one.
    let is_own = |name: &&str| {
        let is_field = rows().take(1).any(|row| row.fields.keys().any(|field| starts_at(name, field)));
        value_at(&job.meta, name).is_none() && (step.table.is_empty() || step.extractor.has_open_fields() || is_field)
    };
    let columns: Vec<&str> = context.settings.data_columns().filter(is_own).collect();
    let has_value = |row: &Row| columns.iter().any(|name| value_at(&row.fields, name).is_some_and(|it| !is_blank(it)));
    let lacks_columns = !columns.is_empty() && rows().next().is_some() && !rows().any(has_value);
    match data {
        Data::Blank if !has_items => Found::Nothing,
        Data::NotAsked if !has_items => Found::Unknown,
        _ if !lacks_columns || step.checks.allows_empty => Found::Data,
        _ if carried().next().is_some() => Found::Unknown,
        _ => Found::OtherColumns,
    }
}

/// The rows that a job carries, with null for each field of its page.
pub fn blank_details(visit: Visit<'_>) -> Vec<Row> {
    let mut rows = visit.job.carried_rows().to_vec();
    for row in &mut rows {
        row.fields.extend(visit.step.extractor.names().map(|name| (name.into(), Value::Null)));
    }
    rows
}

fn missing(field: &str, document: &Document<'_>) -> Rejection {
    let hint = PageHint::of(document).map(|hint| format!("; {}", hint.message())).unwrap_or_default();
    let message = format!("the required field {field} is empty{hint}");
    Rejection { field: Some(field.into()), ..Rejection::new(Class::Content, message) }
}

/// The first field that holds U+FFFD, which replaces bytes that are invalid in the page's charset.
fn undecodable_field(plan: &Plan) -> Option<String> {
    let awaiting_details = plan.jobs.iter().flat_map(|(_, job)| job.carried_rows());
    let mut fields = plan.rows.iter().chain(awaiting_details).flat_map(|row| &row.fields);
    fields.find(|(_, value)| value.to_string().contains(char::REPLACEMENT_CHARACTER)).map(|(name, _)| name.clone())
}

/// The fields that the flags define, and the names in `--columns` and `--type` that only the page can supply.
fn expected_fields<'a>(context: &Context<'a>) -> Vec<&'a str> {
    let Visit { step, job, .. } = context.visit;
    let extractor = &step.extractor;
    let mut names: Vec<&str> = extractor.names().collect();
    let columns = context.settings.data_columns().filter(|name| value_at(&job.meta, name).is_none());
    for name in columns.chain(extractor.types.iter().map(|(name, _)| name.as_str())) {
        let is_from_page = extractor.has_open_fields() || extractor.names().any(|field| starts_at(name, field));
        if is_from_page && !names.contains(&name) && !step.detail_fields().any(|field| starts_at(name, field)) {
            names.push(name);
        }
    }
    names
}

fn null_fields<'a>(names: impl Iterator<Item = &'a str>, items: &[Item]) -> Vec<String> {
    let is_null =
        |name: &&str| !items.is_empty() && items.iter().all(|item| value_at(&item.fields, name).is_none_or(is_blank));
    names.filter(is_null).map(String::from).collect()
}

fn nests_deeper(value: &Value, levels: usize) -> bool {
    let is_too_deep = |inner| levels == 0 || nests_deeper(inner, levels - 1);
    match value {
        Value::Array(values) => values.iter().any(is_too_deep),
        Value::Object(members) => members.values().any(is_too_deep),
        _ => false,
    }
}
