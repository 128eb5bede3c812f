//! A version for each stored type, as the first byte of its encoding.
//!
//! Postcard goes by position. To add a field, put it last, give it `#[serde(default)]` and a default
//! that encodes as zeros, and raise the type's version. Then add a step to `migrations/` and raise
//! the backup's format, so that older releases refuse what they would read in part.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, de::DeserializeOwned, ser};
use zeroize::Zeroizing;

use crate::store::{Result, StoreError};

pub trait Stored: Serialize + DeserializeOwned {
    const VERSION: u8 = 1;

    /// Reads an earlier version. The default suits a type that has only gained fields.
    fn upgrade(_version: u8, bytes: &[u8]) -> Option<Self> {
        with_default_fields(bytes)
    }
}

pub fn with_default_fields<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(&Zeroizing::new([bytes, &[0; 32]].concat())).ok()
}

impl Stored for () {}
impl Stored for u64 {}
impl Stored for String {}
impl Stored for Vec<u8> {}

pub fn encode<T: Stored>(value: &T) -> Result<Vec<u8>> {
    // Room for an everyday record, which would otherwise be copied several times as it grows.
    postcard::to_extend(&(T::VERSION, value), Vec::with_capacity(1024))
        .map_err(StoreError::unavailable)
}

pub fn decode<T: Stored>(bytes: &[u8]) -> Result<T> {
    if let Some(&version) = bytes.first() {
        expect_known("an entry", version.into(), T::VERSION.into())?;
    }
    match *bytes {
        [version, ref value @ ..] if version == T::VERSION => postcard::from_bytes(value).ok(),
        [version @ 1..=u8::MAX, ref value @ ..] => T::upgrade(version, value),
        _ => None,
    }
    .ok_or_else(|| StoreError::damaged("an entry cannot be decoded"))
}

/// Refuses what a later release wrote.
pub fn expect_known(what: &'static str, found: u32, supported: u32) -> Result<()> {
    (found <= supported).then_some(()).ok_or(StoreError::NewerFormat { what, found, supported })
}

/// A stored type inside another. It keeps its own version, so either can change alone.
#[derive(Clone, Default, PartialEq)]
pub struct Nested<T>(pub T);

impl<T: Stored> Serialize for Nested<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return self.0.serialize(serializer);
        }
        serializer.serialize_bytes(&Zeroizing::new(encode(&self.0).map_err(ser::Error::custom)?))
    }
}

impl<'de, T: Stored> Deserialize<'de> for Nested<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return T::deserialize(deserializer).map(Self);
        }
        decode(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
