//! Writes part of a page as simple HTML for the Markdown crates: of limited depth, with few kinds of elements and
//! attributes, with absolute links, with code as plain text, and without anything that a reader does not see.

use url::Url;

use super::attributes::has_value;
use super::code::{is_line_number, push_code_block};
use super::formulas::formula;
use super::marks::{self, DIGIT_GAP, STRUCK_END, STRUCK_START};
use super::panels::Panels;
use crate::page::budget::{QueryBudget, TooComplex};
use crate::page::render::{exact_text, push_attribute, push_escaped, separates_digits, visible_text};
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
/// Those of them that can hide an element from Readability.
const HIDING_ATTRIBUTES: [&str; 4] = ["aria-hidden", "class", "id", "style"];

/// Elements inside `root` for which `is_unwanted` is true are left out.
pub fn simplify(
    tree: &Tree,
    root: NodeId,
    base: &Url,
    budget: &QueryBudget,
    is_unwanted: impl Fn(NodeId) -> bool,
) -> Result<String, TooComplex> {
    budget.steps.spend(tree.descendants(root).len());
    let panels = Panels::find(tree, root);
    let mut writer =
        Writer { tree, root, base, budget, panels, html: String::new(), open: Vec::new(), is_at_item_start: false };
    let mut walk = tree.walk(root);
    while let Some(visit) = walk.next() {
        let Visit::Enter(id) = visit else {
            writer.html.extend(writer.open.pop().map(|element| element.end));
            continue;
        };
        let length_before = writer.html.len();
        let levels = writer.open.len().min(MAX_DEPTH);
        let is_left_out = id != root && tree.node(id).is_element() && is_unwanted(id);
        if is_left_out || writer.write_whole(id) {
            walk.skip_node();
        } else {
            writer.open_element(id);
        }
        // The conversion also copies the text: about once in general, and again for every eight levels around it.
        let written = writer.html.len().saturating_sub(length_before);
        budget.steps.spend(STEPS_PER_NODE + levels * STEPS_PER_LEVEL + written * (8 + levels) / 32);
        check_budget(budget)?;
    }
    Ok(writer.html)
}

struct Writer<'a> {
    tree: &'a Tree<'a>,
    root: NodeId,
    base: &'a Url,
    budget: &'a QueryBudget,
    panels: Panels,
    html: String,
    open: Vec<OpenElement>,
    /// A list item has begun, and has had no text yet.
    is_at_item_start: bool,
}

struct OpenElement {
    /// What to write when it ends.
    end: String,
    /// It is code or inside code, where Markdown has no markup.
    is_code: bool,
    /// Its children are written directly inside a list.
    is_list: bool,
}

