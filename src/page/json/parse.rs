//! Parses JSON as servers and page templates really write it.

use regex::regex;
use serde_json::Value;

use crate::lenient_json;
use crate::page::budget::TooComplex;
use crate::page::syntax::unquoted_bytes;
use crate::text::count;

/// The deepest nesting that serde_json reads.
const MAX_DEPTH: usize = 127;
/// A parsed value takes up to a hundred times as much memory as its text.
const MAX_VALUES: usize = 2_000_000;

const XSSI_PREFIX: &str = ")]}'";

/// Whether `text` starts as a JSON object or array does.
pub fn looks_like_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) || text.starts_with(XSSI_PREFIX)
}

/// Returns `None` if `text` is not JSON.
pub fn parse(text: &str) -> Result<Option<Value>, TooComplex> {
    // Some APIs put this in front, so that no other site can run the response as a script.
    let text = text.strip_prefix(XSSI_PREFIX).map_or(text, |rest| rest.trim_start_matches(','));
    // Each value takes at least a byte, so a short text cannot have too many and need not be measured first.
    let size = if text.len() > MAX_VALUES { Size::of(text).check() } else { Ok(()) };
    if size.is_ok()
        && let Ok(value) = serde_json::from_str(text)
    {
        return Ok(Some(value));
    }
    match size.and_then(|()| Size::of(text).check()) {
        Ok(()) => parse_leniently(text),
        // `IgnoredAny` checks the syntax without memory or recursion. That tells excessive JSON from text that only starts like JSON.
        Err(_) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() => Ok(None),
        Err(excess) => Err(excess),
    }
}

fn parse_leniently(text: &str) -> Result<Option<Value>, TooComplex> {
    // A quote inside a comment can hide values from `Size`, so this count ignores quotes.
    Size { values: text.bytes().filter(|byte| b",[{".contains(byte)).count(), depth: 0 }.check()?;
    let value = lenient_json::values(text).and_then(|mut values| match values[..] {
        [_] => values.pop(),
        // A template that loops over objects may forget the brackets around them.
        [Value::Object(_), ..] => Some(values.into()),
        _ => None,
    });
    value.map(|value| Size::of(&value.to_string()).check().map(|()| value)).transpose()
}

/// Parses the content of a `<script>`. The JSON may be wrapped in an HTML comment or a CDATA section, be assigned to a
/// variable, and be followed by a semicolon and more statements.
pub fn parse_embedded(script: &str) -> Result<Option<Value>, TooComplex> {
    let script = without_wrappers(script);
    match parse(script)? {
        None => unquoted_bytes(script).find(|it| it.byte == b';').map_or(Ok(None), |end| parse(&script[..end.offset])),
        value => Ok(value),
    }
}

fn without_wrappers(script: &str) -> &str {
    let script = script.trim();
    if script.starts_with(['{', '[']) && script.ends_with(['}', ']']) {
        return script;
    }
    // Any number of spaces, byte order marks, HTML comments, `<!--` or `<![CDATA[` (perhaps inside a script comment),
    // and assignments such as `window.data =`. `closing` matches their counterparts, and semicolons.
    let opening = regex!(
        r#"(?-u)\A(?:\s|(?u:\x{feff})|<!--(?u:[^{\[<>])*-->|(?://|/\*)?\s*(?:<!--|<!\[CDATA\[)(?:\s*\*/)?|\w[\w$. \[\]"']*=)*"#
    );
    let closing = regex!(r"(?-u)(?:[\s;]|<!--(?u:[^<>])*-->|(?://|/\*)?\s*(?:-->|\]\]>)(?:\s*\*/)?)*\z");
    let script = &script[opening.find(script).map_or(0, |found| found.end())..];
    &script[..closing.find(script).map_or(script.len(), |found| found.start())]
}

/// The objects and arrays of a block, which may have several in a row, with or without a separator.
fn values_in_block(block: &str) -> Vec<Value> {
    let block = without_wrappers(block);
    if let Ok(Some(value)) = parse(block) {
        return vec![value];
    }
    let mut start = 0;
    let ends = unquoted_bytes(block).filter(|found| found.depth == 0 && b"]}".contains(&found.byte));
    let pieces = ends.map(|end| &block[std::mem::replace(&mut start, end.offset + 1)..=end.offset]);
    pieces
        .filter_map(|piece| parse(without_wrappers(piece.trim_start().trim_start_matches([',', ';']))).ok()?)
        .collect()
}

