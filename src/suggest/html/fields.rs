//! Turns a list into `--each` and its fields, or into `--table`.

use std::collections::HashSet;

use super::columns::{Column, Content};
use super::dom::{Dom, HIDDEN, PRICE, STRUCK};
use super::lists::List;
use super::marks::best_mark;
use super::{locate, names, price};
use crate::page::{CssSelector, NodeId, ROOT, Tag};
use crate::suggest::draft::Draft;
use crate::suggest::words::{best, factors, pattern};

const MAX_FIELDS: usize = 16;

struct Field<'a> {
    column: &'a Column,
    selector: String,
}

/// The list's `--each` or `--table`, without fields.
pub fn outline(dom: &Dom, list: &List) -> Option<Draft> {
    let sample = main_text(dom, &Vec::from_iter(&list.columns)).and_then(|column| column.filled().next());
    let sample = sample.map(|(_, text)| text.clone()).unwrap_or_default();
    let mut draft = Draft { score: list.score, items: list.items.len(), sample, ..Draft::default() };
    match data_table(dom, list) {
        Some(table) => draft.add("table", locate::items(dom, &[table])?.0),
        None => draft.add("each", locate::items(dom, &list.items)?.0),
    }
    Some(draft)
}

pub fn draft(dom: &Dom, list: &List) -> Option<Draft> {
    let mut draft = outline(dom, list)?;
    let is_table = draft.has("table");
    let fields = fields(dom, list, &|column| !is_table || matches!(column.content, Content::Link | Content::Picture));
    let columns = Vec::from_iter(fields.iter().map(|field| field.column));
    let title = main_text(dom, &columns);
    let mut named = Vec::from_iter(names::of_columns(dom, list, &columns, title).into_iter().zip(&fields));
    let order = |name: &str| ["name", "title", "price", "link"].iter().position(|it| *it == name).unwrap_or(9);
    named.sort_by_key(|(name, field)| (order(name), field.column.content == Content::Picture));
    for (name, field) in named {
        let is_price = field.column.content == Content::Price;
        let joined = is_price.then(|| price::joined(dom, field.column.element(), false)).flatten();
        draft.select(&name, joined.or(Some(field.selector.clone())));
    }
    if let Some(key) = fields.iter().find(|field| title.is_some_and(|title| std::ptr::eq(title, field.column))) {
        leave_out_empty_items(dom, &mut draft, &key.selector, &fields);
    }
    (is_table || !fields.is_empty()).then_some(draft)
}

/// The table whose rows the items are, if it has a header and its cells hold plain values.
fn data_table(dom: &Dom, list: &List) -> Option<NodeId> {
    let row = *list.items.last().filter(|&&row| dom.tag(row) == Tag::Row)?;
    let (table, top) = dom.table_of(row)?;
    let headings = dom.children(top).filter(|&cell| dom.tree.is_named(cell, "th")).count();
    let has_header = headings > 1 || dom.tree.is_named(dom.tree.parent(top), "thead");
    let texts =
        list.columns.iter().filter(|it| it.content == Content::Text && it.coverage() > 0.6 && it.variety() > 0.0);
    let is_plain = HashSet::<u64>::from_iter(texts.map(|it| it.family)).len() <= dom.children(row).count() + 1;
    (has_header && is_plain && dom.holds(table, list.items[0])).then_some(table)
}

/// The column that says what each item is.
fn main_text<'a>(dom: &Dom, columns: &[&'a Column]) -> Option<&'a Column> {
    let texts = columns.iter().copied().filter(|column| column.content == Content::Text && column.attribute.is_none());
    best(texts, |column| {
        let id = column.element();
        let hints = dom.hints_around(id, 1) + &dom.name(id);
        let weight = factors([
            (dom.lineage(id).take(4).any(|outer| dom.tag(outer) == Tag::Heading), 3.0),
            (column.is_linked(dom), 2.0),
            (pattern!(r"title|\bname\b|subject|headline").is_match(&hints), 3.0),
            (pattern!("user|author|poster|brand|vendor|categor|date|sub ?title").is_match(&hints), 0.3),
            (column.mean_length() > 150.0, 0.5),
        ]);
        weight * column.coverage() * (column.variety() + 0.01) * column.mean_length().min(30.0).sqrt()
    })
}

