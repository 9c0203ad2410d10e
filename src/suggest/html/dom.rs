//! What is known of every node after one pass: how much text it has, and in what kind of region it is.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::page::{Markup, NodeId, ROOT, Tag, Tree};
use crate::suggest::words::{pattern, push_words};

/// A set of the kinds of region below. A node is in all the regions of its ancestors.
pub type Regions = u8;
/// Scripts, styles, the head, and the options of a `<select>`.
pub const UNSHOWN: Regions = 1;
pub const HIDDEN: Regions = 2;
/// Menus, headers, footers and sidebars.
pub const MENU: Regions = 4;
/// Recommendations and carousels.
pub const RELATED: Regions = 8;
pub const STRUCK: Regions = 16;
/// Text that is only for screen readers.
pub const SPOKEN: Regions = 32;
pub const PRICE: Regions = 64;

const HINT_ATTRIBUTES: [&str; 6] = ["class", "id", "role", "itemprop", "data-testid", "data-test"];
/// These classes say what the element has or is about, not what it is.
const ABOUT_PREFIXES: [&str; 6] = ["has-", "no-", "with-", "tag-", "product_cat-", "product_tag-"];

#[derive(Clone, Copy, Default)]
struct Facts {
    /// The number of visible characters before the node, without white space.
    offset: u32,
    regions: Regions,
    /// A hash of the names of the element and its ancestors.
    path: u64,
}

pub struct Dom<'a> {
    pub markup: &'a Markup<'a>,
    pub tree: &'a Tree<'a>,
    /// There is one more than there are nodes, for the end of the page.
    facts: Vec<Facts>,
    /// The elements outside templates, by their names in lower case.
    by_name: HashMap<String, Vec<NodeId>>,
}

pub fn hash(text: &str, seed: u64) -> u64 {
    xxh3_64_with_seed(text.as_bytes(), seed)
}

impl<'a> Dom<'a> {
    pub fn new(markup: &'a Markup<'a>) -> Self {
        let tree = markup.tree;
        let mut dom = Self { markup, tree, facts: vec![Facts::default()], by_name: HashMap::new() };
        let mut offset = 0;
        for id in tree.descendants(ROOT) {
            let node = tree.node(id);
            let mut facts = Facts { offset, ..dom.facts[tree.parent(id) as usize] };
            if node.is_element() {
                let is_unshown = node.tag.is_invisible() || matches!(node.tag, Tag::Head | Tag::Select | Tag::Textarea);
                facts.regions |= if is_unshown { UNSHOWN } else { 0 };
                facts.path = hash(tree.name(id), facts.path);
            } else if node.is_text() && facts.regions & UNSHOWN == 0 {
                offset += tree.content(id).chars().filter(|c| !c.is_whitespace()).count() as u32;
            }
            dom.facts.push(facts);
        }
        dom.facts.push(Facts { offset, ..Facts::default() });
        for id in tree.elements(tree.descendants(ROOT)) {
            dom.by_name.entry(dom.name(id)).or_default().push(id);
        }
        dom.find_regions();
        dom
    }

    fn find_regions(&mut self) {
        let mut of_hints: HashMap<String, Regions> = HashMap::new();
        for id in self.tree.descendants(ROOT) {
            let mut regions = self.facts[self.tree.parent(id) as usize].regions;
            if self.tree.node(id).is_element() {
                // Without their numbers, the hints of a list's items are the same.
                let mut hints = self.hints(id);
                hints.retain(|c| !c.is_ascii_digit());
                let hinted = *of_hints.entry(hints).or_insert_with_key(|hints| regions_of_hints(hints));
                regions |= self.own_regions(id, hinted);
            }
            self.facts[id as usize].regions |= regions;
        }
    }

    fn own_regions(&self, id: NodeId, hinted: Regions) -> Regions {
        let style = self.attribute(id, "style").unwrap_or_default();
        let is_hidden = self.attribute(id, "hidden").is_some() || pattern!("display: *none").is_match(&style);
        let name = self.name(id);
        let declared = match name.as_str() {
            _ if is_hidden => HIDDEN,
            "nav" | "header" | "footer" | "aside" => MENU,
            "del" | "s" | "strike" => STRUCK,
            _ if style.contains("line-through") => STRUCK,
            _ => 0,
        };
        let hinted = if self.chars(id) > 300 { hinted & !PRICE } else { hinted };
        if declared | hinted == 0 {
            return 0;
        }
        // A wrapper of the whole page is often named for its layout, as in `sidebar-left` or `fixed-header`.
        let is_wrapper = self.chars(id) * 2 > self.chars(ROOT) && !["ul", "li", "nav"].contains(&name.as_str());
        let holds = |name| !self.named_in(name, id).is_empty();
        match (holds("main"), holds("h1")) {
            (true, _) => 0,
            (_, true) => declared & if name == "header" || is_wrapper { 0 } else { MENU },
            _ if is_wrapper && self.chars(id) > 40 => declared,
            _ => declared | hinted,
        }
    }

    /// In lower case, except in XML.
    pub fn name(&self, id: NodeId) -> String {
        if self.tree.is_xml() { self.tree.name(id).into() } else { self.tree.name(id).to_ascii_lowercase() }
    }

    pub fn tag(&self, id: NodeId) -> Tag {
        self.tree.node(id).tag
    }

