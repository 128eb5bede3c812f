//! What callers put into the store and get out of it.

use jiff::{SignedDuration, Timestamp};

use crate::{
    pki::{AuthorityId, Certificate, KeyId, Name, RevocationReason, Serial},
    policy::{Token, TokenId},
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
    /// The latest [`MAX_TOKENS`] that were deleted or replaced, oldest first.
    pub deleted_tokens: Vec<TokenId>,
    /// Rises with each revocation.
    pub revocations: u64,
    /// Set by a final backup: the CA has moved, and this store takes no more changes.
    pub frozen: bool,
    /// Set by a restore, until the store has been compared with a cluster.
    pub restored: bool,
    pub gap: Option<Gap>,
}

/// Every replica holds all tokens in memory, and rereads them when one changes.
pub const MAX_TOKENS: usize = 10_000;

/// Certificates and revocations from before `at` may be missing from the store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gap {
    pub cause: GapCause,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GapCause {
    /// From a backup that was not a final one.
    Restore,
    /// From a sealed copy of the authorities.
    Recovery,
    /// The database went back to an earlier state.
    Failover,
}

/// The file system under a sled store, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Disk {
    pub total: u64,
    pub free: u64,
    /// What the store takes.
    pub used: u64,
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
    /// Sets the whole control record, with versions above both its own and the store's. `Stale` if
    /// anything in it changed. It is the only action that a store takes after it went back.
    Repair {
        control: Control,
        expected_version: u64,
    },
    /// Clears [`Control::restored`].
    Compared,
    /// `TokenExists` if the name is taken, or `TooManyTokens`.
    AddToken(Token),
    PutToken(Token),
    /// `NoSuchToken` if there is none.
    DeleteToken {
        name: String,
        /// If set, `LastAdmin` unless another admin token works at that time.
        keep_admin_at: Option<Timestamp>,
    },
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
    /// What was granted, which its issuer's end may have cut short. Format 1 did not keep it.
    pub lifetime: Option<SignedDuration>,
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
    /// How many times it happened. Only refusals are folded.
    pub count: u64,
}
