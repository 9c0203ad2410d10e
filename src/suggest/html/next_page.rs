//! Finds the link to the next page. Its words, a numbered pager, its URL and its surroundings each give points.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use url::Url;

use super::dom::{Dom, RELATED};
use super::link_words::{self, Wording, has_offset, page_number, wording, wording_of_hints};
use super::lists::List;
use super::locate;
use super::marks::{Mark, PLAIN, marks, quoted, tag};
use super::pager::{Pager, pagers};
use crate::page::{NodeId, ROOT};
use crate::suggest::words::{best, pattern, points, words};

/// No single sign is enough: a link that says "Next" may lead to another article, and a "2" to another list.
const NEEDED: f32 = 3.4;
/// The pager of a long page is among its first or its last links.
const STUDIED_LINKS: usize = 3000;

struct Candidate {
    id: NodeId,
    wording: Wording,
    score: f32,
}

struct Search<'a> {
    dom: &'a Dom<'a>,
    /// The page's URL, and its canonical URL.
    own_urls: Vec<Url>,
    number: u32,
    list: Option<&'a List>,
}

/// The value of `--next`. `list` is the page's main data, if that is a list.
pub fn selector(dom: &Dom, url: &Url, list: Option<&List>) -> Option<String> {
    let canonical = dom.named("link").iter().find(|&&id| has_rel(dom, id, "canonical"));
    let canonical = canonical.and_then(|&id| dom.markup.url(&dom.attribute(id, "href")?));
    let own_urls = Vec::from_iter([url.clone()].into_iter().chain(canonical));
    let number = own_urls.iter().find_map(page_number).map_or(1, |(number, _)| number);
    let search = Search { dom, own_urls, number, list };
    let pagers = pagers(dom, &|id| search.url_of(id), number);

    let links = dom.named("a");
    let skipped = STUDIED_LINKS / 2..links.len().saturating_sub(STUDIED_LINKS / 2);
    let links = links.iter().enumerate().filter(|(index, _)| !skipped.contains(index)).map(|(_, &id)| id);
    let in_head = dom.named("link").iter().copied().filter(|&id| has_rel(dom, id, "next")).take(3);
    let mut by_url: BTreeMap<Url, Vec<Candidate>> = BTreeMap::new();
    for (url, candidate) in links.chain(in_head).filter_map(|id| search.rate(id, &pagers)) {
        by_url.entry(url).or_default().push(candidate);
    }
    let score = |(url, links): &(Url, Vec<Candidate>)| {
        let leads_to = |id: &NodeId| search.url_of(*id).as_ref() == Some(url);
        let has_words = links.iter().any(|link| link.wording > Wording::Nothing);
        let is_numbered = pagers.iter().any(|pager| pager.next.as_ref().is_some_and(leads_to));
        let is_other_page =
            pagers.iter().filter(|it| it.shows_current).flat_map(|pager| &pager.others).take(60).any(leads_to);
        let strongest = links.iter().map(|link| link.score).fold(f32::MIN, f32::max);
        strongest + points([(has_words && is_numbered, 2.0), (is_other_page && !is_numbered, -3.0)])
    };
    let mut ranked = Vec::from_iter(by_url);
    ranked.sort_by_key(|(_, links)| Reverse(links.iter().map(|link| (link.score * 10.0) as i32).max()));
    let (url, mut links) = best(ranked.into_iter().take(10), score).filter(|found| score(found) >= NEEDED)?;
    links.sort_by_key(|link| Reverse(link.wording));
    links.truncate(4);
    search.selector_for(&url, &links, &pagers)
}

fn has_rel(dom: &Dom, id: NodeId, name: &str) -> bool {
    dom.attribute(id, "rel").is_some_and(|rel| rel.split_whitespace().any(|word| word.eq_ignore_ascii_case(name)))
}

