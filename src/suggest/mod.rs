//! From a page to the flags that extract its data. Nothing here does I/O.
//!
//! Each kind of data gives [`Draft`]s, the likeliest first. The first whose flags give rows, when they are compiled and
//! applied as a run would do it, is the suggestion.

mod api;
mod draft;
mod example;
mod html;
mod json;
mod money;
mod page;
mod preview;
#[cfg(test)]
mod tests;
mod types;
mod words;

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use self::draft::{Draft, Row};
pub use self::example::Example;
pub use self::page::Page;
use crate::page::{Document, PageHint, TooComplex};
use crate::process::looks_like_block_page;
use crate::text::{safe_excerpt, shell_word};

const OTHER_LISTS: usize = 4;

pub struct Suggestion {
    best: Draft,
    rows: Vec<Row>,
    others: Vec<Draft>,
}

impl Suggestion {
    /// The flags, quoted for a shell.
    pub fn flags(&self) -> String {
        self.best.words(|_| true)
    }

    pub fn preview(&self) -> String {
        preview::preview(&self.best, &self.rows, &self.others)
    }
}

/// The error says why there is nothing to suggest, and what to try.
pub fn suggest(page: &Page, examples: &[Example]) -> Result<Suggestion> {
    let document = page.document();
    let too_complex = |TooComplex(cause)| anyhow!("the page is too large to read: {cause}");
    let data = document.json().map_err(too_complex)?;
    let drafts = match &page.body {
        _ if document.as_json().is_some() => json_drafts(page, data, examples),
        Some(text) if text.contains('<') && !document.is_plain_text() => {
            document.with_markup(|markup| html::drafts(markup, page, data, examples)).map_err(too_complex)?
        }
        _ if document.is_blank() && page.body.is_some() => bail!("the page is empty, so there is nothing to suggest"),
        _ => bail!(
            "the page is {}, not HTML or JSON, so there is nothing to suggest; --download DIR saves files",
            safe_excerpt(page.content_type.as_deref().unwrap_or("of no known type"))
        ),
    };
    let mut drafts = drafts.into_iter();
    let Some((best, rows)) =
        drafts.by_ref().find_map(|mut draft| draft.rows(page, &document).map(|rows| (draft, rows)))
    else {
        bail!(why_nothing(page, &document, examples));
    };
    let others = drafts.filter(|other| other.items > 1 && examples.is_empty()).take(OTHER_LISTS).collect();
    Ok(Suggestion { best, rows, others })
}

fn json_drafts(page: &Page, root: &Value, examples: &[Example]) -> Vec<Draft> {
    let mut lists = json::lists(root);
    // A list that scores this little holds errors, links or plain words.
    lists.retain(|list| list.score > 2.0 || list.path == "$[*]" || !examples.is_empty());
    let of_list = |list: &json::JsonList| {
        let mut draft = list.draft(examples)?;
        draft.add_all(&api::pagination(page, root, list));
        Some(draft)
    };
    let mut drafts = Vec::from_iter(lists.iter().take(20).filter_map(of_list));
    if examples.is_empty() && json::is_one_record(root, lists.first()) {
        drafts.insert(0, Draft { flags: vec![("each", "$".into())], ..Draft::default() });
    }
    drafts.extend(json::whole(root, examples));
    drafts
}

fn why_nothing(page: &Page, document: &Document, examples: &[Example]) -> String {
    let body = page.body.as_deref().unwrap_or_default();
    let is_absent = |example: &&Example| example.likeness(body).is_none();
    let finding = match examples.iter().find(is_absent).or(examples.first()) {
        Some(example) => format!("found no field with the value {}", shell_word(&safe_excerpt(&example.text))),
        None if document.as_json().is_some() => return format!("the JSON has no data: {}", safe_excerpt(body.trim())),
        None => "found no list, table, product or article".into(),
    };
    let is_rendered = page.fetched.is_some();
    let advice = match PageHint::of(document) {
        Some(PageHint::Login) => "the page asks for a login; try --login URL or --cookies FILE",
        _ if looks_like_block_page(body.as_bytes()) => {
            "the page looks like a block page; open it in a browser, and pass its \"Copy as cURL\" with --curl FILE"
        }
        Some(PageHint::NeedsJavaScript) if !is_rendered => "the page seems to need JavaScript; try --render",
        _ if examples.is_empty() => "ask for a value that the page shows with --like NAME=TEXT",
        _ => "copy a short text exactly as the page shows it",
    };
    let may_need_scripts = !is_rendered && body.contains("<script") && !advice.contains("--render");
    format!("{finding}: {advice}{}", if may_need_scripts { ". If scripts add the data, try --render" } else { "" })
}
