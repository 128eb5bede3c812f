//! Checking a chain as a TLS client does, with a library that had no part in making it.

use std::time::Duration;

use jiff::Timestamp;
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use webpki::{EndEntityCert, KeyUsage};

use super::{Certificate, Name};

/// Whether a client that trusts `roots` accepts a server that presents `chain`, leaf first.
pub fn verify(
    chain: &[Certificate],
    roots: &[Certificate],
    name: Option<&Name>,
    now: Timestamp,
) -> Result<(), VerifyError> {
    verify_for(KeyUsage::server_auth(), chain, roots, name, now)
}

/// The same for a server that is shown a client's chain.
pub fn verify_client(
    chain: &[Certificate],
    roots: &[Certificate],
    now: Timestamp,
) -> Result<(), VerifyError> {
    verify_for(KeyUsage::client_auth(), chain, roots, None, now)
}

fn verify_for(
    usage: KeyUsage,
    chain: &[Certificate],
    roots: &[Certificate],
    name: Option<&Name>,
    now: Timestamp,
) -> Result<(), VerifyError> {
    let chain: Vec<CertificateDer<'_>> = chain.iter().map(|each| each.der().into()).collect();
    let (leaf, intermediates) = chain.split_first().ok_or(VerifyError::Empty)?;
    // webpki would trust an expired root, but OpenSSL and Go do not.
    let roots: Vec<CertificateDer<'_>> =
        roots.iter().filter(|root| root.is_valid_at(now)).map(|root| root.der().into()).collect();
    let anchors: Vec<_> =
        roots.iter().filter_map(|root| webpki::anchor_from_trusted_cert(root).ok()).collect();
    let time =
        UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().max(0).unsigned_abs()));

    let leaf = EndEntityCert::try_from(leaf)?;
    let algorithms = webpki::ALL_VERIFICATION_ALGS;
    leaf.verify_for_usage(algorithms, &anchors, intermediates, time, usage, None, None)?;
    if let Some(name) = name {
        // A client asks for a host below a wildcard, never for the wildcard.
        let host = ServerName::try_from(name.to_string().replace('*', "x"));
        leaf.verify_is_valid_for_subject_name(&host.map_err(|_| VerifyError::WrongName)?)?;
    }
    Ok(())
}

/// Whether signatures lead from a chain to one of `roots`. A self-signed one must be there itself.
pub fn leads_to(chain: &[Certificate], roots: &[Certificate]) -> bool {
    let is_below = |link: &Certificate, root| {
        link == root || (!link.is_self_signed() && link.is_signed_by(root))
    };
    chain.iter().any(|link| roots.iter().any(|root| is_below(link, root)))
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VerifyError {
    #[error("there is no certificate")]
    Empty,
    #[error("a certificate in the chain has expired")]
    Expired,
    #[error("a certificate in the chain is not valid yet")]
    NotYetValid,
    #[error("the chain does not lead to a trusted root")]
    Untrusted,
    #[error("the certificate is not for that name")]
    WrongName,
    #[error("a CA's name constraints forbid the certificate's subject or one of its names")]
    Constrained,
    #[error("{0}")]
    Other(&'static str),
}

impl From<webpki::Error> for VerifyError {
    fn from(error: webpki::Error) -> Self {
        match error {
            webpki::Error::CertExpired { .. } => Self::Expired,
            webpki::Error::CertNotValidYet { .. } => Self::NotYetValid,
            webpki::Error::UnknownIssuer => Self::Untrusted,
            webpki::Error::CertNotValidForName(_) => Self::WrongName,
            webpki::Error::NameConstraintViolation => Self::Constrained,
            other => Self::Other(describe(&other)),
        }
    }
}

fn describe(error: &webpki::Error) -> &'static str {
    use webpki::Error::*;
    match error {
        CaUsedAsEndEntity => "a CA's certificate is used as a server's",
        EndEntityUsedAsCa => "a certificate that is not a CA has signed another",
        UnsupportedCertVersion => "a certificate is of version 1, with no alternative names",
        UnsupportedCriticalExtension => "a certificate has a critical extension that is unknown",
        PathLenConstraintViolated => "a CA's path length limit forbids the intermediates below it",
        MaximumPathDepthExceeded => "the chain has more than six intermediates",
        InvalidSignatureForPublicKey => "a signature in the chain is wrong",
        RequiredEkuNotFoundContext(_) => "a certificate's extended key usage lacks serverAuth",
        MalformedNameConstraint | MalformedDnsIdentifier | InvalidNetworkMaskConstraint => {
            "a name constraint is not a plain DNS name or a network"
        }
        UnsupportedSignatureAlgorithmContext(_)
        | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            "a signature uses a hash or a key type that rustls does not support"
        }
        _ => "a certificate is not in the strict DER form that rustls and Go demand",
    }
}
