//! Copies one folder over another, keeping what only the target has.

use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::Path;

use anyhow::Context;

use crate::host::files;

/// Copies the contents of `from` into `into`, which may be the host's `/`. Symlinks in the target are
/// therefore followed, and existing files keep their owners and existing folders their modes.
pub fn merge(from: &Path, into: &Path) -> anyhow::Result<()> {
    if !into.is_dir() {
        fs::create_dir_all(into).with_context(|| format!("cannot create {}", into.display()))?;
        fs::set_permissions(into, fs::metadata(from)?.permissions())?;
    }
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let entry = entry?;
        let kind = entry.file_type()?;
        let mut target = into.join(entry.file_name());
        if kind.is_dir() {
            merge(&entry.path(), &target)?;
            continue;
        }
        if !kind.is_symlink() {
            target = fs::canonicalize(&target).unwrap_or(target);
        }
        let staged = target.with_added_extension("nodekeeper-new");
        replace(&entry, &staged, &target)
            .inspect_err(|_| drop(fs::remove_file(&staged)))
            .with_context(|| format!("cannot write {}", target.display()))?;
    }
    Ok(())
}

/// Copies to `staged` and renames, which is atomic and works even while `target` is being run.
fn replace(source: &DirEntry, staged: &Path, target: &Path) -> io::Result<()> {
    files::if_present(fs::remove_file(staged))?;
    if source.file_type()?.is_symlink() {
        symlink(fs::read_link(source.path())?, staged)?;
    } else {
        fs::copy(source.path(), staged)?;
        if let Ok(replaced) = fs::metadata(target) {
            chown(staged, Some(replaced.uid()), Some(replaced.gid()))?;
        }
    }
    fs::rename(staged, target)
}
