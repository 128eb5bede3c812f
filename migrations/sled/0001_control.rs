//! Format 1: packs of entries, keyed by a letter for each kind. It starts with no CA.
//!
//! A step spells out its bytes, so that it means the same however the code around it changes.

pub fn step(_store: &sled::Db, batch: &mut sled::Batch) -> sled::Result<()> {
    // A pack is a count, then keys and values, each after its length. Each value here is: commit 0,
    // no further chunks, encoding 1, then its fields, all zero or empty.
    let pack: [&[u8]; _] = [
        b"\x04",
        b"\x0bauthorities\x04\0\0\x01\0",
        b"\x04head\x07\0\0\x01\0\0\0\0",
        b"\x05tally\x05\0\0\x01\0\0",
        b"\x06tokens\x04\0\0\x01\0",
    ];
    batch.insert(b"p\xff", pack.concat());
    Ok(())
}
