//! The link of an event, and how links wait for their numbers.

use jiff::Timestamp;

use crate::{
    evidence::{Hash, Leaf},
    pki::{self, SealKey},
    store::{
        Action, AuditEvent, Result,
        entries::{Entries, Event, EventKey},
        format::{self, Covers, Link},
    },
};

const MAC_CONTEXT: &[u8] = b"unsealed";

/// What an action's event about its serial vouches for.
pub struct Coverage {
    serial: String,
    covers: Covers,
    certificate: Option<Hash>,
}

impl Coverage {
    pub fn of(action: &Action) -> Option<Self> {
        let (serial, covers, certificate) = match action {
            Action::Issue { record, .. } => {
                (record.serial, Covers::Certificate, Some(pki::sha256(record.certificate.der())))
            }
            Action::Revoke { serial, not_after, .. } => {
                (*serial, Covers::Revocation(not_after.as_second()), None)
            }
            _ => return None,
        };
        Some(Self { serial: serial.to_string(), covers, certificate })
    }
}

/// That of an event which vouches for nothing but itself.
pub fn link((key, event): &Event) -> Link {
    Link { key: key.0, ..unplaced_link(event, None) }
}

/// The link of an event that has no key yet.
pub fn unplaced_link(event: &AuditEvent, coverage: Option<&Coverage>) -> Link {
    let coverage = coverage.filter(|it| it.serial == event.subject);
    Link {
        key: [0; _],
        hash: leaf_hash(event, coverage.and_then(|it| it.certificate)),
        covers: coverage.map_or(Covers::Nothing, |it| it.covers),
        tag: [0; _],
    }
}

pub fn leaf_hash(event: &AuditEvent, certificate: Option<Hash>) -> Hash {
    let leaf = Leaf {
        time: event.time,
        actor: &event.actor,
        action: &event.action,
        refused: event.refused,
        subject: &event.subject,
        names: &Vec::from_iter(event.names.iter().map(ToString::to_string)),
        reason: &event.reason,
        peer: &event.peer,
        count: event.count.max(1),
        certificate_sha256: &certificate.map(hex::encode).unwrap_or_default(),
    };
    leaf.hash()
}

/// With a MAC, so that nobody can add or change an event while it waits.
pub fn to_unsealed(links: &Vec<Link>, seal: &SealKey) -> Result<Vec<u8>> {
    let bytes = format::encode(links)?;
    Ok([&seal.authenticate(&[MAC_CONTEXT, &bytes].concat())[..], &bytes].concat())
}

/// The links that we wrote. The events of any others never get a number.
pub fn from_unsealed(commits: &[(u64, Vec<u8>)], seal: &SealKey) -> Result<Vec<Link>> {
    let mut links = Vec::new();
    for (id, value) in commits {
        match value.split_first_chunk::<32>() {
            Some((mac, bytes)) if seal.is_authentic(&[MAC_CONTEXT, bytes].concat(), mac) => {
                links.extend(format::decode::<Vec<Link>>(bytes)?);
            }
            _ => tracing::error!(id, "unsealed audit events were changed without the seal key"),
        }
    }
    Ok(links)
}

/// An event that the store itself causes.
pub fn own_event(
    time: Timestamp,
    actor: &str,
    action: &str,
    subject: String,
    reason: String,
) -> Result<Event> {
    let event = AuditEvent {
        time,
        actor: actor.into(),
        action: action.into(),
        refused: false,
        subject,
        names: Vec::new(),
        reason,
        peer: String::new(),
        count: 1,
    };
    Ok((EventKey::new(time, u64::from_be_bytes(pki::random()?)), event))
}

/// That the store was restored or recovered just now.
pub fn restore_event(reason: String) -> Result<Event> {
    own_event(Timestamp::now(), "system:recovery", "restore", String::new(), reason)
}

/// The same, ready to be written.
pub fn recovery(reason: &str, seal: &SealKey) -> Result<Entries> {
    let event = restore_event(reason.into())?;
    let unsealed = Some(to_unsealed(&vec![link(&event)], seal)?);
    Ok(Entries { events: vec![event], unsealed, ..Entries::default() })
}
