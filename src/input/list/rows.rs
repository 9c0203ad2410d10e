//! Turns the entries of lists into jobs, whatever their format, and warns of values that look like mistakes.

use std::vec;

use anyhow::Result;
use memchr::memchr;
use regex::regex;
use serde_json::Value;

use super::entry::{ListEntry, VALUE_COLUMN};
use super::options::{DefaultScheme, Options};
use super::value::{UrlEvidence, same_name, strip_wrappers, url_evidence};
use crate::job::{Job, Meta, parse_url, scheme};
use crate::template::{self, Template, TemplateError};

const WARNINGS_OF_EACH_KIND: u8 = 5;

pub struct Row {
    pub job: Job,
    /// Why the row cannot be a job. Its URL is then one that `parse_url` rejects, so no replay fetches it.
    pub fault: Option<String>,
}

#[derive(Clone, Copy)]
enum Warning {
    EscapedAmpersand,
    SeveralUrls,
    TextAfterUrl,
}

/// The rows of a stream of entries. An entry whose URL is a list gives a row for each.
pub struct Rows<I> {
    entries: I,
    template: Option<Template>,
    /// The columns that the templates use.
    placeholders: Vec<String>,
    default_scheme: DefaultScheme,
    /// An entry whose URL is a list, and the URLs that are still to come.
    unfinished: Option<(ListEntry, vec::IntoIter<Value>)>,
    /// Columns that look like part of the request, and that no warning has named yet.
    unused_columns: Vec<&'static str>,
    warnings_given: [u8; 3],
    warn: Box<dyn Fn(&str) + Send>,
}

impl<I> Rows<I> {
    pub fn new(entries: I, options: &Options, warn: impl Fn(&str) + Send + 'static) -> Self {
        let placeholders: Vec<String> = options.placeholders().map(String::from).collect();
        let is_unused = |column: &&str| !placeholders.iter().any(|name| same_name(name, column));
        let keep_cursor = |template: Template| options.cursor_names.iter().fold(template, |it, name| it.keeping(name));
        Self {
            entries,
            template: options.url_template.clone().map(keep_cursor),
            unused_columns: ["method", "body"].into_iter().filter(is_unused).collect(),
            placeholders,
            default_scheme: options.default_scheme,
            unfinished: None,
            warnings_given: [0; 3],
            warn: Box::new(warn),
        }
    }

    fn row(&mut self, ListEntry { url, mut meta, fault, source }: ListEntry) -> Row {
        let (mut url, fault) = match (url, &self.template) {
            (Value::String(text), _) if fault.is_some() => (text, fault),
            (value, Some(template)) => {
                meta.extend((!value.is_null()).then(|| (VALUE_COLUMN.to_owned(), value)));
                render(template, &meta).map_or_else(|cause| (String::new(), Some(cause.to_string())), |url| (url, None))
            }
            (Value::String(url), None) if !url.is_empty() => (url, None),
            (Value::String(_) | Value::Null, None) => (String::new(), Some("the row's URL cell is empty".into())),
            (other, None) => (other.to_string(), Some("the row's URL is not a string".into())),
        };
        let fault = fault.or_else(|| self.missing_column(&meta)).or_else(|| self.check_url(&url, &source));
        self.check_columns(&meta, &source);
        if fault.is_some() && parse_url(&url).is_ok() {
            url.insert_str(0, "(unreadable) ");
        } else if self.default_scheme == DefaultScheme::Http && scheme(&url).is_none() && parse_url(&url).is_ok() {
            // The scheme goes into the job's URL, so that replays and workers need no flag.
            url.insert_str(0, if url.starts_with("//") { "http:" } else { "http://" });
        }
        Row { job: Job { url, meta, source, ..Job::default() }, fault }
    }

    fn missing_column(&self, meta: &Meta) -> Option<String> {
        let name = self.placeholders.iter().find(|name| template::column(meta, name).is_none())?;
        Some(TemplateError::Missing(name.clone()).to_string())
    }

