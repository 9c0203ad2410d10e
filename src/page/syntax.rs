//! What CSS selectors, JSONPaths and JSON have in common: brackets, quotes and backslashes.

use anyhow::ensure;

const MAX_EXPRESSION_BYTES: usize = 2000;
/// Both parsers recurse, and JSONPath's takes time exponential in the nesting.
const MAX_EXPRESSION_DEPTH: usize = 8;

/// A byte that is neither quoted nor escaped.
pub struct Mark {
    pub byte: u8,
    pub offset: usize,
    /// How many brackets are open after it.
    pub depth: usize,
}

pub fn marks(text: &str) -> impl Iterator<Item = Mark> {
    let mut open_quote = None;
    let mut escaped = false;
    let mut depth = 0usize;
    text.bytes().enumerate().filter_map(move |(offset, byte)| {
        match (byte, open_quote) {
            _ if escaped => escaped = false,
            (b'\\', _) => escaped = true,
            (_, Some(quote)) if byte == quote => open_quote = None,
            (_, Some(_)) => {}
            (b'"' | b'\'', None) => open_quote = Some(byte),
            (_, None) => {
                match byte {
                    b'(' | b'[' | b'{' => depth += 1,
                    b')' | b']' | b'}' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                return Some(Mark { byte, offset, depth });
            }
        }
        None
    })
}

/// Refuses a selector or path that is too much for its parser.
pub fn check_size(expression: &str) -> anyhow::Result<()> {
    ensure!(expression.len() <= MAX_EXPRESSION_BYTES, "it is longer than {MAX_EXPRESSION_BYTES} bytes; shorten it");
    ensure!(
        marks(expression).all(|mark| mark.depth <= MAX_EXPRESSION_DEPTH),
        "its brackets nest more than {MAX_EXPRESSION_DEPTH} deep; simplify it"
    );
    Ok(())
}
