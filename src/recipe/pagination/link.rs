//! Pagination by a URL in the page.

use regex::{Regex, regex};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::cursor::is_absent;
use super::style::{CurrentPage, NextRequest, NoRequest, ParsedPage, Style};
use crate::job::{PageRole, drop_anchor, parse_url};
use crate::page::{LabelledLink, Selector, TooComplex, http_url};

const MAX_MATCHES: usize = 10_000;

pub struct Link(pub Selector);

impl Style for Link {
    /// One link gives its URL, and several give an array of [`LabelledLink`]s. A button that only a script can follow
    /// gives an object with its attribute, which is no end.
    fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        if !self.0.reads_markup() {
            return page.value(&self.0);
        }
        let mut links = page.document.labelled_links(&self.0, MAX_MATCHES)?;
        links.retain(|link| !is_disabled(&link.href));
        if links.iter().all(|link| link.href.ends_with('#'))
            && let Some((name, value)) = page.document.script_attribute(&self.0)?
        {
            return Ok(json!({name: value}));
        }
        Ok(if links.iter().all(|link| link.href == links[0].href) {
            links.pop().map(|link| link.href).into()
        } else {
            json!(links)
        })
    }

    fn next(&self, found: &Value, page: &CurrentPage<'_>) -> Result<NextRequest, NoRequest> {
        follow(found, page)
    }
}

/// Whether it is the link of a button that does nothing.
fn is_disabled(href: &str) -> bool {
    let script = href.to_ascii_lowercase().replace([' ', ';', '(', ')', '0'], "");
    ["", "javascript:", "javascript:void"].contains(&script.as_str())
}

/// The request for a URL, an object with `href`, or the one in an array of those that leads on.
pub fn follow(found: &Value, page: &CurrentPage<'_>) -> Result<NextRequest, NoRequest> {
    if found.get("href").is_some_and(is_absent) {
        return Err(NoRequest::End);
    }
    let parse = |value: &Value| {
        let bare = || Some(LabelledLink { href: value.as_str()?.into(), text: String::new(), hints: String::new() });
        let link = bare().or_else(|| LabelledLink::deserialize(value).ok())?;
        let mut url = http_url(page.url, &link.href)?;
        drop_anchor(&mut url);
        Some((url, link))
    };
    let values = found.as_array().map_or(std::slice::from_ref(found), Vec::as_slice);
    let links: Vec<_> = values.iter().filter_map(parse).collect();
    let previous = page.series.job.found_on.as_ref().filter(|_| page.series.job.is_next_page());
    let previous = previous.and_then(|url| parse_url(url).ok());
    let url = match links.as_slice() {
        [] => return Err(NoRequest::Unusable(values.first().map_or(found, |it| it.get("href").unwrap_or(it)).clone())),
        [(url, _)] => url,
        links => leading_on(links, page.url, previous.as_ref(), page.chain.pages + 1).ok_or(NoRequest::End)?,
    };
    let may_be_first = previous.is_none() && distance(page.url, url) == Some(0) && url != page.url;
    let role = if may_be_first { PageRole::MayBeFirst } else { PageRole::Next };
    Ok(NextRequest { role, may_overlap: may_be_first, ..NextRequest::link(url.clone()) })
}

