//! Which cookies are kept.

use cookie_store::{CookieStore, RawCookie};
use url::Url;

/// Stores one `Set-Cookie` value that came from `url`, unless a browser would drop it.
pub fn set_cookie(store: &mut CookieStore, value: &str, url: &Url) {
    if let Ok(cookie) = RawCookie::parse(value) {
        insert_cookie(store, cookie, url);
    }
}

/// Returns whether the cookie was kept. One for a public suffix, such as `co.uk`, would go to unrelated sites. It is
/// kept only if that is the very host of `url`, and then for that host alone (RFC 6265, section 5.3).
pub fn insert_cookie(store: &mut CookieStore, mut cookie: RawCookie<'_>, url: &Url) -> bool {
    let domain = cookie.domain().and_then(|domain| url::Host::parse(domain).ok()).map(|host| host.to_string());
    if let Some(domain) = domain.filter(|domain| psl::domain_str(domain.trim_end_matches('.')).is_none()) {
        if url.host_str() != Some(&domain) {
            return false;
        }
        cookie.unset_domain();
    }
    store.insert_raw(&cookie, url).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_for_a_public_suffix_reaches_no_other_site() {
        for (from, domain, to, is_sent) in [
            ("a.co.uk", "co.uk", "b.co.uk", false),
            ("a.co.uk", ".CO.uk", "a.co.uk", false),
            ("a.github.io", "github.io", "b.github.io", false),
            ("a.test", "test", "b.test", false),
            ("github.io", "github.io", "b.github.io", false),
            ("localhost", "localhost", "localhost", true),
            ("127.0.0.1", "127.0.0.1", "127.0.0.1", true),
            ("www.a.co.uk", "a.co.uk", "shop.a.co.uk", true),
        ] {
            let url = |host| Url::parse(&format!("http://{host}/")).unwrap();
            let mut store = CookieStore::default();
            set_cookie(&mut store, &format!("id=1; Domain={domain}"), &url(from));
            assert_eq!(!store.matches(&url(to)).is_empty(), is_sent, "{from} for {domain}");
        }
    }
}
