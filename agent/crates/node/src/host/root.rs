//! Reads the host's files by the host's own paths, when its root is mounted somewhere else.
//!
//! The kernel would resolve an absolute symlink against the pod's root. `openat2` can resolve it
//! against another, but needs Linux 5.6, so this module follows symlinks itself.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

/// How much of a file is read. No config file is this long.
const MAX_BYTES: u64 = 1 << 20;
/// The kernel's own limit on symlinks in one path.
const MAX_LINKS: u32 = 40;

/// The folder at which the host's `/` is mounted.
#[derive(Clone, Copy)]
pub struct Root<'a>(pub &'a Path);

impl Root<'_> {
    /// The agent's own path for the host's `path`, if anything is there.
    pub fn find(self, path: &Path) -> Option<PathBuf> {
        self.resolve(path).ok().filter(|resolved| resolved.exists())
    }

    /// Unlike [`Self::find`], this tells a path that cannot be read from one that is not there.
    pub fn has(self, path: &Path) -> io::Result<bool> {
        Ok(self.access(path, fs::metadata)?.is_some())
    }

    /// The text of a file. Anything but a regular file reads as empty, since a pipe might never end.
    pub fn text(self, path: &Path) -> io::Result<String> {
        let bytes = self.access(path, |resolved| {
            if fs::metadata(&resolved)?.is_file() { read_start(&resolved) } else { Ok(Vec::new()) }
        })?;
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
    }

    /// The contents of a regular file, or `None` if nothing is there.
    pub fn bytes(self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.access(path, |resolved| {
            if !fs::metadata(&resolved)?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            read_start(&resolved)
        })
    }

    /// The names in a folder. A missing folder has none.
    pub fn names(self, folder: &Path) -> io::Result<Vec<OsString>> {
        let list = |folder| fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect();
        Ok(self.access(folder, list)?.unwrap_or_default())
    }

    /// Whether `path` is a symlink to `/dev/null`, which is how systemd masks a unit.
    pub fn leads_to_null(self, path: &Path) -> bool {
        self.resolve(path).is_ok_and(|resolved| resolved == self.0.join("dev/null"))
    }

    /// The file that a command of this name would run on the host, given the agent's own `PATH`. A
    /// folder that cannot be read is an error only if no other folder has the program.
    pub fn program(self, name: &str) -> io::Result<Option<PathBuf>> {
        let search_path = if name.contains('/') {
            "/".into()
        } else {
            env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into())
        };
        let mut not_found = Ok(None);
        for path in env::split_paths(&search_path).map(|folder| folder.join(name)) {
            match self.access(&path, fs::metadata) {
                Ok(Some(file)) if file.is_file() && file.permissions().mode() & 0o111 != 0 => {
                    return Ok(Some(path));
                }
                Ok(_) => {}
                Err(error) => not_found = Err(error),
            }
        }
        not_found
    }

    /// Calls `read` with the resolved `path`, and returns `None` if nothing is there.
    fn access<T>(self, path: &Path, read: fn(PathBuf) -> io::Result<T>) -> io::Result<Option<T>> {
        match self.resolve(path).and_then(read) {
            Ok(found) => Ok(Some(found)),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
        }
    }

    /// The agent's own path for the host's `path`, with every symlink followed as the host would.
    fn resolve(self, path: &Path) -> io::Result<PathBuf> {
        let mut relative = PathBuf::new();
        let mut links_left = MAX_LINKS;
        self.walk(&mut relative, path, &mut links_left)?;
        Ok(self.0.join(relative))
    }

    /// Moves `current`, which is relative to the root and has no symlinks, along `path`.
    fn walk(self, current: &mut PathBuf, path: &Path, links_left: &mut u32) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::RootDir => current.clear(),
                Component::ParentDir => drop(current.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => match fs::read_link(self.0.join(&current).join(name)) {
                    Ok(target) => {
                        *links_left = links_left.checked_sub(1).ok_or(nix::Error::ELOOP)?;
                        self.walk(current, &target, links_left)?;
                    }
                    Err(_) => current.push(name),
                },
            }
        }
        Ok(())
    }
}

fn read_start(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside_the_root_and_a_loop_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("file"), "inside").unwrap();
        for (link, target) in [
            ("absolute", "/file"),
            ("up", "../../absolute"),
            ("top", "/"),
            ("through", "/top/file"),
            ("loop", "/loop"),
        ] {
            symlink(target, dir.path().join(link)).unwrap();
        }
        let text = |name: &str| Root(dir.path()).text(name.as_ref()).ok();
        assert_eq!(
            ["/up", "/through", "/none", "/loop"].map(text),
            [Some("inside".into()), Some("inside".into()), Some(String::new()), None]
        );
    }
}
