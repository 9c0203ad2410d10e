//! Finds lists in the JSON that a page carries in its scripts and attributes, or has fetched.

use serde_json::Value;
use serde_json_path::JsonPath;
use url::Position;

use super::dom::Dom;
use super::marks::{is_identifier, quoted};
use crate::page::{NodeId, ROOT};
use crate::suggest::draft::Draft;
use crate::suggest::example::Example;
use crate::suggest::page::Page;
use crate::suggest::words::pattern;
use crate::suggest::{api, json};

const MAX_SOURCES: usize = 30;
/// A reply that the page is drawn from has more fields than the page, and they do not change with its design.
const SHOWN_WEIGHT: f32 = 4.0;
/// Any other reply counts only on a page that has no good list. It may be all the countries of a form.
const UNSHOWN_SCORE: f32 = 20.0;

/// The best list in each source of JSON, or with examples the best fields. `data` is the page's JSON-LD.
pub fn drafts(dom: &Dom, page: &Page, data: &Value, examples: &[Example]) -> Vec<Draft> {
    let scripts = dom.named("script").iter().filter_map(|&id| Some((id, None, script_selectors(dom, id)?)));
    let in_attributes =
        dom.elements(ROOT).flat_map(|id| dom.tree.attributes(id).map(move |(name, value)| (id, name, value)));
    let in_attributes = in_attributes
        .filter(|(_, name, value)| value.len() > 300 && value.starts_with(['{', '[']) && is_identifier(name))
        .map(|(id, name, _)| (id, Some(name), vec![format!("[{name}]")]));
    let mut drafts = Vec::new();
    for (id, attribute, selectors) in scripts.take(MAX_SOURCES).chain(in_attributes.take(MAX_SOURCES / 3)) {
        let Some(found) = dom.markup.json(id, attribute).and_then(|root| of_source(page, &root, examples)) else {
            continue;
        };
        let Some(css) = selectors.into_iter().find(|css| dom.select(css, None, ROOT, 1) == [id]) else { continue };
        let source = attribute.map_or(css.clone(), |name| format!("{css}@{name}"));
        drafts.push(Draft { flags: [vec![("json-from", source)], found.flags].concat(), ..found });
    }
    let is_item_list = |draft: &Draft| {
        let block = draft.flags[0].1.split(".itemListElement").next().and_then(|path| JsonPath::parse(path).ok());
        let block = block.and_then(|path| path.query(data).first());
        !examples.is_empty() || block.is_some_and(|block| block["@type"] == "ItemList")
    };
    drafts.extend(of_source(page, data, examples).filter(is_item_list));
    drafts
}

/// The best list in each reply that the page has fetched. It scores more if the page shows its first item.
pub fn captured(dom: &Dom, page: &Page, examples: &[Example]) -> Vec<Draft> {
    let mut shown_text = None;
    let mut drafts: Vec<Draft> = Vec::new();
    for reply in page.fetched.iter().flatten().take(MAX_SOURCES * 3) {
        let document = reply.document();
        let Some(root) = document.as_json() else { continue };
        let Some(mut draft) = of_source(reply, root, examples) else { continue };
        // The page may ask for other numbers the next time, and for any query.
        let url = &reply.final_url;
        let place = if url.path() == "/" { &url[Position::BeforeHost..Position::AfterPath] } else { url.path() };
        let pattern = pattern!(r"\b[0-9]+\b").replace_all(&regex::escape(place), "[0-9]+").into_owned() + r"(\?|$)";
        draft.flags.insert(0, ("capture", pattern));
        if let Some(list) = json::lists(root).first() {
            let text = shown_text.get_or_insert_with(|| dom.markup.text(ROOT));
            let is_shown = list.texts().iter().take(5).any(|own| own.len() > 3 && text.contains(own));
            draft.score = if is_shown { draft.score * SHOWN_WEIGHT } else { draft.score.min(UNSHOWN_SCORE) };
        }
        drafts.extend(drafts.iter().all(|other| other.flags != draft.flags).then_some(draft));
    }
    drafts
}

fn of_source(page: &Page, root: &Value, examples: &[Example]) -> Option<Draft> {
    let lists = json::lists(root);
    let lists = lists.iter().filter(|list| list.items.len() > 1 && (list.items[0].is_object() || !examples.is_empty()));
    let of_list = |list: &json::JsonList| {
        list.draft(examples).map(|draft| Draft { is_partial: api::pagination(page, root, list).is_partial, ..draft })
    };
    lists.take(20).find_map(of_list).or_else(|| json::whole(root, examples))
}

/// Returns `None` unless the script is JSON, or starts by assigning some to a variable.
fn script_selectors(dom: &Dom, id: NodeId) -> Option<Vec<String>> {
    let kind = dom.attribute(id, "type").unwrap_or_default();
    let code = dom.tree.content(dom.tree.children(id).next()?);
    let start = pattern!(r#"^[ \t\r\n]*(?:(?:var|let|const) +)?(?:window\.)?(?:([A-Za-z_][A-Za-z0-9_.]*) *= *)?[\[{]"#);
    let variable = start.captures(&code).filter(|_| !kind.contains("ld+json"))?.get(1);
    let by_id = dom.attribute(id, "id").filter(|name| is_identifier(name)).map(|name| format!("script#{name}"));
    let by_variable = variable.and_then(|name| quoted(name.as_str())).map(|name| format!("script:contains({name})"));
    let by_type = quoted(&kind).map(|kind| format!("script[type={kind}]"));
    let first_key =
        pattern!(r#""([A-Za-z_]{3,})""#).captures(&code).map(|key| format!("script:contains(\"{}\")", &key[1]));
    Some([by_id, by_variable, by_type, first_key].into_iter().flatten().collect())
}
