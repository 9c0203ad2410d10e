//! Decides which of a page's items are new to its chain, and whether the chain goes on, ends, or ends too early.

use std::collections::HashSet;

use serde_json::{Value, json};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::listing::Listing;
use super::verdict::{Alias, Plan, SecondTry};
use crate::job::{Chain, Job, JobKey, Lineage, PageRole, Row, SAME_REQUEST, parse_url};
use crate::recipe::pagination::{CurrentPage, NextRequest, NoRequest, Pagination, Series, as_number, position};
use crate::recipe::{RequestTemplate, Skipped, Step, Visit};
use crate::text::{count, safe_excerpt};

/// A chain fails after this many pages in a row that bring nothing new.
const MAX_STALE_PAGES: u32 = 1000;

/// An item, and the link to its detail page.
pub type Item = (Row, Option<String>);

/// A job of the same chain: its URL, and the fields of its lineage that are about pagination.
pub struct ChainJob {
    pub url: Url,
    pub lineage: Lineage,
    pub is_link: bool,
}

/// Where a chain goes after a page.
pub struct Progress {
    pub next: Result<ChainJob, Skipped>,
    /// What is wrong, should the chain end here.
    pub shortfall: Option<String>,
    /// This page again, if it has new items and a shortfall. That job can fail while these rows are kept.
    pub again: Option<ChainJob>,
}

/// Text that is the same for two items if their selected fields are.
pub fn fingerprint(step: &Step, (row, link): &Item) -> String {
    let own_fields: Vec<_> = row.fields.iter().filter(|(name, _)| !step.page_fields.contains(name)).collect();
    if row.links.is_empty() { json!([own_fields, link]) } else { json!([own_fields, link, row.links]) }.to_string()
}

pub fn row_hashes(step: &Step, items: &[Item]) -> Vec<u64> {
    items.iter().map(|item| xxh3_64(fingerprint(step, item).as_bytes())).collect()
}

/// One page of a chain.
struct Page<'a> {
    visit: Visit<'a>,
    pagination: &'a Pagination,
    /// The chain before this page.
    chain: Chain,
    listing: &'a Listing,
    /// Hashes of all of its whole items, and of all of their fields.
    whole: u64,
    rows: u64,
}

/// Drops the `items` that earlier pages had, and notes in `plan` what else the page means for its chain.
/// `found` is what [`Pagination::read`] gave.
pub fn advance(
    visit: Visit<'_>,
    pagination: &Pagination,
    found: &Value,
    listing: &Listing,
    items: &mut Vec<Item>,
    plan: &mut Plan,
) -> Progress {
    let Visit { step, job, .. } = visit;
    let first = || Chain { id: if job.is_next_page() { 0 } else { visit.key.0 as u64 }, ..Chain::default() };
    let rows = row_hashes(step, items);
    let chain = job.chain().cloned().unwrap_or_else(first);
    let page = Page { visit, pagination, chain, listing, whole: hash_of(&listing.items), rows: hash_of(&rows) };
    if let Some(zero) = page.page_zero() {
        plan.has_known_items = !items.is_empty();
        items.clear();
        return Progress { next: Ok(zero), shortfall: None, again: None };
    }
    let is_repeat = page.is_repeat(rows.iter().any(|row| *row != rows[0]));
    let is_new = if is_repeat { vec![false; listing.items.len()] } else { page.new_items() };
    let new_count = is_new.iter().filter(|is_new| **is_new).count();
    let after = page.chain_after(new_count, is_repeat, !items.is_empty());
    let total = after.total.or(after.total_in_headers);
    let is_whole = total.is_some_and(|total| after.items >= total);
    let is_again = matches!(page.chain.role, PageRole::LastAgain { .. });
    plan.aliases.extend((new_count > 0 && !is_again).then(|| page.alias(items)));
    plan.has_known_items = new_count < is_new.len();
    let mut is_new = is_new.into_iter();
    items.retain(|_| is_new.next().unwrap_or(true));
    let (next, problem) = if is_repeat && !page.chain.role.is_guess() {
        (Err(Skipped::RepeatedItems), page.ignored_parameter().filter(|_| !is_whole))
    } else if let Some(problem) = page.offset_from_one() {
        (Err(Skipped::RepeatedItems), Some(problem))
    } else if listing.items.is_empty() && page.chain.role == PageRole::MayNeedBody {
        (page.with_body(), None)
    } else if page.chain.role == PageRole::Zero && page.chain.may_pass_over() {
        // Page 1 has been seen, whatever page 0 says about it.
        page.next(&true.into(), new_count, &after)
    } else if listing.items.is_empty() && step.extractor.has_items() && (is_whole || page.ends_when_empty(&after)) {
        let was_announced = page.chain.is_announced == Some(true) && after.is_announced.is_none();
        let problem = "the page is empty, though the headers of the one before it announced more";
        let problem = (was_announced && !is_whole && !is_again).then(|| problem.into());
        (Err(if *found == false { Skipped::WhileFalse } else { Skipped::NoItems }), problem)
    } else {
        page.next(found, new_count, &after)
    };
    // A next page that the run has already may be a listed one, whose items the headers count too.
    let shortfall = problem.or_else(|| missing_items(&after).filter(|_| next.is_err() || after.total.is_some()));
    let again = (shortfall.is_some() && new_count > 0 && page.offset_from_one().is_none())
        .then(|| page.again(&after))
        .flatten();
    if next.is_err() && pagination.total.is_some() && after.total.is_none() {
        plan.skipped.add(Skipped::NoTotal);
    } else if job.is_start() && total.is_none() && page.series().has_assumed_start() {
        plan.skipped.add(Skipped::AssumedStart);
    }
    // If the run has this page's items already, the site may have sent it back to an earlier page by mistake.
    let is_first_again = is_repeat && page.whole != page.chain.latest;
    let may_have_gone_back = job.is_next_page()
        && page.chain.role == PageRole::Next
        && (is_first_again || !visit.target.redirects().is_empty());
    plan.second_try = (may_have_gone_back && !job.is_second_try()).then_some(SecondTry::IfKnown);
    Progress { next, shortfall, again }
}

