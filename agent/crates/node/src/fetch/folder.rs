//! Copies a folder, so that a job does not depend on what becomes of it.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::tree::Tree;

/// Links are copied as links. Sockets, pipes and devices are left out.
pub fn copy(source: &Path, tree: &mut Tree) -> anyhow::Result<()> {
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(source.join(&folder))? {
            let entry = entry?;
            let (path, found) = (folder.join(entry.file_name()), entry.metadata()?);
            let mut copy = || {
                if found.is_dir() {
                    folders.push(path.clone());
                    tree.folder(&path, found.mode())
                } else if found.is_symlink() {
                    tree.symlink(&path, &fs::read_link(entry.path())?)
                } else if found.is_file() {
                    tree.file(&path, found.mode(), File::open(entry.path())?)
                } else {
                    Ok(())
                }
            };
            copy().with_context(|| path.display().to_string())?;
        }
    }
    Ok(())
}
