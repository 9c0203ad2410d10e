//! From a list's value to a URL.

use std::net::Ipv4Addr;

use url::{Host, Position, Url};

/// The longest line of a list, and so the longest URL.
pub const MAX_LINE: usize = 64 * 1024;

/// A URL in its normal form. Parsing is most of the cost of reading a list or an output, and most URLs need none.
pub enum Address<'a> {
    AsWritten { text: &'a str, host: &'a str, port: u16 },
    Parsed(Url),
}

impl<'a> Address<'a> {
    pub fn of(text: &'a str) -> Result<Self, String> {
        Self::as_written(text).map_or_else(|| parse_url(text).map(Self::Parsed), Ok)
    }

    /// `Some` only if parsing is sure to change nothing.
    fn as_written(text: &'a str) -> Option<Self> {
        let (rest, usual_port) =
            text.strip_prefix("https://").zip(Some(443)).or(text.strip_prefix("http://").zip(Some(80)))?;
        let (authority, path) = rest.split_at(rest.find('/')?);
        let (host, port) = split_port(authority);
        let plain_port =
            port.is_none_or(|port| port != usual_port && !authority[host.len() + 1..].starts_with(['0', '+']));
        let plain_name = host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
            && host.rsplit('.').next()?.starts_with(|c: char| c.is_ascii_lowercase())
            && !host.contains("xn--");
        let is_kept =
            |byte: u8| matches!(byte, b'a'..=b'z' | b'?'..=b'Z' | b'('..=b';' | b'$'..=b'&' | b'_' | b'=' | b'~');
        // `/.` and `/%` may begin a segment that means this folder or the one above.
        let plain_path = path.bytes().all(is_kept) && !path.contains("/.") && !path.contains("/%");
        let is_plain =
            plain_port && plain_path && (plain_name || host.parse::<Ipv4Addr>().is_ok()) && text.len() <= MAX_LINE;
        is_plain.then_some(Self::AsWritten { text, host, port: port.unwrap_or(usual_port) })
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::AsWritten { text, .. } => text,
            Self::Parsed(url) => url.as_str(),
        }
    }

    pub fn host_and_port(&self) -> (&str, u16) {
        match self {
            Self::AsWritten { host, port, .. } => (host, *port),
            Self::Parsed(url) => host_and_port(url),
        }
    }
}

