//! Parses a CSS selector with the `selectors` crate, and adds `:contains()` to what that understands.

use std::fmt;

use anyhow::anyhow;
use cssparser::{CowRcStr, ParseError, ParseErrorKind, ToCss};
use precomputed_hash::PrecomputedHash;
use selectors::parser::{self, Combinator, Component, ParseRelative, SelectorParseErrorKind};
use selectors::{SelectorImpl, SelectorList};

use crate::page::syntax::{check_size, unquoted_bytes};
use crate::page::tag::Tag;

#[derive(Clone)]
pub struct CssSelector {
    pub text: String,
    pub(super) list: SelectorList<Dialect>,
    /// It refers to the item as `:scope`.
    pub(super) uses_scope: bool,
    /// How many of the item's following siblings it can reach, as `:scope + dd` does.
    pub(super) sibling_reach: usize,
    /// A bit for each [`Tag`] that a match can have.
    possible_tags: u64,
}

impl CssSelector {
    pub fn parse(css: &str) -> anyhow::Result<Self> {
        check_size(css)?;
        let css = css.trim();
        let css = if css.starts_with(['>', '+', '~']) { format!(":scope {css}") } else { css.into() };
        let list = SelectorList::parse(&Dialect, &mut cssparser::Parser::new(&css), ParseRelative::No);
        let list = list.map_err(|error| match error.kind {
            ParseErrorKind::Custom(SelectorParseErrorKind::UnsupportedPseudoClassOrElement) => anyhow!(
                "that pseudo-class or pseudo-element is not supported; the text is taken by default, \
                 and an attribute with CSS@attr. For an XML prefix, write 'g\\:price'. XPath starts with / or ./"
            ),
            _ => anyhow!(
                "not a CSS selector; write one such as div.price, or a[rel=\"next\"]@href for an attribute. \
                 XPath starts with / or ./, and a JSONPath with $"
            ),
        })?;
        let canonical = list.to_css_string();
        let uses_scope =
            unquoted_bytes(&canonical).any(|at| at.byte == b':' && canonical[at.offset..].starts_with(":scope"));
        let sibling_reach = list.slice().iter().map(sibling_reach).max().unwrap_or(0);
        let possible_tags = list.slice().iter().map(possible_tags).fold(0, |all, tags| all | tags);
        Ok(Self { text: css.clone(), list, uses_scope, sibling_reach, possible_tags })
    }

    /// A quick test that rules out most HTML elements.
    pub(super) fn may_match(&self, tag: Tag) -> bool {
        self.possible_tags & (1 << tag as u8) != 0
    }
}

fn possible_tags(selector: &parser::Selector<Dialect>) -> u64 {
    let name = selector.iter().find_map(|part| if let Component::LocalName(name) = part { Some(name) } else { None });
    name.map_or(u64::MAX, |name| 1 << Tag::of(name.lower_name.0.as_bytes()) as u8)
}

/// Counts the sibling combinators that directly follow the leftmost `:scope`.
fn sibling_reach(selector: &parser::Selector<Dialect>) -> usize {
    let components = selector.iter_raw_parse_order_from(0).skip_while(|part| !matches!(part, Component::Scope));
    let reaches = components.filter_map(Component::as_combinator).map_while(|combinator| match combinator {
        Combinator::NextSibling => Some(1),
        Combinator::LaterSibling => Some(usize::MAX),
        _ => None,
    });
    reaches.fold(0, usize::saturating_add)
}

/// The types and the syntax that the `selectors` crate is configured with.
#[derive(Clone, Debug, PartialEq)]
pub struct Dialect;

impl SelectorImpl for Dialect {
    type ExtraMatchingData<'a> = ();
    type AttrValue = CssString;
    type Identifier = CssString;
    type LocalName = CssString;
    type NamespaceUrl = CssString;
    type NamespacePrefix = CssString;
    type BorrowedNamespaceUrl = CssString;
    type BorrowedLocalName = CssString;
    type NonTSPseudoClass = Contains;
    type PseudoElement = NoPseudoElement;
}

impl<'i> parser::Parser<'i> for Dialect {
    type Impl = Self;
    type Error = SelectorParseErrorKind;

    fn parse_is_and_where(&self) -> bool {
        true
    }

    fn parse_has(&self) -> bool {
        true
    }

    fn parse_nth_child_of(&self) -> bool {
        true
    }

    /// A mistake inside `:is()` is reported, where a browser would ignore that part.
    fn allow_forgiving_selectors(&self) -> bool {
        false
    }

    fn parse_non_ts_functional_pseudo_class(
        &self,
        name: CowRcStr<'i>,
        arguments: &mut cssparser::Parser<'i>,
        _after_part: bool,
    ) -> Result<Contains, ParseError<Self::Error>> {
        if !name.eq_ignore_ascii_case("contains") {
            return Err(ParseError::custom(SelectorParseErrorKind::UnsupportedPseudoClassOrElement));
        }
        // The quotes are optional, as in jQuery, because shells remove them so easily.
        let start = arguments.position();
        let text = arguments.try_parse(|arguments| arguments.expect_string().map(|text| text.to_string()));
        let text = text.unwrap_or_else(|_| {
            while arguments.next().is_ok() {}
            arguments.slice_from(start).trim().into()
        });
        // An element's text has its white space collapsed, so the text to look for must too.
        let mut characters: Vec<char> = text.chars().map(|c| if c.is_whitespace() { ' ' } else { c }).collect();
        characters.dedup_by(|a, b| *a == ' ' && *b == ' ');
        Ok(Contains(characters.into_iter().collect()))
    }
}

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct CssString(pub String);

impl From<&str> for CssString {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl AsRef<str> for CssString {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl ToCss for CssString {
    fn to_css<W: fmt::Write>(&self, out: &mut W) -> fmt::Result {
        cssparser::serialize_string(&self.0, out)
    }
}

impl PrecomputedHash for CssString {
    fn precomputed_hash(&self) -> u32 {
        xxhash_rust::xxh3::xxh3_64(self.0.as_bytes()) as u32
    }
}

/// `:contains("text")`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Contains(pub String);

impl ToCss for Contains {
    fn to_css<W: fmt::Write>(&self, out: &mut W) -> fmt::Result {
        out.write_str(":contains(")?;
        cssparser::serialize_string(&self.0, out)?;
        out.write_str(")")
    }
}

impl parser::NonTSPseudoClass for Contains {
    fn is_active_or_hover(&self) -> bool {
        false
    }

    fn is_user_action_state(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum NoPseudoElement {}

impl ToCss for NoPseudoElement {
    fn to_css<W: fmt::Write>(&self, _out: &mut W) -> fmt::Result {
        match *self {}
    }
}

impl parser::PseudoElement for NoPseudoElement {}
