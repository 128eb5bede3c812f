//! The names that a CA may sign for (RFC 5280, section 4.2.1.10).

use std::net::IpAddr;

use ipnet::IpNet;
use x509_parser::extensions::{GeneralName, GeneralSubtree, NameConstraints};

use super::{Name, Subject, Uri};

#[derive(Debug)]
pub struct Constraints {
    permitted: Subtrees,
    excluded: Subtrees,
}

impl Constraints {
    /// `None` if they are malformed.
    pub fn new(extension: &NameConstraints<'_>) -> Option<Self> {
        Some(Self {
            permitted: Subtrees::new(extension.permitted_subtrees.as_deref())?,
            excluded: Subtrees::new(extension.excluded_subtrees.as_deref())?,
        })
    }

    /// A kind of name with no permitted subtree is permitted everywhere.
    pub fn allow(&self, name: &Name) -> bool {
        let Self { permitted, excluded } = self;
        match name {
            Name::Dns(dns) => {
                // A wildcard reaches an excluded host without lying within it.
                let reaches = |domain: &String| {
                    !domain.starts_with('.') && name.covers(&Name::Dns(domain.clone()))
                };
                (permitted.domains.is_empty() || permitted.has_domain(dns))
                    && !excluded.has_domain(dns)
                    && !excluded.domains.iter().any(reaches)
            }
            Name::Ip(address) => {
                (permitted.networks.is_empty() || permitted.has_address(address))
                    && !excluded.has_address(address)
            }
        }
    }

    pub fn allow_uri(&self, uri: &Uri) -> bool {
        let (permitted, excluded) = (&self.permitted.uri_hosts, &self.excluded.uri_hosts);
        // Verifiers refuse a URI with no host once there is any constraint on URIs.
        let Some(host) = uri.host() else { return permitted.is_empty() && excluded.is_empty() };
        let is_within =
            |base: &String| host == *base || (base.starts_with('.') && host.ends_with(base));
        (permitted.is_empty() || permitted.iter().any(is_within)) && !excluded.iter().any(is_within)
    }

    pub fn allow_subject(&self, subject: &Subject) -> bool {
        let (permitted, excluded) = (&self.permitted.subjects, &self.excluded.subjects);
        let is_within = |base| subject.starts_with(base);
        subject.is_empty()
            || ((permitted.is_empty() || permitted.iter().any(is_within))
                && !excluded.iter().any(is_within))
    }

    /// A name from each permitted subtree.
    pub fn examples(&self) -> impl Iterator<Item = Name> {
        let domains =
            self.permitted.domains.iter().filter_map(|domain| {
                format!("trial.{}", domain.trim_start_matches('.')).parse().ok()
            });
        domains.chain(self.permitted.networks.iter().map(|network| Name::Ip(network.network())))
    }
}

#[derive(Debug, Default)]
struct Subtrees {
    domains: Vec<String>,
    networks: Vec<IpNet>,
    uri_hosts: Vec<String>,
    subjects: Vec<Subject>,
}

impl Subtrees {
    fn new(list: Option<&[GeneralSubtree<'_>]>) -> Option<Self> {
        let mut subtrees = Self::default();
        for subtree in list.unwrap_or_default() {
            match &subtree.base {
                GeneralName::DNSName(domain) => subtrees.domains.push(domain.to_ascii_lowercase()),
                GeneralName::IPAddress(octets) => subtrees.networks.push(network(octets)?),
                GeneralName::URI(host) => subtrees.uri_hosts.push(host.to_ascii_lowercase()),
                GeneralName::DirectoryName(base) => {
                    subtrees.subjects.extend(Subject::from_der(base.as_raw()))
                }
                _ => {}
            }
        }
        Some(subtrees)
    }

    /// `example.com` holds itself and all below it, `.example.com` only what is below.
    fn has_domain(&self, name: &str) -> bool {
        self.domains.iter().any(|domain| {
            name.strip_suffix(domain).is_some_and(|head| {
                domain.is_empty()
                    || domain.starts_with('.')
                    || head.is_empty()
                    || head.ends_with('.')
            })
        })
    }

    fn has_address(&self, address: &IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(address))
    }
}

/// An address followed by its mask.
fn network(octets: &[u8]) -> Option<IpNet> {
    let (address, mask) = match octets.len() {
        8 => (IpAddr::from(*octets.first_chunk::<4>()?), IpAddr::from(*octets.last_chunk::<4>()?)),
        32 => ((*octets.first_chunk::<16>()?).into(), (*octets.last_chunk::<16>()?).into()),
        _ => return None,
    };
    IpNet::with_netmask(address, mask).ok()
}