    pub fn attribute(&self, id: NodeId, name: &str) -> Option<Cow<'a, str>> {
        self.tree.attribute(id, name)
    }

    /// The words of the attributes that say what the element is for.
    pub fn hints(&self, id: NodeId) -> String {
        let is_about = |token: &str| ABOUT_PREFIXES.iter().any(|prefix| token.starts_with(prefix));
        let is_hint = |name: &str| HINT_ATTRIBUTES.iter().any(|known| name.eq_ignore_ascii_case(known));
        let mut words = String::new();
        for (_, value) in self.tree.attributes(id).filter(|(name, _)| is_hint(name)) {
            for token in value.split_ascii_whitespace().take(20).filter(|it| !is_about(it) && !it.contains(':')) {
                push_words(&mut words, &token[..token.floor_char_boundary(80)]);
            }
        }
        words
    }

    /// The hints of the element, and those of its nearest `levels` ancestors.
    pub fn hints_around(&self, id: NodeId, levels: usize) -> String {
        self.lineage(id).take(levels + 1).map(|id| self.hints(id)).collect()
    }

    /// The node and its ancestors inside `<body>`.
    pub fn lineage(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let is_inside = |id: &NodeId| *id != ROOT && !matches!(self.tag(*id), Tag::Body | Tag::Html);
        std::iter::once(id).chain(self.tree.ancestors(id)).take_while(is_inside)
    }

    pub fn is_in(&self, id: NodeId, regions: Regions) -> bool {
        self.regions(id) & regions != 0
    }

    pub fn regions(&self, id: NodeId) -> Regions {
        self.facts[id as usize].regions
    }

    pub fn path(&self, id: NodeId) -> u64 {
        self.facts[id as usize].path
    }

    /// Where the node's text is among the page's visible characters.
    pub fn span(&self, id: NodeId) -> Range<u32> {
        self.facts[id as usize].offset..self.facts[self.tree.end(id) as usize].offset
    }

    pub fn chars(&self, id: NodeId) -> usize {
        self.span(id).len()
    }

    /// The text of a small element, or else nothing. This keeps a look at many nested elements linear.
    pub fn short_text(&self, id: NodeId, limit: usize) -> String {
        let is_small = self.chars(id) <= limit && self.tree.descendants(id).len() <= 100;
        if is_small { self.markup.text(id) } else { String::new() }
    }

    /// Whether it is a text node with visible characters.
    pub fn is_text(&self, id: NodeId) -> bool {
        self.tree.node(id).is_text() && self.chars(id) > 0
    }

    /// Whether `inner` is `outer` or inside it.
    pub fn holds(&self, outer: NodeId, inner: NodeId) -> bool {
        (outer..self.tree.end(outer)).contains(&inner)
    }

    pub fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.tree.children(id).filter(|&child| self.tree.node(child).is_element())
    }

    pub fn next_element(&self, id: NodeId) -> Option<NodeId> {
        self.tree.next_siblings(id).find(|&sibling| self.tree.node(sibling).is_element())
    }

    /// The table that a row is in, and that table's first row.
    pub fn table_of(&self, row: NodeId) -> Option<(NodeId, NodeId)> {
        let table = self.tree.ancestors(row).take(2).find(|&id| self.tag(id) == Tag::Table)?;
        Some((table, *self.named_in("tr", table).first()?))
    }

    pub fn elements(&self, scope: NodeId) -> impl Iterator<Item = NodeId> {
        self.tree.elements(self.tree.descendants(scope))
    }

    pub fn named(&self, name: &str) -> &[NodeId] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn named_in(&self, name: &str, scope: NodeId) -> &[NodeId] {
        let all = self.named(name);
        &all[all.partition_point(|&id| id <= scope)..all.partition_point(|&id| id < self.tree.end(scope))]
    }

    /// The selector for a `<meta>` tag's content, and that content.
    pub fn meta(&self, key: &str) -> Option<(String, String)> {
        self.named("meta").iter().find_map(|&id| {
            let attribute =
                ["property", "name"].into_iter().find(|name| self.attribute(id, name).as_deref() == Some(key))?;
            let content = self.attribute(id, "content").filter(|content| !content.trim().is_empty())?;
            Some((format!("meta[{attribute}=\"{key}\"]@content"), content.trim().into()))
        })
    }
}

fn regions_of_hints(hints: &str) -> Regions {
    let kinds = [
        (HIDDEN, pattern!(r"\b(modal|popup|tooltip|dialog|template)\b|^(hidden|hide) $")),
        (
            MENU,
            pattern!(
                r"\b([a-z]*(menu|footer|sidebar)|(top|main|sub|side|left)?nav(bar|igation|i|box)?|header|masthead|breadcrumbs?|",
                r"dropdown|contentinfo|complementary|cookies?|facets?|filters?|mini ?cart|pagination|pager|tagcloud|toolbar)\b"
            ),
        ),
        (
            RELATED,
            pattern!(
                r"\b(related|similar|recommend[a-z]*|(up|cross) ?sells?|also|recently|carousel|slider|swiper|slick|owl|",
                r"bestsellers?|accessories|trending|sponsored)\b"
            ),
        ),
        (STRUCK, pattern!(r"\b(strike[a-z]*|line through|crossed|barre|tachado)\b")),
        (SPOKEN, pattern!(r"\b(sr only|screen reader|visually ?hidden)\b")),
        (
            PRICE,
            pattern!(
                r"pric(e|ing)|preis|\bprix|precio|prezz[oi]|\bpreco|prijs|\bpris\b|\bcena|fiyat|harga|\b(cost|money|amount)\b"
            ),
        ),
    ];
    kinds.iter().filter(|(_, pattern)| pattern.is_match(hints)).fold(0, |all, (region, _)| all | region)
}
