//! Where a job's next request goes, and the redirects and cookies that it has collected on the way.

use base64::Engine;
use cookie_store::CookieStore;
use http::{HeaderValue, Method};
use percent_encoding::{CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::address::{drop_anchor, drop_login};
use super::address_space::AddressSpace;
use super::cookie::{SetCookie, latest_cookies, set_cookie};
use crate::secrets::Secrets;
use crate::text::safe_excerpt;

/// A job keeps this many of the latest `Set-Cookie` headers.
const MAX_COOKIES: usize = 200;

/// The method and body of a request.
#[derive(Clone, Default)]
pub struct Payload {
    pub method: Method,
    /// The body's Content-Type, and the body.
    pub body: Option<(&'static str, String)>,
}

/// A URL that answered with a redirect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Redirect {
    pub url: String,
    pub status: u16,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    /// It has no credentials, so it is safe to show and to record.
    pub url: Url,
    /// Where the first request of the job's start URL went. `None` until that has been answered.
    pub began_at: Option<AddressSpace>,
    /// Most requests have none of this, so it is boxed.
    context: Option<Box<Context>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Context {
    /// The only origin that is sent the user's secret headers. `None` means the origin of `url`.
    home: Option<String>,
    login: Option<Login>,
    redirects: Vec<Redirect>,
    /// A redirect has turned the job's method into GET.
    is_get: bool,
    /// The cookies that the job has inherited or received.
    cookies: Vec<SetCookie>,
    /// A page of another site makes the request, so it gets none of the user's cookies.
    is_third_party: bool,
}

/// The credentials of a URL.
#[derive(Clone, Serialize, Deserialize)]
struct Login {
    /// The only origin that is sent them.
    origin: String,
    base64: String,
}

impl Target {
    /// The target of a listed URL.
    pub fn new(mut url: Url) -> Self {
        let context = take_login(&mut url).map(|login| Box::new(Context { login: Some(login), ..Context::default() }));
        Self { url, began_at: None, context }
    }

    /// The target of a discovered URL. It gets the user's secrets only if it has the origin of the `start` URL.
    pub fn discovered(mut url: Url, mut start: Option<Url>, began_at: Option<AddressSpace>) -> Self {
        let began_at = began_at.or_else(|| AddressSpace::presumed(start.as_ref(), &url));
        let login = take_login(&mut url).or(start.as_mut().and_then(take_login));
        let home = Some(start.as_ref().map_or("", origin)).filter(|&home| home != origin(&url)).map(String::from);
        let context =
            (home.is_some() || login.is_some()).then(|| Box::new(Context { home, login, ..Context::default() }));
        Self { url, began_at, context }
    }

    /// The robots.txt that governs this target. It gets the same credentials, since it has the same origin.
    pub fn robots(&self) -> Self {
        let url = self.url.join("/robots.txt").unwrap_or_else(|_| self.url.clone());
        let context = self.context.as_deref().map(|context| Context { redirects: Vec::new(), ..context.clone() });
        Self { url, began_at: self.began_at, context: context.map(Box::new) }
    }

    /// The target of a request that this target's page makes in the browser. A page cannot use the user's secrets on
    /// another site.
    pub fn of_resource(&self, mut url: Url, began_at: Option<AddressSpace>, is_third_party: bool) -> Self {
        let own = self.context.as_deref().filter(|_| !is_third_party);
        let home =
            own.and_then(|own| own.home.as_deref()).unwrap_or(if is_third_party { "" } else { origin(&self.url) });
        let login = take_login(&mut url).or(own.and_then(|own| own.login.clone()));
        let began_at = began_at.or_else(|| AddressSpace::presumed(Some(&self.url), &url));
        let context = Context { home: Some(home.into()), login, is_third_party, ..Context::default() };
        Self { url, began_at, context: Some(Box::new(context)) }
    }

    pub fn is_third_party(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.is_third_party)
    }

    /// Whether the user's secret headers may be sent here.
    pub fn is_home(&self) -> bool {
        self.context.as_ref().and_then(|context| context.home.as_deref()).is_none_or(|home| home == origin(&self.url))
    }

    pub fn redirects(&self) -> &[Redirect] {
        self.context.as_ref().map_or(&[], |context| &context.redirects)
    }

    /// Whether a redirect has turned the job's request into a GET without a body.
    pub fn is_get(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.is_get)
    }

    /// The `Authorization` value for a URL's credentials, if they belong to this origin.
    pub fn login(&self) -> Option<HeaderValue> {
        let login = self.context.as_ref()?.login.as_ref().filter(|login| login.origin == origin(&self.url))?;
        HeaderValue::try_from(format!("Basic {}", login.base64)).ok()
    }

    /// The cookies that earlier responses to this job have set.
    pub fn cookies(&self) -> Option<CookieStore> {
        let cookies = &self.context.as_ref().filter(|context| !context.cookies.is_empty())?.cookies;
        let mut store = CookieStore::default();
        for (url, cookie) in cookies {
            Url::parse(url).iter().for_each(|url| set_cookie(&mut store, cookie, url));
        }
        Some(store)
    }

    /// Keeps the `Set-Cookie` values of this target's response for the job's later requests.
    pub fn add_cookies(&mut self, values: Vec<String>) {
        for value in values {
            let cookies = &mut self.context.get_or_insert_default().cookies;
            cookies.push((self.url.to_string(), value));
            cookies.drain(..cookies.len().saturating_sub(MAX_COOKIES));
        }
    }

    /// This target with the cookies of the pages that led to its job.
    pub fn inheriting(mut self, cookies: &[SetCookie]) -> Self {
        if !cookies.is_empty() {
            self.context.get_or_insert_default().cookies = cookies.into();
        }
        self
    }

    /// The cookies for the jobs that this target's page leads to, given the `Set-Cookie` values of its response.
    pub fn cookies_to_pass_on(&self, values: &[String], is_withheld: impl Fn(&str) -> bool) -> Vec<SetCookie> {
        let mut received = self.context.as_ref().map(|context| context.cookies.clone()).unwrap_or_default();
        received.extend(values.iter().take(MAX_COOKIES).map(|value| (self.url.to_string(), value.clone())));
        latest_cookies(&received, is_withheld)
    }

    /// Moves on to `location`, after a response with `status` to a request with `method`.
    pub fn follow(&mut self, status: u16, location: &[u8], method: &Method, max_redirects: u16) -> Result<(), String> {
        if self.redirects().len() >= max_redirects.into() {
            return Err(format!("still redirected after --max-redirects ({max_redirects})"));
        }
        // Browsers send bytes that are not UTF-8 back as they came, percent-encoded.
        let location =
            str::from_utf8(location).map_or_else(|_| percent_encode(location, CONTROLS).to_string(), String::from);
        let url = self.url.join(&location).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or_else(|| format!("redirected to {}, which is not an http or https URL", safe_excerpt(&location)))?;
        drop_anchor(&mut url);
        let context = self.context.get_or_insert_default();
        context.home.get_or_insert_with(|| origin(&self.url).to_owned());
        context.login = take_login(&mut url).or(context.login.take());
        context.is_get |= match status {
            307 | 308 => false,
            300..=302 => method == Method::POST,
            _ => method != Method::HEAD,
        };
        context.redirects.push(Redirect { url: std::mem::replace(&mut self.url, url).into(), status });
        Ok(())
    }

    /// `text` without the run's `secrets` and this target's own credentials.
    pub fn redact(&self, text: &str, secrets: &Secrets) -> String {
        self.login_secrets().redact(&secrets.redact(text))
    }

    /// The forms in which a server might echo this target's credentials.
    fn login_secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        if let Some(login) = self.context.as_ref().and_then(|context| context.login.as_ref()) {
            let pair = base64::prelude::BASE64_STANDARD.decode(&login.base64).unwrap_or_default();
            let pair = String::from_utf8_lossy(&pair);
            // A user name with no password is a token.
            let pair = pair.trim_end_matches(':');
            secrets.add(pair.split_once(':').map_or(pair, |(_, password)| password));
            secrets.add(&login.base64);
        }
        secrets
    }
}

