//! Why an attempt failed: a class and who is to blame, for the scheduler, and a message for the user.

use std::error::Error;
use std::io;
use std::net::{Ipv6Addr, SocketAddrV6, UdpSocket};

use url::Url;

use super::dns::Unresolved;
use super::tls::MissingIssuer;
use crate::policy::class::Class;
use crate::policy::doubt::Look;
use crate::policy::failure::{Blame, Failure};
use crate::system;

/// The texts of HTTP and SOCKS tunnel errors that mean a refused login.
const REFUSED_LOGIN: [&str; 4] = [
    "proxy authorization required",
    "credentials not accepted",
    "user/pass authentication",
    "authentication incorrectly",
];

/// The texts that mean that the proxy closed the connection without answering.
const DROPPED_TUNNEL: [&str; 3] =
    ["tunnel error: unexpected end of file", "io error establishing tunnel", "io error during SOCKS handshake"];

/// The HTTP parser's texts for a reply that it refuses, and what each means.
const PARSE_ERRORS: [(&str, &str); 6] = [
    ("content-length", "its Content-Length is not a number, or it has several that differ"),
    ("transfer-encoding", "it has a Transfer-Encoding header, which its HTTP version does not allow"),
    ("HTTP version", "it does not start with a status line such as HTTP/1.1 200 OK"),
    ("status-code", "its status line has no three-digit status code"),
    ("head is too large", "its headers are over 2,000 lines or 400 KiB"),
    ("HTTP header", "it has a malformed header line"),
];

#[derive(Clone, Debug)]
pub struct FetchError {
    pub failure: Failure,
    pub error: String,
    pub excerpt: Option<String>,
    /// The `--require` field that was empty.
    pub field: Option<String>,
    /// For a page that arrived without its content: how it looks, since it may be a refusal.
    pub look: Option<Look>,
}

impl FetchError {
    pub fn new(class: Class, status: Option<u16>, error: impl Into<String>) -> Self {
        let failure = Failure::new(class, status);
        Self { failure, error: error.into(), excerpt: None, field: None, look: None }
    }

    /// `len` is the body's declared length, if it has one.
    pub fn too_large(status: u16, len: Option<u64>, max_len: u64) -> Self {
        let size = len.map(|len| format!("{}, ", bytesize::ByteSize(len))).unwrap_or_default();
        let message = format!("the body is {size}over --max-body-size ({})", bytesize::ByteSize(max_len));
        Self::new(Class::TooLarge, Some(status), message)
    }

    pub(super) fn private_address(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        let message = format!("a public site led to {host}, which has a private address; --allow-private allows that");
        Self::new(Class::PrivateAddress, None, message)
    }

    pub(in crate::transport) fn of_proxy_login(mut self) -> Self {
        self.failure.class = Class::Proxy;
        self.failure.blame = Blame::ProxyLogin;
        self
    }

    pub(in crate::transport) fn of_body(error: reqwest::Error, status: u16) -> Self {
        let error = error.without_url();
        let cause = root_cause(&error);
        let is_invalid =
            |error: &io::Error| matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData);
        let what = if find(&error).is_some_and(is_invalid) && (cause.contains("chunk") || cause.contains("trailer")) {
            "the body's chunked Transfer-Encoding is malformed"
        } else {
            "the body was cut short"
        };
        Self::new(Class::Network, Some(status), format!("{what}: {cause}"))
    }

    /// The proxy's `status` is only in the message, because a dead letter's `status` would be read as the site's.
    pub(in crate::transport) fn of_refused_tunnel(status: Option<http::StatusCode>) -> Self {
        let answer = status.map(|status| format!(" with HTTP {status}")).unwrap_or_default();
        let error =
            Self::new(Class::Network, None, format!("cannot connect: the proxy refused the CONNECT request{answer}"));
        // Tinyproxy answers a wrong password with 401 instead of 407.
        if status == Some(http::StatusCode::UNAUTHORIZED) { error.of_proxy_login() } else { error }
    }

    /// A request that got no reply.
    pub(in crate::transport) fn of_request(error: reqwest::Error, proxied: bool, to: &Url) -> Self {
        let error = error.without_url();
        let (class, blame) = match classify(&error, proxied) {
            // An `http` site uses no TLS, so this error comes from the proxy.
            (Class::Tls, _) if to.scheme() == "http" => (Class::Proxy, Blame::Proxy),
            other => other,
        };
        let what = match class {
            Class::Proxy => "the proxy failed",
            Class::Tls => "TLS failed",
            _ if error.is_dns() => "cannot resolve the name",
            _ if error.is_connect() => "cannot connect",
            _ => "no usable reply",
        };
        let mut result = Self::new(class, None, format!("{what}: {}", explain(&error)));
        result.failure.blame = blame;
        result.failure.retryable = find(&error) != Some(&Unresolved::UnusableProxy);
        result
    }
}

