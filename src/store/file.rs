//! Small files that a crash leaves either as they were or whole.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tempfile::NamedTempFile;

/// Writes or replaces `path`, durably.
pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    draft(path, bytes, mode)?.persist(path)?;
    sync(parent(path))
}

/// As [`write_atomically`], but fails with `AlreadyExists` rather than replace a file.
pub fn create_atomically(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    draft(path, bytes, mode)?.persist_noclobber(path)?;
    sync(parent(path))
}

/// Replaces `path` with a file that is locked from the moment it appears until the result is dropped.
pub fn write_locked(path: &Path, bytes: &[u8], mode: u32) -> io::Result<File> {
    let draft = draft(path, bytes, mode)?;
    draft.as_file().lock()?;
    Ok(draft.persist(path)?)
}

/// Makes a file's content, or a directory's list of names, durable.
pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn draft(path: &Path, bytes: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::new_in(parent(path))?;
    draft.as_file_mut().write_all(bytes)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    Ok(draft)
}
