//! Reads the things that a page describes in JSON-LD.

use serde_json::Value;

use crate::suggest::json::member;
use crate::suggest::words::words;
use crate::text::value_text;

/// An object that describes the page itself, and not something that the page lists or links to.
pub struct Thing<'a> {
    /// A path that finds it by its type, where that is enough, so that the order of the blocks does not matter.
    path: String,
    pub value: &'a Value,
}

/// The things whose type `is_wanted` accepts. It gets the type's words, as in `news article`.
pub fn things<'a>(data: &'a Value, is_wanted: &dyn Fn(&str) -> bool) -> Vec<Thing<'a>> {
    let mut found = Vec::new();
    let mut waiting = vec![("$".to_owned(), data)];
    while let Some((path, value)) = waiting.pop() {
        let items = value.as_array().map_or(&[][..], Vec::as_slice).iter().take(200).enumerate().rev();
        waiting.extend(items.map(|(index, item)| (format!("{path}[{index}]"), item)));
        if value.get("@type").is_some_and(|types| is_wanted(&words(&value_text(types)))) {
            found.push(Thing { path, value });
            continue;
        }
        let inner = ["@graph", "mainEntity", "object"].into_iter().filter_map(|key| Some((key, value.get(key)?)));
        waiting.extend(inner.map(|(key, inner)| (path.clone() + &member(key), inner)));
    }
    if let [only] = found.as_mut_slice()
        && let Some(name) = only.value["@type"].as_str().filter(|name| name.bytes().all(|it| it.is_ascii_alphabetic()))
        && first_of_type(data, name).is_some_and(|first| std::ptr::eq(first, only.value))
    {
        only.path = format!("$..[?@[\"@type\"]==\"{name}\"]");
    }
    found
}

fn first_of_type<'a>(data: &'a Value, name: &str) -> Option<&'a Value> {
    serde_json_path::JsonPath::parse(&format!("$..[?@['@type']=='{name}']")).ok()?.query(data).first()
}

impl Thing<'_> {
    /// The selector and the value of the first of these paths that leads to a text or a number.
    pub fn field(&self, paths: &[&str]) -> Option<(String, String)> {
        paths.iter().find_map(|path| {
            let value = *self.all(path).first().filter(|value| value.is_number() || value.is_string())?;
            Some((format!("{}{path}", self.path), value_text(value).into_owned()))
                .filter(|(_, text)| !text.trim().is_empty())
        })
    }

    pub fn all(&self, path: &str) -> Vec<&Value> {
        serde_json_path::JsonPath::parse(&format!("${path}")).map_or(Vec::new(), |path| path.query(self.value).all())
    }
}
