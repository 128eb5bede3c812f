//! The life of an open sled store: checks at open, one writer at a time, and reopening.

use std::{
    sync::{
        Mutex, MutexGuard, PoisonError, RwLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    ballast::{Ballast, LEAST_FREE},
    directory::{Directory, Watermark, holds_ca},
    keys, migrations,
    packs::Rewrite,
    reader::Reader,
    tree::{Tree, guarded},
    writer::Writer,
};
use crate::store::{Disk, Result, StoreError, format};

const MEND_INTERVAL: Duration = Duration::from_secs(1);
/// sled indexes its log only when it opens. Reopening it after this many bytes, some 100,000
/// certificates, holds calls up for a moment and bounds what any start must replay.
const MAX_UNINDEXED: usize = if cfg!(test) { 8 << 20 } else { 128 << 20 };

pub struct Engine {
    /// `None` once closed. Taken before `tree`.
    ledger: Mutex<Option<Ledger>>,
    /// An error once closed, or while sled cannot be reopened.
    tree: RwLock<Result<Tree>>,
    /// Readers ignore what later commits wrote: sled shows it before it is durable.
    acknowledged: AtomicU64,
    /// Apart from the ledger, so that reading it never waits for a write.
    disk: Mutex<Option<Disk>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tally {
    /// The number of the last commit.
    pub commit: u64,
    /// Records and events.
    pub entries: u64,
}

impl format::Stored for Tally {}

/// The state as last acknowledged.
struct Ledger {
    directory: Directory,
    watermark: Watermark,
    ballast: Ballast,
    control: format::Control,
    tally: Tally,
    /// Bytes written since sled was opened.
    unindexed: usize,
    failure: Option<Failure>,
}

/// After a failed write sled refuses all others until it is reopened.
struct Failure {
    cause: StoreError,
    /// `None` if sled has not been opened yet.
    undo: Option<sled::Batch>,
    mend_at: Instant,
}

impl Ledger {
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
        let (tree, control, tally) = match load(&directory, &mut ballast) {
            Ok((tree, control, tally)) => (Ok(tree), control, tally),
            Err(StoreError::DiskFull) => {
                let copy = directory.sealed_copy().ok_or(StoreError::DiskFull)?;
                (
                    Err(StoreError::DiskFull),
                    copy,
                    Tally { commit: directory.watermark(), entries: 0 },
                )
            }
            Err(error) => return Err(error),
        };
        let failure = tree.as_ref().err().cloned();
        let failure = failure.map(|cause| Failure { cause, undo: None, mend_at: Instant::now() });
        let watermark = directory.open_watermark()?;
        watermark.set(tally.commit);
        Ok(Self {
            disk: Mutex::new(ballast.disk()),
            ledger: Mutex::new(Some(Ledger {
                directory,
                watermark,
                ballast,
                control,
                tally,
                unindexed: 0,
                failure,
            })),
            tree: RwLock::new(tree),
            acknowledged: tally.commit.into(),
        })
    }

    pub fn disk(&self) -> Option<Disk> {
        *self.disk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read<T>(&self, work: impl FnOnce(Reader) -> Result<T>) -> Result<T> {
        let tree = self.tree.read().unwrap_or_else(PoisonError::into_inner);
        let tree = tree.as_ref().map_err(Clone::clone)?;
        guarded(|| work(Reader { tree, commit: self.acknowledged.load(Ordering::Acquire) }))
    }

    pub fn state(&self) -> Result<(format::Control, Tally)> {
        let ledger = self.ledger();
        let ledger = ledger.as_ref().ok_or_else(StoreError::closed)?;
        Ok((ledger.control.clone(), ledger.tally))
    }

    pub fn head(&self) -> Result<format::Head> {
        let mut ledger = self.ledger();
        let ledger = ledger.as_mut().ok_or_else(StoreError::closed)?;
        let disk = self.note_disk(ledger.ballast.disk());
        self.mend(ledger)?;
        if let Some(disk) = disk {
            if disk.free + ledger.ballast.size() < LEAST_FREE {
                return Err(StoreError::DiskFull);
            }
            ledger.ballast.refill(disk);
        }
        Ok(ledger.control.head)
    }

    /// Lets `fill` draft one commit, and makes it durable.
    pub fn write<T>(&self, fill: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let mut ledger = self.ledger();
        let ledger = ledger.as_mut().ok_or_else(StoreError::closed)?;
        self.mend(ledger)?;
        if ledger.unindexed > MAX_UNINDEXED {
            let undo = sled::Batch::default();
            self.reopen(ledger, &undo).map_err(|cause| ledger.fail(cause, undo))?;
        }
        let (outcome, draft) = self.read(|reader| {
            let mut writer = Writer::new(reader, &ledger.control, ledger.tally);
            Ok((fill(&mut writer)?, writer.finish()?))
        })?;
        let Some(draft) = draft else { return Ok(outcome) };
        expect_room(self.note_disk(ledger.ballast.make_room()))?;

        let Rewrite { writes, undo, bytes } =
            self.read(|reader| Rewrite::new(&reader.tree.raw, &draft.batch.changes))?;
        let persisted = self.read(|reader| reader.tree.commit(writes)).and_then(|()| {
            let Some(control) = draft.control.as_ref().filter(|_| draft.outdates_copy) else {
                return Ok(());
            };
            if ledger.control.head.is_empty() {
                ledger.directory.mark_used()?;
            }
            ledger.directory.write_sealed_copy(control)
        });
        if let Err(cause) = persisted {
            return Err(ledger.fail(cause, undo));
        }
        if let Some(control) = draft.control {
            ledger.control = control;
        }
        ledger.tally = draft.tally;
        ledger.unindexed += bytes;
        if !ledger.control.head.is_empty() {
            ledger.watermark.set(draft.tally.commit);
        }
        self.acknowledged.store(draft.tally.commit, Ordering::Release);
        Ok(outcome)
    }

    pub fn close(&self) -> Result<()> {
        let mut ledger = self.ledger();
        let closed = self.replace_tree(|| Err(StoreError::closed()));
        // The directory's lock goes last.
        *ledger = None;
        closed
    }

    /// Reopens sled after a failure, and takes back whatever of the failed commit reached the disk.
    fn mend(&self, ledger: &mut Ledger) -> Result<()> {
        let Some(failure) = &mut ledger.failure else { return Ok(()) };
        if Instant::now() < failure.mend_at {
            return Err(failure.cause.clone());
        }
        failure.mend_at = Instant::now() + MEND_INTERVAL;
        match failure.undo.clone() {
            Some(undo) => self.reopen(ledger, &undo)?,
            None => {
                let tree;
                (tree, ledger.control, ledger.tally) =
                    load(&ledger.directory, &mut ledger.ballast)?;
                self.acknowledged.store(ledger.tally.commit, Ordering::Release);
                self.replace_tree(|| Ok(tree))?;
            }
        }
        ledger.failure = None;
        tracing::info!("the store can be written again");
        Ok(())
    }

    fn reopen(&self, ledger: &mut Ledger, undo: &sled::Batch) -> Result<()> {
        // Opening needs room as well, and until there is some the old handle serves its cache.
        ledger.ballast.make_room();
        ledger.directory.check_room()?;
        ledger.directory.write_sealed_copy(&ledger.control)?;
        // No scan may run beside the undoing, which merges packs.
        self.replace_tree(|| {
            let tree = Tree::open(&ledger.directory.store())?;
            if tree.required::<Tally>(keys::TALLY)?.commit < ledger.tally.commit {
                return Err(StoreError::damaged(
                    "sled came back without writes that it had synced",
                ));
            }
            tree.commit(undo.clone())?;
            Ok(tree)
        })?;
        ledger.unindexed = 0;
        self.read(|_| Ok(()))
    }

    fn replace_tree(&self, next: impl FnOnce() -> Result<Tree>) -> Result<()> {
        let mut tree = self.tree.write().unwrap_or_else(PoisonError::into_inner);
        guarded(|| {
            // The old one must let go of its files first.
            drop(std::mem::replace(&mut *tree, Err(StoreError::unavailable("it is reopening"))));
            *tree = next();
            Ok(())
        })
    }

    fn note_disk(&self, disk: Option<Disk>) -> Option<Disk> {
        *self.disk.lock().unwrap_or_else(PoisonError::into_inner) = disk;
        disk
    }

    /// A panic cannot leave the ledger half changed: all that can fail comes before it changes.
    fn ledger(&self) -> MutexGuard<'_, Option<Ledger>> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Opens sled, and checks that it has all that was acknowledged.
fn load(directory: &Directory, ballast: &mut Ballast) -> Result<(Tree, format::Control, Tally)> {
    expect_room(ballast.make_room())?;
    let has_ca = holds_ca(&directory.path)?;
    if !has_ca {
        directory.create_store()?;
    } else if !directory.store().join("db").try_exists()? {
        return Err(StoreError::damaged(format!("{}/db is gone", directory.store().display())));
    }
    let tree = Tree::open(&directory.store())?;
    let (control, tally) = guarded(|| {
        if has_ca && migrations::format(&tree)? == 0 {
            return Err(StoreError::damaged("sled came back empty"));
        }
        migrations::run(&tree, migrations::STEPS)?;
        let control = format::Control {
            head: tree.required(keys::HEAD)?,
            authorities: tree.required(keys::AUTHORITIES)?,
            tokens: tree.required(keys::TOKENS)?,
        };
        Ok((control, tree.required::<Tally>(keys::TALLY)?))
    })?;

    let copy = directory.sealed_copy();
    if (has_ca && control.head.is_empty())
        || tally.commit < directory.watermark()
        || copy.as_ref().is_some_and(|copy| copy.head.version > control.head.version)
    {
        return Err(StoreError::damaged("sled came back without writes that it had synced"));
    }
    if copy.as_ref() != Some(&control) {
        directory.write_sealed_copy(&control)?;
    }
    Ok((tree, control, tally))
}

fn expect_room(disk: Option<Disk>) -> Result<()> {
    if disk.is_some_and(|disk| disk.free < LEAST_FREE) { Err(StoreError::DiskFull) } else { Ok(()) }
}
