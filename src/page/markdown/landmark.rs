//! Finds the element that a page marks as its content, and decides whether to keep all of it.
//!
//! Readability is made for articles. Elsewhere it drops what matters: lists of links, short sections, notes, and any
//! section whose id contains a word such as "header" or "comment". So a page that marks its content with `<main>` gets
//! all of that element, without the navigation inside it. News sites fill their `<main>` with teasers, though, so
//! articles are still left to Readability.

use super::attributes::{has_value, has_word};
use crate::page::budget::Budget;
use crate::page::render::exact_text;
use crate::page::tag::Tag;
use crate::page::tree::{NodeId, ROOT, Tree, Visit};

/// Words in a class name that mark something other than the content.
const CLUTTER_WORDS: [&str; 8] = ["ad", "ads", "advert", "advertisement", "comments", "newsletter", "promo", "sponsor"];
/// These do too, except on a section of text, which may be about related work or about sharing.
#[rustfmt::skip]
const LIKELY_CLUTTER_WORDS: [&str; 12] = [
    "breadcrumb", "breadcrumbs", "cookie", "feedback", "footer", "pager", "pagination", "related", "share", "sidebar",
    "social", "toc",
];
/// Words in the class or role of an `<aside>` that belongs to the text.
const NOTE_WORDS: [&str; 8] = ["admonition", "callout", "caution", "footnote", "note", "tip", "topic", "warning"];
/// How many links in headings are checked for being a permalink.
const MAX_HEADING_LINKS: usize = 50;

/// The element that a page marks as its content: `<main>` or the only `<article>`, or else the whole page.
pub struct Landmark<'a> {
    tree: &'a Tree<'a>,
    pub id: NodeId,
    /// It is a `<main>` element, or the article in one.
    is_in_main: bool,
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
        let mut landmark = Self { tree, id, is_in_main: id != ROOT && tree.is_named(id, "main"), elements_before };
        let mut articles = tree.elements(tree.descendants(id)).filter(|&id| tree.is_named(id, "article"));
        if let Some(first) = articles.next()
            && articles.all(|other| other < tree.end(first))
            && (id == ROOT || (3 * landmark.size(first) >= landmark.size(id) && !landmark.has_section_beside(first)))
        {
            landmark.id = first;
        }
        landmark
    }

    fn size(&self, id: NodeId) -> u32 {
        self.elements_before[self.tree.end(id) as usize] - self.elements_before[id as usize]
    }

    /// Whether the landmark is kept whole, instead of being searched by Readability.
    pub fn is_all_content(&self, steps: &Budget) -> bool {
        if self.id == ROOT {
            return false;
        }
        (self.looks_like_documentation() && !self.is_dated())
            || (self.is_in_main && (!self.is_article(steps) || self.is_in_sections()))
    }

    fn with_tag(&self, id: NodeId, wanted: Tag) -> impl Iterator<Item = NodeId> {
        self.tree.elements_where(self.tree.descendants(id), move |tag| tag == wanted)
    }

    /// It has a block of code, or a heading with a permalink.
    fn looks_like_documentation(&self) -> bool {
        let tree = self.tree;
        let heading_links = self.with_tag(self.id, Tag::A).filter(|&id| tree.node(tree.parent(id)).tag == Tag::Heading);
        self.with_tag(self.id, Tag::Pre).next().is_some()
            || heading_links.take(MAX_HEADING_LINKS).any(|id| is_permalink(tree, id))
    }

    fn is_dated(&self) -> bool {
        let tree = self.tree;
        let is_date = |id| {
            has_value(tree, id, "property", "article:published_time")
                || has_value(tree, id, "itemprop", "datePublished")
        };
        tree.elements(tree.descendants(ROOT)).any(is_date)
    }

    /// Whether the page's metadata calls it an article, or gives it a date of publication.
    fn is_article(&self, steps: &Budget) -> bool {
        let tree = self.tree;
        let is_article_type =
            |id| has_value(tree, id, "property", "og:type") && has_value(tree, id, "content", "article");
        let has_date = |id| {
            has_value(tree, id, "type", "application/ld+json")
                && exact_text(tree, id, steps).contains("\"datePublished\"")
        };
        self.is_dated()
            || self.with_tag(ROOT, Tag::Metadata).any(is_article_type)
            || self.with_tag(ROOT, Tag::Script).any(has_date)
    }

    /// Whether most of it is several sections of text side by side, of which Readability might keep only the longest.
    fn is_in_sections(&self) -> bool {
        let tree = self.tree;
        let mut rest = tree.descendants(self.id);
        let mut sections = Vec::new();
        while let Some(id) = tree.elements(rest.clone()).find(|&id| tree.is_named(id, "section")) {
            sections.extend((self.is_text_section(id) && !self.is_clutter(id)).then(|| self.size(id)));
            rest.start = tree.end(id);
        }
        sections.len() > 1 && 2 * sections.iter().sum::<u32>() > self.size(self.id)
    }

    /// Whether it is a section with a heading and more paragraphs than links, unlike a box of teasers.
    fn is_text_section(&self, id: NodeId) -> bool {
        let count = |tag| self.with_tag(id, tag).count();
        self.tree.is_named(id, "section") && count(Tag::Heading) > 0 && count(Tag::P) > count(Tag::A)
    }

    /// Whether the landmark has a subheading or a list of its own outside `article`.
    fn has_section_beside(&self, article: NodeId) -> bool {
        let mut walk = self.tree.walk(self.id);
        walk.next();
        while let Some(visit) = walk.next().filter(|_| self.is_in_main) {
            match visit {
                Visit::Enter(id) if id == article || self.is_clutter(id) => walk.skip_node(),
                Visit::Enter(id) if self.tree.node(id).tag == Tag::List || self.tree.is_named(id, "h2") => return true,
                _ => {}
            }
        }
        false
    }

    /// Whether an element inside the landmark is something other than the content.
    pub fn is_clutter(&self, id: NodeId) -> bool {
        let tree = self.tree;
        let tag = tree.node(id).tag;
        let has = |attribute, words: &[&str]| has_word(tree, id, attribute, words);
        // A wrapper around most of the content may be a form, or have a class such as `with-sidebar`.
        let is_small = 2 * self.size(id) < self.size(self.id);
        let has_class_of_clutter =
            || has("class", &CLUTTER_WORDS) || (has("class", &LIKELY_CLUTTER_WORDS) && !self.is_text_section(id));
        is_navigation(tree, id)
            || (tree.is_named(id, "aside") && !has("class", &NOTE_WORDS) && !has("role", &NOTE_WORDS))
            || (is_small && tag == Tag::Form)
            || (is_small && matches!(tag, Tag::Div | Tag::Block | Tag::List) && has_class_of_clutter())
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
