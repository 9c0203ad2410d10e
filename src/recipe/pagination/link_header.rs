//! Pagination by the `Link` header of RFC 8288.

use regex::regex;
use serde_json::Value;

use super::link;
use super::style::{CurrentPage, NextRequest, NoRequest, ParsedPage, Style};
use crate::page::TooComplex;

pub struct LinkHeader;

impl Style for LinkHeader {
    fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        let values = page.headers.get_all("link").iter();
        Ok(values.filter_map(|value| str::from_utf8(value.as_bytes()).ok()).find_map(next_link).into())
    }

    fn next(&self, found: &Value, page: &CurrentPage<'_>) -> Result<NextRequest, NoRequest> {
        link::follow(found, page)
    }

    fn reads_headers(&self) -> bool {
        true
    }
}

/// The target of the first link with `rel="next"`, as it is written.
fn next_link(header: &str) -> Option<&str> {
    // A target may hold commas and semicolons, and so may a quoted parameter, so the header cannot simply be split.
    let link_pattern = regex!(r#"<([^>]*)>((?:"(?:[^"\\]|\\.)*"|[^,"<])*)"#);
    let parameter_pattern = regex!(r#";\s*([^\s;=]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;]*))"#);
    let is_next = |parameters: &str| {
        // Only the first `rel` counts, and it may list several relations.
        let rel =
            parameter_pattern.captures_iter(parameters).find(|parameter| parameter[1].eq_ignore_ascii_case("rel"));
        let relations = rel.and_then(|rel| rel.get(2).or(rel.get(3))).map_or("", |value| value.as_str());
        relations.split_whitespace().any(|relation| relation.trim_matches('\'').eq_ignore_ascii_case("next"))
    };
    Some(link_pattern.captures_iter(header).find(|link| is_next(&link[2]))?.get(1)?.as_str().trim())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_next_link_is_found_among_others_however_it_is_spelled() {
        for header in [
            r#"</a?x=1,2;3>; rel="next""#,
            r#"</first>; rel=first, </a?x=1,2;3>;REL = Next ; title=b"#,
            r#"</no>; title="; rel=next, <x>"; rel=prev, </a?x=1,2;3>; title="a \" b"; rel="last next""#,
            r#"</no>; rel="next-archive", </no>; rel=prev; rel=next, < /a?x=1,2;3 >; rel='next'"#,
        ] {
            assert_eq!(next_link(header), Some("/a?x=1,2;3"), "{header}");
        }
        assert_eq!(["", "</a>", "/a; rel=next", "</a>; rel=prev"].map(next_link), [None; 4]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_header_gives_part_of_itself_or_nothing(header in "(<|>|;|,|\"|\\\\|rel=|next| |é){0,30}") {
            prop_assert!(next_link(&header).is_none_or(|link| header.contains(link)));
        }
    }
}
