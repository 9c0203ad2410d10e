//! Finds the groups of similar elements in a page, and ranks them by how much they look like its data.

use std::collections::{HashMap, HashSet};

use super::columns::{Column, Content, columns, continuation};
use super::dom::{Dom, HIDDEN, MENU, RELATED, UNSHOWN, hash};
use super::locate;
use super::marks::{NAMING_ATTRIBUTES, best_mark};
use crate::page::{NodeId, ROOT, Tag};
use crate::suggest::words::factors;

/// A few short texts in the main part of a page score about this much.
pub const MIN_SCORE: f32 = 1.0;
/// This many of the largest groups are looked into, each by this many of its items.
const STUDIED_GROUPS: usize = 60;
const SAMPLED_ITEMS: usize = 16;
/// An item's worth is that of its best columns.
const COUNTED_COLUMNS: usize = 6;

pub struct List {
    /// In page order. None is inside another.
    pub items: Vec<NodeId>,
    /// Some of the items, whose cells the columns have.
    pub sample: Vec<NodeId>,
    pub columns: Vec<Column>,
    pub score: f32,
}

/// The page's lists, the best first.
pub fn lists(dom: &Dom) -> Vec<List> {
    let mut groups = groups(dom);
    let size = |items: &[NodeId]| {
        let worth = |&id: &NodeId| ((dom.chars(id).min(300) + 20 * dom.named_in("img", id).len().min(1)) as f32).sqrt();
        items.iter().take(200).map(worth).sum::<f32>() * region_weight(dom, items[0])
    };
    groups.sort_by_cached_key(|items| (std::cmp::Reverse((size(items) * 10.0) as u32), items[0], items.len()));
    groups.dedup();
    let mut lists = Vec::from_iter(groups.into_iter().take(STUDIED_GROUPS).map(|items| List::new(dom, items)));
    lists.retain(|list| list.score > 0.0);
    lists.sort_by(|one, other| other.score.total_cmp(&one.score));
    lists
}

/// Elements are grouped if they are at the same depth under the same tags, and share a class or their parents' class.
/// So the cards of a grid are one group even if each row has its own wrapper.
fn groups(dom: &Dom) -> Vec<Vec<NodeId>> {
    let mut groups: HashMap<u64, Vec<NodeId>> = HashMap::new();
    for id in dom.elements(ROOT).filter(|&id| !dom.is_in(id, UNSHOWN)) {
        if dom.chars(id) == 0 && dom.named_in("img", id).is_empty() {
            continue;
        }
        let place = dom.path(id) ^ u64::from(dom.regions(id) & (MENU | RELATED | HIDDEN));
        let parent = dom.tree.parent(id);
        let classes = dom.attribute(id, "class").unwrap_or_default();
        let names = NAMING_ATTRIBUTES.iter().filter_map(|name| dom.attribute(id, name)).map(|name| hash(&name, place));
        let parent_class = dom.attribute(parent, "class").map(|class| hash(&class, !place));
        let siblings = hash("", place ^ (u64::from(parent) << 8));
        let by_class = classes.split_ascii_whitespace().take(8).map(|class| hash(class, place));
        for key in by_class.chain(names).chain(parent_class).chain([siblings]) {
            let group = groups.entry(key).or_default();
            group.extend((group.last() != Some(&id)).then_some(id));
        }
    }
    let mut groups = Vec::from_iter(groups.into_values().filter(|items| items.len() > 1));
    for items in groups.iter_mut().filter(|items| locate::is_doubled(dom, items)) {
        items.truncate(items.len() / 2);
    }
    groups
}

fn region_weight(dom: &Dom, id: NodeId) -> f32 {
    factors([(dom.is_in(id, MENU), 0.15), (dom.is_in(id, RELATED), 0.3), (dom.is_in(id, HIDDEN), 0.3)])
}

impl List {
    pub fn new(dom: &Dom, items: Vec<NodeId>) -> Self {
        // The stride is odd, so that the sample has both kinds of rows that alternate.
        let stride = if items.len() > SAMPLED_ITEMS * 3 { (items.len() / SAMPLED_ITEMS) | 1 } else { 1 };
        let sample = Vec::from_iter(items.iter().copied().step_by(stride).take(SAMPLED_ITEMS * 3 / 2));
        let columns = columns(dom, &sample, &items);
        let mut list = Self { items, sample, columns, score: 0.0 };
        list.score = list.rate(dom);
        list
    }

