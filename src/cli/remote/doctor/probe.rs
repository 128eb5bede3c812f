//! Sees what a server presents, without trusting it.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::aws_lc_rs,
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};

use crate::{
    client::address::Address,
    pki::{Certificate, Name},
};

/// The chain that `address` presents to a client that asks for `name`.
pub async fn served_chain(mut address: Address, name: &Name) -> Result<Vec<Certificate>> {
    address.name = name.to_string().try_into().context("a client cannot ask for that name")?;
    let recorder = Arc::new(Recorder::default());
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(recorder.clone())
        .with_no_client_auth();
    let failure = address.dial(&Arc::new(config).into()).await.err();
    let Some(chain) = recorder.0.get() else {
        return Err(failure.context("it presented no certificate")?.into());
    };
    Ok(chain.iter().cloned().map(Certificate::from_der).collect::<Result<_, _>>()?)
}

pub fn address_of_url(url: &str) -> Result<Address> {
    let url: http::Uri = url.parse().context("that is not a URL")?;
    let host = url.host().context("the URL has no host")?;
    Ok(format!("{host}:{}", url.port_u16().unwrap_or(443)).parse()?)
}

/// Keeps the chain and fails the handshake, so that no unverified connection ever exists.
#[derive(Debug, Default)]
struct Recorder(OnceLock<Vec<Vec<u8>>>);

const REJECTED: rustls::Error =
    rustls::Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

impl ServerCertVerifier for Recorder {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.0.get_or_init(|| {
            [leaf].into_iter().chain(intermediates).map(|der| der.to_vec()).collect()
        });
        Err(REJECTED)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(REJECTED)
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(REJECTED)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}
