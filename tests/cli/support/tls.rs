//! Certificates, and an HTTP/2 site.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivateKeyDer;

/// A certificate and its key.
pub struct Identity(rcgen::CertifiedKey<rcgen::KeyPair>);

impl Identity {
    /// A self-signed one.
    pub fn of(name: &str) -> Self {
        Self(rcgen::generate_simple_self_signed([name.to_owned()]).unwrap())
    }

    /// One that an authority issued, and that authority's certificate.
    pub fn issued(name: &str) -> (Self, String) {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        let issuer = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
        let signing_key = rcgen::KeyPair::generate().unwrap();
        let cert = rcgen::CertificateParams::new([name.to_owned()]).unwrap().signed_by(&signing_key, &issuer).unwrap();
        (Self(rcgen::CertifiedKey { cert, signing_key }), issuer.pem())
    }

    pub fn pem(&self) -> String {
        self.0.cert.pem()
    }

    pub(super) fn config(&self, protocol: &[u8]) -> Arc<rustls::ServerConfig> {
        let key = PrivateKeyDer::Pkcs8(self.0.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "ring is the provider that the binary is built with")]
        let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = builder.with_single_cert(vec![self.0.cert.der().clone()], key).unwrap();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config)
    }
}

/// Starts a site that prefers HTTP/2, but resets each of its streams with `HTTP_1_1_REQUIRED`. Returns its origin.
pub fn site_that_requires_http1(identity: &Identity) -> String {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut config = Arc::unwrap_or_clone(identity.config(b"h2"));
    config.alpn_protocols.push(b"http/1.1".into());
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("https://{}", listener.local_addr().unwrap());
    let serve = async |acceptor: tokio_rustls::TlsAcceptor, stream: std::net::TcpStream| {
        stream.set_nonblocking(true).ok()?;
        let mut stream = acceptor.accept(tokio::net::TcpStream::from_std(stream).ok()?).await.ok()?;
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            let mut connection = h2::server::handshake(stream).await.ok()?;
            loop {
                connection.accept().await?.ok()?.1.send_reset(h2::Reason::HTTP_1_1_REQUIRED);
            }
        }
        while stream.read(&mut [0; 4096]).await.ok()? > 0 {
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.ok()?;
        }
        Some(())
    };
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        listener.incoming().flatten().for_each(|stream| drop(runtime.spawn(serve(acceptor.clone(), stream))));
    });
    origin
}

/// Speaks only HTTP/2. Each page is its own path, with 40 KB of headers.
pub struct Http2Site {
    pub origin: String,
    /// The number of each hit's connection, and its path.
    pub hits: Arc<Mutex<Vec<(usize, String)>>>,
}

impl Http2Site {
    /// Each connection is sent a graceful GOAWAY after this many requests.
    pub fn new(identity: &Identity, per_connection: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { origin: format!("https://{}", listener.local_addr().unwrap()), hits: Arc::default() };
        let (acceptor, hits) = (tokio_rustls::TlsAcceptor::from(identity.config(b"h2")), site.hits.clone());
        let serve = move |number: usize, stream: std::net::TcpStream| {
            let (acceptor, hits) = (acceptor.clone(), hits.clone());
            async move {
                stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true)).ok()?;
                let stream = acceptor.accept(tokio::net::TcpStream::from_std(stream).ok()?).await.ok()?;
                let mut connection = h2::server::handshake(stream).await.ok()?;
                for served in 1.. {
                    let (request, mut respond) = connection.accept().await?.ok()?;
                    assert!(!request.headers().contains_key("host"));
                    let path = request.uri().path().to_owned();
                    hits.lock().unwrap().push((number, path.clone()));
                    let head = http::Response::builder().header("content-type", "text/plain");
                    let head = (0..10).fold(head, |head, n| head.header(format!("x-{n}"), "x".repeat(4000)));
                    respond.send_response(head.body(()).ok()?, false).ok()?.send_data(path.into(), true).ok()?;
                    if served == per_connection {
                        connection.graceful_shutdown();
                    }
                }
                Some(())
            }
        };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
            for (number, stream) in listener.incoming().flatten().enumerate() {
                runtime.spawn(serve(number, stream));
            }
        });
        site
    }
}
