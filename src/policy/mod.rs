//! Who may have which certificate. Pure: a caller and a request go in, a grant comes out.

mod caller;
mod pattern;
mod rate;
mod token;

use jiff::SignedDuration;

pub use self::{
    caller::{Caller, Role},
    pattern::Pattern,
    rate::Rate,
    token::{Token, TokenId},
};
use crate::pki::{Name, Names, format_duration};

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
        let lifetime = request.lifetime.unwrap_or(self.default_lifetime);
        if lifetime < MIN_LIFETIME {
            return Err(Refusal::TooShort);
        }
        if lifetime > self.max_lifetime {
            return Err(Refusal::TooLong { most: self.max_lifetime });
        }
        if caller.role != Role::Admin {
            for name in request.names.iter() {
                if !caller.allowed.iter().any(|pattern| pattern.allows(name)) {
                    return Err(Refusal::NotAllowed(name.clone()));
                }
                if self.endpoint_names.iter().any(|ours| name.covers(ours) || ours.covers(name)) {
                    return Err(Refusal::EndpointName(name.clone()));
                }
            }
            if request.client_auth && !caller.allow_client_auth {
                return Err(Refusal::ClientAuth);
            }
        }
        Ok(Grant { names: request.names, lifetime, client_auth: request.client_auth })
    }
}

pub struct Request {
    pub names: Names,
    pub lifetime: Option<SignedDuration>,
    pub client_auth: bool,
}

/// A request that passed. Signing takes one, and only [`Policy::grant`] makes one.
#[derive(Debug)]
pub struct Grant {
    names: Names,
    lifetime: SignedDuration,
    client_auth: bool,
}

impl Grant {
    pub fn names(&self) -> &Names {
        &self.names
    }

    pub fn lifetime(&self) -> SignedDuration {
        self.lifetime
    }

    pub fn client_auth(&self) -> bool {
        self.client_auth
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the shortest lifetime is {}", format_duration(MIN_LIFETIME))]
    TooShort,
    #[error("the longest lifetime is {}", format_duration(*.most))]
    TooLong { most: SignedDuration },
    #[error("{0} is not among the caller's allowed names")]
    NotAllowed(Name),
    #[error("only an admin may have {0}: its holder could pose as this CA's own endpoint")]
    EndpointName(Name),
    #[error("the caller may not have client certificates: its token lacks allow_client_auth")]
    ClientAuth,
}

#[cfg(test)]
mod tests;
