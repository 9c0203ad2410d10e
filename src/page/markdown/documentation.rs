//! Finds the main content of a documentation page.
//!
//! Readability is made for prose. In a manual it drops what matters: lists of links, short sections, notes, and any
//! section whose id contains a word such as "header" or "comment". But manuals mark their content with `<main>` or
//! `<article>`, so that element is used instead, without the navigation inside it.

use crate::page::html::Tag;
use crate::page::tree::{NodeId, ROOT, Tree};

/// Words in a class name that mark something other than the content.
#[rustfmt::skip]
const CLUTTER_WORDS: [&str; 20] = [
    "ad", "ads", "advert", "advertisement", "breadcrumb", "breadcrumbs", "comments", "cookie", "feedback", "footer",
    "newsletter", "pager", "pagination", "promo", "related", "share", "sidebar", "social", "sponsor", "toc",
];
/// Words in the class or role of an `<aside>` that belongs to the text.
const NOTE_WORDS: [&str; 8] = ["admonition", "callout", "caution", "footnote", "note", "tip", "topic", "warning"];

fn has_word(tree: &Tree, id: NodeId, attribute: &str, words: &[&str]) -> bool {
    let value = tree.attribute(id, attribute).unwrap_or_default();
    value.split([' ', '-', '_']).any(|word| words.iter().any(|wanted| word.eq_ignore_ascii_case(wanted)))
}

/// The element that the page marks as its content: `<main>`, or the only `<article>`.
pub fn main_landmark(tree: &Tree) -> Option<NodeId> {
    let is_main = |&id: &NodeId| tree.is_named(id, "main") || has_word(tree, id, "role", &["main"]);
    let main = tree.elements(tree.descendants(ROOT)).find(is_main);
    let mut articles = tree.elements(tree.descendants(main.unwrap_or(ROOT))).filter(|&id| tree.is_named(id, "article"));
    let Some(first) = articles.next() else { return main };
    let is_only_one = articles.all(|other| other < tree.end(first));
    let is_large = main.is_none_or(|main| 3 * tree.descendants(first).len() >= tree.descendants(main).len());
    if is_only_one && is_large { Some(first) } else { main }
}

/// Whether the content has a block of code or a heading with a permalink, and the page is not a dated article.
pub fn is_documentation(tree: &Tree, landmark: NodeId) -> bool {
    let is_dated = |id| {
        let has = |attribute, value| tree.attribute(id, attribute).is_some_and(|found| found == value);
        has("property", "article:published_time") || has("itemprop", "datePublished")
    };
    tree.elements(tree.descendants(landmark)).any(|id| tree.node(id).tag == Tag::Pre || is_heading_permalink(tree, id))
        && !tree.elements(tree.descendants(ROOT)).any(is_dated)
}

/// Whether this is a link inside a heading that points to itself, that heading or the heading's section.
fn is_heading_permalink(tree: &Tree, link: NodeId) -> bool {
    let heading = tree.parent(link);
    let Some(href) = tree.attribute(link, "href").filter(|_| tree.node(heading).tag == Tag::Heading) else {
        return false;
    };
    let is_target = |id| tree.attribute(id, "id").is_some_and(|name| href.strip_prefix('#') == Some(&name));
    [link, heading, tree.parent(heading)].into_iter().any(is_target)
}

/// Whether the element is marked as navigation or as a footer. Readability keeps these on pages with little text.
pub fn is_navigation(tree: &Tree, id: NodeId) -> bool {
    tree.is_named(id, "nav")
        || tree.is_named(id, "footer")
        || has_word(tree, id, "role", &["navigation", "contentinfo", "search"])
}

/// Whether an element inside `landmark` is something other than the content.
pub fn is_clutter(tree: &Tree, id: NodeId, landmark: NodeId) -> bool {
    let is_note = || has_word(tree, id, "class", &NOTE_WORDS) || has_word(tree, id, "role", &NOTE_WORDS);
    // A wrapper around most of the content may have a class such as `with-sidebar`.
    let is_small_block = matches!(tree.node(id).tag, Tag::Div | Tag::Block | Tag::List | Tag::Form)
        && 2 * tree.descendants(id).len() < tree.descendants(landmark).len();
    // In a manual, a section may be about comments.
    let is_comment_thread = has_word(tree, id, "id", &["comments"])
        && tree.node(id).tag == Tag::Div
        && !has_word(tree, id, "class", &["section"]);
    is_navigation(tree, id)
        || is_comment_thread
        || (tree.is_named(id, "aside") && !is_note())
        || (is_small_block && (tree.is_named(id, "form") || has_word(tree, id, "class", &CLUTTER_WORDS)))
}
