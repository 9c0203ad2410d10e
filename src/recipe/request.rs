//! The method and body that a list's rows are requested with: `-X`, `--data` and `--json`.

use http::Method;
use serde_json::Value;

use crate::job::{Job, Payload};
use crate::template::{self, Template, TemplateError};

#[derive(Clone, Default)]
pub struct RequestTemplate {
    pub method: Method,
    /// The body's Content-Type and template. A job stores only the values, so an `@FILE` is copied nowhere.
    pub body: Option<(&'static str, Template)>,
    /// A hash of the template's text.
    pub body_hash: Option<u32>,
    /// The body is from `--curl`. A browser may have sent `{{x}}` as text, so without a list it stays that.
    pub is_copied: bool,
}

impl RequestTemplate {
    /// The names of the body's placeholders.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.body.iter().flat_map(|(_, template)| template.names())
    }

    /// Whether the job uses this method and body. A job that a link led to is a plain GET.
    pub fn applies_to(job: &Job) -> bool {
        job.lineage.as_ref().is_none_or(|lineage| lineage.repeats_start_request)
    }

    /// Whether every request is a GET without a body.
    pub fn is_default(&self) -> bool {
        self.method == Method::GET && self.body.is_none()
    }

    pub fn is_plain_get(&self, job: &Job) -> bool {
        self.is_default() || !Self::applies_to(job)
    }

    /// The job's method, unless it is a plain GET.
    pub fn unusual_method(&self, job: &Job) -> Option<String> {
        (!self.is_plain_get(job)).then(|| self.method.to_string())
    }

    /// `cursor` gives the values of pagination's placeholders.
    pub(super) fn render<'a>(
        &self,
        job: &'a Job,
        cursor: impl Fn(&str) -> Option<&'a Value>,
    ) -> Result<Payload, TemplateError> {
        if self.is_plain_get(job) {
            return Ok(Payload::default());
        }
        let lookup = |name: &str| {
            cursor(name).or_else(|| template::column(job.parent().map_or(&job.meta, |parent| &parent.values), name))
        };
        let render = |template: &Template| match template.render(lookup) {
            Err(TemplateError::Missing(_)) if self.is_copied && job.meta.is_empty() => {
                let unknown = template.names().filter(|name| lookup(name).is_none());
                unknown.fold(template.clone(), Template::keeping).render(lookup)
            }
            rendered => rendered,
        };
        let body = self.body.as_ref().map(|(content_type, template)| Ok((*content_type, render(template)?)));
        Ok(Payload { method: self.method.clone(), body: body.transpose()? })
    }
}
