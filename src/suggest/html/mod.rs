//! Decides what the data of an HTML page or a feed is: one product, one article, a list, or JSON that it carries.

mod article;
mod columns;
mod dom;
mod embedded;
mod fields;
mod headline;
mod like;
mod link_words;
mod linked_data;
mod lists;
mod locate;
mod marks;
mod names;
mod next_page;
mod pager;
mod price;
mod product;
mod total;

use serde_json::Value;

use self::dom::Dom;
use self::headline::Headline;
use self::lists::{List, MIN_SCORE};
use super::draft::Draft;
use super::example::Example;
use super::page::Page;
use super::words::points;
use crate::page::Markup;

/// JSON in a script needs this much, because most of it only configures the page.
const MIN_EMBEDDED_SCORE: f32 = 15.0;
const MAX_LISTS: usize = 5;

/// A list with this score is long or rich enough to be what the page is for.
const LISTING_SCORE: f32 = 40.0;

/// The drafts for a page, the best first. `data` is its JSON-LD.
pub fn drafts(markup: &Markup, page: &Page, data: &Value, examples: &[Example]) -> Vec<Draft> {
    let dom = &Dom::new(markup);
    let all_lists = lists::lists(dom);
    let lists = distinct(dom, &all_lists);
    let main_list = lists.first().copied();
    let next = next_page::selector(dom, &page.final_url, main_list);
    let (one_thing, last_resort) = one_thing(dom, page, data, &all_lists, main_list, next.is_some());
    let with_pages = |mut draft: Draft, list: Option<&List>| {
        next.iter().for_each(|selector| draft.add("next", selector));
        let total = list.and_then(|list| total::element(dom, &page.final_url, list));
        draft.is_partial |= total.is_some();
        let total = total.filter(|_| next.is_some()).and_then(|id| locate::on_page(dom, id, None));
        total.into_iter().filter(|css| !css.contains(":nth")).for_each(|selector| draft.add("total", selector));
        draft
    };
    let mut in_json = embedded::drafts(dom, page, data, examples);
    in_json.extend(embedded::captured(dom, page, examples));
    in_json.sort_by(|one, other| other.score.total_cmp(&one.score));
    if !examples.is_empty() {
        let shown = like::draft(dom, &all_lists, examples, one_thing.is_some());
        let shown = shown.map(|(draft, list)| if list.is_some() { with_pages(draft, list) } else { draft });
        return shown.into_iter().chain(in_json).collect();
    }

    let has_data = one_thing.is_some() || next.is_some() || main_list.is_some_and(|list| list.is_prominent(dom));
    let mut drafts = Vec::from_iter(one_thing);
    let first_list = drafts.len();
    for &list in lists.iter().filter(|_| has_data) {
        // Only the draft that comes first gets its fields. The other lists are just named.
        let whole = || fields::draft(dom, list).map(|draft| with_pages(draft, Some(list)));
        drafts.extend(if drafts.is_empty() { whole() } else { fields::outline(dom, list) });
    }
    in_json.retain(|draft| draft.score >= MIN_EMBEDDED_SCORE);
    // A list that the page shows is preferred to JSON that it only carries, unless that list is next to nothing.
    let outweighs = |json: &Draft, shown: &Draft| {
        let is_slight = shown.score < LISTING_SCORE / 2.0 && json.score > shown.score * 3.0;
        is_slight || (json.has("capture") && json.score > shown.score)
    };
    for json in in_json.into_iter().take(2) {
        let place = (first_list..drafts.len()).find(|&place| outweighs(&json, &drafts[place]));
        drafts.insert(place.unwrap_or(drafts.len()), with_pages(json, None));
    }
    drafts.extend(last_resort);
    drafts
}

/// The draft for the product or article that the page is about, or else one that only counts if there is no list.
fn one_thing(
    dom: &Dom,
    page: &Page,
    data: &Value,
    lists: &[List],
    main_list: Option<&List>,
    has_next: bool,
) -> (Option<Draft>, Option<Draft>) {
    let headline = Headline::of(dom);
    // A product's page has lists too, of reviews or other products. The surer the listing, the surer it must be.
    let listing = main_list.filter(|list| list.score > LISTING_SCORE);
    let has_prices = listing.is_some_and(List::has_prices);
    let has_pages = listing.is_some() && has_next;
    let needed = 1.0 + points([(has_prices, 1.0), (has_pages, 1.0)]);
    let product = product::draft(dom, data, &headline, lists);
    if product.as_ref().is_some_and(|it| it.score >= if it.has_field("price") { needed } else { 3.0 }) {
        return (product, None);
    }
    let Some(mut article) = article::draft(dom, data, &headline, main_list) else { return (None, product) };
    next_page::selector(dom, &page.final_url, None).into_iter().for_each(|selector| article.add("next", selector));
    if article.score > 1.0 && !has_pages { (Some(article), None) } else { (None, product.or(Some(article))) }
}

/// The best lists, without those that are only another view of a better one.
fn distinct<'a>(dom: &Dom, lists: &'a [List]) -> Vec<&'a List> {
    let mut distinct: Vec<&List> = Vec::new();
    for list in lists.iter().filter(|list| list.score >= MIN_SCORE) {
        if distinct.len() < MAX_LISTS && distinct.iter().all(|better| !better.overlaps(dom, list)) {
            distinct.push(list);
        }
    }
    distinct.sort_by_cached_key(|list| !list.is_prominent(dom));
    distinct
}
