//! A step that runs for each row of another: where its requests go, and what it takes from the row.

use serde_json::Value;
use url::Url;

use crate::job::{Meta, drop_anchor, parse_url};
use crate::page::Selector;
use crate::template::{self, Template};

/// A placeholder that starts with this names a column of the list, and not a field of the row.
pub const META_PREFIX: &str = "meta.";

#[derive(Clone)]
pub struct Child {
    /// Its name in the config file.
    pub name: String,
    /// The step of its first jobs.
    pub step: String,
    pub route: Route,
    /// The route as the config file has it, such as `link h3 a`.
    pub route_text: String,
    /// The placeholders in its URL, body and file names that the row or the list fills in.
    pub placeholders: Vec<String>,
}

/// How a row leads to a child's pages.
#[derive(Clone)]
pub enum Route {
    /// Every match in the row's item.
    Link(Selector),
    /// One URL, which may be relative to the row's page. Pagination's placeholder stays in it.
    Url(Template),
}

impl Child {
    pub fn link(&self) -> Option<&Selector> {
        if let Route::Link(selector) = &self.route { Some(selector) } else { None }
    }

    /// The value of each placeholder, or else the name of one that has none.
    pub fn values(&self, fields: &Meta, meta: &Meta) -> Result<Meta, &str> {
        let value = |name: &str| {
            template::column(fields, name).or_else(|| template::column(meta, name.strip_prefix(META_PREFIX)?))
        };
        self.placeholders.iter().map(|name| Ok((name.clone(), value(name).ok_or(name.as_str())?.clone()))).collect()
    }
}

/// The URL that `template` gives on the page at `base`. A null value gives none, since the URL would name something else.
pub fn render_url(template: &Template, values: &Meta, base: &Url) -> Option<String> {
    let text = template.render(|name| values.get(name).filter(|value| **value != Value::Null)).ok()?;
    let mut url = base.join(&text).ok().filter(|_| !text.is_empty())?;
    drop_anchor(&mut url);
    let url = String::from(parse_url(url.as_str()).ok()?);
    // Parsing escapes the braces of pagination's placeholder in a path.
    Some(if text.contains("{{") { url.replace("%7B%7B", "{{").replace("%7D%7D", "}}") } else { url })
}
