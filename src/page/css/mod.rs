//! CSS selectors: parsing them, matching them against a tree, and reading values from the matches.

mod matching;
mod query;
mod reader;
mod selector;

pub use query::{CssQuery, LinkQuery};
pub use reader::Reader;
pub use selector::Selector;
