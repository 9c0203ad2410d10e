//! One URL a line. This is the hot path: a plain line is neither parsed nor copied.

use memchr::memchr2;

use super::entry::ListEntry;
use super::markdown;
use super::value::{strip_wrappers, trim, url_or_urls, without_comment};
use crate::job::Meta;

#[derive(Default)]
pub struct Text {
    /// A line such as `url` at the top. Joined files repeat it.
    pub header: Option<String>,
    /// The number of that line, or 0.
    pub header_end: u64,
}

impl Text {
    pub fn entry(&self, line: String) -> Option<ListEntry> {
        let url = url_in_line(&line);
        if url.is_empty() || self.header.as_ref().is_some_and(|header| header.eq_ignore_ascii_case(url)) {
            return None;
        }
        let url = if url.len() == line.len() { line } else { markdown::unescape(url) };
        Some(ListEntry::new(url_or_urls(url), Meta::new()))
    }
}

/// The line without what surrounds its URL. It is empty for a blank line or a comment.
pub fn url_in_line(line: &str) -> &str {
    let line = trim(line);
    if line.starts_with('#') || line.starts_with("// ") || markdown::is_decoration(line) {
        return "";
    }
    if memchr2(b' ', b'\t', line.as_bytes()).is_none() {
        return strip_wrappers(line);
    }
    markdown::url_in_item(line).unwrap_or_else(|| strip_wrappers(without_comment(line)))
}