/// Which of a pager's links leads on from `current`, the chain's page number `position`.
fn leading_on<'a>(
    links: &'a [(Url, LabelledLink)],
    current: &Url,
    previous: Option<&Url>,
    position: u32,
) -> Option<&'a Url> {
    let next_words =
        regex!(r"(?i)\bnext|_next|\bweiter|nächste|suivant|siguiente|próxim|successiv|volgende|далее|次|下一|^[>›→]$");
    let back_words =
        regex!(r"(?i)\bprev(ious)?\b|_prev|\bback\b|\bfirst\b|zurück|précédent|anterior|vorige|назад|上一|^[<‹«←]+$");
    let says = |words: &Regex, link: &LabelledLink| words.is_match(&link.text) || words.is_match(&link.hints);
    // Some sites count down, from their newest page.
    let counts_down = previous.and_then(|previous| distance(previous, current)).is_some_and(|steps| steps < 0);
    let ahead = |url: &Url| distance(current, url).map(|steps| if counts_down { -steps } else { steps });
    let others = || links.iter().filter(|(url, _)| url != current && Some(url) != previous);
    let onward = || others().filter(|(url, link)| ahead(url).map_or(!says(back_words, link), |steps| steps >= 0));
    // Where text runs from right to left, an arrow to the right leads back, perhaps to the first page under its number.
    let is_arrow_back = |(url, link): &&(Url, LabelledLink)| {
        regex!("^[>›→]$").is_match(&link.text) && previous.is_some_and(|previous| distance(previous, url) == Some(0))
    };
    let by_label =
        others().filter(|it| !is_arrow_back(it)).find(|(_, link)| says(next_words, link) && !says(back_words, link));
    let by_text = || onward().find(|(_, link)| link.text.parse() == Ok(position + 1));
    let nearest = || onward().filter(|(url, _)| ahead(url).is_some()).min_by_key(|(url, _)| ahead(url));
    // A pager has its link back before its link on.
    let by_place = || if previous.is_none() { onward().next() } else { onward().next_back() };
    by_label.or_else(by_text).or_else(nearest).or_else(by_place).map(|(url, _)| url)
}

/// How many pages `to` is after `from`, if their URLs differ in one number. A URL without that number is page 1.
fn distance(from: &Url, to: &Url) -> Option<i64> {
    let part_pattern = regex!("[0-9]+|[A-Za-z]+");
    let parts = |url| part_pattern.find_iter(Url::as_str(url)).map(|part| part.as_str()).collect::<Vec<_>>();
    let from = parts(from);
    let to = parts(to);
    let start = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
    let end = from[start..].iter().rev().zip(to[start..].iter().rev()).take_while(|(one, other)| one == other).count();
    match (&from[start..from.len() - end], &to[start..to.len() - end]) {
        ([from], [to]) => Some(to.parse::<i64>().ok()? - from.parse::<i64>().ok()?),
        ([], [to] | [_, to]) => Some(to.parse::<i64>().ok()? - 1),
        ([from] | [_, from], []) => Some(1 - from.parse::<i64>().ok()?),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(path: &str) -> Url {
        Url::parse("http://a.test/7/list").unwrap().join(path).unwrap()
    }

    #[test]
    fn the_link_that_leads_on_is_chosen() {
        // Each link is its URL, with its text after a colon.
        for (previous, current, links, expected) in [
            ("", "list", "?p=1:1 ?p=2:2 ?p=9:9", Some("?p=2")),
            ("", "list", "?p=0:1 ?p=1:2", Some("?p=1")),
            ("", "?p=5", "?p=2:2 ?p=4:4 ?p=9:Last ?p=6:6", Some("?p=6")),
            ("list", "?p=2", "?p=1: ?p=3:", Some("?p=3")),
            ("list", "?p=2", "?p=9:« ?p=3:‹ ?p=1:› ?p=1:»", Some("?p=3")),
            ("list", "?p=2", "list:Newest ?p=1:Next", Some("?p=1")),
            ("?p=9", "?p=10", "?p=1:1 ?p=8:8 ?p=9:9 ?p=10:10", None),
            ("?p=9", "?p=8", "?p=10: ?p=9: ?p=7: ?p=1:", Some("?p=7")),
            ("list", "?after=k", "?after=z:Next ?before=j:Back", Some("?after=z")),
            ("list", "?after=k", "?before=j: ?after=z:", Some("?after=z")),
            ("list", "?after=k", "?from=a:First ?before=j:Previous", None),
        ] {
            let link = |(href, text): (&str, &str)| {
                (url(href), LabelledLink { href: href.into(), text: text.into(), hints: String::new() })
            };
            let links: Vec<_> = links.split(' ').filter_map(|it| it.split_once(':')).map(link).collect();
            let previous = (!previous.is_empty()).then(|| url(previous));
            let chosen = leading_on(&links, &url(current), previous.as_ref(), 1 + u32::from(previous.is_some()));
            assert_eq!(chosen, expected.map(url).as_ref(), "{current}");
        }
    }

    #[test]
    fn only_a_script_that_does_nothing_is_no_link() {
        let links = ["", "javascript:;", "JavaScript: void(0);", "javascript:go(2)"];
        assert_eq!(links.map(is_disabled), [true, true, true, false]);
    }
}
