//! Decodes character references such as `&amp;` and `&#233;` by the HTML standard's rules, using html5ever's tables.

use std::borrow::Cow;

use html5ever::data::{C1_REPLACEMENTS, NAMED_ENTITIES};

pub fn decode_text(source: &str) -> Cow<'_, str> {
    decode(source, false)
}

pub fn decode_attribute(source: &str) -> Cow<'_, str> {
    decode(source, true)
}

pub fn normalize_newlines(source: &str) -> Cow<'_, str> {
    if source.contains('\r') { source.replace("\r\n", "\n").replace('\r', "\n").into() } else { source.into() }
}

fn decode(source: &str, in_attribute: bool) -> Cow<'_, str> {
    if memchr::memchr2(b'&', b'\r', source.as_bytes()).is_none() {
        return source.into();
    }
    let source = normalize_newlines(source);
    let mut decoded = String::with_capacity(source.len());
    let mut rest = &*source;
    while let Some((before, after)) = rest.split_once('&') {
        decoded.push_str(before);
        let remainder = match after.strip_prefix('#') {
            Some(number) => push_numeric(&mut decoded, number),
            None => push_named(&mut decoded, after, in_attribute),
        };
        rest = remainder.unwrap_or_else(|| {
            decoded.push('&');
            after
        });
    }
    decoded.push_str(rest);
    decoded.into()
}

/// Decodes the number at the start of `text` and returns the rest, or returns `None` if there is no number.
fn push_numeric<'a>(decoded: &mut String, text: &'a str) -> Option<&'a str> {
    let (radix, text) = text.strip_prefix(['x', 'X']).map_or((10, text), |hex| (16, hex));
    let rest = text.trim_start_matches(|c: char| c.is_digit(radix));
    let digits = Some(&text[..text.len() - rest.len()]).filter(|digits| !digits.is_empty())?;
    let character = match u32::from_str_radix(digits, radix) {
        Ok(0) | Err(_) => None,
        Ok(code @ 0x80..=0x9f) => C1_REPLACEMENTS[code as usize - 0x80].or(char::from_u32(code)),
        Ok(code) => char::from_u32(code),
    };
    decoded.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
    Some(rest.strip_prefix(';').unwrap_or(rest))
}

/// Decodes the longest entity name at the start of `text` and returns the rest, or returns `None` if there is none.
fn push_named<'a>(decoded: &mut String, text: &'a str, in_attribute: bool) -> Option<&'a str> {
    // The table also lists every prefix of a name, with a code point of zero.
    let prefixes = (1..).map_while(|length| Some((length, *NAMED_ENTITIES.get(text.get(..length)?)?)));
    let (length, (first, second)) = prefixes.filter(|(_, (first, _))| *first != 0).last()?;
    let (name, rest) = text.split_at(length);
    // In `href="?a=1&copy=2"`, `&copy` is a query parameter.
    if in_attribute && !name.ends_with(';') && rest.starts_with(|c: char| c == '=' || c.is_ascii_alphanumeric()) {
        return None;
    }
    decoded.extend([first, second].into_iter().filter(|&code| code != 0).filter_map(char::from_u32));
    Some(rest)
}