pub fn host_and_port(url: &Url) -> (&str, u16) {
    (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

/// Reads a list's value as a URL. The error never repeats the value, which may hold a password.
pub fn parse_url(text: &str) -> Result<Url, String> {
    if text.len() > MAX_LINE {
        return Err("the line is longer than 64 KiB".into());
    }
    let mut url = match scheme(text) {
        Some(name) if name.eq_ignore_ascii_case("http") || name.eq_ignore_ascii_case("https") => {
            Url::parse(text).map_err(|cause| format!("not a URL: {cause}"))?
        }
        Some(name) => return Err(format!("only http and https are fetched, not {name}")),
        None => without_scheme(text).ok_or("not a URL: it has no scheme, and no host with a dot or a port")?,
    };
    drop_anchor(&mut url);
    Ok(url)
}

/// Removes a fragment that names a place in a page. One such as `#/tea/1` or `#!tea` names a page of an application.
pub fn drop_anchor(url: &mut Url) {
    let names_page = |fragment: &str| fragment.starts_with(['/', '!']) && !fragment.trim_matches(['/', '!']).is_empty();
    if url.fragment().is_some_and(|fragment| !names_page(fragment)) {
        url.set_fragment(None);
    }
}

pub fn drop_login(url: &mut Url) {
    // These fail only for a URL that cannot have a login.
    let _ = url.set_username("");
    let _ = url.set_password(None);
}

/// The same as [`parse_url`]. The host is most of the work, so it is taken from a `neighbour` that has it too.
pub fn parse_url_beside(text: &str, neighbour: &Url) -> Result<Url, String> {
    let is_plain_path = |path: &&str| matches!(path.as_bytes(), [b'/', next, ..] if next.is_ascii_alphanumeric());
    let path = text.strip_prefix(&neighbour[..Position::BeforePath]).filter(is_plain_path);
    let Some(mut url) = path.and_then(|path| neighbour.join(path).ok()) else { return parse_url(text) };
    drop_anchor(&mut url);
    Ok(url)
}

/// The scheme that `text` starts with. In `localhost:8080/a` the part before the colon is a host.
pub fn scheme(text: &str) -> Option<&str> {
    let (name, rest) = text.split_once(':')?;
    let well_formed = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let port = rest.split(['/', '?', '#']).next().is_some_and(|port| port.parse::<u16>().is_ok());
    (well_formed && !port).then_some(name)
}

fn without_scheme(text: &str) -> Option<Url> {
    let text = text.strip_prefix("//").unwrap_or(text);
    let authority = text.split(['/', '?', '#']).next()?;
    // An `@` here is an e-mail address far more often than a login.
    if !authority.trim_matches('.').contains(['.', ':']) || authority.contains(['@', ',', ';', '\t']) {
        return None;
    }
    let url = Url::parse(&format!("https://{text}")).ok()?;
    match url.host()? {
        // WHATWG reads `3.14` and `12:30` as addresses; in a list they are numbers.
        Host::Ipv4(_) => authority.split(':').next()?.parse::<Ipv4Addr>().is_ok().then_some(url),
        Host::Ipv6(_) => Some(url),
        Host::Domain(name) => {
            let last = name.trim_end_matches('.').rsplit('.').next()?;
            let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            (plain && last.starts_with(|c: char| c.is_ascii_alphabetic())).then_some(url)
        }
    }
}

pub fn split_port(name: &str) -> (&str, Option<u16>) {
    name.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?)))).unwrap_or((name, None))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_dot_or_a_port_means_https() {
        for (text, want) in [
            ("example.test/a b", "https://example.test/a%20b"),
            ("localhost:8080", "https://localhost:8080/"),
            ("127.0.0.1:81/x#top", "https://127.0.0.1:81/x"),
            ("[::1]:81", "https://[::1]:81/"),
            ("//example.test", "https://example.test/"),
            ("example.test/?to=http://a", "https://example.test/?to=http://a"),
            ("HTTP://Bücher.test/é", "http://xn--bcher-kva.test/%C3%A9"),
        ] {
            assert_eq!(parse_url(text).unwrap().as_str(), want);
        }
    }

    #[test]
    fn numbers_words_and_other_schemes_are_no_urls() {
        let texts = ["", "3.14", "12:30", "1.2.3", "1.5e3", "$4.50", "word", "Inc.", "a b.c", "me@example.test"];
        for text in texts.into_iter().chain(["ftp://a.test", "mailto:a@b.test", "http://", "/a.html"]) {
            assert!(parse_url(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1500, ..crate::seeded_cases() })]

        #[test]
        fn skipping_the_parser_changes_nothing(
            text in "https?://([a-]|\\.|xn--|0x|0|1|1\\.2\\.3\\.|A|@){0,4}[a1](:[+0]?(80|443|8|99999)?)?/([a/.?]|%2e|[ -~]){0,5}",
        ) {
            if let Some(address) = Address::as_written(&text) {
                let url = parse_url(&text).unwrap();
                prop_assert_eq!((address.as_str(), address.host_and_port()), (url.as_str(), host_and_port(&url)));
            }
        }

        #[test]
        fn borrowing_a_host_changes_nothing(text in "http://a\\.test(:81)?/?a?([/\\\\.?#@\t]|%2e|[ -~]|é){0,6}") {
            prop_assert_eq!(parse_url_beside(&text, &"http://a.test/b/c?d".parse().unwrap()), parse_url(&text));
        }
    }

    #[test]
    fn usual_urls_skip_the_parser() {
        assert!(
            ["https://a.test/b-1/c.html?d=e%20f&g", "http://127.0.0.1:81/"]
                .iter()
                .all(|it| Address::as_written(it).is_some())
        );
    }
}
