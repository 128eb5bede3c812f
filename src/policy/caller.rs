use std::{fmt, net::SocketAddr};

use super::{Pattern, Rate, Token};
use crate::pki::Name;

/// Who is asking, and what it may have.
#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    pub peer: Option<SocketAddr>,
    pub rate: Option<Rate>,
    pub(super) allowed: Vec<Pattern>,
    pub(super) allow_client_auth: bool,
}

impl Caller {
    /// The requester of the CA's own serving certificates. No token's name holds a colon.
    pub const ENDPOINT: &str = "system:endpoint";
    const SERVICE_PREFIX: &str = "system:service:";

    pub fn with_token(token: &Token, peer: Option<SocketAddr>) -> Self {
        Self {
            rate: token.rate,
            allowed: token.allowed.clone(),
            allow_client_auth: token.allow_client_auth,
            ..Self::new(token.name.clone(), token.role, peer)
        }
    }

    /// The cluster side, asking on behalf of an annotated Service.
    pub fn service(namespace: &str, name: &str, names: &[Name]) -> Self {
        let name = format!("{}{namespace}:{name}", Self::SERVICE_PREFIX);
        Self::new(name, Role::Requester, None).allowing(names)
    }

    pub fn endpoint() -> Self {
        Self::new(Self::ENDPOINT.to_owned(), Role::Admin, None)
    }

    pub fn new(name: String, role: Role, peer: Option<SocketAddr>) -> Self {
        Self { name, role, peer, rate: None, allowed: Vec::new(), allow_client_auth: false }
    }

    /// The same caller, allowed exactly `names`.
    pub fn allowing(self, names: &[Name]) -> Self {
        Self { allowed: names.iter().cloned().map(Pattern::exactly).collect(), ..self }
    }

    /// Whether `requester` stands for a Service's Secret.
    pub fn is_service(requester: &str) -> bool {
        requester.starts_with(Self::SERVICE_PREFIX)
    }

    pub fn sees(&self, requester: &str) -> bool {
        self.role >= Role::Auditor || self.name == requester
    }

    pub fn controls(&self, requester: &str) -> bool {
        self.role == Role::Admin || self.name == requester
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Requester,
    Auditor,
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Requester => "requester",
            Self::Auditor => "auditor",
            Self::Admin => "admin",
        })
    }
}
