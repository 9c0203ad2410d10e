//! The part of a request that changes from page to page: a `{{placeholder}}`, or else a query parameter.

use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::job::{Job, parse_url};
use crate::template::Template;

pub struct Parameter {
    pub name: String,
    /// The placeholder's value for a first page.
    pub first: Value,
}

impl Parameter {
    /// The placeholder's value for `job`.
    pub fn value<'a>(&'a self, job: &'a Job) -> &'a Value {
        job.lineage.as_ref().and_then(|lineage| lineage.cursor.as_ref()).unwrap_or(&self.first)
    }

    /// The URL of a first page whose own URL has the placeholder.
    pub fn first_url(&self, job: &Job) -> Option<Url> {
        render_url(&self.url_template(job).filter(|_| job.is_start())?, &self.first)
    }

    /// The URL of `job` without this parameter's value, and without its scheme.
    pub fn series_of(&self, job: &Job) -> String {
        self.url_with(job, &Value::Null, false).map(|url| url[url::Position::BeforeHost..].into()).unwrap_or_default()
    }

    /// The URL of `job` for another value. `is_in_body` says that the request's body has the placeholder.
    pub fn url_with(&self, job: &Job, value: &Value, is_in_body: bool) -> Option<Url> {
        match self.url_template(job) {
            Some(template) => render_url(&template, value),
            None if is_in_body => parse_url(&job.url).ok(),
            None => Some(with_parameter(parse_url(&job.url).ok()?, &self.name, value)),
        }
    }

    /// The start URL of `job` as a template, if it has the placeholder and the job repeats its request.
    pub fn url_template(&self, job: &Job) -> Option<Template> {
        let start = match &job.lineage {
            Some(lineage) => lineage.repeats_start_request.then_some(lineage.step_start())?,
            None => &job.url,
        };
        let template = start.contains("{{").then(|| Template::url(start).ok())??;
        let has_name = template.names().any(|name| name == self.name);
        has_name.then_some(template)
    }
}

fn render_url(template: &Template, value: &Value) -> Option<Url> {
    parse_url(&template.render(|_| Some(value)).ok()?).ok()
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