fn hash_of(hashes: &[u64]) -> u64 {
    xxh3_64(&hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect::<Vec<u8>>())
}

/// Which items of a page do not have their rows from the page before it.
fn new_items(chain: &Chain, items: &[u64]) -> Vec<bool> {
    let earlier = &chain.latest_items;
    let known = match chain.role {
        PageRole::LastAgain { items } => items,
        PageRole::MayBeFirst => {
            // The first page may have gained an item since it was read.
            let earlier: HashSet<_> = earlier.iter().collect();
            if 2 * items.iter().filter(|item| earlier.contains(item)).count() >= items.len().max(3) {
                return items.iter().map(|item| !earlier.contains(item)).collect();
            }
            0
        }
        _ => {
            let start = earlier.iter().position(|item| Some(item) == items.first()).unwrap_or(earlier.len());
            let overlaps = earlier[start..].iter().zip(items).all(|(one, other)| one == other);
            if overlaps { earlier.len() - start } else { 0 }
        }
    };
    (0..items.len()).map(|index| index >= known).collect()
}

/// Why a chain with no more pages is incomplete, according to the site's count of its items.
pub fn missing_items(chain: &Chain) -> Option<String> {
    let source = if chain.total.is_some() { "--total found" } else { "the site's headers count" };
    let total = count(chain.total.or(chain.total_in_headers).filter(|&total| chain.items < total)?);
    Some(format!("the pages ended after {} of the {total} items that {source}", count(chain.items)))
}

/// Why a chain is incomplete if `job` has brought a page that the run already has.
pub fn missing_after_repeat(job: &Job) -> Option<String> {
    let chain = job.chain()?;
    let was_announced = job.is_second_try() && chain.is_announced == Some(true);
    let problem = "the site announced this page, but gave an earlier one in its place";
    missing_items(chain).or(was_announced.then(|| problem.into()))
}

