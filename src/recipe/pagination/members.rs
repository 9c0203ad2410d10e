//! Reads and sets one named value in a query, a form or a JSON body.

use std::ops::Range;

use serde_json::{Map, Value};
use url::form_urlencoded;

use crate::text::value_text;

const PAGING_OBJECTS: [&str; 7] = ["variables", "params", "input", "pagination", "paging", "pageable", "page"];

/// A body's Content-Type, and the body.
type Body = (&'static str, String);

pub fn is_object(body: &Body) -> bool {
    body.0 == "application/json" && json_object(body).is_some()
}

pub fn get(body: &Body, name: &str) -> Option<Value> {
    match json_object(body) {
        Some(mut object) => holder(&mut object, name)?.remove(name),
        None => part(&body.1, name).map(|range| body.1[range].into()).or_else(|| get_pair(&body.1, name)),
    }
}

/// A null value removes the member, or empties a part of a multipart form.
pub fn set(body: &mut Body, name: &str, value: &Value) {
    let Some(mut object) = json_object(body) else {
        match part(&body.1, name) {
            // A line break in a site's value could start another part.
            Some(range) => body.1.replace_range(range, &value_text(value).replace(['\r', '\n'], "")),
            None => body.1 = set_pair(&body.1, name, value),
        }
        return;
    };
    match holder(&mut object, name) {
        Some(holder) if value.is_null() => _ = holder.shift_remove(name),
        Some(holder) => _ = holder.insert(name.into(), value.clone()),
        None => {}
    }
    body.1 = Value::Object(object).to_string();
}

/// The Content-Type does not matter, because scripts often send JSON as plain text.
fn json_object((_, text): &Body) -> Option<Map<String, Value>> {
    serde_json::from_str(text).ok()
}

/// Where the value of `name` is in a multipart form.
fn part(body: &str, name: &str) -> Option<Range<usize>> {
    let heading = format!("form-data; name=\"{name}\"\r\n\r\n");
    let start = body.find(&heading)? + heading.len();
    Some(start..start + body[start..].find("\r\n")?)
}

/// Whether the member is, or contains, an object for paging that has `name`. In any other object, the name may mean
/// something else, as in `"price": {"from": 50}`.
fn holds_position((key, value): (&String, &Value), name: &str) -> bool {
    let Some(members) = value.as_object() else { return false };
    let is_for_paging = PAGING_OBJECTS.iter().any(|known| key.eq_ignore_ascii_case(known));
    (is_for_paging && members.contains_key(name)) || members.iter().any(|member| holds_position(member, name))
}

/// The object that `name` belongs in: `variables` if a GraphQL query declares it, an object for paging that has it, or
/// else the body itself.
fn holder<'a>(body: &'a mut Map<String, Value>, name: &str) -> Option<&'a mut Map<String, Value>> {
    let query = body.get("query").and_then(Value::as_str).unwrap_or_default();
    let mut after_signs = query.split('$').skip(1).filter_map(|rest| rest.strip_prefix(name));
    if !after_signs.any(|rest| rest.trim_start().starts_with(':')) {
        let is_own = body.get(name).is_some_and(|value| !value.is_object());
        return match body.iter().position(|member| !is_own && holds_position(member, name)) {
            Some(index) => holder(body.values_mut().nth(index)?.as_object_mut()?, name),
            None => Some(body),
        };
    }
    let variables = body.entry("variables").or_insert(Value::Null);
    if variables.is_null() {
        *variables = Map::new().into();
    }
    variables.as_object_mut()
}

pub fn get_pair(query: &str, name: &str) -> Option<Value> {
    form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// `query` with `name` set to `value`, or without it if that is null. The other pairs keep their exact spelling.
pub fn set_pair(query: &str, name: &str, value: &Value) -> String {
    let new_pair = form_urlencoded::Serializer::new(String::new()).append_pair(name, &value_text(value)).finish();
    let mut pairs: Vec<&str> = query.split('&').filter(|pair| !pair.is_empty()).collect();
    match pairs.iter().position(|pair| get_pair(pair, name).is_some()) {
        Some(index) if value.is_null() => _ = pairs.remove(index),
        Some(index) => pairs[index] = &new_pair,
        None if value.is_null() => {}
        None => pairs.push(&new_pair),
    }
    pairs.join("&")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_set_where_the_body_keeps_such_values() {
        for (before, value, after) in [
            (r#"{"n": 1.50}"#, json!("x\""), r#"{"n":1.50,"at":"x\""}"#),
            (r#"{"at": "", "n": 1}"#, json!([1]), r#"{"at":[1],"n":1}"#),
            (r#"{"at": "", "n": 1}"#, json!(null), r#"{"n":1}"#),
            (r#"{"query": "q($at : ID)"}"#, json!(2), r#"{"query":"q($at : ID)","variables":{"at":2}}"#),
            (r#"{"query": "$atlas: 5"}"#, json!(2), r#"{"query":"$atlas: 5","at":2}"#),
            (r#"{"a": {"Paging": {"at": 1}}}"#, json!(2), r#"{"a":{"Paging":{"at":2}}}"#),
            (r#"{"variables": {"at": "c0"}}"#, json!("c1"), r#"{"variables":{"at":"c1"}}"#),
            (r#"{"params": {"at": 1}, "at": 1}"#, json!(2), r#"{"params":{"at":1},"at":2}"#),
            (r#"{"params": {"price": {"at": 1}}}"#, json!(2), r#"{"params":{"price":{"at":1}},"at":2}"#),
            ("form-data; name=\"at\"\r\n\r\n1\r\n--", json!("20"), "form-data; name=\"at\"\r\n\r\n20\r\n--"),
            ("q=a%20b&at=1&z", json!("&"), "q=a%20b&at=%26&z"),
            ("q=a&at=1", json!(null), "q=a"),
        ] {
            let mut body = ("text/plain", before.to_owned());
            set(&mut body, "at", &value);
            assert_eq!((body.1.as_str(), get(&body, "at").unwrap_or_default()), (after, value));
        }
    }
}
