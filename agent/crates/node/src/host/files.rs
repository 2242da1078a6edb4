//! Files that survive a power cut, stay private, or act as locks.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
use nix::sys::statvfs::{FsFlags, statvfs};

/// Who may read a file, besides its owner.
#[derive(Clone, Copy)]
pub enum Readers {
    Anyone,
    Nobody,
}

impl Readers {
    fn file_permissions(self) -> Permissions {
        Permissions::from_mode(match self {
            Self::Anyone => 0o644,
            Self::Nobody => 0o600,
        })
    }

    fn folder_permissions(self) -> Permissions {
        Permissions::from_mode(match self {
            Self::Anyone => 0o755,
            Self::Nobody => 0o700,
        })
    }
}

/// Replaces `path` so that a crash at any moment leaves the whole old file or the whole new one.
pub fn replace(path: &Path, contents: &[u8], readers: Readers) -> io::Result<()> {
    let staged = path.with_added_extension("new");
    let write = || {
        let mut file = private().write(true).truncate(true).open(&staged)?;
        // The mode is set explicitly, so that a strict umask cannot hide the journal from `agent status`.
        file.set_permissions(readers.file_permissions())?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&staged, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&staged)))?;
    sync_parent(path)
}

/// Like [`replace`], for a private file in a folder that others can write, such as `/tmp`. The staged
/// file is a new one, so that nobody can have it open already or have made it a link.
pub fn replace_in_shared_folder(path: &Path, contents: &[u8]) -> io::Result<()> {
    let staged = path.with_added_extension(format!("{}.new", std::process::id()));
    let mut file = private().write(true).create_new(true).open(&staged)?;
    let written = file.write_all(contents).and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&staged, path)).inspect_err(|_| drop(fs::remove_file(&staged)))
}

/// Syncs the folder that holds `path`, so that a new or renamed entry survives a power cut.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) => File::open(folder)?.sync_all(),
        None => Ok(()),
    }
}

/// Syncs the whole filesystem that holds `path`.
pub fn sync_filesystem(path: &Path) -> io::Result<()> {
    Ok(nix::unistd::syncfs(File::open(path)?)?)
}

/// Makes a folder and any missing parents, so that they survive a power cut.
pub fn make_durable_folder(path: &Path, readers: Readers) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        make_durable_folder(parent, Readers::Anyone)?;
    }
    make_private_folder(path)?;
    fs::set_permissions(path, readers.folder_permissions())?;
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

/// Removes a file, a symlink or a whole folder.
pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match if_present(fs::symlink_metadata(path))? {
        Some(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}

/// Options that create a file which only its owner can open.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

/// Fails if no file can be written in `folder`. It tries a write only if the filesystem looks full
/// or read-only, so it is cheap to call often.
pub fn check_writable(folder: &Path) -> io::Result<()> {
    let stats = statvfs(folder)?;
    let is_full = stats.blocks_available() == 0 || (stats.files() > 0 && stats.files_free() == 0);
    if !is_full && !stats.flags().contains(FsFlags::ST_RDONLY) {
        return Ok(());
    }
    let probe = folder.join("write-test");
    let written = write_private(&probe, b"\n");
    drop(fs::remove_file(probe));
    written
}

/// The free space on the filesystem of `path`, judged at its nearest ancestor that exists.
pub fn free_mib(path: &Path) -> Option<u64> {
    let stats = path.ancestors().find_map(|folder| statvfs(folder).ok())?;
    Some(stats.blocks_available().saturating_mul(stats.fragment_size()) >> 20)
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

/// Opens a lock file. A new one is private, since whoever can open it can hold the lock. An existing
/// one is opened for reading, which still works on a filesystem that has gone read-only.
pub fn open_lock(path: &Path) -> io::Result<File> {
    match if_present(File::open(path))? {
        Some(file) => Ok(file),
        None => private().write(true).open(path),
    }
}

/// The numbers that name entries of `folder` (`7`, `7.json`), in order. Empty if it is unreadable.
pub fn numbered_entries(folder: &Path) -> Vec<u64> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    let mut numbers: Vec<_> = entries
        .flatten()
        .filter_map(|entry| entry.path().file_stem()?.to_str()?.parse().ok())
        .collect();
    numbers.sort_unstable();
    numbers
}

/// Whether `path` is on tmpfs or ramfs, judged at its nearest ancestor that exists.
pub fn is_volatile(path: &Path) -> bool {
    const RAMFS_MAGIC: FsType = FsType(0x8584_58f6);
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let nearest = path.ancestors().find_map(|ancestor| statfs(ancestor).ok());
    nearest.is_some_and(|stat| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&stat.filesystem_type()))
}
