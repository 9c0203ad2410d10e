//! Splits a command into its words, as bash or Windows' cmd would. Nothing is run or expanded.

use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};
use regex::regex;

const CUT_SHORT: &str = "a quote is not closed; copy the whole command again";

pub fn split(command: &str) -> Result<Vec<String>> {
    // Browsers quote with `'` for bash, and with `"` for cmd. A person may write `"` for bash too.
    let cmd_syntax = regex!(r#"\^["\n{%&]|"%"|[^\s\\]""|^curl\.exe"#);
    let command = command.trim().replace("\r\n", "\n");
    let has_double_quotes = command.chars().find(|c| matches!(c, '\'' | '"')) == Some('"');
    if has_double_quotes && !command.contains("\\\n") && cmd_syntax.is_match(&command) {
        split_for_cmd(&command)
    } else {
        split_for_bash(&command)
    }
}

fn split_for_bash(command: &str) -> Result<Vec<String>> {
    let mut chars = command.chars().peekable();
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    while let Some(c) = chars.next() {
        let next = chars.peek().copied();
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => word.get_or_insert_default().push(c),
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (None, '$') if chars.next_if_eq(&'\'').is_some() => {
                word.get_or_insert_default().push_str(&read_c_string(&mut chars).context(CUT_SHORT)?);
            }
            (None, _) if c.is_whitespace() => words.extend(word.take()),
            // A continued line may have been joined to the next, or have gained a space at its end.
            (None, '\\') if word.is_none() && next.is_none_or(char::is_whitespace) => {}
            (_, '\\') if chars.next_if_eq(&'\n').is_some() => {}
            (_, '\\') if quote.is_none() || matches!(next, Some('$' | '`' | '"' | '\\')) => {
                word.get_or_insert_default().extend(chars.next());
            }
            _ if c == '`' || c == '$' && next.is_some_and(|next| next.is_alphabetic() || "_({".contains(next)) => {
                bail!("it has a variable or a command inside it, and no shell runs it; write the value in its place")
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    ensure!(quote.is_none(), CUT_SHORT);
    words.extend(word);
    Ok(words)
}

/// Reads the rest of a `$'…'`. Browsers write JavaScript's characters in it, so a number is a UTF-16 unit.
fn read_c_string(chars: &mut Peekable<Chars<'_>>) -> Option<String> {
    let mut units = Vec::new();
    loop {
        let c = match chars.next()? {
            '\'' => return Some(String::from_utf16_lossy(&units)),
            '\\' => {
                let (radix, most_digits) = match chars.next_if(|c| matches!(c, 'x' | 'u')) {
                    Some('x') => (16, 2),
                    Some(_) => (16, 4),
                    None => (8, 3),
                };
                let digits = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(radix)));
                if let Ok(unit) = u16::from_str_radix(&String::from_iter(digits.take(most_digits)), radix) {
                    units.push(unit);
                    continue;
                }
                match chars.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    c @ ('\\' | '\'' | '"' | '?') => c,
                    c => {
                        units.push(b'\\'.into());
                        c
                    }
                }
            }
            c => c,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
}

/// Browsers double every backslash and escape with `^` even inside quotes. This undoes that, and so gives the request
/// that the browser made, where cmd itself would not.
fn split_for_cmd(command: &str) -> Result<Vec<String>> {
    let mut plain = String::new();
    let command = command.replace("\"%\"", "%");
    let mut chars = command.chars();
    while let Some(c) = chars.next() {
        match c {
            // A `^` drops the line break after it, and keeps the character after that, which may be a line break too.
            '^' => plain.extend(chars.next().and_then(|next| if next == '\n' { chars.next() } else { Some(next) })),
            '\n' => plain.push(' '),
            _ => plain.push(c),
        }
    }
    let mut chars = plain.chars().peekable();
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut is_quoted = false;
    while let Some(c) = chars.next() {
        match c {
            ' ' | '\t' if !is_quoted => words.extend(word.take()),
            '\\' => word.get_or_insert_default().push(chars.next_if(|next| matches!(next, '\\' | '"')).unwrap_or(c)),
            '"' if !is_quoted || chars.next_if_eq(&'"').is_none() => {
                is_quoted = !is_quoted;
                word.get_or_insert_default();
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    ensure!(!is_quoted, CUT_SHORT);
    words.extend(word);
    Ok(words)
}
