//! Reads an HTML table as rows of named values.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::budget::TooComplex;
use super::reader::Reader;
use super::render::text_without;
use super::tag::Tag;
use super::tree::{NodeId, Tree};
use crate::column_names::ColumnNames;
use crate::text::count;

const MAX_COLUMNS: usize = 10_000;
/// The cost of one place in the grid. It also bounds the grid's memory.
const STEPS_PER_SLOT: usize = 8;
/// What a value counts against the output budget in addition to its name and text, for the memory that it takes.
const BYTES_PER_VALUE: usize = 16;

/// A row's values, by the names of their columns.
pub type Cells = Map<String, Value>;

/// A `<tr>`, with the cell that covers each of its columns.
struct Row {
    id: NodeId,
    is_in_head: bool,
    slots: Vec<Option<NodeId>>,
}

/// `id` if it is a table, or else the outermost tables inside it.
pub fn tables_in(reader: &Reader, id: NodeId) -> Vec<NodeId> {
    let tree = reader.tree;
    let mut rest = id..tree.end(id);
    reader.budget.steps.spend(rest.len() / 4);
    let next_table = || {
        let table = tree.elements_where(rest.clone(), |tag| tag == Tag::Table).next()?;
        rest.start = tree.end(table);
        Some(table)
    };
    std::iter::from_fn(next_table).collect()
}

/// Each body row's element and values. No column gets one of the `taken` names.
pub fn body_rows<'a>(
    reader: &Reader,
    table: NodeId,
    taken: impl Iterator<Item = &'a str>,
) -> Result<Vec<(NodeId, Cells)>, TooComplex> {
    let tree = reader.tree;
    let (rows, width) = lay_out(reader, table)?;
    let cells = rows.iter().flat_map(|row| children(tree, row.id, Tag::Cell));
    let text = |cell| text_without(tree, cell, &reader.budget.steps, |id| is_hidden(tree, id));
    let texts: HashMap<NodeId, String> = cells.map(|cell| (cell, text(cell))).collect();
    let text_at = |row: &Row, column: usize| Some(texts[&(*row.slots.get(column)?)?].as_str());
    let is_heading_row = |row: &Row, may_be_first: bool| {
        let is_heading = |cell: &NodeId| tree.is_named(*cell, "th");
        let cells = || children(tree, row.id, Tag::Cell);
        // A heading with only empty cells after it is a row of data, except among the first row's several headings.
        let may_have_gaps = may_be_first && cells().filter(is_heading).count() > 1;
        cells().any(|cell| is_heading(&cell))
            && cells().all(|cell| is_heading(&cell) || texts[&cell].is_empty())
            && (may_have_gaps || cells().skip_while(|cell| !is_heading(cell)).all(|cell| is_heading(&cell)))
    };
    let is_one_cell =
        |Row { slots, .. }: &Row| slots.len().min(width) > 1 && slots.iter().all(|cell| *cell == slots[0]);

    let (mut head, mut body): (Vec<Row>, Vec<Row>) = rows.into_iter().partition(|row| row.is_in_head);
    if head.is_empty() {
        // One cell across the table, below the names of its columns, is the heading of the first group of rows.
        let starts_group = |index: usize| {
            index > 0
                && is_one_cell(&body[index])
                && !is_one_cell(&body[index - 1])
                && body.get(index + 1).is_some_and(|next| !is_heading_row(next, false))
        };
        let ends_head = |&index: &usize| !is_heading_row(&body[index], index == 0) || starts_group(index);
        // If every row is made of headings, only the first is the header.
        let length = (0..body.len()).find(ends_head).unwrap_or(body.len().min(1));
        head = body.drain(..length).collect();
    }
    reader.budget.steps.spend((head.len() + body.len()).saturating_mul(width));
    reader.budget.check()?;

    let mut unique = ColumnNames::default();
    taken.for_each(|name| _ = unique.next(0, name));
    let mut names = Vec::new();
    for column in 0..width {
        let mut parts: Vec<&str> =
            head.iter().filter_map(|row| text_at(row, column)).filter(|it| !it.is_empty()).collect();
        parts.dedup();
        reader.budget.output.spend(parts.iter().map(|part| part.len()).sum());
        reader.budget.check()?;
        names.push(unique.next(column, &parts.join(" ")));
    }

    // A long table may repeat its header among the rows.
    let repeats = |row: &Row, heading: &Row| {
        reader.budget.steps.spend(width) && (0..width).all(|column| text_at(row, column) == text_at(heading, column))
    };
    body.retain(|row| !is_heading_row(row, true) || !head.iter().any(|heading| repeats(row, heading)));
    // A table without data often says so in one cell that spans its columns.
    if !head.is_empty() && matches!(&body[..], [only] if is_one_cell(only)) {
        body.clear();
    }
    let values = |row: &Row| {
        let named = names.iter().enumerate().map(|(column, name)| (name, text_at(row, column)));
        let size = named.clone().map(|(name, text)| BYTES_PER_VALUE + name.len() + text.map_or(0, str::len));
        reader.budget.output.spend(size.sum());
        reader.budget.check()?;
        Ok((row.id, named.map(|(name, text)| (name.clone(), text.into())).collect()))
    };
    body.iter().map(values).collect()
}

