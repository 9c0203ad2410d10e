//! The run's proxies, from flags, a file or the environment. Each is checked here, because the client would silently
//! connect directly in place of a proxy whose address it cannot read.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, redirect};
use url::Url;

use super::dns::UNUSABLE_PROXY;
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

/// Proxies from the environment are not a pool: each serves one scheme, and `no_proxy` exempts hosts.
struct Environment {
    http: Route,
    https: Route,
    exemptions: String,
    /// Intercepts the URLs that are not exempt.
    matcher: Matcher,
}

/// How the requests of one scheme travel, unless their host is exempt.
#[derive(Clone, Copy)]
enum Route {
    Direct,
    Proxy(u32),
    /// The variable cannot be read, so the requests fail.
    Unusable,
}

impl Route {
    fn proxy(self) -> Option<u32> {
        if let Self::Proxy(proxy) = self { Some(proxy) } else { None }
    }
}

/// How one request gets to its host.
#[derive(Clone, Copy, PartialEq)]
pub enum Hop {
    Direct,
    /// Through a `socks5` proxy, which is given an address that this machine has looked up.
    ProxyByAddress,
    /// Through a proxy that looks the name up itself.
    ProxyByName,
}

impl ProxyList {
    pub fn read(
        given: &[String],
        file: Option<&Path>,
        secrets: &mut Secrets,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut list = Self::default();
        for text in given {
            list.urls.push(parse(text).context("bad --proxy")?);
        }
        if let Some(path) = file {
            let name = path.display();
            let text = files::read_text(path).with_context(|| format!("cannot read --proxy-file {name}"))?;
            ensure!(
                files::entries(&text).next().is_some(),
                "{name} lists no proxy; add one a line, or drop --proxy-file"
            );
            for (number, line) in files::entries(&text) {
                list.urls.push(parse(line).with_context(|| format!("{name}:{number}"))?);
            }
        }
        let mut seen = HashSet::new();
        list.urls.retain(|url| seen.insert(url.clone()));
        if list.is_empty() {
            list.read_environment(warnings)?;
        }
        for url in &list.urls {
            let password = url.password().unwrap_or_default();
            let forms = [password.into(), percent_decode_str(password).decode_utf8_lossy().into_owned()];
            forms.into_iter().chain(crate::job::basic_login(url)).for_each(|secret| secrets.add(&secret));
        }
        Ok(list)
    }

