//! The run's proxies, from flags, a file or the environment. Each is checked here, since the client would go direct
//! past one that it cannot read.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{ClientBuilder, NoProxy, Proxy};
use url::Url;

use crate::files;
use crate::policy::proxies::Choice;
use crate::secrets::Secrets;
use crate::text::safe_excerpt;

const FORMS: &str = "write scheme://user:password@host:port, host:port or host:port:user:password";

#[derive(Default)]
pub struct ProxyList {
    urls: Vec<Url>,
    environment: Option<Environment>,
}

/// Proxies from the environment are no pool: each serves a scheme, and `NO_PROXY` exempts hosts.
struct Environment {
    http: Option<u32>,
    https: Option<u32>,
    exemptions: String,
    matcher: Matcher,
}

impl ProxyList {
    pub fn read(given: &[String], file: Option<&Path>, secrets: &mut Secrets) -> Result<Self> {
        let mut list = Self::default();
        for text in given {
            list.urls.push(parse(text).context("bad --proxy")?);
        }
        if let Some(path) = file {
            let text =
                files::read_text(path).with_context(|| format!("cannot read --proxy-file {}", path.display()))?;
            ensure!(
                files::entries(&text).next().is_some(),
                "{} lists no proxy; add one a line, or drop --proxy-file",
                path.display()
            );
            for (number, line) in files::entries(&text) {
                list.urls.push(parse(line).with_context(|| format!("{}:{number}", path.display()))?);
            }
        }
        let mut seen = HashSet::new();
        list.urls.retain(|url| seen.insert(url.clone()));
        if list.is_empty() {
            list.read_environment()?;
        }
        for url in &list.urls {
            let password = url.password().unwrap_or_default();
            let forms = [password.into(), percent_decode_str(password).decode_utf8_lossy().into_owned()];
            forms.into_iter().chain(super::target::basic_login(url)).for_each(|secret| secrets.add(&secret));
        }
        Ok(list)
    }

