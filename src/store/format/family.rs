//! What is stored of a CA's parent or children.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Hex, Instant, Nested, Stored, scalars::Der};
use crate::{
    pki::{AuthorityId, Certificate, PublicKey},
    rotation::{self, Bridge, Patterns},
    store::{Result, StoreError},
};

#[derive(Serialize, Deserialize)]
pub struct Family {
    parent: Option<Nested<Parent>>,
    signers: Vec<Hex<8>>,
    jwt_keys: Vec<(String, Vec<Der>)>,
}

impl Stored for Family {}

#[derive(Serialize, Deserialize)]
struct Parent {
    ca_id: String,
    generation: u64,
    roots: Vec<Der>,
    bridges: Vec<Vec<Der>>,
    names: Vec<String>,
    uris: Vec<String>,
    subjects: Vec<String>,
    client_auth: bool,
    trust_domain: Option<String>,
    anchor: String,
    taken_in: u64,
    taken_at: Instant,
    #[serde(default)]
    restored_at: Option<Instant>,
}

impl Stored for Parent {
    const VERSION: u8 = 2;
}

impl Family {
    /// `None` for a CA that stands alone.
    pub fn new(family: &rotation::Family) -> Option<Self> {
        let ders = |keys: &[PublicKey]| keys.iter().map(|key| Der(key.der().into())).collect();
        (*family != rotation::Family::default()).then(|| Self {
            parent: family.parent.as_deref().map(|parent| Nested(Parent::new(parent))),
            signers: family.signers.iter().map(|id| Hex(id.0)).collect(),
            jwt_keys: family.jwt_keys.iter().map(|(it, keys)| (it.clone(), ders(keys))).collect(),
        })
    }

    pub fn read(self) -> Result<rotation::Family> {
        let key = |der: &Der| {
            PublicKey::parse(&der.0).ok_or_else(|| StoreError::damaged("a JWT key is unreadable"))
        };
        let of_domain = |(domain, keys): (String, Vec<Der>)| {
            Ok((domain, keys.iter().map(key).collect::<Result<_>>()?))
        };
        Ok(rotation::Family {
            parent: self.parent.map(|it| it.0.read().map(Arc::new)).transpose()?,
            signers: self.signers.into_iter().map(|id| AuthorityId(id.0)).collect(),
            jwt_keys: Arc::new(self.jwt_keys.into_iter().map(of_domain).collect::<Result<_>>()?),
        })
    }
}

impl Parent {
    fn new(parent: &rotation::Parent) -> Self {
        let ders = |all: &[Certificate]| all.iter().map(|it| Der(it.der().into())).collect();
        let Patterns { names, uris, subjects, client_auth, trust_domain } = parent.patterns.clone();
        Self {
            ca_id: parent.ca_id.clone(),
            generation: parent.generation,
            roots: ders(&parent.roots),
            bridges: parent.bridges.iter().map(|bridge| ders(&bridge.certificates())).collect(),
            names,
            uris,
            subjects,
            client_auth,
            trust_domain,
            anchor: parent.anchor.clone(),
            taken_in: parent.taken_in,
            taken_at: Instant(parent.taken_at),
            restored_at: parent.restored_at.map(Instant),
        }
    }

    fn read(self) -> Result<rotation::Parent> {
        let Self { names, uris, subjects, client_auth, trust_domain, .. } = self;
        let parse = |ders: Vec<Der>| -> Result<Vec<_>> {
            let parse = |der: Der| Certificate::from_der(der.0).map_err(StoreError::damaged);
            ders.into_iter().map(parse).collect()
        };
        let bridge = |ders| {
            Bridge::new(&parse(ders)?)
                .ok_or_else(|| StoreError::damaged("a cross-certificate has no signer"))
        };
        Ok(rotation::Parent {
            ca_id: self.ca_id,
            generation: self.generation,
            roots: parse(self.roots)?,
            bridges: self.bridges.into_iter().map(bridge).collect::<Result<_>>()?,
            patterns: Patterns { names, uris, subjects, client_auth, trust_domain },
            anchor: self.anchor,
            taken_in: self.taken_in,
            taken_at: self.taken_at.0,
            restored_at: self.restored_at.map(|it| it.0),
        })
    }
}
