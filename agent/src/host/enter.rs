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

/// Where init is in sight and lives at `root`, the child joins its namespaces: what a step mounts
/// is then mounted for the host, and outlasts the pod. Any other `root` is only changed to.
#[expect(unsafe_code)]
pub fn enter(command: &mut Command, root: &Path) {
    if is_root_of_init(root) {
        let namespaces = open_namespaces().map_err(|error| error.raw_os_error());
        let join = move || {
            let namespaces =
                namespaces.as_ref().map_err(|code| code.map_or(Errno::EIO, Errno::from_raw))?;
            Ok(namespaces.iter().try_for_each(|it| setns(it, CloneFlags::empty()))?)
        };
        // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
        unsafe { command.pre_exec(join) };
    } else {
        // The child changes to this folder before it runs the closure.
        command.current_dir(root);
        // SAFETY: as above.
        unsafe { command.pre_exec(|| Ok(nix::unistd::chroot(c".")?)) };
    }
}

fn is_root_of_init(root: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    identity(root).is_some_and(|it| Some(it) == identity("/proc/1/root".as_ref()))
}

fn open_namespaces() -> io::Result<Vec<File>> {
    NAMESPACES.iter().map(|name| File::open(format!("/proc/1/ns/{name}"))).collect()
}
