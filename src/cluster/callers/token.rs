//! What can be told from a token without asking the API server.
//!
//! Nothing here is verified, so it only ever refuses a token or ends its time in the cache.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde_json::Value;

use crate::ca::ReviewError;

/// Returns the expiry that a token claims. Refuses one that cannot be a service account's for us,
/// so that junk costs the API server nothing.
pub fn screen(token: &str) -> Result<Option<Timestamp>, ReviewError> {
    let claims = claims(token).ok_or_else(|| {
        ReviewError::Rejected(
            "the token is neither one of this CA's nor a service-account token".into(),
        )
    })?;
    if !names_us(&claims["aud"]) {
        return Err(other_audience());
    }
    Ok(claims["exp"].as_i64().and_then(|seconds| Timestamp::from_second(seconds).ok()))
}

/// Whether an audience, or a list of them, includes ours.
pub fn names_us(audiences: &Value) -> bool {
    audiences == AUDIENCE
        || audiences.as_array().is_some_and(|list| list.iter().any(|one| one == AUDIENCE))
}

pub fn other_audience() -> ReviewError {
    ReviewError::Rejected(format!(
        "the token is for another audience; project one with the audience {AUDIENCE}"
    ))
}

pub const AUDIENCE: &str = "service-ca";

/// Eight times the size of a pod's token.
const MAX_BYTES: usize = 10 * 1024;

fn claims(token: &str) -> Option<Value> {
    if token.len() > MAX_BYTES {
        return None;
    }
    let parts: Vec<_> = token
        .split('.')
        .map(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok())
        .collect::<Option<_>>()?;
    match parts.as_slice() {
        [_header, claims, signature] if !signature.is_empty() => {
            serde_json::from_slice(claims).ok()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(claims: &str) -> String {
        format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims))
    }

    #[test]
    fn only_a_jwt_for_our_audience_passes() {
        let expiry = screen(&token(r#"{"aud":["other","service-ca"],"exp":60}"#));
        assert_eq!(expiry.ok(), Some(Timestamp::from_second(60).ok()));
        assert_eq!(
            screen(&token(r#"{"aud":"service-ca","exp":9223372036854775807}"#)).ok(),
            Some(None)
        );
        let huge = token(&format!(r#"{{"aud":"service-ca","x":"{}"}}"#, "x".repeat(MAX_BYTES)));
        for junk in [
            "",
            "hunter2",
            "a.b.c",
            "é.é.é",
            &token("[]"),
            &token("{}"),
            &token(r#"{"aud":["other"]}"#),
            &huge,
        ] {
            assert!(matches!(screen(junk), Err(ReviewError::Rejected(_))), "{junk}");
        }
    }
}
