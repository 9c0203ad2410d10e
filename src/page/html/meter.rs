//! Limits the time and memory that html5ever spends on a page. It has no limits of its own, and the standard's
//! algorithm is quadratic in several ways.
//!
//! [`Meter`] sits between the tokenizer and the tree builder, estimates the cost of each token, and stops passing
//! tokens on once a limit is exceeded.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use dom_query::{Document, NodeId, TreeNode};
use html5ever::local_name;
use html5ever::tokenizer::{self, StartTag, Token, TokenSink, TokenSinkResult};
use html5ever::tree_builder::{Tracer, TreeBuilder};
use xxhash_rust::xxh3::xxh3_64;

use crate::page::budget::{Budget, MAX_TREE_SIZE, TooComplex};
use crate::page::tag::Tag;
use crate::text::count;

/// A step is about one look at one open element.
const MAX_STEPS: usize = 120_000_000;
/// html5ever interns tag and attribute names in a hash table of fixed size, which is slow when it is overfull.
const MAX_NAMES: usize = 100_000;
/// Names up to this long are not interned.
const INLINE_NAME_BYTES: usize = 7;
/// Measuring the stack of open elements takes a step for each of them, so it is not done for every token.
const TOKENS_PER_MEASUREMENT: usize = 16;

/// What one page may still use. The page and its `<noscript>` elements are parsed separately, and share this.
pub struct ParseBudget {
    steps: Budget,
    size: Budget,
    max_names: usize,
    name_hashes: RefCell<HashSet<u64>>,
}

impl Default for ParseBudget {
    fn default() -> Self {
        Self::new(MAX_STEPS, MAX_TREE_SIZE, MAX_NAMES)
    }
}

impl ParseBudget {
    pub fn new(steps: usize, size: usize, max_names: usize) -> Self {
        Self { steps: Budget::new(steps), size: Budget::new(size), max_names, name_hashes: RefCell::default() }
    }

    fn is_exceeded(&self) -> bool {
        self.steps.is_exceeded() || self.size.is_exceeded() || self.name_hashes.borrow().len() > self.max_names
    }

    pub fn check(&self) -> Result<(), TooComplex> {
        if self.size.is_exceeded() {
            Err(TooComplex::too_many_nodes())
        } else if self.steps.is_exceeded() {
            Err(TooComplex("the page's markup is too deeply nested or too badly misnested to parse".into()))
        } else if self.is_exceeded() {
            Err(TooComplex(format!("the page has more than {} distinct names", count(MAX_NAMES as u64))))
        } else {
            Ok(())
        }
    }

    fn count_names(&self, tag: &tokenizer::Tag) {
        let names = tag.attrs.iter().map(|attribute| &*attribute.name.local).chain([&*tag.name]);
        let interned = names.filter(|name| name.len() > INLINE_NAME_BYTES);
        self.name_hashes.borrow_mut().extend(interned.map(|name| xxh3_64(name.as_bytes())));
    }
}

pub struct Meter<'a> {
    builder: TreeBuilder<NodeId, Document>,
    budget: &'a ParseBudget,
    tokens: Cell<usize>,
    stack: Cell<StackSize>,
    /// The attributes of all `<html>` and `<body>` tags, which are merged into one element each.
    merged_attributes: Cell<usize>,
    /// Nothing so far shows that this is a whole page, and it has had no table.
    is_fragment: Cell<bool>,
}

/// How much the tree builder may have to search for each token.
#[derive(Clone, Copy, Default)]
struct StackSize {
    depth: usize,
    /// The unclosed formatting elements, such as `<b>`. Each new one is compared with all of them.
    formatting: usize,
    formatting_size: usize,
    largest_formatting: usize,
}

impl<'a> Meter<'a> {
    pub fn new(budget: &'a ParseBudget) -> Self {
        let builder = TreeBuilder::new(Document::default(), Default::default());
        Self {
            builder,
            budget,
            tokens: Cell::default(),
            stack: Cell::default(),
            merged_attributes: Cell::default(),
            is_fragment: Cell::new(true),
        }
    }

    /// How many tokens have been passed on.
    pub fn tokens(&self) -> usize {
        self.tokens.get()
    }

    pub fn into_document(self) -> Document {
        self.builder.sink
    }

