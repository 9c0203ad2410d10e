//! Why an attempt failed: its class and whose fault it was for the scheduler, and a line for people.

use std::error::Error;
use std::io;

use url::Url;

use super::dns::Unresolved;
use crate::policy::class::Class;
use crate::scheduler::{Blame, Failure};
use crate::system;

/// What HTTP and SOCKS tunnels say of a refused login.
const REFUSED_LOGIN: [&str; 4] = [
    "proxy authorization required",
    "credentials not accepted",
    "user/pass authentication",
    "authentication incorrectly",
];

/// What they say when the proxy hangs up without a word.
const DROPPED_TUNNEL: [&str; 3] =
    ["tunnel error: unexpected end of file", "io error establishing tunnel", "io error during SOCKS handshake"];

#[derive(Clone, Debug)]
pub struct FetchError {
    pub failure: Failure,
    pub error: String,
    pub excerpt: Option<String>,
    /// The `--require` field that was empty.
    pub field: Option<String>,
}

impl FetchError {
    pub fn new(class: Class, status: Option<u16>, error: impl Into<String>) -> Self {
        let failure = Failure::new(class, status);
        Self { failure, error: error.into(), excerpt: None, field: None }
    }

    pub(super) fn too_large(status: u16, most: u64) -> Self {
        Self::new(
            Class::TooLarge,
            Some(status),
            format!("the body is over --max-body-size ({})", bytesize::ByteSize(most)),
        )
    }

    pub(super) fn of_proxy_login(mut self) -> Self {
        self.failure.class = Class::Proxy;
        self.failure.blame = Blame::ProxyLogin;
        self
    }

    pub(super) fn of_body(error: reqwest::Error, status: u16) -> Self {
        Self::new(Class::Network, Some(status), format!("the body was cut short: {}", root_cause(&error.without_url())))
    }

    /// A request that got no reply.
    pub(super) fn of_request(error: reqwest::Error, proxied: bool, to: &Url) -> Self {
        let error = error.without_url();
        let (class, blame) = match classify(&error, proxied) {
            // On the way to an `http` site, the only TLS is the proxy's.
            (Class::Tls, _) if to.scheme() == "http" => (Class::Proxy, Blame::Proxy),
            verdict => verdict,
        };
        let what = match (class, blame) {
            (Class::Proxy, _) => "the proxy failed",
            (Class::Tls, _) => "TLS failed",
            _ if error.is_dns() => "cannot resolve the name",
            _ if error.is_connect() => "cannot connect",
            _ => "no usable reply",
        };
        let mut fault = Self::new(class, None, format!("{what}: {}", root_cause(&error)));
        fault.failure.blame = blame;
        fault
    }
}

fn classify(error: &reqwest::Error, proxied: bool) -> (Class, Blame) {
    // The errors of tunnels have no public type, only their text.
    let says = |words: &str| causes(error).any(|cause| cause.to_string().contains(words));
    let through_proxy = || says("tunnel error") || says("SOCKS error") || says("resolving for socks");
    if error.is_builder() {
        return (Class::InvalidUrl, Blame::Site);
    }
    if find::<io::Error>(error).is_some_and(system::is_shortage) || find(error) == Some(&Unresolved::Overloaded) {
        return (Class::Network, Blame::Local);
    }
    if proxied && error.is_connect() {
        if REFUSED_LOGIN.into_iter().any(says) {
            return (Class::Proxy, Blame::ProxyLogin);
        }
        // Without a tunnel, the only TCP connection and the only name are the proxy's.
        if says("failed to create underlying connection")
            || !through_proxy() && (error.is_dns() || says("tcp connect error"))
        {
            return (Class::Proxy, Blame::Proxy);
        }
        if DROPPED_TUNNEL.into_iter().any(says) {
            return (Class::Network, Blame::Dropped);
        }
    }
    if find(error) == Some(&Unresolved::NotFound) {
        return (Class::Dns, Blame::Site);
    }
    if error.is_connect() && find::<rustls::Error>(error).is_some_and(|error| !is_passing(error)) {
        return (Class::Tls, Blame::Site);
    }
    if error.is_timeout() {
        return (Class::Timeout, Blame::Site);
    }
    let unprocessed = |error: &h2::Error| {
        error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR)
            || error.reason() == Some(h2::Reason::REFUSED_STREAM)
    };
    let blame = match find::<hyper::Error>(error) {
        _ if find(error).is_some_and(unprocessed) => Blame::Unprocessed,
        Some(hyper) if !error.is_connect() && !hyper.is_parse() && !find(error).is_some_and(h2::Error::is_reset) => {
            Blame::Dropped
        }
        _ => Blame::Site,
    };
    (Class::Network, blame)
}

/// An HTTP proxy answered CONNECT with a status other than 200 and 407.
pub(super) fn is_refused_tunnel(error: &reqwest::Error) -> bool {
    causes(error).any(|cause| cause.to_string().contains("tunnel error: unsuccessful"))
}

/// An overloaded server's alert, where a bad certificate would be the same the next time.
fn is_passing(error: &rustls::Error) -> bool {
    use rustls::AlertDescription::{CloseNotify, InternalError, UserCanceled};
    matches!(
        error,
        rustls::Error::AlertReceived(InternalError | CloseNotify | UserCanceled) | rustls::Error::DecryptError
    )
}

/// The peer closed the TCP connection without ending TLS first, which browsers forgive.
pub(super) fn lacks_close_notify(error: &reqwest::Error) -> bool {
    find::<io::Error>(error).is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof)
}

/// An error and its causes. `io::Error::source` skips the error that it wraps, so that one is fetched by hand.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(inner) => Some(inner as &(dyn Error + 'static)),
        None => error.source(),
    })
}

fn find<E: Error + 'static>(error: &reqwest::Error) -> Option<&E> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}
