//! The messages as JSON, with the protos' field names and every field present.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{escape::is_active, words};
use crate::api::*;

pub trait Json {
    fn json(&self) -> Value;
}

pub fn print_json(value: &impl Json) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(&format!("{:#}", value.json())))
}

/// JSON escapes only the controls below the space. Others can occur only inside its strings.
pub fn inert(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character > ' ' && is_active(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl Json for $type {
            fn json(&self) -> Value {
                json!(self)
            }
        }
    )*};
}

scalars!(String, bool, u32, u64, Value);

impl Json for prost_types::Timestamp {
    fn json(&self) -> Value {
        json!(words::instant(Some(*self)))
    }
}

impl<T: Json> Json for Option<T> {
    fn json(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::json)
    }
}

impl<T: Json> Json for Vec<T> {
    fn json(&self) -> Value {
        self.iter().map(T::json).collect()
    }
}

/// An enum field follows the `;`. The pattern makes a field added to a proto a compile error here.
macro_rules! messages {
    ($($message:ident { $($field:ident),* $(; $enumeration:ident)? })*) => {$(
        impl Json for $message {
            fn json(&self) -> Value {
                let Self { $($field,)* $($enumeration: _)? } = self;
                json!({
                    $(stringify!($field): $field.json(),)*
                    $(stringify!($enumeration): self.$enumeration().as_str_name())?
                })
            }
        }
    )*};
}

messages! {
    AbortRotationResponse { authority }
    AuditEvent { time, actor, action, refused, subject, names, reason, peer, count }
    Authority {
        id, certificate_pem, subject, not_before, not_after, has_unknown_leaves, intermediate,
        since, rotate_at, cross_signed_by, retire_at, key_uri; state
    }
    AuthorityRequest { id, csr_pem, subject, created_at }
    Certificate {
        serial, chain_pem, dns_names, ip_addresses, not_before, not_after, renew_at, authority_id,
        requester, revocation, client_auth, issued_at, untrusted, subject, uris, client_only
    }
    CreateAuthorityRequestResponse { request }
    CreateTokenResponse { secret, token, warnings, acme_key_id, acme_hmac_key }
    GetBundleResponse { bundle_pem, sha256, ca_id, generation }
    GetCertificateResponse { certificate }
    GetStatusResponse {
        problems, ca_id, generation, authorities, rotation, publication, expiring_certificates,
        old_root_certificates, store, version, time, warnings, expiring_count, old_root_count,
        old_root_acme_count
    }
    ImportAuthorityResponse { rotation, warnings, authorities }
    IssueCertificateResponse { certificate, private_key_pem, bundle_pem, warnings }
    LaggingTarget { kind, name, reason, since }
    ListAuthorityRequestsResponse { requests }
    ListTokensResponse { tokens }
    Publication { generation, kinds, lagging, publisher }
    RetireAuthorityResponse { authority, live_certificates, live_count, warnings }
    Revocation { revoked_at, revoked_by; reason }
    RevokeCertificateResponse { certificate, others_revoked }
    RevokeRequesterResponse { revoked }
    RollTokenResponse { secret, token, acme_key_id, acme_hmac_key }
    RotateAuthorityResponse { rotation }
    Rotation {
        authority_id, previous_authority_id, cross_signed, plan, warnings, targets,
        confirmed_targets, waiting_for, switch_at, dropped_authority_ids, unreachable_certificates,
        unreachable_count; phase
    }
    TargetKind { kind, targets, current, problem }
    Token {
        name, allowed_names, allow_client_auth, created_at, expires_at, rate,
        old_secret_expires_at, allowed_subjects, allowed_uris, acme; role
    }
    UpdateTokenResponse { token, warnings }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_meaning_and_cannot_drive_a_terminal() {
        let value = json!({"reason": "\x1b[2J\u{9b}\u{7f}\u{202e}\n"});
        let printed = inert(&value.to_string());
        assert!(printed.bytes().all(|byte| byte.is_ascii_graphic()), "{printed}");
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), value);
    }
}