    fn read_environment(&mut self) -> Result<()> {
        let variable = |name: &str| {
            let mut names = [name.to_owned(), name.to_uppercase()].into_iter();
            names.find_map(|name| Some((std::env::var(&name).ok().filter(|value| !value.trim().is_empty())?, name)))
        };
        let mut add = |name: &str| -> Result<Option<u32>> {
            let Some((text, name)) = variable(name).or_else(|| variable("all_proxy")) else { return Ok(None) };
            self.urls.push(parse(&text).with_context(|| format!("bad {name} in the environment"))?);
            Ok(Some(self.urls.len() as u32 - 1))
        };
        let (http, https) = (add("http_proxy")?, add("https_proxy")?);
        let exemptions = variable("no_proxy").unwrap_or_default().0;
        if let Some(any) = self.urls.first() {
            let matcher = Matcher::builder().all(any.to_string()).no(exemptions.clone()).build();
            self.environment = Some(Environment { http, https, exemptions, matcher });
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.urls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.urls.is_empty()
    }

    /// Whether a refused tunnel is worth asking for again, to learn why: there is a login that could be wrong, and the
    /// question, which has an `http` URL, reaches the proxy that refused.
    pub fn may_hide_refused_login(&self) -> bool {
        let url = |proxy: Option<u32>| proxy.map(|proxy| &self.urls[proxy as usize]);
        self.urls.iter().any(|url| !url.username().is_empty())
            && self.environment.as_ref().is_none_or(|environment| url(environment.http) == url(environment.https))
    }

    /// Scheme, host and port. Logins to one gateway are told apart by their place in the list.
    pub fn name(&self, proxy: u32) -> String {
        let address = |url: &Url| (url.host_str().map(String::from), url.port_or_known_default().unwrap_or(1080));
        let url = &self.urls[proxy as usize];
        let (host, port) = address(url);
        let beside =
            [proxy.checked_sub(1), Some(proxy + 1)].into_iter().filter_map(|near| self.urls.get(near? as usize));
        let shared = self.environment.is_none() && beside.map(address).any(|near| near == (host.clone(), port));
        let place = if shared { format!("#{}", proxy + 1) } else { String::new() };
        format!("{}://{}:{port}{place}", url.scheme(), host.unwrap_or_default())
    }

    /// The proxies for a domain, given one of its URLs.
    pub fn choice(&self, url: impl FnOnce() -> Option<Url>) -> Choice {
        let Some(environment) = &self.environment else { return 0..self.len() as u32 };
        let proxy = url().and_then(|url| {
            environment.matcher.intercept(&url.origin().ascii_serialization().parse().ok()?)?;
            if url.scheme() == "https" { environment.https } else { environment.http }
        });
        proxy.map_or(0..0, |proxy| proxy..proxy + 1)
    }

    pub fn route(&self, builder: ClientBuilder, proxy: Option<u32>) -> reqwest::Result<ClientBuilder> {
        let url = |proxy: u32| self.urls[proxy as usize].as_str();
        let mut routes = Vec::new();
        match &self.environment {
            // Every client gets the whole arrangement, since a domain's URLs may differ in scheme.
            Some(Environment { http, https, exemptions, .. }) => {
                for route in [http.map(|proxy| Proxy::http(url(proxy))), https.map(|proxy| Proxy::https(url(proxy)))] {
                    routes.extend(route.transpose()?.map(|route| route.no_proxy(NoProxy::from_string(exemptions))));
                }
            }
            None => routes.extend(proxy.map(|proxy| Proxy::all(url(proxy))).transpose()?),
        }
        Ok(routes.into_iter().fold(builder.no_proxy(), ClientBuilder::proxy))
    }
}

/// Its errors show the scheme and the host, never what may be a password.
fn parse(text: &str) -> Result<Url> {
    let text = text.trim().trim_matches('"');
    let named = text.split_once("://").filter(|(scheme, _)| !scheme.contains(':'));
    let (scheme, rest) = named.map_or(("http".into(), text), |(scheme, rest)| (scheme.to_ascii_lowercase(), rest));
    if !["http", "https", "socks5", "socks5h"].contains(&scheme.as_str()) {
        bail!("{} is no proxy scheme; use http, https, socks5 or socks5h", safe_excerpt(&scheme));
    }
    let escape = |part: &str| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string();
    let (address, login) = match (rest.splitn(4, ':').collect::<Vec<_>>().as_slice(), rest.rsplit_once('@')) {
        ([host, port, user, password], _) if port.parse::<u16>().is_ok() && !host.starts_with('[') => {
            (format!("{host}:{port}"), format!("{}:{}@", escape(user), escape(password)))
        }
        // Vendors hand out passwords with these characters unescaped.
        (_, Some((login, address))) => {
            (address.into(), format!("{}@", login.replace('#', "%23").replace('/', "%2F").replace('?', "%3F")))
        }
        _ => (rest.into(), String::new()),
    };
    let url = Url::parse(&format!("{scheme}://{login}{address}")).ok().filter(|url| {
        let has_port = named.is_some() || crate::job::split_port(address.trim_end_matches('/')).1.is_some();
        let plain = url.path().len() <= 1 && url.query().is_none() && url.fragment().is_none();
        has_port
            && plain
            && url.has_host()
            && Matcher::builder().all(url.to_string()).build().intercept(&"http://a/".parse().expect("a URI")).is_some()
    });
    let host = || safe_excerpt(address.split([':', ' ', ',', ';', '\t']).next().unwrap_or_default());
    url.with_context(|| format!("cannot read the proxy at '{}'; {FORMS}", host()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_form_is_read() {
        for (text, want) in [
            ("a.test:80", "http://a.test/"),
            ("[::1]:81", "http://[::1]:81/"),
            ("a.test:81:me:p@s:s", "http://me:p%40s%3As@a.test:81/"),
            ("me:p#ss@a.test:81", "http://me:p%23ss@a.test:81/"),
            ("SOCKS5H://me:hush@a.test:1080", "socks5h://me:hush@a.test:1080"),
        ] {
            assert_eq!(parse(text).unwrap().as_str(), want);
        }
    }

    #[test]
    fn a_mistyped_proxy_is_refused_without_its_password() {
        for text in [
            "sock5://me:hush@a.test:1",
            "a.test",
            "a.test:99999:me:hush",
            "a.test:1:hush",
            "http//a.test:1",
            "http://",
            "",
        ] {
            assert!(!parse(text).unwrap_err().to_string().contains("hush"), "{text}");
        }
    }
}
