//! Finds a redirect that is made with a `Refresh` header or `<meta http-equiv="refresh">`.

use url::Url;

use super::entities::decode_attribute;
use super::html::Tokenizer;
use super::links::http_url;

/// How much of a page is searched.
const SEARCH_BYTES: usize = 64 << 10;
/// After a longer delay, the page is meant to be read first.
const MAX_DELAY_SECONDS: f64 = 1.0;

/// The HTTP or HTTPS URL that the response from `url` leads to within one second. It may be the page's own.
/// `html_start` is empty for a body that is not HTML.
pub fn refresh_target(url: &Url, header: Option<&str>, html_start: &[u8]) -> Option<Url> {
    match header.and_then(parse_instruction) {
        Some(link) => http_url(url, &link),
        None => from_meta_tag(url, &html_start[..html_start.len().min(SEARCH_BYTES)]),
    }
}

fn from_meta_tag(url: &Url, html: &[u8]) -> Option<Url> {
    // This runs on every page, and few have the tag. The rare letter in "http-equiv" is the fastest thing to find.
    memchr::memchr2_iter(b'q', b'Q', html).find(|&at| continues_as_refresh(&html[at + 1..]))?;
    let text = |value| decode_attribute(&String::from_utf8_lossy(value)).into_owned();
    // A browser acts on the tag at once, so only a `<base>` before it counts.
    let mut base = None;
    let mut tokenizer = Tokenizer::new(html, 0);
    while let Some(name) = tokenizer.next_of(&["meta", "base"], true) {
        if name == "base" {
            base = base.or_else(|| url.join(&text(tokenizer.attribute("href")?)).ok());
        } else if tokenizer
            .attribute("http-equiv")
            .is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(b"refresh"))
            && let Some(content) = tokenizer.attribute("content")
        {
            return http_url(base.as_ref().unwrap_or(url), &parse_instruction(&text(content))?);
        }
    }
    None
}

/// Whether `text` is the rest of `http-equiv="refresh"` after the `q`.
fn continues_as_refresh(text: &[u8]) -> bool {
    let Some((word, rest)) = text.split_at_checked(3) else { return false };
    let value = rest.iter().filter(|byte| !byte.is_ascii_whitespace() && !b"=\"'".contains(byte));
    word.eq_ignore_ascii_case(b"uiv") && value.take(7).map(u8::to_ascii_lowercase).eq(*b"refresh")
}

/// Reads a value such as `0; url='/new'`, as the HTML standard does.
fn parse_instruction(value: &str) -> Option<String> {
    let (delay, rest) = value.trim().split_once([';', ',', ' ', '\t', '\n'])?;
    let is_number = delay.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    delay.parse::<f64>().ok().filter(|&seconds| is_number && seconds <= MAX_DELAY_SECONDS)?;
    let rest = rest.trim_start().trim_start_matches([';', ',']).trim_start();
    let url = match rest.split_once('=') {
        Some((name, url)) if name.trim_end().eq_ignore_ascii_case("url") => url.trim_start(),
        _ => rest,
    };
    let url = match url.chars().next()? {
        quote @ ('"' | '\'') => url[1..].split(quote).next()?.trim(),
        _ => url,
    };
    (!url.is_empty()).then(|| url.into())
}

#[cfg(test)]
mod tests {
    /// The path and query.
    fn refresh_target(header: Option<&str>, html: &[u8]) -> Option<String> {
        let target = super::refresh_target(&"http://a.test/old/".parse().unwrap(), header, html)?;
        Some(target[url::Position::BeforePath..].into())
    }

    #[test]
    fn a_tag_is_resolved_against_the_first_base_and_a_header_is_not() {
        let page = b"<base target=x><base href=/v2/><base href=/v3/><meta http-equiv=refresh content='0;url=intro'>";
        assert_eq!(refresh_target(None, page).as_deref(), Some("/v2/intro"));
        assert_eq!(refresh_target(Some("0;url=intro"), page).as_deref(), Some("/old/intro"));
    }

    #[test]
    fn a_prompt_refresh_to_a_url_is_found_however_it_is_written() {
        for value in ["0;url=/a?b=1", " 1 ; URL = '/a?b=1' x", "0.5, /a?b=1", "0 url=\"/a?b=1"] {
            assert_eq!(refresh_target(Some(value), b"").as_deref(), Some("/a?b=1"), "{value}");
        }
        let page = b"<title>q</title><META content='0; url=/a?b=1&amp;c=2' HTTP-EQUIV = Refresh>";
        assert_eq!(refresh_target(None, page).as_deref(), Some("/a?b=1&c=2"));
    }

    #[test]
    fn slow_refreshes_reloads_and_inactive_tags_are_ignored() {
        for value in ["2; url=/a", "1.5; url=/a", "0", "0; url=", "-1; url=/a", "url=/a", ""] {
            assert_eq!(refresh_target(Some(value), b""), None, "{value}");
        }
        let tag = "<meta http-equiv=refresh content='0;url=/a'>";
        for wrapper in ["<noscript>#</noscript>", "<!-- # -->", "<script>\"#\"</script>", "<textarea>#", "<p id=\"#\">"]
        {
            assert_eq!(refresh_target(None, wrapper.replace('#', tag).as_bytes()), None, "{wrapper}");
        }
    }
}
