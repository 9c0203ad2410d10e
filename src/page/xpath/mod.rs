//! XPath 1.0 over a page's tree.
//!
//! The `xpath-eval` crate parses expressions. Its evaluator is not used, because that lists all siblings for each
//! `following-sibling::*[1]`, compares node-sets without a way to count the work, and finds an unknown function only
//! when a page reaches it.

mod axes;
mod compile;
mod functions;
#[cfg(test)]
mod tests;
mod value;

pub use compile::XPath;
pub use value::{PathNode, PathValue, ValueType, number_text};
