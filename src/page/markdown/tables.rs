//! Prepares tables for Markdown, in which every row has the same number of cells and a cell is one line.

use dom_query::{Document, NodeRef};

use super::simplify::check_budget;
use crate::page::budget::{QueryBudget, TooComplex};

const STEPS_PER_ADDED_CELL: usize = 60;
/// The largest `colspan` that the HTML standard allows.
const MAX_COLSPAN: usize = 1000;

/// Adds empty cells where others span rows or columns. A table that is only used for layout becomes plain blocks.
pub fn make_rectangular(document: &Document, budget: &QueryBudget) -> Result<(), TooComplex> {
    let tables: Vec<NodeRef> = document.root().descendants_it().filter(|node| node.has_name("table")).collect();
    for table in tables {
        let (captions, sections): (Vec<_>, Vec<_>) =
            table.element_children().into_iter().partition(|child| child.has_name("caption"));
        captions.iter().for_each(|caption| table.insert_before(caption));
        let rows: Vec<NodeRef> = sections.iter().flat_map(NodeRef::element_children).collect();
        let holds_blocks =
            table.descendants_it().any(|node| ["table", "pre", "h1", "h2"].iter().any(|name| node.has_name(name)));
        if holds_blocks {
            let cells: Vec<NodeRef> = rows.iter().flat_map(NodeRef::element_children).collect();
            [table].iter().chain(&sections).chain(&rows).chain(&cells).for_each(|part| part.rename("div"));
        } else {
            fill_rows(&rows, budget)?;
        }
    }
    Ok(())
}

fn fill_rows(rows: &[NodeRef], budget: &QueryBudget) -> Result<(), TooComplex> {
    // For each column, the first row that no cell from above reaches into.
    let mut free_from: Vec<usize> = Vec::new();
    for (row_index, row) in rows.iter().enumerate() {
        let mut column = 0;
        for cell in row.element_children() {
            while free_from.get(column).is_some_and(|&free| free > row_index) {
                cell.insert_before(&empty_cell(&cell, budget)?);
                column += 1;
            }
            let span = |name| cell.attr(name).and_then(|value| value.trim().parse().ok()).unwrap_or(1usize).max(1);
            let end = column + span("colspan").min(MAX_COLSPAN);
            free_from.resize(free_from.len().max(end), 0);
            free_from[column..end].fill(row_index.saturating_add(span("rowspan")));
            for _ in column + 1..end {
                cell.insert_after(&empty_cell(&cell, budget)?);
            }
            column = end;
        }
    }
    for row in rows {
        let cells = row.element_children();
        let Some(last) = cells.last() else { continue };
        for _ in cells.len()..free_from.len() {
            row.append_child(&empty_cell(last, budget)?);
        }
    }
    Ok(())
}

/// A new cell of the same kind as `like`, so that a row of headers stays one.
fn empty_cell<'a>(like: &NodeRef<'a>, budget: &QueryBudget) -> Result<NodeRef<'a>, TooComplex> {
    budget.steps.spend(STEPS_PER_ADDED_CELL);
    check_budget(budget).map(|()| like.tree.new_element(if like.has_name("th") { "th" } else { "td" }))
}
