use jiff::SignedDuration;

use super::{Caller, Principal, Rights, Role, TrustDomain, UriPattern, rights::host_names};
use crate::pki::{BeyondProfile, Identity, Name, Names, Profile, Uri, format_duration, quote};

/// Shorter leaves would expire before their renewal could reach the holder.
pub const MIN_LIFETIME: SignedDuration = SignedDuration::from_secs(5);

pub struct Policy {
    pub default_lifetime: SignedDuration,
    pub max_lifetime: SignedDuration,
    /// The names of the CA's own endpoint.
    pub endpoint_names: Names,
    pub trust_domain: Option<TrustDomain>,
}

impl Policy {
    pub fn grant(
        &self,
        caller: &Caller,
        identity: Identity,
        lifetime: Option<SignedDuration>,
    ) -> Result<Grant, Refusal> {
        let lifetime = lifetime.unwrap_or(self.default_lifetime);
        if lifetime < MIN_LIFETIME {
            return Err(Refusal::LifetimeTooShort);
        }
        if lifetime > self.max_lifetime {
            return Err(Refusal::LifetimeTooLong { maximum: self.max_lifetime });
        }
        if identity.subject.has_long_country() {
            return Err(Refusal::Country);
        }
        let hosts = host_names(&identity)?;
        if caller.role != Role::Admin {
            match self.svid_rights(caller, &identity) {
                Some(more) => caller.clone().with(&more).covers(&identity)?,
                None => caller.covers(&identity)?,
            }
            if let Some(name) = hosts.into_iter().find(|name| self.reserves(name)) {
                return Err(Refusal::EndpointName(name));
            }
        }
        let profile = Profile { identity, lifetime };
        Ok(Grant { principal: caller.principal.clone(), profile })
    }

    pub fn spiffe_id(&self, principal: &Principal) -> Result<Uri, Refusal> {
        let domain = self.trust_domain.as_ref().ok_or(Refusal::NoTrustDomain)?;
        let Principal::ServiceAccount { namespace, name } = principal else {
            return Err(Refusal::NoSpiffeId);
        };
        domain.id_of(namespace, name).ok_or(Refusal::NoSpiffeId)
    }

    /// A service account may have its own SVID. One with DNS names would be a client by those too.
    fn svid_rights(&self, caller: &Caller, identity: &Identity) -> Option<Rights> {
        let id = identity
            .uris
            .first()
            .filter(|id| self.spiffe_id(&caller.principal).as_ref() == Ok(id))?;
        (*identity == Identity::svid(id.clone(), identity.names.clone())).then(|| Rights {
            uris: vec![UriPattern::exactly(id.clone())],
            client_auth: identity.names.is_empty(),
            ..Rights::default()
        })
    }

    /// Whether only an admin may have this name.
    pub fn reserves(&self, name: &Name) -> bool {
        self.endpoint_names.iter().any(|ours| name.covers(ours) || ours.covers(name))
    }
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
    #[error("{0} is not among the caller's allowed URIs")]
    UriNotAllowed(Uri),
    #[error("{} is not among the caller's allowed subjects", quote(.0))]
    SubjectNotAllowed(String),
    #[error(
        "the common name {} is not a lower-case DNS name, so it is only for a client-only certificate",
        quote(.0)
    )]
    CommonName(String),
    #[error("a subject's country has two letters, as in C=DE")]
    Country,
    #[error("this CA gives no SPIFFE IDs: start it with --trust-domain")]
    NoTrustDomain,
    #[error("only a service account has a SPIFFE ID")]
    NoSpiffeId,
    #[error(transparent)]
    Profile(BeyondProfile),
}
