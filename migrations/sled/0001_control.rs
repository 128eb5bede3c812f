//! Format 1: one tree, keyed by a letter for each kind of entry. It starts with no CA.
//!
//! A step spells out its bytes, so that it means the same however the code around it changes.

pub fn step(_store: &sled::Db, batch: &mut sled::Batch) -> sled::Result<()> {
    // Each value is: commit 0, no further chunks, encoding 1, then its fields, all zero or empty.
    batch.insert("tally", &[0, 0, 1, 0, 0]);
    batch.insert("head", &[0, 0, 1, 0, 0, 0, 0]);
    batch.insert("authorities", &[0, 0, 1, 0]);
    batch.insert("tokens", &[0, 0, 1, 0]);
    Ok(())
}
