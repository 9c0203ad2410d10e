//! The flags of a suggestion, and the rows that they give.

use regex::Regex;
use serde_json::{Map, Value};

use super::page::Page;
use super::types;
use crate::cli::{Config, Layer};
use crate::page::{Document, Extractor, Scope, decimal_mark, is_blank};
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
    /// The site has more items than this page.
    pub is_partial: bool,
}

impl Draft {
    pub fn add(&mut self, flag: &'static str, value: impl Into<String>) {
        self.flags.push((flag, value.into()));
    }

    pub fn add_all(&mut self, other: &Self) {
        self.flags.extend_from_slice(&other.flags);
        self.is_partial |= other.is_partial;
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
        self.flags.iter().any(|(flag, value)| flag.starts_with("select") && value.split('=').next() == Some(name))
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

    /// Compiles the flags as a run does. Returns `None` if they are refused.
    fn compile(&self) -> Option<(Extractor, Option<Regex>)> {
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
        Some((extractor, config.render.actions().ok()?.capture))
    }

    /// Applies the flags, adds the types that the values call for, and applies those. Returns `None` if there is no value.
    pub fn rows<'a>(&mut self, page: &'a Page, document: &Document<'a>) -> Option<Vec<Row>> {
        let (extractor, capture) = self.compile()?;
        let is_captured = |reply: &&Page| capture.as_ref().is_some_and(|it| it.is_match(reply.final_url.as_str()));
        let captured = Vec::from_iter(page.fetched.iter().flatten().filter(is_captured).map(Page::document));
        let documents = if capture.is_some() { &captured } else { std::slice::from_ref(document) };
        let mut items = Vec::new();
        for document in documents {
            items.append(&mut extractor.items(document).ok()?);
        }
        items.iter().flat_map(|item| item.fields.values()).find(|value| !is_blank(value))?;
        if !self.has("type") {
            let page_mark = decimal_mark(&Scope::page(&documents[0], None));
            self.flags.extend(types::of(&items, page_mark).into_iter().map(|value| ("type", value)));
            self.compile()?.0.convert_types(&documents[0], &mut items);
        }
        Some(items.into_iter().map(|item| item.fields).collect())
    }
}
