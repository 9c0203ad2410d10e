//! Finding the page after this one.

use anyhow::{Context, Result, anyhow, ensure};
use http::HeaderMap;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::link_header;
use crate::job::{Job, parse_url};
use crate::page::{Document, Extractor, JsonQuery, LinkQuery, TooComplex};
use crate::template::Template;

/// One kind of pagination. A new kind is a variant here, and its flag.
#[derive(Clone)]
pub enum Pagination {
    /// `--next`: a link in the page.
    Link(LinkQuery),
    /// `--next-json`: a URL in the JSON.
    JsonUrl(JsonQuery),
    /// `--next-link`: the `Link` header.
    LinkHeader,
    /// `--cursor`: a value in the JSON goes into the next request.
    Cursor { name: String, path: JsonQuery },
    /// `--page-param`: a number in the request rises.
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
    pub(super) fn json_value(&self, path: &JsonQuery) -> Result<Value, TooComplex> {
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
    /// Parses `NAME=PATH`.
    pub fn cursor(text: &str) -> Result<Self> {
        let (name, path) = text.split_once('=').context("write NAME=PATH, such as after=$..endCursor")?;
        ensure!(!name.trim().is_empty() && !name.starts_with('$'), "put a name first, as in after=$..endCursor");
        Ok(Self::Cursor { name: name.trim().into(), path: JsonQuery::parse(path.trim())? })
    }

    /// Parses `NAME` or `NAME+STEP`.
    pub fn counter(text: &str) -> Result<Self> {
        let advice = || anyhow!("write a parameter's name, such as page, or a name and a step, such as offset+20");
        let (name, first, step) = match text.rsplit_once('+') {
            Some((name, step)) => (name, 0, step.trim().parse().ok().filter(|&step| step > 0).ok_or_else(advice)?),
            None => (text, 1, 1),
        };
        ensure!(!name.trim().is_empty() && !name.contains(['=', '&']), advice());
        Ok(Self::Counter { name: name.trim().into(), first: first.into(), step })
    }

    /// The name of the placeholder or query parameter that changes from page to page, and its value for `job`.
    pub fn placeholder<'a>(&'a self, job: &'a Job) -> Option<(&'a str, &'a Value)> {
        let (name, first) = self.first_placeholder()?;
        Some((name, job.lineage.as_ref().and_then(|lineage| lineage.cursor.as_ref()).unwrap_or(first)))
    }

    /// The same, for a first page.
    pub fn first_placeholder(&self) -> Option<(&str, &Value)> {
        match self {
            Self::Cursor { name, .. } => Some((name, &Value::Null)),
            Self::Counter { name, first, .. } => Some((name, first)),
            Self::Link(_) | Self::JsonUrl(_) | Self::LinkHeader => None,
        }
    }

    /// Reads what the response says about its next page: a URL or a cursor. Null means that there is none.
    pub fn read(&self, page: &ParsedPage<'_>) -> Result<Value, TooComplex> {
        Ok(match self {
            Self::Link(query) => page.document.first_link(query)?.map(String::from).into(),
            Self::JsonUrl(path) | Self::Cursor { path, .. } => page.json_value(path)?,
            Self::LinkHeader => {
                let mut values =
                    page.headers.get_all("link").iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok());
                values.find_map(link_header::next_link).into()
            }
            Self::Counter { .. } => true.into(),
        })
    }

    /// The request after that of `job`, given what [`Self::read`] found in the page at `page_url`.
    /// `is_in_body` says whether the request's body has the placeholder.
    pub fn next(&self, found: &Value, job: &Job, page_url: &Url, is_in_body: bool) -> Option<NextRequest> {
        if found.is_null() || found == "" || found == false {
            return None;
        }
        let Some((name, current)) = self.placeholder(job) else {
            let url = page_url.join(found.as_str()?).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
            return Some(NextRequest { url, is_same_request: false, cursor: None });
        };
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
        let Some((name, _)) = self.first_placeholder() else { return job.url.clone() };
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

    fn next_url(pagination: &Pagination, url: &str, found: Value) -> Option<String> {
        let job = Job { url: url.into(), ..Job::default() };
        pagination.next(&found, &job, &"http://a.test/x/".parse().unwrap(), false).map(|next| next.url.into())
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
            assert_eq!(next_url(&Pagination::counter(flag).unwrap(), url, json!(true)).unwrap(), expected);
        }
        assert!(["", "+2", "page+0", "page+x", "page=1"].iter().all(|flag| Pagination::counter(flag).is_err()));
    }

    #[test]
    fn a_cursor_is_escaped_and_a_blank_one_ends_the_series() {
        let cursor = Pagination::cursor("after=$.end").unwrap();
        let next = |found| next_url(&cursor, "http://a.test/?after=old&n=5", found);
        assert_eq!(next(json!("a+b&c=")).unwrap(), "http://a.test/?after=a%2Bb%26c%3D&n=5");
        assert_eq!(next(json!(0)).unwrap(), "http://a.test/?after=0&n=5");
        assert_eq!([json!(null), json!(""), json!(false)].map(next), [None, None, None]);
    }

    #[test]
    fn a_next_url_is_relative_to_its_page_and_must_be_http() {
        let next = |found| next_url(&Pagination::LinkHeader, "http://b.test/", found);
        assert_eq!(next(json!("?page=2")).unwrap(), "http://a.test/x/?page=2");
        assert_eq!([json!("file:///etc/passwd"), json!(2)].map(next), [None, None]);
    }
}
