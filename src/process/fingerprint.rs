//! Reduces a body to its format and fingerprint, and says whether it reads like a block page. Every reply passes
//! through here, so only a body that may have little text is read in full.

use std::sync::LazyLock;

use memchr::{memchr, memchr_iter, memrchr};
use regex::bytes::Regex;
use serde::de::IgnoredAny;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::page::errors::REFUSAL_WORDS;
use crate::page::is_closed;
use crate::policy::doubt::{Fingerprint, Format};

/// A refusal is seldom longer than this, and shows fewer bytes of text than that.
pub const SHORT_BODY: usize = 12 << 10;
const SHORT_TEXT: usize = 600;
/// Inline styles, scripts and pictures can make a block page as long as this.
const MAX_BLOCK_PAGE: usize = 256 << 10;
/// A sample with at most this many `<` is taken for code, and not for markup.
const CODE_BRACKETS: usize = 4;
/// A template is known by the names of this many tags, within this many bytes of its start.
const TEMPLATE_TAGS: usize = 8;
const HEAD: usize = 512;
/// A long body is hashed by this many evenly spread samples of this length.
const SAMPLES: usize = 4;
const SAMPLE: usize = 240;

/// Words and markers of block, challenge and login pages. They only raise a doubt, so the list need not be complete.
static MARKERS: LazyLock<Regex> = LazyLock::new(|| {
    let markup =
        "turnstile|challenge-(platform|form)|cf[-_]chl|_incapsula_|datadome|awswaf|perimeterx|type *= *[\"']?password";
    Regex::new(&format!("(?i-u){REFUSAL_WORDS}|{markup}")).expect("a valid pattern")
});

pub struct Body {
    pub format: Format,
    pub fingerprint: Fingerprint,
    /// It has few bytes, or little text among its styles and scripts.
    pub is_short: bool,
    pub looks_like_block_page: bool,
}

impl Body {
    pub fn read(bytes: &[u8], content_type: Option<&[u8]>) -> Self {
        let format = format_of(bytes, content_type);
        let has_few_bytes = bytes.len() <= SHORT_BODY;
        let may_have_little_text = if has_few_bytes { format != Format::Json } else { is_mostly_code(bytes, format) };
        let text = may_have_little_text.then(|| short_text(bytes)).flatten();
        let is_short = has_few_bytes || text.is_some();
        // The long scripts of ordinary pages name captchas and passwords too.
        let block_text = text.filter(|text| MARKERS.is_match(if has_few_bytes { bytes } else { text }));
        let kind = ((format as u64) << 1) | u64::from(block_text.is_some());
        let template = hash_of_template(&bytes[..bytes.len().min(HEAD)], format, kind);
        let body =
            block_text.as_deref().filter(|_| has_few_bytes).map_or_else(|| hash_of_samples(bytes), hash_of_words);
        let fingerprint = Fingerprint::new(template as u32, body as u32, bytes.len().try_into().unwrap_or(u32::MAX));
        Self { format, fingerprint, is_short, looks_like_block_page: block_text.is_some() }
    }
}

pub fn looks_like_block_page(bytes: &[u8]) -> bool {
    Body::read(bytes, None).looks_like_block_page
}

/// The body's first bytes count for more than its Content-Type, which block pages and APIs often get wrong.
fn format_of(bytes: &[u8], content_type: Option<&[u8]>) -> Format {
    let is_labelled_html = content_type.is_some_and(|kind| kind.starts_with(b"text/html"));
    match start_of(bytes).first() {
        Some(b'{' | b'[') => Format::Json,
        Some(b'<') if is_labelled_html && !starts_with(bytes, b"<?xml") && !starts_with(bytes, b"<svg") => Format::Html,
        _ if is_document(bytes) => Format::Html,
        _ => Format::Other,
    }
}

fn start_of(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start()
}

