//! Sees what a server presents, without trusting it.

use std::sync::{Arc, OnceLock};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::aws_lc_rs,
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};

#[derive(Debug)]
pub struct Recorder {
    chain: OnceLock<Vec<Vec<u8>>>,
    verdict: Result<(), Error>,
}

impl Recorder {
    /// Fails the handshake, so that no unverified connection ever exists.
    pub fn rejecting() -> Arc<Self> {
        let verdict = Err(CertificateError::ApplicationVerificationFailure.into());
        Arc::new(Self { chain: OnceLock::new(), verdict })
    }

    /// Lets the handshake end, with whoever it is. Nothing secret may be sent afterwards.
    pub fn completing() -> Arc<Self> {
        Arc::new(Self { chain: OnceLock::new(), verdict: Ok(()) })
    }

    pub fn client_config(self: &Arc<Self>) -> Result<ClientConfig, Error> {
        Ok(ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_no_client_auth())
    }

    /// In DER, leaf first.
    pub fn chain(&self) -> Option<&[Vec<u8>]> {
        self.chain.get().map(Vec::as_slice)
    }
}

impl ServerCertVerifier for Recorder {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.chain.get_or_init(|| {
            [leaf].into_iter().chain(intermediates).map(|der| der.to_vec()).collect()
        });
        self.verdict.clone().map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verdict.clone().map(|()| HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verdict.clone().map(|()| HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}
