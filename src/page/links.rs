//! Resolves the links in a page to absolute URLs.

use url::Url;

/// The user's login for a page must not be passed on to the URLs that the page links to.
pub fn without_login(url: &Url) -> Url {
    let mut url = url.clone();
    // These fail only for a URL that cannot have a login.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url
}

/// Returns `None` if `link` is blank or invalid, or has a scheme that cannot be fetched, such as `mailto:`.
pub fn http_url(base: &Url, link: &str) -> Option<Url> {
    let link = Some(link.trim()).filter(|link| !link.is_empty())?;
    base.join(link).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
