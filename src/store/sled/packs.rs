//! An ordered map that keeps neighbouring entries together in one sled value, a pack.
//!
//! sled's costs go by the key: each write copies a page, and each page takes memory and time at
//! start. Packed, the records of one commit are a few keys.
//!
//! A pack is stored under `p` and the key at which its range ends, so one seek finds the pack of
//! any key. Packs split and vanish but never merge, so an entry only ever moves to a pack that
//! ends lower. That is why a scan which seeks anew for each pack misses nothing beside a writer.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
};

use serde::{Serialize, Serializer};
use sled::{Db, IVec};

use super::keys;
use crate::store::{Result, StoreError};

const PREFIX: &[u8] = b"p";
const BEYOND_ALL_KEYS: &[u8] = &[0xff];

pub type Pair = (Vec<u8>, Vec<u8>);
/// By key, the new value, or `None` to delete it.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

type Borrowed<'a> = (&'a [u8], &'a [u8]);

pub fn get(db: &Db, key: &[u8]) -> Result<Option<Vec<u8>>> {
    let pack = Pack::covering(db, key)?;
    Ok(pack.entries()?.iter().find(|entry| entry.0 == key).map(|entry| entry.1.to_vec()))
}

/// Those of `keys` that are there, with one seek for each pack.
pub fn get_many(db: &Db, keys: BTreeSet<Vec<u8>>) -> Result<Vec<Pair>> {
    let mut keys = keys.into_iter().peekable();
    let mut found = Vec::new();
    while let Some(first) = keys.peek() {
        let pack = Pack::covering(db, first)?;
        let entries = pack.entries()?;
        let covered = iter::from_fn(|| keys.next_if(|key| &key[..] < pack.end()));
        found.extend(covered.filter_map(|key| {
            let place = entries.binary_search_by_key(&&key[..], |entry| entry.0).ok()?;
            Some((key, entries.get(place)?.1.to_vec()))
        }));
    }
    Ok(found)
}

/// The entries between two keys, both excluded.
pub fn rising(db: &Db, after: Vec<u8>, before: Vec<u8>) -> impl Iterator<Item = Result<Pair>> {
    scan(after.clone(), move |from| {
        let pack = Pack::covering(db, from)?;
        let pairs = pack.pairs(|key| key >= from && key > &after[..] && key < &before[..])?;
        Ok((pairs, (pack.end() < &before[..]).then(|| pack.end().to_vec())))
    })
}

/// As [`rising`], from the other end.
pub fn falling(db: &Db, after: Vec<u8>, before: Vec<u8>) -> impl Iterator<Item = Result<Pair>> {
    let mut is_first = true;
    scan(before, move |until| {
        let pack = match std::mem::take(&mut is_first) {
            true => Some(Pack::covering(db, until)?),
            false => Pack::below(db, until)?,
        };
        let Some(pack) = pack else { return Ok((Vec::new(), None)) };
        let lowest = pack.entries()?.first().map_or(until, |first| until.min(first.0)).to_vec();
        let mut pairs = pack.pairs(|key| key > &after[..] && key < until)?;
        pairs.reverse();
        Ok((pairs, (lowest > after).then_some(lowest)))
    })
}

/// Writes to sled, and those that take them back.
#[derive(Default)]
pub struct Rewrite {
    pub writes: sled::Batch,
    pub undo: sled::Batch,
    pub bytes: usize,
    /// Of the packs that are written.
    pub addresses: Vec<IVec>,
}

impl Rewrite {
    /// Holds only for as long as nothing else is written.
    pub fn new(db: &Db, changes: &Changes) -> Result<Self> {
        let mut rewrite = Self::default();
        let mut changes = changes.iter().map(|(key, new)| (&key[..], new.as_deref())).peekable();
        while let Some((first, _)) = changes.peek() {
            let pack = Pack::covering(db, first)?;
            let mut entries = pack.entries()?;
            while let Some((key, value)) = changes.next_if(|(key, _)| *key < pack.end()) {
                match (entries.binary_search_by_key(&key, |entry| entry.0), value) {
                    (Ok(place), Some(value)) => entries[place].1 = value,
                    (Err(place), Some(value)) => entries.insert(place, (key, value)),
                    (Ok(place), None) => drop(entries.remove(place)),
                    (Err(_), None) => {}
                }
            }
            rewrite.replace(&pack, &entries)?;
        }
        Ok(rewrite)
    }

