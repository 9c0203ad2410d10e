//! Converts an element, or a page's main content, to Markdown.

use url::Url;

use super::budget::{QueryBudget, TooComplex};
use super::render;
use super::tree::{NodeId, ROOT, Tree};

pub fn element(tree: &Tree, id: NodeId, base: &Url, budget: &QueryBudget) -> Result<String, TooComplex> {
    let html = render::markup(tree, id, &budget.steps);
    let _ = base;
    Ok(dom_query::Document::from(html).md(None).to_string())
}

pub fn main_content(tree: &Tree, base: &Url, budget: &QueryBudget) -> Result<String, TooComplex> {
    element(tree, ROOT, base, budget)
}
