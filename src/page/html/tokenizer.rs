//! Splits HTML into tags and text by the standard's rules. Tokens are byte ranges, so nothing is copied or decoded.

use fearless_simd::{Level, dispatch, prelude::*, u8x32};
use memchr::{memchr, memchr_iter, memchr2};

use crate::page::tag::Tag;
use crate::page::tree::{Attribute, Span};

pub const MAX_ATTRIBUTES_PER_TAG: usize = 5000;

#[derive(Clone, Copy)]
pub enum Token {
    Text(Span),
    /// The attributes are in [`Tokenizer::attributes`].
    StartTag {
        name: Span,
        self_closing: bool,
    },
    EndTag(Span),
    Comment,
    Doctype(Span),
    /// A CDATA section, `</>`, or a tag with too many attributes.
    Unsupported,
}

pub struct Tokenizer<'a> {
    source: &'a [u8],
    position: usize,
    attributes: Vec<Attribute>,
}

const SPACE: u8 = 1;
const SLASH: u8 = 2;
const TAG_END: u8 = 4;
const EQUALS: u8 = 8;
const ENDS_NAME: u8 = SPACE | SLASH | TAG_END;

/// The class of each byte. One table look-up is faster than several comparisons.
static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 128u8 {
        classes[byte as usize] = match byte {
            b'/' => SLASH,
            b'>' => TAG_END,
            b'=' => EQUALS,
            _ if byte.is_ascii_whitespace() => SPACE,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

impl<'a> Tokenizer<'a> {
    /// Reads `source` from `position` on. It must be shorter than 4 GiB.
    pub fn new(source: &'a [u8], position: usize) -> Self {
        Self { source, position, attributes: Vec::new() }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn skip(&mut self, bytes: usize) {
        self.position += bytes;
    }

    /// The attributes of the latest tag.
    pub fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    /// The undecoded value of one attribute of the latest tag.
    pub fn attribute(&self, name: &str) -> Option<&'a [u8]> {
        let is_wanted = |found: &&Attribute| self.source[found.name.range()].eq_ignore_ascii_case(name.as_bytes());
        self.attributes.iter().find(is_wanted).map(|found| &self.source[found.value.range()])
    }

    /// Returns `None` at the end of the source. A tag that the source ends inside is dropped.
    #[inline(always)]
    pub fn next_token(&mut self) -> Option<Token> {
        let start = self.position;
        let rest = &self.source[start..];
        match rest {
            [] => None,
            [b'<', letter, ..] if letter.is_ascii_alphabetic() => self.tag(start + 1),
            [b'<', b'/', letter, ..] if letter.is_ascii_alphabetic() => match self.tag(start + 2)? {
                Token::StartTag { name, .. } => Some(Token::EndTag(name)),
                other => Some(other),
            },
            [b'<', b'!' | b'?', ..] | [b'<', b'/', _, ..] => Some(self.comment_or_declaration()),
            _ => {
                self.position += 1 + find_byte(b'<', &rest[1..]).unwrap_or(rest.len() - 1);
                Some(Token::Text(Span::new(start, self.position)))
            }
        }
    }

    #[inline(always)]
    fn tag(&mut self, name_start: usize) -> Option<Token> {
        self.position = self.source.len();
        self.attributes.clear();
        let mut at = self.find_class(name_start + 1, ENDS_NAME)?;
        let name = Span::new(name_start, at);
        let mut self_closing = false;
        loop {
            match CLASSES[*self.source.get(at)? as usize] {
                TAG_END => break,
                class @ (SPACE | SLASH) => {
                    at += 1;
                    self_closing = class == SLASH;
                }
                _ if self.attributes.len() == MAX_ATTRIBUTES_PER_TAG => return Some(Token::Unsupported),
                _ => {
                    at = self.read_attribute(at)?;
                    self_closing = false;
                }
            }
        }
        self.position = at + 1;
        Some(Token::StartTag { name, self_closing })
    }

    /// Returns the position after the attribute.
    #[inline(always)]
    fn read_attribute(&mut self, start: usize) -> Option<usize> {
        let name_end = self.find_class(start + 1, ENDS_NAME | EQUALS)?;
        let mut end = self.skip_spaces(name_end)?;
        let mut value = Span::default();
        if self.source[end] == b'=' {
            let value_start = self.skip_spaces(end + 1)?;
            if let quote @ (b'"' | b'\'') = self.source[value_start] {
                end = value_start + 2 + find_byte(quote, &self.source[value_start + 1..])?;
                value = Span::new(value_start + 1, end - 1);
            } else {
                end = self.find_class(value_start, SPACE | TAG_END)?;
                value = Span::new(value_start, end);
            }
        }
        self.attributes.push(Attribute { name: Span::new(start, name_end), value });
        Some(end)
    }

    #[inline(always)]
    fn find_class(&self, from: usize, classes: u8) -> Option<usize> {
        Some(from + self.source[from..].iter().position(|&byte| CLASSES[byte as usize] & classes != 0)?)
    }

    #[inline(always)]
    fn skip_spaces(&self, from: usize) -> Option<usize> {
        Some(from + self.source[from..].iter().position(|&byte| CLASSES[byte as usize] != SPACE)?)
    }

    #[cold]
    fn comment_or_declaration(&mut self) -> Token {
        let start = self.position;
        let rest = &self.source[start..];
        let is_comment = rest.starts_with(b"<!--");
        let ends_comment = |at: usize| rest[..at].ends_with(b"--") || rest[4..at].ends_with(b"--!");
        let end = memchr_iter(b'>', rest).find(|&at| !is_comment || ends_comment(at));
        self.position += end.map_or(rest.len(), |at| at + 1);
        if rest.get(..9).is_some_and(|keyword| keyword.eq_ignore_ascii_case(b"<!doctype")) {
            Token::Doctype(Span::new(start, self.position))
        } else if rest.starts_with(b"<![CDATA[") || rest.starts_with(b"</>") {
            Token::Unsupported
        } else {
            Token::Comment
        }
    }

    /// Call this after a start tag such as `<style>`, whose content is not markup. It returns the content and moves
    /// past the end tag, or returns `None` if that tag is unsupported.
    pub fn raw_text(&mut self, name: Span) -> Option<Span> {
        let start = self.position;
        let name = &self.source[name.range()];
        let rest = &self.source[start..];
        let length = if name.eq_ignore_ascii_case(b"script") {
            script_length(rest)
        } else {
            memchr_iter(b'<', rest).find(|&at| starts_with_tag(&rest[at..], b"</", name))
        };
        self.position += length.unwrap_or(rest.len());
        let content = Span::new(start, self.position);
        (!matches!(self.next_token(), Some(Token::Unsupported))).then_some(content)
    }

    /// Moves to the next start tag that has one of `names`, and returns that. With `skip_content`, the content of scripts,
    /// `<noscript>`, templates and similar elements is not searched.
    pub fn next_of(&mut self, names: &[&'static str], skip_content: bool) -> Option<&'static str> {
        while let Some(token) = self.next_token() {
            let Token::StartTag { name, .. } = token else { continue };
            let tag = Tag::of(&self.source[name.range()]);
            if let Some(found) = names.iter().find(|it| self.source[name.range()].eq_ignore_ascii_case(it.as_bytes())) {
                return Some(found);
            } else if skip_content && (tag.is_invisible() || matches!(tag, Tag::Title | Tag::Textarea)) {
                self.raw_text(name);
            }
        }
        None
    }
}

/// Most texts and attribute values are short, and for those a call to `memchr` costs more than the search. So the
/// first blocks are searched in place, with the SIMD instructions that every processor of the target has.
#[inline(always)]
fn find_byte(wanted: u8, bytes: &[u8]) -> Option<usize> {
    let mut start = 0;
    for block in bytes.as_chunks::<32>().0.iter().take(8) {
        let found = dispatch!(Level::baseline(), simd => u8x32::from_slice(simd, block).simd_eq(wanted).to_bitmask());
        if found != 0 {
            return Some(start + found.trailing_zeros() as usize);
        }
        start += block.len();
    }
    memchr(wanted, &bytes[start..]).map(|at| start + at)
}

fn starts_with_tag(text: &[u8], opener: &[u8], name: &[u8]) -> bool {
    let parts = text.strip_prefix(opener).and_then(|text| text.split_at_checked(name.len()));
    matches!(parts, Some((found, [next, ..]))
        if found.eq_ignore_ascii_case(name) && CLASSES[*next as usize] & ENDS_NAME != 0)
}

/// Finds a script's end tag. Between `<!--` and `-->`, a nested `<script>` hides the next `</script>`.
fn script_length(text: &[u8]) -> Option<usize> {
    let mut in_comment = false;
    let mut in_nested_script = false;
    let mut from = 0;
    loop {
        let at = from + if in_comment { memchr2(b'<', b'>', &text[from..]) } else { memchr(b'<', &text[from..]) }?;
        from = at + 1;
        let rest = &text[at..];
        if rest[0] == b'>' && text[..at].ends_with(b"--") {
            in_comment = false;
            in_nested_script = false;
        } else if rest.starts_with(b"<!--") {
            in_comment = true;
        } else if in_comment && starts_with_tag(rest, b"<", b"script") {
            in_nested_script = true;
        } else if starts_with_tag(rest, b"</", b"script") && !std::mem::take(&mut in_nested_script) {
            return Some(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_is_found_at_any_position() {
        for at in 0..300 {
            let text = format!("{}<{}", "a".repeat(at), "<".repeat(at % 40));
            assert_eq!([b'<', b'>'].map(|byte| find_byte(byte, text.as_bytes())), [Some(at), None]);
        }
    }
}
