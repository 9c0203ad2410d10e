//! Finding the page after this one. A new kind of pagination is a file that implements [`Style`], and the line in
//! `cli/flags/pagination.rs` that gives it a flag.

mod counter;
mod counts;
mod cursor;
mod link;
mod link_header;
mod members;
mod next_request;
pub mod outline;
mod parameter;
pub mod position;
mod style;

use std::sync::Arc;

use serde_json::Value;

pub use self::counter::{Counter, as_number};
pub use self::counts::Counts;
pub use self::cursor::Cursors;
use self::cursor::is_absent;
pub use self::link::Link;
pub use self::link_header::LinkHeader;
pub use self::parameter::Series;
pub use self::style::{CurrentPage, NextRequest, NoRequest, ParsedPage, Style};
use super::request::RequestTemplate;
use crate::job::Job;
use crate::page::{Finds, Selector, TooComplex};

#[derive(Clone)]
pub struct Pagination {
    style: Arc<dyn Style>,
    /// `--while`: pagination goes on only while this is true.
    pub condition: Option<Selector>,
    /// `--total`: the site's count of its items.
    pub total: Option<Selector>,
}

impl Pagination {
    pub fn new(style: impl Style + 'static) -> Self {
        Self { style: Arc::new(style), condition: None, total: None }
    }

    pub fn counts_pages(&self) -> bool {
        self.style.step().is_some()
    }

    /// Whether its counter is the number of a page, not an offset.
    pub fn numbers_pages(&self) -> bool {
        self.style.step() == Some(1)
    }

    pub fn reads_headers(&self) -> bool {
        self.style.reads_headers()
    }

    /// Whether each page is the first one's request with other values. Otherwise the pages are links.
    pub fn repeats_request(&self) -> bool {
        !self.style.parameters().is_empty()
    }

    /// The names of the placeholders or parameters that change from page to page.
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.style.parameters().iter().map(|parameter| parameter.name.as_str())
    }

    pub fn series<'a>(&'a self, request: &'a RequestTemplate, job: &'a Job) -> Series<'a> {
        Series { parameters: self.style.parameters(), request, job }
    }

    /// Reads what a page says about the next page. Null means that it names none, and false that `--while` is false.
    /// True is a page that names none, although its JSON says that there is more.
    pub fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        let mut says_more = false;
        if let Some(condition) = &self.condition {
            let value = page.value(condition)?;
            if !holds(condition, &value) {
                return Ok(false.into());
            }
            says_more = value == true && !condition.reads_markup();
        }
        self.style.read(page).map(|value| if is_absent(&value) { says_more.then_some(true).into() } else { value })
    }

    pub fn counts(&self, page: &ParsedPage<'_>) -> Result<Counts, TooComplex> {
        let total = self.total.as_ref().map(|selector| page.value(selector)).transpose()?;
        Ok(Counts::new(&total.unwrap_or_default(), page.headers))
    }

    /// The request after that of `page`. `found` is what [`Self::read`] gave.
    pub fn next(&self, found: &Value, page: &CurrentPage<'_>) -> Result<NextRequest, NoRequest> {
        if is_absent(found) { Err(NoRequest::End) } else { self.style.next(found, page) }
    }
}

/// An element without text, such as a button with an icon, counts as true by being there.
fn holds(condition: &Selector, value: &Value) -> bool {
    let is_false = value.as_str().is_some_and(|text| text == "0" || text.eq_ignore_ascii_case("false"));
    let is_bare_element = *value == "" && condition.finds() == Finds::Elements;
    is_bare_element || !(is_absent(value) || *value == 0 || is_false)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::job::Chain;

    fn next_url(style: impl Style + 'static, url: &str, found: Value) -> Result<String, NoRequest> {
        let job = Job { url: url.into(), ..Job::default() };
        let pagination = Pagination::new(style);
        let request = RequestTemplate::default();
        let page = CurrentPage {
            series: pagination.series(&request, &job),
            url: &"http://a.test/x/".parse().unwrap(),
            chain: &Chain::default(),
            items: 20,
            has_new_items: true,
            counts_items: false,
        };
        pagination.next(&found, &page).map(|next| next.url.into())
    }

    #[test]
    fn a_counter_starts_at_the_urls_value_or_else_at_its_default() {
        for (flag, url, expected) in [
            ("page", "http://a.test/", "http://a.test/?page=1"),
            ("page", "http://a.test/?page=0&q=a%20b,c", "http://a.test/?page=1&q=a%20b,c"),
            ("page=4", "http://a.test/?page=0", "http://a.test/?page=5"),
            ("offset+20", "http://a.test/?q", "http://a.test/?q&offset=20"),
            ("page[n]+5", "http://a.test/?page[n]=10", "http://a.test/?page%5Bn%5D=15"),
            ("n", "http://a.test/page/{{n}}/", "http://a.test/page/2/"),
            ("n=0", "http://a.test/page/{{n}}/", "http://a.test/page/1/"),
        ] {
            assert_eq!(next_url(Counter::parse(flag).unwrap(), url, json!(true)).unwrap(), expected);
        }
    }

    #[test]
    fn cursors_are_escaped_and_one_without_a_value_is_left_out() {
        let next = |names: &[&str], found| {
            let mut cursors = Cursors::default();
            names.iter().for_each(|name| cursors.add(&format!("{name}=$.end")).unwrap());
            next_url(cursors, "http://a.test/?after=old&n=5", found).unwrap()
        };
        assert_eq!(next(&["after"], json!("a+b&c=")), "http://a.test/?after=a%2Bb%26c%3D&n=5");
        assert_eq!(next(&["after"], json!(0)), "http://a.test/?after=0&n=5");
        assert_eq!(next(&["after", "b", "c"], json!([null, "x", 1])), "http://a.test/?n=5&b=x&c=1");
    }

    #[test]
    fn a_next_url_is_relative_to_its_page_and_must_be_http() {
        let next = |found| next_url(LinkHeader, "http://b.test/", found);
        for found in [json!("?page=2"), json!({"href": "?page=2", "meta": {}})] {
            assert_eq!(next(found).unwrap(), "http://a.test/x/?page=2");
        }
        for found in [json!("file:///etc/passwd"), json!(2), json!(true), json!({"page": 2})] {
            assert_eq!(next(found.clone()), Err(NoRequest::Unusable(found)));
        }
        assert_eq!(next(json!({"href": null})), Err(NoRequest::End));
    }
}
