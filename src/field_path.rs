//! Names such as `kind.name` and `tags.0`, which read inside a field that holds JSON.

use serde_json::{Map, Value};

/// The value at `path`. A member whose own name has the dots wins over a nested one.
pub fn value_at<'a>(fields: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    let nested = || splits(path).find_map(|(name, rest)| inside(fields.get(name)?, rest));
    fields.get(path).or_else(nested)
}

fn inside<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let Value::Array(items) = value else { return value_at(value.as_object()?, path) };
    let (index, rest) = path.split_once('.').map_or((path, None), |(index, rest)| (index, Some(rest)));
    let item = items.get(index.parse::<usize>().ok()?)?;
    rest.map_or(Some(item), |rest| inside(item, rest))
}

/// Like [`value_at`], through objects only.
pub fn value_at_mut<'a>(fields: &'a mut Map<String, Value>, path: &str) -> Option<&'a mut Value> {
    if fields.contains_key(path) {
        return fields.get_mut(path);
    }
    let (name, rest) = splits(path).find(|(name, _)| fields.contains_key(*name))?;
    value_at_mut(fields.get_mut(name)?.as_object_mut()?, rest)
}

/// Whether `path` is the field `name`, or reads inside it.
pub fn starts_at(path: &str, name: &str) -> bool {
    path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn splits(path: &str) -> impl Iterator<Item = (&str, &str)> {
    path.match_indices('.').map(|(dot, _)| (&path[..dot], &path[dot + 1..]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_reads_members_and_items_and_a_literal_name_wins() {
        let fields = json!({"a": {"b": 1, "c": [{"d": 2}], "e.f": 3}, "a.b": 4});
        let value = |path| value_at(fields.as_object().unwrap(), path).and_then(Value::as_i64);
        assert_eq!(["a.b", "a.c.0.d", "a.e.f"].map(value), [Some(4), Some(2), Some(3)]);
        assert_eq!(["a.c.1.d", "a.c.d", "a.b.c", "a.", "A.b"].map(value), [None; 5]);
    }
}
