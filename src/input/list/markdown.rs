//! The Markdown that surrounds URLs in a pasted list: bullets, emphasis, code fences and rules.

use regex::regex;

use super::value::{markdown_links, strip_wrappers, without_comment};

/// Whether a trimmed line is a code fence, a rule, or the `|---|---|` under a table's header.
pub fn is_decoration(line: &str) -> bool {
    let is_fence = |fence| {
        line.strip_prefix(fence)
            .is_some_and(|rest: &str| rest.chars().all(|c| c.is_alphanumeric() || "`~ ".contains(c)))
    };
    is_fence("```")
        || is_fence("~~~")
        || line.len() >= 3 && line.bytes().all(|byte| b"-=*|:+ ".contains(&byte)) && line.contains(['-', '=', '*'])
}

/// The URL in an item of a list, or in a line that starts with a link. Words may stand around it.
pub fn url_in_item(line: &str) -> Option<&str> {
    // Nearly every line starts with its URL, and then the pattern need not be compiled.
    if line.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return None;
    }
    let list_marker = regex!(r"^(([-*+>•◦▪–]|[0-9]{1,9}[.)]|\[[ xX]\]|\[[^\]]+\]:)\s+)+");
    let item = match list_marker.find(line) {
        Some(marker) => &line[marker.end()..],
        None if line.starts_with('[') => line,
        None => return None,
    };
    let mut urls: Vec<&str> = markdown_links(item).collect();
    if urls.is_empty() {
        urls = without_comment(item).split_whitespace().filter_map(autolink).collect();
    }
    // With several URLs the item stays whole, and becomes a dead letter.
    Some(if let [url] = urls[..] { url } else { strip_wrappers(without_comment(item)) })
}

/// The URL in a word of running text. As on GitHub, final punctuation and unmatched parentheses are not part of it.
fn autolink(word: &str) -> Option<&str> {
    let inside = word.trim_start_matches(['(', '*', '_', '~']);
    let opening = &word[..word.len() - inside.len()];
    let mut unmatched = inside.matches(')').count().saturating_sub(inside.matches('(').count());
    let url = strip_wrappers(inside.trim_end_matches(|c| match c {
        ')' => unmatched.checked_sub(1).map(|fewer| unmatched = fewer).is_some(),
        // Identifiers in URLs may end in these, so they are removed only as the end of emphasis.
        '*' | '_' | '~' => opening.contains(c),
        _ => ".,:;!?".contains(c),
    }));
    (url.starts_with("http://") || url.starts_with("https://")).then_some(url)
}

/// Removes the backslashes that Markdown editors put before punctuation. A URL parser would read them as slashes.
pub fn unescape(url: &str) -> String {
    let mut parts = url.split('\\');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |url, part| {
        let is_escape = part.starts_with(['_', '*', '&', '#', '~', '(', ')', '=', '-']);
        url + if is_escape { "" } else { "\\" } + part
    })
}
