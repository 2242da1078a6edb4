//! Lays one folder over another.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Context;

use crate::host::files;

/// A folder that is there already keeps its owner and mode, and a link to one is followed: the
/// target may be the host's `/`. A file is replaced at once, even while it is being run.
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
        let staged = target.with_added_extension("nodekeeper-new");
        let replace = || {
            files::if_present(fs::remove_file(&staged))?;
            if kind.is_symlink() {
                symlink(fs::read_link(entry.path())?, &staged)?;
            } else {
                fs::copy(entry.path(), &staged)?;
            }
            fs::rename(&staged, &target)
        };
        replace()
            .inspect_err(|_| drop(fs::remove_file(&staged)))
            .with_context(|| format!("cannot write {}", target.display()))?;
    }
    Ok(())
}
