use jiff::SignedDuration;

use super::{Caller, Principal, Role};
use crate::pki::{Name, Names, Profile, Usages, format_duration};

/// Shorter leaves would expire before their renewal could reach the holder.
pub const MIN_LIFETIME: SignedDuration = SignedDuration::from_secs(5);

pub struct Policy {
    pub default_lifetime: SignedDuration,
    pub max_lifetime: SignedDuration,
    /// The names of the CA's own endpoint.
    pub endpoint_names: Names,
}

impl Policy {
    pub fn grant(&self, caller: &Caller, request: Request) -> Result<Grant, Refusal> {
        let Request { names, usages, lifetime } = request;
        let lifetime = lifetime.unwrap_or(self.default_lifetime);
        if lifetime < MIN_LIFETIME {
            return Err(Refusal::LifetimeTooShort);
        }
        if lifetime > self.max_lifetime {
            return Err(Refusal::LifetimeTooLong { maximum: self.max_lifetime });
        }
        if caller.role != Role::Admin {
            for name in names.iter() {
                if !caller.is_allowed(name) {
                    return Err(Refusal::NameNotAllowed(name.clone()));
                }
                if self.reserves(name) {
                    return Err(Refusal::EndpointName(name.clone()));
                }
            }
            if usages.include_client() && !caller.allow_client_auth {
                return Err(Refusal::ClientAuth);
            }
        }
        let profile = Profile { usages, ..Profile::server(names, lifetime) };
        Ok(Grant { principal: caller.principal.clone(), profile })
    }

    /// Whether only an admin may have this name.
    pub fn reserves(&self, name: &Name) -> bool {
        self.endpoint_names.iter().any(|ours| name.covers(ours) || ours.covers(name))
    }
}

pub struct Request {
    pub names: Names,
    pub usages: Usages,
    pub lifetime: Option<SignedDuration>,
}

/// Proof that a principal may have a certificate. Signing a leaf takes one, and only
/// [`Policy::grant`] can make one.
#[derive(Debug)]
pub struct Grant {
    principal: Principal,
    profile: Profile,
}

impl Grant {
    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the shortest lifetime is {}", format_duration(MIN_LIFETIME))]
    LifetimeTooShort,
    #[error("the longest lifetime is {}", format_duration(*.maximum))]
    LifetimeTooLong { maximum: SignedDuration },
    #[error("{0} is not among the caller's allowed names")]
    NameNotAllowed(Name),
    #[error("only an admin may have {0}: its holder could pose as this CA's own endpoint")]
    EndpointName(Name),
    #[error("the caller may not have client certificates")]
    ClientAuth,
}
