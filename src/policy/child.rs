//! What a parent lets a child CA vouch for.

use std::collections::BTreeSet;

use super::{Method, Policy, Refusal, Rights, Role, Token, UriPattern};
use crate::pki::{CaProfile, ChildProfile, Identity, Name, Subject};

impl Policy {
    /// `None` for a token of any other role.
    pub fn child_profile(&self, token: &Token) -> Option<ChildProfile> {
        let permitted = (token.role == Role::Subordinate).then(|| token.constraints())?;
        let reached = self.own_names().filter(|name| reaches(&permitted, name));
        let excluded = BTreeSet::from_iter(reached.map(subtree_around));
        Some(ChildProfile {
            name: token.name.clone(),
            excluded: excluded.into_iter().collect(),
            permitted,
            client_auth: token.rights.client_auth,
        })
    }

    /// Refuses a token with which a child could pose as this CA, or as one of the `others`.
    pub fn check_child<'a>(
        &self,
        token: &Token,
        others: impl IntoIterator<Item = &'a Token>,
    ) -> Result<(), ChildError> {
        if token.role != Role::Subordinate {
            return if token.unconstrained_uris { Err(ChildError::NotForChild) } else { Ok(()) };
        }
        if token.method != Method::Secret {
            return Err(ChildError::NeedsSecret);
        }
        if token.rights.names.is_empty() {
            return Err(ChildError::NoNames);
        }
        if let Some(name) = self.server_name_within(token) {
            return Err(ChildError::ServerName(name.clone()));
        }
        let is_plain = |host: String| matches!(host.parse(), Ok(Name::Dns(it)) if it == host);
        let unfit = token.rights.uris.iter().find(|it| !it.host().is_some_and(is_plain));
        if let Some(pattern) = unfit.filter(|_| !token.unconstrained_uris) {
            return Err(ChildError::UriHost(pattern.clone()));
        }
        if token.trust_domains().len() > 1 {
            return Err(ChildError::TwoDomains);
        }
        self.check_domains(token, others)
    }

    pub fn check_domains<'a>(
        &self,
        token: &Token,
        others: impl IntoIterator<Item = &'a Token>,
    ) -> Result<(), ChildError> {
        let hosts = token.uri_hosts();
        let refuse = |taken: &str, owner: &dyn Fn() -> String| {
            hosts.iter().find(|it| domains_overlap(it, taken)).map_or(Ok(()), |domain| {
                let domain = domain.clone();
                Err(ChildError::DomainTaken { domain, taken: taken.into(), owner: owner() })
            })
        };
        if let Some(own) = &self.trust_domain {
            refuse(own.as_str(), &|| "this CA".into())?;
        }
        let is_sibling = |it: &&Token| it.role == Role::Subordinate && it.name != token.name;
        for sibling in others.into_iter().filter(is_sibling) {
            let owner = || format!("the child {}", sibling.name);
            sibling.uri_hosts().iter().try_for_each(|taken| refuse(taken, &owner))?;
        }
        Ok(())
    }

    /// The names by which other machines reach this CA.
    pub fn server_names(&self) -> impl Iterator<Item = &Name> {
        self.own_names().filter(|name| !is_in_cluster(name))
    }

    /// One of those that the token's patterns cover.
    pub fn server_name_within(&self, token: &Token) -> Option<&Name> {
        let permitted = token.constraints();
        self.server_names().find(|name| reaches(&permitted, name))
    }

    fn own_names(&self) -> impl Iterator<Item = &Name> {
        self.endpoint_names.iter().filter(|name| !name.is_every_cas())
    }
}

impl Token {
    /// That of a child, under which its keys for JWTs are filed.
    pub fn trust_domain(&self) -> Option<String> {
        self.trust_domains().pop_first()
    }

    fn trust_domains(&self) -> BTreeSet<String> {
        self.rights.uris.iter().filter(|it| it.is_spiffe()).filter_map(UriPattern::host).collect()
    }

    pub fn uri_hosts(&self) -> BTreeSet<String> {
        self.rights.uris.iter().filter_map(UriPattern::host).collect()
    }

    fn constraints(&self) -> CaProfile {
        let uri_hosts = (!self.unconstrained_uris).then(|| Vec::from_iter(self.uri_hosts()));
        let mut profile = CaProfile { uri_hosts, ..CaProfile::default() };
        self.rights.names.iter().for_each(|pattern| pattern.add_to(&mut profile));
        profile
    }
}

impl Rights {
    /// Whether a child with these rights may sign it. Only a client is known by its subject.
    pub fn let_child_sign(&self, identity: &Identity) -> Result<(), Refusal> {
        let covered = match identity.usages.include_client() {
            true => self.cover(identity),
            false => self.cover(&Identity { subject: Subject::default(), ..identity.clone() }),
        };
        covered.map_err(|refusal| Refusal::ByParent(refusal.into()))
    }
}

/// Whether a leaf within these constraints could be taken for `name`.
fn reaches(permitted: &CaProfile, name: &Name) -> bool {
    let is_covered = |domain: &String| name.covers(&Name::Dns(domain.clone()));
    permitted.permits(name) || permitted.domains.iter().any(is_covered)
}

/// OpenSSL lets a wildcard pass an excluded host, so a Service's whole namespace is excluded.
fn subtree_around(name: &Name) -> Name {
    let Name::Dns(text) = name else { return name.clone() };
    let namespace = text.strip_prefix("service-ca.").filter(|it| it.contains('.'));
    let around = namespace.filter(|_| is_in_cluster(name)).or(text.strip_prefix("*."));
    Name::Dns(around.unwrap_or(text).into())
}

fn is_in_cluster(name: &Name) -> bool {
    let labels = name.to_string();
    matches!(
        Vec::from_iter(labels.split('.'))[..],
        ["service-ca", _] | ["service-ca", _, "svc", ..]
    )
}

/// Go lets a constraint on URIs permit the hosts below it too, so domains must not even nest.
pub fn domains_overlap(one: &str, other: &str) -> bool {
    let is_within = |inner: &str, outer| {
        inner.strip_suffix(outer).is_some_and(|head| head.is_empty() || head.ends_with('.'))
    };
    // Java takes a host with a dot at its end for the same.
    let [one, other] = [one, other].map(|it| it.trim_end_matches('.'));
    is_within(one, other) || is_within(other, one)
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ChildError {
    #[error("only a subordinate's token becomes name constraints")]
    NotForChild,
    #[error("a subordinate's token has a secret, and no OIDC issuer")]
    NeedsSecret,
    #[error("a child needs at least one DNS name or address, for its own endpoint")]
    NoNames,
    #[error("these patterns cover {0}, so the child could pose as this CA: narrow them")]
    ServerName(Name),
    #[error("a name constraint cannot say {0}, since its host is no plain DNS name")]
    UriHost(UriPattern),
    #[error("a child has only one trust domain")]
    TwoDomains,
    #[error(
        "{owner} has {taken}, so no other CA may have {domain}: trust domains must differ, and \
         none may lie below another"
    )]
    DomainTaken { domain: String, taken: String, owner: String },
}
