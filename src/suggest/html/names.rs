//! Names a list's fields, from labels, classes and what the values look like.

use super::columns::{Column, Content};
use super::dom::{Dom, PRICE, STRUCK};
use super::lists::List;
use super::locate;
use super::marks::{Mark, marks};
use crate::page::{NodeId, Tag};
use crate::suggest::money;
use crate::suggest::words::{is_among, pattern, words};

/// Words that many classes have, and that say nothing about a value.
const FILLER: &str = "product item card post entry article result listing list topic thread field cell col column row td \
    wrapper wrap container inner box block info meta value text link label data testid test id qa hook itemprop class js \
    s a c b p is woocommerce loop wp grid tile the sprite unstyled smallfont content details body main";

/// A name for each column. `title` is the column that says what each item is.
pub fn of_columns(dom: &Dom, list: &List, columns: &[&Column], title: Option<&Column>) -> Vec<String> {
    let title_link = title.and_then(|title| {
        let (row, (id, _)) = title.cells.iter().enumerate().find_map(|(row, cell)| Some((row, cell.as_ref()?)))?;
        let link = dom.lineage(*id).take(6).find(|&outer| dom.tag(outer) == Tag::A)?;
        Some((row, dom.attribute(link, "href")?))
    });
    let is_link = |column: &&&Column| column.content == Content::Link;
    let leads_to_item = |column: &&&Column| {
        title_link.as_ref().is_some_and(|(row, href)| column.cells[*row].as_ref().is_some_and(|(_, own)| own == href))
    };
    let main_link = columns.iter().filter(is_link).find(leads_to_item).or_else(|| columns.iter().find(is_link));
    let name = |column: &&Column| {
        let id = column.element();
        let item = list.item_of(dom, id).unwrap_or(id);
        let own = own_name(dom, item, column);
        match column.content {
            Content::Price => "price".into(),
            Content::Picture => "image".into(),
            Content::Link if main_link.is_some_and(|main| std::ptr::eq(*main, *column)) => "link".into(),
            Content::Link => own.map_or("link".into(), |name| name + "_link"),
            Content::Text if title.is_some_and(|title| std::ptr::eq(title, *column)) => {
                let is_title = dom.lineage(id).take(4).any(|outer| matches!(dom.tag(outer), Tag::Heading | Tag::A));
                match own {
                    _ if list.has_prices() => "name".into(),
                    Some(name) if !is_title || name == "name" => name,
                    None if !is_title => by_values(dom, column),
                    _ => "title".into(),
                }
            }
            Content::Text if dom.is_in(id, STRUCK) && dom.is_in(id, PRICE) => "old_price".into(),
            Content::Text => {
                own.filter(|name| name != "price" || !list.has_prices()).unwrap_or_else(|| by_values(dom, column))
            }
        }
    };
    columns.iter().map(name).collect()
}

/// A text as a field's name: `Unit price:` is `unit_price`.
pub fn slug(text: &str) -> Option<String> {
    let words = words(text);
    let words = Vec::from_iter(words.split(' ').filter(|word| word.contains(char::is_alphabetic)));
    (1..=3).contains(&words.len()).then(|| words.join("_"))
}

/// The name that the page gives: by a label, by the heading of a table's column, or by a class.
fn own_name(dom: &Dom, item: NodeId, column: &Column) -> Option<String> {
    let id = column.element();
    let label_of = |id| locate::label(dom, item, id).map(|(label, _)| dom.markup.text(label));
    let label =
        label_of(id).filter(|label| column.filled().take(3).all(|(id, _)| label_of(*id).as_ref() == Some(label)));
    let by_mark = |id| {
        let is_name = |mark: &Mark| dom.tree.is_xml() || !mark.css.starts_with(char::is_alphabetic);
        marks(dom, id).into_iter().filter(Mark::is_telling).filter(is_name).find_map(|mark| {
            let words = words(mark.css.rsplit("__").next()?);
            let kept = Vec::from_iter(words.split(' ').filter(|word| dom.tree.is_xml() || !is_among(word, FILLER)));
            slug(&kept[kept.len().saturating_sub(2)..].join(" "))
        })
    };
    let mut around = dom.lineage(id).take_while(|&outer| outer > item).take(3);
    let by_class = || around.find_map(|outer| by_mark(outer).filter(|_| dom.chars(outer) <= dom.chars(id) * 2 + 12));
    let is_time = dom.tree.is_named(id, "time").then(|| "date".into());
    label.and_then(|label| slug(&label)).or(is_time).or_else(by_class).or_else(|| slug(&heading(dom, item, id)?))
}

/// The text above the table cell that holds the element.
fn heading(dom: &Dom, row: NodeId, id: NodeId) -> Option<String> {
    let place = dom.children(row).position(|cell| dom.tag(cell) == Tag::Cell && dom.holds(cell, id))?;
    let (_, top) = dom.table_of(row).filter(|&(_, top)| dom.children(top).count() == dom.children(row).count())?;
    dom.children(top).nth(place).filter(|&cell| dom.tree.is_named(cell, "th")).map(|cell| dom.short_text(cell, 40))
}

fn by_values(dom: &Dom, column: &Column) -> String {
    let all = |holds: &dyn Fn(&str) -> bool| column.filled().all(|(_, value)| value.len() < 50 && holds(value));
    let unit =
        |value: &str| Some(pattern!(r"^[0-9][0-9.,]*[kKM]? ([A-Za-z]{3,15})$").captures(value)?[1].to_lowercase());
    let longest_unit = column.filled().filter_map(|(_, value)| unit(value)).max_by_key(String::len);
    let name = if all(&money::has_currency) {
        if dom.is_in(column.element(), STRUCK) { "old_price" } else { "other_price" }
    } else if all(&|value| pattern!(r"\b(19|20)[0-9]{2}\b.*[0-9]|[0-9].*\b(19|20)[0-9]{2}\b| ago$").is_match(value)) {
        "date"
    } else if let Some(unit) = longest_unit.filter(|_| all(&|value| unit(value).is_some())) {
        return unit;
    } else if all(&|value| !value.contains(char::is_alphabetic)) {
        "number"
    } else if column.mean_length() > 60.0 && dom.tag(column.element()) == Tag::P {
        "description"
    } else {
        "text"
    };
    name.into()
}
