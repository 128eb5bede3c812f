//! Version 1 of the types that held others with no version or length of their own.

use serde::Serialize;
use zeroize::Zeroizing;

use super::{
    Authorities, Control, Hex, Instant, Stored, Tokens,
    authorities::{self, Key, State},
    scalars::Der,
    tokens::Role,
    version::Nested,
};

type Head = (u64, u64, u64, bool);
type Token = (String, Hex<32>, Role, Vec<String>, bool, Instant, Option<Instant>, Option<Hex<16>>);
type Authority = (
    (Hex<8>, State, Instant, Der, Vec<Der>, Vec<Der>, Option<Key>, Option<(Hex<8>, Der)>),
    (Vec<String>, bool, Instant, u64),
    (Option<Instant>, Option<Instant>, Option<Hex<8>>, Option<u64>),
);

pub fn control(bytes: &[u8]) -> Option<Control> {
    let ((head, authorities), rest) = postcard::take_from_bytes::<(Head, _)>(bytes).ok()?;
    Some(Control { head: upgrade(&head)?, authorities, tokens: tokens(rest)? })
}

pub fn tokens(bytes: &[u8]) -> Option<Tokens> {
    let live: Vec<Token> = postcard::from_bytes(bytes).ok()?;
    let live = live.iter().map(|token| upgrade(token).map(Nested)).collect::<Option<_>>()?;
    Some(Tokens { live, deleted: Vec::new() })
}

pub fn authorities(bytes: &[u8]) -> Option<Authorities> {
    let (ca_id, generation, replaces, list): (_, _, _, Vec<Authority>) =
        postcard::from_bytes(bytes).ok()?;
    let list = list.iter().map(|it| upgrade::<authorities::Authority>(it).map(Nested));
    let list = list.collect::<Option<_>>()?;
    Some(Authorities {
        ca_id,
        generation,
        replaces,
        list,
        banned: Vec::new(),
        exceptions: Vec::new(),
    })
}

fn upgrade<T: Stored>(fields: &impl Serialize) -> Option<T> {
    T::upgrade(1, &Zeroizing::new(postcard::to_stdvec(fields).ok()?))
}
