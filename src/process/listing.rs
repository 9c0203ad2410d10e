//! Reads what pagination needs to know of a page, and refuses a reply that would be taken for the end by mistake.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fingerprint;
use super::verdict::Rejection;
use crate::job::{Outline, PageRole, is_default, parse_url};
use crate::policy::class::Class;
use crate::recipe::Visit;
use crate::recipe::crawl::has_same_path;
use crate::recipe::pagination::{Counts, Pagination, ParsedPage, outline, position};

/// How the dead letter of such a reply ends.
pub const NOT_THE_END: &str = "so it does not show where the pages end";

/// A page as one of a chain.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// A hash of each whole item. Without `--each`, the page is its one item, unless it has no body.
    pub items: Vec<u64>,
    pub counts: Counts,
    /// It is read only until the chain has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outline: Option<Outline>,
    /// It is a placeholder's page 1, and is empty or names a page before it.
    #[serde(skip_serializing_if = "is_default")]
    pub may_follow_page_zero: bool,
    /// Its items are all those of the site's list on this page, so a count in the headers is theirs.
    #[serde(skip_serializing_if = "is_default")]
    pub is_whole_list: bool,
}

/// `next` is what [`Pagination::read`] found, and `rows` has a hash of each item's fields.
pub fn read(
    visit: Visit<'_>,
    pagination: &Pagination,
    page: &ParsedPage<'_>,
    next: &Value,
    rows: Vec<u64>,
    body: &[u8],
) -> Result<Listing, Rejection> {
    let has_items = page.extractor.has_items();
    let mut items = Vec::new();
    for document in page.item_documents {
        items.append(&mut page.extractor.item_hashes(document)?);
    }
    items.iter_mut().zip(rows).for_each(|(item, row)| *item ^= row);
    if !has_items {
        items.retain(|_| !page.document.is_blank());
        // Pages with the same text differ if they lead to different pages.
        items.iter_mut().for_each(|item| *item ^= xxhash_rust::xxh3::xxh3_64(next.to_string().as_bytes()));
    }
    let names_next = !next.is_null() && *next != false;
    let usual = visit.job.chain().and_then(|chain| chain.outline.as_ref());
    let is_first_of_kind = usual.is_none() && names_next && !items.is_empty();
    let outline = is_first_of_kind
        .then(|| Outline { is_closed: crate::page::is_closed(body), ..outline::of(page.document, has_items) });
    let counts = pagination.counts(page)?;
    let series = pagination.series(&visit.step.request, visit.job);
    let is_assumed_first = visit.job.is_start() && pagination.numbers_pages() && series.has_assumed_start();
    let page_zero = is_assumed_first.then(|| series.repeat_with(vec![0.into()])).flatten();
    let lacks_items = items.is_empty() && counts.total.or(counts.announced_items) != Some(0);
    let may_follow_page_zero =
        page_zero.is_some_and(|zero| lacks_items || position::has_page_before(page, visit.url(), &zero.url));
    let is_whole_list = has_items
        && counts.announced_items.is_some()
        && page.document.as_json().is_none_or(|json| position::has_list_of(json, items.len()));
    Ok(Listing { items, counts, outline, may_follow_page_zero, is_whole_list })
}

/// Fails unless the page is a listing. One that has items, or names a next page, is that beyond doubt.
pub fn check_understood(
    visit: Visit<'_>,
    page: &ParsedPage<'_>,
    status: u16,
    next: &Value,
    listing: &Listing,
    body: &[u8],
) -> Result<(), Rejection> {
    let chain = visit.job.chain();
    let usual = chain.and_then(|chain| chain.outline.as_ref());
    let is_cut_off = || fingerprint::is_document(body) && !crate::page::is_closed(body);
    if status == 200 && usual.is_some_and(|usual| usual.is_closed) && is_cut_off() {
        return Err(Rejection::new(Class::Content, format!("the page is cut off, {NOT_THE_END}")));
    }
    let is_empty = page.extractor.has_items() && listing.items.is_empty();
    let names_next = !next.is_null() && *next != false && !visit.step.counts_pages();
    // These statuses either say that there is no content, or are errors that the user accepts.
    let is_explicit =
        matches!(status, 204 | 205 | 300..) || chain.is_some_and(|chain| chain.is_announced == Some(false));
    let is_only_a_try =
        is_empty && chain.is_some_and(|chain| matches!(chain.role, PageRole::MayNeedBody | PageRole::Zero));
    let has_items = page.extractor.has_items() && !is_empty;
    if is_explicit || is_only_a_try || (names_next && !is_empty) || (has_items && !lacks_page_info(visit, page, next)) {
        return Ok(());
    }
    let has_moved = is_empty
        && visit.job.is_next_page()
        && parse_url(&visit.job.url).is_ok_and(|url| !has_same_path(&url, visit.url()));
    let is_bare = is_empty && is_promised(visit) && page.document.as_json().is_some_and(has_nothing);
    let other = (has_moved.then_some("is another one, with no items")).or(is_bare.then_some("has no JSON members"));
    match outline::mismatch(page.document, is_empty && !names_next, usual).or(other.filter(|_| !names_next)) {
        Some(what) => Err(Rejection::new(Class::Content, format!("the page {what}, {NOT_THE_END}"))),
        None => Ok(()),
    }
}

/// Whether the site has said that this page exists. A cursor does not: Google's APIs answer their last one with `{}`.
fn is_promised(visit: Visit<'_>) -> bool {
    let Some((pagination, chain)) = visit.step.pagination.as_ref().zip(visit.job.chain()) else { return false };
    if pagination.counts_pages() { chain.is_announced == Some(true) } else { !pagination.repeats_request() }
}

fn has_nothing(json: &Value) -> bool {
    json.is_null() || json.as_object().is_some_and(|members| members.is_empty())
}

/// GraphQL reports an error beside the part of its answer that it could give, which may lack the cursor.
fn lacks_page_info(visit: Visit<'_>, page: &ParsedPage<'_>, next: &Value) -> bool {
    let condition = visit.step.pagination.as_ref().and_then(|pagination| pagination.condition.as_ref());
    let is_missing = match condition {
        Some(condition) if *next == false => page.value(condition).is_ok_and(|value| value.is_null()),
        _ => next.is_null(),
    };
    is_missing && page.document.as_json().is_some()
}
