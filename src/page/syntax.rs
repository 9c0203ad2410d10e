//! The syntax that CSS selectors, JSONPaths and JSON have in common: brackets, quotes and backslash escapes.

use anyhow::ensure;

const MAX_EXPRESSION_BYTES: usize = 2000;
/// The CSS and JSONPath parsers both recurse, and the second takes time exponential in the nesting depth.
const MAX_EXPRESSION_DEPTH: usize = 8;

/// A byte that is neither quoted nor escaped.
pub struct UnquotedByte {
    pub byte: u8,
    pub offset: usize,
    /// How many brackets are open after it.
    pub depth: usize,
}

pub fn unquoted_bytes(text: &str) -> impl Iterator<Item = UnquotedByte> {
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
                return Some(UnquotedByte { byte, offset, depth });
            }
        }
        None
    })
}

/// Refuses a selector or path that is too long or too deeply nested to parse safely.
pub fn check_size(expression: &str) -> anyhow::Result<()> {
    ensure!(expression.len() <= MAX_EXPRESSION_BYTES, "it is longer than {MAX_EXPRESSION_BYTES} bytes; shorten it");
    ensure!(
        unquoted_bytes(expression).all(|found| found.depth <= MAX_EXPRESSION_DEPTH),
        "its brackets nest more than {MAX_EXPRESSION_DEPTH} deep; simplify it"
    );
    Ok(())
}
