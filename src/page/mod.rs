//! From a response's bytes to text, fields and links. Nothing here does I/O or reads a clock.
//!
//! [`compression`] and [`text`] turn a body into a string. A [`Document`] parses that string as HTML, XML or JSON when
//! a query first needs it, and an [`Extractor`] runs the user's [`Selector`]s against it.

mod budget;
mod charset;
pub mod compression;
mod css;
mod document;
mod entities;
pub mod errors;
mod extract;
mod form;
mod hints;
mod html;
mod identity;
mod json;
mod links;
mod markdown;
mod markup;
mod overview;
mod reader;
mod refresh;
mod render;
mod selector;
mod syntax;
mod table;
mod tag;
#[cfg(test)]
mod tests;
pub mod text;
mod tree;
mod types;
mod xml;
mod xpath;

pub use budget::TooComplex;
pub use css::CssSelector;
pub use document::Document;
pub use extract::{Extractor, Field, FieldSource, Item, UnreadValues, decimal_mark, is_blank};
pub use form::{ControlRole, Form};
pub use hints::PageHint;
#[cfg(fuzzing)]
pub use html::agreement::assert_parsers_agree;
pub use html::{is_closed, is_fragment};
pub use identity::LabelledLink;
pub use links::http_url;
pub use markup::Markup;
pub use overview::Overview;
pub use refresh::refresh_target;
pub use selector::{DomQuery, Finds, Scope, Selector};
pub use tag::Tag;
pub use tree::{NodeId, ROOT, Tree};
pub use types::{DecimalMark, FieldType, date_formats_for, plain_form};
