use async_trait::async_trait;

use super::KeyHandle;
use crate::pki::{CryptoError, KeyAlgorithm};

/// The only way to use a CA key. Any call may be slow or fail, and none may block an async thread
/// for longer than one signature in memory takes.
#[async_trait]
pub trait Signer: Send + Sync {
    async fn generate(&self, algorithm: KeyAlgorithm) -> Result<KeyHandle, SignerError>;

    /// A signature as X.509 encodes it. RSA uses PKCS#1 v1.5 with SHA-256, and ECDSA uses the SHA-2
    /// hash that matches its curve.
    async fn sign(&self, key: &KeyHandle, message: &[u8]) -> Result<Vec<u8>, SignerError>;
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SignerError {
    /// Trying again later may work.
    #[error("the CA's key cannot be used now: {0}")]
    Unavailable(String),
    #[error(transparent)]
    Crypto(#[from] CryptoError),
}
