//! Matches a selector against a tree.
//!
//! `h1 ~ p` is quadratic in a long list, and `:has()` recurses as deep as the page goes. The `selectors` crate moves
//! through the page only by way of its `Element` trait, so counting those calls bounds every selector. The same calls
//! show whether an answer depends on a part of the page that has not been parsed yet.

use std::borrow::Cow;
use std::cell::Cell;

use selectors::attr::{AttrSelectorOperation, CaseSensitivity, NamespaceConstraint};
use selectors::bloom::BloomFilter;
use selectors::matching::{
    ElementSelectorFlags, MatchingContext, MatchingForInvalidation, MatchingMode, NeedsSelectorFlags, QuirksMode,
    SelectorCaches, matches_selector_list,
};
use selectors::{Element, OpaqueElement};

use super::selector::{Contains, CssSelector, CssString, Dialect, NoPseudoElement};
use crate::page::budget::Budget;
use crate::page::render::visible_text;
use crate::page::tree::{NodeId, NodeKind, ROOT, Tree};

/// How far below an element `:has()` may look.
const MAX_DESCENT: u32 = 1000;
const NODES_SKIPPED_PER_STEP: usize = 4;
/// Moving along a long row of siblings misses the processor's cache more often than moving up to an ancestor.
const SIBLING_STEPS: usize = 2;
/// `:has()` also caches an answer for each element that it visits.
const DESCENT_STEPS: usize = 16;

#[derive(Debug)]
pub struct Matcher<'a> {
    tree: &'a Tree<'a>,
    steps: &'a Budget,
    needs_more: Cell<bool>,
}

impl<'a> Matcher<'a> {
    pub fn new(tree: &'a Tree<'a>, steps: &'a Budget) -> Self {
        Self { tree, steps, needs_more: Cell::new(false) }
    }

    /// Whether any answer so far could be changed by the unparsed rest of the page.
    pub fn needs_more(&self) -> bool {
        self.needs_more.get()
    }

    /// Records that an answer depends on all of the content of `id`.
    pub fn depend_on(&self, id: NodeId) {
        self.needs_more.set(self.needs_more.get() || self.tree.node(id).is_unfinished);
    }

    /// Calls `visit` for each match inside `scope`, in document order, until that returns false. The matches are
    /// meaningless once the budget is exceeded.
    pub fn for_each(&self, selector: &CssSelector, scope: NodeId, mut visit: impl FnMut(NodeId) -> bool) {
        let mut caches = SelectorCaches::default();
        let mut context = MatchingContext::new(
            MatchingMode::Normal,
            None,
            &mut caches,
            QuirksMode::NoQuirks,
            NeedsSelectorFlags::No,
            MatchingForInvalidation::No,
        );
        let mut candidates = self.tree.descendants(scope);
        let mut outermost = scope;
        let mut searched = scope;
        // A selector with `:scope` says itself how it relates to the item, so it may look outside the item.
        if selector.uses_scope && scope != ROOT {
            context.scope_element = Some(OpaqueElement::new(self.tree.node(scope)));
            let siblings = self.tree.next_siblings(scope).take_while(|_| self.steps.spend(1));
            let reached = siblings.filter(|&id| self.tree.node(id).is_element()).take(selector.sibling_reach).last();
            candidates = scope..self.tree.end(reached.unwrap_or(scope));
            outermost = ROOT;
            searched = if selector.sibling_reach > 0 { self.tree.parent(scope) } else { scope };
        }
        let mut previous = candidates.start;
        let is_xml = self.tree.is_xml();
        for id in self.tree.elements_where(candidates.clone(), |tag| is_xml | selector.may_match(tag)) {
            if !self.steps.spend(1 + (id - std::mem::replace(&mut previous, id)) as usize / NODES_SKIPPED_PER_STEP) {
                return;
            }
            let element = Candidate { matcher: self, id, outermost, descent: 0 };
            if matches_selector_list(&selector.list, &element, &mut context) && !visit(id) {
                return;
            }
        }
        self.steps.spend((candidates.end - previous) as usize / NODES_SKIPPED_PER_STEP);
        self.depend_on(searched);
    }
}

#[derive(Clone, Copy, Debug)]
struct Candidate<'a> {
    matcher: &'a Matcher<'a>,
    id: NodeId,
    /// The selector sees neither the parent nor the siblings of this node.
    outermost: NodeId,
    /// How many levels `:has()` has gone down to get here.
    descent: u32,
}

impl<'a> Candidate<'a> {
    fn tree(&self) -> &'a Tree<'a> {
        self.matcher.tree
    }

