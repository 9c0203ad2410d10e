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
mod extract;
mod form;
mod hints;
mod html;
mod identity;
mod json;
mod links;
mod markdown;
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
pub use document::Document;
pub use extract::{Extractor, Field, FieldSource, Item, UnreadValues, is_blank};
pub use form::{ControlRole, Form};
pub use hints::PageHint;
pub use identity::LabelledLink;
pub use links::http_url;
pub use overview::Overview;
pub use refresh::refresh_target;
pub use selector::{Finds, Scope, Selector};
pub use types::{FieldType, date_formats_for};
