//! JSONPath queries, with limits on the work that they may do.

use anyhow::anyhow;
use serde_json::{Map, Value};

use crate::page::budget::{QueryBudget, TooComplex};
use crate::page::syntax::{UnquotedByte, check_size, unquoted_bytes};
use crate::text::printable;

const MAX_VISITS: usize = 20_000_000;
/// What a copied value counts against the output budget in addition to its text, for the memory that it takes.
const BYTES_PER_VALUE: usize = 16;

pub struct JsonPath {
    path: serde_json_path::JsonPath,
    /// How many times `..` occurs in the path.
    descents: usize,
    /// How deep the filters that search from the root again are nested.
    root_searches: u32,
}

impl JsonPath {
    pub fn parse(expression: &str) -> anyhow::Result<Self> {
        check_size(expression)?;
        let path = serde_json_path::JsonPath::parse(expression).map_err(|error| {
            let cause = error.to_string();
            anyhow!(
                "not a JSONPath ({}); write one such as $..offers.price or $['a-b'][0], \
                 quoted so that the shell keeps the $",
                printable(&cause)
            )
        })?;
        let bytes: Vec<UnquotedByte> = unquoted_bytes(expression).collect();
        // The first byte is the path's own `$`.
        Ok(Self { path, descents: descents(&bytes), root_searches: root_searches(&bytes[1..]) })
    }

    pub fn matches<'a>(&self, json: &'a Value) -> Result<Vec<&'a Value>, TooComplex> {
        self.check_work(json)?;
        Ok(self.path.query(json).all())
    }

    /// A query cannot be stopped once it runs, so its worst case is calculated first.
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

fn descents(path: &[UnquotedByte]) -> usize {
    path.windows(2).filter(|pair| pair[0].byte == b'.' && pair[1].byte == b'.').count()
}

/// How deep the queries nest that start at `$` and can select many values, as `$..a` and `$[*]` can and `$.a[0]`
/// cannot. A filter runs such a query again for each value that it tests.
fn root_searches(bytes: &[UnquotedByte]) -> u32 {
    let mut deepest = 0;
    for (at, root) in bytes.iter().enumerate().filter(|(_, found)| found.byte == b'$') {
        let is_past = |found: &UnquotedByte| {
            found.depth < root.depth || (found.depth == root.depth && b"=!<>&|,".contains(&found.byte))
        };
        let rest = &bytes[at + 1..];
        let query = &rest[..rest.iter().position(is_past).unwrap_or(rest.len())];
        if descents(query) > 0 || query.iter().any(|found| b"*?:".contains(&found.byte)) {
            deepest = deepest.max(1 + root_searches(query));
        }
    }
    deepest
}

/// The most values that a path can visit. `routes[n]` is the number of ways in which its `..` number `n` can arrive
/// at `value`: each `..` starts again from every value that the previous one visited.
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

/// Clones `value`, and counts it against the output budget.
pub fn copy_value(value: &Value, budget: &QueryBudget) -> Result<Value, TooComplex> {
    fn size(value: &Value) -> usize {
        BYTES_PER_VALUE
            + match value {
                Value::String(text) => text.len(),
                Value::Number(number) => number.as_str().len(),
                Value::Array(items) => items.iter().map(size).sum(),
                Value::Object(members) => members.iter().map(|(name, value)| name.len() + size(value)).sum(),
                Value::Null | Value::Bool(_) => 0,
            }
    }
    budget.output.spend(size(value));
    budget.check().map(|()| value.clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn first(path: &str, json: &Value) -> Result<Value, TooComplex> {
        Ok(JsonPath::parse(path).unwrap().matches(json)?[0].clone())
    }

    #[test]
    fn repeated_descents_are_refused_only_on_deep_json() {
        let nested = |depth| (0..depth).fold(json!(7), |inner, _| json!([inner]));
        assert_eq!(first("$..*..*..*..*..*..*", &nested(6)).unwrap(), 7);
        assert!(first("$..*..*..*..*..*..*", &nested(120)).is_err());
    }

    #[test]
    fn filters_that_search_from_the_root_are_refused_only_on_large_json() {
        let first = |path, length| first(path, &vec![7; length].into());
        for path in ["$..[?$..*]", "$[?$[*] && $[1:]]", "$[?count($[?@ > 1]) > 0]"] {
            assert_eq!(first(path, 500).unwrap(), 7, "{path}");
            assert!(first(path, 5000).is_err_and(|error| error.0.contains("searches from `$`")), "{path}");
        }
        assert!(first("$[?$[?$[*]]]", 500).is_err());
        for path in ["$[?@ == $[0]]", "$[?$[0] == @ || @.*]", "$[?$[0], *]", "$[?@ != '$..*']"] {
            assert_eq!(first(path, 5000).unwrap(), 7, "{path}");
        }
    }
}
