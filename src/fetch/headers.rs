//! The headers of a request, and which of them may follow a redirect.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use cookie_store::CookieStore;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};

use super::target::Target;
use crate::files;
use crate::page::compression;
use crate::secrets::Secrets;
use crate::text::safe_excerpt;

/// Stands for a secret value in the commands that we suggest.
pub const PLACEHOLDER: &str = "<SECRET>";
const OUR_AGENT: &str = concat!("scrape/", env!("CARGO_PKG_VERSION"));

/// Any header but `Accept…` may hold a secret, for all that we know.
pub fn is_secret(name: &str) -> bool {
    !name.trim().to_ascii_lowercase().starts_with("accept")
}

#[derive(Default)]
pub struct Headers {
    /// For the origin that the list named.
    at_home: HeaderMap,
    /// For an origin that a redirect led to.
    away: HeaderMap,
    pub agents: Vec<HeaderValue>,
}

impl Headers {
    /// Reads the values of `--header`. A later header replaces an earlier one of its name.
    pub fn read(values: &[String], secrets: &mut Secrets) -> Result<Self> {
        let mut headers = Self::default();
        for value in values {
            let Some(path) = value.strip_prefix('@') else {
                headers.add(value, secrets).context("bad --header")?;
                continue;
            };
            let text =
                files::read_text(Path::new(path)).with_context(|| format!("cannot read the headers in {path}"))?;
            for (number, line) in files::entries(&text) {
                headers.add(line, secrets).with_context(|| format!("{path}:{number}"))?;
            }
        }
        Ok(headers)
    }

    /// Its errors never show the value, nor a line in which the name cannot be told from it.
    fn add(&mut self, line: &str, secrets: &mut Secrets) -> Result<()> {
        let (name, value) = line.split_once(':').context("it has no colon; write 'Name: value'")?;
        let first_word = || safe_excerpt(name.split_whitespace().next().unwrap_or_default());
        let name = HeaderName::try_from(name.trim()).map_err(|_| {
            anyhow!("the name that starts with '{}' must be one word of letters, digits and -", first_word())
        })?;
        anyhow::ensure!(value.trim() != PLACEHOLDER, "put the value of {name} in place of {PLACEHOLDER}");
        if is_secret(name.as_str()) {
            secrets.add(value);
        }
        let value = HeaderValue::from_bytes(value.trim().as_bytes())
            .map_err(|_| anyhow!("the value of {name} has a line break or a control character; remove it"))?;
        if !is_secret(name.as_str()) || name == USER_AGENT {
            self.away.insert(&name, value.clone());
        }
        self.at_home.insert(name, value);
        Ok(())
    }

    /// These headers with those of a domain's own table, which are meant for it however it was reached.
    pub fn for_domain(&self, own: Self, agents: &[String]) -> Result<Self> {
        let with = |shared: &HeaderMap| {
            // Each request starts from a copy, which is cheapest if it never has to grow.
            let usual = [(USER_AGENT, OUR_AGENT), (ACCEPT, "*/*"), (ACCEPT_ENCODING, compression::ACCEPTED)];
            let mut map: HeaderMap =
                usual.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect();
            map.extend(shared.clone());
            map.extend(own.at_home.clone());
            map
        };
        let (at_home, away) = (with(&self.at_home), with(&self.away));
        let agent = |text: &String| {
            HeaderValue::from_str(text).with_context(|| format!("bad --user-agent {}", safe_excerpt(text)))
        };
        let mut agents: Vec<HeaderValue> = agents.iter().map(agent).collect::<Result<_>>()?;
        if agents.is_empty() || own.at_home.contains_key(USER_AGENT) {
            agents = vec![at_home[USER_AGENT].clone()];
        }
        Ok(Self { at_home, away, agents })
    }

    fn agent(&self, number: u32) -> &HeaderValue {
        &self.agents[number as usize % self.agents.len()]
    }

    pub(super) fn for_request(&self, target: &Target, jar: Option<&CookieStore>, agent: u32) -> HeaderMap {
        let mut headers = if target.is_home() { &self.at_home } else { &self.away }.clone();
        headers.insert(USER_AGENT, self.agent(agent).clone());
        if let Some(login) = target.login() {
            headers.entry(AUTHORIZATION).or_insert_with(|| login.clone());
        }
        let mut cookies = Vec::new();
        for store in target.cookies().into_iter().chain(jar) {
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

/// An earlier source keeps its names: what the chain has just set wins over the file, and the file over a typed header.
fn add_cookies<'a>(cookies: &mut Vec<(&'a str, &'a str)>, source: impl Iterator<Item = (&'a str, &'a str)>) {
    let taken: std::collections::HashSet<&str> = cookies.iter().map(|(name, _)| *name).collect();
    cookies.extend(source.filter(|(name, _)| !taken.contains(name)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_header_is_named_without_its_value() {
        for line in ["Bearer hush", "X-Key hush:1", "X-Key: hush\r\nHost: b"] {
            let error = Headers::read(&[line.into()], &mut Secrets::default()).err().unwrap();
            assert!(!format!("{error:#}").contains("hush"), "{error:#}");
        }
    }
}
