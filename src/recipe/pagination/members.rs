//! Reads and sets one named value in a query, a form or a JSON body.

use serde_json::{Map, Value};
use url::form_urlencoded;

/// A body's Content-Type, and the body.
type Body = (&'static str, String);

pub fn is_object(body: &Body) -> bool {
    json_object(body).is_some()
}

pub fn get(body: &Body, name: &str) -> Option<Value> {
    match json_object(body) {
        Some(mut object) => holder(&mut object, name)?.remove(name),
        None => get_pair(&body.1, name),
    }
}

/// A null value removes the member.
pub fn set(body: &mut Body, name: &str, value: &Value) {
    let Some(mut object) = json_object(body) else {
        body.1 = set_pair(&body.1, name, value);
        return;
    };
    match holder(&mut object, name) {
        Some(holder) if value.is_null() => _ = holder.shift_remove(name),
        Some(holder) => _ = holder.insert(name.into(), value.clone()),
        None => {}
    }
    body.1 = Value::Object(object).to_string();
}

fn json_object((content_type, text): &Body) -> Option<Map<String, Value>> {
    serde_json::from_str(text).ok().filter(|_| *content_type == "application/json")
}

/// The object that `name` belongs in: `variables` if a GraphQL query declares it, or else the body itself.
fn holder<'a>(body: &'a mut Map<String, Value>, name: &str) -> Option<&'a mut Map<String, Value>> {
    let query = body.get("query").and_then(Value::as_str).unwrap_or_default();
    let mut after_signs = query.split('$').skip(1).filter_map(|rest| rest.strip_prefix(name));
    if !after_signs.any(|rest| rest.trim_start().starts_with(':')) {
        return Some(body);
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
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    let new_pair = form_urlencoded::Serializer::new(String::new()).append_pair(name, &text).finish();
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
            ("q=a%20b&at=1&z", json!("&"), "q=a%20b&at=%26&z"),
            ("q=a&at=1", json!(null), "q=a"),
        ] {
            let mut body = (if before.starts_with('{') { "application/json" } else { "form" }, before.to_owned());
            set(&mut body, "at", &value);
            assert_eq!((body.1.as_str(), get(&body, "at").unwrap_or_default()), (after, value));
        }
    }
}
