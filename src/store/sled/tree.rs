//! sled with its traps fenced off: real syncs, small values, and errors in place of panics.

use std::{
    fs::File,
    io::{self, ErrorKind},
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::Once,
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{IFlags, StatVfsMountFlags, fstatvfs, ioctl_getflags, ioctl_setflags};

use super::{
    key_file, keys,
    packs::{self, Changes, Pair},
};
use crate::store::{
    Result, StoreError, data_file,
    format::{self, Stored},
};

/// The default is 1 GiB. This holds the upper levels and every page that is being appended to.
const CACHE_BYTES: u64 = 8 << 20;

/// Every value is stored as the commit that wrote it, the count of further chunks, and its first chunk.
pub struct Tree {
    pub raw: sled::Db,
    /// Our own handle on sled's log. Its `flush` leaves the data in the disk's cache.
    log: File,
}

pub struct Entry {
    pub key: Vec<u8>,
    pub commit: u64,
    further_chunks: u32,
    value: Vec<u8>,
    header_length: usize,
}

impl Tree {
    pub fn open(path: &Path) -> Result<Self> {
        prepare(path)?;
        let raw = open_sled(path);
        for name in data_file::names(path)? {
            data_file::hand_over(&path.join(name))?;
        }
        let raw = raw?;
        let log_path = path.join("db");
        let log = File::open(&log_path).map_err(data_file::at(&log_path))?;
        if let Err(cause) = write_through(&log) {
            static WARN: Once = Once::new();
            WARN.call_once(|| {
                tracing::warn!(
                    %cause,
                    "the store's file system refuses synchronous files, so a power cut can damage \
                     the store: mount it with the option `sync`, keep the store on ext4, XFS or \
                     Btrfs, or use PostgreSQL",
                );
            });
        }
        log.sync_all().map_err(data_file::at(&log_path))?;
        // sled syncs neither its settings nor the names of its files.
        data_file::sync(&path.join("conf"))?;
        data_file::sync(path)?;
        Ok(Self { raw, log })
    }

    /// Applies the batch atomically and durably.
    pub fn commit(&self, batch: sled::Batch) -> Result<()> {
        self.commit_and_split(batch, &[])
    }

    /// The same, with the pages that hold these keys split if they are full. sled leaves that to
    /// the next read, whose writes the next batch would have to sync apart from its own.
    pub fn commit_and_split(&self, batch: sled::Batch, keys: &[sled::IVec]) -> Result<()> {
        self.raw.apply_batch(batch)?;
        keys.iter().try_for_each(|key| self.raw.get(key).map(drop))?;
        self.raw.flush()?;
        self.log.sync_data().map_err(|error| sled::Error::Io(error).into())
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Entry>> {
        packs::get(&self.raw, key)?.map(|value| Entry::new((key.into(), value))).transpose()
    }

    /// Those that are there, by rising key.
    pub fn get_many(&self, keys: impl Iterator<Item = Vec<u8>>) -> Result<Vec<Entry>> {
        packs::get_many(&self.raw, keys.collect())?.into_iter().map(Entry::new).collect()
    }

    pub fn contains(&self, key: &[u8]) -> Result<bool> {
        Ok(packs::get(&self.raw, key)?.is_some())
    }

    /// The entries between two keys, both excluded.
    pub fn rising(&self, after: Vec<u8>, before: Vec<u8>) -> impl Iterator<Item = Result<Entry>> {
        packs::rising(&self.raw, after, before).map(|pair| Entry::new(pair?))
    }

    /// The entries whose keys start with `prefix`, and do not go on with 32 bytes of ones.
    pub fn all_of(&self, prefix: &[u8]) -> impl Iterator<Item = Result<Entry>> + use<'_> {
        let own = self.get(prefix).transpose();
        own.into_iter().chain(self.rising(prefix.into(), [prefix, &[0xff; 32]].concat()))
    }

    pub fn falling(&self, after: Vec<u8>, before: Vec<u8>) -> impl Iterator<Item = Result<Entry>> {
        packs::falling(&self.raw, after, before).map(|pair| Entry::new(pair?))
    }

    /// The entry's whole value, or `None` if it was pruned since the entry was read.
    pub fn value<T: Stored>(&self, entry: &Entry) -> Result<Option<T>> {
        let mut bytes = entry.value[entry.header_length..].to_vec();
        for key in entry.chunk_keys() {
            match packs::get(&self.raw, &key)? {
                Some(chunk) => bytes.extend_from_slice(&chunk),
                None if !self.contains(&entry.key)? => return Ok(None),
                None => return Err(StoreError::damaged("a part of an entry is missing")),
            }
        }
        format::decode(&bytes).map(Some)
    }

    pub fn find<T: Stored>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map_or(Ok(None), |entry| self.value(&entry))
    }

    /// A value that every store has.
    pub fn required<T: Stored>(&self, key: &[u8]) -> Result<T> {
        let value = self.find(key)?;
        value.ok_or_else(|| StoreError::damaged(format!("{} is missing", key.escape_ascii())))
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.raw.size_on_disk()?)
    }
}

