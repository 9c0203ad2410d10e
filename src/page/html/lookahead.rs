//! Searches a page for a few rare tags without parsing it, so a tag inside a script or a comment counts too.

use fearless_simd::{Level, dispatch, prelude::*, u8x32};

const BLOCK_BYTES: usize = 32;
/// After this much, the search skips any text that has no tags.
const STRETCH_BYTES: usize = 128 * BLOCK_BYTES;
/// How many bytes of a tag the quick test compares.
const PREFIX_BYTES: usize = 4;
/// How much of a page counts as its start or its end.
const EDGE_BYTES: usize = 16 * BLOCK_BYTES;
const END_TAGS: [&[u8]; 2] = [b"</body", b"</html"];

/// The position of the first tag that affects what comes before it. These add attributes to an earlier element, replace
/// the body, or change what links are resolved against.
pub fn find_page_wide_tag(html: &[u8]) -> Option<usize> {
    dispatch!(Level::new(), simd => find_tag(simd, html, [b"<html", b"<body", b"<base", b"<frameset"]))
}

/// Whether HTML has the end tag of its body or its document. Both are optional, so only a comparison makes this a sign.
pub fn is_closed(html: &[u8]) -> bool {
    // The tags are nearly always at the end, where only a few comments or scripts follow them.
    let end = &html[html.len().saturating_sub(EDGE_BYTES)..];
    dispatch!(Level::new(), simd => {
        find_tag(simd, end, END_TAGS).is_some() || find_tag(simd, html, END_TAGS).is_some()
    })
}

/// Whether HTML begins as a part of a page does, with no doctype, comment or tag that belongs to a whole page.
pub fn is_fragment(html: &[u8]) -> bool {
    let start = &html[..html.len().min(EDGE_BYTES)];
    dispatch!(Level::new(), simd => find_tag(simd, start, [b"<!doctype", b"<!--", b"<html", b"<head", b"<body"]))
        .is_none()
}

/// It is inlined, so that it is compiled for each set of SIMD instructions.
#[inline(always)]
fn find_tag<S: Simd, const N: usize>(simd: S, html: &[u8], tags: [&[u8]; N]) -> Option<usize> {
    let is_at = |&at: &usize| {
        tags.iter().any(|tag| html.get(at..at + tag.len()).is_some_and(|text| text.eq_ignore_ascii_case(tag)))
    };
    let mut from = 0;
    loop {
        let first = from + memchr::memchr(b'<', html.get(from..)?)?;
        from = first + STRETCH_BYTES;
        for start in (first..from.min(html.len())).step_by(BLOCK_BYTES) {
            if let Some(block) = html[start..].first_chunk()
                && !may_hold_tag(simd, block, tags)
            {
                continue;
            } else if let Some(at) = (start..start + BLOCK_BYTES).find(is_at) {
                return Some(at);
            }
        }
    }
}

#[inline(always)]
fn may_hold_tag<S: Simd, const N: usize>(simd: S, block: &[u8; BLOCK_BYTES + PREFIX_BYTES], tags: [&[u8]; N]) -> bool {
    let mut least_difference = u8x32::splat(simd, u8::MAX);
    for tag in tags {
        let mut difference = u8x32::splat(simd, 0);
        for offset in 0..PREFIX_BYTES {
            difference |= (u8x32::from_slice(simd, &block[offset..][..BLOCK_BYTES]) | 0x20) ^ tag[offset];
        }
        least_difference = least_difference.min(difference);
    }
    least_difference.simd_eq(0).any_true()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_told_from_a_fragment_by_its_start() {
        let rest = "<p>Tea".repeat(100);
        for start in ["<!DOCTYPE html>", "<?xml version='1.0'?>\n<html>", "\n<!-- a licence -->", "<BODY>"] {
            assert!(!is_fragment(format!("{start}{rest}").as_bytes()), "{start}");
        }
        assert!(is_fragment(rest.as_bytes()) && is_fragment(b""));
    }

    #[test]
    fn a_tag_is_found_at_any_position() {
        for at in (0..2 * BLOCK_BYTES).chain(STRETCH_BYTES - 8..STRETCH_BYTES + 8) {
            let html = format!("{}<BaSe>{}", "<".repeat(at), "<bat>".repeat(at % 50));
            assert_eq!(find_page_wide_tag(html.as_bytes()), Some(at));
            assert_eq!(find_page_wide_tag(&html.as_bytes()[at + 1..]), None);
            let closed = format!("<{}</BoDy>{}", "/".repeat(at), "</bot>".repeat(at % 50));
            assert!(is_closed(closed.as_bytes()) && !is_closed(&closed.as_bytes()[at + 2..]));
        }
    }
}
