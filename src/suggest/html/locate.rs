//! Writes selectors for given elements. Each is tried on the page, and the cheapest that finds them is taken.

use std::collections::HashSet;

use super::dom::{Dom, HIDDEN, MENU, PRICE, RELATED, STRUCK};
use super::marks::{DECLARED, MEANINGFUL, Mark, PLAIN, best_mark, marks, quoted, tag};
use crate::page::{CssSelector, NodeId, ROOT, Tag};
use crate::suggest::words::pattern;

const TRIED_SELECTORS: usize = 36;
/// What it costs to name an ancestor as well, and to count siblings.
const ANCESTOR: u32 = 3;
const POSITION: u32 = 13;

/// An item, or the whole page, and the element in it that a selector should find first, if it has one.
pub type Target = (NodeId, Option<NodeId>);

impl Dom<'_> {
    pub fn select(&self, css: &str, attribute: Option<&str>, scope: NodeId, limit: usize) -> Vec<NodeId> {
        CssSelector::parse(css).map_or(Vec::new(), |selector| self.markup.select(&selector, attribute, scope, limit))
    }

    /// Whether two elements give the same value, as a wrapper and its only child do.
    pub fn gives_same(&self, one: NodeId, other: NodeId, attribute: Option<&str>) -> bool {
        match attribute {
            Some(name) => self.attribute(one, name) == self.attribute(other, name),
            None => one == other || (self.span(one) == self.span(other) && self.chars(one) > 0),
        }
    }
}

/// The selector for one element of the page.
pub fn on_page(dom: &Dom, id: NodeId, attribute: Option<&str>) -> Option<String> {
    field(dom, &[(ROOT, Some(id))], attribute, &|_| false)
}

/// The selector for a field. In an item without a target, it may find only what `may_find` accepts.
pub fn field(
    dom: &Dom,
    targets: &[Target],
    attribute: Option<&str>,
    may_find: &dyn Fn(NodeId) -> bool,
) -> Option<String> {
    let misses = |css: &str| -> Vec<Target> {
        let Ok(selector) = CssSelector::parse(css) else { return targets.into() };
        let is_miss =
            |&(scope, wanted): &Target| match (wanted, dom.markup.select(&selector, attribute, scope, 1).pop()) {
                (Some(wanted), found) => found.is_none_or(|found| !dom.gives_same(wanted, found, attribute)),
                (None, found) => found.is_some_and(|found| !may_find(found)),
            };
        targets.iter().copied().filter(is_miss).collect()
    };
    let best_for = |among: &[Target], prefix: &str| {
        let (scope, id) = among.iter().find_map(|&(scope, id)| Some((scope, id?)))?;
        let mut best: Option<(String, Vec<Target>)> = None;
        for css in candidates(dom, scope, id, attribute).into_iter().map(|css| format!("{prefix}{css}")) {
            let missed = misses(&css);
            if missed.is_empty() {
                return Some((css, missed));
            } else if best.as_ref().is_none_or(|(_, fewest)| missed.len() < fewest.len()) {
                best = Some((css, missed));
            }
        }
        best
    };
    let first = best_for(targets, "")?;
    // Items of two designs, such as those on sale and the rest, may need a selector each.
    let both = (targets.len() > 1).then(|| best_for(&first.1, &format!("{}, ", first.0))).flatten();
    let (css, missed) = both.filter(|(_, missed)| missed.is_empty()).unwrap_or(first);
    let present = targets.iter().filter(|(_, id)| id.is_some()).count();
    (missed.len() * 4 < present).then(|| attribute.map_or(css.clone(), |name| format!("{css}@{name}")))
}

fn cheapest(mut candidates: Vec<Mark>) -> Vec<String> {
    candidates.sort_by_key(|mark| mark.cost);
    let mut seen = HashSet::new();
    candidates.into_iter().map(|mark| mark.css).filter(|css| seen.insert(css.clone())).take(TRIED_SELECTORS).collect()
}

