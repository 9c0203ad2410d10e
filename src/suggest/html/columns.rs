//! Lines up the texts, links and pictures of a list's items in columns.

use std::collections::{HashMap, HashSet};

use super::dom::{Dom, PRICE, SPOKEN, STRUCK, UNSHOWN, hash};
use super::marks::best_mark;
use super::price;
use crate::page::{NodeId, Tag};
use crate::suggest::words::pattern;

/// Only the start of a large item is looked at.
const VISITED_ELEMENTS: usize = 150;
/// A picture that loads late has its real URL in one of the first, and a placeholder in `src`.
const PICTURE_ATTRIBUTES: [&str; 5] = ["data-src", "data-original", "data-lazy-src", "data-lazy", "src"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Content {
    Text,
    Price,
    Link,
    Picture,
}

pub struct Column {
    pub content: Content,
    /// The attribute that has the value, unless that is the text.
    pub attribute: Option<&'static str>,
    /// For each item, the element and its value.
    pub cells: Vec<Option<(NodeId, String)>>,
    /// The columns of elements that repeat inside an item, such as its tags, have the same family.
    pub family: u64,
}

impl Column {
    pub fn filled(&self) -> impl Iterator<Item = &(NodeId, String)> {
        self.cells.iter().flatten()
    }

    /// The element in the first item that has one.
    pub fn element(&self) -> NodeId {
        self.filled().next().expect("a column begins with a cell").0
    }

    /// The share of the items that have a value.
    pub fn coverage(&self) -> f32 {
        self.filled().count() as f32 / self.cells.len() as f32
    }

    /// The share of the values that differ from each other.
    pub fn variety(&self) -> f32 {
        let distinct: HashSet<&String> = self.filled().map(|(_, value)| value).collect();
        if distinct.len() == 1 { 0.0 } else { distinct.len() as f32 / self.filled().count() as f32 }
    }

    pub fn is_linked(&self, dom: &Dom) -> bool {
        dom.lineage(self.element()).take(4).any(|outer| dom.tag(outer) == Tag::A)
    }

    pub fn mean_length(&self) -> f32 {
        self.filled().map(|(_, value)| value.chars().count()).sum::<usize>() as f32 / self.filled().count() as f32
    }
}

/// The columns of the items, in the order in which they were met.
pub fn columns(dom: &Dom, items: &[NodeId], all_items: &[NodeId]) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    let mut places = HashMap::new();
    for (row, &item) in items.iter().enumerate() {
        let mut add = |content, attribute, id, value, Place { path, family }| {
            let place = *places.entry((content, attribute, path)).or_insert(columns.len());
            if place == columns.len() {
                columns.push(Column { content, attribute, cells: vec![None; items.len()], family });
            }
            columns[place].cells[row].get_or_insert((id, value));
        };
        let price = price::of_item(dom, item);
        let mut waiting = vec![(item, Place::default())];
        waiting.splice(..0, continuation(dom, item, all_items).map(|id| (id, Place { path: 1, family: 1 })));
        for _ in 0..VISITED_ELEMENTS {
            let Some((id, place)) = waiting.pop() else { break };
            if Some(id) == price {
                add(Content::Price, None, id, dom.markup.text(id), Place::default());
                continue;
            }
            if let Some((content, attribute, value)) = attribute_value(dom, id) {
                add(content, Some(attribute), id, value, place);
            }
            let is_prose = id != item && is_prose(dom, id);
            let holds_price = price.is_some_and(|price| dom.holds(id, price));
            if (is_prose || has_own_text(dom, id)) && !(holds_price && dom.is_in(id, PRICE)) {
                add(Content::Text, None, id, own_text(dom, id, is_prose), place);
            }
            if !is_prose {
                waiting.extend(children(dom, id, place).into_iter().rev());
            }
        }
    }
    columns
}

/// Where an element is in its item. Unlike the path, the family ignores which of several like siblings it is in.
#[derive(Clone, Copy, Default)]
struct Place {
    path: u64,
    family: u64,
}

