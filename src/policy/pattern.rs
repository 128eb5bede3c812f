use std::{fmt, str::FromStr};

use ipnet::IpNet;

use crate::pki::{Name, NameError};

/// An allowed name: a DNS name, `*.SUFFIX` for any name below it, an address or a network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(Kind);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Exactly(Name),
    /// The suffix with its leading dot, so that `.shop.svc` does not match `workshop.svc`.
    Below(String),
    Network(IpNet),
}

impl Pattern {
    pub fn exactly(name: Name) -> Self {
        Self(Kind::Exactly(name))
    }

    /// The one name that it allows, if it allows no more.
    pub fn only_name(&self) -> Option<Name> {
        match &self.0 {
            Kind::Exactly(name) => Some(name.clone()),
            Kind::Network(network) if network.prefix_len() == network.max_prefix_len() => {
                Some(Name::Ip(network.addr()))
            }
            _ => None,
        }
    }

    pub fn allows(&self, name: &Name) -> bool {
        match (&self.0, name) {
            (Kind::Exactly(allowed), _) => allowed == name,
            (Kind::Below(suffix), Name::Dns(name)) => name.ends_with(suffix),
            (Kind::Network(network), Name::Ip(address)) => network.contains(address),
            _ => false,
        }
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let text = text.trim();
        if let Ok(network) = text.parse::<IpNet>() {
            return Ok(Self(Kind::Network(network.trunc())));
        }
        let Some(suffix) = text.strip_prefix("*.") else {
            return Ok(Self::exactly(text.parse()?));
        };
        match suffix.parse()? {
            Name::Dns(suffix) if !suffix.starts_with('*') => {
                Ok(Self(Kind::Below(format!(".{suffix}"))))
            }
            other => Err(PatternError::Suffix(other)),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Exactly(name) => name.fmt(f),
            Kind::Below(suffix) => write!(f, "*{suffix}"),
            Kind::Network(network) => network.fmt(f),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("`*.` must be followed by a plain DNS name, as in *.shop.svc, not by {0}")]
    Suffix(Name),
}
