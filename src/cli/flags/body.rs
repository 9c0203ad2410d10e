//! Flags that give requests another method or a body.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use http::Method;
use xxhash_rust::xxh3::xxh3_64;

use crate::cli::flag::flags;
use crate::cli::values;
use crate::curl::CurlCommand;
use crate::files;
use crate::recipe::RequestTemplate;
use crate::template::Template;

flags! {
    pub struct BodyFlags under "Customise requests" {
        /// The method of the listed requests [default: GET, or POST with a body]
        #[flag(short = 'X', value = "METHOD", shapes_records, conflicts_with = ["sitemap"])]
        method: Option<Method> = method,

        /// Send this form, or the one in @FILE or @- for stdin; {{name}} is a column of the list. Repeatable
        #[flag(short = 'd', value = "TEXT", at_file, shapes_records, conflicts_with = ["json", "sitemap"])]
        data: Vec<String> = values::text,

        /// Send this JSON, or the JSON in @FILE; {{name}} is a column of the list
        #[flag(value = "TEXT", at_file, shapes_records, conflicts_with = ["sitemap"])]
        json: Option<String> = values::text,

        /// Take the URL, method, body, headers and cookies from a browser's "Copy as cURL" in this file
        #[flag(value = "FILE", input_file, shapes_records, may_change, conflicts_with = ["data", "json", "sitemap"])]
        curl: Option<PathBuf> = values::path,
    }
}

fn method(text: &str) -> Result<Method, String> {
    let method = text.trim().to_ascii_uppercase().parse().ok().filter(|method| method != Method::CONNECT);
    method.ok_or("write an HTTP method, such as POST or PUT".into())
}

impl BodyFlags {
    pub fn copied_request(&self) -> Result<Option<CurlCommand>> {
        self.curl.as_deref().map(CurlCommand::read).transpose()
    }

    /// `content_type` is that of `--header`, which decides how the placeholders of `--data` are escaped.
    pub fn template(&self, content_type: Option<&str>) -> Result<RequestTemplate> {
        let copied = self.copied_request()?.unwrap_or_default();
        let is_copied = copied.body.is_some();
        let (body, text) = if let Some(json) = &self.json {
            let json = read(json, "--json")?;
            (Some(("application/json", Template::json(&json).context("bad --json")?)), json)
        } else if self.data.is_empty() && copied.body.is_none() {
            (None, String::new())
        } else {
            // As in curl, several values are joined by `&`, and the line breaks in a file are dropped.
            let part = |value: &String| {
                read(value, "--data")
                    .map(|text| if value.starts_with('@') { text.replace(['\r', '\n'], "") } else { text })
            };
            let flag = if is_copied { "bad body in --curl" } else { "bad --data" };
            let form = self.data.iter().map(part).chain(copied.body.map(Ok)).collect::<Result<Vec<_>>>()?.join("&");
            let essence = content_type.and_then(|it| it.split(';').next()).unwrap_or_default().trim().to_lowercase();
            let is_json = essence.ends_with("/json") || essence.ends_with("+json");
            let literal = Template::without_placeholders(&form).filter(|_| is_copied && form.contains("{{"));
            match literal.clone().map_or_else(|| Template::json(&form), Ok) {
                Ok(template) if is_json => (Some(("application/json", template)), form),
                Err(cause) if is_json && form.contains("{{") => return Err(cause.context(flag)),
                _ => {
                    let template = literal.map_or_else(|| Template::form(&form), Ok).context(flag)?;
                    (Some(("application/x-www-form-urlencoded", template)), form)
                }
            }
        };
        let body_hash = body.is_some().then(|| xxh3_64(text.trim().as_bytes()) as u32);
        let copied_method = copied.method.map(|text| method(&text).or_else(|fix| bail!("bad -X in --curl: {fix}")));
        let usual_method = if body.is_some() { Method::POST } else { Method::GET };
        let method = self.method.clone().or(copied_method.transpose()?).unwrap_or(usual_method);
        Ok(RequestTemplate { method, body, body_hash, is_copied })
    }
}

/// The value itself, or the content of the file that `@FILE` names.
fn read(value: &str, flag: &str) -> Result<String> {
    let Some(path) = value.strip_prefix('@') else { return Ok(value.into()) };
    files::read_argument(Path::new(path)).with_context(|| format!("cannot read {flag} @{path}"))
}
