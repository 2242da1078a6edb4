//! Lays one folder over another.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::Path;

use anyhow::Context;

use crate::host::files;

/// The target may be the host's `/`, so links there are followed, and owners and the modes of folders
/// stay. A file is replaced at once, even while it is being run.
pub fn merge(from: &Path, into: &Path) -> anyhow::Result<()> {
    if !into.is_dir() {
        fs::create_dir_all(into).with_context(|| format!("cannot create {}", into.display()))?;
        fs::set_permissions(into, fs::metadata(from)?.permissions())?;
    }
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, into.join(entry.file_name()));
        if kind.is_dir() {
            merge(&entry.path(), &target)?;
            continue;
        }
        let target =
            if kind.is_symlink() { target } else { fs::canonicalize(&target).unwrap_or(target) };
        let staged = target.with_added_extension("nodekeeper-new");
        let replace = || {
            files::if_present(fs::remove_file(&staged))?;
            if kind.is_symlink() {
                symlink(fs::read_link(entry.path())?, &staged)?;
            } else {
                fs::copy(entry.path(), &staged)?;
                if let Ok(before) = fs::metadata(&target) {
                    chown(&staged, Some(before.uid()), Some(before.gid()))?;
                }
            }
            fs::rename(&staged, &target)
        };
        replace()
            .inspect_err(|_| drop(fs::remove_file(&staged)))
            .with_context(|| format!("cannot write {}", target.display()))?;
    }
    Ok(())
}
