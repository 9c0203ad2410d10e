//! Where a job's next request goes, and what its redirects have gathered on the way.

use base64::Engine;
use cookie_store::CookieStore;
use percent_encoding::{CONTROLS, percent_decode_str, percent_encode};
use reqwest::header::{HeaderMap, HeaderValue, SET_COOKIE};
use url::{Origin, Url};

use crate::secrets::Secrets;
use crate::text::safe_excerpt;

pub struct Target {
    /// Without credentials, so that it is safe to show and to record.
    pub url: Url,
    /// The credentials of a URL, as an `Authorization` value, and the only origin that gets them.
    login: Option<Box<(Origin, HeaderValue)>>,
    /// Once there has been a redirect.
    chain: Option<Box<Chain>>,
}

#[derive(Clone)]
struct Chain {
    /// The origin that the list named.
    home: Origin,
    hops: u16,
    cookies: CookieStore,
}

impl Target {
    pub fn new(mut url: Url) -> Self {
        Self { login: take_login(&mut url), url, chain: None }
    }

    /// The robots.txt that governs this target. It gets the same credentials, since it is on the same origin.
    pub fn robots(&self) -> Self {
        let url = self.url.join("/robots.txt").unwrap_or_else(|_| self.url.clone());
        let chain = self.chain.as_deref().map(|chain| Box::new(Chain { hops: 0, ..chain.clone() }));
        Self { url, login: self.login.clone(), chain }
    }

    /// Whether the user's headers may go here.
    pub fn is_home(&self) -> bool {
        self.chain.as_ref().is_none_or(|chain| chain.home == self.url.origin())
    }

    pub fn is_redirected(&self) -> bool {
        self.chain.as_ref().is_some_and(|chain| chain.hops > 0)
    }

    pub fn login(&self) -> Option<&HeaderValue> {
        self.login.as_deref().filter(|(origin, _)| *origin == self.url.origin()).map(|(_, login)| login)
    }

    pub fn cookies(&self) -> Option<&CookieStore> {
        self.chain.as_ref().map(|chain| &chain.cookies)
    }

    pub(super) fn follow(&self, location: &HeaderValue, headers: &HeaderMap, most_hops: u16) -> Result<Self, String> {
        let start = || Box::new(Chain { home: self.url.origin(), hops: 0, cookies: CookieStore::default() });
        let mut chain = self.chain.clone().unwrap_or_else(start);
        if chain.hops >= most_hops {
            return Err(format!("still redirected after --max-redirects {most_hops}"));
        }
        chain.hops += 1;
        // Browsers send bytes that are not UTF-8 back as they came, escaped.
        let location = match std::str::from_utf8(location.as_bytes()) {
            Ok(text) => text.to_owned(),
            Err(_) => percent_encode(location.as_bytes(), CONTROLS).to_string(),
        };
        let url = self.url.join(&location).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or_else(|| format!("redirected to {}, which is no http or https URL", safe_excerpt(&location)))?;
        url.set_fragment(None);
        for cookie in headers.get_all(SET_COOKIE) {
            // A cookie that the store refuses is one that a browser would drop too.
            let _ = chain.cookies.parse(&String::from_utf8_lossy(cookie.as_bytes()), &self.url);
        }
        Ok(Self { login: take_login(&mut url).or_else(|| self.login.clone()), url, chain: Some(chain) })
    }

    /// The forms in which a server might echo this target's credentials.
    pub fn login_secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        if let Some(encoded) = self.login.as_deref().and_then(|(_, login)| login.to_str().ok()?.strip_prefix("Basic "))
        {
            let pair = base64::prelude::BASE64_STANDARD.decode(encoded).unwrap_or_default();
            let pair = String::from_utf8_lossy(&pair);
            // A user with no password is a token.
            let pair = pair.trim_end_matches(':');
            secrets.add(pair.split_once(':').map_or(pair, |(_, password)| password));
            secrets.add(encoded);
        }
        secrets
    }
}

fn take_login(url: &mut Url) -> Option<Box<(Origin, HeaderValue)>> {
    let login = basic_login(url)?;
    let _ = (url.set_username(""), url.set_password(None));
    Some(Box::new((url.origin(), HeaderValue::from_str(&format!("Basic {login}")).ok()?)))
}

/// A URL's credentials in base64, if it has any.
pub(super) fn basic_login(url: &Url) -> Option<String> {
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
        target.follow(&HeaderValue::from_bytes(location).unwrap(), &HeaderMap::new(), 3)
    }

    #[test]
    fn credentials_stay_on_their_origin() {
        let listed = Target::new("http://me:h%75sh@a.test/".parse().unwrap());
        assert_eq!(
            (listed.url.as_str(), listed.login().unwrap().as_bytes()),
            ("http://a.test/", &b"Basic bWU6aHVzaA=="[..])
        );
        for elsewhere in ["https://a.test/", "//a.test:81/", "//b.test/"] {
            let away = follow(&listed, elsewhere.as_bytes()).unwrap();
            assert!(away.login().is_none() && !away.is_home() && !away.robots().is_home());
            assert!(follow(&away, b"http://a.test/back").unwrap().login().is_some());
        }
        let struck = listed.login_secrets().redact("me hush bWU6aHVzaA==");
        assert!(struck.starts_with("me ") && !struck.contains("hush") && !struck.contains("bWU6"), "{struck}");
    }

    #[test]
    fn odd_locations_are_followed_as_a_browser_would() {
        let listed = Target::new("http://a.test/x/y".parse().unwrap());
        assert_eq!(follow(&listed, b"caf\xe9 au lait#top").unwrap().url.path(), "/x/caf%E9%20au%20lait");
        assert!(follow(&listed, b"file:///etc/passwd").is_err());
    }
}
