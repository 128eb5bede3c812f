//! The layout of the tree. Serials and event keys start with the time, so most writes append.
//!
//! | Key | Value |
//! | --- | --- |
//! | `A` event key | audit event |
//! | `B` key id | nothing: the key is blocked |
//! | `C` serial | record |
//! | `E` authority, expiry, serial | bundle generation |
//! | `N` hash of a name, serial | nothing |
//! | `Q` hash of a requester, serial | nothing |
//! | `R` serial | its revocations, each with its commit |
//! | `S` authority, expiry, serial | nothing: it is revoked |
//! | `X` another key, number | a further chunk of that key's value |

use crate::{
    pki::{self, AuthorityId, KeyId, Serial},
    store::{
        Record, Result, StoreError,
        backend::{self, EventKey, Index},
    },
};

/// The one key that is in no pack, so that any version can read it.
pub const FORMAT: &[u8] = b"format";
pub const TALLY: &[u8] = b"tally";
pub const HEAD: &[u8] = b"head";
pub const AUTHORITIES: &[u8] = b"authorities";
pub const TOKENS: &[u8] = b"tokens";

pub const EVENT: u8 = b'A';
pub const BLOCKED: u8 = b'B';
pub const RECORD: u8 = b'C';
pub const EXPIRY: u8 = b'E';
const NAME: u8 = b'N';
const REQUESTER: u8 = b'Q';
const REVOCATION: u8 = b'R';
pub const REVOKED_EXPIRY: u8 = b'S';
const CHUNK: u8 = b'X';

/// sled moves a page that outgrows a quarter of a log segment to a file that it never syncs.
/// A page of values under 4 KB cannot.
pub const CHUNK_BYTES: usize = 3900;

pub const NO_SERIAL: Serial = Serial([0; _]);

/// How large a pack with this key may grow. Each write copies its pack, so small or scattered
/// entries get less.
pub fn pack_bytes(key: &[u8]) -> usize {
    match key.first() {
        Some(&RECORD) => CHUNK_BYTES,
        Some(&(EVENT | EXPIRY)) => 1024,
        Some(&(BLOCKED | NAME | REQUESTER | REVOCATION | REVOKED_EXPIRY)) => 512,
        _ => 1,
    }
}

pub fn event(key: EventKey) -> Vec<u8> {
    [&[EVENT], &key.0[..]].concat()
}

pub fn blocked(key: KeyId) -> Vec<u8> {
    [&[BLOCKED], &key.0[..]].concat()
}

pub fn record(serial: Serial) -> Vec<u8> {
    indexed(&Index::All, serial)
}

pub fn revocation(serial: Serial) -> Vec<u8> {
    indexed(&Index::Revoked, serial)
}

pub fn indexed(index: &Index, serial: Serial) -> Vec<u8> {
    match index {
        Index::All => [&[RECORD], &serial.0[..]].concat(),
        Index::Revoked => [&[REVOCATION], &serial.0[..]].concat(),
        Index::Name(name) => labelled(NAME, &name.to_string(), serial),
        Index::Requester(requester) => labelled(REQUESTER, requester, serial),
    }
}

/// Where a record is listed by requester and by each of its names.
pub fn listings(record: &Record) -> impl Iterator<Item = Vec<u8>> {
    let names = record.certificate.names().iter();
    let names = names.map(|name| labelled(NAME, &name.to_string(), record.serial));
    names.chain([labelled(REQUESTER, &record.requester, record.serial)])
}

/// A key of `EXPIRY` or `REVOKED_EXPIRY`.
pub fn expiry(kind: u8, authority: AuthorityId, (second, serial): (u64, Serial)) -> Vec<u8> {
    [&[kind], &authority.0[..], &second.to_be_bytes(), &serial.0].concat()
}

pub fn expiry_of(kind: u8, record: &Record) -> Vec<u8> {
    expiry(
        kind,
        record.authority,
        (backend::seconds(record.certificate.not_after()), record.serial),
    )
}

pub fn chunk(key: &[u8], number: u32) -> Vec<u8> {
    [&[CHUNK], key, &number.to_be_bytes()].concat()
}

/// The last `N` bytes of a key: its serial, event key or key id.
pub fn tail<const N: usize>(key: &[u8]) -> Result<[u8; N]> {
    key.last_chunk().copied().ok_or_else(|| StoreError::damaged("a key is too short"))
}

/// The `N` bytes that follow `skip` others.
pub fn part<const N: usize>(key: &[u8], skip: usize) -> Result<[u8; N]> {
    backend::array(key.get(skip..skip + N).unwrap_or_default())
}

/// A collision does no harm: listings check each record that they find.
fn labelled(kind: u8, label: &str, serial: Serial) -> Vec<u8> {
    [&[kind], &pki::sha256(label.as_bytes())[..8], &serial.0].concat()
}
