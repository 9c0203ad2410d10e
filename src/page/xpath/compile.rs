//! Checks a parsed expression, and turns it into closures that evaluate it within the page's budget.

use std::cmp::Ordering::{Equal, Greater, Less};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use xpath_eval::{
    AdditiveOp, Axis, EqualityOp, Expr, FilterExpr, FunctionCall, LocationPath, MultiplicativeOp, NodeTest, PathExpr,
    PrimaryExpr, RelationalOp,
};

use super::axes::{self, Nodes};
use super::functions::{self, Arguments};
use super::value::{Comparison, Context, PathNode, PathValue, ValueType};
use crate::page::budget::Budget;
use crate::page::syntax::check_size;
use crate::page::tree::{NodeId, ROOT, Tree};
use crate::text::printable;

/// Evaluation recurses once for each operator in a chain such as `a | b | c`.
const MAX_DEPTH: usize = 100;
/// The cost of evaluating one part of an expression, of starting along an axis, and of keeping a node. The last also
/// bounds the memory that node-sets take.
const STEPS_PER_OPERATION: usize = 8;

pub struct XPath {
    /// As it was typed. It is empty for a part of an expression.
    pub text: String,
    pub value_type: ValueType,
    pub uses: Uses,
    /// It ends at attributes or comments.
    pub may_select_values: bool,
    /// Its value, if it is a number such as the `1` in `p[1]`.
    constant: Option<f64>,
    run: Box<dyn Fn(&Context) -> PathValue + Send + Sync>,
}

/// What an expression's value depends on.
#[derive(Clone, Copy, Default)]
pub struct Uses {
    pub node: bool,
    position: bool,
    size: bool,
    /// It can observe comments, the edges of texts, repeated attributes or the case of names, in which the streaming
    /// parser's tree differs from the standard one.
    pub exact_tree: bool,
}

struct Step {
    axis: Axis,
    test: NodeTest,
    predicates: Vec<XPath>,
}

impl XPath {
    pub fn parse(text: &str) -> Result<Self> {
        check_size(text)?;
        let expression = xpath_eval::parse(text).map_err(|error| {
            let place = text.get(..error.position).unwrap_or(text).chars().count() + 1;
            let cause = printable(&error.message);
            anyhow!(
                "not XPath ({cause}, at character {place}); write one such as //div[@class=\"price\"] or .//a/@href"
            )
        })?;
        Ok(Self { text: text.into(), ..compile(&expression, 0)? })
    }

    /// The value is meaningless once `steps` is exceeded.
    pub fn evaluate_at(&self, tree: &Tree, node: NodeId, steps: &Budget) -> PathValue {
        self.evaluate(&Context { tree, steps, node: PathNode::new(node), position: 1, size: 1 })
    }

    fn evaluate(&self, context: &Context) -> PathValue {
        let value = (self.run)(context);
        let length = if let PathValue::Text(text) = &value { text.len() } else { 0 };
        context.steps.spend(STEPS_PER_OPERATION + length / 8);
        value
    }

    fn new(value_type: ValueType, uses: Uses, run: impl Fn(&Context) -> PathValue + Send + Sync + 'static) -> Self {
        Self { text: String::new(), value_type, uses, may_select_values: false, constant: None, run: Box::new(run) }
    }

    /// Whether, as a predicate, it depends on a node's place among the others.
    fn is_positional(&self) -> bool {
        self.value_type == ValueType::Number || self.uses.position || self.uses.size
    }

    fn require_nodes(self, place: &str) -> Result<Self> {
        ensure!(self.value_type == ValueType::Nodes, "{place} needs a path, such as //li, not a text or a number");
        Ok(self)
    }
}

impl Uses {
    fn and(self, other: Self) -> Self {
        Self {
            node: self.node | other.node,
            position: self.position | other.position,
            size: self.size | other.size,
            exact_tree: self.exact_tree | other.exact_tree,
        }
    }

    /// Predicates have a context of their own.
    fn with_predicates(self, predicates: &[XPath]) -> Self {
        Self { exact_tree: self.exact_tree || predicates.iter().any(|it| it.uses.exact_tree), ..self }
    }
}

