//! Stands between the HTML tokenizer and the tree builder, and prices each token.
//!
//! The standard's algorithm is quadratic in several ways. Once a budget is spent, no more tokens are passed on.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use ego_tree::NodeId;
use html5ever::tokenizer::{StartTag, Tag, Token, TokenSink, TokenSinkResult};
use html5ever::tree_builder::{Tracer, TreeBuilder, TreeSink};
use scraper::{Html, HtmlTreeSink, Node};
use xxhash_rust::xxh3::xxh3_64;

use super::budget::Budget;
use crate::text::count;

/// Names up to this long are stored inline, not interned.
const INLINE_NAME_BYTES: usize = 7;
/// Measuring the open elements takes a step for each, so it is not done for every token.
const TOKENS_PER_SURVEY: usize = 16;
const FORMATTING: [&str; 14] =
    ["a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u"];

#[derive(Clone, Copy)]
pub struct Limits {
    /// A step is about one look at one open element.
    pub steps: usize,
    /// Nodes and attributes.
    pub size: usize,
    pub attributes_per_tag: usize,
    /// Names of tags, attributes and classes are interned in a hash table that never grows.
    pub names: usize,
}

pub struct Meter {
    builder: TreeBuilder<NodeId, HtmlTreeSink>,
    limits: Limits,
    steps: Budget,
    size: Budget,
    names_left: Budget,
    names: RefCell<HashSet<u64>>,
    tokens: Cell<usize>,
    load: Cell<Load>,
    /// Attributes of all `<html>` and `<body>` tags, which pile up on one element each.
    merged_attributes: Cell<usize>,
}

/// What the tree builder may have to search for each token.
#[derive(Clone, Copy, Default)]
struct Load {
    depth: usize,
    /// Unclosed formatting elements, such as `<b>`: each new one is compared with them all.
    formatting: usize,
    formatting_size: usize,
}

impl Meter {
    pub fn new(limits: Limits) -> Self {
        Self {
            builder: TreeBuilder::new(HtmlTreeSink::new(Html::new_document()), Default::default()),
            limits,
            steps: Budget::new(limits.steps),
            size: Budget::new(limits.size),
            names_left: Budget::new(limits.names),
            names: RefCell::default(),
            tokens: Cell::default(),
            load: Cell::default(),
            merged_attributes: Cell::default(),
        }
    }

    /// How many tokens have been passed on.
    pub fn tokens(&self) -> usize {
        self.tokens.get()
    }

    pub fn finish(self) -> Html {
        self.builder.sink.finish()
    }

    pub fn check(&self) -> Result<(), String> {
        if self.size.is_overdrawn() {
            Err(format!("the page has more than {} nodes and attributes", count(self.limits.size as u64)))
        } else if self.names_left.is_overdrawn() {
            Err(format!("the page has more than {} distinct names and classes", count(self.limits.names as u64)))
        } else if self.steps.is_overdrawn() {
            Err("the page's markup is too deeply nested or too tangled to parse".into())
        } else {
            Ok(())
        }
    }

    /// The open elements from the root down, then the unclosed formatting elements.
    pub fn held(&self) -> Vec<NodeId> {
        struct Collector(RefCell<Vec<NodeId>>);
        impl Tracer for Collector {
            type Handle = NodeId;
            fn trace_handle(&self, node: &NodeId) {
                self.0.borrow_mut().push(*node);
            }
        }
        let collector = Collector(RefCell::default());
        self.builder.trace_handles(&collector);
        collector.0.into_inner()
    }

    fn survey(&self) {
        let held = self.held();
        let html = self.builder.sink.0.borrow();
        // Ids rise with depth, so the second list starts where they stop rising.
        let open = held.windows(2).take_while(|pair| pair[0] < pair[1]).count() + 1;
        let formatting = held[open..].iter().filter_map(|&id| html.tree.get(id));
        let formatting_size = formatting.map(|node| size_of_node(node.value())).sum();
        self.steps.spend(held.len() + formatting_size);
        self.load.set(Load { depth: held.len(), formatting: held.len() - open, formatting_size });
    }

    fn price(&self, token: &Token) -> usize {
        let load = self.load.get();
        match token {
            Token::TagToken(tag) => {
                let attributes = tag.attrs.len();
                let extra = match &*tag.name {
                    "html" | "body" => {
                        self.merged_attributes.update(|merged| merged + attributes);
                        attributes * self.merged_attributes.get()
                    }
                    name if tag.kind == StartTag && FORMATTING.contains(&name) => {
                        6 * (load.formatting_size + load.formatting * attributes)
                    }
                    _ => 0,
                };
                8 + load.depth + attributes * attributes / 8 + extra
            }
            Token::ParseError(_) => 64,
            _ => 4 + load.depth / 8,
        }
    }

    fn note_names(&self, tag: &Tag) {
        let classes = tag.attrs.iter().filter(|attribute| &*attribute.name.local == "class");
        let names = (classes.flat_map(|attribute| attribute.value.split_ascii_whitespace()))
            .chain(tag.attrs.iter().map(|attribute| &*attribute.name.local))
            .chain([&*tag.name]);
        let mut seen = self.names.borrow_mut();
        for name in names.filter(|name| name.len() > INLINE_NAME_BYTES) {
            if self.names_left.is_overdrawn() {
                return;
            }
            if seen.insert(xxh3_64(name.as_bytes())) {
                self.names_left.spend(1);
            }
        }
    }

    fn node_count(&self) -> usize {
        self.builder.sink.0.borrow().tree.values().len()
    }

    /// One token can make many nodes: every paragraph gets a copy of the unclosed formatting elements.
    fn pay_for_nodes(&self, made: usize) {
        let html = self.builder.sink.0.borrow();
        self.size.spend(html.tree.values().rev().take(made).map(size_of_node).sum());
        self.steps.spend(made.saturating_sub(1) * self.load.get().depth / 8);
    }
}

fn size_of_node(node: &Node) -> usize {
    1 + node.as_element().map_or(0, |element| element.attrs().map(|(_, value)| 1 + value.len() / 32).sum())
}

impl TokenSink for Meter {
    type Handle = NodeId;

    fn process_token(&self, token: Token, line: u64) -> TokenSinkResult<NodeId> {
        if let Token::TagToken(tag) = &token {
            self.note_names(tag);
        }
        self.steps.spend(self.price(&token));
        let is_spent = self.steps.is_overdrawn() || self.size.is_overdrawn() || self.names_left.is_overdrawn();
        if is_spent || matches!(token, Token::ParseError(_)) {
            return TokenSinkResult::Continue;
        }
        let nodes_before = self.node_count();
        let result = self.builder.process_token(token, line);
        self.pay_for_nodes(self.node_count() - nodes_before);
        self.tokens.update(|tokens| tokens + 1);
        if self.tokens.get().is_multiple_of(TOKENS_PER_SURVEY) {
            self.survey();
        }
        result
    }

    fn adjusted_current_node_present_but_not_in_html_namespace(&self) -> bool {
        self.builder.adjusted_current_node_present_but_not_in_html_namespace()
    }
}
