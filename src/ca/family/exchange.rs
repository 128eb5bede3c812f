//! The one exchange between a child and its parent. It can be lost, late or repeated.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    pki::{Certificate, Csr, PublicKey, Serial},
    rotation::{JwtKeys, Leaks, Parent},
};

#[derive(Clone, Default)]
pub struct Question {
    pub report: Report,
    /// Set if it wants an intermediate.
    pub csr: Option<Csr>,
    pub held: Versions,
}

/// How a child is doing.
#[derive(Clone, Default, PartialEq)]
pub struct Report {
    /// Its own `ca_id`. Empty until it has its first intermediate.
    pub own_id: String,
    /// Of the last bundle that it was sent.
    pub bundle_sha256: String,
    /// Zero until all its targets hold that.
    pub generation: u64,
    pub issues_until: Option<Timestamp>,
    /// From then on, its longest leaves are cut short.
    pub whole_until: Option<Timestamp>,
    pub jwt_keys: Vec<PublicKey>,
    /// The intermediates that it has given up.
    pub ended: Vec<Serial>,
    /// Those whose keys have leaked.
    pub leaked: Vec<Serial>,
}

impl Report {
    /// Of its keys, and of its serials.
    pub const MAX_ITEMS: usize = 16;
    pub const MAX_ID_BYTES: usize = 64;
}

/// Of the parts of an answer that can be large, and are left out if the child has them.
#[derive(Clone, Default)]
pub struct Versions {
    pub crls: String,
    pub jwt_keys: u64,
}

#[derive(Clone)]
pub struct Answer {
    pub parent: Parent,
    pub leaks: Leaks,
    /// The authority that signs, and those above it. Empty while none does.
    pub issuer: Vec<Certificate>,
    /// What an intermediate of that authority would say now.
    pub extensions: Vec<u8>,
    pub intermediate: Option<Certificate>,
    pub versions: Versions,
    pub crls_pem: String,
    pub jwt_keys: Option<Arc<JwtKeys>>,
    /// When to ask again.
    pub interval: Duration,
}
