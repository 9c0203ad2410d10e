//! The reference HTML parser: html5ever, which parses any page as a browser does, within limits on time and memory.

use std::collections::HashSet;

use dom_query::{Document, Element, NodeData, NodeId, NodeRef};
use html5ever::tokenizer::{BufferQueue, Tokenizer, TokenizerOpts};
use html5ever::{TokenizerResult, ns};

use super::attribute_count::PendingTags;
use super::meter::{Meter, ParseBudget};
use super::tokenizer::MAX_ATTRIBUTES_PER_TAG;
use crate::page::budget::TooComplex;
use crate::page::tag::Tag;
use crate::page::tree::{Attribute, NodeKind, Tree};
use crate::text::count;

const CHUNK_BYTES: usize = 4096;

/// If the page exceeds a limit, the tree holds the part before that point and says which limit it was.
pub fn parse_standard(source: &str) -> Tree<'static> {
    parse_within(source, &ParseBudget::default())
}

pub fn parse_within(source: &str, budget: &ParseBudget) -> Tree<'static> {
    let page = Parsed::new(source, budget);
    let mut tree = Tree::owning(false);
    let copied = page.copy_children(page.document.root(), &mut tree, Some(budget));
    match page.outcome.and(copied) {
        Ok(()) => tree.close(),
        Err(cause) => tree.set_limit_reached(cause),
    }
    tree
}

struct Parsed {
    document: Document,
    outcome: Result<(), TooComplex>,
    /// The elements that were open when parsing stopped at a limit.
    unfinished: HashSet<NodeId>,
}

impl Parsed {
    fn new(source: &str, budget: &ParseBudget) -> Self {
        // Otherwise the tokenizer would look for a byte order mark at the start of every chunk.
        let options = TokenizerOpts { discard_bom: false, ..Default::default() };
        let tokenizer = Tokenizer::new(Meter::new(budget), options);
        let outcome = feed(&tokenizer, source, budget);
        let unfinished = if outcome.is_ok() { Vec::new() } else { tokenizer.sink.open_elements() };
        Self { document: tokenizer.sink.into_document(), outcome, unfinished: unfinished.into_iter().collect() }
    }

    /// Copies the content of `parent` into `tree`. With a `budget`, the content of `<noscript>` is parsed too.
    fn copy_children(&self, parent: NodeRef, tree: &mut Tree, budget: Option<&ParseBudget>) -> Result<(), TooComplex> {
        let mut ancestors: Vec<(NodeRef, NodeKind)> = Vec::new();
        let mut next = parent.first_child();
        loop {
            let Some(node) = next else {
                let Some((element, _)) = ancestors.pop() else { return Ok(()) };
                if self.unfinished.contains(&element.id) {
                    tree.close_unfinished();
                } else {
                    tree.close();
                }
                next = element.next_sibling();
                continue;
            };
            let Some(element) = node.element_ref() else {
                copy_leaf(node, ancestors.last().map_or(NodeKind::Text, |(_, text_kind)| *text_kind), tree);
                next = node.next_sibling();
                continue;
            };
            let html_name = if element.name.ns == ns!(html) { &*element.name.local } else { "" };
            open_element(&element, tree);
            ancestors.push((node, if holds_raw_text(html_name) { NodeKind::RawText } else { NodeKind::Text }));
            next = element.template_contents.map_or(node, |id| NodeRef::new(id, node.tree)).first_child();
            if let (Some(content), Some(budget), "noscript") = (next, budget, html_name) {
                copy_noscript(&content.text(), tree, budget)?;
                next = None;
            }
        }
    }
}

/// The page is parsed as if scripts ran, which makes this content raw text, and the content is then parsed on its own.
/// Parsing it in place would let a tracking pixel in the head end the head early.
fn copy_noscript(content: &str, tree: &mut Tree, budget: &ParseBudget) -> Result<(), TooComplex> {
    let fragment = Parsed::new(&format!("<!doctype html><body>{content}"), budget);
    fragment.outcome.clone()?;
    fragment.document.body().map_or(Ok(()), |body| fragment.copy_children(body, tree, None))
}

fn holds_raw_text(name: &str) -> bool {
    matches!(name, "script" | "style" | "iframe" | "noembed" | "noframes" | "noscript" | "plaintext" | "xmp")
}

fn open_element(element: &Element, tree: &mut Tree) {
    let mut attributes = Vec::with_capacity(element.attrs.len());
    for attribute in &element.attrs {
        let name = match attribute.name.prefix.as_deref() {
            None | Some("") => tree.store(&attribute.name.local),
            Some(prefix) => tree.store(&format!("{prefix}:{}", attribute.name.local)),
        };
        attributes.push(Attribute { name, value: tree.store(&attribute.value) });
    }
    let kind = if element.name.ns == ns!(html) { NodeKind::HtmlElement } else { NodeKind::XmlElement };
    let name = tree.store(&element.name.local);
    tree.open(kind, Tag::of(element.name.local.as_bytes()), name, &attributes);
}

fn copy_leaf(node: NodeRef, text_kind: NodeKind, tree: &mut Tree) {
    node.query(|node| {
        let (kind, content) = match &node.data {
            NodeData::Text { contents } => (text_kind, contents),
            NodeData::Comment { contents } => (NodeKind::Comment, contents),
            _ => return,
        };
        let content = tree.store(content);
        tree.add_leaf(kind, content);
    });
}

/// Feeds the source to the tokenizer in chunks, and checks the limits after each.
fn feed(tokenizer: &Tokenizer<Meter>, source: &str, budget: &ParseBudget) -> Result<(), TooComplex> {
    let input = BufferQueue::default();
    let mut pending = PendingTags::default();
    let mut fed = 0;
    let mut inspected = 0;
    while fed < source.len() {
        let end = source.ceil_char_boundary(fed + CHUNK_BYTES);
        let tokens_before = tokenizer.sink.tokens();
        input.push_back(source[fed..end].into());
        while !matches!(tokenizer.feed(&input), TokenizerResult::Done) {}
        budget.check()?;
        if tokenizer.sink.tokens() > tokens_before {
            pending = PendingTags::default();
            inspected = fed;
        } else {
            // The whole chunk is part of one token, which began in the last chunk that produced any tokens.
            pending.read(&source[inspected..end]);
            inspected = end;
            if pending.most_attributes() > MAX_ATTRIBUTES_PER_TAG {
                let limit = count(MAX_ATTRIBUTES_PER_TAG as u64);
                return Err(TooComplex(format!("a tag has more than {limit} attributes")));
            }
        }
        fed = end;
    }
    tokenizer.end();
    budget.check()
}