/// The columns that vary and that a selector can find, in page order.
fn fields<'a>(dom: &Dom, list: &'a List, is_wanted: &dyn Fn(&Column) -> bool) -> Vec<Field<'a>> {
    let mut columns = Vec::from_iter(list.columns.iter().filter(|it| is_wanted(it) && is_data(dom, it)).enumerate());
    columns.sort_by_key(|(_, column)| std::cmp::Reverse((column.content == Content::Price, column.filled().count())));
    let mut fields: Vec<(usize, Field)> = Vec::new();
    // For each field, what its selector finds in each item.
    let mut found: Vec<Vec<Option<NodeId>>> = Vec::new();
    for (place, column) in columns.into_iter().take(MAX_FIELDS * 3) {
        let attribute = column.attribute;
        let taken = || fields.iter().zip(&found).filter(|((_, it), _)| it.column.attribute == attribute);
        let is_repeat = taken().any(|((_, field), found)| {
            column.cells.iter().zip(found).all(|(cell, found)| match (cell, found) {
                (Some((id, _)), Some(found)) => says_same(dom, *id, *found, attribute, field.column),
                (cell, _) => cell.is_none(),
            })
        });
        // Of an item's tags or thumbnails, the first stands for all. Its paragraphs may each be a field.
        let relatives = taken().filter(|((_, it), _)| it.column.family == column.family).count();
        let is_plain_text = attribute.is_none() && !column.is_linked(dom);
        if is_repeat || relatives > if is_plain_text { 2 } else { 0 } || fields.len() == MAX_FIELDS {
            continue;
        }
        let own_mark = best_mark(dom, column.element()).css;
        let may_find = |id| best_mark(dom, id).css == own_mark && !taken().any(|(_, found)| found.contains(&Some(id)));
        let targets = list.sample.iter().zip(&column.cells).map(|(&item, cell)| (item, cell.as_ref().map(|it| it.0)));
        let Some(selector) = locate::field(dom, &Vec::from_iter(targets), attribute, &may_find) else { continue };
        let is_extra = fields.len() > 3 && taken().next().is_some() && column.content != Content::Price;
        if is_extra && selector.matches(":nth").count() > 1 {
            continue;
        }
        let css = selector.split('@').next().unwrap_or_default();
        found.push(list.sample.iter().map(|&item| dom.select(css, attribute, item, 1).pop()).collect());
        fields.push((place, Field { column, selector }));
    }
    fields.sort_by_key(|(place, _)| *place);
    fields.into_iter().map(|(_, field)| field).collect()
}

/// Whether an element adds nothing to the one that an earlier field finds.
fn says_same(dom: &Dom, id: NodeId, found: NodeId, attribute: Option<&str>, earlier: &Column) -> bool {
    let is_styled_part = dom.holds(found, id) && dom.tag(id) == Tag::Formatting && dom.attribute(id, "class").is_none();
    let has_same_text = || dom.chars(id) == dom.chars(found) && dom.short_text(id, 300) == dom.short_text(found, 300);
    match attribute {
        Some(name) => {
            let page = |id| dom.attribute(id, name).map(|url| url.split('#').next().unwrap_or_default().to_owned());
            page(id) == page(found)
        }
        None => is_styled_part || has_same_text() || (earlier.content == Content::Price && dom.holds(found, id)),
    }
}

/// A value that only some items have must be marked as something. If it is the same in all of those, it is a badge.
fn is_data(dom: &Dom, column: &Column) -> bool {
    let id = column.element();
    let is_marked = dom.lineage(id).take(2).any(|id| best_mark(dom, id).is_telling());
    let is_common = column.coverage() >= if is_marked { 0.1 } else { 0.5 };
    let is_badge =
        column.content == Content::Text && column.coverage() < 0.8 && column.mean_length() < 25.0 && is_marked;
    let is_action = column.filled().all(|(_, value)| match column.content {
        Content::Link => {
            pattern!(r"(?i)add.?to|buy.?now|\b(cart|wishlist|compare|sharer?|login|sign.?in|(new)?reply|posting)\b")
                .is_match(value)
        }
        // The whole part and the cents of a price may be repeated in elements of their own.
        Content::Text if dom.is_in(id, PRICE) && !dom.is_in(id, STRUCK) => pattern!("^[0-9]+[.,]?$").is_match(value),
        Content::Text => !value.contains(char::is_alphanumeric),
        _ => false,
    });
    let is_button = column.content == Content::Text && pattern!(r"\b(btn|button)\b").is_match(&dom.hints_around(id, 1));
    let is_hidden = dom.is_in(id, HIDDEN) && column.content == Content::Text && column.coverage() < 0.8;
    // Text between other values, such as "by" and "on", may differ in a few items without being data.
    let has_parts =
        |(id, _): &(NodeId, String)| dom.children(*id).filter(|&child| dom.chars(child) > 0).nth(1).is_some();
    let is_between = column.attribute.is_none() && column.filled().any(has_parts);
    let varies = column.variety() > if is_between { 0.4 } else { 0.0 } || is_badge || column.content == Content::Price;
    is_common && varies && !is_action && !is_button && !is_hidden
}

/// Headings, adverts and spacers may match the items' selector too. They have none of the common fields.
fn leave_out_empty_items(dom: &Dom, draft: &mut Draft, key: &str, fields: &[Field]) {
    let Some(("each", each)) = draft.flags.first_mut() else { return };
    let common = fields.iter().filter(|field| field.column.coverage() > 0.6).take(4);
    let selectors = Vec::from_iter(common.filter_map(|it| CssSelector::parse(it.selector.split('@').next()?).ok()));
    let is_empty =
        |&item: &NodeId| selectors.iter().all(|selector| dom.markup.select(selector, None, item, 1).is_empty());
    let has_empty_items = !selectors.is_empty() && dom.select(each, None, ROOT, usize::MAX).iter().any(is_empty);
    if has_empty_items && !key.contains(":scope") && !key.contains(":has(") {
        *each = format!("{each}:has({key})");
    }
}
