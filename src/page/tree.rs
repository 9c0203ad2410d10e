//! A parsed HTML or XML page, stored as one flat list of nodes in document order.
//!
//! Nodes hold byte ranges instead of strings, so building the list allocates nothing per node. The descendants of a
//! node are the nodes that directly follow it in the list.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

use super::budget::TooComplex;
use super::entities::{decode_attribute, decode_text, normalize_newlines};
use super::tag::Tag;

/// An index into the list of nodes.
pub type NodeId = u32;
/// The document node, which is the parent of the outermost element.
pub const ROOT: NodeId = 0;
const NONE: NodeId = NodeId::MAX;

/// A range of bytes in a page's source, or in the strings that a tree has stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Attribute {
    pub name: Span,
    pub value: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeKind {
    Document,
    HtmlElement,
    /// An SVG, MathML or XML element.
    XmlElement,
    Text,
    /// The content of an element such as `<script>`, in which `&` and `<` have no special meaning.
    RawText,
    Comment,
}

#[derive(Debug)]
pub struct Node {
    pub kind: NodeKind,
    pub tag: Tag,
    /// Parsing stopped inside this node, so the page may have more of its content.
    pub is_unfinished: bool,
    parent: NodeId,
    previous_element: NodeId,
    /// The first node that is not a descendant.
    end: NodeId,
    /// An element's name, which is empty if the parser implied the element, or another node's text.
    text: Span,
    attributes: Span,
}

impl Node {
    pub fn is_element(&self) -> bool {
        matches!(self.kind, NodeKind::HtmlElement | NodeKind::XmlElement)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind, NodeKind::Text | NodeKind::RawText)
    }

    /// The content of a `<template>` is not part of the page, so selectors do not see it.
    pub fn is_template(&self) -> bool {
        self.tag == Tag::Template && self.kind == NodeKind::HtmlElement
    }
}

/// A thread reuses these for its next page, because the system's fresh memory costs more than the parsing that fills it.
#[derive(Debug)]
struct Lists {
    nodes: Vec<Node>,
    attributes: Vec<Attribute>,
}

/// Longer lists are freed.
const MAX_SPARE_LEN: usize = 1 << 16;

thread_local! {
    static SPARE: Cell<(Vec<Node>, Vec<Attribute>)> = Cell::default();
}

impl Lists {
    fn new() -> Self {
        let (nodes, attributes) = SPARE.take();
        Self { nodes, attributes }
    }
}

impl Drop for Lists {
    fn drop(&mut self) {
        if self.nodes.capacity().max(self.attributes.capacity()) <= MAX_SPARE_LEN {
            self.nodes.clear();
            self.attributes.clear();
            SPARE.set((std::mem::take(&mut self.nodes), std::mem::take(&mut self.attributes)));
        }
    }
}

#[derive(Debug)]
pub struct Tree<'a> {
    /// If borrowed, this is the page's source, and character references are decoded when a value is read.
    /// If owned, it holds the values that a parser has decoded and stored.
    strings: Cow<'a, str>,
    is_xml: bool,
    lists: Lists,
    /// The element that new nodes are added to, and its last child element.
    current: NodeId,
    last_child: NodeId,
    /// The node after the last [`Tag::Metadata`], which on most pages is near the start.
    metadata_end: NodeId,
    limit_reached: Option<TooComplex>,
}

/// Building a tree.
impl<'a> Tree<'a> {
    /// A tree whose spans point into `source`.
    pub fn borrowing(source: &'a str) -> Self {
        Self::new(source.into(), false)
    }

    /// A tree whose spans come from [`Tree::store`].
    pub fn owning(is_xml: bool) -> Self {
        Self::new(String::new().into(), is_xml)
    }

    fn new(strings: Cow<'a, str>, is_xml: bool) -> Self {
        let mut lists = Lists::new();
        lists.nodes.reserve((strings.len() / 32).min(MAX_SPARE_LEN / 2).next_power_of_two());
        let mut tree =
            Self { strings, is_xml, lists, current: NONE, last_child: NONE, metadata_end: 0, limit_reached: None };
        tree.open(NodeKind::Document, Tag::Other, Span::default(), &[]);
        tree
    }

    pub fn store(&mut self, text: &str) -> Span {
        let start = self.strings.len();
        self.strings.to_mut().push_str(text);
        Span::new(start, self.strings.len())
    }

