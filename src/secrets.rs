//! The user's secrets, so that they can be redacted from text that a server echoes back.

use std::sync::{PoisonError, RwLock};

/// Shorter values would match ordinary words and numbers.
const MIN_LENGTH: usize = 4;

/// A login adds to them during a run.
#[derive(Default)]
pub struct Secrets(RwLock<Vec<String>>);

impl Secrets {
    /// Adds a value and the parts of it that may come back alone, such as the token in `Bearer TOKEN`.
    pub fn add(&mut self, value: &str) {
        let known = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        let parts = value.split(';').filter_map(|part| part.trim().split_once(['=', ' '])).map(|(_, part)| part);
        for part in parts.chain([value]).map(str::trim).filter(|part| part.len() >= MIN_LENGTH) {
            let url_encoded: String = url::form_urlencoded::byte_serialize(part.as_bytes()).collect();
            if url_encoded != part {
                known.push(url_encoded);
            }
            known.push(part.into());
        }
    }

    pub fn merge(&self, other: Self) {
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        known.extend(other.0.into_inner().unwrap_or_else(PoisonError::into_inner));
        known.sort();
        known.dedup();
    }

    pub fn redact(&self, text: &str) -> String {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let mut found: Vec<&String> = known.iter().filter(|secret| text.contains(secret.as_str())).collect();
        // Longest first, so that a part does not break up the value that holds it.
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        found.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret.as_str(), "***"))
    }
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
}