fn starts_with(bytes: &[u8], prefix: &[u8]) -> bool {
    start_of(bytes).get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// Whether the body begins as a whole HTML page does, and not as a fragment.
pub fn is_document(bytes: &[u8]) -> bool {
    starts_with(bytes, b"<!doctype html") || starts_with(bytes, b"<html")
}

/// Whether an HTML page stops in the middle of a tag, which no whole page does.
pub fn ends_inside_a_tag(bytes: &[u8]) -> bool {
    let Some(last_tag) = memrchr(b'<', bytes).map(|start| &bytes[start + 1..]) else { return false };
    let is_tag = last_tag.first().is_some_and(|byte| byte.is_ascii_alphabetic() || *byte == b'/');
    is_tag && memchr(b'>', last_tag).is_none() && is_document(bytes) && !is_closed(bytes)
}

/// Whether the body is a JSON object or array as far as it goes, and stops before its end.
pub fn ends_inside_json(bytes: &[u8]) -> bool {
    let json = start_of(bytes);
    matches!(json.first(), Some(b'{' | b'[')) && serde_json::from_slice::<IgnoredAny>(json).is_err_and(|it| it.is_eof())
}

/// Whether the middle of a long HTML page has few tags. That spares nearly every real page the search for its text.
fn is_mostly_code(bytes: &[u8], format: Format) -> bool {
    let middle = &bytes[bytes.len() / 2..][..HEAD];
    format == Format::Html && bytes.len() <= MAX_BLOCK_PAGE && memchr_iter(b'<', middle).count() <= CODE_BRACKETS
}

/// The text outside tags, scripts and styles, or `None` if there is much of it.
fn short_text(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    let mut is_code = false;
    while !rest.is_empty() {
        let (words, tag) = rest.split_at(memchr(b'<', rest).unwrap_or(rest.len()));
        let words = if is_code { &[] } else { words.trim_ascii() };
        if text.len() + words.len() > SHORT_TEXT {
            return None;
        }
        if !words.is_empty() {
            text.extend(words);
            text.push(b' ');
        }
        let is = |name: &[u8]| tag.get(1..=name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
        is_code = if is_code { !is(b"/script") && !is(b"/style") } else { is(b"script") || is(b"style") };
        // In code, a `<` is an operator and starts no tag.
        let end = if is_code { Some(0) } else { memchr(b'>', tag) };
        rest = end.and_then(|end| tag.get(end + 1..)).unwrap_or_default();
    }
    Some(text)
}

fn hash_of_template(head: &[u8], format: Format, seed: u64) -> u64 {
    let name_at = |start: usize| {
        let rest = &head[start + 1..];
        &rest[..rest.iter().take_while(|byte| byte.is_ascii_alphabetic()).count()]
    };
    let (opener, count) = match format {
        Format::Html => (b'<', TEMPLATE_TAGS),
        Format::Json => (b'"', 1),
        _ => (b'<', 0),
    };
    let names = memchr_iter(opener, head).take(count).map(name_at);
    names.fold(xxh3_64_with_seed(&[], seed), |hash, name| xxh3_64_with_seed(name, hash))
}

fn hash_of_samples(bytes: &[u8]) -> u64 {
    if bytes.len() <= SHORT_BODY {
        return xxh3_64_with_seed(bytes, 0);
    }
    let starts = (0..SAMPLES).map(|sample| (bytes.len() - SAMPLE) * sample / (SAMPLES - 1));
    starts.fold(bytes.len() as u64, |hash, start| xxh3_64_with_seed(&bytes[start..start + SAMPLE], hash))
}

/// A block page often shows a time, an address or a reference number, so words with digits are left out.
fn hash_of_words(text: &[u8]) -> u64 {
    let words = text.split(u8::is_ascii_whitespace).filter(|word| !word.iter().any(u8::is_ascii_digit));
    words.fold(0, |hash, word| xxh3_64_with_seed(word, hash))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: &str) -> Body {
        Body::read(body.as_bytes(), Some(b"text/html"))
    }

    #[test]
    fn only_a_page_with_little_text_looks_like_a_block_page() {
        let script = format!("<script>if (a < b) {{ {} }}</script>", "turn(); ".repeat(500));
        assert!(read(&format!("<html>{script}<h1>Verify you are human")).looks_like_block_page);
        assert!(read("<form>Anmelden <input type='password'></form>").looks_like_block_page);
        assert!(!read(&format!("<h1>A history of the captcha</h1>{}", "Words. ".repeat(100))).looks_like_block_page);
        assert!(!read("<h1>Green tea</h1><").looks_like_block_page);
    }

    #[test]
    fn a_page_that_is_long_only_by_its_code_is_judged_by_its_text() {
        let script = format!("<script>{}</script>", "captcha(); ".repeat(5000));
        let pages = ["Access denied", "Доступ запрещён", "Green tea", &"Words. ".repeat(100)];
        let bodies = pages.map(|text| read(&format!("<html>{script}<h1>{text}")));
        let expected = [(true, true), (true, true), (true, false), (false, false)];
        assert_eq!(bodies.map(|body| (body.is_short, body.looks_like_block_page)), expected);
    }

    #[test]
    fn a_block_page_is_the_same_whatever_its_reference_number() {
        let [one, other] = ["8f3a1", "77b"].map(|id| read(&format!("<h1>Access denied</h1><p>Ray {id}")).fingerprint);
        assert_eq!((one.shape, one.body), (other.shape, other.body));
    }

    #[test]
    fn pages_of_one_template_share_a_shape() {
        let pages = ["<h1>Sencha tea</h1><b>4</b>", "<h1>Assam tea</h1><b>12</b>", "<p>Zu viele Anfragen heute</p>"];
        let [sencha, assam, other] = pages.map(|page| read(page).fingerprint);
        assert!(sencha.shape == assam.shape && sencha.body != assam.body && sencha.shape != other.shape);
    }
}
