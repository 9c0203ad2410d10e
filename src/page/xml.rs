//! Parses XML, such as a feed or a sitemap. Mistakes that are common in feeds are tolerated: a bare `&`, HTML's named
//! entities, and end tags that are missing or match nothing. Entities that a DTD defines are never expanded.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::budget::{MAX_TREE_SIZE, TooComplex};
use super::entities::{decode_attribute, decode_text};
use super::tag::Tag;
use super::tree::{Attribute, NodeKind, Tree};

/// How many unclosed elements one end tag can close.
const MAX_UNCLOSED: usize = 32;

pub fn parse(source: &str) -> Tree<'static> {
    let mut tree = Tree::owning(true);
    let mut open_names: Vec<String> = Vec::new();
    let mut reader = Reader::from_str(source);
    let config = reader.config_mut();
    config.allow_dangling_amp = true;
    config.allow_unmatched_ends = true;
    config.check_end_names = false;
    while tree.size() <= MAX_TREE_SIZE {
        match reader.read_event() {
            Ok(Event::Start(tag)) => {
                open_element(&mut tree, &tag);
                open_names.push(tag.name().0.into());
            }
            Ok(Event::Empty(tag)) => {
                open_element(&mut tree, &tag);
                tree.close();
            }
            Ok(Event::End(tag)) => {
                let unclosed = open_names.iter().rev().take(MAX_UNCLOSED).position(|name| name == tag.name().0);
                for _ in 0..unclosed.map_or(0, |count| count + 1) {
                    open_names.pop();
                    tree.close();
                }
            }
            Ok(Event::Text(text)) => tree.append_text(&text.xml10_content()),
            Ok(Event::CData(text)) => tree.append_text(&text.xml10_content()),
            Ok(Event::GeneralRef(name)) => tree.append_text(&decode_text(&format!("&{};", name.xml10_content()))),
            // The reader can continue after markup that is ill-formed, but not after a syntax error.
            Err(quick_xml::Error::IllFormed(_)) => {}
            Ok(Event::Eof) | Err(_) => {
                (0..=open_names.len()).for_each(|_| tree.close());
                return tree;
            }
            Ok(_) => {}
        }
    }
    tree.set_limit_reached(TooComplex::too_many_nodes());
    tree
}

fn open_element(tree: &mut Tree, tag: &BytesStart) {
    let mut attributes = Vec::new();
    // The check for duplicate names is off because it is quadratic.
    for attribute in tag.html_attributes().with_checks(false).flatten().take(MAX_TREE_SIZE) {
        let name = tree.store(attribute.key.0);
        let value = tree.store(&decode_attribute(&attribute.value));
        attributes.push(Attribute { name, value });
    }
    // Neighbouring elements hold separate values, except for XHTML's inline markup, as in `<b>T</b>ea`.
    let is_inline = matches!(Tag::of(tag.name().0.as_bytes()), Tag::A | Tag::Formatting | Tag::Inline);
    let name = tree.store(tag.name().0);
    tree.open(NodeKind::XmlElement, if is_inline { Tag::Inline } else { Tag::Block }, name, &attributes);
}
