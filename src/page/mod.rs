//! From a response's bytes to text, fields and links. Nothing here does I/O or reads a clock.
//!
//! [`compression`] and [`text`] turn a body into a string. A [`Document`] parses that string as HTML, XML or JSON when
//! a query first needs it, and an [`Extractor`] runs the user's queries against it.

mod budget;
mod charset;
pub mod compression;
mod css;
mod document;
mod extract;
mod field;
mod hints;
mod html;
mod json;
mod links;
mod markdown;
mod refresh;
mod render;
mod syntax;
#[cfg(test)]
mod tests;
pub mod text;
mod tree;
mod xml;

pub use budget::TooComplex;
pub use css::LinkQuery;
pub use document::Document;
pub use extract::{ExtractOptions, Extractor, Item, is_blank};
pub use hints::PageHint;
pub use json::JsonQuery;
pub use links::http_url;
pub use refresh::refresh_target;