    /// Warns of a URL that may be wrong, and returns the fault of one that surely is.
    fn check_url(&mut self, url: &str, source: &str) -> Option<String> {
        if memchr(b'&', url.as_bytes()).is_some() && ["&amp;", "&#38;", "&#038;"].iter().any(|it| url.contains(it)) {
            let text = "the URL holds &amp;, which is HTML for &. It is fetched as written; if it was copied from a \
                        page's source, replace &amp; with &";
            self.warn(Warning::EscapedAmpersand, source, text);
        }
        if !url.bytes().fold(false, |found, byte| found | matches!(byte, 0..=b' ' | b',' | b';' | b'|')) {
            return None;
        }
        let later_url = regex!(r"(?i)[\s,;|](https?://|www\.)");
        // A URL parser drops tabs and line ends and escapes spaces, so it would join such values into one wrong URL.
        let second_url = later_url.find(url).filter(|found| url[..found.start()].contains(['/', '.']));
        let is_spaced = second_url.is_some_and(|found| found.as_str().starts_with(char::is_whitespace));
        let fault = (is_spaced || url.contains(['\t', '\n'])).then_some("it holds more than one value");
        let has_host_after_bar = || url.split('|').skip(1).any(|part| url_evidence(part) >= UrlEvidence::Host);
        // A space is likely to be part of the URL if it is in a query, or if more of a path or a file's ending follows.
        let ends_in_words = || regex!(r"^[^?#]* [^/.?#]+$").is_match(url) && parse_url(url).is_ok();
        if second_url.is_some() || has_host_after_bar() {
            let outcome = if fault.is_some() { "so it is not fetched" } else { "but is fetched as one" };
            let text = format!("the row seems to hold several URLs, {outcome}; give each URL its own row");
            self.warn(Warning::SeveralUrls, source, &text);
        } else if url.ends_with([',', ';'])
            || [" - ", " – ", " — ", " | ", " ["].iter().any(|it| url.contains(it))
            || ends_in_words()
        {
            let text = "other text seems to follow the URL, and is fetched as part of it; remove it, or put a space \
                        and # before it";
            self.warn(Warning::TextAfterUrl, source, text);
        }
        fault.map(|fault| format!("{fault}: give each URL its own row"))
    }

    /// Other tools take the request's method and body from columns with these names.
    fn check_columns(&mut self, meta: &Meta, source: &str) {
        self.unused_columns.retain(|&column| {
            let Some(key) = meta.keys().find(|key| key.eq_ignore_ascii_case(column)) else { return true };
            let advice = match column {
                "method" => "set the method with -X".to_owned(),
                _ => format!("to send it, use {{{{{key}}}}} in --data or --json"),
            };
            (self.warn)(&format!("{source}: the column \"{key}\" is only copied to meta, and is not sent; {advice}"));
            false
        });
    }

    fn warn(&mut self, kind: Warning, source: &str, text: &str) {
        let given = &mut self.warnings_given[kind as usize];
        if *given < WARNINGS_OF_EACH_KIND {
            *given += 1;
            let last = if *given == WARNINGS_OF_EACH_KIND { ". Further such rows are not reported" } else { "" };
            (self.warn)(&format!("{source}: {text}{last}"));
        }
    }
}

impl<I: Iterator<Item = Result<ListEntry>>> Iterator for Rows<I> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        loop {
            if let Some((entry, urls)) = &mut self.unfinished {
                if let Some(url) = urls.next() {
                    let url = url.as_str().map(|text| strip_wrappers(text).into()).unwrap_or(url);
                    let entry = ListEntry { url, meta: entry.meta.clone(), fault: None, source: entry.source.clone() };
                    return Some(Ok(self.row(entry)));
                }
                self.unfinished = None;
            }
            match self.entries.next()? {
                Ok(ListEntry { url: Value::Array(urls), meta, source, .. }) => {
                    self.unfinished = Some((ListEntry { meta, source, ..ListEntry::default() }, urls.into_iter()));
                }
                other => return Some(other.map(|entry| self.row(entry))),
            }
        }
    }
}

fn render(template: &Template, row: &Meta) -> Result<String, TemplateError> {
    // Null is how a cursor has no value yet. In a row it is an empty cell, which may not stand for a path segment.
    static EMPTY: Value = Value::String(String::new());
    template.render(|name| template::column(row, name).map(|value| if value.is_null() { &EMPTY } else { value }))
}