    /// The open elements from the root down, followed by the unclosed formatting elements.
    pub fn open_elements(&self) -> Vec<NodeId> {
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

    fn measure_stack(&self) {
        let all = self.open_elements();
        // Ids increase with depth, so the formatting elements start where the ids stop increasing.
        let open = all.windows(2).take_while(|pair| pair[0] < pair[1]).count() + 1;
        let size = |id| self.builder.sink.tree.query_node_or(id, 0, size_of_node);
        let sizes = all[open..].iter().map(size);
        let formatting_size = sizes.clone().sum();
        let largest_formatting = sizes.max().unwrap_or(0);
        self.budget.steps.spend(all.len() + formatting_size);
        self.stack.set(StackSize {
            depth: all.len(),
            formatting: all.len() - open,
            formatting_size,
            largest_formatting,
        });
    }

    /// The standard drops `<tr>` and `<td>` outside a table, but sites send bare rows for a script to insert into one.
    fn table_to_imply(&self, token: &Token) -> Option<Token> {
        let start_tag = match token {
            Token::TagToken(tag) if self.is_fragment.get() && tag.kind == StartTag => tag,
            Token::DoctypeToken(_) => {
                self.is_fragment.set(false);
                return None;
            }
            _ => return None,
        };
        let tag = Tag::of(start_tag.name.as_bytes());
        self.is_fragment
            .set(!tag.is_table_part() && !matches!(tag, Tag::Html | Tag::Body | Tag::Table | Tag::Template));
        let table = || tokenizer::Tag { name: local_name!("table"), attrs: Vec::new(), ..start_tag.clone() };
        tag.is_table_part().then(|| Token::TagToken(table()))
    }

    fn estimate_steps(&self, token: &Token) -> usize {
        let stack = self.stack.get();
        match token {
            Token::TagToken(tag) => {
                let attributes = tag.attrs.len();
                let extra = match Tag::of(tag.name.as_bytes()) {
                    Tag::Html | Tag::Body => {
                        self.merged_attributes.update(|merged| merged + attributes);
                        attributes * self.merged_attributes.get()
                    }
                    Tag::A | Tag::Formatting if tag.kind == StartTag => {
                        6 * (stack.formatting_size + stack.formatting * attributes)
                    }
                    _ => 0,
                };
                8 + stack.depth + attributes * attributes / 8 + extra
            }
            Token::ParseError(_) => 64,
            _ => 4 + stack.depth / 8,
        }
    }
}

fn size_of_node(node: &TreeNode) -> usize {
    let attributes = node.as_element().map_or(&[][..], |element| &element.attrs);
    1 + attributes.iter().map(|attribute| 1 + (attribute.name.local.len() + attribute.value.len()) / 32).sum::<usize>()
}

impl TokenSink for Meter<'_> {
    type Handle = NodeId;

    fn process_token(&self, token: Token, line: u64) -> TokenSinkResult<NodeId> {
        if let Some(table) = self.table_to_imply(&token) {
            let _ = self.process_token(table, line);
        }
        if let Token::TagToken(tag) = &token {
            self.budget.count_names(tag);
            self.budget.size.spend(tag.attrs.len());
        }
        self.budget.steps.spend(self.estimate_steps(&token));
        if self.budget.is_exceeded() || matches!(token, Token::ParseError(_)) {
            return TokenSinkResult::Continue;
        }
        let document = &self.builder.sink;
        let nodes_before = document.tree.len();
        let result = self.builder.process_token(token, line);
        document.errors.borrow_mut().clear();

        // One token can create many nodes: every paragraph gets a copy of the unclosed formatting elements.
        let created = document.tree.len() - nodes_before;
        let stack = self.stack.get();
        let copies = created.saturating_sub(1);
        self.budget.steps.spend(copies * stack.depth / 8);
        self.budget.size.spend(created + (copies * stack.largest_formatting).min(stack.formatting_size));

        self.tokens.update(|tokens| tokens + 1);
        if self.tokens.get().is_multiple_of(TOKENS_PER_MEASUREMENT) {
            self.measure_stack();
        }
        result
    }

    fn adjusted_current_node_present_but_not_in_html_namespace(&self) -> bool {
        self.builder.adjusted_current_node_present_but_not_in_html_namespace()
    }
}