/// The sibling that holds the rest of the item, as a `<dd>` or a second table row does.
pub fn continuation(dom: &Dom, item: NodeId, all_items: &[NodeId]) -> Option<NodeId> {
    let next = dom.next_element(item).filter(|next| all_items.binary_search(next).is_err())?;
    let is_other_row = dom.tag(next) == Tag::Row && dom.children(next).count() != dom.children(item).count();
    (dom.tree.is_named(next, "dd") || is_other_row).then_some(next)
}

fn children(dom: &Dom, parent: NodeId, place: Place) -> Vec<(NodeId, Place)> {
    let mut seen: HashMap<u64, u64> = HashMap::new();
    let shown = dom.children(parent).take(VISITED_ELEMENTS).filter(|&id| !dom.is_in(id, UNSHOWN | SPOKEN));
    let placed = shown.filter(|&id| dom.tag(id) != Tag::ForeignRoot).map(|id| {
        let best = best_mark(dom, id);
        let is_cell = dom.tag(id) == Tag::Cell;
        let step = hash(if best.is_telling() && !is_cell { &best.css } else { dom.tree.name(id) }, 0);
        let step = step ^ u64::from(dom.is_in(id, STRUCK));
        let index = *seen.entry(step).and_modify(|count| *count += 1).or_default();
        let mix = |outer: u64, index: u64| (outer.rotate_left(7) ^ step).wrapping_mul(2 * index + 31);
        (id, Place { path: mix(place.path, index), family: mix(place.family, if is_cell { index } else { 0 }) })
    });
    placed.collect()
}

fn attribute_value(dom: &Dom, id: NodeId) -> Option<(Content, &'static str, String)> {
    let (content, names): (_, &[&str]) = match dom.name(id).as_str() {
        "a" | "link" => (Content::Link, &["href"]),
        "img" => (Content::Picture, &PICTURE_ATTRIBUTES),
        "time" => (Content::Text, &["datetime"]),
        _ => return None,
    };
    let is_useless = pattern!("(?i)^ *($|#|javascript:|data:)");
    names
        .iter()
        .find_map(|&name| Some((content, name, dom.attribute(id, name).filter(|it| !is_useless.is_match(it))?.into())))
}

fn has_own_text(dom: &Dom, id: NodeId) -> bool {
    let is_control = matches!(dom.tag(id), Tag::Button) || dom.attribute(id, "datetime").is_some();
    !is_control && dom.tree.children(id).any(|child| dom.is_text(child))
}

/// Whether the element holds only paragraphs and the like, which belong in one field.
fn is_prose(dom: &Dom, id: NodeId) -> bool {
    let is_paragraph = |child: &NodeId| dom.tag(*child) == Tag::P && dom.attribute(*child, "class").is_none();
    let is_part = |child: NodeId| {
        is_paragraph(&child) || ["ul", "ol", "blockquote", "pre", "br", "figure"].contains(&dom.name(child).as_str())
    };
    let is_named = || pattern!("content|body|message|desc|excerpt|summary|text|cooked").is_match(&dom.hints(id));
    dom.children(id).any(|child| is_paragraph(&child)) && dom.children(id).all(is_part) && is_named()
}

/// The text that is not in a child with a column of its own. It shows whether the element itself varies.
fn own_text(dom: &Dom, id: NodeId, is_prose: bool) -> String {
    let is_own = |&child: &NodeId| {
        let is_styling = || dom.tag(child) == Tag::Formatting && dom.attribute(child, "class").is_none();
        dom.is_text(child) || (dom.tree.node(child).is_element() && (is_prose || is_styling()))
    };
    let parts = dom.tree.children(id).filter(is_own).take(20);
    let texts = parts.flat_map(|part| (part..dom.tree.end(part)).take(20)).filter(|&id| dom.is_text(id));
    let words = texts.flat_map(|id| Vec::from_iter(dom.tree.content(id).split_whitespace().take(40).map(String::from)));
    Vec::from_iter(words.take(60)).join(" ")
}
