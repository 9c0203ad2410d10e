//! JSON: lenient parsing, and JSONPath queries.

mod parse;
mod path;

pub use parse::{join_blocks, looks_like_json, parse, parse_embedded};
pub use path::{JsonPath, copy_value};
