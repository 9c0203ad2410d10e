//! The fast HTML parser: one pass over the source, which only ever appends to the tree.
//!
//! It implements the rules of the standard's "tree construction" section that only close elements or imply new ones,
//! such as an unclosed `<li>` or a missing `<tbody>`. Rules that move or copy nodes, such as those for misnested
//! formatting and for stray content in a table, make it fail with [`Unsupported`]. It leaves out comments.

use html5ever::tree_builder::QuirksMode;

use super::closing::{close_for_end_tag, close_foreign, close_previous_link, prepare_table_for};
use super::lookahead::find_page_wide_tag;
use super::open_elements::{OpenElements, Outcome, Unsupported, require};
use super::tokenizer::{Token, Tokenizer};
use crate::page::tag::Tag;
use crate::page::tree::{NodeKind, Span, Tree};

/// How much further to read before checking again whether it is safe to pause.
const PAUSE_INTERVAL: usize = 512;

/// Which of the `<html>`, `<head>` and `<body>` elements exist so far.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Start,
    BeforeHead,
    InHead,
    /// The head stays open in this phase, because a late `<meta>` or `<script>` still goes into it.
    AfterHead,
    InBody,
}

pub struct StreamingParser<'a> {
    source: &'a str,
    tokenizer: Tokenizer<'a>,
    open: OpenElements<'a>,
    phase: Phase,
    /// The doctype, which is empty if another token came first.
    doctype: Option<Span>,
    is_quirks_mode: Option<bool>,
    /// A `<form>` has started and its end tag has not been seen. Further `<form>` tags are ignored.
    in_form: bool,
    is_finished: bool,
}

impl<'a> StreamingParser<'a> {
    pub fn new(source: &'a str) -> Result<Self, Unsupported> {
        require(memchr::memchr(0, source.as_bytes()).is_none())?;
        Ok(Self {
            source,
            tokenizer: Tokenizer::new(source.as_bytes(), 0),
            open: OpenElements::new(source),
            phase: Phase::Start,
            doctype: None,
            is_quirks_mode: None,
            in_form: false,
            is_finished: false,
        })
    }

