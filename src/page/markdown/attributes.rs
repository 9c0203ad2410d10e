//! Tests on an element's attributes.

use crate::page::tree::{NodeId, Tree};

pub fn has_value(tree: &Tree, id: NodeId, attribute: &str, value: &str) -> bool {
    tree.attribute(id, attribute).is_some_and(|found| found == value)
}

pub fn has_class(tree: &Tree, id: NodeId, names: &[&str]) -> bool {
    tree.attribute(id, "class")
        .is_some_and(|classes| classes.split_ascii_whitespace().any(|class| names.contains(&class)))
}

/// Whether the attribute has one of the words, alone or as a part of a name such as `site-footer`.
pub fn has_word(tree: &Tree, id: NodeId, attribute: &str, words: &[&str]) -> bool {
    let value = tree.attribute(id, attribute).unwrap_or_default();
    value.split([' ', '-', '_']).any(|word| words.iter().any(|wanted| word.eq_ignore_ascii_case(wanted)))
}
