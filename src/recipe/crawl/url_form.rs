//! URLs that differ only in form. That alone never drops a URL: their pages must have the same text too.

use percent_encoding::percent_decode_str;
use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::scope::bare_host;

const INDEX_FILES: [&str; 2] = ["index", "default"];
const SESSION_PARAMETERS: [&str; 7] = ["sid", "cfid", "cftoken", "oscsid", "zenid", "ssid", "sess"];

/// A hash that is the same for all forms of `url`, which is in the normal form of a parsed URL.
pub fn hash(url: &str) -> u64 {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let rest = rest.strip_prefix("www.").unwrap_or(rest);
    let rest = rest.split_once('#').map_or(rest, |(before, _)| before);
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (folder, name) = path.rsplit_once('/').unwrap_or((path, ""));
    let is_index =
        name.split_once('.').is_some_and(|(stem, _)| INDEX_FILES.iter().any(|it| it.eq_ignore_ascii_case(stem)));
    let path = if is_index { folder } else { path };
    // Most URLs have none of the rest, and a crawl asks this of every link.
    if query.is_empty() && !path.bytes().any(|byte| matches!(byte, b'A'..=b'Z' | b'%' | b';' | b'(')) {
        return xxh3_64(path.trim_end_matches('/').as_bytes());
    }
    // Java puts its session id after a semicolon, and ASP.NET in a segment such as `(S(…))`.
    let segments = path.split('/').filter(|segment| !(segment.starts_with('(') && segment.ends_with("))")));
    let without_session = |segment: &str| {
        let mut parts = segment.split(';');
        let first = parts.next();
        plain(&first.into_iter().chain(parts.filter(|part| !is_session_id(&plain(part)))).collect::<Vec<_>>().join(";"))
    };
    let path = segments.map(without_session).collect::<Vec<_>>().join("/");
    let pairs = query.split('&').map(|pair| plain(&pair.replace('+', " ")).trim_start_matches("amp;").to_owned());
    let mut pairs: Vec<String> = pairs.filter(|pair| !pair.is_empty() && !is_session_id(pair)).collect();
    pairs.sort_unstable();
    pairs.dedup();
    pairs
        .iter()
        .fold(xxh3_64(path.trim_end_matches('/').as_bytes()), |hash, pair| xxh3_64_with_seed(pair.as_bytes(), hash))
}

/// Identifies the site on which pages are compared.
pub fn site(url: &Url) -> String {
    format!("{}:{}", bare_host(url), url.port().unwrap_or_default())
}

fn plain(text: &str) -> String {
    let bytes: Vec<u8> = percent_decode_str(text).collect();
    String::from_utf8(bytes).map_or_else(|_| text.to_lowercase(), |text| text.to_lowercase())
}

/// `pair` is `name=value`, in lower case.
fn is_session_id(pair: &str) -> bool {
    let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
    let is_random = value.len() >= 24 && value.bytes().all(|byte| byte.is_ascii_hexdigit());
    SESSION_PARAMETERS.contains(&name)
        || ["session", "sessid", "sess_id", "_sid"].iter().any(|word| name.contains(word))
        || ((name == "s" || name.ends_with("sid")) && is_random)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_of_one_url_are_equal_and_other_urls_are_not() {
        let groups = [
            "http://a.test/tea https://www.a.test/Tea/ http://a.test/t%65a/index.html http://a.test/tea/Default.aspx#x \
             http://a.test/tea;jsessionid=F00 http://a.test/tea?PHPSESSID=1 http://a.test/(S(abc))/tea http://a.test/tea? \
             http://a.test/tea?s=0123456789abcdef0123456789abcdef http://a.test/tea?XTCsid=0123456789abcdef0123456789ab",
            "http://a.test/?a=1&b=x+y http://a.test/?b=x%20y&a=1&a=1 http://a.test/index.php?a=1&amp;b=X+Y&sid=2",
            "http://a.test/tea?s=green",
            "http://a.test/tea;size=2",
            "http://a.test/?a=1&b=2",
            "http://a.test:81/tea",
            "http://b.a.test/tea",
        ];
        let hashes = |group: &str| group.split_whitespace().map(hash).collect::<std::collections::HashSet<_>>();
        groups.iter().for_each(|group| assert_eq!(hashes(group).len(), 1, "{group}"));
        assert_eq!(hashes(&groups.join(" ")).len(), groups.len());
    }
}
