//! Flags about what a request carries and how it reaches the site.

use std::path::{Path, PathBuf};

use crate::cli::flag::{Merge, Placeholder, flags};
use crate::cli::values;
use crate::transport::http::headers;

flags! {
    pub struct RequestFlags under "Customise requests" {
        /// Send 'Name: value', or the headers in @FILE
        #[flag(
            short = 'H',
            value = "HEADER",
            common,
            per_domain,
            every_step,
            at_file,
            merge = Merge::Headers,
            secret = header_placeholder as Placeholder,
        )]
        header: Vec<String> = values::text,

        /// The User-Agent; repeat it to rotate on 403 [default: scrape/VERSION]
        #[flag(short = 'A', value = "TEXT", per_domain, every_step)]
        user_agent: Vec<String> = values::text,

        /// Send the cookies in this Netscape cookies.txt file or JSON export
        #[flag(value = "FILE", input_file)]
        cookies: Option<PathBuf> = values::path,

        /// Trust the certificates in this PEM file, beside the system's
        #[flag(value = "FILE", input_file)]
        cacert: Option<PathBuf> = values::path,

        /// Accept any certificate
        #[flag()]
        insecure: bool = values::switch,

        /// Let a public site lead to a loopback, private or link-local address
        #[flag(per_domain)]
        allow_private: bool = values::switch,

        /// Record a page with a Refresh header or tag as it is, instead of following it like a redirect
        #[flag(per_domain, every_step)]
        no_refresh: bool = values::switch,

        /// Obey robots.txt and its Crawl-delay
        #[flag()]
        robots: bool = values::switch,

        /// Send every request through this http, https, socks5 or socks5h proxy; repeatable
        #[flag(value = "URL", overrides = ["proxy-file"], secret = proxy_placeholder as Placeholder)]
        proxy: Vec<String> = values::text,

        /// Read proxies, one a line: a URL, host:port or host:port:user:password
        #[flag(value = "FILE", input_file, overrides = ["proxy"])]
        proxy_file: Option<PathBuf> = values::path,

        /// The proxy is a gateway with a new exit for each connection
        #[flag()]
        rotating_proxy: bool = values::switch,
    }
}

fn header_placeholder(value: &str) -> Option<String> {
    if let Some(path) = value.strip_prefix('@') {
        // A pipe, as from `@<(…)`, cannot be read again.
        return if Path::new(path).is_file() { None } else { Some("@<FILE>".into()) };
    }
    match value.split_once(':') {
        Some((name, text)) if headers::is_secret(name, text) => Some(format!("{name}: {}", headers::PLACEHOLDER)),
        Some(_) => None,
        None => Some("<HEADER>".into()),
    }
}

fn proxy_placeholder(proxy: &str) -> Option<String> {
    has_login(proxy).then(|| "<PROXY>".into())
}

/// A login comes before an `@`, or after the port as in `host:port:user:password`, and may hold any character.
fn has_login(proxy: &str) -> bool {
    let address = match proxy.split_once("://") {
        Some((scheme, address)) if !scheme.contains(':') => address,
        _ => proxy,
    };
    let after_ipv6 = address.strip_prefix('[').and_then(|rest| rest.split_once(']')).map_or(address, |(_, rest)| rest);
    proxy.contains('@') || after_ipv6.matches(':').count() > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_secret_whatever_its_password_holds() {
        for proxy in ["h:1:me:a[b", "h:1:me:a]b", "http://h:1:me:[", "h:1:me:a://b", "[::1]:1:me:a", "me:a@[::1]:1"] {
            assert!(has_login(proxy), "{proxy}");
        }
        for proxy in ["h:1", "socks5://h:1", "[::1]:1", "http://[::1]:1/"] {
            assert!(!has_login(proxy), "{proxy}");
        }
    }
}
