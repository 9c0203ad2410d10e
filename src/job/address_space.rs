//! Public and private addresses. A job that began at a public one is kept away from the user's own network.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use url::{Host, Url};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddressSpace {
    Public,
    /// This machine, or a private or link-local network.
    Private,
}

impl AddressSpace {
    pub fn of(address: IpAddr) -> Self {
        let is_private = match address {
            IpAddr::V4(address) => is_private(address),
            IpAddr::V6(address) => match address.segments() {
                // These forms carry an IPv4 address: the mapped one, that of NAT64, and the one that holds `::1`.
                [0, 0, 0, 0, 0, 0 | 0xffff, ..] | [0x64, 0xff9b, ..] => is_private((address.to_bits() as u32).into()),
                // Unique local, link-local, site-local and multicast addresses.
                [first, ..] => first >= 0xfc00,
            },
        };
        if is_private { Self::Private } else { Self::Public }
    }

    /// `None` for a name that must be looked up. `localhost` and the names below it never are (RFC 6761).
    pub fn of_host(url: &Url) -> Option<Self> {
        match url.host()? {
            Host::Ipv4(address) => Some(Self::of(address.into())),
            Host::Ipv6(address) => Some(Self::of(address.into())),
            Host::Domain(name) => {
                (name.trim_end_matches('.').rsplit('.').next() == Some("localhost")).then_some(Self::Private)
            }
        }
    }

    /// Where a discovered job began, if that was not recorded, as in the files of 2.0. A job on the host of its `start`
    /// URL gets `None`, so that its own first request decides.
    pub fn presumed(start: Option<&Url>, url: &Url) -> Option<Self> {
        let is_on_start_host = start.is_some_and(|start| start.host_str() == url.host_str());
        start.and_then(Self::of_host).or((!is_on_start_host).then_some(Self::Public))
    }
}

fn is_private(address: Ipv4Addr) -> bool {
    // A connection to 0.0.0.0 reaches this machine. Carriers, clouds and VPNs use 100.64.0.0/10 inside (RFC 6598).
    address.is_loopback()
        || address.is_private()
        || address.is_link_local()
        || matches!(address.octets(), [0, ..] | [100, 64..=127, ..])
}

#[cfg(test)]
mod tests {
    use super::AddressSpace::{Private, Public};
    use super::*;

    fn url(host: &str) -> Url {
        format!("http://{host}/").parse().unwrap()
    }

    #[test]
    fn every_spelling_of_a_private_address_is_private() {
        let private = "127.9.9.9 2130706433 0x7f.1 0 10.0.0.1 172.31.0.1 192.168.1.1 169.254.1.1 100.100.0.1 [::1] [::] \
                       [::ffff:10.0.0.1] [64:ff9b::a00:1] [fd00::1] [fe80::1] LOCALHOST. a.localhost";
        let public = "192.0.2.1 172.32.0.1 100.128.0.1 [2001:db8::1] [::ffff:192.0.2.1] [64:ff9b::c000:201]";
        for (hosts, want) in [(private, Some(Private)), (public, Some(Public)), ("localhost.test", None)] {
            hosts.split(' ').for_each(|host| assert_eq!(AddressSpace::of_host(&url(host)), want, "{host}"));
        }
    }

    #[test]
    fn a_job_of_an_earlier_release_is_judged_by_its_start_url() {
        let presumed = |start, host| AddressSpace::presumed(Some(&url(start)), &url(host));
        assert_eq!(presumed("10.0.0.1", "a.test"), Some(Private));
        assert_eq!(presumed("a.test", "10.0.0.1"), Some(Public));
        assert_eq!(presumed("a.test", "a.test:81"), None);
    }
}