fn compile(expression: &Expr, depth: usize) -> Result<XPath> {
    ensure!(depth < MAX_DEPTH, "it has more than {MAX_DEPTH} operators in a row; simplify it");
    let depth = depth + 1;
    let sides = |left, right| anyhow::Ok((compile(left, depth)?, compile(right, depth)?));
    let (left, right) = match expression {
        Expr::Path(PathExpr::Location(path)) => return location_path(context_node(path.is_absolute), path, depth),
        Expr::Path(PathExpr::Filter(filter)) => return filtered(filter, depth),
        Expr::Path(PathExpr::FilterLocation(filter, path)) => {
            return location_path(filtered(filter, depth)?.require_nodes("the part before /")?, path, depth);
        }
        Expr::Negate(operand) => {
            let operand = compile(operand, depth)?;
            let uses = operand.uses;
            return Ok(XPath::new(ValueType::Number, uses, move |at| {
                PathValue::Number(-operand.evaluate(at).number(at))
            }));
        }
        Expr::Or(left, right)
        | Expr::And(left, right)
        | Expr::Union(left, right)
        | Expr::Equality(left, _, right)
        | Expr::Relational(left, _, right)
        | Expr::Additive(left, _, right)
        | Expr::Multiplicative(left, _, right) => sides(left, right)?,
    };
    Ok(match expression {
        Expr::Or(..) => test(left, right, |a, b, at| a.evaluate(at).is_true() || b.evaluate(at).is_true()),
        Expr::And(..) => test(left, right, |a, b, at| a.evaluate(at).is_true() && b.evaluate(at).is_true()),
        Expr::Equality(_, EqualityOp::Eq, _) => compare(left, right, true, |order| order == Some(Equal)),
        Expr::Equality(_, EqualityOp::Ne, _) => compare(left, right, true, |order| order != Some(Equal)),
        Expr::Relational(_, RelationalOp::Lt, _) => compare(left, right, false, |order| order == Some(Less)),
        Expr::Relational(_, RelationalOp::Gt, _) => compare(left, right, false, |order| order == Some(Greater)),
        Expr::Relational(_, RelationalOp::Le, _) => compare(left, right, false, |it| matches!(it, Some(Less | Equal))),
        Expr::Relational(..) => compare(left, right, false, |order| matches!(order, Some(Greater | Equal))),
        Expr::Additive(_, AdditiveOp::Add, _) => calculate(left, right, |a, b| a + b),
        Expr::Additive(_, AdditiveOp::Sub, _) => calculate(left, right, |a, b| a - b),
        Expr::Multiplicative(_, MultiplicativeOp::Mul, _) => calculate(left, right, |a, b| a * b),
        Expr::Multiplicative(_, MultiplicativeOp::Div, _) => calculate(left, right, |a, b| a / b),
        Expr::Multiplicative(_, MultiplicativeOp::Mod, _) => calculate(left, right, |a, b| a % b),
        _ => union(left.require_nodes("each side of |")?, right.require_nodes("each side of |")?),
    })
}

fn test(left: XPath, right: XPath, holds: impl Fn(&XPath, &XPath, &Context) -> bool + Send + Sync + 'static) -> XPath {
    XPath::new(ValueType::Other, left.uses.and(right.uses), move |at| PathValue::Boolean(holds(&left, &right, at)))
}

fn compare(left: XPath, right: XPath, is_equality: bool, accepts: fn(Option<std::cmp::Ordering>) -> bool) -> XPath {
    test(left, right, move |a, b, at| Comparison { is_equality, accepts }.holds(a.evaluate(at), b.evaluate(at), at))
}

fn calculate(left: XPath, right: XPath, operation: fn(f64, f64) -> f64) -> XPath {
    XPath::new(ValueType::Number, left.uses.and(right.uses), move |at| {
        PathValue::Number(operation(left.evaluate(at).number(at), right.evaluate(at).number(at)))
    })
}

fn union(left: XPath, right: XPath) -> XPath {
    let may_select_values = left.may_select_values || right.may_select_values;
    let path = XPath::new(ValueType::Nodes, left.uses.and(right.uses), move |at| {
        let nodes = [left.evaluate(at).nodes(), right.evaluate(at).nodes()].concat();
        at.steps.spend(nodes.len());
        PathValue::sorted(nodes)
    });
    XPath { may_select_values, ..path }
}

/// Where a path starts: at the document if it is absolute, or else at the context node.
fn context_node(is_absolute: bool) -> XPath {
    XPath::new(ValueType::Nodes, Uses { node: !is_absolute, ..Uses::default() }, move |at| {
        PathValue::Nodes(vec![if is_absolute { PathNode::new(ROOT) } else { at.node }])
    })
}

fn compile_all(expressions: &[Expr], depth: usize) -> Result<Vec<XPath>> {
    expressions.iter().map(|expression| compile(expression, depth)).collect()
}

fn location_path(start: XPath, path: &LocationPath, depth: usize) -> Result<XPath> {
    let mut uses = start.uses;
    let mut steps: Vec<Step> = Vec::new();
    for (index, step) in path.steps.iter().enumerate() {
        let predicates = compile_all(&step.predicates, depth)?;
        let next_axis = path.steps.get(index + 1).map(|next| next.axis);
        uses = uses.with_predicates(&predicates);
        uses.exact_tree |= match step.node_test {
            NodeTest::Node if is_double_slash(step.axis, &step.node_test, &predicates) => {
                !matches!(next_axis, Some(Axis::Child | Axis::Attribute))
            }
            NodeTest::Node => !matches!(step.axis, Axis::SelfAxis | Axis::Parent),
            NodeTest::Text | NodeTest::Comment => true,
            _ => step.axis == Axis::Attribute && step.node_test == NodeTest::AnyName,
        };
        // `//p` can be one pass over the descendants, unless a predicate counts among each parent's children.
        let may_join = step.axis == Axis::Child && !predicates.iter().any(XPath::is_positional);
        let joined = steps.pop_if(|last| may_join && is_double_slash(last.axis, &last.test, &last.predicates));
        let axis = if joined.is_some() { Axis::Descendant } else { step.axis };
        steps.push(Step { axis, test: step.node_test.clone(), predicates });
    }
    let may_select_values =
        steps.last().is_some_and(|last| last.axis == Axis::Attribute || last.test == NodeTest::Comment);
    let path = XPath::new(ValueType::Nodes, uses, move |at| {
        steps.iter().fold(start.evaluate(at), |reached, step| step.take_from(reached.nodes(), at))
    });
    Ok(XPath { may_select_values, ..path })
}

