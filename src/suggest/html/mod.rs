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
use crate::page::Markup;

/// JSON in a script needs this much, because most of it only configures the page.
const MIN_EMBEDDED_SCORE: f32 = 15.0;
const MAX_LISTS: usize = 5;

/// The drafts for a page, the best first. `data` is its JSON-LD.
pub fn drafts(markup: &Markup, page: &Page, data: &Value, examples: &[Example]) -> Vec<Draft> {
    let dom = &Dom::new(markup);
    let all_lists = lists::lists(dom);
    let mut lists = distinct(dom, &all_lists);
    lists.sort_by_cached_key(|list| !list.is_prominent(dom));
    let main_list = lists.first().copied();
    let headline = Headline::of(dom);
    let product = product::draft(dom, data, &headline, &all_lists);
    let article = article::draft(dom, data, &headline, main_list);
    let next = |list| next_page::selector(dom, &page.final_url, list);
    let list_next = next(main_list);

    // A product's page has lists too, of reviews or other products, so a doubtful product yields only to a long one.
    let is_listing = main_list.is_some_and(|list| list.score > 40.0 && (list.has_prices() || list_next.is_some()));
    let is_catalogue = is_listing && list_next.is_some() && main_list.is_some_and(List::has_prices);
    let needed = if is_catalogue {
        3.0
    } else if is_listing {
        2.0
    } else {
        1.0
    };
    let is_product =
        product.as_ref().is_some_and(|it| it.score >= needed && (it.has_field("price") || it.score == 3.0));
    let is_article = article.as_ref().is_some_and(|it| it.score > 1.0) && !(is_listing && list_next.is_some());
    let with_pages = |mut draft: Draft, list: Option<&List>| {
        let found = if list.is_some() { list_next.clone() } else { next(None) };
        if let Some(selector) = found {
            draft.add("next", selector);
            let is_first_page = link_words::page_number(&page.final_url).is_none_or(|(number, _)| number <= 1);
            let total = list
                .filter(|_| is_first_page && !link_words::has_offset(&page.final_url))
                .and_then(|list| total::selector(dom, list));
            total.into_iter().for_each(|total| draft.add("total", total));
        }
        draft
    };
    let mut embedded = embedded::drafts(dom, data, examples);
    embedded.sort_by(|one, other| other.score.total_cmp(&one.score));
    if !examples.is_empty() {
        let shown = like::draft(dom, &all_lists, examples, is_product || is_article);
        let shown = shown.map(|(draft, list)| if list.is_some() { with_pages(draft, list) } else { draft });
        return shown.into_iter().chain(embedded).collect();
    }

    embedded.retain(|draft| draft.score >= MIN_EMBEDDED_SCORE);
    let has_data = is_product || is_article || list_next.is_some() || main_list.is_some_and(|it| it.is_prominent(dom));
    let mut of_lists = Vec::new();
    for &list in lists.iter().filter(|_| has_data) {
        // Only the first list that works gets its fields. The others are just named.
        let is_first = of_lists.is_empty() && !is_product && !is_article;
        of_lists.extend(if is_first {
            fields::draft(dom, list).map(|it| with_pages(it, Some(list)))
        } else {
            fields::outline(dom, list)
        });
    }
    // What the page shows is preferred, unless that is next to nothing.
    let is_shown = main_list
        .is_some_and(|list| list.score > 20.0 || embedded.first().is_none_or(|it| it.score < list.score * 3.0));
    let embedded = embedded.into_iter().take(2).map(|draft| with_pages(draft, None));
    of_lists.splice(if is_shown { of_lists.len()..of_lists.len() } else { 0..0 }, embedded);
    let article = article.map(|draft| with_pages(draft, None));
    let (first, last) = match (is_product, is_article) {
        (true, _) => ([product, None], [None, None]),
        (_, true) => ([article, None], [None, None]),
        _ => ([None, None], [product, article]),
    };
    first.into_iter().flatten().chain(of_lists).chain(last.into_iter().flatten()).collect()
}

/// The best lists, without those that are only another view of a better one.
fn distinct<'a>(dom: &Dom, lists: &'a [List]) -> Vec<&'a List> {
    let mut distinct: Vec<&List> = Vec::new();
    for list in lists.iter().filter(|list| list.score >= MIN_SCORE) {
        if distinct.len() < MAX_LISTS && distinct.iter().all(|better| !better.overlaps(dom, list)) {
            distinct.push(list);
        }
    }
    distinct
}
