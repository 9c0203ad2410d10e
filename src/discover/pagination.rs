//! Finding the page after this one.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::Skipped;
use crate::job::{Job, parse_url};
use crate::page::{Document, Extractor, JsonQuery, TooComplex, http_url};
use crate::template::Template;

/// Reads a value from a response. Null means that the response has none.
type Reader = Arc<dyn Fn(&ParsedPage<'_>) -> Result<Value, TooComplex> + Send + Sync>;

/// How the next request is made. `cli/flags/pagination.rs` pairs each flag with one of these and its reader.
#[derive(Clone)]
pub enum Pagination {
    /// The response names the next URL.
    Url(Reader),
    /// A value from the response goes into the parameter `name` of the same request.
    Cursor { name: String, read: Reader },
    /// The number in the parameter `name` of the same request rises.
    Counter { name: String, first: Value, step: i64 },
}

/// A response in which to look for the next page.
pub struct ParsedPage<'a> {
    pub document: &'a Document<'a>,
    pub headers: &'a HeaderMap,
    /// It knows where the page's JSON is, if `--json-from` is given.
    pub extractor: &'a Extractor,
}

impl ParsedPage<'_> {
    pub fn json_value(&self, path: &JsonQuery) -> Result<Value, TooComplex> {
        self.extractor.json_value(self.document, path)
    }
}

/// The request for the next page.
pub struct NextRequest {
    pub url: Url,
    /// It has the same method and body template as this page's request.
    pub is_same_request: bool,
    /// The value for the placeholder in the URL or the body.
    pub cursor: Option<Value>,
}

impl Pagination {
    pub fn url(read: impl Fn(&ParsedPage<'_>) -> Result<Value, TooComplex> + Send + Sync + 'static) -> Self {
        Self::Url(Arc::new(read))
    }

    pub fn cursor(
        name: &str,
        read: impl Fn(&ParsedPage<'_>) -> Result<Value, TooComplex> + Send + Sync + 'static,
    ) -> Self {
        Self::Cursor { name: name.into(), read: Arc::new(read) }
    }

    pub fn counter(name: &str, first: i64, step: i64) -> Self {
        Self::Counter { name: name.into(), first: first.into(), step }
    }

    /// The name of the placeholder or query parameter that changes from page to page.
    pub fn parameter(&self) -> Option<&str> {
        self.first_placeholder().map(|(name, _)| name)
    }

    /// The parameter's name, and its value for `job`.
    pub fn placeholder<'a>(&'a self, job: &'a Job) -> Option<(&'a str, &'a Value)> {
        let (name, first) = self.first_placeholder()?;
        Some((name, job.lineage.as_ref().and_then(|lineage| lineage.cursor.as_ref()).unwrap_or(first)))
    }

    /// The parameter's name, and its value for a first page.
    fn first_placeholder(&self) -> Option<(&str, &Value)> {
        match self {
            Self::Cursor { name, .. } => Some((name, &Value::Null)),
            Self::Counter { name, first, .. } => Some((name, first)),
            Self::Url(_) => None,
        }
    }

    /// Reads what the response says about its next page: a URL or a cursor. Null means that there is none.
    pub fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        match self {
            Self::Url(read) | Self::Cursor { read, .. } => {
                read(page).map(|value| if value == "" || value == false { Value::Null } else { value })
            }
            Self::Counter { .. } => Ok(true.into()),
        }
    }

    /// The request after that of `job`, or why there is none. `found` is what `Discovery::read_next` found in the
    /// page at `page_url`, and `is_in_body` says whether the request's body has the placeholder.
    pub fn next(&self, found: &Value, job: &Job, page_url: &Url, is_in_body: bool) -> Result<NextRequest, Skipped> {
        let next = match (found, self) {
            (Value::Null, _) => return Err(Skipped::NoNextPage),
            (Value::Bool(false), _) => return Err(Skipped::WhileFalse),
            (_, Self::Url(_)) => {
                let url = found.as_str().and_then(|link| http_url(page_url, link));
                url.map(|url| NextRequest { url, is_same_request: false, cursor: None })
            }
            _ => self.repeat_request(found, job, is_in_body),
        };
        next.ok_or(Skipped::NextIsNoUrl)
    }

