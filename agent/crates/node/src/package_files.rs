//! The two copies of a fetched package in its content folder. Steps work in one and may damage it, so
//! each job restores it from the other, which no step is told about.
//!
//! The working copy keeps its path from job to job, because a package may link to its own files.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;
use nodekeeper_core::job::journal::Revision;

use crate::host::files::{self, Readers};

/// The folder, inside a content folder, that holds the working copy.
pub const FILES: &str = "files";
/// The files of which a package has one: our own manifest, or NodeWright's.
pub const MANIFEST_FILES: [&str; 2] = ["package.yaml", "config.json"];
const ORIGINAL: &str = "original";
/// This file names the job that the working copy was last restored for.
const JOB: &str = "job";

pub struct PackageFiles {
    content_dir: PathBuf,
}

impl PackageFiles {
    pub fn in_folder(content_dir: &Path) -> Self {
        Self { content_dir: content_dir.to_owned() }
    }

    fn working(&self) -> PathBuf {
        self.content_dir.join(FILES)
    }

    /// Returns the original, and first copies it from the working copy if there is none. A fetch calls
    /// this, so that a full disk shows before any drain. What an older agent fetched has no original.
    pub fn keep_original(&self) -> anyhow::Result<PathBuf> {
        let original = self.content_dir.join(ORIGINAL);
        if !original.exists() {
            // The folder is renamed at the end, so that half a copy is never taken for a whole one.
            let staged = original.with_added_extension("new");
            Mirror::default().copy(&self.working(), &staged)?;
            files::sync_filesystem(&self.content_dir)?;
            fs::rename(staged, &original)?;
            files::sync_parent(&original)?;
        }
        Ok(original)
    }

    /// Calls `prepare` unless it has already succeeded for `job`, so that a retry finds what the
    /// attempt before it left.
    pub fn once_for(
        &self,
        job: Revision,
        prepare: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let marker = self.content_dir.join(JOB);
        let job = job.0.to_string();
        if files::if_present(fs::read_to_string(&marker))?.as_ref() != Some(&job) {
            prepare()?;
            files::sync_filesystem(&self.content_dir)?;
            files::replace(&marker, job.as_bytes(), Readers::Nobody)?;
        }
        Ok(())
    }

    /// Puts back each file that a step has deleted or changed, and leaves those that it has added.
    pub fn restore(&self) -> anyhow::Result<()> {
        Mirror::default().copy(&self.keep_original()?, &self.working())
    }

    /// Like [`Self::restore`], but leaves one of the package's top folders as it is.
    pub fn restore_except(&self, folder: &str) -> anyhow::Result<()> {
        let original = self.keep_original()?;
        let mut mirror = Mirror { skipped: Some(original.join(folder)), ..Mirror::default() };
        mirror.copy(&original, &self.working())
    }

    /// Like [`Self::restore`], but also removes what steps have added.
    pub fn reset(&self) -> anyhow::Result<()> {
        let mut mirror = Mirror { removes_additions: true, ..Mirror::default() };
        mirror.copy(&self.keep_original()?, &self.working())
    }
}

/// Copies a tree over another, and follows no symlink in either. Like `rsync`, it takes a file with
/// the same size, time and mode to be the same, so a large package that is intact costs no writes.
#[derive(Default)]
struct Mirror {
    skipped: Option<PathBuf>,
    removes_additions: bool,
    /// The first copy of each file that has hard links, by its inode.
    linked: HashMap<u64, PathBuf>,
}

impl Mirror {
    fn copy(&mut self, source: &Path, target: &Path) -> anyhow::Result<()> {
        let mut pending = vec![(source.to_owned(), target.to_owned())];
        while let Some((source, target)) = pending.pop() {
            if self.skipped.as_ref() != Some(&source) {
                self.copy_entry(&source, &target, &mut pending)
                    .with_context(|| format!("cannot copy the package to {}", target.display()))?;
            }
        }
        Ok(())
    }

    /// Copies one entry. The contents of a folder are added to `pending`.
    fn copy_entry(
        &mut self,
        source: &Path,
        target: &Path,
        pending: &mut Vec<(PathBuf, PathBuf)>,
    ) -> io::Result<()> {
        let metadata = fs::symlink_metadata(source)?;
        if metadata.is_dir() {
            self.copy_folder(source, target)?;
            fs::set_permissions(target, metadata.permissions())?;
            for entry in fs::read_dir(source)? {
                let name = entry?.file_name();
                pending.push((source.join(&name), target.join(name)));
            }
        } else if metadata.is_symlink() {
            let destination = fs::read_link(source)?;
            if !fs::read_link(target).is_ok_and(|present| present == destination) {
                files::remove_if_present(target)?;
                symlink(destination, target)?;
            }
        } else if metadata.is_file() {
            self.copy_file(source, &metadata, target)?;
        }
        Ok(())
    }

    fn copy_folder(&self, source: &Path, target: &Path) -> io::Result<()> {
        if !fs::symlink_metadata(target).is_ok_and(|present| present.is_dir()) {
            files::remove_if_present(target)?;
            fs::create_dir(target)?;
        } else if self.removes_additions {
            for entry in fs::read_dir(target)? {
                let name = entry?.file_name();
                if files::if_present(fs::symlink_metadata(source.join(&name)))?.is_none() {
                    files::remove_if_present(&target.join(name))?;
                }
            }
        }
        Ok(())
    }

    fn copy_file(&mut self, source: &Path, metadata: &Metadata, target: &Path) -> io::Result<()> {
        let first_copy = match self.linked.entry(metadata.ino()) {
            Entry::Occupied(first) => Some(first.get().clone()),
            Entry::Vacant(entry) => {
                if metadata.nlink() > 1 {
                    entry.insert(target.to_owned());
                }
                None
            }
        };
        let summary = |file: &Metadata| (file.len(), file.modified().ok(), file.mode());
        if fs::symlink_metadata(target).is_ok_and(|present| summary(&present) == summary(metadata))
        {
            return Ok(());
        }
        files::remove_if_present(target)?;
        if let Some(first_copy) = first_copy {
            return fs::hard_link(first_copy, target);
        }
        fs::copy(source, target)?;
        File::open(target)?.set_modified(metadata.modified()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restore_keeps_hard_links_and_writes_through_no_symlink() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        fs::create_dir_all(path("files/bin")).unwrap();
        fs::create_dir(path("elsewhere")).unwrap();
        fs::write(path("files/bin/a"), "program").unwrap();
        fs::hard_link(path("files/bin/a"), path("files/bin/b")).unwrap();
        let package = PackageFiles::in_folder(dir.path());
        package.keep_original().unwrap();

        fs::remove_dir_all(path("files/bin")).unwrap();
        symlink(path("elsewhere"), path("files/bin")).unwrap();
        package.restore().unwrap();
        assert_eq!(fs::read_dir(path("elsewhere")).unwrap().count(), 0);
        assert_eq!(fs::read_to_string(path("files/bin/b")).unwrap(), "program");
        assert_eq!(fs::metadata(path("files/bin/a")).unwrap().nlink(), 2);
    }
}