    /// As in curl, an unusable variable stops only the requests that need it. If no host is exempt, all of them do.
    fn read_environment(&mut self, warnings: &mut Vec<String>) -> Result<()> {
        let variable = |name: &str| {
            let mut names = [name.to_owned(), name.to_uppercase()].into_iter();
            names.find_map(|name| Some((std::env::var(&name).ok().filter(|value| !value.trim().is_empty())?, name)))
        };
        let exemptions = variable("no_proxy").unwrap_or_default().0;
        // The client's own `*` covers names but not IP addresses.
        if exemptions.split(',').any(|host| host.trim() == "*") {
            return Ok(());
        }
        let mut route = |name: &str| {
            let Some((text, name)) = variable(name).or_else(|| variable("all_proxy")) else { return Ok(Route::Direct) };
            match parse(&text).with_context(|| format!("bad {name} in the environment")) {
                Ok(url) => {
                    self.urls.push(url);
                    Ok(Route::Proxy(self.urls.len() as u32 - 1))
                }
                Err(error) if exemptions.is_empty() => Err(error),
                Err(error) => {
                    warnings.push(format!("{error:#}. URLs that need this proxy will fail; those in no_proxy do not"));
                    Ok(Route::Unusable)
                }
            }
        };
        let http = route("http_proxy")?;
        let https = route("https_proxy")?;
        if !matches!((http, https), (Route::Direct, Route::Direct)) {
            let matcher = Matcher::builder().all("http://any.invalid").no(exemptions.clone()).build();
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

    /// A client that sends every request to the environment's proxy for `https`, if there is one. The status of a
    /// refused tunnel is asked for with an `http` URL, which the usual client would route elsewhere or send directly.
    pub fn tunnel_client(&self, tls: &rustls::ClientConfig) -> Result<Option<Client>> {
        let Some(proxy) = self.environment.as_ref().and_then(|environment| environment.https.proxy()) else {
            return Ok(None);
        };
        let builder = Client::builder().tls_backend_preconfigured(tls.clone()).redirect(redirect::Policy::none());
        let route = Proxy::all(self.urls[proxy as usize].as_str())?;
        Ok(Some(builder.no_proxy().proxy(route).pool_max_idle_per_host(0).build()?))
    }

    /// Scheme, host and port. Logins to one gateway are told apart by their place in the list.
    pub fn name(&self, proxy: u32) -> String {
        let address = |url: &Url| (url.host_str().map(String::from), url.port_or_known_default().unwrap_or(1080));
        let url = &self.urls[proxy as usize];
        let (host, port) = address(url);
        let neighbours =
            [proxy.checked_sub(1), Some(proxy + 1)].into_iter().filter_map(|near| self.urls.get(near? as usize));
        let shared = self.environment.is_none() && neighbours.map(address).any(|near| near == (host.clone(), port));
        let place = if shared { format!("#{}", proxy + 1) } else { String::new() };
        format!("{}://{}:{port}{place}", url.scheme(), host.unwrap_or_default())
    }

    /// The proxies for a domain, given one of its URLs.
    pub fn choice(&self, url: impl FnOnce() -> Option<Url>) -> Choice {
        let Some(environment) = &self.environment else { return 0..self.len() as u32 };
        let proxy = url().and_then(|url| {
            environment.matcher.intercept(&url.origin().ascii_serialization().parse().ok()?)?;
            if url.scheme() == "https" { environment.https } else { environment.http }.proxy()
        });
        proxy.map_or(0..0, |proxy| proxy..proxy + 1)
    }

    /// How the client that [`Self::route`] makes for `proxy` sends a request for `url`.
    pub fn hop(&self, url: &Url, proxy: Option<u32>) -> Hop {
        let proxy = if self.environment.is_some() { self.choice(|| Some(url.clone())).next() } else { proxy };
        match proxy.map(|proxy| self.urls[proxy as usize].scheme()) {
            None => Hop::Direct,
            Some("socks5") => Hop::ProxyByAddress,
            Some(_) => Hop::ProxyByName,
        }
    }

    /// The hosts of the `socks5` proxies in the client for `proxy`. It looks up both these and the hosts of sites.
    pub fn socks_hosts(&self, proxy: Option<u32>) -> impl Iterator<Item = &str> {
        let used = if self.environment.is_some() { 0..self.len() as u32 } else { proxy.map_or(0..0, |it| it..it + 1) };
        used.map(|proxy| &self.urls[proxy as usize]).filter(|url| url.scheme() == "socks5").filter_map(Url::host_str)
    }

    pub fn route(&self, builder: ClientBuilder, proxy: Option<u32>) -> reqwest::Result<ClientBuilder> {
        let url = |proxy: u32| self.urls[proxy as usize].as_str();
        let mut routes = Vec::new();
        match &self.environment {
            // Every client gets both routes, since a domain's URLs may differ in scheme.
            Some(Environment { http, https, exemptions, .. }) => {
                let address = |route: &Route| match route {
                    Route::Direct => None,
                    Route::Proxy(proxy) => Some(url(*proxy).to_owned()),
                    Route::Unusable => Some(format!("http://{UNUSABLE_PROXY}")),
                };
                for route in [address(http).map(Proxy::http), address(https).map(Proxy::https)] {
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
        bail!("{} is not a proxy scheme; use http, https, socks5 or socks5h", safe_excerpt(&scheme));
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