/// The scheme, host and port of a URL that has no credentials.
fn origin(url: &Url) -> &str {
    &url[..Position::BeforePath]
}

fn take_login(url: &mut Url) -> Option<Login> {
    let base64 = basic_login(url)?;
    drop_login(url);
    Some(Login { origin: origin(url).into(), base64 })
}

/// A URL's credentials in base64, if it has any.
pub fn basic_login(url: &Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair: Vec<u8> =
        percent_decode_str(&format!("{}:{}", url.username(), url.password().unwrap_or_default())).collect();
    Some(base64::prelude::BASE64_STANDARD.encode(pair))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(target: &Target, location: &[u8]) -> Result<Target, String> {
        let mut next = target.clone();
        next.follow(302, location, &Method::GET, 3).map(|()| next)
    }

    #[test]
    fn credentials_stay_on_their_origin() {
        let start: Url = "http://me:h%75sh@a.test/".parse().unwrap();
        let listed = Target::new(start.clone());
        assert_eq!(
            (listed.url.as_str(), listed.login().unwrap().as_bytes()),
            ("http://a.test/", &b"Basic bWU6aHVzaA=="[..])
        );
        for elsewhere in ["https://a.test/", "http://a.test:81/", "http://b.test/"] {
            let discovered = Target::discovered(elsewhere.parse().unwrap(), Some(start.clone()), None);
            for away in [follow(&listed, elsewhere.as_bytes()).unwrap(), discovered] {
                assert!(away.login().is_none() && !away.is_home() && !away.robots().is_home());
                let back = follow(&away, b"http://a.test/back").unwrap();
                assert!(back.login().is_some() && back.is_home());
            }
        }
        let redacted = listed.login_secrets().redact("me hush bWU6aHVzaA==");
        assert!(redacted.starts_with("me ") && !redacted.contains("hush") && !redacted.contains("bWU6"), "{redacted}");
    }

    #[test]
    fn odd_locations_are_followed_as_a_browser_would() {
        let listed = Target::new("http://a.test/x/y".parse().unwrap());
        assert_eq!(follow(&listed, b"caf\xe9 au lait#top").unwrap().url.path(), "/x/caf%E9%20au%20lait");
        assert!(follow(&listed, b"file:///etc/passwd").is_err());
    }

    #[test]
    fn only_307_and_308_keep_a_post() {
        let becomes_get = |status| {
            let mut target = Target::new("http://a.test/".parse().unwrap());
            target.follow(status, b"/b", &Method::POST, 1).map(|()| target.is_get()).unwrap()
        };
        assert_eq!([301, 302, 303, 307, 308].map(becomes_get), [true, true, true, false, false]);
    }
}
