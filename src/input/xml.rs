//! Streams XML events, with bounds on their size and nesting.

use std::io::{BufRead, Take};

use anyhow::{Result, anyhow, bail, ensure};
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::text::safe_excerpt;

/// The longest tag or text. The parser holds one at a time, so this bounds the memory.
pub const MAX_PIECE_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 256;

pub struct Parser<R> {
    reader: Reader<Take<R>>,
    buffer: Vec<u8>,
    depth: usize,
    line: u64,
}

impl<R: BufRead> Parser<R> {
    pub fn new(utf8: R) -> Self {
        let mut reader = Reader::from_reader(utf8.take(0));
        reader.config_mut().expand_empty_elements = true;
        // Many sitemaps leave the `&` of a query unescaped.
        reader.config_mut().allow_dangling_amp = true;
        Self { reader, buffer: Vec::new(), depth: 0, line: 1 }
    }

    /// How many elements are open.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The line on which the last event started.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// An empty element gives a start and an end. The end of the input is an error while an element is open.
    pub fn next(&mut self) -> Result<Event<'_>> {
        self.line += memchr::memchr_iter(b'\n', &self.buffer).count() as u64;
        self.buffer.clear();
        self.reader.get_mut().set_limit(MAX_PIECE_BYTES);
        let event = self.reader.read_event_into(&mut self.buffer);
        ensure!(self.reader.get_ref().limit() > 0, "it has a tag or a text of more than 16 MiB");
        let event = event.map_err(|cause| anyhow!(safe_excerpt(&cause.to_string())))?;
        match event {
            Event::Start(_) => self.depth += 1,
            Event::End(_) => self.depth -= 1,
            Event::Eof if self.depth > 0 => bail!("it is cut short"),
            _ => {}
        }
        ensure!(self.depth <= MAX_DEPTH, "its elements are nested more than {MAX_DEPTH} deep");
        Ok(event)
    }

    /// Skips to the end of the element that has just started.
    pub fn skip_element(&mut self) -> Result<()> {
        let inside = self.depth;
        while self.depth >= inside {
            self.next()?;
        }
        Ok(())
    }
}

/// Appends the event's text, if it has any.
pub fn append_text(event: &Event, text: &mut String) {
    match event {
        Event::Text(piece) => *text += piece,
        Event::CData(piece) => *text += piece,
        Event::GeneralRef(reference) => *text += &resolve(reference),
        _ => {}
    }
}

/// The attribute's value, unescaped and trimmed.
pub fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let attribute = tag.try_get_attribute(name).ok()??;
    // Unescaping fails on a bare `&`, which is then meant as itself.
    let value = attribute.normalized_value(XmlVersion::Implicit1_0).unwrap_or(attribute.value);
    Some(value.trim().to_owned())
}

/// What `&name;` stands for. An unknown name, as in `?a=1&b=2;c`, stands for itself.
fn resolve(reference: &BytesRef) -> String {
    let character = reference.resolve_char_ref().ok().flatten().map(String::from);
    let entity = || resolve_xml_entity(reference).map(String::from);
    character.or_else(entity).unwrap_or_else(|| format!("&{};", &**reference))
}
