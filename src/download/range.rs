//! When and how a partial body may be continued, following RFC 9110, sections 8.8, 13.1.5 and 14.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use http::header::{
    ACCEPT_ENCODING, CONTENT_DISPOSITION, CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, DATE, ETAG, HeaderMap,
    HeaderName, HeaderValue, IF_RANGE, LAST_MODIFIED, RANGE,
};
use serde::{Deserialize, Serialize};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

/// The statuses that answer a range request, apart from the 200 of a server that sends the whole body.
pub const RANGE_REPLIES: [u16; 3] = [206, 412, 416];
/// How many of the stored bytes are compared with a range that repeats them.
pub const OVERLAP: u64 = 4096;
/// A 206 may leave out these headers, because the client has them from the first response.
const KEPT_HEADERS: [HeaderName; 3] = [CONTENT_TYPE, CONTENT_DISPOSITION, CONTENT_ENCODING];
/// If a response has no `Date`, this machine's clock stands in for the server's, and may be ahead by this much.
const CLOCK_MARGIN: Duration = Duration::from_secs(60);

/// One version of a body, which every range that is added to a partial file must belong to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    /// A hash of the URL. A job's redirects may lead to another one each time, as with mirrors and signed URLs.
    url: u64,
    validator: Validator,
    pub len: Option<u64>,
    /// The bytes of each of [`KEPT_HEADERS`].
    headers: [Option<Vec<u8>>; 3],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Validator {
    Etag(String),
    LastModified(String),
}

impl Version {
    /// `None` if the response has no strong validator, so that nothing could prove a later range to be part of it.
    pub fn of(url: &Url, headers: &HeaderMap, len: Option<u64>, now: SystemTime) -> Option<Self> {
        let validator = if headers.contains_key(ETAG) {
            let is_strong = |tag: &&str| !tag.is_empty() && !tag.to_ascii_uppercase().starts_with("W/");
            Validator::Etag(text(headers, &ETAG).filter(is_strong)?.into())
        } else {
            let time = |name| httpdate::parse_http_date(text(headers, name)?).ok();
            // A file can change again within the second that its date names.
            let is_strong = time(&LAST_MODIFIED)? < time(&DATE).unwrap_or(now - CLOCK_MARGIN);
            Validator::LastModified(text(headers, &LAST_MODIFIED).filter(|_| is_strong)?.into())
        };
        let headers = KEPT_HEADERS.map(|name| headers.get(name).map(|value| value.as_bytes().into()));
        Some(Self { url: xxh3_64(url.as_str().as_bytes()), validator, len, headers })
    }

    /// The bytes that a 206 holds, if they belong to this version and leave no gap after the first `stored` bytes.
    pub fn accept(&mut self, headers: &HeaderMap, stored: u64) -> Option<Range<u64>> {
        // Some servers honour `Range` and ignore `If-Range`, so the reply's own validator is checked too. A 206 must
        // repeat an `ETag`, but should leave out `Last-Modified` (section 15.3.7).
        let is_same = match &self.validator {
            Validator::Etag(tag) => text(headers, &ETAG) == Some(tag),
            Validator::LastModified(date) => text(headers, &LAST_MODIFIED).is_none_or(|it| it == date),
        };
        let [_, _, encoding] = &self.headers;
        let has_same_encoding =
            headers.get(CONTENT_ENCODING).is_none_or(|it| Some(it.as_bytes()) == encoding.as_deref());
        let (range, len) = parse_content_range(text(headers, &CONTENT_RANGE)?)?;
        let len = len.or(self.len).filter(|&len| self.len.is_none_or(|known| known == len))?;
        let fits = is_same && has_same_encoding && range.start <= stored && range.end <= len;
        fits.then(|| {
            self.len = Some(len);
            range
        })
    }

    /// Makes the headers of a 206 look like those of the whole body.
    pub fn restore_headers(&self, headers: &mut HeaderMap) {
        headers.remove(CONTENT_RANGE);
        headers.extend(self.len.map(|len| (http::header::CONTENT_LENGTH, len.into())));
        if let Validator::LastModified(date) = &self.validator {
            headers.extend(date.try_into().ok().map(|date: HeaderValue| (LAST_MODIFIED, date)));
        }
        for (name, value) in KEPT_HEADERS.into_iter().zip(&self.headers) {
            headers.extend(value.as_ref().and_then(|value| Some((name, HeaderValue::from_bytes(value).ok()?))));
        }
    }
}

