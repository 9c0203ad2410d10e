//! Parses JSON as people and page templates write it. Lists and pages both use this when strict parsing fails.

use jsonc_parser::ParseOptions;
use regex::{Captures, regex};
use serde_json::Value;

/// The comma-separated values in `text`, or `None` if it is not JSON.
///
/// It accepts comments, trailing commas, raw control characters, lone surrogates, and JavaScript's strings and keys.
pub fn values(text: &str) -> Option<Vec<Value>> {
    let options = ParseOptions { allow_missing_commas: false, ..Default::default() };
    let array = format!("[{}\n]", replace_lone_surrogates(text));
    // Going through the syntax tree keeps all the digits of numbers.
    let parsed = jsonc_parser::parse_to_ast(&array, &Default::default(), &options).ok()?;
    if let Value::Array(values) = parsed.value?.into() { Some(values) } else { None }
}

/// Half of a surrogate pair is what remains when a server cuts a string inside an emoji. Rust strings cannot hold it.
fn replace_lone_surrogates(text: &str) -> std::borrow::Cow<'_, str> {
    // Escaped backslashes and whole pairs are matched only to step over them.
    let escapes = regex!(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\ud[89a-f][0-9a-f]{2}");
    const LONE: &str = r"\ufffd";
    escapes.replace_all(text, |found: &Captures| if found[0].len() == LONE.len() { LONE } else { &found[0] }.to_owned())
}
