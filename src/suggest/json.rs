//! Finds the lists in JSON, and the paths to them.

use std::collections::HashSet;

use serde_json::Value;
use serde_json_path::JsonPath;

use super::draft::Draft;
use super::example::Example;
use super::words::{factors, pattern, words};
use crate::text::value_text;

const SAMPLED_ITEMS: usize = 12;
/// An array may only wrap the data, as one of several queries' results does, so its first items are searched too.
const SEARCHED_ITEMS: usize = 8;
const MAX_LISTS: usize = 2000;
/// Only the best lists are joined with their like, because each takes a search of the whole document.
const JOINED_LISTS: usize = 20;

pub struct JsonList<'a> {
    pub path: String,
    pub items: Vec<&'a Value>,
    pub score: f32,
}

/// The part of a path that names a member.
pub fn member(key: &str) -> String {
    if pattern!("^[A-Za-z_][A-Za-z0-9_]*$").is_match(key) {
        format!(".{key}")
    } else {
        format!("[{}]", Value::from(key))
    }
}

/// The lists in `root`, the best first.
pub fn lists(root: &Value) -> Vec<JsonList<'_>> {
    let mut lists = Vec::new();
    search(root, &mut "$".into(), "", 1.0, &mut lists);
    lists.sort_by(|one, other| other.score.total_cmp(&one.score));
    lists.iter_mut().take(JOINED_LISTS).for_each(|list| list.join_groups(root));
    let mut seen = HashSet::new();
    lists.retain(|list| seen.insert(list.path.clone()));
    lists
}

/// `weight` is lower below a key that names no data, and inside the items of another list.
fn search<'a>(value: &'a Value, path: &mut String, key: &str, weight: f32, lists: &mut Vec<JsonList<'a>>) {
    let is_container = value.is_array() || value.is_object();
    if !is_container || lists.len() >= MAX_LISTS || path.len() > 500 {
        return;
    }
    let name = words(key);
    let is_not_data = pattern!(
        r"\b(menus?|nav|navigation|footer|header|facets?|filters?|aggregations|breadcrumbs?|errors?|warnings|links|",
        r"locales|languages|translations|i 18 n|currencies|config|settings|experiments|routes|sort|included)\b"
    );
    let weight = weight * factors([(is_not_data.is_match(&name), 0.1)]);
    let items = items_of(value);
    let inner_weight = if items.len() > 1 { 0.5 / (items.len() as f32).sqrt() } else { 1.0 };
    if !items.is_empty() {
        let is_usual = key.is_empty() || is_usual_name(&name);
        lists.push(JsonList::new(format!("{path}[*]"), items, weight * factors([(is_usual, 2.0)])));
    }
    let length = path.len();
    let mut descend = |step: String, key: &str, inner: &'a Value| {
        path.push_str(&step);
        search(inner, path, key, weight * inner_weight, lists);
        path.truncate(length);
    };
    for (index, inner) in value.as_array().into_iter().flatten().take(SEARCHED_ITEMS).enumerate() {
        descend(format!("[{index}]"), "item", inner);
    }
    for (key, inner) in value.as_object().into_iter().flatten().filter(|(_, it)| it.is_array() || it.is_object()) {
        descend(member(key), key, inner);
    }
}

fn is_usual_name(words: &str) -> bool {
    pattern!(r"\b(items|results?|data|products|hits|edges|nodes|records|rows|entries|docs|posts|list|listings|value)\b")
        .is_match(words)
}

/// An array's items, or the members of an object that holds similar objects under their ids.
fn items_of(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(members) if members.len() > 2 => {
            let first = members.values().next().and_then(Value::as_object).filter(|first| first.len() > 1);
            let is_alike = |item: &Value| first.zip(item.as_object()).is_some_and(|(a, b)| a.keys().eq(b.keys()));
            if members.values().all(is_alike) { members.values().collect() } else { Vec::new() }
        }
        _ => Vec::new(),
    }
}

impl<'a> JsonList<'a> {
    /// A list scores by its length, and by the number of members whose values vary among its items.
    fn new(mut path: String, mut items: Vec<&'a Value>, weight: f32) -> Self {
        let wrappers = ["node", "_source", "data", "item", "document"];
        if let Some(wrapper) = wrappers.iter().find(|key| items.iter().all(|item| item[**key].is_object()))
            && items[0].as_object().is_some_and(|outer| outer.len() <= 6 && !outer.contains_key("name"))
        {
            path += &member(wrapper);
            items.iter_mut().for_each(|item| *item = &item[*wrapper]);
        }
        let sample = &items[..items.len().min(SAMPLED_ITEMS)];
        let varies = |(key, first): &(&String, &Value)| {
            let others = Vec::from_iter(sample.iter().filter_map(|item| item.get(key.as_str())));
            others.len() * 2 > sample.len() && (items.len() == 1 || others.iter().any(|other| other != first))
        };
        let members = items[0].as_object().map_or(0.2, |first| first.iter().take(50).filter(varies).count() as f32);
        let score = weight * (items.len().min(200) as f32).powf(0.7) * members.min(8.0) * 3.0;
        Self { path, items, score }
    }

