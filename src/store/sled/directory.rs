//! The files around sled. It answers much damage by opening empty or shorter without a word, so
//! what was acknowledged is noted outside it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use crate::{
    pki,
    store::{Result, StoreError, file, format},
};

const STORE: &str = "store";
/// The control record, replaced before any change to the authorities or tokens is acknowledged.
const SEALED_COPY: &str = "authorities.sealed";
/// The number of the last acknowledged commit. Never synced, so it may be behind but not ahead.
const WATERMARK: &str = "acknowledged";
/// In `STORE` until the first commit is durable. Whatever lies beside it may be thrown away.
const UNUSED: &str = "unused";
const STAGING: &str = "staging";

/// Whether the directory holds a CA or any remains of one.
pub fn holds_ca(data_dir: &Path) -> Result<bool> {
    let has = |name: &Path| data_dir.join(name).try_exists().map_err(unusable(data_dir));
    let store = Path::new(STORE);
    // An empty folder, such as a mount point, is no store.
    let used = has(&store.join("db"))? && !has(&store.join(UNUSED))?;
    Ok(used || has(SEALED_COPY.as_ref())? || watermark(data_dir) > 0)
}

/// A data directory that no other process is using.
pub struct Directory {
    pub path: PathBuf,
    lock: File,
}

impl Directory {
    /// Creates it if need be. Waits a moment for a process that is just leaving.
    pub fn lock(path: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable(path))?;
        let lock = File::open(path).map_err(unusable(path))?;
        let deadline = Instant::now() + Duration::from_secs(2);
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path: path.to_owned(), lock }),
                Err(TryLockError::Error(error)) => return Err(unusable(path)(error)),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                    return Err(StoreError::Locked { data_dir: path.to_owned() });
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    /// A second handle under the same lock.
    pub fn share(&self) -> Result<Self> {
        Ok(Self { path: self.path.clone(), lock: self.lock.try_clone()? })
    }

    pub fn store(&self) -> PathBuf {
        self.path.join(STORE)
    }

    /// Starts afresh where there is no CA, clearing what an interrupted first start left.
    pub fn create_store(&self) -> Result<()> {
        let create = || {
            self.clear_store()?;
            fs::create_dir(self.store())?;
            File::create(self.store().join(UNUSED))?;
            file::sync(&self.store())?;
            self.lock.sync_all()
        };
        create().map_err(unusable(&self.path))
    }

    /// Only where there is no CA. The marker goes last, or a crash could leave a store without it.
    fn clear_store(&self) -> io::Result<()> {
        if_present(fs::remove_file(self.store().join("db")))?;
        if_present(fs::remove_dir_all(self.store()))
    }

    pub fn mark_used(&self) -> Result<()> {
        if_present(fs::remove_file(self.store().join(UNUSED)))?;
        Ok(file::sync(&self.store())?)
    }

    pub fn watermark(&self) -> u64 {
        watermark(&self.path)
    }

    pub fn open_watermark(&self) -> Result<Watermark> {
        let path = self.path.join(WATERMARK);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        file.map(Watermark).map_err(unusable(&path))
    }

    /// `None` if it is missing or fails its checksum.
    pub fn sealed_copy(&self) -> Option<format::Control> {
        let bytes = fs::read(self.path.join(SEALED_COPY)).ok()?;
        let (control, checksum) = bytes.split_last_chunk()?;
        format::decode(control).ok().filter(|_| pki::sha256(control) == *checksum)
    }

    pub fn write_sealed_copy(&self, control: &format::Control) -> Result<()> {
        let path = self.path.join(SEALED_COPY);
        if control.head.is_empty() {
            return Ok(if_present(fs::remove_file(path))?);
        }
        let mut bytes = format::encode(control)?;
        bytes.extend(pki::sha256(&bytes));
        Ok(file::write_atomically(&path, &bytes, 0o600)?)
    }

    /// Fails unless the log could grow by a few segments.
    pub fn check_room(&self) -> Result<()> {
        let end = fs::metadata(self.store().join("db"))?.len();
        let probe = tempfile::tempfile_in(&self.path)?;
        probe.write_all_at(&vec![0xff; 2 << 20], end)?;
        Ok(probe.sync_data()?)
    }

    /// Where a replacement is built, as a data directory of its own on the same file system.
    pub fn staging(&self) -> PathBuf {
        self.path.join(STAGING)
    }

    pub fn clear_staging(&self) -> Result<()> {
        if_present(fs::remove_dir_all(self.staging())).map_err(unusable(&self.path))
    }

    /// Moves the staged store in, where there is none or an unused one.
    pub fn adopt_staging(&self) -> Result<()> {
        self.clear_store()?;
        for name in [STORE, SEALED_COPY, WATERMARK] {
            fs::rename(self.staging().join(name), self.path.join(name))?;
        }
        Ok(self.lock.sync_all()?)
    }

    /// Swaps the store with a staged copy of it, in one step.
    pub fn swap_with_staging(&self) -> Result<()> {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        renameat_with(CWD, self.staging().join(STORE), CWD, self.store(), RenameFlags::EXCHANGE)
            .map_err(io::Error::from)?;
        Ok(self.lock.sync_all()?)
    }

    /// Keeps a damaged store under another name, which it returns. The sealed copy stays.
    pub fn set_store_aside(&self) -> Result<PathBuf> {
        let aside = self.path.join(format!("damaged-{}", jiff::Timestamp::now().as_millisecond()));
        if_present(fs::rename(self.store(), &aside))?;
        if_present(fs::remove_file(self.path.join(WATERMARK)))?;
        self.lock.sync_all()?;
        Ok(aside)
    }
}

pub struct Watermark(File);

impl Watermark {
    pub fn set(&self, commit: u64) {
        // The commit is durable either way, and a mark that is behind only detects less.
        let _ = self.0.write_all_at(format!("{commit:020}\n").as_bytes(), 0);
    }
}

/// A power cut can leave the file empty or zeroed, which says nothing about the store.
fn watermark(data_dir: &Path) -> u64 {
    let text = fs::read_to_string(data_dir.join(WATERMARK)).unwrap_or_default();
    text.trim().parse().unwrap_or(0)
}

fn if_present(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Unusable(format!("{}: {error}", path.display()))
}
