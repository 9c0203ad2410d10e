//! CSS selectors: parsing them, and matching them against a tree.

mod matching;
mod selector;

pub use matching::Matcher;
pub use selector::CssSelector;
