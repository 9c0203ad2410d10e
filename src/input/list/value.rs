//! Tests on one line or cell: what surrounds it, and whether it is a URL or a column's name.

use regex::{Regex, regex};
use serde_json::Value;

use crate::job::{parse_url, scheme};
use crate::text::safe_excerpt;

const OPENING_QUOTES: [char; 10] = ['"', '\'', '`', '“', '”', '„', '‘', '’', '«', '<'];
const CLOSING_QUOTES: [char; 9] = ['"', '\'', '`', '“', '”', '‘', '’', '»', '>'];
const LINK_WORDS: [&str; 10] = ["url", "uri", "link", "href", "website", "site", "page", "domain", "host", "address"];
/// What people type where a URL is missing.
const MISSING_VALUE_WORDS: [&str; 13] =
    ["no", "not", "none", "null", "na", "nan", "tbd", "todo", "bad", "broken", "invalid", "missing", "unknown"];
/// Top-level domains that in a table more often end a file's name.
const FILE_ENDINGS: [&str; 7] = ["zip", "mov", "md", "py", "sh", "rs", "java"];
const PRIVATE_ENDINGS: [&str; 5] = ["test", "example", "localhost", "local", "internal"];

/// Spaces of every width, byte-order marks left by `cat`, NUL filling, and the end mark of DOS files.
pub fn is_padding(c: char) -> bool {
    c.is_whitespace()
        || matches!(c, '\0' | '\u{1a}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}')
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(is_padding)
}

/// The value without padding, quotes or Markdown. A final quote goes only with an opening one, since a URL may end in it.
pub fn strip_wrappers(text: &str) -> &str {
    let text = trim(text);
    let text = text.strip_prefix("**").and_then(|rest| rest.strip_suffix("**")).unwrap_or(text);
    if let Some(url) = whole_link(text) {
        return url;
    }
    match text.strip_prefix(OPENING_QUOTES) {
        // A list pasted from a program has a comma after the quote.
        Some(rest) => trim(rest.trim_end_matches([',', ';']).strip_suffix(CLOSING_QUOTES).unwrap_or(rest)),
        None => text,
    }
}

/// `[text](url)` or `[text](<url> "title")`. The text may hold brackets, and the URL parentheses.
fn link_pattern() -> &'static Regex {
    regex!(r#"\[(?:[^\[\]]|\[[^\[\]]*\])*\]\( *(<[^<>]+>|(?:[^\s()]|\([^\s()]*\))+)(?: +"[^"]*")? *\)"#)
}

fn link_target<'t>(link: &regex::Captures<'t>) -> &'t str {
    link.get(1).map_or("", |url| url.as_str().trim_matches(['<', '>']))
}

/// The URLs of the Markdown links in `text`.
pub fn markdown_links(text: &str) -> impl Iterator<Item = &str> {
    link_pattern().captures_iter(text).map(|link| link_target(&link))
}

/// The URL, if `text` is one link and nothing else. Slack writes a link as `<url|text>`.
fn whole_link(text: &str) -> Option<&str> {
    match text.as_bytes().first()? {
        b'[' => link_pattern().captures(text).filter(|link| link[0].len() == text.len()).map(|link| link_target(&link)),
        b'<' => Some(text[1..].strip_suffix('>')?.split_once('|')?.0).filter(|url| !url.contains(['?', '>'])),
        _ => None,
    }
}

/// The line without a remark such as ` # slow`, which would leave a space at the end of the URL's path.
pub fn without_comment(line: &str) -> &str {
    let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with([' ', '\t']));
    comment.map_or(line, |(at, _)| &line[..at])
}

/// A cell's URL, or its URLs if it is a JSON list, as a CSV output writes them.
pub fn url_or_urls(cell: String) -> Value {
    let list = cell.starts_with('[').then(|| serde_json::from_str::<Vec<String>>(&cell).ok()).flatten();
    list.map_or(cell.into(), Value::from)
}

/// `"a", "b", "c"`, for a message.
pub fn quoted_list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter().map(|name| format!("\"{}\"", safe_excerpt(strip_wrappers(name.as_ref()))));
    let first: Vec<_> = names.by_ref().take(30).collect();
    first.join(", ") + if names.next().is_some() { ", …" } else { "" }
}

/// How strong the evidence is that a value is meant as a URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UrlEvidence {
    None,
    /// It could be fetched, but so could `photo.jpg` and `J.Smith`.
    Dotted,
    /// A host name with a known ending, an address or a port.
    Host,
    /// It starts with `http://` or `https://`.
    Scheme,
}

pub fn url_evidence(text: &str) -> UrlEvidence {
    let text = strip_wrappers(text);
    let Ok(url) = parse_url(text) else { return UrlEvidence::None };
    if scheme(text).is_some() {
        return UrlEvidence::Scheme;
    }
    let has_known_ending = |name: &str| {
        let ending = name.rsplit('.').next().unwrap_or(name);
        let known = psl::suffix(name.as_bytes()).is_some_and(|suffix| suffix.is_known());
        PRIVATE_ENDINGS.contains(&ending) || (known && (url.path() != "/" || !FILE_ENDINGS.contains(&ending)))
    };
    if url.port().is_some() || url.domain().is_none_or(has_known_ending) {
        UrlEvidence::Host
    } else {
        UrlEvidence::Dotted
    }
}

pub fn is_url(text: &str) -> bool {
    parse_url(strip_wrappers(text)).is_ok()
}

pub fn same_name(one: &str, other: &str) -> bool {
    strip_wrappers(one).to_lowercase() == strip_wrappers(other).to_lowercase()
}

fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Whether `text` could head a column: `Quelle` could, `n/a`, `not a url` and `htp://a` could not.
pub fn could_be_name(text: &str) -> bool {
    text.contains(char::is_alphabetic)
        && !text.contains(['/', '.', '@'])
        && scheme(text).is_none_or(|name| name.len() + 1 == text.len())
        && !words(text).iter().any(|word| MISSING_VALUE_WORDS.contains(&word.as_str()))
}

/// Whether `text` names a column of URLs in at most three words, as `Link` and `product_url` do.
pub fn is_url_column_name(text: &str) -> bool {
    let words = words(text);
    let about_links =
        |word: &String| LINK_WORDS.contains(&word.as_str()) || LINK_WORDS.contains(&word.trim_end_matches('s'));
    words.len() <= 3 && words.iter().any(about_links) && (could_be_name(text) || text.ends_with(".url"))
}

/// Whether `text` names a column of URLs in one word.
pub fn is_one_word_url_column_name(text: &str) -> bool {
    words(text).len() == 1 && is_url_column_name(text)
}
