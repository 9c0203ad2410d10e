//! JSONPath over a JSON reply, or over a page's JSON-LD blocks.

use anyhow::anyhow;
use serde_json::{Map, Value};
use serde_json_path::JsonPath;

use super::budget::TooComplex;
use super::document::Document;
use super::syntax::{Mark, check_size, marks};
use crate::text::{count, printable};

/// The deepest that serde_json reads.
const MAX_DEPTH: usize = 127;
/// A parsed value takes up to a hundred times the room of its text.
const MAX_VALUES: usize = 2_000_000;
const MAX_VISITS: usize = 20_000_000;

#[derive(Clone)]
pub struct JsonQuery {
    path: JsonPath,
    /// How many times the path says `..`.
    descents: usize,
    /// How deep the filters that search from the root again are nested.
    root_searches: u32,
}

impl JsonQuery {
    pub fn parse(expression: &str) -> anyhow::Result<Self> {
        check_size(expression)?;
        let path = JsonPath::parse(expression).map_err(|error| {
            let cause = error.to_string();
            anyhow!(
                "not a JSONPath ({}); write one such as $..offers.price or $['a-b'][0], \
                 quoted so that the shell keeps the $",
                printable(&cause)
            )
        })?;
        let marks: Vec<Mark> = marks(expression).collect();
        // The first mark is the path's own `$`.
        Ok(Self { path, descents: descents(&marks), root_searches: root_searches(&marks[1..]) })
    }

    pub fn first(&self, json: &Json) -> Result<Value, TooComplex> {
        self.check_work(&json.0)?;
        Ok(self.path.query(&json.0).first().cloned().unwrap_or_default())
    }

    /// A query cannot be stopped once it runs, so its worst case is worked out first.
    fn check_work(&self, json: &Value) -> Result<(), TooComplex> {
        if self.descents <= 1 && self.root_searches == 0 {
            return Ok(());
        }
        let visited = visits(json, &vec![1; self.descents]);
        if visited > MAX_VISITS {
            return Err(TooComplex(format!("the JSON is too deep for a path with {} `..`; use fewer", self.descents)));
        }
        let values = visits(json, &[]);
        if visited.saturating_mul(values.saturating_pow(self.root_searches)) > MAX_VISITS {
            return Err(TooComplex(
                "the JSON is too large for a filter that searches from `$` again; start from `@`, or name one value"
                    .into(),
            ));
        }
        Ok(())
    }
}

fn descents(path: &[Mark]) -> usize {
    path.windows(2).filter(|pair| pair[0].byte == b'.' && pair[1].byte == b'.').count()
}

/// How deep the queries nest that start at `$` and can select many values, as `$..a` and `$[*]` can and `$.a[0]`
/// cannot. A filter runs such a query afresh for each value that it tests.
fn root_searches(marks: &[Mark]) -> u32 {
    let mut deepest = 0;
    for (at, root) in marks.iter().enumerate().filter(|(_, mark)| mark.byte == b'$') {
        let is_past =
            |mark: &Mark| mark.depth < root.depth || (mark.depth == root.depth && b"=!<>&|,".contains(&mark.byte));
        let rest = &marks[at + 1..];
        let query = &rest[..rest.iter().position(is_past).unwrap_or(rest.len())];
        if descents(query) > 0 || query.iter().any(|mark| b"*?:".contains(&mark.byte)) {
            deepest = deepest.max(1 + root_searches(query));
        }
    }
    deepest
}

/// The most values that a path can visit. `routes[n]` is the number of ways in which its `..` number `n` can arrive
/// at `value`: each starts afresh wherever the one before it has been.
fn visits(value: &Value, routes: &[usize]) -> usize {
    let here = routes.last().copied().unwrap_or(1);
    if !value.is_array() && !value.is_object() {
        return here;
    }
    let mut below = routes.to_vec();
    for n in 1..below.len() {
        below[n] = below[n].saturating_add(below[n - 1]);
    }
    let items = value.as_array().into_iter().flatten();
    let members = value.as_object().into_iter().flat_map(Map::values);
    let mut total = here;
    for child in items.chain(members) {
        if total > MAX_VISITS {
            break;
        }
        total = total.saturating_add(visits(child, &below));
    }
    total
}

