//! Files that survive a power cut, stay private, or act as locks.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Who may read a file, besides its owner.
#[derive(Clone, Copy)]
pub enum Readers {
    Anyone,
    Nobody,
}

impl Readers {
    fn mode(self, owner: u32) -> u32 {
        match self {
            Self::Anyone => owner | (owner & 0o500) >> 3 | (owner & 0o500) >> 6,
            Self::Nobody => owner,
        }
    }
}

/// Replaces `path` so that a crash at any moment leaves the whole old file or the whole new one.
pub fn replace(path: &Path, contents: &[u8], readers: Readers) -> io::Result<()> {
    let staged = path.with_added_extension("new");
    let write = || {
        let mut file = private().write(true).truncate(true).open(&staged)?;
        // Set outright, so that a strict umask cannot hide the journal from `agent status`.
        file.set_permissions(Permissions::from_mode(readers.mode(0o600)))?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&staged, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&staged)))?;
    sync_parent(path)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Makes a folder and any missing parents, and puts their names on disk.
pub fn make_durable_folder(path: &Path, readers: Readers) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        make_durable_folder(parent, Readers::Anyone)?;
    }
    make_private_folder(path)?;
    fs::set_permissions(path, Permissions::from_mode(readers.mode(0o700)))?;
    sync_parent(path)
}

pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes an empty private folder, in place of any that was there.
pub fn renew_private_folder(path: &Path) -> io::Result<()> {
    if_present(fs::remove_dir_all(path))?;
    make_private_folder(path)
}

/// Options that create a file which only its owner can open.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    private().write(true).truncate(true).open(path)?.write_all(contents)
}

/// Turns "not found" into `None`, and keeps every other error.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Opens a file to lock. It is private, since whoever can open it can hold it; and an existing one
/// is only read, so that it works on a filesystem that has gone read-only.
pub fn open_lock(path: &Path) -> io::Result<File> {
    if_present(File::open(path))?.map_or_else(|| private().write(true).open(path), Ok)
}

/// The numbers that name entries of `folder` (`7`, `7.json`), in order. Empty if it is unreadable.
pub fn numbered_entries(folder: &Path) -> Vec<u64> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut numbers: Vec<_> =
        entries.filter_map(|entry| entry.path().file_stem()?.to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// Whether `path` is on tmpfs or ramfs, judged at its nearest ancestor that exists.
pub fn is_volatile(path: &Path) -> bool {
    use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
    const RAMFS_MAGIC: FsType = FsType(0x8584_58f6);
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let nearest = path.ancestors().find_map(|it| statfs(it).ok());
    nearest.is_some_and(|it| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&it.filesystem_type()))
}
