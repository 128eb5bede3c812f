//! The life of an open sled store: checks at open, one writer at a time, and reopening.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock};

use super::{
    ballast::{Ballast, LEAST_FREE, expect_room},
    directory::{Directory, Watermark},
    key_file, keys,
    listings::Listings,
    loading::{Loaded, load_and_erase},
    packs::Rewrite,
    reader::Reader,
    sealed_copy,
    snapshot::DocumentSnapshot,
    trail,
    tree::{Tree, guarded},
    writer::{Draft, Tally, Writer},
};
use crate::pki::Serial;
use crate::store::{Disk, Head, Result, StoreError, format, trail::backend::StoredTrail};

const MEND_INTERVAL: Duration = Duration::from_secs(1);
/// sled indexes its log only when it opens. Reopening it after this many bytes, some 10,000
/// certificates, holds calls up for a moment and bounds what any start must replay.
const MAX_UNINDEXED: usize = if cfg!(test) { 8 << 20 } else { 16 << 20 };

pub struct Engine {
    /// `None` once closed. Taken before `tree`.
    committed: Mutex<Option<Committed>>,
    /// An error once closed, or while sled cannot be reopened.
    tree: RwLock<Result<Tree>>,
    listings: RwLock<Listings>,
    /// Readers ignore what later commits wrote: sled shows it before it is durable.
    acknowledged: AtomicU64,
    /// Apart from the committed, so that reading it never waits for a write.
    disk: Mutex<Option<Disk>>,
}

/// The state as last acknowledged.
struct Committed {
    directory: Directory,
    watermark: Watermark,
    ballast: Ballast,
    control: format::Control,
    tally: Tally,
    /// Bytes written since sled was opened.
    unindexed: usize,
    failure: Option<Failure>,
    /// The latest revocations, each with the version of the control record that it led to.
    revoked: Vec<(u64, Serial)>,
    /// Those of the running backups.
    snapshots: Vec<Weak<Mutex<DocumentSnapshot>>>,
}

/// The last commit, with its documents for as long as they are held.
pub struct LastCommit {
    pub control: format::Control,
    pub tally: Tally,
    pub trail: StoredTrail,
    pub documents: Arc<Mutex<DocumentSnapshot>>,
}

/// After a failed write sled refuses all others until it is reopened.
struct Failure {
    cause: StoreError,
    /// `None` if sled has not been opened yet.
    undo: Option<sled::Batch>,
    mend_at: Instant,
}

impl Committed {
    fn preserve_for_backups(&self, tree: &Tree, documents: &[String]) -> Result<()> {
        for snapshot in self.snapshots.iter().filter_map(Weak::upgrade) {
            documents.iter().try_for_each(|key| snapshot.lock().preserve(tree, key))?;
        }
        Ok(())
    }

    /// Wherever a crash comes, the key file that sled refers to is there.
    fn persist(
        &self,
        tree: &Tree,
        writes: sled::Batch,
        addresses: &[sled::IVec],
        draft: &Draft,
    ) -> Result<()> {
        let Some(control) = &draft.control else { return tree.commit_and_split(writes, addresses) };
        if !draft.outdates_copy {
            tree.commit(writes)?;
            return sealed_copy::extend(&self.directory.path, control, self.control.head.version);
        }
        let store = self.directory.store();
        key_file::write(&store, &control.authorities)?;
        tree.commit(writes)?;
        if self.control.head.is_empty() {
            self.directory.mark_used()?;
        }
        sealed_copy::write(&self.directory.path, control)?;
        Ok(key_file::remove_others(&store, &control.authorities)?)
    }

    fn fail(&mut self, cause: StoreError, undo: sled::Batch) -> StoreError {
        tracing::error!(%cause, "a write failed; the store reopens once it can be written");
        let mend_at = Instant::now() + MEND_INTERVAL;
        self.failure = Some(Failure { cause: cause.clone(), undo: Some(undo), mend_at });
        if cause == StoreError::DiskFull {
            self.ballast.release(4 * LEAST_FREE);
        }
        cause
    }
}

