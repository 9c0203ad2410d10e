//! Writes a formula once, as TeX between dollar signs. Pages often have it twice: as MathML or TeX, and as drawn.

use super::attributes::{has_class, has_value};
use crate::page::budget::Budget;
use crate::page::render::exact_text;
use crate::page::tag::Tag;
use crate::page::tree::{NodeId, Tree, Visit};

/// The classes with which KaTeX, MediaWiki and MathJax wrap all the forms of one formula.
const WRAPPER_CLASSES: [&str; 3] = ["katex", "mwe-math-element", "MathJax"];
/// The classes with which Sphinx, Pandoc and MkDocs mark TeX that a script will draw.
const TEX_CLASSES: [&str; 2] = ["math", "arithmatex"];

/// The Markdown for this element if it is a formula. It is empty for a copy of one.
pub fn formula(tree: &Tree, id: NodeId, steps: &Budget) -> Option<String> {
    if let Some(is_block) = tex_script(tree, id) {
        return Some(dollars(&exact_text(tree, id, steps), is_block));
    }
    if tree.node(id).tag == Tag::ForeignRoot || tree.is_named(id, "mjx-container") {
        return from_mathml(tree, id, steps);
    }
    let classes = tree.attribute(id, "class")?;
    let mut next_elements = tree.next_siblings(id).take(4);
    if classes.starts_with("MathJax") && next_elements.any(|next| tex_script(tree, next).is_some()) {
        Some(String::new())
    } else if has_class(tree, id, &WRAPPER_CLASSES) {
        from_mathml(tree, id, steps)
    } else if has_class(tree, id, &TEX_CLASSES) {
        let text = exact_text(tree, id, steps);
        let between = |start, end| text.trim().strip_prefix(start)?.strip_suffix(end);
        between(r"\(", r"\)").map(|tex| dollars(tex, false)).or_else(|| Some(dollars(between(r"\[", r"\]")?, true)))
    } else {
        None
    }
}

/// MathJax 2 keeps its source in a script. The result says whether that is a block of its own.
fn tex_script(tree: &Tree, id: NodeId) -> Option<bool> {
    let kind = (tree.node(id).tag == Tag::Script).then(|| tree.attribute(id, "type"))??;
    kind.starts_with("math/tex").then(|| kind.contains("display"))
}

fn from_mathml(tree: &Tree, wrapper: NodeId, steps: &Budget) -> Option<String> {
    let elements = |id| tree.elements(id..tree.end(id)).take_while(|_| steps.spend(1));
    let math = elements(wrapper).find(|&id| tree.is_named(id, "math"))?;
    let is_tex = |&id: &NodeId| tree.attribute(id, "encoding").is_some_and(|name| name.to_lowercase().ends_with("tex"));
    let annotation = elements(math).find(is_tex).map(|id| exact_text(tree, id, steps));
    let tex = annotation.unwrap_or_else(|| mathml_as_tex(tree, math, steps));
    Some(dollars(&tex, has_value(tree, math, "display", "block")))
}

/// Keeps the structure without which the symbols would run together, such as powers and fractions.
fn mathml_as_tex(tree: &Tree, math: NodeId, steps: &Budget) -> String {
    let is_root = |id| tree.node(id).is_element() && tree.is_named(id, "msqrt");
    let mut tex = String::new();
    let mut walk = tree.walk(math);
    while let Some(visit) = walk.next().filter(|_| steps.spend(4)) {
        match visit {
            Visit::Enter(id) if tree.node(id).is_text() => {
                let symbol = tree.content(id);
                let follows_symbol = !symbol.trim().is_empty() && !tex.ends_with(['{', '(']);
                tex.extend([if follows_symbol { " " } else { "" }, symbol.trim()]);
            }
            Visit::Enter(id) if tree.name(id).starts_with("annotation") => walk.skip_node(),
            Visit::Enter(id) => tex.extend([delimiters(tree, id)[0], if is_root(id) { r"\sqrt{" } else { "" }]),
            Visit::Leave(id) => tex.extend([if is_root(id) { "}" } else { "" }, delimiters(tree, id)[1]]),
        }
    }
    tex
}

/// What goes before and after a MathML element.
fn delimiters(tree: &Tree, id: NodeId) -> [&'static str; 2] {
    if !tree.node(id).is_element() {
        return ["", ""];
    }
    let position = std::iter::successors(tree.previous_element(id), |&id| tree.previous_element(id)).take(2).count();
    match (tree.name(tree.parent(id)), position) {
        ("msup" | "msub" | "msubsup", 0) if tree.is_named(id, "mrow") => ["{", "}"],
        ("msup" | "mover", 1) | ("msubsup" | "munderover", 2) => ["^{", "}"],
        ("msub" | "munder" | "msubsup" | "munderover", 1) => ["_{", "}"],
        ("mfrac", 0) => [r"\frac{", "}"],
        ("mfrac", 1) => ["{", "}"],
        ("mroot", 0) => ["(", ")"],
        ("mroot", 1) => ["^{1/", "}"],
        ("mtr", 1..) => [", ", ""],
        ("mtable", 1..) => ["; ", ""],
        _ => ["", ""],
    }
}

fn dollars(tex: &str, is_block: bool) -> String {
    // MediaWiki wraps every formula in this.
    let tex = tex.trim().strip_prefix(r"{\displaystyle").and_then(|rest| rest.strip_suffix('}')).unwrap_or(tex);
    // TeX ignores these spaces, and with them no part of it is read as a tag or a link.
    let tex = tex.replace('<', "< ").replace("](", "] (").replace("]:", "] :");
    let tex = tex.split_whitespace().collect::<Vec<_>>().join(" ");
    let sign = if is_block { "$$" } else { "$" };
    if tex.is_empty() { tex } else { format!("{sign}{tex}{sign}") }
}
