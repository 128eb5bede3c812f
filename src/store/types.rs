//! What callers put into the store and get out of it.

use jiff::Timestamp;

use crate::{
    pki::{AuthorityId, Certificate, KeyId, Name, RevocationReason, Serial},
    policy::Token,
    rotation::Authorities,
};

/// The small part of the store that every replica keeps in memory.
#[derive(Clone)]
pub struct Control {
    /// Rises with any change to the fields below.
    pub version: u64,
    pub authorities: Authorities,
    /// Starts at 1 and rises by one with each [`Action::SetAuthorities`].
    pub authorities_version: u64,
    /// By name.
    pub tokens: Vec<Token>,
    /// Rises with each revocation.
    pub revocations: u64,
    /// Set by a final backup: the CA has moved, and this store takes no more changes.
    pub frozen: bool,
}

/// An action with its audit events. If the action is refused, the events are dropped with it.
pub struct Change {
    pub action: Action,
    pub events: Vec<AuditEvent>,
    pub despite_freeze: bool,
}

pub enum Action {
    /// Only the events.
    None,
    /// `Stale` if the authorities changed, `BlockedKey` if the leaf's key is blocked.
    Issue {
        record: Record,
        authorities_version: u64,
    },
    /// Replaces an earlier revocation. A blocked key stays blocked for ever.
    Revoke {
        serial: Serial,
        /// If so, `Stale` in case there is an earlier one after all.
        is_first: bool,
        revocation: Revocation,
        block_key: Option<KeyId>,
    },
    /// `Stale` unless the store is empty.
    Found {
        authorities: Authorities,
        token: Token,
    },
    /// `Stale` if the authorities changed.
    SetAuthorities {
        authorities: Authorities,
        expected_version: u64,
    },
    /// `TokenExists` if the name is taken.
    AddToken(Token),
    PutToken(Token),
    /// `NoSuchToken` if there is none.
    DeleteToken(String),
    Freeze(bool),
}

/// An issued certificate.
#[derive(Clone)]
pub struct Record {
    pub serial: Serial,
    pub certificate: Certificate,
    pub authority: AuthorityId,
    pub requester: String,
    pub issued_at: Timestamp,
    /// The generation of the bundle when it was issued.
    pub generation: u64,
    pub revocation: Option<Revocation>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Revocation {
    pub at: Timestamp,
    pub reason: RevocationReason,
    pub by: String,
}

/// What the expiry index knows of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expiry {
    pub not_after: Timestamp,
    pub serial: Serial,
    pub generation: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AuditEvent {
    pub time: Timestamp,
    pub actor: String,
    pub action: String,
    pub refused: bool,
    pub subject: String,
    pub names: Vec<Name>,
    pub reason: String,
    pub peer: String,
}