impl Page<'_> {
    fn series(&self) -> Series<'_> {
        self.pagination.series(&self.visit.step.request, self.visit.job)
    }

    /// The job with which the chain starts again, if the site seems to count from 0.
    fn page_zero(&self) -> Option<ChainJob> {
        let request = self.listing.may_follow_page_zero.then(|| self.series().repeat_with(vec![0.into()]))??;
        // If page 1 was empty too, an empty page 0 is the end.
        let is_announced = self.listing.items.is_empty().then_some(false);
        let chain = Chain { id: self.chain.id, is_announced, is_uncounted: true, ..Chain::default() };
        Some(self.job_for(NextRequest { role: PageRole::Zero, ..request }, chain, false))
    }

    /// Whether a counter without a step has moved on by one item, and not by a page.
    fn is_shifted(&self) -> bool {
        let rest = self.chain.latest_items.get(1..).unwrap_or_default();
        let items = &self.listing.items;
        self.pagination.numbers_pages()
            && !rest.is_empty()
            && items.starts_with(rest)
            && *items != self.chain.latest_items
    }

    /// A placeholder that is an offset has missed the item at 0, if it began at 1.
    fn offset_from_one(&self) -> Option<String> {
        let has_missed = self.is_shifted() && self.chain.role == PageRole::Next && self.chain.pages == 1;
        let name = self.pagination.parameters().next().filter(|_| has_missed && self.series().has_assumed_start())?;
        let size = self.chain.latest_items.len();
        Some(format!("{name} counts items, not pages, and began at 1; start again with --page-param {name}+{size}"))
    }

    fn new_items(&self) -> Vec<bool> {
        let items = &self.listing.items;
        if self.is_shifted() {
            (1..=items.len()).map(|number| number >= self.chain.latest_items.len()).collect()
        } else if self.pagination.numbers_pages() && self.chain.role == PageRole::Next {
            // Numbered pages do not overlap, so equal items on two of them are two items.
            vec![true; items.len()]
        } else {
            new_items(&self.chain, items)
        }
    }

    /// The count in the headers, as long as it is that of the chain's items.
    fn total_in_headers(&self) -> Option<u64> {
        let Self { chain, listing, visit, .. } = self;
        if listing.items.is_empty() {
            return chain.total_in_headers;
        }
        let announced = listing.counts.announced_items.filter(|&total| total > 0);
        if announced.is_some() && !listing.is_whole_list {
            return None;
        }
        if chain.items > 0 || chain.id == 0 {
            return chain.total_in_headers.map(|earlier| earlier.min(announced.unwrap_or(earlier)));
        }
        // The chains of a crawl run into each other, so none has all the items.
        let is_judged = self.pagination.total.is_none() && visit.step.crawl.is_none();
        announced.filter(|_| is_judged && !position::starts_in_the_middle(self.series(), visit.url()))
    }

    /// `has_varied_rows` says that the selected fields tell the page's items apart.
    fn is_repeat(&self, has_varied_rows: bool) -> bool {
        let Chain { role, first, latest, latest_rows, .. } = self.chain;
        match role {
            _ if self.listing.items.is_empty() => false,
            PageRole::LastAgain { .. } => false,
            // Page 1 is nearly always a repeat, even if a counter or a token inside its items has changed.
            PageRole::MayBeFirst if has_varied_rows && self.rows == latest_rows => true,
            _ => self.whole == first || self.whole == latest,
        }
    }

    /// `knows_rows` is false after a 304 that kept no rows.
    fn chain_after(&self, new_count: usize, is_repeat: bool, knows_rows: bool) -> Chain {
        let Self { chain, listing, .. } = self;
        let is_empty = listing.items.is_empty();
        let was_read = is_repeat || matches!(chain.role, PageRole::LastAgain { .. });
        let pages = chain.pages.saturating_add((!was_read && (new_count > 0 || !chain.role.is_guess())).into());
        let items = chain.items + new_count as u64;
        // A page past the end often reports a count of 0.
        let total = listing.counts.total.filter(|&total| total > 0 || items == 0);
        let shifts = if chain.counts_items() { chain.shifts } else { u8::from(self.is_shifted()) * (chain.shifts + 1) };
        let is_numbered = self.pagination.numbers_pages() && shifts == 0;
        let number = self.series().current().as_ref().and_then(as_number).filter(|_| is_numbered);
        let in_headers = listing.counts.has_more(pages.into(), items, number.unwrap_or(0).max(0) as u64);
        // Items whose tokens change with every request would hide a last page that repeats for ever.
        let seems_repeated = self.pagination.counts_pages() && knows_rows && self.rows == chain.latest_rows;
        // Page 0 is followed by page 1 whatever it says, so it announces nothing.
        let is_zero = chain.role == PageRole::Zero;
        Chain {
            id: chain.id,
            pages,
            items,
            total: total.into_iter().chain(chain.total).min(),
            total_in_headers: self.total_in_headers(),
            shifts,
            stale_pages: if new_count == 0 || seems_repeated { chain.stale_pages + 1 } else { 0 },
            first: if chain.items == 0 && !is_empty { self.whole } else { chain.first },
            latest: if is_empty { chain.latest } else { self.whole },
            latest_rows: if is_empty { chain.latest_rows } else { self.rows },
            outline: chain.outline.clone().or(listing.outline.clone()),
            is_announced: self.pagination.condition.as_ref().map(|_| true).or(in_headers).filter(|_| !is_zero),
            is_uncounted: new_count == 0 && chain.role != PageRole::Next,
            posts_links: chain.posts_links,
            ..Chain::default()
        }
    }

    /// Pages of one series share their aliases, even if the list has several of them.
    fn alias(&self, items: &[Item]) -> Alias {
        let Visit { step, job, .. } = self.visit;
        let series = || job.in_context(JobKey::of_url(&self.series().name()));
        let whole = self.whole.to_le_bytes();
        let key = match (self.pagination.counts_pages(), self.chain.id) {
            (true, 0) => items.iter().fold(series(), |key, item| key.with(fingerprint(step, item).as_bytes())),
            (true, _) => series().with(&whole),
            (false, 0) => JobKey(job.start_id().unwrap_or_default().into()).with(&whole),
            (false, id) => JobKey(id.into()).with(&whole),
        };
        Alias { key, if_taken: job.is_next_page().then_some(Skipped::RepeatedItems) }
    }

    /// A repeat is no end if the site has said that there is more, and has given nothing but its first page.
    fn ignored_parameter(&self) -> Option<String> {
        let series = self.series();
        // Some APIs say that they are done with a cursor of 0 or -1.
        let is_new_value = series.current().is_none_or(|value| as_number(&value).is_none_or(|number| number > 0));
        let has_more =
            if self.pagination.counts_pages() { self.chain.is_announced == Some(true) } else { is_new_value };
        let name = self.pagination.parameters().next().filter(|_| has_more && self.chain.first == self.chain.latest)?;
        Some(format!(
            "the first page came again, so the site ignores {name}; check that name, and where the site expects it"
        ))
    }

    /// Whether a page without items ends a chain that has no next value to go by.
    fn ends_when_empty(&self, after: &Chain) -> bool {
        self.pagination.counts_pages() && !after.is_announced.unwrap_or(self.chain.may_pass_over())
    }

    /// The next page, or why there is none, with any reason to think that pages are missing.
    fn next(&self, found: &Value, new_count: usize, after: &Chain) -> (Result<ChainJob, Skipped>, Option<String>) {
        let Visit { step, job, .. } = self.visit;
        let items = self.listing.items.len();
        let page = CurrentPage {
            series: self.series(),
            url: self.visit.url(),
            chain: &self.chain,
            items,
            has_new_items: new_count > 0,
            counts_items: after.counts_items(),
        };
        let request = match self.pagination.next(found, &page) {
            Ok(request) => request,
            Err(NoRequest::End) if *found == false => return (Err(Skipped::WhileFalse), None),
            Err(NoRequest::End) => return (Err(Skipped::NoNextPage), None),
            // A dead letter would take the rows of a saved page, and no replay can read that again.
            Err(NoRequest::Unusable(_)) if job.saved_page().is_some() => return (Err(Skipped::NextIsNoUrl), None),
            Err(NoRequest::Unusable(Value::Bool(true))) => {
                let problem = "the page says that there is more, but names no next page; check --next or --cursor";
                return (Err(Skipped::NextIsNoUrl), Some(problem.into()));
            }
            Err(NoRequest::Unusable(value)) => {
                let value = safe_excerpt(&value.to_string());
                let problem = format!(
                    "the next value {value} leads to no page (a token or number needs --cursor, a URL in another \
                     attribute needs SELECTOR@NAME, and a script needs --click)"
                );
                return (Err(Skipped::NextIsNoUrl), Some(problem));
            }
        };
        let cursor = job.lineage.as_ref().and_then(|lineage| lineage.cursor.as_ref());
        let is_same = request.is_same_request && request.url.as_str() == job.url && request.cursor.as_ref() == cursor;
        if is_same && items == 0 && after.is_announced != Some(true) {
            return (Err(Skipped::NoItems), None);
        }
        let mut chain = after.clone();
        if is_same && !step.extractor.has_items() {
            // A whole page may differ only by a timestamp.
            chain.stale_pages = self.chain.stale_pages + 1;
        }
        if chain.stale_pages >= MAX_STALE_PAGES {
            let problem =
                format!("{} pages in a row brought nothing new; a replay goes on", count(MAX_STALE_PAGES.into()));
            return (Err(Skipped::NoItems), Some(problem));
        }
        (Ok(self.job_for(request, chain, is_same)), None)
    }

    fn job_for(&self, request: NextRequest, mut chain: Chain, is_same: bool) -> ChainJob {
        let NextRequest { url, is_same_request, cursor, is_in_body, role, may_overlap } = request;
        // The body is for the start URL's origin, as the user's secrets are.
        let may_post = !is_same_request && !self.visit.is_plain_get() && url.origin() == self.visit.url().origin();
        let is_posted = may_post && chain.posts_links;
        chain.role = if may_post && !is_posted { PageRole::MayNeedBody } else { role };
        if may_overlap {
            let items = if self.listing.items.is_empty() { &self.chain.latest_items } else { &self.listing.items };
            chain.latest_items.clone_from(items);
        }
        let mut variant = cursor.as_ref().filter(|_| is_in_body).map(Value::to_string).unwrap_or_default();
        if is_same {
            variant += &format!("{SAME_REQUEST} {}", chain.pages + 1);
        } else if is_posted {
            variant += "with body";
        } else if self.chain.role == PageRole::Zero {
            // The listed job has claimed the URL of page 1.
            variant += " after page 0";
        }
        let repeats_start_request = is_posted || (is_same_request && RequestTemplate::applies_to(self.visit.job));
        let chain = Some(Box::new(chain));
        let lineage =
            Lineage { is_next_page: true, repeats_start_request, variant, cursor, chain, ..Lineage::default() };
        ChainJob { url, lineage, is_link: !is_same_request }
    }

    /// This page's link again, with the method and body of the page before it.
    fn with_body(&self) -> Result<ChainJob, Skipped> {
        let chain = Chain { role: PageRole::Next, posts_links: true, is_uncounted: true, ..self.chain.clone() };
        let mut job = self.same_request(chain, "with body").ok_or(Skipped::NoItems)?;
        job.lineage.repeats_start_request = true;
        Ok(job)
    }

    fn again(&self, after: &Chain) -> Option<ChainJob> {
        let role = PageRole::LastAgain { items: self.listing.items.len() };
        let chain = Chain { role, is_uncounted: true, is_announced: Some(true), ..after.clone() };
        self.same_request(chain, &format!("again after {} items of {:x}", after.items, after.id))
    }

    fn same_request(&self, chain: Chain, variant: &str) -> Option<ChainJob> {
        let Visit { step, job, .. } = self.visit;
        let lineage = Lineage {
            is_next_page: true,
            repeats_start_request: RequestTemplate::applies_to(job),
            cursor: job.lineage.as_ref().and_then(|lineage| lineage.cursor.clone()),
            variant: variant.into(),
            chain: Some(Box::new(chain)),
            ..Lineage::default()
        };
        let url = step.first_url(job).or_else(|| parse_url(&job.url).ok())?;
        Some(ChainJob { url, lineage, is_link: false })
    }
}

