//! One URL a line. This is the hot path: a plain line is neither parsed nor copied.

use std::sync::LazyLock;

use memchr::memchr2;
use regex::Regex;

use super::Entry;
use super::value::{is_markdown_decoration, markdown_links, trim, unwrapped, url_or_urls};
use crate::job::Meta;

#[derive(Default)]
pub struct Text {
    /// A line such as `url` at the top. Joined files repeat it.
    pub header: Option<String>,
    /// The number of that line, or 0.
    pub header_end: u64,
}

impl Text {
    pub fn entry(&self, line: String) -> Option<Entry> {
        let url = url_in_line(&line);
        if url.is_empty() || self.header.as_ref().is_some_and(|header| header.eq_ignore_ascii_case(url)) {
            return None;
        }
        let url = if url.len() == line.len() { line } else { url.to_owned() };
        Some(Entry::new(url_or_urls(url), Meta::new()))
    }
}

/// The line without what surrounds its URL. It is empty for a blank line or a comment.
pub fn url_in_line(line: &str) -> &str {
    let line = trim(line);
    if line.starts_with('#') || line.starts_with("// ") || is_markdown_decoration(line) {
        return "";
    }
    if memchr2(b' ', b'\t', line.as_bytes()).is_none() {
        return unwrapped(line);
    }
    url_in_markdown(line).unwrap_or_else(|| unwrapped(without_comment(line)))
}

/// The URL in an item of a Markdown list, or in a line that starts with a link. Words may stand around it.
fn url_in_markdown(line: &str) -> Option<&str> {
    static MARKER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(([-*+>•◦▪–]|\d{1,9}[.)]|\[[ xX]\]|\[[^\]]+\]:)\s+)+").expect("a valid pattern")
    });
    let item = match MARKER.find(line) {
        Some(marker) => &line[marker.end()..],
        None if line.starts_with('[') => line,
        None => return None,
    };
    let mut urls: Vec<&str> = markdown_links(item).collect();
    if urls.is_empty() {
        let has_scheme = |word: &&str| word.starts_with("http://") || word.starts_with("https://");
        urls = without_comment(item).split_whitespace().map(unwrapped).filter(has_scheme).collect();
    }
    // With several URLs the item stays whole, and becomes a dead letter.
    Some(if let [url] = urls[..] { url } else { unwrapped(without_comment(item)) })
}

/// The line without a remark such as ` # slow`, which would leave a space at the end of the URL's path.
pub fn without_comment(line: &str) -> &str {
    let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with([' ', '\t']));
    comment.map_or(line, |(at, _)| &line[..at])
}
