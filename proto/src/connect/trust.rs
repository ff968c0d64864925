//! Recognises a fleet's coordinators by the fingerprint of their authority, from the first contact on.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::Fingerprint;

/// Every coordinator's certificate has this name and no other certificate does, so any address that leads to one works.
pub const COORDINATOR_NAME: &str = "coordinator.lanemap.invalid";

/// The same as tonic's and sqlx's.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(super) fn only(authority: Fingerprint) -> Arc<dyn ServerCertVerifier> {
    Arc::new(Pinned { authority, algorithms: cryptography().signature_verification_algorithms })
}

#[derive(Debug)]
struct Pinned {
    authority: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let authority = chain.iter().find(|certificate| Fingerprint::of(certificate) == self.authority);
        let mut roots = RootCertStore::empty();
        roots.add(authority.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        let verify_at = |time| verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], time, self.algorithms.all);
        // A node's clock may be years out. The dates protect nothing here: a coordinator's key exists only in the
        // memory of a process that also holds the authority's key.
        match verify_at(now) {
            Err(Error::InvalidCertificate(
                CertificateError::ExpiredContext { not_after: valid, .. }
                | CertificateError::NotValidYetContext { not_before: valid, .. },
            )) => verify_at(valid)?,
            verdict => verdict?,
        }
        let name = ServerName::try_from(COORDINATOR_NAME).map_err(|_| CertificateError::NotValidForName)?;
        verify_server_name(&leaf, &name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