    fn move_to(&self, id: NodeId, steps: usize) -> Option<Self> {
        (self.id != self.outermost && id != ROOT && self.matcher.steps.spend(steps)).then_some(Self { id, ..*self })
    }

    /// The first element among some children of `parent`.
    fn first_element(&self, children: impl Iterator<Item = NodeId>, parent: NodeId) -> Option<NodeId> {
        let found = children.take_while(|_| self.matcher.steps.spend(1)).find(|&id| self.tree().node(id).is_element());
        if found.is_none() {
            self.matcher.depend_on(parent);
        }
        found
    }

    fn attribute(&self, name: &str) -> Option<Cow<'a, str>> {
        self.matcher.steps.spend(self.tree().attribute_count(self.id));
        self.tree().attribute(self.id, name).filter(|value| self.matcher.steps.spend(value.len() / 16))
    }
}

/// Trait methods for browser features that a parsed page does not have, such as shadow trees.
macro_rules! not_applicable {
    ($($method:ident($($type:ty),*) -> $output:ty;)*) => {
        $(fn $method(&self, $(_: $type),*) -> $output { Default::default() })*
    };
}

impl Element for Candidate<'_> {
    type Impl = Dialect;

    fn opaque(&self) -> OpaqueElement {
        OpaqueElement::new(self.tree().node(self.id))
    }

    fn parent_element(&self) -> Option<Self> {
        self.move_to(self.tree().parent(self.id), 1)
    }

    fn prev_sibling_element(&self) -> Option<Self> {
        self.move_to(self.tree().previous_element(self.id)?, SIBLING_STEPS)
    }

    fn next_sibling_element(&self) -> Option<Self> {
        let sibling = self.first_element(self.tree().next_siblings(self.id), self.tree().parent(self.id))?;
        self.move_to(sibling, SIBLING_STEPS)
    }

    fn first_element_child(&self) -> Option<Self> {
        self.matcher.steps.spend(if self.descent < MAX_DESCENT { DESCENT_STEPS } else { usize::MAX });
        let children = self.tree().children(self.id).take_while(|_| !self.tree().node(self.id).is_template());
        Some(Self { id: self.first_element(children, self.id)?, descent: self.descent + 1, ..*self })
    }

    fn is_empty(&self) -> bool {
        let is_comment = |id| self.matcher.steps.spend(1) && self.tree().node(id).kind == NodeKind::Comment;
        self.matcher.depend_on(self.id);
        self.tree().children(self.id).all(is_comment)
    }

    fn is_root(&self) -> bool {
        self.tree().parent(self.id) == ROOT
    }

    fn is_html_element_in_html_document(&self) -> bool {
        !self.tree().is_xml()
    }

    fn has_local_name(&self, name: &CssString) -> bool {
        self.tree().is_named(self.id, &name.0)
    }

    fn is_same_type(&self, other: &Self) -> bool {
        let name = self.tree().name(other.id);
        self.matcher.steps.spend(name.len() / 16) && self.tree().is_named(self.id, name)
    }

    fn has_id(&self, id: &CssString, _: CaseSensitivity) -> bool {
        self.attribute("id").is_some_and(|value| value == id.0)
    }

    fn has_class(&self, class: &CssString, _: CaseSensitivity) -> bool {
        self.attribute("class").is_some_and(|value| value.split_ascii_whitespace().any(|name| name == class.0))
    }

    fn attr_matches(
        &self,
        _: &NamespaceConstraint<&CssString>,
        name: &CssString,
        operation: &AttrSelectorOperation<&CssString>,
    ) -> bool {
        self.attribute(&name.0).is_some_and(|value| operation.eval_str(&value))
    }

    fn match_non_ts_pseudo_class(&self, Contains(wanted): &Contains, _: &mut MatchingContext<Dialect>) -> bool {
        self.matcher.depend_on(self.id);
        visible_text(self.tree(), self.id, self.matcher.steps).contains(wanted)
    }

    not_applicable! {
        containing_shadow_host() -> Option<Self>;
        parent_node_is_shadow_root() -> bool;
        is_pseudo_element() -> bool;
        is_link() -> bool;
        is_html_slot_element() -> bool;
        is_part(&CssString) -> bool;
        imported_part(&CssString) -> Option<CssString>;
        has_namespace(&CssString) -> bool;
        has_custom_state(&CssString) -> bool;
        match_pseudo_element(&NoPseudoElement, &mut MatchingContext<Dialect>) -> bool;
        apply_selector_flags(ElementSelectorFlags) -> ();
        add_element_unique_hashes(&mut BloomFilter) -> bool;
    }
}
