//! Resolves the links in a page to absolute URLs.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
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
    http_url_in(UTF_8, base, link)
}

/// The same for a page in `encoding`, in which a browser encodes the link's query.
pub fn http_url_in(encoding: &'static Encoding, base: &Url, link: &str) -> Option<Url> {
    let link = Some(link.trim()).filter(|link| !link.is_empty())?;
    let url = if encoding == UTF_8 || link.is_ascii() {
        base.join(link)
    } else {
        Url::options().base_url(Some(base)).encoding_override(Some(&|query| encode(encoding, query))).parse(link)
    };
    url.ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// A character that the charset lacks becomes a numeric reference, escaped so that it does not split the query.
fn encode<'a>(encoding: &'static Encoding, query: &'a str) -> Cow<'a, [u8]> {
    let (bytes, _, has_references) = encoding.encode(query);
    if !has_references {
        return bytes;
    }
    let encode_one = |character: char| match encoding.encode(character.encode_utf8(&mut [0; 4])) {
        (_, _, true) => format!("%26%23{}%3B", u32::from(character)).into_bytes(),
        (bytes, ..) => bytes.into_owned(),
    };
    query.chars().flat_map(encode_one).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_query_is_in_the_pages_charset() {
        let url = super::http_url_in(encoding_rs::WINDOWS_1252, &"http://a.test/".parse().unwrap(), "é?q=é&r=茶");
        assert_eq!(url.unwrap().as_str(), "http://a.test/%C3%A9?q=%E9&r=%26%2333590%3B");
    }
}
