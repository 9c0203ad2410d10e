//! The unit of work, and what makes two rows of a list the same job.

mod address;
mod domain;

use serde_json::{Map, Value};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

pub use self::address::{Address, host_and_port, parse_url, parse_url_beside, scheme};
pub use self::domain::{GroupBy, Shard, domain_matches, split_port};

/// The longest line of a list, and so the longest URL.
pub const MAX_LINE: usize = 64 * 1024;

/// The other columns or keys of a list's row.
pub type Meta = Map<String, Value>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// As the list gave it, credentials included.
    pub url: String,
    pub meta: Meta,
    /// Where it was listed, such as `urls.txt:12`.
    pub source: String,
}

/// The keys that a list's rows bring as `meta`. A CSV output needs them for its header.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct MetaKeys {
    pub known: Vec<String>,
    /// Later rows may bring other keys.
    pub open: bool,
}

impl MetaKeys {
    pub fn add(&mut self, keys: impl IntoIterator<Item = impl AsRef<str>>) {
        for key in keys {
            if !self.known.iter().any(|known| known == key.as_ref()) {
                self.known.push(key.as_ref().to_owned());
            }
        }
    }
}

/// A job's identity: its URL after parsing, less the fragment, and its `meta` in any key order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobKey(pub u128);

impl JobKey {
    pub fn of(url: &str, meta: &Meta) -> Self {
        Self::of_url(Address::of(url).as_ref().map_or(url, Address::as_str)).with_meta(meta)
    }

    /// `url` is in its normal form, or is text that is no URL, which is then compared as it stands.
    pub fn of_url(url: &str) -> Self {
        Self(xxh3_128(url.as_bytes()))
    }

    pub fn with_meta(self, meta: &Meta) -> Self {
        if meta.is_empty() {
            return self;
        }
        let mut sorted = Value::Object(meta.clone());
        sorted.sort_all_objects();
        self.with(sorted.to_string().as_bytes())
    }

    pub fn with(self, more: &[u8]) -> Self {
        Self(xxh3_128_with_seed(more, self.0 as u64) ^ self.0.rotate_left(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn meta(value: Value) -> Meta {
        value.as_object().unwrap().clone()
    }

    #[test]
    fn a_job_is_its_parsed_url_and_its_meta() {
        let key = |url, value| JobKey::of(url, &meta(value));
        assert_eq!(key("HTTPS://a.test:443/#x", json!({"a": 1, "b": 2})), key("a.test", json!({"b": 2, "a": 1})));
        assert_ne!(key("a.test", json!({"a": 1})), key("a.test", json!({"a": 2})));
        assert_ne!(key("a.test", json!({"a": 1})), key("b.test", json!({"a": 1})));
        assert_ne!(key("no url", json!({})), key("nor this", json!({})));
    }
}
