//! Converts an element, or a page's main content, to Markdown.
//!
//! The work is done by two crates: dom_smoothie, a port of Readability.js, finds an article's content, and dom_query
//! writes Markdown. Neither limits its time or its recursion, so both are given only [`simplify`]'s output.

mod attributes;
mod code;
mod formulas;
mod landmark;
mod marks;
mod panels;
mod simplify;
mod tables;
#[cfg(test)]
mod tests;

use dom_smoothie::{Config, Readability};
use url::Url;

use self::landmark::{Landmark, is_navigation};
use self::simplify::simplify;
use super::budget::{QueryBudget, TooComplex};
use super::html::parse_standard;
use super::render::{exact_text, visible_text};
use super::tree::{NodeId, ROOT, Tree};

/// Starting the conversion costs about this many steps, however small the element is.
const SETUP_STEPS: usize = 100;

pub fn element(tree: &Tree, id: NodeId, base: &Url, budget: &QueryBudget) -> Result<String, TooComplex> {
    // In a feed, an element such as `<description>` holds HTML as text.
    if tree.is_xml() && tree.elements(tree.descendants(id)).next().is_none() {
        let html = exact_text(tree, id, &budget.steps);
        budget.steps.spend(html.len() / 4);
        let tree = parse_standard(&html);
        return tree.limit_reached().map_or_else(|| element(&tree, ROOT, base, budget), |cause| Err(cause.clone()));
    }
    convert(&simplify(tree, id, base, budget, |_| false)?, budget)
}

/// The page without its navigation, adverts and footers.
pub fn main_content(tree: &Tree, base: &Url, budget: &QueryBudget) -> Result<String, TooComplex> {
    let landmark = Landmark::find(tree);
    let from_landmark = || convert(&simplify(tree, landmark.id, base, budget, |id| landmark.is_clutter(id))?, budget);
    if landmark.is_all_content(&budget.steps) {
        return from_landmark();
    }
    let page = simplify(tree, ROOT, base, budget, |id| is_navigation(tree, id))?;
    // If it finds less text than this, Readability tries again and keeps more clutter.
    let char_threshold = (visible_text(tree, ROOT, &budget.steps).len() / 4).min(Config::default().char_threshold);
    let config = Config { char_threshold, ..Default::default() };
    match Readability::new(page, None, Some(config)).and_then(|mut readability| readability.parse()) {
        Ok(article) => convert(&article.content, budget),
        Err(_) => from_landmark(),
    }
}

fn convert(html: &str, budget: &QueryBudget) -> Result<String, TooComplex> {
    budget.steps.spend(SETUP_STEPS);
    let document = dom_query::Document::from(format!("<!doctype html><body>{html}"));
    tables::make_rectangular(&document, budget)?;
    // dom_query would run these blocks together with their neighbours.
    for node in document.root().descendants() {
        let blocks = ["aside", "caption", "dd", "dt", "figcaption", "figure", "footer", "form", "header", "main"];
        if blocks.iter().any(|name| node.has_name(name)) {
            node.rename("div");
        }
    }
    Ok(marks::resolve(document.md(None).trim()))
}
