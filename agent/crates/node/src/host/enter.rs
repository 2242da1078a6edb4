//! Makes a child process one of the host's, when the agent is in a container.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};

/// The mount namespace goes last, since joining it also changes the root.
const NAMESPACES: [&str; 5] = ["cgroup", "ipc", "uts", "net", "mnt"];

/// Makes `command` run on the host.
#[expect(unsafe_code)]
pub fn enter(command: &mut Command, root: &Path) {
    let entrance = Entrance::new(root);
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe {
        command.pre_exec(move || entrance.as_ref().map_err(|it| io::Error::from(*it))?.pass())
    };
}

/// Moves this process there for good. It must have no other thread.
pub fn move_into(root: &Path) -> io::Result<()> {
    if root == Path::new("/") { Ok(()) } else { Entrance::new(root)?.pass() }
}

enum Entrance {
    /// Init is in sight and lives at the root. What a step mounts is then mounted for the host, and
    /// outlasts the pod.
    Namespaces(Vec<File>),
    /// Any other root is only changed to.
    Root(File),
}

impl Entrance {
    fn new(root: &Path) -> Result<Self, Errno> {
        let opened = if is_root_of_init(root) {
            open_namespaces().map(Self::Namespaces)
        } else {
            File::open(root).map(Self::Root)
        };
        opened.map_err(|error| error.raw_os_error().map_or(Errno::EIO, Errno::from_raw))
    }

    fn pass(&self) -> io::Result<()> {
        Ok(match self {
            Self::Namespaces(all) => all.iter().try_for_each(|it| setns(it, CloneFlags::empty())),
            Self::Root(root) => nix::unistd::fchdir(root).and_then(|()| nix::unistd::chroot(c".")),
        }?)
    }
}

fn is_root_of_init(root: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    identity(root).is_some_and(|it| Some(it) == identity("/proc/1/root".as_ref()))
}

fn open_namespaces() -> io::Result<Vec<File>> {
    NAMESPACES.iter().map(|name| File::open(format!("/proc/1/ns/{name}"))).collect()
}