    /// Adds an element. Later nodes go inside it until it is closed.
    #[inline(always)]
    pub fn open(&mut self, kind: NodeKind, tag: Tag, name: Span, attributes: &[Attribute]) {
        let first_attribute = self.lists.attributes.len();
        self.lists.attributes.extend(attributes.iter().copied());
        let attributes = Span::new(first_attribute, self.lists.attributes.len());
        let parent = self.current;
        let previous_element = self.last_child;
        self.current = self.len();
        self.last_child = NONE;
        if tag == Tag::Metadata {
            self.metadata_end = self.current + 1;
        }
        let node = Node { kind, tag, is_unfinished: true, parent, previous_element, end: NONE, text: name, attributes };
        self.lists.nodes.push(node);
    }

    /// Adds attributes to the open element that is `levels_up` from the innermost one.
    pub fn add_attributes(&mut self, levels_up: usize, attributes: &[Attribute]) {
        let id = (0..levels_up).fold(self.current, |id, _| self.parent(id));
        let start = self.lists.attributes.len();
        self.lists.attributes.extend_from_within(self.node(id).attributes.range());
        self.lists.attributes.extend_from_slice(attributes);
        self.lists.nodes[id as usize].attributes = Span::new(start, self.lists.attributes.len());
    }

    /// Closes the innermost open element or, if there is none, the document.
    #[inline(always)]
    pub fn close(&mut self) {
        let end = self.len();
        let node = &mut self.lists.nodes[self.current as usize];
        node.end = end;
        node.is_unfinished = false;
        self.last_child = self.current;
        self.current = node.parent;
    }

    /// Closes the innermost open element, although the page may have more of its content.
    pub fn close_unfinished(&mut self) {
        self.close();
        self.lists.nodes[self.last_child as usize].is_unfinished = true;
    }

    /// Adds text or a comment.
    #[inline(always)]
    pub fn add_leaf(&mut self, kind: NodeKind, text: Span) {
        let parent = self.current;
        let end = self.len() + 1;
        let attributes = Span::default();
        let tag = Tag::Other;
        self.lists.nodes.push(Node {
            kind,
            tag,
            is_unfinished: false,
            parent,
            previous_element: NONE,
            end,
            text,
            attributes,
        });
    }

    /// Stores text, as part of the previous node if that is the text just before it.
    pub fn append_text(&mut self, text: &str) {
        let added = self.store(text);
        match self.lists.nodes.last_mut() {
            Some(last) if last.is_text() && last.parent == self.current => last.text.end = added.end,
            _ => self.add_leaf(NodeKind::Text, added),
        }
    }

    /// Records why the parser stopped before the end of the page.
    pub fn set_limit_reached(&mut self, cause: TooComplex) {
        self.limit_reached = Some(cause);
    }
}

