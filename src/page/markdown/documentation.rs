//! Finds the main content of a documentation page.
//!
//! Readability is made for prose. In a manual it drops what matters: lists of links, short sections, notes, and any
//! section whose id contains a word such as "header" or "comment". But manuals mark their content with `<main>` or
//! `<article>`, so that element is used instead, without the navigation inside it.

use crate::page::tag::Tag;
use crate::page::tree::{NodeId, ROOT, Tree};

/// Words in a class name that mark something other than the content.
#[rustfmt::skip]
const CLUTTER_WORDS: [&str; 20] = [
    "ad", "ads", "advert", "advertisement", "breadcrumb", "breadcrumbs", "comments", "cookie", "feedback", "footer",
    "newsletter", "pager", "pagination", "promo", "related", "share", "sidebar", "social", "sponsor", "toc",
];
/// Words in the class or role of an `<aside>` that belongs to the text.
const NOTE_WORDS: [&str; 8] = ["admonition", "callout", "caution", "footnote", "note", "tip", "topic", "warning"];
/// How many links in headings are checked for being a permalink.
const MAX_HEADING_LINKS: usize = 50;

/// The element that a page marks as its content: `<main>` or the only `<article>`, or else the whole page.
pub struct Landmark<'a> {
    tree: &'a Tree<'a>,
    id: NodeId,
    /// For each node, the number of elements before it. Sizes are measured in elements, because the number of text
    /// and comment nodes depends on the parser.
    elements_before: Vec<u32>,
}

impl<'a> Landmark<'a> {
    pub fn find(tree: &'a Tree<'a>) -> Self {
        let mut elements_before = vec![0];
        for id in ROOT..tree.end(ROOT) {
            elements_before.push(elements_before[id as usize] + u32::from(tree.node(id).is_element()));
        }
        let is_main = |&id: &NodeId| tree.is_named(id, "main") || has_word(tree, id, "role", &["main"]);
        let id = tree.elements(tree.descendants(ROOT)).find(is_main).unwrap_or(ROOT);
        let mut landmark = Self { tree, id, elements_before };
        let mut articles = tree.elements(tree.descendants(id)).filter(|&id| tree.is_named(id, "article"));
        if let Some(first) = articles.next()
            && articles.all(|other| other < tree.end(first))
            && (id == ROOT || 3 * landmark.size(first) >= landmark.size(id))
        {
            landmark.id = first;
        }
        landmark
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    fn size(&self, id: NodeId) -> u32 {
        self.elements_before[self.tree.end(id) as usize] - self.elements_before[id as usize]
    }

    /// Whether the content has a block of code or a heading with a permalink, and the page is not a dated article.
    pub fn is_documentation(&self) -> bool {
        let tree = self.tree;
        let with_tag = |wanted| tree.elements_where(tree.descendants(self.id), move |tag| tag == wanted);
        let heading_links = with_tag(Tag::A).filter(|&id| tree.node(tree.parent(id)).tag == Tag::Heading);
        let is_dated = |id| {
            let has = |attribute, value| tree.attribute(id, attribute).is_some_and(|found| found == value);
            has("property", "article:published_time") || has("itemprop", "datePublished")
        };
        self.id != ROOT
            && (with_tag(Tag::Pre).next().is_some()
                || heading_links.take(MAX_HEADING_LINKS).any(|id| is_permalink(tree, id)))
            && !tree.elements(tree.descendants(ROOT)).any(is_dated)
    }

    /// Whether an element inside the landmark is something other than the content.
    pub fn is_clutter(&self, id: NodeId) -> bool {
        let tree = self.tree;
        let tag = self.tree.node(id).tag;
        let has = |attribute, words: &[&str]| has_word(tree, id, attribute, words);
        // A wrapper around most of the content may be a form, or have a class such as `with-sidebar`.
        let is_small = 2 * self.size(id) < self.size(self.id);
        is_navigation(tree, id)
            || (tree.is_named(id, "aside") && !has("class", &NOTE_WORDS) && !has("role", &NOTE_WORDS))
            || (is_small && tag == Tag::Form)
            || (is_small && matches!(tag, Tag::Div | Tag::Block | Tag::List) && has("class", &CLUTTER_WORDS))
            // A manual may have a section that is about comments.
            || (tag == Tag::Div && has("id", &["comments"]) && !has("class", &["section"]))
    }
}

/// Whether the element is marked as navigation or as a footer. Readability keeps these on pages with little text.
pub fn is_navigation(tree: &Tree, id: NodeId) -> bool {
    tree.is_named(id, "nav")
        || tree.is_named(id, "footer")
        || has_word(tree, id, "role", &["navigation", "contentinfo", "search"])
}

/// Whether a link inside a heading points to itself, to that heading or to the heading's section.
fn is_permalink(tree: &Tree, link: NodeId) -> bool {
    let heading = tree.parent(link);
    let href = tree.attribute(link, "href").unwrap_or_default();
    let is_target = |id| tree.attribute(id, "id").is_some_and(|name| href.strip_prefix('#') == Some(&name));
    [link, heading, tree.parent(heading)].into_iter().any(is_target)
}

fn has_word(tree: &Tree, id: NodeId, attribute: &str, words: &[&str]) -> bool {
    let value = tree.attribute(id, attribute).unwrap_or_default();
    value.split([' ', '-', '_']).any(|word| words.iter().any(|wanted| word.eq_ignore_ascii_case(wanted)))
}
