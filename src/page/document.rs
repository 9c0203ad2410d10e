//! Parses HTML as a browser does, in bounded time and memory.
//!
//! Parsing stops when the [`Meter`] reaches a limit. What was read by then is still a correct start of the page.

use std::collections::HashSet;

use ego_tree::{NodeId, NodeRef};
use html5ever::TokenizerResult;
use html5ever::tokenizer::{BufferQueue, Tokenizer, TokenizerOpts};
use scraper::{ElementRef, Html, Node};

use super::budget::TooComplex;
use super::crowded_tag::PendingTags;
use super::meter::{Limits, Meter};
use crate::text::count;

const CHUNK_BYTES: usize = 4096;
const LIMITS: Limits = Limits { steps: 120_000_000, size: 2_000_000, attributes_per_tag: 5000, names: 100_000 };

pub struct Document {
    html: Html,
    /// Why parsing stopped before the end, if it did.
    cut_short: Option<String>,
    /// The elements that were open at that point.
    unfinished: HashSet<NodeId>,
}

impl Document {
    pub fn parse(markup: &str) -> Self {
        Self::parse_within(markup, LIMITS)
    }

    fn parse_within(markup: &str, limits: Limits) -> Self {
        // The tokenizer would look for a BOM at the start of every chunk.
        let options = TokenizerOpts { discard_bom: false, ..Default::default() };
        let tokenizer = Tokenizer::new(Meter::new(limits), options);
        let cut_short = feed(&tokenizer, markup, limits).err();
        let meter = tokenizer.sink;
        let unfinished = if cut_short.is_some() { meter.held().into_iter().collect() } else { HashSet::new() };
        Self { html: meter.finish(), cut_short, unfinished }
    }

    pub fn check_whole(&self) -> Result<(), TooComplex> {
        match &self.cut_short {
            Some(cause) => Err(TooComplex(cause.clone())),
            None => Ok(()),
        }
    }

    /// In document order, less the inert contents of `<template>`.
    pub fn elements(&self) -> impl Iterator<Item = ElementRef<'_>> {
        std::iter::successors(Some(self.html.tree.root()), next_node).filter_map(ElementRef::wrap)
    }

    pub fn holds_all_of(&self, element: ElementRef) -> bool {
        !self.unfinished.contains(&element.id())
    }
}

fn next_node<'a>(node: &NodeRef<'a, Node>) -> Option<NodeRef<'a, Node>> {
    // A template's contents are the children of a fragment.
    if node.has_children() && !node.value().is_fragment() {
        return node.first_child();
    }
    std::iter::successors(Some(*node), NodeRef::parent).find_map(|outer| outer.next_sibling())
}

/// Feeds the page a chunk at a time, and says why it stopped if it did not reach the end.
fn feed(tokenizer: &Tokenizer<Meter>, markup: &str, limits: Limits) -> Result<(), String> {
    let meter = &tokenizer.sink;
    let input = BufferQueue::default();
    let mut pending = PendingTags::default();
    let (mut fed, mut inspected) = (0, 0);
    while fed < markup.len() {
        let end = markup.ceil_char_boundary(fed + CHUNK_BYTES);
        let tokens_before = meter.tokens();
        input.push_back(markup[fed..end].into());
        while !matches!(tokenizer.feed(&input), TokenizerResult::Done) {}
        meter.check()?;
        if meter.tokens() > tokens_before {
            pending = PendingTags::default();
            inspected = fed;
        } else {
            // A whole chunk went into one token, which began in the last chunk that gave any.
            pending.read(&markup[inspected..end]);
            inspected = end;
            if pending.most_attributes() > limits.attributes_per_tag {
                return Err(format!("a tag has more than {} attributes", count(limits.attributes_per_tag as u64)));
            }
        }
        fed = end;
    }
    tokenizer.end();
    meter.check()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use scraper::HtmlTreeSink;

    use super::*;

    const SMALL: Limits = Limits { steps: 200_000, size: 5000, attributes_per_tag: 100, names: 100 };

    const SOUP: &str =
        "(</?(a|b|p|table|td|svg|script|pre|template|select)( x=é)?>|<!--|-->|&amp|\r\n|\u{feff}|é|<){0,30}";

    fn numbered(times: usize, template: &str) -> String {
        (0..times).map(|n| template.replace('#', &n.to_string())).collect()
    }

    #[test]
    fn each_kind_of_excess_stops_the_parser_and_is_named() {
        for (markup, cause) in [
            ("<div>".repeat(1000), "nested"),
            (numbered(300, "<b id=#>"), "nested"),
            (numbered(1000, "<body a#>"), "nested"),
            (format!("<a{}>", numbered(5000, " a#='>'")), "100 attributes"),
            ("<br>".repeat(6000), "5,000 nodes"),
            (format!("<p><b{}>{}", numbered(50, " a#"), "<p>x".repeat(200)), "5,000 nodes"),
            (format!("<p class='{}'>", numbered(200, "long-name-# ")), "100 distinct"),
        ] {
            let document = Document::parse_within(&format!("<h1>Tea</h1>{markup}"), SMALL);
            assert!(document.cut_short.as_ref().is_some_and(|why| why.contains(cause)), "{}", &markup[..30]);
            let is_whole =
                |name| document.holds_all_of(document.elements().find(|e| e.value().name() == name).unwrap());
            assert!(is_whole("h1") && !is_whole("body"));
        }
    }

    #[test]
    fn long_values_comments_and_scripts_are_no_excess() {
        let words = "a b ".repeat(5000);
        let markup = format!("<path d='{words}'/><!-- {words} --><script>a<b {words}</script>{}", "<font>".repeat(300));
        assert_eq!(Document::parse_within(&markup, SMALL).cut_short, None);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn metering_and_chunking_leave_the_tree_as_it_would_be(
            padding in CHUNK_BYTES - 60..CHUNK_BYTES,
            soup in SOUP,
        ) {
            let markup = "x".repeat(padding) + &soup;
            let whole = html5ever::ParseOpts {
                tokenizer: TokenizerOpts { discard_bom: false, ..Default::default() },
                ..Default::default()
            };
            let parser = html5ever::parse_document(HtmlTreeSink::new(Html::new_document()), whole);
            let expected = html5ever::tendril::TendrilSink::one(parser, &*markup);
            prop_assert_eq!(Document::parse(&markup).html.html(), expected.html());
        }
    }
}