/// Whether a next page that failed with `status` counts as a page without items. Only a failure that `is_confirmed`
/// can be an end that the site has not announced.
pub fn is_empty_page(visit: Visit<'_>, status: u16, is_confirmed: bool) -> bool {
    let unknown = Chain::default();
    let chain = visit.job.chain().unwrap_or(&unknown);
    let counts_pages = visit.job.is_next_page() && visit.step.counts_pages();
    match (chain.role, status) {
        (PageRole::MayNeedBody, 400 | 404 | 405 | 411 | 415 | 422) => true,
        (PageRole::Zero, 400 | 404 | 410 | 416 | 422) => true,
        // A site that counts from 1 may compute a negative offset.
        (PageRole::Zero, 500) => is_confirmed,
        (PageRole::AfterShortPage { .. }, 400 | 404 | 410 | 416 | 422) if chain.may_pass_over() => is_confirmed,
        _ if !counts_pages => false,
        (_, 400..=407 | 409..=428) if chain.is_announced == Some(false) || chain.total == Some(chain.items) => true,
        _ if chain.is_announced == Some(true) => false,
        (_, 404) => is_confirmed,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_that_the_page_before_had_are_not_new() {
        let early = PageRole::AfterShortPage { full_step: 10 };
        for (role, earlier, items, expected) in [
            (PageRole::Next, &[][..], &[1, 2][..], &[1, 2][..]),
            (early, &[1, 2, 3], &[2, 3, 4], &[4]),
            (early, &[1, 2, 3], &[3], &[]),
            (early, &[1, 2, 3], &[1, 5, 6], &[1, 5, 6]),
            (PageRole::MayBeFirst, &[1, 2, 3], &[9, 1, 2], &[9]),
            (PageRole::MayBeFirst, &[1, 2, 3], &[1, 5, 6], &[1, 5, 6]),
            (PageRole::LastAgain { items: 2 }, &[], &[7, 8, 9], &[9]),
        ] {
            let is_new = new_items(&Chain { role, latest_items: earlier.into(), ..Chain::default() }, items);
            let new: Vec<u64> = items.iter().zip(is_new).filter(|(_, is_new)| *is_new).map(|(item, _)| *item).collect();
            assert_eq!(new, expected, "{role:?} {items:?}");
        }
    }
}
