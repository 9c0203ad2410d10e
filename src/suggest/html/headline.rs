//! Finds the heading that names what a page is about. It is not always an `<h1>`, which may be the site's logo.

use std::collections::HashSet;

use super::dom::{Dom, HIDDEN, MENU, RELATED};
use super::locate;
use crate::page::{NodeId, ROOT};
use crate::suggest::words::{best, points, words};

pub struct Headline {
    pub element: Option<NodeId>,
    /// Its text, or else the page's title.
    pub text: String,
}

impl Headline {
    pub fn of(dom: &Dom) -> Self {
        let in_head = || dom.named("title").first().map(|&id| dom.markup.text(id));
        let title = dom.meta("og:title").map(|(_, title)| title).or_else(in_head).unwrap_or_default();
        let title = crate::text::shorten(&title, 300).into_owned();
        let headings = ["h1", "h2", "h3"].into_iter().flat_map(|name| dom.named(name).iter().copied().take(40));
        let named =
            dom.select("[itemprop=name], [class*=product i]:is([class*=title i], [class*=name i])", None, ROOT, 20);
        // Older pages set the name in a plain element, and repeat it in the title.
        let is_title = |&id: &NodeId| {
            dom.is_text(id)
                && dom.tree.parent(id) != ROOT
                && (title.len() / 3..title.len()).contains(&dom.chars(id))
                && title.contains(dom.tree.content(id).trim())
        };
        let plain = dom.tree.descendants(ROOT).take(20_000).filter(is_title).take(5).map(|id| dom.tree.parent(id));
        let score = |&id: &NodeId| {
            let text = dom.short_text(id, 250);
            let is_linked = !dom.named_in("a", id).is_empty() || dom.tree.is_named(dom.tree.parent(id), "a");
            3.0 * similarity(&text, &title)
                + points([
                    (dom.tree.is_named(id, "h1"), 2.0),
                    (text.is_empty(), -9.0),
                    (is_linked, -1.0),
                    (dom.is_in(id, MENU | RELATED | HIDDEN), -1.0),
                    (dom.hints_around(id, 1).contains("logo"), -2.0),
                ])
        };
        let element = best(headings.chain(named).chain(plain), score).filter(|id| score(id) >= 1.0);
        Self { element, text: element.map_or(title, |id| dom.markup.text(id)) }
    }

    pub fn selector(&self, dom: &Dom) -> Option<String> {
        let in_head =
            || dom.meta("og:title").map(|(css, _)| css).or(dom.named("title").first().map(|_| "title".into()));
        self.element.and_then(|id| locate::on_page(dom, id, None)).or_else(in_head)
    }
}

/// The share of their words that two texts have in common.
pub fn similarity(one: &str, other: &str) -> f32 {
    let [one, other] = [one, other].map(words);
    let [one, other] = [&one, &other].map(|words| HashSet::<&str>::from_iter(words.split_whitespace()));
    2.0 * one.intersection(&other).count() as f32 / (one.len() + other.len()).max(1) as f32
}