/// Joins JSON-LD blocks into one array. A block that is an array adds its items, and an unreadable one is skipped.
pub fn join_blocks(blocks: &[String]) -> Result<Value, TooComplex> {
    if blocks.iter().map(String::len).sum::<usize>() > MAX_VALUES {
        let values = blocks.iter().flat_map(|block| block.bytes()).filter(|byte| b",[]{}".contains(byte)).count();
        Size { values, depth: 0 }.check()?;
    }
    let mut items = Vec::new();
    for value in blocks.iter().flat_map(|block| values_in_block(block)) {
        match value {
            Value::Array(several) => items.extend(several),
            one => items.push(one),
        }
    }
    Ok(Value::Array(items))
}

#[derive(Debug, Default, PartialEq)]
struct Size {
    /// Arrays and objects count twice, because they take more memory.
    values: usize,
    depth: usize,
}

impl Size {
    fn of(json: &str) -> Self {
        let mut size = Self::default();
        for found in unquoted_bytes(json).filter(|found| b",[]{}".contains(&found.byte)) {
            size.values += 1;
            size.depth = size.depth.max(found.depth);
        }
        size
    }

    fn check(&self) -> Result<(), TooComplex> {
        if self.depth > MAX_DEPTH {
            Err(TooComplex(format!("the JSON is nested more than {MAX_DEPTH} deep")))
        } else if self.values > MAX_VALUES {
            Err(TooComplex(format!("the JSON has more than {} values", count(MAX_VALUES as u64))))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn nested(depth: usize) -> String {
        format!("{}7{}", "[".repeat(depth), "]".repeat(depth))
    }

    #[test]
    fn json_is_read_up_to_the_depth_limit_and_refused_past_it() {
        assert!(parse(&nested(MAX_DEPTH)).unwrap().is_some());
        for text in [nested(MAX_DEPTH + 1), nested(50_000), format!("/* ' */{}", nested(200))] {
            assert!(parse(&text).is_err_and(|error| error.0.contains("127 deep")));
        }
        assert!(parse(&"[".repeat(200)).unwrap().is_none());
    }

    #[test]
    fn punctuation_in_strings_is_not_counted() {
        assert_eq!(Size::of(r#"{"a": "[[,\"[", "it's": [1, 2]}"#), Size { values: 6, depth: 2 });
    }

    #[test]
    fn wrappers_and_template_mistakes_are_accepted() {
        for script in [
            r#"<!-- {"price":4.50} -->"#,
            "//<![CDATA[\n{\"price\":4.50};\n//]]>",
            r#"/* <![CDATA[ */ {"price":4.50} /* ]]> */"#,
            r#"<![CDATA[{"price":4.50}]]>"#,
            "// it's generated\n{\"price\":4.50, /* net */}",
            "window.__STATE__ = {price: 4.50};",
            "window.state = {price: 4.50};\nstart('a;b');",
            "\u{feff}<!-- généré -->{\"price\":4.50},<!-- end -->",
        ] {
            assert_eq!(parse_embedded(script).unwrap().expect(script).to_string(), r#"{"price":4.50}"#);
        }
        for script in ["", r#"{"a":"b "c" d"}"#, "go({})", "[1] is a footnote"] {
            assert_eq!(parse_embedded(script).unwrap(), None, "{script}");
        }
    }

    #[test]
    fn several_values_in_a_block_and_guarded_responses_are_read() {
        for block in ["{a:1}, {b:2}", "{a:1}{b:2}", "{a:1};\n{b:2};", "<!-- [{a:1}],[{b:2}] -->", "{a:1} {oops} {b:2}"]
        {
            assert_eq!(join_blocks(&[block.into()]).unwrap(), json!([{"a": 1}, {"b": 2}]), "{block}");
        }
        assert_eq!(parse(")]}',\n[1]").unwrap(), Some(json!([1])));
    }

    #[test]
    fn control_characters_are_kept_and_lone_surrogates_are_replaced() {
        let text = "[\"a\n\tb\", \"\\ud83d\", \"\\uDE00\\ud83d\\ude00\", \"\\\\ud83d\"]";
        assert_eq!(parse(text).unwrap(), Some(json!(["a\n\tb", "\u{fffd}", "\u{fffd}😀", "\\ud83d"])));
    }
}
