//! Text for people: counts, times, shell words, and untrusted text made safe for a terminal.

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;
use regex::regex;
use serde_json::Value;

/// Escapes control characters, and those that reorder text, so that `text` cannot control a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A string without its quotes, nothing for null, and any other value as JSON.
pub fn value_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// The same as `==`, for names that are mostly empty. With AVX-512, glibc's `memcmp` stalls on an empty `String`'s pointer.
#[inline]
pub fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}

/// At most `limit` characters, the last an ellipsis if some were cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some(_) => text.chars().take(limit.saturating_sub(1)).chain(['…']).collect(),
        None => text.into(),
    }
}

/// Hides the login of every URL in `text`.
pub fn without_logins(text: &str) -> Cow<'_, str> {
    let login = regex!(r"(^|:/+)[^/?#\s]*:[^/\s]*@|(:/+)[^/?#\s]*@");
    login.replace_all(text, "$1$2***@")
}

/// Text from a list or a server, made safe for a message: logins hidden, control characters escaped, length limited.
pub fn safe_excerpt(text: &str) -> String {
    printable(&shorten(&without_logins(text), 200)).into_owned()
}

/// The known name that a mistyped one most likely means.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known.into_iter().min_by_key(|other| strsim::damerau_levenshtein(other, name))
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 page`, `2,000 pages`.
pub fn plural(number: u64, noun: &str) -> String {
    if number == 1 {
        return format!("1 {noun}");
    }
    match noun.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o']) => format!("{} {stem}ies", count(number)),
        _ => format!("{} {noun}s", count(number)),
    }
}

/// `250ms`, `1.5s`, `2m 5s`, `3h 20m`.
pub fn duration(span: Duration) -> String {
    let seconds = span.as_secs();
    match seconds {
        0 => format!("{}ms", span.as_millis()),
        1..60 => format!("{}s", (span.as_secs_f64() * 10.0).round() / 10.0),
        60..3600 => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
        _ => humantime::format_duration(Duration::from_secs(seconds / 60 * 60)).to_string(),
    }
}

/// `2026-01-05 09:30:00 UTC`.
pub fn moment(at: Timestamp) -> String {
    at.strftime("%F %T UTC").to_string()
}

/// Quotes `word` so that a shell passes it on unchanged.
pub fn shell_word(word: &str) -> String {
    let word = printable(word);
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,@%+".contains(c)) {
        return word.into_owned();
    }
    shlex::try_quote(&word).expect("NUL was escaped").into_owned()
}

/// `--name value`, quoted for a shell.
pub fn flag_with_value(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') && value != "-" { '=' } else { ' ' };
    format!("--{name}{separator}{}", shell_word(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untrusted_text_is_escaped() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
        assert_eq!(shell_word("a b;$(c)"), "'a b;$(c)'");
        assert_eq!(shlex::split(&shell_word("it's\0")).unwrap(), ["it's\\u{0}"]);
        assert_eq!(shell_word("out/a-1.jsonl"), "out/a-1.jsonl");
    }

    #[test]
    fn logins_are_hidden() {
        assert_eq!(safe_excerpt("http://me:p@ss@a.test/x@y"), "http://***@a.test/x@y");
        assert_eq!(safe_excerpt("see https://token@a.test"), "see https://***@a.test");
        assert_eq!(safe_excerpt("me:hush@a.test"), "***@a.test");
        assert_eq!(safe_excerpt("https://a.test/@me"), "https://a.test/@me");
    }

    #[test]
    fn numbers_and_durations_are_formatted() {
        assert_eq!(
            [plural(1, "retry"), plural(2, "retry"), plural(1200, "key")],
            ["1 retry", "2 retries", "1,200 keys"]
        );
        let spans = [250, 1500, 2000, 125_000, 12_010_000].map(|ms| duration(Duration::from_millis(ms)));
        assert_eq!(spans, ["250ms", "1.5s", "2s", "2m 5s", "3h 20m"]);
        assert_eq!(shorten("abcdé", 4), "abc…");
    }
}
