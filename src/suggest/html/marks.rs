//! The simple selectors that an element matches, ranked by how likely they are to hold on the site's other pages.

use super::dom::Dom;
use crate::page::NodeId;
use crate::suggest::words::{pattern, words};

/// The costs of a mark. A selector costs the sum of its parts, and the cheapest that works is chosen.
pub const DECLARED: u32 = 0;
pub const MEANINGFUL: u32 = 2;
pub const PLAIN: u32 = 4;
const TAG: u32 = 6;
const STYLING: u32 = 10;
const GENERATED: u32 = 16;

pub const NAMING_ATTRIBUTES: [&str; 7] =
    ["itemprop", "data-testid", "data-test", "data-test-id", "data-qa", "data-hook", "data-component-type"];

#[derive(Clone)]
pub struct Mark {
    pub css: String,
    pub cost: u32,
}

impl Mark {
    /// Whether it says something about the element, unlike its styling, a generated name or a common tag.
    pub fn is_telling(&self) -> bool {
        self.cost <= PLAIN + 1
    }
}

/// Only such names go into a selector, so none needs an escape.
pub fn is_identifier(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    name.len() <= 60 && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && name.bytes().all(is_allowed)
}

/// A text from the page as a CSS string, if it has only characters that are harmless there and in a shell.
pub fn quoted(text: &str) -> Option<String> {
    let is_harmless = |c: char| c.is_alphanumeric() || " :.,/#()=?&+_-<>«»‹›→←›▶►❯".contains(c);
    (!text.is_empty() && text.len() <= 80 && text.chars().all(is_harmless)).then(|| format!("\"{text}\""))
}

/// The element's name as a selector.
pub fn tag(dom: &Dom, id: NodeId) -> String {
    let name = dom.name(id);
    if name.split(':').all(is_identifier) { name.replace(':', "\\:") } else { "*".into() }
}

/// The element's marks, the best first.
pub fn marks(dom: &Dom, id: NodeId) -> Vec<Mark> {
    let mut marks = Vec::new();
    for name in NAMING_ATTRIBUTES {
        if let Some(value) = dom.attribute(id, name).filter(|value| is_identifier(value) && !is_generated(value)) {
            marks.push(Mark { css: format!("[{name}={value}]"), cost: DECLARED });
        }
    }
    let classes = dom.attribute(id, "class").unwrap_or_default();
    marks.extend(classes.split_ascii_whitespace().take(12).filter(|name| is_identifier(name)).map(of_class));
    if let Some(name) = dom.attribute(id, "id").filter(|name| is_identifier(name) && !is_generated(name)) {
        marks.push(Mark { css: format!("#{name}"), cost: cost_of(&name) + 1 });
    }
    let css = tag(dom, id);
    let cost = match css.as_str() {
        _ if dom.tree.is_xml() => DECLARED,
        "h1" => DECLARED + 1,
        "h2" | "h3" | "h4" | "h5" | "h6" | "time" | "article" | "main" | "img" | "del" | "address" => MEANINGFUL + 1,
        "div" | "span" | "*" => STYLING + 1,
        _ => TAG,
    };
    marks.push(Mark { css, cost });
    marks.sort_by_key(|mark| mark.cost);
    marks
}

pub fn best_mark(dom: &Dom, id: NodeId) -> Mark {
    marks(dom, id).swap_remove(0)
}

fn of_class(name: &str) -> Mark {
    // CSS modules add a hash to the name that the author chose, as in `Card_title__3xYz1`.
    let parts = pattern!("^([A-Za-z][A-Za-z_-]{3,}?)(?:__|--|_|-)+([A-Za-z0-9]{5,8})$").captures(name);
    match parts.filter(|it| is_generated(&it[2]) && it[2].contains(char::is_alphabetic) && !is_generated(&it[1])) {
        Some(parts) => Mark { css: format!("[class*={}]", &parts[1]), cost: cost_of(&parts[1]) + 1 },
        None => Mark { css: format!(".{name}"), cost: cost_of(name) },
    }
}

fn cost_of(name: &str) -> u32 {
    let is_styling = pattern!(
        r"^(col|row|span|grid|flex|float|pull|text|font|bg|border|rounded|shadow|align|justify|items|gap|space|[mp][trblxyse]?|",
        r"[whd]|is|has|no|fa|clear|uk|pure|hidden|visible|overflow|leading|tracking|line|max|min|object|status|type|",
        r"category|tag|format|ng|a-size|a-color|a-spacing)-|",
        r"^(col|row|grid|flex|block|inline|relative|absolute|clearfix|clear|cf|left|right|center|small|large|bold|truncate|",
        r"first|last|odd|even|alt|active|selected|current|hover|lazy|lazyload|lazyloaded|loaded|btn|group|border|instock|",
        r"purchasable|taxable|shipping-taxable|hentry|inner|wrapper|container|nowrap|underline|rounded|shadow)$",
    );
    let is_meaningful = pattern!(
        r"\b(product|item|post|article|card|result|entry|topic|thread|listing|review|comment|title|name|price|date|time|",
        r"author|description|summary|excerpt|rating|brand|sku|next|pagination|pager|current)\b"
    );
    match name {
        _ if is_styling.is_match(name) => STYLING,
        _ if is_generated(name) => GENERATED,
        _ if is_meaningful.is_match(&words(name)) => MEANINGFUL,
        _ => PLAIN,
    }
}

/// A name with a number in it belongs to one item, or changes with each build of the site.
fn is_generated(name: &str) -> bool {
    pattern!("[0-9]|^(css|sc|jsx|svelte|emotion)-|[A-Z][a-z]?[A-Z][a-z]?[A-Z]?[a-z]|[a-z][A-Z]{2}[a-z]").is_match(name)
}
