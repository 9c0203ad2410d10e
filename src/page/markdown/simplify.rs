//! Writes part of a page as simple HTML for the Markdown crates: of limited depth, with few kinds of elements and
//! attributes, with absolute links, with code as plain text, and without anything that a reader does not see.

use url::Url;

use crate::page::budget::{QueryBudget, TooComplex};
use crate::page::render::{exact_text, push_attribute, push_escaped};
use crate::page::tag::Tag;
use crate::page::tree::{NodeId, NodeKind, ROOT, Tree, Visit};

/// Deeper elements lose their tags and keep their text.
const MAX_DEPTH: usize = 64;
/// What Readability and the Markdown writer cost for each node and for each level of its depth, in the units of the
/// query budget.
const STEPS_PER_NODE: usize = 60;
const STEPS_PER_LEVEL: usize = 4;

/// Elements that keep their names. Others become `<div>` or `<span>`.
#[rustfmt::skip]
const KEPT_ELEMENTS: [&str; 39] = [
    "a", "article", "aside", "b", "blockquote", "br", "caption", "code", "dd", "dl", "dt", "em", "figcaption", "figure",
    "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "i", "img", "li", "main", "ol", "p", "section",
    "strong", "table", "tbody", "td", "th", "thead", "tr", "ul",
];
/// The attributes that Readability and the Markdown writer read, apart from URLs.
const KEPT_ATTRIBUTES: [&str; 11] =
    ["alt", "aria-hidden", "class", "colspan", "id", "itemprop", "rel", "role", "rowspan", "start", "style"];
/// The classes that syntax highlighters give to line numbers.
const LINE_NUMBER_CLASSES: [&str; 6] = ["gutter", "line-number", "linenodiv", "lineno", "linenos", "lnt"];

/// Elements inside `root` for which `is_unwanted` is true are left out.
pub fn simplify(
    tree: &Tree,
    root: NodeId,
    base: &Url,
    budget: &QueryBudget,
    is_unwanted: impl Fn(NodeId) -> bool,
) -> Result<String, TooComplex> {
    let mut html = String::new();
    // The name of each open element, or "" for one that gets no end tag.
    let mut end_tags: Vec<&str> = Vec::new();
    let mut walk = tree.walk(root);
    while let Some(visit) = walk.next() {
        let Visit::Enter(id) = visit else {
            if let Some(name) = end_tags.pop().filter(|name| !name.is_empty()) {
                html.extend(["</", name, ">"]);
            }
            continue;
        };
        let node = tree.node(id);
        let length_before = html.len();
        let depth = end_tags.len();
        if matches!(node.kind, NodeKind::Text | NodeKind::RawText) {
            push_escaped(&mut html, &tree.content(id), true);
            walk.skip_node();
        } else if id != root && (node.kind == NodeKind::Comment || is_never_shown(tree, id, budget) || is_unwanted(id))
        {
            walk.skip_node();
        } else if node.tag == Tag::Pre {
            push_code_block(&mut html, tree, id, budget);
            // Each list or quotation around the code copies every line, to indent it.
            budget.steps.spend(html[length_before..].lines().count() * depth.min(MAX_DEPTH).pow(2) / 8);
            walk.skip_node();
        } else if depth >= MAX_DEPTH {
            html.push_str(if node.tag.separates_words() { " " } else { "" });
            end_tags.push("");
        } else {
            let name = simple_name(tree, id, id == root);
            push_start_tag(&mut html, tree, id, name, base);
            end_tags.push(if node.tag.is_void() { "" } else { name });
        }
        let levels = depth.min(MAX_DEPTH);
        let written = html.len() - length_before;
        // The conversion also copies the text: about once in general, and again for every eight levels around it.
        budget.steps.spend(STEPS_PER_NODE + levels * STEPS_PER_LEVEL + written * (8 + levels) / 32);
        check_budget(budget)?;
    }
    Ok(html)
}

pub fn check_budget(budget: &QueryBudget) -> Result<(), TooComplex> {
    if budget.steps.is_exceeded() {
        return Err(TooComplex("that is too much to convert to Markdown; select a part, with CSS@markdown".into()));
    }
    Ok(())
}

fn has_class(tree: &Tree, id: NodeId, names: &[&str]) -> bool {
    tree.attribute(id, "class")
        .is_some_and(|classes| classes.split_ascii_whitespace().any(|class| names.contains(&class)))
}

fn links_within_page(tree: &Tree, id: NodeId) -> bool {
    tree.attribute(id, "href").is_some_and(|href| href.starts_with('#'))
}

