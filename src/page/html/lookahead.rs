//! Searches the unparsed rest of a page for the few tags that affect what comes before them.

/// These add attributes to an earlier element, replace the body, or change what links are resolved against.
const PAGE_WIDE_TAGS: [&[u8]; 4] = [b"<html", b"<body", b"<base", b"<frameset"];
const BLOCK_BYTES: usize = 128;

/// The position of the first such tag, even if it is inside a script or a comment.
pub fn find_page_wide_tag(html: &[u8]) -> Option<usize> {
    let is_at = |&at: &usize| {
        PAGE_WIDE_TAGS.iter().any(|tag| html.get(at..at + tag.len()).is_some_and(|text| text.eq_ignore_ascii_case(tag)))
    };
    let blocks = (0..html.len()).step_by(BLOCK_BYTES);
    let mut likely = blocks.filter(|&start| html[start..].first_chunk().is_none_or(may_hold_tag));
    likely.find_map(|start| (start..start + BLOCK_BYTES).find(is_at))
}

/// Tests the first two letters after each `<`. It has no branches, so that the compiler uses SIMD instructions.
fn may_hold_tag(block: &[u8; BLOCK_BYTES + 2]) -> bool {
    (0..BLOCK_BYTES).fold(false, |found, at| {
        let first = block[at + 1] | 0x20;
        let second = block[at + 2] | 0x20;
        let is_start = PAGE_WIDE_TAGS.iter().fold(false, |any, tag| any | ((first == tag[1]) & (second == tag[2])));
        found | ((block[at] == b'<') & is_start)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_found_at_any_position() {
        for at in 0..3 * BLOCK_BYTES {
            let html = format!("{}<BaSe>{}", "<".repeat(at), "<bat>".repeat(at % 50));
            assert_eq!(find_page_wide_tag(html.as_bytes()), Some(at));
            assert_eq!(find_page_wide_tag(&html.as_bytes()[at + 1..]), None);
        }
    }
}
