//! Selector matching that gives up when its budget is spent.
//!
//! `h1 ~ p` is quadratic in a long list, and `:has()` recurses as deep as the page. The matcher walks the page only
//! through the `Element` trait, so an element that charges for each move bounds every selector.

use ego_tree::NodeRef;
use html5ever::Namespace;
use scraper::selector::{CssLocalName, CssString, NonTSPseudoClass, PseudoElement, Simple};
use scraper::{ElementRef, Node};
use selectors::attr::{AttrSelectorOperation, CaseSensitivity, NamespaceConstraint};
use selectors::bloom::BloomFilter;
use selectors::matching::{
    ElementSelectorFlags, MatchingContext, MatchingForInvalidation, MatchingMode, NeedsSelectorFlags, QuirksMode,
    SelectorCaches, matches_selector_list,
};
use selectors::{Element, OpaqueElement, SelectorList};

use super::budget::Budget;
use super::document::Document;

/// How far below an element `:has()` may look.
const MAX_DESCENT: usize = 1000;
/// A long row of siblings does not fit the processor's cache, as a chain of ancestors does.
const SIBLING_SURCHARGE: usize = 3;
/// `:has()` also caches an answer for each element that it visits.
const DESCENT_SURCHARGE: usize = 16;

/// The matches in document order. They mean nothing once `steps` is overdrawn.
pub fn matches<'a>(
    document: &'a Document,
    selector: &'a SelectorList<Simple>,
    steps: &'a Budget,
) -> impl Iterator<Item = ElementRef<'a>> {
    let mut caches = SelectorCaches::default();
    document.elements().take_while(|_| steps.spend(1)).filter(move |&element| {
        let mut context = MatchingContext::new(
            MatchingMode::Normal,
            None,
            &mut caches,
            QuirksMode::NoQuirks,
            NeedsSelectorFlags::No,
            MatchingForInvalidation::No,
        );
        matches_selector_list(selector, &Metered { element, steps, descent: 0 }, &mut context)
    })
}

#[derive(Clone, Copy, Debug)]
struct Metered<'a> {
    element: ElementRef<'a>,
    steps: &'a Budget,
    descent: usize,
}

impl<'a> Metered<'a> {
    fn first_of(&self, nodes: impl IntoIterator<Item = NodeRef<'a, Node>>) -> Option<Self> {
        let element = nodes.into_iter().take_while(|_| self.steps.spend(1)).find_map(ElementRef::wrap)?;
        Some(Self { element, ..*self })
    }

    fn pay_to_read(&self, attribute: &str) -> bool {
        let price = |(name, value): (&str, &str)| if name == attribute { 1 + value.len() / 16 } else { 1 };
        self.steps.spend(self.element.value().attrs().map(price).sum())
    }
}

/// Trait methods that take constant time, answered by the plain element.
macro_rules! unmetered {
    ($($method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $method(&self, $($argument: $type),*) -> $output { self.element.$method($($argument),*) })*
    };
}

impl Element for Metered<'_> {
    type Impl = Simple;

    fn parent_element(&self) -> Option<Self> {
        self.first_of(self.element.parent())
    }

    fn prev_sibling_element(&self) -> Option<Self> {
        self.steps.spend(SIBLING_SURCHARGE);
        self.first_of(self.element.prev_siblings())
    }

    fn next_sibling_element(&self) -> Option<Self> {
        self.steps.spend(SIBLING_SURCHARGE);
        self.first_of(self.element.next_siblings())
    }

    fn first_element_child(&self) -> Option<Self> {
        self.steps.spend(if self.descent < MAX_DESCENT { DESCENT_SURCHARGE } else { usize::MAX });
        Self { descent: self.descent + 1, ..*self }.first_of(self.element.children())
    }

    fn is_empty(&self) -> bool {
        self.element.children().all(|child| self.steps.spend(1) && child.value().is_comment())
    }

    fn has_class(&self, name: &CssLocalName, case: CaseSensitivity) -> bool {
        self.pay_to_read("class") && self.element.has_class(name, case)
    }

    fn attr_matches(
        &self,
        namespace: &NamespaceConstraint<&Namespace>,
        name: &CssLocalName,
        operation: &AttrSelectorOperation<&CssString>,
    ) -> bool {
        self.pay_to_read(&name.0) && self.element.attr_matches(namespace, name, operation)
    }

    fn is_same_type(&self, other: &Self) -> bool {
        self.element.is_same_type(&other.element)
    }

    fn containing_shadow_host(&self) -> Option<Self> {
        None
    }

    unmetered! {
        opaque() -> OpaqueElement;
        parent_node_is_shadow_root() -> bool;
        is_pseudo_element() -> bool;
        is_html_element_in_html_document() -> bool;
        is_link() -> bool;
        is_html_slot_element() -> bool;
        is_root() -> bool;
        is_part(name: &CssLocalName) -> bool;
        imported_part(name: &CssLocalName) -> Option<CssLocalName>;
        has_local_name(name: &CssLocalName) -> bool;
        has_namespace(namespace: &Namespace) -> bool;
        has_id(id: &CssLocalName, case: CaseSensitivity) -> bool;
        has_custom_state(name: &CssLocalName) -> bool;
        match_non_ts_pseudo_class(class: &NonTSPseudoClass, context: &mut MatchingContext<Simple>) -> bool;
        match_pseudo_element(pseudo: &PseudoElement, context: &mut MatchingContext<Simple>) -> bool;
        apply_selector_flags(flags: ElementSelectorFlags) -> ();
        add_element_unique_hashes(filter: &mut BloomFilter) -> bool;
    }
}
