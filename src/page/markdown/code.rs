//! Writes a block of code as plain text with its language, whichever highlighter marked it up.

use super::attributes::has_class;
use super::marks::{DIGIT_GAP, without_marks};
use crate::page::budget::QueryBudget;
use crate::page::render::{push_attribute, push_escaped, separates_digits};
use crate::page::tag::Tag;
use crate::page::tree::{NodeId, NodeKind, Tree, Visit};

/// The classes that syntax highlighters give to line numbers.
const LINE_NUMBER_CLASSES: [&str; 9] =
    ["gutter", "hljs-ln-numbers", "line-number", "linenodiv", "lineno", "linenos", "ln", "lnt", "rouge-gutter"];
const LANGUAGE_PREFIXES: [&str; 4] = ["language-", "lang-", "highlight-source-", "highlight-"];

/// A class such as `linenos` is also put on a whole block, to say that it is numbered.
pub fn is_line_number(tree: &Tree, id: NodeId) -> bool {
    let is_digits = |id| !tree.node(id).is_text() || !tree.content(id).contains(char::is_alphabetic);
    has_class(tree, id, &LINE_NUMBER_CLASSES) && tree.descendants(id).take(20).all(is_digits)
}

/// Writes a `<pre>` without its highlighting, because Readability would remove a `<span class="comment">`.
pub fn push_code_block(html: &mut String, tree: &Tree, pre: NodeId, budget: &QueryBudget) {
    let mut code = String::new();
    let mut has_line_numbers = false;
    let mut walk = tree.walk(pre);
    while let Some(visit) = walk.next().filter(|_| budget.steps.spend(4)) {
        let (Visit::Enter(id) | Visit::Leave(id)) = visit;
        let node = tree.node(id);
        match visit {
            Visit::Enter(_) if node.kind == NodeKind::Text => code.push_str(&without_marks(&tree.content(id))),
            Visit::Enter(_) if node.tag == Tag::Br => code.push('\n'),
            Visit::Enter(_) if node.tag.is_invisible() || node.tag == Tag::Button => walk.skip_node(),
            Visit::Enter(_) if id != pre && is_line_number(tree, id) => {
                has_line_numbers = true;
                walk.skip_node();
            }
            Visit::Enter(_) if tree.is_named(id, "sup") => code.push('^'),
            // Some highlighters put each line in a block of its own.
            Visit::Leave(_) if node.tag.separates_words() && !code.ends_with('\n') => code.push('\n'),
            _ if separates_digits(tree, id) => code.push_str(DIGIT_GAP),
            _ => {}
        }
    }
    if has_line_numbers && code.trim().is_empty() {
        return;
    }
    html.push_str("<pre");
    if let Some(language) = language(tree, pre, budget) {
        push_attribute(html, "data-lang", &language);
    }
    html.push_str("><code>");
    push_escaped(html, &code.replace('\u{a0}', " "), true);
    html.push_str("</code></pre>");
}

/// Highlighters name the language on the `<code>`, the `<pre>` or a wrapper. Numbered code is often a table inside that
/// wrapper, so the table's own levels do not count.
fn language(tree: &Tree, pre: NodeId, budget: &QueryBudget) -> Option<String> {
    let is_table = |&id: &NodeId| tree.node(id).tag == Tag::Table || tree.node(id).tag.is_table_part();
    let is_in_table = tree.ancestors(pre).take(2).any(|id| is_table(&id));
    let wrappers = tree.ancestors(pre).take(if is_in_table { 8 } else { 2 });
    tree.elements(tree.descendants(pre)).take(2).chain([pre]).chain(wrappers).find_map(|id| {
        // Many blocks can share one wrapper, so its attributes are read many times.
        budget.steps.spend(tree.attributes(id).map(|(_, value)| 1 + value.len() / 8).sum());
        let declared = ["data-lang", "data-language"].iter().find_map(|name| tree.attribute(id, name));
        declared.map(String::from).or_else(|| language_in(&tree.attribute(id, "class")?, tree.is_named(id, "figure")))
    })
}

fn language_in(classes: &str, is_figure: bool) -> Option<String> {
    let classes: Vec<&str> = classes.split([' ', '\t', '\n', ';']).filter(|class| !class.is_empty()).collect();
    let prefixed = classes.iter().find_map(|class| LANGUAGE_PREFIXES.iter().find_map(|it| class.strip_prefix(it)));
    let language = match classes[..] {
        _ if prefixed.is_some() => prefixed,
        ["sourceCode", "numberSource", language, ..] | ["sourceCode" | "brush:", language, ..] => Some(language),
        ["highlight", language] if is_figure => Some(language),
        _ => None,
    };
    language.filter(|&name| name != "default" && name != "none").map(String::from)
}
