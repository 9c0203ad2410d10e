//! Which cookies are kept, and which a page passes on to the jobs that it leads to.

use cookie_store::{CookieStore, RawCookie};
use url::{Position, Url};

/// Every discovered job stores the cookies that it inherits, and servers refuse a longer `Cookie` header anyway.
const MAX_BYTES: usize = 8 << 10;

/// A `Set-Cookie` value, after the URL that sent it.
pub type SetCookie = (String, String);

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

/// The latest value of each cookie in `received`, oldest first. A cookie is left out if `is_withheld` holds for its name.
pub fn latest_cookies(received: &[SetCookie], is_withheld: impl Fn(&str) -> bool) -> Vec<SetCookie> {
    let mut identities = Vec::new();
    let mut kept = Vec::new();
    let mut bytes = 0;
    for (url, value) in received.iter().rev() {
        let Some((url, cookie)) = Url::parse(url).ok().zip(RawCookie::parse(value.as_str()).ok()) else { continue };
        // Only the URL's folder bears on a cookie.
        let folder = &url.path()[..=url.path().rfind('/').unwrap_or_default()];
        let domain = cookie.domain().or(url.host_str()).map(str::to_ascii_lowercase);
        let identity = (cookie.name().to_owned(), domain, cookie.path().unwrap_or(folder).to_owned());
        if identities.contains(&identity) || is_withheld(cookie.name()) {
            continue;
        }
        identities.push(identity);
        bytes += cookie.name().len() + cookie.value().len();
        if bytes <= MAX_BYTES && value.len() <= MAX_BYTES {
            kept.push((format!("{}{folder}", &url[..Position::BeforePath]), value.clone()));
        }
    }
    kept.reverse();
    kept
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

    #[test]
    fn only_the_latest_value_of_each_cookie_is_passed_on() {
        let received = [
            ("http://a.test/x/1?q", "a=1; Path=/"),
            ("http://a.test/x/1?q", "b=1"),
            ("http://b.test/", "a=other; Path=/"),
            ("http://a.test/y/2", "a=2; Path=/"),
            ("http://a.test/y/2", "b=2"),
            ("http://a.test/y/2", "secret=1"),
            ("http://a.test/y/2", "no cookie"),
        ];
        let kept = latest_cookies(&received.map(|(url, value)| (url.into(), value.into())), |name| name == "secret");
        let kept: Vec<_> = kept.iter().map(|(url, value)| format!("{url} {value}")).collect();
        assert_eq!(
            kept,
            [
                "http://a.test/x/ b=1",
                "http://b.test/ a=other; Path=/",
                "http://a.test/y/ a=2; Path=/",
                "http://a.test/y/ b=2"
            ]
        );
    }
}