    /// The part of the page that has been parsed. The rest of the page can only add nodes after it.
    pub fn tree(&self) -> &Tree<'a> {
        self.open.tree()
    }

    pub fn position(&self) -> usize {
        self.tokenizer.position()
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Parses at least up to byte `target`, and pauses at the first safe place after it.
    pub fn parse_to(&mut self, mut target: usize) -> Outcome {
        while !self.is_finished {
            if self.read_tokens(target)? {
                self.advance_to(Phase::InBody);
                self.open.finish();
                self.is_finished = true;
            } else if let Some(later) = self.next_possible_pause() {
                target = later;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Returns `None` if nothing in the rest of the page can change the tree so far, or else how far to read on.
    fn next_possible_pause(&mut self) -> Option<usize> {
        // Later tags can move the content of an open formatting element, and insert nodes before an open table.
        let can_move = |tag| matches!(tag, Tag::A | Tag::Formatting | Tag::Table);
        if self.phase != Phase::InBody || self.open.any(can_move) {
            return Some(self.position() + PAUSE_INTERVAL);
        }
        find_page_wide_tag(&self.source.as_bytes()[self.position()..]).map(|offset| self.position() + offset)
    }

    /// Returns whether the tokenizer reached its end before it passed `target`.
    fn read_tokens(&mut self, target: usize) -> Result<bool, Unsupported> {
        while self.position() <= target {
            match self.tokenizer.next_token() {
                None => return Ok(true),
                Some(Token::Text(text)) => self.text(text)?,
                Some(Token::StartTag { name, self_closing }) => self.start_tag(name, self_closing)?,
                Some(Token::EndTag(name)) => self.end_tag(&self.source.as_bytes()[name.range()])?,
                Some(Token::Doctype(doctype)) => _ = self.doctype.get_or_insert(doctype),
                Some(Token::Comment) => {}
                Some(Token::Unsupported) => return Err(Unsupported),
            }
            self.open.check_limits()?;
        }
        Ok(false)
    }

    /// Whether the rules for the body apply, as they also do inside a `<template>` or `<noscript>` in the head.
    fn in_content(&self) -> bool {
        self.phase == Phase::InBody || self.open.depth() > 2
    }

    /// Adds the implied elements that are missing before `phase`.
    fn advance_to(&mut self, phase: Phase) {
        self.doctype.get_or_insert_default();
        while self.phase < phase {
            let (next, implied) = match self.phase {
                Phase::Start => (Phase::BeforeHead, Some(Tag::Html)),
                Phase::BeforeHead => (Phase::InHead, Some(Tag::Head)),
                Phase::InHead => (Phase::AfterHead, None),
                Phase::AfterHead | Phase::InBody => (Phase::InBody, Some(Tag::Body)),
            };
            if next == Phase::InBody {
                self.open.truncate(1);
            }
            implied.into_iter().for_each(|tag| self.open.push_implied(tag));
            self.phase = next;
        }
    }

    #[inline]
    fn text(&mut self, mut text: Span) -> Outcome {
        if !self.in_content() {
            let words = self.source[text.range()].trim_ascii_start();
            let words_start = text.end - words.len() as u32;
            if self.phase == Phase::InHead {
                self.open.add_text(NodeKind::Text, Span { end: words_start, ..text });
            }
            if words.is_empty() {
                return Ok(());
            }
            // A character reference could stand for more white space.
            require(!words.starts_with('&'))?;
            self.advance_to(Phase::InBody);
            text.start = words_start;
        } else if self.open.current().tag.is_table_structure() {
            require(self.source[text.range()].trim_ascii_start().is_empty())?;
        }
        self.open.add_text(NodeKind::Text, text);
        Ok(())
    }

    #[inline]
    fn push(&mut self, tag: Tag, name: Span) {
        self.open.push(tag, name, self.tokenizer.attributes());
    }

    #[inline]
    fn start_tag(&mut self, name: Span, self_closing: bool) -> Outcome {
        let name_bytes = &self.source.as_bytes()[name.range()];
        let tag = Tag::of(name_bytes);
        if !self.in_content() && self.start_tag_before_body(tag, name)? {
            return Ok(());
        }
        let current = self.open.current();
        if current.is_foreign {
            return self.foreign_start_tag(tag, name, self_closing);
        } else if current.tag.is_table_structure() {
            let is_allowed = matches!(tag, Tag::Script | Tag::Style | Tag::Template) && current.tag != Tag::Colgroup;
            require(tag.is_table_part() || is_allowed)?;
        } else if matches!(current.tag, Tag::Select | Tag::Option | Tag::Optgroup) {
            require(matches!(tag, Tag::Option | Tag::Optgroup))?;
        }
        match tag {
            Tag::Other
            | Tag::Template
            | Tag::Inline
            | Tag::Legend
            | Tag::Object
            | Tag::Select
            | Tag::Metadata
            | Tag::Void
            | Tag::Br => {}
            Tag::Formatting => require(!name_bytes.eq_ignore_ascii_case(b"nobr") || !self.open.any(|t| t == tag))?,
            Tag::A => close_previous_link(&mut self.open)?,
            Tag::P | Tag::Div | Tag::Block | Tag::PlainBlock | Tag::List | Tag::Hr => self.open.close_paragraph()?,
            Tag::Pre => return self.start_pre(name),
            Tag::Heading => {
                self.open.close_paragraph()?;
                self.open.pop_if(Tag::Heading);
            }
            Tag::ListItem | Tag::Definition => {
                let is_boundary = |open: Tag| open.is_special() && !matches!(open, Tag::Div | Tag::P);
                let previous = self.open.find(|element| element.tag == tag, is_boundary);
                self.open.close_if_found(previous)?;
                self.open.close_paragraph()?;
            }
            Tag::Form => {
                require(!self.in_fragment())?;
                if std::mem::replace(&mut self.in_form, true) {
                    return Ok(());
                }
                self.open.close_paragraph()?;
            }
            Tag::Button => require(self.open.find(|element| element.tag == tag, Tag::limits_scope).is_none())?,
            Tag::Option => self.open.pop_if(Tag::Option),
            Tag::Optgroup => {
                self.open.pop_if(Tag::Option);
                self.open.pop_if(Tag::Optgroup);
                require(self.open.current().tag == Tag::Select)?;
            }
            Tag::RubyText => require(current.is_named(b"ruby"))?,
            Tag::Table => self.close_paragraph_before_table()?,
            Tag::Caption | Tag::Colgroup | Tag::Col | Tag::TableSection | Tag::Row | Tag::Cell => {
                prepare_table_for(&mut self.open, tag)?;
            }
            Tag::Title | Tag::Textarea | Tag::Script | Tag::Style | Tag::Frame | Tag::Noscript => {
                return self.raw_text_element(tag, name);
            }
            Tag::ForeignRoot => return self.foreign_start_tag(tag, name, self_closing),
            // A repeated tag is ignored, except that its attributes are added to the first one.
            Tag::Html | Tag::Body if !self.in_fragment() => {
                self.open.add_attributes(usize::from(tag == Tag::Body), self.tokenizer.attributes());
                return Ok(());
            }
            Tag::Html | Tag::Body | Tag::Head => return Ok(()),
            Tag::Image | Tag::Rare => return Err(Unsupported),
        }
        self.push(tag, name);
        if tag.is_void() {
            self.open.pop();
        }
        Ok(())
    }

    /// Opens the head or the body as `tag` requires. Returns whether that has dealt with the tag.
    fn start_tag_before_body(&mut self, tag: Tag, name: Span) -> Result<bool, Unsupported> {
        let (before, after) = match tag {
            Tag::Html => (Phase::Start, Phase::BeforeHead),
            Tag::Head => (Phase::BeforeHead, Phase::InHead),
            Tag::Body => (Phase::AfterHead, Phase::InBody),
            Tag::Frame if self.source[name.range()].eq_ignore_ascii_case("noframes") => return Err(Unsupported),
            _ => {
                let is_for_head = matches!(tag, Tag::Metadata | Tag::Title | Tag::Script | Tag::Style | Tag::Template)
                    || (tag == Tag::Noscript && self.phase != Phase::AfterHead);
                self.advance_to(if is_for_head { Phase::InHead } else { Phase::InBody });
                return Ok(false);
            }
        };
        if self.phase > before {
            return Ok(false);
        }
        self.advance_to(before);
        self.open.truncate(1);
        self.push(tag, name);
        self.phase = after;
        Ok(true)
    }

    fn in_fragment(&mut self) -> bool {
        self.open.any(|tag| matches!(tag, Tag::Template | Tag::Noscript))
    }

    fn start_pre(&mut self, name: Span) -> Outcome {
        self.open.close_paragraph()?;
        self.push(Tag::Pre, name);
        self.skip_first_newline()
    }

    /// A line break directly after `<pre>` or `<textarea>` is not content.
    fn skip_first_newline(&mut self) -> Outcome {
        match self.source.as_bytes()[self.position()..] {
            [b'\r', b'\n', ..] => self.tokenizer.skip(2),
            [b'\r' | b'\n', ..] => self.tokenizer.skip(1),
            // These may be character references for a line break.
            [b'&', b'#' | b'N', ..] => return Err(Unsupported),
            _ => {}
        }
        Ok(())
    }

    /// With an old doctype or none, a table can be inside a paragraph.
    fn close_paragraph_before_table(&mut self) -> Outcome {
        let Some(paragraph) = self.open.find_paragraph() else { return Ok(()) };
        require(!self.in_fragment())?;
        let doctype = &self.source[self.doctype.unwrap_or_default().range()];
        let is_quirks_mode = || dom_query::Document::from(doctype).quirks_mode.get() == QuirksMode::Quirks;
        if *self.is_quirks_mode.get_or_insert_with(is_quirks_mode) { Ok(()) } else { self.open.close(paragraph) }
    }

    fn raw_text_element(&mut self, tag: Tag, name: Span) -> Outcome {
        require(tag != Tag::Noscript || !self.open.any(|open| open == Tag::Noscript))?;
        let depth = self.open.depth();
        self.push(tag, name);
        if tag == Tag::Textarea {
            self.skip_first_newline()?;
        }
        let content = self.tokenizer.raw_text(name).ok_or(Unsupported)?;
        match tag {
            Tag::Title | Tag::Textarea => self.open.add_text(NodeKind::Text, content),
            Tag::Noscript => {
                // The content is parsed on its own, so that a mistake in it cannot affect the rest of the page.
                let inner = Tokenizer::new(&self.source.as_bytes()[..content.range().end], content.range().start);
                let outer = std::mem::replace(&mut self.tokenizer, inner);
                self.read_tokens(usize::MAX)?;
                self.tokenizer = outer;
            }
            _ => self.open.add_text(NodeKind::RawText, content),
        }
        self.open.truncate(depth);
        Ok(())
    }

    /// Handles an SVG or MathML element. HTML inside them is not supported.
    fn foreign_start_tag(&mut self, tag: Tag, name: Span, self_closing: bool) -> Outcome {
        const HOLD_HTML: [&str; 9] =
            ["foreignObject", "desc", "title", "mi", "mo", "mn", "ms", "mtext", "annotation-xml"];
        let parent = self.open.current();
        require(!parent.is_foreign || !HOLD_HTML.iter().any(|name| parent.is_named(name.as_bytes())))?;
        require(matches!(tag, Tag::Other | Tag::ForeignRoot | Tag::A | Tag::Image | Tag::Title | Tag::Style))?;
        self.open.push_foreign(tag, name, self.tokenizer.attributes());
        if self_closing {
            self.open.pop();
        }
        Ok(())
    }

    #[inline]
    fn end_tag(&mut self, name: &[u8]) -> Outcome {
        let current = self.open.current();
        if current.is_named(name) && !matches!(current.tag, Tag::Html | Tag::Head | Tag::Body | Tag::Form) {
            self.open.pop();
            return Ok(());
        }
        self.unexpected_end_tag(name)
    }

    /// Handles an end tag that does more, or less, than close the current element.
    fn unexpected_end_tag(&mut self, name: &[u8]) -> Outcome {
        let tag = Tag::of(name);
        require(tag != Tag::Br)?;
        if !self.in_content() {
            self.advance_to(match tag {
                Tag::Head => Phase::AfterHead,
                Tag::Body | Tag::Html => Phase::InBody,
                _ => Phase::Start,
            });
            return Ok(());
        }
        let current = self.open.current();
        if current.is_foreign {
            return close_foreign(&mut self.open, name);
        }
        let is_table_tag = tag == Tag::Table || tag.is_table_part();
        require(current.tag != Tag::Template && (is_table_tag || !current.tag.is_table_structure()))?;
        if tag == Tag::Form { self.end_form() } else { close_for_end_tag(&mut self.open, tag, name) }
    }

    fn end_form(&mut self) -> Outcome {
        require(!self.in_fragment())?;
        if std::mem::take(&mut self.in_form) && self.open.any(|tag| tag == Tag::Form) {
            self.open.pop_if(Tag::P);
            require(self.open.current().tag == Tag::Form)?;
            self.open.pop();
        }
        Ok(())
    }
}
