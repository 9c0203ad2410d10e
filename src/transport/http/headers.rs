//! The headers of a request, and which of them may follow a redirect.

mod file;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cookie_store::CookieStore;
use reqwest::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, COOKIE, HOST, HeaderMap, HeaderName, HeaderValue, ORIGIN,
    REFERER, USER_AGENT,
};

use crate::curl::CurlCommand;
use crate::files;
use crate::job::Target;
use crate::page::compression;
use crate::secrets::Secrets;
use crate::text::safe_excerpt;

/// Stands for a secret value in the commands that we suggest.
pub const PLACEHOLDER: &str = "<SECRET>";
const OUR_AGENT: &str = concat!("scrape/", env!("CARGO_PKG_VERSION"));

/// Standard headers that hold no credentials. A name that ends in `-` stands for every name that starts with it.
const PUBLIC_HEADERS: [&str; 22] = [
    "accept",
    "accept-",
    "cache-control",
    "connection",
    "content-language",
    "content-length",
    "content-type",
    "dnt",
    "host",
    "if-",
    "origin",
    "pragma",
    "prefer",
    "priority",
    "range",
    "sec-ch-",
    "sec-fetch-",
    "sec-gpc",
    "te",
    "upgrade-insecure-requests",
    "user-agent",
    "x-requested-with",
];

/// Whether a header may hold a secret, which is then redacted, never saved, and sent only to the list's origins.
/// Sites invent names for their keys, so every unknown header counts as one.
pub fn is_secret(name: &str, value: &str) -> bool {
    let name = name.trim().to_ascii_lowercase();
    if name == REFERER.as_str() {
        return value.contains(['?', '#', '@', ';']);
    }
    !PUBLIC_HEADERS.iter().any(|public| name == *public || public.ends_with('-') && name.starts_with(public))
}

/// The names, in lower case, of the secret headers in one value of `--header`. They are unknown for a pipe, which can
/// be read only once, and for a file that a login has yet to fill.
pub fn secret_names(value: &str) -> Option<Vec<String>> {
    let lines = match value.strip_prefix('@').map(Path::new) {
        Some(path) if !path.is_file() => return None,
        Some(path) => file::header_lines(&files::read_text(path).ok().filter(|text| !text.trim().is_empty())?).ok()?,
        None => vec![(1, value.to_owned())],
    };
    let headers = lines.iter().filter_map(|(_, line)| line.split_once(':'));
    Some(headers.filter(|(name, text)| is_secret(name, text)).map(|(name, _)| name.trim().to_lowercase()).collect())
}

pub fn has_secret(value: &str) -> bool {
    secret_names(value).is_none_or(|names| !names.is_empty())
}

/// A short hash of the secrets in these values of `--header`, if they have any. A file counts by its name, because a
/// login renews its content.
pub fn credentials_id(values: &[String]) -> Option<u16> {
    let id = |value: &String| {
        let path = value.strip_prefix('@').map(|path| files::located(Path::new(path)).display().to_string());
        xxhash_rust::xxh3::xxh3_64(path.as_ref().unwrap_or(value).as_bytes()) as u16
    };
    values.iter().filter(|value| has_secret(value)).map(id).reduce(u16::wrapping_add)
}

#[derive(Default)]
pub struct Headers {
    /// For the origin that the list named.
    same_origin: HeaderMap,
    /// For another origin, which a redirect or a link led to.
    cross_origin: HeaderMap,
    pub agents: Vec<HeaderValue>,
}

impl Headers {
    /// Reads the values of `--header`. A later header replaces an earlier one of its name.
    pub fn read(values: &[String], secrets: &mut Secrets, warnings: &mut Vec<String>) -> Result<Self> {
        let mut headers = Self::default();
        for value in values {
            match value.strip_prefix('@') {
                Some(path) => headers.add_file(path, secrets, warnings)?,
                None if file::is_pseudo_header(value) => {}
                None => headers.add(value, secrets).context("bad --header")?,
            }
        }
        Ok(headers)
    }

    /// A bad line is skipped with a warning, but a file with nothing else is the wrong file.
    fn add_file(&mut self, path: &str, secrets: &mut Secrets, warnings: &mut Vec<String>) -> Result<()> {
        let read = |text: String| Ok((file::header_lines(&text)?, CurlCommand::parse(&text).is_some()));
        let read = files::read_argument(Path::new(path)).map_err(anyhow::Error::from).and_then(read);
        let (lines, is_command) = read.with_context(|| format!("cannot read the headers in {path}"))?;
        ensure!(
            is_command || !lines.is_empty(),
            "{path} holds no header; write 'Name: value' in it, or drop -H @{path}"
        );
        let mut problems = Vec::new();
        for (number, line) in &lines {
            problems.extend(self.add(line, secrets).err().map(|cause| format!("{path}:{number}: {cause}")));
        }
        if !problems.is_empty() && problems.len() == lines.len() {
            bail!(problems.swap_remove(0));
        }
        warnings.extend(problems.into_iter().map(|problem| format!("skipped {problem}")));
        Ok(())
    }

