//! Decides whether a body is text, and decodes it in the charset that the response declares.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use super::charset;

/// How much of a body of unknown type is searched for bytes that text never has.
const SNIFF_WINDOW: usize = 1024;

#[derive(Debug)]
pub struct Decoded<'a> {
    /// `None` if the body is not text.
    pub text: Option<Cow<'a, str>>,
    /// Some bytes were invalid in the charset, and were replaced with U+FFFD.
    pub lossy: bool,
    pub encoding: &'static Encoding,
}

/// The kind of body that a Content-Type declares.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Media {
    Html,
    Json,
    Xml,
    OtherText,
    Binary,
    Unknown,
}

impl Media {
    pub(super) fn of(content_type: Option<&str>) -> Self {
        let essence = content_type.and_then(|value| value.split([';', ',']).next()).unwrap_or_default();
        let (family, subtype) = essence.trim().split_once('/').unwrap_or_default();
        let among = |word: &str, names: &[&str]| names.iter().any(|name| word.eq_ignore_ascii_case(name));
        let syntax = subtype.rsplit('+').next().unwrap_or_default();
        let syntax = syntax.strip_prefix("x-").unwrap_or(syntax);
        if among(subtype, &["html", "xhtml+xml"]) {
            Self::Html
        } else if among(syntax, &["json"]) {
            Self::Json
        } else if among(syntax, &["xml"]) {
            Self::Xml
        } else if among(family, &["text"]) || among(syntax, &["javascript", "ecmascript", "ndjson", "yaml"]) {
            Self::OtherText
        } else if among(family, &["image", "audio", "video", "font"]) || among(syntax, &["pdf", "protobuf", "zip"]) {
            Self::Binary
        } else {
            Self::Unknown
        }
    }
}

/// `forced` is the user's charset, which overrides any that the response declares.
pub fn decode<'a>(body: &'a [u8], content_type: Option<&str>, forced: Option<&'static Encoding>) -> Decoded<'a> {
    let media = Media::of(content_type);
    if media == Media::Binary || (media == Media::Unknown && looks_binary(body)) {
        return Decoded { text: None, lossy: false, encoding: UTF_8 };
    }
    let encoding = forced
        .or_else(|| Encoding::for_bom(body).map(|(encoding, _)| encoding))
        .or_else(|| charset::from_content_type(content_type?.as_bytes()))
        .or_else(|| charset::declared_in_body(body, matches!(media, Media::Html | Media::Unknown)))
        .unwrap_or(UTF_8);
    if encoding == UTF_8
        && let Ok(text) = simdutf8::basic::from_utf8(body)
    {
        return Decoded { text: Some(text.strip_prefix('\u{feff}').unwrap_or(text).into()), lossy: false, encoding };
    }
    let (text, lossy) = encoding.decode_with_bom_removal(body);
    Decoded { text: Some(text), lossy, encoding }
}

/// Whether a Content-Type says that the body is not text.
pub fn is_binary_type(content_type: Option<&str>) -> bool {
    Media::of(content_type) == Media::Binary
}

fn looks_binary(body: &[u8]) -> bool {
    let never_in_text = |byte: &u8| *byte < b' ' && !b"\t\n\x0c\r\x1b".contains(byte);
    Encoding::for_bom(body).is_none()
        && (body.starts_with(b"%PDF-") || body.iter().take(SNIFF_WINDOW).any(never_in_text))
}

#[cfg(test)]
mod tests {
    use encoding_rs::WINDOWS_1252;
    use proptest::prelude::*;

    use super::*;

    /// How the byte E9 reads after `start`: é in windows-1252, й in windows-1251, invalid in UTF-8.
    fn e9_after(start: &str, content_type: &str) -> char {
        let body = [start.as_bytes(), b"\xe9"].concat();
        decode(&body, Some(content_type), None).text.unwrap().chars().next_back().unwrap()
    }

    #[test]
    fn valid_utf8_is_borrowed_without_its_bom() {
        let decoded = decode("\u{feff}café".as_bytes(), Some("text/html; charset=latin1"), None);
        assert!(matches!(decoded, Decoded { text: Some(Cow::Borrowed("café")), lossy: false, .. }));
    }

