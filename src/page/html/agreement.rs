//! Compares the two parsers' trees, for the tests and the fuzzer.

use std::collections::HashSet;

use super::{StreamingParser, parse_standard};
use crate::page::tree::{NodeKind, ROOT, Tree, Visit};

/// Everything about a tree that a query other than `@html` can observe.
fn describe(tree: &Tree) -> String {
    let mut out = String::new();
    for visit in tree.walk(ROOT) {
        match visit {
            Visit::Enter(id) if tree.node(id).is_element() => {
                let previous = tree.previous_element(id).map_or("", |previous| tree.name(previous));
                out += &format!("«{} {:?} after {previous}", tree.name(id), tree.node(id).kind).to_ascii_lowercase();
                let mut seen = HashSet::new();
                for (name, value) in tree.attributes(id).filter(|(name, _)| seen.insert(name.to_ascii_lowercase())) {
                    out += &format!(" {}={value:?}", name.to_ascii_lowercase());
                }
                out += "»";
            }
            // White space between the head and the body is never part of a value.
            Visit::Enter(id)
                if matches!(tree.node(id).kind, NodeKind::Text | NodeKind::RawText)
                    && tree.parent(tree.parent(id)) != ROOT =>
            {
                out += &tree.content(id)
            }
            Visit::Leave(id) if tree.node(id).is_element() && !tree.node(id).is_unfinished => out += "«/»",
            _ => {}
        }
    }
    out
}

/// Returns whether the streaming parser supports the whole page. Wherever it pauses, even on a page that it later
/// gives up on, its tree must be the start of the standard one.
pub fn assert_parsers_agree(page: &str, pause_every: usize) -> bool {
    let expected = describe(&parse_standard(page));
    let Ok(mut parser) = StreamingParser::new(page) else { return false };
    while parser.parse_to(parser.position() + pause_every).is_ok() {
        let actual = describe(parser.tree());
        let same = actual.chars().zip(expected.chars()).take_while(|(a, b)| a == b).count();
        let near = |text: &str| text.chars().skip(same.saturating_sub(100)).take(250).collect::<String>();
        let agrees = if parser.is_finished() { actual == expected } else { expected.starts_with(&actual) };
        assert!(agrees, "{:?}\nstreaming: {}\n standard: {}", near(page), near(&actual), near(&expected));
        if parser.is_finished() {
            return true;
        }
    }
    false
}
