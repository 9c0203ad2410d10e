//! The parts of a request that change from page to page. Each is a `{{placeholder}}`, a member of the body, or a query
//! parameter.

use serde_json::Value;
use url::{Position, Url};

use super::members::{self, set_pair};
use super::next_request::NextRequest;
use crate::job::{Job, Payload, parse_url};
use crate::recipe::request::RequestTemplate;
use crate::template::{Template, TemplateError};

pub struct Parameter {
    pub name: String,
    /// A placeholder's value for a first page. It is null for a cursor.
    pub first: Value,
    /// The user chose `first`, so a first page sends it wherever the parameter is.
    pub is_first_sent: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    InUrl,
    InBody,
    Member,
    Query,
}

/// One job of a series of requests that differ only in these parameters.
#[derive(Clone, Copy)]
pub struct Series<'a> {
    pub parameters: &'a [Parameter],
    pub request: &'a RequestTemplate,
    pub job: &'a Job,
}

impl<'a> Series<'a> {
    /// The job's value for the parameter at `index`. A job stores one value as it is, and several as an array.
    fn stored(&self, index: usize) -> Option<&'a Value> {
        let cursor = self.job.lineage.as_ref()?.cursor.as_ref()?;
        if self.parameters.len() == 1 { Some(cursor) } else { cursor.get(index) }
    }

    fn value(&self, index: usize) -> &'a Value {
        self.stored(index).unwrap_or(&self.parameters[index].first)
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.parameters.iter().position(|parameter| parameter.name == name)
    }

    /// The job's method and body, with only its placeholders filled in.
    fn template_payload(&self) -> Result<Payload, TemplateError> {
        self.request.render(self.job, |name| self.index_of(name).map(|index| self.value(index)))
    }

    pub fn payload(&self) -> Result<Payload, TemplateError> {
        let mut payload = self.template_payload()?;
        let Some(body) = &mut payload.body else { return Ok(payload) };
        for (index, parameter) in self.parameters.iter().enumerate() {
            let value = self.stored(index).or(parameter.is_first_sent.then_some(&parameter.first));
            if let Some(value) = value.filter(|_| self.place(parameter) == Place::Member) {
                members::set(body, &parameter.name, value);
            }
        }
        Ok(payload)
    }

    fn place(&self, parameter: &Parameter) -> Place {
        let name = parameter.name.as_str();
        // A cursor joins a JSON body that lacks it. A number stays in the query, unless the body has one.
        let takes_it =
            |body| members::get(&body, name).is_some() || (parameter.first.is_null() && members::is_object(&body));
        if RequestTemplate::applies_to(self.job) && self.request.names().any(|other| other == name) {
            Place::InBody
        } else if self.url_template().is_some_and(|template| template.names().any(|other| other == name)) {
            Place::InUrl
        } else if self.in_query(name).is_none() && self.template_payload().is_ok_and(|it| it.body.is_some_and(takes_it))
        {
            Place::Member
        } else {
            Place::Query
        }
    }

    fn in_query(&self, name: &str) -> Option<Value> {
        members::get_pair(parse_url(&self.job.url).ok()?.query()?, name)
    }

    /// The value that the job sends for its first parameter, or `None` if its request has none.
    pub fn current(&self) -> Option<Value> {
        let parameter = self.parameters.first()?;
        match self.place(parameter) {
            Place::InUrl | Place::InBody => Some(self.value(0).clone()),
            Place::Member => members::get(&self.payload().ok()?.body?, &parameter.name),
            Place::Query if parameter.is_first_sent && self.job.is_start() => Some(parameter.first.clone()),
            Place::Query => self.in_query(&parameter.name),
        }
    }

    /// Whether the counter is a placeholder that starts at 1 only because the user gave no start.
    pub fn has_assumed_start(&self) -> bool {
        self.parameters.first().is_some_and(|it| {
            it.first == 1 && !it.is_first_sent && matches!(self.place(it), Place::InUrl | Place::InBody)
        })
    }

    /// The URL of a listed job, if its first values change it.
    pub fn first_url(&self) -> Option<Url> {
        let is_sent = self.parameters.iter().any(|parameter| parameter.is_first_sent);
        let has_changed = self.job.is_start() && (is_sent || self.url_template().is_some());
        let values: Vec<Value> = self.parameters.iter().map(|parameter| parameter.first.clone()).collect();
        has_changed.then(|| self.url_with(&values, |parameter| parameter.is_first_sent))?
    }

    /// A name that all pages of the series share: the URL without the parameters' values, and without its scheme.
    pub fn name(&self) -> String {
        let url = self.url_with(&vec![Value::Null; self.parameters.len()], |_| false);
        let Some(mut url) = url else { return String::new() };
        for parameter in self.parameters.iter().filter(|_| self.url_template().is_none()) {
            url.set_query(Some(&set_pair(url.query().unwrap_or_default(), &parameter.name, &"null".into())));
        }
        url[Position::BeforeHost..].into()
    }

    /// The job's request with these values for the parameters. A null value is left out of a query.
    pub fn repeat_with(&self, mut values: Vec<Value>) -> Option<NextRequest> {
        let places: Vec<Place> = self.parameters.iter().map(|parameter| self.place(parameter)).collect();
        let url = self.url_with(&values, |_| true)?;
        let cursor = if values.len() == 1 { values.remove(0) } else { values.into() };
        Some(NextRequest {
            is_same_request: true,
            cursor: places.iter().any(|&place| place != Place::Query).then_some(cursor),
            is_in_body: places.iter().any(|place| matches!(place, Place::InBody | Place::Member)),
            ..NextRequest::link(url)
        })
    }

    /// The job's URL with `values` in its placeholders, and in those of its query parameters that `is_set` selects.
    fn url_with(&self, values: &[Value], is_set: impl Fn(&Parameter) -> bool) -> Option<Url> {
        let mut url = match self.url_template() {
            Some(template) => parse_url(&template.render(|name| values.get(self.index_of(name)?)).ok()?).ok()?,
            None => parse_url(&self.job.url).ok()?,
        };
        for (parameter, value) in self.parameters.iter().zip(values) {
            if is_set(parameter) && self.place(parameter) == Place::Query {
                let query = set_pair(url.query().unwrap_or_default(), &parameter.name, value);
                url.set_query((!query.is_empty()).then_some(&query));
            }
        }
        Some(url)
    }

    /// The job's start URL as a template, if it has one of the placeholders and the job repeats its request.
    fn url_template(&self) -> Option<Template> {
        let start = match &self.job.lineage {
            Some(lineage) => lineage.repeats_start_request.then_some(lineage.step_start())?,
            None => &self.job.url,
        };
        let template = start.contains("{{").then(|| Template::url(start).ok())??;
        let has_name = template.names().any(|name| self.index_of(name).is_some());
        has_name.then_some(template)
    }
}
