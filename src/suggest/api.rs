//! Finds how an API's reply leads to its next page.

use std::ptr;

use serde_json::Value;

use super::draft::Draft;
use super::json::{JsonList, member};
use super::page::Page;
use super::words::{is_among, pattern, words};

/// The keys that hold a cursor, each with the parameter that usually takes it. Keys are compared by their letters alone.
const CURSORS: [(&str, &str); 9] = [
    ("nextpagetoken", "pageToken"),
    ("nextcursor cursornext cursor", "cursor"),
    ("endcursor after nextafter", "after"),
    ("nexttoken", "next_token"),
    ("continuationtoken continuation", "continuation"),
    ("nextcursormark", "cursorMark"),
    ("nextoffset", "offset"),
    ("nextpage nextpagenumber", "page"),
    ("next", "cursor"),
];
const TOTALS: &str =
    "total totalcount totalresults totalitems totalelements totalrecords totalhits nbhits numfound odatacount count";
const PAGE_NUMBERS: &str = "page pagenumber pagenum pageno pageindex currentpage p";
const OFFSETS: &str = "offset skip start startat startindex from";

/// A value outside the items.
struct Fact<'a> {
    path: String,
    key: &'a str,
    /// The letters of its key, and those of its parent's key.
    name: String,
    parent: String,
    value: &'a Value,
}

fn letters(key: &str) -> String {
    words(key).replace(' ', "")
}

/// The pagination flags for a reply whose items are `list`.
pub fn pagination(page: &Page, root: &Value, list: &JsonList) -> Draft {
    let facts = facts(root, list);
    let find = |names: &str, fits: &dyn Fn(&Value) -> bool| {
        names.split(' ').find_map(|name| facts.iter().find(|fact| fact.name == name && fits(fact.value)))
    };
    let count = list.items.len() as u64;
    let is_more = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok()).is_some_and(|it| it > count);
    let header = ["x-total-count", "x-wp-total", "x-total"].into_iter().find(|name| page.headers.contains_key(*name));
    let total_in_body = find(TOTALS, &is_more);
    let total = total_in_body.map(|fact| fact.path.clone()).or(header.map(|it| format!("%header{{{it}}}")));
    let has_more = find("hasnextpage hasmore hasnext more moreresults hasmorepages", &Value::is_boolean);
    let has_pages = find("totalpages pages pagecount lastpage nbpages", &|it| it.as_u64().is_some_and(|it| it > 1));
    let number_in = |name: &str| page.headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    let has_wordpress_pages = number_in("x-wp-totalpages") > Some(1);
    let is_url = |value: &Value| {
        let link = value.get("href").unwrap_or(value).as_str();
        link.is_some_and(|link| pattern!(r"^(https?://|/|\?)").is_match(link))
    };
    let links = page.headers.get_all(http::header::LINK).iter().filter_map(|value| value.to_str().ok());
    let says_more = header.and_then(number_in) > Some(count) || has_pages.is_some() || total_in_body.is_some();

    let mut draft = Draft { is_partial: has_more.map_or(says_more, |fact| *fact.value == true), ..Draft::default() };
    if let Some(fact) = find("next nexturl nextpage nextpageurl nextlink nexthref nexturi odatanextlink", &is_url) {
        draft.add("next", fact.path.as_str());
    } else if { links }.any(|link| pattern!(r#"(?i)rel="?([a-z]+ )*next\b"#).is_match(link)) {
        draft.add("next-link", "");
    } else if let Some(values) = root.get("continue").and_then(Value::as_object) {
        let keys = values.keys().filter(|key| is_parameter(key)).take(5);
        keys.for_each(|key| draft.add("cursor", format!("{key}=$.continue{}", member(key))));
    } else if let Some(cursor) = cursor(page, &facts) {
        draft.add("cursor", cursor);
    } else if let Some(counter) = counter(page, &facts, count)
        && (total.is_some() || has_pages.is_some() || has_more.map_or(facts.is_empty(), |fact| *fact.value == true))
    {
        draft.add("page-param", counter);
    } else if has_wordpress_pages {
        // WordPress has one name for the parameter. Other APIs that send a total may count pages or items.
        draft.add("page-param", "page");
    } else {
        return draft;
    }
    draft.is_partial = true;
    has_more.into_iter().for_each(|fact| draft.add("while", fact.path.as_str()));
    // A chain that starts in the middle cannot have all the items.
    let mut query = page.final_url.query_pairs();
    let is_later_page = query.any(|(name, value)| {
        let is_counter = is_among(&letters(&name), PAGE_NUMBERS) || is_among(&letters(&name), OFFSETS);
        if is_counter { !["0", "1"].contains(&&*value) } else { is_cursor(&name) && !value.is_empty() }
    });
    total.filter(|_| !is_later_page).into_iter().for_each(|total| draft.add("total", total));
    draft
}

