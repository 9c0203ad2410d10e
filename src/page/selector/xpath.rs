//! `/path`, `./path`, `../path`, `(…)` and `function(…)`.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Number, Value};

use super::query::{DomQuery, Finds, Match, Query, Scope};
use crate::page::budget::TooComplex;
use crate::page::document::Parse;
use crate::page::reader::Reader;
use crate::page::tree::{NodeKind, ROOT};
use crate::page::xpath::{PathNode, PathValue, ValueType, XPath, number_text};

pub fn parse(text: &str) -> Option<Result<Arc<dyn Query>>> {
    let after_name = text.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '-');
    let is_xpath = text.starts_with('/')
        || text.starts_with("./")
        || text.starts_with("..")
        || text == "."
        || after_name.trim_start().starts_with('(');
    is_xpath.then(|| XPath::parse(text).map(|path| Arc::new(path) as _))
}

impl Query for XPath {
    fn finds(&self) -> Finds {
        if self.value_type == ValueType::Nodes && !self.may_select_values { Finds::Elements } else { Finds::Values }
    }

    fn parse_mode(&self) -> Option<Parse> {
        Some(if self.uses.exact_tree { Parse::Standard } else { Parse::WholePage })
    }

    fn depends_on_item(&self) -> bool {
        self.uses.node
    }

    fn dom_query(&self) -> Option<DomQuery> {
        (self.value_type == ValueType::Nodes).then(|| DomQuery::XPath(self.text.clone()))
    }

    fn find(&self, scope: &Scope, visit: &mut dyn FnMut(Match) -> bool) -> Result<(), TooComplex> {
        let Some(Match::Node(reader, item)) = scope.item else { return Ok(()) };
        reader.matcher.depend_on(ROOT);
        let value: Option<Value> = match self.evaluate_at(reader.tree, item, &reader.budget.steps) {
            PathValue::Nodes(nodes) => {
                reader.budget.check()?;
                nodes.into_iter().all(|node| visit_node(reader, node, visit));
                None
            }
            PathValue::Boolean(truth) => Some(truth.into()),
            PathValue::Text(text) => {
                visit(Match::Computed(reader, &text));
                None
            }
            // JSON has no NaN and no infinity, so those are no match.
            PathValue::Number(number) => number_text(number).parse::<Number>().ok().map(Value::Number),
        };
        value.inspect(|value| _ = visit(Match::Json(value)));
        Ok(())
    }
}

fn visit_node(reader: &Reader, node: PathNode, visit: &mut dyn FnMut(Match) -> bool) -> bool {
    let tree = reader.tree;
    match node.attribute() {
        Some(index) => {
            let value = tree.attribute_value(node.id, index);
            visit(Match::Attribute { reader, name: tree.attribute_name(node.id, index), value: &value })
        }
        None if tree.node(node.id).kind == NodeKind::Comment => {
            visit(Match::Json(&tree.content(node.id).trim().into()))
        }
        None => visit(Match::Node(reader, node.id)),
    }
}
