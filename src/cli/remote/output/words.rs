//! The wire's values as people read them.

use jiff::Timestamp;

use crate::api::{AuthorityState, Certificate};

pub const DRY_RUN: &str = "Dry run: nothing has changed.";

pub fn instant(wire: Option<prost_types::Timestamp>) -> Option<Timestamp> {
    wire.and_then(|wire| Timestamp::new(wire.seconds, wire.nanos).ok())
}

/// RFC 3339 in whole seconds, or nothing.
pub fn time(wire: Option<prost_types::Timestamp>) -> String {
    instant(wire).map(|instant| format!("{instant:.0}")).unwrap_or_default()
}

/// Such as "in 12 days" or "3 hours ago".
pub fn relative(instant: Timestamp, now: Timestamp) -> String {
    // A unit is used from two of it upwards, so that rounding never halves a time.
    const UNITS: [(u64, &str); 4] =
        [(365 * 86_400, "year"), (86_400, "day"), (3600, "hour"), (60, "minute")];
    let seconds = instant.as_second().abs_diff(now.as_second());
    let (size, unit) =
        UNITS.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "second"));
    let span = count((seconds + size / 2) / size, unit);
    if instant >= now { format!("in {span}") } else { format!("{span} ago") }
}

/// The time, and how far off it is.
pub fn moment(wire: Option<prost_types::Timestamp>) -> String {
    let describe = |instant| format!("{instant:.0} ({})", relative(instant, Timestamp::now()));
    instant(wire).map(describe).unwrap_or_default()
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// An enum's value as typed in flags: `REVOCATION_REASON_KEY_COMPROMISE` is `key-compromise`.
pub fn variant(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase().replace('_', "-")
}

pub fn state(state: AuthorityState) -> String {
    variant(state.as_str_name(), "AUTHORITY_STATE_")
}

/// With its subject, if that is all that names it or if it is a client's.
pub fn names(certificate: &Certificate) -> Vec<String> {
    let Certificate { dns_names, ip_addresses, uris, subject, client_only, .. } = certificate;
    let mut names = [&dns_names[..], ip_addresses, uris].concat();
    if !subject.is_empty() && (names.is_empty() || *client_only) {
        names.insert(0, subject.clone());
    }
    names
}

/// The first few names, since a certificate may have a hundred.
pub fn some_names(names: &[String]) -> String {
    match names {
        [first, second, rest @ ..] if rest.len() > 1 => {
            format!("{first}, {second} and {} more", rest.len())
        }
        _ => names.join(", "),
    }
}

pub fn validity(certificate: &Certificate) -> &'static str {
    if certificate.revocation.is_some() {
        "revoked"
    } else if instant(certificate.not_after).is_some_and(|end| end < Timestamp::now()) {
        "expired"
    } else if certificate.untrusted {
        "untrusted"
    } else {
        "valid"
    }
}

pub fn revocation_reason(certificate: &Certificate) -> Option<String> {
    let reason = certificate.revocation.as_ref()?.reason();
    Some(variant(reason.as_str_name(), "REVOCATION_REASON_"))
}
