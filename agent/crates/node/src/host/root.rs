//! The host's files, by the names that the host has for them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

/// No file of settings is this long.
const MOST_BYTES: u64 = 1 << 20;
const MOST_LINKS: u32 = 40;

#[derive(Clone, Copy)]
pub struct Root<'a>(pub &'a Path);

impl Root<'_> {
    /// Where we find `path`. An absolute link starts again at the host's root, not at a pod's.
    fn locate(self, path: &Path) -> io::Result<PathBuf> {
        let (mut inside, mut links_left) = (PathBuf::new(), MOST_LINKS);
        self.walk(&mut inside, path, &mut links_left)?;
        Ok(self.0.join(inside))
    }

    fn walk(self, inside: &mut PathBuf, path: &Path, links_left: &mut u32) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::RootDir => inside.clear(),
                Component::ParentDir => drop(inside.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => match fs::read_link(self.0.join(&inside).join(name)) {
                    Ok(target) => {
                        *links_left = links_left.checked_sub(1).ok_or(nix::Error::ELOOP)?;
                        self.walk(inside, &target, links_left)?;
                    }
                    Err(_) => inside.push(name),
                },
            }
        }
        Ok(())
    }

    /// Where we find `path`, if anything is there.
    pub fn find(self, path: &Path) -> Option<PathBuf> {
        self.locate(path).ok().filter(|it| it.exists())
    }

    /// `None` if nothing is there.
    fn open<T>(self, path: &Path, with: fn(PathBuf) -> io::Result<T>) -> io::Result<Option<T>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match self.locate(path).and_then(with) {
            Ok(found) => Ok(Some(found)),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
        }
    }

    /// Empty unless it is a plain file: a pipe would never end.
    pub fn text(self, path: &Path) -> io::Result<String> {
        let bytes = self.open(path, |path| {
            let mut bytes = Vec::new();
            if fs::metadata(&path)?.is_file() {
                File::open(path)?.take(MOST_BYTES).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        })?;
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
    }

    pub fn names(self, folder: &Path) -> io::Result<Vec<OsString>> {
        let list = |folder| fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect();
        Ok(self.open(folder, list)?.unwrap_or_default())
    }

    /// How systemd masks a unit.
    pub fn leads_to_null(self, path: &Path) -> bool {
        self.locate(path).is_ok_and(|it| it == self.0.join("dev/null"))
    }

    /// What a command of this name would run on the host, given our own `PATH`.
    pub fn program(self, name: &str) -> io::Result<Option<PathBuf>> {
        let search = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        let search = if name.contains('/') { "/".into() } else { search };
        let mut otherwise = Ok(None);
        for path in std::env::split_paths(&search).map(|folder| folder.join(name)) {
            match self.open(&path, fs::metadata) {
                Ok(Some(it)) if it.is_file() && it.permissions().mode() & 0o111 != 0 => {
                    return Ok(Some(path));
                }
                Ok(_) => {}
                Err(error) => otherwise = Err(error),
            }
        }
        otherwise
    }
}

#[test]
fn links_stay_inside_the_root_and_a_loop_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("file"), "inside").unwrap();
    for (link, target) in [("absolute", "/file"), ("up", "../../absolute"), ("loop", "/loop")] {
        std::os::unix::fs::symlink(target, dir.path().join(link)).unwrap();
    }
    let text = |name: &str| Root(dir.path()).text(name.as_ref()).ok();
    assert_eq!(
        ["/up", "/none", "/loop"].map(text),
        [Some("inside".into()), Some(String::new()), None]
    );
}
