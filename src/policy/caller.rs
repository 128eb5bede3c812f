use std::net::SocketAddr;

use super::{Pattern, Principal, Rate, Role, Token};
use crate::pki::Name;

/// A principal with its rights.
#[derive(Clone, Debug)]
pub struct Caller {
    pub principal: Principal,
    pub role: Role,
    pub peer: Option<SocketAddr>,
    pub rate: Option<Rate>,
    allowed: Vec<Pattern>,
    pub(super) allow_client_auth: bool,
}

impl Caller {
    /// A caller with no allowed names.
    pub fn new(principal: Principal, role: Role, peer: Option<SocketAddr>) -> Self {
        Self { principal, role, peer, rate: None, allowed: Vec::new(), allow_client_auth: false }
    }

    /// The CA itself, acting by time or by a flag.
    pub fn system(principal: Principal) -> Self {
        Self::new(principal, Role::Admin, None)
    }

    pub fn with_token(token: &Token, peer: Option<SocketAddr>) -> Self {
        Self {
            rate: token.rate,
            allowed: token.allowed.clone(),
            allow_client_auth: token.allow_client_auth,
            ..Self::new(Principal::Token(token.name.clone()), token.role, peer)
        }
    }

    /// The same caller, allowed these too.
    pub fn allowing(mut self, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.allowed.extend(patterns);
        self
    }

    pub fn is_allowed(&self, name: &Name) -> bool {
        self.allowed.iter().any(|pattern| pattern.allows(name))
    }

    /// Whether it may read the certificates of `holder`.
    pub fn sees(&self, holder: &Principal) -> bool {
        self.role >= Role::Auditor || self.principal == *holder
    }

    /// Whether it may renew and revoke them.
    pub fn controls(&self, holder: &Principal) -> bool {
        self.role == Role::Admin || self.principal == *holder
    }
}