impl Writer<'_> {
    fn is_in_code(&self) -> bool {
        self.open.last().is_some_and(|element| element.is_code)
    }

    /// Writes a node that is not written tag by tag, and returns whether this is one.
    fn write_whole(&mut self, id: NodeId) -> bool {
        let Self { tree, budget, .. } = *self;
        let node = tree.node(id);
        if node.is_text() {
            self.push_text(&tree.content(id));
        } else if let Some(markdown) = formula(tree, id, &budget.steps) {
            self.html.extend((!markdown.is_empty()).then(|| marks::raw(&markdown)));
        } else if self.is_at_item_start && has_value(tree, id, "type", "checkbox") {
            self.html += &marks::raw(if tree.attribute(id, "checked").is_some() { "[x]" } else { "[ ]" });
            self.html.push(' ');
            self.is_at_item_start = false;
        } else if id != self.root && !self.is_shown(id) {
            return true;
        } else if node.tag == Tag::Pre {
            let start = self.html.len();
            push_code_block(&mut self.html, tree, id, budget);
            // Each list or quotation around the code copies every line, to indent it.
            budget.steps.spend(self.html[start..].lines().count() * self.open.len().min(MAX_DEPTH).pow(2) / 8);
        } else {
            return false;
        }
        true
    }

    fn is_shown(&self, id: NodeId) -> bool {
        let is_moved_tab = |id| self.panels.moved_tabs.contains(&id);
        // A tab is often the only link of a list item.
        let holds_only_tab =
            || self.tree.node(id).tag == Tag::ListItem && self.tree.children(id).take(3).any(is_moved_tab);
        !is_moved_tab(id)
            && !holds_only_tab()
            && (self.panels.shown.contains(&id) || !is_never_shown(self.tree, id, self.budget))
    }

    fn push_text(&mut self, text: &str) {
        self.is_at_item_start &= text.trim().is_empty();
        let text = marks::without_marks(text);
        let is_literal = self.is_in_code() || !text.contains('&');
        let text = if is_literal { (&*text).into() } else { marks::with_literal_entities(&text) };
        push_escaped(&mut self.html, &text, true);
    }

    fn open_element(&mut self, id: NodeId) {
        let tree = self.tree;
        let tag = tree.node(id).tag;
        let name = simple_name(tree, id, id == self.root);
        let is_code = self.is_in_code() || name == "code";
        let [start, mut end] = self.marks_around(id);
        let is_in_list = self.open.last().is_some_and(|parent| parent.is_list);
        // The Markdown writer sees no items inside a wrapper.
        if self.open.len() >= MAX_DEPTH || (is_in_list && name == "div" && holds_items(tree, id)) {
            self.html.push_str(if tag.separates_words() { " " } else { &start });
            return self.open.push(OpenElement { end, is_code, is_list: is_in_list });
        }
        // A list directly inside a list belongs to the item before it.
        let is_stray_list = tag == Tag::List && is_in_list;
        if is_stray_list {
            match self.html.trim_end().strip_suffix("</li>") {
                Some(open_item) => self.html.truncate(open_item.len()),
                None => self.html.push_str("<li>"),
            }
        }
        self.push_start_tag(id, name);
        self.html += &start;
        self.is_at_item_start |= name == "li";
        if !tag.is_void() {
            end.extend(["</", name, if is_stray_list { "></li>" } else { ">" }]);
        }
        self.open.push(OpenElement { end, is_code, is_list: tag == Tag::List });
        if let Some(&tab) = self.panels.tab_of.get(&id) {
            self.html.push_str("<p><b>");
            self.push_text(&visible_text(tree, tab, &self.budget.steps));
            self.html.push_str("</b></p>");
        }
    }

    /// What goes at the start and the end of a power, an index, or text that was struck out or inserted.
    fn marks_around(&self, id: NodeId) -> [String; 2] {
        let tree = self.tree;
        if !separates_digits(tree, id) {
            return Default::default();
        }
        // The brackets of a link already set a footnote's number apart.
        let is_link = tree.node(tree.parent(id)).tag == Tag::A && tree.children(tree.parent(id)).nth(1).is_none();
        let is_footnote = is_link || tree.elements(tree.descendants(id)).take(2).any(|id| tree.node(id).tag == Tag::A);
        match tree.name(id).to_ascii_lowercase().as_str() {
            "sup" if self.is_in_code() => ["^".into(), DIGIT_GAP.into()],
            _ if self.is_in_code() => [DIGIT_GAP.into(), DIGIT_GAP.into()],
            name @ ("sup" | "sub") if !is_footnote => {
                [marks::raw(&format!("<{name}>")), marks::raw(&format!("</{name}>"))]
            }
            "del" | "s" | "strike" => [STRUCK_START.into(), STRUCK_END.into()],
            _ => [DIGIT_GAP.into(), DIGIT_GAP.into()],
        }
    }

    fn push_start_tag(&mut self, id: NodeId, name: &str) {
        let Self { tree, base, .. } = *self;
        let is_panel = self.panels.shown.contains(&id);
        self.html.extend(["<", name]);
        for attribute in KEPT_ATTRIBUTES.into_iter().filter(|it| !is_panel || !HIDING_ATTRIBUTES.contains(it)) {
            if let Some(value) = tree.attribute(id, attribute) {
                push_attribute(&mut self.html, attribute, &marks::without_marks(&value));
            }
        }
        // An image that is loaded lazily has a placeholder in `src`.
        let target = if name == "img" { "src" } else { "href" };
        let sources = if name == "img" { &["data-src", "src"][..] } else { &["href"] };
        let mut urls = sources.iter().filter_map(|source| base.join(tree.attribute(id, source)?.trim()).ok());
        if let Some(url) = urls.find(|url| !matches!(url.scheme(), "data" | "javascript" | "vbscript")) {
            push_attribute(&mut self.html, target, url.as_str());
        }
        self.html.push('>');
    }
}

pub fn check_budget(budget: &QueryBudget) -> Result<(), TooComplex> {
    if budget.steps.is_exceeded() {
        return Err(TooComplex("that is too much to convert to Markdown; select a part, with CSS@markdown".into()));
    }
    Ok(())
}

fn holds_items(tree: &Tree, id: NodeId) -> bool {
    tree.children(id).any(|child| matches!(tree.node(child).tag, Tag::ListItem | Tag::List))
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
    tree.node(id).kind == NodeKind::Comment
        || tag.is_invisible()
        || matches!(tag, Tag::Head | Tag::Title | Tag::Button | Tag::Select | Tag::Textarea)
        || ["svg", "dialog", "annotation"].iter().any(|name| tree.is_named(id, name))
        || (tag.is_void() && !["br", "hr", "img"].iter().any(|name| tree.is_named(id, name)))
        || tree.attribute(id, "hidden").is_some_and(|value| value != "until-found")
        || is_line_number(tree, id)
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
