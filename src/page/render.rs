//! Turns part of a tree back into a string: its visible text, or its markup.

use super::budget::Budget;
use super::tree::{Node, NodeId, NodeKind, Tree, Visit};

/// The text that a reader sees in `element`, on one line. Each run of white space becomes one space.
pub fn visible_text(tree: &Tree, element: NodeId, steps: &Budget) -> String {
    text_without(tree, element, steps, |_| false)
}

/// Like [`visible_text`], without the elements inside it for which `is_left_out` is true.
pub fn text_without(tree: &Tree, element: NodeId, steps: &Budget, is_left_out: impl Fn(NodeId) -> bool) -> String {
    let mut text = String::new();
    // The length of the text when it ended in a digit at an edge that digits do not join across.
    let mut digit_edge = None;
    let mut walk = tree.walk(element);
    while let Some(visit) = walk.next().filter(|_| steps.spend(1)) {
        let (Visit::Enter(id) | Visit::Leave(id)) = visit;
        let node = tree.node(id);
        if node.is_text() {
            let content = tree.content(id);
            steps.spend(content.len() / 8);
            if digit_edge == Some(text.len()) && content.starts_with(char::is_numeric) {
                text.push(' ');
            }
            push_words(&mut text, &content);
            walk.skip_node();
        } else if id != element && (node.tag.is_invisible() || is_left_out(id)) {
            walk.skip_node();
        } else if node.tag.separates_words() {
            push_space(&mut text);
        } else if text.ends_with(char::is_numeric) && separates_digits(tree, id) {
            digit_edge = Some(text.len());
        }
    }
    text.truncate(text.trim_end().len());
    text
}

/// Whether digits on the two sides of the element's edge are different numbers, as in `2<sup>31</sup>`.
pub fn separates_digits(tree: &Tree, id: NodeId) -> bool {
    tree.node(id).is_element() && ["sup", "sub", "del", "s", "strike", "ins"].iter().any(|name| tree.is_named(id, name))
}

/// Appends `content` with its white space collapsed. Words with single spaces between them are copied in one piece.
fn push_words(text: &mut String, content: &str) {
    text.reserve(content.len());
    let mut start = 0;
    let mut follows_space = text.is_empty() || text.ends_with(' ');
    for (at, character) in content.char_indices() {
        let is_space = character.is_whitespace();
        // Spaces come at unpredictable places, so one branch on all three tests is faster than a branch on each.
        if is_space & (follows_space | (character != ' ')) {
            text.push_str(&content[start..at]);
            push_space(text);
            start = at + character.len_utf8();
        }
        follows_space = is_space;
    }
    text.push_str(&content[start..]);
}

fn push_space(text: &mut String) {
    if !text.is_empty() && !text.ends_with(' ') {
        text.push(' ');
    }
}

/// All the text in `element`, with its white space as it was written.
pub fn exact_text(tree: &Tree, element: NodeId, steps: &Budget) -> String {
    let nodes = (element..tree.end(element)).take_while(|_| steps.spend(1));
    let texts = nodes.filter(|&id| tree.node(id).is_text()).map(|id| tree.content(id));
    texts.take_while(|text| steps.spend(text.len() / 8)).collect()
}

/// The markup of `element`, including its own tags.
pub fn markup(tree: &Tree, element: NodeId, steps: &Budget) -> String {
    let has_end_tag = |node: &Node| node.kind == NodeKind::XmlElement || (node.is_element() && !node.tag.is_void());
    let mut markup = String::new();
    for visit in tree.walk(element).take_while(|_| steps.spend(4)) {
        match visit {
            Visit::Enter(id) => match tree.node(id).kind {
                NodeKind::Text => push_escaped(&mut markup, &tree.content(id), tree.is_xml()),
                NodeKind::RawText => markup.push_str(&tree.content(id)),
                NodeKind::Comment => markup.extend(["<!--", &tree.content(id), "-->"]),
                NodeKind::Document => {}
                NodeKind::HtmlElement | NodeKind::XmlElement => {
                    markup.extend(["<", tree.name(id)]);
                    tree.attributes(id).for_each(|(name, value)| push_attribute(&mut markup, name, &value));
                    markup.push('>');
                }
            },
            Visit::Leave(id) if has_end_tag(tree.node(id)) => markup.extend(["</", tree.name(id), ">"]),
            Visit::Leave(_) => {}
        }
    }
    markup
}

pub fn push_attribute(markup: &mut String, name: &str, value: &str) {
    markup.extend([" ", name, "=\""]);
    for (index, part) in value.split('"').enumerate() {
        markup.push_str(if index > 0 { "&quot;" } else { "" });
        push_escaped(markup, part, true);
    }
    markup.push('"');
}

/// XML has no `&nbsp;`, so that is written only if `keep_nbsp` is false.
pub fn push_escaped(markup: &mut String, text: &str, keep_nbsp: bool) {
    for character in text.chars() {
        match character {
            '&' => markup.push_str("&amp;"),
            '<' => markup.push_str("&lt;"),
            '>' => markup.push_str("&gt;"),
            '\u{a0}' if !keep_nbsp => markup.push_str("&nbsp;"),
            _ => markup.push(character),
        }
    }
}
