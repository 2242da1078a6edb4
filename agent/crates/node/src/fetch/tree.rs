//! A folder that is filled from an archive or another folder. Nothing can be written outside it.
//!
//! No symlink is ever followed, even one that stays inside: each path is walked from the top, a folder
//! at a time.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};

use crate::host::files;

const MAX_ENTRIES: u32 = 200_000;

pub struct Tree {
    root: PathBuf,
    max_bytes: u64,
    bytes_left: u64,
    entries_left: u32,
}

impl Tree {
    pub fn new(root: &Path, max_bytes: u64) -> io::Result<Self> {
        make_folder(root)?;
        Ok(Self {
            root: root.to_owned(),
            max_bytes,
            bytes_left: max_bytes,
            entries_left: MAX_ENTRIES,
        })
    }

    /// Fails if this many more bytes would pass the size limit.
    pub fn check_size(&self, bytes: u64) -> anyhow::Result<()> {
        ensure!(
            bytes <= self.bytes_left,
            "the package is larger than the limit of {} MiB, which maintenance.sources.maxSizeMiB sets",
            self.max_bytes >> 20
        );
        Ok(())
    }

    /// Adds a folder. One that is already there keeps its contents.
    pub fn add_folder(&mut self, path: &Path, mode: u32) -> anyhow::Result<()> {
        if relative_path(path)?.as_os_str().is_empty() {
            return Ok(());
        }
        let on_disk = self.resolve(path)?;
        if !fs::symlink_metadata(&on_disk).is_ok_and(|metadata| metadata.is_dir()) {
            files::remove_if_present(&on_disk)?;
            make_folder(&on_disk)?;
        }
        // The owner must be able to fill the folder, and to remove it.
        Ok(fs::set_permissions(on_disk, Permissions::from_mode(mode & 0o1777 | 0o700))?)
    }

    /// Adds a file, without its setuid and setgid bits.
    pub fn add_file(&mut self, path: &Path, mode: u32, contents: impl Read) -> anyhow::Result<()> {
        let mut file = fs::File::create_new(self.resolve_and_remove(path)?)?;
        let size = io::copy(&mut contents.take(self.bytes_left.saturating_add(1)), &mut file)?;
        self.check_size(size)?;
        self.bytes_left -= size;
        Ok(file.set_permissions(Permissions::from_mode(mode & 0o777 | 0o400))?)
    }

    pub fn add_symlink(&mut self, path: &Path, target: &Path) -> anyhow::Result<()> {
        Ok(symlink(target, self.resolve_and_remove(path)?)?)
    }

    pub fn add_hard_link(&mut self, path: &Path, target: &Path) -> anyhow::Result<()> {
        let original = self.resolve(target)?;
        fs::hard_link(original, self.resolve_and_remove(path)?)
            .with_context(|| format!("cannot link to {}", target.display()))
    }

    /// Removes `path` and everything under it, but for the paths in `kept`.
    pub fn remove(&mut self, path: &Path, kept: &HashSet<PathBuf>) -> anyhow::Result<()> {
        let on_disk = self.resolve(path)?;
        if !kept.contains(path) {
            files::remove_if_present(&on_disk)?;
        } else if fs::symlink_metadata(on_disk).is_ok_and(|metadata| metadata.is_dir()) {
            self.clear_folder(path, kept)?;
        }
        Ok(())
    }

    /// Removes everything under `folder` but the paths in `kept`.
    pub fn clear_folder(&mut self, folder: &Path, kept: &HashSet<PathBuf>) -> anyhow::Result<()> {
        let mut folders = vec![relative_path(folder)?];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.resolve_folder(&folder)?)? {
                let entry = entry?;
                let path = folder.join(entry.file_name());
                if !kept.contains(&path) {
                    files::remove_if_present(&self.root.join(path))?;
                } else if entry.file_type()?.is_dir() {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }

    fn resolve_and_remove(&mut self, path: &Path) -> anyhow::Result<PathBuf> {
        let on_disk = self.resolve(path)?;
        files::remove_if_present(&on_disk)?;
        Ok(on_disk)
    }

    /// The path on disk for an entry. Its parents are real folders, but the entry may be a symlink.
    fn resolve(&mut self, path: &Path) -> anyhow::Result<PathBuf> {
        let path = relative_path(path)?;
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            bail!("the path names the top folder");
        };
        self.count_entry()?;
        Ok(self.resolve_folder(parent)?.join(name))
    }

    /// The path on disk for a folder. Missing folders are made, and a symlink on the way is an error.
    fn resolve_folder(&mut self, folder: &Path) -> anyhow::Result<PathBuf> {
        let mut on_disk = self.root.clone();
        for name in folder {
            on_disk.push(name);
            if let Some(metadata) = files::if_present(fs::symlink_metadata(&on_disk))? {
                ensure!(
                    metadata.is_dir(),
                    "the path leads through {}, which is a link or a file",
                    name.display()
                );
            } else {
                self.count_entry()?;
                make_folder(&on_disk)?;
            }
        }
        Ok(on_disk)
    }

    fn count_entry(&mut self) -> anyhow::Result<()> {
        ensure!(
            self.entries_left > 0,
            "the package has more than the limit of {MAX_ENTRIES} files"
        );
        self.entries_left -= 1;
        Ok(())
    }
}

/// `path` from the top of the tree. An absolute path starts there too, as it does in a container.
pub fn relative_path(path: &Path) -> anyhow::Result<PathBuf> {
    let mut relative = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => relative.push(name),
            Component::ParentDir => bail!("the path has `..` in it"),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Ok(relative)
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o755).create(path)
}
