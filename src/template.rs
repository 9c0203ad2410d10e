//! Text with `{{name}}` placeholders. Each value is escaped for its place, so that it cannot change the structure of
//! the URL, form or JSON document around it.
//!
//! A template may come from a file that holds secrets, so no error quotes any of it but a placeholder's name.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::field_path::{starts_at, value_at};
use crate::text::{safe_excerpt, value_text};

/// Everything but the unreserved characters of RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\{\{ *([^{}"\s][^{}"\n]*?) *\}\}"#).expect("a valid pattern"));

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// The literal text before, between and after the placeholders, so there is one more literal than placeholders.
    literals: Vec<String>,
    placeholders: Vec<Placeholder>,
}

#[derive(Clone, Debug, PartialEq)]
struct Placeholder {
    name: String,
    place: Place,
    /// As it was written, with its braces.
    text: String,
}

/// Where a placeholder stands, which decides how its value is escaped.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    /// Plain text, or a whole URL.
    Verbatim,
    /// `{{site}}/contact`
    BaseUrl,
    /// `https://{{shop}}.example/`
    PartOfHost,
    /// `https://{{host}}/` and `https://shop.example:{{port}}/`
    HostOrPort,
    /// `https://shop.example{{path}}`
    AfterHost,
    PathSegment,
    /// The query, the fragment or the login of a URL.
    UrlComponent,
    Form,
    InsideJsonString,
    /// A JSON string that is only the placeholder. The value replaces the quotes too.
    JsonValue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TemplateError {
    /// The lookup has no value for this name.
    Missing(String),
    /// The value cannot stand in its place, however it is escaped.
    Unusable { name: String, reason: &'static str },
}

impl fmt::Display for TemplateError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(name) => write!(out, "the row has no column \"{0}\" for {{{{{0}}}}}", safe_excerpt(name)),
            Self::Unusable { name, reason } => write!(out, "the value of {{{{{}}}}} {reason}", safe_excerpt(name)),
        }
    }
}

impl std::error::Error for TemplateError {}

impl Template {
    /// Text in which nothing is escaped.
    pub fn plain(text: &str) -> Result<Self> {
        Self::parse(text, Place::Verbatim)
    }

    /// A body of the type `application/x-www-form-urlencoded`.
    pub fn form(text: &str) -> Result<Self> {
        Self::parse(text, Place::Form)
    }

    pub fn url(text: &str) -> Result<Self> {
        let mut template = Self::parse(text.trim(), Place::Verbatim)?;
        for (index, placeholder) in template.placeholders.iter_mut().enumerate() {
            let (before, after) = template.literals.split_at(index + 1);
            placeholder.place = place_in_url(&before.join("{}"), &after.join("{}"));
        }
        Ok(template)
    }

    /// A JSON document with placeholders inside its strings. The rest is sent byte for byte.
    pub fn json(text: &str) -> Result<Self> {
        serde_json::from_str::<IgnoredAny>(text).map_err(|cause| {
            let hint = if text.contains("{{") { "; a placeholder goes inside quotes, as in \"{{name}}\"" } else { "" };
            anyhow!("it is not valid JSON: {cause}{hint}")
        })?;
        let mut template = Self::parse(text, Place::InsideJsonString)?;
        let is_quoted_value = |index: usize| {
            let opens = template.literals[index].strip_suffix('"').is_some_and(|before| !before.ends_with('\\'));
            let rest = template.literals[index + 1].strip_prefix('"');
            // A string that a colon follows is a key, which must stay a string.
            opens && rest.is_some_and(|rest| !rest.trim_start().starts_with(':'))
        };
        let whole_values: Vec<usize> = (0..template.placeholders.len()).filter(|&at| is_quoted_value(at)).collect();
        for index in whole_values {
            template.placeholders[index].place = Place::JsonValue;
            template.literals[index].pop();
            template.literals[index + 1].remove(0);
        }
        for placeholder in &mut template.placeholders {
            // Programs that write JSON spell the name `café` as `caf\u00e9`.
            placeholder.name = serde_json::from_str(&format!("\"{}\"", placeholder.name))
                .map_err(|_| anyhow!("the name of a placeholder has a broken escape"))?;
        }
        Ok(template)
    }

    fn parse(text: &str, place: Place) -> Result<Self> {
        let literals: Vec<String> = PLACEHOLDER.split(text).map(String::from).collect();
        ensure!(
            literals.iter().all(|literal| !literal.contains("{{")),
            "it has a {{{{ that starts no placeholder; write {{{{name}}}}, with a column's name"
        );
        let placeholders = PLACEHOLDER.captures_iter(text).map(|found| Placeholder {
            name: found[1].into(),
            place,
            text: found[0].into(),
        });
        Ok(Self { literals, placeholders: placeholders.collect() })
    }

    /// Whether this URL begins with a scheme and a host that no value can replace.
    pub fn names_host(&self) -> bool {
        let start = self.literals[0].split_once("://");
        start.is_some_and(|(_, rest)| self.placeholders.is_empty() || rest.contains(['/', '?']))
    }

