//! The envelope of every request: a flattened JWS (RFC 8555, section 6.2).

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::problem::{Kind, Problem};
use crate::pki::{Base64Url, Jwk, verify_mac};

/// It has been parsed, and not verified.
pub struct Jws {
    pub url: String,
    pub nonce: Option<String>,
    pub signer: Signer,
    algorithm: String,
    signed: String,
    signature: Vec<u8>,
    payload: Vec<u8>,
}

pub enum Signer {
    Key(Jwk),
    KeyId(String),
}

/// What a verified JWS says.
pub struct Payload(Vec<u8>);

/// An unprotected header or a second signature is an unknown field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    protected: String,
    payload: String,
    signature: Base64Url,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    url: String,
    nonce: Option<String>,
    jwk: Option<Value>,
    kid: Option<String>,
    crit: Option<Value>,
}

impl Jws {
    pub fn parse(json: &[u8]) -> Result<Self, Problem> {
        Self::new(read("the JWS", json)?)
    }

    pub fn new(Envelope { protected, payload, signature }: Envelope) -> Result<Self, Problem> {
        let decode = |part: &str, text| {
            Base64Url::decode(text)
                .map_err(|cause| Kind::Malformed.because(format!("{part}: {cause}")))
        };
        let header: Header = read("the protected header", &decode("protected", &protected)?)?;
        if header.crit.is_some() {
            return Err(Kind::Malformed.because("no JWS extension is supported"));
        }
        let signer = match (header.jwk, header.kid) {
            (Some(key), None) => Signer::Key(
                Jwk::deserialize(key)
                    .map_err(|cause| Kind::BadPublicKey.because(format!("jwk: {cause}")))?,
            ),
            (None, Some(id)) => Signer::KeyId(id),
            _ => {
                return Err(Kind::Malformed.because("the protected header needs either jwk or kid"));
            }
        };
        Ok(Self {
            url: header.url,
            nonce: header.nonce,
            signer,
            algorithm: header.alg,
            signed: format!("{protected}.{payload}"),
            signature: signature.0,
            payload: decode("payload", &payload)?,
        })
    }

    pub fn verify(&self, key: &Jwk) -> Result<Payload, Problem> {
        key.verify(&self.algorithm, self.signed.as_bytes(), &self.signature)?;
        Ok(Payload(self.payload.clone()))
    }

    pub fn verify_mac(&self, key: &[u8]) -> Option<Payload> {
        verify_mac(&self.algorithm, key, self.signed.as_bytes(), &self.signature).ok()?;
        Some(Payload(self.payload.clone()))
    }
}

impl Payload {
    /// Whether the request is a POST-as-GET.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn expect_empty(&self) -> Result<(), Problem> {
        let refusal = || Kind::Malformed.because("this resource is read with an empty payload");
        self.is_empty().then_some(()).ok_or_else(refusal)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        read("the payload", &self.0)
    }
}

fn read<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T, Problem> {
    // serde would also take a struct's fields from an array.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(Kind::Malformed.because(format!("{what} is not a JSON object")));
    }
    serde_json::from_slice(json)
        .map_err(|cause| Kind::Malformed.because(format!("{what}: {cause}")))
}
