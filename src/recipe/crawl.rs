//! Which links a crawl follows.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use super::skipped::Skipped;
use crate::job::GroupBy;
use crate::page::LinkQuery;

/// Longer URLs, and paths that repeat a segment more often, come from pages that generate links without end.
const MAX_URL_BYTES: usize = 2000;
const MAX_SEGMENT_REPEATS: usize = 3;

/// Links with these extensions lead to files, not pages.
const FILE_EXTENSIONS: &str = "7z aac aiff apk avi avif bin bmp bz2 cab css deb dmg doc docx eot epub exe flac flv gif gz \
    heic ico iso jar jpeg jpg js m4a m4v mid mjs mkv mobi mov mp3 mp4 mpeg mpg msi odg odp ods odt oga ogg ogv opus otf pdf pkg \
    png pps ppt pptx ps psd rar rpm rtf svg swf tar tbz2 tgz tif tiff ttf txz wasm wav webm webp whl wma wmv woff woff2 xls \
    xlsx xz zip zst";

#[derive(Clone)]
pub struct Crawl {
    pub links: LinkQuery,
    pub scope: Scope,
    pub max_depth: Option<u32>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Scope {
    /// The start URL's folder and everything under it
    Prefix,
    /// The start URL's host
    Host,
    /// The start URL's registrable domain, with its subdomains
    Site,
}

impl Scope {
    /// A default port is left out of a parsed URL, so `http` and `https` on one host are in the same scope.
    pub fn contains(self, start: &Url, url: &Url) -> bool {
        let is_same_host = || start.host() == url.host() && start.port() == url.port();
        let folder = || &start.path()[..=start.path().rfind('/').unwrap_or_default()];
        let decoded = |path| percent_decode_str(path).collect::<Vec<u8>>();
        match self {
            Self::Prefix => {
                is_same_host()
                    && (url.path().starts_with(folder()) || decoded(url.path()).starts_with(&decoded(folder())))
            }
            Self::Host => is_same_host(),
            Self::Site => GroupBy::Site.domain(start) == GroupBy::Site.domain(url),
        }
    }
}

/// Drops the parts of a link that do not change the page: its fragment and its tracking parameters.
pub fn normalise(url: &mut Url) {
    url.set_fragment(None);
    let is_tracking = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or_default();
        name.starts_with("utm_") || name == "gclid" || name == "fbclid"
    };
    if let Some(query) = url.query().filter(|query| query.split('&').any(|pair| is_tracking(&pair))) {
        let kept = query.split('&').filter(|pair| !is_tracking(pair)).collect::<Vec<_>>().join("&");
        url.set_query((!kept.is_empty()).then_some(&kept));
    }
}

/// Refuses a link that looks like part of an endless series.
pub fn check_trap(url: &Url) -> Result<(), Skipped> {
    if url.as_str().len() > MAX_URL_BYTES {
        return Err(Skipped::Trap);
    }
    let mut segments: Vec<&str> = url.path().split('/').skip(1).collect();
    segments.sort_unstable();
    let repeats = segments.chunk_by(|one, other| one == other).any(|same| same.len() > MAX_SEGMENT_REPEATS);
    if repeats { Err(Skipped::Trap) } else { Ok(()) }
}

/// Whether a link leads to an image, an archive or another file, judging by its extension.
pub fn is_file(url: &Url) -> bool {
    let name = url.path().rsplit('/').next().unwrap_or_default();
    let extension = name.rsplit_once('.').map(|(_, extension)| extension).filter(|&extension| extension != "html");
    extension.is_some_and(|extension| FILE_EXTENSIONS.split(' ').any(|known| known.eq_ignore_ascii_case(extension)))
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
    fn only_fragments_and_tracking_parameters_are_dropped() {
        for (query, expected) in
            [("?utm_source=x#top", ""), ("?a=%20&gclid=1&b&fbclid", "?a=%20&b"), ("?utm=1", "?utm=1")]
        {
            let mut link = url(&format!("http://a.test/{query}"));
            normalise(&mut link);
            assert_eq!(link.as_str(), format!("http://a.test/{expected}"));
        }
    }

    #[test]
    fn traps_and_files_are_recognised() {
        let is_trap = |path: &str| check_trap(&url(&format!("http://a.test/{path}"))).is_err();
        assert_eq!(
            ["a/b/a/b/a/b/", "a/b/a/b/a/b/a", "x////", &"y".repeat(2000)].map(is_trap),
            [false, true, true, true]
        );
        let is_file = |path| is_file(&url(&format!("http://a.test/{path}")));
        assert_eq!(
            ["a.PNG", "b.tar.gz?x", "c.html", "d.png/", "v1.2", "e."].map(is_file),
            [true, true, false, false, false, false]
        );
    }
}