    /// The number of items, with less for each further one, times the worth of the columns that most of them have.
    fn rate(&self, dom: &Dom) -> f32 {
        let mut by_family: HashMap<(Content, u64), f32> = HashMap::new();
        for column in &self.columns {
            let worth = match column.content {
                Content::Text => column.mean_length().sqrt().min(8.0) * column.variety().sqrt(),
                Content::Price => 8.0,
                Content::Link | Content::Picture => 3.0 * column.variety(),
            };
            let best = by_family.entry((column.content, column.family)).or_default();
            // Even a label that never varies makes an item worth more than one of its parts.
            *best = best.max(worth.max(0.3) * column.coverage().powi(2));
        }
        let mut worths = Vec::from_iter(by_family.values().copied());
        worths.sort_by(|one, other| other.total_cmp(one));
        let worth: f32 = worths.iter().take(COUNTED_COLUMNS).sum();

        let common = Vec::from_iter(self.columns.iter().filter(|it| it.coverage() > 0.6 && it.variety() > 0.0));
        let families = |wanted: &[Content]| {
            HashSet::<u64>::from_iter(common.iter().filter(|it| wanted.contains(&it.content)).map(|it| it.family)).len()
        };
        let values = families(&[Content::Text, Content::Price, Content::Picture]);
        let has_link = families(&[Content::Link]) > 0;
        let first = self.items[0];
        let texts = || common.iter().filter(|it| matches!(it.content, Content::Text | Content::Price));
        let is_short_link = has_link && values <= 1 && texts().all(|it| it.mean_length() < 25.0);
        let is_menu = dom.is_in(first, MENU) && !self.has_prices() && texts().all(|it| it.is_linked(dom));
        let is_prose = matches!(dom.tag(first), Tag::P | Tag::Pre | Tag::Heading) && values <= 1 && !has_link;
        let is_part =
            matches!(dom.tag(first), Tag::Cell | Tag::Formatting | Tag::Inline | Tag::P | Tag::List | Tag::Heading);
        // An item that is mostly a list itself is a section or a row of the real items.
        let repeats =
            self.columns.iter().filter(|it| it.coverage() > 0.6).count() as f32 / by_family.len().max(1) as f32;
        let weight = factors([
            (values <= 1, 0.5),
            (is_short_link, 0.5),
            (is_menu || self.is_form(dom), 0.0),
            (self.items.len() == 2, if values > 1 { 0.5 } else { 0.0 }),
            (is_prose && (dom.attribute(first, "class").is_none() || dom.chars(first) > 80), 0.0),
            (is_part, 0.4),
            (self.is_labelled_values(dom), 0.1),
            (repeats > 2.0, 0.5),
            // Of an item and its wrapper, the one with the better name wins.
            (true, 1.0 - best_mark(dom, first).cost as f32 / 200.0),
        ]);
        let count = self.items.len() as f32;
        count.min(60.0).powf(0.7) * count.powf(0.1) * worth * weight * region_weight(dom, first)
    }

    /// Whether the items are a form's labels and controls. Those of a shop or an admin page have links or prices too.
    fn is_form(&self, dom: &Dom) -> bool {
        let has = |item, name| dom.tree.is_named(item, name) || !dom.named_in(name, item).is_empty();
        let is_control = |&&item: &&NodeId| ["label", "legend", "input", "select"].iter().any(|name| has(item, name));
        self.sample.iter().filter(is_control).count() * 2 > self.sample.len()
            && !(self.has_links() || self.has_prices() || self.items.len() > 15)
    }

    /// Whether the list is good enough to be the page's data, or else makes up much of its main text.
    pub fn is_prominent(&self, dom: &Dom) -> bool {
        let texts = dom.tree.descendants(ROOT).filter(|&id| dom.is_text(id) && !dom.is_in(id, MENU | HIDDEN));
        let is_much = || self.chars(dom) * 3 > texts.map(|id| dom.chars(id)).sum();
        self.score > 30.0 || (!dom.is_in(self.items[0], MENU | HIDDEN) && (self.has_prices() || is_much()))
    }

    /// Whether the items are the facts about one thing, each with its label.
    pub fn is_labelled_values(&self, dom: &Dom) -> bool {
        let is_fact = |&item: &NodeId| {
            let parts = Vec::from_iter(dom.children(item).take(3));
            let is_label = |id| dom.tree.is_named(id, "th") || dom.short_text(id, 40).ends_with(':');
            (1..=2).contains(&parts.len()) && dom.span(parts[0]).start == dom.span(item).start && is_label(parts[0])
        };
        self.sample.iter().filter(|item| is_fact(item)).count() * 3 > self.sample.len() * 2
    }

    /// The item that holds the node.
    pub fn item_of(&self, dom: &Dom, id: NodeId) -> Option<NodeId> {
        let item = *self.items[..self.items.partition_point(|&item| item <= id)].last()?;
        let is_continued = || continuation(dom, item, &self.items).is_some_and(|rest| dom.holds(rest, id));
        (dom.holds(item, id) || is_continued()).then_some(item)
    }

    pub fn chars(&self, dom: &Dom) -> usize {
        let parts = self.items.iter().flat_map(|&item| [Some(item), continuation(dom, item, &self.items)]);
        parts.flatten().map(|id| dom.chars(id)).sum()
    }

    pub fn has_prices(&self) -> bool {
        self.columns.iter().any(|column| column.content == Content::Price && column.coverage() > 0.5)
    }

    pub fn has_links(&self) -> bool {
        self.columns.iter().any(|it| it.content == Content::Link && it.coverage() > 0.5 && it.variety() > 0.5)
    }

    /// Whether one list is made of parts of the other's items.
    pub fn overlaps(&self, dom: &Dom, other: &Self) -> bool {
        let is_inside = |inner: &Self, outer: &Self| inner.sample.iter().any(|&id| outer.item_of(dom, id).is_some());
        is_inside(self, other) || is_inside(other, self)
    }
}