impl Engine {
    /// On a disk too full for sled it holds only the sealed copy, and opens once there is room.
    pub fn open(directory: Directory) -> Result<Self> {
        let mut ballast = Ballast::new(&directory.path);
        let (tree, control, tally) = match load_and_erase(&directory, &mut ballast) {
            Ok(Loaded { tree, control, tally }) => (Ok(tree), control, tally),
            Err(StoreError::DiskFull) => {
                let copy = sealed_copy::read(&directory.path).filter(|copy| copy.is_whole);
                let copy = copy.ok_or(StoreError::DiskFull)?.control;
                let tally = Tally { commit: directory.watermark(), entries: 0 };
                (Err(StoreError::DiskFull), copy, tally)
            }
            Err(error) => return Err(error),
        };
        let listings =
            tree.as_ref().map_or(Ok(Listings::default()), |it| guarded(|| Listings::load(it)))?;
        let failure = tree.as_ref().err().cloned();
        let failure = failure.map(|cause| Failure { cause, undo: None, mend_at: Instant::now() });
        let watermark = directory.open_watermark()?;
        watermark.set(tally.commit);
        Ok(Self {
            disk: Mutex::new(ballast.disk()),
            committed: Mutex::new(Some(Committed {
                directory,
                watermark,
                ballast,
                control,
                tally,
                unindexed: 0,
                failure,
                revoked: Vec::new(),
                snapshots: Vec::new(),
            })),
            tree: RwLock::new(tree),
            listings: RwLock::new(listings),
            acknowledged: tally.commit.into(),
        })
    }

    pub fn disk(&self) -> Option<Disk> {
        *self.disk.lock()
    }

    pub fn read<T>(&self, work: impl FnOnce(Reader) -> Result<T>) -> Result<T> {
        let tree = self.tree.read();
        let tree = tree.as_ref().map_err(Clone::clone)?;
        let commit = self.acknowledged.load(Ordering::Acquire);
        guarded(|| work(Reader { tree, listings: &self.listings, commit }))
    }

    /// Reads between two commits. It is for what is overwritten, and so has no earlier version.
    pub fn read_settled<T>(&self, work: impl FnOnce(&Tree) -> Result<T>) -> Result<T> {
        match &*self.committed.lock() {
            Some(Committed { failure: Some(failure), .. }) => Err(failure.cause.clone()),
            _ => self.read(|reader| work(reader.tree)),
        }
    }

    pub fn control(&self) -> Result<format::Control> {
        Ok(self.committed()?.control.clone())
    }

    pub fn snapshot(&self) -> Result<LastCommit> {
        let committed = &mut *self.committed()?;
        if let Some(failure) = &committed.failure {
            return Err(failure.cause.clone());
        }
        let trail = self.read(|reader| trail::read(reader.tree, usize::MAX))?;
        let documents = Arc::new(Mutex::new(DocumentSnapshot::new(committed.tally.commit)));
        committed.snapshots.retain(|snapshot| snapshot.strong_count() > 0);
        committed.snapshots.push(Arc::downgrade(&documents));
        Ok(LastCommit {
            control: committed.control.clone(),
            tally: committed.tally,
            trail,
            documents,
        })
    }

    pub fn head(&self) -> Result<Head> {
        let committed = &mut *self.committed()?;
        let disk = self.note_disk(committed.ballast.disk());
        self.mend(committed)?;
        if let Some(disk) = disk {
            if disk.free + committed.ballast.size() < LEAST_FREE {
                return Err(StoreError::DiskFull);
            }
            committed.ballast.refill(disk);
        }
        Ok(committed.control.head)
    }

    /// There is one reader, and it never asks for an earlier version again.
    pub fn revoked_since(&self, version: u64) -> Result<Vec<Serial>> {
        let revoked = &mut self.committed()?.revoked;
        revoked.retain(|(revoked_at, _)| *revoked_at > version);
        Ok(revoked.iter().map(|(_, serial)| *serial).collect())
    }