pub struct Json(Value);

impl Json {
    /// `None` if `text` is not JSON.
    pub fn of_reply(text: &str) -> Result<Option<Self>, TooComplex> {
        match Size::of(text).check() {
            Ok(()) => Ok(serde_json::from_str(text).ok().map(Self)),
            // Skimming needs neither memory nor recursion, and tells excess from text that only starts like JSON.
            Err(_) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() => Ok(None),
            Err(excess) => Err(excess),
        }
    }

    /// The page's JSON-LD as one array, less broken blocks. A block that is itself an array adds its items.
    pub fn linked_data(document: &Document) -> Result<Self, TooComplex> {
        document.check_whole()?;
        let is_linked_data = |kind: &str| {
            kind.split(';').next().is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/ld+json"))
        };
        let scripts = document.elements().filter(|element| element.value().name() == "script");
        let mut items = Vec::new();
        // Only the values add up. A block that is too deep fails to parse, and is skipped.
        let mut total = Size::default();
        for script in scripts.filter(|script| script.attr("type").is_some_and(is_linked_data)) {
            let block = script.first_child().and_then(|child| child.value().as_text()).map_or("", |text| text);
            total.values += Size::of(block).values;
            total.check()?;
            match serde_json::from_str(block) {
                Ok(Value::Array(several)) => items.extend(several),
                Ok(one) => items.push(one),
                Err(_) => {}
            }
        }
        Ok(Self(Value::Array(items)))
    }
}

#[derive(Debug, Default, PartialEq)]
struct Size {
    /// Arrays and objects count twice, for the room that they take.
    values: usize,
    depth: usize,
}

impl Size {
    fn of(json: &str) -> Self {
        let mut size = Self::default();
        for mark in marks(json).filter(|mark| matches!(mark.byte, b',' | b'[' | b']' | b'{' | b'}')) {
            size.values += 1;
            size.depth = size.depth.max(mark.depth);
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
    use super::*;

    fn nested(depth: usize) -> String {
        format!("{}7{}", "[".repeat(depth), "]".repeat(depth))
    }

    #[test]
    fn json_is_read_up_to_the_depth_limit_and_refused_past_it() {
        assert!(Json::of_reply(&nested(MAX_DEPTH)).unwrap().is_some());
        for depth in [MAX_DEPTH + 1, 50_000] {
            assert!(Json::of_reply(&nested(depth)).is_err_and(|refusal| refusal.0.contains("127 deep")));
        }
        assert!(Json::of_reply(&"[".repeat(200)).unwrap().is_none());
    }

    #[test]
    fn punctuation_in_strings_is_not_counted() {
        assert_eq!(Size::of(r#"{"a": "[[,\"[", "it's": [1, 2]}"#), Size { values: 6, depth: 2 });
    }

    #[test]
    fn repeated_descents_are_refused_only_where_they_would_explode() {
        let query = JsonQuery::parse("$..*..*..*..*..*..*").unwrap();
        let first = |depth| query.first(&Json::of_reply(&nested(depth)).unwrap().unwrap());
        assert_eq!(first(6).unwrap(), 7);
        assert!(first(120).is_err());
    }

    #[test]
    fn filters_that_search_from_the_root_are_refused_only_on_large_json() {
        let first = |path, length| JsonQuery::parse(path).unwrap().first(&Json(vec![7; length].into()));
        for path in ["$..[?$..*]", "$[?$[*] && $[1:]]", "$[?count($[?@ > 1]) > 0]"] {
            assert_eq!(first(path, 500).unwrap(), 7, "{path}");
            assert!(first(path, 5000).is_err_and(|refusal| refusal.0.contains("searches from `$`")), "{path}");
        }
        assert!(first("$[?$[?$[*]]]", 500).is_err());
        for path in ["$[?@ == $[0]]", "$[?$[0] == @ || @.*]", "$[?$[0], *]", "$[?@ != '$..*']"] {
            assert_eq!(first(path, 5000).unwrap(), 7, "{path}");
        }
    }
}