    /// The request of `job` with the parameter's next value.
    fn repeat_request(&self, found: &Value, job: &Job, is_in_body: bool) -> Option<NextRequest> {
        let (name, current) = self.placeholder(job)?;
        let (template, own_url) = (url_template(job, name), parse_url(&job.url).ok());
        let has_placeholder = template.is_some() || is_in_body;
        let value = match self {
            Self::Counter { step, .. } => {
                let in_query = own_url.as_ref().filter(|_| !has_placeholder).and_then(|url| number_in_query(url, name));
                in_query.or(current.as_i64())?.checked_add(*step)?.into()
            }
            _ => found.clone(),
        };
        let url = match template {
            Some(template) => render_url(&template, &value)?,
            None if is_in_body => own_url?,
            None => with_parameter(own_url?, name, &value),
        };
        Some(NextRequest { url, is_same_request: true, cursor: has_placeholder.then_some(value) })
    }

    /// The URL of a first page whose own URL has the placeholder.
    pub fn first_url(&self, job: &Job) -> Option<Url> {
        let (name, first) = self.first_placeholder().filter(|_| job.lineage.is_none())?;
        render_url(&url_template(job, name)?, first)
    }

    /// A name that all pages of one series share: the URL of `job` without the part that changes.
    pub fn series_of(&self, job: &Job) -> String {
        let Some(name) = self.parameter() else { return job.url.clone() };
        let url = match url_template(job, name) {
            Some(template) => render_url(&template, &Value::Null),
            None => parse_url(&job.url).ok().map(|url| with_parameter(url, name, &Value::Null)),
        };
        url.map(|url| url[url::Position::BeforeHost..].into()).unwrap_or_default()
    }
}

/// The start URL of `job` as a template, if it has the placeholder `name` and the job repeats its request.
fn url_template(job: &Job, name: &str) -> Option<Template> {
    let start = match &job.lineage {
        Some(lineage) => lineage.repeats_start_request.then_some(&lineage.start)?,
        None => &job.url,
    };
    let template = start.contains("{{").then(|| Template::url(start).ok())??;
    let has_name = template.names().any(|other| other == name);
    has_name.then_some(template)
}

fn render_url(template: &Template, value: &Value) -> Option<Url> {
    parse_url(&template.render(|_| Some(value)).ok()?).ok()
}

fn number_in_query(url: &Url, name: &str) -> Option<i64> {
    url.query_pairs().find(|(key, _)| key == name)?.1.parse().ok()
}

/// `url` with the query parameter `name` set to `value`. The other parameters keep their exact spelling.
fn with_parameter(mut url: Url, name: &str, value: &Value) -> Url {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    let new_pair = form_urlencoded::Serializer::new(String::new()).append_pair(name, &text).finish();
    let mut pairs: Vec<&str> = url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()).collect();
    match pairs.iter_mut().find(|pair| form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key == name)) {
        Some(pair) => *pair = &new_pair,
        None => pairs.push(&new_pair),
    }
    let query = pairs.join("&");
    url.set_query(Some(&query));
    url
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn next_url(pagination: &Pagination, url: &str, found: Value) -> Result<String, Skipped> {
        let job = Job { url: url.into(), ..Job::default() };
        pagination.next(&found, &job, &"http://a.test/x/".parse().unwrap(), false).map(|next| next.url.into())
    }

    #[test]
    fn a_counter_starts_at_the_urls_value_or_else_at_its_default() {
        for ((name, first, step), url, expected) in [
            (("page", 1, 1), "http://a.test/", "http://a.test/?page=2"),
            (("page", 1, 1), "http://a.test/?page=0&q=a%20b,c", "http://a.test/?page=1&q=a%20b,c"),
            (("offset", 0, 20), "http://a.test/?q", "http://a.test/?q&offset=20"),
            (("page[n]", 0, 5), "http://a.test/?page[n]=10", "http://a.test/?page%5Bn%5D=15"),
            (("n", 1, 1), "http://a.test/page/{{n}}/", "http://a.test/page/2/"),
        ] {
            assert_eq!(next_url(&Pagination::counter(name, first, step), url, json!(true)).unwrap(), expected);
        }
    }

    #[test]
    fn a_cursor_is_escaped() {
        let cursor = Pagination::cursor("after", |_| Ok(Value::Null));
        let next = |found| next_url(&cursor, "http://a.test/?after=old&n=5", found);
        assert_eq!(next(json!("a+b&c=")).unwrap(), "http://a.test/?after=a%2Bb%26c%3D&n=5");
        assert_eq!(next(json!(0)).unwrap(), "http://a.test/?after=0&n=5");
    }

    #[test]
    fn a_next_url_is_relative_to_its_page_and_must_be_http() {
        let next = |found| next_url(&Pagination::url(|_| Ok(Value::Null)), "http://b.test/", found);
        assert_eq!(next(json!("?page=2")).unwrap(), "http://a.test/x/?page=2");
        for found in [json!("file:///etc/passwd"), json!(2)] {
            assert_eq!(next(found), Err(Skipped::NextIsNoUrl));
        }
    }
}
