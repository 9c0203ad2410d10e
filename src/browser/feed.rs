//! Collects the items of a feed as they appear, once each and in order.
//!
//! A feed may add to its list, replace it, or keep only the rows in view and reuse their elements for other rows. So an
//! item is recognised by its element, its text and its position together.

use std::collections::{HashMap, HashSet, VecDeque};

use serde::Deserialize;

/// An item that is in the page now, as `page.js` describes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shown {
    /// Identifies its element.
    pub element: u64,
    /// A hash of its text and its links.
    pub content: u64,
    /// A hash of its links, or 0 if it has none.
    pub links: u64,
    /// A hash of the markup that its fields are taken from.
    pub fields: u64,
    /// It has no text, no link and no picture.
    pub is_blank: bool,
    /// Its distance from the start of the list, and its height.
    pub top: f64,
    pub height: f64,
    /// `None` if it is the same as the last time that this element was shown.
    pub html: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Scroll,
    Click,
}

struct Seen {
    shown: Shown,
    /// Its place in `items`, or `None` if it was a repeat.
    place: Option<usize>,
}

#[derive(Default)]
pub struct Feed {
    /// The HTML of each item. It is empty for one that proved to be a placeholder.
    items: Vec<String>,
    bytes: u64,
    contents: HashSet<u64>,
    /// The items that were in the page at the last look, in its order.
    last: Vec<Seen>,
}

impl Feed {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The HTML of each item, unless the page still holds exactly these items itself.
    pub fn items_to_restore(&self) -> Option<Vec<&str>> {
        let places = (0..self.items.len()).filter(|&place| !self.items[place].is_empty());
        let is_whole = self.last.iter().map(|seen| seen.place).eq(places.clone().map(Some));
        (!is_whole).then(|| places.map(|place| self.items[place].as_str()).collect())
    }

    /// Takes the items that the page shows after `action`. Returns how many are new.
    pub fn add(&mut self, mut shown: Vec<Shown>, action: Action) -> usize {
        let last = std::mem::take(&mut self.last);
        let by_element: HashMap<u64, &Seen> = last.iter().map(|seen| (seen.shown.element, seen)).collect();
        for item in shown.iter_mut().filter(|item| item.html.is_none()) {
            item.html = by_element.get(&item.element).and_then(|seen| seen.shown.html.clone());
        }
        let mut places = recognise(&shown, &last, &by_element, action);
        let mut new = Vec::from_iter((0..shown.len()).filter(|&index| places[index].is_none()));
        // A server that has no more often sends its last batch again, and a pager may start over.
        if new.iter().all(|&index| self.contents.contains(&shown[index].content)) {
            new.clear();
        }
        // Elements that are reused stay where they are in the document, wherever they are shown.
        if new.iter().any(|&index| by_element.contains_key(&shown[index].element)) {
            new.sort_by(|&one, &other| shown[one].top.total_cmp(&shown[other].top));
        }
        self.drop_placeholders(&last, &places, new.iter().map(|&index| &shown[index]));
        for &index in &new {
            places[index] = Some(self.items.len());
            self.items.push(String::new());
        }
        for (item, place) in shown.iter().zip(&places) {
            let Some((stored, html)) = place.map(|place| &mut self.items[place]).zip(item.html.as_ref()) else {
                continue;
            };
            self.bytes = self.bytes + html.len() as u64 - stored.len() as u64;
            stored.clone_from(html);
            self.contents.insert(item.content);
        }
        self.last = shown.into_iter().zip(places).map(|(shown, place)| Seen { shown, place }).collect();
        new.len()
    }

    /// A page shows blank or identical rows where its next items will be, and removes them when those arrive.
    fn drop_placeholders<'a>(&mut self, last: &[Seen], places: &[Option<usize>], new: impl Iterator<Item = &'a Shown>) {
        let kept: HashSet<usize> = places.iter().flatten().copied().collect();
        let counts = count_each(last.iter().map(|seen| seen.shown.content));
        // Rows that were scrolled out of view lie above the new ones.
        let first_new = new.map(|item| item.top - item.height / 2.0).reduce(f64::min);
        let has_kept_items = !kept.is_empty();
        for Seen { shown, place } in last {
            let is_replaced =
                has_kept_items && counts[&shown.content] > 1 && first_new.is_some_and(|top| shown.top > top);
            if let Some(place) = place.filter(|place| !kept.contains(place) && (shown.is_blank || is_replaced)) {
                self.bytes -= std::mem::take(&mut self.items[place]).len() as u64;
            }
        }
    }
}