/// The members of the objects that are not among the items, the outer ones first.
fn facts<'a>(root: &'a Value, list: &JsonList) -> Vec<Fact<'a>> {
    let mut facts = Vec::new();
    let mut level = vec![("$".to_owned(), "", root)];
    for _ in 0..6 {
        for (path, parent, object) in std::mem::take(&mut level) {
            let is_item = list.items.iter().take(3).any(|item| ptr::eq(*item, object));
            for (key, value) in object.as_object().into_iter().flatten().take(100).filter(|_| !is_item) {
                let path = path.clone() + &member(key);
                // Links may be listed with their relations, as in Atom.
                if let Some(link) = value.as_array().and_then(|it| it.iter().take(9).find(|link| link["rel"] == "next"))
                {
                    let path = format!("{path}[?@.rel==\"next\"]");
                    facts.push(Fact { path, key, name: "next".into(), parent: String::new(), value: link });
                }
                level.extend((value.is_object() && level.len() < 100).then(|| (path.clone(), key.as_str(), value)));
                facts.push(Fact { path, key, name: letters(key), parent: letters(parent), value });
            }
        }
    }
    facts
}

fn is_parameter(name: &str) -> bool {
    pattern!("^[A-Za-z_][A-Za-z0-9_-]{0,40}$").is_match(name)
}

fn is_cursor(parameter: &str) -> bool {
    pattern!("cursor|^after$|(page|next|continuation)token").is_match(&letters(parameter))
}

/// The value of `--cursor`. A parameter that the URL already has is the one to use.
fn cursor(page: &Page, facts: &[Fact]) -> Option<String> {
    let is_value = |value: &Value| value.is_number() || value.as_str().is_some_and(|text| !text.is_empty());
    let is_cursor_of = |fact: &Fact, names: &str| {
        is_value(fact.value) && (is_among(&fact.name, names) || is_among(&(fact.parent.clone() + &fact.name), names))
    };
    let (fact, usual) = CURSORS
        .iter()
        .find_map(|(names, usual)| Some((facts.iter().find(|fact| is_cursor_of(fact, names))?, *usual)))?;
    let usual = match usual {
        "cursor" if fact.name == "next" && fact.value.is_number() => return None,
        "pageToken" if fact.key.contains('_') => "page_token",
        "next_token" | "continuation" => fact.key,
        usual => usual,
    };
    let mut parameters = page.final_url.query_pairs().map(|(name, _)| name);
    let own = parameters.find(|name| is_parameter(name) && is_cursor(name) && is_cursor(usual));
    Some(format!("{}={}", own.as_deref().unwrap_or(usual), fact.path)).filter(|_| is_parameter(usual))
}

/// The value of `--page-param`, from a number in the URL or else one that the reply repeats.
fn counter(page: &Page, facts: &[Fact], count: u64) -> Option<String> {
    let in_url = page.final_url.query_pairs().filter(|(_, value)| value.parse::<u64>().is_ok());
    let in_reply = facts.iter().filter(|fact| fact.value.is_u64()).map(|fact| match fact.name.as_str() {
        "currentpage" => "page".into(),
        // Spring Data repeats its parameter `page` under other names.
        "pagenumber" if fact.parent == "pageable" => "page".into(),
        "number" if facts.iter().any(|other| other.name == "totalelements") => "page".into(),
        _ => fact.key.into(),
    });
    let mut names =
        in_url.map(|(name, _)| name.into_owned()).chain(in_reply).filter(|name: &String| is_parameter(name));
    names.find_map(|name| match letters(&name) {
        letters if is_among(&letters, PAGE_NUMBERS) => Some(name),
        letters => is_among(&letters, OFFSETS).then(|| format!("{name}+{count}")),
    })
}