    /// Its errors never show the value, nor a line in which the name cannot be told from it.
    fn add(&mut self, line: &str, secrets: &mut Secrets) -> Result<()> {
        let (name, text) = line.split_once(':').context("it has no colon; write 'Name: value'")?;
        let first_word = || safe_excerpt(name.split_whitespace().next().unwrap_or_default());
        let name = HeaderName::try_from(name.trim()).map_err(|_| {
            anyhow!("the name that starts with '{}' must be one word of letters, digits and -", first_word())
        })?;
        ensure!(text.trim() != PLACEHOLDER, "put the value of {name} in place of {PLACEHOLDER}");
        let value = HeaderValue::from_bytes(text.trim().as_bytes())
            .map_err(|_| anyhow!("the value of {name} has a line break or a control character; remove it"))?;
        if name == CONTENT_LENGTH && value != "0" {
            // The client counts each body itself. With a copied length, the server would wait for missing bytes.
            return Ok(());
        }
        if is_secret(name.as_str(), text) {
            secrets.add(text);
        } else if ![HOST, ORIGIN, REFERER, CONTENT_LENGTH].contains(&name) {
            self.cross_origin.insert(&name, value.clone());
        }
        self.same_origin.insert(name, value);
        Ok(())
    }

    /// These headers with a step's, which are as private as they are.
    pub fn with(&self, step: Self) -> Self {
        let merged = |shared: &HeaderMap, own: HeaderMap| {
            let mut map = shared.clone();
            map.extend(own);
            map
        };
        Self {
            same_origin: merged(&self.same_origin, step.same_origin),
            cross_origin: merged(&self.cross_origin, step.cross_origin),
            agents: Vec::new(),
        }
    }

    /// These headers with those of a domain's own table, which are meant for it however it was reached.
    pub fn for_domain(&self, own: Self, agents: &[String]) -> Result<Self> {
        let with = |shared: &HeaderMap| {
            // Each request starts from a copy, which is cheapest if it never has to grow.
            let usual = [(USER_AGENT, OUR_AGENT), (ACCEPT, "*/*"), (ACCEPT_ENCODING, compression::ACCEPTED)];
            let mut map: HeaderMap =
                usual.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect();
            map.extend(shared.clone());
            map.extend(own.same_origin.clone());
            map
        };
        let same_origin = with(&self.same_origin);
        let cross_origin = with(&self.cross_origin);
        let agent = |text: &String| {
            HeaderValue::from_str(text).with_context(|| format!("bad --user-agent {}", safe_excerpt(text)))
        };
        let mut agents: Vec<HeaderValue> = agents.iter().map(agent).collect::<Result<_>>()?;
        if agents.is_empty() || own.same_origin.contains_key(USER_AGENT) {
            agents = vec![same_origin[USER_AGENT].clone()];
        }
        Ok(Self { same_origin, cross_origin, agents })
    }

    /// The value that the user gave for a header.
    pub fn typed(&self, name: &str) -> Option<&str> {
        self.same_origin.get(name)?.to_str().ok()
    }

    pub fn has_secrets(&self) -> bool {
        self.same_origin.keys().any(|name| is_secret(name.as_str(), ""))
    }

    pub(super) fn for_request<'a>(
        &self,
        target: &Target,
        jars: impl IntoIterator<Item = &'a CookieStore>,
        agent: u32,
        only_origin: Option<&url::Origin>,
    ) -> HeaderMap {
        let is_home = target.is_home() && only_origin.is_none_or(|origin| *origin == target.url.origin());
        let mut headers = if is_home { &self.same_origin } else { &self.cross_origin }.clone();
        headers.insert(USER_AGENT, self.agents[agent as usize % self.agents.len()].clone());
        if let Some(login) = target.login() {
            headers.entry(AUTHORIZATION).or_insert(login);
        }
        let mut cookies = Vec::new();
        for store in jars {
            let mut matching = store.matches(&target.url);
            // Servers take the first of a name, so the most specific goes first (RFC 6265, section 5.4).
            matching.sort_by_key(|cookie| std::cmp::Reverse(cookie.path.len()));
            add_cookies(&mut cookies, matching.into_iter().map(|cookie| cookie.name_value()));
        }
        if !cookies.is_empty() {
            let typed = headers.get(COOKIE).map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default();
            add_cookies(&mut cookies, typed.split(';').filter_map(|pair| pair.trim().split_once('=')));
            let pairs: Vec<String> = cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
            if let Ok(value) = HeaderValue::from_bytes(pairs.join("; ").as_bytes()) {
                headers.insert(COOKIE, value);
            }
        }
        headers
    }
}

/// Skips the names that are there already, so the jar's cookies win over those of a typed header.
fn add_cookies<'a>(cookies: &mut Vec<(&'a str, &'a str)>, source: impl Iterator<Item = (&'a str, &'a str)>) {
    let taken: std::collections::HashSet<&str> = cookies.iter().map(|(name, _)| *name).collect();
    cookies.extend(source.filter(|(name, _)| !taken.contains(name)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_headers_that_may_hold_credentials_are_secret() {
        let secret = |line: &str| line.split_once(':').is_some_and(|(name, value)| is_secret(name, value));
        for line in ["Content-Type: a/b", "Accept-Language: fr", "Sec-Fetch-Mode: cors", "Referer: https://a.test/"] {
            assert!(!secret(line), "{line}");
        }
        for line in ["Cookie: a", "X-Key: a", "Acceptance-Token: a", "Referer: https://a.test/?token=a"] {
            assert!(secret(line), "{line}");
        }
    }

    #[test]
    fn a_bad_header_is_named_without_its_value() {
        for line in ["Bearer hush", "X-Key hush:1", "X-Key: hush\r\nHost: b"] {
            let error = Headers::read(&[line.into()], &mut Secrets::default(), &mut Vec::new()).err().unwrap();
            assert!(!format!("{error:#}").contains("hush"), "{error:#}");
        }
    }
}
