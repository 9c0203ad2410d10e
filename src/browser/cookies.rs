//! Moves cookies between the run and a tab, with the attributes that decide who may read them.

use cookie_store::{Cookie, CookieDomain};
use serde::Deserialize;
use serde_json::{Value, json};

/// An item of the parameters of `Network.setCookies`.
pub fn to_params(cookie: &Cookie<'_>) -> Option<Value> {
    let is_secure = cookie.secure().unwrap_or_default();
    let mut params = json!({
        "name": cookie.name(),
        "value": cookie.value(),
        "path": cookie.path.as_ref(),
        "secure": is_secure,
        "httpOnly": cookie.http_only().unwrap_or_default(),
    });
    let scheme = if is_secure { "https" } else { "http" };
    match &cookie.domain {
        CookieDomain::HostOnly(host) => params["url"] = format!("{scheme}://{host}/").into(),
        CookieDomain::Suffix(domain) => params["domain"] = format!(".{domain}").into(),
        CookieDomain::NotPresent | CookieDomain::Empty => return None,
    }
    Some(params)
}

/// The result of `Network.getCookies`.
#[derive(Deserialize)]
pub struct TabCookies {
    cookies: Vec<TabCookie>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TabCookie {
    name: String,
    value: String,
    domain: String,
    path: String,
    secure: bool,
    http_only: bool,
}

impl TabCookies {
    /// The `Set-Cookie` values of those that are not among the `given` ones.
    pub fn new_ones(&self, given: &[Cookie<'_>]) -> Vec<String> {
        let is_new = |cookie: &&TabCookie| given.iter().all(|old| old.name_value() != (&cookie.name, &cookie.value));
        self.cookies.iter().filter(is_new).map(TabCookie::to_header).collect()
    }
}

impl TabCookie {
    fn to_header(&self) -> String {
        let domain = self.domain.strip_prefix('.').map(|domain| format!("; Domain={domain}")).unwrap_or_default();
        let secure = if self.secure { "; Secure" } else { "" };
        let http_only = if self.http_only { "; HttpOnly" } else { "" };
        format!("{}={}; Path={}{domain}{secure}{http_only}", self.name, self.value, self.path)
    }
}
