//! Reads numbered pagers: which page is the current one, and which link leads to the page after it.

use std::collections::BTreeSet;

use url::Url;

use super::dom::{Dom, SPOKEN, UNSHOWN};
use crate::page::{NodeId, Tag};
use crate::suggest::words::pattern;

/// A pager is small. These limits leave room for one that lists a hundred pages.
const MAX_NODES: usize = 800;
const MAX_PAGERS: usize = 300;

pub struct Pager {
    pub container: NodeId,
    /// The element that shows the current page. `None` if that is plain text, or is not shown.
    pub current: Option<NodeId>,
    /// Whether the pager itself says which page is the current one.
    pub shows_current: bool,
    pub next: Option<NodeId>,
    /// The links to all the other pages.
    pub others: Vec<NodeId>,
}

/// A page's number, or the range of its items, as in `21-40`.
struct Number {
    first: u32,
    last: u32,
    element: Option<NodeId>,
    link: Option<NodeId>,
    is_marked: bool,
}

fn parse(text: &str) -> Option<(u32, u32)> {
    let found = pattern!(r"^[\[( ]*(?:(?i:page|seite) |第 ?)?([0-9]{1,5})(?: ?[-–] ?([0-9]{1,5}))?[\]). 页頁]*$")
        .captures(text)?;
    let first = found[1].parse().ok()?;
    Some((first, found.get(2).map_or(Some(first), |last| last.as_str().parse().ok())?))
}

/// The element's text, without what it says to screen readers, as in "Page 2" or "(current)".
fn number_in(dom: &Dom, id: NodeId) -> Option<(u32, u32)> {
    let texts = dom.tree.descendants(id).take(12).filter(|&text| dom.is_text(text) && dom.chars(id) < 30);
    let mut numbers = texts.filter(|&text| !dom.is_in(text, SPOKEN)).map(|text| dom.tree.content(text));
    let only = numbers.next().filter(|_| numbers.next().is_none());
    only.and_then(|text| parse(text.trim())).or_else(|| parse(&dom.short_text(id, 16)))
}

/// `url_of` gives a link's URL, unless it leads nowhere or to this page. `page_number` is the one in this page's URL.
pub fn pagers(dom: &Dom, url_of: &dyn Fn(NodeId) -> Option<Url>, page_number: u32) -> Vec<Pager> {
    let mut containers = BTreeSet::new();
    let numbered = dom.named("a").iter().filter(|&&link| dom.chars(link) < 30 && number_in(dom, link).is_some());
    for &link in numbered {
        let container = dom.tree.ancestors(link).take(4).find(|&outer| dom.chars(outer) > dom.chars(link));
        containers.extend(container.filter(|&it| dom.tree.descendants(it).len() <= MAX_NODES));
    }
    // The pager of a long page is at its start or its end.
    let skipped = MAX_PAGERS / 2..containers.len().saturating_sub(MAX_PAGERS / 2);
    let kept = containers.into_iter().enumerate().filter(|(index, _)| !skipped.contains(index));
    kept.filter_map(|(_, container)| read(dom, container, url_of, page_number)).collect()
}

fn read(dom: &Dom, container: NodeId, url_of: &dyn Fn(NodeId) -> Option<Url>, page_number: u32) -> Option<Pager> {
    let numbers = numbers(dom, container, url_of);
    // The number of the current page follows that of the page before, or comes before that of the next.
    let has_neighbour = |&index: &usize| {
        let follows = |at: usize| numbers.get(at + 1).is_some_and(|it| it.first == numbers[at].last + 1);
        (follows(index) && numbers[index + 1].link.is_some())
            || (index > 0 && follows(index - 1) && numbers[index - 1].link.is_some())
    };
    let among = |holds: &dyn Fn(&Number) -> bool| {
        Vec::from_iter((0..numbers.len()).filter(|&it| holds(&numbers[it])).filter(has_neighbour))
    };
    let marked = among(&|number| number.is_marked);
    let shown = if marked.len() == 1 { marked } else { among(&|number| number.link.is_none()) };
    let current = match shown[..] {
        [index] => Some(&numbers[index]),
        [] => None,
        // The days of a calendar are numbers too, of which many have no link.
        _ => return None,
    };
    let wanted = current.map_or(page_number, |number| number.last) + 1;
    let next = numbers.iter().filter(|number| number.first == wanted).find_map(|number| number.link);
    let others = Vec::from_iter(numbers.iter().filter_map(|number| number.link).filter(|&link| Some(link) != next));
    let is_pager =
        current.is_some() || (next.is_some() && numbers.iter().any(|number| number.first.abs_diff(wanted) == 1));
    let element = current.and_then(|number| number.element);
    is_pager.then_some(Pager { container, current: element, shows_current: current.is_some(), next, others })
}

fn numbers(dom: &Dom, container: NodeId, url_of: &dyn Fn(NodeId) -> Option<Url>) -> Vec<Number> {
    let mut numbers = Vec::new();
    let mut done = 0;
    for id in dom.tree.descendants(container).filter(|&id| !dom.is_in(id, UNSHOWN)) {
        let is_link = dom.tag(id) == Tag::A;
        let found = match id {
            _ if id < done => None,
            _ if is_link => number_in(dom, id),
            _ if dom.tree.is_named(id, "input") => dom.attribute(id, "value").and_then(|value| parse(&value)),
            // Plain text may have separators or a label around the number, as in "Pages: 1 |".
            _ if dom.is_text(id) && dom.chars(id) < 30 => {
                let text = dom.tree.content(id);
                parse(text.rsplit(':').next().unwrap_or_default().trim_matches(|c: char| !c.is_alphanumeric()))
            }
            _ => None,
        };
        if is_link && id >= done {
            done = dom.tree.end(id);
        }
        let Some((first, last)) = found else { continue };
        let wrappers = dom.lineage(id).take_while(|&outer| outer != container && dom.chars(outer) < dom.chars(id) + 25);
        let wrappers = Vec::from_iter(wrappers.filter(|&outer| dom.tree.node(outer).is_element()));
        let is_marked = wrappers.iter().any(|&outer| {
            let says_current =
                pattern!(r"\b(current[a-z]*|curr?|active[a-z]*|selected|sel|on|now|here|this ?page|actual)\b");
            dom.attribute(outer, "aria-current").is_some_and(|value| value != "false")
                || says_current.is_match(&dom.hints(outer))
        });
        let link = Some(id).filter(|_| is_link && url_of(id).is_some());
        numbers.push(Number { first, last, element: wrappers.last().copied(), link, is_marked });
    }
    numbers
}
