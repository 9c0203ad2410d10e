//! XPath's four types, the conversions between them, and comparisons.

use std::cmp::Ordering;

use crate::page::budget::Budget;
use crate::page::render::exact_text;
use crate::page::tree::{NodeId, NodeKind, Tree};

const WHITE_SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// A node of the tree, or one of its attributes. The derived order is document order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathNode {
    pub id: NodeId,
    /// Attributes count from 1, and 0 is the node itself.
    attribute_number: u32,
}

impl PathNode {
    pub fn new(id: NodeId) -> Self {
        Self { id, attribute_number: 0 }
    }

    pub fn with_attribute(self, index: usize) -> Self {
        Self { attribute_number: index as u32 + 1, ..self }
    }

    pub fn attribute(self) -> Option<usize> {
        (self.attribute_number as usize).checked_sub(1)
    }
}

#[derive(Clone)]
pub enum PathValue {
    /// In document order, without repeats.
    Nodes(Vec<PathNode>),
    Boolean(bool),
    Number(f64),
    Text(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueType {
    Nodes,
    Number,
    Other,
}

/// Where an expression is evaluated.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub tree: &'a Tree<'a>,
    pub steps: &'a Budget,
    pub node: PathNode,
    pub position: usize,
    pub size: usize,
}

impl Context<'_> {
    /// The name of an element or attribute, with its prefix. Other nodes have an empty one.
    pub fn name(&self, node: PathNode) -> &str {
        match node.attribute() {
            Some(index) => self.tree.attribute_name(node.id, index),
            None if self.tree.node(node.id).is_element() => self.tree.name(node.id),
            None => "",
        }
    }

    fn string_value(&self, node: PathNode) -> String {
        let text = match node.attribute() {
            _ if !self.steps.spend(4) => String::new(),
            Some(index) => self.tree.attribute_value(node.id, index).into(),
            None if self.tree.node(node.id).kind == NodeKind::Comment => self.tree.content(node.id).into(),
            None => return exact_text(self.tree, node.id, self.steps),
        };
        self.steps.spend(text.len() / 8);
        text
    }
}

impl PathValue {
    pub fn sorted(mut nodes: Vec<PathNode>) -> Self {
        nodes.sort();
        nodes.dedup();
        Self::Nodes(nodes)
    }

    pub fn nodes(&self) -> &[PathNode] {
        if let Self::Nodes(nodes) = self { nodes } else { &[] }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Nodes(nodes) => !nodes.is_empty(),
            Self::Boolean(truth) => *truth,
            Self::Number(number) => *number != 0.0 && !number.is_nan(),
            Self::Text(text) => !text.is_empty(),
        }
    }

    pub fn text(&self, context: &Context) -> String {
        match self {
            Self::Nodes(nodes) => nodes.first().map(|&node| context.string_value(node)).unwrap_or_default(),
            Self::Boolean(truth) => truth.to_string(),
            Self::Number(number) => number_text(*number),
            Self::Text(text) => text.clone(),
        }
    }

    pub fn number(&self, context: &Context) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Boolean(truth) => u8::from(*truth).into(),
            Self::Text(text) => parse_number(text),
            Self::Nodes(_) => parse_number(&self.text(context)),
        }
    }

    /// A node-set stands for the text of each of its nodes.
    pub fn members(self, context: &Context) -> Vec<Self> {
        match self {
            Self::Nodes(nodes) => nodes.into_iter().map(|node| Self::Text(context.string_value(node))).collect(),
            single => vec![single],
        }
    }
}

/// XPath's numbers have no plus sign and no exponent.
fn parse_number(text: &str) -> f64 {
    let text = text.trim_matches(WHITE_SPACE);
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.' || byte == b'-');
    text.parse().ok().filter(|_| is_plain).unwrap_or(f64::NAN)
}

pub fn number_text(number: f64) -> String {
    // Adding zero turns -0 into 0.
    (number + 0.0).to_string().replace("inf", "Infinity")
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(WHITE_SPACE).filter(|word| !word.is_empty())
}

/// One of `=`, `!=`, `<`, `<=`, `>` and `>=`.
#[derive(Clone, Copy)]
pub struct Comparison {
    /// It is `=` or `!=`, which compare texts as texts. The others always compare numbers.
    pub is_equality: bool,
    pub accepts: fn(Option<Ordering>) -> bool,
}

impl Comparison {
    /// Whether it holds for any pair of the two sides' members.
    pub fn holds(self, left: PathValue, right: PathValue, context: &Context) -> bool {
        let has_boolean = matches!(left, PathValue::Boolean(_)) || matches!(right, PathValue::Boolean(_));
        let members = |side: PathValue| match side {
            _ if has_boolean && self.is_equality => vec![PathValue::Boolean(side.is_true())],
            PathValue::Nodes(_) if has_boolean => vec![PathValue::Boolean(side.is_true())],
            _ => side.members(context),
        };
        let left = members(left);
        let right = members(right);
        let length = |value: &PathValue| if let PathValue::Text(text) = value { text.len() } else { 0 };
        let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
        pairs.take_while(|(a, b)| context.steps.spend(2 + (length(a) + length(b)) / 16)).any(|pair| {
            (self.accepts)(match pair {
                (PathValue::Text(a), PathValue::Text(b)) if self.is_equality => a.partial_cmp(b),
                (a, b) => a.number(context).partial_cmp(&b.number(context)),
            })
        })
    }
}
