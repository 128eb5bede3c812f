//! What the CA keeps of a key.

use std::collections::BTreeMap;

use crate::pki::{AuthorityId, PrivateKey, PublicKey};

/// All that a signer needs to find a key again. The store seals it.
#[derive(Clone, Debug)]
pub enum KeyHandle {
    /// The key itself.
    Software(PrivateKey),
}

impl KeyHandle {
    pub fn public_key(&self) -> &PublicKey {
        let Self::Software(key) = self;
        key.public_key()
    }
}

/// Keys by the id of their authority.
#[derive(Clone, Default)]
pub struct KeyRing(BTreeMap<AuthorityId, KeyHandle>);

impl KeyRing {
    pub fn get(&self, id: AuthorityId) -> Option<&KeyHandle> {
        self.0.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &KeyHandle> {
        self.0.values()
    }

    pub fn retain(&mut self, is_needed: impl Fn(AuthorityId) -> bool) {
        self.0.retain(|id, _| is_needed(*id));
    }
}

impl FromIterator<KeyHandle> for KeyRing {
    fn from_iter<I: IntoIterator<Item = KeyHandle>>(keys: I) -> Self {
        Self(keys.into_iter().map(|key| (key.public_key().id().into(), key)).collect())
    }
}
