use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    Caller, MIN_LIFETIME, Principal, Refusal, Rights, Role, Token, TrustDomain, UriPattern,
    rights::host_names,
};
use crate::pki::{Certificate, ChildProfile, Content, Identity, Name, Names, Profile, Uri};

#[derive(Clone, Debug)]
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
        let maximum = self.longest_for(caller);
        let lifetime = lifetime.unwrap_or(self.default_lifetime.min(maximum));
        if lifetime < MIN_LIFETIME {
            return Err(Refusal::LifetimeTooShort);
        }
        if lifetime > maximum {
            return Err(Refusal::LifetimeTooLong { maximum });
        }
        if identity.subject.has_long_country() {
            return Err(Refusal::Country);
        }
        if let Some((id, fault)) = Uri::svid_fault(&identity.uris) {
            return Err(Refusal::Svid(id.clone(), fault));
        }
        let hosts = host_names(&identity)?;
        if caller.role != Role::Admin {
            match self.svid_rights(caller, &identity) {
                Some(more) => caller.clone().with(&more).covers(&identity)?,
                None => caller.covers(&identity)?,
            }
            for name in hosts {
                if self.reserves(&name) {
                    return Err(Refusal::EndpointName(name));
                }
                if reaches_api_server(&name) && !caller.is_given(&name) {
                    return Err(Refusal::ApiServerName(name));
                }
            }
        }
        let profile = Profile { identity, lifetime };
        Ok(Grant { principal: caller.principal.clone(), profile, form: Form::Leaf })
    }

    /// An issuer that our clients do not trust signs whatever it is asked.
    pub fn grant_verbatim(
        &self,
        caller: &Caller,
        content: Arc<Content>,
        lifetime: Option<SignedDuration>,
    ) -> Grant {
        let lifetime = lifetime.unwrap_or(self.default_lifetime);
        let profile = Profile { identity: Identity::within(&content), lifetime };
        Grant { principal: caller.principal.clone(), profile, form: Form::Verbatim(content) }
    }

    /// `None` unless the token is a subordinate's, and the caller's own.
    pub fn grant_child(
        &self,
        caller: &Caller,
        token: &Token,
        lifetime: Option<SignedDuration>,
    ) -> Option<Grant> {
        let principal = Principal::Token(token.name.clone());
        let child = self.child_profile(token).filter(|_| caller.principal == principal)?;
        let lifetime = lifetime.unwrap_or(self.default_lifetime);
        let lifetime = token.max_lifetime.map_or(lifetime, |own| own.min(lifetime));
        let profile = Profile { identity: Identity::within(&Content::default()), lifetime };
        Some(Grant { principal, profile, form: Form::Child(child.into()) })
    }

    pub fn longest_for(&self, caller: &Caller) -> SignedDuration {
        caller.max_lifetime.map_or(self.max_lifetime, |own| own.min(self.max_lifetime))
    }

    pub fn spiffe_id(&self, principal: &Principal) -> Result<Uri, Refusal> {
        let domain = self.trust_domain.as_ref().ok_or(Refusal::NoTrustDomain)?;
        let (Principal::ServiceAccount { namespace, name } | Principal::Mesh { namespace, name }) =
            principal
        else {
            return Err(Refusal::NoSpiffeId);
        };
        domain.id_of(namespace, name).ok_or(Refusal::NoSpiffeId)
    }

    /// The workload of the mesh whose SPIFFE ID is exactly this.
    pub fn workload_with(&self, id: &str) -> Option<Principal> {
        let (namespace, name) = id.split_once("/ns/")?.1.split_once("/sa/")?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
        let is_name = |it: &str| (1..=253).contains(&it.len()) && it.bytes().all(is_plain);
        let workload = Principal::Mesh { namespace: namespace.into(), name: name.into() };
        let is_its_id = || self.spiffe_id(&workload).is_ok_and(|own| own.as_str() == id);
        (is_name(namespace) && is_name(name) && is_its_id()).then_some(workload)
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

    /// Whether its holder could sign for any name, or has a guarded one.
    pub fn is_powerful(&self, held: &Certificate) -> bool {
        held.is_ca() || held.names().iter().any(|name| self.guards(name))
    }

    /// Whether no pattern allows this name: with it, one could collect other callers' tokens.
    pub fn guards(&self, name: &Name) -> bool {
        self.reserves(name) || reaches_api_server(name)
    }

    /// Whether only an admin may have this name.
    pub fn reserves(&self, name: &Name) -> bool {
        self.endpoint_names.iter().any(|ours| name.covers(ours) || ours.covers(name))
    }
}

/// Its Service lies in the namespace `default`, whose tenants have the names around it.
fn reaches_api_server(name: &Name) -> bool {
    let Name::Dns(name) = name else { return false };
    let mut labels = name.split('.');
    matches!(
        (labels.next(), labels.next(), labels.next()),
        (Some("kubernetes" | "*"), Some("default"), None | Some("svc"))
    )
}

/// Proof that a principal may have a certificate. Signing one takes this, and only [`Policy`]
/// can make it.
#[derive(Debug)]
pub struct Grant {
    principal: Principal,
    profile: Profile,
    form: Form,
}

/// What a granted certificate says.
#[derive(Debug)]
pub enum Form {
    /// The identity in the profile.
    Leaf,
    /// This, under no issuer that leads to our bundle.
    Verbatim(Arc<Content>),
    Child(Box<ChildProfile>),
}

impl Grant {
    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn form(&self) -> &Form {
        &self.form
    }
}