/// The headers of a request for `url`. `stored` is the version and the length of what earlier attempts received.
pub fn request_headers(url: &Url, stored: Option<&(Version, u64)>) -> HeaderMap {
    let mut headers = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]);
    if let Some((version, stored)) = stored {
        // A range that starts at the end would be refused, so a complete file asks for its last byte again.
        let start = version.len.map_or(*stored, |len| len.saturating_sub(1).min(*stored));
        // A validator only tells apart the versions of one URL, so another URL must also repeat some stored bytes.
        let start = start.saturating_sub(if version.url == xxh3_64(url.as_str().as_bytes()) { 0 } else { OVERLAP });
        let (Validator::Etag(validator) | Validator::LastModified(validator)) = &version.validator;
        if let (Ok(range), Ok(validator)) = (format!("bytes={start}-").try_into(), validator.try_into()) {
            headers.extend([(RANGE, range), (IF_RANGE, validator)]);
        }
    }
    headers
}

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// Reads `bytes 5-9/10`. The length is `None` if it is given as `*`.
fn parse_content_range(value: &str) -> Option<(Range<u64>, Option<u64>)> {
    let (unit, rest) = value.split_once(' ')?;
    let ((first, last), len) = rest.split_once('/').and_then(|(range, len)| Some((range.split_once('-')?, len)))?;
    let range = first.trim().parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    let len = if len == "*" { None } else { Some(len.parse().ok()?) };
    (unit.eq_ignore_ascii_case("bytes") && !range.is_empty()).then_some((range, len))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MONDAY: &str = "Mon, 05 Jan 2026 10:00:00 GMT";
    const TUESDAY: &str = "Tue, 06 Jan 2026 10:00:00 GMT";

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect()
    }

    fn url() -> Url {
        "http://a.test/f".parse().unwrap()
    }

    fn version(pairs: &[(&'static str, &str)]) -> Option<Version> {
        let now = httpdate::parse_http_date(TUESDAY).unwrap();
        Version::of(&url(), &headers(pairs), Some(10), now)
    }

    #[test]
    fn only_a_strong_validator_is_used() {
        let if_range =
            |pairs| Some(request_headers(&url(), Some(&(version(pairs)?, 4)))[IF_RANGE].to_str().unwrap().to_owned());
        assert_eq!(if_range(&[("etag", "\"a\""), ("last-modified", MONDAY)]).unwrap(), "\"a\"");
        assert_eq!(if_range(&[("last-modified", MONDAY), ("date", TUESDAY)]).unwrap(), MONDAY);
        assert_eq!(if_range(&[("last-modified", MONDAY)]).unwrap(), MONDAY);
        assert_eq!(if_range(&[("etag", "W/\"a\""), ("last-modified", MONDAY)]), None);
        assert_eq!(if_range(&[("last-modified", MONDAY), ("date", MONDAY)]), None);
        assert_eq!(if_range(&[("last-modified", TUESDAY)]), None);
        assert_eq!(if_range(&[]), None);
    }

    #[test]
    fn a_range_must_continue_the_same_body() {
        let accept = |tag, range| {
            version(&[("etag", "\"a\"")]).unwrap().accept(&headers(&[("etag", tag), ("content-range", range)]), 4)
        };
        assert_eq!(accept("\"a\"", "bytes 4-9/10"), Some(4..10));
        assert_eq!(accept("\"a\"", "bytes 0-6/*"), Some(0..7));
        assert_eq!(accept("\"b\"", "bytes 4-9/10"), None);
        let huge = "bytes 4-18446744073709551615/10";
        for range in
            ["bytes 5-9/10", "bytes 4-10/11", "bytes 4-10/10", "bytes 4-3/10", "items 4-9/10", "bytes */10", huge]
        {
            assert_eq!(accept("\"a\"", range), None, "{range}");
        }
    }

    #[test]
    fn a_range_may_leave_out_its_date_but_not_its_tag() {
        let accepts = |first, date: Option<&str>| {
            let mut reply = vec![("content-range", "bytes 4-9/10")];
            reply.extend(date.map(|date| ("last-modified", date)));
            version(&[first]).unwrap().accept(&headers(&reply), 4).is_some()
        };
        let dated = [None, Some(MONDAY), Some(TUESDAY)].map(|date| accepts(("last-modified", MONDAY), date));
        assert_eq!(dated, [true, true, false]);
        assert!(!accepts(("etag", "\"a\""), None));
    }

    #[test]
    fn a_complete_file_asks_for_its_last_byte() {
        assert_eq!(request_headers(&url(), Some(&(version(&[("etag", "\"a\"")]).unwrap(), 10)))[RANGE], "bytes=9-");
    }
}
