//! XPath's axes and node tests. Each axis is lazy, so that a step such as `following::p[1]` stops at its match.

use std::iter::{empty, from_fn, once, successors};
use std::ops::Range;

use xpath_eval::{Axis, NodeTest};

use super::value::{Context, PathNode};
use crate::page::tree::{NodeId, NodeKind, ROOT};

pub type Nodes<'a> = Box<dyn Iterator<Item = PathNode> + 'a>;

/// The nodes on `axis` from the context node that pass `test`, nearest first.
pub fn select<'a>(context: Context<'a>, axis: Axis, test: &'a NodeTest) -> Nodes<'a> {
    let tree = context.tree;
    let nodes = along(context, axis).take_while(move |_| context.steps.spend(2));
    let nodes = nodes.filter(move |&node| passes(&context, node, axis, test));
    if axis != Axis::Preceding {
        return Box::new(nodes);
    }
    // Going backwards enters a template at its end, so its content cannot be skipped in advance.
    let ancestors = move |node: &PathNode| tree.ancestors(node.id).take_while(move |_| context.steps.spend(1));
    Box::new(nodes.filter(move |node| !ancestors(node).any(|id| tree.node(id).is_template())))
}

fn along(context: Context<'_>, axis: Axis) -> Nodes<'_> {
    fn boxed<'a>(ids: impl Iterator<Item = NodeId> + 'a) -> Nodes<'a> {
        Box::new(ids.map(PathNode::new))
    }
    let Context { tree, node, .. } = context;
    let id = node.id;
    let is_attribute = node.attribute().is_some();
    let is_leaf = is_attribute || tree.node(id).is_template();
    let has_siblings = !is_attribute && id != ROOT;
    let ancestors = is_attribute.then_some(id).into_iter().chain(tree.ancestors(id));
    match axis {
        Axis::SelfAxis => Box::new(once(node)),
        Axis::Parent => boxed(ancestors.take(1)),
        Axis::Ancestor => boxed(ancestors),
        Axis::AncestorOrSelf => Box::new(once(node).chain(boxed(ancestors))),
        Axis::Attribute if !is_attribute => {
            Box::new((0..tree.attribute_count(id)).map(move |index| node.with_attribute(index)))
        }
        Axis::Child if !is_leaf => boxed(tree.children(id)),
        Axis::Descendant if !is_leaf => boxed(outside_templates(context, tree.descendants(id))),
        Axis::DescendantOrSelf => Box::new(once(node).chain(along(context, Axis::Descendant))),
        Axis::FollowingSibling if has_siblings => boxed(tree.next_siblings(id)),
        Axis::PrecedingSibling if has_siblings => {
            boxed(successors(Some(id), move |&id| previous_sibling(context, id)).skip(1))
        }
        Axis::Following => {
            let start = if is_attribute && !tree.node(id).is_template() { id + 1 } else { tree.end(id) };
            boxed(outside_templates(context, start..tree.end(ROOT)))
        }
        Axis::Preceding => {
            let earlier = (ROOT..id).rev().take_while(move |_| context.steps.spend(1));
            boxed(earlier.filter(move |&earlier| tree.end(earlier) <= id))
        }
        _ => Box::new(empty()),
    }
}

fn outside_templates(context: Context<'_>, mut range: Range<NodeId>) -> impl Iterator<Item = NodeId> {
    from_fn(move || {
        let id = range.next()?;
        if context.tree.node(id).is_template() {
            range.start = context.tree.end(id);
        }
        Some(id)
    })
}

/// The node before `id` in the list is its parent, its previous sibling, or inside that sibling.
fn previous_sibling(context: Context<'_>, id: NodeId) -> Option<NodeId> {
    let tree = context.tree;
    let parent = tree.parent(id);
    let candidates = once(id - 1).chain(tree.ancestors(id - 1));
    candidates.take_while(|&other| other != parent && context.steps.spend(1)).last()
}

/// Names are compared as the page writes them, so a prefix needs no declaration, and a default namespace no prefix.
fn passes(context: &Context, node: PathNode, axis: Axis, test: &NodeTest) -> bool {
    let tree = context.tree;
    let is_attribute = node.attribute().is_some();
    let has_name = if is_attribute { axis == Axis::Attribute } else { tree.node(node.id).is_element() };
    let after_prefix = |wanted: &str| {
        let (prefix, rest) = context.name(node).split_at_checked(wanted.len())?;
        rest.strip_prefix(':').filter(|_| tree.same_name(prefix, wanted))
    };
    match test {
        NodeTest::Node => true,
        NodeTest::Text => tree.node(node.id).is_text(),
        NodeTest::Comment => tree.node(node.id).kind == NodeKind::Comment,
        NodeTest::ProcessingInstruction(_) => false,
        NodeTest::AnyName => has_name,
        NodeTest::NamespaceWildcard(prefix) => has_name && after_prefix(prefix).is_some(),
        NodeTest::QName(name) => {
            let local = || name.prefix.as_deref().map_or(Some(context.name(node)), after_prefix);
            has_name && local().is_some_and(|local| tree.same_name(local, &name.local))
        }
    }
}
