//! The signing half of an ACME client.

use aws_lc_rs::{
    digest, hmac,
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

pub struct AccountKey {
    pair: EcdsaKeyPair,
    /// The account's URL, once it has one.
    pub kid: Option<String>,
}

impl AccountKey {
    pub fn generate() -> Self {
        Self { pair: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap(), kid: None }
    }

    pub fn of(pkcs8: &[u8]) -> Self {
        Self {
            pair: EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pkcs8).unwrap(),
            kid: None,
        }
    }

    /// Its members are in the order that a thumbprint needs.
    pub fn jwk(&self) -> Value {
        let (x, y) = self.pair.public_key().as_ref()[1..].split_at(32);
        json!({"crv": "P-256", "kty": "EC", "x": base64url(x), "y": base64url(y)})
    }

    pub fn key_authorization(&self, token: &str) -> String {
        format!("{token}.{}", hashed(&self.jwk().to_string()))
    }

    /// A null payload makes a POST-as-GET.
    pub fn sign(&self, url: &str, nonce: Option<&str>, payload: &Value) -> Value {
        let mut header = json!({"alg": "ES256", "url": url});
        match &self.kid {
            Some(kid) => header["kid"] = json!(kid),
            None => header["jwk"] = self.jwk(),
        }
        nonce.inspect(|nonce| header["nonce"] = json!(nonce));
        envelope(&header, payload, |bytes| {
            base64url(self.pair.sign(&SystemRandom::new(), bytes).unwrap())
        })
    }

    /// An external account binding, from the reply to `token create --acme -o json`.
    pub fn binding(&self, url: &str, token: &Value) -> Value {
        let key = BASE64_URL_SAFE_NO_PAD.decode(token["acme_hmac_key"].as_str().unwrap()).unwrap();
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        let header = json!({"alg": "HS256", "kid": token["acme_key_id"], "url": url});
        envelope(&header, &self.jwk(), |bytes| base64url(hmac::sign(&key, bytes)))
    }
}

fn envelope(header: &Value, payload: &Value, sign: impl Fn(&[u8]) -> String) -> Value {
    let protected = base64url(header.to_string());
    let payload = if payload.is_null() { String::new() } else { base64url(payload.to_string()) };
    json!({"signature": sign(format!("{protected}.{payload}").as_bytes()), "protected": protected, "payload": payload})
}

/// SHA-256, in base64url.
pub fn hashed(text: &str) -> String {
    base64url(digest::digest(&digest::SHA256, text.as_bytes()))
}

/// As `sha256sum` prints it.
pub fn sha256_hex(text: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, text.as_bytes()))
}

pub fn base64url(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}
