//! Where a crawl may go, and how its start URL's redirects change that.

use percent_encoding::percent_decode_str;
use strum::{Display, EnumMessage, EnumString, IntoStaticStr, VariantArray};
use url::Url;

use crate::job::{Redirect, is_same_site};

/// Bounds the work for each page of a crawl whose start URL is very deep.
const MAX_FOLDERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumMessage, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Scope {
    /// The start URL's folder and everything under it
    Prefix,
    /// The start URL's host
    Host,
    /// The start URL's registrable domain, with its subdomains
    Site,
}

/// The host without `www.`.
pub fn bare_host(url: &Url) -> &str {
    let host = url.host_str().unwrap_or_default();
    host.strip_prefix("www.").unwrap_or(host)
}

/// A default port is left out of a parsed URL, so `http` and `https` on one host are the same host.
fn is_same_host(one: &Url, other: &Url) -> bool {
    bare_host(one) == bare_host(other) && one.port() == other.port()
}

/// Whether two URLs have the same path, apart from a slash at its end.
pub fn has_same_path(one: &Url, other: &Url) -> bool {
    one.path().trim_end_matches('/') == other.path().trim_end_matches('/')
}

impl Scope {
    pub fn contains(self, start: &Url, url: &Url) -> bool {
        let folder = || &start.path()[..=start.path().rfind('/').unwrap_or_default()];
        let decoded = |path| percent_decode_str(path).collect::<Vec<u8>>();
        match self {
            Self::Prefix => {
                is_same_host(start, url)
                    && (url.path().starts_with(folder()) || decoded(url.path()).starts_with(&decoded(folder())))
            }
            Self::Host => is_same_host(start, url),
            Self::Site => is_same_site(start, url),
        }
    }

    /// The folder that a crawl from `start` stays in, and then each folder above it. Only a prefix has any.
    pub fn folders_around(self, start: &Url) -> impl Iterator<Item = Url> {
        let own = start.join("./").ok().filter(|_| self == Self::Prefix);
        std::iter::successors(own, |folder| folder.join("../").ok().filter(|_| folder.path() != "/")).take(MAX_FOLDERS)
    }

    /// The URL that the scope is measured from, after a start URL's `redirects` have led to `end`. `None` if they have
    /// led to another site that need not be the start URL's new home, such as a login service or a parking page.
    pub fn base_after(self, redirects: &[Redirect], end: &Url) -> Option<Url> {
        let mut urls = redirects.iter().filter_map(|redirect| Url::parse(&redirect.url).ok()).chain([end.clone()]);
        let mut base = urls.next()?;
        let mut is_away = false;
        for (to, Redirect { status, .. }) in urls.zip(redirects) {
            let keeps_path = has_same_path(&to, &base);
            // An instant refresh, which has a status of success, is how static hosts move a page for good.
            let is_permanent = matches!(status, 200..=299 | 301 | 308);
            is_away = !is_same_site(&base, &to) && (is_away || !(is_permanent || keeps_path));
            if is_away {
                continue;
            }
            if keeps_path {
                // Whichever of the two ends in a slash shows that the path is a folder.
                let folder = if base.path().ends_with('/') { base.path() } else { to.path() }.to_owned();
                base = to;
                base.set_path(&folder);
            } else if !self.contains(&base, &to) {
                base = to;
            }
        }
        (!is_away).then_some(base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn each_scope_is_wider_than_the_last() {
        let start = url("http://www.example.com/~a/intro.html");
        for (link, expected) in [
            ("https://www.example.com/%7Ea/b/c", [true, true, true]),
            ("http://example.com/~a/", [true, true, true]),
            ("http://www.example.com/~ab", [false, true, true]),
            ("http://www.example.com:81/~a/", [false, false, true]),
            ("http://docs.example.com/~a/", [false, false, true]),
            ("http://www.example.org/~a/", [false, false, false]),
        ] {
            let contains = [Scope::Prefix, Scope::Host, Scope::Site].map(|scope| scope.contains(&start, &url(link)));
            assert_eq!(contains, expected, "{link}");
        }
    }

    #[test]
    fn a_redirect_moves_the_scope_only_if_the_start_url_has_moved() {
        for (route, expected) in [
            ("a.test/docs/ 302 www.a.test/docs/start/intro", Some("a.test/docs/")),
            ("a.test/ 302 a.test/en/home", Some("a.test/")),
            ("a.test/docs/ 308 a.test/docs", Some("a.test/docs/")),
            ("a.test/docs 301 a.test/docs/", Some("a.test/docs/")),
            ("a.test/docs/ 302 docs.a.test/v2/", Some("docs.a.test/v2/")),
            ("a.test/docs/ 301 b.test/ 302 b.test/en/intro", Some("b.test/")),
            ("a.test/docs/ 302 b.test/docs", Some("b.test/docs/")),
            ("a.test/docs/ 302 b.test/login 302 a.test/docs/intro", Some("a.test/docs/")),
            ("a.test/docs/ 302 b.test/", None),
            ("a.test/docs/ 302 b.test/login 301 b.test/login/", None),
        ] {
            let full = |text: &str| format!("http://{text}");
            let words: Vec<&str> = route.split(' ').collect();
            let hop = |pair: &[&str]| Some(Redirect { url: full(pair[0]), status: pair.get(1)?.parse().ok()? });
            let redirects: Vec<Redirect> = words.chunks(2).filter_map(hop).collect();
            let base = Scope::Prefix.base_after(&redirects, &url(&full(words[words.len() - 1])));
            assert_eq!(base.map(String::from), expected.map(full), "{route}");
        }
    }
}