    /// A list inside one item of an array, such as a category, takes in the other items' lists if they are of its kind.
    fn join_groups(&mut self, root: &'a Value) {
        let path = pattern!(r"\[[0-9]+\]").replace_all(&self.path, "[*]").into_owned();
        // The answers to several queries may have the same keys, whatever they hold. So do the lists of JSON-LD.
        let is_grouped = path != self.path && !pattern!(r"(queries|results)\[\*\]").is_match(&path);
        let first = self.items[0].as_object().filter(|first| is_grouped && !first.contains_key("@type"));
        let Some((first, query)) = first.zip(JsonPath::parse(&path).ok()) else { return };
        let all = query.query(root).all();
        let is_alike = |item: &&Value| item.as_object().is_some_and(|item| item.keys().eq(first.keys()));
        let has_new_items = all.first().into_iter().chain(all.last()).any(|item| !self.items.contains(item));
        if has_new_items && all.iter().all(is_alike) {
            (self.path, self.items) = (path, all);
        }
    }

    /// The texts of the first item, the longest first.
    pub fn texts(&self) -> Vec<String> {
        let mut texts =
            Vec::from_iter(leaves(self.items[0], 1).into_iter().map(|(_, value)| value_text(value).into_owned()));
        texts.retain(|text| text.len() < 150 && !text.contains("://") && !text.starts_with('/'));
        texts.sort_by_key(|text| std::cmp::Reverse((text.contains(' '), text.len())));
        texts
    }

    /// With examples, returns `None` unless the items have all of them.
    pub fn draft(&self, examples: &[Example]) -> Option<Draft> {
        let sample = self.texts().into_iter().next().unwrap_or_default();
        let mut draft = Draft { score: self.score, items: self.items.len(), sample, ..Draft::default() };
        draft.add("each", self.path.as_str());
        with_fields(draft, examples, &self.items)
    }
}

/// The draft for examples that are not in a list. Returns `None` unless there are some, and `root` has all of them.
pub fn whole(root: &Value, examples: &[Example]) -> Option<Draft> {
    with_fields(Draft::default(), examples, &[root]).filter(|_| !examples.is_empty())
}

fn with_fields(mut draft: Draft, examples: &[Example], items: &[&Value]) -> Option<Draft> {
    for example in examples {
        draft.select(&example.name, Some(path_of(example, items)?));
    }
    Some(draft)
}

/// The path to the value that is most like the example, from the item that has it.
fn path_of(example: &Example, items: &[&Value]) -> Option<String> {
    let leaves = items.iter().flat_map(|item| leaves(item, 12));
    let matches = leaves.filter_map(|(path, value)| Some((example.likeness(&value_text(value))?, path)));
    matches.min_by_key(|(likeness, _)| *likeness).map(|(_, path)| path)
}

/// The values that are not arrays or objects, at most `depth` levels down, with their paths. The outer ones come first.
fn leaves(root: &Value, depth: usize) -> Vec<(String, &Value)> {
    let mut leaves = Vec::new();
    let mut level = vec![("$".to_owned(), root)];
    for _ in 0..=depth {
        for (path, value) in std::mem::take(&mut level).into_iter().filter(|(path, _)| path.len() < 500) {
            match value {
                Value::Array(items) => {
                    level.extend(items.iter().zip(0..).map(|(it, at)| (format!("{path}[{at}]"), it)))
                }
                Value::Object(members) => {
                    level.extend(members.iter().map(|(key, it)| (path.clone() + &member(key), it)))
                }
                _ => leaves.push((path, value)),
            }
        }
    }
    leaves
}

/// Whether the reply describes one thing, whose lists are only its details.
pub fn is_one_record(root: &Value, best: Option<&JsonList>) -> bool {
    let Some(members) = root.as_object() else { return false };
    let keys: HashSet<String> = members.keys().take(100).map(|key| words(key)).collect();
    let is_error = keys.contains("error") || keys.contains("errors") || (keys.contains("message") && keys.len() < 4);
    let is_named = keys.contains("id") && (keys.contains("name") || keys.contains("title"));
    let is_listing = best.is_some_and(|list| !is_named || is_usual_name(&words(&list.path)));
    let has_empty_list =
        members.iter().any(|(key, value)| is_usual_name(&words(key)) && *value == Value::Array(vec![]));
    !is_error && !is_listing && !has_empty_list && !members.is_empty()
}