    /// Lets `fill` draft one commit, and makes it durable.
    pub fn write<T>(&self, fill: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let committed = &mut *self.committed()?;
        self.mend(committed)?;
        if committed.unindexed > MAX_UNINDEXED && committed.ballast.has_working_room() {
            let undo = sled::Batch::default();
            let start = Instant::now();
            self.reopen(committed, &undo).map_err(|cause| committed.fail(cause, undo))?;
            tracing::debug!(took = ?start.elapsed(), "sled has indexed its log");
        }
        let (outcome, draft) = self.read(|reader| {
            let mut writer = Writer::new(reader, &committed.control, committed.tally);
            Ok((fill(&mut writer)?, writer.finish()?))
        })?;
        let Some(draft) = draft else { return Ok(outcome) };
        expect_room(self.note_disk(committed.ballast.make_room()))?;

        let Rewrite { writes, undo, bytes, addresses } =
            self.read(|reader| Rewrite::new(&reader.tree.raw, &draft.batch.changes))?;
        self.read(|reader| committed.preserve_for_backups(reader.tree, &draft.documents))?;
        if let Err(cause) =
            self.read(|reader| committed.persist(reader.tree, writes, &addresses, &draft))
        {
            return Err(committed.fail(cause, undo));
        }
        if let Some(control) = draft.control {
            committed.control = control;
        }
        let version = committed.control.head.version;
        committed.revoked.extend(draft.revoked.into_iter().map(|serial| (version, serial)));
        self.listings.write().apply(draft.listings);
        committed.tally = draft.tally;
        committed.unindexed += bytes;
        if !committed.control.head.is_empty() {
            committed.watermark.set(draft.tally.commit);
        }
        self.acknowledged.store(draft.tally.commit, Ordering::Release);
        Ok(outcome)
    }

    pub fn close(&self) -> Result<()> {
        let mut committed = self.committed.lock();
        let closed = self.replace_tree(|| Err(StoreError::closed()));
        // The directory's lock goes last.
        *committed = None;
        closed
    }

    /// Reopens sled after a failure, and takes back whatever of the failed commit reached the disk.
    fn mend(&self, committed: &mut Committed) -> Result<()> {
        let Some(failure) = &mut committed.failure else { return Ok(()) };
        if Instant::now() < failure.mend_at {
            return Err(failure.cause.clone());
        }
        failure.mend_at = Instant::now() + MEND_INTERVAL;
        match failure.undo.clone() {
            Some(undo) => {
                // Opening needs room as well, and until there is some the old handle serves its cache.
                committed.ballast.make_room();
                committed.directory.check_room()?;
                let store = committed.directory.store();
                key_file::write(&store, &committed.control.authorities)?;
                sealed_copy::write(&committed.directory.path, &committed.control)?;
                self.reopen(committed, &undo)?;
                key_file::remove_others(&store, &committed.control.authorities)?;
            }
            None => {
                let Loaded { tree, control, tally } =
                    load_and_erase(&committed.directory, &mut committed.ballast)?;
                committed.control = control;
                committed.tally = tally;
                *self.listings.write() = guarded(|| Listings::load(&tree))?;
                self.acknowledged.store(committed.tally.commit, Ordering::Release);
                self.replace_tree(|| Ok(tree))?;
            }
        }
        committed.failure = None;
        tracing::info!("the store can be written again");
        Ok(())
    }

    fn reopen(&self, committed: &mut Committed, undo: &sled::Batch) -> Result<()> {
        // No scan may run beside the undoing, which merges packs.
        self.replace_tree(|| {
            let tree = Tree::open(&committed.directory.store())?;
            if tree.required::<Tally>(keys::TALLY)?.commit < committed.tally.commit {
                return Err(StoreError::damaged(
                    "sled came back without writes that it had synced",
                ));
            }
            tree.commit(undo.clone())?;
            Ok(tree)
        })?;
        committed.unindexed = 0;
        self.read(|_| Ok(()))
    }

    fn replace_tree(&self, next: impl FnOnce() -> Result<Tree>) -> Result<()> {
        let mut tree = self.tree.write();
        guarded(|| {
            // The old one must let go of its files first.
            drop(std::mem::replace(&mut *tree, Err(StoreError::unavailable("it is reopening"))));
            *tree = next();
            Ok(())
        })
    }

    fn note_disk(&self, disk: Option<Disk>) -> Option<Disk> {
        *self.disk.lock() = disk;
        disk
    }

    /// A panic cannot leave the committed half changed: all that can fail comes before it changes.
    fn committed(&self) -> Result<MappedMutexGuard<'_, Committed>> {
        MutexGuard::try_map(self.committed.lock(), Option::as_mut).map_err(|_| StoreError::closed())
    }
}
