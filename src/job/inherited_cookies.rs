//! The cookies that a page passes on to the jobs that it leads to.

use cookie_store::RawCookie;
use url::{Position, Url};

/// Every discovered job stores them, and servers refuse a longer `Cookie` header anyway.
const MAX_BYTES: usize = 8 << 10;

/// A `Set-Cookie` value, after the URL that sent it.
pub type SetCookie = (String, String);

/// The latest value of each cookie in `received`, oldest first. A cookie is left out if `is_withheld` holds for its name.
pub fn to_pass_on(received: &[SetCookie], is_withheld: impl Fn(&str) -> bool) -> Vec<SetCookie> {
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
        let kept = to_pass_on(&received.map(|(url, value)| (url.into(), value.into())), |name| name == "secret");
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
