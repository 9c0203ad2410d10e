//! Domains: how they are named, matched and sharded.

use std::net::Ipv4Addr;

use strum::{Display, EnumMessage, EnumString, IntoStaticStr, VariantArray};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::address::{host_and_port, split_port};

/// What shares one set of limits and one circuit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Display, EnumMessage, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum GroupBy {
    /// A host and port
    #[default]
    Host,
    /// The registrable domain, by the public suffix list
    Site,
}

impl GroupBy {
    pub fn domain(self, url: &Url) -> String {
        self.name(host_and_port(url))
    }

    /// `example.com` for port 443, `example.com:80` for any other.
    pub fn name(self, (host, port): (&str, u16)) -> String {
        let host = host.trim_end_matches('.');
        match (self, port) {
            (Self::Site, _) if !host.starts_with('[') && host.parse::<Ipv4Addr>().is_err() => {
                psl::domain_str(host).unwrap_or(host).into()
            }
            (Self::Site, _) | (Self::Host, 443) => host.into(),
            (Self::Host, _) => [host, ":", &port.to_string()].concat(),
        }
    }
}

/// Whether two URLs have the same registrable domain.
pub fn is_same_site(one: &Url, other: &Url) -> bool {
    GroupBy::Site.domain(one) == GroupBy::Site.domain(other)
}

/// One of `of` parts of all domains, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    pub number: u32,
    pub of: u32,
}

impl Shard {
    /// XXH3-64 is frozen by its specification, so every release on every platform agrees on this.
    pub fn of(domain: &str, of: u32) -> Self {
        Self { number: (xxh3_64(domain.as_bytes()) % u64::from(of)) as u32 + 1, of }
    }
}

/// Whether `pattern` (`example.com`, `example.com:8080` or `*.example.com`) covers the domain called `name`.
/// Without a port it covers every port, and a wildcard covers the bare name too.
pub fn domain_matches(pattern: &str, name: &str) -> bool {
    let (wanted, wanted_port) = split_port(pattern);
    let (host, port) = split_port(name);
    let same_host = match wanted.strip_prefix("*.") {
        Some(parent) => host.strip_suffix(parent).is_some_and(|head| head.is_empty() || head.ends_with('.')),
        None => host == wanted,
    };
    same_host && wanted_port.is_none_or(|wanted| wanted == port.unwrap_or(443))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::parse_url;

    #[test]
    fn domains_are_named_and_matched() {
        let name = |group: GroupBy, url| group.domain(&parse_url(url).unwrap());
        assert_eq!(name(GroupBy::Host, "https://www.example.co.uk./a"), "www.example.co.uk");
        assert_eq!(name(GroupBy::Host, "http://a.test/"), "a.test:80");
        assert_eq!(name(GroupBy::Site, "http://www.example.co.uk:81/"), "example.co.uk");
        assert_eq!(name(GroupBy::Site, "http://127.0.1.1:81/"), "127.0.1.1");
        assert!(domain_matches("a.test", "a.test:80") && domain_matches("a.test:443", "a.test"));
        assert!(domain_matches("*.a.test", "x.y.a.test") && domain_matches("*.a.test", "a.test"));
        assert!(!domain_matches("*.a.test", "aa.test") && !domain_matches("a.test:81", "a.test:80"));
    }
}
