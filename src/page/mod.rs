//! From a reply's bytes to text and fields. Nothing here does I/O or reads a clock.

mod budget;
pub mod compression;
mod crowded_tag;
mod css;
mod document;
pub mod extract;
mod json;
mod matching;
mod meter;
mod syntax;
pub mod text;