impl Search<'_> {
    /// Where a link leads, unless that is nowhere or this page.
    fn url_of(&self, id: NodeId) -> Option<Url> {
        let href = self.dom.attribute(id, "href").filter(|href| !href.trim().is_empty() && !href.starts_with('#'))?;
        let mut url = self.dom.markup.url(&href)?;
        url.set_fragment(None);
        (url != self.own_urls[0]).then_some(url)
    }

    /// The link, its wrappers that have no other link, and its icons.
    fn parts(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let dom = self.dom;
        let wrappers = dom.lineage(id).skip(1).take(2).take_while(|&outer| dom.named_in("a", outer).len() == 1);
        [id].into_iter().chain(dom.elements(id).take(4)).chain(wrappers)
    }

    /// A link's text decides. Its tooltips, and then its classes and icons, count only if the text says little.
    fn wording(&self, id: NodeId) -> Wording {
        let dom = self.dom;
        let labels =
            self.parts(id).flat_map(|part| ["aria-label", "title", "alt"].map(|name| dom.attribute(part, name)));
        let labels = labels.flatten().filter(|label| label.len() < 100).map(String::from);
        let said = Vec::from_iter([dom.short_text(id, 50)].into_iter().chain(labels).map(|label| wording(&label)));
        let icon = |part| Some(words(dom.attribute(part, "src")?.rsplit('/').next()?) + " ");
        let hints: String = self.parts(id).map(|part| dom.hints(part) + &icon(part).unwrap_or_default()).collect();
        let hinted = if has_rel(dom, id, "next") { Wording::Next } else { wording_of_hints(&hints) };
        let strongest = said.iter().copied().chain([hinted]).fold(Wording::Nothing, Ord::max);
        let is_denied = said.contains(&Wording::Elsewhere) || hinted == Wording::Elsewhere;
        let says_next = said.iter().any(|it| *it >= Wording::Next) || has_rel(dom, id, "next");
        if is_denied && !says_next { Wording::Elsewhere } else { strongest }
    }

    fn rate(&self, id: NodeId, pagers: &[Pager]) -> Option<(Url, Candidate)> {
        let dom = self.dom;
        let wording = self.wording(id);
        let numbered = pagers.iter().find(|pager| pager.next == Some(id));
        let url = self.url_of(id).filter(|_| wording > Wording::Nothing || numbered.is_some())?;
        let number = page_number(&url).map(|(number, _)| number);
        let has_same_path = self.own_urls.iter().any(|own| own.path() == url.path());
        let is_paged = number.is_some() || has_offset(&url);
        let around = dom.hints_around(id, 4)
            + &words(&dom.lineage(id).take(4).filter_map(|it| dom.attribute(it, "aria-label")).collect::<String>());
        let is_in_pager =
            pattern!(r"pagin|pager|paging|\bpages\b|page ?(nav|links?|numbers?|list|bar)|seiten").is_match(&around);
        let is_beside_numbers =
            pagers.iter().any(|it| it.shows_current && dom.lineage(id).take(4).any(|outer| outer == it.container));
        let is_other_series = pattern!(
            r"calendar|datepicker|\b(month|gallery|lightbox|post navigation|(next|prev) (post|article|product))\b"
        );
        let title = dom.attribute(id, "title").filter(|title| title.len() > 12 || dom.tree.is_named(id, "link"));
        let text = Some(dom.short_text(id, 30)).filter(|text| !is_in_pager && text.contains(char::is_alphabetic));
        let title = title.or(text.map(Into::into));
        let names_other_page = dom.chars(id) > 30 || title.is_some_and(|it| link_words::wording(&it) < Wording::Next);
        let is_below = |own: &Url| url.path().starts_with(own.path().split('.').next().unwrap_or_default());
        let is_unanchored = numbered.is_some_and(|pager| !pager.shows_current) && !self.own_urls.iter().any(is_below);
        let is_jump = number.is_some_and(|number| number > self.number + 1) && numbered.is_none();
        let is_in_item = self.list.is_some_and(|list| {
            list.items.len() > 2
                && list.item_of(dom, id).is_some_and(|item| dom.chars(item) > dom.chars(dom.tree.parent(id)) + 20)
        });
        let is_beside = |list: &List| {
            let ends = [dom.span(list.items[0]).start, dom.span(list.items[list.items.len() - 1]).end];
            wording > Wording::Vague && ends.iter().any(|end| end.abs_diff(dom.span(id).start) < 80)
        };
        let score = points([
            (wording == Wording::NextPage, 3.0),
            (wording == Wording::Next, 2.0),
            (wording == Wording::Arrow, 1.25),
            (wording == Wording::Vague, 0.75),
            (numbered.is_some(), if numbered.is_some_and(|pager| pager.shows_current) { 2.5 } else { 1.0 }),
            (is_paged, 1.5),
            (has_same_path && !is_paged, 1.0),
            (number == Some(self.number + 1), 0.75),
            (is_jump && wording < Wording::NextPage, -1.0),
            (is_unanchored && wording < Wording::Vague, -2.5),
            (is_in_pager || (is_beside_numbers && numbered.is_none()), 1.0),
            (self.list.is_some(), 0.5),
            (self.list.is_some_and(is_beside), 1.0),
            (is_other_series.is_match(&around), -2.5),
            (dom.is_in(id, RELATED) && !is_in_pager, -1.5),
            (names_other_page && !is_paged && numbered.is_none(), -2.0),
            (is_in_item && !(is_in_pager && wording >= Wording::Next), -2.5),
        ]);
        Some((url, Candidate { id, wording, score }))
    }

    /// A selector must name what makes the link the next one, so that it finds the right link on the later pages too.
    fn selector_for(&self, url: &Url, links: &[Candidate], pagers: &[Pager]) -> Option<String> {
        let dom = self.dom;
        let mut candidates = Vec::new();
        for link in links.iter().filter(|link| link.wording > Wording::Nothing) {
            let own = self.signs(link.id);
            let mut scoped = locate::within_ancestors(dom, ROOT, link.id, &own);
            if let Some(part) = page_number(url).and_then(|(_, before)| quoted(&before[1..])) {
                scoped
                    .extend(own.iter().map(|it| Mark { css: format!("{}[href*={part}]", it.css), cost: it.cost + 12 }));
            }
            candidates.extend(own.into_iter().chain(scoped));
        }
        let pager = pagers.iter().find(|pager| pager.next.and_then(|id| self.url_of(id)).as_ref() == Some(url));
        candidates.extend(pager.into_iter().flat_map(|pager| self.after_current(pager)));
        candidates.sort_by_key(|mark| mark.cost);
        let finds =
            |css: &str| Vec::from_iter(dom.select(css, Some("href"), ROOT, 300).into_iter().map(|id| self.url_of(id)));
        let is_exact = |css: &String| {
            let urls = finds(css);
            !urls.is_empty() && urls.iter().all(|it| it.as_ref() == Some(url))
        };
        if let Some(exact) = candidates.into_iter().map(|mark| mark.css).take(40).find(is_exact) {
            return self.outside_items(&exact).filter(is_exact).or(Some(exact));
        }
        // Given all of a pager's links, a run takes the one that leads on.
        let link = pager.and_then(|pager| pager.next).unwrap_or(links[0].id);
        let holder = pager.map_or(dom.tree.parent(link), |pager| pager.container);
        let css = format!("{} a", locate::items(dom, &[holder])?.0);
        let is_pager = pager.is_some() || page_number(url).is_some() || has_offset(url);
        (is_pager && finds(&css).contains(&Some(url.clone()))).then_some(css)
    }

    /// A selector by label must leave out the items, because a later page may have one called "Next Level Tea".
    fn outside_items(&self, css: &str) -> Option<String> {
        let list = self.list.filter(|_| pattern!(r":contains\(|\[(aria-label|title|alt)\*=").is_match(css))?;
        let (item, _) = locate::items(self.dom, &list.items)?;
        let inside = if self.dom.tree.is_named(list.items[0], "a") { "" } else { " *" };
        Some(format!("{css}:not({item}{inside})"))
    }

    /// The selectors for each thing about the link that says "next".
    fn signs(&self, id: NodeId) -> Vec<Mark> {
        let dom = self.dom;
        let name = tag(dom, id);
        let mut signs = Vec::new();
        signs.extend(
            has_rel(dom, id, "next").then(|| Mark { css: format!("{name}[rel~=next]"), cost: u32::from(name != "a") }),
        );
        // Numbers in a label change from page to page.
        let fixed_start = |label: &str| {
            quoted(label.split(|c: char| c.is_ascii_digit()).next()?.trim())
                .filter(|_| wording(label) > Wording::Nothing)
        };
        for part in self.parts(id) {
            let classes =
                marks(dom, part).into_iter().filter(|mark| wording_of_hints(&words(&mark.css)) > Wording::Nothing);
            let mut own = Vec::from_iter(classes.map(|mark| Mark { cost: mark.cost.min(PLAIN), ..mark }));
            for attribute in ["aria-label", "title", "alt"] {
                let label = dom.attribute(part, attribute).and_then(|label| fixed_start(&label));
                own.extend(label.map(|label| Mark { css: format!("[{attribute}*={label}]"), cost: PLAIN + 1 }));
            }
            let file = dom.attribute(part, "src").and_then(|src| quoted(src.rsplit('/').next()?));
            own.extend(file.map(|file| Mark { css: format!("[src$={file}]"), cost: PLAIN * 2 }));
            signs.extend(own.into_iter().map(|Mark { css, cost }| match part {
                _ if part == id => Mark { css: format!("{name}{css}"), cost },
                _ if part < id => Mark { css: format!("{css} a"), cost: cost + 1 },
                _ => Mark { css: format!("a:has({css})"), cost: cost + 2 },
            }));
        }
        let text = dom.short_text(id, 50);
        let first_words = || fixed_start(text.trim_matches(|c: char| !c.is_alphanumeric()));
        let text = first_words().or_else(|| fixed_start(&text));
        signs.extend(text.map(|text| Mark { css: format!("a:contains({text})"), cost: PLAIN * 2 }));
        signs
    }

    /// The selectors for the link that follows the current page's number.
    fn after_current(&self, pager: &Pager) -> Vec<Mark> {
        let dom = self.dom;
        let Some((current, link)) = pager.current.zip(pager.next) else { return Vec::new() };
        let Some(sibling) = dom.next_element(current).filter(|&sibling| dom.holds(sibling, link)) else {
            return Vec::new();
        };
        let rest = if sibling == link { "a".into() } else { format!("{} a", tag(dom, sibling)) };
        let is_own =
            |mark: &Mark| marks(dom, sibling).iter().chain(&marks(dom, link)).all(|other| other.css != mark.css);
        let is_state = |mark: &Mark| !pattern!("first|[0-9]").is_match(&mark.css);
        let inner = dom.elements(current).take(2).flat_map(|inner| marks(dom, inner)).filter(is_own);
        let inner = inner.map(|mark| Mark { css: format!("{}:has({})", tag(dom, current), mark.css), ..mark });
        let states = marks(dom, current).into_iter().filter(is_own).chain(inner).filter(is_state);
        let cost = |mark: &Mark| if mark.css.contains('.') { PLAIN } else { PLAIN * 2 };
        let own = Vec::from_iter(states.map(|mark| Mark { cost: cost(&mark), css: format!("{} + {rest}", mark.css) }));
        let mut all = locate::within_ancestors(dom, ROOT, current, &own);
        all.extend(own.into_iter().map(|mark| Mark { cost: mark.cost + 12, ..mark }));
        all.into_iter().map(|mark| Mark { cost: mark.cost + 8, ..mark }).collect()
    }
}
