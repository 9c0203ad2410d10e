//! JSON: lenient parsing, and JSONPath queries.

mod parse;
mod path;

pub use parse::{join_blocks, parse, parse_embedded};
pub use path::{JsonQuery, copy_value};
