//! Markdown that dom_query cannot write. It travels through the two crates as text between Unicode noncharacters,
//! which are removed from a page's own text, and [`resolve`] turns it into Markdown at the end.

use std::borrow::Cow;

use regex::{Captures, regex};

use crate::page::render::push_escaped;

const RAW_START: char = '\u{fdd0}';
const RAW_END: char = '\u{fdd1}';
pub const STRUCK_START: &str = "\u{fdd2}";
pub const STRUCK_END: &str = "\u{fdd3}";
/// It becomes a space between two digits, and nothing elsewhere.
pub const DIGIT_GAP: &str = "\u{fdd4}";

fn is_mark(character: char) -> bool {
    ('\u{fdd0}'..='\u{fdd4}').contains(&character)
}

pub fn without_marks(text: &str) -> Cow<'_, str> {
    // Every mark starts with this byte in UTF-8, and little else does.
    if memchr::memchr(0xef, text.as_bytes()).is_some() { text.replace(is_mark, "").into() } else { text.into() }
}

/// HTML that becomes exactly this Markdown.
pub fn raw(markdown: &str) -> String {
    let mut html = String::from(RAW_START);
    push_escaped(&mut html, &without_marks(markdown), true);
    html.push(RAW_END);
    html
}

/// Text in which whatever looks like an entity will get a backslash, so that it is shown as it is.
pub fn with_literal_entities(text: &str) -> Cow<'_, str> {
    regex!("&#?[0-9A-Za-z]+;").replace_all(text, |found: &Captures| format!("{}{}", raw("\\"), &found[0]))
}

pub fn resolve(markdown: &str) -> String {
    let resolve = |line| match without_marks(line) {
        Cow::Owned(_) => resolve_line(line).into(),
        plain => plain,
    };
    markdown.split_inclusive('\n').map(resolve).collect()
}

fn resolve_line(line: &str) -> String {
    let raw = regex!("\u{fdd0}([^\u{fdd0}\u{fdd1}]*)\u{fdd1}");
    let escape = regex!(r"\\([[:punct:]])");
    let struck = regex!("\u{fdd2}([^\u{fdd2}\u{fdd3}]*)\u{fdd3}");
    let is_table_row = line.starts_with("| ");
    let unescape = |found: &Captures| found[usize::from(!is_table_row || &found[1] != "|")].to_owned();
    let line = raw.replace_all(line, |found: &Captures| escape.replace_all(&found[1], unescape).into_owned());
    let line = struck.replace_all(&line, |found: &Captures| strike(&found[1], neighbours(&line, found)));
    let line = regex!("\u{fdd4}+").replace_all(&line, |found: &Captures| {
        if neighbours(&line, found).iter().all(|side| side.is_some_and(char::is_numeric)) { " " } else { "" }
    });
    // Struck text that spans several lines or blocks has no Markdown of its own.
    line.replace(STRUCK_START, "<del>").replace(STRUCK_END, "</del>").replace(is_mark, "")
}

/// The characters before and after a match.
fn neighbours(line: &str, found: &Captures) -> [Option<char>; 2] {
    let range = found.get_match().range();
    let mut before = line[..range.start].chars().rev().take(8);
    let mut after = line[range.end..].chars().take(8);
    [before.find(|&c| !is_mark(c)), after.find(|&c| !is_mark(c))]
}

/// Tildes count only if they touch the text, and not between its punctuation and a letter, as in `~~20 €~~15 €`.
fn strike(text: &str, [before, after]: [Option<char>; 2]) -> String {
    let inner = text.trim();
    if inner.chars().all(is_mark) {
        return text.into();
    }
    let space = |edge: Option<char>, outside: Option<char>| {
        let Some((edge, outside)) = edge.zip(outside).filter(|&(_, it)| it != ' ' && it != '\n') else { return "" };
        if edge.is_whitespace() || (!edge.is_alphanumeric() && outside.is_alphanumeric()) { " " } else { "" }
    };
    format!("{}~~{inner}~~{}", space(text.chars().next(), before), space(text.chars().next_back(), after))
}