/// Clears sled's way, and finds the files that it could not open: its own errors name none.
fn prepare(path: &Path) -> io::Result<()> {
    // sled writes its index under this name and then renames it. Yet it reads one that a crash has
    // left half written, in preference to the last whole one.
    data_file::remove_where(path, |name| name.ends_with(".generating"))?;
    for name in data_file::names(path)? {
        if name == "db" || name == "conf" || name.starts_with("snap.") {
            let file = path.join(&name);
            let opened = File::options().read(true).write(name == "db").open(&file);
            opened.map_err(data_file::at(&file))?;
        }
    }
    Ok(())
}

fn open_sled(path: &Path) -> Result<sled::Db> {
    let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
    // After a close, sled's own threads keep its lock a moment longer. That is a plain `Other`.
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        match guarded(|| Ok(config.open()))? {
            Err(sled::Error::Io(error))
                if error.kind() == ErrorKind::Other && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(1));
            }
            outcome => return outcome.map_err(|error| explain(error, path)),
        }
    }
}

/// Has the kernel sync each write to the log, as `chattr +S` does. sled takes whatever it has
/// written for durable, and says so in later segments' headers. It writes during reads too, when it
/// splits a page, so a sync after each commit would leave holes that its recovery skips.
fn write_through(log: &File) -> rustix::io::Result<()> {
    if fstatvfs(log)?.f_flag.contains(StatVfsMountFlags::SYNCHRONOUS) {
        return Ok(());
    }
    ioctl_setflags(log, ioctl_getflags(log)? | IFlags::SYNC)
}

impl Entry {
    fn new((key, value): Pair) -> Result<Self> {
        let ((commit, further_chunks), rest) =
            postcard::take_from_bytes(&value).map_err(StoreError::damaged)?;
        let header_length = value.len() - rest.len();
        Ok(Self { key, commit, further_chunks, value, header_length })
    }

    fn chunk_keys(&self) -> impl Iterator<Item = Vec<u8>> {
        (1..=self.further_chunks).map(|number| keys::chunk(&self.key, number))
    }
}

/// The writes of one commit.
#[derive(Default)]
pub struct Batch {
    pub commit: u64,
    pub changes: Changes,
}

impl Batch {
    pub fn new(commit: u64) -> Self {
        Self { commit, changes: Changes::new() }
    }

    /// Adds a key that is not in the tree.
    pub fn insert(&mut self, key: Vec<u8>, value: &impl Stored) -> Result<()> {
        let bytes = format::encode(value)?;
        let mut chunks = bytes.chunks(keys::CHUNK_BYTES);
        let first = chunks.next().unwrap_or_default();
        let header = (self.commit, chunks.len());
        let mut value = postcard::to_extend(&header, Vec::with_capacity(first.len() + 16))
            .map_err(StoreError::unavailable)?;
        value.extend_from_slice(first);
        for (number, chunk) in (1..).zip(chunks) {
            self.changes.insert(keys::chunk(&key, number), Some(chunk.into()));
        }
        self.changes.insert(key, Some(value));
        Ok(())
    }

    pub fn replace(&mut self, tree: &Tree, key: &[u8], value: &impl Stored) -> Result<()> {
        self.remove(tree, key)?;
        self.insert(key.into(), value)
    }

    /// Records which key file is current. The authorities themselves must never reach the log.
    pub fn refer_to_authorities(&mut self, tree: &Tree, sealed: &[u8]) -> Result<()> {
        self.remove(tree, keys::AUTHORITIES)?;
        self.replace(tree, keys::DIGEST, &key_file::digest(sealed))
    }

    pub fn remove(&mut self, tree: &Tree, key: &[u8]) -> Result<()> {
        tree.get(key)?.into_iter().for_each(|entry| self.remove_entry(entry));
        Ok(())
    }

    pub fn remove_all(&mut self, tree: &Tree, prefix: &[u8]) -> Result<()> {
        tree.all_of(prefix).try_for_each(|entry| entry.map(|entry| self.remove_entry(entry)))
    }

    pub fn remove_entry(&mut self, entry: Entry) {
        self.changes.extend(entry.chunk_keys().map(|key| (key, None)));
        self.changes.insert(entry.key, None);
    }
}

/// Runs `work`, and reports as damage the panics with which sled meets some damaged files.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIETEN: Once = Once::new();
    QUIETEN.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match panic.location() {
            Some(place) if place.file().contains("/sled-") => {
                tracing::warn!(cause = panic.payload_as_str(), "sled gave up");
            }
            _ => report(panic),
        }));
    });
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(StoreError::damaged("sled cannot make sense of its files")))
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        explain(error, Path::new("store/db"))
    }
}

fn explain(error: sled::Error, path: &Path) -> StoreError {
    let sled::Error::Io(error) = error else {
        return StoreError::damaged("sled found its files corrupt");
    };
    let error = data_file::at(path)(error);
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::InvalidData => StoreError::damaged(error),
        _ => error.into(),
    }
}