fn candidates(dom: &Dom, scope: NodeId, id: NodeId, attribute: Option<&str>) -> Vec<String> {
    if id == scope {
        return vec![":scope".into()];
    } else if !dom.holds(scope, id) {
        // The element is in the sibling that continues the item, as a `<dd>` continues a `<dt>`.
        let Some(sibling) = dom.next_element(scope).filter(|&sibling| dom.holds(sibling, id)) else {
            return Vec::new();
        };
        let after =
            |css: String| format!("+ {} {}", tag(dom, sibling), css.trim_start_matches(":scope")).trim_end().into();
        return candidates(dom, sibling, id, attribute).into_iter().map(after).collect();
    }
    let has_same_text = |outer: &NodeId| *outer == id || (attribute.is_none() && dom.gives_same(*outer, id, None));
    let inside_scope = std::iter::once(id).chain(dom.tree.ancestors(id)).take_while(|&outer| outer != scope);
    let mut all = Vec::new();
    for element in inside_scope.take(4).take_while(has_same_text) {
        let mut own = marks(dom, element);
        own.truncate(4);
        all.extend(within_ancestors(dom, scope, element, &own));
        if dom.tree.parent(element) == scope {
            all.extend(own.iter().map(|mark| Mark { css: format!("> {}", mark.css), cost: mark.cost + ANCESTOR }));
        }
        // On a whole page, the first `<p>` or `<a>` is the right one only by chance.
        all.extend(own.into_iter().filter(|mark| scope != ROOT || mark.is_telling() || mark.css.starts_with('.')));
    }
    all.extend(by_label(dom, scope, id));
    let mut candidates = cheapest(all);
    // The markup around a price often holds the old price too, on the pages or items that have one.
    if attribute.is_none() && dom.is_in(dom.tree.parent(id), PRICE) && !dom.is_in(id, STRUCK) {
        let ordered = |css: &String| {
            let without_old = format!("{css}:not(del *)");
            let may_be_in_old = scope == ROOT && pattern!("(?i)amount|money|bdi").is_match(css);
            if may_be_in_old { [without_old, css.clone()] } else { [css.clone(), without_old] }
        };
        candidates = candidates.iter().flat_map(ordered).take(TRIED_SELECTORS).collect();
    }
    candidates.extend(by_position(dom, scope, id));
    candidates
}

/// Each of `own` after a mark of one of the element's ancestors.
pub fn within_ancestors(dom: &Dom, scope: NodeId, id: NodeId, own: &[Mark]) -> Vec<Mark> {
    let mut all = Vec::new();
    for (level, ancestor) in dom.tree.ancestors(id).take_while(|&it| it != scope && it != ROOT).take(7).enumerate() {
        let mut outer = marks(dom, ancestor);
        outer.truncate(2);
        outer.retain(|mark| {
            scope != ROOT || mark.is_telling() || !mark.css.starts_with(char::is_alphabetic) || level == 0
        });
        if dom.tag(ancestor) == Tag::Cell && scope != ROOT {
            outer.push(Mark { css: nth(dom, ancestor), cost: PLAIN * 2 });
        }
        for (outer, inner) in outer.iter().flat_map(|outer| own.iter().map(move |inner| (outer, inner))) {
            let cost = outer.cost + inner.cost.min(PLAIN + inner.cost / 4) + ANCESTOR + level as u32 / 2;
            all.push(Mark { css: format!("{} {}", outer.css, inner.css), cost });
            all.extend((level == 0).then(|| Mark { css: format!("{} > {}", outer.css, inner.css), cost: cost + 1 }));
        }
    }
    all.extend((dom.tag(id) == Tag::Cell && scope != ROOT).then(|| Mark { css: nth(dom, id), cost: POSITION - 4 }));
    all
}

/// The label before the element or before its wrapper: the `<th>` of a `<td>`, or a short text that ends in a colon.
pub fn label(dom: &Dom, scope: NodeId, id: NodeId) -> Option<(NodeId, NodeId)> {
    let mut wrappers = dom.lineage(id).take(3).take_while(|&outer| outer != scope && dom.chars(outer) == dom.chars(id));
    wrappers.find_map(|value| {
        let label = dom.tree.previous_element(value).filter(|&it| dom.span(it).end == dom.span(value).start)?;
        let text = dom.short_text(label, 40);
        let is_pair = dom.tree.previous_element(label).is_none() && dom.next_element(value).is_none();
        let is_label = text.ends_with([':', '：'])
            || (["th", "dt", "label"].contains(&dom.name(label).as_str()) && dom.name(label) != dom.name(value))
            || (is_pair && scope == ROOT && ["td", "b", "strong"].contains(&dom.name(label).as_str()))
            || pattern!(r"\b(label|key) $").is_match(&dom.hints(label));
        (is_label && text.contains(char::is_alphabetic)).then_some((label, value))
    })
}

fn by_label(dom: &Dom, scope: NodeId, id: NodeId) -> Vec<Mark> {
    let Some((label, value)) = label(dom, scope, id) else { return Vec::new() };
    let Some(text) = quoted(dom.markup.text(label).trim_end_matches([':', '：', ' '])) else { return Vec::new() };
    let css = format!("{}:contains({text}) + {}", tag(dom, label), tag(dom, value));
    // In a list the label may be what varies, and "Price" is in "List Price" too, so there a class is tried first.
    let cost = if scope == ROOT && !dom.is_in(id, PRICE) { DECLARED + 1 } else { MEANINGFUL + 6 };
    let innermost = Mark { css: css.replacen(":contains", ":not(:has(div)):contains", 1), cost: cost + 6 };
    vec![Mark { css, cost }, innermost]
}

/// The element's name, and its place among the siblings of that name unless it is the only one.
fn nth(dom: &Dom, id: NodeId) -> String {
    let namesakes =
        Vec::from_iter(dom.children(dom.tree.parent(id)).filter(|&it| dom.tree.is_named(it, dom.tree.name(id))));
    let place = namesakes.partition_point(|&it| it <= id);
    if namesakes.len() == 1 { tag(dom, id) } else { format!("{}:nth-of-type({place})", tag(dom, id)) }
}

