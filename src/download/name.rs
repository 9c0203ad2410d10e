//! The name that a download should get. It stays inside the folder, and is valid on Linux, macOS and Windows.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use percent_encoding::{percent_decode, percent_decode_str};
use regex::{Captures, regex};
use serde_json::Value;
use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::extensions::{extension_for, is_html};
use crate::job::Meta;
use crate::template::{Template, TemplateError, column};

/// The placeholders that need no column.
const BUILT_IN: [&str; 4] = ["basename", "ext", "host", "path"];
/// File systems allow 255 bytes, and a name must have room for the suffix that tells two jobs apart.
const MAX_PART_BYTES: usize = 200;
/// macOS allows 1,024 bytes for a whole path. Folders beyond this length are left out.
const MAX_FOLDER_BYTES: usize = 500;
/// A URL with one of these extensions names the program that made the body, and not the body's type.
const SCRIPT_EXTENSIONS: [&str; 8] = ["php", "asp", "aspx", "ashx", "jsp", "cgi", "cfm", "do"];

/// The value of `--name`.
#[derive(Clone, Debug)]
pub struct NamePattern {
    template: Template,
    hash: u64,
}

/// What a name is made from.
pub struct NameSource<'a> {
    pub listed_url: &'a Url,
    pub final_url: &'a Url,
    pub content_disposition: Option<&'a [u8]>,
    pub content_type: Option<&'a str>,
    /// The file holds the page as Markdown.
    pub is_markdown: bool,
    /// The row's extracted fields, and its columns in the list.
    pub rows: &'a [&'a Meta],
}

/// A relative path whose parts are all safe.
#[derive(Debug)]
pub struct FileName {
    pub folders: Vec<String>,
    pub stem: String,
    /// With its dot, or empty.
    pub extension: String,
    /// Identifies the `--name` that it came from, and the row's values in it.
    pub pattern: u64,
}

impl NamePattern {
    pub fn new(text: &str) -> Result<Self> {
        let template = Template::plain(text)?;
        let leaves_folder = text.starts_with(['/', '\\']) || text.split(['/', '\\']).any(|part| part == "..");
        ensure!(!leaves_folder, "it leads outside the folder of --download; remove the leading / and any ..");
        ensure!(!text.is_empty() && !text.ends_with(['/', '\\']), "it names no file; end it with {{{{basename}}}}");
        Ok(Self { template, hash: xxh3_64(text.as_bytes()) })
    }

    /// The placeholders that must be columns or fields of the row.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.template.names().filter(|name| !BUILT_IN.contains(name))
    }

    pub fn render(&self, source: &NameSource<'_>) -> Result<FileName, TemplateError> {
        let basename = if source.is_markdown { as_markdown(&source.basename()) } else { source.basename() };
        let built_in = |name: &str| match name {
            "basename" => Some(without_slashes(&basename)),
            "ext" => Some(without_slashes(split_extension(&basename).1.trim_start_matches('.'))),
            "host" => source.listed_url.host_str().map(String::from),
            "path" => Some(source.path(&basename)),
            _ => None,
        };
        let value_of = |name: &str| match source.rows.iter().find_map(|row| column(row, name)) {
            Some(Value::Null) => Some(String::new()),
            Some(Value::String(text)) => Some(without_slashes(text)),
            Some(other) => Some(without_slashes(&other.to_string())),
            None => built_in(name),
        };
        let values: Meta =
            self.template.names().filter_map(|name| Some((name.into(), value_of(name)?.into()))).collect();
        let path = self.template.render(|name| values.get(name))?;

        let mut parts = path.split(['/', '\\']);
        let name = safe_part(parts.next_back().unwrap_or_default());
        let mut len = 0;
        let folders = parts.filter(|part| !matches!(part.trim(), "" | ".")).map(safe_part).take_while(|folder| {
            len += folder.len() + 1;
            len <= MAX_FOLDER_BYTES
        });
        let (stem, extension) = split_extension(&name);
        let from_row = self.columns().filter_map(|name| values.get(name)?.as_str());
        let pattern = from_row.fold(self.hash, |hash, value| xxh3_64_with_seed(value.as_bytes(), hash));
        Ok(FileName { folders: folders.collect(), stem: stem.into(), extension: extension.into(), pattern })
    }
}

