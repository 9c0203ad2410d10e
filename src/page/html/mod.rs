//! Two HTML parsers that give the same tree.
//!
//! [`StreamingParser`] reads a page in one pass without copying, can stop early, and handles the markup that most pages
//! use. When it meets anything else it gives up, and [`parse_standard`] runs the HTML standard's full algorithm.

mod attribute_count;
mod closing;
mod entities;
mod lookahead;
mod meter;
mod open_elements;
mod standard;
mod streaming;
mod tag;
#[cfg(test)]
pub mod tests;
mod tokenizer;

pub use entities::{decode_attribute, decode_text, normalize_newlines};
pub use standard::parse_standard;
pub use streaming::StreamingParser;
pub use tag::Tag;
pub use tokenizer::{Token, Tokenizer};
