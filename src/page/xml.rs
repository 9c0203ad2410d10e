//! Parses XML, such as a feed or a sitemap. Mistakes that are common in feeds are tolerated: a bare `&` or `<`, HTML's
//! named entities, markup that is never closed, and end tags that are missing or match nothing. Entities that a DTD
//! defines are never expanded.

use std::collections::HashMap;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::budget::{Budget, MAX_TREE_SIZE, TooComplex};
use super::entities::{decode_attribute, decode_text};
use super::tag::Tag;
use super::tree::{Attribute, NodeKind, Tree};
use crate::text::safe_excerpt;

/// What follows a stray `<` is read twice. This bounds those bytes, since each one can reach to the end of the text.
const MAX_REREAD_BYTES: usize = 256 << 20;

/// If the rest cannot be read, the tree holds the part before it, and says why.
pub fn parse(source: &str) -> Tree<'static> {
    let mut builder = Builder {
        tree: Tree::owning(true),
        open_names: Vec::new(),
        open_counts: HashMap::new(),
        has_closed_root: false,
    };
    match builder.read(source) {
        Ok(()) => (0..=builder.open_names.len()).for_each(|_| builder.tree.close()),
        Err(cause) => builder.tree.set_limit_reached(cause),
    }
    builder.tree
}

struct Builder {
    tree: Tree<'static>,
    open_names: Vec<String>,
    /// How often each name is in `open_names`, so that a stray end tag needs no search.
    open_counts: HashMap<String, usize>,
    has_closed_root: bool,
}

impl Builder {
    fn read(&mut self, source: &str) -> Result<(), TooComplex> {
        let rereading = Budget::new(MAX_REREAD_BYTES);
        let mut rest = source.trim_start_matches('\u{feff}');
        let mut reader = lenient_reader(rest);
        while self.tree.size() <= MAX_TREE_SIZE {
            let start = reader.buffer_position() as usize;
            let event = reader.read_event().ok();
            let piece = rest.get(start..reader.buffer_position() as usize).unwrap_or_default();
            match event.filter(|event| !self.is_stray_bracket(event, piece)) {
                Some(Event::Eof) => return self.check_whole(),
                Some(event) => self.add(event),
                None => {
                    let after = rest.get(start..).and_then(|rest| rest.strip_prefix('<'));
                    let Some(after) = after.filter(|_| rereading.spend(piece.len())) else {
                        return Err(TooComplex("the XML is too badly damaged to read".into()));
                    };
                    self.tree.append_text("<");
                    // The reader would skip a byte order mark without counting it.
                    rest = after.trim_start_matches('\u{feff}');
                    reader = lenient_reader(rest);
                }
            }
        }
        Err(TooComplex::too_many_nodes())
    }

    fn check_whole(&self) -> Result<(), TooComplex> {
        // Hosts append HTML, such as a `<br>` or a script, to whole documents.
        let is_appended = |name: &&String| self.has_closed_root && Tag::of(name.as_bytes()) != Tag::Other;
        match self.open_names.first().filter(|name| !is_appended(name)) {
            Some(root) => Err(TooComplex(format!("the XML is cut short, before </{}>", safe_excerpt(root)))),
            None => Ok(()),
        }
    }

    /// Whether `piece` starts with a `<` that was meant as text, and so swallows the end of an element that it is in.
    fn is_stray_bracket(&self, event: &Event, piece: &str) -> bool {
        let starts_again = |opener: &str| piece.get(1..).is_some_and(|rest| rest.contains(opener));
        let is_suspect = match event {
            Event::Start(tag) | Event::Empty(tag)
                if !tag.name().0.starts_with(|c: char| c.is_alphabetic() || c == '_') =>
            {
                return true;
            }
            Event::Start(_) | Event::Empty(_) | Event::End(_) | Event::PI(_) => starts_again("<"),
            // These may hold end tags, but not a second start of their own kind as well.
            Event::Comment(_) => starts_again("<!--"),
            Event::CData(_) => starts_again("<![CDATA["),
            _ => false,
        };
        let mut end_tags = piece.get(1..).unwrap_or_default().split("</").skip(1);
        is_suspect && end_tags.any(|rest| rest.split_once('>').is_some_and(|(name, _)| self.is_open(name)))
    }

    fn is_open(&self, name: &str) -> bool {
        self.open_counts.get(name).is_some_and(|&count| count > 0)
    }

    fn add(&mut self, event: Event) {
        match event {
            Event::Start(tag) => {
                self.open_element(&tag);
                self.open_names.push(tag.name().0.into());
                *self.open_counts.entry(tag.name().0.into()).or_default() += 1;
            }
            Event::Empty(tag) => {
                self.open_element(&tag);
                self.tree.close();
            }
            Event::End(tag) if self.is_open(tag.name().0) => {
                while let Some(name) = self.open_names.pop() {
                    self.tree.close();
                    let is_match = name == tag.name().0;
                    self.open_counts.entry(name).and_modify(|count| *count -= 1);
                    if is_match {
                        break;
                    }
                }
                self.has_closed_root |= self.open_names.is_empty();
            }
            Event::Text(text) => self.tree.append_text(&text.xml10_content()),
            Event::CData(text) => self.tree.append_text(&text.xml10_content()),
            Event::GeneralRef(name) => self.tree.append_text(&decode_text(&format!("&{};", name.xml10_content()))),
            _ => {}
        }
    }

    fn open_element(&mut self, tag: &BytesStart) {
        let tree = &mut self.tree;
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
}

fn lenient_reader(text: &str) -> Reader<&[u8]> {
    let mut reader = Reader::from_str(text);
    let config = reader.config_mut();
    config.allow_dangling_amp = true;
    config.allow_unmatched_ends = true;
    config.check_end_names = false;
    reader
}
