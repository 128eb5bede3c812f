//! What a leaf certificate says. A CSR never decides any of it.

use jiff::{SignedDuration, Timestamp};

use super::{Name, Names, PublicKey, Serial};

/// Lets a node whose clock runs slow accept a certificate issued just now.
pub const BACKDATE: SignedDuration = SignedDuration::from_secs(60);

/// RFC 5280, appendix A.1.
const MAX_COMMON_NAME: usize = 64;

#[derive(Clone, Debug)]
pub struct Profile {
    pub names: Names,
    pub subject: Subject,
    pub usages: Usages,
    /// The end of the issuer may cut it short.
    pub lifetime: SignedDuration,
}

impl Profile {
    /// A TLS server's profile, whose subject follows from its names.
    pub fn server(names: Names, lifetime: SignedDuration) -> Self {
        Self { subject: Subject::named_after(&names), names, usages: Usages::Server, lifetime }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub(super) common_name: Option<String>,
}

impl Subject {
    /// The first DNS name that fits a common name, or else an empty subject.
    ///
    /// An address is never used: OpenSSL would hold it against a CA's DNS name constraints.
    pub fn named_after(names: &[Name]) -> Self {
        let first = names.iter().filter_map(Name::dns).find(|dns| dns.len() <= MAX_COMMON_NAME);
        Self { common_name: first.map(Into::into) }
    }
}

/// The extended key usages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usages {
    Server,
    ServerAndClient,
}

impl Usages {
    pub fn new(client_auth: bool) -> Self {
        if client_auth { Self::ServerAndClient } else { Self::Server }
    }

    pub fn include_client(self) -> bool {
        self == Self::ServerAndClient
    }
}

/// A profile, with what differs from one certificate to the next.
#[derive(Clone, Copy, Debug)]
pub struct Leaf<'a> {
    pub profile: &'a Profile,
    pub serial: Serial,
    pub key: &'a PublicKey,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}
