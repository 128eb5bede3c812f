//! Reads the tree as it was after a given commit.

use super::{
    keys::{self, NO_SERIAL},
    tree::{Entry, Tree},
};
use crate::{
    pki::{AuthorityId, KeyId, Serial},
    store::{
        Expiry, Record, Result, Revocation,
        backend::{self, BATCH, Entries, Event, EventKey, Index},
        format,
    },
};

/// A record's revocations with the commit of each, so that a running backup still finds its own.
pub type History = Vec<(u64, format::Revocation)>;

impl format::Stored for History {}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub tree: &'a Tree,
    pub commit: u64,
}

impl Reader<'_> {
    pub fn as_of(self, commit: u64) -> Self {
        Self { commit, ..self }
    }

    pub fn record(&self, serial: Serial) -> Result<Option<Record>> {
        self.tree.get(&keys::record(serial))?.map_or(Ok(None), |entry| self.record_at(&entry))
    }

    pub fn records(&self, index: &Index, before: Serial, limit: usize) -> Result<Vec<Record>> {
        let listed =
            self.tree.falling(keys::indexed(index, NO_SERIAL), keys::indexed(index, before));
        collect(listed, limit, |entry| match index {
            Index::All => self.record_at(entry),
            _ => self.record(Serial(keys::tail(&entry.key)?)),
        })
    }

    pub fn expiring(
        &self,
        authority: AuthorityId,
        after: (u64, Serial),
        before: u64,
        limit: usize,
    ) -> Result<Vec<Expiry>> {
        let key = |position| keys::expiry(keys::EXPIRY, authority, position);
        collect(self.tree.rising(key(after), key((before, NO_SERIAL))), limit, |entry| {
            let not_after = backend::from_seconds(i64::from_be_bytes(keys::part(&entry.key, 9)?))?;
            let serial = Serial(keys::tail(&entry.key)?);
            Ok(self.value(entry)?.map(|generation| Expiry { not_after, serial, generation }))
        })
    }

    pub fn revoked(&self, authority: AuthorityId, from: u64) -> Result<Vec<(Serial, Revocation)>> {
        let key = |second| keys::expiry(keys::REVOKED_EXPIRY, authority, (second, NO_SERIAL));
        collect(self.tree.rising(key(from), key(u64::MAX)), usize::MAX, |entry| {
            let serial = Serial(keys::tail(&entry.key)?);
            Ok(self.revocation(serial)?.map(|revocation| (serial, revocation.into())))
        })
    }

    pub fn events(&self, from: EventKey, before: EventKey, limit: usize) -> Result<Vec<Event>> {
        let entries = self.tree.falling(keys::event(from), keys::event(before));
        collect(entries, limit, |entry| self.event_at(entry))
    }

    /// The next events, blocked keys and records, and where to go on unless that was all.
    pub fn export(&self, after: Vec<u8>) -> Result<(Entries, Option<Vec<u8>>)> {
        let mut entries = Entries::default();
        let mut last = None;
        for entry in self.tree.rising(after, vec![keys::RECORD + 1]).take(BATCH) {
            let entry = entry?;
            match entry.key.first() {
                Some(&keys::EVENT) => entries.events.extend(self.event_at(&entry)?),
                Some(&keys::RECORD) => entries.records.extend(self.record_at(&entry)?),
                Some(&keys::BLOCKED) if entry.commit <= self.commit => {
                    entries.blocked_keys.push(KeyId(keys::tail(&entry.key)?));
                }
                _ => {}
            }
            last = Some(entry.key);
        }
        Ok((entries, last))
    }

    pub fn history(&self, serial: Serial) -> Result<History> {
        let entry = self.tree.get(&keys::revocation(serial))?;
        Ok(entry.map(|entry| self.tree.value(&entry)).transpose()?.flatten().unwrap_or_default())
    }

    fn revocation(&self, serial: Serial) -> Result<Option<format::Revocation>> {
        let latest = self.history(serial)?.into_iter().rfind(|(commit, _)| *commit <= self.commit);
        Ok(latest.map(|(_, revocation)| revocation))
    }

    fn record_at(&self, entry: &Entry) -> Result<Option<Record>> {
        let Some(record) = self.value::<format::Record>(entry)? else { return Ok(None) };
        record.with(self.revocation(Serial(keys::tail(&entry.key)?))?).map(Some)
    }

    fn event_at(&self, entry: &Entry) -> Result<Option<Event>> {
        let Some(event) = self.value::<format::Event>(entry)? else { return Ok(None) };
        Ok(Some((EventKey(keys::tail(&entry.key)?), event.try_into()?)))
    }

    fn value<T: format::Stored>(&self, entry: &Entry) -> Result<Option<T>> {
        if entry.commit > self.commit { Ok(None) } else { self.tree.value(entry) }
    }
}

fn collect<T>(
    entries: impl Iterator<Item = Result<Entry>>,
    limit: usize,
    read: impl Fn(&Entry) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    entries
        .filter_map(|entry| entry.and_then(|entry| read(&entry)).transpose())
        .take(limit)
        .collect()
}