    #[test]
    fn precedence_is_flag_then_header_then_meta_then_xml_declaration() {
        let xml = "<?xml version='1.0' encoding='cp1251'?>";
        let meta = "<meta charset=latin1>";
        assert_eq!(e9_after(xml, "application/rss+xml"), 'й');
        assert_eq!(e9_after(&format!("{xml}{meta}"), "text/html"), 'é');
        assert_eq!(e9_after(meta, "Text/HTML;Charset=\"Windows-1251\""), 'й');
        assert_eq!(e9_after(meta, "text/html; charset=nonsense"), 'é');
        assert_eq!(decode(b"\xe9", Some("text/html; charset=utf-8"), Some(WINDOWS_1252)).text.unwrap(), "é");
        assert_eq!(decode(b"\xff\xfe\xe9\0", None, None).text.unwrap(), "é");
    }

    #[test]
    fn meta_is_found_as_authors_write_it() {
        let late = format!("<style>{}</style><meta charset='cp1251'>", " ".repeat(5000));
        for start in [
            "<META CHARSET = cp1251/>",
            r#"<meta content="text/html; charset=cp1251" http-equiv="Content-Type">"#,
            "<!-- <meta charset=latin1> --><!--><meta charset=what><meta charset=cp1251>",
            "<script>'<meta charset=latin1>'</script><meta name=a content='> charset=latin1'><meta charset=cp1251>",
            &late,
        ] {
            assert_eq!(e9_after(start, "text/html"), 'й', "{start}");
        }
    }

    #[test]
    fn meta_near_broken_quotes_is_found_as_the_standards_prescan_finds_it() {
        for start in [
            r#"<meta charset=latin1"><meta charset=cp1251>"#,
            r#"<meta name=a" charset=cp1251>"#,
            r#"<meta name="a"" charset="cp1251">"#,
            r#"<meta http-equiv=Content-Type content="text/html; charset='latin1"><meta charset=cp1251>"#,
            r#"<meta http-equiv=Content-Type content="charset charset = 'cp1251'">"#,
            r#"<p title="<meta charset=latin1>"><meta charset=cp1251>"#,
            r#"<meta name="a><meta charset=latin1><p id="b><meta charset=cp1251>"#,
            r#"<script>document.write('<meta charset="cp1251">')</script>"#,
        ] {
            assert_eq!(e9_after(start, "text/html"), 'й', "{start}");
        }
    }

    #[test]
    fn meta_is_ignored_where_it_cannot_be_true() {
        assert_eq!(decode("<meta charset=utf-16>é".as_bytes(), None, None).text.unwrap(), "<meta charset=utf-16>é");
        assert_eq!(e9_after("\"<meta charset=latin1>", "application/json"), '\u{fffd}');
    }

    #[test]
    fn invalid_bytes_are_flagged() {
        let decoded = decode(b"caf\xe9", Some("text/plain"), None);
        assert_eq!((decoded.text.as_deref(), decoded.lossy), (Some("caf\u{fffd}"), true));
    }

    #[test]
    fn the_media_type_decides_what_is_text_and_the_bytes_only_if_it_is_vague() {
        let is_text = |body: &[u8], content_type| decode(body, content_type, None).text.is_some();
        for text in ["text/csv", "application/ld+json", "image/svg+xml", "application/x-javascript"] {
            assert!(is_text(b"a\0", Some(text)), "{text}");
        }
        for binary in ["image/png; charset=utf-8", "application/pdf"] {
            assert!(!is_text(b"a", Some(binary)), "{binary}");
        }
        for vague in [None, Some(""), Some("application/octet-stream")] {
            assert!(is_text(b"<p>a\r\n", vague) && !is_text(b"\x89PNG\r\n\x1a\n", vague) && !is_text(b"%PDF-1", vague));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn arbitrary_bytes_are_kept_or_flagged(
            start in "(<meta |<!--|<\\?xml |charset|encoding|[=\"' >]){0,8}",
            noise: Vec<u8>,
            content_type in proptest::option::of("(text/html|;|charset|=|.){0,6}"),
        ) {
            let body = [start.as_bytes(), &noise].concat();
            decode(&body, content_type.as_deref(), None);
            let decoded = decode(&body, Some("text/html"), Some(UTF_8));
            prop_assert_eq!(decoded.lossy, str::from_utf8(&body).is_err());
        }
    }
}
