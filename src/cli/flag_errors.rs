//! Names the flag in the error for a value that is parsed after the flags are read, such as a selector.

use anyhow::{Result, anyhow};

use crate::text::{shell_word, shorten};

/// Puts the flag and its value in front of an error.
pub fn in_flag<T>(flag: &str, value: &str, result: Result<T>) -> Result<T> {
    result.map_err(|cause| anyhow!("{flag} {}: {cause:#}", shell_word(&shorten(value, 200))))
}

/// Parses a flag's value if it has one, and names the flag in any error.
pub fn parse<T>(flag: &str, value: &Option<String>, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    value.as_deref().map(|value| in_flag(flag, value, parse(value.trim()))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_shows_a_selector_that_looks_like_a_login() {
        let error = in_flag::<()>("--next", "a:nope@href", Err(anyhow!("bad"))).unwrap_err();
        assert_eq!(error.to_string(), "--next a:nope@href: bad");
    }
}