impl NameSource<'_> {
    fn basename(&self) -> String {
        if let Some(name) = self.content_disposition.and_then(disposition_name) {
            return name;
        }
        let names = [self.final_url, self.listed_url].map(|url| segments(url).last().unwrap_or_default());
        let has_extension = |name: &&String| {
            let extension = split_extension(name).1.trim_start_matches('.').to_ascii_lowercase();
            !extension.is_empty() && !SCRIPT_EXTENSIONS.contains(&extension.as_str())
        };
        // A file's URL that redirects to a login page or an error page must not give that page the file's name.
        let extension = extension_for(self.content_type);
        let names = if is_html(self.content_type) { &names[..1] } else { &names };
        if let Some(name) = names.iter().find(has_extension) {
            return name.clone();
        }
        let name = names.last().filter(|name| !name.is_empty()).map_or("index", String::as_str);
        extension.map_or_else(|| name.into(), |extension| format!("{name}.{extension}"))
    }

    /// The folders of the URL's path, and then the file's name.
    fn path(&self, basename: &str) -> String {
        let mut parts: Vec<String> =
            segments(if is_html(self.content_type) { self.final_url } else { self.listed_url }).collect();
        parts.pop();
        parts.push(basename.into());
        parts.iter().map(|part| without_slashes(part)).collect::<Vec<_>>().join("/")
    }
}

/// The name with `.md` in place of the extensions of a web page. `node.js` may be a page's name, and keeps its ending.
fn as_markdown(mut name: &str) -> String {
    let is_of_page = |extension: &str| {
        let mut known = ["html", "htm", "xhtml", "shtml", "md"].iter().chain(&SCRIPT_EXTENSIONS);
        known.any(|it| it.eq_ignore_ascii_case(extension))
    };
    while let Some((stem, _)) = name.rsplit_once('.').filter(|(_, extension)| is_of_page(extension)) {
        name = stem;
    }
    format!("{name}.md")
}

fn segments(url: &Url) -> impl Iterator<Item = String> {
    url.path_segments().into_iter().flatten().map(|segment| decode(&Cow::from(percent_decode_str(segment))))
}

/// Old servers send names in Latin-1.
fn decode(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode(bytes).0.into(), String::from)
}

