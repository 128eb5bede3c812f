//! The stored form of everything: postcard in a store, JSON in a backup.
//!
//! Postcard goes by position, so a field or variant that is added, moved or retyped here makes a new
//! format. That needs a new `VERSION` and a step in `migrations/`; the golden tests fail until then.

mod authorities;
mod entries;
#[cfg(test)]
mod golden;
mod scalars;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{
    authorities::Authorities,
    entries::{Event, Record, Revocation, Token},
    scalars::{Hex, Instant},
};
use super::{Result, StoreError};
use crate::pki::SealKey;

/// The first byte of every stored value.
const VERSION: u8 = 1;

/// [`super::Control`] as backends keep it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub head: Head,
    /// As made by [`Authorities::seal`].
    pub authorities: Vec<u8>,
    pub tokens: Vec<Token>,
}

impl Control {
    pub fn open(self, seal: &SealKey) -> Result<super::Control> {
        Ok(super::Control {
            version: self.head.version,
            authorities: Authorities::open(&self.authorities, seal)?.try_into()?,
            authorities_version: self.head.authorities_version,
            tokens: self.tokens.into_iter().map(TryInto::try_into).collect::<Result<_>>()?,
            revocations: self.head.revocations,
            frozen: self.head.frozen,
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub version: u64,
    pub authorities_version: u64,
    pub revocations: u64,
    pub frozen: bool,
}

impl Head {
    pub fn is_empty(&self) -> bool {
        self.version == 0
    }
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(&(VERSION, value)).map_err(StoreError::unavailable)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes {
        [VERSION, value @ ..] => postcard::from_bytes(value).ok(),
        _ => None,
    }
    .ok_or_else(|| StoreError::damaged("an entry cannot be decoded"))
}

/// Declares the stored twin of a plain enum, so that reordering the original changes nothing stored.
macro_rules! stored_enum {
    ($name:ident for $original:ty { $($variant:ident),+ $(,)? }) => {
        #[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($variant),+ }

        impl From<$original> for $name {
            fn from(original: $original) -> Self {
                match original { $(<$original>::$variant => Self::$variant),+ }
            }
        }

        impl From<$name> for $original {
            fn from(stored: $name) -> Self {
                match stored { $($name::$variant => Self::$variant),+ }
            }
        }
    };
}
use stored_enum;
