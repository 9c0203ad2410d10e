//! Finding the page after this one. A new kind of pagination is a file that implements [`Style`], and the line in
//! `cli/flags/pagination.rs` that gives it a flag.

mod counter;
mod cursor;
mod link;
mod link_header;
mod parameter;
mod style;

use std::sync::Arc;

use serde_json::Value;
use url::Url;

pub use self::counter::Counter;
pub use self::cursor::Cursor;
pub use self::link::{JsonLink, Link};
pub use self::link_header::LinkHeader;
pub use self::style::{CurrentPage, NextRequest, ParsedPage, Style};
use super::skipped::Skipped;
use crate::job::Job;
use crate::page::{JsonQuery, TooComplex, is_blank};

#[derive(Clone)]
pub struct Pagination {
    style: Arc<dyn Style>,
    /// `--while`: pagination goes on only while this is true.
    pub condition: Option<JsonQuery>,
}

impl Pagination {
    pub fn new(style: impl Style + 'static) -> Self {
        Self { style: Arc::new(style), condition: None }
    }

    pub fn counts_pages(&self) -> bool {
        self.style.counts_pages()
    }

    pub fn reads_headers(&self) -> bool {
        self.style.reads_headers()
    }

    /// The name of the placeholder or query parameter that changes from page to page.
    pub fn parameter(&self) -> Option<&str> {
        Some(&self.style.parameter()?.name)
    }

    /// The parameter's name, and its value for `job`.
    pub fn placeholder<'a>(&'a self, job: &'a Job) -> Option<(&'a str, &'a Value)> {
        self.style.parameter().map(|parameter| (parameter.name.as_str(), parameter.value(job)))
    }

    /// The URL of a first page whose own URL has the placeholder.
    pub fn first_url(&self, job: &Job) -> Option<Url> {
        self.style.parameter()?.first_url(job)
    }

    /// A name that all pages of one series share: the URL of `job` without the part that changes.
    pub fn series_of(&self, job: &Job) -> String {
        self.style.parameter().map_or_else(|| job.url.clone(), |parameter| parameter.series_of(job))
    }

    /// Reads what a page says about the next page. Null means that it names none, and false that `--while` is false.
    pub fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        let is_false = |value: Value| is_blank(&value) || value == false || value == 0 || value == "false";
        if self.condition.as_ref().map(|path| page.json_value(path)).transpose()?.is_some_and(is_false) {
            return Ok(false.into());
        }
        self.style.read(page).map(|value| if value == "" || value == false { Value::Null } else { value })
    }

    /// The request after that of `page`, or why there is none. `found` is what [`Self::read`] gave.
    pub fn next(&self, found: &Value, page: &CurrentPage<'_>) -> Result<NextRequest, Skipped> {
        match found {
            Value::Null => Err(Skipped::NoNextPage),
            Value::Bool(false) => Err(Skipped::WhileFalse),
            found => self.style.next(found, page).ok_or(Skipped::NextIsNoUrl),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn next_url(style: impl Style + 'static, url: &str, found: Value) -> Result<String, Skipped> {
        let job = Job { url: url.into(), ..Job::default() };
        let page = CurrentPage { job: &job, url: &"http://a.test/x/".parse().unwrap(), has_placeholder_in_body: false };
        Pagination::new(style).next(&found, &page).map(|next| next.url.into())
    }

    #[test]
    fn a_counter_starts_at_the_urls_value_or_else_at_its_default() {
        for (flag, url, expected) in [
            ("page", "http://a.test/", "http://a.test/?page=2"),
            ("page", "http://a.test/?page=0&q=a%20b,c", "http://a.test/?page=1&q=a%20b,c"),
            ("offset+20", "http://a.test/?q", "http://a.test/?q&offset=20"),
            ("page[n]+5", "http://a.test/?page[n]=10", "http://a.test/?page%5Bn%5D=15"),
            ("n", "http://a.test/page/{{n}}/", "http://a.test/page/2/"),
        ] {
            assert_eq!(next_url(Counter::parse(flag).unwrap(), url, json!(true)).unwrap(), expected);
        }
    }

    #[test]
    fn a_cursor_is_escaped() {
        let next = |found| next_url(Cursor::parse("after=$.end").unwrap(), "http://a.test/?after=old&n=5", found);
        assert_eq!(next(json!("a+b&c=")).unwrap(), "http://a.test/?after=a%2Bb%26c%3D&n=5");
        assert_eq!(next(json!(0)).unwrap(), "http://a.test/?after=0&n=5");
    }

    #[test]
    fn a_next_url_is_relative_to_its_page_and_must_be_http() {
        let next = |found| next_url(LinkHeader, "http://b.test/", found);
        assert_eq!(next(json!("?page=2")).unwrap(), "http://a.test/x/?page=2");
        for found in [json!("file:///etc/passwd"), json!(2)] {
            assert_eq!(next(found), Err(Skipped::NextIsNoUrl));
        }
    }
}
