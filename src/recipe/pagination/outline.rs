//! Whether a page that leads nowhere is the end of its chain, or something else in its place.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::job::Outline;
use crate::page::errors::{REFUSAL_WORDS, has_empty_list, reports_error};
use crate::page::{Document, Scope, Selector};

/// In a page with more text than this, only the headings can report an error.
const SHORT_PAGE_BYTES: usize = 300;
const MAX_MEMBERS: usize = 64;
/// The members in which APIs say whether a request succeeded.
const STATUS_MEMBERS: [&str; 7] = ["status", "code", "success", "ok", "stat", "errcode", "ret"];
const LANDMARKS: [&str; 5] = ["nav", "header", "footer", "link[rel=stylesheet]", "script[src]"];

/// `has_no_items` says that the page is not data itself, so that its headings describe the reply.
pub fn of(document: &Document<'_>, has_no_items: bool) -> Outline {
    static ERROR_WORDS: LazyLock<Regex> = LazyLock::new(|| {
        let words = "error|exception|unavailable|maintenance|back (soon|shortly)|went wrong|try again later|forbidden\
            |blocked|bad gateway|timed? ?out|expired|start a new search|overloaded|fehler|wartungs(arbeiten|modus)|erreur\
            |mantenimiento|manutenzione|manutenção|ошибка";
        // Chinese and Japanese have no spaces between words.
        Regex::new(&format!(r"(?i)\b({words}|{REFUSAL_WORDS})|错误|系统维护|エラー|メンテナンス"))
            .expect("a valid pattern")
    });
    if let Some(json) = document.as_json() {
        let members = json.as_object().into_iter().flatten().take(MAX_MEMBERS);
        let hash = |(name, value): (&String, &Value)| {
            let status = if STATUS_MEMBERS.contains(&name.as_str()) { value } else { &Value::Null };
            xxh3_64(format!("{name}={status}").as_bytes()) as u32
        };
        let members = members.map(hash).collect();
        return Outline { is_json: true, members, reports_error: reports_error(json), ..Outline::default() };
    }
    let texts = |css: &str, limit| {
        let selector = Selector::parse(css).expect("a valid selector");
        let values = Scope::page(document, None).values(&selector, limit).unwrap_or_default();
        values.into_iter().filter_map(|value| value.as_str().map(String::from)).collect::<Vec<_>>()
    };
    let has = |css: &&str| !texts(css, 1).is_empty();
    let mut messages = texts(":root", 1);
    messages.retain(|text| text.len() <= SHORT_PAGE_BYTES);
    if has_no_items {
        messages.extend(texts("title, h1, h2", 5));
    }
    Outline {
        landmarks: LANDMARKS.into_iter().filter(has).count() as u8,
        has_title: has(&"title"),
        asks_for_password: has(&"input[type=password]"),
        reports_error: messages.iter().any(|text| ERROR_WORDS.is_match(text)) || has(&":root:is(Error, error)"),
        ..Outline::default()
    }
}

/// What a page is, if it is not one of its chain's. `usual` is the outline of a page of that chain.
pub fn mismatch(document: &Document<'_>, has_no_items: bool, usual: Option<&Outline>) -> Option<&'static str> {
    let Some(usual) = usual else { return document.as_json().is_some_and(reports_error).then_some("reports an error") };
    let page = of(document, has_no_items);
    let has_other_members = usual.is_json && page.members.iter().any(|member| !usual.members.contains(member));
    let lacks_layout = page.landmarks == 0 && (usual.landmarks >= 3 || (usual.has_title && !page.has_title));
    if page.reports_error && (page.is_json || !usual.reports_error) {
        Some("reports an error")
    } else if usual.is_json && !page.is_json {
        Some("is not JSON, unlike the pages before it")
    } else if has_no_items && has_other_members && !document.as_json().is_some_and(has_empty_list) {
        Some("has other members than the pages before it")
    } else if page.asks_for_password && !usual.asks_for_password {
        Some("looks like a login page (see --login and --logged-out)")
    } else if !page.is_json && lacks_layout && has_no_items {
        Some("lacks the layout of the pages before it")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_like_the_others_can_be_the_end() {
        const API: &str = r#"{"code": 0, "kind": "list", "items": [1]}"#;
        const SHOP: &str = "<title>Tea</title><header></header><nav>Home</nav><ul><li>1</ul><footer></footer>";
        let url = "http://a.test/".parse().unwrap();
        for (usual, page, is_end) in [
            (API, r#"{"code": 0, "items": [], "message": "no more"}"#, true),
            (API, r#"{"code": 0, "kind": "list"}"#, true),
            (API, r#"{"items": null, "errors": []}"#, false),
            (API, r#"{"code": 429, "items": null}"#, false),
            (API, r#"{"items": [], "error": "busy"}"#, false),
            (API, r#"{"message": "slow down"}"#, false),
            (API, r#"{"code": 0, "items": ["#, false),
            (API, "<h1>Hello</h1>", false),
            (API, "", false),
            (SHOP, "<header></header><nav>Home</nav><p>No teas match.", true),
            (SHOP, "<header></header><nav>Home</nav><h1>Something went wrong</h1>", false),
            (SHOP, "<header></header><input type=password>", false),
            (SHOP, "<title>Wartung</title>Bitte warten", false),
            (SHOP, "", false),
            ("<title>Tea</title><li>1", "", false),
            ("<title>Tea</title><nav></nav><li>1", "<h1>Wartung</h1>", false),
            (API, r#"{"items": [], "error_message": "quota"}"#, false),
            ("<li>1", "", true),
            ("<li>1", "<p>Nothing here", true),
            ("<h1>Error codes</h1><input type=password><li>1", "<h1>Error codes</h1><input type=password>", true),
            ("<?xml version='1.0'?><List><Key/></List>", "<?xml version='1.0'?><Error><Code>X</Code></Error>", false),
        ] {
            let usual = of(&Document::new(Some(usual), None, &url), true);
            assert_eq!(
                mismatch(&Document::new(Some(page), None, &url), true, Some(&usual)).is_none(),
                is_end,
                "{page}"
            );
        }
    }
}
