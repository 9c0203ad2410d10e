//! The streaming parser's stack of open elements, and the tree that it adds them to.

use crate::page::budget::MAX_TREE_SIZE;
use crate::page::tag::Tag;
use crate::page::tree::{Attribute, NodeKind, Span, Tree};

/// The page needs a rule that only the standard parser implements.
#[derive(Debug)]
pub struct Unsupported;

pub type Outcome = Result<(), Unsupported>;

pub fn require(condition: bool) -> Outcome {
    if condition { Ok(()) } else { Err(Unsupported) }
}

#[derive(Clone, Copy)]
pub struct OpenElement<'a> {
    pub tag: Tag,
    pub name: &'a [u8],
    /// It is an SVG or MathML element.
    pub is_foreign: bool,
}

impl OpenElement<'_> {
    #[inline(always)]
    pub fn is_named(&self, name: &[u8]) -> bool {
        self.name.len() == name.len() && self.name.iter().zip(name).all(|(a, b)| a == b || a.eq_ignore_ascii_case(b))
    }
}

pub struct OpenElements<'a> {
    source: &'a [u8],
    tree: Tree<'a>,
    stack: Vec<OpenElement<'a>>,
    /// How many `<p>` elements are open. Every block tag has to look for one, and usually there is none.
    paragraphs: usize,
    /// How many stack entries have been searched, which can be quadratic on a deeply nested page.
    steps: usize,
}

impl<'a> OpenElements<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source: source.as_bytes(), tree: Tree::borrowing(source), stack: Vec::new(), paragraphs: 0, steps: 0 }
    }

    pub fn tree(&self) -> &Tree<'a> {
        &self.tree
    }

    pub fn depth(&self) -> usize {
        self.stack.len()
    }

    /// The innermost open element.
    #[inline(always)]
    pub fn current(&self) -> OpenElement<'a> {
        self.stack.last().copied().unwrap_or(OpenElement { tag: Tag::Other, name: b"", is_foreign: false })
    }

    /// Leaves pages that are too large or too slow to the standard parser, which reports the limit.
    #[inline(always)]
    pub fn check_limits(&self) -> Outcome {
        require(self.tree.size() <= MAX_TREE_SIZE && self.steps <= 4 * self.source.len() + 10_000)
    }

    #[inline(always)]
    pub fn push(&mut self, tag: Tag, name: Span, attributes: &[Attribute]) {
        self.tree.open(NodeKind::HtmlElement, tag, name, attributes);
        self.stack.push(OpenElement { tag, name: &self.source[name.range()], is_foreign: false });
        self.paragraphs += usize::from(tag == Tag::P);
    }

    pub fn push_foreign(&mut self, tag: Tag, name: Span, attributes: &[Attribute]) {
        self.tree.open(NodeKind::XmlElement, tag, name, attributes);
        self.stack.push(OpenElement { tag, name: &self.source[name.range()], is_foreign: true });
    }

    /// Opens an element that the page has no start tag for.
    pub fn push_implied(&mut self, tag: Tag) {
        self.push(tag, Span::default(), &[]);
        self.stack.last_mut().expect("an element was just pushed").name = tag.implied_name().as_bytes();
    }

    /// Adds attributes to the open element at `index`.
    pub fn add_attributes(&mut self, index: usize, attributes: &[Attribute]) {
        self.tree.add_attributes(self.stack.len() - 1 - index, attributes);
    }

    #[inline(always)]
    pub fn add_text(&mut self, kind: NodeKind, text: Span) {
        if !text.range().is_empty() {
            self.tree.add_leaf(kind, text);
        }
    }

    #[inline(always)]
    pub fn pop(&mut self) {
        self.paragraphs -= usize::from(self.stack.pop().is_some_and(|element| element.tag == Tag::P));
        self.tree.close();
    }

    pub fn pop_if(&mut self, tag: Tag) {
        if self.current().tag == tag {
            self.pop();
        }
    }

    /// Closes elements until `depth` of them are left.
    pub fn truncate(&mut self, depth: usize) {
        while self.stack.len() > depth {
            self.pop();
        }
    }

    /// Closes every element, and the document.
    pub fn finish(&mut self) {
        self.truncate(0);
        self.tree.close();
    }

    /// Closes the element at `index` and those inside it. This fails if it would close a formatting element that the
    /// standard reopens afterwards, as in `<p><b>one<p>two`.
    pub fn close(&mut self, index: usize) -> Outcome {
        let mut is_isolated = false;
        for (position, element) in self.stack[index..].iter().enumerate() {
            let is_formatting = matches!(element.tag, Tag::A | Tag::Formatting);
            require(position == 0 || (element.tag != Tag::Object && (is_isolated || !is_formatting)))?;
            is_isolated |= element.tag.isolates_formatting();
        }
        self.truncate(index);
        Ok(())
    }

    /// The index of the innermost element that `is_wanted`, looking no further out than the first `is_boundary`.
    #[inline(always)]
    pub fn find(
        &mut self,
        is_wanted: impl Fn(&OpenElement) -> bool,
        is_boundary: impl Fn(Tag) -> bool,
    ) -> Option<usize> {
        let index = self.stack.iter().rposition(|element| is_wanted(element) || is_boundary(element.tag));
        self.steps += self.stack.len() - index.unwrap_or(0);
        index.filter(|&index| is_wanted(&self.stack[index]))
    }

    pub fn at(&self, index: usize) -> OpenElement<'a> {
        self.stack[index]
    }

    pub fn any(&mut self, is_wanted: impl Fn(Tag) -> bool) -> bool {
        self.find(|element| is_wanted(element.tag), |_| false).is_some()
    }

    /// The `<p>` that a block tag would close.
    #[inline(always)]
    pub fn find_paragraph(&mut self) -> Option<usize> {
        if self.paragraphs == 0 {
            return None;
        }
        self.find(|element| element.tag == Tag::P, |tag| tag.limits_scope() || tag == Tag::Button)
    }

    /// Closes the element at `index`, if there is one.
    #[inline(always)]
    pub fn close_if_found(&mut self, index: Option<usize>) -> Outcome {
        index.map_or(Ok(()), |index| self.close(index))
    }

    #[inline(always)]
    pub fn close_paragraph(&mut self) -> Outcome {
        let paragraph = self.find_paragraph();
        self.close_if_found(paragraph)
    }
}