    /// The placeholders' names in order. A name that is used twice comes twice.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.placeholders.iter().map(|placeholder| placeholder.name.as_str())
    }

    /// The template of a text that has no placeholder, whatever other braces it has.
    pub fn without_placeholders(text: &str) -> Option<Self> {
        (!PLACEHOLDER.is_match(text)).then(|| Self { literals: vec![text.into()], placeholders: Vec::new() })
    }

    /// The same template with `{{name}}` as literal text, so that a later step can fill it in.
    pub fn keeping(mut self, name: &str) -> Self {
        while let Some(index) = self.placeholders.iter().position(|placeholder| placeholder.name == name) {
            let Placeholder { place, text, .. } = self.placeholders.remove(index);
            let text = match place {
                Place::JsonValue => format!("\"{text}\""),
                Place::Form | Place::InsideJsonString => text,
                // A URL would escape any spaces around the name.
                _ => format!("{{{{{name}}}}}"),
            };
            let after = self.literals.remove(index + 1);
            self.literals[index] += &(text + &after);
        }
        self
    }

    /// Fills in the values. `Value::Null` gives empty text, or `null` where it is a whole JSON value.
    pub fn render<'v>(&self, lookup: impl Fn(&str) -> Option<&'v Value>) -> Result<String, TemplateError> {
        let mut text = self.literals[0].clone();
        let mut in_path = Vec::new();
        for (Placeholder { name, place, .. }, literal) in self.placeholders.iter().zip(&self.literals[1..]) {
            let value = lookup(name).ok_or_else(|| TemplateError::Missing(name.clone()))?;
            if *place == Place::PathSegment {
                in_path.push((name, text.len(), value.is_null()));
            }
            place.write(value, &mut text).map_err(|reason| TemplateError::Unusable { name: name.clone(), reason })?;
            if *place == Place::BaseUrl && literal.starts_with('/') && text.ends_with('/') {
                text.pop();
            }
            text += literal;
        }
        for (name, position, is_null) in in_path {
            let reason = match &*path_segment_at(&text, position) {
                // URL parsers resolve these even when they are percent-encoded, so such a value can only be refused.
                "." | ".." => "makes the path segment . or .., which would lead to another folder",
                "" if !is_null => "is empty, so the URL would lack a path segment",
                _ => continue,
            };
            return Err(TemplateError::Unusable { name: name.clone(), reason });
        }
        Ok(text)
    }
}

/// The value that `name` stands for in a row: that of the literal key, else a nested one such as `fields.link` or
/// `tags.0`, else that of a key in another case.
pub fn column<'v>(row: &'v Map<String, Value>, name: &str) -> Option<&'v Value> {
    let nested = |(dot, _): (usize, &str)| column(row.get(&name[..dot])?.as_object()?, &name[dot + 1..]);
    let in_any_case = || row.iter().find(|(key, _)| key.to_lowercase() == name.to_lowercase()).map(|(_, value)| value);
    value_at(row, name).or_else(|| name.match_indices('.').find_map(nested)).or_else(in_any_case)
}

/// Whether the placeholder `name` stands for `column`, or like `offer.id` for a key inside it.
pub fn reads_column(name: &str, column: &str) -> bool {
    starts_at(&name.to_lowercase(), &column.to_lowercase())
}

impl Place {
    /// Appends the escaped value, or says why it cannot stand here.
    fn write(self, value: &Value, out: &mut String) -> Result<(), &'static str> {
        let text = value_text(value);
        let is_host = |also: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c) || also.contains(c))
        };
        match self {
            Self::BaseUrl if text.is_empty() || text.contains(['?', '#']) => {
                return Err("starts the URL, so it must be a host, or a URL without ? or #");
            }
            Self::PartOfHost if !is_host("") => return Err("must be part of a host name: letters, digits, - and ."),
            Self::HostOrPort if !is_host(":[]") => return Err("must be a host name or a port, with no scheme or path"),
            Self::AfterHost if !text.is_empty() && !text.starts_with('/') => {
                return Err("comes right after the host, so it must start with /");
            }
            Self::Verbatim | Self::BaseUrl | Self::PartOfHost | Self::HostOrPort | Self::AfterHost => *out += &text,
            Self::PathSegment | Self::UrlComponent => out.extend(utf8_percent_encode(&text, RESERVED)),
            Self::Form => out.extend(url::form_urlencoded::byte_serialize(text.as_bytes())),
            Self::InsideJsonString => {
                let quoted = Value::from(text).to_string();
                *out += &quoted[1..quoted.len() - 1];
            }
            Self::JsonValue => *out += &value.to_string(),
        }
        Ok(())
    }
}

/// The place of a placeholder, given the template's text on each side of it, with `{}` for the other placeholders.
fn place_in_url(before: &str, after: &str) -> Place {
    let from_host = before.split_once("://").map_or(before, |(_, rest)| rest);
    let rest_of_host = after.split(['/', '?', '#']).next().unwrap_or_default();
    if before.is_empty() && after.is_empty() {
        Place::Verbatim
    } else if before.is_empty() && rest_of_host.is_empty() {
        Place::BaseUrl
    } else if before.contains(['?', '#']) {
        Place::UrlComponent
    } else if from_host.contains(['/', '\\']) {
        Place::PathSegment
    } else if rest_of_host.contains('@') {
        Place::UrlComponent
    } else if !rest_of_host.is_empty() {
        Place::PartOfHost
    } else if !after.starts_with('/') && from_host.ends_with(|c: char| c.is_alphanumeric() || "]}".contains(c)) {
        Place::AfterHost
    } else {
        Place::HostOrPort
    }
}

/// The path segment around the byte at `position`, decoded.
fn path_segment_at(url: &str, position: usize) -> Cow<'_, str> {
    let start = url[..position].rfind(['/', '\\']).map_or(0, |slash| slash + 1);
    let segment = url[start..].split(['/', '\\', '?', '#']).next().unwrap_or_default();
    percent_encoding::percent_decode_str(segment).decode_utf8_lossy()
}
