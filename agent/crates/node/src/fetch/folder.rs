//! Copies a package's source folder, so that later changes to it cannot affect a job.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::tree::Tree;

/// Copies `source` into `tree`. Symlinks are copied as symlinks. Sockets, pipes and devices are left out.
pub fn copy(source: &Path, tree: &mut Tree) -> anyhow::Result<()> {
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(source.join(&folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            let metadata = entry.metadata()?;
            let mut copy = || {
                if metadata.is_dir() {
                    folders.push(path.clone());
                    tree.add_folder(&path, metadata.mode())
                } else if metadata.is_symlink() {
                    tree.add_symlink(&path, &fs::read_link(entry.path())?)
                } else if metadata.is_file() {
                    tree.add_file(&path, metadata.mode(), File::open(entry.path())?)
                } else {
                    Ok(())
                }
            };
            copy().with_context(|| path.display().to_string())?;
        }
    }
    Ok(())
}