/// The file name in a `Content-Disposition` header (RFC 6266), without any folders.
fn disposition_name(header: &[u8]) -> Option<String> {
    let parameter_pattern = regex!(r#"([^\s;=]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;]*))"#);
    let header = decode(header);
    let parameter = |name: &str| {
        let found = parameter_pattern.captures_iter(&header).find(|found| found[1].eq_ignore_ascii_case(name))?;
        Some(found.get(2).or(found.get(3))?.as_str().replace("\\\"", "\""))
    };
    let extended = parameter("filename*").and_then(|value| {
        let [charset, _language, name] = value.splitn(3, '\'').collect::<Vec<_>>()[..] else { return None };
        let encoding = Encoding::for_label(charset.as_bytes()).unwrap_or(UTF_8);
        Some(encoding.decode(&Cow::from(percent_decode(name.as_bytes()))).0.into_owned())
    });
    // Browsers undo percent-encoding in the plain parameter too, and many servers rely on that.
    let plain = || {
        let name = decode_words(&parameter("filename")?);
        Some(percent_decode_str(&name).decode_utf8().map_or_else(|_| name.clone(), Cow::into_owned))
    };
    let name = extended.or_else(plain)?.rsplit(['/', '\\']).next()?.trim().to_owned();
    name.contains(|c| c != '.').then_some(name)
}

/// Decodes the encoded words of RFC 2047, such as `=?UTF-8?Q?th=C3=A9?=`. They are meant for mail, but servers send them
/// and browsers read them. The space between two words is no part of the text.
fn decode_words(text: &str) -> String {
    let encoded_word = regex!(r"=\?([^?*\s]+)[^?\s]*\?([bBqQ])\?([^?]*)\?=");
    let gap = regex!(r"\?=\s+=\?");
    let decode = |word: &Captures<'_>| {
        let bytes = if word[2].eq_ignore_ascii_case("b") {
            BASE64_STANDARD_NO_PAD.decode(word[3].trim_end_matches('=')).ok()?
        } else {
            percent_decode_str(&word[3].replace('%', "%25").replace('=', "%").replace('_', " ")).collect()
        };
        Some(Encoding::for_label(word[1].as_bytes())?.decode(&bytes).0.into_owned())
    };
    let joined = gap.replace_all(text, "?==?");
    encoded_word.replace_all(&joined, |word: &Captures<'_>| decode(word).unwrap_or_else(|| word[0].into())).into()
}

fn without_slashes(text: &str) -> String {
    text.replace(['/', '\\'], "_")
}

/// Splits `dump.tar.gz` into `dump` and `.tar.gz`. What follows the dot in `Tea 2.5 kg` or `v1.2` is no extension.
pub(super) fn split_extension(name: &str) -> (&str, &str) {
    let extension = regex!(r"(\.tar)?\.[0-9]?[A-Za-z][A-Za-z0-9]{0,9}$");
    name.split_at(extension.find(name).map_or(name.len(), |found| found.start()))
}

/// One file or folder name that no system refuses, hides or treats specially.
fn safe_part(text: &str) -> String {
    let forbidden = regex!(r#"[<>:"|?*\p{Cc}\p{Cn}\p{Bidi_Control}]|^\."#);
    let device = regex!(r"(?i)^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)");
    let name = forbidden.replace_all(text.trim(), "_");
    let (stem, extension) = split_extension(&name);
    let name = format!("{}{extension}", &stem[..stem.floor_char_boundary(MAX_PART_BYTES - extension.len())]);
    // Windows drops a final dot or space.
    let name = name.trim_end_matches(['.', ' ']);
    if name.is_empty() || device.is_match(name) { format!("_{name}") } else { name.into() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn name(pattern: &str, urls: &str, disposition: &[u8], row: Value) -> String {
        let urls: Vec<Url> = urls.split(' ').map(|path| format!("http://a.test/{path}").parse().unwrap()).collect();
        let source = NameSource {
            listed_url: &urls[0],
            final_url: urls.last().unwrap(),
            content_disposition: Some(disposition),
            content_type: Some("application/pdf"),
            is_markdown: false,
            rows: &[&Meta::new(), row.as_object().unwrap()],
        };
        let FileName { folders, stem, extension, .. } = NamePattern::new(pattern).unwrap().render(&source).unwrap();
        [folders, vec![stem + &extension]].concat().join("/")
    }

    #[test]
    fn a_url_gives_its_last_segment_and_an_extension() {
        for (urls, want) in [
            ("a/sheet.xlsx?v=2", "sheet.xlsx"),
            ("th%C3%A9%20vert.csv", "thé vert.csv"),
            ("report", "report.pdf"),
            ("a/", "index.pdf"),
            ("get.php?id=1", "get.php.pdf"),
            ("latest app-1.2.tar.gz", "app-1.2.tar.gz"),
            ("a.zip blob/3f9a", "a.zip"),
            ("..%2F..%2Fup.txt", "_._.._up.txt"),
            ("NUL.txt", "_NUL.txt"),
        ] {
            assert_eq!(name("{{basename}}", urls, b"", json!({})), want);
        }
    }

    #[test]
    fn content_disposition_comes_first() {
        for (header, want) in [
            (&b"attachment; filename=a b.txt; size=3"[..], "a b.txt"),
            (b"attachment; FileName=\"a;\\\"b\\\".txt\"", "a;_b_.txt"),
            (b"attachment; filename=\"x.txt\"; filename*=UTF-8''th%C3%A9.txt", "thé.txt"),
            (b"attachment; filename*=iso-8859-1'en'th%E9.txt", "thé.txt"),
            (b"attachment; filename=\"th\xe9.txt\"", "thé.txt"),
            (b"attachment; filename=\"C:\\up\\a.txt\"", "a.txt"),
            (b"attachment; filename=\"../../.bashrc\"", "_bashrc"),
            (b"attachment; filename=\"..\"", "x.bin"),
            (b"attachment; filename=\"=?UTF-8?B?dGjDqS50eHQ=?=\"", "thé.txt"),
            (b"attachment; filename==?iso-8859-1?q?th=E9_?= =?utf-8*fr?Q?vert?=.txt", "thé vert.txt"),
            (b"attachment; filename=\"=?UTF-8?Q?..=2F..=2Fup.txt?=\"", "up.txt"),
            (b"attachment; filename=\"=?none?Q?a?=.txt\"", "=_none_Q_a_=.txt"),
            (b"inline", "x.bin"),
        ] {
            assert_eq!(name("{{basename}}", "x.bin", header, json!({})), want);
        }
    }

    #[test]
    fn markdown_replaces_the_extensions_of_a_page() {
        assert_eq!(
            ["a.HTML", "get.php.html", "node.js", "v1.2"].map(as_markdown),
            ["a.md", "get.md", "node.js.md", "v1.2.md"]
        );
    }

    #[test]
    fn only_the_pattern_and_the_path_make_folders() {
        let row = json!({"sku": "../7/8", "year": 2026, "none": null});
        assert_eq!(name("{{year}}/{{none}}/{{sku}}.{{ext}}", "a.csv", b"", row), "2026/_._7_8.csv");
        assert_eq!(name("{{host}}/{{path}}", "a/b%2Fc/d.csv", b"", json!({})), "a.test/a/b_c/d.csv");
        for pattern in ["/a", "a/../b", "a/", "", "{{a"] {
            assert!(NamePattern::new(pattern).is_err(), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn every_part_is_safe(value in r"([./\\: \x00é]|con|\PC){0,12}|(é{99}[ .]){0,3}(\.pdf)?", header: Vec<u8>) {
            let header = [b"a; filename=", &header[..]].concat();
            for part in name("{{a}}/{{a}}{{basename}}/{{a}}", "x", &header, json!({"a": value})).split('/') {
                prop_assert!((1..=MAX_PART_BYTES + 1).contains(&part.len()), "{part:?}");
                prop_assert!(!part.starts_with('.') && !part.ends_with(['.', ' ']) && part != "con", "{part:?}");
                prop_assert!(!part.contains(|c: char| c.is_control() || r#"\<>:"|?*"#.contains(c)), "{part:?}");
            }
        }
    }
}
