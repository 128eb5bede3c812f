//! The certificate and key in a TLS Secret.

use serde_json::Value;

use crate::{
    cluster::api::decode,
    pki::{Certificate, PrivateKey},
};

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const CA: &str = "ca.crt";
pub const KEYSTORE: &str = "keystore.p12";
pub const TRUSTSTORE: &str = "truststore.p12";
pub const COMBINED: &str = "tls-combined.pem";

#[derive(Clone)]
pub struct Credential {
    pub leaf: Certificate,
    /// Leaf first.
    pub chain: Vec<Certificate>,
    pub key: PrivateKey,
}

impl Credential {
    pub const EMPTY: &str = "the Secret was empty";

    /// What a Secret holds, or what is wrong with it.
    pub fn read(secret: &Value) -> Result<Self, &'static str> {
        let key = zeroize::Zeroizing::new(data(secret, KEY));
        if data(secret, CERTIFICATE).is_empty() || key.is_empty() {
            return Err(Self::EMPTY);
        }
        let chain = certificates(secret, CERTIFICATE);
        let leaf = chain.first().ok_or("tls.crt could not be read")?.clone();
        let key = PrivateKey::parse(&key).map_err(|_| "tls.key could not be read")?;
        if key.public_key() != leaf.public_key() {
            return Err("the key did not match the certificate");
        }
        Ok(Self { leaf, chain, key })
    }
}

/// Empty if the Secret has no such key.
pub fn data(secret: &Value, key: &str) -> Vec<u8> {
    secret["data"][key].as_str().and_then(decode).unwrap_or_default()
}

/// Empty if they cannot be read.
pub fn certificates(secret: &Value, key: &str) -> Vec<Certificate> {
    Certificate::parse_all(&data(secret, key)).unwrap_or_default()
}
