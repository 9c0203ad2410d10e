//! The flags of a suggestion, and the rows that they give.

use serde_json::{Map, Value};

use crate::cli::{Config, Layer};
use crate::page::{Document, Extractor, is_blank};
use crate::text::{flag_with_value, printable};

pub type Row = Map<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// Names without their dashes, and values. A switch has an empty value.
    pub flags: Vec<(&'static str, String)>,
    /// How much it looks like the page's main data. Those of lists can be compared.
    pub score: f32,
    /// For a list, the number of its items and a text from the first.
    pub items: usize,
    pub sample: String,
}

impl Draft {
    pub fn add(&mut self, flag: &'static str, value: impl Into<String>) {
        self.flags.push((flag, value.into()));
    }

    pub fn add_all(&mut self, other: &Self) {
        self.flags.extend_from_slice(&other.flags);
    }

    /// Adds a field, if a selector was found for it. A name that is taken gets a number.
    pub fn select(&mut self, name: &str, selector: Option<String>) {
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let name = std::iter::once(name.to_owned()).chain(numbered).find(|name| !self.has_field(name));
        if let Some((name, selector)) = name.zip(selector) {
            self.add("select", format!("{name}={selector}"));
        }
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.value_for("select", name).is_some() || self.value_for("select-page", name).is_some()
    }

    /// What follows `name=` in a value of `flag`.
    pub fn value_for(&self, flag: &str, name: &str) -> Option<&str> {
        let mut values = self.flags.iter().filter(|(own, _)| *own == flag);
        values.find_map(|(_, value)| value.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|(own, _)| *own == flag)
    }

    /// The flags for which `is_wanted` is true, quoted for a shell.
    pub fn words(&self, is_wanted: impl Fn(&str) -> bool) -> String {
        let word = |(flag, value): &(&str, String)| match value.as_str() {
            "" => format!("--{flag}"),
            _ => flag_with_value(flag, value),
        };
        Vec::from_iter(self.flags.iter().filter(|(flag, _)| is_wanted(flag)).map(word)).join(" ")
    }

    /// Compiles the flags as a run does, and applies them. Returns `None` if they are refused, or give no value.
    pub fn rows(&self, document: &Document) -> Option<Vec<Row>> {
        let mut layer = Layer::default();
        for (flag, value) in &self.flags {
            // A value that would be printed with escapes would mean something else in the command.
            if printable(value) != *value {
                return None;
            }
            let value = if value.is_empty() { "true".into() } else { value.clone() };
            layer.set(flag, [layer.values(flag), &[value]].concat());
        }
        let config = Config::of(layer).ok()?;
        config.pagination.pagination().ok()?;
        let mut extractor = Extractor::from_flags(&config.extract, &None).ok()?;
        extractor.add_types(None, &config.extract.r#type).ok()?;
        let rows = Vec::from_iter(extractor.items(document).ok()?.into_iter().map(|item| item.fields));
        rows.iter().flat_map(Map::values).any(|value| !is_blank(value)).then_some(rows)
    }
}

/// A value as a cell shows it.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