    fn replace(&mut self, old: &Pack, entries: &[Borrowed]) -> Result<()> {
        self.writes.remove(&old.address);
        let mut parts = divide(entries).peekable();
        while let Some(part) = parts.next() {
            let address = match (part.first(), parts.peek().and_then(|next| next.first())) {
                // The room after a kind's last key is that kind's, so that appending fills its pack.
                (Some(([kind, ..], _)), Some(([other, ..], _))) if kind != other => {
                    address(&[kind + 1])
                }
                (_, Some((next, _))) => address(next),
                (_, None) => old.address.clone(),
            };
            let bytes = Vec::with_capacity(part.iter().map(size).sum::<usize>() + 2);
            let part = Vec::from_iter(part.iter().map(|(key, value)| (Whole(key), Whole(value))));
            let bytes = postcard::to_extend(&part, bytes).map_err(StoreError::unavailable)?;
            self.bytes += bytes.len();
            self.undo.remove(&address);
            self.addresses.push(address.clone());
            self.writes.insert(address, bytes);
        }
        if let Some(bytes) = &old.bytes {
            self.undo.insert(&old.address, bytes);
        }
        Ok(())
    }
}

/// serde would write a plain slice a byte at a time, to the same effect.
struct Whole<'a>(&'a [u8]);

impl Serialize for Whole<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

struct Pack {
    address: IVec,
    /// `None` for the range beyond the last pack.
    bytes: Option<IVec>,
}

impl Pack {
    fn covering(db: &Db, key: &[u8]) -> Result<Self> {
        let beyond = || Self { address: address(BEYOND_ALL_KEYS), bytes: None };
        Ok(db.get_gt(address(key))?.map_or_else(beyond, Self::stored))
    }

    /// The last of those that end at or before `key`.
    fn below(db: &Db, key: &[u8]) -> Result<Option<Self>> {
        Ok(db.range(PREFIX.into()..=address(key)).next_back().transpose()?.map(Self::stored))
    }

    fn stored((address, bytes): (IVec, IVec)) -> Self {
        Self { address, bytes: Some(bytes) }
    }

    fn end(&self) -> &[u8] {
        self.address.get(PREFIX.len()..).unwrap_or_default()
    }

    fn entries(&self) -> Result<Vec<Borrowed<'_>>> {
        let Some(bytes) = &self.bytes else { return Ok(Vec::new()) };
        let entries = postcard::from_bytes(bytes).ok().filter(|all: &Vec<_>| !all.is_empty());
        entries.ok_or_else(|| StoreError::damaged("a pack of entries cannot be decoded"))
    }

    fn pairs(&self, wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<Pair>> {
        let entries = self.entries()?.into_iter().filter(|(key, _)| wanted(key));
        Ok(entries.map(|(key, value)| (key.to_vec(), value.to_vec())).collect())
    }
}

fn address(end: &[u8]) -> IVec {
    [PREFIX, end].concat().into()
}

fn size((key, value): &Borrowed) -> usize {
    key.len() + value.len() + 3
}

/// Cuts entries into packs of one kind and of like sizes. Filled to the brim, a pack would shed
/// one more tiny pack at each write.
fn divide<'a>(entries: &'a [Borrowed]) -> impl Iterator<Item = &'a [Borrowed<'a>]> {
    entries.chunk_by(|one, other| one.0.first() == other.0.first()).flat_map(|kin| {
        let room = kin.first().map_or(1, |(key, _)| keys::pack_bytes(key));
        let total: usize = kin.iter().map(size).sum();
        let share = total.div_ceil(total.div_ceil(room));
        let mut filled = 0;
        kin.chunk_by(move |last, next| {
            filled += size(last);
            let fits = filled < share && filled + size(next) <= room;
            filled *= usize::from(fits);
            fits
        })
    })
}

