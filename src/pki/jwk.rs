//! A bundle in SPIFFE's format: a JSON Web Key for each root.

use base64::{
    Engine as _,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};
use x509_parser::{asn1_rs::FromDer as _, public_key::RSAPublicKey};

use super::{Certificate, public_key::KeyKind};

/// `None` for a key that has no such form.
pub fn svid_authority(root: &Certificate) -> Option<Value> {
    let (key, encode) = (root.public_key(), |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes));
    let mut jwk = match key.kind() {
        KeyKind::P256 | KeyKind::P384 | KeyKind::P521 => {
            let point = key.bytes().get(1..)?;
            let (x, y) = point.split_at(point.len() / 2);
            json!({"kty": "EC", "crv": format!("P-{}", key.family().1), "x": encode(x), "y": encode(y)})
        }
        KeyKind::Ed25519 => json!({"kty": "OKP", "crv": "Ed25519", "x": encode(key.bytes())}),
        KeyKind::Rsa { .. } => {
            let (_, RSAPublicKey { modulus, exponent }) =
                RSAPublicKey::from_der(key.bytes()).ok()?;
            let unsigned = |number: &[u8]| encode(number.strip_prefix(&[0]).unwrap_or(number));
            json!({"kty": "RSA", "n": unsigned(modulus), "e": unsigned(exponent)})
        }
        KeyKind::RsaPss | KeyKind::UnusualPoint | KeyKind::Other => return None,
    };
    jwk["use"] = "x509-svid".into();
    jwk["x5c"] = json!([BASE64_STANDARD.encode(root.der())]);
    Some(jwk)
}
