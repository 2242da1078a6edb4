//! Moves a process out of the agent's container and onto the host, as `nsenter` does.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::unistd::{chroot, fchdir};

/// The mount namespace goes last, since joining it also changes the root.
const NAMESPACES: [&str; 5] = ["cgroup", "ipc", "uts", "net", "mnt"];

/// Makes `command` run on the host whose filesystem is mounted at `root`.
#[expect(unsafe_code)]
pub fn on_exec(command: &mut Command, root: &Path) {
    let target = Target::open(root);
    let enter = move || match &target {
        Ok(target) => target.enter(),
        Err(errno) => Err(io::Error::from(*errno)),
    };
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(enter) };
}

/// Moves this process to the host whose filesystem is mounted at `root`. The process must have no
/// other thread.
pub fn now(root: &Path) -> io::Result<()> {
    if root == Path::new("/") { Ok(()) } else { Target::open(root)?.enter() }
}

/// What a process joins to be on the host. It is opened before the fork, which may not allocate.
enum Target {
    /// The namespaces of init, when the root is init's own. What a step mounts is then mounted on the
    /// host, and outlasts the pod.
    Namespaces(Vec<File>),
    /// Any other root is entered with `chroot` alone.
    Chroot(File),
}

impl Target {
    fn open(root: &Path) -> Result<Self, Errno> {
        let opened = if is_root_of_init(root) {
            open_namespaces().map(Self::Namespaces)
        } else {
            File::open(root).map(Self::Chroot)
        };
        opened.map_err(|error| error.raw_os_error().map_or(Errno::EIO, Errno::from_raw))
    }

    fn enter(&self) -> io::Result<()> {
        match self {
            Self::Namespaces(namespaces) => {
                for namespace in namespaces {
                    setns(namespace, CloneFlags::empty())?;
                }
            }
            Self::Chroot(root) => {
                fchdir(root)?;
                chroot(c".")?;
            }
        }
        Ok(())
    }
}

fn is_root_of_init(root: &Path) -> bool {
    match (fs::metadata(root), fs::metadata("/proc/1/root")) {
        (Ok(root), Ok(init)) => root.dev() == init.dev() && root.ino() == init.ino(),
        _ => false,
    }
}

fn open_namespaces() -> io::Result<Vec<File>> {
    NAMESPACES.iter().map(|name| File::open(format!("/proc/1/ns/{name}"))).collect()
}