/// The root cause, in plain words where the library's own would mislead.
fn explain(error: &reqwest::Error) -> String {
    use rustls::AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use rustls::CertificateError::{
        BadSignature, Other, UnsupportedSignatureAlgorithmContext, UnsupportedSignatureAlgorithmForPublicKeyContext,
    };
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
    let cause = root_cause(error);
    let meaning = match find::<rustls::Error>(error) {
        Some(AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) | PeerIncompatible(_)) => Some(
            "the server has no cipher or TLS version in common with scrape, or a key type that it lacks, such as P-521. \
             It needs TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM or ChaCha20",
        ),
        Some(InvalidCertificate(Other(other))) if other.0.is::<MissingIssuer>() => return other.0.to_string(),
        Some(InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. } | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        )) => return "a certificate has an unsupported key type or signature, such as P-521, Ed448 or SHA-1".into(),
        Some(InvalidCertificate(BadSignature)) => {
            Some("a signature is wrong, or was made with an unsupported key type: RSA of under 2048 bits")
        }
        Some(InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => {
            Some("the server answered with something other than TLS, such as plain HTTP")
        }
        _ if is_out_of_ports(error) => {
            Some("this machine has run out of local ports; lower --concurrency, or widen the system's range of ports")
        }
        _ if find(error).is_some_and(hyper::Error::is_parse) => {
            PARSE_ERRORS.iter().find(|(text, _)| cause.contains(text)).map(|(_, meaning)| *meaning)
        }
        _ => None,
    };
    meaning.map(|meaning| format!("{meaning} ({cause})")).unwrap_or(cause)
}

/// Linux and macOS report `EADDRNOTAVAIL` both when no local port is free and when the machine has no IPv6 address.
fn is_out_of_ports(error: &reqwest::Error) -> bool {
    // The address that was tried shows only in the error's debug text.
    let ipv6_peer = || format!("{error:?}").split(", ").find_map(|part| part.parse::<SocketAddrV6>().ok());
    // Connecting a UDP socket sends nothing, and needs a source address but no TCP port.
    let has_source = |peer| UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).and_then(|socket| socket.connect(peer)).is_ok();
    find::<io::Error>(error).is_some_and(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => true,
        io::ErrorKind::AddrNotAvailable => ipv6_peer().is_none_or(has_source),
        _ => false,
    })
}

fn classify(error: &reqwest::Error, proxied: bool) -> (Class, Blame) {
    // The errors of tunnels have no public type, only their text.
    let mentions = |words: &str| causes(error).any(|cause| cause.to_string().contains(words));
    let through_proxy = || mentions("tunnel error") || mentions("SOCKS error") || mentions("resolving for socks");
    if error.is_builder() {
        return (Class::InvalidUrl, Blame::Site);
    }
    if find(error) == Some(&Unresolved::UnusableProxy) {
        return (Class::Proxy, Blame::Site);
    }
    let is_shortage = is_out_of_ports(error) || find::<io::Error>(error).is_some_and(system::is_shortage);
    if is_shortage || find(error) == Some(&Unresolved::Overloaded) {
        return (Class::Network, Blame::Local);
    }
    if proxied && error.is_connect() {
        if REFUSED_LOGIN.into_iter().any(mentions) {
            return (Class::Proxy, Blame::ProxyLogin);
        }
        // Without a tunnel, the client resolves and connects only to the proxy, so this error concerns the proxy.
        if mentions("failed to create underlying connection")
            || !through_proxy() && (error.is_dns() || mentions("tcp connect error"))
        {
            return (Class::Proxy, Blame::Proxy);
        }
        if DROPPED_TUNNEL.into_iter().any(mentions) {
            return (Class::Network, Blame::Dropped);
        }
    }
    if find(error) == Some(&Unresolved::NotFound) {
        return (Class::Dns, Blame::Site);
    }
    if error.is_connect() && find::<rustls::Error>(error).is_some_and(|error| !is_transient(error)) {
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

pub(super) fn is_private_address(error: &reqwest::Error) -> bool {
    find(error) == Some(&Unresolved::Private)
}

/// A request that was marked as HTTP/2 was given an HTTP/1.1 connection, and so was not sent.
pub(super) fn is_not_http2(error: &reqwest::Error) -> bool {
    causes(error).any(|cause| cause.to_string().contains("UserUnsupportedVersion"))
}

/// The server wants the request over HTTP/1.1 (RFC 9113, section 7).
pub(super) fn requires_http1(error: &reqwest::Error) -> bool {
    find(error).and_then(h2::Error::reason) == Some(h2::Reason::HTTP_1_1_REQUIRED)
}

/// Whether a TLS error may go away on a retry, as an overloaded server's alert does and a bad certificate does not.
fn is_transient(error: &rustls::Error) -> bool {
    use rustls::AlertDescription::{CloseNotify, InternalError, UserCanceled};
    matches!(
        error,
        rustls::Error::AlertReceived(InternalError | CloseNotify | UserCanceled) | rustls::Error::DecryptError
    )
}

/// The peer closed the TCP connection without ending TLS first, which browsers accept.
pub(in crate::transport) fn lacks_close_notify(error: &reqwest::Error) -> bool {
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