fn is_never_shown(tree: &Tree, id: NodeId, budget: &QueryBudget) -> bool {
    let tag = tree.node(id).tag;
    // A permalink is a symbol such as ¶ beside a heading.
    let is_permalink = || {
        let is_symbol = |c: char| c.is_whitespace() || "¶#§🔗⚓\u{200b}\u{f0c1}".contains(c);
        tag == Tag::A
            && links_within_page(tree, id)
            && tree.elements(tree.descendants(id)).take(4).all(|inner| !tree.is_named(inner, "img"))
            && exact_text(tree, id, &budget.steps).chars().all(is_symbol)
    };
    tag.is_invisible()
        || matches!(tag, Tag::Head | Tag::Title | Tag::Button | Tag::Select | Tag::Textarea)
        || ["svg", "dialog", "annotation"].iter().any(|name| tree.is_named(id, name))
        || (tag.is_void() && !["br", "hr", "img"].iter().any(|name| tree.is_named(id, name)))
        || tree.attribute(id, "hidden").is_some_and(|value| value != "until-found")
        || has_class(tree, id, &LINE_NUMBER_CLASSES)
        || is_permalink()
}

fn simple_name(tree: &Tree, id: NodeId, is_root: bool) -> &'static str {
    let tag = tree.node(id).tag;
    match KEPT_ELEMENTS.iter().find(|name| tree.is_named(id, name)) {
        // A row or a list item on its own is not a table or a list.
        _ if is_root && (tag.is_table_part() || tag == Tag::ListItem) => "div",
        // Some generators make each heading a link to itself.
        _ if tag == Tag::A && tree.node(tree.parent(id)).tag == Tag::Heading && links_within_page(tree, id) => "span",
        Some(name) => name,
        None if tag == Tag::TableSection => "tbody",
        None if tag == Tag::Colgroup => "colgroup",
        None if ["kbd", "samp", "tt"].iter().any(|name| tree.is_named(id, name)) => "code",
        None if tag.separates_words() || tree.parent(id) == ROOT || id == ROOT => "div",
        None => "span",
    }
}

fn push_start_tag(html: &mut String, tree: &Tree, id: NodeId, name: &str, base: &Url) {
    html.extend(["<", name]);
    for attribute in KEPT_ATTRIBUTES {
        if let Some(value) = tree.attribute(id, attribute) {
            push_attribute(html, attribute, &value);
        }
    }
    // An image that is loaded lazily has a placeholder in `src`.
    let (target, sources) = if name == "img" { ("src", &["data-src", "src"][..]) } else { ("href", &["href"][..]) };
    let mut urls = sources.iter().filter_map(|source| base.join(tree.attribute(id, source)?.trim()).ok());
    if let Some(url) = urls.find(|url| !matches!(url.scheme(), "data" | "javascript" | "vbscript")) {
        push_attribute(html, target, url.as_str());
    }
    html.push('>');
}

/// Writes a `<pre>` without its highlighting, because Readability would remove a `<span class="comment">`.
fn push_code_block(html: &mut String, tree: &Tree, pre: NodeId, budget: &QueryBudget) {
    let mut code = String::new();
    let mut walk = tree.walk(pre);
    while let Some(visit) = walk.next().filter(|_| budget.steps.spend(4)) {
        match visit {
            Visit::Enter(id) if tree.node(id).kind == NodeKind::Text => code.push_str(&tree.content(id)),
            Visit::Enter(id) if tree.node(id).tag == Tag::Br => code.push('\n'),
            Visit::Enter(id)
                if id != pre
                    && (tree.node(id).tag.is_invisible()
                        || tree.node(id).tag == Tag::Button
                        || has_class(tree, id, &LINE_NUMBER_CLASSES)) =>
            {
                walk.skip_node();
            }
            // Some highlighters put each line in a block of its own.
            Visit::Leave(id) if tree.node(id).tag.separates_words() && !code.ends_with('\n') => code.push('\n'),
            _ => {}
        }
    }
    html.push_str("<pre");
    if let Some(language) = code_language(tree, pre, budget) {
        push_attribute(html, "data-lang", &language);
    }
    html.push_str("><code>");
    push_escaped(html, &code.replace('\u{a0}', " "), true);
    html.push_str("</code></pre>");
}

/// Highlighters name the language in a class of the `<code>`, the `<pre>` or a wrapper.
fn code_language(tree: &Tree, pre: NodeId, budget: &QueryBudget) -> Option<String> {
    let wrappers = std::iter::successors(Some(pre), |&id| tree.node(id).is_element().then(|| tree.parent(id)));
    tree.elements(tree.descendants(pre)).take(2).chain(wrappers.take(3)).find_map(|id| {
        // Many blocks can share one wrapper, so its attributes are read many times.
        budget.steps.spend(tree.attributes(id).map(|(_, value)| 1 + value.len() / 8).sum());
        let declared = ["data-lang", "data-language"].iter().find_map(|name| tree.attribute(id, name));
        declared.map(String::from).or_else(|| {
            let classes = tree.attribute(id, "class")?;
            let prefixes = ["language-", "lang-", "highlight-source-", "highlight-"];
            let language =
                |class: &str| prefixes.iter().find_map(|prefix| class.strip_prefix(prefix)).map(String::from);
            classes.split_ascii_whitespace().find_map(language).filter(|name| name != "default" && name != "none")
        })
    })
}