fn children<'a>(tree: &'a Tree, parent: NodeId, tag: Tag) -> impl Iterator<Item = NodeId> + 'a {
    tree.children(parent).filter(move |&id| tree.node(id).tag == tag)
}

/// The rows outside the footer, and the number of columns. Columns past the last one in which a cell starts do not
/// count, because pages write `colspan="100"` for "the whole width".
fn lay_out(reader: &Reader, table: NodeId) -> Result<(Vec<Row>, usize), TooComplex> {
    let tree = reader.tree;
    let mut rows = Vec::new();
    let mut width = 0;
    for section in children(tree, table, Tag::TableSection).filter(|&id| !tree.is_named(id, "tfoot")) {
        // For each column, the last cell that covered it, and the first row that this cell does not reach.
        let mut covering: Vec<Option<(NodeId, usize)>> = Vec::new();
        for (index, id) in children(tree, section, Tag::Row).enumerate() {
            covering.iter_mut().for_each(|slot| _ = slot.take_if(|(_, end)| *end <= index));
            let mut column = 0;
            for cell in children(tree, id, Tag::Cell) {
                column += covering.iter().skip(column).take_while(|slot| slot.is_some()).count();
                width = width.max(column + 1);
                let end_column = column.saturating_add(span(tree, cell, "colspan").max(1));
                if end_column > MAX_COLUMNS {
                    return Err(TooComplex(format!("a table has more than {} columns", count(MAX_COLUMNS as u64))));
                }
                let end_row = match span(tree, cell, "rowspan") {
                    0 => usize::MAX,
                    rowspan => index.saturating_add(rowspan),
                };
                covering.resize(covering.len().max(end_column), None);
                covering[column..end_column].fill(Some((cell, end_row)));
                column = end_column;
            }
            reader.budget.steps.spend(covering.len() * STEPS_PER_SLOT);
            reader.budget.check()?;
            if column > 0 {
                let slots = covering.iter().map(|slot| slot.map(|(cell, _)| cell)).collect();
                rows.push(Row { id, is_in_head: tree.is_named(section, "thead"), slots });
            }
            while covering.pop_if(|slot| slot.is_none()).is_some() {}
        }
    }
    Ok((rows, width))
}

/// As in a browser, only the digits at the start count.
fn span(tree: &Tree, cell: NodeId, attribute: &str) -> usize {
    let value = tree.attribute(cell, attribute).unwrap_or_default();
    let digits = value.trim_start().split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
    if digits.is_empty() { 1 } else { digits.parse().unwrap_or(usize::MAX) }
}

