//! Recognises the page of one article, and finds its fields.

use std::collections::BTreeMap;

use serde_json::Value;

use super::columns::Column;
use super::dom::{Dom, HIDDEN, MENU, RELATED};
use super::headline::Headline;
use super::linked_data::things;
use super::lists::List;
use super::locate;
use crate::page::{NodeId, ROOT};
use crate::suggest::draft::Draft;
use crate::suggest::words::pattern;

/// An article has at least this many characters in its paragraphs, or a quarter of that if it says that it is one.
const MIN_CHARS: usize = 500;
/// Finding the main content of a larger page for `--markdown` is slow.
const MAX_MARKDOWN_NODES: usize = 40_000;

/// The draft's score is 2 if the article outweighs the page's best list, and else 1.
pub fn draft(dom: &Dom, data: &Value, headline: &Headline, list: Option<&List>) -> Option<Draft> {
    let mut articles = things(data, &|kind| pattern!(r"\b(article|blog posting|report|recipe)\b").is_match(kind));
    let thing = articles.pop().filter(|_| articles.len() < 2);
    let is_declared = thing.is_some() || dom.meta("article:published_time").is_some();
    let (body, chars) = prose(dom).unwrap_or((ROOT, 0));
    if chars < if is_declared { MIN_CHARS / 4 } else { MIN_CHARS } && thing.is_none() {
        return None;
    }
    // Posts and reviews each have an author, a date or a link, which the sections of an article do not.
    let is_detail =
        |column: &Column| column.coverage() > 0.8 && (column.attribute.is_some() || column.mean_length() < 40.0);
    let outweighs = |list: &List| {
        let is_an_item =
            list.item_of(dom, body).is_some_and(|item| headline.element.is_none_or(|id| !dom.holds(item, id)));
        let is_comments = dom.hints_around(list.items[0], 3).contains("comment");
        let is_in_article = dom.holds(body, list.items[0]) || (is_an_item && !list.columns.iter().any(is_detail));
        // A list that follows an article usually points to further reading.
        let comes_first = body < list.items[0] && !list.has_prices();
        let weight = if comes_first || is_in_article { 4 } else { 1 };
        let weight = if is_declared { 6 } else { weight };
        (is_comments && !is_an_item)
            || (chars * weight > list.chars(dom) && (!is_an_item || is_in_article || is_declared))
    };
    let mut draft = Draft { score: if list.is_none_or(outweighs) { 2.0 } else { 1.0 }, ..Draft::default() };
    let stated = |paths: &[&str], key: &str| {
        thing.as_ref().and_then(|thing| thing.field(paths)).or_else(|| dom.meta(key)).map(|(selector, _)| selector)
    };
    let shown = |css: &str, attribute| {
        let is_short = |id: &NodeId| !dom.is_in(*id, RELATED) && (1..60).contains(&dom.chars(*id));
        locate::on_page(dom, dom.select(css, attribute, ROOT, 10).into_iter().find(is_short)?, attribute)
    };
    draft.select("title", stated(&[".headline", ".name"], "").or_else(|| headline.selector(dom)));
    let author = stated(&[".author..name", ".author"], "author");
    draft.select("author", author.or_else(|| shown("[rel=author], [itemprop=author], .author, .byline", None)));
    let date = stated(&[".datePublished"], "article:published_time");
    draft.select("date", date.or_else(|| shown("time", Some("datetime"))));
    if dom.tree.descendants(ROOT).len() <= MAX_MARKDOWN_NODES {
        draft.add("markdown", "");
    } else {
        draft.select("text", locate::on_page(dom, body, None));
    }
    Some(draft)
}

/// The element with the most text of its own and in its paragraphs, and the length of that text in all elements like it.
fn prose(dom: &Dom) -> Option<(NodeId, usize)> {
    let mut lengths = BTreeMap::new();
    let loose_texts = dom.tree.descendants(ROOT).filter(|&id| dom.is_text(id) && dom.chars(id) > 80);
    let loose_texts = loose_texts.filter(|&id| !dom.tree.is_named(dom.tree.parent(id), "p"));
    for id in dom.named("p").iter().copied().chain(loose_texts).filter(|&id| !dom.is_in(id, MENU | HIDDEN)) {
        let linked: usize = dom.named_in("a", id).iter().take(50).map(|&link| dom.chars(link)).sum();
        if dom.chars(id) > 40 && linked * 2 < dom.chars(id) {
            // Some sites wrap each paragraph.
            let holder = dom.tree.ancestors(id).take(4).find(|&outer| dom.chars(outer) > dom.chars(id));
            *lengths.entry(holder.unwrap_or(dom.tree.parent(id))).or_insert(0) += dom.chars(id);
        }
    }
    let (&body, _) = lengths.iter().max_by_key(|(_, length)| **length)?;
    let is_alike = |id| dom.path(id) == dom.path(body) && dom.attribute(id, "class") == dom.attribute(body, "class");
    Some((body, lengths.iter().filter(|(id, _)| is_alike(**id)).map(|(_, length)| length).sum()))
}
