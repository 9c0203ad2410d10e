//! Finds the charset that a response declares in its Content-Type, a `<meta>` tag or an XML declaration.

use encoding_rs::{Encoding, WINDOWS_1252, X_USER_DEFINED};
use regex::bytes::regex;

use super::html::Tokenizer;

/// How much of a page the HTML standard's prescan reads.
const PRESCAN_BYTES: usize = 1024;
/// Browsers also honour a later `<meta>`, by parsing the page again.
const LATE_META_BYTES: usize = 64 << 10;

/// The `charset=` of a Content-Type header, however it is spaced or quoted.
pub fn from_content_type(content_type: &[u8]) -> Option<&'static Encoding> {
    let name = b"charset";
    let at = content_type.windows(name.len()).position(|word| word.eq_ignore_ascii_case(name))?;
    let value = content_type[at + name.len()..].trim_ascii_start().strip_prefix(b"=")?;
    let label = value.split(|byte| b"\"'; \t,".contains(byte)).find(|part| !part.is_empty())?;
    Encoding::for_label_no_replacement(label)
}

pub fn declared_in_body(body: &[u8], may_be_html: bool) -> Option<&'static Encoding> {
    let start = |length: usize| &body[..body.len().min(length)];
    let mut declared = None;
    if may_be_html && regex!("(?i-u)charset").is_match(start(LATE_META_BYTES)) {
        // The prescan also finds a tag inside a script, but a real tag overrides that.
        declared = from_meta_tags(start(LATE_META_BYTES), true).or_else(|| from_meta_tags(start(PRESCAN_BYTES), false));
    }
    let encoding = declared.or_else(|| from_xml_declaration(start(PRESCAN_BYTES)))?;
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Some(if encoding == X_USER_DEFINED { WINDOWS_1252 } else { encoding.output_encoding() })
}

fn from_meta_tags(html: &[u8], skip_scripts: bool) -> Option<&'static Encoding> {
    let mut tokenizer = Tokenizer::new(html, 0);
    while tokenizer.next_of(&["meta"], skip_scripts).is_some() {
        if let Some(encoding) = meta_label(&tokenizer).and_then(Encoding::for_label_no_replacement) {
            return Some(encoding);
        }
    }
    None
}

fn meta_label<'a>(tag: &Tokenizer<'a>) -> Option<&'a [u8]> {
    // The last, empty alternative matches a quote that is never closed, which declares nothing.
    let in_content = regex!(r#"(?i-u)charset\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s;"'][^\s;]*)|())"#);
    if let Some(label) = tag.attribute("charset") {
        // In `<meta charset=utf-8/>`, the slash is part of the value.
        return Some(label.strip_suffix(b"/").unwrap_or(label));
    }
    tag.attribute("http-equiv").filter(|name| name.eq_ignore_ascii_case(b"content-type"))?;
    let (_, [label]) = in_content.captures(tag.attribute("content")?)?.extract();
    Some(label)
}

fn from_xml_declaration(xml: &[u8]) -> Option<&'static Encoding> {
    let declaration = regex!(r#"(?i-u)^\s*<\?xml[^>]*\sencoding\s*=\s*["']([^"']*)"#);
    Encoding::for_label_no_replacement(&declaration.captures(xml)?[1])
}