/// Reading a tree.
impl Tree<'_> {
    pub fn limit_reached(&self) -> Option<&TooComplex> {
        self.limit_reached.as_ref()
    }

    pub fn is_xml(&self) -> bool {
        self.is_xml
    }

    fn len(&self) -> NodeId {
        self.lists.nodes.len() as NodeId
    }

    /// The number of nodes and attributes.
    pub fn size(&self) -> usize {
        self.lists.nodes.len() + self.lists.attributes.len()
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.lists.nodes[id as usize]
    }

    pub fn parent(&self, id: NodeId) -> NodeId {
        self.node(id).parent
    }

    pub fn previous_element(&self, id: NodeId) -> Option<NodeId> {
        Some(self.node(id).previous_element).filter(|&previous| previous != NONE)
    }

    /// The first node after `id` that is not inside it.
    pub fn end(&self, id: NodeId) -> NodeId {
        self.node(id).end.min(self.len())
    }

    pub fn descendants(&self, id: NodeId) -> Range<NodeId> {
        id + 1..self.end(id)
    }

    pub fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.outermost(self.descendants(id))
    }

    pub fn next_siblings(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.outermost(self.end(id)..self.end(self.parent(id)))
    }

    /// The parent, its parent and so on, up to and including the document.
    pub fn ancestors(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| (id != ROOT).then(|| self.parent(id))).skip(1)
    }

    fn outermost(&self, mut range: Range<NodeId>) -> impl Iterator<Item = NodeId> {
        std::iter::from_fn(move || range.next().inspect(|&id| range.start = self.end(id)))
    }

    /// The elements in `range`, in document order, without the content of templates.
    pub fn elements(&self, range: Range<NodeId>) -> impl Iterator<Item = NodeId> {
        self.elements_where(range, |_| true)
    }

    /// Like [`Tree::elements`], but faster than filtering its result.
    pub fn elements_where(
        &self,
        mut range: Range<NodeId>,
        is_wanted: impl Fn(Tag) -> bool,
    ) -> impl Iterator<Item = NodeId> {
        std::iter::from_fn(move || {
            loop {
                // Text and elements alternate unpredictably, so one branch on both tests is faster than two.
                let is_of_interest =
                    |node: &Node| node.is_element() & (is_wanted(node.tag) | (node.tag == Tag::Template));
                let id = range.find(|&id| is_of_interest(self.node(id)))?;
                if self.node(id).is_template() {
                    range.start = self.end(id);
                }
                if is_wanted(self.node(id).tag) {
                    return Some(id);
                }
            }
        })
    }

    /// The elements such as `<base>` and `<meta>`.
    pub fn metadata(&self) -> impl Iterator<Item = NodeId> {
        self.elements_where(ROOT..self.metadata_end, |tag| tag == Tag::Metadata)
    }

    pub fn name(&self, id: NodeId) -> &str {
        let node = self.node(id);
        if node.text.range().is_empty() { node.tag.implied_name() } else { &self.strings[node.text.range()] }
    }

    /// Compares two names of elements or attributes. Case matters only in XML.
    pub fn same_name(&self, a: &str, b: &str) -> bool {
        if self.is_xml { a == b } else { a.eq_ignore_ascii_case(b) }
    }

    pub fn is_named(&self, id: NodeId, name: &str) -> bool {
        self.same_name(self.name(id), name)
    }

    /// The content of a text or comment node.
    pub fn content(&self, id: NodeId) -> Cow<'_, str> {
        let node = self.node(id);
        let text = &self.strings[node.text.range()];
        match (&self.strings, node.kind) {
            (Cow::Owned(_), _) => text.into(),
            (_, NodeKind::Text) => decode_text(text),
            _ => normalize_newlines(text),
        }
    }

    fn raw_attributes(&self, id: NodeId) -> &[Attribute] {
        &self.lists.attributes[self.node(id).attributes.range()]
    }

    pub fn attribute_count(&self, id: NodeId) -> usize {
        self.raw_attributes(id).len()
    }

    /// Names and values. A name can occur more than once, and the first occurrence is the one that counts.
    pub fn attributes(&self, id: NodeId) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        self.raw_attributes(id).iter().map(|attribute| (&self.strings[attribute.name.range()], self.value(attribute)))
    }

    /// The name of the attribute at `index`, which is less than [`Tree::attribute_count`].
    pub fn attribute_name(&self, id: NodeId, index: usize) -> &str {
        &self.strings[self.raw_attributes(id)[index].name.range()]
    }

    pub fn attribute_value(&self, id: NodeId, index: usize) -> Cow<'_, str> {
        self.value(&self.raw_attributes(id)[index])
    }

    pub fn attribute(&self, id: NodeId, name: &str) -> Option<Cow<'_, str>> {
        let is_wanted = |attribute: &&Attribute| self.same_name(&self.strings[attribute.name.range()], name);
        self.raw_attributes(id).iter().find(is_wanted).map(|attribute| self.value(attribute))
    }

    fn value(&self, attribute: &Attribute) -> Cow<'_, str> {
        let value = &self.strings[attribute.value.range()];
        if matches!(self.strings, Cow::Owned(_)) { value.into() } else { decode_attribute(value) }
    }

    /// Visits `id` and everything inside it, without recursion.
    pub fn walk(&self, id: NodeId) -> Walk<'_> {
        Walk { tree: self, remaining: id..self.end(id), current: self.parent(id), outside: self.parent(id) }
    }
}

#[derive(Clone, Copy)]
pub enum Visit {
    Enter(NodeId),
    Leave(NodeId),
}

pub struct Walk<'a> {
    tree: &'a Tree<'a>,
    remaining: Range<NodeId>,
    /// The innermost node that was entered and not yet left.
    current: NodeId,
    outside: NodeId,
}

impl Walk<'_> {
    /// Skips the rest of the node that was just entered, including its `Leave`.
    pub fn skip_node(&mut self) {
        self.remaining.start = self.tree.end(self.current);
        self.current = self.tree.parent(self.current);
    }
}

impl Iterator for Walk<'_> {
    type Item = Visit;

    fn next(&mut self) -> Option<Visit> {
        if self.current != self.outside && self.tree.end(self.current) <= self.remaining.start {
            let left = self.current;
            self.current = self.tree.parent(left);
            return Some(Visit::Leave(left));
        }
        self.current = self.remaining.next()?;
        Some(Visit::Enter(self.current))
    }
}
