//! Guesses why a page lacks a required field, for the error message.

use regex::regex;

use super::document::Document;
use super::selector::{Scope, Selector};

/// A page with less visible text than this has no content of its own.
const EMPTY_PAGE_CHARS: usize = 200;
/// A page with more visible text than this is a real page, even if it has a login form or asks for JavaScript.
const SHORT_PAGE_CHARS: usize = 1500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageHint {
    Login,
    NeedsJavaScript,
}

impl PageHint {
    pub fn of(document: &Document) -> Option<Self> {
        let values = |css: &str| -> Vec<String> {
            let selector = Selector::parse(css).expect("a valid selector");
            let values = Scope::page(document, None).values(&selector, 20).unwrap_or_default();
            values.iter().filter_map(|value| value.as_str().map(String::from)).collect()
        };
        let text = values("body").pop()?;
        let length = text.chars().count();
        if length > SHORT_PAGE_CHARS {
            return None;
        } else if !values("input[type=password]@type").is_empty() {
            return Some(Self::Login);
        }
        let has_scripts = !values("script:not([type*=json])").is_empty();
        let has_empty_mount_point = !values(":is(#root, #app, #__next, #__nuxt, app-root):empty").is_empty();
        let request =
            regex!("(?i)(enable|requires?|turn on|need|without).{0,20}javascript|javascript.{0,20}(required|abled)");
        let asks = values("noscript").iter().chain([&text]).any(|text| request.is_match(text));
        let is_placeholder = text.is_empty() || text.to_lowercase().starts_with("loading");
        let is_empty = length < EMPTY_PAGE_CHARS && (asks || is_placeholder);
        (has_scripts && (has_empty_mount_point || is_empty)).then_some(Self::NeedsJavaScript)
    }

    /// The words that are added to a dead letter's error.
    pub fn message(self) -> &'static str {
        match self {
            Self::Login => "the page looks like a login page",
            Self::NeedsJavaScript => "the page seems to need JavaScript, which --render runs",
        }
    }

    /// The hint that a dead letter's error contains. Only the words before a comma are the same in every release.
    pub fn in_error(error: &str) -> Option<Self> {
        [Self::Login, Self::NeedsJavaScript]
            .into_iter()
            .find(|hint| hint.message().split(',').next().is_some_and(|start| error.contains(start)))
    }
}