/// The last resort: the element's place among its siblings, and their parent's, up to the item or a good mark.
fn by_position(dom: &Dom, scope: NodeId, id: NodeId) -> Vec<String> {
    let mut path = nth(dom, id);
    let mut found = Vec::from_iter((scope != ROOT).then(|| path.clone()));
    for ancestor in dom.tree.ancestors(id).take(16) {
        if ancestor == scope {
            found.push(if scope == ROOT { path } else { format!("> {path}") });
            break;
        }
        let best = best_mark(dom, ancestor);
        found.extend((best.is_telling() && found.len() < 3).then(|| format!("{} > {path}", best.css)));
        path = format!("{} > {path}", nth(dom, ancestor));
    }
    found
}

/// Whether the second half of the items is a copy of the first, as on a page with one list for each size of screen.
pub fn is_doubled(dom: &Dom, items: &[NodeId]) -> bool {
    let (first, second) = items.split_at(items.len() / 2);
    let link = |id| dom.attribute(*dom.named_in("a", id).first().unwrap_or(&id), "href");
    let is_copy = |(&one, &other): (&NodeId, &NodeId)| {
        dom.chars(one) == dom.chars(other) && link(one) == link(other) && dom.markup.text(one) == dom.markup.text(other)
    };
    // Any other block, such as the featured items, may equal the list on this page only.
    let is_for_a_size = |own: NodeId, other: NodeId| {
        let ancestors = std::iter::once(own).chain(dom.tree.ancestors(own));
        let mut classes = ancestors.take_while(|&id| !dom.holds(id, other)).filter_map(|id| dom.attribute(id, "class"));
        classes.any(|class| pattern!("(?i)mobile|desktop|hidden|hide|-none").is_match(&class))
    };
    first.len() > 1
        && first.len() == second.len()
        && dom.tree.parent(first[first.len() - 1]) != dom.tree.parent(second[0])
        && first.iter().zip(second).all(is_copy)
        && !first.iter().zip(&first[1..]).all(is_copy)
        && is_for_a_size(first[0], second[0])
}

/// The selector for a list's items, and its matches. Those may include more items of the same kind, at other depths.
pub fn items(dom: &Dom, members: &[NodeId]) -> Option<(String, Vec<NodeId>)> {
    let first = members[0];
    let last = marks(dom, members[members.len() - 1]);
    let mut own = marks(dom, first);
    own.retain(|mark| last.iter().any(|other| other.css == mark.css));
    own.truncate(4);
    let with_tag = |mark: &Mark| Mark { css: tag(dom, first) + &mark.css, cost: mark.cost + 1 };
    let mut all = within_ancestors(dom, ROOT, first, &own);
    all.extend(own.iter().filter(|mark| mark.css.starts_with(['.', '['])).map(with_tag));
    all.extend(own.iter().cloned());
    for child in dom.children(first).take(3).map(|child| best_mark(dom, child)) {
        all.push(Mark { css: format!("{}:has(> {})", tag(dom, first), child.css), cost: child.cost + POSITION - 2 });
    }
    let mut candidates = cheapest(all);
    // XML may have its items at the top, where they have no parent that a selector could name.
    let parent = dom.tree.ancestors(first).next().filter(|&parent| parent != ROOT);
    let parents = parent.into_iter().flat_map(|parent| by_position(dom, ROOT, parent));
    candidates.extend(parents.map(|parent| format!("{parent} > {}", own.first().map_or("*", |mark| &mark.css))));

    let region = |id| dom.regions(id) & (MENU | RELATED | HIDDEN);
    let class = |id| dom.attribute(id, "class").unwrap_or_default().split_ascii_whitespace().next().map(String::from);
    let first_child = |id| dom.children(id).next().map(|child| dom.name(child));
    let is_alike = |id| {
        let has_same_name = (class(first).is_some() || dom.path(id) == dom.path(first)) && class(id) == class(first);
        has_same_name
            && dom.tag(id) == dom.tag(first)
            && region(id) == region(first)
            && first_child(id) == first_child(first)
    };
    let mut nearest: Option<(String, Vec<NodeId>)> = None;
    for css in candidates {
        let found = dom.select(&css, None, ROOT, members.len() * 2 + 2);
        let extra = Vec::from_iter(found.iter().copied().filter(|id| members.binary_search(id).is_err()));
        if found.len() - extra.len() < members.len() || extra.len() > members.len() {
            continue;
        }
        let is_nested = found.windows(2).any(|pair| dom.holds(pair[0], pair[1]));
        let is_sibling = |id| dom.tree.parent(id) == dom.tree.parent(first);
        let are_alike = extra.iter().all(|&id| is_alike(id) && (class(first).is_some() || is_sibling(id)));
        if are_alike && !is_nested && !is_doubled(dom, &found) {
            return Some((css, found));
        } else if nearest.as_ref().is_none_or(|(_, fewest)| found.len() < fewest.len()) {
            nearest = Some((css, found));
        }
    }
    nearest
}
