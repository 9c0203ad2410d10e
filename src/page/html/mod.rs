//! Two HTML parsers that give the same tree.
//!
//! [`StreamingParser`] reads a page in one pass without copying, can stop early, and handles the markup that most pages
//! use. When it meets anything else it gives up, and [`parse_standard`] runs the HTML standard's full algorithm.

#[cfg(any(test, fuzzing))]
pub mod agreement;
mod attribute_count;
mod closing;
mod lookahead;
mod meter;
mod open_elements;
mod standard;
mod streaming;
#[cfg(test)]
pub mod tests;
mod tokenizer;

pub use lookahead::{is_closed, is_fragment};
pub use standard::parse_standard;
pub use streaming::StreamingParser;
pub use tokenizer::Tokenizer;