fn is_double_slash(axis: Axis, test: &NodeTest, predicates: &[XPath]) -> bool {
    axis == Axis::DescendantOrSelf && *test == NodeTest::Node && predicates.is_empty()
}

impl Step {
    fn take_from(&self, nodes: &[PathNode], context: &Context) -> PathValue {
        let has_budget = |_: &PathNode| context.steps.spend(STEPS_PER_OPERATION);
        let reached = nodes.iter().copied().take_while(has_budget).flat_map(|node| {
            keep_matching(axes::select(Context { node, ..*context }, self.axis, &self.test), &self.predicates, *context)
        });
        PathValue::sorted(reached.take_while(has_budget).collect())
    }
}

/// Nodes are only read as far as the predicates need them.
fn keep_matching<'a>(nodes: Nodes<'a>, predicates: &'a [XPath], context: Context<'a>) -> Nodes<'a> {
    predicates.iter().fold(nodes, |mut nodes, predicate| {
        let mut size = 0;
        if predicate.uses.size {
            let all: Vec<PathNode> = nodes.collect();
            size = all.len();
            nodes = Box::new(all.into_iter());
        }
        let candidates = nodes.take(predicate.constant.map_or(usize::MAX, |position| position as usize)).zip(1..);
        Box::new(candidates.take_while(move |_| context.steps.spend(1)).filter_map(move |(node, position)| {
            let is_match = match predicate.evaluate(&Context { node, position, size, ..context }) {
                PathValue::Number(wanted) => wanted == position as f64,
                value => value.is_true(),
            };
            is_match.then_some(node)
        }))
    })
}

fn filtered(filter: &FilterExpr, depth: usize) -> Result<XPath> {
    let primary = match filter.primary.clone() {
        PrimaryExpr::Variable(name) => bail!("${} has no value; write the value in its place", name.local),
        PrimaryExpr::Parenthesized(inner) => compile(&inner, depth)?,
        PrimaryExpr::Function(call) => function_call(&call, depth)?,
        PrimaryExpr::Literal(text) => {
            XPath::new(ValueType::Other, Uses::default(), move |_| PathValue::Text(text.clone()))
        }
        PrimaryExpr::Number(number) => XPath {
            constant: Some(number),
            ..XPath::new(ValueType::Number, Uses::default(), move |_| PathValue::Number(number))
        },
    };
    if filter.predicates.is_empty() {
        return Ok(primary);
    }
    let primary = primary.require_nodes("the part before [")?;
    let predicates = compile_all(&filter.predicates, depth)?;
    let may_select_values = primary.may_select_values;
    let path = XPath::new(ValueType::Nodes, primary.uses.with_predicates(&predicates), move |at| {
        let value = primary.evaluate(at);
        PathValue::Nodes(keep_matching(Box::new(value.nodes().iter().copied()), &predicates, *at).collect())
    });
    Ok(XPath { may_select_values, ..path })
}

fn function_call(call: &FunctionCall, depth: usize) -> Result<XPath> {
    let name = call.name.local.as_str();
    let function = functions::named(name).filter(|_| call.name.prefix.is_none()).with_context(|| {
        format!("XPath 1.0 has no function {name}(); it has contains(), starts-with(), translate() and others")
    })?;
    let mut arguments = compile_all(&call.args, depth)?;
    let given = arguments.len();
    let fewest = function.arity.start();
    ensure!(function.arity.contains(&given), "{name}() has the wrong number of arguments, {given}; give it {fewest}");
    if given == 0 && function.arity.contains(&1) {
        arguments.push(context_node(false));
    }
    if functions::OF_NODES.contains(&name) {
        let argument = arguments.remove(0).require_nodes(&format!("{name}()"))?;
        arguments.push(argument);
    }
    let own = Uses {
        node: name == "lang",
        position: name == "position",
        size: name == "last",
        exact_tree: name.ends_with("name"),
    };
    let uses = arguments.iter().fold(own, |uses, argument| uses.and(argument.uses));
    Ok(XPath::new(function.value_type, uses, move |context| {
        let values = arguments.iter().map(|argument| argument.evaluate(context)).collect();
        (function.call)(&Arguments { context, values })
    }))
}
