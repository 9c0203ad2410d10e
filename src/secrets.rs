//! The user's secrets, so that they can be redacted from text that a server echoes back.

use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use html5ever::data::NAMED_ENTITIES;
use regex::bytes::regex;

/// Shorter values would match ordinary words and numbers.
const MIN_LENGTH: usize = 4;
/// A secret may be escaped several times over, as in a URL in JSON in an HTML attribute.
const MAX_NESTING: u32 = 3;

/// A login adds to them during a run.
#[derive(Default)]
pub struct Secrets(RwLock<Vec<Vec<u8>>>);

impl Secrets {
    /// Adds a value and the parts of it that may come back alone, such as the token in `Bearer TOKEN`.
    pub fn add(&mut self, value: &str) {
        let known = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        let parts = value.split(';').filter_map(|part| part.trim().split_once(['=', ' '])).map(|(_, part)| part);
        for part in parts.chain([value]).map(str::trim) {
            let mut forms = vec![part.replace(' ', "+").into(), part.into(), Unescaped::new(part.as_bytes()).text];
            forms.dedup();
            known.extend(forms.into_iter().filter(|form| form.len() >= MIN_LENGTH));
        }
    }

    pub fn merge(&self, other: Self) {
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        known.extend(other.0.into_inner().unwrap_or_else(PoisonError::into_inner));
        known.sort();
        known.dedup();
    }

    /// `text` with `***` for each secret, whether it is written plainly or with JSON, URL or HTML escapes.
    pub fn redact(&self, text: &str) -> String {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if known.is_empty() {
            return text.into();
        }
        let text = text.as_bytes();
        let mut found = find(&known, text, MAX_NESTING);
        found.sort_by_key(|span| span.start);
        let mut redacted = Vec::with_capacity(text.len());
        let mut end = 0;
        for span in found {
            if span.start >= end {
                redacted.extend(&text[end..span.start]);
                redacted.extend(b"***");
            }
            end = end.max(span.end);
        }
        redacted.extend(&text[end..]);
        String::from_utf8_lossy(&redacted).into_owned()
    }
}

/// Where the secrets are in `text`, under at most `nesting` layers of escapes.
fn find(secrets: &[Vec<u8>], text: &[u8], nesting: u32) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for secret in secrets.iter().filter(|secret| memchr::memmem::find(text, secret).is_some()) {
        found.extend(memchr::memmem::find_iter(text, secret).map(|start| start..start + secret.len()));
    }
    if nesting > 0 && memchr::memchr3(b'%', b'\\', b'&', text).is_some() {
        let inner = Unescaped::new(text);
        let spans = if inner.ends.is_empty() { Vec::new() } else { find(secrets, &inner.text, nesting - 1) };
        found.extend(spans.into_iter().map(|span| inner.original(span.start)..inner.original(span.end)));
    }
    found
}

/// Text with one layer of escapes decoded.
struct Unescaped {
    text: Vec<u8>,
    /// Where each escape ends, in `text` and in the original.
    ends: Vec<(usize, usize)>,
}

impl Unescaped {
    fn new(original: &[u8]) -> Self {
        let escapes =
            regex!(r#"(?i-u)%[0-9a-f]{2}|&#?\w{1,32};|\\ud[89ab][0-9a-f]{2}\\u[0-9a-f]{4}|\\u[0-9a-f]{4}|\\[\\/"]"#);
        let mut text = Vec::with_capacity(original.len());
        let mut ends = Vec::new();
        let mut copied = 0;
        for escape in escapes.find_iter(original) {
            let Some(bytes) = str::from_utf8(escape.as_bytes()).ok().and_then(decode) else { continue };
            text.extend(&original[copied..escape.start()]);
            text.extend(bytes);
            copied = escape.end();
            ends.push((text.len(), copied));
        }
        text.extend(&original[copied..]);
        Self { text, ends }
    }

    /// The position in the original of a position in `text`.
    fn original(&self, position: usize) -> usize {
        let before = &self.ends[..self.ends.partition_point(|&(end, _)| end <= position)];
        before.last().map_or(position, |&(end, original_end)| original_end + position - end)
    }
}

fn decode(escape: &str) -> Option<Vec<u8>> {
    let code = match escape.as_bytes() {
        [b'%', ..] => return Some(vec![u8::from_str_radix(&escape[1..], 16).ok()?]),
        [b'\\', ..] => serde_json::from_str::<char>(&format!("\"{escape}\"")).ok()?.into(),
        [b'&', b'#', b'x' | b'X', ..] => u32::from_str_radix(escape[3..].trim_end_matches(';'), 16).ok()?,
        [b'&', b'#', ..] => escape[2..].trim_end_matches(';').parse().ok()?,
        _ => NAMED_ENTITIES.get(&escape[1..])?.0,
    };
    Some(char::from_u32(code)?.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_values_and_their_tokens_are_redacted() {
        let mut secrets = Secrets::default();
        for value in ["Bearer hush-1", "id=hush-2; n=1", "1"] {
            secrets.add(value);
        }
        assert_eq!(secrets.redact("1: Bearer hush-1, hush-1, hush-2"), "1: ***, ***, ***");
        secrets.add("Bearer a+b/c==");
        assert_eq!(secrets.redact("/login?token=a%2Bb%2Fc%3D%3D"), "/login?token=***");
    }

    #[test]
    fn a_secret_is_found_in_any_escapes() {
        let mut secrets = Secrets::default();
        for value in ["a/b+c&\"é😀", "s%3Ahush/1", "open sesame"] {
            secrets.add(value);
        }
        for echo in [
            r#"a\/b+c\u0026\"\u00E9\ud83d\ude00"#,
            "a%2fb%2Bc%26%22%C3%A9%F0%9F%98%80",
            "&#97;&#x2F;b&plus;c&amp;&quot;&eacute;&#128512;",
            r"a\/b+c&amp;\&quot;é😀",
            "a%252Fb%252Bc%2526%2522é😀",
            "s:hush/1",
            r"s%3Ahush\/1",
            "s%253Ahush%2F1",
            "open+sesame",
        ] {
            assert_eq!(secrets.redact(&format!("&lt;é {echo} &no; %ff")), "&lt;é *** &no; %ff", "{echo}");
        }
    }
}
