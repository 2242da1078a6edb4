//! A folder that is filled from an archive or another folder. Nothing can be written outside it.
//!
//! No link in it is ever followed: each path is walked from the top, a folder at a time.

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

    /// Fails if this many more bytes would pass the limit.
    pub fn check_room(&self, bytes: u64) -> anyhow::Result<()> {
        ensure!(
            bytes <= self.bytes_left,
            "it is larger than the limit of {} MiB, which maintenance.sources.maxSizeMiB sets",
            self.max_bytes >> 20
        );
        Ok(())
    }

    pub fn folder(&mut self, path: &Path, mode: u32) -> anyhow::Result<()> {
        if inside(path)?.as_os_str().is_empty() {
            return Ok(());
        }
        let place = self.place(path)?;
        if !fs::symlink_metadata(&place).is_ok_and(|it| it.is_dir()) {
            remove(&place)?;
            make_folder(&place)?;
        }
        // Its owner must be able to fill it, and to remove it.
        Ok(fs::set_permissions(place, Permissions::from_mode(mode & 0o1777 | 0o700))?)
    }

    /// The bits that would run it as its owner are dropped.
    pub fn file(&mut self, path: &Path, mode: u32, contents: impl Read) -> anyhow::Result<()> {
        let mut file = fs::File::create_new(self.vacate(path)?)?;
        let size = io::copy(&mut contents.take(self.bytes_left.saturating_add(1)), &mut file)?;
        self.check_room(size)?;
        self.bytes_left -= size;
        Ok(file.set_permissions(Permissions::from_mode(mode & 0o777 | 0o400))?)
    }

    pub fn symlink(&mut self, path: &Path, target: &Path) -> anyhow::Result<()> {
        Ok(symlink(target, self.vacate(path)?)?)
    }

    pub fn hard_link(&mut self, path: &Path, target: &Path) -> anyhow::Result<()> {
        let original = self.place(target)?;
        fs::hard_link(original, self.vacate(path)?)
            .with_context(|| format!("cannot link to {}", target.display()))
    }

    pub fn remove(&mut self, path: &Path) -> anyhow::Result<()> {
        self.vacate(path).map(drop)
    }

    /// Removes all under `folder` that `keeps` does not pick.
    pub fn empty(&mut self, folder: &Path, keeps: &impl Fn(&Path) -> bool) -> anyhow::Result<()> {
        let mut folders = vec![inside(folder)?];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.walk(&folder)?)? {
                let (entry, path) =
                    entry.map(|it| (it.file_type(), folder.join(it.file_name())))?;
                if !keeps(&path) {
                    remove(&self.root.join(path))?;
                } else if entry?.is_dir() {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }

    fn vacate(&mut self, path: &Path) -> anyhow::Result<PathBuf> {
        let place = self.place(path)?;
        remove(&place)?;
        Ok(place)
    }

    fn place(&mut self, path: &Path) -> anyhow::Result<PathBuf> {
        let path = inside(path)?;
        let (parent, name) =
            path.parent().zip(path.file_name()).context("it names the top folder")?;
        self.count_entry()?;
        Ok(self.walk(parent)?.join(name))
    }

    /// Makes the folders that are missing.
    fn walk(&mut self, folder: &Path) -> anyhow::Result<PathBuf> {
        let mut reached = self.root.clone();
        for name in folder {
            reached.push(name);
            if let Some(found) = files::if_present(fs::symlink_metadata(&reached))? {
                ensure!(
                    found.is_dir(),
                    "it leads through {}, which is a link or a file",
                    name.display()
                );
            } else {
                self.count_entry()?;
                make_folder(&reached)?;
            }
        }
        Ok(reached)
    }

    fn count_entry(&mut self) -> anyhow::Result<()> {
        let left = self.entries_left.checked_sub(1);
        self.entries_left =
            left.with_context(|| format!("it has more than the limit of {MAX_ENTRIES} files"))?;
        Ok(())
    }
}

/// From the top of the tree. An absolute path starts there too, as it does in a container.
pub fn inside(path: &Path) -> anyhow::Result<PathBuf> {
    let mut inside = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => bail!("it has `..` in it"),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Ok(inside)
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o755).create(path)
}

fn remove(path: &Path) -> io::Result<()> {
    match files::if_present(fs::symlink_metadata(path))? {
        Some(found) if found.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}
