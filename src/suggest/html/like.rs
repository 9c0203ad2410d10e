//! Finds the fields that the user has asked for by example.

use super::columns::{Content, columns};
use super::dom::{Dom, HIDDEN, MENU, RELATED, UNSHOWN};
use super::lists::{List, MIN_SCORE};
use super::marks::{best_mark, is_identifier, quoted, tag};
use super::{locate, price};
use crate::page::{NodeId, ROOT};
use crate::suggest::draft::Draft;
use crate::suggest::example::{Example, Likeness};

const VALUE_ATTRIBUTES: [&str; 9] =
    ["href", "src", "data-src", "content", "datetime", "title", "alt", "value", "aria-label"];
const MAX_SIGHTINGS: usize = 200;

/// A place where the page has an example.
#[derive(Clone, Copy)]
struct Sighting<'a> {
    id: NodeId,
    attribute: Option<&'a str>,
    likeness: Likeness,
}

/// `is_one_thing` says that the page is a product's or an article's, so its lists come second. Also returns the list.
pub fn draft<'a>(
    dom: &Dom,
    lists: &'a [List],
    examples: &[Example],
    is_one_thing: bool,
) -> Option<(Draft, Option<&'a List>)> {
    let sightings = Vec::from_iter(examples.iter().map(|example| sightings(dom, example)));
    let in_list = |list: &List, all: &[Sighting]| {
        let mut closest = all.iter().take_while(|it| it.likeness <= all[0].likeness.max(Likeness::SameNumber));
        closest.position(|it| list.item_of(dom, it.id).is_some())
    };
    let found_in = |list: &List| sightings.iter().filter(|all| in_list(list, all).is_some()).count();
    let usable = lists.iter().filter(|list| found_in(list) > 0 && !list.is_labelled_values(dom));
    let list = usable.min_by_key(|list| std::cmp::Reverse(found_in(list)));
    let is_about_list = |list: &&List| {
        let is_first = |all: &Vec<Sighting>| in_list(list, all) == Some(0);
        let is_whole = sightings.iter().all(is_first) && (list.items.len() > 2 || !is_one_thing);
        is_whole || (!is_one_thing && list.score >= lists[0].score / 2.0 && list.score >= MIN_SCORE)
    };
    let list = list.filter(is_about_list);

    let mut draft = Draft::default();
    if let Some(list) = list {
        draft.add("each", locate::items(dom, &list.items)?.0);
    }
    for (example, all) in examples.iter().zip(&sightings) {
        match list.and_then(|list| Some((list, all[in_list(list, all)?]))) {
            Some((list, sighting)) => draft.select(&example.name, Some(in_items(dom, list, sighting)?)),
            None => {
                let selector = all.iter().take(3).find_map(|&sighting| on_page(dom, example, sighting))?;
                let flag = if list.is_some() { "select-page" } else { "select" };
                draft.add(flag, format!("{}={selector}", example.name));
            }
        }
    }
    Some((draft, list))
}

/// The smallest elements that show the example, the likeliest first.
fn sightings<'a>(dom: &Dom<'a>, example: &Example) -> Vec<Sighting<'a>> {
    let length = example.text.chars().filter(|c| !c.is_whitespace()).count();
    let mut found: Vec<Sighting> = Vec::new();
    for id in dom.elements(ROOT) {
        let own_texts = dom.tree.children(id).filter(|&child| dom.is_text(child));
        let in_own_text = || own_texts.filter_map(|text| example.likeness(&dom.tree.content(text))).min();
        let in_text = || {
            let in_whole = example.likeness(&dom.short_text(id, length + 200));
            in_whole.or_else(|| Some(in_own_text()?.max(Likeness::WholeWords)))
        };
        let is_shown = dom.chars(id) > 0 && !dom.is_in(id, UNSHOWN);
        if is_shown && let Some(likeness) = in_text() {
            found.pop_if(|outer| outer.attribute.is_none() && dom.holds(outer.id, id) && outer.likeness >= likeness);
            found.push(Sighting { id, attribute: None, likeness });
        }
        for (name, value) in dom.tree.attributes(id).filter(|(_, value)| value.len() < 2000) {
            let is_url = example.text.starts_with("http")
                && dom.markup.url(&value).is_some_and(|url| url.as_str() == example.text);
            let holds_value = VALUE_ATTRIBUTES.contains(&name) || (name.starts_with("data-") && is_identifier(name));
            let likeness = if is_url { Some(Likeness::Same) } else { example.likeness(&value) };
            // What the page shows comes before an attribute that says the same.
            let likeness = likeness
                .filter(|_| holds_value)
                .map(|it| if it == Likeness::Same { Likeness::SameNumber } else { Likeness::Part });
            found.extend(likeness.map(|likeness| Sighting { id, attribute: Some(name), likeness }));
        }
    }
    found.sort_by_key(|it| {
        let is_aside = dom.is_in(it.id, MENU | RELATED | HIDDEN);
        (it.likeness.max(Likeness::SameNumber), it.attribute.is_some(), is_aside, it.likeness)
    });
    found.truncate(MAX_SIGHTINGS);
    found
}

/// The other items show what their own values are if the element is in a column, and else accept one that is marked alike.
fn in_items(dom: &Dom, list: &List, Sighting { id, attribute, .. }: Sighting) -> Option<String> {
    let item = list.item_of(dom, id)?;
    let sample = Vec::from_iter([item].into_iter().chain(list.sample.iter().copied().filter(|&other| other != item)));
    let columns = columns(dom, &sample, &list.items);
    let column = columns.iter().find(|column| {
        let is_part_of_price = |own| column.content == Content::Price && attribute.is_none() && dom.holds(own, id);
        let is_it = |own| column.attribute == attribute && dom.gives_same(own, id, attribute);
        column.cells[0].as_ref().is_some_and(|(own, _)| is_it(*own) || is_part_of_price(*own))
    });
    let cell =
        |row: usize| column.map_or((row == 0).then_some(id), |column| column.cells[row].as_ref().map(|(id, _)| *id));
    let targets = Vec::from_iter(sample.iter().enumerate().map(|(row, &item)| (item, cell(row))));
    let own_mark = best_mark(dom, id).css;
    let may_find = |other| column.is_none() || best_mark(dom, other).css == own_mark;
    let joined =
        column.filter(|it| it.content == Content::Price).and_then(|it| price::joined(dom, it.element(), false));
    joined.or_else(|| locate::field(dom, &targets, attribute, &may_find))
}

fn on_page(dom: &Dom, example: &Example, Sighting { id, attribute, likeness }: Sighting) -> Option<String> {
    // A value that shares its element with its label, as in "UPC: 123", is cut from it.
    let text = dom.short_text(id, 200);
    let after_label = text.split_once(':').filter(|(_, value)| example.likeness(value) == Some(Likeness::Same));
    if let Some((label, _)) = after_label.filter(|_| attribute.is_none() && likeness > Likeness::Same)
        && let Some(label) = quoted(&format!("{label}:"))
        && let name = tag(dom, id)
        && is_identifier(&name)
    {
        let element = format!("//{name}[starts-with(normalize-space(),{label})][not(.//{name}[contains(.,{label})])]");
        return Some(format!("normalize-space(substring-after({element},{label}))"));
    }
    let joined = (attribute.is_none() && likeness == Likeness::SameNumber).then(|| price::joined(dom, id, true));
    joined.flatten().or_else(|| locate::on_page(dom, id, attribute))
}
