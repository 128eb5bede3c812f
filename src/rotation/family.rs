//! What a CA remembers of its parent or its children.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::Authority;
use crate::pki::{AuthorityId, Certificate, PublicKey};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Family {
    /// Its last word. That still binds the intermediates of a CA that has left.
    pub parent: Option<Arc<Parent>>,
    /// Our authorities that have signed for a child.
    pub signers: BTreeSet<AuthorityId>,
    /// Those of the other CAs.
    pub jwt_keys: Arc<JwtKeys>,
}

/// By trust domain.
pub type JwtKeys = BTreeMap<String, Vec<PublicKey>>;

/// What a parent has told a child.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parent {
    pub ca_id: String,
    /// When its store was last restored or recovered, after which generations may repeat.
    pub restored_at: Option<Timestamp>,
    pub generation: u64,
    pub roots: Vec<Certificate>,
    pub bridges: Vec<Bridge>,
    pub patterns: Patterns,
    /// The hash of the operator's word on the parent's roots, which `roots` outranks until it changes.
    pub anchor: String,
    /// The child's own generation that first held these roots.
    pub taken_in: u64,
    pub taken_at: Timestamp,
}

/// Those of the child's token, as they are written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patterns {
    pub names: Vec<String>,
    pub uris: Vec<String>,
    pub subjects: Vec<String>,
    pub client_auth: bool,
    pub trust_domain: Option<String>,
}

/// One of the parent's cross-certificates, with the authority that signed it.
#[derive(Clone, Debug)]
pub struct Bridge {
    pub cross: Certificate,
    pub(super) signer: Authority,
}

impl Bridge {
    /// From the cross-certificate, and the path from its signer up to a root.
    pub fn new(certificates: &[Certificate]) -> Option<Self> {
        let (cross, path) = certificates.split_first()?;
        let (root, chain) = path.split_last()?;
        let signer = Authority::trusting(vec![path.first()?.clone()], Timestamp::UNIX_EPOCH)?;
        let signer = Authority { chain: chain.to_vec(), anchors: vec![root.clone()], ..signer };
        Some(Self { cross: cross.clone(), signer })
    }

    pub fn certificates(&self) -> Vec<Certificate> {
        [&self.cross].into_iter().chain(self.signer.path()).cloned().collect()
    }
}

impl PartialEq for Bridge {
    fn eq(&self, other: &Self) -> bool {
        self.certificates() == other.certificates()
    }
}

/// The keys that a parent has dropped as compromised, and those that it has allowed again.
#[derive(Clone, Debug, Default)]
pub struct Leaks {
    pub dropped: BTreeSet<AuthorityId>,
    pub allowed_again: BTreeSet<AuthorityId>,
}