/// For each item that is shown, its place among the collected ones, if it was shown at the last look too.
fn recognise(shown: &[Shown], last: &[Seen], by_element: &HashMap<u64, &Seen>, action: Action) -> Vec<Option<usize>> {
    let earlier = |item: &Shown| by_element.get(&item.element).copied();
    // A scroll moves the elements that it reuses. A click that reuses elements makes the list no longer.
    let has_only_grown = shown.len() > last.len() && shown.iter().filter_map(earlier).count() == last.len();
    let is_in_place = |item: &Shown, seen: &Seen| match action {
        Action::Scroll => (item.top - seen.shown.top).abs() < item.height.min(seen.shown.height) / 2.0,
        Action::Click => has_only_grown,
    };
    let unchanged = |item: &Shown| earlier(item).filter(|seen| seen.shown.content == item.content)?.place;
    let mut places: Vec<Option<usize>> = shown.iter().map(unchanged).collect();

    // An item that has been drawn again, in another element, is known by its content.
    let mut taken: HashSet<usize> = places.iter().flatten().copied().collect();
    let mut by_content: HashMap<u64, VecDeque<usize>> = HashMap::new();
    for (seen, place) in last.iter().filter_map(|seen| Some((seen, seen.place.filter(|place| !taken.contains(place))?)))
    {
        by_content.entry(seen.shown.content).or_default().push_back(place);
    }
    let mut has_shifted = false;
    for (item, place) in shown.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
        *place = by_content.get_mut(&item.content).and_then(VecDeque::pop_front);
        has_shifted |= place.is_some() && earlier(item).is_some();
        taken.extend(*place);
    }

    // An item whose content has changed, as with a new time or count, is known by links that no other item has.
    let counts = count_each(shown.iter().map(|item| item.links));
    let earlier_counts = count_each(last.iter().map(|seen| seen.shown.links));
    let has_own_links = |item: &Shown| item.links != 0 && shown.len() > 1 && counts[&item.links] == 1;
    let with_own_links = last.iter().filter(|seen| last.len() > 1 && earlier_counts[&seen.shown.links] == 1);
    let by_links: HashMap<u64, &Seen> = with_own_links.map(|seen| (seen.shown.links, seen)).collect();
    for (item, place) in shown.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
        // Without such links, it is the same item if it has stayed where it was.
        let in_place = earlier(item).filter(|seen| !has_shifted && is_in_place(item, seen));
        let has_stayed =
            |seen: &&Seen| if action == Action::Scroll { is_in_place(item, seen) } else { shown.len() > last.len() };
        let same = match by_links.get(&item.links).copied().filter(|_| has_own_links(item)) {
            Some(seen) => Some(seen).filter(has_stayed),
            None => in_place.filter(|seen| !has_own_links(item) || !by_links.contains_key(&seen.shown.links)),
        };
        *place = same.and_then(|seen| seen.place).filter(|&place| taken.insert(place));
    }

    // A list that was drawn again with more items is known by the fields of its earlier ones, if those all differ.
    let has_same_start = shown.len() > last.len()
        && last
            .iter()
            .zip(shown)
            .all(|(seen, item)| (seen.shown.fields, seen.shown.links) == (item.fields, item.links))
        && last.len() > 1
        && count_each(last.iter().map(|seen| seen.shown.fields)).len() == last.len();
    let ends_in_overlap = last
        .first()
        .zip(places.last())
        .is_some_and(|(seen, place)| place.is_some() && seen.place.is_some_and(|it| taken.contains(&it)));
    if has_same_start && taken.is_empty() {
        places.iter_mut().zip(last).for_each(|(place, seen)| *place = seen.place);
    } else if action == Action::Click && 2 * taken.len() <= last.len() && !ends_in_overlap {
        // The click has brought another page, where a row without links may equal an earlier one by chance.
        let after_overlap = shown.iter().zip(&mut places).skip_while(|(_, place)| place.is_some());
        after_overlap.filter(|(item, _)| item.links == 0).for_each(|(_, place)| *place = None);
    }
    places
}

fn count_each(values: impl Iterator<Item = u64>) -> HashMap<u64, u32> {
    let mut counts = HashMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts
}