/// Sortable tables hide a key such as `00001234` in front of a cell's text.
fn is_hidden(tree: &Tree, id: NodeId) -> bool {
    tree.attributes(id).any(|(name, value)| match name.to_ascii_lowercase().as_str() {
        "hidden" => true,
        "class" => value.split_ascii_whitespace().any(|class| class == "sortkey"),
        "style" => {
            let style = value.to_ascii_lowercase().replace(char::is_whitespace, "");
            style.contains("display:none") || style.contains("visibility:hidden")
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::page::tests::{rows, try_items};

    #[test]
    fn spans_are_filled_in_and_header_rows_are_joined() {
        let page = "<div><table><thead><tr><th rowspan=2>Land<th colspan=2>Price<tr><th>Low<th>High</thead>\
            <tr><th rowspan=0>Japan<td><i style='Display: none'>004</i>4<td rowspan=2><a href=s>6</a><tr><td>\
            <tbody><tr><td>India <table><tr><td>loose</table><tr><td colspan=100>More<tfoot><tr><td>Sum</table></div>";
        let expected = json!([
            {"Land": "Japan", "Price Low": "4", "Price High": "6", "link": "https://shop.test/tea/s"},
            {"Land": "Japan", "Price Low": "", "Price High": "6", "link": null},
            {"Land": "India loose", "Price Low": null, "Price High": null, "link": null},
            {"Land": "More", "Price Low": "More", "Price High": "More", "link": null},
        ]);
        assert_eq!(rows("--table div --select link=a@href", page), expected);
    }

    #[test]
    fn a_message_in_place_of_the_rows_is_no_row() {
        assert_eq!(rows("--table table", "<table><tr><th>Tea<th>Price<tr><td colspan=2>No results"), json!([]));
        assert_eq!(rows("--table table", "<table><tr><th>Tea<tr><td colspan=2>Sencha"), json!([{"Tea": "Sencha"}]));
    }

    #[test]
    fn every_column_gets_a_name_of_its_own() {
        for (flags, page, expected) in [
            ("", "<tr><td><th>a<th>a<tr><td>1<td>2<td>3", json!([{"column_1": "1", "a": "2", "a_2": "3"}])),
            ("", "<tr><th>a<td>1", json!([{"column_1": "a", "column_2": "1"}])),
            ("", "<tr><th>a<th>b<tr><th>1<td><tr><th>2<td>x", json!([{"a": "1", "b": ""}, {"a": "2", "b": "x"}])),
            ("", "<tr><th>a<th>b<td><tr><td>1<td>2<td>3", json!([{"a": "1", "b": "2", "column_3": "3"}])),
            (
                "",
                "<tr><th>a<th>b<tr><th colspan=2>G<tr><td>1<td>2",
                json!([{"a": "G", "b": "G"}, {"a": "1", "b": "2"}]),
            ),
            ("", "<tr><th colspan=2>T<tr><th>a<th>b<tr><td>1<td>2", json!([{"T a": "1", "T b": "2"}])),
            ("", "<tr><th>T<tr><th colspan=2>S<tr><th>a<th>b<tr><td>1<td>2", json!([{"T S a": "1", "S b": "2"}])),
            ("", "<tr><th>a<tr><th>1", json!([{"a": "1"}])),
            ("", "<tr><th>a<tr><td>1<tr><tr><th>a<tr><td>a", json!([{"a": "1"}, {"a": "a"}])),
            (" --select a=@id", "<tr><th>a<tr id=r><td>1", json!([{"a_2": "1", "a": "r"}])),
        ] {
            assert_eq!(rows(&format!("--table //table{flags}"), &format!("<table>{page}")), expected, "{page}");
        }
    }

    #[test]
    fn huge_spans_meet_a_limit() {
        let long_text = "tea ".repeat(10_000);
        for (page, cause) in [
            ("<td colspan=1000000>".to_owned(), "10,000 columns"),
            ("<td colspan=99999999999999999999999>".to_owned(), "10,000 columns"),
            (format!("<td colspan=9000 rowspan=0><td>{}", "<tr><td>".repeat(1000)), "steps"),
            (format!("<td colspan=9000>{long_text}<td>"), "MiB"),
        ] {
            let error = try_items("--table table", "text/html", &format!("<table>{page}")).unwrap_err();
            assert!(error.0.contains(cause), "{}", error.0);
        }
    }
}