/// Chains the pairs of `step`, which also says where to go on.
fn scan(
    start: Vec<u8>,
    mut step: impl FnMut(&[u8]) -> Result<(Vec<Pair>, Option<Vec<u8>>)>,
) -> impl Iterator<Item = Result<Pair>> {
    let mut cursor = Some(start);
    let mut pairs = Vec::new().into_iter();
    iter::from_fn(move || {
        loop {
            if let Some(pair) = pairs.next() {
                return Some(Ok(pair));
            }
            match step(&cursor.take()?) {
                Ok((found, next)) => (pairs, cursor) = (found.into_iter(), next),
                Err(error) => return Some(Err(error)),
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::*, option, prelude::*, sample::select};

    use super::*;

    fn key() -> impl Strategy<Value = Vec<u8>> {
        (select(&b"ACDNt"[..]), vec(0..6_u8, 0..3))
            .prop_map(|(kind, rest)| [vec![kind], rest].concat())
    }

    fn changes() -> impl Strategy<Value = Changes> {
        let value = (select(&[0, 40, 300, 3900][..]), any::<u8>());
        btree_map(key(), option::of(value.prop_map(|(length, byte)| vec![byte; length])), 0..40)
    }

    fn all(scan: impl Iterator<Item = Result<Pair>>) -> Vec<Pair> {
        scan.map(Result::unwrap).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 48,
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_is_an_ordered_map_also_to_a_scan_under_way(
            commits in vec((changes(), key(), key()), 1..12),
        ) {
            let db = sled::Config::new().temporary(true).open().unwrap();
            let mut model = BTreeMap::<Vec<u8>, Vec<u8>>::new();
            for (changes, after, before) in commits {
                let between = |model: &BTreeMap<_, _>| -> Vec<Pair> {
                    model.clone().into_iter().filter(|(key, _)| after < *key && *key < before).collect()
                };
                let earlier = between(&model);
                let mut up = rising(&db, after.clone(), before.clone()).peekable();
                let mut down = falling(&db, after.clone(), before.clone()).peekable();
                let _begun = (up.peek(), down.peek());

                let Rewrite { writes, undo, .. } = Rewrite::new(&db, &changes).unwrap();
                let checksum = db.checksum().unwrap();
                db.apply_batch(writes.clone()).unwrap();
                db.apply_batch(undo).unwrap();
                prop_assert_eq!(db.checksum().unwrap(), checksum);
                db.apply_batch(writes).unwrap();
                for (key, value) in changes.clone() {
                    prop_assert_eq!(get(&db, &key).unwrap(), value.clone());
                    model.remove(&key);
                    model.extend(value.map(|value| (key, value)));
                }
                let kept = changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
                let found = get_many(&db, changes.keys().cloned().collect()).unwrap();
                prop_assert!(found.into_iter().eq(kept));

                let untouched = |pairs: Vec<Pair>| -> Vec<Pair> {
                    pairs.into_iter().filter(|(key, _)| !changes.contains_key(key)).collect()
                };
                let reversed = |pairs: Vec<Pair>| -> Vec<Pair> { pairs.into_iter().rev().collect() };
                prop_assert_eq!(untouched(all(up)), untouched(earlier.clone()));
                prop_assert_eq!(untouched(reversed(all(down))), untouched(earlier));
                prop_assert_eq!(all(rising(&db, after.clone(), before.clone())), between(&model));
                let down = all(falling(&db, after.clone(), before.clone()));
                prop_assert_eq!(reversed(down), between(&model));
                prop_assert!(db.iter().values().all(|pack| pack.unwrap().len() < 4000));
            }
        }
    }

    #[test]
    fn packs_are_at_least_half_full_whatever_the_order_of_writes() {
        for order in [|n| n, |n| 999 - n, |n: u32| n * 7919 % 1000] {
            let db = sled::Config::new().temporary(true).open().unwrap();
            for number in (0..1000).map(order) {
                let change = ([&b"C"[..], &number.to_be_bytes()].concat(), Some(vec![0; 70]));
                db.apply_batch(Rewrite::new(&db, &[change].into()).unwrap().writes).unwrap();
            }
            assert!((20..=40).contains(&db.len()), "{} packs", db.len());
        }
    }
}
