//! Randomness and hashing.

use aws_lc_rs::digest;

/// Bytes that nobody can predict.
pub fn random<const N: usize>() -> Result<[u8; N], CryptoError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(bytes)
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
    hash
}

/// The library failed to sign, encode, generate or draw randomness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a cryptographic operation failed")]
pub struct CryptoError;

impl From<aws_lc_rs::error::Unspecified> for CryptoError {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self
    }
}

impl From<rcgen::Error> for CryptoError {
    fn from(_: rcgen::Error) -> Self {
        Self
    }
}

impl From<x509_cert::der::Error> for CryptoError {
    fn from(_: x509_cert::der::Error) -> Self {
        Self
    }
}
