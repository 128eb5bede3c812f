//! Version 1 of the types that lay inside others with no version or length of their own.

use serde::Serialize;
use zeroize::Zeroizing;

use super::{
    Hex, Instant, Stored,
    scalars::{Der, Key},
};

/// The number of an enum's variant.
type Variant = u32;

pub type Head = (u64, u64, u64, bool);
pub type Token =
    (String, Hex<32>, Variant, Vec<String>, bool, Instant, Option<Instant>, Option<Hex<16>>);
pub type Authority = (
    (Hex<8>, Variant, Instant, Der, Vec<Der>, Vec<Der>, Option<Key>, Option<(Hex<8>, Der)>),
    (Vec<String>, bool, Instant, u64),
    (Option<Instant>, Option<Instant>, Option<Hex<8>>, Option<u64>),
);

pub fn upgrade<T: Stored>(fields: &impl Serialize) -> Option<T> {
    T::upgrade(1, &Zeroizing::new(postcard::to_stdvec(fields).ok()?))
}
