//! The one TLS configuration that every client shares, so that certificates are parsed once and sessions resumed.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};

const CACHED_SESSIONS: usize = 8192;

pub fn config(cacert: Option<&Path>, insecure: bool) -> Result<ClientConfig> {
    let user_certificates =
        cacert.map(|path| read(path).with_context(|| format!("cannot use --cacert {}", path.display())));
    let user_certificates = user_certificates.transpose()?.unwrap_or_default();
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere that has a C compiler")]
    let provider = Arc::new(crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let verifier = Arc::new(Verifier { provider, standard: OnceLock::new(), user_certificates, insecure });
    let mut config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config.resumption = Resumption::in_memory_sessions(CACHED_SESSIONS);
    Ok(config)
}

fn read(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = crate::files::read_text(path)?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?;
    ensure!(!certificates.is_empty(), "it has no BEGIN CERTIFICATE block; give a PEM file");
    Ok(certificates)
}

/// The server sent only its own certificate, and no trusted authority issued that directly.
#[derive(Debug)]
pub struct MissingIssuer;

impl std::fmt::Display for MissingIssuer {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(
            "the server left out its intermediate certificate, or has a private authority; give the certificate of \
             its issuer with --cacert",
        )
    }
}

impl std::error::Error for MissingIssuer {}

fn is_self_issued(certificate: &CertificateDer<'_>) -> bool {
    webpki::EndEntityCert::try_from(certificate).is_ok_and(|parsed| parsed.issuer() == parsed.subject())
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    /// Reading the system's roots takes longer than the rest of the start-up, so it waits for the first certificate.
    standard: OnceLock<Arc<WebPkiServerVerifier>>,
    /// The certificates in `--cacert`.
    user_certificates: Vec<CertificateDer<'static>>,
    insecure: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        match self.standard().verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks its certificate as a CA, which a server may not present. If it is the very one that the
            // user gave, it is trusted for its names. An expired one fails with another error, before this.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.user_certificates.contains(certificate) =>
            {
                rustls::client::verify_server_name(&certificate.try_into()?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer))
                if intermediates.is_empty() && !is_self_issued(certificate) =>
            {
                Err(CertificateError::Other(OtherError(Arc::new(MissingIssuer))).into())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        self.unless_insecure(crypto::verify_tls12_signature(message, certificate, signature, algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        self.unless_insecure(crypto::verify_tls13_signature(message, certificate, signature, algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.provider.signature_verification_algorithms.supported_schemes();
        // A server ends the handshake unless its key's type is offered, even if its signature will not be checked.
        if self.insecure {
            schemes.extend([SignatureScheme::ECDSA_NISTP521_SHA512, SignatureScheme::ED448]);
        }
        schemes
    }
}

impl Verifier {
    fn standard(&self) -> &WebPkiServerVerifier {
        self.standard.get_or_init(|| {
            // Mozilla's roots are built in, so that a machine with no store of its own works too.
            let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
            let native = rustls_native_certs::load_native_certs().certs;
            roots.add_parsable_certificates(native.into_iter().chain(self.user_certificates.clone()));
            let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), self.provider.clone());
            builder.build().expect("there are roots, and no revocation lists")
        })
    }

    /// `--insecure` also covers certificates too old or odd to check a signature with.
    fn unless_insecure(
        &self,
        result: Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.insecure { Ok(HandshakeSignatureValid::assertion()) } else { result }
    }
}
