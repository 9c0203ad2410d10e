//! XPath's core functions.

use std::collections::{HashMap, HashSet};
use std::iter::once;
use std::ops::RangeInclusive;

use super::value::PathValue::{Boolean, Nodes, Number, Text};
use super::value::{Context, PathNode, PathValue, ValueType, words};
use crate::page::tree::ROOT;

pub struct Function {
    /// If it can take none or one, a missing argument is the context node.
    pub arity: RangeInclusive<usize>,
    pub value_type: ValueType,
    pub call: fn(&Arguments) -> PathValue,
}

pub struct Arguments<'a> {
    pub context: &'a Context<'a>,
    pub values: Vec<PathValue>,
}

/// The functions whose argument must be a node-set.
pub const OF_NODES: [&str; 5] = ["count", "sum", "name", "local-name", "namespace-uri"];

#[rustfmt::skip]
pub fn named(name: &str) -> Option<Function> {
    let of_type = |value_type, arity, call: fn(&Arguments) -> PathValue| Some(Function { arity, value_type, call });
    let numeric = |arity, call| of_type(ValueType::Number, arity, call);
    let other = |arity, call| of_type(ValueType::Other, arity, call);
    match name {
        "last" => numeric(0..=0, |it| Number(it.context.size as f64)),
        "position" => numeric(0..=0, |it| Number(it.context.position as f64)),
        "count" => numeric(1..=1, |it| Number(it.values[0].nodes().len() as f64)),
        "id" => of_type(ValueType::Nodes, 1..=1, elements_with_ids),
        "name" => other(0..=1, |it| Text(it.name().into())),
        "local-name" => other(0..=1, |it| Text(it.name().rsplit(':').next().unwrap_or_default().into())),
        "namespace-uri" => other(0..=1, |it| Text(namespace(it).unwrap_or_default())),
        "string" => other(0..=1, |it| Text(it.text(0))),
        "concat" => other(2..=usize::MAX, |it| Text((0..it.values.len()).map(|index| it.text(index)).collect())),
        "starts-with" => other(2..=2, |it| Boolean(it.text(0).starts_with(&it.text(1)))),
        "contains" => other(2..=2, |it| Boolean(it.text(0).contains(&it.text(1)))),
        "substring-before" => other(2..=2, |it| Text(it.text(0).split_once(&it.text(1)).unwrap_or_default().0.into())),
        "substring-after" => other(2..=2, |it| Text(it.text(0).split_once(&it.text(1)).unwrap_or_default().1.into())),
        "substring" => other(2..=3, substring),
        "string-length" => numeric(0..=1, |it| Number(it.text(0).chars().count() as f64)),
        "normalize-space" => other(0..=1, |it| Text(words(&it.text(0)).collect::<Vec<_>>().join(" "))),
        "translate" => other(3..=3, translate),
        "boolean" => other(1..=1, |it| Boolean(it.values[0].is_true())),
        "not" => other(1..=1, |it| Boolean(!it.values[0].is_true())),
        "true" => other(0..=0, |_| Boolean(true)),
        "false" => other(0..=0, |_| Boolean(false)),
        "lang" => other(1..=1, is_in_language),
        "number" => numeric(0..=1, |it| Number(it.number(0))),
        "sum" => numeric(1..=1, |it| Number(it.members().iter().map(|member| member.number(it.context)).sum())),
        "floor" => numeric(1..=1, |it| Number(it.number(0).floor())),
        "ceiling" => numeric(1..=1, |it| Number(it.number(0).ceil())),
        "round" => numeric(1..=1, |it| Number(round(it.number(0)))),
        _ => None,
    }
}

impl Arguments<'_> {
    fn text(&self, index: usize) -> String {
        self.values[index].text(self.context)
    }

    fn number(&self, index: usize) -> f64 {
        self.values[index].number(self.context)
    }

    fn members(&self) -> Vec<PathValue> {
        self.values[0].clone().members(self.context)
    }

    fn name(&self) -> &str {
        self.values[0].nodes().first().map_or("", |&node| self.context.name(node))
    }

    /// The value of the attribute on `node` or its nearest ancestor that has it.
    fn inherited(&self, node: PathNode, attribute: &str) -> Option<String> {
        let Context { tree, steps, .. } = self.context;
        let lineage = once(node.id).chain(tree.ancestors(node.id));
        let mut owners = lineage.take_while(|&id| steps.spend(1 + tree.attribute_count(id)));
        let value = owners.find_map(|id| tree.attribute(id, attribute))?;
        steps.spend(value.len() / 8).then(|| value.into())
    }
}

/// Halves round up, where Rust would round them away from zero.
fn round(number: f64) -> f64 {
    (number + 0.5).floor()
}

fn substring(arguments: &Arguments) -> PathValue {
    let start = round(arguments.number(1));
    let end = if arguments.values.len() > 2 { start + round(arguments.number(2)) } else { f64::INFINITY };
    let text = arguments.text(0);
    Text(text.chars().zip(1u32..).filter(|&(_, at)| (start..end).contains(&at.into())).map(|(c, _)| c).collect())
}

fn translate(arguments: &Arguments) -> PathValue {
    let [text, from, to] = [0, 1, 2].map(|index| arguments.text(index));
    arguments.context.steps.spend(text.len() + from.len());
    let mut replacements = HashMap::new();
    let mut to = to.chars();
    for character in from.chars() {
        replacements.entry(character).or_insert(to.next());
    }
    Text(text.chars().filter_map(|c| replacements.get(&c).copied().unwrap_or(Some(c))).collect())
}

fn elements_with_ids(arguments: &Arguments) -> PathValue {
    let Context { tree, steps, .. } = arguments.context;
    let texts: Vec<String> = arguments.members().iter().map(|member| member.text(arguments.context)).collect();
    let mut wanted: HashSet<&str> = texts.iter().flat_map(|text| words(text)).collect();
    let elements = tree.elements(tree.descendants(ROOT)).take_while(|&id| steps.spend(4 + tree.attribute_count(id)));
    let is_wanted = |&id: &_| tree.attribute(id, "id").is_some_and(|name| wanted.remove(&*name));
    Nodes(elements.filter(is_wanted).map(PathNode::new).collect())
}

fn namespace(arguments: &Arguments) -> Option<String> {
    let node = *arguments.values[0].nodes().first()?;
    let is_xml_element = arguments.context.tree.is_xml() && node.attribute().is_none() && !arguments.name().is_empty();
    match arguments.name().split_once(':') {
        Some((prefix, _)) => arguments.inherited(node, &format!("xmlns:{prefix}")),
        None => arguments.inherited(node, "xmlns").filter(|_| is_xml_element),
    }
}

fn is_in_language(arguments: &Arguments) -> PathValue {
    let attribute = if arguments.context.tree.is_xml() { "xml:lang" } else { "lang" };
    let declared = arguments.inherited(arguments.context.node, attribute).map(|language| language.to_lowercase() + "-");
    Boolean(declared.is_some_and(|language| language.starts_with(&(arguments.text(0).to_lowercase() + "-"))))
}
